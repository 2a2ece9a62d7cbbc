use std::fs;
use std::sync::Arc;

use super::kernels::{TablesToOpen, is_accurate};
use super::store::is_tuned;
use super::*;
use crate::backend::KnownAnswers;
use crate::backend::Precision::{Auto, Fp16, Fp32};
use crate::backend::cpu::CpuBackend;
use crate::backend::opencl::tests::{device, load_fused};
use crate::eval::sample_batch;
use crate::fuzz::{fuzz, mutate_text};
use crate::gpu::cache::KERNELS_DIGEST;
use crate::gpu::{MatrixUnits, hardware};
use crate::net::{Body, HybridLayer, Network};

const FUSED: &str = "fused boards=1 tiles=1 warp_boards=1";
const INT8: &str = "fused boards=2 tiles=1 warp_boards=2 int8";
const PORTABLE: &str = "portable tile=16x64 item=4x4 vector=4 stage=16";

fn entry(batch: usize, kernels: &str, microseconds: u64) -> DispatchEntry {
    DispatchEntry {
        batch,
        kernels: kernels.parse().unwrap(),
        microseconds: Some(microseconds),
    }
}

fn first_table(device: &Device, channels: usize, precision: Precision) -> DispatchTable {
    TuningSources::read(device, &Shape::new(channels, 10), &mut Vec::new())
        .tables(precision, &[])
        .remove(0)
}

fn first_kinds(device: &Device, channels: usize) -> Vec<&'static str> {
    let entries = first_table(device, channels, Precision::Auto).entries;
    entries.iter().map(|entry| entry.kernels.kind()).collect()
}

#[test]
fn every_kind_of_matrix_units_works_untuned_and_has_candidates() {
    let turing = Device::described("GeForce RTX 2060", 1024, 48 << 10, Some((7, 5)));
    assert_eq!(first_kinds(&turing, 128), ["fused fp16"; 2]);
    let mut cards = vec![turing];
    cards.extend(
        ["gfx1100", "gfx1201", "gfx942"].map(|name| Device::described(name, 256, 64 << 10, None)),
    );
    for units in [MatrixUnits::Xmx8, MatrixUnits::Xmx16] {
        let arc = cards.push_mut(Device::described("Arc", 1024, 64 << 10, None));
        arc.limits.matrix_units = Some(units);
    }
    for card in &mut cards {
        assert_eq!(first_kinds(card, 256), ["matrix fp16"; 2], "{}", card.name);
        let count = |card: &Device| {
            let shape = Shape::attention(1024, 15, 32);
            let all = candidates(card, &shape, Precision::Auto, TuningEffort::Quick, "");
            all.iter()
                .filter(|it| it.family() == Family::TensorCore)
                .count()
        };
        assert!(count(card) >= 4, "{}", card.name);
        card.limits.matrix_units = None;
        assert_eq!(count(card), 0);
        assert_eq!(first_kinds(card, 128), ["portable fp32"; 2]);
    }
}

#[test]
fn fp16_sums_are_tried_on_geforce_alone_and_never_untuned() {
    for (name, capability, is_tried) in [
        ("GeForce RTX 2060", Some((7, 5)), true),
        ("GeForce RTX 4090", Some((8, 9)), true),
        ("A100", Some((8, 0)), false),
        ("gfx1100", None, false),
    ] {
        let card = Device::described(name, 1024, 48 << 10, capability);
        let any_in = |all: Vec<Variant>| all.iter().any(|it| it.to_string().ends_with("sums=fp16"));
        for channels in [128, 512] {
            let shape = Shape::new(channels, 10);
            let all = candidates(&card, &shape, Precision::Auto, TuningEffort::Quick, "");
            assert!(all.iter().all(|it| it.to_string().parse() == Ok(*it)));
            assert_eq!(any_in(all), is_tried, "{name}");
            assert!(!any_in(
                first_table(&card, channels, Precision::Auto).variants()
            ));
        }
    }
}

