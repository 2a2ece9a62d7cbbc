//! Opens networks for play, and reads a file again only if it has changed.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use anyhow::Result;

use crate::devices::{BackendConfig, OpenNetwork, Weights};
use crate::net::Heads;
use crate::util::sync::lock;

/// Where the engine gets its networks and devices. Opening may take many seconds.
pub trait NetworkOpener: Send + Sync {
    fn open(&self, config: &BackendConfig) -> Result<OpenNetwork>;

    /// Whether [`NetworkOpener::tune`] is worth calling. It must answer at once.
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

struct CachedWeights {
    wanted: (PathBuf, Heads),
    stamp: Option<Stamp>,
    weights: Weights,
}

/// Keeps the last network that it read, which a change of device then reuses.
#[derive(Default)]
pub struct FileOpener {
    last: Mutex<Option<CachedWeights>>,
}

impl FileOpener {
    pub fn read(&self, path: &Path, heads: Heads) -> Result<Weights> {
        let wanted = (path.to_owned(), heads);
        let mut last = lock(&self.last);
        let stamp = stamp(path);
        // A pipe has no stamp, and cannot be read twice.
        let is_current =
            |it: &&CachedWeights| it.wanted == wanted && (stamp.is_none() || stamp == it.stamp);
        if let Some(read) = last.as_ref().filter(is_current) {
            return Ok(read.weights.clone());
        }
        let weights = Weights::read(path, heads)?;
        let read = CachedWeights {
            wanted,
            stamp,
            weights,
        };
        Ok(last.insert(read).weights.clone())
    }

    fn weights(&self, config: &BackendConfig) -> Result<Option<Weights>> {
        let read = |path| self.read(path, config.heads);
        config.weights.as_deref().map(read).transpose()
    }
}

impl NetworkOpener for FileOpener {
    fn open(&self, config: &BackendConfig) -> Result<OpenNetwork> {
        config.open_for_play(self.weights(config)?.as_ref())
    }

    fn can_tune(&self, config: &BackendConfig) -> bool {
        config.can_tune()
    }

    fn tune(&self, config: &BackendConfig, stop: &AtomicBool) -> Result<bool> {
        config.tune_for_play(self.weights(config)?.as_ref(), stop)
    }
}
