//! Which of a node's moves is the one to play, and the order of the others.

use super::SearchParams;
use super::node::Edge;
use super::proof::Proof;
use super::puct::Puct;

/// A move may take a later line from another once it has this share of that one's visits.
const LATER_SHARE: f32 = 0.25;

/// The lower confidence bound of the move's utility, by which Leela Zero and KataGo choose too. A move
/// that the network thinks unlikely needs more evidence.
fn lower_bound(params: &SearchParams, puct: &Puct, edge: &Edge) -> f32 {
    let visits = edge.visits as f32;
    let error = edge.estimate.deviation(visits) / visits.sqrt();
    let margin = params.choice_margin - params.choice_prior * edge.candidate.prior().log2();
    match edge.visits {
        0 => f32::MIN,
        _ if edge.proof.is_unproven() => puct.utility(edge) - margin * error,
        _ => puct.utility(edge),
    }
}

/// The move that a proven mate goes on with. Pruning may have left its siblings unproven.
pub fn proving_edge(edges: impl Iterator<Item = Edge>) -> Option<Edge> {
    (edges.filter(|edge| !edge.proof.is_unproven())).max_by_key(|edge| (edge.proof, edge.visits))
}

/// The index of the move to play, unless there is none.
pub fn best(params: &SearchParams, puct: &Puct, edges: &[Edge]) -> Option<usize> {
    // Of equal moves the last is taken, which this makes the likeliest.
    let allowed = || (0..edges.len()).rev().filter(|&it| edges[it].excluded == 0);
    let safest = allowed().max_by_key(|&index| edges[index].proof)?;
    let open = || allowed().filter(|&index| edges[index].proof.is_unproven());
    let most = open().map(|index| edges[index].visits).max();
    let Some(most) = most.filter(|_| !edges[safest].proof.is_win()) else {
        return Some(safest);
    };
    let bound = |&index: &usize| lower_bound(params, puct, &edges[index]);
    let needed = f64::from(params.choice_share) * most as f64;
    let chosen = open()
        .filter(|&index| edges[index].visits as f64 >= needed)
        .max_by(|a, b| bound(a).total_cmp(&bound(b)))?;
    let utility = |index: usize| puct.utility(&edges[index]);
    let prefers_draw = edges[safest].proof == Proof::DRAW && utility(safest) > utility(chosen);
    Some(if prefers_draw { safest } else { chosen })
}

/// The indices of the moves that may be played, best first. Each of the first `lines` is the best
/// without those before it. Then come wins, moves by their visits, and losses.
pub fn order(params: &SearchParams, puct: &Puct, edges: &[Edge], lines: usize) -> Vec<usize> {
    let mut rest = edges.to_vec();
    let mut order = Vec::with_capacity(edges.len());
    let mut params = *params;
    while order.len() < lines.max(1)
        && let Some(index) = best(&params, puct, &rest)
    {
        rest[index].excluded = 1;
        order.push(index);
        params.choice_share = LATER_SHARE;
    }
    let chosen = order.len();
    order.extend((0..edges.len()).filter(|&index| rest[index].excluded == 0));
    let score = |edge: &Edge| {
        let proof = Some(edge.proof).filter(|&proof| proof != Proof::DRAW);
        (proof.unwrap_or_default(), edge.visits)
    };
    order[chosen..].sort_by(|&a, &b| {
        let (a, b) = (&edges[a], &edges[b]);
        (score(b).cmp(&score(a))).then(b.estimate.q.total_cmp(&a.estimate.q))
    });
    order
}