#[test]
fn a_gpu_starts_on_a_staged_gemm_that_suits_its_registers() {
    let largest = |device: &Device| {
        let table = first_table(device, 128, Precision::Auto);
        table.entries.last().unwrap().kernels.to_string()
    };
    // Rusticl calls the local memory of every device global.
    let mut gpu = Device::described("Rusticl's", 1024, 64 << 10, None);
    gpu.limits.dedicated_local_memory = false;
    assert_eq!(
        largest(&gpu),
        "portable tile=64x64 item=8x8 vector=4 stage=16"
    );
    gpu.vendor_id = hardware::INTEL;
    assert_eq!(
        largest(&gpu),
        "portable tile=64x64 item=8x4 vector=4 stage=16"
    );
    gpu.is_gpu = false;
    assert!(largest(&gpu).ends_with("stage=0"));
}

#[test]
fn matrix_kernels_that_failed_a_tuning_are_avoided_until_they_pass_one() {
    for name in ["matrix tile=64x64 wave=32x32 stage=32", FUSED, INT8] {
        let folder = tempfile::tempdir().unwrap();
        let open = || TrialLog::at(Some(folder.path().join("log")), Arc::default());
        let kernels = name.parse().unwrap();
        let mut log = open();
        log.note_timings(kernels, Err("it was wrong".into()));
        log.end_tuning();
        let mut log = open();
        assert!(matches!(log.avoided()[..], [(avoided, _)] if avoided == kernels));
        assert!(log.trial(kernels).is_none());
        log.note_timings(kernels, Ok(vec![(1, 90)]));
        assert!(open().avoided().is_empty());
    }
}

#[test]
fn built_in_profiles_serve_their_devices() {
    let h100 = Device::described("NVIDIA H100 80GB HBM3", 1024, 48 << 10, Some((9, 0)));
    for channels in [64, 128, 192, 256] {
        for (wish, given) in [
            (Precision::Auto, Precision::Fp16),
            (Precision::Fp32, Precision::Fp32),
        ] {
            let table = first_table(&h100, channels, wish);
            assert_eq!(table.origin, "built-in profile");
            assert!(
                table
                    .entries
                    .iter()
                    .all(|entry| entry.kernels.precision() == given)
            );
        }
    }
    let rates = [64, 128].map(|width| first_table(&h100, width, Precision::Auto).best_rate());
    assert!(rates[0] > rates[1] && rates[1] > 1.0, "{rates:?}");
    let pocl = Device::described("pthread-haswell-AMD EPYC", 4096, 512 << 10, None);
    assert_eq!(
        first_table(&pocl, 64, Precision::Fp16).origin,
        "built-in profile"
    );
}

#[test]
fn a_hybrid_network_takes_the_rows_of_its_own_kind() {
    let h100 = Device::described("NVIDIA H100 80GB HBM3", 1024, 48 << 10, Some((9, 0)));
    let table = |shape: &str| {
        let sources = TuningSources::read(&h100, &shape.parse().unwrap(), &mut Vec::new());
        sources.tables(Precision::Auto, &[]).remove(0)
    };
    // The first two of each row have the same width and depth.
    for [hybrid, residual, measured] in [
        ["64-rrrrre-4h", "64x6", "64-rrerere-4h"],
        ["128-rrrrrrrrre-4h", "128x10", "128-rrerereereee-4h"],
    ] {
        assert_eq!(table(hybrid), table(measured));
        assert_ne!(table(hybrid), table(residual));
        assert_eq!(table(hybrid).origin, "built-in profile");
    }
}

#[test]
fn a_large_transformer_gets_the_pipeline_and_int8_only_on_request() {
    let shape = Shape::attention(1024, 15, 32);
    for capability in [(9, 0), (8, 6)] {
        let device = Device::described("NVIDIA H100", 1024, 48 << 10, Some(capability));
        for precision in [Precision::Auto, Precision::Fp16, Precision::Int8] {
            let sources = TuningSources::read(&device, &shape, &mut Vec::new());
            let played = sources.tables(precision, &[])[0].variants();
            let tried = candidates(&device, &shape, precision, TuningEffort::Full, "");
            for variant in played.iter().chain(&tried) {
                let name = variant.to_string();
                assert_eq!(name.parse(), Ok(*variant));
                assert_eq!(name.ends_with("int8"), precision == Precision::Int8);
                assert!(capability == (9, 0) || !name.contains("wgmma"));
            }
            assert!(played.iter().all(|it| it.to_string().contains("stages=")));
        }
    }
    let untuned = Device::described("GeForce RTX 3060", 1024, 48 << 10, Some((8, 6)));
    let sources = TuningSources::read(&untuned, &shape, &mut Vec::new());
    let first = |precision| sources.tables(precision, &[])[0].variants()[0].precision();
    assert_eq!(first(Precision::Auto), Precision::Fp16);
    assert_eq!(first(Precision::Int8), Precision::Int8);
}

