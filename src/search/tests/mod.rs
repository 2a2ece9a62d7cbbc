//! Whole searches on the free evaluator.

mod contempt;
mod endings;
mod files;
mod gumbel;
mod steering;

use std::cmp::Ordering;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use shakmaty::{CastlingMode, Chess, Color, Move, Position};

use super::backup::Backup;
use super::mate_search::MateSearch;
use super::node::{Edge, Estimate, MAX_EDGES, NodeId};
use super::pool::NodePool;
use super::proof::Proof;
use super::*;
use crate::chess::parse;
use crate::chess::tests::{game, overcrowded};
use crate::chess::{Ending, Game, mix, sample_games};
use crate::eval::{Evaluator, Queue};

impl Tree {
    fn set_position(&mut self, game: &Game) {
        self.move_root(|own| own.clone_from(game));
    }

    /// Checks the whole tree against the rules, and every proof against the moves below it.
    pub fn assert_sound(&self) {
        let state = self.root_state().clone();
        assert_eq!((state.pending, state.root.in_flight), (0, 0));
        self.assert_node(state.root.child, &mut self.game().clone());
    }

    /// Returns the proof that the node's moves give.
    fn assert_node(&self, node: NodeId, game: &mut Game) -> Option<Proof> {
        let (header, legal) = (self.pool.node(node), game.position().legal_moves());
        assert_eq!(usize::from(header.moves), legal.len());
        let mut room = [Default::default(); MAX_EDGES];
        let candidates = self.pool.candidates(node, &mut room);
        let moves = Vec::from_iter(candidates.iter().map(|it| it.to_move(game.position())));
        assert!(legal.iter().all(|m| moves.contains(m)));
        let total: f32 = candidates.iter().map(|it| it.prior()).sum();
        assert!((total - 1.0).abs() < 0.02, "{total}");
        let untried = &candidates[header.edge_count.into()..];
        assert!(untried.is_sorted_by(|a, b| a.prior() >= b.prior()));
        for (edge, listed) in self.pool.edges(&header).zip(moves) {
            let m = edge.candidate.to_move(game.position());
            assert_eq!(m, listed);
            game.push(m);
            self.assert_edge(&edge, game);
            game.truncate(game.plies() - 1);
        }
        rank::proving_edge(self.pool.edges(&header)).map(|edge| edge.proof.before())
    }

    fn assert_edge(&self, edge: &Edge, game: &mut Game) {
        assert_eq!(edge.in_flight, 0);
        assert!(edge.estimate.q.abs() <= 1.001 && (0.0..=1.001).contains(&edge.estimate.d));
        let legal = game.position().legal_moves();
        match game.ending(&legal) {
            Some(_) if edge.visits == 0 => {}
            Some(Ending::Checkmate) => assert_eq!(edge.proof, Proof::mate(1)),
            Some(_) => assert_eq!((edge.proof, edge.child), (Proof::DRAW, NodeId::NONE)),
            None if edge.child != NodeId::NONE => {
                let below = self.assert_node(edge.child, game);
                if let Some(plies) = edge.proof.plies_to_mate() {
                    let below = below.unwrap();
                    assert_eq!(below.result(), edge.proof.result());
                    assert!(below.plies_to_mate().is_some_and(|it| it <= plies));
                }
            }
            None => {
                let moves = edge.proof.moves_to_mate().map(i32::unsigned_abs);
                assert!(moves.is_none() || moves == mate::by_checks(game, &legal, 4));
            }
        }
    }
}

impl Searcher {
    pub fn assert_sound(&self) {
        self.tree.assert_sound();
    }
}

fn evaluate(tree: &mut Tree, minibatch: &mut Minibatch, queue: &mut Queue, params: &SearchParams) {
    queue.clear(&params.eval);
    tree.enqueue(minibatch, queue);
    queue.submit().unwrap();
    queue.collect().unwrap();
    tree.apply(minibatch, queue);
}

