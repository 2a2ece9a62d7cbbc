//! Saves games to a folder from background threads, so that a slow disk does not stall play.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::folder::{Folder, Format};
use super::{GameRecord, Provenance};
use crate::util::sync::lock;

/// The longest that a finished game waits for others to share its file.
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);
/// Games that may wait for a thread before [`Writer::write`] blocks.
const QUEUE: usize = 256;
/// Compressing and syncing a chunk for each game is too slow for one thread beside a large GPU.
const V6_THREADS: usize = 8;

/// Adds games to a folder. Each is in a whole, synced file about two seconds after it is written.
/// Dropping the writer saves the rest too, but only [`Writer::finish`] reports a failure.
pub struct Writer {
    folder: Arc<Folder>,
    /// `None` once closed.
    queue: Option<SyncSender<GameRecord>>,
    threads: Vec<JoinHandle<io::Result<()>>>,
}

impl Writer {
    /// Creates the folder if need be, and fails at once if it cannot be written to.
    pub fn create(path: &Path, format: Format, provenance: Provenance) -> Result<Writer> {
        let failed = || cannot_save(path);
        let folder = Arc::new(Folder::open(path, format, provenance).with_context(failed)?);
        let (queue, games) = mpsc::sync_channel(QUEUE);
        let games = Arc::new(Mutex::new(games));
        let threads = (0..if format == Format::V6 { V6_THREADS } else { 1 }).map(|_| {
            let (folder, games) = (folder.clone(), games.clone());
            thread::Builder::new()
                .name("writer".into())
                .spawn(move || save_all(&folder, &games))
        });
        let threads = threads.collect::<io::Result<_>>().with_context(failed)?;
        Ok(Writer {
            folder,
            queue: Some(queue),
            threads,
        })
    }

    /// A game index past all that this seed had in the folder when it was opened. A run that
    /// numbers its games from here repeats none of them.
    pub fn next_index(&self) -> u64 {
        self.folder.next_index
    }

    /// Queues a game. An error may stem from an earlier game, and closes the writer.
    pub fn write(&mut self, record: GameRecord) -> Result<()> {
        let queued = self
            .queue
            .as_ref()
            .is_some_and(|queue| queue.send(record).is_ok());
        if queued && !self.threads.iter().any(JoinHandle::is_finished) {
            return Ok(());
        }
        self.close()?;
        bail!(
            "{}: an earlier game could not be saved",
            cannot_save(&self.folder.path)
        )
    }

    /// Returns when every game is on the disk.
    pub fn finish(mut self) -> Result<()> {
        self.close()
    }

    fn close(&mut self) -> Result<()> {
        self.queue = None;
        let join = |thread: JoinHandle<_>| {
            thread
                .join()
                .unwrap_or_else(|_| Err(io::Error::other("the writer crashed")))
        };
        let results: Vec<_> = self.threads.drain(..).map(join).collect();
        let saved: io::Result<()> = results.into_iter().collect();
        saved.with_context(|| cannot_save(&self.folder.path))
    }
}

/// The start of an error about a folder of games.
pub fn cannot_save(folder: &Path) -> String {
    format!("cannot save games in {}", folder.display())
}

impl Drop for Writer {
    fn drop(&mut self) {
        // Whoever drops a writer unfinished has an error of their own to report.
        let _ = self.close();
    }
}

/// Makes file after file until the queue closes.
fn save_all(folder: &Folder, queue: &Mutex<Receiver<GameRecord>>) -> io::Result<()> {
    let receive = |deadline: Option<Instant>| {
        let queue = lock(queue);
        match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
            None => Ok(queue.recv()?),
            Some(None) => Err(RecvTimeoutError::Timeout),
            Some(Some(wait)) => queue.recv_timeout(wait),
        }
    };
    let mut bytes = Vec::new();
    let mut highest_index = 0;
    while let Ok(first) = receive(None) {
        let deadline = Instant::now() + FLUSH_INTERVAL;
        let others = std::iter::from_fn(|| receive(Some(deadline)).ok());
        // Where timing decides which games share a file, the names must keep the files in order.
        if folder.format.games_per_file() == 1 {
            highest_index = 0;
        }
        let encoded = [first]
            .into_iter()
            .chain(others)
            .take(folder.format.games_per_file())
            .try_for_each(|record| {
                bytes.extend(folder.format.encode(&record)?);
                highest_index = highest_index.max(record.index);
                Ok::<_, String>(())
            });
        // The games before a bad one are still saved.
        if !bytes.is_empty() {
            folder.publish(&bytes, highest_index)?;
            bytes.clear();
        }
        encoded.map_err(io::Error::other)?;
    }
    Ok(())
}
