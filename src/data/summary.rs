//! Counts the games, positions and results of training data.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::Serialize;
use shakmaty::{Color, KnownOutcome};

use super::{Chunks, DataFiles, Provenance, ScanItem};

#[derive(Default, Serialize)]
pub struct DataSummary {
    /// For each format.
    pub files: BTreeMap<String, u64>,
    pub games: u64,
    pub positions: u64,
    pub white_wins: u64,
    pub draws: u64,
    pub black_wins: u64,
    pub no_result: u64,
    pub problems: u64,
    pub runs: Vec<Provenance>,
}

impl DataSummary {
    pub fn of(files: &DataFiles) -> anyhow::Result<DataSummary> {
        let mut summary = DataSummary::default();
        files.scan(Chunks::AsRecords, |place, item| {
            summary.positions += item.positions();
            match item {
                ScanItem::File { format, provenance } => {
                    *summary.files.entry(format).or_default() += 1;
                    // A run's files lie together, so the search from the end is short.
                    let is_new =
                        |run: &&Provenance| !summary.runs.iter().rev().any(|known| known == *run);
                    summary.runs.extend(provenance.filter(is_new).cloned());
                }
                ScanItem::Game(game) => summary.add_game(game.result),
                ScanItem::Record {
                    record,
                    begins_game: true,
                } => summary.add_game(Some(record.result())),
                ScanItem::Record { .. } => {}
                ScanItem::Damage(cause) => {
                    summary.problems += 1;
                    files.listener.note(format!("{place}: {cause}"));
                }
            }
            Ok(())
        })?;
        ensure!(!summary.files.is_empty(), "found no training data");
        Ok(summary)
    }

    fn add_game(&mut self, result: Option<KnownOutcome>) {
        self.games += 1;
        *match result.map(KnownOutcome::winner) {
            Some(Some(Color::White)) => &mut self.white_wins,
            Some(Some(Color::Black)) => &mut self.black_wins,
            Some(None) => &mut self.draws,
            None => &mut self.no_result,
        } += 1;
    }
}
