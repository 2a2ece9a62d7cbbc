//! Attack maps and static exchange evaluation (SEE), on a board where White is to move.
//!
//! In an exchange each side captures with its least valuable attacker or stands pat. Pins and
//! promotions are ignored.

use std::hint::select_unpredictable;

use shakmaty::{Bitboard, Board, ByColor, Color, Role, Square, attacks};

use super::rays;
use crate::chess::sliders::{bishop_attacks, rook_attacks};

/// In pawns; 0 for no piece.
#[inline(always)]
pub fn value(role: impl Into<Option<Role>>) -> i32 {
    static VALUES: [i32; 7] = [0, 1, 3, 3, 5, 9, 100];
    VALUES[role.into().map_or(0, |role| role as usize)]
}

/// The value of the piece on a square, if there is one.
#[inline(always)]
pub fn value_on(board: &Board, square: Square) -> i32 {
    match board.occupied().contains(square) {
        true => least_valuable(board, square.into()).0,
        false => 0,
    }
}

/// The squares that one side attacks.
#[derive(Default)]
pub struct Attacks {
    pub by_role: [Bitboard; 6],
    pub any: Bitboard,
    pub twice: Bitboard,
}

impl Attacks {
    #[inline(always)]
    fn of(board: &Board, color: Color) -> Attacks {
        const A_FILE: u64 = 0x0101_0101_0101_0101;
        let mut all = Attacks::default();
        let mut add = |role: Role, attacked: Bitboard| {
            all.by_role[role as usize - 1] |= attacked;
            all.twice |= all.any & attacked;
            all.any |= attacked;
        };
        let pawns = board.by_piece(color.pawn()).0;
        let ahead = color.fold_wb(pawns << 8, pawns >> 8);
        add(Role::Pawn, Bitboard((ahead & !A_FILE) >> 1));
        add(Role::Pawn, Bitboard(ahead << 1 & !A_FILE));
        let pieces = |role: Role| board.by_piece(role.of(color));
        for square in pieces(Role::Knight) {
            add(Role::Knight, attacks::knight_attacks(square));
        }
        for square in pieces(Role::Bishop) {
            add(Role::Bishop, bishop_attacks(square, board.occupied()));
        }
        for square in pieces(Role::Rook) {
            add(Role::Rook, rook_attacks(square, board.occupied()));
        }
        for square in pieces(Role::Queen) {
            add(
                Role::Queen,
                bishop_attacks(square, board.occupied()) | rook_attacks(square, board.occupied()),
            );
        }
        for square in pieces(Role::King) {
            add(Role::King, attacks::king_attacks(square));
        }
        all
    }
}

pub struct Exchanges<'a> {
    board: &'a Board,
    attacks: ByColor<Attacks>,
    /// `[n]`: the squares that a black piece worth less than `n` attacks.
    cheaply_attacked: [Bitboard; 11],
}

