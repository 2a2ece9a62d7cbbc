//! What goes into a backend and what comes out.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::encode::Planes;

/// Positions, each with the policy indices of its legal moves.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    planes: Vec<Planes>,
    moves: Vec<u16>,
    /// Where each position's moves end in `moves`.
    ends: Vec<u32>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.planes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.planes.is_empty()
    }

    pub fn clear(&mut self) {
        self.planes.clear();
        self.moves.clear();
        self.ends.clear();
    }

    /// Adds a position. `encode` gets zeroed planes to fill and a list to append its moves to.
    pub fn push_with(&mut self, encode: impl FnOnce(&mut Planes, &mut Vec<u16>)) {
        encode(self.planes.push_mut(Planes::zeroed()), &mut self.moves);
        self.ends.push(self.moves.len() as u32);
    }

    /// Adds a copy of another batch's position.
    pub fn push_from(&mut self, other: &Batch, position: usize) {
        self.planes.push(other.planes[position]);
        self.moves.extend(&other.moves[other.span(position)]);
        self.ends.push(self.moves.len() as u32);
    }

    /// A batch of any size, made by repeating these positions.
    pub fn repeated(&self, size: usize) -> Batch {
        let mut batch = Batch::default();
        for position in (0..self.len()).cycle().take(size) {
            batch.push_from(self, position);
        }
        batch
    }

    pub fn planes(&self) -> &[Planes] {
        &self.planes
    }

    /// The policy indices of all positions, end to end.
    pub fn moves(&self) -> &[u16] {
        &self.moves
    }

    /// A position's part of [`Batch::moves`] and of [`Outputs::logits`].
    pub fn span(&self, position: usize) -> Range<usize> {
        let start = position
            .checked_sub(1)
            .map_or(0, |before| self.ends[before]);
        start as usize..self.ends[position] as usize
    }
}

/// A position's value for the side to move.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Values {
    /// Win minus loss.
    pub q: f32,
    /// The chance of a draw; 0 without a WDL head.
    pub d: f32,
    /// Plies left; 0 without that head.
    pub m: f32,
}

impl Values {
    /// Of a game that is over: by checkmate, or else drawn.
    pub fn at_end(is_checkmate: bool) -> Values {
        let (q, d) = if is_checkmate {
            (-1.0, 0.0)
        } else {
            (0.0, 1.0)
        };
        Values { q, d, m: 0.0 }
    }

    /// Of an engine's score, in a unit that makes 1 a 50% chance of a win.
    pub fn from_score(score: f32) -> Values {
        let [win, loss] = [score, -score].map(|lead| 1.0 / (1.0 + (1.0 - lead).exp()));
        Values {
            q: win - loss,
            d: (1.0 - win - loss).max(0.0),
            m: 0.0,
        }
    }

    /// Applies the last activations to the value head's one or three outputs and the moves left.
    pub fn from_heads(value: &[f32], moves_left: f32) -> Values {
        // Unlike `max`, this keeps a NaN for the caller to find.
        let m = if moves_left < 0.0 { 0.0 } else { moves_left };
        let &[win, draw, loss] = value else {
            return Values {
                q: value[0].tanh(),
                d: 0.0,
                m,
            };
        };
        let top = win.max(draw).max(loss);
        let [win, draw, loss] = [win, draw, loss].map(|logit| (logit - top).exp());
        let sum = win + draw + loss;
        Values {
            q: (win - loss) / sum,
            d: draw / sum,
            m,
        }
    }
}

/// A batch's results. A backend replaces the contents.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    /// One for each of [`Batch::moves`].
    pub logits: Vec<f32>,
    /// One for each position.
    pub values: Vec<Values>,
}

impl Outputs {
    pub fn is_finite(&self) -> bool {
        are_finite(&self.values, &self.logits)
    }

    /// The results for one position of `batch`.
    pub fn of(&self, batch: &Batch, position: usize) -> (Values, &[f32]) {
        (self.values[position], &self.logits[batch.span(position)])
    }

    pub fn is_finite_at(&self, batch: &Batch, position: usize) -> bool {
        let (values, logits) = self.of(batch, position);
        are_finite(&[values], logits)
    }
}

fn are_finite(values: &[Values], logits: &[f32]) -> bool {
    // Without an early exit the loop runs on vectors.
    let logits = logits.iter().fold(true, |all, x| all & x.is_finite());
    logits && values.iter().all(|v| (v.q + v.d + v.m).is_finite())
}
