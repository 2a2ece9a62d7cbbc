//! `ouzel data check`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

use anyhow::ensure;

use super::{Inputs, counted, positions};
use crate::data::{Chunks, Item, Place};

/// Chunks of a fixed size end anywhere in a game. Games may well share so many first positions.
const OPENING_RECORDS: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(Default)]
struct Checker {
    files: u64,
    games: u64,
    positions: u64,
    damaged: u64,
    duplicates: u64,
    /// Where each game was first seen, by its hash.
    seen: HashMap<u64, Place>,
    /// The game whose records are being read, and their number.
    unfinished: Option<(Place, DefaultHasher, usize)>,
    /// Whether the chunk has had another game before that one.
    follows_a_game: bool,
    /// Not yet printed.
    findings: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut checker = Checker::default();
    args.inputs.scan(Chunks::AsRecords, |entry, counter| {
        checker.take(entry.place, entry.item);
        if !checker.findings.is_empty() {
            counter.suspend(|| checker.print_findings())?;
        }
        Ok(())
    })?;
    checker.finish_chunk();
    checker.print_findings()?;

    let Checker {
        files,
        games,
        positions,
        damaged,
        duplicates,
        ..
    } = checker;
    ensure!(files + damaged > 0, "found no training data");
    let totals = [(files, "file"), (games, "game"), (positions, "position")];
    let totals = totals.map(|(count, noun)| counted(count, noun)).join(", ");
    let rate = 100.0 * duplicates as f64 / games.max(1) as f64;
    writeln!(
        io::stdout(),
        "{totals}: {damaged} damaged, {duplicates} repeated ({rate:.1}% of the games)"
    )?;
    ensure!(
        damaged + duplicates == 0,
        "found {}",
        counted(damaged + duplicates, "problem")
    );
    Ok(())
}

impl Checker {
    fn take(&mut self, place: Place, item: Item) {
        self.positions += positions(&item);
        match item {
            Item::File { .. } => {
                self.finish_chunk();
                self.files += 1;
            }
            // Games without moves, such as forfeits, are all alike.
            Item::Game(game) if game.plies.is_empty() => self.games += 1,
            Item::Game(game) => {
                let mut hasher = DefaultHasher::new();
                game.start.hash(&mut hasher);
                game.plies
                    .iter()
                    .for_each(|ply| ply.played.hash(&mut hasher));
                self.add_game(place, &hasher);
            }
            Item::Record {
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
            Item::Damage(cause) => {
                self.damaged += 1;
                self.findings.push(format!("{place}: {cause}"));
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

    fn add_game(&mut self, place: Place, hasher: &DefaultHasher) {
        self.games += 1;
        match self.seen.entry(hasher.finish()) {
            Entry::Vacant(entry) => _ = entry.insert(place),
            Entry::Occupied(first) => {
                self.duplicates += 1;
                self.findings.push(format!(
                    "{place}: a duplicate of the game at {}",
                    first.get()
                ));
            }
        }
    }

    fn print_findings(&mut self) -> io::Result<()> {
        self.findings
            .drain(..)
            .try_for_each(|finding| writeln!(io::stdout(), "{finding}"))
    }
}
