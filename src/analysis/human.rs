//! What people would play, by a network that has learnt their moves, such as a Maia.

use std::path::Path;

use anyhow::Result;
use shakmaty::Move;

use super::result::PositionResult;
use super::verdict::Verdict;
use crate::chess::Game;
use crate::devices::{BackendConfig, BackendKind};
use crate::eval::{EvalError, EvalParams, Queue};

/// A move is praised only if fewer than this share of players would find it or one as good,
const MAX_PRAISED_SHARE: f32 = 0.25;
/// and if it loses no more than this many points of winning chances to the best.
const MAX_PRAISED_LOSS: f32 = 1.0;

pub struct HumanNetwork {
    pub name: String,
    pub sha256: [u8; 32],
    queue: Queue,
}

impl HumanNetwork {
    /// It runs on the CPU: one evaluation is nothing beside a position's search.
    pub fn open(path: &Path) -> Result<HumanNetwork> {
        let opened = BackendConfig {
            weights: Some(path.into()),
            backend: BackendKind::Cpu,
            ..BackendConfig::default()
        }
        .open()?;
        Ok(HumanNetwork {
            queue: opened.evaluator(0)?.queue()?,
            name: opened.name,
            sha256: opened.sha256,
        })
    }

    /// For the last position of `game`, which must have a legal move.
    pub fn policy(&mut self, game: &Game) -> Result<HumanPolicy, EvalError> {
        let queue = &mut self.queue;
        let position = game.position();
        queue.clear(&EvalParams {
            policy_temperature: 1.0,
            ..EvalParams::default()
        });
        let ticket = queue.push_game(game);
        queue.submit()?;
        queue.collect()?;
        let candidates = queue.get(ticket).candidates.iter();
        let policy = candidates.map(|it| (it.to_move(position), it.prior()));
        Ok(HumanPolicy(policy.collect()))
    }
}

/// Each legal move with the share of players who would make it.
pub struct HumanPolicy(pub Vec<(Move, f32)>);

#[derive(Clone, Copy, Debug)]
pub struct HumanOdds {
    /// The share of players who would make the move that was played,
    pub played: f32,
    /// and of those who would find the best.
    pub best: f32,
    /// Whether the move is the best or next to it, and most would have erred.
    pub is_praised: bool,
}

impl HumanPolicy {
    /// Whether a search of the other moves could show `played` to deserve praise.
    pub fn may_praise(&self, played: Move, position: &PositionResult) -> bool {
        let is_good = |verdict: Option<Verdict>| verdict.is_some_and(|it| it.mark.is_none());
        is_rare_and_best(
            played,
            position,
            self.share(|mv| is_good(verdict(mv, position))),
        )
    }

    pub fn odds(&self, played: Move, position: &PositionResult) -> HumanOdds {
        // A move that was not evaluated has the benefit of the doubt.
        let may_be_good = |mv| verdict(mv, position).is_none_or(|it| it.mark.is_none());
        HumanOdds {
            played: self.share(|mv| mv == played),
            best: self.share(|mv| Some(mv) == position.best()),
            is_praised: is_rare_and_best(played, position, self.share(may_be_good)),
        }
    }

    fn share(&self, counts: impl Fn(Move) -> bool) -> f32 {
        let counted = self.0.iter().filter(|&&(mv, _)| counts(mv));
        counted.map(|&(_, share)| share).sum()
    }
}

fn is_rare_and_best(played: Move, position: &PositionResult, share_of_good_moves: f32) -> bool {
    let is_best = |verdict: Verdict| verdict.mark.is_none() && verdict.loss <= MAX_PRAISED_LOSS;
    share_of_good_moves < MAX_PRAISED_SHARE && verdict(played, position).is_some_and(is_best)
}

fn verdict(mv: Move, position: &PositionResult) -> Option<Verdict> {
    let candidate = position.candidate(mv).filter(|it| it.is_evaluated)?;
    Some(Verdict::new(position.eval, candidate.eval))
}
