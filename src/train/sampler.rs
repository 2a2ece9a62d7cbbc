//! Turns drawn positions into a network's input and targets.

use std::path::Path;
use std::sync::Arc;

use rand::{Rng, RngExt};
use shakmaty::Position;

use super::replay_buffer::SampledPosition;
use super::value::{blend, wdl};
use super::{Samples, TrainingSetup};
use crate::backend::{Backend, BackendError, Batch, Outputs, Stream};
use crate::chess::Game;
use crate::encode::{Encoder, HistoryFill, InputFormat};
use crate::net::{Heads, NetFile, Shape};

/// The share of the samples that lose their history, as a position given by a bare FEN does. Half
/// of them get blanks for it, and half copies of the position.
const HISTORY_DROPOUT: f32 = 0.11;

/// A network whose outputs are the targets.
#[derive(Clone)]
pub struct Teacher {
    pub backend: Arc<dyn Backend>,
    pub shape: Shape,
    /// Its share in the policy targets; the rest comes from the games.
    pub policy_share: f32,
    /// The same for the value and the moves left.
    pub value_share: f32,
}

impl Teacher {
    pub fn open(
        path: &Path,
        heads: Heads,
        share: f32,
        setup: &TrainingSetup,
    ) -> anyhow::Result<Teacher> {
        let (network, _) = NetFile::read(path)?.parse_heads(heads)?;
        Ok(Teacher {
            shape: network.shape(),
            backend: setup.open(network)?,
            policy_share: share,
            value_share: share,
        })
    }
}

/// Makes batches of samples on one thread.
pub struct Sampler {
    format: InputFormat,
    game: Game,
    teacher_pass: Option<TeacherPass>,
}

/// A batch on its way through the teacher.
struct TeacherPass {
    teacher: Teacher,
    stream: Box<dyn Stream>,
    positions: Batch,
    outputs: Outputs,
}

impl Sampler {
    pub fn new(format: InputFormat, teacher: Option<&Teacher>) -> Result<Sampler, BackendError> {
        let teacher_pass = teacher.map(|teacher| {
            Ok(TeacherPass {
                teacher: teacher.clone(),
                stream: teacher.backend.stream()?,
                positions: Batch::default(),
                outputs: Outputs::default(),
            })
        });
        Ok(Sampler {
            format,
            game: Game::default(),
            teacher_pass: teacher_pass.transpose()?,
        })
    }

    /// Replaces `samples`. Some are mirrored, and some lose their history.
    pub fn fill(
        &mut self,
        picks: &[SampledPosition],
        rng: &mut impl Rng,
        samples: &mut Samples,
    ) -> Result<(), BackendError> {
        samples.clear();
        self.teacher_pass
            .iter_mut()
            .for_each(|teacher_pass| teacher_pass.positions.clear());
        let game = &mut self.game;
        for (episode, example) in picks {
            episode.replay(*example, game);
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
            samples.policy.extend(episode.policy(*example, legal.len()));
            samples.targets.push(episode.target(*example));
            if let Some(teacher_pass) = &mut self.teacher_pass {
                let encoder = Encoder {
                    format: teacher_pass.teacher.shape.format,
                    fill: HistoryFill::FenOnly,
                };
                teacher_pass
                    .positions
                    .push_with(|planes, moves| encoder.encode(game, &legal, planes, moves));
            }
        }
        self.teacher_pass
            .as_mut()
            .map_or(Ok(()), |teacher_pass| teacher_pass.relabel(samples))
    }
}

impl TeacherPass {
    fn relabel(&mut self, samples: &mut Samples) -> Result<(), BackendError> {
        self.stream.run(&self.positions, &mut self.outputs)?;
        let Teacher {
            shape,
            policy_share,
            value_share,
            ..
        } = self.teacher;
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
                *probability += policy_share * (*weight / sum - *probability);
            }
            if !shape.wdl {
                values.d = target.wdl[1];
            }
            target.wdl = blend(target.wdl, wdl(values), value_share);
            if shape.moves_left {
                let known = if target.plies_left < 0.0 {
                    values.m
                } else {
                    target.plies_left
                };
                target.plies_left = known + value_share * (values.m - known);
            }
        }
        Ok(())
    }
}
