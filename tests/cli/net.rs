//! `ouzel net info`

use std::fs;

use crate::support::{TINY_NETWORK, ouzel, run};

#[test]
fn the_manual_shows_what_info_prints() {
    let info = run(&mut ouzel(["net", "info", "weights/64x6.pb.gz"]), "").success();
    let manual = fs::read_to_string("docs/networks.md").unwrap();
    assert!(info.contains("64x6 (channels x blocks), SE width 16"));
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
    let (path, whole) = (
        folder.path().join("half.gz"),
        fs::read(TINY_NETWORK).unwrap(),
    );
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    let cause = format!(
        "{}: the file is truncated; download it again",
        path.display()
    );
    let finished = run(ouzel(["net", "info"]).arg(&path), "").failure(&cause);
    assert_eq!(finished.stdout, "");
}
