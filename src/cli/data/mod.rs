//! `ouzel data`: describes, checks, converts and labels training data.

mod check;
mod convert;
mod info;
mod label;

use std::path::{Path, PathBuf};

use indicatif::ProgressBar;

use super::values::EncodingFlag;
use super::{note, progress};
use crate::data::convert::to_folder;
use crate::data::{DataFiles, Format, ScanListener};

#[derive(clap::Subcommand)]
pub enum DataCommand {
    /// Count games, positions and results, and show where they come from
    Info(info::Args),
    /// Find damage, numbers that are not finite, and duplicate games
    Check(Inputs),
    /// Write games or chunks in another format
    Convert(convert::Args),
    /// Have another UCI engine play games and score their moves
    Label(Box<label::Args>),
}

pub fn run(command: DataCommand) -> anyhow::Result<()> {
    match command {
        DataCommand::Info(args) => info::run(args),
        DataCommand::Check(inputs) => check::run(inputs),
        DataCommand::Convert(args) => convert::run(args),
        DataCommand::Label(args) => label::run(*args),
    }
}

/// Adds the games of a file to a folder of lczero's chunks, and counts them.
pub fn to_lczero_chunks(games: &Path, folder: &Path) -> anyhow::Result<u64> {
    let inputs = Inputs {
        paths: vec![games.into()],
        encoding: EncodingFlag::default(),
    };
    inputs.scan(|files, _| to_folder(files, Format::Lczero, folder))
}

#[derive(clap::Args)]
pub struct Inputs {
    /// Native files, lczero or lc0 chunks, PGN, archives, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    encoding: EncodingFlag,
}

impl Inputs {
    /// Shows a running count during `work`, which suspends it to print.
    fn scan<T>(&self, work: impl FnOnce(&DataFiles, &ProgressBar) -> T) -> T {
        let counter = progress::counter("positions");
        let files = DataFiles {
            paths: &self.paths,
            encoding: self.encoding.encoding,
            takes_engine_lines: false,
            listener: &counter,
        };
        let result = work(&files, &counter);
        counter.finish_and_clear();
        result
    }
}

impl ScanListener for ProgressBar {
    fn add_positions(&self, positions: u64) {
        self.inc(positions);
    }

    fn note(&self, line: String) {
        self.suspend(|| note(line));
    }
}
