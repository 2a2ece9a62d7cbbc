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
