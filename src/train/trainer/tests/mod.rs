mod gradients;
mod pytorch;

use super::*;
use crate::backend::opencl::tests::device;
use crate::eval::sample_batch;
use crate::net::{Network, reference};
use crate::train::Architecture;

fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

fn open(device: &Device, state: State, boards: usize, warp: Option<&'static str>) -> Trainer {
    let config = GraphConfig::for_device(
        device,
        state.architecture.channels,
        boards,
        Hyperparameters::default(),
    );
    // The plain twin has `wgmma` too, and wide networks take it.
    let is_wide_twin = warp == Some(source::PLAIN_WARP) && state.architecture.channels >= 64;
    let warpgroups = config.warpgroups || is_wide_twin;
    let config = GraphConfig {
        warp,
        warpgroups,
        ..config
    };
    Trainer::with_config(device, state, config).unwrap()
}

/// Real positions with arbitrary targets, some of them without moves left.
fn samples(shape: Shape, count: usize) -> Samples {
    let positions = sample_batch(shape.format, count);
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
fn assert_close(got: &[f32], want: &[f32], tolerance: f32) {
    let is_close = |(got, want): (&f32, &f32)| (got - want).abs() < tolerance;
    assert!(
        got.len() == want.len() && got.iter().zip(want).all(is_close),
        "{got:?} for {want:?}"
    );
}

#[test]
fn every_launch_has_the_arguments_of_its_kernel() {
    for warp in [None, Some(source::WARP)] {
        for shape in ["8x1", "32-re-1h", "8-e"].map(shape) {
            let mut graph = Graph::new(GraphConfig {
                warp,
                ..GraphConfig::default()
            });
            Architecture::new(shape).record(&mut graph);
            let it = graph.finish();
            for launch in [it.clear, it.forward, it.backward, it.collect, it.update]
                .iter()
                .flatten()
            {
                assert_eq!(
                    launch.ordered_args().map(|args| args.len()),
                    Ok(launch.args.len())
                );
            }
        }
    }
}

#[test]
fn importing_and_calibrating_keep_the_outputs_and_revive_dead_units() {
    let Some(device) = device() else { return };
    for shape in ["20x2", "20-rer"].map(shape) {
        let (mut network, samples) = (Network::random(shape, 3), samples(shape, 24));
        network.value.hidden.biases[..100].fill(-1e3);
        let want = reference_losses(&network, &samples);
        let mut trainer = open(&device, State::from_network(&network, 0).unwrap(), 24, None);
        assert_close(&parts(trainer.evaluate(&samples).unwrap()), &want, 1e-4);
        let dead = trainer.dead_units().unwrap();

        trainer.calibrate(std::slice::from_ref(&samples)).unwrap();
        // With the batch's own statistics too, since they are the ones it was calibrated on.
        assert_close(
            &parts(trainer.step(&samples, 0.0, 0.0).unwrap()),
            &want,
            1e-4,
        );
        let folded = trainer.state().unwrap().network();
        assert_close(&reference_losses(&folded, &samples), &want, 1e-4);
        assert!(dead > 0.35 && trainer.dead_units().unwrap() < dead / 3.0);
    }
}

#[test]
fn a_stored_state_goes_on_exactly_and_a_non_finite_step_changes_nothing() {
    let Some(device) = device() else { return };
    let shape = shape("28-re");
    let samples = samples(shape, 15);
    let mut trainer = open(&device, State::new(shape, 1).unwrap(), 15, None);
    let losses: Vec<_> = (0..20)
        .map(|_| trainer.step(&samples, 0.01, 0.5).unwrap())
        .collect();
    assert!(
        losses[19].policy < losses[0].policy / 2.0 && losses[19].value < losses[0].value / 2.0,
        "{losses:?}"
    );
    let state = trainer.state().unwrap();
    assert_ne!(state.network(), state.ema_network());

    let mut poisoned = samples.clone();
    poisoned.targets[3].plies_left = f32::INFINITY;
    poisoned.policy[0] = f32::INFINITY;
    assert!(matches!(
        trainer.step(&poisoned, 0.01, 0.5),
        Err(TrainError::NotFinite)
    ));
    assert!(trainer.state().unwrap() == state);

    let stored = crate::train::checkpoint::to_bytes(&state, &()).unwrap();
    let (stored, ()) = crate::train::checkpoint::parse(&stored).unwrap();
    let mut resumed = open(&device, stored, 15, None);
    // Launches that are timed and cut into pieces give the same as whole ones.
    resumed.gpu.stream.is_cpu = false;
    resumed.gpu.stream.most_groups = 7;
    assert_eq!(
        resumed.step(&samples, 0.01, 0.5).unwrap(),
        trainer.step(&samples, 0.01, 0.5).unwrap()
    );
    assert!(resumed.state().unwrap() == trainer.state().unwrap());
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