#[test]
fn auto_holds_a_tuned_int8_tower_to_fp16_and_takes_none_untuned() {
    let card = Device::described("GeForce RTX 3060", 1024, 48 << 10, Some((8, 6)));
    let turing = Device::described("GeForce RTX 2060", 1024, 48 << 10, Some((7, 5)));
    for shape in ["64-rereee-4h", "128-rrerereereee-4h"] {
        let shape: Shape = shape.parse().unwrap();
        let tries_int8 = |card, precision| {
            let all = candidates(card, &shape, precision, TuningEffort::Quick, "");
            assert!(all.iter().all(|it| it.to_string().parse() == Ok(*it)));
            all.iter().any(|it| it.family() == Family::Int8)
        };
        assert!(tries_int8(&card, Precision::Auto) && tries_int8(&card, Precision::Int8));
        assert!(!tries_int8(&card, Precision::Fp16) && !tries_int8(&turing, Precision::Int8));

        let mut sources = TuningSources::read(&card, &shape, &mut Vec::new());
        let uses_int8 = |sources: &TuningSources, precision| {
            let TablesToOpen { table, faster } = TablesToOpen::of(sources, precision, &[]).unwrap();
            [Some(table), faster].map(|table| table.and_then(|it| it.int8_variant()).is_some())
        };
        assert_eq!(uses_int8(&sources, Precision::Auto), [false, false]);
        assert_eq!(uses_int8(&sources, Precision::Int8), [true, false]);
        sources.stored = vec![entry(1, INT8, 70)];
        assert_eq!(uses_int8(&sources, Precision::Auto), [false, false]);
        assert_eq!(uses_int8(&sources, Precision::Int8), [true, false]);
        for (int8_time, is_faster) in [(70, true), (90, false), (110, false)] {
            sources.stored = vec![entry(1, FUSED, 100), entry(1, INT8, int8_time)];
            assert_eq!(uses_int8(&sources, Precision::Auto), [false, is_faster]);
            assert_eq!(uses_int8(&sources, Precision::Fp16), [false, false]);
            assert_eq!(uses_int8(&sources, Precision::Int8), [true, false]);
        }
    }
}

#[test]
fn int8_is_not_accurate_where_one_channel_dwarfs_the_rest() {
    let Some(device) = device() else { return };
    let even = Network::random("32-r-1h".parse().unwrap(), 7);
    // Nothing reads this hidden channel, but it leaves a byte no room for the others.
    let mut uneven = even.clone();
    let Body::Hybrid(body) = &mut uneven.body else {
        panic!("not a hybrid network");
    };
    let HybridLayer::Convolution(block) = &mut body.layers[0] else {
        panic!("an attention layer");
    };
    block.first.biases[0] += 5000.0;
    for filter in block.second.weights.chunks_mut(32 * 9) {
        filter[..9].fill(0.0);
    }
    let table = DispatchTable::only(INT8.parse().unwrap());
    for (network, expected) in [(even, true), (uneven, false)] {
        let loaded = load_fused(&device, network);
        let cpu = CpuBackend::new(loaded.network.clone());
        assert_eq!(is_accurate(&loaded, &table, &cpu, 4).unwrap(), expected);
    }
}

#[test]
fn defaults_stay_within_what_a_device_reports() {
    let ampere = Device::described("GeForce RTX 3060", 1024, 48 << 10, Some((8, 6)));
    assert_eq!(first_kinds(&ampere, 128), ["fused fp16"; 2]);
    assert_eq!(first_kinds(&ampere, 256), ["matrix fp16"; 2]);
    for items in [512, 64, 1] {
        for entry in first_table(
            &Device::described("Old", items, 16 << 10, None),
            128,
            Precision::Auto,
        )
        .entries
        {
            assert!(matches!(entry.kernels, Variant::Portable(gemm) if gemm.items() <= items));
        }
    }
}

