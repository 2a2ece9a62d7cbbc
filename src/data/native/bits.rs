//! Streams of bits. Each field, and each byte, is filled from its lowest bit.

#[derive(Default)]
pub(super) struct BitWriter {
    bytes: Vec<u8>,
    pending: u64,
    pending_bits: u32,
}

impl BitWriter {
    /// Writes `value`, which must fit in `bits`.
    pub fn put(&mut self, value: u32, bits: u32) {
        debug_assert!(u64::from(value) >> bits == 0);
        self.pending |= u64::from(value) << self.pending_bits;
        self.pending_bits += bits;
        while self.pending_bits >= 8 {
            self.bytes.push(self.pending as u8);
            self.pending >>= 8;
            self.pending_bits -= 8;
        }
    }

    pub fn put_flag(&mut self, flag: bool) {
        self.put(flag.into(), 1);
    }

    /// Writes an exponential Golomb code of the given order.
    pub fn put_count(&mut self, value: u32, order: u32) {
        let shifted = u64::from(value) + (1 << order);
        let bits = shifted.ilog2();
        self.put(0, bits - order);
        self.put_flag(true);
        self.put((shifted - (1 << bits)) as u32, bits);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.put(0, 7);
        self.bytes
    }
}

/// The bits that [`BitWriter::put_count`] takes in each of the format's orders.
const fn count_bits(value: u32) -> [u32; 8] {
    let (mut bits, mut order) = ([0; 8], 0);
    while order < bits.len() {
        bits[order] = 2 * (value as u64 + (1 << order)).ilog2() + 1 - order as u32;
        order += 1;
    }
    bits
}

/// Nearly all counts are small.
static SMALL_COUNT_BITS: [[u32; 8]; 256] = {
    let (mut table, mut value) = ([[0; 8]; 256], 0);
    while value < table.len() {
        table[value] = count_bits(value as u32);
        value += 1;
    }
    table
};

/// The fewest bits that the counts take together, and the lowest order that gives them.
pub(super) fn shortest_code(counts: &[u32]) -> (u32, u32) {
    let totals = counts.iter().fold([0; 8], |totals, &count| {
        let known = SMALL_COUNT_BITS.get(count as usize).copied();
        let bits = known.unwrap_or_else(|| count_bits(count));
        std::array::from_fn(|order| totals[order] + bits[order])
    });
    totals.into_iter().zip(0..).min().expect("there are orders")
}

/// Its methods give `None` past the end of the bytes.
pub(super) struct BitReader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl BitReader<'_> {
    pub fn new(bytes: &[u8]) -> BitReader<'_> {
        BitReader { bytes, at: 0 }
    }

    /// At least the next 57 bits, with zeros past the end.
    fn peek(&self) -> u64 {
        let rest = &self.bytes[self.at / 8..];
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut word = [0; 8];
            word[..rest.len()].copy_from_slice(rest);
            word
        });
        u64::from_le_bytes(word) >> (self.at % 8)
    }

    pub fn get(&mut self, bits: u32) -> Option<u32> {
        let value = self.peek() & ((1 << bits) - 1);
        self.at = Some(self.at + bits as usize).filter(|&at| at <= 8 * self.bytes.len())?;
        Some(value as u32)
    }

    pub fn get_flag(&mut self) -> Option<bool> {
        self.get(1).map(|bit| bit == 1)
    }

    pub fn get_count(&mut self, order: u32) -> Option<u32> {
        let zeros = self.peek().trailing_zeros();
        let bits = Some(zeros + order).filter(|&bits| bits <= 32)?;
        self.get(zeros + 1)?;
        u32::try_from(u64::from(self.get(bits)?) + (1 << bits) - (1 << order)).ok()
    }

    /// Whether only the padding of the last byte is left.
    pub fn is_finished(&self) -> bool {
        self.at.div_ceil(8) == self.bytes.len() && self.peek() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_code_is_that_of_trying_every_order() {
        for counts in [[0, 0, 1], [3, 40, 255], [255, 256, 9], [u32::MAX, 1000, 0]] {
            let written = |order| {
                let mut out = BitWriter::default();
                counts.iter().for_each(|&count| out.put_count(count, order));
                (8 * out.bytes.len() as u32 + out.pending_bits, order)
            };
            assert_eq!(Some(shortest_code(&counts)), (0..8).map(written).min());
        }
    }
}
