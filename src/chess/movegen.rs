//! The search's move generator. Beside shakmaty's, with which the tests compare it, it has a
//! position of half the size, packs its moves, and can generate the checks alone.

use shakmaty::attacks::{between, king_attacks, knight_attacks, pawn_attacks, ray};
use shakmaty::{Bitboard, CastlingSide, Chess, Color, Position, Role, Square};

use super::sliders::{bishop_attacks, bishop_rays, rook_attacks, rook_rays};
use super::{PackedMove, PackedMoves};
use crate::util::cpu::with_avx2;

const A_FILE: u64 = 0x0101_0101_0101_0101;

/// As much of a position as its moves depend on. `us` is the side to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompactPosition {
    us: Bitboard,
    them: Bitboard,
    pawns: Bitboard,
    knights: Bitboard,
    /// Bishops and queens.
    diagonal: Bitboard,
    /// Rooks and queens.
    straight: Bitboard,
    castling_rooks: Bitboard,
    our_king: Square,
    their_king: Square,
    /// The square that a pawn has just skipped.
    en_passant: Option<Square>,
    turn: Color,
}

/// Where each kind of piece may go.
#[derive(Clone, Copy)]
struct Targets {
    pawn: Bitboard,
    promotion: Bitboard,
    knight: Bitboard,
    bishop: Bitboard,
    rook: Bitboard,
}

impl Targets {
    #[inline(always)]
    fn all(squares: Bitboard) -> Targets {
        Targets {
            pawn: squares,
            promotion: squares,
            knight: squares,
            bishop: squares,
            rook: squares,
        }
    }
}

/// Where the king and the rook stand after castling.
#[inline(always)]
fn castled(king: Square, rook: Square) -> (Square, Square) {
    let side = CastlingSide::from_queen_side(rook < king);
    (
        Square::from_coords(side.king_to_file(), king.rank()),
        Square::from_coords(side.rook_to_file(), king.rank()),
    )
}

impl CompactPosition {
    #[inline(always)]
    pub fn new(position: &Chess) -> CompactPosition {
        let board = position.board();
        let king = |side: Bitboard| {
            (board.kings() & side)
                .first()
                .expect("each side has a king")
        };
        CompactPosition {
            us: position.us(),
            them: position.them(),
            pawns: board.pawns(),
            knights: board.knights(),
            diagonal: board.bishops_and_queens(),
            straight: board.rooks_and_queens(),
            castling_rooks: position.castles().castling_rights(),
            our_king: king(position.us()),
            their_king: king(position.them()),
            en_passant: position.maybe_ep_square(),
            turn: position.turn(),
        }
    }

    /// The move need only be pseudo-legal; see [`CompactPosition::is_legal`].
    #[inline(always)]
    pub fn after(&self, m: PackedMove) -> CompactPosition {
        let (from, to) = (m.from(), m.to());
        let touched = Bitboard::from(from) | to;
        let moved = |set: Bitboard| set & !touched | (set.0 >> from as u32 & 1) << to as u32;
        let is_king = from == self.our_king;
        let is_double_step = self.pawns.contains(from) & (from as u32 ^ to as u32 == 16);
        let lost_rights = touched | (self.us & u64::from(is_king).wrapping_neg());
        let mut after = CompactPosition {
            us: self.them & !touched,
            them: self.us ^ touched,
            pawns: moved(self.pawns),
            knights: moved(self.knights),
            diagonal: moved(self.diagonal),
            straight: moved(self.straight),
            castling_rooks: self.castling_rooks & !lost_rights,
            our_king: self.their_king,
            their_king: if is_king { to } else { self.our_king },
            en_passant: is_double_step.then_some(to.xor(Square::A2)),
            turn: !self.turn,
        };
        if !m.is_plain() {
            after = after.complete(m);
        }
        after
    }

    /// Adds what sets castling, en passant and promotions apart from a plain move.
    #[cold]
    fn complete(mut self, m: PackedMove) -> CompactPosition {
        let (from, to) = (m.from(), m.to());
        if let Some(role) = m.promotion() {
            self.pawns.discard(to);
            self.knights.set(to, role == Role::Knight);
            self.diagonal
                .set(to, matches!(role, Role::Bishop | Role::Queen));
            self.straight
                .set(to, matches!(role, Role::Rook | Role::Queen));
        } else if m.kind() == PackedMove::EN_PASSANT {
            let captured = Square::from_coords(to.file(), from.rank());
            self.pawns.discard(captured);
            self.us.discard(captured);
        } else {
            let (king, rook) = castled(from, to);
            self.their_king = king;
            self.them = self.them | king | rook;
            self.straight.add(rook);
        }
        self
    }