#[test]
fn a_hybrid_network_gets_only_kernels_that_can_run_it() {
    let devices = [
        Device::described("NVIDIA H100 80GB HBM3", 1024, 48 << 10, Some((9, 0))),
        Device::described("GeForce RTX 3060", 1024, 48 << 10, Some((8, 6))),
        Device::described("GeForce 210", 512, 16 << 10, Some((1, 2))),
        Device::described("pthread-haswell-AMD EPYC", 4096, 512 << 10, None),
    ];
    for (shape, is_fusable) in [
        ("64-rrerere-4h", true),
        ("128-rrerereereee-4h", true),
        ("96-re-3h", true),
        ("40-e-5h", true),
        ("128-re-1h", false),
        ("512-re-16h", false),
    ] {
        let shape: Shape = shape.parse().unwrap();
        for device in &devices {
            let sources = TuningSources::read(device, &shape, &mut Vec::new());
            let tables = sources.tables(Precision::Auto, &[]);
            let mut all = candidates(device, &shape, Precision::Auto, TuningEffort::Full, "");
            all.extend(tables.iter().flat_map(DispatchTable::variants));
            let is_fused = |variant: &Variant| matches!(variant, Variant::Fused(_));
            let is_layered =
                |variant: &Variant| matches!(variant, Variant::Portable(_) | Variant::Matrix(_));
            assert!(
                all.iter()
                    .all(|variant| is_fused(variant) || is_layered(variant))
            );
            let expected = is_fusable && device.limits.tensor_cores;
            assert_eq!(
                all.iter().any(is_fused),
                expected,
                "{shape} on {}",
                device.name
            );
            let first = tables[0].variants();
            assert_eq!(
                first.iter().all(is_fused),
                expected,
                "{shape} on {}",
                device.name
            );
        }
    }
}

#[test]
fn a_tuning_without_tensor_cores_does_not_rule_them_out() {
    let ampere = Device::described("GeForce RTX 3060", 1024, 48 << 10, Some((8, 6)));
    let mut sources = TuningSources::read(&ampere, &Shape::new(128, 10), &mut Vec::new());
    sources.stored = vec![entry(1, PORTABLE, 90)];
    let origin = |sources: &TuningSources, precision, avoided: &[Variant]| {
        sources.tables(precision, avoided)[0].origin
    };
    assert_eq!(origin(&sources, Precision::Fp32, &[]), "stored tuning");
    for precision in [Precision::Auto, Precision::Fp16] {
        let table = sources.tables(precision, &[]).remove(0);
        assert_eq!(table.entries[0].kernels.family(), Family::TensorCore);
    }
    let defaults: Vec<_> = sources.defaults.iter().map(|entry| entry.kernels).collect();
    let fused: Vec<_> = defaults
        .into_iter()
        .filter(|kernels| kernels.family() == Family::TensorCore)
        .collect();
    assert_eq!(origin(&sources, Precision::Auto, &fused), "stored tuning");
    // Tensor cores that were timed have had their chance, even if they lost.
    sources.stored.push(entry(1, FUSED, 500));
    assert_eq!(origin(&sources, Precision::Auto, &[]), "stored tuning");
}

#[test]
fn a_dispatch_table_takes_the_fastest_that_the_precision_allows() {
    let entries = vec![
        entry(64, FUSED, 110),
        entry(1, FUSED, 100),
        entry(1, PORTABLE, 90),
        entry(64, PORTABLE, 900),
        entry(128, FUSED, 200),
    ];
    let pick = |precision| fastest(entries.clone(), precision, "").unwrap();
    assert_eq!(
        pick(Precision::Auto).entries,
        [entries[2], entries[0], entries[4]]
    );
    assert_eq!(pick(Precision::Fp32).entries, [entries[2], entries[3]]);
    assert_eq!(
        pick(Precision::Fp16).entries,
        [entries[1], entries[0], entries[4]]
    );
    assert_eq!(pick(Precision::Auto).full_batch(), 64);
}

