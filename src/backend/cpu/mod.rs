//! Runs networks on the CPU, in fp32 or 16-bit integers. A stream computes on its caller's thread.
//!
//! All of it is generic over [`simd::Vector`], whose lanes are neighbouring channels, or in
//! attention layers squares. A position's results do not depend on the rest of its batch.

mod attention;
mod dense;
mod from_to;
#[cfg(test)]
mod hybrid_tests;
mod input;
mod kernel;
mod matrix;
mod policy_head;
mod quantised;
mod scalar_head;
mod self_attention;
mod simd;
mod stream;
#[cfg(test)]
mod tests;
mod tower;
mod winograd;

use std::sync::Arc;

use super::{Backend, BackendError, BatchHints, Precision, Stream};
use crate::net::Network;
use simd::{Portable, Vector};

/// A network packed for the best instruction set that this CPU has.
pub struct CpuBackend(Box<dyn Backend>);

impl CpuBackend {
    /// In fp32.
    pub fn new(network: Arc<Network>) -> CpuBackend {
        CpuBackend::with_precision(&network, Precision::Fp32)
    }

    /// Any precision but single lets it round to 16 bits, where that is faster.
    pub fn with_precision(network: &Network, precision: Precision) -> CpuBackend {
        builders()[0](network, precision)
    }
}

impl Backend for CpuBackend {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn precision(&self) -> Precision {
        self.0.precision()
    }

    fn hints(&self) -> BatchHints {
        self.0.hints()
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        self.0.stream()
    }
}

type Builder = fn(&Network, Precision) -> CpuBackend;

fn build<V: Vector>(network: &Network, precision: Precision) -> CpuBackend {
    CpuBackend(Box::new(Arc::new(stream::PackedNetwork::<V>::new(
        network, precision,
    ))))
}

/// One for each instruction set that this CPU has, fastest first.
fn builders() -> Vec<Builder> {
    let portable = [build::<Portable> as Builder].into_iter();
    #[cfg(target_arch = "x86_64")]
    return simd::x86::backends().chain(portable).collect();
    #[cfg(target_arch = "aarch64")]
    return std::iter::once(build::<simd::Neon> as Builder)
        .chain(portable)
        .collect();
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    portable.collect()
}
