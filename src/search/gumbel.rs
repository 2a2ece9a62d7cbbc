//! Gumbel search at the root: sample moves without replacement, then halve them phase by phase.
//!
//! It follows "Policy improvement by planning with Gumbel" (Danihelka and others, 2022). Below the
//! root the visits are shared by PUCT as usual.

use rand::{Rng, RngExt};
use shakmaty::Move;

use super::node::Edge;
use super::proof::Proof;
use super::{Minibatch, SearchParams, Selector, Tree};
use crate::backend::Values;

/// A value is worth `(VISIT_OFFSET + most visits) * VALUE_SCALE` in logits, over the values' range.
const VISIT_OFFSET: f32 = 50.0;
const VALUE_SCALE: f32 = 0.1;
/// Values closer together than this are rounding noise, which is not to be stretched.
const SMALLEST_RANGE: f32 = 1e-3;
/// Both are fitted so that the policy target best predicts the move of a deep search.
const TAIL_EXPONENT: f32 = 1.5;
const VARIANCE_FLOOR: f32 = 0.04;

/// How a move's loss of value against the best move becomes logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueTransform {
    /// In proportion, as in the paper.
    Linear,
    /// A few visits often misjudge a sacrifice by a lot, so the chance of a move falls only as a
    /// power of its loss. The loss is divided by the variance of the game's result, which makes it
    /// one of log-odds and so tells the moves of a won position apart.
    HeavyTailed,
}

