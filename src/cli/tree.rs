//! `ouzel tree`: prints a saved tree as PGN.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::value_parser;

use crate::search::TreeFile;

#[derive(clap::Args)]
pub struct Args {
    /// What the engine has saved as its TreeFile
    file: PathBuf,
    /// Leave out moves with fewer visits [default: 0.1% of the largest tree's]
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    visits: Option<u64>,
}

pub fn run(args: Args) -> Result<()> {
    let pgn = TreeFile::open(&args.file).and_then(|file| file.into_pgn(args.visits));
    let pgn = pgn.with_context(|| format!("cannot print the tree in {}", args.file.display()))?;
    Ok(io::stdout().write_all(pgn.as_bytes())?)
}
