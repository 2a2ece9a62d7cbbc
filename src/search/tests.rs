//! Whole searches on the free evaluator.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use shakmaty::{CastlingMode, Position};

use super::store::{Edge, NO_NODE, Verdict};
use super::*;
use crate::chess::parse::{self, Castling};
use crate::chess::{Ending, Game, mix, sample_games};
use crate::eval::Evaluator;

impl Tree {
    /// Checks the whole tree against the rules, and every mean against those below it.
    pub fn assert_sound(&self) {
        assert_eq!(self.pending, 0);
        self.assert_branch(&self.root, &mut self.game().clone());
    }

    fn assert_branch(&self, edge: &Edge, game: &mut Game) {
        assert_eq!(edge.in_flight, 0);
        let legal = game.position().legal_moves();
        let ending = game.ending(&legal);
        if edge.child == NO_NODE {
            let verdict = match ending {
                Some(Ending::Checkmate) if edge.visits > 0 => Verdict::MATE,
                Some(_) if edge.visits > 0 => Verdict::DRAW,
                _ => Verdict::OPEN,
            };
            assert_eq!(edge.verdict, verdict);
            return;
        }
        assert!(ending.is_none() || game.plies() == self.game().plies());
        assert_eq!(self.store.candidates(edge.child).len(), legal.len());
        let own = f64::from(self.store.node(edge.child).values().q);
        let (mut visits, mut sum) = (1, own);
        for reply in self.store.edges(edge.child) {
            visits += reply.visits;
            sum += reply.q * reply.visits as f64;
            let m = reply.candidate.to_move(game.position());
            assert!(legal.contains(&m));
            game.push(m);
            self.assert_branch(reply, game);
            game.truncate(game.plies() - 1);
        }
        // A position for which there was no room has been evaluated more than once.
        let repeats = edge.visits.checked_sub(visits).unwrap() as f64;
        assert!((edge.q + (sum + repeats * own) / edge.visits as f64).abs() < 1e-4);
    }
}

fn game(line: &str) -> Game {
    parse::game(line, Castling::Standard).unwrap()
}

fn search(tree: &mut Tree, visits: u64) -> Summary {
    let params = SearchParams::default();
    let mut queue = Evaluator::free(0).unwrap().queue().unwrap();
    let (mut round, mut selector) = (Round::default(), Selector::new());
    while tree.room(&params, visits) > 0 {
        queue.clear(&params.eval);
        tree.gather(&mut round, &mut selector, &params, 64, visits);
        tree.enqueue(&mut round, &mut queue);
        queue.submit().unwrap();
        queue.collect().unwrap();
        tree.apply(&mut round, &queue);
    }
    tree.summary(1)
}

fn tree_at(game: &Game) -> Tree {
    let mut tree = Tree::new(8 << 20).unwrap();
    tree.set_position(game);
    tree
}

fn text(line: &MoveSummary) -> String {
    line.mv.to_uci(CastlingMode::Standard).to_string()
}

/// The signature changes whenever the search's behaviour does.
#[test]
fn searches_are_sound_and_keep_their_signature() {
    let mut signature = 0;
    for game in sample_games(1, 30) {
        let mut tree = tree_at(&game);
        let summary = search(&mut tree, 1000);
        tree.assert_sound();
        assert_eq!(
            summary.moves.iter().map(|line| line.visits).sum::<u64>(),
            999
        );
        assert_eq!(summary.moves.len(), game.position().legal_moves().len());
        let mut position = game.position().clone();
        for &m in &summary.moves[0].pv {
            position = position.play(m).unwrap();
        }
        signature = summary
            .moves
            .iter()
            .fold(signature, |hash, line| mix(hash, line.visits));
    }
    assert_eq!(signature, 2492679352020296105);
}

#[test]
fn mate_in_one_is_always_played() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let cases = [
        ("3R4/4PK2/7k/5P1p/p6P/P6P/8/8 w - - 2 77", "d8h8"),
        ("7k/8/6K1/8/8/8/8/R7 w - - 99 120", "a1a8"),
    ];
    for (line, mate) in cases {
        let mut tree = tree_at(&game(line));
        for visits in [0, 1, 2, 100] {
            let summary = search(&mut tree, visits);
            let chosen = summary.sample(100.0, &mut rng).unwrap();
            assert_eq!(
                (&*text(chosen), chosen.mate, chosen.values.q),
                (mate, Some(1), 1.0)
            );
            assert_eq!(
                summary.moves.len(),
                tree.game().position().legal_moves().len()
            );
        }
        tree.assert_sound();
    }
}

