//! Turns logits into candidates, likeliest first.

use std::f32::consts::LOG2_E;
use std::hint::select_unpredictable;

use super::Candidate;
use crate::chess::PackedMove;
use crate::util::cpu::with_avx2;

/// Sums and maxima are taken in this many lanes, which the compiler turns into vectors.
const GROUP: usize = 8;
/// Above the most legal moves that a position can have.
const MAX_MOVES: usize = 256;

/// Working space for [`Softmax::rank`].
pub struct Softmax {
    logits: [f32; MAX_MOVES],
    moves: [PackedMove; MAX_MOVES],
    keys: [i32; MAX_MOVES],
    places: [u32; MAX_MOVES],
}

impl Softmax {
    pub fn new() -> Softmax {
        Softmax {
            logits: [0.0; MAX_MOVES],
            moves: [PackedMove::default(); MAX_MOVES],
            keys: [0; MAX_MOVES],
            places: [0; MAX_MOVES],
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
        // A constant length lets the compiler unroll each loop, and keep the keys in registers.
        match count {
            ..=16 => self.place::<16>(count, temperature),
            17..=24 => self.place::<24>(count, temperature),
            25..=32 => self.place::<32>(count, temperature),
            33..=40 => self.place::<40>(count, temperature),
            41..=48 => self.place::<48>(count, temperature),
            49..=64 => self.place::<64>(count, temperature),
            _ => self.place::<MAX_MOVES>(count, temperature),
        }
        for (&key, &place) in self.keys[..count].iter().zip(&self.places) {
            ranked[place as usize] = Candidate::from_sort_key(key as u32);
        }
    }

    /// Finds the sort keys of `count` moves, which are `N` at most, and their places in the order.
    #[inline(always)]
    fn place<const N: usize>(&mut self, count: usize, temperature: f32) {
        let mut weights = [0.0; N];
        for (index, weight) in weights.iter_mut().enumerate() {
            let is_move = (index as i32) < count as i32;
            *weight = select_unpredictable(is_move, self.logits[index], f32::MIN);
        }
        let top = reduce(&weights, f32::MIN, larger);
        let scale = LOG2_E / temperature;
        for weight in &mut weights {
            *weight = exp2((*weight - top) * scale);
        }
        let normaliser = 1.0 / reduce(&weights, 0.0, |a, b| a + b);
        let mut keys = [0; N];
        for index in 0..N {
            let code = Candidate::code(self.moves[index]);
            keys[index] = Candidate::sort_key(code, weights[index] * normaliser) as i32;
        }
        self.keys[..N].copy_from_slice(&keys);

        // Counting the larger keys takes more comparisons than sorting, but no branches.
        let mut places = [0; N];
        for &other in &self.keys[..count] {
            for index in 0..N {
                places[index] += u32::from(other > keys[index]);
            }
        }
        self.places[..N].copy_from_slice(&places);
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
    lanes.into_iter().fold(start, combine)
}

/// Two to a power of at most 0, with a relative error under 1e-4.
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
    use crate::chess::parse::{Castling, fen};

    #[test]
    fn ranking_agrees_with_a_plain_softmax_and_sort() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut softmax = Softmax::new();
        let most = "R6R/3Q4/1Q4Q1/4Q3/2Q4Q/Q4Q2/pp1Q4/kBNN1KB1 w - - 0 1";
        let all = PackedMoves::pack(&fen(most, Castling::Standard).unwrap().legal_moves());
        for count in (1..=218).rev() {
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
