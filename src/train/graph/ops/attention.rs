//! Attention between the squares, with biases for their offsets and their relations.

use crate::encode::tactical::RELATIONS;
use crate::gpu::launch_list::{Args, BufferId, Launch, args};
use crate::gpu::source::{Source, TACTICAL};
use crate::net::{OFFSETS, SQUARES};
use crate::train::graph::{Graph, Init, Role, TensorId, kernels};

/// Of one head.
const BIASES: usize = OFFSETS + RELATIONS;
/// A logit's bias has to move further than a weight does.
pub(super) const LOGIT_BIAS: Role = Role::Vector(2.0);
/// The work-groups that the backward pass gives each compute unit, on tensor cores.
const RESIDENT_GROUPS: usize = 6;

impl Graph {
    /// `x` has three groups: the queries, the keys and the values.
    pub fn attention(&mut self, name: &str, heads: usize, x: TensorId) -> TensorId {
        let (qkv, input) = self.read(x);
        let output = self.layout(SQUARES, 1, input.channels);
        let (y, mixed) = self.output(output);
        let mut declare = |part: &str, count: usize, deviation: f32| {
            let (name, init) = (format!("{name}.{part}"), Init::Normal(deviation));
            self.registry
                .declare(name, &[heads, count], LOGIT_BIAS, init)
        };
        let offsets = declare("offset_bias", OFFSETS, 1.2);
        let relations = declare("relation_bias", RELATIONS, 2.0);
        let index = move |at: usize| match (at / BIASES, at % BIASES) {
            (head, bias @ ..OFFSETS) => Some(offsets + head * OFFSETS + bias),
            (head, bias) => Some(relations + head * RELATIONS + bias - OFFSETS),
        };

        let (boards, width) = (self.config.boards, input.channels / heads);
        let (count, relations) = (boards * heads * SQUARES, self.relations());
        let sizes = args! { heads, pitch: output.pitch(), qkv };
        let biases = args! {
            relations, parameters: self.packing.vectors.buffer,
            biases_at: self.packing.vectors.add(heads * BIASES, index),
        };
        let forward = [sizes.clone(), biases.clone(), args! { mixed }].concat();
        let tensor_cores = self.config.warp.filter(|_| matches!(width, 16 | 32));
        let source = tensor_cores.map(|warp| {
            Source::tensor_core(warp, true, &[TACTICAL, kernels!("attention_tensor.cl")])
                .define("WIDTH", width)
        });
        match &source {
            Some(source) => self.launch_heads(source, "attention", [boards * heads, 1], forward),
            None => self.launch_items("attend", count, [forward, args! { width }].concat()),
        }

        self.on_backward(move |graph| {
            let (d_mixed, d_qkv) = (graph.take_gradient(y), graph.gradient_share(x));
            assert!(!d_qkv.accumulate, "attention's input has no other use");
            let shared = [sizes, args! { d_mixed, d_qkv: d_qkv.buffer }].concat();
            let parts = (graph.config.compute_units * RESIDENT_GROUPS / heads).clamp(1, boards);
            let partials = &mut graph.packing.partials;
            let partials = args! {
                boards, parts, partials: partials.buffer,
                partials_at: partials.add_parts(parts, heads * BIASES, index),
            };
            if let Some(source) = &source {
                let args = [shared, biases, partials].concat();
                graph.launch_heads(source, "attention_backward", [heads, parts], args);
            } else {
                let [probabilities, d_logits] = ["probabilities", "logits' gradient"]
                    .map(|purpose| graph.scratch(purpose, count * SQUARES));
                let shared = [shared, args! { width, probabilities, d_logits }].concat();
                let args = [shared.clone(), biases].concat();
                graph.launch_items("attend_queries_backward", count, args);
                graph.launch_items("attend_keys_backward", count, shared);
                let args = [partials, args! { heads, relations, d_logits }].concat();
                graph.launch_items("attend_biases_backward", parts * heads * BIASES, args);
            }
            graph.release(output, d_mixed);
        });
        y
    }

    fn launch_heads(
        &mut self,
        source: &Source,
        kernel: &'static str,
        groups: [usize; 2],
        args: Args,
    ) {
        self.launches.push(Launch {
            source: source.clone(),
            kernel,
            groups,
            items: 128,
            args,
        });
    }

    /// The bitboards of each square's relations, which the first layer to ask works out.
    fn relations(&mut self) -> BufferId {
        let is_first = !self.scratch.contains_key("relations");
        let count = self.config.boards * SQUARES;
        let relations = self.scratch("relations", count * RELATIONS * 2);
        if is_first {
            let args = args! { input: self.host.input, relations };
            self.launch_items("find_relations", count, args);
        }
        relations
    }
}
