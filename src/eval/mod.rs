//! Positions to priors and values: batching and the cache.

mod cache;
mod candidate;
pub mod direct;
mod evaluator;
mod free;
mod policy;
mod sample;
pub mod score;
#[cfg(test)]
pub mod tests;

// TRANSITION
#[allow(unused_imports, dead_code)]
pub mod choice {
    pub use crate::devices::{
        BackendConfig as Choice, BackendKind, Gpus, OpenNetwork as Opened, Weights, cores,
    };
}
// TRANSITION
#[allow(unused_imports, dead_code)]
pub mod guard {
    #[cfg(test)]
    pub use crate::devices::checked::tests;
    pub use crate::devices::checked::{CheckedBackend as Guard, DevicePool as Fleet};
    pub use crate::util::memory::drop_in_background as discard;
    pub fn checked<T>(backend: &dyn crate::backend::Backend, mut work: impl FnMut(bool) -> T) -> T {
        crate::backend::repeat_until_verified(backend, || work(true))
    }
}
// TRANSITION
#[allow(unused_imports)]
pub mod pinning {
    pub use crate::devices::pinning::{CoreSet as Cores, pinned};
}
// TRANSITION
#[allow(unused_imports)]
#[cfg(feature = "opencl")]
pub mod trials {
    pub use crate::devices::trials::*;
    pub use crate::devices::tuning::{TuningJob as Tuning, tune, wants_tuning};
}

pub use candidate::Candidate;
pub use evaluator::{EvalError, EvalParams, Evaluator, Queue, Ticket, Usage};
pub use free::FreeBackend;
pub use policy::exp2;
pub use sample::{batch_of, sample_batch};
