//! Networks, games, chunks, archives and checkpoints. Tunings are fuzzed with their own tests.

use std::convert::Infallible;
use std::fs;
use std::io::Write;
use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::mutation::{mutate_protobuf, mutate_safetensors};
use super::{Random, fuzz, meter, mutate_bytes, mutate_text};
use crate::backend::cpu::CpuBackend;
use crate::backend::{Backend, Outputs};
use crate::data::{self, Chunks, ScanItem};
use crate::eval::sample_batch;
use crate::net::samples::{unzipped, zipped};
use crate::net::{Bits, NetFile, Network};
use crate::train::checkpoint;

/// `start`, and then zeros, counted in MiB.
fn bomb(start: &[u8], mebibytes: usize) -> Vec<u8> {
    [zipped(start), zipped(&[0; 1 << 20]).repeat(mebibytes)].concat()
}

/// A network that is accepted must also run.
fn loads_and_runs(bytes: &[u8]) -> bool {
    let Ok(network) = NetFile::new("mutant", bytes.to_vec()).parse() else {
        return false;
    };
    let batch = sample_batch(network.format, 1);
    let mut stream = CpuBackend::new(Arc::new(network)).stream().unwrap();
    stream.run(&batch, &mut Outputs::default()).unwrap();
    true
}

#[test]
fn protobuf_networks() {
    let files = fs::read_dir("tests/golden").unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(".pb.gz"));
    paths.sort();
    let networks: Vec<_> = paths.iter().map(unzipped).collect();
    let mutant = |random: &mut Random| {
        let mut bytes = networks.choose(random).unwrap().clone();
        for _ in 0..random.random_range(1..3) {
            bytes = mutate_protobuf(random, &bytes);
        }
        if random.random_ratio(1, 8) {
            mutate_bytes(random, &mut bytes, 0..100);
        }
        bytes
    };
    fuzz("protobuf", 700, mutant, loads_and_runs);
}

#[test]
fn safetensors_networks() {
    let network = Network::random("4-re".parse().unwrap(), 1);
    let files = [Bits::Eight, Bits::Sixteen].map(|bits| network.to_file(bits).unwrap());
    let mutant = |random: &mut Random| {
        let file = files.choose(random).unwrap();
        mutate_safetensors(random, file)
    };
    fuzz("safetensors", 300, mutant, loads_and_runs);
}

#[test]
fn text_networks() {
    let convolution = |weights| [weights, 1, 1, 1];
    let lengths = [
        &convolution(112 * 9)[..],
        &convolution(9),
        &convolution(9),
        &convolution(1),
        &[64 * 1858, 1858],
        &convolution(1),
        &[64, 1, 1, 1],
    ];
    let lines = lengths
        .concat()
        .into_iter()
        .map(|length| "1 ".repeat(length) + "\n");
    let text = format!("2\n{}", lines.collect::<String>());
    fuzz(
        "text",
        150,
        |random| mutate_text(random, &text),
        loads_and_runs,
    );
}

/// What is wrong with a data file, as each kind of scan finds it.
fn damage(bytes: &[u8]) -> Vec<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let source = data::sources(&[file.path().into()]).remove(0);
    let mut damage = Vec::new();
    for chunks in [Chunks::AsRecords, Chunks::AsGames] {
        let Ok(_) = source.scan(chunks, |entry| {
            if let ScanItem::Damage(cause) = entry.item {
                damage.push(cause);
            }
            Ok::<_, Infallible>(())
        });
    }
    damage
}

fn is_sound(bytes: &[u8]) -> bool {
    damage(bytes).is_empty()
}

#[test]
fn native_games() {
    const HEADER: usize = 12;
    let file = fs::read("tests/fixtures/version-1.ouzel").unwrap();
    let mut blocks = Vec::new();
    let mut rest = &file[HEADER..];
    while let Some((length, after)) = rest.split_first_chunk() {
        let (content, after) = after.split_at(u32::from_le_bytes(*length) as usize);
        blocks.push(content.to_vec());
        rest = &after[4..];
    }
    // Right checksums let the damage through to the decoder.
    let mutant = |random: &mut Random| {
        let mut blocks = blocks.clone();
        let mut bytes = file[..HEADER].to_vec();
        let which = random.random_range(0..blocks.len() - 1);
        let places = 0..blocks[which].len().min(1 << random.random_range(4..12));
        mutate_bytes(random, &mut blocks[which], places);
        for content in blocks {
            let block = [&(content.len() as u32).to_le_bytes(), &content[..]].concat();
            bytes.extend(&block);
            bytes.extend(crc32fast::hash(&block).to_le_bytes());
        }
        if random.random_ratio(1, 8) {
            mutate_bytes(random, &mut bytes, 0..HEADER + 4);
        }
        bytes
    };
    fuzz("native", 3000, mutant, is_sound);
}

