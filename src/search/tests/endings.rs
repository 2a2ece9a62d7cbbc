//! Won endings, against the best defence.

use shakmaty::{Move, Role};

use super::*;
use crate::backend::Precision;
use crate::backend::cpu::CpuBackend;
use crate::chess::basic_mates;
use crate::net::Bundled;

/// The moves that the side to move needs; `usize::MAX` for a draw.
fn distance(position: &Chess) -> usize {
    let left = |m| basic_mates::moves_left(&position.clone().play(m).unwrap());
    let least = position.legal_moves().into_iter().filter_map(left).min();
    least.map_or(usize::MAX, |left| usize::from(left) + 1)
}

/// The moves in which the search, at 800 visits each, mates the best defence.
fn moves_to_mate(start: &str, evaluator: &Evaluator) -> usize {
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
        let delay = |&m: &Move| distance(&position.clone().play(m).unwrap());
        game.push(replies.into_iter().max_by_key(delay).unwrap());
    }
}

fn assert_brisk(evaluator: &Evaluator) {
    for (role, best, most) in [(Role::Queen, 9, 15), (Role::Rook, 15, 25)] {
        let start = format!("8/8/8/4k3/8/8/8/K{}6 w - - 0 1", role.upper_char());
        assert_eq!(distance(game(&start).position()), best);
        let moves = moves_to_mate(&start, evaluator);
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
