//! lczero's console: its board and its texts.

use std::io;

use shakmaty::{CastlingMode, Chess, File, Position, Rank, Square, perft};

use super::output::UciOutput;
use super::parse::{BoardAction, BoardView};
use crate::chess::{Game, parse, pgn, position_command, to_fen};
use crate::search::Summary;

/// The position that lczero's `bench` searches.
pub const BENCH_FEN: &str = "r3kr2/pppb1p1p/P2Pp1pn/1N2P3/5P2/2N1B1b1/1P1Q2B1/R4RK1 w - - 7 24";

pub fn act(
    action: BoardAction,
    game: &mut Game,
    castling: CastlingMode,
    output: &mut UciOutput,
) -> io::Result<()> {
    match action {
        BoardAction::Show(view) => output.line(show(view, game, castling)),
        BoardAction::Undo if game.plies() == 0 => output.line("At first move"),
        BoardAction::Undo => {
            game.truncate(game.plies() - 1);
            output.line("Undone")
        }
        BoardAction::Play(text) => match pgn::read_move(game.position(), &text) {
            Ok(m) => {
                game.push(m);
                output.line(format_args!("usermove {}", m.to_uci(castling)))
            }
            Err(_) => output.line(format_args!("Illegal move: {}", parse::excerpt(&text))),
        },
        BoardAction::Perft(depth) => {
            let mut total = 0;
            for m in game.position().legal_moves() {
                let mut after = game.position().clone();
                after.play_unchecked(m);
                let count = perft(&after, depth - 1);
                total += count;
                output.line(format_args!("{}: {count}", m.to_uci(castling)))?;
            }
            output.line(format_args!("Total: {total}"))
        }
    }
}

fn show(view: BoardView, game: &Game, castling: CastlingMode) -> String {
    match view {
        BoardView::Board => board(game.position()),
        BoardView::Fen => to_fen(game.position()),
        BoardView::Pgn => move_text(game),
        BoardView::Game => position_command(game.start(), game.moves(), castling),
    }
}

fn board(position: &Chess) -> String {
    let rule = format!(" {}+", "+---".repeat(8));
    let mut text = rule.clone();
    for rank in Rank::ALL.into_iter().rev() {
        text.push('\n');
        for file in File::ALL {
            let piece = position.board().piece_at(Square::from_coords(file, rank));
            text += " | ";
            text.push(piece.map_or(' ', |piece| piece.char()));
        }
        text += " |\n";
        text += &rule;
    }
    text
}

/// Numbered moves without tags or a result, each followed by a space.
pub fn move_text(game: &Game) -> String {
    const WIDTH: usize = 76;
    let mut text = String::new();
    let mut line_start = 0;
    for word in pgn::numbered(game.start(), &Vec::from_iter(game.moves())) {
        let word = word + " ";
        if text.len() - line_start + word.len() >= WIDTH {
            text.push('\n');
            line_start = text.len();
        }
        text += &word;
    }
    text
}

/// A line for each move, worst first, then the win rate of the side to move.
pub fn statistics(position: &Chess, summary: &Summary) -> Vec<String> {
    let win_rate = |q: f32| 50.0 * (q + 1.0);
    let lines = summary.moves.iter().rev().map(|line| {
        let pv = pgn::sans(position, &line.pv);
        format!(
            "{:>5} -> {:7}   (V: {:5.2}%) (N: {:5.2}%) PV: {}",
            pv[0],
            line.visits,
            win_rate(line.values.q),
            100.0 * line.prior,
            pv.join(" ")
        )
    });
    let side = position.turn().fold_wb("White", "Black");
    let last = format!("stm {side} winrate {:.2}%", win_rate(summary.values.q));
    lines.chain([last]).collect()
}
