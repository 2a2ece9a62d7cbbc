//! lczero's flags and console, and the jobs of its training client.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::read::GzDecoder;
use shakmaty::san::SanPlus;
use shakmaty::{Chess, Position};

use crate::dialogue::{Dialogue, Reply};
use crate::support::{ouzel, run, run_in};

const V2_RECORD: usize = 8604;
const V3_RECORD: usize = 8276;

fn network(version: u8) -> PathBuf {
    fs::canonicalize(format!("tests/golden/legacy-v{version}.txt.gz")).unwrap()
}

fn lczero(arguments: &[&str]) -> Command {
    let mut command = ouzel(["--backend=cpu", "-t1", "-w"]);
    command.arg(network(2)).args(arguments);
    command
}

fn nodes(arguments: &[&str], script: &str) -> Vec<u64> {
    let output = run(&mut lczero(arguments), script).success();
    let lines: Vec<_> = output.lines().map(String::from).collect();
    let replies = lines.split_inclusive(|line| line.starts_with("bestmove"));
    replies
        .map(|lines| Reply(lines.to_vec()).count("nodes"))
        .collect()
}

fn chunk_bytes(path: &Path) -> usize {
    GzDecoder::new(File::open(path).unwrap())
        .read_to_end(&mut Vec::new())
        .unwrap()
}

/// The number of plies in each game printed, all of which must be legal.
fn game_lengths(output: &str) -> Vec<usize> {
    let length = |text: &str| {
        let (moves, rest) = text.split_once("\nEND\n").unwrap();
        assert!(rest.starts_with("Score: ") && moves.lines().all(|line| line.len() < 76));
        let mut position = Chess::default();
        let moves = moves.split_whitespace().filter(|word| !word.ends_with('.'));
        let play = |word: &str| {
            let m = word
                .parse::<SanPlus>()
                .unwrap()
                .san
                .to_move(&position)
                .unwrap();
            position.play_unchecked(m);
        };
        moves.map(play).count()
    };
    output.split("\nPGN\n").skip(1).map(length).collect()
}

#[test]
fn the_clients_training_job_leaves_one_game() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir(path("networks")).unwrap();
    fs::copy(network(1), path("networks/NAME")).unwrap();
    let mut job = ouzel([
        "--weights=networks/NAME",
        "-t1",
        "--randomize",
        "-n",
        "-v800",
        "-llogs/x.log",
        "--start=train 6824-0 1",
        "--quiet",
    ]);
    let output = run(job.current_dir(&folder), "").success();

    assert!(
        output.starts_with("id name ") && output.contains("\nuciok\nCreated dirs data-6824-0\n")
    );
    assert!(!output.contains("bestmove") && output.contains(" nodes 800 "));
    let [plies] = game_lengths(&output)[..] else {
        panic!("{output}")
    };
    assert_eq!(output.matches("\nmove played ").count(), plies);
    assert_eq!(fs::read_dir(path("data-6824-0")).unwrap().count(), 1);
    assert_eq!(
        chunk_bytes(&path("data-6824-0/training.0.gz")),
        plies * V2_RECORD
    );
    assert!(
        fs::read_to_string(path("logs/x.log"))
            .unwrap()
            .contains("\nEND\n")
    );
}

#[test]
fn train_adds_many_games_to_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let output = run(
        lczero(&["-nm", "-v4", "-s7"]).current_dir(&folder),
        "train x 7\ntrain x 1\nquit\n",
    )
    .success();
    let lengths = game_lengths(&output);
    let files = fs::read_dir(folder.path().join("data-x")).unwrap().count();
    let chunks =
        (0..files).map(|n| chunk_bytes(&folder.path().join(format!("data-x/training.{n}.gz"))));
    assert!(lengths.len() == 8 && files >= 3);
    assert_eq!(
        chunks.sum::<usize>(),
        lengths.iter().sum::<usize>() * V3_RECORD
    );
}

#[test]
fn the_clients_match_job_gets_its_name_and_moves() {
    // A link, because a freshly written copy can be "busy" while other tests start programs.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let binary = folder
        .path()
        .join(format!("lczero{}", std::env::consts::EXE_SUFFIX));
    fs::hard_link(env!("CARGO_BIN_EXE_ouzel"), &binary).unwrap();
    let mut engine = Dialogue::with(Command::new(binary).arg("--weights").arg(network(2)).args([
        "-t1",
        "--tempdecay=10",
        "--quiet",
    ]));
    let reply = engine.search("uci\nposition startpos moves e2e4\ngo");
    assert!(reply.0[0].starts_with("id name lczero v0.10 "));
    assert_eq!(
        (reply.count("nodes"), reply.field("pv")),
        (800, Some(reply.best()))
    );
    assert!(!reply.says("info string") && engine.end().0.success());
}

#[test]
fn supervise_turns_games_into_chunks_and_skips_bad_ones() {
    let folder = tempfile::tempdir().unwrap();
    let game = |result, moves| format!("[Result \"{result}\"]\n\n{moves} {result}\n\n");
    let pgn = game("0-1", "1. f3 e5 2. g4 Qh4#")
        + &game("1-0", "1. e5")
        + &game("*", "1. d4")
        + &game("1/2-1/2", "1. e4 e5");
    fs::write(folder.path().join("games.pgn"), pgn).unwrap();
    let finished = run_in(&folder, "--supervise=games.pgn");
    assert_eq!(finished.stderr.matches("skipped games.pgn").count(), 2);
    assert!(finished.stderr.contains("skipped 2 "), "{finished:?}");
    assert_eq!(finished.success(), "Processed 2 games\n");
    assert_eq!(
        chunk_bytes(&folder.path().join("supervise-games/training.0.gz")),
        6 * V3_RECORD
    );
    run_in(&folder, "--supervise=none.pgn").failure("none.pgn");
    assert!(!folder.path().join("supervise-none").exists());
}

