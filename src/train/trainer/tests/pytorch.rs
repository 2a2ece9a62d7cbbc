//! Comparisons with `tests/torch_fixtures.py`. With `OUZEL_TORCH_CASES` set to a folder, these tests
//! first write there what it needs to make their fixtures anew.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::*;
use crate::encode::policy::convolution_offsets;
use crate::encode::tactical::BIT_PLANES;
use crate::net::{Bits, NetFile};
use crate::train::checkpoint;

const RATE: f32 = 0.002;

fn batch_json(architecture: &Architecture, samples: &Samples) -> Vec<serde_json::Value> {
    let (batch, planes) = (&samples.positions, architecture.planes());
    let sample = |(index, target): (usize, &Target)| {
        let (input, span) = (&batch.planes()[index], batch.span(index));
        let level = |&plane: &usize| match plane.checked_sub(BIT_PLANES) {
            Some(constant) if architecture.is_hybrid() => input.levels()[constant],
            _ if plane == architecture.input.clock_plane() => {
                input.clock * architecture.clock_scale()
            }
            _ => 1.0,
        };
        let code = |&index: &u16| match architecture.is_hybrid() {
            true => index,
            false => convolution_offsets()[usize::from(index)],
        };
        json!({
            "masks": planes.iter().map(|&plane| input.masks[plane]).collect::<Vec<_>>(),
            "levels": planes.iter().map(level).collect::<Vec<_>>(),
            "moves": batch.moves()[span.clone()].iter().map(code).collect::<Vec<_>>(),
            "policy": samples.policy[span],
            "wdl": target.wdl,
            "plies_left": target.plies_left,
        })
    };
    samples.targets.iter().enumerate().map(sample).collect()
}

/// PyTorch's rows of numbers for the case of that `name`.
fn expected(
    name: &str,
    tensors: &[u8],
    architecture: &Architecture,
    batches: &[Samples],
) -> Vec<Vec<f32>> {
    if let Some(folder) = std::env::var_os("OUZEL_TORCH_CASES") {
        let batches: Vec<_> = batches
            .iter()
            .map(|it| batch_json(architecture, it))
            .collect();
        let case = json!({"rate": RATE, "batches": batches}).to_string();
        let path = Path::new(&folder).join(name);
        fs::create_dir_all(&folder).unwrap();
        fs::write(path.with_extension("json"), case).unwrap();
        fs::write(path.with_extension("safetensors"), tensors).unwrap();
    }
    serde_json::from_slice(&fs::read(format!("tests/fixtures/torch-{name}.json")).unwrap()).unwrap()
}

#[test]
fn the_reference_pass_has_the_outputs_of_pytorch() {
    let shape = shape("24-erer-3h");
    let file = Network::random(shape, 1).to_file(Bits::Sixteen).unwrap();
    let samples = [samples(shape, 4)];
    let rows = expected("outputs", &file, &Architecture::new(shape), &samples);
    let (network, batch) = (
        NetFile::new("file", file).parse().unwrap(),
        &samples[0].positions,
    );
    assert_eq!(rows.len(), batch.len());
    for (index, want) in rows.iter().enumerate() {
        let moves = &batch.moves()[batch.span(index)];
        let heads = reference::forward(&network, &batch.planes()[index], moves);
        let got = [heads.logits, heads.value, vec![heads.moves_left]].concat();
        assert_close(&got, want, 1e-4);
    }
}

fn compare_run(name: &str, shape: Shape) {
    let Some(device) = device() else { return };
    let (state, all) = (State::new(shape, 5).unwrap(), samples(shape, 64));
    let mut batches = vec![Samples::default(); 16];
    for (step, batch) in batches.iter_mut().enumerate() {
        (0..16).for_each(|index| batch.push_from(&all, (16 * step + index) % all.len()));
    }
    let stored = checkpoint::to_bytes(&state, &()).unwrap();
    let rows = expected(name, &stored, &state.architecture, &batches);
    assert_eq!(rows.len(), batches.len());
    let mut trainer = open(&device, state, 16, None);
    for (step, (batch, want)) in batches.iter().zip(rows).enumerate() {
        let got = parts(trainer.step(batch, RATE, 1.0).unwrap());
        assert_close(&got, &want, if step == 0 { 1e-5 } else { 0.005 });
    }
}

#[test]
fn a_short_residual_run_has_the_losses_of_pytorch() {
    compare_run("residual-run", shape("32x2"));
}

#[test]
fn a_short_hybrid_run_has_the_losses_of_pytorch() {
    compare_run("hybrid-run", shape("32-rere-2h"));
}
