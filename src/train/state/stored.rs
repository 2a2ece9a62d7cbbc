//! A state's bytes in a checkpoint, which supplies the version and the checksum.

use std::io::{self, Read, Write};

use super::layout::{Dimensions, Layout, MAX_HISTORY};
use super::{State, unusable};
use crate::encode::InputFormat;
use crate::train::TrainError;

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

/// No width or count of a network is larger.
const MAX_DIMENSION: u64 = 4096;

impl State {
    /// Writes eleven little-endian `u64`s, then the four arrays of `f32`s.
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let Dimensions {
            format,
            history,
            channels,
            blocks,
            squeezed,
            head_planes,
            head_units,
        } = self.dimensions;
        let format = FORMATS
            .iter()
            .position(|&known| known == format)
            .expect("the format has 112 planes");
        let sizes = [history, channels, blocks, squeezed]
            .into_iter()
            .chain(head_planes)
            .chain(head_units);
        let header = [self.steps, self.calibrated.into(), format as u64]
            .into_iter()
            .chain(sizes.map(|size| size as u64));
        to.write_all(&header.flat_map(u64::to_le_bytes).collect::<Vec<_>>())?;
        for array in [&self.values, &self.average, &self.first, &self.second] {
            to.write_all(
                &array
                    .iter()
                    .flat_map(|value| value.to_le_bytes())
                    .collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }

    pub fn read(from: &mut impl Read) -> Result<State, TrainError> {
        let [steps, calibrated, format, sizes @ ..]: [u64; 11] =
            read_all(from, 11, u64::from_le_bytes)?
                .try_into()
                .expect("eleven were read");
        let sane = sizes.iter().all(|size| (1..=MAX_DIMENSION).contains(size))
            && sizes[0] <= MAX_HISTORY as u64;
        let Some(&format) = FORMATS.get(format as usize).filter(|_| sane) else {
            return Err(unusable("the stored network has impossible sizes"));
        };
        let [history, channels, blocks, squeezed, a, b, c, d] = sizes.map(|size| size as usize);
        let dimensions = Dimensions {
            format,
            history,
            channels,
            blocks,
            squeezed,
            head_planes: [a, b],
            head_units: [c, d],
        };
        // Nothing is allocated on the header's word alone.
        let values = read_all(from, Layout::new(&dimensions).size(), f32::from_le_bytes)?;
        let mut state = State {
            values,
            steps,
            calibrated: calibrated != 0,
            ..State::zeroed(dimensions)
        };
        for array in [&mut state.average, &mut state.first, &mut state.second] {
            *array = read_all(from, array.len(), f32::from_le_bytes)?;
        }
        Ok(state)
    }
}

fn read_all<T, const N: usize>(
    from: &mut impl Read,
    count: usize,
    decode: fn([u8; N]) -> T,
) -> Result<Vec<T>, TrainError> {
    let mut bytes = Vec::new();
    let read = from.take((count * N) as u64).read_to_end(&mut bytes);
    match read.map_err(|error| unusable(format!("the stored network cannot be read: {error}")))? {
        length if length == count * N => {
            Ok(bytes.as_chunks().0.iter().copied().map(decode).collect())
        }
        _ => Err(unusable("the stored network is cut short")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use flate2::read::GzDecoder;

    use super::*;
    use crate::net::{self, NetFile};
    use crate::train::checkpoint;

    /// The files must never be rewritten: they stand for the runs that users have begun. The
    /// network fixes what each stored number means, which a change of [`Layout`] would upset.
    #[test]
    fn version_1_checkpoints_stay_readable() {
        let mut stored = tempfile::NamedTempFile::new().unwrap();
        let packed = File::open("tests/fixtures/version-1.checkpoint.gz").unwrap();
        io::copy(&mut GzDecoder::new(packed), &mut stored).unwrap();
        let (state, notes) = checkpoint::load::<String>(stored.path()).unwrap().unwrap();
        assert_eq!(
            (notes.as_str(), state.steps, state.calibrated),
            ("notes", 1234, true)
        );
        let arrays = [&state.values, &state.average, &state.first, &state.second];
        assert_eq!(arrays.map(|array| 64.0 * array[100]), [9.0, 7.0, 1.0, 45.0]);

        let written = state.averaged_network().to_protobuf().unwrap();
        let expected = net::load("tests/fixtures/version-1-average.pb.gz").unwrap();
        assert!(NetFile::new("written", written).parse().unwrap() == expected);
    }
}
