//! Attention between the squares, with biases for their offsets and their relations.

use crate::encode::tactical::RELATIONS;
use crate::gpu::launch_list::{Args, BufferId, Launch, args};
use crate::gpu::source::{Source, TACTICAL};
use crate::net::{OFFSETS, SQUARES};
use crate::train::graph::{Graph, Init, MAPS, Role, TensorId, kernels};

/// Of one head.
const BIASES: usize = OFFSETS + RELATIONS;
/// A logit's bias has to move further than a weight does.
pub(super) const LOGIT_BIAS: Role = Role::Vector(2.0);
/// The work-groups that each compute unit gets on tensor cores, forwards and backwards.
const RESIDENT_GROUPS: [usize; 2] = [4, 3];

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
        let tensor_cores = self.config.warp.filter(|_| matches!(width, 16 | 32));
        let source = tensor_cores.map(|warp| {
            let files = [TACTICAL, MAPS, kernels!("attention_tensor.cl")];
            Source::tensor_core(warp, true, &files).define("WIDTH", width)
        });
        let (count, relations) = (boards * heads * SQUARES, self.relations(source.as_ref()));
        let [forward_parts, parts] = RESIDENT_GROUPS
            .map(|groups| (self.config.compute_units * groups / heads).clamp(1, boards));
        let sizes = args! { heads, pitch: output.pitch(), qkv };
        let biases = args! {
            relations, parameters: self.packing.vectors.buffer,
            biases_at: self.packing.vectors.add(heads * BIASES, index),
        };
        let forward = [sizes.clone(), biases.clone(), args! { mixed }].concat();
        if let Some(source) = &source {
            let order = args! { boards, parts: forward_parts, descending: self.next_order() };
            let args = [forward, order].concat();
            self.launch_heads(source, "attention", [heads, forward_parts], args);
        } else {
            self.launch_items("attend", count, [forward, args! { width }].concat());
        }

        self.on_backward(move |graph| {
            let (d_mixed, d_qkv) = (graph.take_gradient(y), graph.gradient_share(x));
            assert!(!d_qkv.accumulate, "attention's input has no other use");
            let shared = [sizes, args! { d_mixed, d_qkv: d_qkv.buffer }].concat();
            let partials = &mut graph.packing.partials;
            let partials = args! {
                boards, parts, partials: partials.buffer,
                partials_at: partials.add_parts(parts, heads * BIASES, index),
            };
            if let Some(source) = &source {
                let order = args! { descending: graph.next_order() };
                let args = [shared, biases, partials, order].concat();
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

    /// The squares' relations, which the first layer to ask works out: as bitboards, or as the
    /// `source` for tensor cores wants them.
    fn relations(&mut self, source: Option<&Source>) -> BufferId {
        let is_first = !self.scratch.contains_key("relations");
        let count = self.config.boards * SQUARES;
        let relations = self.scratch("relations", count * RELATIONS * 2);
        if is_first {
            let args = args! { input: self.host.input, relations };
            match source {
                Some(it) => {
                    self.launch_heads(it, "find_lane_relations", [self.config.boards, 1], args)
                }
                None => self.launch_items("find_relations", count, args),
            }
        }
        relations
    }
}
