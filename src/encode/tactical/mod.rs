//! The input of hybrid networks: planes that show attacks, exchanges and checks, and a code for
//! each legal move. Everything is seen from the side to move, whose pieces come first.

mod relations;

use shakmaty::{Bitboard, Board, CastlingSide, Chess, Color, Position, Role, Square, attacks};

use super::Planes;
use super::exchange::{Exchanges, value, value_on};
use crate::chess::sliders::{bishop_attacks, bishop_rays, rook_attacks, rook_rays};
use crate::chess::{Game, PackedMove};

/// The planes that have a bit for each square. The constants below name the first of each group.
pub const BIT_PLANES: usize = 55;
/// The planes that hold one number on all their squares. They follow the bit planes.
pub const CONSTANT_PLANES: usize = 9;
pub const PLANES: usize = BIT_PLANES + CONSTANT_PLANES;
/// The kinds of move that the policy has a bias for; see [`MoveCode`].
pub const MOVE_KINDS: usize = 16;
/// The relations between two squares that bias attention; see [`Planes::relations`].
pub const RELATIONS: usize = 4;

/// Pawns, knights, bishops, rooks, queens and king of each side.
const PIECES: usize = 0;
const REPETITION: usize = 12;
/// The pieces one ply ago, or now if the game starts here.
const PREVIOUS_PIECES: usize = 13;
/// King side and queen side of each side.
const CASTLING: usize = 25;
const ONES: usize = 29;
/// The squares attacked by each of the twelve kinds of piece.
const ATTACKED: usize = 30;
const ATTACKED_TWICE: usize = 42;
/// Pieces that stand alone between a king and an enemy slider.
const BLOCKERS: usize = 44;
const CHECKERS: usize = 45;
const CHECKING_TARGETS: usize = 46;
/// Where a legal move arrives without losing the exchange.
const SAFE_TARGETS: usize = 47;
const MOVABLE: usize = 48;
/// Each side's pieces that lose the exchange on their square.
const HANGING: usize = 49;
const PASSED_PAWNS: usize = 51;
const SAFE_CHECKING_TARGETS: usize = 53;
const EN_PASSANT: usize = 54;

/// A move as the from-to policy reads it. Castling is king takes rook.
///
/// | Bits | Content |
/// |---|---|
/// | 0 to 5 | to-square |
/// | 6 to 11 | from-square |
/// | 12, 13 | 1, 2 or 3 for a promotion to a rook, a bishop or a knight |
/// | 14 | loses the exchange |
/// | 15 | gives check |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MoveCode(pub u16);

impl MoveCode {
    fn new(from: Square, to: Square, promotion: Option<Role>, loses: bool, checks: bool) -> Self {
        let promotion = promotion.map_or(0, |role| 5 - role as u16);
        let kind = promotion | u16::from(loses) << 2 | u16::from(checks) << 3;
        MoveCode(to as u16 | (from as u16) << 6 | kind << 12)
    }

    pub fn to(self) -> usize {
        usize::from(self.0 & 63)
    }

    pub fn from(self) -> usize {
        usize::from(self.0 >> 6 & 63)
    }

    /// The upper four bits, below [`MOVE_KINDS`].
    pub fn kind(self) -> usize {
        usize::from(self.0 >> 12)
    }

    /// The same move on a board whose files are reversed.
    pub fn mirrored(self) -> MoveCode {
        MoveCode(self.0 ^ 0o707)
    }
}

impl Planes {
    /// What the constant planes hold: the fifty-move count over 100, half the difference in pawns,
    /// knights, bishops, rooks and queens, each side's pawns over 8, and the men over 32.
    pub fn levels(&self) -> &[f32; CONSTANT_PLANES] {
        let floats: &[f32] = bytemuck::cast_slice(&self.masks[PLANES..]);
        floats.first_chunk().expect("the masks leave room")
    }
}

