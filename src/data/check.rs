//! Finds damage and duplicate games in training data.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use anyhow::ensure;

use super::{Chunks, DataFiles, DataLocation, ScanItem};

/// Chunks of a fixed size end anywhere in a game. A part with up to this number of records may
/// be only an opening, which games may well share.
const OPENING_RECORDS: usize = 30;

#[derive(Default)]
pub struct DataCheck {
    pub files: u64,
    pub games: u64,
    pub positions: u64,
    pub damaged: u64,
    pub duplicates: u64,
    /// Where each game was first seen, by its hash.
    seen: HashMap<u64, DataLocation>,
    /// The game whose records are being read, and their number.
    unfinished: Option<(DataLocation, DefaultHasher, usize)>,
    /// Whether the chunk has had another game before that one.
    follows_a_game: bool,
    /// Not yet reported.
    problems: Vec<String>,
}

/// Passes each problem to `report` as it is found.
pub fn check(
    files: &DataFiles,
    mut report: impl FnMut(String) -> io::Result<()>,
) -> anyhow::Result<DataCheck> {
    let mut check = DataCheck::default();
    files.scan(Chunks::AsRecords, |place, item| {
        check.take(place, item);
        Ok(check.problems.drain(..).try_for_each(&mut report)?)
    })?;
    check.finish_chunk();
    check.problems.drain(..).try_for_each(report)?;
    ensure!(check.files + check.damaged > 0, "found no training data");
    Ok(check)
}

impl DataCheck {
    fn take(&mut self, place: DataLocation, item: ScanItem) {
        self.positions += item.positions();
        match item {
            ScanItem::File { .. } => {
                self.finish_chunk();
                self.files += 1;
            }
            // Games without moves, such as forfeits, are all alike.
            ScanItem::Game(game) if game.plies.is_empty() => self.games += 1,
            ScanItem::Game(game) => {
                let mut hasher = DefaultHasher::new();
                game.start.hash(&mut hasher);
                game.plies
                    .iter()
                    .for_each(|ply| ply.played.hash(&mut hasher));
                self.add_game(place, &hasher);
            }
            ScanItem::Record {
                record,
                begins_game,
            } => {
                if begins_game {
                    self.finish_records();
                }
                let (_, hasher, records) = self
                    .unfinished
                    .get_or_insert_with(|| (place, DefaultHasher::new(), 0));
                *records += 1;
                hasher.write(record.position_bytes());
            }
            ScanItem::Damage(cause) => {
                self.damaged += 1;
                self.problems.push(format!("{place}: {cause}"));
            }
        }
    }

    fn finish_records(&mut self) {
        if let Some((place, hasher, _)) = self.unfinished.take() {
            self.add_game(place, &hasher);
            self.follows_a_game = true;
        }
    }

    fn finish_chunk(&mut self) {
        let is_cut = |(_, _, records): &mut (_, _, usize)| {
            *records == 1 || self.follows_a_game && *records <= OPENING_RECORDS
        };
        self.games += u64::from(self.unfinished.take_if(is_cut).is_some());
        self.finish_records();
        self.follows_a_game = false;
    }

    fn add_game(&mut self, place: DataLocation, hasher: &DefaultHasher) {
        self.games += 1;
        match self.seen.entry(hasher.finish()) {
            Entry::Vacant(entry) => _ = entry.insert(place),
            Entry::Occupied(first) => {
                self.duplicates += 1;
                self.problems.push(format!(
                    "{place}: a duplicate of the game at {}",
                    first.get()
                ));
            }
        }
    }
}
