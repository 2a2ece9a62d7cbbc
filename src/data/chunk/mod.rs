//! lczero's and lc0's training records: a position's planes and targets at fixed offsets.

mod read;
mod rebuild;
mod write;

pub use read::{ChunkReader, ChunkRecord, GameFinder};
pub(super) use rebuild::games;
pub(super) use write::records;

/// The versions of a record. Text records are read as `V2`, whose content they have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V2 = 2,
    V3,
    V4,
    V5,
    V6,
    V7,
}

/// The bytes that follow the planes: four castling rights, side, clock, flags and result.
const STATE_BYTES: usize = 8;
const PROVEN_FLAG: u8 = 1 << 3;
const PLY_LIMIT_FLAG: u8 = 1 << 4;
const ADJUDICATED_FLAG: u8 = 1 << 5;
/// The record is not to be trained on, and only keeps its game whole.
const PLACEHOLDER_FLAG: u8 = 1 << 6;

impl Version {
    /// The version of the record that begins so.
    pub(super) fn of(record: &[u8]) -> Option<Version> {
        use Version::*;
        let number = u32::from_le_bytes(*record.first_chunk()?);
        [V2, V3, V4, V5, V6, V7]
            .into_iter()
            .find(|&version| version as u32 == number)
    }

    fn bytes(self) -> usize {
        [8604, 8276, 8292, 8308, 8356, 8396][self as usize - 2]
    }

    fn policy_size(self) -> usize {
        if self == Version::V2 { 1924 } else { 1858 }
    }

    fn planes(self) -> usize {
        if self == Version::V2 { 112 } else { 104 }
    }

    fn policy_offset(self) -> usize {
        if self >= Version::V5 { 8 } else { 4 }
    }

    fn planes_offset(self) -> usize {
        self.policy_offset() + 4 * self.policy_size()
    }

    fn state_offset(self) -> usize {
        self.planes_offset() + 8 * self.planes()
    }
}

/// Converts a mask to a stored plane or back: there, file a is each byte's top bit.
fn reverse_files(mask: u64) -> u64 {
    shakmaty::Bitboard(mask).flip_horizontal().0
}
