//! The backward pass of every operation, against finite differences and between the number types.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::*;
use crate::train::graph::Parameter;

fn gradients(trainer: &mut Trainer, samples: &Samples) -> Vec<f32> {
    trainer.step(samples, 0.0, 0.0).unwrap();
    let size = trainer.state.registry.size;
    trainer.read(trainer.buffers.gradients, size).unwrap()
}

fn learnt(state: &State) -> impl Iterator<Item = &Parameter> {
    state
        .registry
        .parameters
        .iter()
        .filter(|parameter| parameter.role != Role::Statistic)
}

fn length(numbers: impl Iterator<Item = f32>) -> f32 {
    numbers.map(|number| number * number).sum::<f32>().sqrt()
}

/// A state in which no layer is zero, and every ReLU is firmly on or firmly off. Near its kink, a
/// small step or a rounding error flips a ReLU and changes a gradient whole, which would hide
/// faults behind a wide tolerance.
fn smooth_state(shape: Shape) -> State {
    let mut state = State::new(shape, 3).unwrap();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for parameter in &state.registry.parameters {
        let has = |ending| parameter.name.ends_with(ending);
        for (at, value) in state.values[parameter.range()].iter_mut().enumerate() {
            let noise = rng.random_range(-1.0..1.0f32);
            let switch = if at % 3 == 1 { -1.0 } else { 1.0 };
            *value = match () {
                () if has("conv2.norm.bias") => 4.0 * switch,
                () if has("norm.bias") || has("hidden.bias") => switch,
                () if has("norm.weight") => 0.2 + 0.03 * noise,
                () if has("se.hidden.weight") => 0.1 * *value,
                () if has("hidden.weight") && parameter.dimensions.len() == 2 => 0.3 * *value,
                () if has("se.output.weight") => 0.3 * noise,
                () if has("qkv.weight") => 4.0 * *value,
                () if *value == 0.0 => 0.3 * noise * parameter.he_deviation(),
                () => *value,
            };
        }
    }
    state
}

/// Positions whose targets are far from any network's outputs, so that gradients do not cancel.
fn pointed_samples(shape: Shape, count: usize) -> Samples {
    let mut samples = samples(shape, count);
    samples.policy.fill(0.0);
    for index in 0..count {
        let span = samples.positions.span(index);
        samples.policy[span.start + 7 * index % span.len()] = 1.0;
        samples.targets[index].plies_left *= 4.0;
    }
    samples
}

/// The weighted loss of a forward pass in training.
fn loss(trainer: &mut Trainer, samples: &Samples) -> f32 {
    let event = trainer.start(samples, [1.0; 5]).unwrap();
    let (losses, hyperparameters) = (
        trainer.finish(&event, samples.len()).unwrap(),
        Hyperparameters::default(),
    );
    losses.policy
        + hyperparameters.value_weight * losses.value
        + hyperparameters.moves_left_weight * losses.moves_left
}

#[test]
fn gradients_match_finite_differences_in_random_directions() {
    let Some(device) = device() else { return };
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    // Widths that need padding, and each kind of layer before each kind.
    for shape in ["20x2", "20-eer-2h", "20-re-1h"].map(shape) {
        let (state, samples) = (smooth_state(shape), pointed_samples(shape, 5));
        let mut trainer = open(&device, state.clone(), 5, None);
        let gradients = gradients(&mut trainer, &samples);
        for parameter in learnt(&state) {
            let own = &gradients[parameter.range()];
            let direction: Vec<f32> = own.iter().map(|_| rng.sample(StandardNormal)).collect();
            let predicted: f32 = own.iter().zip(&direction).map(|(a, b)| a * b).sum();
            // The slope in a random direction is about the gradient's length, unless a batch norm
            // that follows makes that zero.
            let typical = length(own.iter().copied()).max(1e-4);
            let mut slope = |step: f32| {
                let [up, down] = [step, -step].map(|step| {
                    trainer.state = state.clone();
                    let moved = trainer.state.values[parameter.range()].iter_mut();
                    (moved.zip(&direction)).for_each(|(value, change)| *value += step * change);
                    trainer.upload_state().unwrap();
                    loss(&mut trainer, &samples)
                });
                (up - down) / (2.0 * step)
            };
            // A long step meets curvature, and a short one the loss's rounding.
            let mut slopes = [1e-3, 3e-4, 1e-4, 3e-5]
                .into_iter()
                .map(|it| slope(it / typical));
            let is_close = |measured: f32| (measured - predicted).abs() < 0.02 * typical;
            assert!(slopes.any(is_close), "{shape}: {}", parameter.name);
        }
    }
}

