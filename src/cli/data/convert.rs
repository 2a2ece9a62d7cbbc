//! `ouzel data convert`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::{Inputs, counted};
use crate::cli::note;
use crate::data::{Chunks, Format, GameRecord, Item, Provenance, Writer};
use crate::util::whole_file::WholeFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// What to write
    #[arg(long)]
    format: Target,
    /// The folder to add to; for PGN a new file [default for PGN: standard output]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Target {
    Folder(Format),
    Pgn,
}

impl ValueEnum for Target {
    fn value_variants<'a>() -> &'a [Target] {
        use {Format::*, Target::*};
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
            Target::Folder(format) => format.to_possible_value(),
            Target::Pgn => Some(PossibleValue::new("pgn").help("The moves and results")),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let games = match (args.format, &args.out) {
        (Target::Folder(format), Some(folder)) => to_folder(&args.inputs, format, folder)?,
        (Target::Folder(_), None) => bail!("this format needs a folder: give --out"),
        (Target::Pgn, Some(path)) => {
            ensure!(!path.exists(), "{} already exists", path.display());
            let failed = || format!("cannot write {}", path.display());
            let (folder, name) = path.parent().zip(path.file_name()).with_context(failed)?;
            let mut file = WholeFile::create_in(folder).with_context(failed)?;
            let games = to_pgn(&args.inputs, &mut file)?;
            file.publish([name]).with_context(failed)?;
            games
        }
        (Target::Pgn, None) => to_pgn(&args.inputs, io::stdout().lock())?,
    };
    note(format_args!("wrote {}", counted(games, "game")));
    Ok(())
}

fn to_pgn(inputs: &Inputs, out: impl Write) -> anyhow::Result<u64> {
    let mut out = BufWriter::new(out);
    let failed = "cannot write the PGN";
    let games = for_each_game(
        inputs,
        |_| None,
        |game, run| write!(out, "{}", game.to_pgn(run.unwrap_or(&unknown_run()))).context(failed),
    )?;
    out.flush().context(failed)?;
    Ok(games)
}

pub(super) fn to_folder(inputs: &Inputs, format: Format, folder: &Path) -> anyhow::Result<u64> {
    if let Ok(real) = folder.canonicalize() {
        let holds_output = |input: &PathBuf| {
            input
                .canonicalize()
                .is_ok_and(|input| real.starts_with(input))
        };
        ensure!(
            !inputs.paths.iter().any(holds_output),
            "{} lies among the inputs; write to another folder",
            folder.display()
        );
    }
    // Each run keeps its own provenance, so each has its own writer.
    let mut open: Option<(Option<Provenance>, Writer)> = None;
    let mut written = 0;
    let games = for_each_game(
        inputs,
        |game| format.refusal(game),
        |mut game, run| {
            if let Some((_, writer)) = open.take_if(|(current, _)| current.as_ref() != run) {
                writer.finish()?;
            }
            let (_, writer) = match &mut open {
                Some(open) => open,
                None => {
                    written = 0;
                    open.insert((
                        run.cloned(),
                        Writer::create(folder, format, run.cloned().unwrap_or_else(unknown_run))?,
                    ))
                }
            };
            if run.is_none() {
                game.index = writer.next_index() + written;
            }
            written += 1;
            Ok(writer.write(game)?)
        },
    )?;
    open.map(|(_, writer)| writer.finish()).transpose()?;
    Ok(games)
}

/// Stands in for the provenance that PGN and chunks lack.
fn unknown_run() -> Provenance {
    Provenance {
        player: "?".into(),
        ..Provenance::default()
    }
}

/// Passes on every sound game for which there is no `refusal`, reports the rest, and counts the former.
fn for_each_game(
    inputs: &Inputs,
    refusal: impl Fn(&GameRecord) -> Option<&'static str>,
    mut write: impl FnMut(GameRecord, Option<&Provenance>) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let (mut run, mut games) = (None, 0);
    let mut skipped = 0;
    inputs.scan(Chunks::AsGames, |entry, counter| {
        let mut skip = |cause: &str| {
            skipped += 1;
            counter.suspend(|| note(format_args!("skipped {}: {cause}", entry.place)))
        };
        match entry.item {
            Item::File { provenance, .. } => run = provenance.cloned(),
            Item::Game(game) => match refusal(&game) {
                Some(cause) => skip(cause),
                None => {
                    write(game, run.as_ref())?;
                    games += 1;
                }
            },
            Item::Record { .. } => {}
            Item::Damage(cause) => skip(&cause),
        }
        Ok(())
    })?;
    if skipped > 0 {
        note(format_args!(
            "skipped {} in all",
            counted(skipped, "broken or unfit part")
        ));
    }
    ensure!(games > 0, "found no games to convert");
    Ok(games)
}
