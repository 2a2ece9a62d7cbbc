//! Opens networks for play, and reads each file once.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::eval::choice::{Choice, Opened, Weights};
use crate::net::Heads;

/// Where the engine gets its networks and devices. Opening may take many seconds.
pub trait Open: Send + Sync {
    fn open(&self, choice: &Choice) -> Result<Opened>;
}

/// Keeps the last network that it read, which a change of device then reuses.
#[derive(Default)]
pub struct Opener {
    last: Mutex<Option<((PathBuf, Heads), Weights)>>,
}

impl Opener {
    pub fn read(&self, path: &Path, heads: Heads) -> Result<Weights> {
        let wanted = (path.to_owned(), heads);
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, weights)) = last.as_ref().filter(|(known, _)| *known == wanted) {
            return Ok(weights.clone());
        }
        Ok(last.insert((wanted, Weights::read(path, heads)?)).1.clone())
    }
}

impl Open for Opener {
    fn open(&self, choice: &Choice) -> Result<Opened> {
        let weights = choice
            .weights
            .as_deref()
            .map(|path| self.read(path, choice.heads));
        choice.open_for_play(weights.transpose()?.as_ref())
    }
}
