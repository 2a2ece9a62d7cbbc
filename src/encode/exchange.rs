//! Attack maps and static exchange evaluation (SEE), on a board where White is to move.
//!
//! In an exchange each side captures with its least valuable attacker or stands pat. Pins and
//! promotions are ignored.

use shakmaty::{Bitboard, Board, ByColor, Color, Role, Square, attacks};

/// In pawns.
pub fn value(role: Role) -> i32 {
    [1, 3, 3, 5, 9, 100][role as usize - 1]
}

/// The squares that one side attacks.
#[derive(Default)]
pub struct Attacks {
    pub by_role: [Bitboard; 6],
    pub any: Bitboard,
    pub twice: Bitboard,
}

impl Attacks {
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
        for role in [
            Role::Knight,
            Role::Bishop,
            Role::Rook,
            Role::Queen,
            Role::King,
        ] {
            let piece = role.of(color);
            for square in board.by_piece(piece) {
                add(role, attacks::attacks(square, piece, board.occupied()));
            }
        }
        all
    }
}

pub struct Exchanges<'a> {
    board: &'a Board,
    attacks: ByColor<Attacks>,
}

impl<'a> Exchanges<'a> {
    pub fn new(board: &'a Board) -> Exchanges<'a> {
        Exchanges {
            board,
            attacks: ByColor::new_with(|color| Attacks::of(board, color)),
        }
    }

    pub fn attacks(&self, color: Color) -> &Attacks {
        self.attacks.get(color)
    }

    /// The pieces of `color`, other than its king, that the other side gains by capturing.
    pub fn hanging(&self, color: Color) -> Bitboard {
        let board = self.board;
        let attacked = board.by_color(color) & !board.kings() & self.attacks(!color).any;
        let hangs = |&square: &Square| {
            let victim = value(board.role_at(square).expect("the square is occupied"));
            self.gains_more_than(0, !color, square, victim, board.occupied())
        };
        attacked.into_iter().filter(hangs).collect()
    }

    /// Whether White's move, which wins material worth `captured`, loses more in the exchange.
    #[inline]
    pub fn loses(&self, role: Role, from: Square, to: Square, captured: i32) -> bool {
        let theirs = self.attacks(Color::Black);
        let [pawns, _, bishops, rooks, queens, _] = theirs.by_role;
        // A slider that attacks the mover may reach `to` through the square that it leaves.
        if !theirs.any.contains(to) && !(bishops | rooks | queens).contains(from) {
            return false;
        }
        if pawns.contains(to) && value(role) - captured > value(Role::Pawn) {
            return true;
        }
        let occupied = self.board.occupied().without(from);
        self.gains_more_than(captured, Color::Black, to, value(role), occupied)
    }

    /// Whether `side` gains more than `threshold` by opening an exchange against a piece worth
    /// `victim` on `square`. It does if the other side then regains less than their difference.
    fn gains_more_than(
        &self,
        mut threshold: i32,
        mut side: Color,
        square: Square,
        mut victim: i32,
        mut occupied: Bitboard,
    ) -> bool {
        let mut gains = false;
        while victim > threshold {
            let attackers = self.board.attacks_to(square, side, occupied) & occupied;
            let least = Role::ALL
                .into_iter()
                .find_map(|role| Some((role, (attackers & self.board.by_role(role)).first()?)));
            let Some((role, from)) = least else { break };
            threshold = victim - threshold - 1;
            victim = value(role);
            occupied.discard(from);
            side = !side;
            gains = !gains;
        }
        gains
    }
}