    /// The sliders of one `side` that would attack a square on an empty board.
    #[inline(always)]
    fn snipers(&self, square: Square, side: Bitboard) -> Bitboard {
        (rook_rays(square) & self.straight | bishop_rays(square) & self.diagonal)
            & side.without(square)
    }

    /// The pawns and knights that would attack a square if all were of one `color`.
    #[inline(always)]
    fn leapers(&self, square: Square, color: Color) -> Bitboard {
        pawn_attacks(!color, square) & self.pawns | knight_attacks(square) & self.knights
    }

    /// Whether a `side`, of this `color`, attacks a square with anything but its king.
    #[inline(always)]
    fn attacks(&self, side: Bitboard, color: Color, square: Square, occupied: Bitboard) -> bool {
        let mut is_attacked = (self.leapers(square, color) & side).any();
        for sniper in self.snipers(square, side) {
            is_attacked |= (between(square, sniper) & occupied).is_empty();
        }
        is_attacked
    }

    /// For our king.
    #[inline(always)]
    fn is_safe(&self, square: Square, occupied: Bitboard) -> bool {
        !self.attacks(self.them, !self.turn, square, occupied)
    }

    #[inline(always)]
    pub fn is_check(&self) -> bool {
        !self.is_safe(self.our_king, self.us | self.them)
    }

    /// Whether the side that has just moved has left its king out of check.
    #[inline(always)]
    pub fn is_legal(&self) -> bool {
        !self.attacks(self.us, self.turn, self.their_king, self.us | self.them)
            && !king_attacks(self.our_king).contains(self.their_king)
    }

    /// The sliders of one `side` that attack a king, and our pieces that alone keep one from that.
    #[inline(always)]
    fn checkers_and_blockers(&self, king: Square, side: Bitboard) -> (Bitboard, Bitboard) {
        let (mut checkers, mut blockers) = (Bitboard::EMPTY, Bitboard::EMPTY);
        for sniper in self.snipers(king, side) {
            let pieces = between(king, sniper) & (self.us | self.them);
            checkers |= u64::from(pieces.is_empty()) << sniper as u32;
            blockers |= pieces & u64::from(!pieces.more_than_one()).wrapping_neg();
        }
        (checkers, blockers & self.us)
    }

    /// Where our king may step if no other piece attacks it there.
    #[inline(always)]
    fn king_steps(&self) -> Bitboard {
        king_attacks(self.our_king) & !self.us & !king_attacks(self.their_king)
    }

    /// A legal step of the king, if it has any.
    #[inline(always)]
    pub fn flight(&self) -> Option<PackedMove> {
        let occupied = (self.us | self.them).without(self.our_king);
        for to in self.king_steps() {
            if self.is_safe(to, occupied) {
                return Some(PackedMove::new(Role::King as u16, self.our_king, to));
            }
        }
        None
    }

    /// Whether a move from another position is a legal plain move here too.
    pub fn allows(&self, m: PackedMove) -> bool {
        let mut moves = PackedMoves::new();
        let (from, target) = (m.from(), !self.us & m.to());
        if from == self.our_king {
            moves.push_piece(Role::King, from, king_attacks(from) & target);
        } else if self.us.contains(from) {
            self.add_piece_moves(from, target, &mut moves);
        }
        *moves == [m] && self.after(m).is_legal()
    }

    /// Replaces the contents of `moves`.
    pub fn legal_moves(&self, moves: &mut PackedMoves) {
        with_avx2(
            #[inline(always)]
            || {
                moves.clear();
                let king = self.our_king;
                let (sliders, pinned) = self.checkers_and_blockers(king, self.them);
                let checkers = sliders | self.leapers(king, !self.turn) & self.them;
                let targets = match checkers.first() {
                    None => !self.us,
                    Some(_) if checkers.more_than_one() => Bitboard::EMPTY,
                    Some(checker) => between(king, checker) | checkers,
                };
                self.add_moves(self.us & !pinned, Targets::all(targets), moves);
                for from in pinned {
                    self.add_piece_moves(from, targets & ray(king, from), moves);
                }
                let occupied = (self.us | self.them).without(king);
                let mut flights = Bitboard::EMPTY;
                for to in self.king_steps() {
                    flights |= u64::from(self.is_safe(to, occupied)) << to as u32;
                }
                moves.push_piece(Role::King, king, flights);
                self.add_castling_and_en_passant(moves);
            },
        );
    }

