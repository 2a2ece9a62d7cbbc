//! A training state and a run's own notes, as one safetensors file of fp32 tensors.
//!
//! | Tensor | Holds |
//! |---|---|
//! | `NAME` | A parameter, named as in a network (`docs/formats.md`). A convolution with batch norm has `norm.weight`, `norm.bias`, `norm.running_mean` and `norm.running_var` in place of its bias. |
//! | `ema.NAME` | Its moving average, which is what plays |
//! | `m.NAME`, `v.NAME` | Adam's moments. Muon's matrices have only `m`. |
//! | `checksum` | Four bytes: the CRC-32 of the description, and of the other tensors, parameter by parameter |
//!
//! The metadata's entry `ouzel.checkpoint` is a JSON description: `version` (2), `architecture`,
//! `steps`, `calibrated` and the run's `notes`. The moves-left head gives plies over 50. A residual
//! network's stem has only the planes that it reads, and sees the fifty-move count over 99.
//!
//! Version 1, which had no names, is still read.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::graph::{Parameter, Role};
use super::state::version1;
use super::{Architecture, State};
use crate::util::file;

/// The metadata's only entry.
const KEY: &str = "ouzel.checkpoint";
const VERSION: u32 = 2;
/// The tensor that holds the CRC-32 of the description, and of all other tensors in the order in
/// which [`tensors`] lists them.
const CHECKSUM: &str = "checksum";
const VERSION_1_MAGIC: &[u8; 8] = b"OUZELC\n\x1a";

const DAMAGED: &str = "it is damaged or cut short";

#[derive(Serialize, Deserialize)]
struct Description<Notes> {
    version: u32,
    architecture: Architecture,
    steps: u64,
    calibrated: bool,
    notes: Notes,
}

/// Each tensor's name and parameter, and which of a state's four arrays has it.
fn tensors(parameters: &[Parameter]) -> impl Iterator<Item = (String, &Parameter, usize)> {
    parameters.iter().flat_map(|parameter| {
        let arrays = match parameter.role {
            Role::Statistic => 2,
            Role::Muon => 3,
            _ => 4,
        };
        let prefixes = ["", "ema.", "m.", "v."]
            .into_iter()
            .take(arrays)
            .enumerate();
        prefixes
            .map(move |(array, prefix)| (format!("{prefix}{}", parameter.name), parameter, array))
    })
}

pub fn save(path: &Path, state: &State, notes: &impl Serialize) -> Result<()> {
    file::replace(path, &to_bytes(state, notes)?)
}

pub(super) fn to_bytes(state: &State, notes: &impl Serialize) -> Result<Vec<u8>> {
    let description = serde_json::to_string(&Description {
        version: VERSION,
        architecture: state.architecture.clone(),
        steps: state.steps,
        calibrated: state.calibrated,
        notes,
    })?;
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(description.as_bytes());
    let arrays = [&state.values, &state.ema, &state.adam_m, &state.adam_v];
    let mut stored = Vec::new();
    for (name, parameter, array) in tensors(&state.registry.parameters) {
        let numbers = arrays[array][parameter.range()].iter();
        let bytes: Vec<u8> = numbers.flat_map(|number| number.to_le_bytes()).collect();
        hasher.update(&bytes);
        stored.push((name, Dtype::F32, parameter.dimensions.clone(), bytes));
    }
    let checksum = hasher.finalize().to_le_bytes().into();
    stored.push((CHECKSUM.into(), Dtype::U8, vec![4], checksum));
    let views = stored.iter().map(|(name, dtype, dimensions, bytes)| {
        Ok((name, TensorView::new(*dtype, dimensions.clone(), bytes)?))
    });
    let metadata = HashMap::from([(KEY.to_owned(), description)]);
    Ok(safetensors::serialize(
        views.collect::<Result<Vec<_>>>()?,
        Some(metadata),
    )?)
}

/// `None` if there is no such file.
pub fn load<Notes: DeserializeOwned>(path: &Path) -> Result<Option<(State, Notes)>> {
    let parsed = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(Into::into).and_then(|bytes| parse(&bytes)),
    };
    parsed
        .map(Some)
        .with_context(|| format!("cannot resume from {}", path.display()))
}

pub(super) fn parse<Notes: DeserializeOwned>(bytes: &[u8]) -> Result<(State, Notes)> {
    const FOREIGN: &str = "it is not a checkpoint";
    if let Some(rest) = bytes.strip_prefix(VERSION_1_MAGIC) {
        return parse_version_1(bytes, rest);
    }
    ensure!(crate::net::has_safetensors_header(bytes), FOREIGN);
    let (_, header) = SafeTensors::read_metadata(bytes).ok().context(DAMAGED)?;
    let text = header.metadata().as_ref().and_then(|all| all.get(KEY));
    let text = text.context(FOREIGN)?;
    let json: serde_json::Value = serde_json::from_str(text).ok().context(DAMAGED)?;
    check_version(json["version"].as_u64().context(DAMAGED)?, VERSION)?;
    let description: Description<serde_json::Value> =
        serde_json::from_value(json).ok().context(DAMAGED)?;
    let architecture = description.architecture;
    // Nothing is allocated on the header's word alone.
    ensure!(architecture.checked_shape().is_some(), DAMAGED);
    ensure!(architecture.registry().size < bytes.len(), DAMAGED);

    let file = SafeTensors::deserialize(bytes).ok().context(DAMAGED)?;
    let mut state = State::zeroed(architecture);
    state.steps = description.steps;
    state.calibrated = description.calibrated;
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(text.as_bytes());
    let arrays = [
        &mut state.values,
        &mut state.ema,
        &mut state.adam_m,
        &mut state.adam_v,
    ];
    for (name, parameter, array) in tensors(&state.registry.parameters) {
        let tensor = file.tensor(&name).ok().context(DAMAGED)?;
        let is_right = tensor.dtype() == Dtype::F32 && tensor.shape() == parameter.dimensions;
        ensure!(is_right, DAMAGED);
        hasher.update(tensor.data());
        let numbers = arrays[array][parameter.range()].iter_mut();
        for (number, &stored) in numbers.zip(tensor.data().as_chunks().0) {
            *number = f32::from_le_bytes(stored);
        }
    }
    let checksum = file.tensor(CHECKSUM).ok().context(DAMAGED)?;
    ensure!(checksum.data() == hasher.finalize().to_le_bytes(), DAMAGED);
    let notes = serde_json::from_value(description.notes).context("another command wrote it")?;
    Ok((state, notes))
}

