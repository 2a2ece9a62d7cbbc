//! The quickest mates of a lone king by a queen, a rook, two bishops, or a bishop and a knight.
//!
//! Each ending is solved by retrograde analysis when it is first asked about. For each placing of
//! the winner's men, one bitboard stands for all squares of the lone king at once.

use std::sync::OnceLock;

use shakmaty::{Bitboard, Board, Chess, Color, Position, Role, Square, attacks};

/// A piece, and the squares that it can ever stand on.
type Man = (Role, Bitboard);

const KING: Man = (Role::King, Bitboard::FULL);
const KNIGHT: Man = (Role::Knight, Bitboard::FULL);
const DARK_BISHOP: Man = (Role::Bishop, Bitboard::DARK_SQUARES);
const LIGHT_BISHOP: Man = (Role::Bishop, Bitboard::LIGHT_SQUARES);

/// Bishops come last, which leaves whole pages of a table untouched.
const MATERIALS: [&[Man]; 5] = [
    &[KING, (Role::Queen, Bitboard::FULL)],
    &[KING, (Role::Rook, Bitboard::FULL)],
    &[KING, DARK_BISHOP, LIGHT_BISHOP],
    &[KING, KNIGHT, DARK_BISHOP],
    &[KING, KNIGHT, LIGHT_BISHOP],
];

static TABLES: [OnceLock<Vec<u8>>; MATERIALS.len()] = [const { OnceLock::new() }; MATERIALS.len()];

/// Whether `winner` has one of these sets of material against a lone king.
pub fn covers(position: &Chess, winner: Color) -> bool {
    locate(position.board(), winner).is_some()
}

/// The moves that the winner still needs with the lone king to move, whatever the fifty-move
/// count. `None` for a draw and for other endings. The first call for an ending of four men takes
/// about a tenth of a second.
pub fn moves_left(position: &Chess) -> Option<u8> {
    let (material, placing) = locate(position.board(), !position.turn())?;
    let defender = position.board().king_of(position.turn())?;
    let table = TABLES[material].get_or_init(|| solve(MATERIALS[material]));
    table[placing * 64 + usize::from(defender)].checked_sub(1)
}

/// The index of the winner's material, and of its placing: six bits for each man's square.
fn locate(board: &Board, winner: Color) -> Option<(usize, usize)> {
    let own = board.by_color(winner);
    MATERIALS.iter().enumerate().find_map(|(material, men)| {
        if own.count() != men.len() || board.by_color(!winner).more_than_one() {
            return None;
        }
        let placing = men.iter().rev().try_fold(0, |placing, &(role, squares)| {
            let square = (own & board.by_role(role) & squares).single_square()?;
            Some(placing << 6 | usize::from(square))
        });
        Some((material, placing?))
    })
}

pub(super) fn square(placing: usize, man: usize) -> Square {
    Square::new((placing >> (6 * man)) as u32 % 64)
}

fn occupied(men: &[Man], placing: usize) -> Bitboard {
    (0..men.len()).map(|man| square(placing, man)).collect()
}

fn reach(role: Role, from: Square, occupied: Bitboard) -> Bitboard {
    attacks::attacks(from, role.of(Color::White), occupied)
}

/// The squares that are a king's step from one of `squares`.
pub(super) fn around(Bitboard(squares): Bitboard) -> Bitboard {
    const A_FILE: u64 = 0x0101_0101_0101_0101;
    let beside = (squares << 1 & !A_FILE) | (squares & !A_FILE) >> 1;
    let rank = squares | beside;
    Bitboard(beside | rank << 8 | rank >> 8)
}

/// The squares that the lone king may step to, and those on which it stands with neither a
/// capture nor a stalemate to save it.
fn escapes_and_danger(men: &[Man], placing: usize) -> (Bitboard, Bitboard) {
    let material = occupied(men, placing);
    let mut guarded = Bitboard::EMPTY;
    for (man, &(role, squares)) in men.iter().enumerate() {
        if material.count() < men.len() || !squares.contains(square(placing, man)) {
            return Default::default();
        }
        guarded |= reach(role, square(placing, man), material);
    }
    let king = square(placing, 0);
    let safe = !guarded.with(king);
    let legal = !material & !attacks::king_attacks(king);
    (
        safe,
        legal & !around(safe & material) & (around(safe) | guarded),
    )
}

