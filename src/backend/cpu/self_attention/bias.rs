//! What a head adds to its logits for the offset and the relations between two squares.

use std::f32::consts::LOG2_E;
use std::slice;

use bytemuck::Zeroable;

use crate::backend::cpu::simd::{Vector, floats_mut};
use crate::encode::Planes;
use crate::encode::tactical::RELATIONS;
use crate::net::{OFFSETS, SQUARES, SelfAttention, offset_index};

/// The relations of one position, as four bits for each pair of squares.
///
/// `[half of the keys][key modulo 4][query]`. A word has the bits of eight keys, lowest first.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Relations([[[u32; SQUARES]; 4]; 2]);

impl Relations {
    pub fn new<V: Vector>(planes: &Planes) -> Self {
        const EVERY_FOURTH: u64 = 0x1111_1111_1111_1111;
        let mut words: [[[u32; SQUARES]; 4]; 2] = Zeroable::zeroed();
        V::accelerated(
            #[inline(always)]
            || {
                for (query, bitboards) in planes.relations().iter().enumerate() {
                    for key in 0..4 {
                        let mut bits = 0;
                        for (relation, bitboard) in bitboards.iter().enumerate() {
                            bits |= (bitboard >> key & EVERY_FOURTH) << relation;
                        }
                        for (half, words) in words.iter_mut().enumerate() {
                            words[key][query] = (bits >> (32 * half)) as u32;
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
    /// The sums of the weights of [`Self::BITS`] relations each, repeated along the vector.
    tables: [V; 2],
}

impl<V: Vector> HeadBias<V> {
    /// The relations that index one table.
    const BITS: usize = V::TABLE.ilog2() as usize;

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
        let mut tables = [V::zero(); 2];
        for (table, weights) in tables
            .iter_mut()
            .zip(weights[..RELATIONS].chunks(Self::BITS))
        {
            for (index, sum) in floats_mut(slice::from_mut(table)).iter_mut().enumerate() {
                let present = (0..Self::BITS).filter(|bit| index >> bit & 1 == 1);
                *sum = LOG2_E * present.map(|bit| weights[bit]).sum::<f32>();
            }
        }
        HeadBias { offsets, tables }
    }

    /// The biases of `key` for a vector of queries that starts at `query`.
    #[inline(always)]
    pub fn get(&self, relations: &Relations, query: usize, key: usize) -> V {
        let query = query % SQUARES / V::LANES * V::LANES;
        let mut bias = V::load(&self.offsets[key % 8][(!key & 56) + query..]);
        let words = V::load(bytemuck::cast_slice(
            &relations.0[key / 32 % 2][key % 4][query..],
        ));
        for table in 0..RELATIONS / Self::BITS {
            let indices = words.shift_right(((key & 28) + table * Self::BITS) as u32);
            bias = bias + self.tables[table].select(indices);
        }
        bias
    }
}
