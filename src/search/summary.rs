//! What a search has found so far.

use std::cmp::Ordering;

use shakmaty::{Move, Position};

use super::backup::for_mover;
use super::node::{Edge, Estimate, NodeId};
use super::proof::Proof;
use super::puct::{Expectations, Puct};
use super::{SearchParams, Tree, mate, rank};
use crate::backend::Values;
use crate::chess::Game;
use crate::util::sync::spin_lock;

/// A snapshot of the root.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The root's visits, reused ones included.
    pub visits: u64,
    /// Those since the position was set.
    pub new_visits: u64,
    /// Positions found in the tablebases since then.
    pub table_hits: u64,
    /// What the search makes of the position, for the side to move.
    pub values: Values,
    /// The network's view of the root. Like all values here, contempt has rescaled it.
    pub network_values: Values,
    /// The length of the longest new visit, and at least 1.
    pub seldepth: u32,
    /// How full the tree is, in thousandths.
    pub hashfull: u32,
    /// The side to move cannot force mate in this many moves or fewer.
    pub no_mate_within: u32,
    /// The standard deviation of the values in the tree, which is large in a sharp position.
    pub deviation: f32,
    /// Every move that may be played, best first. The best need not have the most visits.
    pub moves: Vec<MoveSummary>,
    /// The moves that the tablebases kept from the search, best first.
    pub excluded: Vec<MoveSummary>,
}

#[derive(Clone, Debug)]
pub struct MoveSummary {
    pub mv: Move,
    pub visits: u64,
    pub in_flight: u32,
    /// Without noise.
    pub prior: f32,
    /// For the side that plays the move, which counts among the plies left. An unvisited move has
    /// the root's.
    pub values: Values,
    /// The two parts of the move's score in selection.
    pub utility: f32,
    pub exploration: f32,
    /// The network's view of the position after the move, for the side to move there, while that
    /// position is in the tree.
    pub network_values: Option<Values>,
    /// Whether the move is known to win, draw or lose.
    pub proven: Option<Ordering>,
    /// In moves, if a mate is known; negative if it is the move's player who is mated.
    pub mate: Option<i32>,
    /// The expected line, which starts with the move.
    pub pv: Vec<Move>,
}

impl MoveSummary {
    /// A move that was not searched, because its result is known.
    pub fn known(mv: Move, result: Ordering) -> MoveSummary {
        let mut line = MoveSummary {
            mv,
            visits: 0,
            in_flight: 0,
            prior: 0.0,
            values: Values {
                q: 0.0,
                d: 0.0,
                m: 0.0,
            },
            utility: 0.0,
            exploration: 0.0,
            network_values: None,
            proven: None,
            mate: None,
            pv: vec![mv],
        };
        line.prove(Some(result));
        line
    }

    /// Sets the values to a result that is known from outside the search, if there is one.
    pub fn prove(&mut self, result: Option<Ordering>) {
        if let Some(result) = result {
            self.proven = Some(result);
            self.values.q = f32::from(result as i8);
            self.values.d = f32::from(result.is_eq());
        }
    }
}

