//! Plans the fused hybrid tower, and packs its weights as `kernels/hybrid/` lays them out.

use super::attention::{RELATION_CODES, push_attention, push_int8_attention};
use super::heads::ScalarHeads;
use super::packed::{PackedWeights, pack_excitation};
use crate::backend::BackendError;
use crate::backend::opencl::hybrid_weights::{PaddedAttention, from_to, policy_query};
use crate::backend::opencl::plan::PlanArg::{Input, Output};
use crate::backend::opencl::plan::{Planner, StepKind};
use crate::backend::opencl::source::{Function, Source};
use crate::backend::opencl::variant::FusedTiling;
use crate::backend::opencl::weights::{conv_weight, dense_weight, extended, padded};
use crate::encode::tactical::PLANES;
use crate::net::{FromTo, Hybrid, HybridLayer, RMS_EPSILON, Shape};

/// The width of the widest tower. The dense layers are unrolled, so the code grows with it.
const MAX_CHANNELS: usize = 256;
/// A head's queries, keys and values take 48 registers for each tile of 16 channels.
const MAX_HEAD_TILES: usize = 4;
/// This many work-items get 168 registers each, about the least that attention runs in.
const MAX_ITEMS: usize = 384;

/// The tiles of 16 channels that a head takes.
fn head_tiles(shape: &Shape) -> usize {
    let head_width = shape.channels.checked_div(shape.heads);
    head_width.map_or(1, |width| width.div_ceil(16))
}

/// The width that the tower computes at: a multiple of 32, and a whole number of padded heads.
pub fn channels(shape: &Shape) -> usize {
    let pitch = 16 * head_tiles(shape);
    let width = shape.channels.max(shape.heads * pitch);
    width.next_multiple_of(if pitch.is_multiple_of(32) {
        pitch
    } else {
        2 * pitch
    })
}

/// With those that pad the tower to its width.
fn heads(shape: &Shape) -> usize {
    channels(shape) / 16 / head_tiles(shape)
}

/// The bytes that attention takes besides the maps: each board's relations and norm's factors,
/// and in int8 each head's table of biases.
pub fn attention_memory(tower: &FusedTiling, shape: &Shape) -> usize {
    let tables = 4 * RELATION_CODES * heads(shape);
    tower.boards * (64 * 32 + 64 * 4) + tables * usize::from(tower.int8)
}

/// What a hybrid network asks of a variant, beyond what any fused tower does.
pub fn suits(tower: &FusedTiling, shape: &Shape) -> bool {
    channels(shape) <= MAX_CHANNELS
        && head_tiles(shape) <= MAX_HEAD_TILES
        // Every warp gets the same number of heads.
        && (tower.tiles * tower.warp_boards).is_multiple_of(head_tiles(shape))
        && tower.items(shape) <= MAX_ITEMS
        // The int8 layers take all heads of a board at once.
        && (!tower.int8 || (tower.items(shape) / 32).is_multiple_of(heads(shape)))
}

/// Defines how many steps of weights the dense layers load ahead, as far as registers allow.
pub fn define_prefetch(source: Source, tower: &FusedTiling) -> Source {
    let is_large = tower.tiles * tower.warp_boards > 2;
    source
        .define("AHEAD", if tower.tiles > 2 { 2 } else { 4 })
        .define("HEAD_AHEAD", if is_large { 3 } else { 4 })
}

fn push_policy(packed: &mut PackedWeights, head: &FromTo, channels: usize) {
    let query = policy_query(head);
    for tile in 0..channels / 16 {
        packed.push_steps(tile, channels, |row, column| {
            conv_weight(&head.embedding, row, column, 0)
        });
        for dense in [&query, &head.key] {
            packed.push_steps(tile, channels, |row, column| {
                dense_weight(dense, row, column)
            });
        }
    }
    for biases in [&head.embedding.biases, &query.biases, &head.key.biases] {
        packed.biases.extend(extended(biases, channels));
    }
    packed.biases.extend(&head.kind_biases);
}

/// `warp` is the source of the warp's operations.
pub fn plan(
    planner: &mut Planner,
    body: &Hybrid,
    warp: &'static str,
    int8: bool,
) -> Result<(), BackendError> {
    let shape = planner.network.shape();
    let channels = channels(&shape);
    let squeezed = padded(shape.se.max(1));

    let mut tower = PackedWeights::default();
    let mut blocks = Vec::new();
    tower.push_conv(&body.stem, [channels, PLANES], |plane| plane);
    for layer in &body.layers {
        match layer {
            HybridLayer::Convolution(block) => {
                for conv in [&block.first, &block.second] {
                    if int8 {
                        tower.push_int8_conv(conv, channels);
                    } else {
                        tower.push_conv(conv, [channels; 2], |channel| channel);
                    }
                }
                blocks.push(block);
            }
            HybridLayer::Attention(layer) => {
                let layer = PaddedAttention::new(layer, heads(&shape), 16 * head_tiles(&shape));
                let push = if int8 {
                    push_int8_attention
                } else {
                    push_attention
                };
                push(&mut tower, &layer, heads(&shape));
            }
        }
    }
    // These weights are also what the last convolution loads ahead.
    push_policy(&mut tower, from_to(planner.network), channels);

    let heads = ScalarHeads::new(planner, channels);
    let source = Source::hybrid_tower(warp, int8)
        .define("CHANNELS", channels)
        .define("REAL_CHANNELS", shape.channels)
        .define("INPUTS", PLANES)
        .define("SE_CHANNELS", squeezed)
        .define("HEAD_TILES", head_tiles(&shape))
        .define("LAYERS", shape.blocks)
        .define(
            "ATTENTION_LAYERS",
            format_args!("{}UL", shape.attention_layers),
        )
        .define("EPSILON_BITS", RMS_EPSILON.to_bits())
        .define("ACTIVATION", Function::Relu as usize);
    let source = heads.define_sizes(source);

    let planes: Vec<_> = (0..PLANES as u8).collect();
    let mut args = vec![Input, planner.upload(&planes)?];
    for packed in [
        &tower,
        &pack_excitation(blocks, channels, squeezed),
        &heads.convolutions,
    ] {
        args.extend(packed.upload(planner)?);
    }
    args.extend([heads.features.clone(), Output]);
    planner.push(
        StepKind::Tower(source.clone()),
        &args.iter().collect::<Vec<_>>(),
    );
    heads.plan(planner, source)
}
