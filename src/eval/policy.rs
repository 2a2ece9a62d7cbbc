//! Turns logits into candidates, likeliest first.

use std::f32::consts::LOG2_E;
use std::sync::atomic::{Ordering, compiler_fence};

use super::Candidate;
use crate::chess::PackedMove;
use crate::util::cpu::with_avx2;

/// Sums and maxima are taken in this many lanes, which the compiler turns into vectors.
const GROUP: usize = 8;
/// Above the most legal moves that a position can have.
const MAX_MOVES: usize = 256;
const BYTES: usize = size_of::<Candidate>();

/// What [`Softmax::logits`] stand for.
#[derive(Clone, Copy)]
enum Source {
    /// The policy, for [`Softmax::moves`].
    Network { temperature: f32 },
    /// Powers of 2 that multiply [`Softmax::priors`].
    Powers,
}

/// Working space for [`Softmax::rank`] and [`Softmax::reweight`].
pub struct Softmax {
    logits: [f32; 2 * MAX_MOVES],
    moves: [PackedMove; 2 * MAX_MOVES],
    priors: [f32; 2 * MAX_MOVES],
    codes: [u32; 2 * MAX_MOVES],
    keys: [i32; MAX_MOVES],
    places: [u32; MAX_MOVES],
    /// The keys in their places, and then the bytes of their candidates.
    order: [i32; MAX_MOVES],
    sorted: [u8; MAX_MOVES * BYTES + 1],
}

impl Softmax {
    pub fn new() -> Softmax {
        Softmax {
            logits: [0.0; 2 * MAX_MOVES],
            moves: [PackedMove::default(); 2 * MAX_MOVES],
            priors: [0.0; 2 * MAX_MOVES],
            codes: [0; 2 * MAX_MOVES],
            keys: [0; MAX_MOVES],
            places: [0; MAX_MOVES],
            order: [0; MAX_MOVES],
            sorted: [0; MAX_MOVES * BYTES + 1],
        }
    }

    /// Gives each move its prior and sorts the moves into `ranked`. The logits must be finite.
    pub fn rank(
        &mut self,
        logits: &[f32],
        moves: &[PackedMove],
        temperature: f32,
        ranked: &mut [Candidate],
    ) {
        with_avx2(
            #[inline(always)]
            || self.rank_portable(logits, moves, temperature, ranked),
        );
    }

    #[inline(always)]
    fn rank_portable(
        &mut self,
        logits: &[f32],
        moves: &[PackedMove],
        temperature: f32,
        ranked: &mut [Candidate],
    ) {
        let count = logits.len();
        self.logits[..count].copy_from_slice(logits);
        self.moves[..count].copy_from_slice(moves);
        self.sort_into(ranked, Source::Network { temperature });
    }

    /// Multiplies each prior by 2 to its move's `power`, restores their sum and sorts them again.
    #[inline(always)]
    pub fn reweight(&mut self, candidates: &mut [Candidate], power: impl Fn(Candidate) -> f32) {
        for (index, &candidate) in candidates.iter().take(MAX_MOVES).enumerate() {
            self.logits[index] = power(candidate);
            self.priors[index] = candidate.prior();
            self.codes[index] = candidate.move_code() as u32;
        }
        self.sort_into(candidates, Source::Powers);
    }

    #[inline(always)]
    fn sort_into(&mut self, ranked: &mut [Candidate], source: Source) {
        let count = ranked.len();
        // A constant length lets the compiler unroll each loop, and keep the keys in registers.
        match count {
            ..=16 => self.sort::<16, 16>(count, source),
            17..=24 => self.sort::<24, 8>(count, source),
            25..=32 => self.sort::<32, 8>(count, source),
            33..=40 => self.sort::<40, 8>(count, source),
            41..=48 => self.sort::<48, 8>(count, source),
            49..=64 => self.sort::<64, 16>(count, source),
            _ => self.sort::<MAX_MOVES, MAX_MOVES>(count, source),
        }
        ranked.copy_from_slice(bytemuck::cast_slice(&self.sorted[..count * BYTES]));
    }

    /// Fills `sorted` for `count` moves, which `PADDING` more bring to `N` at least.
    #[inline(always)]
    fn sort<const N: usize, const PADDING: usize>(&mut self, count: usize, source: Source) {
        // The padding gets the least prior and the least code, so it comes last.
        self.logits[count..][..PADDING].fill(f32::MIN);
        let mut weights: [f32; N] = *self.logits.first_chunk().expect("no more than MAX_MOVES");
        let total = match source {
            Source::Network { temperature } => {
                self.moves[count..][..PADDING].fill(PackedMove::default());
                let top = reduce(&weights, f32::MIN, larger);
                let scale = LOG2_E / temperature;
                for weight in &mut weights {
                    *weight = exp2((*weight - top) * scale);
                }
                1.0
            }
            Source::Powers => {
                self.priors[count..][..PADDING].fill(0.0);
                self.codes[count..][..PADDING].fill(0);
                for (weight, prior) in weights.iter_mut().zip(&self.priors) {
                    *weight = prior * exp2(*weight);
                }
                reduce(&self.priors[..N], 0.0, |a, b| a + b)
            }
        };
        let normaliser = total / reduce(&weights, 0.0, |a, b| a + b);
        let mut keys = [0; N];
        for index in 0..N {
            let code = match source {
                Source::Network { .. } => Candidate::code(self.moves[index]),
                Source::Powers => self.codes[index],
            };
            keys[index] = Candidate::sort_key(code, weights[index] * normaliser) as i32;
        }
        self.keys[..N].copy_from_slice(&keys);

        // Counting the larger keys takes more comparisons than sorting, but no branches.
        let mut places = [0u32; N];
        for &other in &self.keys[..count] {
            // This keeps the compiler from making vectors along the outer loop, which is slower.
            compiler_fence(Ordering::SeqCst);
            for index in 0..N {
                places[index] += u32::from(other > keys[index]);
            }
        }
        self.places[..N].copy_from_slice(&places);
        compiler_fence(Ordering::SeqCst);
        for index in 0..N {
            self.order[self.places[index] as usize % MAX_MOVES] = self.keys[index];
        }
        // Each key's spare byte is overwritten by the next.
        for index in 0..N {
            self.sorted[index * BYTES..][..4].copy_from_slice(&self.order[index].to_le_bytes());
        }
    }
}