#[test]
fn the_winner_avoids_draws_and_the_loser_seeks_them() {
    let summary = search(&mut tree_at(&game("7k/8/8/8/8/8/P7/KR6 w - - 99 120")), 500);
    assert!(text(&summary.moves[0]).starts_with("a2"));

    let losing = "1q5k/8/8/8/8/8/7P/2N4K b - - 0 1 moves h8g8 c1e2 g8h8 e2c1 h8g8 c1e2 g8h8";
    let best = &search(&mut tree_at(&game(losing)), 2000).moves[0];
    assert_eq!(
        (&*text(best), best.values.q, best.values.d),
        ("e2c1", 0.0, 1.0)
    );
}

#[test]
fn a_drawn_root_is_still_searched() {
    let mut tree = tree_at(&game("7k/8/8/8/8/8/P7/KR6 w - - 120 120"));
    assert!(text(&search(&mut tree, 300).moves[0]).starts_with("a2"));
    tree.assert_sound();
}

#[test]
fn a_continued_game_keeps_its_branch_and_another_game_does_not() {
    let mut game = game("startpos moves e2e4");
    let mut tree = tree_at(&game);
    let best = search(&mut tree, 3000).moves.remove(0);
    game.push(best.mv);
    tree.set_position(&game);
    assert_eq!(
        (tree.visits(), tree.summary(1).moves[0].mv),
        (best.visits, best.pv[1])
    );
    assert_eq!(search(&mut tree, 3000).new_visits, 3000 - best.visits);
    tree.assert_sound();
    tree.set_position(&Game::new(game.position().clone()));
    assert_eq!(tree.visits(), 0);
}

#[test]
fn a_long_game_in_a_full_tree_reclaims_abandoned_branches() {
    let mut tree = Tree::new(1 << 20).unwrap();
    let mut game = Game::default();
    let (mut new_visits, mut reused) = (0, 0);
    while game.plies() < 60 && game.ending(&game.position().legal_moves()).is_none() {
        tree.set_position(&game);
        reused += tree.visits();
        let summary = search(&mut tree, 50_000);
        tree.assert_sound();
        assert!(summary.visits > 3500, "only {} visits", summary.visits);
        assert!(tree.bytes() <= 1 << 20);
        new_visits += summary.new_visits;
        game.push(summary.moves[0].mv);
    }
    assert!(
        new_visits > 60_000 && reused > 30_000,
        "{new_visits} new, {reused} reused"
    );
}

#[test]
fn a_restriction_overrides_the_old_tree_and_ends_with_the_position() {
    let game = Game::default();
    let mut tree = tree_at(&game);
    let worst = search(&mut tree, 1000).moves.pop().unwrap().mv;
    tree.restrict(&[worst]);
    let moves = search(&mut tree, 50).moves;
    assert_eq!((moves.len(), moves[0].mv, moves[0].visits), (1, worst, 49));
    tree.set_position(&game);
    assert_eq!(search(&mut tree, 50).moves.len(), 20);
}

#[test]
fn noise_changes_the_visits_and_not_the_priors_reported() {
    let mut tree = tree_at(&Game::default());
    let mut by_move = |seed: Option<u64>| {
        tree.clear();
        tree.set_position(&Game::default());
        if let Some(seed) = seed {
            tree.set_noise(
                Noise::default(),
                &mut Xoshiro256PlusPlus::seed_from_u64(seed),
            );
        }
        let mut moves = search(&mut tree, 400).moves;
        moves.sort_by_key(text);
        moves
            .iter()
            .map(|line| (line.visits, line.prior))
            .unzip::<_, _, Vec<_>, Vec<_>>()
    };
    let (plain, noisy) = (by_move(None), by_move(Some(1)));
    assert_ne!(plain.0, noisy.0);
    assert_eq!(plain.1, noisy.1);
    assert_eq!(plain, by_move(None));
}

#[test]
fn sampling_follows_the_visits() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let summary = search(&mut tree_at(&Game::default()), 201);
    let mut share_of_best = |temperature| {
        let is_best =
            |_: &u32| summary.sample(temperature, &mut rng).unwrap().mv == summary.moves[0].mv;
        (0..4000).filter(is_best).count() as f32 / 4000.0
    };
    assert!((share_of_best(1.0) - summary.moves[0].visits as f32 / 200.0).abs() < 0.03);
    assert_eq!((share_of_best(0.0), share_of_best(1e-4)), (1.0, 1.0));
}
