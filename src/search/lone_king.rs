//! Values for the endings in which a lone king is sure to be mated, or sure to hold its corner.
//!
//! To a network all these positions look equally won, which leaves the search nothing to steer by.
//! Here the plies left grow with the room that the king has and with its distance from the other.

use shakmaty::{Bitboard, Chess, Color, File, Position, Square, attacks};

use super::SearchParams;
use crate::backend::Values;
use crate::eval::EvalParams;

/// The plies that a rook needs for each square along the side of the king's room, for each step
/// between the kings, and for each step from the king to a corner.
const PLIES: [f32; 3] = [4.0, 1.5, 3.5];

/// The side that can force mate against a lone king without promoting.
#[inline]
pub fn winner(position: &Chess) -> Option<Color> {
    let board = position.board();
    let winner = Color::ALL
        .into_iter()
        .find(|&side| !board.by_color(!side).more_than_one())?;
    let bishops = [Bitboard::LIGHT_SQUARES, Bitboard::DARK_SQUARES].map(|it| board.bishops() & it);
    let kinds = bishops.into_iter().chain([board.knights()]);
    let minors = kinds.filter(|pieces| pieces.any()).count();
    (board.rooks_and_queens().any() || minors > 1).then_some(winner)
}

/// For a search whose root is such an ending. Only the plies left matter there, they are free of
/// noise, and the network's priors are of little use.
pub fn adapt(params: SearchParams) -> SearchParams {
    SearchParams {
        moves_left_slope: 0.04,
        moves_left_max: 0.6,
        moves_left_threshold: 0.0,
        cpuct: 0.5,
        cpuct_variance: 0.0,
        cpuct_fail_low: 0.0,
        cpuct_surprise: 0.0,
        fpu_reduction: 0.0,
        fpu_fail_high: 0.0,
        backup_sharpness: 10.0,
        backup_precision: 0.0,
        own_value_weight: 0.1,
        choice_margin: 0.0,
        choice_prior: 0.0,
        eval: EvalParams {
            policy_temperature: 10.0,
            ..params.eval
        },
        ..params
    }
}

/// For the side to move; `None` in other endings, and while the king can take a piece.
#[inline]
pub fn values(position: &Chess) -> Option<Values> {
    let Some(winner) = winner(position) else {
        let draw = Values {
            q: 0.0,
            d: 1.0,
            m: 1.0,
        };
        return holds_corner(position).then_some(draw);
    };
    let plies = plies_left(position, winner)?;
    let overrun = (position.halfmoves() as f32 + plies - 100.0).max(0.0);
    let certainty = (1.0 - overrun / 40.0).max(0.2);
    let sign = if position.turn() == winner { 1.0 } else { -1.0 };
    Some(Values {
        q: sign * certainty,
        d: 1.0 - certainty,
        m: plies,
    })
}

/// Whether a lone king is at the corner where all enemy pawns would queen, and no piece can drive
/// it out: rook pawns alone, or with bishops of the wrong colour.
#[inline]
fn holds_corner(position: &Chess) -> bool {
    let board = position.board();
    if (board.rooks_and_queens() | board.knights()).any() {
        return false;
    }
    let holds = |defender: Color, file: File| {
        let corner = Square::from_coords(file, defender.backrank());
        let lone = board.by_color(defender).single_square();
        lone.is_some_and(|king| king.distance(corner) <= 1)
            && board.pawns().is_subset(Bitboard::from_file(file))
            && board
                .bishops()
                .into_iter()
                .all(|it| it.is_light() != corner.is_light())
    };
    Color::ALL
        .into_iter()
        .any(|side| holds(side, File::A) || holds(side, File::H))
}

fn plies_left(position: &Chess, winner: Color) -> Option<f32> {
    let board = position.board();
    let (attacker, defender) = (board.king_of(winner)?, board.king_of(!winner)?);
    let army = board.by_color(winner);
    let reach = |square| Some(attacks::attacks(square, board.piece_at(square)?, army));
    let guarded = army
        .into_iter()
        .filter_map(reach)
        .fold(Bitboard::EMPTY, |all, it| all | it);
    if position.turn() != winner && (attacks::king_attacks(defender) & army & !guarded).any() {
        return None;
    }
    let room = room(defender, !guarded & !army).count() as f32;

    let heavy = board.rooks().count() + 2 * board.queens().count();
    // A bishop and a knight can mate only in a corner of the bishop's colour.
    let is_usable = |corner: &Square| {
        heavy > 0
            || board
                .bishops()
                .into_iter()
                .any(|it| it.is_light() == corner.is_light())
    };
    let corners = Bitboard::CORNERS.into_iter().filter(is_usable);
    let from_corner = corners.map(|corner| steps(defender, corner)).min()?;
    let work = PLIES[0] * room.sqrt()
        + PLIES[1] * steps(attacker, defender) as f32
        + PLIES[2] * from_corner as f32;
    Some(4.0 + work * 2.0 / (1 + heavy) as f32)
}

/// Along ranks and files.
fn steps(a: Square, b: Square) -> u32 {
    a.file().distance(b.file()) + a.rank().distance(b.rank())
}

/// The squares that a king can walk to over `free` ones.
fn room(king: Square, free: Bitboard) -> Bitboard {
    let mut room = Bitboard::EMPTY;
    let mut frontier = Bitboard::from(king);
    while let Some(square) = frontier.pop_front() {
        room.add(square);
        frontier |= attacks::king_attacks(square) & free & !room;
    }
    room
}
