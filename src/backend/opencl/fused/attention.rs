//! Packs a hybrid network's attention layers, as `kernels/hybrid/attention.cl` lays them out in
//! fp16, and `kernels/hybrid/int8/` in int8.

use half::f16;

use super::packed::PackedWeights;
use crate::backend::opencl::hybrid_weights::{PaddedAttention, RELATION_SETS};
use crate::backend::opencl::weights::{dense_weight, extended};
use crate::net::{INT8_TOP, int8_scales, offset_index, to_int8};

/// The entries of a head's table in the int8 tower.
pub const RELATION_CODES: usize = 256;
/// Two keys have the code `first + CODE_FACTOR * second`, of their sets of relations.
const CODE_FACTOR: usize = 19;
/// What the int8 tower takes from each hidden unit, which is never negative.
const SQUARE_OFFSET: f32 = 128.0;
/// The differences between two ranks.
const OFFSET_ROWS: usize = 15;

/// The width that the tower computes at.
fn channels(layer: &PaddedAttention) -> usize {
    layer.output.inputs
}

/// The tiles of the queries, keys and values, head by head.
fn projection_tiles(channels: usize, heads: usize) -> impl Iterator<Item = usize> {
    let (tiles, head_tiles) = (channels / 16, channels / 16 / heads);
    let first = move |part: usize| part % 3 * tiles + part / 3 * head_tiles;
    (0..3 * heads).flat_map(move |part| first(part)..first(part) + head_tiles)
}

/// The biases of the two keys that a lane holds in a row of a head's offset biases.
fn offset_biases(layer: &PaddedAttention, head: usize, row: usize, lane: usize) -> [f32; 2] {
    // Any two ranks will do whose difference is the row's.
    let query = 8 * 7_usize.saturating_sub(row) + lane / 4;
    let first_key = 8 * row.saturating_sub(7) + lane % 4 * 2;
    [first_key, first_key + 1].map(|key| layer.offset_bias(head, offset_index(query, key)))
}

pub fn push_attention(packed: &mut PackedWeights, layer: &PaddedAttention, heads: usize) {
    let channels = channels(layer);
    let mut push = |dense, tile, depth| {
        packed.push_steps(tile, depth, |row, column| dense_weight(dense, row, column));
    };
    for tile in projection_tiles(channels, heads) {
        push(&layer.qkv, tile, channels);
    }
    for tile in 0..channels / 16 {
        push(&layer.output, tile, channels);
        push(&layer.expand, tile, channels);
        push(&layer.expand, channels / 16 + tile, channels);
        push(&layer.contract, tile, 2 * channels);
    }

    let biases = &mut packed.biases;
    for head in 0..heads {
        for row in 0..OFFSET_ROWS {
            biases.extend((0..32).flat_map(|lane| offset_biases(layer, head, row, lane)));
        }
        let sets = (0..32).map(|lane| layer.relation_bias(head, lane % RELATION_SETS));
        biases.extend(sets.flat_map(|bias| [bias, 0.0]));
    }
    biases.extend(extended(&layer.expand.biases, 2 * channels));
    biases.extend(extended(&layer.contract.biases, channels));
}

pub fn push_int8_attention(packed: &mut PackedWeights, layer: &PaddedAttention, heads: usize) {
    let channels = channels(layer);
    let [qkv, expand, contract] =
        [(&layer.qkv, 3), (&layer.expand, 2), (&layer.contract, 1)].map(|(dense, maps)| {
            extended(&int8_scales(&dense.weights, dense.outputs), maps * channels)
        });
    for tile in projection_tiles(channels, heads) {
        packed.push_int8_steps(tile, channels, &layer.qkv, &qkv);
    }
    for tile in 0..channels / 16 {
        packed.push_steps(tile, channels, |row, column| {
            dense_weight(&layer.output, row, column)
        });
    }
    for tile in 0..channels / 16 {
        packed.push_int8_steps(tile, channels, &layer.expand, &expand);
        packed.push_int8_steps(channels / 16 + tile, channels, &layer.expand, &expand);
    }
    for tile in 0..channels / 16 {
        packed.push_int8_steps(tile, 2 * channels, &layer.contract, &contract);
    }

    let biases = &mut packed.biases;
    biases.extend((0..heads).flat_map(|head| int8_head_biases(layer, head)));
    // The layers after a norm take each byte as a fraction of the largest.
    let after_norm = |scale: &f32| scale / INT8_TOP;
    biases.extend(qkv.iter().map(after_norm));
    let expand_biases = extended(&layer.expand.biases, 2 * channels);
    for (half, scales) in expand_biases.chunks(channels).zip(expand.chunks(channels)) {
        biases.extend(half);
        biases.extend(scales.iter().map(after_norm));
    }
    let offset = |(row, &scale): (&[f32], _)| {
        let bytes = row.iter().map(|&weight| f32::from(to_int8(weight, scale)));
        SQUARE_OFFSET * bytes.sum::<f32>()
    };
    let rows = layer.contract.weights.chunks(layer.contract.inputs);
    let offsets: Vec<_> = rows.zip(&contract).map(offset).collect();
    for part in [&layer.contract.biases, &contract, &offsets] {
        biases.extend(extended(part, channels));
    }
}

/// A head's offset biases and its table, as pairs of fp16 in the place of floats.
fn int8_head_biases(layer: &PaddedAttention, head: usize) -> impl Iterator<Item = f32> {
    let offsets = (0..16 * 32).map(move |at| {
        // The last row only fills a load.
        let row = (at / 128 * 4 + at % 4).min(OFFSET_ROWS - 1);
        offset_biases(layer, head, row, at / 4 % 32)
    });
    let table = (0..RELATION_CODES).map(move |code| {
        [code % CODE_FACTOR, code / CODE_FACTOR].map(|set| layer.relation_bias(head, set))
    });
    let pairs = offsets.chain(table);
    pairs.map(|pair| bytemuck::cast(pair.map(f16::from_f32)))
}
