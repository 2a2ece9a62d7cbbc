//! Writes the games of any data files in another format. Each function returns their number.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::engine_lines::MIN_DEPTH;
use super::{Chunks, DataFiles, Format, GameRecord, Provenance, ScanItem, Writer};
use crate::util::text::counted;
use crate::util::whole_file::WholeFile;

/// The file must not exist.
pub fn to_pgn_file(files: &DataFiles, path: &Path) -> anyhow::Result<u64> {
    ensure!(!path.exists(), "{} already exists", path.display());
    let failed = || format!("cannot write {}", path.display());
    let (folder, name) = path.parent().zip(path.file_name()).with_context(failed)?;
    let mut file = WholeFile::create_in(folder).with_context(failed)?;
    let games = to_pgn(files, &mut file)?;
    file.publish([name]).with_context(failed)?;
    Ok(games)
}

pub fn to_pgn(files: &DataFiles, out: impl Write) -> anyhow::Result<u64> {
    let mut out = BufWriter::new(out);
    let failed = "cannot write the PGN";
    let games = for_each_game(
        files,
        |_| None,
        |game, run| write!(out, "{}", game.to_pgn(run.unwrap_or(&unknown_run()))).context(failed),
    )?;
    out.flush().context(failed)?;
    Ok(games)
}

pub fn to_folder(files: &DataFiles, format: Format, folder: &Path) -> anyhow::Result<u64> {
    if let Ok(real) = folder.canonicalize() {
        let holds_output = |input: &PathBuf| {
            input
                .canonicalize()
                .is_ok_and(|input| real.starts_with(input))
        };
        ensure!(
            !files.paths.iter().any(holds_output),
            "{} lies among the inputs; write to another folder",
            folder.display()
        );
    }
    // Each run keeps its own provenance, so each has its own writer.
    let mut open: Option<(Option<Provenance>, Writer)> = None;
    let mut written = 0;
    let games = for_each_game(
        files,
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
            writer.write(game)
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

/// Passes on and counts the sound games that get no `refusal`, and reports the rest.
fn for_each_game(
    files: &DataFiles,
    refusal: impl Fn(&GameRecord) -> Option<&'static str>,
    mut write: impl FnMut(GameRecord, Option<&Provenance>) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let mut run = None;
    let mut games = 0;
    let mut skipped = 0;
    files.scan(Chunks::AsGames, |place, item| {
        let mut skip = |cause: &str| {
            skipped += 1;
            files.listener.note(format!("skipped {place}: {cause}"));
        };
        match item {
            ScanItem::File { provenance, .. } => run = provenance.cloned(),
            ScanItem::Game(game) => match refusal(&game) {
                Some(cause) => skip(cause),
                None => {
                    write(game, run.as_ref())?;
                    games += 1;
                }
            },
            ScanItem::Record { .. } => {}
            ScanItem::Damage(cause) => skip(&cause),
        }
        Ok(())
    })?;
    if skipped > 0 {
        files.listener.note(format!(
            "skipped {} in all",
            counted(skipped, "broken or unfit part")
        ));
    }
    ensure!(
        games > 0 || !files.takes_engine_lines,
        "found no comments with an engine's score and a depth of {MIN_DEPTH} or more"
    );
    ensure!(games > 0, "found no games to convert");
    Ok(games)
}
