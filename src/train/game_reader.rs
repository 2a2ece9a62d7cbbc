//! Reads games from files as [`Episode`]s, on several threads.

use std::iter::Flatten;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::{mem, thread};

use anyhow::Result;

use super::player::PlayerFilter;
use super::{DataEvent, Episode, ValueMix};
use crate::data::{Chunks, DataSource, ScanItem};
use crate::util::sync::catch_panic;

/// Readers hand over this many games at a time. One by one, they would spend their time on the channel.
const GAMES_PER_MESSAGE: usize = 64;
/// Messages that may wait between the readers and the replay buffer.
const CHANNEL_CAPACITY: usize = 16;

/// What a reader finds.
pub enum Loaded {
    Game(Episode),
    /// Where data is damaged, and how. Only a file's first fault is told.
    Damage(String),
}

/// What the threads find; an error is a thread's panic. Dropping it ends them.
pub struct GameReader(Flatten<mpsc::IntoIter<Vec<Result<Loaded>>>>);

impl GameReader {
    /// Reads each source once, in about the order given.
    pub fn start(
        sources: Vec<DataSource>,
        value_mix: ValueMix,
        player: Option<&Arc<PlayerFilter>>,
        threads: usize,
    ) -> GameReader {
        let (sender, loaded) = mpsc::sync_channel(CHANNEL_CAPACITY);
        let sources = Arc::new(sources);
        let next = Arc::new(AtomicUsize::new(0));
        for _ in 0..threads.clamp(1, sources.len().max(1)) {
            let (sources, sender, next) = (sources.clone(), sender.clone(), next.clone());
            let player = player.cloned();
            thread::spawn(move || {
                let read = catch_panic(|| {
                    while let Some(source) = sources.get(next.fetch_add(1, Relaxed))
                        && read_source(source, value_mix, player.as_deref(), &sender).is_ok()
                    {
                    }
                    Ok(())
                });
                if let Err(panic) = read {
                    // Nobody need be listening any more.
                    let _ = sender.send(vec![Err(panic)]);
                }
            });
        }
        GameReader(loaded.into_iter().flatten())
    }

    /// Takes games until they have `capacity` positions, or are at their end.
    pub fn take_positions(
        &mut self,
        capacity: u64,
        mut report: impl FnMut(DataEvent) -> Result<()>,
    ) -> Result<Vec<Episode>> {
        let mut games = Vec::new();
        let mut positions = 0;
        while positions < capacity
            && let Some(item) = self.next()
        {
            match item? {
                Loaded::Game(episode) => {
                    positions += games.push_mut(episode).positions() as u64;
                    report(DataEvent::Reading(positions))?;
                }
                Loaded::Damage(cause) => report(DataEvent::Damage(&cause))?,
            }
        }
        Ok(games)
    }
}

impl Iterator for GameReader {
    type Item = Result<Loaded>;

    fn next(&mut self) -> Option<Result<Loaded>> {
        self.0.next()
    }
}

/// Fails only when nobody listens any more.
fn read_source(
    source: &DataSource,
    value_mix: ValueMix,
    player: Option<&PlayerFilter>,
    sender: &SyncSender<Vec<Result<Loaded>>>,
) -> Result<(), ()> {
    let mut message = Vec::new();
    let skipped = source.scan(Chunks::AsGames, |entry| {
        let item = match entry.item {
            ScanItem::Game(game) => match player {
                Some(player) => player.episode(game, entry.tags).map(Loaded::Game),
                None => Episode::new(&game, value_mix).map(Loaded::Game),
            },
            ScanItem::Damage(cause) => Some(Loaded::Damage(format!("{}: {cause}", entry.place))),
            ScanItem::File { .. } | ScanItem::Record { .. } => None,
        };
        message.extend(item.map(Ok));
        if message.len() < GAMES_PER_MESSAGE {
            return Ok(());
        }
        sender.send(mem::take(&mut message)).map_err(drop)
    })?;
    let not_data = |name| Ok(Loaded::Damage(format!("{name}: not training data")));
    message.extend(skipped.into_iter().map(not_data));
    sender.send(message).map_err(drop)
}
