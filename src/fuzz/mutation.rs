//! Ways to damage a file.

use std::ops::Range;

use prost::encoding::{decode_varint, encode_varint};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Random;

/// Mostly at the edge of a power of two, where sizes overflow and limits lie.
fn awkward_number(random: &mut Random) -> u64 {
    let bits = *[0, 1, 2, 3, 4, 7, 8, 12, 15, 16, 24, 28, 31, 32, 63]
        .choose(random)
        .unwrap();
    match random.random_range(0..8) {
        0 => u64::MAX,
        1 => f32::NAN.to_bits().into(),
        _ => (1 << bits) - 1 + random.random_range(0..3),
    }
}

/// Makes a few changes, which begin in `places`.
pub fn mutate_bytes(random: &mut Random, bytes: &mut Vec<u8>, places: Range<usize>) {
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(places.clone()).min(bytes.len());
        let span = |length: usize| at..bytes.len().min(at + length);
        let (span, new) = match random.random_range(0..12) {
            0..4 => {
                let flipped = bytes
                    .get(at)
                    .map(|byte| byte ^ 1 << random.random_range(0..8));
                (span(1), Vec::from_iter(flipped))
            }
            4..9 => {
                let width = 1 << random.random_range(0..4);
                (
                    span(width),
                    awkward_number(random).to_le_bytes()[..width].to_vec(),
                )
            }
            9 => (span(random.random_range(1..64)), Vec::new()),
            10 => (span(0), bytes[span(random.random_range(1..64))].to_vec()),
            _ => (at..bytes.len(), Vec::new()),
        };
        bytes.splice(span, new);
    }
}

/// Changes a number, a line or some bytes.
pub fn mutate_text(random: &mut Random, text: &str) -> Vec<u8> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let which = random.random_range(0..lines.len());
    let other = random.random_range(0..lines.len());
    match random.random_range(0..8) {
        0 => drop(lines.remove(which)),
        1 => lines[which] = lines[other].clone(),
        2 => lines[which] = [&*lines[which], &*lines[which]].join(" "),
        3 => {
            let mut bytes = text.into();
            mutate_bytes(random, &mut bytes, 0..text.len());
            return bytes;
        }
        _ => {
            let line = &mut lines[which];
            let digits: Vec<_> = line.match_indices(|c: char| c.is_ascii_digit()).collect();
            if let Some(&(at, _)) = digits.choose(random) {
                let is_other = |c: char| !c.is_ascii_digit();
                let start = line[..at].rfind(is_other).map_or(0, |before| before + 1);
                let end = line[at..]
                    .find(is_other)
                    .map_or(line.len(), |length| at + length);
                let number = match random.random_range(0..8) {
                    0 => (*["-1", "nan", "1e39", ""].choose(random).unwrap()).into(),
                    _ => awkward_number(random).to_string(),
                };
                line.replace_range(start..end, &number);
            }
        }
    }
    lines.join("\n").into()
}

/// Changes the JSON header of a safetensors file, and keeps its stored length right.
pub fn mutate_safetensors(random: &mut Random, file: &[u8]) -> Vec<u8> {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, tensors) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let header = str::from_utf8(header).unwrap();
    // The metadata comes first and holds the architecture, so it gets half of the changes.
    let end = match random.random() {
        true => header.find("\"},").unwrap(),
        false => header.len(),
    };
    let mut changed = mutate_text(random, &header[..end]);
    changed.extend(&header.as_bytes()[end..]);
    [&(changed.len() as u64).to_le_bytes(), &changed[..], tensors].concat()
}

#[derive(Clone)]
enum Field<'a> {
    Number(u64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

/// Keys and their values, if the bytes are a protobuf message.
fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Field<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok()?;
        let field = match key & 7 {
            0 => Field::Number(decode_varint(&mut bytes).ok()?),
            2 => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                Field::Bytes(bytes.split_off(..length)?)
            }
            5 => Field::Fixed(bytes.split_off(..4)?),
            _ => return None,
        };
        fields.push((key, field));
    }
    Some(fields).filter(|fields| !fields.is_empty())
}

/// Changes one field, at any depth, and keeps the lengths around it right. Blind changes would
/// nearly all fall among the weights.
pub fn mutate_protobuf(random: &mut Random, bytes: &[u8]) -> Vec<u8> {
    let Some(mut fields) = fields(bytes) else {
        let length = match random.random_range(0..4) {
            0 => 0,
            1 => bytes.len() / 4 * 2,
            2 => bytes.len().saturating_sub(random.random_range(1..5)),
            _ => 2 * bytes.len(),
        };
        return bytes.iter().copied().cycle().take(length).collect();
    };
    let size = |field: &Field| match field {
        Field::Bytes(bytes) => (bytes.len() + 2).ilog2(),
        _ => 2,
    };
    let indices: Vec<_> = (0..fields.len()).collect();
    let which = *indices
        .choose_weighted(random, |&at| size(&fields[at].1))
        .unwrap();
    let (number, inner);
    match (random.random_range(0..16), fields[which].1.clone()) {
        (0, _) => drop(fields.remove(which)),
        (1, _) => fields.push(fields[which].clone()),
        (2, _) => fields[which].1 = fields.choose(random).unwrap().1.clone(),
        (_, Field::Number(_)) => fields[which].1 = Field::Number(awkward_number(random)),
        (_, Field::Fixed(_)) => {
            number = awkward_number(random).to_le_bytes();
            fields[which].1 = Field::Fixed(&number[..4]);
        }
        (_, Field::Bytes(bytes)) => {
            inner = mutate_protobuf(random, bytes);
            fields[which].1 = Field::Bytes(&inner);
        }
    }
    let mut out = Vec::new();
    for (key, field) in fields {
        encode_varint(key, &mut out);
        match field {
            Field::Number(number) => encode_varint(number, &mut out),
            Field::Fixed(bytes) => out.extend(bytes),
            Field::Bytes(bytes) => {
                encode_varint(bytes.len() as u64, &mut out);
                out.extend(bytes);
            }
        }
    }
    out
}
