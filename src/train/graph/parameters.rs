//! The registry of named parameters. They lie in one array, unpadded and in PyTorch's layouts.

use std::ops::Range;

/// Each parameter starts at a multiple of this, as `kernels/train/optimiser.cl` expects.
pub const BLOCK: usize = 128;

/// What a parameter is to the optimiser. All but the last two have weight decay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A matrix or the filters of a hidden layer, for Muon.
    Muon,
    /// Filters for AdamW.
    Filters,
    /// A matrix for AdamW, at the recipe's `dense_share` of the learning rate.
    Dense,
    /// Scales or biases for Adam, at this multiple of the learning rate.
    Vector(f32),
    /// Batch norm's running mean or variance.
    Statistic,
}

/// How a new network's parameter starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    Constant(f32),
    /// Normal, with this deviation.
    Normal(f32),
    /// Normal, with this multiple of [`Parameter::he_deviation`].
    He(f32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    /// The outputs come first.
    pub dimensions: Vec<usize>,
    pub role: Role,
    pub init: Init,
    pub start: usize,
}

impl Parameter {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.dimensions.iter().product::<usize>()
    }

    /// The weights of one output.
    pub fn fan_in(&self) -> usize {
        self.dimensions[1..].iter().product()
    }

    /// The deviation that keeps a rectified layer's output as large as its input.
    pub fn he_deviation(&self) -> f32 {
        (2.0 / self.fan_in() as f32).sqrt()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry {
    pub parameters: Vec<Parameter>,
    /// The length of the array.
    pub size: usize,
}

impl Registry {
    /// Returns where it starts.
    pub fn declare(&mut self, name: String, dimensions: &[usize], role: Role, init: Init) -> usize {
        let parameter = self.parameters.push_mut(Parameter {
            name,
            dimensions: dimensions.to_vec(),
            role,
            init,
            start: self.size,
        });
        self.size = parameter.range().end.next_multiple_of(BLOCK);
        parameter.start
    }

    pub fn find(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|it| it.name == name)
    }
}