/// The first few records of each reference chunk, with a record's length.
fn chunks() -> [(Vec<u8>, usize); 3] {
    [
        ("lc0-v6-maia-1900", 8356),
        ("lczero-net-v1", 8604),
        ("lczero-net-v2", 8276),
    ]
    .map(|(name, length)| {
        let mut bytes = unzipped(format!("tests/golden/chunks/{name}.gz"));
        bytes.truncate(6 * length);
        assert!(is_sound(&bytes), "{name}");
        (bytes, length)
    })
}

#[test]
fn training_chunks() {
    let chunks = chunks();
    let mutant = |random: &mut Random| {
        let (mut bytes, length) = chunks.choose(random).unwrap().clone();
        let start = length * random.random_range(0..6);
        // The version, the policy, the pieces, and the state with the search's results.
        let places = [
            0..8,
            0..length,
            length - 1000..length - 700,
            length - 90..length,
        ];
        let places = places.choose(random).unwrap();
        mutate_bytes(random, &mut bytes, start + places.start..start + places.end);
        bytes
    };
    fuzz("chunk", 2000, mutant, is_sound);
}

#[test]
fn text_chunks() {
    let record = &chunks()[1].0[4..8604];
    let (policy, rest) = record.split_at(4 * 1924);
    let (planes, state) = rest.split_at(8 * 112);
    let hexadecimal = |&plane| format!("{:016x}", u64::from_be_bytes(plane));
    let mut lines: Vec<_> = planes.as_chunks().0.iter().map(hexadecimal).collect();
    lines.extend(state[..7].iter().map(u8::to_string));
    let probability = |&bytes| format!("{} ", f32::from_le_bytes(bytes));
    lines.push(policy.as_chunks().0.iter().map(probability).collect());
    lines.push((state[7] as i8).to_string());
    let text = lines.join("\n");
    fuzz(
        "text-chunk",
        300,
        |random| mutate_text(random, &text),
        is_sound,
    );
}

fn tar_header(kind: tar::EntryType, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_path("training.1.gz").unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

#[test]
fn archives() {
    let member = zipped(&chunks()[0].0);
    let mutant = |random: &mut Random| {
        let kind = tar::EntryType::new(*b"0000LKxgS".choose(random).unwrap());
        let mut header = tar_header(kind, member.len() as u64);
        let mut bytes = header.as_bytes().to_vec();
        // The size, or anything.
        let places = [124..136, 0..512].choose(random).unwrap().clone();
        mutate_bytes(random, &mut bytes, places);
        bytes.resize(512, 0);
        header.as_mut_bytes().copy_from_slice(&bytes);
        header.set_cksum();
        let mut bytes = [header.as_bytes(), &member[..]].concat();
        bytes.resize(bytes.len().next_multiple_of(512) + 1024, 0);
        if random.random_ratio(1, 4) {
            mutate_bytes(random, &mut bytes, 512..512 + member.len());
        }
        bytes
    };
    fuzz("tar", 600, mutant, is_sound);
}

#[test]
fn checkpoints() {
    let file = unzipped("tests/fixtures/version-1.checkpoint.gz");
    let mutant = |random: &mut Random| {
        let mut bytes = file[..file.len() - 4].to_vec();
        // Past the notes and the sizes there are only floats.
        mutate_bytes(random, &mut bytes, 0..130);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    };
    let stored = tempfile::NamedTempFile::new().unwrap();
    let parse = |bytes: &[u8]| {
        fs::write(&stored, bytes).unwrap();
        let loaded = checkpoint::load::<String>(stored.path());
        loaded.map(|loaded| loaded.unwrap().0.ema_network()).is_ok()
    };
    fuzz("checkpoint-1", 500, mutant, parse);

    fs::write(&stored, file).unwrap();
    let (state, notes) = checkpoint::load::<String>(stored.path()).unwrap().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    checkpoint::save(&path, &state, &notes).unwrap();
    let file = fs::read(path).unwrap();
    let mutant = |random: &mut Random| mutate_safetensors(random, &file);
    fuzz("checkpoint-2", 300, mutant, parse);
}

#[test]
fn a_gzip_bomb_is_no_network() {
    let file = NetFile::new("bomb", bomb(b"\x0d\xc0\x01\x00\x00", 20_000));
    let (refusal, peak) = meter::peak(|| file.parse().unwrap_err().to_string());
    assert!(refusal.contains("limit of 512 MiB"), "{refusal}");
    assert!(peak < 1100 << 20, "{peak} bytes");
}

#[test]
fn a_gzip_bomb_is_no_training_data() {
    let endless = |kind| bomb(tar_header(kind, 1 << 40).as_bytes(), 4000);
    for (file, cause) in [
        (
            endless(tar::EntryType::GNULongName),
            "headers are longer than 1 MiB",
        ),
        (
            endless(tar::EntryType::XHeader),
            "headers are longer than 1 MiB",
        ),
        (
            zipped(&endless(tar::EntryType::Regular)),
            "500 times its size",
        ),
    ] {
        let (damage, peak) = meter::peak(|| damage(&file));
        assert!(
            damage.iter().any(|found| found.contains(cause)),
            "{damage:?}"
        );
        assert!(peak < 8 << 20, "{peak} bytes");
    }
}
