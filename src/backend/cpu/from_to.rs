//! The from-to policy head, computed only for the squares that legal moves use.
//!
//! `(Q f + q) · (K t + k)` is `(KᵀQ f + Kᵀq) · t + (Qᵀk) · f + q · k`. So the two layers fold into
//! one, and only the from-squares go through it.

use super::matrix::{Matrices, QUAD, Quads};
use super::simd::{Vector, pack};
use super::winograd::Board;
use crate::encode::tactical::MoveCode;
use crate::net::{FromTo, SQUARES};

pub struct PackedFromTo<V> {
    embedding: Matrices<V>,
    embedding_biases: Vec<V>,
    /// `KᵀQ`. This and all that follows is divided by the root of the channels.
    folded: Matrices<V>,
    /// `Kᵀq`
    to_weights: Vec<V>,
    /// `Qᵀk`
    from_weights: Vec<V>,
    /// With `q · k` added.
    kind_biases: Vec<f32>,
}

/// Rows for the squares in use, from-squares first: `[quad][vector][row of the quad]`.
pub struct FromToScratch<V> {
    gathered: Vec<V>,
    embedded: Vec<V>,
}

impl<V> FromToScratch<V> {
    pub fn new() -> Self {
        FromToScratch {
            gathered: Vec::new(),
            embedded: Vec::new(),
        }
    }
}

impl<V: Vector> PackedFromTo<V> {
    pub fn new(head: &FromTo) -> Self {
        let FromTo {
            embedding,
            query,
            key,
            ..
        } = head;
        let width = embedding.outputs;
        let columns = |weights: &[f32]| -> Vec<Vec<f32>> {
            let column = |input: usize| weights[input..].iter().step_by(width).copied().collect();
            (0..width).map(column).collect()
        };
        let (queries, keys) = (columns(&query.weights), columns(&key.weights));
        let product = |left: &[f32], right: &[f32]| {
            let terms = left
                .iter()
                .zip(right)
                .map(|(&a, &b)| f64::from(a) * f64::from(b));
            (terms.sum::<f64>() / (key.outputs as f64).sqrt()) as f32
        };
        let constant = product(&query.biases, &key.biases);
        PackedFromTo {
            embedding: Matrices::new(1, embedding.inputs, width, |_, input, output| {
                embedding.weights[output * embedding.inputs + input]
            }),
            embedding_biases: pack(embedding.biases.iter().copied()),
            folded: Matrices::new(1, width, width, |_, from, to| {
                product(&queries[from], &keys[to])
            }),
            to_weights: pack(keys.iter().map(|column| product(column, &query.biases))),
            from_weights: pack(queries.iter().map(|column| product(column, &key.biases))),
            kind_biases: head
                .kind_biases
                .iter()
                .map(|bias| bias + constant)
                .collect(),
        }
    }

    /// Appends the logits of one position's `moves`.
    #[inline(always)]
    pub fn logits(
        &self,
        boards: &[Board<V>],
        moves: &[u16],
        scratch: &mut FromToScratch<V>,
        logits: &mut Vec<f32>,
    ) {
        if moves.is_empty() {
            return;
        }
        let FromToScratch { gathered, embedded } = scratch;
        let stride = boards.len() * QUAD;
        gathered.resize(SQUARES / QUAD * stride, V::zero());
        embedded.resize(SQUARES / QUAD * stride, V::zero());

        let (mut origins, mut targets) = (0u64, 0u64);
        for &code in moves {
            origins |= 1 << MoveCode(code).from();
            targets |= 1 << MoveCode(code).to();
        }
        // Where each square's row starts.
        let mut starts = [0; SQUARES];
        let mut rows = 0;
        for mut squares in [origins, targets & !origins] {
            while squares != 0 {
                let square = squares.trailing_zeros() as usize % SQUARES;
                starts[square] = rows / QUAD * stride + rows % QUAD;
                for (vector, board) in boards.iter().enumerate() {
                    gathered[starts[square] + vector * QUAD] = board.as_flattened()[square];
                }
                squares &= squares - 1;
                rows += 1;
            }
        }

        let quads = rows.div_ceil(QUAD);
        let input = Quads::new(gathered, stride, QUAD);
        let output = Quads::new(embedded, stride, QUAD);
        self.embedding.multiply(0, quads, input, output);
        for quad in embedded.chunks_exact_mut(stride).take(quads) {
            for (rows, &bias) in quad
                .as_chunks_mut::<QUAD>()
                .0
                .iter_mut()
                .zip(&self.embedding_biases)
            {
                for value in rows {
                    *value = (*value + bias).at_least(V::zero());
                }
            }
        }
        let folded = gathered;
        let input = Quads::new(embedded, stride, QUAD);
        let output = Quads::new(folded, stride, QUAD);
        self.folded.multiply(
            0,
            (origins.count_ones() as usize).div_ceil(QUAD),
            input,
            output,
        );

        for &code in moves {
            let code = MoveCode(code);
            let (from, to) = (starts[code.from()], starts[code.to()]);
            let mut sums = [V::zero(); 2];
            for (vector, (&to_weight, &from_weight)) in
                self.to_weights.iter().zip(&self.from_weights).enumerate()
            {
                let (from, to) = (from + vector * QUAD, to + vector * QUAD);
                sums[0] = (folded[from] + to_weight).mul_add(embedded[to], sums[0]);
                sums[1] = from_weight.mul_add(embedded[from], sums[1]);
            }
            logits.push((sums[0] + sums[1]).sum() + self.kind_biases[code.kind()]);
        }
    }
}
