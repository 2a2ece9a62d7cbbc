use serde_json::Value;

use crate::support::{TINY_NETWORK, ouzel, run};

#[test]
fn bench_net_counts_whole_batches_of_each_size() {
    let flags = "bench net --backend=cpu --shape 16x1 --batch 1,5 -t2 --seconds 0.02 --json";
    let report: Value =
        serde_json::from_str(&run(&mut ouzel(flags.split(' ')), "").success()).unwrap();
    assert_eq!(
        (&report["shape"], &report["threads"]),
        (&"16x1".into(), &2.into())
    );
    for (at, batch) in [1, 5].into_iter().enumerate() {
        let row = &report["results"][at];
        let evaluations = row["evaluations"].as_u64().unwrap();
        assert!(
            row["batch"] == batch && evaluations >= 2 * batch && evaluations.is_multiple_of(batch),
            "{row}"
        );
    }
}

#[test]
fn bench_net_refuses_contradictory_and_absurd_flags() {
    let bench = |flags: &[&str]| run(ouzel(["bench", "net"]).args(flags), "");
    bench(&["--shape=16x1", "-w", TINY_NETWORK]).failure("cannot be used with");
    bench(&["--batch=0"]).failure("--batch");
    bench(&["--seconds=nan"]).failure("--seconds");
}

#[test]
fn bench_search_and_selfplay_count_visits_and_evaluations_apart() {
    let bench = |flags: &str| -> Value {
        let mut command = ouzel(["bench"]);
        command
            .args(flags.split(' '))
            .args(["--seconds=0.05", "--json"]);
        serde_json::from_str(&run(&mut command, "").success()).unwrap()
    };
    for report in [
        bench("search --free -t1 --nodes 5000"),
        bench("search --backend=cpu --shape 16x1"),
        bench("selfplay --free --visits 32 --root gumbel"),
    ] {
        let count = |key: &str| report[key].as_u64().unwrap();
        assert!(
            (1..=count("visits") + 1000).contains(&count("evaluations")),
            "{report}"
        );
        assert!(report["visits_per_second"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn bench_flags_a_slowdown_against_saved_figures() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("figures.json");
    let bench = |flag: &str, shape: &str| {
        let mut command = ouzel(["bench", "--backend=cpu", "-t1", "--pin-threads"]);
        command.args(["--seconds=0.05", "--shape", shape, flag]);
        run(command.arg(&file), "")
    };
    std::fs::write(&file, "mine").unwrap();
    bench("--save", "8x1").failure("holds no saved figures");
    std::fs::remove_file(&file).unwrap();
    assert!(bench("--save", "8x1").success().contains("in self-play"));
    let saved: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let rewrite = |rate: f64| {
        let mut edited = saved.clone();
        edited["figures"].as_array_mut().unwrap().truncate(1);
        edited["figures"][0]["samples"] = vec![rate; 5].into();
        // As PowerShell would save it.
        let text = format!("\u{feff}{edited}\r\n");
        let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(&file, bytes).unwrap();
    };
    rewrite(0.001);
    assert!(!bench("--compare", "8x1").success().contains("SLOWER"));
    bench("--compare", "8x2").failure("are of a 8x1 network");
    rewrite(1e9);
    let slower = bench("--compare", "8x1").failure("slower than before: evaluations/s, one at");
    assert_eq!(slower.stdout.matches("SLOWER").count(), 1);
    rewrite(-1.0);
    bench("--compare", "8x1").failure("positive rates");
}
