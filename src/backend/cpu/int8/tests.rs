//! Compares the kernel of every instruction set of this CPU with plain sums of integers.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::matrix::quantise_row;
use super::*;
use crate::backend::cpu::simd::{Generic, Portable, Strip, Vector, floats, floats_mut, instances};

/// Gives a weight for an output and an input, or an activation for a token and a channel.
type Values<'a> = &'a dyn Fn(usize, usize) -> f32;
type Check = fn(Sign, usize, Values, Values);

const OUTPUTS: usize = 11;

fn checks() -> Vec<Check> {
    struct Checks;
    impl Generic for Checks {
        type Instance = Option<Check>;

        fn instance<V: Vector>() -> Option<Check> {
            V::prefers_int8().then_some(check::<V>)
        }
    }
    let plain = Checks::instance::<Portable<16, false>>();
    let all = instances::<Checks>().into_iter().chain([plain]);
    all.flatten().collect()
}

/// Rounding must be to the nearest step, and the sums of what it gives exact.
fn check<V: Vector>(sign: Sign, inputs: usize, weight: Values, activation: Values) {
    let mut channels: Vec<Strip<V>> = vec![[V::zero(); 2]; inputs];
    for (channel, strip) in channels.iter_mut().enumerate() {
        for (token, value) in floats_mut(strip).iter_mut().enumerate() {
            *value = activation(token, channel);
        }
    }
    let fill = |output, row: &mut [f32]| {
        (row.iter_mut().enumerate()).for_each(|(input, value)| *value = weight(output, input));
    };
    let matrix = Int8Matrix::new(V::BYTE_PRODUCTS, sign, OUTPUTS, inputs, fill);
    let (mut input, mut sums) = (Int8Input::<V>::new(), Vec::new());
    // What a wider layer leaves behind must not matter.
    input.set(&vec![[V::splat(1.0); 2]; inputs + 40], sign);
    input.set(&channels, sign);
    matrix.multiply(&input, |_, tile| sums.extend(tile));

    let assert_nearest = |integer: i32, step_size: f32, value: f32| {
        let error = (integer as f32 - value / step_size).abs();
        assert!(error < 0.501, "{integer} for {value} on {}", V::NAME);
    };
    let mut row = vec![0.0; inputs.next_multiple_of(RUN * STEP)];
    let mut weights = vec![0; row.len()];
    for (output, sums) in sums[..OUTPUTS].iter().enumerate() {
        fill(output, &mut row[..inputs]);
        quantise_row(V::BYTE_PRODUCTS, &row, &mut weights);
        for (token, &sum) in floats(sums).iter().enumerate() {
            let mut expected = 0;
            for (channel, &weight) in weights[..inputs].iter().enumerate() {
                let lane = floats(&input.steps[channel / STEP])[token];
                let byte = lane.to_le_bytes()[channel % STEP];
                let integer = match V::BYTE_PRODUCTS {
                    ByteProducts::Signed => i32::from(byte as i8),
                    _ => i32::from(byte),
                } - sign.excess(V::BYTE_PRODUCTS);
                let step_size = floats(&input.step_sizes)[token];
                assert_nearest(integer, step_size, activation(token, channel));
                assert_nearest(weight.into(), matrix.step_sizes[output], row[channel]);
                expected += integer * i32::from(weight);
            }
            assert_eq!(sum, expected as f32, "{inputs} inputs on {}", V::NAME);
        }
    }
}

#[test]
fn random_products_are_exact_at_any_depth() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(8);
    let values: Vec<f32> = (0..8192).map(|_| rng.random_range(-1.0..1.0)).collect();
    let weight = |output: usize, input: usize| values[output * 200 + input];
    let signed = |token: usize, channel: usize| values[8191 - token * 200 - channel].powi(3);
    let non_negative = |token, channel| signed(token, channel).max(0.0);
    for check in checks() {
        for inputs in [1, 2, 7, 32, 33, 70, 128, 199] {
            check(Sign::Any, inputs, &weight, &signed);
            check(Sign::NonNegative, inputs, &weight, &non_negative);
        }
    }
}

/// Activations that are parallel to the weights give the greatest sums, and two large neighbours
/// the greatest pair.
#[test]
fn nothing_saturates_or_overflows_on_the_worst_input() {
    let pattern = |index: usize, channel: usize| {
        let value = match index / 2 % 6 {
            0 => 1.0,
            1 => [1.0, -1.0][channel % 2],
            2 => f32::from(channel == 0),
            3 => f32::from(channel < 2),
            4 => f32::from(channel.is_multiple_of(8)),
            _ => 0.0,
        };
        value * [1.0, -1.0][index % 2]
    };
    for check in checks() {
        for inputs in [3, 32, 256] {
            for first in [0, 6] {
                let signed = |token: usize, channel| pattern(first + token, channel);
                let non_negative = |token, channel| signed(token, channel).abs();
                check(Sign::Any, inputs, &pattern, &signed);
                check(Sign::NonNegative, inputs, &pattern, &non_negative);
            }
        }
    }
}

#[test]
fn each_instruction_matches_its_plain_twin_on_any_bits() {
    fn compare<V: Vector>() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(8);
        for _ in 0..if V::prefers_int8() { 100 } else { 0 } {
            let mut vectors = [V::zero(); 3];
            rng.fill(bytemuck::cast_slice_mut::<V, u8>(&mut vectors));
            let sums = [vectors[0].add_byte_products(vectors[1], vectors[2])];
            let lanes: &[i32] = bytemuck::cast_slice(&vectors);
            for (lane, &sum) in bytemuck::cast_slice::<V, i32>(&sums).iter().enumerate() {
                let [activations, weights, before] =
                    [0, 1, 2].map(|at| lanes[at * V::LANES + lane]);
                assert_eq!(
                    sum,
                    V::BYTE_PRODUCTS.add(activations, weights, before),
                    "{}",
                    V::NAME
                );
            }
        }
    }
    struct Compare;
    impl Generic for Compare {
        type Instance = ();

        fn instance<V: Vector>() {
            compare::<V>();
        }
    }
    instances::<Compare>();
}
