//! Writes UCI's replies.

use std::cmp::Ordering;
use std::time::Duration;

use shakmaty::{CastlingMode, Move};

use super::parse::BUTTONS;
use crate::backend::Values;
use crate::chess::uci_moves;
use crate::engine::{Guess, Options, SearchInfo, depth_at};
use crate::eval::score::{Scale, per_mille};
use crate::search::{MoveSummary, Summary};
use crate::util::setting::{Kind, Setting};

/// The score of a win that the tablebases promise: above any network's, and yet no mate.
const TABLE_WIN: i32 = 20_000;

/// How moves and scores are written.
#[derive(Clone, Copy)]
pub struct InfoStyle {
    pub castling: CastlingMode,
    show_wdl: bool,
    show_moves_left: bool,
    scale: Scale,
    lines: usize,
    pub move_stats: bool,
    pub live_stats: bool,
}

impl InfoStyle {
    pub fn new(options: &Options, castling: CastlingMode) -> InfoStyle {
        InfoStyle {
            castling,
            show_wdl: options.show_wdl,
            show_moves_left: options.show_moves_left,
            scale: options.scale,
            lines: options.lines,
            move_stats: options.move_stats,
            live_stats: options.move_stats && options.live_stats,
        }
    }
}

/// The answer to `uci`.
pub fn handshake(options: &Options, as_lczero: bool) -> Vec<String> {
    let name = concat!("Ouzel ", env!("CARGO_PKG_VERSION"));
    // lczero's client takes the fourth word for the version, and its server wants v0.10.
    let mut name = if as_lczero {
        format!("lczero v0.10 ({name})")
    } else {
        name.into()
    };
    // Nibbler asks for the statistics of moves only if it finds that word.
    if options.show_hidden {
        name += " (Leela compatible)";
    }
    let listed = options.listed().into_iter();
    [
        format!("id name {name}"),
        "id author the Ouzel developers".into(),
    ]
    .into_iter()
    .chain(listed.map(|setting| option(&setting, options)))
    .chain(BUTTONS.map(|(name, _)| format!("option name {name} type button")))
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
        Kind::Real { .. } | Kind::Path | Kind::Paths | Kind::Text(_) => {
            format!("string default {value}")
        }
    };
    format!("option name {} type {kind}", setting.about.name)
}

/// A line for each of the best moves.
pub fn info(report: &SearchInfo, style: InfoStyle) -> String {
    let Some(summary) = &report.summary else {
        return format!("info time {} nodes 0", report.elapsed.as_millis());
    };
    let ranked = (1..=style.lines).zip(summary.moves.iter().chain(&summary.excluded));
    let lines = ranked.map(|(rank, line)| {
        let rank = (style.lines > 1).then(|| format!(" multipv {rank}"));
        // En Croissant's parser drops all that follows a word it does not know.
        let moves_left = (line.values.m as u32).div_ceil(2);
        let moves_left = style
            .show_moves_left
            .then(|| format!(" movesleft {moves_left}"));
        format!(
            "{}{} pv {}{}",
            figures(summary, line, report.elapsed, style),
            rank.unwrap_or_default(),
            uci_moves(line.pv.iter().copied(), style.castling),
            moves_left.unwrap_or_default()
        )
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn figures(summary: &Summary, line: &MoveSummary, elapsed: Duration, style: InfoStyle) -> String {
    format!(
        "info depth {} seldepth {} time {} nodes {} score {} hashfull {} nps {:.0} tbhits {}",
        depth_at(summary.visits),
        summary.seldepth.max(1),
        elapsed.as_millis(),
        summary.visits,
        score(line, style),
        summary.hashfull,
        summary.new_visits as f64 / elapsed.as_secs_f64().max(1e-3),
        summary.table_hits,
    )
}

fn score(line: &MoveSummary, style: InfoStyle) -> String {
    let score = match (line.mate, line.proven) {
        (Some(moves), _) => format!("mate {moves}"),
        (_, Some(Ordering::Greater)) => format!("cp {TABLE_WIN}"),
        (_, Some(Ordering::Less)) => format!("cp -{TABLE_WIN}"),
        _ => format!("cp {}", style.scale.score(line.values)),
    };
    with_chances(score, line.values, style)
}

/// Referees want a score and a line with every move.
pub fn guess(guess: Guess, style: InfoStyle) -> String {
    let score = match guess.mates {
        true => "mate 1".into(),
        false => format!("cp {}", 100 * guess.pawns),
    };
    let pv = guess.mv.to_uci(style.castling);
    format!("info depth 0 nodes 0 score {score} pv {pv}")
}

pub fn game_over(checkmate: bool, style: InfoStyle) -> String {
    let score = if checkmate { "mate 0" } else { "cp 0" };
    let score = with_chances(score.into(), Values::at_end(checkmate), style);
    format!("info depth 0 score {score}")
}

fn with_chances(score: String, values: Values, style: InfoStyle) -> String {
    if style.show_wdl {
        let [win, draw, loss] = per_mille(values);
        format!("{score} wdl {win} {draw} {loss}")
    } else {
        score
    }
}

pub fn best_move(best: Option<Move>, ponder: Option<Move>, style: InfoStyle) -> String {
    let uci = |m: Move| m.to_uci(style.castling);
    match (best, ponder) {
        (None, _) => "bestmove (none)".into(),
        (Some(best), None) => format!("bestmove {}", uci(best)),
        (Some(best), Some(ponder)) => format!("bestmove {} ponder {}", uci(best), uci(ponder)),
    }
}
