//! `ouzel net`

use std::fs;
use std::path::{Path, PathBuf};

use crate::attention;
use crate::cases::{self, Tolerance};
use crate::golden::{assert_answers, questions};
use crate::support::{TINY_NETWORK, ouzel, run, run_in};

/// What rounding the weights may cost these random networks, which magnify every error.
const SIXTEEN_BITS: Tolerance = [1e-2, 0.5, 2e-2, 0.1];

#[test]
fn the_manual_shows_what_info_prints() {
    let info = run(&mut ouzel(["net", "info", "weights/small.safetensors"]), "").success();
    let manual = fs::read_to_string("docs/networks.md").unwrap();
    assert!(info.contains("tactical (64 planes)"));
    assert!(manual.replace('\r', "").contains(&info), "{info}");
}

#[test]
fn a_network_is_read_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("best value  ΑΒΓ.pb");
    fs::copy("tests/golden/legacy-v1.txt.gz", &path).unwrap();
    let info = run(ouzel(["net", "info"]).arg(&path), "").success();
    for fact in ["lczero text", "120 planes", "16x2", "no SE", "scalar"] {
        assert!(info.contains(fact), "{fact} is not in {info}");
    }
}

#[test]
fn half_a_file_fails_with_its_path_and_a_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("half.gz");
    let whole = fs::read(TINY_NETWORK).unwrap();
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    let cause = format!(
        "{}: the file is truncated; download it again",
        path.display()
    );
    let finished = run(ouzel(["net", "info"]).arg(&path), "").failure(&cause);
    assert_eq!(finished.stdout, "");
}

#[test]
fn a_converted_network_has_the_reference_outputs() {
    let folder = tempfile::tempdir().unwrap();
    let is_plain = |path: &PathBuf| {
        !attention::NETWORKS
            .iter()
            .any(|name| path == Path::new(name))
    };
    for network in cases::networks().into_iter().filter(is_plain) {
        let out = folder.path().join(network.file_name().unwrap());
        let converted = run(ouzel(["net", "convert"]).arg(&network).arg(&out), "");
        if network.ends_with("legacy-v1.txt.gz") {
            converted.failure("version 1");
            continue;
        }
        converted.success();
        // lc0's format fills in missing history, which lczero leaves blank.
        let mut cases = cases::of(&network);
        cases.retain(|case| {
            !network.ends_with("legacy-v2.txt.gz") || case.line().split(' ').count() > 16
        });
        let mut command = ouzel(["eval", "--backend=cpu", "-w"]);
        let answers = run(command.arg(&out), questions(&cases)).success();
        assert_answers(&cases, &answers, SIXTEEN_BITS, &out.display().to_string());
    }
}

#[test]
fn a_new_network_follows_its_seed_and_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let new = |channels, seed, name| {
        let line = format!("net new --channels {channels} --blocks 2 --seed {seed} {name}");
        run_in(&folder, &line)
    };
    for (seed, name) in [("1", "a"), ("1", "b"), ("2", "c")] {
        new("8", seed, name).success();
    }
    new("8", "2", "a").failure("already exists");
    new("0", "1", "d").failure("1 to 1024 channels");
    let [a, b, c] = ["a", "b", "c"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert!(a == b && a != c);
    assert!(run_in(&folder, "net info a").success().contains("8x2"));
}

#[test]
fn a_network_for_a_later_lc0_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut network = Vec::new();
    let packed = std::fs::File::open(crate::support::TINY_NETWORK).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut network).unwrap();
    let info = |major, minor, patch| {
        // Field 3, `min_version`, whose last value counts.
        let version = [0x1a, 6, 0x08, major, 0x10, minor, 0x18, patch];
        std::fs::write(&file, [&network[..], &version].concat()).unwrap();
        run(ouzel(["net", "info"]).arg(file.path()), "")
    };
    info(0, 33, 1).success();
    info(97, 98, 99).success();
    info(0, 34, 0).failure("for lc0 0.34 or later");
    info(1, 2, 0).failure("for lc0 1.2 or later");
}
