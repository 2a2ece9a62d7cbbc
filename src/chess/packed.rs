//! Moves in sixteen bits, and lists of them.

use std::ops::Deref;

use shakmaty::{Bitboard, Board, Move, Role, Square};

/// The to-square in bits 0 to 5, the from-square in bits 6 to 11, and the kind of move above them.
/// Castling is king takes rook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PackedMove(u16);

impl PackedMove {
    /// The kind of a plain move is its role's number. These are the others.
    pub(super) const CASTLING: u16 = 7;
    pub(super) const EN_PASSANT: u16 = 8;
    /// To which the new role's number is added.
    pub(super) const PROMOTION: u16 = 8;

    #[inline(always)]
    pub(super) fn new(kind: u16, from: Square, to: Square) -> PackedMove {
        PackedMove(kind << 12 | (from as u16) << 6 | to as u16)
    }

    #[inline(always)]
    pub(super) fn kind(self) -> u16 {
        self.0 >> 12
    }

    /// 64 times the from-square, plus the to-square.
    #[inline(always)]
    pub fn squares(self) -> u16 {
        self.0 & 0o7777
    }

    #[inline(always)]
    pub fn from(self) -> Square {
        Square::new(u32::from(self.0 >> 6 & 63))
    }

    #[inline(always)]
    pub fn to(self) -> Square {
        Square::new(u32::from(self.0 & 63))
    }

    /// Whether it is neither castling, en passant nor a promotion.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.kind() < Self::CASTLING
    }

    /// Of the piece that moves.
    #[inline(always)]
    pub fn role(self) -> Role {
        const ROLES: [Role; 16] = {
            let mut roles = [Role::Pawn; 16];
            let mut kind = 1;
            while kind <= 6 {
                roles[kind] = Role::ALL[kind - 1];
                kind += 1;
            }
            roles[PackedMove::CASTLING as usize] = Role::King;
            roles
        };
        ROLES[usize::from(self.kind())]
    }

    /// The number of the role that a pawn becomes, or 0.
    #[inline(always)]
    pub fn promotion_number(self) -> u16 {
        self.kind().saturating_sub(Self::PROMOTION)
    }

    pub fn promotion(self) -> Option<Role> {
        Role::try_from(self.promotion_number()).ok()
    }

    /// The whole move, given the board that it is played on.
    pub fn unpack(self, board: &Board) -> Move {
        let (from, to) = (self.from(), self.to());
        match self.kind() {
            Self::CASTLING => Move::Castle {
                king: from,
                rook: to,
            },
            Self::EN_PASSANT => Move::EnPassant { from, to },
            _ => Move::Normal {
                role: self.role(),
                from,
                capture: board.role_at(to),
                to,
                promotion: self.promotion(),
            },
        }
    }

    #[inline]
    pub fn pack(m: Move) -> PackedMove {
        match m {
            Move::Normal {
                role,
                from,
                to,
                promotion,
                ..
            } => {
                let kind = promotion.map_or(role as u16, |new| Self::PROMOTION + new as u16);
                PackedMove::new(kind, from, to)
            }
            Move::EnPassant { from, to } => PackedMove::new(Self::EN_PASSANT, from, to),
            Move::Castle { king, rook } => PackedMove::new(Self::CASTLING, king, rook),
            Move::Put { .. } => unreachable!("chess has no drops"),
        }
    }
}

/// Holds 255 moves, which is enough for any position that the parser accepts. A search can promote
/// its way to more, and the list then keeps 255 of them.
pub struct PackedMoves {
    moves: [PackedMove; 256],
    len: u8,
}

impl PackedMoves {
    #[inline(always)]
    pub fn new() -> PackedMoves {
        PackedMoves {
            moves: [PackedMove(0); 256],
            len: 0,
        }
    }

    pub fn pack(moves: &[Move]) -> PackedMoves {
        let mut packed = PackedMoves::new();
        moves.iter().for_each(|&m| packed.push(PackedMove::pack(m)));
        packed
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub(super) fn push(&mut self, m: PackedMove) {
        self.moves[usize::from(self.len)] = m;
        self.len = self.len.saturating_add(1);
    }

    /// Adds a piece's plain move to each of its `targets`.
    #[inline(always)]
    pub(super) fn push_piece(&mut self, role: Role, from: Square, targets: Bitboard) {
        let first = PackedMove::new(role as u16, from, Square::A1).0;
        self.push_each(targets, |to| first | to);
    }

    /// Adds a move of one `kind` to each of the `targets`, from the square `step` before it.
    #[inline(always)]
    pub(super) fn push_pawns(&mut self, kind: u16, step: i16, targets: Bitboard) {
        let first = (kind << 12).wrapping_add_signed(-64 * step);
        self.push_each(targets, |to| first.wrapping_add(65 * to));
    }

    #[inline(always)]
    fn push_each(&mut self, Bitboard(mut targets): Bitboard, bits: impl Fn(u16) -> u16) {
        let mut len = self.len;
        while targets != 0 {
            self.moves[usize::from(len)] = PackedMove(bits(targets.trailing_zeros() as u16));
            len = len.wrapping_add(1);
            targets &= targets - 1;
        }
        // Moves beyond the end have taken the places of the first.
        self.len = if len < self.len { u8::MAX } else { len };
    }

    #[inline(always)]
    pub fn swap_remove(&mut self, index: usize) -> PackedMove {
        self.len -= 1;
        let last = self.moves[usize::from(self.len)];
        std::mem::replace(&mut self.moves[index], last)
    }
}

impl Deref for PackedMoves {
    type Target = [PackedMove];

    #[inline(always)]
    fn deref(&self) -> &[PackedMove] {
        &self.moves[..usize::from(self.len)]
    }
}
