//! Reads shards for the loop, a whole one or nothing of it, and moves their games away afterwards.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result};
use shakmaty::KnownOutcome;

use super::manifest::{self, RunManifest};
use crate::data::{DAMAGED, Shard, native, set_aside};
use crate::learn::game_source::{GameBatch, SourceEvent};
use crate::train::{Episode, ValueMix};
use crate::util::sync::parallel_map;

/// How often the folder is asked whether a shard is finished.
const POLL: Duration = Duration::from_millis(200);
/// The extension of a shard's folder while it is emptied.
const CLOSED: &str = "closed";

/// A shard that has not been trained on.
pub struct OpenShard {
    pub number: u64,
    pub shard: Shard,
    pub value_mix: ValueMix,
}

/// A file's games and its number of draws, or else a line that says why it was set aside.
type FileContents = Result<(Vec<Episode>, u64), String>;

impl OpenShard {
    fn read(&self, threads: usize) -> Result<SourceEvent> {
        let files = self.shard.files()?;
        let read_all = |files: &[PathBuf]| -> Result<Vec<_>> {
            let read = |file: &PathBuf| {
                let contents = self.read_file(file);
                contents.with_context(|| format!("cannot read {}", file.display()))
            };
            files.iter().map(read).collect()
        };
        let mut batch = GameBatch {
            number: self.number,
            games: self.shard.size(),
            ..GameBatch::default()
        };
        let mut damage = Vec::new();
        let per_thread = files.len().div_ceil(threads).max(1);
        for share in parallel_map(files.chunks(per_thread), read_all) {
            for contents in share? {
                match contents {
                    Ok((episodes, draws)) => {
                        batch.episodes.extend(episodes);
                        batch.draws += draws;
                    }
                    Err(cause) => damage.push(cause),
                }
            }
        }
        Ok(match damage.is_empty() {
            true => SourceEvent::Games(batch),
            false => SourceEvent::Damage(damage),
        })
    }

    fn read_file(&self, file: &Path) -> io::Result<FileContents> {
        // A file system's failure is no damage to the file.
        let bytes = fs::read(file)?;
        let mut episodes = Vec::new();
        let mut draws = 0;
        let read = native::Reader::new(&bytes[..]).and_then(|(_, mut games)| {
            games.try_for_each(|game| {
                let game = game?;
                draws += u64::from(game.result == Some(KnownOutcome::Draw));
                episodes.extend(Episode::new(&game, self.value_mix));
                Ok(())
            })
        });
        Ok(match read {
            Ok(()) => Ok((episodes, draws)),
            Err(cause) => Err(set_aside(file, &cause)?),
        })
    }
}

/// Reads the shards that are announced as they finish, until either channel closes. A shard with
/// damage is read again when a player has made up for it.
pub fn read_when_finished(
    announced: Receiver<OpenShard>,
    events: SyncSender<SourceEvent>,
    threads: usize,
) -> Result<()> {
    let mut open: Vec<OpenShard> = Vec::new();
    loop {
        open.extend(announced.try_iter());
        let Some(at) = open.iter().position(|it| it.shard.is_finished()) else {
            match announced.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                shard => open.extend(shard),
            }
            continue;
        };
        let event = open[at].read(threads)?;
        if matches!(event, SourceEvent::Games(_)) {
            open.remove(at);
        }
        if events.send(event).is_err() {
            return Ok(());
        }
    }
}

/// Moves the files of the shards that are no longer open to `games`.
pub fn move_closed(folder: &Path, manifest: &RunManifest, games: &Path) -> io::Result<()> {
    let open = manifest.shards(folder).map(|(_, shard)| shard.folder);
    let open: HashSet<_> = open.collect();
    let list = |folder: &Path| -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(folder)?;
        entries.map(|entry| Ok(entry?.path())).collect()
    };
    for shard in list(&manifest::shards(folder))? {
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
