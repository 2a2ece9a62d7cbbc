//! Reads games for the trainer, a whole file or nothing of it, and files them away afterwards.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use shakmaty::KnownOutcome;

use super::bulletin::{self, Bulletin};
use crate::data::{DAMAGED, Shard, native, set_aside};
use crate::learn::Shared;
use crate::train::{Episode, ValueMix};

const POLL: Duration = Duration::from_millis(200);
/// The extension of a shard's folder while it is emptied.
const CLOSED: &str = "closed";

#[derive(Default)]
pub struct Reading {
    pub episodes: Vec<Episode>,
    pub draws: u64,
    /// A line for each file that was set aside.
    pub damage: Vec<String>,
}

impl Reading {
    /// Keeps the order of `files`.
    pub fn of(files: &[PathBuf], shared: &Shared) -> Result<Reading> {
        let (value_mix, threads) = (shared.value_mix(), shared.plan.setup.threads);
        let read = |files: &[PathBuf]| {
            let mut reading = Reading::default();
            for file in files {
                (reading.add(file, value_mix))
                    .with_context(|| format!("cannot read {}", file.display()))?;
            }
            anyhow::Ok(reading)
        };
        thread::scope(|scope| {
            let shares = files.chunks(files.len().div_ceil(threads).max(1));
            let threads: Vec<_> = shares.map(|files| scope.spawn(|| read(files))).collect();
            let mut all = Reading::default();
            for thread in threads {
                let share = thread.join().ok().context("a reader crashed")??;
                all.episodes.extend(share.episodes);
                all.draws += share.draws;
                all.damage.extend(share.damage);
            }
            Ok(all)
        })
    }

    fn add(&mut self, file: &Path, value_mix: ValueMix) -> io::Result<()> {
        // A file system's failure is no damage to the file.
        let bytes = fs::read(file)?;
        let before = (self.episodes.len(), self.draws);
        let read = native::Reader::new(&bytes[..]).and_then(|(_, mut games)| {
            games.try_for_each(|game| {
                let game = game?;
                self.draws += u64::from(game.result == Some(KnownOutcome::Draw));
                (self.episodes).extend(Episode::new(&game, value_mix));
                Ok(())
            })
        });
        if let Err(cause) = read {
            self.episodes.truncate(before.0);
            self.draws = before.1;
            self.damage.push(set_aside(file, &cause)?);
        }
        Ok(())
    }
}

/// Reads the shards that are announced as they finish, one ahead of the trainer, until that hangs
/// up. A shard with damage is read again when a player has made up for it.
pub fn read_shards(
    announced: Receiver<(u64, Shard)>,
    readings: SyncSender<(u64, Reading)>,
    shared: &Shared,
) -> Result<()> {
    let mut open = Vec::new();
    loop {
        match announced.try_recv() {
            Ok(shard) => {
                open.push(shard);
                continue;
            }
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Ok(()),
        }
        let Some(at) = open.iter().position(|(_, shard)| shard.is_finished()) else {
            thread::sleep(POLL);
            continue;
        };
        let (number, reading) = (open[at].0, Reading::of(&open[at].1.files()?, shared)?);
        if reading.damage.is_empty() {
            open.remove(at);
        }
        if readings.send((number, reading)).is_err() {
            return Ok(());
        }
    }
}

/// Moves the files of the shards that are no longer open to `games`.
pub fn file_away(folder: &Path, bulletin: &Bulletin, games: &Path) -> io::Result<()> {
    let open = bulletin.shards(folder).map(|(_, shard)| shard.folder);
    let open: HashSet<_> = open.collect();
    let list = |folder: &Path| -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(folder)?;
        entries.map(|entry| Ok(entry?.path())).collect()
    };
    for shard in list(&bulletin::shards(folder))? {
        if open.contains(&shard) || !shard.is_dir() {
            continue;
        }
        // A player on a node that Slurm has given up may still run. It must not find names free.
        let closed = shard.with_extension(CLOSED);
        fs::rename(&shard, &closed)?;
        for file in list(&closed)? {
            let name = file.file_name().unwrap_or_default();
            let extension = file.extension().unwrap_or_default();
            if extension == native::EXTENSION || extension == DAMAGED {
                fs::rename(&file, games.join(name))?;
            }
        }
        // NFS keeps a file that is open somewhere. The next call tries again.
        let _ = fs::remove_dir_all(&closed);
    }
    Ok(())
}
