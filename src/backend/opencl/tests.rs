//! Compares the kernels with the plain forward pass, on whatever OpenCL device there is.

use std::sync::{Arc, Mutex, MutexGuard};

use half::f16;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::device_network::DeviceNetwork;
use super::dispatch::DispatchTable;
use super::source::{PLAIN_WARP, Source};
use super::variant::{GemmTiling, NumberFormat, Variant};
use super::{Device, OpenClBackend};
use crate::backend::{Backend, Outputs, Precision, Values};
use crate::encode::InputFormat;
use crate::eval::sample_batch;
use crate::gpu::replay::TimedQueue;
use crate::net::{Activation, Network, PolicyKind, Shape, reference};
use crate::util::sync::lock;
use crate::util::testing::skip;

/// The best device: the GPU, where there is one.
pub fn device() -> Option<Device> {
    let device = crate::gpu::devices()
        .into_iter()
        .flatten()
        .max_by_key(Device::rank);
    if device.is_none() {
        skip("an OpenCL driver");
    }
    if device.as_ref().is_some_and(Device::needs_one_queue) {
        take_turn();
    }
    device
}

/// Waits until no other test uses the device, and keeps it until this test's thread ends. Each test
/// has a queue of its own, and they run the same kernels.
fn take_turn() {
    static DEVICE: Mutex<()> = Mutex::new(());
    thread_local!(static TURN: MutexGuard<'static, ()> = lock(&DEVICE));
    TURN.with(|_| {});
}

/// A backend on one variant, whatever it computes.
pub fn unchecked(device: &Device, network: Arc<Network>, variant: &str) -> OpenClBackend {
    let loaded = Arc::new(DeviceNetwork::new(device, network).unwrap());
    OpenClBackend::with_table(&loaded, &DispatchTable::only(variant.parse().unwrap())).unwrap()
}

/// Runs `variant` on batches of each size, and compares every number with the reference.
pub(super) fn compare(loaded: &Arc<DeviceNetwork>, variant: &str, sizes: &[usize]) {
    let variant: Variant = variant.parse().unwrap();
    let backend = OpenClBackend::with_table(loaded, &DispatchTable::only(variant)).unwrap();
    let (mut stream, mut outputs) = (backend.stream().unwrap(), Outputs::default());
    let tolerance = match variant.precision() {
        Precision::Fp32 => 1e-4,
        Precision::Int8 => 4e-2,
        _ => 1e-2,
    };
    for &size in sizes {
        let batch = sample_batch(loaded.network.format, size);
        stream.run(&batch, &mut outputs).unwrap();
        assert_eq!(
            (outputs.values.len(), outputs.logits.len()),
            (size, batch.moves().len())
        );
        for (index, planes) in batch.planes().iter().enumerate() {
            let heads =
                reference::forward(&loaded.network, planes, &batch.moves()[batch.span(index)]);
            let want = Values::from_heads(&heads.value, heads.moves_left);
            let got = outputs.values[index];
            let values = [(got.q, want.q), (got.d, want.d), (got.m, want.m)];
            let logits = outputs.logits[batch.span(index)]
                .iter()
                .copied()
                .zip(heads.logits);
            for (at, (got, want)) in values.into_iter().chain(logits).enumerate() {
                let close = (got - want).abs() <= tolerance * (1.0 + want.abs());
                assert!(
                    close,
                    "{variant}, board {index} of {size}, number {at}: {got} for {want}"
                );
            }
        }
    }
}

fn load(device: &Device, shape: Shape) -> DeviceNetwork {
    DeviceNetwork::new(device, Arc::new(Network::random(shape, 7))).unwrap()
}

/// Uses tensor cores where the device has them, and their plain twin elsewhere.
pub fn load_fused(device: &Device, network: Network) -> Arc<DeviceNetwork> {
    let mut loaded = DeviceNetwork::new(device, Arc::new(network)).unwrap();
    if !device.limits.tensor_cores {
        loaded.warp = PLAIN_WARP;
    }
    Arc::new(loaded)
}

#[test]
fn every_kind_of_gemm_matches_the_reference() {
    let Some(device) = device() else { return };
    let loaded = Arc::new(load(&device, Shape::new(37, 2)));
    for gemm in [
        "tile=4x16 item=4x16 vector=8 stage=0",
        "tile=32x32 item=8x16 vector=16 stage=0",
        "tile=16x64 item=4x4 vector=4 stage=16",
        "tile=64x64 item=8x8 vector=4 stage=8",
        "tile=64x32 item=4x4 vector=4 stage=8",
    ] {
        compare(&loaded, &format!("portable {gemm}"), &[1, 0, 19, 3]);
    }
}

/// fp16 arithmetic is tested where the device has it. Only its types differ from fp16 storage.
fn fp16_suffixes(device: &Device) -> &'static [&'static str] {
    &[" half=storage", " half=arithmetic"][..1 + usize::from(device.limits.fp16_arithmetic)]
}