#[test]
fn node_flags_follow_lczeros_rules() {
    assert_eq!(nodes(&["-v", "30"], "uci\ngo\ngo"), [30, 30]);
    assert_eq!(nodes(&["--nodes=30", "--visits=50"], "go"), [30]);
    assert_eq!(nodes(&["--vis", "50"], "go"), [50]);
    assert_eq!(nodes(&["-p500"], "uci\ngo\ngo"), [500, 1000]);
    assert_eq!(nodes(&["-p20", "-v30"], "uci\ngo\ngo"), [20, 30]);
    let script = "uci\nsetoption name GoNodesPlayouts value true\ngo nodes 9\ngo nodes 9";
    assert_eq!(nodes(&[], script), [9, 18]);
    assert_eq!(nodes(&["-v0"], "go").len(), 1);
}

#[test]
fn every_flag_is_taken_in_all_its_forms() {
    let flags = "--th 1 --nod=5 --noi --ra --te=3 --re -1 --se 5 --sy=a:b --q --u --g 0 --gpu 1 --pu 0.6 \
                 --fp=0.1 --so 1.0 --nop --pl 5 -d 0 -r10 -s5 -e syzygy -q --sta=go";
    assert_eq!(nodes(&flags.split(' ').collect::<Vec<_>>(), ""), [5]);
    assert!(
        run(&mut ouzel(["--he"]), "")
            .success()
            .contains("--tempdecay")
    );
}

#[test]
fn a_bad_start_ends_with_status_1() {
    for (arguments, cause) in [
        (&["--colour"][..], "--colour"),
        (&["--no"], "--no"),
        (&["stray"], "stray"),
        (&["-vmany"], "a whole number"),
        (&["-s5", "-t2"], "one thread"),
        (&["-q", "-w", "absent.txt"], "absent.txt"),
        (
            &["--uci", "-w", "absent.txt", "--start=train"],
            "absent.txt",
        ),
        (&["--tune-only", "--backend=cpu"], "no tuning"),
    ] {
        run(&mut ouzel(arguments), "").failure(cause);
    }
    assert!(
        run(&mut ouzel(["--uci", "-w", "absent.txt"]), "uci")
            .success()
            .ends_with("uciok\n")
    );
}

#[test]
fn a_seed_repeats_random_play() {
    let script = "go\n".repeat(8) + "showgame";
    let game = |seed| {
        let output = run(
            &mut lczero(&["-n", "-m", "-v30", "-q", "-s", seed]),
            &script,
        )
        .success();
        output.lines().last().unwrap().to_string()
    };
    assert_eq!(game("1").split(' ').count(), 3 + 8);
    assert_eq!(game("1"), game("1"));
    assert_ne!(game("1"), game("2"));
}

#[test]
fn resignation_waits_for_ply_20() {
    let mut engine = Dialogue::with(&mut lczero(&["-r100", "-v5"]));
    let mut best = |number| {
        engine
            .search(&format!(
                "position fen k7/8/8/8/8/8/7Q/K7 b - - 0 {number}\ngo"
            ))
            .best()
            .to_string()
    };
    assert_ne!(best(10), "(none)");
    assert_eq!(best(11), "(none)");
}

#[test]
fn go_plays_its_move_only_until_uci_is_sent() {
    let mut engine = Dialogue::with(&mut lczero(&["-v20"]));
    let reply = engine.search("go");
    assert_eq!(
        reply.0.iter().filter(|line| line.contains(" -> ")).count(),
        20
    );
    assert!(reply.says("info string stm White winrate "));
    let game = format!("position startpos moves {}", reply.best());
    assert_eq!(engine.ask("showgame"), game);
    assert!(!engine.search("uci\ngo").says(" -> "));
    assert_eq!(engine.ask("showgame"), game);
}

#[test]
fn the_console_plays_shows_and_counts() {
    let script = "undo\ne2e4\nplay Nf6\nusermove e4e6\ng1f3\nundo\nshowpgn\nshowfen\nd\nperft 2\nbench\nexit\nshowfen";
    let output = run(&mut lczero(&["-q", "-v25"]), script).success();
    let start = "At first move\nusermove e2e4\nusermove g8f6\nIllegal move: e4e6\nusermove g1f3\nUndone\n\
                 1. e4 Nf6 \nrnbqkb1r/pppppppp/5n2/8/4P3/8/PPPP1PPP/RNBQKBNR w KQkq - 1 2\n \
                 +---+---+---+---+---+---+---+---+\n | r | n | b | q | k | b |   | r |\n";
    assert!(output.starts_with(start), "{output}");
    assert!(
        output.contains("\ne4e5: 21\n") && output.contains("\nTotal: 654\nr3kr2/"),
        "{output}"
    );
    assert!(
        output.lines().last().unwrap().contains(" nodes 25 "),
        "{output}"
    );
}

#[test]
fn the_log_is_whole_while_the_engine_runs() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("x.log");
    fs::write(&log, "earlier\n").unwrap();
    let mut engine = Dialogue::with(lczero(&["-q", "-l"]).arg(&log));
    let reply = engine.search("go nodes 3");
    let text = fs::read_to_string(&log).unwrap();
    assert!(text.starts_with("earlier\n") && text.contains("\n>> go nodes 3\n"));
    assert!(text.ends_with(&(reply.0.join("\n") + "\n")));
    let answer = engine.ask(format!(
        "setoption name LogFile value {}",
        folder.path().display()
    ));
    assert!(answer.starts_with("info string cannot log to"));
}