/// After the magic come the version, the notes with their length, the state, and a CRC-32.
fn parse_version_1<Notes: DeserializeOwned>(bytes: &[u8], rest: &[u8]) -> Result<(State, Notes)> {
    let (version, rest) = rest.split_first_chunk().context(DAMAGED)?;
    check_version(u32::from_le_bytes(*version).into(), 1)?;
    let (rest, checksum) = rest.split_last_chunk().context(DAMAGED)?;
    ensure!(
        crc32fast::hash(&bytes[..bytes.len() - 4]).to_le_bytes() == *checksum,
        DAMAGED
    );
    let (length, rest) = rest.split_first_chunk().context(DAMAGED)?;
    let length = u32::from_le_bytes(*length) as usize;
    let (notes, state) = rest.split_at_checked(length).context(DAMAGED)?;
    let notes = serde_json::from_slice(notes).context("another command wrote it")?;
    Ok((version1::read(state)?, notes))
}

fn check_version(version: u64, known: u32) -> Result<()> {
    ensure!(
        version == u64::from(known),
        "its version, {version}, is unknown; it may need a newer Ouzel"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::samples::{golden, unzipped};
    use crate::net::{self, Bits, NetFile};

    fn refusal(bytes: &[u8]) -> String {
        parse::<serde_json::Value>(bytes).unwrap_err().to_string()
    }

    #[test]
    fn a_checkpoint_comes_back_whole_or_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("checkpoint");
        assert!(load::<u64>(&path).unwrap().is_none());
        let state = State::new("4-re".parse().unwrap(), 1).unwrap();
        save(&path, &state, &7).unwrap();
        assert!(load::<u64>(&path).unwrap() == Some((state.clone(), 7)));

        let bytes = fs::read(&path).unwrap();
        let after = |text: &str| {
            let found = bytes
                .windows(text.len())
                .position(|it| it == text.as_bytes());
            found.unwrap() + text.len()
        };
        for (at, cause) in [
            (8, "not a checkpoint"),
            (after(r#"version\":"#), "newer Ouzel"),
            (after(r#"notes\":"#), "damaged"),
            (after(r#"channels\":"#), "damaged"),
            (bytes.len() / 2, "damaged"),
        ] {
            let mut changed = bytes.clone();
            changed[at] ^= 2;
            assert!(refusal(&changed).contains(cause), "byte {at}");
        }
        for length in [9, 13, 1000, bytes.len() - 1] {
            assert!(refusal(&bytes[..length]).contains("cut short"), "{length}");
        }
        let network = state.network().to_file(Bits::Sixteen).unwrap();
        assert!(refusal(&network).contains("not a checkpoint"));
    }

    /// The numbers are from the notes of `fit` runs that wrote version 1.
    #[test]
    fn the_start_of_a_version_1_run_is_recognised() {
        let new = State::new("8x1".parse().unwrap(), 3).unwrap();
        assert_eq!(version1::checksum(&new), Some(202_568_610));
        let imported = State::from_network(&golden("se-conv-wdl-canonical-v2"), 0).unwrap();
        assert_eq!(version1::checksum(&imported), Some(1_475_566_689));
    }

    /// The files must never be rewritten: they stand for the runs that users have begun.
    #[test]
    fn version_1_checkpoints_stay_readable() {
        let bytes = unzipped("tests/fixtures/version-1.checkpoint.gz");
        let (state, notes) = parse::<String>(&bytes).unwrap();
        assert_eq!(
            (notes.as_str(), state.steps, state.calibrated),
            ("notes", 1234, true)
        );
        // Place 100 of each stored array.
        let start = |name| state.registry.find(name).unwrap().start;
        let muon = start("stem.weight") + (4 * 47 + 6) * 9;
        let adam = start("policy.output.weight") + (20 * 5 + 1) * 9;
        let stored = [
            state.values[muon],
            state.ema[muon],
            state.adam_m[muon],
            state.adam_v[adam],
        ];
        assert_eq!(stored.map(|number| 64.0 * number), [9.0, 7.0, 1.0, 45.0]);

        let written = state.ema_network().to_protobuf().unwrap();
        let expected = net::load("tests/fixtures/version-1-average.pb.gz").unwrap();
        assert!(NetFile::new("written", written).parse().unwrap() == expected);
        assert!(parse(&to_bytes(&state, &notes).unwrap()).unwrap() == (state, notes));
        assert!(refusal(&bytes[..bytes.len() - 1]).contains("cut short"));
    }
}