#[test]
fn a_tuning_belongs_to_one_device_driver_and_shape() {
    let (folder, shape) = (tempfile::tempdir().unwrap(), Shape::new(64, 6));
    let folder = folder.path();
    let device = Device::described("Odd \"name\" / \\ (TM)", 256, 1 << 15, None);
    let entries = [entry(1, FUSED, 5), entry(1, PORTABLE, 7)];
    save(folder, &device, &shape, Auto, &entries).unwrap();
    assert_eq!(store::load(folder, &device, &shape).unwrap(), entries);
    assert!(!is_tuned(folder, &device, &Shape::new(64, 7), Auto));
    assert!(!is_tuned(
        folder,
        &Device {
            driver: "1.1".into(),
            ..device.clone()
        },
        &shape,
        Auto
    ));

    // Tuning one precision again keeps the other.
    let path = save(folder, &device, &shape, Fp32, &[entry(1, PORTABLE, 6)]).unwrap();
    assert_eq!(
        store::load(folder, &device, &shape).unwrap(),
        [entries[0], entry(1, PORTABLE, 6)]
    );

    let text = fs::read_to_string(&path).unwrap();
    let marked = format!("\u{feff}{text}");
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&path, utf16).unwrap();
    assert!(is_tuned(folder, &device, &shape, Auto));
    // Other kernels' timings still serve, but want replacing. The first release named no source.
    let source = text
        .lines()
        .find(|line| line.starts_with("source"))
        .unwrap();
    for (line, is_current) in [("source = 'other'", false), ("", true)] {
        fs::write(&path, text.replace(source, line)).unwrap();
        assert_eq!(store::load(folder, &device, &shape).unwrap().len(), 2);
        assert_eq!(is_tuned(folder, &device, &shape, Auto), is_current);
    }
    for (damaged, cause) in [
        (text.replace("version = 1", "version = 9"), "version 9"),
        (text.replace("tile=", "tilt="), "names no kernels"),
        (text.replace("16x64", "0x0"), "none of its kernels"),
        (text.replace("batch = 1", "batch = 0"), "a batch must be"),
        (text[..text.len() - 9].into(), "ignoring the tuning"),
    ] {
        fs::write(&path, damaged).unwrap();
        let error = store::load(folder, &device, &shape)
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(cause) && error.contains(path.to_str().unwrap()),
            "{error}"
        );
    }
}

#[test]
fn entries_of_other_kernels_stay_outdated_until_their_precision_is_tuned() {
    let (folder, shape) = (tempfile::tempdir().unwrap(), Shape::new(64, 6));
    let folder = folder.path();
    let device = Device::described("Some card", 1024, 48 << 10, Some((9, 0)));
    let [fused, portable] = [entry(1, FUSED, 5), entry(1, PORTABLE, 7)];
    let tune =
        |precision, entries: &[_]| save(folder, &device, &shape, precision, entries).unwrap();
    let tuned = || [Auto, Fp16, Fp32].map(|it| is_tuned(folder, &device, &shape, it));
    let load = || store::load(folder, &device, &shape).unwrap();

    // The second tuning finds that the fused kernels no longer work.
    for last in [&[fused, portable][..], &[portable]] {
        let path = tune(Auto, &[fused, portable]);
        let text = fs::read_to_string(&path).unwrap();
        fs::write(&path, text.replace(KERNELS_DIGEST, "other")).unwrap();
        assert_eq!(tuned(), [false; 3]);
        for _ in 0..2 {
            tune(Fp32, &[portable]);
            assert_eq!(load(), [fused, portable]);
            assert_eq!(tuned(), [false, false, true]);
        }
        tune(Auto, last);
        assert_eq!(load(), last);
        assert_eq!(tuned(), [true; 3]);
    }
}

#[test]
fn fuzzed_tunings_are_refused_or_make_dispatch_tables() {
    let device = Device::described("H100", 1024, 48 << 10, Some((9, 0)));
    let (folder, shape) = (tempfile::tempdir().unwrap(), Shape::new(128, 10));
    let kernels = [FUSED, PORTABLE, "resident boards=1 half=storage"];
    let entries = kernels.map(|kernels| [entry(1, kernels, 90), entry(64, kernels, 200)]);
    let path = save(folder.path(), &device, &shape, Auto, entries.as_flattened()).unwrap();
    let text = fs::read_to_string(&path).unwrap();
    let parse = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let Ok(mut entries) = store::load(folder.path(), &device, &shape) else {
            return false;
        };
        entries.retain(|entry| entry.kernels.fits(&device.limits, &shape));
        let table = fastest(entries, Precision::Auto, "");
        table.is_some_and(|table| table.full_batch() <= MAX_BATCH)
    };
    fuzz("tuning", 2000, |random| mutate_text(random, &text), parse);
}