fn search_with(tree: &mut Tree, visits: u64, params: &SearchParams) -> Summary {
    let mut queue = Evaluator::free(0).unwrap().queue().unwrap();
    search_on(&mut queue, tree, visits, params)
}

fn search_on(queue: &mut Queue, tree: &mut Tree, visits: u64, params: &SearchParams) -> Summary {
    let (mut minibatch, mut selector) = (Minibatch::default(), Selector::new());
    while tree.room(params, visits) > 0 {
        tree.gather(&mut minibatch, &mut selector, params, 64, visits);
        evaluate(tree, &mut minibatch, queue, params);
    }
    tree.summary(1)
}

fn search(tree: &mut Tree, visits: u64) -> Summary {
    search_with(tree, visits, &SearchParams::default())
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
    assert_eq!(signature, 6398396937324503117);
}

#[test]
fn a_move_that_did_well_elsewhere_is_tried_first_below_the_root() {
    let replies = |history_weight| {
        let mut tree = tree_at(&Game::default());
        let after = game("startpos moves e2e4");
        let mut probe = tree_at(&after);
        search(&mut probe, 1);
        let least_likely = probe.pool.candidate(probe.root_state().root.child, 19);
        let mut history = tree.histories[0].lock().unwrap();
        (0..100).for_each(|_| history.update(Color::Black, least_likely, 1.0));
        drop(history);
        let params = SearchParams {
            history_weight,
            ..SearchParams::default()
        };
        search_with(&mut tree, 60, &params);
        tree.assert_sound();
        let root = tree.pool.node(tree.root_state().root.child);
        let nodes = tree
            .pool
            .edges(&root)
            .map(|edge| tree.pool.node(edge.child));
        let firsts = nodes.filter_map(|node| tree.pool.edges(&node).next());
        let is_it = firsts.map(|edge| edge.candidate.move_code() == least_likely.move_code());
        is_it.filter(|&it| it).count()
    };
    let (without, with) = (replies(0.0), replies(50.0));
    assert!(with >= without + 3, "{without} and {with}");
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
fn stepping_back_and_forth_keeps_the_analysis() {
    let at = |moves: &str| game(&format!("startpos moves {moves}"));
    let mut tree = tree_at(&at("e2e4 e7e5"));
    let later = search(&mut tree, 3000);
    let mut visit = |game: &Game, visits| {
        tree.set_position(game);
        let summary = search(&mut tree, visits);
        tree.assert_sound();
        summary
    };
    let earlier = visit(&at("e2e4"), 500);
    let worst = earlier.moves.iter().rfind(|line| text(line) != "e7e5");
    let aside = at(&format!("e2e4 {}", text(worst.unwrap())));
    visit(&aside, 4000);
    visit(&game("7k/8/8/8/8/8/P7/KR6 w - - 0 1"), 200);

    let again = visit(&at("e2e4"), 0);
    assert_eq!(
        (again.visits, again.moves[0].mv),
        (500, earlier.moves[0].mv)
    );
    assert_eq!(visit(&aside, 0).visits, 4000);
    assert!(visit(&at("e2e4 e7e5"), 0).visits >= later.visits);
}

#[test]
fn a_full_tree_is_pruned_and_the_search_goes_on() {
    for bytes in [0, 1 << 18, 4 << 20] {
        let mut tree = Tree::new(bytes).unwrap();
        let visits = 20_000 + bytes as u64 / 32;
        let summary = search(&mut tree, visits);
        tree.assert_sound();
        assert_eq!(summary.visits, visits);
        assert!(
            (600..=1000).contains(&summary.hashfull),
            "{}",
            summary.hashfull
        );
        assert!(bytes == 0 || tree.bytes() <= bytes && summary.moves[0].pv.len() > 2);
    }
}

/// As a `Hash` of over 46 GB makes them.
#[test]
fn ids_that_count_larger_units_change_no_search() {
    for shift in [1, 5] {
        let mut tree = tree_at(&Game::default());
        let visits = |summary: Summary| Vec::from_iter(summary.moves.iter().map(|it| it.visits));
        let usual = visits(search(&mut tree, 3000));
        tree.clear();
        tree.pool = NodePool::with_shift(4 << 20, shift).unwrap();
        assert_eq!(visits(search(&mut tree, 3000)), usual);
        assert!(search(&mut tree, 60_000).hashfull > 600);
        tree.assert_sound();
    }
}

#[test]
fn a_long_game_in_a_small_tree_forgets_earlier_positions_first() {
    let mut tree = Tree::new(1 << 20).unwrap();
    let mut game = Game::default();
    let mut expected = 0;
    while game.plies() < 60 && game.ending(&game.position().legal_moves()).is_none() {
        tree.set_position(&game);
        assert!(tree.visits() + 50 >= expected);
        let best = search(&mut tree, 3000).moves.remove(0);
        tree.assert_sound();
        expected = if best.proven.is_none() {
            best.visits * 9 / 10
        } else {
            0
        };
        game.push(best.mv);
    }
    tree.set_position(&Game::default());
    assert_eq!(tree.visits(), 0);
}

#[test]
fn the_position_with_most_moves_fits_a_tree_that_is_full() {
    let mut tree = Tree::new(0).unwrap();
    search(&mut tree, 2000);
    tree.set_position(&game(parse::MOST_MOVES));
    tree.set_multi_pv(500);
    assert_eq!(search(&mut tree, 2000).moves.len(), 239);
    assert!(
        tree.summary(500)
            .moves
            .iter()
            .all(|line| !line.pv.is_empty())
    );
}

#[test]
fn a_search_that_meets_more_moves_than_a_node_holds_gives_legal_lines() {
    // White has 254 or 265 replies.
    let position = overcrowded("QQQQQQBk/Q5RB/Q6Q/Q6Q/Q6Q/Q6Q/Q5nQ/KQQQQQQQ b - - 0 1");
    let params = SearchParams {
        leaf_mate: 0,
        ..SearchParams::default()
    };
    let mut tree = tree_at(&Game::new(position.clone()));
    tree.set_multi_pv(4);
    search_with(&mut tree, 2000, &params);
    let lines = tree.summary(4).moves;
    assert_eq!(lines.len(), 4);
    for line in lines {
        let end = line
            .pv
            .iter()
            .try_fold(position.clone(), |at, &m| at.play(m).ok());
        assert!(line.pv.len() > 1 && end.is_some(), "{line:?}");
    }
}

#[test]
fn counts_and_means_stay_exact_into_the_billions() {
    let mut tree = tree_at(&Game::default());
    search(&mut tree, 2000);
    let root = tree.pool.node(tree.root_state().root.child);
    for (index, place) in tree.pool.edge_ids(&root).enumerate() {
        let many = [(1 << 31) - 50, (1 << 32) - 50][index % 2];
        tree.pool
            .writer()
            .unlocked()
            .change(place, |edge| edge.visits = many);
    }
    tree.set_position(&Game::default());
    let before = tree.visits();
    assert_eq!(before, 1 + 10 * ((3 << 31) - 100));
    let summary = search(&mut tree, before + 5000);
    let visits: u64 = summary.moves.iter().map(|line| line.visits).sum();
    assert_eq!((summary.new_visits, visits), (5000, before + 4999));

    let mean = |visits: [u64; 2]| {
        let edges = [0, 1].map(|index| Edge {
            visits: visits[index],
            estimate: Estimate {
                q: index as f32,
                ..Estimate::default()
            },
            ..Edge::new(Default::default())
        });
        let params = SearchParams::plain();
        let backup = Backup::new(&tree, &params);
        let own = backup.own_term(&root, 0);
        -backup.node(&root, &own, edges.into_iter(), 0, 1).0.q
    };
    assert!((mean([20_000_000; 2]) - 0.5).abs() < 1e-6);
    assert!((mean([30 << 32, 10 << 32]) - 0.25).abs() < 1e-6);
}

#[test]
fn a_restriction_overrides_the_old_tree_and_ends_with_the_position() {
    let game = Game::default();
    let mut tree = tree_at(&game);
    let mut moves = search(&mut tree, 1000).moves;
    let worst = moves.pop().unwrap();
    tree.restrict(&[worst.mv]);
    assert_eq!(tree.visits(), worst.visits + 1);
    let only = search(&mut tree, 5000).moves;
    assert_eq!(
        (only.len(), only[0].mv, only[0].visits),
        (1, worst.mv, 4999)
    );
    tree.set_position(&game);
    let after = search(&mut tree, 0);
    assert_eq!((after.moves.len(), after.moves[0].mv), (20, moves[0].mv));
}

#[test]
fn later_lines_get_their_share_of_the_visits() {
    let third = |lines| {
        let mut tree = tree_at(&game("startpos moves e2e4 e7e5 g1f3 d8h4"));
        tree.set_multi_pv(lines);
        let moves = search(&mut tree, 6000).moves;
        assert_eq!(text(&moves[0]), "f3h4");
        moves[1].visits.min(moves[2].visits)
    };
    assert!(
        third(1) < 200 && third(3) > 600,
        "{} {}",
        third(1),
        third(3)
    );
}

/// The moves in which the side to move can force mate, found by trying everything.
fn plain_mate(game: &mut Game, within: u32) -> Option<u32> {
    fn mates(game: &mut Game, within: u32, attacks: bool) -> bool {
        let legal = game.position().legal_moves();
        match game.ending(&legal) {
            Some(ending) => return !attacks && ending == Ending::Checkmate,
            None if within == 0 => return false,
            None => {}
        }
        let mut outcomes = legal.into_iter().map(|m| {
            game.push(m);
            let mates = mates(game, within - u32::from(attacks), !attacks);
            game.truncate(game.plies() - 1);
            mates
        });
        outcomes.any(|mates| mates == attacks) == attacks
    }
    (1..=within).find(|&length| mates(game, length, true))
}

/// Checks that a move's line is as long as its mate, and ends in one.
fn assert_mating_line(game: &Game, line: &MoveSummary) {
    let moves = line.mate.unwrap();
    assert_eq!(line.pv.len() as i32, 2 * moves.abs() - i32::from(moves > 0));
    let play = |position: Chess, &m: &_| position.play(m).unwrap();
    assert!(
        line.pv
            .iter()
            .fold(game.position().clone(), play)
            .is_checkmate()
    );
}

/// Positions a few plies before the end of games between a searcher and a random mover.
fn before_mates(count: usize) -> Vec<Game> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut positions = Vec::new();
    let mut tree = Tree::new(1 << 16).unwrap();
    while positions.len() < count {
        tree.set_position(&Game::default());
        while tree.game().outcome().is_none() {
            let m = match tree.game().plies() % 2 {
                0 => search(&mut tree, 20).moves[0].mv,
                _ => *tree.moves.choose(&mut rng).unwrap(),
            };
            tree.clear();
            tree.move_root(|game| game.push(m));
        }
        let mut game = tree.game().clone();
        for _ in 0..5 {
            game.truncate(game.plies() - 1);
            positions.push(game.clone());
        }
    }
    positions
}

