//! The file that `--openings` names.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::note;
use crate::chess::{Opening, read_openings};
use crate::selfplay::is_playable;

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
    let mut book = read_openings(File::open(path)?, path, |fault| {
        faults += 1;
        if faults <= FAULTS_SHOWN {
            note(format_args!("skipping {}, {fault}", path.display()));
        }
        first_fault.get_or_insert(fault);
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
