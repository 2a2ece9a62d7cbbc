//! `ouzel data`: describes, checks, converts and labels training data.

mod check;
mod convert;
mod info;
mod label;

use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::ProgressBar;

use super::games_file::EncodingFlag;
use super::{note, progress};
use crate::data::{self, Chunks, Entry, Format, Item};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Count games, positions and results, and show where they come from
    Info(info::Args),
    /// Find damage, numbers that are not finite, and duplicate games
    Check(check::Args),
    /// Write games or chunks in another format
    Convert(convert::Args),
    /// Have another UCI engine play games and score their moves
    Label(Box<label::Args>),
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Info(args) => info::run(args),
        Command::Check(args) => check::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Label(args) => label::run(*args),
    }
}

/// Adds the games of a file to a folder of lczero's chunks, and counts them.
pub fn to_lczero_chunks(games: &Path, folder: &Path) -> anyhow::Result<u64> {
    let inputs = Inputs {
        paths: vec![games.into()],
        encoding: EncodingFlag::default(),
    };
    convert::to_folder(&inputs, Format::Lczero, folder)
}

#[derive(clap::Args)]
struct Inputs {
    /// Native files, lczero or lc0 chunks, PGN, archives, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    encoding: EncodingFlag,
}

impl Inputs {
    /// Shows a running count, which `visit` suspends to print. Names the files that are skipped.
    fn scan(
        &self,
        chunks: Chunks,
        mut visit: impl FnMut(Entry, &ProgressBar) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for path in &self.paths {
            path.metadata()
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        let counter = progress::counter("positions");
        let mut skipped = 0;
        let scanned = (data::sources(&self.paths).iter_mut()).try_for_each(|source| {
            source.encoding = self.encoding.encoding;
            let names = source.scan(chunks, |entry| {
                counter.inc(positions(&entry.item));
                visit(entry, &counter)
            })?;
            for name in names {
                skipped += 1;
                counter.suspend(|| note(format_args!("skipped {name}: not training data")));
            }
            Ok(())
        });
        counter.finish_and_clear();
        if skipped > 0 {
            let files = counted(skipped, "file");
            note(format_args!("skipped {files} without training data"));
        }
        scanned
    }
}

/// The positions that an item gives to train on.
fn positions(item: &Item) -> u64 {
    match item {
        Item::Game(game) => game.targets().count() as u64,
        Item::Record { record, .. } => u64::from(!record.is_placeholder()),
        Item::File { .. } | Item::Damage(_) => 0,
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
