//! What a game's tags say: who played, and on what clock.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use shakmaty::ByColor;

/// The value of the tag of this `name`, in any case.
pub fn find<'a>(tags: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let tag = tags
        .iter()
        .find(|(other, _)| other.eq_ignore_ascii_case(name));
    tag.map(|(_, value)| value.as_str())
}

pub fn players(tags: &[(String, String)]) -> ByColor<Option<&str>> {
    ByColor::new_with(|side| find(tags, side.fold_wb("White", "Black")))
}

/// What is left of a player's name without its case, its order and its punctuation.
pub type NameWords = BTreeSet<String>;

pub fn name_words(name: &str) -> NameWords {
    let words = name.split([' ', ',', '.']).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// For a message: the five names that have the most games, each with that number.
pub fn commonest<'a>(players: impl Iterator<Item = &'a (String, u64)>) -> String {
    let mut players: Vec<_> = players.collect();
    players.sort_by_key(|&(_, games)| Reverse(games));
    let shown = players.iter().take(5);
    let shown: Vec<_> = shown
        .map(|(name, games)| format!("{name:?} ({games})"))
        .collect();
    shown.join(", ")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeControl {
    /// In seconds, for the first period.
    Clock { start: f64, increment: f64 },
    /// Days for each move, or no clock at all.
    Correspondence,
}

impl TimeControl {
    /// From the tag `TimeControl`, such as `180+2` or `40/5400+30:1800`.
    pub fn of(tags: &[(String, String)]) -> Option<TimeControl> {
        let period = find(tags, "TimeControl")?.trim().split(':').next()?;
        if period == "-" || period.starts_with("1/") {
            return Some(TimeControl::Correspondence);
        }
        let times = period.rsplit('/').next()?;
        let (start, increment) = times.split_once('+').unwrap_or((times, "0"));
        Some(TimeControl::Clock {
            start: seconds(start)?,
            increment: seconds(increment)?,
        })
    }
}

/// Reads a time such as `1:02:03.4`, `2:03` or `3.4`.
pub fn seconds(text: &str) -> Option<f64> {
    let add = |total: f64, part: &str| Some(60.0 * total + part.trim().parse::<f64>().ok()?);
    let total = text.split(':').try_fold(0.0, add)?;
    (total.is_finite() && total >= 0.0).then_some(total)
}
