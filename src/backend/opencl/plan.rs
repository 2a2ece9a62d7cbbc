//! A forward pass as a list of launches, with its weights on the device. A plan serves every
//! variant of its family and every stream.

use std::sync::Arc;

use bytemuck::Pod;
use half::f16;
use half::vec::HalfFloatVecExt;

use super::api::{Buffer, Context};
use super::attention::AttentionLaunch;
use super::matrix::{self, Dialect, MatrixStep};
use super::source::{Function, Source};
use crate::backend::BackendError;
use crate::gpu::signature::ArgType;
use crate::net::Network;

/// A kernel's argument. The first of each kernel, the slice of the batch, is left out.
#[derive(Clone)]
pub enum PlanArg {
    Number(usize),
    Weights(Arc<Buffer>),
    /// One of each stream's own buffers.
    Scratch(usize),
    Input,
    Output,
}

/// A kernel, and the work that a board gives it.
#[derive(Clone)]
pub enum StepKind {
    /// A kernel of [`Source::layers`], and the number of its independent work-items for each board.
    Items(&'static str, usize),
    /// The same of [`Source::hybrid_layers`].
    Hybrid(&'static str, usize),
    Gemm {
        rows: usize,
        width: usize,
        count: usize,
        /// Whether its buffers hold fp16. The variant then chooses the arithmetic.
        fp16: bool,
    },
    /// With the number of work-items for each board.
    Resident(Source, usize),
    Attention(AttentionLaunch),
    Matrix(Dialect, MatrixStep),
    Tower(Source),
    /// With the number of heads.
    TowerHeads(Source, usize),
}

pub struct PlanStep {
    pub work: StepKind,
    pub args: Vec<PlanArg>,
}

impl PlanStep {
    /// Of the slice, and then of `args`.
    pub fn argument_types(&self) -> Vec<ArgType> {
        let kind = |arg: &PlanArg| match arg {
            PlanArg::Number(_) => ArgType::Uint,
            _ => ArgType::Buffer,
        };
        [ArgType::Uint4]
            .into_iter()
            .chain(self.args.iter().map(kind))
            .collect()
    }
}

#[derive(Default)]
pub struct ForwardPlan {
    pub steps: Vec<PlanStep>,
    /// The bytes that a board takes in each scratch buffer.
    pub scratch: Vec<usize>,
}

/// A plan under construction.
pub struct Planner<'a> {
    pub network: &'a Network,
    /// With one, the portable path's GEMMs and attention in fp16 run on matrix units.
    pub dialect: Option<Dialect>,
    context: &'a Context,
    plan: ForwardPlan,
}

impl<'a> Planner<'a> {
    pub fn new(network: &'a Network, context: &'a Context) -> Planner<'a> {
        Planner {
            network,
            dialect: None,
            context,
            plan: ForwardPlan::default(),
        }
    }

    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<PlanArg, BackendError> {
        Ok(PlanArg::Weights(Arc::new(self.context.upload(data)?)))
    }

    pub fn upload_numbers(&self, numbers: &[f32], as_fp16: bool) -> Result<PlanArg, BackendError> {
        if as_fp16 {
            self.upload(&Vec::<f16>::from_f32_slice(numbers))
        } else {
            self.upload(numbers)
        }
    }

    /// Uploads matrices of `[input][output]` for a `GemmLaunch`.
    pub fn upload_gemm_weights(
        &self,
        weights: &[f32],
        size: [usize; 2],
        as_fp16: bool,
    ) -> Result<PlanArg, BackendError> {
        match self.dialect {
            Some(_) if as_fp16 => self.upload(&matrix::pack_weights(weights, size)),
            _ => self.upload_numbers(weights, as_fp16),
        }
    }

    /// Adds a scratch buffer with room for `count` of `T` for each board.
    pub fn scratch<T>(&mut self, count: usize) -> PlanArg {
        self.plan.scratch.push(count * size_of::<T>());
        PlanArg::Scratch(self.plan.scratch.len() - 1)
    }

    pub fn push(&mut self, work: StepKind, args: &[&PlanArg]) {
        let args = args.iter().map(|&arg| arg.clone()).collect();
        self.plan.steps.push(PlanStep { work, args });
    }

    pub fn finish(self) -> ForwardPlan {
        self.plan
    }
}

pub fn activation(network: &Network) -> Function {
    network.activation.into()
}