/// Fills `planes`, which must be zeroed, and appends the [`MoveCode`] of each move in `legal`.
#[inline(always)]
pub(super) fn encode(game: &Game, legal: &[PackedMove], planes: &mut Planes, codes: &mut Vec<u16>) {
    let position = game.position();
    let us = position.turn();
    let board = facing(position.board(), us);
    let earlier = game.frames().iter().nth_back(1);
    let earlier = earlier.map_or(position, |frame| &frame.position);
    let masks = &mut planes.masks;

    write_pieces(&board, &mut masks[PIECES..]);
    write_pieces(&facing(earlier.board(), us), &mut masks[PREVIOUS_PIECES..]);
    masks[REPETITION] = all(game.current().repetitions > 0);
    for (side, color) in [us, !us].into_iter().enumerate() {
        for (wing, castling) in CastlingSide::ALL.into_iter().enumerate() {
            masks[CASTLING + 2 * side + wing] = all(position.castles().has(color, castling));
        }
    }
    masks[ONES] = u64::MAX;

    let exchanges = Exchanges::new(&board);
    let mut blockers = [Bitboard::EMPTY; 2];
    for (side, color) in Color::ALL.into_iter().enumerate() {
        let attacks = exchanges.attacks(color);
        for (role, attacked) in attacks.by_role.iter().enumerate() {
            masks[ATTACKED + 6 * side + role] = attacked.0;
        }
        masks[ATTACKED_TWICE + side] = attacks.twice.0;
        masks[HANGING + side] = exchanges.hanging(color).0;
        masks[PASSED_PAWNS + side] = passed_pawns(&board, color).0;
        blockers[side] = lone_blockers(&board, color);
    }
    masks[BLOCKERS] = (blockers[0] | blockers[1]).0;
    let our_king = king(&board, Color::White);
    if exchanges.attacks(Color::Black).any.contains(our_king) {
        masks[CHECKERS] = board.attacks_to(our_king, Color::Black, board.occupied()).0;
    }

    let checks = CheckSquares::new(&board, blockers[1]);
    write_moves(position, legal, &exchanges, &checks, masks, codes);
    write_constants(position.halfmoves(), planes);
}

#[inline(always)]
fn write_moves(
    position: &Chess,
    legal: &[PackedMove],
    exchanges: &Exchanges,
    checks: &CheckSquares,
    masks: &mut [u64],
    codes: &mut Vec<u16>,
) {
    let reversal = position.turn().fold_wb(Square::A1, Square::A8);
    let first = codes.len();
    // Most moves are judged by a bit each of a few masks. The others follow in a loop of their own,
    // so that neither has a branch that is hard to predict.
    let mut by_role = [[0; 4]; 6];
    for (masks, role) in by_role.iter_mut().zip(Role::ALL) {
        let [from, to] = exchanges.contested(role);
        let direct = checks.direct[role as usize - 1];
        *masks = [
            (from | checks.blockers).0,
            to.0,
            exchanges.lost_on(role).0,
            direct.0,
        ];
    }
    codes.resize(first + legal.len(), 0);
    let (mut others, mut other_count) = ([0u8; 256], 0u8);
    for (index, (code, &m)) in codes[first..].iter_mut().zip(legal).enumerate() {
        let squares = m.squares() ^ (65 * reversal as u16);
        let (from, to) = (squares >> 6 & 63, squares & 63);
        let [hard_from, hard_to, lost, direct] = by_role[m.role() as usize - 1];
        *code = squares | ((lost >> to & 1) << 14 | (direct >> to & 1) << 15) as u16;
        others[usize::from(other_count)] = index as u8;
        other_count += (hard_from >> from | hard_to >> to) as u8 & 1 | u8::from(!m.is_plain());
    }
    for index in others[..other_count.into()]
        .iter()
        .map(|&it| usize::from(it))
    {
        let m = legal[index];
        codes[first + index] = if m.is_plain() {
            let (role, from, to) = (m.role(), m.from().xor(reversal), m.to().xor(reversal));
            let loses = exchanges.loses(role, from, to, value_on(position.board(), m.to()));
            MoveCode::new(from, to, None, loses, checks.is_given_by(role, from, to)).0
        } else {
            rare_code(position, m, exchanges, masks)
        };
    }

    let [mut movable, mut safe, mut checking, mut safely_checking] = [0; 4];
    for code in codes[first..].iter().copied().map(MoveCode) {
        let (keeps, gives_check) = (u64::from(!code.0 >> 14 & 1), u64::from(code.0 >> 15));
        movable |= 1 << code.from();
        safe |= keeps << code.to();
        checking |= gives_check << code.to();
        safely_checking |= (keeps & gives_check) << code.to();
    }
    masks[MOVABLE] = movable;
    masks[SAFE_TARGETS] = safe;
    masks[CHECKING_TARGETS] = checking;
    masks[SAFE_CHECKING_TARGETS] = safely_checking;
}

