//! The manual: its links lead somewhere, and the commands in its `sh` blocks work.

use std::fs;
use std::path::{Path, PathBuf};

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir("docs").unwrap();
    let docs = docs.map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(PathBuf::from))
        .collect()
}

/// A page's text outside its code blocks, and those blocks, each of which begins with its language.
fn prose_and_blocks(page: &Path) -> (String, Vec<String>) {
    let text = fs::read_to_string(page).unwrap().replace('\r', "");
    let parts = text.split("```");
    let blocks = parts.clone().skip(1).step_by(2).map(String::from);
    (parts.step_by(2).collect(), blocks.collect())
}

/// As GitHub derives them from the headings.
fn anchors(page: &Path) -> Vec<String> {
    let (prose, _) = prose_and_blocks(page);
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let mut anchor = heading.to_lowercase();
        anchor.retain(|c| c.is_alphanumeric() || " -_".contains(c));
        anchor.trim().replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages().into_iter().chain(["weights/README.md".into()]) {
        let (prose, _) = prose_and_blocks(&page);
        let links = prose.split("](").skip(1);
        let links = links.map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.parent().unwrap().join(file),
            };
            let has_anchor = || anchors(&target).iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = fs::read_to_string("README.md").unwrap();
    for page in pages().iter().filter(|page| *page != "README.md") {
        let name = page.file_name().unwrap().display();
        assert!(readme.contains(&format!("{name})")), "{name}");
    }
}

/// Each page's commands run in order in a folder of their own, which holds the files that the
/// manual asks its reader to bring.
#[cfg(unix)]
mod commands {
    use std::os::unix::fs::symlink;
    use std::process::{Command, Stdio};
    use std::{env, path, thread};

    use super::*;
    use crate::support::{Finished, ouzel, run};
    use crate::{fit, label};

    /// Words of the manual, and what replaces the word after each.
    const SMALL_VALUES: &[(&str, &str)] = &[
        ("--batch", "2"),
        ("--games", "4"),
        ("--minutes", "0.01"),
        ("--movetime", "5"),
        ("--nodes", "8"),
        ("--steps", "2"),
        ("--threads", "1"),
        ("--visits", "4"),
    ];

    /// Text of the manual, and its replacement. The trained shapes are those of the other tests, so
    /// the driver has their kernels already.
    const SMALL_TEXTS: &[(&str, &str)] = &[
        ("go nodes 20000", "go nodes 20"),
        ("go nodes 2000", "go nodes 20"),
        ("-v800", "-v2"),
        ("fit --shape 64-rereee", "fit --shape 8-re"),
        ("learn run --minutes", "learn run --shape 8-re --minutes"),
        ("--built-in large", "--weights net.safetensors"),
        ("--built-in small", "--weights net.safetensors"),
    ];

    /// A subcommand, and a flag that it gets unless the manual gives that flag.
    const SMALL_DEFAULTS: &[(&str, &str, &str)] = &[
        ("analyse", "--nodes", "8"),
        ("bench", "--seconds", "0.01"),
        ("bench", "--weights", "net.pb.gz"),
        ("fit", "--batch", "32"),
        ("fit", "--steps", "2"),
        ("learn", "--batch", "32"),
        ("learn", "--gate-games", "2"),
        ("learn", "--max-plies", "2"),
        ("match", "--games", "4"),
        ("match", "--max-plies", "4"),
        ("match", "--visits", "4"),
        ("selfplay", "--max-plies", "4"),
        // Games so short would else repeat by chance, which `data check` reports.
        ("selfplay", "--random-plies", "4"),
        ("selfplay", "--visits", "4"),
    ];

    /// Commands with these words need a cluster, an idle machine or minutes, and have tests of their
    /// own. Here only their arguments are checked.
    const ONLY_PARSED: &[&str] = &["--slurm", "--compare", "tune", "doctor"];

    const NETWORKS: &[&str] = &["net", "new", "old", "maia-1500", "maia-1900"];
    const GAMES: &str = r#"[White "Polgar, Judit"]
[Black "Lee, Ann"]

1. e4 e5 (1... c5 2. Nf3) 2. Bc4 Nc6 3. Qh5 Nf6 4. Qxf7# 1-0

[White "Lee, Ann"]
[Black "Polgar, Judit"]

1. f3 e5 2. g4 Qh4# 0-1
"#;

    /// The lines of a page's `sh` blocks, without comments.
    fn lines(page: &Path) -> Vec<String> {
        let (_, blocks) = prose_and_blocks(page);
        let scripts = blocks.iter().filter_map(|it| it.strip_prefix("sh\n"));
        let text = scripts.collect::<String>().replace("\\\n", " ");
        let lines = text.lines().map(|line| line.split("# ").next().unwrap());
        let lines = lines.map(|line| line.trim().to_owned());
        lines.filter(|line| !line.is_empty()).collect()
    }

    fn runs_ouzel(line: &str) -> bool {
        let program = line.rsplit("| ").next().unwrap().split(' ').next();
        matches!(program, Some("ouzel" | "lczero"))
    }

