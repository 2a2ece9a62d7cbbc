//! Makes a hybrid network deeper or wider without changing what it computes, as Net2Net does
//! (Chen, Goodfellow and Shlens, 2015). New layers start as the identity, and the old outputs of a
//! layer ignore its new inputs.

use std::convert::Infallible;

use super::{HeadSize, NamedTensor, Network, Shape};

/// The stem's new channels start at this share of their usual size. At zero, their ReLUs would
/// pass no gradient; any larger, they would upset the RMS norms.
const NEW_STEM_SCALE: f32 = 1e-3;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GrowError {
    #[error("only a hybrid network can grow, and only into a hybrid shape")]
    NotHybrid,
    #[error("the new shape needs at least {0} channels")]
    Narrower(usize),
    #[error("the new shape's heads must have {0} channels each, as the network's do")]
    HeadWidth(usize),
    #[error(
        "the new shape must have the layers {0} in that order, and no new `r` right after an `e`, \
        where its ReLU would change the outputs"
    )]
    Layers(String),
}

/// For each layer of `new`, the layer of `old` that it continues, if any.
fn align(old: Shape, new: Shape) -> Option<Vec<Option<usize>>> {
    // For each count of old layers, one way to have placed them among the new layers so far.
    let mut ways: Vec<Option<Vec<Option<usize>>>> = vec![None; old.blocks + 1];
    ways[0] = Some(Vec::new());
    for layer in 0..new.blocks {
        let is_attention = new.is_attention_layer(layer);
        let is_rectified = layer == 0 || !new.is_attention_layer(layer - 1);
        let extended = |count: usize, origin| Some([ways[count].clone()?, vec![origin]].concat());
        let way = |count: usize| {
            let inserted = extended(count, None).filter(|_| is_attention || is_rectified);
            let last = count.checked_sub(1);
            let matching = last.filter(|&last| old.is_attention_layer(last) == is_attention);
            inserted.or_else(|| extended(matching?, matching))
        };
        ways = (0..=old.blocks).map(way).collect();
    }
    ways.pop()?
}

/// Copies an old tensor into `values`, which hold the untrained start of its larger successor.
/// `widening` is the ratio of the towers' widths.
fn embed(old: &NamedTensor, values: &mut [f32], outputs: usize, widening: f32) {
    let layer = old.name.rsplit('.').nth(1).unwrap_or_default();
    // A wider RMS norm divides by a smaller mean square, and a wider policy by a larger root.
    let factor = match layer {
        "qkv" | "expand" if old.name.ends_with(".weight") => widening.sqrt().recip(),
        "query" => widening.sqrt(),
        _ => 1.0,
    };
    let new_share = match layer {
        "stem" => NEW_STEM_SCALE,
        "query" => 0.0,
        _ => 1.0,
    };
    let groups = match layer {
        "qkv" => 3,
        "output" if old.name.contains(".se.") => 2,
        _ => 1,
    };
    let (group, old_group) = (outputs / groups, old.dimensions[0] / groups);
    let old_row = old.values.len() / old.dimensions[0];
    for (output, row) in values.chunks_mut(values.len() / outputs).enumerate() {
        if output % group >= old_group {
            row.iter_mut().for_each(|value| *value *= new_share);
            continue;
        }
        let source = &old.values[(output / group * old_group + output % group) * old_row..];
        row.fill(0.0);
        for (to, from) in row[..old_row].iter_mut().zip(source) {
            *to = factor * from;
        }
    }
}

impl Network {
    /// This network in the shape of `untrained`, which must be a new network whose layers are all
    /// the identity.
    pub fn grown_into(&self, untrained: &Network) -> Result<Network, GrowError> {
        let (old, new) = (self.shape(), untrained.shape());
        if !old.is_hybrid() || !new.is_hybrid() {
            return Err(GrowError::NotHybrid);
        }
        if new.channels < old.channels {
            return Err(GrowError::Narrower(old.channels));
        }
        let origins = align(old, new).ok_or_else(|| GrowError::Layers(old.layer_letters()))?;
        if old.heads > 0 && old.channels / old.heads != new.channels / new.heads {
            return Err(GrowError::HeadWidth(old.channels / old.heads));
        }

        let (learnt, fresh) = (self.named_tensors(), untrained.named_tensors());
        let old_name = |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
            ["layers", index, ref rest @ ..] => {
                let origin = origins[index.parse::<usize>().ok()?]?;
                Some(format!("layers.{origin}.{}", rest.join(".")))
            }
            _ => Some(name.to_owned()),
        };
        let tensor = |name: &str, dimensions: &[usize]| {
            let start = fresh.iter().find(|tensor| tensor.name == name);
            let mut values = start.expect("it has the same shape").values.to_vec();
            let name = old_name(name);
            if let Some(known) = learnt.iter().find(|it| Some(&it.name) == name.as_ref()) {
                let widening = new.channels as f32 / old.channels as f32;
                embed(known, &mut values, dimensions[0], widening);
            }
            Ok::<_, Infallible>(values)
        };
        let Ok(network) = Network::from_named_tensors(new, HeadSize::STANDARD, tensor);
        Ok(network)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::sample_batch;
    use crate::net::reference;
    use crate::train::State;

    fn grown(network: &Network, shape: &str) -> Result<Network, GrowError> {
        network.grown_into(&State::new(shape.parse().unwrap(), 2).unwrap().network())
    }

    #[test]
    fn a_grown_network_has_the_same_outputs() {
        let network = Network::random("8-rere-2h".parse().unwrap(), 1);
        let batch = sample_batch(network.format, 3);
        let outputs = |network: &Network, at: usize| {
            let heads =
                reference::forward(network, &batch.planes()[at], &batch.moves()[batch.span(at)]);
            [heads.logits, heads.value, vec![heads.moves_left]].concat()
        };
        for shape in ["8-rreerree-2h", "20-rere-5h", "12-rrerreee-3h"] {
            let larger = grown(&network, shape).unwrap();
            assert_eq!(larger.shape().to_string(), shape);
            for at in 0..batch.len() {
                for (got, want) in outputs(&larger, at).into_iter().zip(outputs(&network, at)) {
                    // A wider RMS norm gives its epsilon slightly more weight.
                    assert!(
                        (got - want).abs() < 1e-3 * (1.0 + want.abs()),
                        "{shape}: {got} for {want}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_shape_that_cannot_keep_the_outputs_is_refused() {
        let network = Network::random("8-re-2h".parse().unwrap(), 1);
        let layers = || GrowError::Layers("re".into());
        for (shape, error) in [
            ("8x2", GrowError::NotHybrid),
            ("4-re-1h", GrowError::Narrower(8)),
            ("16-re-2h", GrowError::HeadWidth(4)),
            ("8-er-2h", layers()),
            ("8-rer-2h", layers()),
        ] {
            assert_eq!(grown(&network, shape).err(), Some(error), "{shape}");
        }
    }
}