fn solve(tree: &Tree, slices: usize) -> Summary {
    let mut search = MateSearch::new(1 << 24);
    search.start(tree);
    (0..slices).for_each(|_| search.run(tree, 1.0));
    tree.summary(1)
}

#[test]
fn the_solver_agrees_with_trying_everything() {
    let mut found = [0; 3];
    for mut game in before_mates(100) {
        let mut tree = tree_at(&game);
        tree.seek_mate(2);
        let (summary, expected) = (solve(&tree, 10), plain_mate(&mut game, 2));
        assert_eq!(summary.moves[0].mate, expected.map(|moves| moves as i32));
        match expected {
            Some(_) => assert_mating_line(&game, &summary.moves[0]),
            None => assert_eq!(summary.no_mate_within, 2),
        }
        found[expected.unwrap_or(0) as usize] += 1;
    }
    assert!(found.iter().all(|&count| count >= 5), "{found:?}");
}

#[test]
fn proven_mates_are_true_and_have_their_lines_even_after_pruning() {
    let mut lengths = Vec::new();
    for mut game in before_mates(60) {
        let mut tree = Tree::new(0).unwrap();
        tree.set_position(&game);
        // Otherwise a mate would take all the visits, and nothing would be pruned.
        tree.set_multi_pv(4);
        search(&mut tree, 3000);
        tree.assert_sound();
        let moves = tree.summary(usize::MAX).moves;
        assert!(moves.is_sorted_by_key(|line| line.proven == Some(Ordering::Less)));
        for line in moves.iter().filter(|line| line.mate.is_some()) {
            assert_mating_line(&game, line);
            lengths.extend(line.mate);
        }
        if let Some(moves @ 1..=2) = moves[0].mate {
            assert!(plain_mate(&mut game, moves as u32).is_some());
        }
    }
    assert!(
        [-2, -1, 1, 2, 3]
            .iter()
            .all(|length| lengths.contains(length))
    );
}