impl Tree {
    /// The root as it stands, with whole lines for the best `pv_lines` moves. With 0 it is cheaper,
    /// and every `pv` is empty.
    pub fn summary(&self, pv_lines: usize) -> Summary {
        let _nothing_is_freed = spin_lock(&self.pruner);
        let state = self.root_state().clone();
        let position = self.game().position();
        let params = &self.adapt(state.params, state.root.child);
        let mut edges = self.edges_below(&state.root);
        let mut moves: Vec<_> = edges
            .iter()
            .map(|edge| edge.candidate.to_move(position))
            .collect();
        if edges.is_empty() {
            let even = Edge::new(Default::default()).candidate;
            let even = even.with_prior(1.0 / self.moves.len().max(1) as f32);
            edges = vec![Edge::new(even); self.moves.len()];
            moves = self.moves.clone();
        }
        let solved = moves.iter().position(|m| Some(m) == state.mate.first());
        let solved = solved.filter(|&index| edges[index].proof <= Proof::mate(state.mate.len()));
        if let Some(index) = solved {
            edges[index].proof = Proof::mate(state.mate.len());
            edges[index].estimate = Estimate::exact(edges[index].proof);
        }

        let network_values = self.pool.node(state.root.child).values();
        let expected = Expectations {
            root: None,
            network: network_values.q,
        };
        let puct = Puct::new(
            params,
            state.root.estimate,
            &edges,
            expected,
            self.draw_worth(params),
            true,
        );
        let order = rank::order(params, &puct, &edges, self.multi_pv);
        let best = order
            .first()
            .map_or(Proof::UNPROVEN, |&index| edges[index].proof);
        let values = match best.is_win() {
            true => Estimate::exact(best.before()).after(),
            false => state.root.estimate.after(),
        };
        let mut game = (pv_lines > 0).then(|| self.game().clone());
        let describe = |(place, &index): (usize, &usize)| {
            let edge = &edges[index];
            let pv = match &mut game {
                None => Vec::new(),
                Some(game) if place < pv_lines => match solved {
                    Some(solved) if solved == index => state.mate.clone(),
                    _ => self.line(params, game, moves[index], *edge),
                },
                _ => vec![moves[index]],
            };
            // A shorter mate may have been found below while the line was read.
            let proof = match edge.proof.plies_to_mate() {
                Some(plies) if place < pv_lines && plies % 2 == pv.len() % 2 => {
                    Proof::mate(pv.len())
                }
                _ => edge.proof,
            };
            let Estimate { q, d, m, .. } = edge.estimate;
            let is_known = edge.visits > 0 || !edge.proof.is_unproven();
            let child = Some(self.pool.node(edge.child)).filter(|node| node.weight == 1.0);
            let begun = (1 + edge.visits + u64::from(edge.in_flight)) as f32;
            MoveSummary {
                mv: moves[index],
                visits: edge.visits,
                in_flight: edge.in_flight,
                prior: match state.root.child {
                    NodeId::NONE => edge.candidate.prior(),
                    root => self.pool.candidate(root, index).prior(),
                },
                values: if is_known {
                    Values { q, d, m: m + 1.0 }
                } else {
                    values
                },
                utility: puct.utility(edge),
                exploration: puct.bonus(edge.candidate.prior(), edge.estimate.variance, begun)
                    / begun,
                network_values: child.map(|node| node.values()),
                proven: edge.proof.result(),
                mate: proof.moves_to_mate(),
                pv,
            }
        };
        let moves: Vec<_> = order.iter().enumerate().map(describe).collect();
        Summary {
            visits: state.root.visits,
            new_visits: state.counters.visits,
            table_hits: state.counters.table_hits,
            values,
            network_values,
            seldepth: state.counters.deepest.max(1),
            hashfull: self.pool.fill(),
            no_mate_within: state.no_mate_within,
            deviation: state.root.estimate.deviation(state.root.visits as f32),
            moves,
            excluded: Vec::new(),
        }
    }

    /// A copy of the edges of the node that `edge` leads to.
    fn edges_below(&self, edge: &Edge) -> Vec<Edge> {
        let mut writer = self.pool.writer();
        let _locked = writer.lock(edge.child);
        self.pool.edges(&self.pool.node(edge.child)).collect()
    }

    /// A move of the root, which `game` is at, with the best replies.
    fn line(
        &self,
        params: &SearchParams,
        game: &mut Game,
        first: Move,
        mut edge: Edge,
    ) -> Vec<Move> {
        let start = game.plies();
        game.push(first);
        for depth in 1.. {
            let replies = self.edges_below(&edge);
            let draw = for_mover(depth, self.draw_worth(params));
            let puct = Puct::for_ranking(params, edge.estimate, &replies, draw);
            let best = match edge.proof.plies_to_mate() {
                Some(_) => rank::proving_edge(replies.into_iter()),
                None => rank::best(params, &puct, &replies).map(|index| replies[index]),
            };
            let Some(reply) = best.filter(|reply| reply.visits > 0) else {
                break;
            };
            game.push(reply.candidate.to_move(game.position()));
            edge = reply;
        }
        let mut line: Vec<_> = game.moves().skip(start).collect();
        if let Some(plies) = edge.proof.plies_to_mate().filter(|_| edge.proof.is_loss()) {
            let legal = game.position().legal_moves();
            line.extend(mate::checking_line(game, &legal, plies as u32 / 2));
        }
        game.truncate(start);
        line
    }
}