#[test]
fn the_fp16_gemm_matches_the_reference() {
    let Some(device) = device() else { return };
    let loaded = Arc::new(load(&device, Shape::new(21, 1)));
    for suffix in fp16_suffixes(&device) {
        for gemm in [
            "tile=4x16 item=4x16 vector=8 stage=0",
            "tile=32x64 item=4x4 vector=4 stage=16",
        ] {
            compare(&loaded, &format!("portable {gemm}{suffix}"), &[3]);
        }
    }
}

/// Summed term by term, these products are off by 1.3%.
#[test]
fn a_deep_gemm_in_fp16_arithmetic_is_accurate() {
    const DEPTH: usize = 8192;
    const SIDE: usize = 16;
    let Some(device) = device() else { return };
    let session = device.session().unwrap();
    let (context, mut queue) = (&session.context, TimedQueue::new(&device).unwrap());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut number = |_| f16::from_f32(random.random_range(-1.0..1.0));
    let [a, b]: [Vec<_>; 2] = [(); 2].map(|()| (0..SIDE * DEPTH).map(&mut number).collect());
    let zeros = vec![f16::ZERO; SIDE * SIDE];
    let buffers = [&a, &b, &zeros, &zeros].map(|numbers| context.upload(numbers).unwrap());

    for stage in [0, 8] {
        let gemm = GemmTiling {
            tile: [SIDE; 2],
            stage,
            numbers: NumberFormat::Fp16Arithmetic,
            ..GemmTiling::BESIDE_TOWER
        };
        let source = Source::gemm(&gemm, false).define("PLAIN", u8::from(!device.is_nvidia()));
        let mut kernel = session.program(&source).unwrap().kernel("gemm").unwrap();
        kernel.set(0, [0u32, 1, 1, 0]).unwrap();
        let sizes = [(1, SIDE), (2, DEPTH), (3, SIDE), (5, DEPTH), (10, SIDE)];
        for (index, number) in sizes
            .into_iter()
            .chain([6, 8, 11, 13, 14].map(|index| (index, 0)))
        {
            kernel.set(index, number as u32).unwrap();
        }
        for (index, buffer) in [4, 7, 9, 12].into_iter().zip(&buffers) {
            kernel.set_buffer(index, buffer).unwrap();
        }
        // SAFETY: each buffer holds its whole matrix.
        unsafe { queue.queue.launch(&kernel, [1, 1], gemm.items()) }.unwrap();
        queue.finish_untimed().unwrap();
        let words = queue.read(&buffers[2], SIDE * SIDE / 2).unwrap();

        let (mut errors, mut squares) = (0.0, 0.0);
        for (at, got) in bytemuck::cast_slice::<_, f16>(&words).iter().enumerate() {
            let term =
                |k: usize| a[at / SIDE * DEPTH + k].to_f64() * b[k * SIDE + at % SIDE].to_f64();
            let want: f64 = (0..DEPTH).map(term).sum();
            errors += (got.to_f64() - want).powi(2);
            squares += want * want;
        }
        let error = (errors / squares).sqrt();
        assert!(error < 0.003, "{error} with a stage of {stage}");
    }
}

