//! Compares every instruction set of this CPU, and the 16-lane logic, with the reference.

use super::simd::{Portable, floats};
use super::*;
use crate::backend::{Batch, Outputs, RoundingErrors, Values};
use crate::encode::tactical::PLANES;
use crate::encode::{InputFormat, Planes};
use crate::eval::sample_batch;
use crate::net::{Activation, Bundled, PolicyKind, Shape, reference, samples};

/// Has the lanes, the layouts and the micro-kernel of AVX-512.
type SixteenLanes = Portable<16, false>;

fn all_builders() -> impl Iterator<Item = Builder> {
    builders()
        .into_iter()
        .chain([build::<SixteenLanes> as Builder])
}

/// In fp32 and in 16 bits.
fn backends(network: &Network) -> impl Iterator<Item = CpuBackend> {
    all_builders().flat_map(|build| {
        [Precision::Fp32, Precision::Auto].map(|precision| build(network, precision))
    })
}

fn int8_backends(network: &Network) -> impl Iterator<Item = CpuBackend> {
    let all = all_builders().map(|build| build(network, Precision::Int8));
    all.filter(|backend| backend.precision() == Precision::Int8)
}

pub fn add(batch: &mut Batch, planes: Planes, moves: &[u16]) {
    batch.push_with(|to_planes, to_moves| {
        *to_planes = planes;
        to_moves.extend(moves);
    });
}

fn run(stream: &mut dyn Stream, batch: &Batch) -> Outputs {
    let mut outputs = Outputs::default();
    stream.run(batch, &mut outputs).unwrap();
    outputs
}

fn assert_matches_reference(network: &Network, count: usize) {
    // The golden attention networks magnify every error.
    let is_attention = network.shape().has_attention_body();
    assert_matches_within(network, count, if is_attention { 500.0 } else { 100.0 });
}

/// Checks real positions, and one with a high clock, odd planes and every policy index. Integers
/// may err `integer_slack` times as much as floats.
fn assert_matches_within(network: &Network, count: usize, integer_slack: f32) {
    let mut batch = sample_batch(network.format, count);
    let mut extreme = batch.planes()[0];
    extreme.clock = 99.0;
    extreme.masks[12] = u64::MAX;
    extreme.masks[38] = u64::MAX;
    extreme.masks[network.format.history_planes()] = 0x8100_0000_0000_0081;
    let all_moves: Vec<u16> = (0..network.format.policy_size() as u16).collect();
    add(&mut batch, extreme, &all_moves);
    assert_batch_matches(network, &batch, integer_slack);
}

pub fn assert_batch_matches(network: &Network, batch: &Batch, integer_slack: f32) {
    let expect =
        |at| reference::forward(network, &batch.planes()[at], &batch.moves()[batch.span(at)]);
    let expected: Vec<_> = (0..batch.len()).map(expect).collect();
    for backend in backends(network) {
        let outputs = run(&mut *backend.stream().unwrap(), batch);
        assert_eq!(outputs.values.len(), batch.len());
        assert_eq!(outputs.logits.len(), batch.moves().len());
        let slack = match backend.precision() {
            Precision::Fp32 => 1.0,
            _ => integer_slack,
        };
        let close = |actual: f32, expected: f32, tolerance: f32| {
            assert!(
                (actual - expected).abs() < slack * tolerance,
                "{actual} is not {expected} on {} with {:?}",
                backend.describe(),
                network.shape()
            );
        };
        for (position, heads) in expected.iter().enumerate() {
            let values = Values::from_heads(&heads.value, heads.moves_left);
            close(outputs.values[position].q, values.q, 1e-5);
            close(outputs.values[position].d, values.d, 1e-5);
            close(outputs.values[position].m, values.m, 5e-4);
            for (&actual, &logit) in outputs.logits[batch.span(position)]
                .iter()
                .zip(&heads.logits)
            {
                close(actual, logit, 2e-4);
            }
        }
    }
}

