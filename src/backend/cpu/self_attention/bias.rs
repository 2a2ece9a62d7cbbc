//! What a head adds to its logits for the offset and the relations between two squares.

use std::f32::consts::LOG2_E;

use bytemuck::Zeroable;

use crate::backend::cpu::simd::Vector;
use crate::encode::Planes;
use crate::encode::tactical::RELATIONS;
use crate::net::{OFFSETS, SQUARES, SelfAttention, offset_index};

/// The relations of one position, as two-bit indices into the tables of [`HeadBias`].
///
/// `[half of the keys][parity of the key][relations 0 and 1, or 2 and 3][query]`. A word has the
/// indices of 16 keys, lowest first.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Relations([[[[u32; SQUARES]; 2]; 2]; 2]);

impl Relations {
    pub fn new<V: Vector>(planes: &Planes) -> Self {
        const EVEN: u64 = 0x5555_5555_5555_5555;
        let mut words: [[[[u32; SQUARES]; 2]; 2]; 2] = Zeroable::zeroed();
        V::accelerated(
            #[inline(always)]
            || {
                for (query, bitboards) in planes.relations().iter().enumerate() {
                    for (table, &[low, high]) in bitboards.as_chunks().0.iter().enumerate() {
                        let even = low & EVEN | (high & EVEN) << 1;
                        let odd = low >> 1 & EVEN | high & !EVEN;
                        for (half, words) in words.iter_mut().enumerate() {
                            words[0][table][query] = (even >> (32 * half)) as u32;
                            words[1][table][query] = (odd >> (32 * half)) as u32;
                        }
                    }
                }
            },
        );
        Relations(words)
    }
}

/// In units of ln 2, as the logits are.
pub struct HeadBias<V> {
    /// `[file of the key][7 + rank of the query - rank of the key][file of the query]`, so that
    /// a key's biases for all queries are 64 floats in a row.
    offsets: [[f32; 15 * 8]; 8],
    /// The four sums of the weights of two relations, repeated along the vector.
    tables: [V; 2],
}

impl<V: Vector> HeadBias<V> {
    pub fn new(layer: &SelfAttention, head: usize) -> Self {
        let by_offset = &layer.offset_biases[head * OFFSETS..];
        let weights = &layer.relation_biases[head * RELATIONS..];
        let mut offsets = [[0.0; 15 * 8]; 8];
        for key in 0..SQUARES {
            for query in 0..SQUARES {
                offsets[key % 8][56 - key / 8 * 8 + query] =
                    LOG2_E * by_offset[offset_index(query, key)];
            }
        }
        let table = |low: f32, high: f32| {
            let sums = [0.0, low, high, low + high].map(|sum| LOG2_E * sum);
            V::load(&sums.repeat(V::LANES / 4))
        };
        HeadBias {
            offsets,
            tables: [table(weights[0], weights[1]), table(weights[2], weights[3])],
        }
    }

    /// The biases of `key` for a vector of queries that starts at `query`.
    #[inline(always)]
    pub fn get(&self, relations: &Relations, query: usize, key: usize) -> V {
        let query = query % SQUARES / V::LANES * V::LANES;
        let mut bias = V::load(&self.offsets[key % 8][(!key & 56) + query..]);
        for (table, words) in relations.0[key / 32 % 2][key % 2].iter().enumerate() {
            let words = V::load(bytemuck::cast_slice(&words[query..]));
            bias = bias + self.tables[table].select(words.shift_right(key as u32 & 30));
        }
        bias
    }
}
