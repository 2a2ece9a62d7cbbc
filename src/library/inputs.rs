//! A network's input as dense arrays, for other frameworks.

use shakmaty::{Bitboard, Position};

use super::results::uci;
use super::{Error, Network};
use crate::backend::Batch;
use crate::encode::InputFormat;
use crate::eval::batch_of;

/// Some positions as a network sees them. The arrays are in row-major order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Inputs {
    /// The number of positions.
    pub positions: usize,
    /// The planes of each position.
    pub channels: usize,
    /// The most legal moves that one of the positions has.
    pub width: usize,
    /// `[position][channel][rank][file]`
    pub planes: Vec<f32>,
    /// `[position][width]`: each legal move's policy index, or for a hybrid network its move code,
    /// and then zeros.
    pub indices: Vec<i64>,
    /// `[position][width]`: which of `indices` are moves.
    pub legal: Vec<bool>,
}

impl Inputs {
    pub(super) fn new(batch: &Batch, format: InputFormat) -> Inputs {
        let channels = format.planes();
        let mut planes = vec![0.0; batch.len() * channels * 64];
        let rows = planes.as_chunks_mut::<64>().0.chunks_exact_mut(channels);
        for (row, packed) in rows.zip(batch.planes()) {
            for (plane, (squares, &mask)) in row.iter_mut().zip(&packed.masks).enumerate() {
                let level = format.level(packed, plane);
                match Bitboard(mask) {
                    Bitboard::FULL => squares.fill(level),
                    set => set.for_each(|square| squares[usize::from(square)] = level),
                }
            }
        }
        Inputs {
            positions: batch.len(),
            channels,
            width: width(batch),
            planes,
            indices: padded(batch, |at| batch.moves()[at].into()),
            legal: padded(batch, |_| true),
        }
    }
}

fn width(batch: &Batch) -> usize {
    let counts = (0..batch.len()).map(|position| batch.span(position).len());
    counts.max().unwrap_or(0)
}

/// A row for each position, with the `value` of each of its places in [`Batch::moves`].
pub(super) fn padded<T: Clone + Default>(batch: &Batch, value: impl Fn(usize) -> T) -> Vec<T> {
    let width = width(batch);
    let mut rows = Vec::with_capacity(batch.len() * width);
    for position in 0..batch.len() {
        rows.extend(batch.span(position).map(&value));
        rows.resize((position + 1) * width, T::default());
    }
    rows
}

impl Network {
    /// Encodes positions in this network's input format. With the arrays come each position's legal
    /// moves in UCI's notation, in the order of [`Inputs::indices`].
    ///
    /// # Errors
    ///
    /// If a position cannot be read, which is named by its index.
    pub fn encode(
        &self,
        positions: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(Inputs, Vec<Vec<String>>), Error> {
        let games = self.read_all(positions, 0)?;
        let format = self.opened.network.format;
        let moves = games.iter().map(|game| {
            let legal = game.position().legal_moves();
            legal.iter().map(|&m| uci(m, game)).collect()
        });
        let inputs = Inputs::new(&batch_of(format, &games), format);
        Ok((inputs, moves.collect()))
    }
}
