//! The examples at the end of each command's `--help`.

use clap::Command;

/// Each with what it does. A command shows those that run it or one of its subcommands.
#[rustfmt::skip]
const EXAMPLES: &[(&str, &str)] = &[
    ("", "Play over UCI, or at the console"),
    ("--weights maia-1500.pb.gz --nodes-limit 1", "Play with another network, without search"),
    ("--elo 1500", "Play as a club player"),
    ("--multipv 3 --syzygypath tables --hash 4096", "Analyse three lines, with tablebases"),
    ("analyse games.pgn --out games.html", "Make a page to step through the games"),
    ("analyse wac.epd --movetime 100", "Score a suite of test positions"),
    ("selfplay --games 1000 --visits 800 --out games", "Make a thousand training games"),
    ("selfplay --root gumbel --visits 32 --out games", "Make quick games until Ctrl-C"),
    ("selfplay --games 100000 --out games --slurm --shards 8 --sbatch-arg=--gpus=1", "Share the games among eight GPUs of a cluster"),
    ("match new.pb.gz old.pb.gz --games 1000 --openings book.pgn", "Compare two networks"),
    ("match --first cpuct=2.2 --sprt 0,10", "Test a search constant against its default"),
    ("fit --weights new.pb.gz --data games --steps 20000 --out trained.pb.gz", "Train on a folder of games"),
    ("learn run --minutes 60", "Learn for an hour in the folder `run`, or go on there"),
    ("learn run --sprint --minutes 8", "Learn from nothing in eight minutes of a fast GPU"),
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

/// Adds the examples to `ouzel` and to all its subcommands.
pub fn add(command: Command) -> Command {
    let plays = |words: &str| words.is_empty() || words.starts_with('-');
    let help = format!(
        "Without a command, Ouzel plays chess over UCI. Each command has its own --help.\n\n{}",
        listing(plays)
    );
    (command.after_help(help)).mut_subcommands(|subcommand| add_below("", subcommand))
}

fn add_below(parents: &str, command: Command) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let examples = listing(|words| format!("{words} ").starts_with(&path));
    let help = match command.get_after_help() {
        Some(own) => format!("{own}\n\n{examples}"),
        None => examples,
    };
    (command.after_help(help)).mut_subcommands(|subcommand| add_below(&path, subcommand))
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

    #[test]
    fn every_command_has_an_example() {
        let mut commands = vec![Cli::described()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.contains("\n  ouzel"), "{}", command.get_name());
            let shown = command.get_subcommands().filter(|sub| !sub.is_hide_set());
            commands.extend(shown.cloned());
        }
    }
}
