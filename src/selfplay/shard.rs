//! Plays the games that a shard lacks.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Manifest, SelfPlayConfig, SelfPlayEvent, SelfPlayStats, play, provenance};
use crate::data::{Format, GameRecord, Provenance, ShardWriter, cannot_save};
use crate::devices::OpenNetwork;

/// Files follow each other after an eighth of the time so far, within these bounds: a short task
/// loses little to a kill, and a thousand long ones do not flood the file system.
const SAVING_INTERVALS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];
/// Games that may wait while a file is written.
const BACKLOG: usize = 4096;
const POLL: Duration = Duration::from_millis(20);

/// One process's work on a shard.
pub struct ShardRun<'a> {
    pub opened: &'a OpenNetwork,
    /// Which games are played is up to the shard.
    pub config: &'a SelfPlayConfig,
    /// For the record in each file.
    pub flags: Manifest,
    pub format: Format,
    pub stop: &'a AtomicBool,
}

impl ShardRun<'_> {
    /// Returns when the shard is finished, by whomever, or `stop` is set, with every game saved.
    pub fn play(
        &self,
        writer: &mut ShardWriter,
        mut on_progress: impl FnMut(&SelfPlayStats),
    ) -> Result<SelfPlayStats> {
        let (gaps, rest) = writer.missing();
        let config = SelfPlayConfig {
            games: gaps.len() as u64 + (rest.end - rest.start),
            first_game: rest.start,
            gaps: gaps.into(),
            ..self.config.clone()
        };
        let evaluator = config.evaluator(self.opened)?;
        let provenance = &provenance(self.opened, config.seed, self.flags.clone());
        let folder = writer.shard().folder.clone();
        let is_over = &AtomicBool::new(false);
        let (played, saved) = thread::scope(|scope| {
            let (sender, games) = mpsc::sync_channel(BACKLOG);
            let saver = scope.spawn(move || self.save_all(writer, games, provenance, is_over));
            let played = play(&evaluator, &config, is_over, move |event| {
                match event {
                    SelfPlayEvent::Game(record) => sender.send(record)?,
                    SelfPlayEvent::Progress(statistics) => on_progress(&statistics),
                    SelfPlayEvent::Move { .. } => {}
                }
                Ok(())
            });
            (played, saver.join())
        });
        let saved = saved.unwrap_or_else(|_| Err(io::Error::other("the writer crashed")));
        saved.with_context(|| cannot_save(&folder))?;
        played
    }

    fn save_all(
        &self,
        writer: &mut ShardWriter,
        games: Receiver<GameRecord>,
        provenance: &Provenance,
        is_over: &AtomicBool,
    ) -> io::Result<()> {
        let [shortest, longest] = SAVING_INTERVALS;
        let format = self.format.for_network(self.opened.network.format);
        let start = Instant::now();
        let mut due = start + shortest;
        loop {
            match games.recv_timeout(POLL) {
                Ok(record) => writer.hold(&record, format)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return writer.save(provenance),
            }
            // Slurm's kill may come before the batches in flight are back.
            let is_stopping = self.stop.load(Relaxed) && !is_over.swap(true, Relaxed);
            if is_stopping || Instant::now() >= due {
                writer.save(provenance)?;
                is_over.fetch_or(writer.is_finished(), Relaxed);
                due = Instant::now() + (start.elapsed() / 8).clamp(shortest, longest);
            }
        }
    }
}
