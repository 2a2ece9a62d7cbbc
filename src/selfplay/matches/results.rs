//! A match's games as they are saved: in PGN, and as a table of results in CSV.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{MatchConfig, Player, half_points, white_player};
use crate::data::{GameRecord, Provenance};
use crate::util::setting::Setting;

/// With the players' `names`, and the pair and the game as its round.
pub fn to_pgn(record: &GameRecord, names: &[String; 2]) -> String {
    let mut pgn = record.to_pgn(&Provenance::default());
    let white = white_player(record.index);
    for (tag, value) in &mut pgn.tags {
        match tag.as_str() {
            "White" => value.clone_from(&names[white]),
            "Black" => value.clone_from(&names[1 - white]),
            "Round" => *value = format!("{}.{}", record.index / 2 + 1, white + 1),
            _ => {}
        }
    }
    pgn.to_string()
}

/// A line for each game, with the settings that its players drew.
pub struct ResultsFile {
    path: PathBuf,
    file: File,
    varied: Vec<Setting<Player>>,
}

impl ResultsFile {
    /// An existing file would have other columns, so it is neither added to nor replaced.
    pub fn create(path: &Path, settings: &MatchConfig) -> Result<ResultsFile> {
        let varied = settings.varied.iter();
        let mut results = ResultsFile {
            path: path.into(),
            file: File::create_new(path)
                .with_context(|| format!("cannot create {}", path.display()))?,
            varied: varied
                .flat_map(|varied| Player::setting(varied.flag))
                .collect(),
        };
        let mut line = String::from("pair,points");
        for player in ["first", "second"] {
            for setting in &results.varied {
                line += &format!(",{player}:{}", setting.about.flag);
            }
        }
        results.write(line)?;
        Ok(results)
    }

    pub fn add(&mut self, record: &GameRecord, settings: &MatchConfig) -> Result<()> {
        let pair = record.index / 2;
        let points = half_points(record.index, record.result) as f32 / 2.0;
        let mut line = format!("{},{points}", pair + 1);
        for player in settings.players_of(pair) {
            for setting in &self.varied {
                line += &format!(",{}", setting.value(&player));
            }
        }
        self.write(line)
    }

    fn write(&mut self, line: String) -> Result<()> {
        self.file
            .write_all((line + "\n").as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