#[test]
fn a_samples_weight_scales_its_losses_and_its_gradient() {
    let Some(device) = device() else { return };
    for shape in ["20x2", "20-re-1h"].map(shape) {
        let mut samples = pointed_samples(shape, 5);
        (samples.targets.iter_mut()).for_each(|target| target.plies_left = -1.0);
        let state = smooth_state(shape);
        let mut trainer = open(&device, state.clone(), 5, None);
        let mut measure = |samples: &Samples, factor: f32| {
            let all = gradients(&mut trainer, samples);
            let of_learnt = learnt(&state).flat_map(|it| &all[it.range()]);
            let scaled: Vec<_> = of_learnt.map(|gradient| factor * gradient).collect();
            (scaled, factor * loss(&mut trainer, samples))
        };
        let (want, wanted_loss) = measure(&samples, 0.25);
        samples.weigh(0..5, 0.25);
        let (got, got_loss) = measure(&samples, 1.0);
        assert!(relative_error(&got, &want) < 1e-4);
        assert_close(&[got_loss], &[wanted_loss], 1e-4);
    }
}

/// The length of the difference, as a share of the length of `want`.
fn relative_error(got: &[f32], want: &[f32]) -> f32 {
    length(got.iter().zip(want).map(|(got, want)| got - want)) / length(want.iter().copied())
}

/// Both forward passes must agree. The one in fp32 then takes over the other's tensors, so that the
/// backward passes go through the same ReLUs: one that rounding flips changes a gradient whole.
#[test]
fn tensor_cores_give_the_tensors_and_gradients_of_fp32() {
    const TOLERANCE: f32 = 0.02;
    let Some(device) = device() else { return };
    // The plain twin of the tensor cores is slow.
    let (warp, shapes, count): (_, &[_], _) = match device.limits.tensor_cores {
        true => (
            source::WARP,
            &["96x1", "64-rer", "128-erer", "40-er", "96-er"],
            301,
        ),
        false => (source::PLAIN_WARP, &["32-er-1h", "64-er-4h", "40-er"], 5),
    };
    for shape in shapes.iter().copied().map(shape) {
        let state = State::from_network(&Network::random(shape, 3), 0).unwrap();
        let samples = pointed_samples(shape, count);
        let mut exact = open(&device, state, count, None);
        exact.calibrate(std::slice::from_ref(&samples)).unwrap();
        let state = exact.state().unwrap();
        let mut fast = open(&device, state.clone(), count, Some(warp));
        let got = gradients(&mut fast, &samples);

        loss(&mut exact, &samples);
        let tensors = exact.tensors.clone().into_iter().zip(fast.tensors.clone());
        for (index, ((buffer, layout, sums), (other, padded, other_sums))) in tensors.enumerate() {
            let unpadded = |numbers: Vec<f32>, each: usize| -> Vec<f32> {
                let groups = numbers.chunks(each * padded.group_pitch);
                groups
                    .flat_map(|it| &it[..each * layout.group_pitch])
                    .copied()
                    .collect()
            };
            let rounded = unpadded(fast.read_tensor(other, padded).unwrap(), 1);
            let error = relative_error(&rounded, &exact.read_tensor(buffer, layout).unwrap());
            assert!(error < TOLERANCE, "{shape}, tensor {index}: {error}");
            let gpu = &mut *exact.gpu;
            gpu.stream.write(&gpu.memory[buffer], &rounded).unwrap();
            if let (Some(sums), Some(other)) = (sums, other_sums) {
                let rounded = unpadded(fast.read(other, 2 * count * padded.pitch()).unwrap(), 2);
                gpu.stream.write(&gpu.memory[sums], &rounded).unwrap();
            }
        }
        // These derive statistics and gradients from the tensors.
        let gpu = &mut *exact.gpu;
        gpu.forward.retain(|it| {
            matches!(it, "clear" | "batch_statistics" | "rms_norm") || it.ends_with("_loss")
        });
        for replay in [&gpu.forward, &gpu.backward, &gpu.collect] {
            // SAFETY: `start` has laid out the batch.
            unsafe { gpu.stream.run(replay) }.unwrap();
        }
        let want = exact.read(exact.buffers.gradients, got.len()).unwrap();
        for parameter in learnt(&state) {
            let error = relative_error(&got[parameter.range()], &want[parameter.range()]);
            assert!(error < TOLERANCE, "{shape}, {}: {error}", parameter.name);
        }
    }
}
