//! Writes UCI's replies.

use std::fmt::Write;

use shakmaty::{CastlingMode, Move};

use crate::backend::Values;
use crate::engine::{Options, Report, depth_at};
use crate::setting::{Kind, Setting, Settings};

/// How moves and scores are written.
#[derive(Clone, Copy)]
pub struct Style {
    pub castling: CastlingMode,
    pub show_wdl: bool,
}

/// The answer to `uci`.
pub fn handshake(options: &Options, as_lczero: bool) -> Vec<String> {
    let name = concat!("Ouzel ", env!("CARGO_PKG_VERSION"));
    // lczero's client takes the fourth word for the version, and its server wants v0.10.
    let name = if as_lczero {
        format!("lczero v0.10 ({name})")
    } else {
        name.into()
    };
    let listed = Options::settings()
        .into_iter()
        .filter(|setting| !setting.about.hidden && !setting.about.name.is_empty());
    [
        format!("id name {name}"),
        "id author the Ouzel developers".into(),
    ]
    .into_iter()
    .chain(listed.map(|setting| option(&setting, options)))
    .chain(["uciok".into()])
    .collect()
}

/// The current value passes for the default, since GUIs send defaults back and would undo a flag.
fn option(setting: &Setting<Options>, options: &Options) -> String {
    let value = setting.value(options).replace(char::is_control, " ");
    let value = if value.is_empty() { "<empty>" } else { &value };
    let kind = match &setting.about.kind {
        Kind::Switch => format!("check default {value}"),
        Kind::Integer { min, max } => format!("spin default {value} min {min} max {max}"),
        Kind::Choice(words) => format!("combo default {value} var {}", words.join(" var ")),
        Kind::Real { .. } | Kind::Text(_) => format!("string default {value}"),
    };
    format!("option name {} type {kind}", setting.about.name)
}

/// About 100 where a win is as likely as a draw, and over 10,000 at a certain win.
fn centipawns(q: f32) -> i32 {
    (90.0 * (1.563_754_189_7 * f64::from(q.clamp(-1.0, 1.0))).tan()).round() as i32
}

/// The chances of a win, a draw and a loss, which sum to 1,000.
fn per_mille(Values { q, d, .. }: Values) -> [i32; 3] {
    let share = |q: f32| (500.0 * (1.0 + q - d)).round().clamp(0.0, 1000.0) as i32;
    let win = share(q);
    let loss = share(-q).min(1000 - win);
    [win, 1000 - win - loss, loss]
}

pub fn info(report: &Report, style: Style) -> String {
    let time = report.elapsed.as_millis();
    let Some(summary) = &report.summary else {
        return format!("info time {time} nodes 0");
    };
    let best = &summary.moves[0];
    let mut line = format!(
        "info depth {} seldepth {} time {time} nodes {} score ",
        depth_at(summary.visits),
        summary.seldepth.max(1),
        summary.visits
    );
    let (score, chances) = match best.mate {
        Some(moves @ 1..) => (format!("mate {moves}"), [1000, 0, 0]),
        Some(moves) => (format!("mate {moves}"), [0, 0, 1000]),
        None => (
            format!("cp {}", centipawns(best.values.q)),
            per_mille(best.values),
        ),
    };
    line += &with_chances(score, chances, style);
    let rate = summary.new_visits as f64 / report.elapsed.as_secs_f64().max(1e-3);
    let pv = moves(best.pv.iter().copied(), style.castling);
    write!(line, " hashfull {} nps {rate:.0} pv {pv}", summary.hashfull).expect("a string grows");
    line
}

pub fn game_over(checkmate: bool, style: Style) -> String {
    let (score, chances) = if checkmate {
        ("mate 0", [0, 0, 1000])
    } else {
        ("cp 0", [0, 1000, 0])
    };
    format!(
        "info depth 0 score {}",
        with_chances(score.into(), chances, style)
    )
}

fn with_chances(score: String, [win, draw, loss]: [i32; 3], style: Style) -> String {
    if style.show_wdl {
        format!("{score} wdl {win} {draw} {loss}")
    } else {
        score
    }
}

pub fn best_move(best: Option<Move>, ponder: Option<Move>, style: Style) -> String {
    let uci = |m: Move| m.to_uci(style.castling);
    match (best, ponder) {
        (None, _) => "bestmove (none)".into(),
        (Some(best), None) => format!("bestmove {}", uci(best)),
        (Some(best), Some(ponder)) => format!("bestmove {} ponder {}", uci(best), uci(ponder)),
    }
}

pub fn moves(moves: impl Iterator<Item = Move>, castling: CastlingMode) -> String {
    let words: Vec<_> = moves.map(|m| m.to_uci(castling).to_string()).collect();
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_symmetric_and_bounded() {
        assert_eq!(
            [0.0, 0.5, -0.5, 1.0, 1.5].map(centipawns),
            [0, 89, -89, 12780, 12780]
        );
    }

    #[test]
    fn chances_are_never_negative_and_sum_to_a_thousand() {
        let chances = |q, d| per_mille(Values { q, d, m: 0.0 });
        assert_eq!(chances(0.803, 0.121), [841, 121, 38]);
        for step in -1000..=1000 {
            let all = chances(step as f32 / 1000.0, 0.0);
            assert!(all.iter().sum::<i32>() == 1000 && all.iter().all(|&share| share >= 0));
        }
    }
}
