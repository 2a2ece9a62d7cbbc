//! Migrates the state in a checkpoint of version 1, which holds eleven little-endian `u64`s and
//! then four arrays of `f32`s with no names.
//!
//! There the parameters lie role by role. A matrix is `[tap][input][output]`, with both sides padded
//! to multiples of 16, and each of Muon's takes the room of the largest.

use super::{State, unusable};
use crate::encode::InputFormat;
use crate::net::{HeadSize, SQUARES};
use crate::train::graph::{Layout, Parameter, Registry, Role};
use crate::train::{Architecture, TrainError};

/// A format is stored as its place in this list.
const FORMATS: [InputFormat; 8] = [
    InputFormat::LegacyV2,
    InputFormat::Classical,
    InputFormat::CastlingPlane,
    InputFormat::Canonical,
    InputFormat::Hectoplies,
    InputFormat::HectopliesArmageddon,
    InputFormat::CanonicalV2,
    InputFormat::CanonicalV2Armageddon,
];

/// Where one parameter is stored.
struct StoredParameter<'a> {
    parameter: &'a Parameter,
    start: usize,
    inputs: Layout,
    outputs: Layout,
}

impl StoredParameter<'_> {
    /// Each stored number's place, with its index in the registry's array unless it is padding.
    fn numbers(&self) -> impl Iterator<Item = (usize, Option<usize>)> {
        let (rows, columns) = (self.inputs.pitch(), self.outputs.pitch());
        let taps = self.parameter.fan_in() / self.inputs.features();
        let index = move |at: usize| {
            let output = self.outputs.feature_at(at % columns)?;
            let input = self.inputs.feature_at(at / columns % rows)?;
            let weight = input * taps + at / columns / rows;
            Some(self.parameter.start + output * self.parameter.fan_in() + weight)
        };
        (0..taps * rows * columns).map(move |at| (self.start + at, index(at)))
    }
}

/// The parameters' places, and where each role ends.
fn places<'a>(
    architecture: &Architecture,
    registry: &'a Registry,
) -> (Vec<StoredParameter<'a>>, [usize; 5]) {
    let layout = |groups: usize, features: usize, multiple: usize| Layout {
        rows: 1,
        groups,
        channels: features / groups,
        group_pitch: (features / groups).next_multiple_of(multiple),
    };
    let widest = architecture.channels.max(architecture.planes().len());
    let is_head = |name: &str| name.starts_with("value.") || name.starts_with("moves_left.");
    let mut parameters: Vec<_> = registry.parameters.iter().collect();
    parameters.sort_by_key(|parameter| (parameter.role.rank(), is_head(&parameter.name)));
    let mut places = Vec::new();
    let mut ends = [0; 5];
    let mut next = 0;
    for parameter in parameters {
        let name = &parameter.name;
        let groups = if name.contains(".se.output.") { 2 } else { 1 };
        let outputs = layout(groups, parameter.dimensions[0], 16);
        let inputs = match parameter.dimensions.get(1) {
            None => layout(1, 1, 1),
            Some(&inputs) if is_head(name) && name.contains(".hidden.") => {
                layout(SQUARES, inputs, 16)
            }
            Some(&inputs) => layout(1, inputs, 16),
        };
        let rows = match parameter.role {
            Role::Muon => 9 * widest.next_multiple_of(16),
            _ => parameter.fan_in() / inputs.features() * inputs.pitch(),
        };
        places.push(StoredParameter {
            parameter,
            start: next,
            inputs,
            outputs,
        });
        next += rows * outputs.pitch();
        ends[parameter.role.rank()] = next;
    }
    (places, ends)
}

/// The places that each array holds: the values, their EMA, and Adam's m and v.
fn stretches([muon, _, _, optimised, all]: [usize; 5]) -> [std::ops::Range<usize>; 4] {
    [0..all, 0..all, 0..optimised, muon..optimised]
}

pub fn read(bytes: &[u8]) -> Result<State, TrainError> {
    let cut_short = || unusable("the stored network is cut short");
    let (header, floats) = bytes.split_first_chunk::<88>().ok_or_else(cut_short)?;
    let numbers: [u64; 11] = std::array::from_fn(|at| u64::from_le_bytes(header.as_chunks().0[at]));
    let [steps, calibrated, sizes @ ..] = numbers;
    let [format, history, channels, blocks, se, heads @ ..] =
        sizes.map(|size| size.min(1 << 16) as usize);
    let architecture = FORMATS.get(format).map(|&input| Architecture {
        input,
        history,
        channels,
        layers: "r".repeat(blocks),
        heads: 0,
        se,
        scalar_heads: [0, 1].map(|head| HeadSize {
            planes: heads[head],
            hidden: heads[head + 2],
        }),
    });
    let architecture = architecture
        .filter(|it| it.checked_shape().is_some())
        .ok_or_else(|| unusable("the stored network has impossible sizes"))?;
    let registry = architecture.registry();
    let (places, ends) = places(&architecture, &registry);
    // Nothing is allocated on the header's word alone.
    let mut floats: &[[u8; 4]] = floats.as_chunks().0;
    if floats.len() < stretches(ends).iter().map(|it| it.len()).sum() {
        return Err(cut_short());
    }

    let mut state = State::zeroed(architecture);
    state.steps = steps;
    state.calibrated = calibrated != 0;
    let arrays = [
        &mut state.values,
        &mut state.ema,
        &mut state.adam_m,
        &mut state.adam_v,
    ];
    for (array, stretch) in arrays.into_iter().zip(stretches(ends)) {
        let held = places.iter().filter(|place| stretch.contains(&place.start));
        for (at, index) in held.flat_map(StoredParameter::numbers) {
            if let Some(index) = index {
                array[index] = f32::from_le_bytes(floats[at - stretch.start]);
            }
        }
        floats = &floats[stretch.len()..];
    }
    Ok(state)
}

/// What a `fit` checkpoint of version 1 knows its run's `start` by: the CRC-32 of that state as
/// the version stores it. `None` for a network that it cannot hold.
pub fn checksum(start: &State) -> Option<u32> {
    let it = &start.architecture;
    let format = FORMATS.iter().position(|&known| known == it.input)?;
    let [value, moves_left] = it.scalar_heads;
    let header = [
        0,
        start.calibrated.into(),
        format,
        it.history,
        it.channels,
        it.layers.len(),
        it.se,
    ];
    let heads = [
        value.planes,
        moves_left.planes,
        value.hidden,
        moves_left.hidden,
    ];
    let mut hasher = crc32fast::Hasher::new();
    for number in header.into_iter().chain(heads) {
        hasher.update(&(number as u64).to_le_bytes());
    }

    let (places, ends) = places(it, &start.registry);
    let mut values = vec![0.0; ends[4]];
    for place in places {
        let padding = f32::from(place.parameter.name.ends_with("running_var"));
        for (at, index) in place.numbers() {
            values[at] = index.map_or(padding, |index| start.values[index]);
        }
    }
    // At the start the average equals the values, and the moments are zero.
    let [_, _, first, second] = stretches(ends);
    let moments = std::iter::repeat_n(&0.0f32, first.len() + second.len());
    for number in values.iter().chain(&values).chain(moments) {
        hasher.update(&number.to_le_bytes());
    }
    Some(hasher.finalize())
}