/// Unlike `f32::max`, this is one instruction.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn reduce(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; GROUP];
    for group in values.as_chunks::<GROUP>().0 {
        for lane in 0..GROUP {
            lanes[lane] = combine(lanes[lane], group[lane]);
        }
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    let (even, odd) = (
        combine(combine(a, e), combine(c, g)),
        combine(combine(b, f), combine(d, h)),
    );
    combine(even, odd)
}

/// Two to a power of at most 64, with a relative error under 1e-4.
#[inline(always)]
pub fn exp2(power: f32) -> f32 {
    /// Adding this rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let power = larger(power, -64.0);
    let shifted = power + ROUNDER;
    let x = power - (shifted - ROUNDER);
    let fraction = 1.0
        + x * (std::f32::consts::LN_2 + x * (0.240_226_5 + x * (0.055_504_1 + x * 0.009_618_1)));
    f32::from_bits(fraction.to_bits().wrapping_add(shifted.to_bits() << 23))
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};
    use shakmaty::Position;

    use super::*;
    use crate::chess::PackedMoves;
    use crate::chess::parse::{Castling, MOST_MOVES, fen};

    #[test]
    fn reweighting_agrees_with_plain_products_and_a_sort() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut softmax = Softmax::new();
        for count in (1..MAX_MOVES).rev() {
            let powers: Vec<f32> = (0..count).map(|_| rng.random_range(-3.0..15.0)).collect();
            let mut prior = || 0.5f32.powf(rng.random_range(0.0..16.0)) / count as f32;
            let key = |code| Candidate::sort_key(code, prior());
            let keys = (0..count as u32).map(key);
            let before: Vec<_> = keys.map(Candidate::from_sort_key).collect();
            let mut after = before.clone();
            softmax.reweight(&mut after, |it| powers[it.move_code()]);
            assert!(after.is_sorted_by(|a, b| a.prior() >= b.prior()));

            let product = |it: &Candidate| it.prior() * powers[it.move_code()].exp2();
            let total: f32 = before.iter().map(|it| it.prior()).sum();
            let scale = total / before.iter().map(product).sum::<f32>();
            after.sort_by_key(|it| it.move_code());
            for (found, old) in after.iter().zip(&before) {
                let expected = old.with_prior(product(old) * scale);
                assert_eq!(found.move_code(), expected.move_code());
                assert!((found.prior() / expected.prior() - 1.0).abs() < 0.004);
            }
        }
    }

    #[test]
    fn ranking_agrees_with_a_plain_softmax_and_sort() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut softmax = Softmax::new();
        let all = PackedMoves::pack(&fen(MOST_MOVES, Castling::Standard).unwrap().legal_moves());
        for count in (1..=all.len()).rev() {
            let spread = [0.0, 3.0, 40.0, 1e30][count % 4];
            let temperature = rng.random_range(0.1..3.0);
            let logits: Vec<f32> = (0..count)
                .map(|_| rng.random_range(-1.0..1.0) * spread)
                .collect();
            let moves = &all[..count];
            let mut ranked = vec![Candidate::default(); count];
            let mut portable = ranked.clone();
            softmax.rank(&logits, moves, temperature, &mut ranked);
            softmax.rank_portable(&logits, moves, temperature, &mut portable);
            assert_eq!(ranked, portable);
            assert!(ranked.is_sorted_by(|a, b| a.prior() >= b.prior()));

            let top = logits.iter().copied().fold(f32::MIN, f32::max);
            let weight = |logit: f32| f64::from((logit - top) / temperature).exp();
            let sum: f64 = logits.iter().map(|&logit| weight(logit)).sum();
            for (&m, &logit) in moves.iter().zip(&logits) {
                let prior = (weight(logit) / sum) as f32;
                let expected =
                    Candidate::from_sort_key(Candidate::sort_key(Candidate::code(m), prior));
                let found = ranked
                    .iter()
                    .find(|c| c.with_prior(prior) == expected)
                    .unwrap();
                assert!((found.prior() / expected.prior() - 1.0).abs() < 0.004);
            }
        }
    }
}
