//! `selfplay --slurm` and `learn --slurm`, each test on a real two-node cluster of its own.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::fit::{rows, workplace};
use crate::learn::learn;
use crate::selfplay::{checked, command};
use crate::shards::{damage, files, game_files, games};
use crate::support::{Finished, interrupt_when, ouzel, run, wait_until};
use crate::testing::skip;

struct Cluster(TempDir);

impl Cluster {
    /// Each node has one core.
    fn start() -> Option<Cluster> {
        let programs = ["sbin/slurmctld", "sbin/slurmd", "sbin/munged", "bin/sbatch"];
        if !programs
            .iter()
            .all(|name| Path::new("/usr").join(name).exists())
        {
            skip("Slurm");
            return None;
        }
        let cluster = Cluster(tempfile::tempdir().unwrap());
        cluster.script("start", &[]);
        Some(cluster)
    }

    fn script(&self, action: &str, args: &[&str]) {
        let mut script = Command::new("tests/slurm.sh");
        let status = script.arg(action).arg(self.0.path()).args(args).status();
        assert!(status.unwrap().success() || thread::panicking());
    }

    fn on<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("SLURM_CONF", self.0.path().join("slurm.conf"))
    }

    /// What one of Slurm's commands prints.
    fn ask(&self, line: &str) -> String {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        let output = self.on(command.args(words)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The id and the node of each running task whose job's name has `role`.
    fn running(&self, role: &str) -> Vec<(String, String)> {
        let queue = self.ask("squeue --noheader --states=RUNNING --format=%i,%N,%j");
        let fields = queue
            .lines()
            .map(|line| line.split(',').collect::<Vec<_>>());
        let ours = fields.filter(|fields| fields[2].contains(role));
        ours.map(|fields| (fields[0].into(), fields[1].into()))
            .collect()
    }

    fn signal(&self, signal: &str, task: &str) {
        self.ask(&format!("scancel --batch --signal={signal} {task}"));
    }

    fn is_idle(&self) -> bool {
        self.ask("squeue --noheader").is_empty()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.script("stop", &[]);
    }
}

/// A command that is killed if its test fails.
struct Running(Option<Child>);

impl Running {
    fn new(command: &mut Command) -> Running {
        Running(Some(command.spawn().unwrap()))
    }

    #[track_caller]
    fn until(&mut self, is_ready: impl Fn() -> bool) {
        wait_until("got that far", || {
            let has_ended = self.0.as_mut().unwrap().try_wait().unwrap().is_some();
            let is_ready = is_ready();
            assert!(is_ready || !has_ended, "{:#?}", self.finish());
            is_ready
        });
    }

    fn finish(&mut self) -> Finished {
        Finished::new(self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn logs(folder: &Path) -> String {
    let is_log = |path: &PathBuf| path.extension().is_some_and(|end| end == "log");
    let logs = files(folder).into_iter().filter(is_log);
    logs.map(|log| fs::read_to_string(log).unwrap()).collect()
}

#[test]
fn more_shards_than_an_array_holds_are_played_in_folders_of_any_name() {
    let Some(cluster) = Cluster::start() else {
        return;
    };
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("it's a \"%j\" $(folder)\r\n");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a 'book'.pgn"), "1. a4 h5 *").unwrap();
    let play = |out: &str, flags: &str| {
        let mut command = command(&folder, &format!("--games 13 --seed 3 {flags}"));
        command.args(["--openings", "a 'book'.pgn", &format!("--out={out}")]);
        run(cluster.on(&mut command), "")
    };
    play("whole", "-t1").success();
    let whole = games(&folder.join("whole"));
    for (out, shards) in [("-my `games`;", 5), ("back\\slash", 1)] {
        let flags = format!("--slurm --shards {shards}");
        assert!(
            play(out, &flags)
                .success()
                .contains("games: 13, of which 13")
        );
        assert_eq!(games(&folder.join(out)), whole);
        assert_eq!(
            logs(&folder.join(out)).matches("threads: 1\n").count(),
            shards
        );
        assert!(play(out, &flags).success().contains("of which 0 are new"));
    }
    assert!(cluster.is_idle());

    play("refused", "--slurm --sbatch-arg=--partition=none").failure("Invalid partition");
    let failed = play("failed", "--slurm --shards 1 --backend opencl --gpu 99");
    let failed = failed.failure("has failed 4 times in a row; see ");
    assert_eq!(failed.stderr.matches("submitting it again").count(), 3);
    let (_, rest) = failed.stderr.split_once("; see ").unwrap();
    let (log, last_line) = rest.split_once(", which ends with\n").unwrap();
    assert!(last_line.contains("OpenCL") && fs::read_to_string(log).unwrap().ends_with(last_line));
}

/// The numbers of a folder's games, which count from 1, in rising order.
fn game_numbers(folder: &Path) -> Vec<u64> {
    let number = |game: &String| {
        let (_, rest) = game.split_once("[Round \"").unwrap();
        rest.split('"').next().unwrap().parse().unwrap()
    };
    let mut numbers: Vec<u64> = games(folder).iter().map(number).collect();
    numbers.sort();
    numbers
}

#[track_caller]
fn assert_has_each_game_once(folder: &Path, count: u64) {
    let numbers = game_numbers(folder);
    assert!(numbers.iter().copied().eq(1..=count), "{numbers:?}");
}

#[test]
fn self_play_outlives_a_task_a_node_its_own_command_pre_emption_and_ctrl_c() {
    let Some(cluster) = Cluster::start() else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("o");
    // No machine finishes these, so every task is still at work when its fate meets it.
    const SHARD: u64 = 100_000_000;
    let flags = format!(
        "--out o --slurm --shards 2 --games {} --random-plies 8",
        2 * SHARD
    );
    let start = || Running::new(cluster.on(&mut command(folder.path(), &flags)));
    let starts = || logs(&out).matches("games saved:").count();
    let submitted = || {
        cluster
            .ask("squeue -h --array --states=all")
            .lines()
            .count()
    };

    let mut first = start();
    first.until(|| {
        let files = game_files(&out);
        files.first().map(|file| file.parent()) != files.last().map(|file| file.parent())
    });
    let tasks = cluster.running("shard");
    cluster.script("lose", &[&tasks[0].1]);
    cluster.signal("KILL", &tasks[1].0);
    first.until(|| starts() == 3 && submitted() == 4);
    assert_eq!(logs(&out).matches("games saved: 0 ").count(), 2);
    drop(first);

    let mut second = start();
    let has_ended = || logs(&out).contains("stopped with");
    cluster.ask("sbatch --partition=urgent --output=/dev/null --wrap=true");
    second.until(|| has_ended() && starts() == 4);
    let stopped = interrupt_when(second.0.take().unwrap(), || true);
    stopped.failure("the same command goes on from there");
    // The second command has taken over the first one's tasks, and replaced at most the pre-empted.
    assert!(cluster.is_idle() && submitted() <= 6);
    assert_eq!(logs(&out).matches("stopped with").count(), 2);

    cluster.script("revive", &[&tasks[0].1]);
    // The games that were lost in flight are played again, and none that was saved.
    let before = game_numbers(&out);
    let last_of = |shard: u64| {
        before
            .iter()
            .rfind(|&&number| number <= (shard + 1) * SHARD)
    };
    let begun = [0, 1].map(|shard| shard * SHARD + 1..=last_of(shard).unwrap() + 1);
    let mut third = start();
    third.until(|| {
        let saved = game_numbers(&out);
        let mut wanted = begun.iter().cloned().flatten();
        wanted.all(|number| saved.binary_search(&number).is_ok())
    });
    interrupt_when(third.0.take().unwrap(), || true).failure("the same command goes on");
    assert!(cluster.is_idle());
    let saved = game_numbers(&out);
    assert!(saved.is_sorted_by(|a, b| a < b), "{saved:?}");
    assert_eq!(checked(&out)["games"], saved.len());
}

const LEARNING: &str = "--slurm --shards=2 --games=300 --generations=2 --gate-games=4";

fn learn_on(cluster: &Cluster, folder: &TempDir) -> Running {
    let flags: Vec<_> = LEARNING.split(' ').collect();
    Running::new(cluster.on(&mut learn(folder, &flags)))
}

#[track_caller]
fn assert_two_generations(run_folder: &Path) {
    let log = rows(&run_folder.join("metrics.jsonl"));
    let totals: Vec<_> = log
        .iter()
        .map(|row| row["games"].as_u64().unwrap())
        .collect();
    assert_eq!(totals, [300, 600]);
    assert!(
        log[1]["steps"].as_u64() > log[0]["steps"].as_u64(),
        "{log:?}"
    );
    assert_has_each_game_once(&run_folder.join("games"), 600);
    let info = run(ouzel(["data", "info", "--json"]).arg(run_folder), "").success();
    let info: Value = serde_json::from_str(&info).unwrap();
    assert_eq!(info["positions"], log[1]["positions"]);
    for played in info["runs"].as_array().unwrap() {
        let network = run_folder.with_file_name(played["player"].as_str().unwrap());
        let described = run(ouzel(["net", "info"]).arg(network), "").success();
        assert!(described.contains(played["network_sha256"].as_str().unwrap()));
    }
}

#[test]
fn a_run_learns_on_the_cluster_and_goes_on_at_home() {
    let (Some(folder), Some(cluster)) = (workplace(), Cluster::start()) else {
        return;
    };
    let printed = learn_on(&cluster, &folder).finish().success();
    assert_eq!(printed.lines().count(), 4, "{printed}");
    let run_folder = folder.path().join("run");
    assert_two_generations(&run_folder);
    assert!(cluster.is_idle());

    let more = [
        "--slurm",
        "--shards=1",
        "--games=40",
        "--generations=3",
        "--gate-games=2",
    ];
    run(cluster.on(&mut learn(&folder, &more)), "").success();
    let info = run(ouzel(["data", "info"]).arg(&run_folder), "").success();
    assert!(info.contains("networks/000002.pb.gz"), "{info}");
    assert_has_each_game_once(&run_folder, 640);

    run(
        &mut learn(&folder, &["--generations=4", "--gate-games=2"]),
        "",
    )
    .success();
    assert_eq!(rows(&run_folder.join("metrics.jsonl")).len(), 4);

    run(
        cluster.on(&mut learn(&folder, &["--slurm", "--minutes=0.01"])),
        "",
    )
    .success();
    let manifest = fs::read(run_folder.join("slurm/bulletin.json")).unwrap();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap();
    assert!(
        manifest["finished_deadline"].is_number() && cluster.is_idle(),
        "{manifest}"
    );
}

#[test]
fn learning_outlives_damage_a_node_a_task_and_its_own_command() {
    let (Some(folder), Some(cluster)) = (workplace(), Cluster::start()) else {
        return;
    };
    let run_folder = folder.path().join("run");
    let mut first = learn_on(&cluster, &folder);
    first.until(|| run_folder.join("slurm/bulletin.json").exists());
    let (trainer, node) = cluster.running("trainer").remove(0);
    cluster.signal("STOP", &trainer);
    let played = || logs(&run_folder).matches("saved in: ").count();
    first.until(|| played() == 4);
    let damaged = game_files(&run_folder.join("slurm/shards")).pop().unwrap();
    damage(&damaged);

    // From here on the trainer and the players must take turns.
    cluster.script("lose", &[&node]);
    first.until(|| !cluster.running("trainer").is_empty());
    cluster.signal("KILL", &cluster.running("trainer")[0].0);
    drop(first);

    learn_on(&cluster, &folder).finish().success();
    assert!(cluster.is_idle() && logs(&run_folder).contains("the checksum is wrong; set aside"));
    assert_two_generations(&run_folder);
    let aside = format!("games/.{}.damaged", damaged.file_name().unwrap().display());
    assert!(run_folder.join(aside).exists());
}
