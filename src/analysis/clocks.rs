//! The players' clocks, from the commands `[%clk]` and `[%emt]` and the tag `TimeControl`.

use super::parsed_game::ParsedGame;
use crate::chess::pgn::tags::{TimeControl, seconds};

/// In seconds, as far as the file tells.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MoveClock {
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub spent: Option<f64>,
}

/// One for each move of the main line.
pub fn read(parsed: &ParsedGame) -> Vec<MoveClock> {
    let control = match TimeControl::of(&parsed.pgn.tags) {
        Some(TimeControl::Clock { start, increment }) => Some((start, increment)),
        Some(TimeControl::Correspondence) | None => None,
    };
    let increment = control.map_or(0.0, |(_, increment)| increment);
    let mut clocks: Vec<MoveClock> = Vec::new();
    for ply in 0..parsed.game().plies() {
        let notes = parsed.annotations.notes.get(ply + 1);
        let time = |name| command_seconds(&notes?.comments, name);
        let before = match ply.checked_sub(2) {
            Some(previous) => clocks[previous].after,
            None => control.map(|(start, _)| start),
        };
        let rest = |part: Option<f64>| Some(before? + increment - part?).filter(|&it| it >= 0.0);
        clocks.push(MoveClock {
            before,
            after: time("[%clk").or_else(|| rest(time("[%emt")).filter(|_| control.is_some())),
            spent: time("[%emt").or_else(|| rest(time("[%clk"))),
        });
    }
    // A clock that gains time shows an increment, and without the tag its size is unknown.
    let gains = |clock: &MoveClock| clock.before.is_some() && clock.after > clock.before;
    if control.is_none() && clocks.iter().any(gains) {
        for (clock, notes) in clocks.iter_mut().zip(&parsed.annotations.notes[1..]) {
            clock.spent = command_seconds(&notes.comments, "[%emt");
        }
    }
    clocks
}

fn command_seconds(comments: &[String], command: &str) -> Option<f64> {
    let rest = comments.iter().find_map(|it| it.split_once(command))?.1;
    seconds(rest.split_once(']')?.0)
}
