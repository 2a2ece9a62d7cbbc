use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::selfplay::checked;
use crate::shards::games;
use crate::support::{ouzel, run};
use crate::testing;

/// Debian's, or one on the path.
pub fn stockfish() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/games".into()]);
    let name = format!("stockfish{}", std::env::consts::EXE_SUFFIX);
    let found = folders
        .map(|folder| folder.join(&name))
        .find(|file| file.is_file());
    if found.is_none() {
        testing::skip("stockfish");
    }
    found
}

fn command(folder: &Path, engine: &Path, flags: &str) -> Command {
    let mut command = ouzel(["data", "label", "--engine"]);
    command
        .arg(engine)
        .args(flags.split(' '))
        .current_dir(folder);
    command
}

#[test]
fn a_seed_decides_stockfishs_games_on_any_threads_and_goes_on_in_an_old_folder() {
    let Some(stockfish) = stockfish() else { return };
    let folder = tempfile::tempdir().unwrap();
    let book = "1rk1r3/pppppppp/8/8/8/8/PPPPPPPP/1RK1R3 w EBeb -\nr3k2r/pppppppp/8/8/8/8/PPPPPPPP/R3K2R w KQkq -\n";
    fs::write(folder.path().join("book.epd"), book).unwrap();
    let label = |flags: &str| {
        let flags = format!("--games 8 --seed 3 --openings book.epd --option Hash=4 {flags}");
        run(&mut command(folder.path(), &stockfish, &flags), "").success()
    };
    let (a, b) = (folder.path().join("a"), folder.path().join("b"));
    let report = label("-t1 --out a");
    let totals = format!(
        "games: 8\ntraining positions: {}\nrestarts: 0\n",
        checked(&a)["positions"]
    );
    assert!(report.contains(&totals), "{report}");
    label("-t3 --out b");
    assert_eq!(games(&a), games(&b));
    assert!(games(&a).iter().any(|game| game.contains("Chess960")));
    label("-t1 --out a");
    assert_eq!(checked(&a)["games"], 16);
}

#[test]
fn the_time_ends_a_run() {
    let Some(stockfish) = stockfish() else { return };
    let folder = tempfile::tempdir().unwrap();
    let flags = "-t1 --minutes 0.01 --search 99x4 --timeout 9999 --out o";
    let report = run(&mut command(folder.path(), &stockfish, flags), "").success();
    assert!(report.contains("games: 0\n"), "{report}");
}

#[test]
fn mistakes_are_named_before_any_game_is_played() {
    let folder = tempfile::tempdir().unwrap();
    let itself = PathBuf::from(ouzel([""]).get_program());
    run(
        &mut command(folder.path(), Path::new("none"), "--out o"),
        "",
    )
    .failure("cannot use none as a teacher: it cannot be started");
    for (flags, cause) in [
        ("--engine-arg --version", "it ended after saying \"ouzel "),
        ("--option Hush=1", "it has no option \"Hush\""),
        ("--option Threads=9999", "Threads runs from 0 to 512"),
        ("--option Hash", "expected NAME=VALUE"),
        ("--option Hash=1\nquit", "on one line"),
        ("--search 4", "expected DEPTHxLINES"),
        ("--search 4x0", "from 1 to 255"),
        ("--minutes nan", "expected a number"),
        ("--openings none.epd", "cannot read openings from none.epd"),
    ] {
        run(
            &mut command(folder.path(), &itself, &format!("--out o {flags}")),
            "",
        )
        .failure(cause);
    }
    assert!(!folder.path().join("o").exists());
}

#[cfg(unix)]
mod scripted {
    use super::*;
    use crate::shards::game_files;
    use crate::support::interrupt_when;

    /// Labels with a shell script as the teacher.
    fn scripted(folder: &Path, script: &str, flags: &str) -> Command {
        fs::write(folder.join("teacher.sh"), script).unwrap();
        let flags = format!("--engine-arg teacher.sh -t1 --seed 1 --out o {flags}");
        command(folder, Path::new("sh"), &flags)
    }

    /// An engine without options that runs `on_go` when asked to search.
    fn mock(on_go: &str) -> String {
        format!(
            "while read -r word _; do case $word in
                uci) echo uciok;; isready) echo readyok;; go) {on_go};; quit) exit;;
            esac; done"
        )
    }

    #[test]
    fn a_teacher_that_never_works_is_given_up_with_the_reason() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("book.epd"), "4k3/8/8/8/8/8/8/1RK5 w B -").unwrap();
        for (on_go, cause) in [
            (
                "echo no network; exit 1",
                "it ended after saying \"no network\"",
            ),
            (":", "it did not answer \"go depth 3\" within 1 s"),
            (
                "echo bestmove a1h8",
                "it gave the illegal move \"a1h8\" in ",
            ),
            ("echo readyok", "it did not answer \"go\" with \"bestmove\""),
        ] {
            run(
                &mut scripted(folder.path(), &mock(on_go), "--timeout 1 --search 3x2"),
                "",
            )
            .failure(&format!(
                "error: the teacher failed 5 times in a row: {cause}"
            ));
        }
        run(
            &mut scripted(folder.path(), &mock(":"), "--openings book.epd"),
            "",
        )
        .failure("UCI_Chess960");
        run(
            &mut scripted(folder.path(), "exec cat", "--timeout 0.1"),
            "",
        )
        .failure("did not answer \"uci\"");
    }

    #[test]
    fn a_teacher_that_dies_is_restarted_and_its_games_go_on() {
        let Some(stockfish) = stockfish() else { return };
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "left=60; while read -r line; do
                case $line in go*) left=$((left - 1));; esac
                [ $left -gt 0 ] && echo \"$line\" || exit
            done | '{}'",
            stockfish.display()
        );
        let finished = run(
            &mut scripted(folder.path(), &script, "--games 2 --played-out-share 1"),
            "",
        );
        assert!(
            finished.stderr.contains("restarting a teacher: it ended"),
            "{finished:?}"
        );
        finished.success();
        let games = games(&folder.path().join("o"));
        assert_eq!(
            games
                .iter()
                .filter(|game| game.contains("[Termination \"normal\"]"))
                .count(),
            2
        );
    }

    #[test]
    fn an_interrupt_saves_every_finished_game() {
        let Some(stockfish) = stockfish() else { return };
        let folder = tempfile::tempdir().unwrap();
        let child = command(folder.path(), &stockfish, "-t1 --out o")
            .spawn()
            .unwrap();
        let out = folder.path().join("o");
        let report = interrupt_when(child, || !game_files(&out).is_empty()).success();
        assert!(
            report.contains(&format!("games: {}\n", checked(&out)["games"])),
            "{report}"
        );
    }
}