#[test]
fn the_resident_tower_matches_the_reference() {
    let Some(device) = device() else { return };
    let mut network = Network::random(
        Shape {
            se: 20,
            ..Shape::new(21, 3)
        },
        7,
    );
    network.tower_mut().blocks[1].se = None;
    let loaded = Arc::new(DeviceNetwork::new(&device, Arc::new(network)).unwrap());
    compare(&loaded, "resident boards=1", &[2]);
    for suffix in fp16_suffixes(&device) {
        compare(&loaded, &format!("resident boards=2{suffix}"), &[3]);
    }
}

#[test]
fn a_batch_too_large_for_the_device_runs_in_slices() {
    let Some(mut device) = device() else { return };
    device.limits.buffer = 300 << 10;
    let loaded = Arc::new(load(&device, Shape::new(16, 1)));
    compare(
        &loaded,
        "portable tile=4x16 item=4x16 vector=8 stage=0",
        &[11],
    );
}

#[test]
fn the_fused_tower_matches_the_reference() {
    let Some(device) = device() else { return };
    let mut network = Network::random(
        Shape {
            se: 20,
            ..Shape::new(56, 2)
        },
        7,
    );
    network.tower_mut().blocks[0].se = None;
    // Planes that the network ignores are left out of the first convolution.
    for filters in network.tower_mut().input.weights.chunks_mut(112 * 9) {
        filters[26 * 9..104 * 9].fill(0.0);
    }
    let loaded = load_fused(&device, network);
    compare(&loaded, "fused boards=2 tiles=2 warp_boards=2", &[1, 3]);
    compare(
        &loaded,
        "fused boards=2 tiles=1 warp_boards=1 sums=fp16",
        &[3],
    );
    if loaded.warp == PLAIN_WARP || device.limits.capability == Some((9, 0)) {
        compare(
            &loaded,
            "fused boards=4 tiles=1 warp_boards=2 quartets",
            &[5],
        );
    }
    compare(
        &loaded,
        "portable tile=4x16 item=4x16 vector=8 stage=0",
        &[3],
    );
}

#[test]
fn the_fused_tower_hands_over_to_a_portable_policy_head() {
    let Some(device) = device() else { return };
    let shape = Shape {
        se: 0,
        policy: PolicyKind::Classical,
        wdl: false,
        moves_left: false,
        activation: Activation::Mish,
        format: InputFormat::LegacyV1,
        ..Shape::new(12, 1)
    };
    compare(
        &load_fused(&device, Network::random(shape, 7)),
        "fused boards=1 tiles=1 warp_boards=1",
        &[17],
    );
}

#[test]
fn a_policy_layer_may_be_narrower_or_wider_than_the_tower() {
    let Some(device) = device() else { return };
    let fused = "fused boards=1 tiles=1 warp_boards=1";
    let [narrow, wide] =
        [5, 130].map(|width| load_fused(&device, Network::with_odd_heads(20, width)));
    for loaded in [&narrow, &wide] {
        compare(
            loaded,
            "portable tile=4x16 item=4x16 vector=8 stage=0",
            &[3],
        );
    }
    compare(&narrow, fused, &[2]);
    let refusal = wide.pipeline(fused.parse().unwrap()).err().unwrap();
    assert!(refusal.to_string().contains("wider than the tower"));
}

#[test]
fn a_failed_build_shows_its_log() {
    let Some(device) = device() else { return };
    let context = &device.session().unwrap().context;
    let error = context
        .build("kernel void broken() { misspelt = 1; }", "")
        .err()
        .unwrap();
    assert!(error.to_string().contains("misspelt"), "{error}");
}
