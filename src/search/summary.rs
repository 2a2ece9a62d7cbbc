//! What a search has found so far.

use std::cmp::Ordering;

use shakmaty::{Move, Position};

use super::Tree;
use super::store::{Edge, Verdict};
use crate::backend::Values;

/// A snapshot of the root.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The root's visits, reused ones included.
    pub visits: u64,
    /// Those since the position was set.
    pub new_visits: u64,
    /// The mean of all visits, for the side to move.
    pub values: Values,
    /// The network's own view of the root.
    pub network_values: Values,
    /// The length of the longest new visit, and at least 1.
    pub seldepth: u32,
    /// How full the tree is, in thousandths.
    pub hashfull: u32,
    /// Every move that may be played, best first.
    pub moves: Vec<MoveSummary>,
}

#[derive(Clone, Debug)]
pub struct MoveSummary {
    pub mv: Move,
    pub visits: u64,
    /// Without noise.
    pub prior: f32,
    /// For the side that plays the move, which counts among the plies left. An unvisited move has
    /// the root's.
    pub values: Values,
    /// In moves, if the move is known to mate.
    pub mate: Option<i32>,
    /// The expected line, which starts with the move.
    pub pv: Vec<Move>,
}

/// Orders moves from worst to best.
fn compare(a: &Edge, b: &Edge) -> Ordering {
    let certain = |edge: &Edge| (edge.verdict == Verdict::MATE, edge.visits);
    (certain(a).cmp(&certain(b)))
        .then(a.q.total_cmp(&b.q))
        .then(a.candidate.prior().total_cmp(&b.candidate.prior()))
}

impl Tree {
    /// The root as it stands, with whole lines for the best `pv_lines` moves.
    pub fn summary(&self, pv_lines: usize) -> Summary {
        let mut summary = self.bare_summary();
        let edges = self.ranked_edges();
        for (place, line) in summary.moves.iter_mut().enumerate() {
            line.pv.push(line.mv);
            if place < pv_lines
                && let Some((edge, _)) = edges.get(place)
            {
                self.extend_line(edge, &mut line.pv);
            }
        }
        summary
    }

    /// As [`Tree::summary`], but cheaper: every `pv` is empty.
    pub fn bare_summary(&self) -> Summary {
        let position = self.game().position();
        let values = Values {
            q: 0.0 - self.root.q as f32,
            d: self.root.d as f32,
            m: self.root.m,
        };
        let describe = |mv: Move, edge: &Edge, prior: f32| {
            let (q, d, m) = match edge.visits {
                _ if self.mate == Some(mv) => (1.0, 0.0, 1.0),
                0 => (values.q, values.d, values.m),
                _ => (edge.q as f32, edge.d as f32, edge.m + 1.0),
            };
            MoveSummary {
                mv,
                visits: edge.visits,
                prior,
                values: Values { q, d, m },
                mate: (self.mate == Some(mv)).then_some(1),
                pv: Vec::new(),
            }
        };
        let mut moves: Vec<_> = if self.is_evaluated() {
            let edges = self.ranked_edges().into_iter();
            edges
                .map(|(edge, prior)| describe(edge.candidate.to_move(position), &edge, prior))
                .collect()
        } else {
            let (unvisited, prior) = (Edge::new(Default::default()), 1.0 / self.moves.len() as f32);
            self.moves
                .iter()
                .map(|&mv| describe(mv, &unvisited, prior))
                .collect()
        };
        if self.mate.is_some() {
            moves.sort_by_key(|line| line.mate.is_none());
        }
        let effort = self.effort;
        Summary {
            visits: self.visits(),
            new_visits: effort.visits,
            values,
            network_values: self.store.node(self.root.child).values(),
            seldepth: effort.deepest.max(1),
            hashfull: self.store.fill(),
            moves,
        }
    }

    /// An edge for each of the root's candidates, best first, with its prior before any noise.
    fn ranked_edges(&self) -> Vec<(Edge, f32)> {
        let edges = self.store.edges(self.root.child);
        let candidates = self.store.candidates(self.root.child).iter().enumerate();
        let edge =
            |index: usize, candidate| edges.get(index).copied().unwrap_or(Edge::new(candidate));
        let mut ranked: Vec<_> = candidates
            .map(|(index, &c)| (edge(index, c), c.prior()))
            .collect();
        ranked.sort_by(|a, b| compare(&b.0, &a.0));
        ranked
    }

    /// Adds the best replies to a line of one move.
    fn extend_line(&self, first: &Edge, line: &mut Vec<Move>) {
        let mut position = self.game().position().clone();
        let mut edge = first;
        loop {
            position.play_unchecked(line[line.len() - 1]);
            let replies = self.store.edges(edge.child).iter();
            match replies
                .filter(|reply| reply.visits > 0)
                .max_by(|a, b| compare(a, b))
            {
                Some(reply) => edge = reply,
                None => return,
            }
            line.push(edge.candidate.to_move(&position));
        }
    }
}
