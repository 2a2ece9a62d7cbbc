use bytemuck::Zeroable;
use shakmaty::Move;

use super::*;
use crate::chess::parse::{self, Castling};
use crate::chess::{PackedMoves, sample_games};

fn encoded(game: &Game) -> (Planes, Vec<u16>) {
    let (mut planes, mut codes) = (Planes::zeroed(), Vec::new());
    let legal = game.position().legal_moves();
    encode(game, &PackedMoves::pack(&legal), &mut planes, &mut codes);
    (planes, codes)
}

/// Random games, and positions with the rare moves: en passant that uncovers a check, castling
/// and promotions that check, and Chess960 castling.
fn games() -> Vec<Game> {
    let rare = [
        "8/8/8/R2pP2k/8/8/8/4K3 w - d6 0 2",
        "5k2/8/8/8/8/8/8/4K2R w K - 0 1",
        "4k3/8/8/8/8/8/1p6/R3K3 b Q - 99 80",
        "bqnb1rkr/pp3ppp/3ppn2/2p5/5P2/P2P4/NPP1P1PP/BQ1B1RKR w HFhf - 2 9",
    ];
    let rare = rare.map(|fen| parse::game(fen, Castling::Chess960).unwrap());
    sample_games(5, 1500).into_iter().chain(rare).collect()
}

/// What `side` gains by capturing on `square`, as the definition of SEE has it.
fn exchange(board: &Board, square: Square, side: Color, occupied: Bitboard, victim: i32) -> i32 {
    let attackers = board.attacks_to(square, side, occupied) & occupied;
    let role = |from| board.role_at(from).unwrap();
    let Some(from) = attackers.into_iter().min_by_key(|&from| role(from)) else {
        return 0;
    };
    let rest = occupied.without(from);
    (victim - exchange(board, square, !side, rest, value(role(from)))).max(0)
}

/// The planes from `ATTACKED` on and the move codes, each found in the plainest way.
fn plainly(position: &Chess) -> ([Bitboard; BIT_PLANES], Vec<u16>) {
    let board = facing(position.board(), position.turn());
    let occupied = board.occupied();
    let mut planes = [Bitboard::EMPTY; BIT_PLANES];
    for (square, piece) in board.clone() {
        let (color, side) = (piece.color, usize::from(piece.color.is_black()));
        for target in board.attacks_from(square) {
            planes[ATTACKED + 6 * side + piece.role as usize - 1].add(target);
            if board.attacks_to(target, color, occupied).more_than_one() {
                planes[ATTACKED_TWICE + side].add(target);
            }
            if target == king(&board, Color::White) && color.is_black() {
                planes[CHECKERS].add(square);
            }
        }
        if piece.role == Role::King {
            continue;
        }
        for owner in Color::ALL {
            let checkers = |men| board.attacks_to(king(&board, owner), !owner, men);
            if checkers(occupied.without(square)) != checkers(occupied) {
                planes[BLOCKERS].add(square);
            }
        }
        if exchange(&board, square, !color, occupied, value(piece.role)) > 0 {
            planes[HANGING + side].add(square);
        }
        let stops = |foe: Square| {
            foe.file().distance(square.file()) <= 1
                && color.relative_rank(foe.rank()) > color.relative_rank(square.rank())
        };
        if piece.role == Role::Pawn && !board.by_piece((!color).pawn()).into_iter().any(stops) {
            planes[PASSED_PAWNS + side].add(square);
        }
    }
    let turned = |square: Square| position.turn().fold_wb(square, square.flip_vertical());
    let code = |m: Move| {
        let (from, to) = (turned(m.from().unwrap()), turned(m.to()));
        let rest = occupied.without(from);
        let regained = exchange(&board, to, Color::Black, rest, value(m.role()));
        let loses = !m.is_castle() && m.capture().map_or(0, value) < regained;
        let checks = position.clone().play(m).unwrap().is_check();
        planes[MOVABLE].add(from);
        for (plane, holds) in [
            (SAFE_TARGETS, !loses),
            (CHECKING_TARGETS, checks),
            (SAFE_CHECKING_TARGETS, checks && !loses),
            (EN_PASSANT, m.is_en_passant()),
        ] {
            planes[plane] |= Bitboard(Bitboard::from(to).0 & all(holds));
        }
        let underpromotions = [Role::Rook, Role::Bishop, Role::Knight].map(Some);
        let promotion = underpromotions
            .iter()
            .position(|&role| role == m.promotion());
        let promotion = promotion.map_or(0, |index| index as u16 + 1);
        to as u16
            | (from as u16) << 6
            | promotion << 12
            | (loses as u16) << 14
            | (checks as u16) << 15
    };
    let codes = position.legal_moves().into_iter().map(code).collect();
    (planes, codes)
}

#[test]
fn planes_and_move_codes_follow_their_definitions() {
    let mut seen = [0; BIT_PLANES];
    for game in games() {
        let (planes, codes) = encoded(&game);
        let (expected, expected_codes) = plainly(game.position());
        let board = game.position().board();
        assert_eq!(codes, expected_codes, "{board}");
        for (plane, expected) in expected.iter().enumerate().skip(ATTACKED) {
            assert_eq!(planes.masks[plane], expected.0, "{plane} of {board}");
        }
        (seen.iter_mut().zip(planes.masks)).for_each(|(seen, mask)| *seen |= mask);
    }
    assert!(seen[ATTACKED..].iter().all(|&mask| mask != 0));
}

#[test]
fn relations_follow_their_definitions() {
    for game in games().iter().step_by(10) {
        let board = facing(game.position().board(), game.position().turn());
        let occupied = board.occupied();
        for (square, relations) in Square::ALL.into_iter().zip(encoded(game).0.relations()) {
            let attackers = |color| board.attacks_to(square, color, occupied);
            let expected = [
                board.attacks_from(square),
                attackers(Color::White) | attackers(Color::Black),
                attacks::rook_attacks(square, occupied),
                attacks::bishop_attacks(square, occupied),
            ];
            assert_eq!(relations.map(Bitboard), expected, "{square} of {board}");
        }
    }
}

#[test]
fn black_sees_the_board_as_white_does() {
    let [(white, mut white_codes), (black, mut black_codes)] = [
        "r3k3/1p6/8/8/8/2N5/PP6/4K2R b Kq - 29 40 moves a8a7",
        "4k2r/pp6/2n5/8/8/8/1P6/R3K3 w Qk - 29 40 moves a1a2",
    ]
    .map(|line| encoded(&parse::game(line, Castling::Standard).unwrap()));
    white_codes.sort_unstable();
    black_codes.sort_unstable();
    assert_eq!((white, white_codes), (black, black_codes));

    let their_rook = |first: usize| Bitboard(white.masks[first + 9]).single_square();
    assert_eq!(their_rook(PIECES), Some(Square::A7));
    assert_eq!(their_rook(PREVIOUS_PIECES), Some(Square::A8));
    assert_eq!(white.masks[CASTLING..ONES], [u64::MAX, 0, 0, 0]);
    let levels = [0.3, 0.5, 0.5, 0.0, 0.0, 0.0, 0.25, 0.125, 0.25];
    assert_eq!(*white.levels(), levels);
}