#[test]
fn fuzzed_trial_logs_and_lczero_tunings_do_no_harm() {
    let device = Device::described("GeForce 210", 512, 16 << 10, None);
    let (folder, shape) = (tempfile::tempdir().unwrap(), Shape::new(64, 6));
    let (path, kernels) = (folder.path().join("log"), PORTABLE.parse().unwrap());
    let mut log = TrialLog::at(Some(path.clone()), Arc::default());
    log.note_broken(FUSED.parse().unwrap(), "it hung".into());
    log.note_timings(kernels, Ok(vec![(1, 90), (16, 200)]));
    let text = fs::read_to_string(&path).unwrap();
    let parse = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let trial = TrialLog::at(Some(path.clone()), Arc::default()).trial(kernels);
        winners(&device, trial.as_slice()).is_ok()
    };
    fuzz("log", 500, |random| mutate_text(random, &text), parse);

    let parse = |bytes: &[u8]| {
        let found = lczero::candidates(
            &String::from_utf8_lossy(bytes),
            &device.name,
            shape.channels,
        );
        found.iter().any(|gemm| gemm.fits(&device.limits))
    };
    fuzz(
        "lczero",
        500,
        |random| mutate_text(random, lczero::tests::LINE),
        parse,
    );
}

#[test]
fn findings_that_cannot_be_stored_last_for_the_process() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let kernels = PORTABLE.parse().unwrap();
    let memory = Arc::default();
    let open = || TrialLog::at(Some(file.path().join("log")), Arc::clone(&memory));
    let mut log = open();
    log.note_harmless(kernels);
    assert!(log.unsaved.is_some() && open().is_harmless(kernels));
}

#[test]
fn kernels_are_tried_again_after_a_process_died_with_them() {
    let (folder, kernels) = (tempfile::tempdir().unwrap(), PORTABLE.parse().unwrap());
    let path = folder.path().join("log");
    let mut log = TrialLog::at(Some(path.clone()), Arc::default());
    log.note_harmless(kernels);
    let side_by_side = [log.begin_opening(), log.begin_opening()];
    assert!(log.is_harmless(kernels));
    drop(side_by_side);
    drop(log.begin_opening());
    assert!(log.is_harmless(kernels));
    fs::write(path.with_extension("opening"), "").unwrap();
    drop(log.begin_opening());
    assert!(!log.is_harmless(kernels));
}

#[test]
fn impossible_parameters_do_not_fit() {
    let limits = Device::described("", 1024, 48 << 10, Some((9, 0))).limits;
    for text in [
        "portable tile=0x64 item=0x4 vector=4 stage=16",
        "portable tile=18x64 item=4x4 vector=4 stage=16",
        "portable tile=16x64 item=4x4 vector=0 stage=16",
        "fused boards=1 tiles=0 warp_boards=0",
        "fused boards=1 tiles=3 warp_boards=1",
        "fused boards=8 tiles=2 warp_boards=2",
        "fused boards=2 tiles=2 warp_boards=2 quartets sums=fp16",
        "matrix tile=64x64 wave=0x32 stage=32",
        "matrix tile=48x64 wave=32x32 stage=32",
        "matrix tile=256x256 wave=64x64 stage=64",
    ] {
        assert!(
            !text
                .parse::<Variant>()
                .unwrap()
                .fits(&limits, &Shape::new(128, 10)),
            "{text}"
        );
    }
}

#[test]
fn the_tuner_rejects_candidates_that_disagree_with_the_cpu() {
    let Some(device) = device() else { return };
    let [network, other] = [1, 2].map(|seed| Arc::new(Network::random(Shape::new(16, 1), seed)));
    let known =
        KnownAnswers::new(sample_batch(network.format, 5), &CpuBackend::new(other)).unwrap();
    let kernels = "portable tile=4x16 item=4x16 vector=8 stage=0"
        .parse()
        .unwrap();
    let tuner = Tuner::new(&device, network).unwrap();
    let error = tuner
        .measure(kernels, &known, TuningEffort::Quick, || ())
        .unwrap_err();
    assert!(error.to_string().contains("where the CPU gives"), "{error}");
}
