//! A network packed for one instruction set, and the lanes that run it.

use std::ops::Range;
use std::sync::Arc;

use super::policy_head::{PackedPolicyHead, PolicyScratch};
use super::scalar_head::{PackedScalarHead, ScalarScratch};
use super::simd::{Multiplier, Vector, floats, zeros};
use super::tower::{Features, Tower};
use crate::backend::{Appetite, Backend, BackendError, Batch, Lane, Outputs, Values};
use crate::net::Network;

/// The most positions that go through the network together. More share the cost of fetching the
/// weights; fewer keep the activations in the caches.
const GROUP: usize = 16;

pub struct Packed<V> {
    tower: Tower<V>,
    policy: PackedPolicyHead<V>,
    value: PackedScalarHead<V>,
    value_outputs: usize,
    moves_left: Option<PackedScalarHead<V>>,
}

impl<V: Vector> Packed<V> {
    pub fn new(network: &Network) -> Self {
        let scalar_head = |head| PackedScalarHead::new(head, network.activation);
        Packed {
            tower: Tower::new(network),
            policy: PackedPolicyHead::new(&network.policy, network.activation),
            value: scalar_head(&network.value),
            value_outputs: network.value.output.outputs,
            moves_left: network.moves_left.as_ref().map(scalar_head),
        }
    }
}

impl<V: Vector> Backend for Arc<Packed<V>> {
    fn describe(&self) -> String {
        format!("CPU ({})", V::NAME)
    }

    fn appetite(&self) -> Appetite {
        // The faster the arithmetic, the more of it is needed to hide the wait for the weights;
        // and `matrixmultiply` repacks them for every group.
        let batch = match V::MULTIPLIER {
            Multiplier::Narrow => GROUP / 2,
            Multiplier::Wide | Multiplier::Blas => GROUP,
        };
        Appetite { batch, lanes: 1 }
    }

    fn lane(&self) -> Result<Box<dyn Lane>, BackendError> {
        Ok(Box::new(CpuLane {
            network: Arc::clone(self),
            features: self.tower.features(),
            policy_scratch: PolicyScratch::new(),
            value_scratch: ScalarScratch::new(),
            moves_left_scratch: ScalarScratch::new(),
            values: zeros(GROUP),
            moves_left: zeros(GROUP),
        }))
    }
}

struct CpuLane<V> {
    network: Arc<Packed<V>>,
    features: Features<V>,
    policy_scratch: PolicyScratch<V>,
    value_scratch: ScalarScratch<V>,
    moves_left_scratch: ScalarScratch<V>,
    values: Vec<V>,
    moves_left: Vec<V>,
}

impl<V: Vector> CpuLane<V> {
    fn run_group(&mut self, batch: &Batch, group: Range<usize>, outputs: &mut Outputs) {
        let (network, features) = (&self.network, &mut self.features);
        let values = &mut self.values[..group.len()];
        let moves_left = &mut self.moves_left[..group.len()];
        network.tower.run(&batch.planes()[group.clone()], features);

        let moves = group.map(|position| &batch.moves()[batch.span(position)]);
        (network.policy).run(
            features,
            moves,
            &mut self.policy_scratch,
            &mut outputs.logits,
        );
        network.value.run(features, &mut self.value_scratch, values);
        if let Some(head) = &network.moves_left {
            head.run(features, &mut self.moves_left_scratch, moves_left);
        }
        let lanes = floats(values).chunks(V::LANES);
        let pairs = lanes.zip(floats(moves_left).iter().step_by(V::LANES));
        outputs.values.extend(pairs.map(|(value, &moves_left)| {
            Values::from_heads(&value[..network.value_outputs], moves_left)
        }));
    }
}

impl<V: Vector> Lane for CpuLane<V> {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        outputs.logits.clear();
        outputs.values.clear();
        // Groups are of even size, since a small last one would spend its time waiting for weights.
        let groups = batch.len().div_ceil(GROUP);
        let edge = |group| group * batch.len() / groups;
        for group in 0..groups {
            self.run_group(batch, edge(group)..edge(group + 1), outputs);
        }
        Ok(())
    }
}