#[test]
fn pruning_keeps_the_longest_defence_of_every_mate() {
    let game = game("6k1/8/5K2/8/8/8/8/R7 w - - 0 1");
    let mut tree = Tree::new(1 << 18).unwrap();
    tree.set_position(&game);
    tree.set_multi_pv(40);
    search(&mut tree, 40_000);
    tree.assert_sound();
    let moves = tree.summary(40).moves;
    let mates: Vec<_> = moves.iter().filter(|line| line.mate.is_some()).collect();
    assert!(mates.len() > 5 && tree.summary(0).hashfull > 600);
    mates
        .iter()
        .for_each(|line| assert_mating_line(&game, line));
}

#[test]
fn a_mate_in_three_is_found_and_remembered_along_its_line() {
    let mut game = game("1kr2b2/1p3p2/p5pp/r7/3Nn1PN/3BPP1P/bP6/K2R2R1 b - - 4 29");
    let mut tree = tree_at(&game);
    tree.seek_mate(3);
    let best = solve(&tree, 100).moves.remove(0);
    assert_eq!((&*text(&best), best.mate), ("c8c1", Some(3)));
    assert_mating_line(&game, &best);
    best.pv[..2].iter().for_each(|&m| game.push(m));
    tree.set_position(&game);
    assert_eq!(tree.summary(1).moves[0].mate, Some(2));
    game.truncate(0);
    tree.set_position(&game);
    assert_eq!(tree.summary(1).moves[0].pv, best.pv);
}

