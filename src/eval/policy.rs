//! Turns logits into candidates, likeliest first.

use std::f32::consts::LOG2_E;

use super::Candidate;

/// The loops below work on whole groups of this many moves, which the compiler turns into vectors.
const GROUP: usize = 8;
/// Above the most legal moves that a position can have.
const MAX_MOVES: usize = 256;

/// Working space for [`Softmax::rank`].
pub struct Softmax {
    weights: [f32; MAX_MOVES],
    keys: [i32; MAX_MOVES],
}

impl Softmax {
    pub fn new() -> Softmax {
        Softmax {
            weights: [0.0; MAX_MOVES],
            keys: [0; MAX_MOVES],
        }
    }

    /// Gives each move its prior and sorts the moves into `ranked`. The logits must be finite.
    pub fn rank(
        &mut self,
        logits: &[f32],
        codes: &[u16],
        temperature: f32,
        ranked: &mut [Candidate],
    ) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { self.rank_avx2(logits, codes, temperature, ranked) };
        }
        self.rank_portable(logits, codes, temperature, ranked);
    }

    /// The same operations on wider vectors, and so the same results.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn rank_avx2(
        &mut self,
        logits: &[f32],
        codes: &[u16],
        temperature: f32,
        ranked: &mut [Candidate],
    ) {
        self.rank_portable(logits, codes, temperature, ranked);
    }

    #[inline(always)]
    fn rank_portable(
        &mut self,
        logits: &[f32],
        codes: &[u16],
        temperature: f32,
        ranked: &mut [Candidate],
    ) {
        let count = logits.len();
        let padded = count.next_multiple_of(GROUP);
        let (weights, keys) = (&mut self.weights[..padded], &mut self.keys[..padded]);
        weights[padded - GROUP..].fill(f32::MIN);
        weights[..count].copy_from_slice(logits);

        let top = reduce(weights, f32::MIN, larger);
        let scale = LOG2_E / temperature;
        for group in weights.as_chunks_mut::<GROUP>().0 {
            for weight in group {
                *weight = exp2((*weight - top) * scale);
            }
        }
        let normaliser = 1.0 / reduce(weights, 0.0, |a, b| a + b);
        keys[padded - GROUP..].fill(-1);
        for ((key, &weight), &code) in keys.iter_mut().zip(&*weights).zip(codes) {
            *key = Candidate::sort_key(code.into(), weight * normaliser) as i32;
        }

        // Counting the larger keys takes more comparisons than sorting, but no branches.
        for (index, group) in keys.as_chunks::<GROUP>().0.iter().enumerate() {
            let mut places = [0u32; GROUP];
            for &other in &keys[..count] {
                for lane in 0..GROUP {
                    places[lane] += u32::from(other > group[lane]);
                }
            }
            for (&key, place) in group.iter().zip(places).take(count - index * GROUP) {
                ranked[place as usize] = Candidate::from_sort_key(key as u32);
            }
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

    use super::*;

    #[test]
    fn ranking_agrees_with_a_plain_softmax_and_sort() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut softmax = Softmax::new();
        for count in (1..=218).rev() {
            let spread = [0.0, 3.0, 40.0, 1e30][count % 4];
            let temperature = rng.random_range(0.1..3.0);
            let logits: Vec<f32> = (0..count)
                .map(|_| rng.random_range(-1.0..1.0) * spread)
                .collect();
            let codes: Vec<u16> = (0..count as u16).collect();
            let mut ranked = vec![Candidate::default(); count];
            let mut portable = ranked.clone();
            softmax.rank(&logits, &codes, temperature, &mut ranked);
            softmax.rank_portable(&logits, &codes, temperature, &mut portable);
            assert_eq!(ranked, portable);
            assert!(ranked.is_sorted_by(|a, b| a.prior() >= b.prior()));

            let top = logits.iter().copied().fold(f32::MIN, f32::max);
            let weight = |logit: f32| f64::from((logit - top) / temperature).exp();
            let sum: f64 = logits.iter().map(|&logit| weight(logit)).sum();
            for (&code, &logit) in codes.iter().zip(&logits) {
                let prior = (weight(logit) / sum) as f32;
                let expected = Candidate::from_sort_key(Candidate::sort_key(code.into(), prior));
                let found = ranked
                    .iter()
                    .find(|c| c.with_prior(prior) == expected)
                    .unwrap();
                assert!((found.prior() / expected.prior() - 1.0).abs() < 0.004);
            }
        }
    }
}