#[inline(always)]
fn write_constants(halfmoves: u32, planes: &mut Planes) {
    let counts: [f32; 12] =
        std::array::from_fn(|piece| planes.masks[PIECES + piece].count_ones() as f32);
    let lead = |role: usize| (counts[role] - counts[role + 6]) / 2.0;
    planes.clock = halfmoves.min(100) as f32 / 100.0;
    let levels: [f32; CONSTANT_PLANES] = [
        planes.clock,
        lead(0),
        lead(1),
        lead(2),
        lead(3),
        lead(4),
        counts[0] / 8.0,
        counts[6] / 8.0,
        counts.iter().sum::<f32>() / 32.0,
    ];
    planes.masks[BIT_PLANES..PLANES].fill(u64::MAX);
    bytemuck::cast_slice_mut(&mut planes.masks[PLANES..])[..CONSTANT_PLANES]
        .copy_from_slice(&levels);
}

/// Tells whether a plain move by White gives check, without playing it.
struct CheckSquares {
    king: Square,
    /// From where each role would attack the king.
    direct: [Bitboard; 6],
    /// The pieces that uncover a check by leaving their line to the king.
    blockers: Bitboard,
}

impl CheckSquares {
    fn new(board: &Board, blockers: Bitboard) -> CheckSquares {
        let king = king(board, Color::Black);
        let diagonal = bishop_attacks(king, board.occupied());
        let straight = rook_attacks(king, board.occupied());
        let direct = [
            attacks::pawn_attacks(Color::Black, king),
            attacks::knight_attacks(king),
            diagonal,
            straight,
            diagonal | straight,
            Bitboard::EMPTY,
        ];
        CheckSquares {
            king,
            direct,
            blockers,
        }
    }

    #[inline(always)]
    fn is_given_by(&self, role: Role, from: Square, to: Square) -> bool {
        self.direct[role as usize - 1].contains(to)
            | (self.blockers.contains(from) && !attacks::aligned(from, to, self.king))
    }
}

/// The code of castling, a promotion or en passant, which also sets its plane.
#[cold]
fn rare_code(position: &Chess, m: PackedMove, exchanges: &Exchanges, masks: &mut [u64]) -> u16 {
    let m = m.unpack(position.board());
    let reversal = position.turn().fold_wb(Square::A1, Square::A8);
    let from = m.from().expect("chess has no drops").xor(reversal);
    let to = m.to().xor(reversal);
    if m.is_en_passant() {
        masks[EN_PASSANT] = Bitboard::from(to).0;
    }
    let loses = !m.is_castle() && exchanges.loses(m.role(), from, to, value(m.capture()));
    let mut after = position.clone();
    after.play_unchecked(m);
    MoveCode::new(from, to, m.promotion(), loses, after.is_check()).0
}

/// The board with `us` as White.
#[inline(always)]
fn facing(board: &Board, us: Color) -> Board {
    let mut board = board.clone();
    if us.is_black() {
        board.mirror();
    }
    board
}

#[inline(always)]
fn write_pieces(board: &Board, masks: &mut [u64]) {
    for (plane, role) in Role::ALL.into_iter().enumerate() {
        masks[plane] = (board.by_role(role) & board.white()).0;
        masks[plane + 6] = (board.by_role(role) & board.black()).0;
    }
}

fn king(board: &Board, color: Color) -> Square {
    board.king_of(color).expect("each side has a king")
}

#[inline(always)]
fn lone_blockers(board: &Board, color: Color) -> Bitboard {
    let king = king(board, color);
    let sliders =
        rook_rays(king) & board.rooks_and_queens() | bishop_rays(king) & board.bishops_and_queens();
    (sliders & board.by_color(!color))
        .into_iter()
        .map(|slider| attacks::between(king, slider) & board.occupied())
        .filter(|between| !between.more_than_one())
        .fold(Bitboard::EMPTY, |all, blocker| all | blocker)
}

#[inline(always)]
pub(crate) fn passed_pawns(board: &Board, color: Color) -> Bitboard {
    const A_FILE: u64 = 0x0101_0101_0101_0101;
    let advance = |mask: u64, ranks: u32| color.fold_wb(mask >> (8 * ranks), mask << (8 * ranks));
    let mut guarded = advance(board.by_piece((!color).pawn()).0, 1);
    guarded |= (guarded & !A_FILE) >> 1 | (guarded << 1) & !A_FILE;
    for ranks in [1, 2, 4] {
        guarded |= advance(guarded, ranks);
    }
    board.by_piece(color.pawn()) & !Bitboard(guarded)
}

fn all(set: bool) -> u64 {
    u64::from(set).wrapping_neg()
}

#[cfg(test)]
mod tests;