#[test]
fn stepping_back_keeps_a_mate_that_the_tree_has_proven() {
    let mut game = game("6k1/8/5K2/8/8/8/8/R7 w - - 0 1");
    let mut tree = tree_at(&game);
    let best = search(&mut tree, 5000).moves.remove(0);
    assert!(best.mate > Some(1));
    for &m in &best.pv[..2] {
        game.push(m);
        tree.set_position(&game);
    }
    game.truncate(0);
    tree.set_position(&game);
    tree.assert_sound();
    let again = tree.summary(1).moves.remove(0);
    assert_eq!(again.mate, best.mate);
    assert_mating_line(&game, &again);
}

#[test]
fn a_restricted_search_does_not_change_the_value_of_the_move_before() {
    let mut game = Game::default();
    let mut tree = tree_at(&game);
    let best = search(&mut tree, 1000).moves.remove(0);
    game.push(best.mv);
    tree.set_position(&game);
    let worst = tree.summary(0).moves.pop().unwrap();
    tree.restrict(&[worst.mv]);
    search(&mut tree, 1000);
    tree.set_position(&Game::default());
    assert_eq!(tree.summary(0).moves[0].values, best.values);
}

#[test]
fn the_solver_respects_the_draw_rules() {
    let mate_at = |clock: u32| {
        let mut tree = tree_at(&game(&format!("7k/8/5K2/8/8/8/8/R7 w - - {clock} 120")));
        tree.seek_mate(3);
        solve(&tree, 20).moves[0].mate
    };
    assert_eq!([97, 98].map(mate_at), [Some(2), None]);
}

