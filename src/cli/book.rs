//! The file that `--openings` names.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::note;
use crate::chess::parse::Castling;
use crate::chess::{self, Found, Opening};
use crate::selfplay::is_playable;
use crate::unpack::Origin;

const FAULTS_SHOWN: usize = 10;

/// The openings whose games are not over; none without a path.
pub fn read(path: Option<&Path>) -> Result<Arc<[Opening]>> {
    let Some(path) = path else {
        return Ok(Arc::default());
    };
    let book = read_playable(path);
    Ok(book
        .with_context(|| format!("cannot read openings from {}", path.display()))?
        .into())
}

fn read_playable(path: &Path) -> Result<Vec<Opening>> {
    let (mut first_fault, mut faults) = (None, 0);
    let (name, origin) = (path.display().to_string(), Origin::File(File::open(path)?));
    let (mut book, mut file) = (Vec::new(), String::new());
    chess::read_file(&name, origin, None, |found| {
        match found {
            Found::File(name) => file = name,
            Found::Skipped(name) => note(format_args!("skipping {name}: not PGN or EPD")),
            Found::Entry(entry) => match entry.game(Castling::Detect) {
                Some(Ok((_, pgn))) => book.push(Opening::new(&pgn.game)),
                Some(Err(fault)) => {
                    faults += 1;
                    if faults <= FAULTS_SHOWN {
                        note(format_args!("skipping {file}, {fault}"));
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
        note(format_args!("skipping {faults} broken openings in all"));
    }
    let lines = book.len();
    book.retain(|opening| is_playable(&opening.game()));
    ensure!(!book.is_empty(), "every game in it is already over");
    if book.len() < lines {
        note(format_args!(
            "skipping {} of {lines} openings, whose games are already over",
            lines - book.len()
        ));
    }
    Ok(book)
}
