//! The command line without a subcommand: the playing engine, with lczero's flags.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{ArgMatches, FromArgMatches};

use super::{data, note, tune};
use crate::engine::{FileOpener, Options, config_file};
use crate::uci::{self, Startup};
use crate::util::setting::Flags;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    options: Flags<Options>,
    /// File of options; empty for none [default: ouzel.config beside the program]
    #[arg(long, value_name = "PATH")]
    config: Option<OsString>,
    /// Do not read the network until it is needed
    #[arg(long)]
    uci: bool,
    /// Run one console command and exit
    #[arg(long, value_name = "COMMAND")]
    start: Option<String>,
    /// Turn a PGN file into lczero's training data, in supervise-NAME, and exit
    #[arg(long, value_name = "NAME.pgn")]
    supervise: Option<PathBuf>,
    /// Tune the OpenCL device, unless that has been done, and exit
    #[arg(long)]
    tune_only: bool,
    /// First tune the OpenCL device afresh, with many more candidates
    #[arg(long)]
    full_tuner: bool,
    #[arg(long, hide = true)]
    noponder: bool,
}

/// The flags over the configuration file, and what was wrong with that. A GUI would not show why
/// the engine refused to start, so only a file that was asked for by name must be readable.
fn configured(args: &Args, matches: &ArgMatches, program: &Path) -> Result<(Options, Vec<String>)> {
    let mut options = Flags(Options::default());
    let warnings = match (&args.config, config_file::find(program)) {
        (Some(path), _) if !path.is_empty() => config_file::apply(path.as_ref(), &mut options)?,
        (None, Some(path)) => config_file::apply(&path, &mut options)
            .unwrap_or_else(|error| vec![format!("{error:#}")]),
        _ => Vec::new(),
    };
    options.update_from_arg_matches(matches)?;
    Ok((options.0, warnings))
}

/// `program` is the path that the binary was started by.
pub fn run(args: Args, matches: &ArgMatches, program: &Path) -> Result<()> {
    if let Some(pgn) = &args.supervise {
        return supervise(pgn);
    }
    let (mut options, warnings) = configured(&args, matches, program)?;
    let tuning = tune::Args {
        backend_config: Flags(options.backend.clone()),
        shape: None,
        full: args.full_tuner,
        afresh: false,
        verbose: false,
    };
    if args.tune_only {
        return tune::run_with(tuning, !args.full_tuner, io::stdout());
    }
    // Standard output belongs to the GUI, and a game needs no tuning.
    if args.full_tuner
        && let Err(error) = options
            .backend
            .device()
            .and_then(|_| tune::run_with(tuning, false, io::stderr()))
    {
        note(format_args!("not tuned: {error:#}"));
    }
    if options.lczero.seed != 0 {
        ensure!(
            options.backend.threads <= 1,
            "--seed needs one thread, since a search on several does not repeat"
        );
        options.backend.threads = 1;
    }
    let opener = Arc::new(FileOpener::default());
    if let Some(path) = args
        .options
        .backend
        .weights
        .as_deref()
        .filter(|_| !args.uci)
    {
        opener.read(path, options.backend.heads)?;
    }
    if args.start.is_none() && !options.quiet && io::stdin().is_terminal() {
        note(concat!(
            "Ouzel ",
            env!("CARGO_PKG_VERSION"),
            ". Try `go`, `e2e4`, `d` or `quit`."
        ));
    }
    uci::run(Startup {
        options,
        opener,
        as_lczero: program
            .file_stem()
            .is_some_and(|name| name.eq_ignore_ascii_case("lczero")),
        command: args.start,
        warnings,
    })
}

fn supervise(pgn: &Path) -> Result<()> {
    let name = pgn.file_stem().unwrap_or_default();
    let games = data::to_lczero_chunks(pgn, format!("supervise-{}", name.display()).as_ref())?;
    Ok(writeln!(io::stdout(), "Processed {games} games")?)
}
