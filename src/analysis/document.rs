//! The output in each format, which is written entry by entry.

use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::input::Content;
use super::json::{BrokenJson, GameJson};
use super::player::{self, PlayerSummary};
use super::review::GameReview;
use super::suite::{self, SuiteScore};
use super::{Budget, InputEntry, ReviewConfig, page, pgn, puzzles};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    /// The games with evaluations, marks and better lines
    Pgn,
    /// Everything that was found, as one object
    Json,
    /// One page that needs no other file
    Html,
    /// The mistakes and blunders as puzzles in PGN
    Puzzles,
    /// A row for each position of a list, and the suite's score.
    #[value(skip)]
    Table,
}

impl OutputFormat {
    pub(super) fn of_file(path: &Path) -> Option<OutputFormat> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "pgn" => Some(OutputFormat::Pgn),
            "json" => Some(OutputFormat::Json),
            "html" | "htm" => Some(OutputFormat::Html),
            _ => None,
        }
    }

    fn has_json(self) -> bool {
        matches!(self, OutputFormat::Json | OutputFormat::Html)
    }

    fn to_json(self, value: &impl Serialize) -> io::Result<String> {
        let text = serde_json::to_string(value)?;
        Ok(if self == OutputFormat::Html {
            page::escape(&text)
        } else {
            text
        })
    }
}

/// What a document is made with, beside its games.
pub struct DocumentInfo<'a> {
    pub format: OutputFormat,
    pub config: &'a ReviewConfig,
    pub network: &'a str,
    pub human_network: Option<String>,
    pub player: Option<&'a str>,
}

/// One entry's part of a document.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fragment {
    text: String,
    score: SuiteScore,
    player: Option<PlayerSummary>,
}

impl Fragment {
    pub fn new(
        info: &DocumentInfo,
        entry: &InputEntry,
        review: Option<&GameReview>,
    ) -> io::Result<Fragment> {
        let Some((parsed, review)) = entry.parsed().zip(review) else {
            return Ok(Fragment {
                text: unanalysed_text(info.format, entry)?,
                score: SuiteScore::default(),
                player: None,
            });
        };
        let side = info
            .player
            .and_then(|name| player::side(name, entry.tags()));
        let line = entry.first_line;
        let last = review.last_position();
        let text = match info.format {
            OutputFormat::Pgn => pgn::annotate(parsed, review, info.config.multipv),
            OutputFormat::Puzzles => puzzles::all(parsed, review, side),
            OutputFormat::Table => suite::row(line, parsed, last, info.config.multipv),
            format => format.to_json(&GameJson::new(line, parsed, review, side, info.config))?,
        };
        let score = parsed.test.as_ref().map(|test| SuiteScore::new(test, last));
        Ok(Fragment {
            text,
            score: score.unwrap_or_default(),
            player: side.map(|side| PlayerSummary::of_game(parsed, review, side)),
        })
    }
}

fn unanalysed_text(format: OutputFormat, entry: &InputEntry) -> io::Result<String> {
    Ok(match (&entry.content, format) {
        (_, OutputFormat::Pgn) if entry.is_pgn => format!("{}\n\n", entry.text.trim()),
        // It must not read as moves among the games.
        (_, OutputFormat::Pgn) => format!("% {}\n\n", entry.text),
        (Content::Broken(fault, _), OutputFormat::Table) => {
            format!("{:>6}  {}\n", fault.line, fault.cause)
        }
        (Content::Broken(fault, tags), OutputFormat::Json | OutputFormat::Html) => {
            format.to_json(&BrokenJson::new(fault, tags, &entry.text))?
        }
        _ => String::new(),
    })
}

/// What the fragments of a document add up to.
#[derive(Default)]
pub struct Totals {
    pub score: SuiteScore,
    pub player: Option<PlayerSummary>,
}

pub struct Document<W> {
    out: W,
    format: OutputFormat,
    /// Those written so far, broken ones included.
    games: usize,
    totals: Totals,
}

impl<W: Write> Document<W> {
    pub fn begin(mut out: W, info: &DocumentInfo) -> io::Result<Document<W>> {
        let format = info.format;
        if format == OutputFormat::Html {
            page::write_start(&mut out)?;
        }
        if format.has_json() {
            write!(out, r#"{{"network":{}"#, format.to_json(&info.network)?)?;
            if let Some(name) = &info.human_network {
                write!(out, r#","human":{}"#, format.to_json(name)?)?;
            }
            match info.config.budget {
                Budget::Visits(visits) => write!(out, r#","nodes":{visits}"#)?,
                Budget::Time(time) => write!(out, r#","movetime":{}"#, time.as_millis())?,
            }
            write!(out, r#","games":["#)?;
        }
        Ok(Document {
            out,
            format,
            games: 0,
            totals: Totals::default(),
        })
    }

    pub fn add(&mut self, fragment: &Fragment) -> io::Result<()> {
        if !fragment.text.is_empty() || fragment.player.is_some() {
            if self.format.has_json() {
                writeln!(self.out, "{}", if self.games == 0 { "" } else { "," })?;
            }
            self.games += 1;
        }
        self.totals.score += fragment.score;
        if let Some(game) = &fragment.player {
            self.totals
                .player
                .get_or_insert_default()
                .add(self.games, game);
        }
        self.out.write_all(fragment.text.as_bytes())?;
        self.out.flush()
    }

    pub fn end(mut self) -> io::Result<Totals> {
        let Totals { score, player } = &self.totals;
        if self.format.has_json() {
            let suite = self.format.to_json(&(!score.is_empty()).then_some(score))?;
            write!(self.out, "\n],\"suite\":{suite}")?;
            if let Some(player) = player {
                write!(self.out, ",\n\"player\":{}", self.format.to_json(player)?)?;
            }
            writeln!(self.out, "}}")?;
        }
        match self.format {
            OutputFormat::Html => page::write_end(&mut self.out)?,
            OutputFormat::Table => write!(self.out, "{score}")?,
            OutputFormat::Pgn | OutputFormat::Json | OutputFormat::Puzzles => {}
        }
        self.out.flush()?;
        Ok(self.totals)
    }
}
