//! The distance to conversion with a queen against a rook, which few networks win by themselves.
//!
//! The ending is solved by retrograde analysis when it is first asked about. For each placing of
//! the rook, the queen and her king, one bitboard stands for all squares of the defending king.

use std::sync::OnceLock;

use shakmaty::attacks::{between, king_attacks, queen_attacks, rook_attacks};
use shakmaty::{Bitboard, Chess, Color, Position, Square};

use super::basic_mates::{around, lost_to_queen, square};

const PLACINGS: usize = 1 << 18;

static TABLE: OnceLock<Vec<u8>> = OnceLock::new();

#[derive(Clone, Copy)]
struct Placing {
    rook: Square,
    queen: Square,
    king: Square,
}

impl Placing {
    fn of(position: &Chess, winner: Color) -> Option<Placing> {
        let board = Some(position.board()).filter(|board| board.occupied().count() == 4)?;
        Some(Placing {
            rook: board.by_piece((!winner).rook()).single_square()?,
            queen: board.by_piece(winner.queen()).single_square()?,
            king: board
                .king_of(winner)
                .filter(|_| !position.castles().any())?,
        })
    }

    fn at(index: usize) -> Placing {
        let [rook, queen, king] = [0, 1, 2].map(|man| square(index, man));
        Placing { rook, queen, king }
    }

    fn index(self) -> usize {
        usize::from(self.rook) | usize::from(self.queen) << 6 | usize::from(self.king) << 12
    }

    fn occupied(self) -> Bitboard {
        Bitboard::from(self.rook).with(self.queen).with(self.king)
    }

    fn checks(self) -> Bitboard {
        queen_attacks(self.queen, self.occupied())
    }

    /// Where the defending king may stand.
    fn free(self) -> Bitboard {
        match self.occupied().count() {
            3 => !self.occupied() & !king_attacks(self.king),
            _ => Bitboard::EMPTY,
        }
    }

    /// Where it may stand with its side to move: the other king must not be in check.
    fn free_to_defend(self) -> Bitboard {
        match rook_attacks(self.rook, self.occupied()).contains(self.king) {
            true => self.free() & between(self.rook, self.king),
            false => self.free(),
        }
    }

    /// Where it stands if its side can take the queen or move to one of the `escapes`.
    fn defended(self, escapes: &[Bitboard]) -> Bitboard {
        let loose_queen = Bitboard::from(self.queen) & !king_attacks(self.king);
        let mut defended = around(escapes[self.index()] | loose_queen);
        for rook in rook_attacks(self.rook, self.occupied()) {
            let after = match rook == self.queen {
                true => Bitboard::FULL,
                false => escapes[Placing { rook, ..self }.index()],
            };
            defended |= after & !between(self.rook, rook);
        }
        defended
    }

    /// Where it stands if the attacker wins by taking the rook.
    fn loses_rook(self) -> Bitboard {
        let mut lost = Bitboard::EMPTY;
        if self.checks().contains(self.rook) {
            lost |= lost_to_queen(self.king, self.rook);
        }
        if king_attacks(self.king).contains(self.rook) {
            lost |= lost_to_queen(self.rook, self.queen);
        }
        lost
    }
}

/// Whether `winner` has the queen in this ending.
pub fn covers(position: &Chess, winner: Color) -> bool {
    Placing::of(position, winner).is_some()
}

/// With the rook's side to move, the moves that the other needs to mate or to win the rook,
/// whatever the fifty-move count. `None` if it cannot, and for other endings.
pub fn moves_left(position: &Chess) -> Option<u8> {
    let placing = Placing::of(position, !position.turn())?;
    let defender = position.board().king_of(position.turn())?;
    TABLE.get_or_init(solve)[placing.index() * 64 + usize::from(defender)].checked_sub(1)
}

/// For each placing and each square of the defending king, one more than its [`moves_left`], or 0.
fn solve() -> Vec<u8> {
    let placings = || (0..PLACINGS).map(Placing::at);
    // The positions with the attacker to move that are legal, and not yet known to be won.
    let mut escapes: Vec<_> = placings().map(|it| it.free() & !it.checks()).collect();
    let not_stalemated = |it: Placing| it.free_to_defend() & (it.checks() | it.defended(&escapes));
    let mut at_risk: Vec<_> = placings().map(not_stalemated).collect();
    let mut table = vec![0; PLACINGS * 64];
    let mut lost = Vec::new();
    for mark in 1..u8::MAX {
        for (placing, at_risk) in placings().zip(&mut at_risk).filter(|(_, it)| it.any()) {
            let trapped = *at_risk & !placing.defended(&escapes);
            if trapped.any() {
                *at_risk ^= trapped;
                lost.push((placing, trapped));
            }
        }
        if lost.is_empty() {
            break;
        }
        if mark == 1 {
            placings().for_each(|it| escapes[it.index()] &= !it.loses_rook());
        }
        for (placing, trapped) in lost.drain(..) {
            trapped.for_each(|at| table[placing.index() * 64 + usize::from(at)] = mark);
            // A king in the way of the queen's move was in check before it, so it was no escape.
            let empty = !placing.occupied();
            for queen in placing.checks() & empty {
                escapes[Placing { queen, ..placing }.index()] &= !trapped;
            }
            for king in king_attacks(placing.king) & empty {
                escapes[Placing { king, ..placing }.index()] &= !trapped;
            }
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_win_is_the_published_one() {
        assert_eq!(TABLE.get_or_init(solve).iter().max().unwrap() - 1, 31);
    }
}
