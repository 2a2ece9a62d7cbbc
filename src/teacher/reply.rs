//! Reads what a UCI engine says.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::RangeInclusive;

use shakmaty::uci::UciMove;

/// A mate scores this many centipawns, less [`MATE_PLY`] for each ply that it takes.
const MATE: i32 = 5000;
const MATE_PLY: i32 = 20;
/// Parts the mates from the other scores.
const MAX_CENTIPAWNS: i32 = 4000;
/// Bounds what an engine that never stops talking can make us keep.
const MAX_OPTIONS: usize = 4096;

/// An engine's answer to `uci`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EngineIdentity {
    pub name: Option<String>,
    pub options: Vec<UciOption>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UciOption {
    pub name: String,
    pub range: RangeInclusive<i64>,
}

impl EngineIdentity {
    pub fn option(&self, name: &str) -> Option<&UciOption> {
        self.options
            .iter()
            .find(|option| option.name.eq_ignore_ascii_case(name))
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Uci(EngineIdentity),
    Ready,
    BestMove {
        best: String,
        /// The last first move and score in centipawns of each principal variation.
        lines: Vec<(UciMove, i32)>,
    },
}

/// Gathers lines until they make a [`Reply`].
#[derive(Default)]
pub struct ReplyParser {
    identity: EngineIdentity,
    /// By their `multipv`.
    lines: BTreeMap<u8, (UciMove, i32)>,
}

impl ReplyParser {
    pub fn parse_line(&mut self, line: &str) -> Option<Reply> {
        let mut words = line.trim_start_matches('\u{feff}').split_ascii_whitespace();
        match words.next()? {
            "info" => self.lines.extend(variation(words)),
            "bestmove" => {
                return Some(Reply::BestMove {
                    best: words.next().unwrap_or_default().into(),
                    lines: take(&mut self.lines).into_values().collect(),
                });
            }
            "readyok" => return Some(Reply::Ready),
            "uciok" => return Some(Reply::Uci(take(&mut self.identity))),
            "id" if words.next() == Some("name") => self.identity.name = Some(joined(words)),
            "option" if self.identity.options.len() < MAX_OPTIONS => {
                self.identity.options.push(option(words))
            }
            _ => {}
        }
        None
    }
}

fn joined<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.collect::<Vec<_>>().join(" ")
}

fn option<'a>(mut words: impl Iterator<Item = &'a str> + Clone) -> UciOption {
    let name = joined(words.by_ref().skip(1).take_while(|&word| word != "type"));
    let number = |key| {
        words
            .clone()
            .skip_while(|&word| word != key)
            .nth(1)?
            .parse()
            .ok()
    };
    let range = number("min").unwrap_or(i64::MIN)..=number("max").unwrap_or(i64::MAX);
    UciOption { name, range }
}

/// The number, first move and score of an `info` line, if it has an exact score.
fn variation<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<(u8, (UciMove, i32))> {
    let mut number = 1;
    let mut first = None;
    let mut score = None;
    while let Some(word) = words.next() {
        match word {
            "multipv" => number = words.next()?.parse().ok()?,
            "pv" => first = words.next()?.to_ascii_lowercase().parse().ok(),
            "cp" => {
                let centipawns: i32 = words.next()?.parse().ok()?;
                score = Some(centipawns.clamp(-MAX_CENTIPAWNS, MAX_CENTIPAWNS));
            }
            "mate" => score = Some(mate_score(words.next()?.parse().ok()?)),
            "lowerbound" | "upperbound" => return None,
            "string" => break,
            _ => {}
        }
    }
    Some((number, (first?, score?)))
}

/// `moves` is positive if the side to move mates.
fn mate_score(moves: i16) -> i32 {
    let plies = 2 * i32::from(moves).abs() - i32::from(moves > 0);
    let score = (MATE - MATE_PLY * plies).max(MAX_CENTIPAWNS + MATE_PLY);
    if moves > 0 { score } else { -score }
}