impl<'a> Exchanges<'a> {
    #[inline(always)]
    pub fn new(board: &'a Board) -> Exchanges<'a> {
        let attacks = ByColor {
            white: Attacks::of(board, Color::White),
            black: Attacks::of(board, Color::Black),
        };
        let mut cheaply_attacked = [Bitboard::EMPTY; 11];
        for (role, attacked) in Role::ALL.into_iter().zip(attacks.black.by_role) {
            for squares in cheaply_attacked.iter_mut().skip(value(role) as usize + 1) {
                *squares |= attacked;
            }
        }
        Exchanges {
            board,
            attacks,
            cheaply_attacked,
        }
    }

    pub fn attacks(&self, color: Color) -> &Attacks {
        self.attacks.get(color)
    }

    /// The pieces of `color`, other than its king, that the other side gains by capturing.
    #[inline(always)]
    pub fn hanging(&self, color: Color) -> Bitboard {
        let board = self.board;
        let attacked = board.by_color(color) & !board.kings() & self.attacks(!color).any;
        let mut hanging = Bitboard::EMPTY;
        for square in attacked {
            let (victim, _) = least_valuable(board, square.into());
            let hangs = self.gains_more_than(0, !color, square, victim, board.occupied());
            hanging |= u64::from(hangs) << square as u32;
        }
        hanging
    }

    /// The empty squares where a white piece is lost to a cheaper one.
    #[inline(always)]
    pub fn lost_on(&self, role: Role) -> Bitboard {
        self.cheaply_attacked[value(role).min(10) as usize]
    }

    /// Where a white piece has to leave from, and where it has to go, for [`Exchanges::loses`] to
    /// say anything but what [`Exchanges::lost_on`] does.
    #[inline(always)]
    pub fn contested(&self, role: Role) -> [Bitboard; 2] {
        let theirs = self.attacks(Color::Black);
        let [_, _, bishops, rooks, queens, _] = theirs.by_role;
        let targets = theirs.any & !self.lost_on(role) | self.board.black();
        [bishops | rooks | queens, targets]
    }

    /// Whether White's move, which wins material worth `captured`, loses more in the exchange.
    #[inline(always)]
    pub fn loses(&self, role: Role, from: Square, to: Square, captured: i32) -> bool {
        let theirs = self.attacks(Color::Black);
        let [_, _, bishops, rooks, queens, _] = theirs.by_role;
        let stake = value(role) - captured;
        // A slider that attacks the mover may reach `to` through the square that it leaves.
        let exposed = theirs.any.0 >> to as u32 | (bishops | rooks | queens).0 >> from as u32;
        let is_lost = self.cheaply_attacked[stake.clamp(0, 10) as usize].0 >> to as u32;
        // One branch for all the plain cases is mispredicted less often than one for each.
        if exposed & !is_lost & u64::from(stake > 0) == 0 {
            return is_lost & 1 == 1;
        }
        let occupied = self.board.occupied().without(from);
        self.gains_more_than(captured, Color::Black, to, value(role), occupied)
    }

    /// Whether `side` gains more than `threshold` by opening an exchange against a piece worth
    /// `victim` on `square`. It does if the other side then regains less than their difference.
    #[inline(always)]
    fn gains_more_than(
        &self,
        mut threshold: i32,
        mut side: Color,
        square: Square,
        mut victim: i32,
        mut occupied: Bitboard,
    ) -> bool {
        let board = self.board;
        let straight_sliders = board.rooks_and_queens().0;
        let diagonal_sliders = board.bishops_and_queens().0;
        let leapers = board.knights().0 & rays::KNIGHT[square as usize]
            | board.kings().0 & rays::KING[square as usize]
            | (board.pawns() & board.white()).0 & rays::PAWN[1][square as usize]
            | (board.pawns() & board.black()).0 & rays::PAWN[0][square as usize];
        let mut gains = false;
        while victim > threshold {
            let attackers = leapers
                | straight_sliders & rook_attacks(square, occupied).0
                | diagonal_sliders & bishop_attacks(square, occupied).0;
            let attackers = board.by_color(side) & occupied & attackers;
            if attackers.is_empty() {
                break;
            }
            threshold = victim - threshold - 1;
            let (worth, attacker) = least_valuable(board, attackers);
            victim = worth;
            occupied ^= attacker;
            side = !side;
            gains = !gains;
        }
        gains
    }
}

/// The value and the square of the least valuable of some `pieces`, found without branches.
#[inline(always)]
fn least_valuable(board: &Board, pieces: Bitboard) -> (i32, Bitboard) {
    let mut worth = value(Role::King);
    let mut least = pieces.0;
    for &role in Role::ALL[..5].iter().rev() {
        let these = (pieces & board.by_role(role)).0;
        least = select_unpredictable(these != 0, these, least);
        worth = select_unpredictable(these != 0, value(role), worth);
    }
    (worth, Bitboard(least & least.wrapping_neg()))
}