impl ValueTransform {
    /// The logits that a `loss` costs, which has been scaled already. `root` is the network's value.
    fn penalty(self, loss: f32, root: Values) -> f32 {
        match self {
            ValueTransform::Linear => loss,
            ValueTransform::HeavyTailed => {
                let variance = (1.0 - root.d - root.q * root.q).max(0.0) + VARIANCE_FLOOR;
                TAIL_EXPONENT * (loss / (TAIL_EXPONENT * variance)).ln_1p()
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GumbelParams {
    /// The most moves to sample.
    pub candidates: usize,
    /// The logits that a unit of value is worth. Without it the values' range decides, as in the
    /// paper, which makes much of the noise between moves that are about equal.
    pub scale: Option<f32>,
    pub transform: ValueTransform,
    /// The scale of the Gumbel noise in sampling and halving. Below 1 the visits go to likelier
    /// moves, which makes better targets. The move to play always gets the whole noise.
    pub noise: f32,
    /// Whether unvisited moves keep the network's probability in the policy target. The paper
    /// gives them the root's value, which is too kind: over many generations the bad moves that are
    /// never tried rise to the level of the fair ones that are.
    pub keep_unvisited: bool,
}

impl Default for GumbelParams {
    /// The paper's.
    fn default() -> GumbelParams {
        GumbelParams {
            candidates: 16,
            scale: None,
            transform: ValueTransform::Linear,
            noise: 1.0,
            keep_unvisited: false,
        }
    }
}

#[derive(Clone, Copy)]
struct SampledMove {
    /// Its place among the root's edges.
    index: usize,
    gumbel: f32,
}

/// The state of one search, which starts on an empty tree.
#[derive(Default)]
pub struct Gumbel {
    /// A Gumbel(0, 1) variate for each move of the root, until the root is evaluated.
    variates: Vec<f32>,
    /// Those still searched: best first, as of the last halving.
    sampled: Vec<SampledMove>,
    /// Those that a halving has dropped.
    dropped: Vec<SampledMove>,
    params: GumbelParams,
    /// That of the edges' priors.
    policy_temperature: f32,
    max_visits: u64,
    /// The visits for each phase.
    phase_visits: u64,
    /// What each sampled move is to have at the end of this phase.
    target: u64,
    /// For each of the root's edges, its logit plus its transformed completed value.
    scores: Vec<f32>,
    /// The root's, as last read.
    edges: Vec<Edge>,
}

impl Gumbel {
    /// Draws the noise for a search that goes on until the root has `max_visits`.
    pub fn start(
        &mut self,
        tree: &Tree,
        params: GumbelParams,
        max_visits: u64,
        rng: &mut impl Rng,
    ) {
        self.params = params;
        self.policy_temperature = 1.0;
        self.max_visits = max_visits;
        self.sampled.clear();
        self.dropped.clear();
        self.variates.clear();
        let draw = |_| -(-rng.random::<f32>().max(f32::MIN_POSITIVE).ln()).ln();
        self.variates.extend(tree.moves.iter().map(draw));
    }

    /// Reads the root, which must be evaluated. The first call samples the moves, by the
    /// Gumbel-top-k trick.
    fn read_root(&mut self, tree: &Tree) {
        tree.read_root(&mut self.edges);
        if self.variates.is_empty() {
            return;
        }
        let allowed = (0..self.edges.len()).filter(|&index| self.edges[index].excluded == 0);
        let drawn = allowed.zip(self.variates.drain(..));
        self.sampled
            .extend(drawn.map(|(index, gumbel)| SampledMove { index, gumbel }));
        self.rank(tree);
        let budget = self.max_visits.saturating_sub(tree.visits());
        self.sampled
            .truncate(self.params.candidates.min(budget as usize).max(1));
        let phases = self.sampled.len().next_power_of_two().ilog2().max(1);
        self.phase_visits = budget / u64::from(phases);
        self.target = self.visits_each();
    }

    fn visits_each(&self) -> u64 {
        (self.phase_visits / self.sampled.len() as u64).max(1)
    }

    /// Fills an empty minibatch with the next visits. No other minibatch may be in flight.
    pub fn gather(
        &mut self,
        tree: &Tree,
        minibatch: &mut Minibatch,
        selector: &mut Selector,
        params: &SearchParams,
    ) {
        self.policy_temperature = params.eval.policy_temperature;
        self.read_root(tree);
        if self
            .sampled
            .iter()
            .all(|sample| self.edges[sample.index].visits >= self.target)
        {
            self.rank(tree);
            let kept = (self.sampled.len() / 2).max(2).min(self.sampled.len());
            self.dropped.extend(self.sampled.drain(kept..));
            self.target += self.visits_each();
        }
        let mut left = self.max_visits - tree.visits();
        let fair = left.div_ceil(self.sampled.len() as u64);
        let shares = self.sampled.iter().map(|sample| {
            let visits = self.edges[sample.index].visits;
            let share = (self.target - visits)
                .min(params.max_in_flight(visits).into())
                .min(fair)
                .min(left);
            left -= share;
            (sample.index, share as u32)
        });
        let shares: Vec<_> = shares.filter(|&(_, share)| share > 0).collect();
        tree.gather_among(minibatch, selector, params, &shares);
    }

    /// The move to play, and the improved policy to learn.
    pub fn finish(&mut self, tree: &Tree) -> (Move, Vec<(Move, f32)>) {
        self.read_root(tree);
        self.rank(tree);
        let edges = &self.edges;
        let to_move = |edge: &Edge| edge.candidate.to_move(tree.game().position());
        let top = self.scores.iter().copied().fold(f32::MIN, f32::max);
        let weights = self.scores.iter().map(|score| (score - top).exp());
        let mut policy: Vec<_> = edges.iter().map(to_move).zip(weights).collect();
        if self.params.keep_unvisited {
            self.restore_unvisited(&mut policy);
        }
        let sum: f32 = policy.iter().map(|&(_, weight)| weight).sum();
        policy.iter_mut().for_each(|(_, weight)| *weight /= sum);
        let noisy = |sample: &SampledMove| sample.gumbel + self.scores[sample.index];
        let candidates = self.sampled.iter().chain(&self.dropped);
        let chosen = candidates.max_by(|a, b| noisy(a).total_cmp(&noisy(b)));
        let mut chosen = chosen.expect("the root has a move").index;
        // A proof may have ruled out every sampled move.
        if policy[chosen].1 == 0.0 {
            chosen = self
                .scores
                .iter()
                .position(|&score| score == top)
                .unwrap_or(chosen);
        }
        let played = policy[chosen].0;
        if tree.moves.len() < policy.len() {
            policy.retain(|(m, _)| tree.moves.contains(m));
        }
        (played, policy)
    }

    /// Has the visited moves share out the probability that the network gave them together, and
    /// gives each of the others its own. Moves that a proof rules out stay at zero.
    fn restore_unvisited(&self, policy: &mut [(Move, f32)]) {
        let untempered = |edge: &Edge| edge.candidate.prior().powf(self.policy_temperature);
        let mut prior_sum = 0.0;
        let mut weight_sum = 0.0;
        for (edge, (_, weight)) in self.edges.iter().zip(&*policy) {
            if edge.visits > 0 {
                prior_sum += untempered(edge);
                weight_sum += weight;
            }
        }
        // Without a weight among the visited, the search's own scores are all that there is.
        if !(weight_sum / prior_sum).is_normal() {
            return;
        }
        for ((edge, score), (_, weight)) in self.edges.iter().zip(&self.scores).zip(policy) {
            if edge.visits == 0 && score.is_finite() {
                *weight = untempered(edge) * (weight_sum / prior_sum);
            }
        }
    }

    /// Brings the scores up to date and sorts the sampled moves.
    fn rank(&mut self, tree: &Tree) {
        let edges = &self.edges;
        let (mut visits, mut most, mut policy, mut weighted) = (0.0, 0.0f32, 0.0, 0.0);
        for edge in edges.iter().filter(|edge| edge.visits > 0) {
            visits += edge.visits as f32;
            most = most.max(edge.visits as f32);
            policy += edge.candidate.prior();
            weighted += edge.candidate.prior() * edge.estimate.q;
        }
        let own = tree.pool.node(tree.root_state().root.child).values();
        let mixed = (own.q + visits * weighted / policy.max(f32::MIN_POSITIVE)) / (1.0 + visits);
        let completed = |edge: &Edge| {
            if edge.visits > 0 {
                edge.estimate.q
            } else {
                mixed
            }
        };
        let low = edges.iter().map(completed).fold(f32::MAX, f32::min);
        let high = edges.iter().map(completed).fold(f32::MIN, f32::max);
        let stretch = (VISIT_OFFSET + most) * VALUE_SCALE / (high - low).max(SMALLEST_RANGE);
        let GumbelParams {
            scale,
            transform,
            noise,
            ..
        } = self.params;
        let scale = scale.unwrap_or(stretch);
        let penalty = |edge: &Edge| transform.penalty(scale * (high - completed(edge)), own);
        let best = edges
            .iter()
            .map(|edge| edge.proof)
            .max()
            .unwrap_or_default();
        let is_ruled_out = |proof: Proof| proof < best && (best.is_win() || proof.is_loss());
        let score = |edge: &Edge| match edge.excluded != 0 || is_ruled_out(edge.proof) {
            true => f32::NEG_INFINITY,
            false => edge.candidate.prior().ln() - penalty(edge),
        };
        self.scores.clear();
        self.scores.extend(edges.iter().map(score));
        let score = |sample: &SampledMove| noise * sample.gumbel + self.scores[sample.index];
        self.sampled.sort_by(|a, b| score(b).total_cmp(&score(a)));
    }
}
