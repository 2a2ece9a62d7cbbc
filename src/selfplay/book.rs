//! The file that `--openings` names.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::is_playable;
use crate::chess::parse::Castling;
use crate::chess::{self, Found, Opening};
use crate::util::unpack::Origin;

const FAULTS_SHOWN: usize = 10;

/// The openings whose games are not over; none without a path. `note` hears of what is skipped.
pub fn read_book(path: Option<&Path>, note: impl FnMut(String)) -> Result<Arc<[Opening]>> {
    let Some(path) = path else {
        return Ok(Arc::default());
    };
    let book = read_playable(path, note);
    Ok(book
        .with_context(|| format!("cannot read openings from {}", path.display()))?
        .into())
}

fn read_playable(path: &Path, mut note: impl FnMut(String)) -> Result<Vec<Opening>> {
    let name = path.display().to_string();
    let origin = Origin::File(File::open(path)?);
    let mut book = Vec::new();
    let mut file = String::new();
    let mut first_fault = None;
    let mut faults = 0;
    chess::read_file(&name, origin, None, |found| {
        match found {
            Found::File(name) => file = name,
            Found::Skipped(line) => note(line),
            Found::Entry(entry) => match entry.game(Castling::Detect) {
                Some(Ok((_, pgn))) => book.push(Opening::new(&pgn.game)),
                Some(Err(fault)) => {
                    faults += 1;
                    if faults <= FAULTS_SHOWN {
                        note(format!("skipping {file}, {fault}"));
                    }
                    first_fault.get_or_insert(fault);
                }
                None => {}
            },
        }
        true
    })?;
    if book.is_empty() {
        return Err(first_fault.map_or(anyhow!("the book is empty"), Into::into));
    }
    if faults > FAULTS_SHOWN {
        note(format!("skipping {faults} broken openings in all"));
    }
    let lines = book.len();
    book.retain(|opening| is_playable(&opening.game()));
    ensure!(!book.is_empty(), "every game in it is already over");
    if book.len() < lines {
        note(format!(
            "skipping {} of {lines} openings, whose games are already over",
            lines - book.len()
        ));
    }
    Ok(book)
}
