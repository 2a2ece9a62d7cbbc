use std::ops::Range;

use serde_json::json;

use super::*;
use crate::backend::opencl::tests::device;
use crate::encode::policy::convolution_offsets;
use crate::eval::sample_batch;
use crate::net::{Network, reference};
use crate::train::state::layout::{Affine, Layout, Matrix};

/// Real positions with arbitrary targets, some of them without moves left.
fn samples(count: usize) -> Samples {
    let positions = sample_batch(Shape::new(1, 1).format, count);
    let mut samples = Samples {
        positions,
        ..Samples::default()
    };
    for index in 0..count {
        let weights: Vec<_> = samples
            .positions
            .span(index)
            .map(|at| (at * 7 % 5) as f32 + f32::from(at % 2 == 0))
            .collect();
        let total = weights.iter().sum::<f32>() + 1e-9;
        samples
            .policy
            .extend(weights.iter().map(|weight| weight / total));
        let mut wdl = [0.7, 0.3, 0.0];
        wdl.rotate_left(index % 3);
        samples.targets.push(Target {
            wdl,
            plies_left: (index * 37 % 120) as f32 - 20.0,
        });
    }
    samples
}

/// The losses by the plain forward pass.
fn reference_losses(network: &Network, samples: &Samples) -> [f32; 3] {
    let divergence = |wanted: &[f32], logits: &[f32]| -> f32 {
        let normaliser = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        let terms = wanted
            .iter()
            .zip(logits)
            .filter(|(wanted, _)| **wanted > 0.0);
        terms
            .map(|(wanted, logit)| wanted * (wanted.ln() - logit + normaliser))
            .sum()
    };
    let mut sums = [0.0; 3];
    for (index, target) in samples.targets.iter().enumerate() {
        let (batch, span) = (&samples.positions, samples.positions.span(index));
        let heads = reference::forward(
            network,
            &batch.planes()[index],
            &batch.moves()[span.clone()],
        );
        let error = if target.plies_left < 0.0 {
            0.0
        } else {
            (heads.moves_left - target.plies_left).abs() / PLIES_SCALE
        };
        sums[0] += divergence(&samples.policy[span], &heads.logits);
        sums[1] += divergence(&target.wdl, &heads.value);
        sums[2] += if error < 0.2 {
            error * error / 0.4
        } else {
            error - 0.1
        };
    }
    sums.map(|sum| sum / samples.len() as f32)
}

fn parts(losses: Losses) -> [f32; 3] {
    [losses.policy, losses.value, losses.moves_left]
}

#[track_caller]
fn assert_close(got: [f32; 3], want: [f32; 3], tolerance: f32) {
    assert!(
        got.iter()
            .zip(want)
            .all(|(got, want)| (got - want).abs() < tolerance),
        "{got:?} for {want:?}"
    );
}

/// A width that needs padding, and no layer that starts at zero.
fn imported(channels: usize, blocks: usize) -> (Network, State) {
    let network = Network::random(Shape::new(channels, blocks), 3);
    let state = State::from_network(&network, 0).unwrap();
    (network, state)
}

/// Every tensor that has a gradient.
fn tensors(layout: &Layout) -> Vec<Range<usize>> {
    let span = |start, length| start..start + length;
    let affine = |layer: &Affine| {
        [
            span(layer.weights.start, layer.weights.size()),
            span(layer.biases, layer.weights.columns),
        ]
    };
    let mut all = affine(&layout.policy).to_vec();
    for unit in layout.units() {
        let columns = unit.filters.columns;
        all.extend([
            span(unit.filters.start, unit.filters.size()),
            span(unit.norm, columns),
            span(unit.norm + columns, columns),
        ]);
    }
    all.extend(
        layout
            .perceptrons()
            .flat_map(|layers| [affine(&layers.hidden), affine(&layers.output)])
            .flatten(),
    );
    all
}

fn gradients(trainer: &mut Trainer, samples: &Samples) -> Vec<f32> {
    trainer.step(samples, 0.0, 0.0).unwrap();
    trainer
        .queue
        .read(&trainer.gradients, trainer.state.layout.size())
        .unwrap()
}

fn length(numbers: impl Iterator<Item = f32>) -> f32 {
    numbers.map(|number| number * number).sum::<f32>().sqrt()
}

