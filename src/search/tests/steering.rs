//! What the root's value, the variances and the priors do to selection, backup and the choice of move.

use rand::RngExt;

use super::*;
use crate::eval::Candidate;
use crate::search::puct::{Expectations, Puct};

fn edge(visits: u64, q: f32, deviation: f32, prior: f32) -> Edge {
    let estimate = Estimate {
        q,
        variance: deviation * deviation,
        ..Estimate::default()
    };
    Edge {
        visits,
        estimate,
        ..Edge::new(Candidate::default().with_prior(prior))
    }
}

#[test]
fn a_node_tries_more_moves_when_it_fails_low_and_fewer_when_it_fails_high() {
    let params = SearchParams::default();
    let edges = [edge(6, 0.0, 0.1, 0.5)];
    let untried = Edge::new(Candidate::default());
    let [high, level, low] = [-0.2, 0.0, 0.2].map(|root| {
        let expected = Expectations {
            root: Some(root),
            network: 0.0,
        };
        let puct = Puct::new(&params, Estimate::default(), &edges, expected, 0.0, false);
        puct.utility(&untried) + puct.bonus(0.1, 0.0, 1.0)
    });
    assert!(
        high + 0.1 < level && level + 0.1 < low,
        "{high} {level} {low}"
    );
}

#[test]
fn the_roots_value_steers_a_search_of_one_line_only() {
    let without = SearchParams {
        cpuct_fail_low: 0.0,
        fpu_fail_high: 0.0,
        ..SearchParams::default()
    };
    let is_steered = |lines| {
        let [with, without] = [SearchParams::default(), without].map(|params| {
            let mut tree = tree_at(&Game::default());
            tree.set_multi_pv(lines);
            let moves = search_with(&mut tree, 500, &params).moves;
            Vec::from_iter(moves.iter().map(|line| (line.visits, line.values.q)))
        });
        with != without
    };
    assert!(is_steered(1) && !is_steered(3));
}

#[test]
fn backup_agrees_with_its_formula() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut tree = tree_at(&Game::default());
    search(&mut tree, 1);
    let root = tree.pool.node(tree.root_state().root.child);
    let params = SearchParams {
        pawn_correction: 0.0,
        move_correction: 0.0,
        ..SearchParams::default()
    };
    let backup = Backup::new(&tree, &params);
    for _ in 0..200 {
        let edges = [3, 40, 100_000].map(|most| {
            let (q, deviation) = (rng.random_range(-0.4..0.4), rng.random_range(-0.1..0.4f32));
            edge(rng.random_range(1..most), q, deviation.max(0.0), 0.3)
        });
        let edges = &edges[..rng.random_range(1..=3)];
        let own = (params.own_value_weight, root.values().q, 0.0);
        let moves =
            (edges.iter()).map(|it| (it.visits as f32, it.estimate.q, it.estimate.variance));
        let (mut sum, mut total) = (0.0, 0.0);
        for (visits, q, variance) in moves.chain([own]) {
            let variance = (variance * visits + 2.0 * 0.15 * 0.15) / (visits + 2.0) + 0.001;
            let weight = visits * (params.backup_sharpness * q).exp()
                / variance.powf(params.backup_precision);
            (sum, total) = (sum + weight * q, total + weight);
        }
        let own = backup.own_term(&root, 0);
        let (estimate, _) = backup.node(&root, &own, edges.iter().copied(), 0, 1);
        assert!(
            (estimate.after().q - sum / total).abs() < 0.005,
            "{edges:?}"
        );
    }
}

#[test]
fn an_unlikely_move_needs_a_larger_lead_until_the_search_is_sure() {
    let params = SearchParams::default();
    let is_chosen = |visits, prior| {
        let edges = [
            edge(visits, 0.1, 0.15, 0.4),
            edge(visits, 0.11, 0.15, prior),
        ];
        let expected = Expectations::default();
        let puct = Puct::new(&params, Estimate::default(), &edges, expected, 0.0, true);
        rank::best(&params, &puct, &edges) == Some(1)
    };
    assert!(is_chosen(200, 0.4) && !is_chosen(200, 0.01) && is_chosen(20_000, 0.01));
}