    /// Replaces the contents of `moves` by pseudo-legal moves, among which are all legal checks and
    /// few others.
    #[inline(always)]
    pub fn possible_checks(&self, moves: &mut PackedMoves) {
        moves.clear();
        let (king, occupied, open) = (self.their_king, self.us | self.them, !self.us);
        let targets = Targets {
            pawn: pawn_attacks(!self.turn, king),
            promotion: open,
            knight: knight_attacks(king) & open,
            bishop: bishop_attacks(king, occupied) & open,
            rook: rook_attacks(king, occupied) & open,
        };
        let (_, discoverers) = self.checkers_and_blockers(king, self.us);
        self.add_moves(self.us & !discoverers, targets, moves);
        for from in discoverers {
            match from == self.our_king {
                true => moves.push_piece(Role::King, from, king_attacks(from) & open),
                false => self.add_piece_moves(from, open, moves),
            }
        }
        self.add_castling_and_en_passant(moves);
    }

    /// Of one piece other than the king.
    #[inline(never)]
    fn add_piece_moves(&self, from: Square, targets: Bitboard, moves: &mut PackedMoves) {
        self.add_moves(from.into(), Targets::all(targets), moves);
    }

    /// Of some of our `pieces`, without the king's and en passant.
    #[inline(always)]
    fn add_moves(&self, pieces: Bitboard, targets: Targets, moves: &mut PackedMoves) {
        let occupied = self.us | self.them;
        let step: i16 = self.turn.fold_wb(8, -8);
        let advance = |pawns: u64| pawns.rotate_left(step as u32 % 64);
        let ahead = advance((self.pawns & pieces).0);
        let stepped = !occupied & ahead;
        let third_rank = self.turn.fold_wb(0xff << 16, 0xff << 40);
        let pawn_moves = [
            (step, stepped),
            (step - 1, self.them & (ahead & !A_FILE) >> 1),
            (step + 1, self.them & (ahead << 1 & !A_FILE)),
            (2 * step, !occupied & advance(stepped.0 & third_rank)),
        ];
        for (step, squares) in pawn_moves {
            let squares = squares & targets.pawn & !Bitboard::BACKRANKS;
            moves.push_pawns(Role::Pawn as u16, step, squares);
        }
        if (Bitboard::BACKRANKS & ahead).any() {
            for (step, squares) in pawn_moves {
                add_promotions(step, squares & targets.promotion, moves);
            }
        }
        for from in pieces & self.knights {
            moves.push_piece(Role::Knight, from, knight_attacks(from) & targets.knight);
        }
        for from in pieces & self.diagonal & !self.straight {
            if (bishop_rays(from) & targets.bishop).any() {
                let squares = bishop_attacks(from, occupied) & targets.bishop;
                moves.push_piece(Role::Bishop, from, squares);
            }
        }
        for from in pieces & self.straight & !self.diagonal {
            if (rook_rays(from) & targets.rook).any() {
                let squares = rook_attacks(from, occupied) & targets.rook;
                moves.push_piece(Role::Rook, from, squares);
            }
        }
        for from in pieces & self.straight & self.diagonal {
            let squares = bishop_attacks(from, occupied) | rook_attacks(from, occupied);
            moves.push_piece(Role::Queen, from, squares & (targets.bishop | targets.rook));
        }
    }

    /// The legal ones.
    #[inline(always)]
    fn add_castling_and_en_passant(&self, moves: &mut PackedMoves) {
        for rook in self.castling_rooks & self.us {
            if (between(self.our_king, rook) & (self.us | self.them)).is_empty() {
                self.add_castling(rook, moves);
            }
        }
        if let Some(to) = self.en_passant {
            for from in pawn_attacks(!self.turn, to) & self.pawns & self.us {
                self.add_en_passant(from, to, moves);
            }
        }
    }

    #[inline(never)]
    fn add_castling(&self, rook: Square, moves: &mut PackedMoves) {
        let king = self.our_king;
        let (king_to, rook_to) = castled(king, rook);
        let others = (self.us | self.them).without(king).without(rook);
        let passed = between(king, king_to);
        let is_safe = |square, rook: Square| {
            self.is_safe(square, others | rook) && !king_attacks(square).contains(self.their_king)
        };
        if (others & (passed | king_to | between(rook, rook_to) | rook_to)).is_empty()
            && is_safe(king_to, rook_to)
            && (passed | king).into_iter().all(|it| is_safe(it, rook))
        {
            moves.push(PackedMove::new(PackedMove::CASTLING, king, rook));
        }
    }

