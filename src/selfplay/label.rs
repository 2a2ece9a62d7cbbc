//! The training targets that a search gives.

use shakmaty::Move;

use crate::data::{Label, Policy};
use crate::search::Summary;

/// The visits of each move that has any and that no proof rules out. Without those, a search has
/// only the priors to offer.
pub fn visit_policy(summary: &Summary) -> Policy {
    let playable = summary.playable();
    let visited = playable.iter().filter(|line| line.visits > 0);
    let visits: Vec<_> = visited.map(|line| (line.mv, line.visits as u32)).collect();
    match playable {
        [only] if summary.visits > 1 => Policy::Visits(vec![(only.mv, summary.visits as u32 - 1)]),
        _ if !visits.is_empty() => Policy::Visits(visits),
        [only] if only.proven.is_some() => Policy::Played,
        _ => {
            let sum: f32 = playable.iter().map(|line| line.prior).sum();
            let priors = playable.iter().map(|line| (line.mv, line.prior / sum));
            Policy::Probabilities(priors.collect())
        }
    }
}

pub fn label(summary: &Summary, played: Move, policy: Policy, full: bool) -> Label {
    let line = |m: Move| {
        summary
            .moves
            .iter()
            .find(|line| line.mv == m)
            .expect("the move is legal")
    };
    let divergence = |m: Move, p: f32| {
        if p > 0.0 {
            p * (p / line(m).prior).ln()
        } else {
            0.0
        }
    };
    let (best, surprise) = match &policy {
        Policy::Played => (played, divergence(played, 1.0)),
        Policy::Visits(visits) => {
            let total = visits.iter().map(|&(_, visits)| visits).sum::<u32>() as f32;
            let terms = visits
                .iter()
                .map(|&(m, visits)| divergence(m, visits as f32 / total));
            (summary.moves[0].mv, terms.sum())
        }
        Policy::Probabilities(weights) => {
            let likeliest = weights.iter().max_by(|a, b| a.1.total_cmp(&b.1));
            let terms = weights.iter().map(|&(m, p)| divergence(m, p));
            (likeliest.map_or(played, |&(m, _)| m), terms.sum())
        }
    };
    Label {
        full,
        policy,
        best,
        proven: line(best).proven.is_some(),
        visits: summary.visits as u32,
        // Rounded priors can take it just below zero.
        surprise: f32::max(surprise, 0.0),
        root_values: Some(summary.values),
        best_values: Some(line(best).values),
        played_values: Some(line(played).values),
        network_values: Some(summary.network_values),
    }
}
