//! Opens networks for play, and reads a file again only if it has changed.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::Result;

use crate::devices::trials::{self, Tuning};
use crate::devices::{BackendConfig, BackendKind, OpenNetwork, Weights};
use crate::net::Heads;

/// Where the engine gets its networks and devices. Opening may take many seconds.
pub trait Open: Send + Sync {
    fn open(&self, choice: &BackendConfig) -> Result<OpenNetwork>;

    /// Whether [`Open::tune`] is worth calling. It must answer at once.
    fn can_tune(&self, _: &BackendConfig) -> bool {
        false
    }

    /// Tunes the devices that lack a tuning, and returns whether any has gained one. It returns
    /// promptly when `stop` is set, and a later call goes on from there.
    fn tune(&self, _: &BackendConfig, _stop: &AtomicBool) -> Result<bool> {
        Ok(false)
    }
}

/// A file's length and its time of change.
pub type Stamp = (u64, SystemTime);

pub fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    Some((file.len(), file.modified().ok()?))
}

struct Read {
    wanted: (PathBuf, Heads),
    stamp: Option<Stamp>,
    weights: Weights,
}

/// Keeps the last network that it read, which a change of device then reuses.
#[derive(Default)]
pub struct Opener {
    last: Mutex<Option<Read>>,
}

impl Opener {
    pub fn read(&self, path: &Path, heads: Heads) -> Result<Weights> {
        let wanted = (path.to_owned(), heads);
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = stamp(path);
        // A pipe has no stamp, and cannot be read twice.
        let is_current = |it: &&Read| it.wanted == wanted && (stamp.is_none() || stamp == it.stamp);
        if let Some(read) = last.as_ref().filter(is_current) {
            return Ok(read.weights.clone());
        }
        let weights = Weights::read(path, heads)?;
        Ok(last
            .insert(Read {
                wanted,
                stamp,
                weights,
            })
            .weights
            .clone())
    }

    fn weights(&self, choice: &BackendConfig) -> Result<Option<Weights>> {
        let read = |path| self.read(path, choice.heads);
        choice.weights.as_deref().map(read).transpose()
    }
}

impl Open for Opener {
    fn open(&self, choice: &BackendConfig) -> Result<OpenNetwork> {
        choice.open_for_play(self.weights(choice)?.as_ref())
    }

    fn can_tune(&self, choice: &BackendConfig) -> bool {
        // The tuner would not keep to a cap.
        choice.backend != BackendKind::Cpu && choice.duty_percent == 100
    }

    fn tune(&self, choice: &BackendConfig, stop: &AtomicBool) -> Result<bool> {
        // That there is no device has been said before.
        let Ok((devices, weights)) = choice.devices_for_play(self.weights(choice)?.as_ref()) else {
            return Ok(false);
        };
        let mut has_tuned = false;
        for device in devices {
            if trials::wants_tuning(&device, &weights.network) {
                let tuning = Tuning::quick(&device, weights.network.clone(), choice.precision);
                has_tuned |= trials::tune(&tuning, stop, |_| ())?.is_some();
            }
        }
        Ok(has_tuned)
    }
}
