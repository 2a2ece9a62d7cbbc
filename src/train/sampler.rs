//! Turns drawn positions into a network's input and targets.

use std::iter;

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use shakmaty::Position;

use super::distillation::TeacherPass;
use super::replay_buffer::SampledPosition;
use super::{Episode, Samples, Teacher};
use crate::backend::BackendError;
use crate::chess::Game;
use crate::encode::{Encoder, HistoryFill, InputFormat};

/// The share of the samples that lose their history, as a position given by a bare FEN does. Half
/// of them get blanks for it, and half copies of the position.
const HISTORY_DROPOUT: f32 = 0.11;
/// A teacher can label any position. So this share of its samples lie one move off the game, as
/// many of a search's leaves do. They cost no self-play, and have mistakes to be refuted.
const VARIATION_SHARE: f32 = 0.35;

/// Makes batches of samples on one thread.
pub struct Sampler {
    format: InputFormat,
    game: Game,
    teacher_pass: Option<TeacherPass>,
}

impl Sampler {
    pub fn new(format: InputFormat, teacher: Option<&Teacher>) -> Result<Sampler, BackendError> {
        let teacher_pass = teacher.map(|teacher| TeacherPass::new(teacher, format));
        Ok(Sampler {
            format,
            game: Game::default(),
            teacher_pass: teacher_pass.transpose()?,
        })
    }

    /// Replaces `samples`. Some are mirrored, some lose their history, and some leave their game.
    pub fn fill(
        &mut self,
        picks: &[SampledPosition],
        rng: &mut impl Rng,
        samples: &mut Samples,
    ) -> Result<(), BackendError> {
        samples.clear();
        self.teacher_pass.iter_mut().for_each(TeacherPass::clear);
        let may_vary = (self.teacher_pass.as_ref()).is_some_and(TeacherPass::gives_all_targets);
        let game = &mut self.game;
        for (episode, example) in picks {
            episode.replay(*example, game);
            let is_variation = may_vary
                && episode.is_augmented()
                && rng.random::<f32>() < VARIATION_SHARE
                && play_variation(episode, *example, game, rng);
            let mut fill = HistoryFill::No;
            if episode.is_augmented() && rng.random::<f32>() < HISTORY_DROPOUT {
                game.restart(game.position().clone());
                if rng.random() {
                    fill = HistoryFill::Always;
                }
            }
            let legal = game.position().legal_moves();
            // The canonical formats undo a reflection by themselves.
            let mirrors = episode.is_augmented()
                && !self.format.is_canonical()
                && game.position().castles().is_empty()
                && rng.random();
            samples.positions.push_with(|planes, moves| {
                let format = self.format;
                let first = moves.len();
                Encoder { format, fill }.encode(game, &legal, planes, moves);
                if mirrors {
                    format.mirror(planes, &mut moves[first..]);
                }
            });
            let mut target = episode.target(*example);
            if is_variation {
                samples.policy.extend(iter::repeat_n(0.0, legal.len()));
                target.plies_left = -1.0;
            } else {
                samples.policy.extend(episode.policy(*example, legal.len()));
            }
            samples.targets.push(target);
            if let Some(teacher_pass) = &mut self.teacher_pass {
                teacher_pass.push(game, &legal);
            }
        }
        self.teacher_pass
            .as_mut()
            .map_or(Ok(()), |teacher_pass| teacher_pass.relabel(samples))
    }
}

/// Plays a move in an example's position, drawn from its policy target at a temperature of 2.
/// Returns false, and leaves `game` as it was, if the move leaves no legal reply.
fn play_variation(episode: &Episode, example: usize, game: &mut Game, rng: &mut impl Rng) -> bool {
    let legal = game.position().legal_moves();
    let moves: Vec<_> = legal
        .iter()
        .zip(episode.policy(example, legal.len()))
        .collect();
    let Ok(&(&played, _)) = moves.choose_weighted(rng, |(_, chance)| chance.sqrt()) else {
        return false;
    };
    game.push(played);
    let goes_on = !game.position().legal_moves().is_empty();
    if !goes_on {
        game.truncate(game.plies() - 1);
    }
    goes_on
}