#[test]
fn gradients_match_finite_differences() {
    let Some(device) = device() else { return };
    let ((_, state), samples, recipe) = (imported(20, 2), samples(7), Recipe::default());
    let mut trainer = Trainer::with_warp(&device, state, 7, None, recipe).unwrap();
    trainer.calibrate(std::slice::from_ref(&samples)).unwrap();
    let (values, gradients) = (
        trainer.state().unwrap().values,
        gradients(&mut trainer, &samples),
    );
    for tensor in tensors(&trainer.state.layout) {
        // Along its own gradient, a tensor's slope is that gradient's length.
        let slope = length(gradients[tensor.clone()].iter().copied());
        let [up, down] = [2e-3, -2e-3].map(|distance| {
            let mut moved = values.clone();
            tensor
                .clone()
                .for_each(|at| moved[at] += distance * gradients[at] / slope);
            trainer.queue.write(&trainer.values, &moved).unwrap();
            let [policy, value, plies] =
                parts(trainer.step(&samples, 0.0, 0.0).unwrap()).map(f64::from);
            policy
                + f64::from(recipe.value_weight) * value
                + f64::from(recipe.moves_left_weight) * plies
        });
        let measured = ((up - down) / 4e-3) as f32;
        assert!(
            (measured - slope).abs() < 0.03 * slope + 2e-4,
            "{tensor:?}: {slope} for {measured}"
        );
    }
}

#[test]
fn matrix_units_give_the_portable_gradients() {
    let Some(device) = device() else { return };
    // The plain twin of the matrix units is slow.
    let (warp, channels, count) = match device.limits.matrix_units {
        true => (source::WARP, 96, 301),
        false => (source::PLAIN_WARP, 32, 5),
    };
    let ((_, state), samples) = (imported(channels, 1), samples(count));
    let mut portable = Trainer::with_warp(&device, state, count, None, Recipe::default()).unwrap();
    portable.calibrate(std::slice::from_ref(&samples)).unwrap();
    let mut matrix = Trainer::with_warp(
        &device,
        portable.state().unwrap(),
        count,
        Some(warp),
        Recipe::default(),
    )
    .unwrap();
    let [want, got] = [&mut portable, &mut matrix].map(|trainer| gradients(trainer, &samples));
    // Rounding flips the ReLUs nearest to zero, and each flip changes a gradient whole. A tensor
    // of few numbers feels that most; a wrong index would put any tensor off by its whole length.
    let share = |tensor: Range<usize>| {
        length(tensor.clone().map(|at| got[at] - want[at])) / length(want[tensor].iter().copied())
    };
    let shares: Vec<_> = tensors(&portable.state.layout)
        .into_iter()
        .map(share)
        .collect();
    let mean = shares.iter().sum::<f32>() / shares.len() as f32;
    println!("{shares:.2?}");
    assert!(mean < 0.12 && shares.iter().all(|&share| share < 0.3));
}

#[test]
fn importing_and_calibrating_keep_the_outputs_and_revive_dead_units() {
    let Some(device) = device() else { return };
    let ((mut network, _), samples) = (imported(20, 2), samples(24));
    network.value.hidden.biases[..100].fill(-1e3);
    let want = reference_losses(&network, &samples);
    let state = State::from_network(&network, 0).unwrap();
    let mut trainer = Trainer::new(&device, state, 24, Precision::Fp32, Recipe::default()).unwrap();
    assert_close(parts(trainer.evaluate(&samples).unwrap()), want, 1e-4);
    let dead = trainer.dead_units().unwrap();

    trainer.calibrate(std::slice::from_ref(&samples)).unwrap();
    // With the batch's own statistics too, since they are the ones it was calibrated on.
    assert_close(parts(trainer.step(&samples, 0.0, 0.0).unwrap()), want, 1e-4);
    assert_close(
        reference_losses(&trainer.state().unwrap().network(), &samples),
        want,
        1e-4,
    );
    assert!(dead > 0.35 && trainer.dead_units().unwrap() < dead / 3.0);
}

#[test]
fn a_stored_state_goes_on_exactly_and_a_non_finite_step_changes_nothing() {
    let Some(device) = device() else { return };
    let (samples, recipe) = (samples(16), Recipe::default());
    let open = |state| Trainer::new(&device, state, 16, Precision::Fp32, recipe).unwrap();
    let bytes = |trainer: &Trainer| {
        let mut bytes = Vec::new();
        trainer.state().unwrap().write(&mut bytes).unwrap();
        bytes
    };
    let mut trainer = open(State::new(16, 1, 1));
    let losses: Vec<_> = (0..20)
        .map(|_| trainer.step(&samples, 0.01, 0.5).unwrap())
        .collect();
    assert!(
        losses[19].policy < losses[0].policy / 2.0 && losses[19].value < losses[0].value / 2.0,
        "{losses:?}"
    );
    let stored = bytes(&trainer);

    let mut poisoned = samples.clone();
    poisoned.targets[3].plies_left = f32::INFINITY;
    poisoned.policy[0] = f32::INFINITY;
    assert!(matches!(
        trainer.step(&poisoned, 0.01, 0.5),
        Err(TrainError::NotFinite)
    ));
    assert!(bytes(&trainer) == stored);

    let mut resumed = open(State::read(&mut &stored[..]).unwrap());
    assert_eq!(
        resumed.step(&samples, 0.01, 0.5).unwrap(),
        trainer.step(&samples, 0.01, 0.5).unwrap()
    );
    assert!(bytes(&resumed) == bytes(&trainer));
    let state = trainer.state().unwrap();
    assert_ne!(state.network(), state.averaged_network());
    assert!(
        State::read(&mut &stored[..stored.len() - 1])
            .unwrap_err()
            .to_string()
            .contains("cut short")
    );
}