#[test]
fn a_move_proven_lost_is_never_played_while_another_is_not() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let game = game("5rk1/6p1/p3R2p/3Q4/P1p5/1nPPRP2/1P1K4/7q w - - 29 52");
    for visits in [3, 10, 1000] {
        let summary = search(&mut tree_at(&game), visits);
        assert_eq!(summary.moves[1].mate, Some(-1));
        assert!((0..20).all(|_| text(summary.sample(100.0, &mut rng).unwrap()) == "d2e2"));
    }
}

#[test]
fn a_repetition_is_a_draw_only_while_it_lies_within_the_search() {
    let start = "6k1/6p1/8/7Q/8/8/rr6/4K3 w - - 0 1 moves";
    let mut tree = tree_at(&game(start));
    let check = game(&format!("{start} h5e8")).current().last_move;
    tree.restrict(check.as_slice());
    let wide = SearchParams {
        fpu_reduction: -1.0,
        ..SearchParams::default()
    };
    search_with(&mut tree, 500, &wide);
    let mut edge = tree.root_state().root;
    for moves in ["h5e8", "h5e8 g8h7", "h5e8 g8h7 e8h5", "h5e8 g8h7 e8h5 h7g8"] {
        let frames = game(&format!("{start} {moves}")).frames().to_vec();
        let [.., before, after] = &frames[..] else {
            unreachable!();
        };
        let is_played = |e: &Edge| Some(e.candidate.to_move(&before.position)) == after.last_move;
        let mut edges = tree.pool.edges(&tree.pool.node(edge.child));
        edge = edges.find(is_played).unwrap();
    }
    assert_eq!((edge.proof, edge.cycle), (Proof::DRAW, 4));

    tree.set_position(&game(&format!("{start} h5e8 g8h7 e8h5")));
    let back = search(&mut tree, 100).moves.remove(0);
    assert_eq!((&*text(&back), back.proven), ("h7g8", None));
    assert!(back.pv.len() > 1);
}

#[test]
fn the_draw_score_decides_whether_to_repeat() {
    let twice = game("startpos moves g1f3 g8f6 f3g1 f6g8 g1f3 g8f6 f3g1");
    let repeats = |draw_score| {
        let params = SearchParams {
            draw_score,
            ..SearchParams::default()
        };
        text(&search_with(&mut tree_at(&twice), 2000, &params).moves[0]) == "f6g8"
    };
    assert_eq!([-0.8, 0.8].map(repeats), [true, false]);
}

#[test]
fn tablebase_results_are_proofs_without_a_mate_score() {
    let mut tree = tree_at(&game("7k/8/8/8/8/2n5/8/K1R5 w - - 0 1"));
    tree.set_probe(Some(Arc::new(|position: &Chess| {
        let board = position.board();
        let wins = (board.rooks() & position.us())
            .count()
            .cmp(&(board.rooks() & position.them()).count());
        (board.occupied().count() <= 3).then_some(wins)
    })));
    let summary = search(&mut tree, 300);
    let best = &summary.moves[0];
    assert_eq!(
        (&*text(best), best.proven, best.mate, best.values.q),
        ("c1c3", Some(Ordering::Greater), None, 1.0)
    );
    assert!(summary.table_hits > 0);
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
