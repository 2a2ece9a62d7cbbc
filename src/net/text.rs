//! lczero's text format: a version, then one tensor a line.

use std::borrow::Cow;
use std::iter::Peekable;

use super::error::Problem;
use super::layers::{self, MAX_BLOCKS, StoredConv};
use super::{
    Activation, Block, Body, Conv, Dense, Network, PolicyHead, Residual, SQUARES, ScalarHead,
};
use crate::encode::InputFormat;

/// The version, the input convolution and the heads.
const FIXED_LINES: usize = 19;
const LINES_PER_BLOCK: usize = 8;

/// Reads UTF-8, or what a byte-order mark announces.
pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub(super) fn has_version_line(head: &[u8]) -> bool {
    version(&decode(head)).is_some()
}

fn version(text: &str) -> Option<u64> {
    numbered_lines(text).next()?.1.trim().parse().ok()
}

fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let separator = if text.contains('\n') { '\n' } else { '\r' };
    (1..)
        .zip(text.split(separator))
        .filter(|(_, line)| !line.trim().is_empty())
}

pub(super) fn parse(bytes: Vec<u8>) -> Result<Network, Problem> {
    let text = decode(&bytes);
    let format = match version(&text).ok_or(Problem::UnknownFormat)? {
        1 => InputFormat::LegacyV1,
        2 => InputFormat::LegacyV2,
        code => {
            let what = "text format version";
            return Err(Problem::UnknownCode { what, code });
        }
    };
    let tower_lines = numbered_lines(&text)
        .count()
        .checked_sub(FIXED_LINES)
        .filter(|lines| lines.is_multiple_of(LINES_PER_BLOCK))
        .ok_or(Problem::Truncated)?;
    let blocks = tower_lines / LINES_PER_BLOCK;
    layers::check_limit("blocks", blocks, MAX_BLOCKS)?;

    let mut lines = Tensors(numbered_lines(&text).skip(1).peekable());
    let input = lines.conv(format.planes(), None, 3)?;
    let channels = input.outputs;
    let mut block = |_| {
        Ok(Block {
            first: lines.conv(channels, Some(channels), 3)?,
            second: lines.conv(channels, Some(channels), 3)?,
            se: None,
        })
    };
    let blocks = (0..blocks)
        .map(&mut block)
        .collect::<Result<_, Problem>>()?;

    let conv = lines.conv(channels, None, 1)?;
    let dense = lines.dense(conv.outputs * SQUARES, Some(format.policy_size()))?;
    let policy = PolicyHead::Classical { conv, dense };

    let conv = lines.conv(channels, None, 1)?;
    let hidden = lines.dense(conv.outputs * SQUARES, None)?;
    let output = lines.dense(hidden.outputs, Some(1))?;
    Ok(Network {
        format,
        activation: Activation::Relu,
        body: Body::Residual(Residual { input, blocks }),
        policy,
        value: ScalarHead {
            conv,
            hidden,
            output,
        },
        moves_left: None,
    })
}

/// The lines that are still to be read, with their numbers.
struct Tensors<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = (usize, &'a str)>> Tensors<I> {
    fn next_layer_name(&mut self) -> Result<String, Problem> {
        let (number, _) = self.0.peek().ok_or(Problem::Truncated)?;
        Ok(format!("the layer at line {number}"))
    }

    fn tensor(&mut self) -> Result<Vec<f32>, Problem> {
        let (number, line) = self.0.next().ok_or(Problem::Truncated)?;
        line.split_ascii_whitespace()
            .map(|word| {
                word.parse().map_err(|_| {
                    let word: String = word.chars().take(20).collect();
                    Problem::Damaged(format!("{word:?} on line {number} is not a number"))
                })
            })
            .collect()
    }

    fn conv(
        &mut self,
        inputs: usize,
        outputs: Option<usize>,
        side: usize,
    ) -> Result<Conv, Problem> {
        let name = self.next_layer_name()?;
        let stored = StoredConv {
            weights: self.tensor()?,
            biases: self.tensor()?,
            means: self.tensor()?,
            variances: self.tensor()?,
            ..StoredConv::default()
        };
        stored.fold(&name, inputs, outputs, side)
    }

    fn dense(&mut self, inputs: usize, outputs: Option<usize>) -> Result<Dense, Problem> {
        let name = self.next_layer_name()?;
        layers::dense(&name, self.tensor()?, self.tensor()?, inputs, outputs)
    }
}
