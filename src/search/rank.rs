//! Which of a node's moves is the one to play, and the order of the others.

use super::SearchParams;
use super::node::Edge;
use super::proof::Proof;
use super::select::Outlook;

/// A move may take a later line from another once it has this share of that one's visits.
const LATER_SHARE: f32 = 0.25;

/// A value that the move is unlikely to fall below.
fn lower_bound(params: &SearchParams, outlook: &Outlook, edge: &Edge) -> f32 {
    let visits = edge.visits as f32;
    let error = edge.estimate.deviation(visits) / visits.sqrt();
    match edge.visits {
        0 => f32::MIN,
        _ if edge.proof.is_open() => outlook.utility(edge) - params.choice_margin * error,
        _ => outlook.utility(edge),
    }
}

/// The move that a proven mate goes on with. Pruning may have left its siblings unproven.
pub fn surest(edges: impl Iterator<Item = Edge>) -> Option<Edge> {
    (edges.filter(|edge| !edge.proof.is_open())).max_by_key(|edge| (edge.proof, edge.visits))
}

/// The index of the move to play, unless there is none.
pub fn best(params: &SearchParams, outlook: &Outlook, edges: &[Edge]) -> Option<usize> {
    // Of equal moves the last is taken, which this makes the likeliest.
    let allowed = || (0..edges.len()).rev().filter(|&it| edges[it].barred == 0);
    let safest = allowed().max_by_key(|&index| edges[index].proof)?;
    let open = || allowed().filter(|&index| edges[index].proof.is_open());
    let most = open().map(|index| edges[index].visits).max();
    let Some(most) = most.filter(|_| !edges[safest].proof.is_win()) else {
        return Some(safest);
    };
    let bound = |&index: &usize| lower_bound(params, outlook, &edges[index]);
    let needed = f64::from(params.choice_share) * most as f64;
    let chosen = open()
        .filter(|&index| edges[index].visits as f64 >= needed)
        .max_by(|a, b| bound(a).total_cmp(&bound(b)))?;
    let utility = |index: usize| outlook.utility(&edges[index]);
    let prefers_draw = edges[safest].proof == Proof::DRAW && utility(safest) > utility(chosen);
    Some(if prefers_draw { safest } else { chosen })
}

/// The indices of the moves that may be played, best first. Each of the first `lines` is the best
/// without those before it. Then come wins, moves by their visits, and losses.
pub fn order(params: &SearchParams, outlook: &Outlook, edges: &[Edge], lines: usize) -> Vec<usize> {
    let (mut rest, mut order) = (edges.to_vec(), Vec::with_capacity(edges.len()));
    let mut params = *params;
    while order.len() < lines.max(1)
        && let Some(index) = best(&params, outlook, &rest)
    {
        rest[index].barred = 1;
        order.push(index);
        params.choice_share = LATER_SHARE;
    }
    let chosen = order.len();
    order.extend((0..edges.len()).filter(|&index| rest[index].barred == 0));
    let merit = |edge: &Edge| {
        let proof = Some(edge.proof).filter(|&proof| proof != Proof::DRAW);
        (proof.unwrap_or_default(), edge.visits)
    };
    order[chosen..].sort_by(|&a, &b| {
        let (a, b) = (&edges[a], &edges[b]);
        (merit(b).cmp(&merit(a))).then(b.estimate.q.total_cmp(&a.estimate.q))
    });
    order
}
