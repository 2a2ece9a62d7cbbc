//! Loads attention networks whose files are unusual or wrong.

use prost::Message;
use prost::bytes::Bytes;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::parse;
use crate::net::samples::{self, stored};
use crate::net::schema::{self, Mha, NetworkFormat, Skipped, Weights};
use crate::net::{Body, Function, Heads, Network, Transformer, ValueName, reference};

fn edited(
    name: &str,
    heads: Heads,
    edit: impl FnOnce(&mut NetworkFormat, &mut Weights),
) -> Result<Network, String> {
    let parsed = parse(samples::edited(name, edit), heads);
    parsed
        .map(|(network, _)| network)
        .map_err(|problem| problem.to_string())
}

fn map(edit: impl FnOnce(&mut NetworkFormat, &mut Weights)) -> Result<Network, String> {
    edited("map-mish-castling", Heads::default(), edit)
}

fn dense(edit: impl FnOnce(&mut NetworkFormat, &mut Weights)) -> Result<Network, String> {
    edited("dense-multihead", Heads::default(), edit)
}

fn body(network: Result<Network, String>) -> Transformer {
    match network.unwrap().body {
        Body::Attention(body) => *body,
        _ => panic!("it has an attention body"),
    }
}

fn mha(weights: &mut Weights) -> &mut Mha {
    weights.encoder[1].mha.as_mut().unwrap()
}

#[test]
fn every_code_for_several_heads_loads_the_same_network() {
    let expected = dense(|_, _| {}).unwrap();
    for code in [7, 134] {
        let found = dense(|header, _| (header.network, header.input_embedding) = (code, 2));
        assert!(found.unwrap() == expected);
    }
}

#[test]
fn the_header_names_the_functions() {
    use Function::*;
    let functions = [
        Mish,
        Mish,
        Relu,
        Linear,
        Tanh,
        Sigmoid,
        Selu,
        Swish,
        ReluSquared,
    ];
    for (code, function) in (0..).zip(functions) {
        let network =
            map(|header, _| (header.ffn_activation, header.smolgen_activation) = (code, 8 - code));
        let layer = &body(network).encoders.layers[0];
        assert_eq!(layer.feed_forward.hidden.function, function);
        assert_eq!(
            layer.smolgen.as_ref().unwrap().stages[1].0.function,
            functions[8 - code as usize]
        );
    }
}

#[test]
fn gates_and_smolgen_are_optional() {
    assert!(
        body(map(|_, weights| weights.ip_add_gate = None))
            .gates
            .is_none()
    );
    let plain = body(map(|header, weights| {
        (header.network, weights.smolgen_w) = (4, None);
        for layer in &mut weights.encoder {
            layer.mha.as_mut().unwrap().smolgen = None;
        }
    }));
    assert!(plain.encoders.generator.is_none());
    assert_eq!(
        plain.encoders.layers[0].feed_forward.hidden.function,
        Function::Mish
    );
}

#[test]
fn only_the_chosen_heads_must_be_sound_and_a_second_value_head_may_be_scalar() {
    let heads = Heads {
        value: ValueName::Q,
        ..Heads::default()
    };
    let network = edited("dense-multihead", heads, |_, weights| {
        weights.policy_heads.as_mut().unwrap().soft = Bytes::from_static(b"\xff");
        let several = weights.value_heads.as_mut().unwrap();
        let mut head = schema::ValueHead::decode(several.q.clone()).unwrap();
        for layer in [&mut head.ip2_val_w, &mut head.ip2_val_b]
            .into_iter()
            .flatten()
        {
            layer.params.truncate(layer.params.len() / 3);
        }
        (several.q, several.winner) = (head.encode_to_vec().into(), Bytes::new());
    });
    assert!(!network.unwrap().has_wdl());
}

#[test]
fn the_policy_embedding_may_stand_among_the_weights() {
    let moved = dense(|_, weights| {
        let several = weights.policy_heads.as_mut().unwrap();
        (weights.ip_pol_w, weights.ip_pol_b) = (several.ip_pol_w.take(), several.ip_pol_b.take());
    });
    assert!(moved == dense(|_, _| {}));
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let many = || vec![Default::default(); 300];
    for (refused, cause) in [
        (
            map(|_, weights| mha(weights).rpe_k = Some(Skipped {})),
            "relative position",
        ),
        (map(|_, weights| weights.headcount = 0), "among 0 heads"),
        (
            map(|_, weights| weights.headcount = 5),
            "48 channels among 5 heads",
        ),
        (
            map(|_, weights| weights.headcount = u64::MAX),
            "above the limit of 256",
        ),
        (
            map(|_, weights| weights.encoder = many()),
            "300 encoder layers",
        ),
        (
            map(|_, weights| weights.encoder.clear()),
            "no encoder layer",
        ),
        (
            map(|_, weights| weights.smolgen_w = None),
            "shared layer has 0 weights",
        ),
        (
            map(|_, weights| mha(weights).v_w = None),
            "encoder 2 has 0 weights",
        ),
        (
            map(|_, weights| weights.encoder[0].ln2_betas = None),
            "0 layer-norm offsets",
        ),
        (
            map(|_, weights| mha(weights).k_w.as_mut().unwrap().max_val = f32::NAN),
            "NaN",
        ),
        (
            map(|header, _| header.smolgen_activation = 9),
            "activation 9",
        ),
        (
            map(|header, _| header.input_embedding = 3),
            "input embedding 3",
        ),
        (
            dense(|_, weights| weights.ip_emb_ffn = None),
            "the embedding has 0 weights",
        ),
        (
            dense(|_, weights| weights.policy_heads = Some(Default::default())),
            "no policy head",
        ),
    ] {
        let message = refused.map(drop).unwrap_err();
        assert!(
            message.contains(cause) && message.contains("; "),
            "{message}"
        );
    }
}

#[test]
fn the_matrices_are_not_copied_out_of_the_file() {
    let bytes = stored("dense-multihead");
    let file = bytes.as_ptr_range();
    let copy = body(Ok(parse(bytes, Heads::default()).unwrap().0)).clone();
    let last = &copy.encoders.layers[2];
    for layer in [
        copy.position.as_ref().unwrap(),
        &last.query,
        &last.feed_forward.output,
    ] {
        assert!(file.contains(&layer.weights.address(0)));
    }
}

#[test]
fn a_file_with_a_changed_key_or_length_is_refused_or_runs() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let plain = stored("map-smolgen-oldheader");
    let planes = bytemuck::Zeroable::zeroed();
    // Before a tensor's least and greatest values stand its key and its length.
    let starts: Vec<_> = (3..plain.len() - 6)
        .filter(|&at| plain[at] == 0x0d && plain[at + 5] == 0x15)
        .collect();
    let mut refused = 0;
    for _ in 0..60 {
        let mut bytes = plain.clone();
        bytes[starts[rng.random_range(0..starts.len())] - rng.random_range(1..4)] = rng.random();
        match parse(bytes, Heads::default()) {
            Ok((network, _)) => {
                assert_eq!(reference::forward(&network, &planes, &[9]).logits.len(), 1)
            }
            Err(_) => refused += 1,
        }
    }
    assert!((1..60).contains(&refused));
}
