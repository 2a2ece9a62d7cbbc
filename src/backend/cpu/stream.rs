//! A network packed for one instruction set, and the streams that run it.

use std::ops::Range;
use std::sync::Arc;

use super::Quantisation;
use super::attention::{AttentionBody, AttentionScratch};
use super::policy_head::{PackedPolicyHead, PolicyScratch};
use super::scalar_head::{PackedScalarHead, ScalarScratch};
use super::simd::{GemmKind, Vector, floats, vectors_for, zeros};
use super::tower::{Features, PackedTower};
use crate::backend::{
    Backend, BackendError, Batch, BatchHints, Outputs, Precision, Stream, Values,
};
use crate::net::{Body, Network};

/// The most positions that go through the network together. More share the cost of fetching the
/// weights; fewer keep the activations in the caches.
const GROUP: usize = 16;

/// With an attention body each position is 64 rows of every GEMM, so few fill a batch.
const ATTENTION_BATCH: usize = 4;

enum PackedBody<V> {
    Tower(PackedTower<V>),
    Attention(Box<AttentionBody<V>>),
}

pub struct PackedNetwork<V> {
    quantisation: Quantisation,
    body: PackedBody<V>,
    /// The arguments of [`Features::new`].
    widths: [usize; 2],
    policy: PackedPolicyHead<V>,
    value: PackedScalarHead<V>,
    value_outputs: usize,
    moves_left: Option<PackedScalarHead<V>>,
}

impl<V: Vector> PackedNetwork<V> {
    pub fn new(network: &Network, precision: Precision) -> Self {
        let quantisation = Quantisation::new::<V>(network, precision);
        let int16 = quantisation.int16;
        let scalar_head = |head| PackedScalarHead::new(head, network.activation, int16);
        PackedNetwork {
            quantisation,
            body: match &network.body {
                Body::Residual(tower) => {
                    PackedBody::Tower(PackedTower::residual(network, tower, int16))
                }
                Body::Hybrid(body) => {
                    PackedBody::Tower(PackedTower::hybrid(network, body, quantisation))
                }
                Body::Attention(body) => PackedBody::Attention(Box::new(AttentionBody::new(
                    body,
                    network.format,
                    quantisation,
                ))),
            },
            widths: [network.channels(), network.widest_convolution()].map(vectors_for::<V>),
            policy: PackedPolicyHead::new(&network.policy, network.activation, int16),
            value: scalar_head(&network.value),
            value_outputs: network.value.output.outputs,
            moves_left: network.moves_left.as_ref().map(scalar_head),
        }
    }
}

impl<V: Vector> Backend for Arc<PackedNetwork<V>> {
    fn describe(&self) -> String {
        let integers = match self.precision() {
            Precision::Int8 => ", int8",
            Precision::Fp16 => ", int16",
            _ => "",
        };
        format!("CPU ({}{integers})", V::NAME)
    }

    fn precision(&self) -> Precision {
        match self.quantisation {
            Quantisation { int8: Some(_), .. } => Precision::Int8,
            Quantisation { int16: true, .. } => Precision::Fp16,
            _ => Precision::Fp32,
        }
    }

    fn hints(&self) -> BatchHints {
        // The faster the arithmetic, the more of it is needed to hide the wait for the weights;
        // and `matrixmultiply` repacks them for every group.
        let batch = match V::GEMM_KIND {
            _ if matches!(self.body, PackedBody::Attention(_)) => ATTENTION_BATCH,
            GemmKind::Narrow => GROUP / 2,
            GemmKind::Wide | GemmKind::Blas => GROUP,
        };
        BatchHints::on_cpu(batch)
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new(CpuStream {
            network: Arc::clone(self),
            features: Features::new(self.widths[0], self.widths[1]),
            attention_scratch: AttentionScratch::new(),
            policy_scratch: PolicyScratch::new(),
            value_scratch: ScalarScratch::new(),
            moves_left_scratch: ScalarScratch::new(),
            values: zeros(GROUP),
            moves_left: zeros(GROUP),
        }))
    }
}

struct CpuStream<V> {
    network: Arc<PackedNetwork<V>>,
    features: Features<V>,
    attention_scratch: AttentionScratch<V>,
    policy_scratch: PolicyScratch<V>,
    value_scratch: ScalarScratch<V>,
    moves_left_scratch: ScalarScratch<V>,
    values: Vec<V>,
    moves_left: Vec<V>,
}

impl<V: Vector> CpuStream<V> {
    fn run_group(&mut self, batch: &Batch, group: Range<usize>, outputs: &mut Outputs) {
        let network = &self.network;
        let features = &mut self.features;
        let values = &mut self.values[..group.len()];
        let moves_left = &mut self.moves_left[..group.len()];
        let positions = &batch.planes()[group.clone()];
        match &network.body {
            PackedBody::Tower(tower) => tower.run(positions, features),
            PackedBody::Attention(body) => {
                body.run(positions, &mut self.attention_scratch, &mut features.boards)
            }
        }

        let moves = group.map(|position| &batch.moves()[batch.span(position)]);
        network.policy.run(
            features,
            moves,
            &mut self.policy_scratch,
            &mut outputs.logits,
        );
        network.value.run(features, &mut self.value_scratch, values);
        if let Some(head) = &network.moves_left {
            head.run(features, &mut self.moves_left_scratch, moves_left);
        }
        let vectors = floats(values).chunks(V::LANES);
        let pairs = vectors.zip(floats(moves_left).iter().step_by(V::LANES));
        outputs.values.extend(pairs.map(|(value, &moves_left)| {
            Values::from_heads(&value[..network.value_outputs], moves_left)
        }));
    }
}

impl<V: Vector> Stream for CpuStream<V> {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        outputs.logits.clear();
        outputs.values.clear();
        // Groups are of about equal size, since a small last one would spend its time waiting for weights.
        let groups = batch.len().div_ceil(GROUP);
        let edge = |group| group * batch.len() / groups;
        for group in 0..groups {
            self.run_group(batch, edge(group)..edge(group + 1), outputs);
        }
        Ok(())
    }
}