    fn in_small_sizes(line: &str) -> String {
        let replace = |line: String, (text, small): &(&str, &str)| line.replace(text, small);
        let line = SMALL_TEXTS.iter().fold(line.to_owned(), replace);
        let mut words: Vec<_> = line.split_whitespace().collect();
        for at in 1..words.len() {
            if let Some((_, small)) = SMALL_VALUES.iter().find(|it| it.0 == words[at - 1]) {
                words[at] = small;
            }
        }
        for &(subcommand, flag, value) in SMALL_DEFAULTS {
            let needs_no_network = flag == "--weights" && words.contains(&"--free");
            let is_given =
                words.contains(&flag) || words.contains(&"--movetime") || needs_no_network;
            if words.starts_with(&["ouzel", subcommand]) && !is_given {
                words.extend([flag, value]);
            }
        }
        if words.iter().any(|word| ONLY_PARSED.contains(word)) {
            words.push("--help");
        }
        words.join(" ")
    }

    /// Fills `folder` with the reader's files, and its `bin` with the programs.
    fn prepare(folder: &Path, stockfish: Option<PathBuf>) {
        let bin = folder.join("bin");
        fs::create_dir(&bin).unwrap();
        let engine_game = "1. e4 {d=20, wv=0.30, pv=e4 c5} *";
        fs::write(folder.join("engine-games.pgn"), engine_game).unwrap();
        for name in ["ouzel", "lczero"] {
            symlink(ouzel([""]).get_program(), bin.join(name)).unwrap();
        }
        if let Some(stockfish) = stockfish {
            symlink(stockfish, bin.join("stockfish")).unwrap();
        }
        symlink(path::absolute("weights").unwrap(), folder.join("weights")).unwrap();
        for (shape, name) in [("8-re", "net.safetensors"), ("8x1", "net.pb.gz")] {
            let mut command = ouzel(["net", "new", "--shape", shape, name]);
            run(command.current_dir(folder), "").success();
        }
        let network = fs::read(folder.join("net.pb.gz")).unwrap();
        for name in NETWORKS {
            fs::write(folder.join(format!("{name}.pb.gz")), &network).unwrap();
        }
        for (name, text) in [
            ("games.pgn", GAMES),
            ("repertoire.pgn", GAMES),
            ("book.pgn", "1. e4 e5 *\n\n1. d4 d5 *\n"),
            ("book.epd", "4k3/pppppppp/8/8/8/8/PPPPPPPP/4K3 w - -\n"),
            ("wac.epd", "6k1/5ppp/8/8/8/8/8/R3K3 w - - bm Ra8#;\n"),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
    }

    /// Returns how many commands it ran.
    fn follow(page: &Path) -> usize {
        let lines: Vec<_> = lines(page)
            .into_iter()
            .filter(|it| runs_ouzel(it))
            .collect();
        let has = |text| lines.iter().any(|line| line.contains(text));
        let trains = has("ouzel fit") || has("ouzel learn");
        let stockfish = has("stockfish").then(label::stockfish);
        if lines.is_empty() || stockfish == Some(None) || trains && fit::workplace().is_none() {
            return 0;
        }
        let folder = tempfile::tempdir().unwrap();
        prepare(folder.path(), stockfish.flatten());
        let bin = folder.path().join("bin");
        let search_path = format!("{}:{}", bin.display(), env::var("PATH").unwrap());
        for line in &lines {
            let line = in_small_sizes(line);
            let output = Command::new("sh")
                .args(["-c", &line])
                .current_dir(&folder)
                .env("PATH", &search_path)
                .env("OUZEL_CACHE", path::absolute("target/tmp/cache").unwrap())
                .stdin(Stdio::null())
                .output();
            let finished = Finished::new(output.unwrap());
            // The engine reports errors over UCI, and two steps of training may do harm.
            let is_sound = finished.code == Some(0) && !finished.stdout.contains("string ERROR")
                || finished.stderr.contains("is worse on held-out games");
            assert!(is_sound, "{}: {line}\n{finished:#?}", page.display());
        }
        lines.len()
    }

    #[test]
    fn every_command_works_in_a_small_size() {
        let pages = pages();
        let ran: usize = thread::scope(|scope| {
            let name = |page: &Path| thread::Builder::new().name(page.display().to_string());
            let start = |page| name(page).spawn_scoped(scope, move || follow(page));
            let threads: Vec<_> = pages.iter().map(PathBuf::as_path).map(start).collect();
            let counts = threads.into_iter().map(|it| it.unwrap().join().unwrap());
            counts.sum()
        });
        assert!(ran >= 20, "only {ran} commands were found");
    }

    #[test]
    fn every_script_that_a_page_runs_exists() {
        let lines = pages().into_iter().flat_map(|page| lines(&page));
        let programs = lines.map(|line| line.split(' ').next().unwrap().to_owned());
        for script in programs.filter(|program| program.starts_with("benches/")) {
            assert!(Path::new(&script).is_file(), "{script}");
        }
    }
}
