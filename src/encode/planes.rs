//! The input formats and the packed planes they produce.

use shakmaty::Bitboard;

use super::policy;
use super::tactical::{self, MoveCode};

/// The planes of the widest format, [`InputFormat::LegacyV1`].
pub const MAX_PLANES: usize = 120;

/// How a network expects its input planes and numbers its moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum InputFormat {
    LegacyV1,
    /// As `Classical`, but missing history is never filled in.
    LegacyV2,
    Classical,
    CastlingPlane,
    Canonical,
    Hectoplies,
    HectopliesArmageddon,
    CanonicalV2,
    CanonicalV2Armageddon,
    /// Of hybrid networks; see [`tactical`]. Its moves are [`MoveCode`]s instead of indices.
    Tactical,
}

impl InputFormat {
    /// lc0's numbers for its formats, in networks and in training records.
    const CODES: [(u64, InputFormat); 7] = [
        (1, InputFormat::Classical),
        (2, InputFormat::CastlingPlane),
        (3, InputFormat::Canonical),
        (4, InputFormat::Hectoplies),
        (5, InputFormat::CanonicalV2),
        (132, InputFormat::HectopliesArmageddon),
        (133, InputFormat::CanonicalV2Armageddon),
    ];

    pub fn from_code(code: u64) -> Option<InputFormat> {
        let found = Self::CODES.into_iter().find(|&(other, _)| other == code);
        found.map(|(_, format)| format)
    }

    /// The number of lc0's format with the same planes. It has none like lczero's first.
    pub fn code(self) -> Option<u64> {
        if self == InputFormat::LegacyV2 {
            return InputFormat::Classical.code();
        }
        let found = Self::CODES.into_iter().find(|&(_, other)| other == self);
        found.map(|(code, _)| code)
    }

    pub fn planes(self) -> usize {
        match self {
            InputFormat::LegacyV1 => MAX_PLANES,
            InputFormat::Tactical => tactical::PLANES,
            _ => 112,
        }
    }

    /// In the formats of lczero and lc0 these come first. Eight follow: castling, side or en
    /// passant, the clock and two more.
    pub fn history_planes(self) -> usize {
        self.planes() - 8
    }

    /// The plane that holds [`Planes::clock`] in place of ones.
    pub fn clock_plane(self) -> usize {
        match self {
            InputFormat::Tactical => tactical::BIT_PLANES,
            _ => self.planes() - 3,
        }
    }

    /// The value of a plane's set squares.
    pub fn level(self, planes: &Planes, plane: usize) -> f32 {
        match plane.checked_sub(tactical::BIT_PLANES) {
            Some(constant) if self == InputFormat::Tactical => planes.levels()[constant],
            _ if plane == self.clock_plane() => planes.clock,
            _ => 1.0,
        }
    }

    /// Whether positions are reflected into a standard orientation, and their history is cut at
    /// the last irreversible move.
    pub fn is_canonical(self) -> bool {
        use InputFormat::*;
        !matches!(
            self,
            LegacyV1 | LegacyV2 | Classical | CastlingPlane | Tactical
        )
    }

    /// What the fifty-move count is divided by to give [`Planes::clock`].
    pub(super) fn clock_divisor(self) -> f32 {
        if self.is_canonical() && self != InputFormat::Canonical {
            100.0
        } else {
            1.0
        }
    }

    /// The number of policy indices, or of move codes.
    pub fn policy_size(self) -> usize {
        match self {
            InputFormat::LegacyV1 => 1924,
            InputFormat::Tactical => 1 << 16,
            _ => 1858,
        }
    }

    /// Reverses the files of an encoded position and of its moves. Not for legacy v1.
    pub fn mirror(self, planes: &mut Planes, moves: &mut [u16]) {
        for mask in &mut planes.masks[..self.planes()] {
            *mask = Bitboard(*mask).flip_horizontal().0;
        }
        for index in moves {
            *index = match self {
                InputFormat::Tactical => MoveCode(*index).mirrored().0,
                _ => policy::mirrored(*index),
            };
        }
    }
}

/// What stands in for positions from before the known game.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryFill {
    No,
    /// Repeats the first position, unless that is the standard start.
    FenOnly,
    Always,
}

/// A network's input. Bit `8 * rank + file` of a mask is that square of the plane.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Planes {
    /// The clock plane's mask is all ones. Past the format's planes come zeros, or in the tactical
    /// format [`Planes::levels`].
    pub masks: [u64; MAX_PLANES],
    /// The value of the clock plane's squares. Set squares of other planes are 1.
    pub clock: f32,
    pub padding: u32,
}
