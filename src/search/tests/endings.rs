//! Won endings, against the best defence.

use shakmaty::{Bitboard, Color, Move, Role, Square, attacks};

use super::*;
use crate::backend::Precision;
use crate::backend::cpu::CpuBackend;
use crate::net::Bundled;

/// For each square of White's king and of its piece, a set of squares of Black's king.
type Positions = Vec<[Bitboard; 64]>;

/// The positions that White, to move, wins within 1, 2, ... moves with one piece.
fn solve(role: Role) -> Vec<Positions> {
    let pairs = || {
        let all = Square::ALL.into_iter();
        let pairs = all.flat_map(|king| Square::ALL.map(|piece| (king, piece)));
        pairs.filter(|(king, piece)| king != piece)
    };
    let reach = |king: Square, piece| attacks::attacks(piece, role.of(Color::White), king.into());
    let around = |squares: Bitboard| {
        let kings = squares.into_iter().map(attacks::king_attacks);
        kings.fold(Bitboard::EMPTY, |all, squares| all | squares)
    };
    let mut won = vec![vec![[Bitboard::EMPTY; 64]; 64]];
    for moves in 0..16 {
        let (mut lost, mut next) = (won[0].clone(), won[0].clone());
        for (king, piece) in pairs() {
            let (near, checks) = (attacks::king_attacks(king).with(king), reach(king, piece));
            let safe = !near & !checks;
            let escapes = safe & !won[moves][king as usize][piece as usize];
            let has_no_draw = !around(escapes) & (around(safe) | checks);
            lost[king as usize][piece as usize] = has_no_draw & !near.with(piece);
        }
        for (king, piece) in pairs() {
            let by_king = attacks::king_attacks(king)
                .into_iter()
                .map(|to| (to, piece));
            let by_piece = reach(king, piece).into_iter().map(|to| (king, to));
            let wins = by_king
                .chain(by_piece)
                .map(|(a, b)| lost[a as usize][b as usize]);
            next[king as usize][piece as usize] =
                wins.fold(Bitboard::EMPTY, |all, it| all | it) & !reach(king, piece).with(piece);
        }
        won.push(next);
    }
    won
}

/// The moves that White, to move, needs; `usize::MAX` for a draw.
fn distance(won: &[Positions], position: &Chess) -> usize {
    let board = position.board();
    let [king, prey] = [Color::White, Color::Black].map(|side| board.king_of(side).unwrap());
    let is_won = |won: &Positions| {
        let mut pieces = board.rooks_and_queens().into_iter();
        pieces.any(|piece| won[king as usize][piece as usize].contains(prey))
    };
    won.iter().position(is_won).unwrap_or(usize::MAX)
}

/// The moves in which the search, at 800 visits each, mates the best defence.
fn moves_to_mate(won: &[Positions], start: &str, evaluator: &Evaluator) -> usize {
    let (mut game, mut tree) = (game(start), Tree::new(8 << 20).unwrap());
    let mut queue = evaluator.queue().unwrap();
    loop {
        tree.set_position(&game);
        let summary = search_on(&mut queue, &mut tree, 800, &SearchParams::default());
        game.push(summary.moves[0].mv);
        let position = game.position();
        let replies = position.legal_moves();
        match game.ending(&replies) {
            Some(Ending::Checkmate) => return game.plies().div_ceil(2),
            Some(ending) => panic!("the game was drawn by {ending:?}"),
            None => {}
        }
        let delay = |&m: &Move| distance(won, &position.clone().play(m).unwrap());
        game.push(replies.into_iter().max_by_key(delay).unwrap());
    }
}

fn assert_brisk(evaluator: &Evaluator) {
    for (role, best, most) in [(Role::Queen, 9, 15), (Role::Rook, 15, 25)] {
        let start = format!("8/8/8/4k3/8/8/8/K{}6 w - - 0 1", role.upper_char());
        let won = solve(role);
        assert_eq!(distance(&won, game(&start).position()), best);
        let moves = moves_to_mate(&won, &start, evaluator);
        assert!((best..=most).contains(&moves), "{role:?}: {moves} moves");
    }
}

#[test]
fn a_lone_king_is_mated_briskly_even_with_a_random_policy() {
    assert_brisk(&Evaluator::free(0).unwrap());
}

#[test]
fn a_lone_king_is_mated_briskly_with_the_bundled_network() {
    let network = Bundled::Small.load();
    let backend = Arc::new(CpuBackend::with_precision(&network, Precision::Auto));
    assert_brisk(&Evaluator::new(backend, network.format, 16 << 20).unwrap());
}
