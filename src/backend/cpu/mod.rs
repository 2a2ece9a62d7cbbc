//! Runs networks on the CPU, in fp32 or in integers. A stream computes on its caller's thread.
//!
//! All of it is generic over [`simd::Vector`], whose lanes are neighbouring channels, or in
//! attention layers squares. A position's results do not depend on the rest of its batch.

mod attention;
mod dense;
mod from_to;
#[cfg(test)]
mod hybrid_tests;
mod input;
mod int8;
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
use crate::net::{Body, HybridLayer, Network};
use simd::{ByteProducts, Vector};

/// A network packed for the best instruction set that this CPU has.
pub struct CpuBackend(Box<dyn Backend>);

impl CpuBackend {
    /// In fp32.
    pub fn new(network: Arc<Network>) -> CpuBackend {
        CpuBackend::with_precision(&network, Precision::Fp32)
    }

    /// Any precision but fp32 lets it round to 16 bits, where that is faster. Only
    /// [`Precision::Int8`] lets it round to 8.
    pub fn with_precision(network: &Network, precision: Precision) -> CpuBackend {
        builders()[0](network, precision)
    }

    /// Whether [`Precision::Int8`] makes a difference to this network on this CPU.
    pub fn has_int8(network: &Network) -> bool {
        best_instruction_set().1 && has_attention(network)
    }

    pub fn instruction_set() -> &'static str {
        best_instruction_set().0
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

/// Which of a network's GEMMs multiply integers.
#[derive(Clone, Copy)]
struct Quantisation {
    /// All large ones that do not take 8 bits.
    int16: bool,
    /// The dense layers of attention layers. Winograd's transforms would magnify the error of a
    /// convolution too much.
    int8: Option<ByteProducts>,
}

impl Quantisation {
    fn new<V: Vector>(network: &Network, precision: Precision) -> Quantisation {
        let int8 = precision == Precision::Int8 && V::prefers_int8() && has_attention(network);
        Quantisation {
            int16: precision != Precision::Fp32 && V::prefers_int16(),
            int8: int8.then_some(V::BYTE_PRODUCTS),
        }
    }
}

fn has_attention(network: &Network) -> bool {
    let attends = |layer: &HybridLayer| matches!(layer, HybridLayer::Attention(_));
    match &network.body {
        Body::Residual(_) => false,
        Body::Hybrid(body) => body.layers.iter().any(attends),
        Body::Attention(_) => true,
    }
}

/// Its name, and whether it multiplies bytes.
fn best_instruction_set() -> (&'static str, bool) {
    struct Describe;
    impl simd::Generic for Describe {
        type Instance = (&'static str, bool);

        fn instance<V: Vector>() -> Self::Instance {
            (V::NAME, V::prefers_int8())
        }
    }
    simd::instances::<Describe>()[0]
}

type Builder = fn(&Network, Precision) -> CpuBackend;

fn build<V: Vector>(network: &Network, precision: Precision) -> CpuBackend {
    CpuBackend(Box::new(Arc::new(stream::PackedNetwork::<V>::new(
        network, precision,
    ))))
}

/// One for each instruction set that this CPU has, fastest first.
fn builders() -> Vec<Builder> {
    struct Build;
    impl simd::Generic for Build {
        type Instance = Builder;

        fn instance<V: Vector>() -> Builder {
            build::<V>
        }
    }
    simd::instances::<Build>()
}
