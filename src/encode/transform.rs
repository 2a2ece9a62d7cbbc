//! The symmetries by which the canonical formats bring a position into a standard orientation.

use shakmaty::{Bitboard, Chess, File, Position, Rank, Square};

/// Reflections, applied in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Transform {
    reverse_files: bool,
    reverse_ranks: bool,
    /// In the a8-h1 diagonal.
    transpose: bool,
}

impl Transform {
    /// Turns the board so that the side to move plays upwards.
    pub fn side_to_move(position: &Chess) -> Transform {
        Transform {
            reverse_ranks: position.turn().is_black(),
            ..Transform::default()
        }
    }

    /// As [`Transform::side_to_move`], then every reflection that the rules allow and that brings
    /// the mover's king towards h1.
    pub fn canonical(position: &Chess) -> Transform {
        let mut transform = Transform::side_to_move(position);
        let board = position.board();
        let king = board.king_of(position.turn());
        let Some(king) = king.filter(|_| position.castles().is_empty()) else {
            return transform;
        };
        transform.reverse_files = king.file() < File::E;
        if board.pawns().any() {
            return transform;
        }
        transform.reverse_ranks = king.rank() > Rank::Fourth;
        let king = transform.square(king);
        let diagonal = king.file() as u8 + king.rank() as u8;
        transform.transpose = if diagonal == 7 {
            let tie_breakers = [
                board.occupied(),
                position.us(),
                board.kings(),
                board.queens(),
                board.rooks(),
                board.knights(),
                board.bishops(),
            ];
            tie_breakers
                .into_iter()
                .map(|mask| transform.mask(mask))
                .find(|&mask| mask.flip_anti_diagonal() != mask)
                .is_some_and(|mask| mask.flip_anti_diagonal().0 < mask.0)
        } else {
            diagonal > 7
        };
        transform
    }

    /// Where a1 goes before any transposition. Other squares follow by exclusive or.
    fn reversal(self) -> Square {
        Square::new(7 * u32::from(self.reverse_files) + 56 * u32::from(self.reverse_ranks))
    }

    /// The square whose exclusive or is the whole transform, if there is one.
    pub fn as_reversal(self) -> Option<Square> {
        (!self.transpose).then(|| self.reversal())
    }

    pub fn square(self, square: Square) -> Square {
        let square = square.xor(self.reversal());
        if self.transpose {
            square.flip_anti_diagonal()
        } else {
            square
        }
    }

    pub fn mask(self, mask: Bitboard) -> Bitboard {
        let mut masks = [mask.0];
        self.apply(&mut masks);
        Bitboard(masks[0])
    }

    #[inline(always)]
    pub fn apply(self, masks: &mut [u64]) {
        #[inline(always)]
        fn each(masks: &mut [u64], reflect: impl Fn(Bitboard) -> Bitboard) {
            masks
                .iter_mut()
                .for_each(|mask| *mask = reflect(Bitboard(*mask)).0);
        }
        if self.reverse_files {
            each(masks, Bitboard::flip_horizontal);
        }
        if self.reverse_ranks {
            each(masks, Bitboard::flip_vertical);
        }
        if self.transpose {
            each(masks, Bitboard::flip_anti_diagonal);
        }
    }
}