#[test]
fn every_head_and_activation_matches_at_odd_widths() {
    let policies = [
        PolicyKind::Classical,
        PolicyKind::Convolution,
        PolicyKind::Attention,
    ];
    for (case, channels) in [1, 7, 16, 17, 33, 40, 48, 57, 81].into_iter().enumerate() {
        let shape = Shape {
            se: [0, 1, 5, 19][case % 4],
            policy: policies[case % 3],
            wdl: case % 2 == 0,
            moves_left: case % 4 != 1,
            activation: [Activation::Relu, Activation::Mish][case / 2 % 2],
            ..Shape::new(channels, 2)
        };
        assert_matches_reference(&Network::random(shape, case as u64), 1 + case % 5);
    }
}

#[test]
fn the_widest_input_format_matches_without_blocks() {
    let shape = Shape {
        format: InputFormat::LegacyV1,
        policy: PolicyKind::Classical,
        ..Shape::new(24, 0)
    };
    assert_matches_reference(&Network::random(shape, 1), 4);
}

#[test]
fn a_policy_layer_may_be_narrower_or_wider_than_the_tower() {
    for width in [5, 50] {
        let network = Network::with_odd_heads(20, width);
        assert_matches_reference(&network, 2);
    }
}

#[test]
fn attention_networks_match() {
    for name in ["dense-multihead", "se-policy-encoder"] {
        assert_matches_reference(&samples::golden(name), 2);
    }
    assert_matches_reference(&samples::unusual(), 2);
    // Its layers take several blocks of weights in both directions.
    assert_matches_reference(&Network::random(Shape::attention(70, 1, 2), 1), 1);
}

/// A residual one and a hybrid one.
fn trained_networks() -> [Network; 2] {
    [
        crate::net::load("weights/64x6.pb.gz").unwrap(),
        Bundled::Small.load(),
    ]
}

#[test]
fn a_trained_network_matches() {
    // The residual one's worst value in a thousand positions is off by 0.0025 on integers.
    for network in trained_networks() {
        assert_matches_within(&network, 2, 300.0);
    }
}

#[test]
fn integers_round_a_trained_network_little_on_average() {
    fn root_mean_square(errors: impl ExactSizeIterator<Item = f32>) -> f32 {
        let count = errors.len() as f32;
        (errors.map(|error| error * error).sum::<f32>() / count).sqrt()
    }
    let networks = trained_networks();
    for (network, build) in networks
        .iter()
        .flat_map(|it| builders().into_iter().map(move |build| (it, build)))
    {
        let batch = sample_batch(network.format, 200);
        let [exact, quantised] = [Precision::Fp32, Precision::Auto]
            .map(|precision| run(&mut *build(network, precision).stream().unwrap(), &batch));
        let values = exact.values.iter().zip(&quantised.values);
        let logits = exact.logits.iter().zip(&quantised.logits);
        let value_error = root_mean_square(values.map(|(a, b)| a.q - b.q));
        let logit_error = root_mean_square(logits.map(|(a, b)| a - b));
        assert!(value_error < 0.0006, "{value_error}");
        assert!(logit_error < 0.004, "{logit_error}");
    }
}

/// Those of each instruction set in 8 bits, against fp32.
fn int8_errors(network: &Network, count: usize) -> Vec<(String, RoundingErrors)> {
    let batch = sample_batch(network.format, count);
    let outputs = |backend: &CpuBackend| run(&mut *backend.stream().unwrap(), &batch);
    let exact = outputs(&CpuBackend::with_precision(network, Precision::Fp32));
    let errors = |it: CpuBackend| {
        (
            it.describe(),
            RoundingErrors::new(&batch, &outputs(&it), &exact),
        )
    };
    let all: Vec<_> = int8_backends(network).map(errors).collect();
    assert!(!all.is_empty());
    all
}

#[test]
fn eight_bits_round_the_small_network_little() {
    for (name, errors) in int8_errors(&Bundled::Small.load(), 48) {
        assert!(errors.are_small(), "{errors:?} on {name}");
    }
}

