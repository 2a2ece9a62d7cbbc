//! `ouzel data convert`.

use std::io;
use std::path::PathBuf;

use anyhow::bail;
use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::Inputs;
use crate::cli::note;
use crate::data::{DataFiles, Format, convert};
use crate::util::text::counted;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// What to write
    #[arg(long)]
    format: ConvertFormat,
    /// The folder to add to; for PGN a new file [default for PGN: standard output]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Take the engines' scores and principal variations from the comments of PGN
    #[arg(long)]
    engine_lines: bool,
}

#[derive(Clone, Copy)]
enum ConvertFormat {
    Folder(Format),
    Pgn,
}

impl ValueEnum for ConvertFormat {
    fn value_variants<'a>() -> &'a [ConvertFormat] {
        use {ConvertFormat::*, Format::*};
        &[
            Folder(Native),
            Folder(V6),
            Folder(Lczero),
            Folder(LczeroV1),
            Pgn,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            ConvertFormat::Folder(format) => format.to_possible_value(),
            ConvertFormat::Pgn => Some(PossibleValue::new("pgn").help("The moves and results")),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let games = args.inputs.scan(|&files, _| {
        let files = &DataFiles {
            takes_engine_lines: args.engine_lines,
            ..files
        };
        match (args.format, &args.out) {
            (ConvertFormat::Folder(format), Some(folder)) => {
                convert::to_folder(files, format, folder)
            }
            (ConvertFormat::Folder(_), None) => bail!("this format needs a folder: give --out"),
            (ConvertFormat::Pgn, Some(path)) => convert::to_pgn_file(files, path),
            (ConvertFormat::Pgn, None) => convert::to_pgn(files, io::stdout().lock()),
        }
    })?;
    note(format_args!("wrote {}", counted(games, "game")));
    Ok(())
}
