//! Distillation: takes the targets of a batch from another network.

use std::path::Path;
use std::sync::Arc;

use shakmaty::Move;

use super::value::{blend, wdl};
use super::{Samples, TrainingSetup};
use crate::backend::{Backend, BackendError, Batch, Outputs, Stream};
use crate::chess::Game;
use crate::encode::{Encoder, HistoryFill, InputFormat};
use crate::net::{Heads, NetFile, Shape};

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

/// A batch on its way through the teacher.
pub struct TeacherPass {
    teacher: Teacher,
    stream: Box<dyn Stream>,
    /// `None` if the teacher reads the student's input.
    own_input: Option<Batch>,
    outputs: Outputs,
}

impl TeacherPass {
    /// For a student whose input has this `format`.
    pub fn new(teacher: &Teacher, format: InputFormat) -> Result<TeacherPass, BackendError> {
        // An lc0 network may never have seen a mirrored board or a blank history.
        let shares_input = [format, teacher.shape.format] == [InputFormat::Tactical; 2];
        Ok(TeacherPass {
            teacher: teacher.clone(),
            stream: teacher.backend.stream()?,
            own_input: (!shares_input).then(Batch::default),
            outputs: Outputs::default(),
        })
    }

    /// Whether nothing is left of the games' targets.
    pub fn gives_all_targets(&self) -> bool {
        [self.teacher.policy_share, self.teacher.value_share] == [1.0; 2]
    }

    pub fn clear(&mut self) {
        self.own_input.iter_mut().for_each(Batch::clear);
    }

    /// Takes the next sample's position.
    pub fn push(&mut self, game: &Game, legal: &[Move]) {
        if let Some(input) = &mut self.own_input {
            let encoder = Encoder {
                format: self.teacher.shape.format,
                fill: HistoryFill::FenOnly,
            };
            input.push_with(|planes, moves| encoder.encode(game, legal, planes, moves));
        }
    }

    /// Blends the teacher's outputs into the targets of the `samples`, which have all been pushed.
    pub fn relabel(&mut self, samples: &mut Samples) -> Result<(), BackendError> {
        let input = self.own_input.as_ref().unwrap_or(&samples.positions);
        self.stream.run(input, &mut self.outputs)?;
        let Teacher {
            shape,
            policy_share,
            value_share,
            ..
        } = self.teacher;
        for (at, target) in samples.targets.iter_mut().enumerate() {
            let span = input.span(at);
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
