//! What `-h` and `--help` show beyond the flags' own lines.

use clap::Command;

use crate::devices::BackendConfig;
use crate::search::SearchParams;
use crate::util::setting::Settings;

/// The flags that a command's `-h` shows, so that it fits a screen. The others show all of theirs.
#[rustfmt::skip]
const COMMON_FLAGS: &[(&str, &str)] = &[
    ("", "weights elo"),
    ("analyse", "out format player human variations nodes movetime multipv"),
    ("selfplay", "out games format visits weights gpu"),
    ("match", "first second visits games sprt openings"),
    ("fit", "data out player steps minutes shape weights"),
    ("learn", "minutes weights built-in shape teacher"),
    ("doctor", "weights gpu"),
    ("tune", "shape full weights gpu"),
    ("eval", "chess960 batch weights gpu"),
    ("bench", "save compare weights"),
    ("bench net", "batch shape seconds json weights gpu"),
    ("bench search", "positions nodes seconds json weights threads"),
    ("bench selfplay", "visits root seconds json weights threads"),
    ("bench fit", "batch shape seconds json gpu"),
    ("data label", "engine out games minutes search threads"),
];

/// The commands that `ouzel -h` only names, for the same reason.
const RARE_COMMANDS: [&str; 7] = [
    "tree",
    "net",
    "tune",
    "eval",
    "bench",
    "data",
    "completions",
];

const PLAYS_UCI: &str = "Without a command, Ouzel plays chess over UCI.";

/// Headings for the engine's flags, which all come from one table of options.
#[rustfmt::skip]
const ENGINE_HEADINGS: &[(&str, &str)] = &[
    ("Time and limits", "hash move-overhead slow-mover smart-pruning-factor nodes-limit nodes"),
    ("Output", "multipv show-wdl show-movesleft score-type verbose-move-stats log-live-stats show-hidden logfile quiet"),
    ("Saved analysis", "tree-file auto-save-minutes"),
    ("Weaker opponents", "contempt odds-play contempt-mode wdl-calibration-elo"),
    ("As in lczero", "playouts noise randomize tempdecay resignpct seed puct fpu_reduction uci start supervise tune-only full-tuner"),
];

/// Each with what it does. A command shows those that run it or one of its subcommands.
#[rustfmt::skip]
const EXAMPLES: &[(&str, &str)] = &[
    ("", "Play over UCI, or at the console"),
    ("--weights maia-1500.pb.gz --nodes-limit 1", "Play with another network, without search"),
    ("--elo 1500", "Play as a club player"),
    ("--multipv 3 --syzygypath tables --hash 4096", "Analyse three lines, with tablebases"),
    ("analyse games.pgn --out games.html", "Make a page to step through the games"),
    ("analyse wac.epd --movetime 100", "Score a suite of test positions"),
    ("tree analysis.tree --visits 10000", "Print saved analysis, down to that many visits"),
    ("selfplay --games 1000 --visits 800 --out games", "Make a thousand training games"),
    ("selfplay --root gumbel --visits 32 --out games", "Make quick games until Ctrl-C"),
    ("selfplay --games 100000 --out games --slurm --shards 8 --sbatch-arg=--gpus=1", "Share the games among eight GPUs of a cluster"),
    ("match new.pb.gz old.pb.gz --games 1000 --openings book.pgn", "Compare two networks"),
    ("match --first cpuct=2.2 --sprt 0,10", "Test a search constant against its default"),
    ("fit --weights new.pb.gz --data games --steps 20000 --out trained.pb.gz", "Train on a folder of games"),
    ("fit --weights maia-1500.pb.gz --data games.pgn --player NAME --out me.pb.gz", "Learn to play like one player"),
    ("learn run --minutes 60", "Learn for an hour in the folder `run`, or go on there"),
    ("learn run --built-in large --engine stockfish", "Improve the large network, with labels from Stockfish"),
    ("learn run --built-in small --teacher large.safetensors", "Distil a network into the small one"),
    ("net info net.pb.gz", "Describe a network"),
    ("net new --shape 64-rrerere new.safetensors", "Make a hybrid network with random weights"),
    ("net new --channels 64 --blocks 6 new.pb.gz", "Make one that lc0 loads"),
    ("net grow net.safetensors --shape 96-rrereeee-6h larger.safetensors", "Make a hybrid network larger"),
    ("net convert weights.txt.gz net.pb.gz", "Turn lczero's text into lc0's format"),
    ("devices", "List what OpenCL offers here"),
    ("devices --bench", "Time each device too"),
    ("doctor", "Test every device, and print a report"),
    ("tune", "Tune the best device for the built-in network"),
    ("tune --weights net.pb.gz --gpu 1 --full", "Try many more kernels, on device 1"),
    ("eval positions.epd", "Evaluate each line of a file"),
    ("bench --save before.json", "Measure the usual figures, and keep them for --compare"),
    ("bench net --shape 128x10 --batch 1,256", "Time a network's shape at two batch sizes"),
    ("bench search --seconds 10", "Time the search"),
    ("bench selfplay --root gumbel --visits 32", "Time self-play"),
    ("bench fit --shape 128x10", "Time training"),
    ("data info games", "Count games, positions and results"),
    ("data check games chunks.tar", "Look for damage"),
    ("data convert games --format v6 --out chunks", "Write lc0's training data"),
    ("data label --engine stockfish --minutes 10 --out labels", "Have another engine play and label games"),
    ("completions bash", "Print the script that bash sources"),
];

