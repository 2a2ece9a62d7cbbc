//! The Gumbel search at the root.

use super::*;
use crate::search::gumbel::Gumbel;

const EIGHT_MOVES: GumbelParams = GumbelParams {
    candidates: 8,
    scale: Some(7.0),
    transform: ValueTransform::Linear,
    noise: 1.0,
    keep_unvisited: false,
};

/// The move to play and the target, after 32 visits.
fn gumbel_search(tree: &mut Tree, root: GumbelParams, seed: u64) -> (Move, Vec<(Move, f32)>) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (params, mut gumbel) = (SearchParams::default(), Gumbel::default());
    let mut queue = Evaluator::free(0).unwrap().queue().unwrap();
    let (mut minibatch, mut selector) = (Minibatch::default(), Selector::new());
    search(tree, 1);
    gumbel.start(tree, root, 32, &mut rng);
    while tree.visits() < 32 {
        gumbel.gather(tree, &mut minibatch, &mut selector, &params);
        evaluate(tree, &mut minibatch, &mut queue, &params);
    }
    gumbel.finish(tree)
}

#[test]
fn a_gumbel_scale_adds_that_many_logits_for_a_unit_of_value() {
    let mut tree = tree_at(&Game::default());
    let seed = tree.game().current().key;
    let (_, policy) = gumbel_search(&mut tree, EIGHT_MOVES, seed);
    let mut visited = tree.summary(0).moves;
    visited.retain(|line| line.visits > 0);
    let offset = |line: &MoveSummary| {
        let (_, weight) = policy.iter().find(|&&(m, _)| m == line.mv).unwrap();
        (weight / line.prior).ln() - 7.0 * line.values.q
    };
    let first = &visited[0];
    assert!(
        visited
            .iter()
            .any(|line| (line.values.q - first.values.q).abs() > 0.01)
    );
    assert!(
        visited
            .iter()
            .all(|line| (offset(line) - offset(first)).abs() < 1e-3)
    );
}

#[test]
fn a_heavy_tailed_target_falls_as_a_power_of_the_loss_in_log_odds() {
    let mut tree = tree_at(&Game::default());
    let root = GumbelParams {
        transform: ValueTransform::HeavyTailed,
        ..EIGHT_MOVES
    };
    let (_, policy) = gumbel_search(&mut tree, root, 1);
    let summary = tree.summary(0);
    let own = summary.network_values;
    let variance = 1.04 - own.d - own.q * own.q;
    let visited = || summary.moves.iter().filter(|line| line.visits > 0);
    let best = visited()
        .max_by(|a, b| a.values.q.total_cmp(&b.values.q))
        .unwrap();
    let factor = |line: &MoveSummary| {
        let (_, weight) = policy.iter().find(|&&(m, _)| m == line.mv).unwrap();
        weight / line.prior
    };
    for line in visited() {
        let loss = 7.0 * (best.values.q - line.values.q) / variance;
        let expected = (1.0 + loss / 1.5).powf(-1.5);
        assert!((factor(line) / factor(best) / expected - 1.0).abs() < 1e-3);
    }
    assert!(visited().any(|line| factor(line) < 0.9 * factor(best)));
}

#[test]
fn without_noise_the_search_is_fixed_and_the_move_still_follows_its_target() {
    let root = GumbelParams {
        noise: 0.0,
        ..EIGHT_MOVES
    };
    let search = |seed| {
        let mut tree = tree_at(&Game::default());
        let (played, policy) = gumbel_search(&mut tree, root, seed);
        (played, policy, tree.summary(0).moves)
    };
    let (_, target, lines) = search(0);
    let games: Vec<_> = (0..600).map(search).collect();
    assert!(games.iter().all(|(_, policy, _)| *policy == target));
    let is_visited = |m: Move| lines.iter().any(|line| line.mv == m && line.visits > 0);
    let visited = || target.iter().filter(|&&(m, _)| is_visited(m));
    let sum: f32 = visited().map(|(_, chance)| chance).sum();
    for (m, chance) in visited() {
        let share = games.iter().filter(|(played, ..)| played == m).count() as f32 / 600.0;
        assert!((share - chance / sum).abs() < 0.06, "{m}: {share}");
    }
}

#[test]
fn gumbel_targets_leave_out_what_proofs_rule_out() {
    let mut ruled_out = 0;
    for (game, keep_unvisited) in before_mates(50)
        .into_iter()
        .flat_map(|it| [(it.clone(), false), (it, true)])
    {
        let mut tree = tree_at(&game);
        let root = GumbelParams {
            scale: None,
            keep_unvisited,
            ..EIGHT_MOVES
        };
        let (played, policy) = gumbel_search(&mut tree, root, game.current().key);
        let moves = tree.summary(0).moves;
        assert!((policy.iter().map(|&(_, weight)| weight).sum::<f32>() - 1.0).abs() < 1e-4);
        let is_lost = |line: &&MoveSummary| line.proven == Some(Ordering::Less);
        for lost in moves
            .iter()
            .filter(is_lost)
            .filter(|_| !is_lost(&&moves[0]))
        {
            assert!(played != lost.mv && policy.contains(&(lost.mv, 0.0)));
            ruled_out += 1;
        }
    }
    assert!(ruled_out > 20);
}

#[test]
fn unvisited_moves_can_keep_the_networks_probability_in_a_gumbel_target() {
    let mut tree = tree_at(&Game::default());
    let root = GumbelParams {
        keep_unvisited: true,
        ..EIGHT_MOVES
    };
    let seed = tree.game().current().key;
    let (_, policy) = gumbel_search(&mut tree, root, seed);
    let moves = tree.summary(0).moves;
    let temperature = SearchParams::default().eval.policy_temperature;
    let sum: f32 = moves.iter().map(|line| line.prior.powf(temperature)).sum();
    let is_kept = |line: &&MoveSummary| {
        let (_, weight) = policy.iter().find(|&&(m, _)| m == line.mv).unwrap();
        (weight * sum / line.prior.powf(temperature) - 1.0).abs() < 1e-3
    };
    let kept: Vec<_> = moves.iter().filter(is_kept).collect();
    assert!(kept.len() == 12 && kept.iter().all(|line| line.visits == 0));
}