#[test]
fn eight_bits_follow_fp32_at_odd_widths() {
    let shapes = [
        "7-er-7h", "17-re-1h", "40-ee-2h", "57-er-3h", "96-e-3h", "70x1x2h", "9x2x3h",
    ];
    let random = shapes.map(|shape| Network::random(shape.parse().unwrap(), 3));
    // These have every part of lc0's transformers.
    let golden = [samples::golden("dense-multihead"), samples::unusual()];
    for network in random.iter().chain(&golden) {
        for (name, errors) in int8_errors(network, 3) {
            // Untrained networks magnify errors more than `auto` would accept.
            let is_close = errors.policy() < 0.02 && errors.value() < 0.05;
            assert!(is_close, "{errors:?} for {:?} on {name}", network.shape());
        }
    }
}

#[test]
fn a_residual_network_keeps_16_bits() {
    assert_eq!(
        int8_backends(&Network::random(Shape::new(8, 1), 0)).count(),
        0
    );
}

#[test]
fn results_do_not_depend_on_the_batch() {
    for shape in ["20x1", "8x1x2h", "12-ere-2h"] {
        assert_independent_of_the_batch(&Network::random(shape.parse().unwrap(), 4));
    }
}

fn assert_independent_of_the_batch(network: &Network) {
    let all = sample_batch(network.format, 70);
    for backend in backends(network).chain(int8_backends(network)) {
        let mut stream = backend.stream().unwrap();
        let whole = run(&mut *stream, &all);
        for size in [1, 0, 2, 3, 5, 8, 17, 33] {
            let (first, mut part) = (all.len() - size, Batch::default());
            for at in first..all.len() {
                add(&mut part, all.planes()[at], &all.moves()[all.span(at)]);
            }
            let outputs = run(&mut *stream, &part);
            assert_eq!(outputs.values, whole.values[first..]);
            assert_eq!(outputs.logits, whole.logits[all.span(first - 1).end..]);
        }
    }
}

#[test]
fn a_position_that_is_not_finite_shows_and_spoils_no_other() {
    let mish = Shape {
        activation: Activation::Mish,
        ..Shape::new(9, 1)
    };
    let hybrid = "9-ere-3h".parse().unwrap();
    for shape in [Shape::new(9, 1), mish, Shape::attention(9, 1, 3), hybrid] {
        let network = Network::random(shape, 5);
        let good = sample_batch(network.format, 3);
        let mut bad = Batch::default();
        for &planes in good.planes() {
            let mut spoilt = planes;
            match network.format {
                // Makes a NaN of the first two levels.
                InputFormat::Tactical => spoilt.masks[PLANES] = u64::MAX,
                _ => spoilt.clock = f32::NAN,
            }
            add(&mut bad, spoilt, &(0..64).collect::<Vec<_>>());
        }
        for backend in backends(&network).chain(int8_backends(&network)) {
            let mut stream = backend.stream().unwrap();
            let before = run(&mut *stream, &good);
            let spoilt = run(&mut *stream, &bad);
            assert!(spoilt.values[0].q.is_nan() && spoilt.logits[0].is_nan());
            let after = run(&mut *stream, &good);
            assert_eq!((before.values, before.logits), (after.values, after.logits));
        }
    }
}

#[test]
fn activations_are_accurate_and_never_overflow() {
    for step in -1000..=1000 {
        let x = step as f32 * 0.0999;
        let (vector, exact) = (SixteenLanes::splat(x), f64::from(x));
        let close = |actual: SixteenLanes, expected: f64| {
            let error = (f64::from(floats(&[actual])[0]) - expected).abs();
            assert!(error < 5e-7 * expected.abs() + 1e-14, "{error} at {x}");
        };
        close(vector.exp(), exact.clamp(-40.0, 40.0).exp());
        close(vector.sigmoid(), 1.0 / (1.0 + (-exact).exp()));
        close(
            vector.activate(Activation::Mish),
            exact * exact.exp().ln_1p().tanh(),
        );
    }
}
