//! The command line: one module for each subcommand.

mod analyse;
mod bench;
mod completions;
mod data;
mod devices;
mod doctor;
mod eval;
mod fit;
mod help;
mod learn;
mod matches;
mod net;
mod play;
mod progress;
mod selfplay;
mod spellings;
mod training_notes;
mod tree;
mod tune;
mod values;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::Serialize;

use crate::devices::{OpenNetwork, trials};
use crate::train::Trial;
use crate::util::spawn;

#[derive(Parser)]
#[command(name = "ouzel", version, about)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    play: play::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Annotate games with evaluations and mistakes, or score a suite of test positions
    #[command(alias = "analyze")]
    Analyse(Box<analyse::Args>),
    /// Print the analysis that the engine has saved as PGN, with variations and scores
    Tree(tree::Args),
    /// Play games against itself and save them as training data
    Selfplay(Box<selfplay::Args>),
    /// Play two networks, or two sets of search settings, against each other
    Match(Box<matches::Args>),
    /// Train a network on stored games
    Fit(Box<fit::Args>),
    /// Learn by self-play: play, train, test and promote, in one folder
    Learn(Box<learn::Args>),
    /// Make, convert and inspect network files
    #[command(subcommand)]
    Net(net::NetCommand),
    /// List the OpenCL platforms and devices, with their limits
    Devices(devices::Args),
    /// Test every device against the CPU, and print what a bug report needs
    Doctor(doctor::Args),
    /// Find the fastest OpenCL kernels for a device and a network, and store them
    Tune(tune::Args),
    /// Print the network's value and policy for each position of a list
    #[command(mut_arg("precision", |flag| flag.default_value("fp32")))]
    Eval(eval::Args),
    /// Measure speed
    Bench(Box<bench::Args>),
    /// Describe, check, convert or label training data
    #[command(subcommand)]
    Data(data::DataCommand),
    /// Print a script with which a shell completes commands and flags
    Completions(completions::Args),
}

impl Cli {
    fn described() -> clap::Command {
        help::add(Cli::command())
    }

    fn read(args: &[OsString]) -> Result<(Cli, ArgMatches), clap::Error> {
        let mut command = spellings::with_lczero_prefixes(Cli::described());
        if args.iter().any(|word| word == "-h") {
            command = help::without_rare_commands(command);
        }
        let plays = args
            .get(1)
            .is_none_or(|word| command.find_subcommand(word).is_none());
        let spell = if plays {
            spellings::with_lc0_negation
        } else {
            OsString::clone
        };
        let matches = command.try_get_matches_from_mut(args.iter().map(spell))?;
        let cli = Cli::from_arg_matches(&matches).map_err(|error| error.format(&mut command))?;
        Ok((cli, matches))
    }

    fn run(self, matches: &ArgMatches, program: &Path) -> anyhow::Result<()> {
        let Some(command) = self.command else {
            return play::run(self.play, matches, program);
        };
        match command {
            Command::Analyse(args) => analyse::run(*args),
            Command::Tree(args) => tree::run(args),
            Command::Selfplay(args) => selfplay::run(*args),
            Command::Match(args) => matches::run(*args),
            Command::Fit(args) => fit::run(*args),
            Command::Learn(args) => learn::run(*args),
            Command::Net(args) => net::run(args),
            Command::Devices(args) => devices::run(args),
            Command::Doctor(args) => doctor::run(args),
            Command::Tune(args) => tune::run(args),
            Command::Eval(args) => eval::run(args),
            Command::Bench(args) => bench::run(*args),
            Command::Data(args) => data::run(args),
            Command::Completions(args) => completions::run(args, Cli::command()),
        }
    }
}

/// Lets Ouzel start this program again, to try OpenCL drivers where a crash does no harm. It must
/// be the first thing that `main` does, since in such a child it does the work and never returns.
#[doc(hidden)]
pub fn enable_child_processes() {
    trials::enable_child_processes(Trial::run);
    trials::serve_if_asked(std::env::args_os());
}

/// As [`enable_child_processes`], inside an interpreter. `command` is a program and its first
/// arguments, which hand the arguments after them to [`run`]. Slurm's jobs are started by it too.
#[doc(hidden)]
pub fn enable_child_processes_through(command: Vec<OsString>) {
    assert!(!command.is_empty(), "the command needs a program");
    spawn::INTERPRETER_COMMAND.get_or_init(|| command);
    trials::enable_child_processes(Trial::run);
}

/// Runs the `ouzel` command line. The first argument is the program's name.
///
/// The exit status is 0 on success and 1 on any failure, a mistake in the arguments included.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args: Vec<_> = args.into_iter().collect();
    trials::serve_if_asked(args.clone());
    let (cli, matches) = match Cli::read(&args) {
        Ok(read) => read,
        Err(error) => {
            // There is nowhere left to report a failure to print.
            let _ = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    match cli.run(
        &matches,
        &args.first().map(PathBuf::from).unwrap_or_default(),
    ) {
        Err(error) if !is_closed_output(&error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the reader of our output has gone, as `head` does when it has enough.
fn is_closed_output(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let kind = match cause.downcast_ref::<serde_json::Error>() {
            Some(error) => error.io_error_kind(),
            None => cause.downcast_ref().map(io::Error::kind),
        };
        kind == Some(io::ErrorKind::BrokenPipe)
    })
}

/// Prints a line on standard error. Unlike `eprintln!`, it survives a closed stream.
fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints one line on standard output.
fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// Says which network runs where, and from now on what goes wrong with its devices.
fn announce(opened: &OpenNetwork) {
    opened.warning.iter().chain([&opened.note]).for_each(note);
    opened.fault_listener.listen(|line| note(line));
}
