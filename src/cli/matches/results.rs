//! A table of the games' results with the settings that their players drew, in CSV.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::data::GameRecord;
use crate::selfplay::matches::{MatchConfig, Player, half_points};
use crate::util::setting::Setting;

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
        (self.file.write_all((line + "\n").as_bytes()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