#[test]
fn other_architectures_are_refused_with_the_reason() {
    let network = Network::random(
        Shape {
            wdl: false,
            ..Shape::new(8, 1)
        },
        0,
    );
    let error = State::from_network(&network, 0).unwrap_err().to_string();
    assert!(
        error.contains("a WDL head") && error.contains("distil"),
        "{error}"
    );
}

/// What `tests/torch_losses.py` needs to repeat a run: the layers in PyTorch's order, and the batches.
fn torch_case(state: &State, batches: &[Samples]) -> serde_json::Value {
    let (layout, values) = (&state.layout, &state.values);
    let weights = |matrix: &Matrix| -> Vec<f32> {
        (0..matrix.outputs)
            .flat_map(|output| matrix.filter(output))
            .map(|at| values[at])
            .collect()
    };
    let affine = |layer: &Affine| {
        let biases = (0..layer.weights.outputs)
            .map(|output| values[layer.biases + layer.weights.column(output)]);
        [weights(&layer.weights), biases.collect()]
    };
    let batch = |samples: &Samples| {
        let (positions, offsets) = (&samples.positions, convolution_offsets());
        let sample = |(index, target): (usize, &Target)| {
            let moves = positions.moves()[positions.span(index)]
                .iter()
                .map(|&index| offsets[usize::from(index)]);
            json!({
                "masks": positions.planes()[index].masks[..112],
                "clock": positions.planes()[index].clock,
                "moves": moves.collect::<Vec<_>>(),
                "policy": samples.policy[positions.span(index)],
                "wdl": target.wdl,
                "plies_left": target.plies_left,
            })
        };
        samples
            .targets
            .iter()
            .enumerate()
            .map(sample)
            .collect::<Vec<_>>()
    };
    let dense = layout
        .perceptrons()
        .flat_map(|layers| [&layers.hidden, &layers.output]);
    json!({
        "channels": state.dimensions.channels,
        "blocks": state.dimensions.blocks,
        "rate": TORCH_RATE,
        "planes": state.dimensions.planes(),
        "filters": layout.units().map(|unit| weights(&unit.filters)).collect::<Vec<_>>(),
        "biased": dense.chain([&layout.policy]).map(affine).collect::<Vec<_>>(),
        "batches": batches.iter().map(batch).collect::<Vec<_>>(),
    })
}

const TORCH_RATE: f32 = 0.002;

/// With `OUZEL_TORCH_CASE` set to a path, this first writes the run there for `tests/torch_losses.py`.
#[test]
fn a_short_run_has_the_losses_of_pytorch() {
    let Some(device) = device() else { return };
    let (state, all) = (State::new(32, 2, 5), samples(128));
    let mut batches = vec![Samples::default(); 24];
    for (step, batch) in batches.iter_mut().enumerate() {
        (0..32).for_each(|index| batch.push_from(&all, (32 * step + index) % all.len()));
    }
    if let Some(path) = std::env::var_os("OUZEL_TORCH_CASE") {
        std::fs::write(path, torch_case(&state, &batches).to_string()).unwrap();
    }
    let expected: Vec<[f32; 3]> =
        serde_json::from_str(include_str!("../../../tests/fixtures/torch-losses.json")).unwrap();
    assert_eq!(expected.len(), batches.len());
    let recipe = Recipe {
        dense_share: 1.0,
        ..Recipe::default()
    };
    let mut trainer = Trainer::new(&device, state, 32, Precision::Fp32, recipe).unwrap();
    for (step, (batch, want)) in batches.iter().zip(expected).enumerate() {
        let got = parts(trainer.step(batch, TORCH_RATE, 1.0).unwrap());
        // PyTorch orthogonalises in bfloat16, so the runs drift apart.
        assert_close(got, want, if step == 0 { 1e-5 } else { 0.01 });
    }
}
