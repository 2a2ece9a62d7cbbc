//! Turns drawn positions into a network's input and targets.

use std::sync::Arc;

use rand::{Rng, RngExt};
use shakmaty::Position;

use super::Samples;
use super::value::{blend, chances};
use super::window::Pick;
use crate::backend::{Backend, BackendError, Batch, Lane, Outputs};
use crate::chess::Game;
use crate::encode::{Encoder, HistoryFill, InputFormat};
use crate::net::Shape;

/// The samples that lose their history, as a position given by a bare FEN does. Half of them get
/// blanks for it, and half copies of the position.
const FORGETFUL_SHARE: f32 = 0.11;

/// A network whose outputs are the targets.
#[derive(Clone)]
pub struct Teacher {
    pub backend: Arc<dyn Backend>,
    pub shape: Shape,
    /// Its share in the targets; the rest comes from the games.
    pub share: f32,
}

/// One thread's means of making samples.
pub struct Sampler {
    format: InputFormat,
    game: Game,
    lesson: Option<Lesson>,
}

/// A batch on its way through the teacher.
struct Lesson {
    teacher: Teacher,
    lane: Box<dyn Lane>,
    positions: Batch,
    outputs: Outputs,
}

impl Sampler {
    pub fn new(format: InputFormat, teacher: Option<&Teacher>) -> Result<Sampler, BackendError> {
        let lesson = teacher.map(|teacher| {
            Ok(Lesson {
                teacher: teacher.clone(),
                lane: teacher.backend.lane()?,
                positions: Batch::default(),
                outputs: Outputs::default(),
            })
        });
        Ok(Sampler {
            format,
            game: Game::default(),
            lesson: lesson.transpose()?,
        })
    }

    /// Replaces `samples`. Some are mirrored, and some lose their history.
    pub fn fill(
        &mut self,
        picks: &[Pick],
        rng: &mut impl Rng,
        samples: &mut Samples,
    ) -> Result<(), BackendError> {
        samples.clear();
        self.lesson
            .iter_mut()
            .for_each(|lesson| lesson.positions.clear());
        let game = &mut self.game;
        for (episode, example) in picks {
            episode.replay(*example, game);
            let mut fill = HistoryFill::No;
            if rng.random::<f32>() < FORGETFUL_SHARE {
                game.restart(game.position().clone());
                if rng.random() {
                    fill = HistoryFill::Always;
                }
            }
            let legal = game.position().legal_moves();
            // The canonical formats undo a reflection by themselves.
            let mirrors =
                !self.format.is_canonical() && game.position().castles().is_empty() && rng.random();
            samples.positions.push_with(|planes, moves| {
                let (format, first) = (self.format, moves.len());
                Encoder { format, fill }.encode(game, &legal, planes, moves);
                if mirrors {
                    format.mirror(planes, &mut moves[first..]);
                }
            });
            samples.policy.extend(episode.policy(*example, legal.len()));
            samples.targets.push(episode.target(*example));
            if let Some(lesson) = &mut self.lesson {
                let encoder = Encoder {
                    format: lesson.teacher.shape.format,
                    fill: HistoryFill::FenOnly,
                };
                lesson
                    .positions
                    .push_with(|planes, moves| encoder.encode(game, &legal, planes, moves));
            }
        }
        self.lesson
            .as_mut()
            .map_or(Ok(()), |lesson| lesson.teach(samples))
    }
}

impl Lesson {
    fn teach(&mut self, samples: &mut Samples) -> Result<(), BackendError> {
        self.lane.run(&self.positions, &mut self.outputs)?;
        let Teacher { shape, share, .. } = self.teacher;
        for (at, target) in samples.targets.iter_mut().enumerate() {
            let span = self.positions.span(at);
            let weights = &mut self.outputs.logits[span.clone()];
            let top = weights.iter().copied().fold(f32::MIN, f32::max);
            weights
                .iter_mut()
                .for_each(|logit| *logit = (*logit - top).exp());
            let sum: f32 = weights.iter().sum();
            let mut values = self.outputs.values[at];
            if !(sum + values.q + values.d + values.m).is_finite() {
                return Err(BackendError(
                    "the teacher's output is not finite; try --precision=fp32".into(),
                ));
            }
            for (probability, weight) in samples.policy[span].iter_mut().zip(weights) {
                *probability += share * (*weight / sum - *probability);
            }
            if !shape.wdl {
                values.d = target.wdl[1];
            }
            target.wdl = blend(target.wdl, chances(values), share);
            if shape.moves_left {
                let known = if target.plies_left < 0.0 {
                    values.m
                } else {
                    target.plies_left
                };
                target.plies_left = known + share * (values.m - known);
            }
        }
        Ok(())
    }
}
