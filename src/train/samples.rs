//! A batch of positions with what the network should say about them.

use std::ops::Range;

use crate::backend::Batch;

#[derive(Clone, Debug, Default)]
pub struct Samples {
    pub positions: Batch,
    /// One for each of [`Batch::moves`]. A position's sum to 1, until [`Samples::weigh`].
    pub policy: Vec<f32>,
    /// One for each position.
    pub targets: Vec<Target>,
}

/// The value targets, for the side to move.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Target {
    /// The chances of a win, a draw and a loss.
    pub wdl: [f32; 3],
    /// Negative if unknown.
    pub plies_left: f32,
}

impl Samples {
    pub fn len(&self) -> usize {
        self.targets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    /// Adds a copy of one of `other`'s samples.
    pub fn push_from(&mut self, other: &Samples, index: usize) {
        self.positions.push_from(&other.positions, index);
        self.policy
            .extend(&other.policy[other.positions.span(index)]);
        self.targets.push(other.targets[index]);
    }

    /// Scales the policy and value losses of some samples, by scaling their targets.
    pub fn weigh(&mut self, samples: Range<usize>, weight: f32) {
        for index in samples {
            let policy = &mut self.policy[self.positions.span(index)];
            let targets = policy.iter_mut().chain(&mut self.targets[index].wdl);
            targets.for_each(|target| *target *= weight);
        }
    }

    pub fn clear(&mut self) {
        self.positions.clear();
        self.policy.clear();
        self.targets.clear();
    }
}
