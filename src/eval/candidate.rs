//! A legal move and its prior in three bytes. These make up most of the tree and of the cache.

use bytemuck::{Pod, Zeroable};
use shakmaty::{Bitboard, Board, Chess, Move, Position, Rank, Role, Square};

use crate::chess::PackedMove;

const MOVE_BITS: u32 = 12;
/// A prior is a float with four bits of exponent and eight of mantissa, so it errs by 0.2% at most.
const DROPPED_BITS: u32 = 15;
const SMALLEST_PRIOR: f32 = 1.0 / 32768.0;

/// The low twelve bits are the move's two squares, and the high twelve the prior. Castling is king
/// takes rook. A promotion's rank follows from its pawn, so the new role stands in its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Candidate([u8; 3]);

impl Candidate {
    /// Above every [`Candidate::move_code`].
    pub const CODES: usize = 1 << MOVE_BITS;

    /// A move's code, to be completed by [`Candidate::sort_key`].
    #[inline(always)]
    pub(super) fn code(m: PackedMove) -> u32 {
        let squares = u32::from(m.squares());
        match u32::from(m.promotion_number()) {
            0 => squares,
            role => squares & 0o7707 | role << 3,
        }
    }

    /// A number that differs between moves and grows with the prior.
    #[inline]
    pub(super) fn sort_key(code: u32, prior: f32) -> u32 {
        let prior = if prior > SMALLEST_PRIOR {
            prior
        } else {
            SMALLEST_PRIOR
        };
        let rounded = prior.to_bits() - SMALLEST_PRIOR.to_bits() + (1 << (DROPPED_BITS - 1));
        rounded >> DROPPED_BITS << MOVE_BITS | code
    }

    #[inline]
    pub(super) fn from_sort_key(key: u32) -> Candidate {
        let [low, middle, high, _] = key.to_le_bytes();
        Candidate([low, middle, high])
    }

    #[inline]
    fn bits(self) -> u32 {
        let [low, middle, high] = self.0;
        u32::from_le_bytes([low, middle, high, 0])
    }

    #[inline]
    pub fn prior(self) -> f32 {
        f32::from_bits((self.bits() >> MOVE_BITS << DROPPED_BITS) + SMALLEST_PRIOR.to_bits())
    }

    /// A number that tells the moves of one position apart, and is the same in other positions.
    #[inline]
    pub fn move_code(self) -> usize {
        self.bits() as usize % Self::CODES
    }

    pub fn with_prior(self, prior: f32) -> Candidate {
        Candidate::from_sort_key(Candidate::sort_key(self.move_code() as u32, prior))
    }

    /// The move, given the position that it is a candidate in.
    #[inline(always)]
    pub fn to_move(self, position: &Chess) -> Move {
        let from = Square::new(self.bits() >> 6 & 63);
        let mut to = Square::new(self.bits() & 63);
        let (board, us) = (position.board(), position.turn());
        let role = role_at(board, from).expect("a candidate moves a piece");
        let mut promotion = None;
        if role == Role::Pawn {
            if from.rank() == us.relative_rank(Rank::Seventh) {
                promotion = Role::try_from(u32::from(to.rank())).ok();
                to = Square::from_coords(to.file(), (!us).backrank());
            } else if from.file() != to.file() && !board.occupied().contains(to) {
                return Move::EnPassant { from, to };
            }
        } else if position.us().contains(to) {
            return Move::Castle {
                king: from,
                rook: to,
            };
        }
        Move::Normal {
            role,
            from,
            capture: role_at(board, to),
            to,
            promotion,
        }
    }
}

/// As [`Board::role_at`], but without its branches, which a search cannot predict.
#[inline]
fn role_at(board: &Board, square: Square) -> Option<Role> {
    use Role::{Bishop, King, Knight, Pawn, Queen, Rook};
    const ROLES: [Option<Role>; 8] = [
        None,
        Some(Pawn),
        Some(Knight),
        Some(Bishop),
        Some(Rook),
        Some(Queen),
        Some(King),
        None,
    ];
    let bit = |pieces: Bitboard| usize::from(pieces.contains(square));
    let ones = bit(board.pawns() | board.bishops() | board.queens());
    let twos = bit(board.knights() | board.bishops() | board.kings());
    let fours = bit(board.rooks() | board.queens() | board.kings());
    ROLES[ones | twos << 1 | fours << 2]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::{Castling, fen};
    use crate::chess::sample_games;

    #[test]
    fn every_kind_of_move_survives_packing() {
        let special = [
            "r3k2r/1P4P1/8/3pP3/8/8/1p4p1/R3K2R w KQkq d6 0 1",
            "r3k2r/1P4P1/8/8/3pP3/8/1p4p1/R3K2R b KQkq e3 0 1",
            "4k3/8/8/8/8/8/8/5K1R w H - 0 1",
        ];
        let special = special.map(|text| fen(text, Castling::Detect).unwrap());
        let games = sample_games(1, 300);
        for position in games.iter().map(|game| game.position()).chain(&special) {
            for m in position.legal_moves() {
                let key = Candidate::sort_key(Candidate::code(PackedMove::pack(m)), 1.0);
                let candidate = Candidate::from_sort_key(key).with_prior(0.3);
                assert_eq!(candidate.to_move(position), m);
            }
        }
    }

    #[test]
    fn priors_keep_their_stated_precision() {
        for step in 0..1000 {
            let prior = 0.99f32.powi(step);
            let kept = Candidate::default().with_prior(prior).prior();
            assert!((kept / prior - 1.0).abs() <= 0.002, "{prior} became {kept}");
        }
        assert_eq!(Candidate::default().with_prior(0.0).prior(), SMALLEST_PRIOR);
    }
}