    #[cold]
    fn add_en_passant(&self, from: Square, to: Square, moves: &mut PackedMoves) {
        let m = PackedMove::new(PackedMove::EN_PASSANT, from, to);
        if self.after(m).is_legal() {
            moves.push(m);
        }
    }
}

#[cold]
fn add_promotions(step: i16, targets: Bitboard, moves: &mut PackedMoves) {
    for role in [Role::Queen, Role::Rook, Role::Bishop, Role::Knight] {
        let kind = PackedMove::PROMOTION + role as u16;
        moves.push_pawns(kind, step, targets & Bitboard::BACKRANKS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::{Castling, MOST_MOVES, fen};
    use crate::chess::sample_games;

    /// Compares the two generators in a position, and in all that follow within `depth` plies.
    fn compare(position: &Chess, depth: u32) {
        let (compact, expected) = (CompactPosition::new(position), position.legal_moves());
        let (mut legal, mut checks) = (PackedMoves::new(), PackedMoves::new());
        compact.legal_moves(&mut legal);
        compact.possible_checks(&mut checks);
        assert_eq!(legal.len(), expected.len(), "{position:?}");
        assert_eq!(compact.is_check(), position.is_check());
        let is_flight = |m: &PackedMove| m.is_plain() && m.role() == Role::King;
        assert_eq!(compact.flight(), legal.iter().copied().find(is_flight));
        for &m in &*checks {
            let is_legal = compact.after(m).is_legal();
            assert_eq!(is_legal, legal.contains(&m), "{m:?} in {position:?}");
        }
        for m in expected {
            let packed = PackedMove::pack(m);
            assert!(legal.contains(&packed), "{m} in {position:?}");
            assert_eq!(packed.unpack(position.board()), m);
            assert_eq!(packed.role(), m.role());
            assert_eq!(compact.allows(packed), packed.is_plain());
            let mut after = position.clone();
            after.play_unchecked(m);
            assert_eq!(compact.after(packed), CompactPosition::new(&after));
            assert!(checks.contains(&packed) || !after.is_check());
            if let Some(&reply) = after.legal_moves().first().filter(|_| depth > 0) {
                let later = after.clone().play(reply).unwrap();
                let still_legal = PackedMoves::pack(&later.legal_moves());
                for &m in legal.iter().filter(|m| m.is_plain()) {
                    assert_eq!(
                        CompactPosition::new(&later).allows(m),
                        still_legal.contains(&m)
                    );
                }
            }
            if depth > 0 {
                compare(&after, depth - 1);
            }
        }
    }

    #[test]
    fn moves_and_checks_agree_with_shakmaty() {
        let tricky = [
            "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq - 0 1",
            "8/2p5/3p4/KP5r/1R3p1k/8/4P1P1/8 w - - 0 1",
            "r3k2r/Pppp1ppp/1b3nbN/nP6/BBP1P3/q4N2/Pp1P2PP/R2Q1RK1 w kq - 0 1",
            "n1n5/PPPk4/8/8/8/8/4Kppp/5N1N b - - 0 1",
            "8/8/1k6/2b5/2pP4/8/5K2/8 b - d3 0 1",
            "8/8/8/2k5/3Pp3/8/8/4K2B b - d3 0 1",
            "3k4/8/8/8/8/8/8/R3K3 w Q - 0 1",
            "7k/8/8/8/3K4/8/1B6/8 w - - 0 1",
            "1r1k2r1/8/8/8/8/8/8/1RK4R w HBgb - 0 1",
            "r5kr/6p1/8/8/8/8/8/1R3KR1 w GBha - 0 1",
            "rk2r3/1p6/8/8/8/8/8/qR1KR3 w EBea - 0 1",
        ];
        for text in tricky {
            compare(&fen(text, Castling::Detect).unwrap(), 2);
        }
        for game in sample_games(4, 300) {
            compare(game.position(), 1);
        }
        let most = "R6R/3Q4/1Q4Q1/4Q3/2Q4Q/Q4Q2/pp1Q4/kBNN1KB1 w - - 0 1";
        for text in [most, MOST_MOVES] {
            compare(&fen(text, Castling::Detect).unwrap(), 0);
        }
    }
}
