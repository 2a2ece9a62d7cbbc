//! Writes positions and moves as FEN and UCI have them.

use shakmaty::fen::Fen;
use shakmaty::{CastlingMode, Chess, EnPassantMode, Move, Position};

/// It has an en-passant square only if the capture is legal.
pub fn to_fen(position: &Chess) -> String {
    Fen::from_position(position, EnPassantMode::Legal).to_string()
}

/// The FEN that a game's record needs, unless it is standard chess from the usual start.
pub fn start_fen(start: &Chess) -> Option<String> {
    let fen = |position: &Chess| Fen::from_position(position, EnPassantMode::Always);
    let is_usual = start.castles().mode().is_standard() && fen(start) == fen(&Chess::default());
    (!is_usual).then(|| fen(start).to_string())
}

pub fn uci_moves(moves: impl Iterator<Item = Move>, castling: CastlingMode) -> String {
    let words: Vec<_> = moves.map(|m| m.to_uci(castling).to_string()).collect();
    words.join(" ")
}

pub fn position_command(
    start: &Chess,
    moves: impl Iterator<Item = Move>,
    castling: CastlingMode,
) -> String {
    let start = match to_fen(start) {
        fen if fen == to_fen(&Chess::default()) => "startpos".into(),
        fen => format!("fen {fen}"),
    };
    match uci_moves(moves, castling) {
        moves if moves.is_empty() => format!("position {start}"),
        moves => format!("position {start} moves {moves}"),
    }
}