/// Adds examples, headings and a short `-h` to `ouzel` and to all its subcommands.
pub fn add(command: Command) -> Command {
    add_at("", command.after_help(PLAYS_UCI))
}

/// For `ouzel -h`. The commands still work.
pub fn without_rare_commands(command: Command) -> Command {
    let note = format!(
        "More commands: {}.\n{PLAYS_UCI} --help lists all flags and commands, with examples.",
        RARE_COMMANDS.join(", ")
    );
    command.after_help(note).mut_subcommands(|below| {
        let is_rare = RARE_COMMANDS.contains(&below.get_name());
        below.hide(is_rare)
    })
}

/// `path` is the words between `ouzel` and the command's flags.
fn add_at(path: &str, command: Command) -> Command {
    let examples = listing(|words| match path {
        "" => words.is_empty() || words.starts_with('-'),
        _ => format!("{words} ").starts_with(&format!("{path} ")),
    });
    let long_help = match command.get_after_long_help().or(command.get_after_help()) {
        Some(own) => format!("{own}\n\n{examples}"),
        None => examples,
    };
    let mut headings = vec![
        ("Network and device", flags_of::<BackendConfig>()),
        ("Search", flags_of::<SearchParams>()),
    ];
    let has = |flag: &&str| {
        command
            .get_arguments()
            .any(|it| it.get_long() == Some(flag))
    };
    headings.retain(|(_, flags)| flags.iter().all(has));
    if path.is_empty() {
        // A heading over this one flag would lengthen `ouzel -h`, which lists the commands too.
        headings
            .iter_mut()
            .for_each(|(_, flags)| flags.retain(|&flag| flag != "weights"));
        let engine = ENGINE_HEADINGS.iter();
        headings.extend(engine.map(|(heading, flags)| (*heading, flags.split(' ').collect())));
    }
    let common = COMMON_FLAGS.iter().find(|(command, _)| *command == path);
    let command = command.mut_args(|mut arg| {
        let Some(flag) = arg.get_long().map(String::from) else {
            return arg;
        };
        if let Some((heading, _)) = headings.iter().find(|(_, flags)| flags.contains(&&*flag)) {
            arg = arg.help_heading(heading);
        }
        match common {
            Some((_, flags)) => arg.hide_short_help(!flags.split(' ').any(|it| it == flag)),
            None => arg,
        }
    });
    command.after_long_help(long_help).mut_subcommands(|below| {
        let path = format!("{path} {}", below.get_name());
        add_at(path.trim_start(), below)
    })
}

fn flags_of<T: Settings>() -> Vec<&'static str> {
    T::settings().iter().map(|it| it.about.flag).collect()
}

fn listing(is_shown: impl Fn(&str) -> bool) -> String {
    let shown = EXAMPLES.iter().filter(|(words, _)| is_shown(words));
    shown.fold("Examples:".into(), |text, (words, purpose)| {
        let line = format!("ouzel {words}");
        format!("{text}\n  # {purpose}\n  {}", line.trim_end())
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::super::Cli;
    use super::*;

    #[test]
    fn every_example_is_understood() {
        for (words, _) in EXAMPLES {
            let words = ["ouzel"].into_iter().chain(words.split_whitespace());
            let args: Vec<_> = words.map(OsString::from).collect();
            if let Err(error) = Cli::read(&args) {
                panic!("{args:?}: {error}");
            }
        }
    }

    /// Each with its path.
    fn commands() -> Vec<(String, Command)> {
        let mut root = Cli::described();
        root.build();
        let mut all = vec![(String::new(), root)];
        let mut next = 0;
        while let Some((path, command)) = all.get(next).cloned() {
            let below = command.get_subcommands();
            for command in below.filter(|it| !it.is_hide_set() && it.get_name() != "help") {
                let path = format!("{path} {}", command.get_name());
                all.push((path.trim_start().into(), command.clone()));
            }
            next += 1;
        }
        all
    }

    #[test]
    fn every_short_help_fits_a_screen() {
        let mut too_wide = Vec::new();
        for (path, _) in commands() {
            let words = ["ouzel"].into_iter().chain(path.split_whitespace());
            let args: Vec<_> = words.chain(["-h"]).map(OsString::from).collect();
            let help = Cli::read(&args).err().unwrap().to_string();
            assert!(help.lines().count() <= 24, "{help}");
            too_wide.extend(
                help.lines()
                    .filter(|line| line.chars().count() > 100)
                    .map(String::from),
            );
            let common = COMMON_FLAGS.iter().filter(|(command, _)| *command == path);
            for flag in common.flat_map(|(_, flags)| flags.split(' ')) {
                assert!(help.contains(&format!("--{flag}")), "--{flag}\n{help}");
            }
        }
        assert!(too_wide.is_empty(), "{too_wide:#?}");
    }

    #[test]
    fn every_long_help_has_an_example_and_headings_over_its_many_flags() {
        for (path, mut command) in commands() {
            let shown = command.get_arguments().filter(|arg| !arg.is_hide_set());
            let ungrouped = shown.filter(|arg| arg.get_help_heading().is_none()).count();
            assert!(ungrouped <= 12, "{path}: {ungrouped} flags lack a heading");
            let help = command.render_long_help().to_string();
            assert!(help.contains("\n  ouzel"), "{path}");
        }
    }
}