/// The squares on which a lone king that is to move loses against these two.
pub(super) fn lost_to_queen(king: Square, queen: Square) -> Bitboard {
    escapes_and_danger(MATERIALS[0], usize::from(king) | usize::from(queen) << 6).1
}

/// For each placing and each square of the lone king, one more than its [`moves_left`], or 0.
fn solve(men: &[Man]) -> Vec<u8> {
    let placings = 0..1 << (6 * men.len());
    let (mut escapes, mut at_risk): (Vec<_>, Vec<_>) = placings
        .map(|placing| escapes_and_danger(men, placing))
        .unzip();
    let mut table = vec![0; escapes.len() * 64];
    let mut lost = Vec::new();
    for mark in 1..u8::MAX {
        for (placing, at_risk) in at_risk.iter_mut().enumerate() {
            let trapped = *at_risk & !around(escapes[placing]);
            if trapped.any() {
                *at_risk ^= trapped;
                lost.push((placing, trapped));
            }
        }
        if lost.is_empty() {
            break;
        }
        for (placing, trapped) in lost.drain(..) {
            trapped.for_each(|defender| table[placing * 64 + usize::from(defender)] = mark);
            // A king in the way of the winner's move was in check before it, so it was no escape.
            let material = occupied(men, placing);
            for (man, &(role, _)) in men.iter().enumerate() {
                let others = placing & !(63 << (6 * man));
                (reach(role, square(placing, man), material) & !material)
                    .for_each(|from| escapes[others | usize::from(from) << (6 * man)] &= !trapped);
            }
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};
    use shakmaty::{CastlingMode, FromSetup, Setup};

    use super::*;

    /// With the lone king to move, unless the position is illegal.
    fn random_position(men: &[Man], rng: &mut Xoshiro256PlusPlus) -> Option<Chess> {
        let mut setup = Setup::empty();
        setup.turn = Color::from_white(rng.random());
        let material = men.iter().map(|&(role, all)| (role.of(!setup.turn), all));
        for (piece, squares) in material.chain([(setup.turn.king(), Bitboard::FULL)]) {
            let mut free = (squares & !setup.board.occupied()).into_iter();
            let square = free.nth(rng.random_range(0..free.len()))?;
            setup.board.set_piece_at(square, piece);
        }
        Chess::from_setup(setup, CastlingMode::Standard).ok()
    }

    /// From the positions one move of each side later.
    fn by_the_rules(position: &Chess) -> Option<u8> {
        let children = |parent: &Chess| -> Vec<Chess> {
            let moves = parent.legal_moves().into_iter();
            moves.map(|m| parent.clone().play(m).unwrap()).collect()
        };
        let quickest = |flight| children(flight).iter().filter_map(moves_left).min();
        let flights = children(position);
        let delays: Option<Vec<_>> = flights.iter().map(quickest).collect();
        match delays?.into_iter().max() {
            Some(longest) => Some(longest + 1),
            None => position.is_check().then_some(0),
        }
    }

    #[test]
    fn every_distance_follows_from_the_rules_and_the_next_ones() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for men in MATERIALS {
            for position in (0..5000).filter_map(|_| random_position(men, &mut rng)) {
                let board = position.board();
                assert_eq!(moves_left(&position), by_the_rules(&position), "{board}");
            }
        }
    }

    #[test]
    fn the_longest_mates_are_the_published_ones() {
        let longest = |material: usize| {
            let table = TABLES[material].get_or_init(|| solve(MATERIALS[material]));
            table.iter().max().unwrap() - 1
        };
        assert_eq!([0, 1, 2, 3, 4].map(longest), [10, 16, 19, 33, 33]);
    }
}
