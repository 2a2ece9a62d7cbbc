//! Reads and checks records of every version.

use std::io::{self, BufRead, Read};
use std::mem;

use shakmaty::{Bitboard, Board, Color, KnownOutcome};

use super::{PLACEHOLDER_FLAG, STATE_BYTES, Version, reverse_files};
use crate::data::damaged;
use crate::encode::InputFormat;

/// Ample for 1924 numbers.
const MAX_TEXT_LINE_BYTES: u64 = 1 << 16;
/// lc0 sums in single precision, so its values stray a little past their ranges.
const SLACK: f32 = 0.01;

/// One position. Its methods trust nothing but its length.
pub struct ChunkRecord {
    pub(super) version: Version,
    bytes: Vec<u8>,
}

/// What a record tells of its search, from V6 on.
#[derive(Clone, Copy)]
pub(super) struct SearchFields {
    pub visits: u32,
    /// Policy indices.
    pub played: u16,
    pub best: u16,
    pub surprise: f32,
}

impl ChunkRecord {
    /// The planes and the state before the flags: all that tells of the position.
    pub fn position_bytes(&self) -> &[u8] {
        &self.bytes[self.version.planes_offset()..self.version.state_offset() + 6]
    }

    /// Whether it is marked as not to be trained on.
    pub fn is_placeholder(&self) -> bool {
        self.version >= Version::V6 && self.state()[6] & PLACEHOLDER_FLAG != 0
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.bytes[offset..]
            .first_chunk()
            .expect("the version has this field")
    }

    fn input_format(&self) -> u32 {
        if self.version >= Version::V5 {
            u32::from_le_bytes(self.field(4))
        } else {
            1
        }
    }

    /// How the planes and the moves are laid out; `None` if that is unknown.
    pub(super) fn format(&self) -> Option<InputFormat> {
        match self.version {
            Version::V2 => Some(InputFormat::LegacyV1),
            _ => InputFormat::from_code(self.input_format().into()),
        }
    }

    pub(super) fn probability(&self, index: usize) -> f32 {
        f32::from_le_bytes(self.field(self.version.policy_offset() + 4 * index))
    }

    /// The current position's pieces: ours from pawn to king, then theirs.
    pub(super) fn pieces(&self) -> [Bitboard; 12] {
        std::array::from_fn(|plane| self.plane(plane))
    }

    fn plane(&self, plane: usize) -> Bitboard {
        Bitboard(reverse_files(u64::from_le_bytes(
            self.field(self.version.planes_offset() + 8 * plane),
        )))
    }

    fn occupied(&self) -> Bitboard {
        self.pieces()
            .into_iter()
            .fold(Bitboard::EMPTY, |all, plane| all | plane)
    }

    pub(super) fn state(&self) -> [u8; STATE_BYTES] {
        self.field(self.version.state_offset())
    }

    /// One of the numbers that follow the state, from V4 on.
    pub(super) fn value(&self, at: usize) -> f32 {
        f32::from_le_bytes(self.field(self.version.state_offset() + STATE_BYTES + 4 * at))
    }

    /// `None` also if the record was upgraded from an older version, and has zeros here.
    pub(super) fn search(&self) -> Option<SearchFields> {
        let search = (self.version >= Version::V6).then(|| {
            let moves = self.value(16).to_bits();
            SearchFields {
                visits: self.value(15).to_bits(),
                played: moves as u16,
                best: (moves >> 16) as u16,
                surprise: Some(self.value(17))
                    .filter(|kld| kld.is_finite())
                    .unwrap_or(0.0),
            }
        });
        search.filter(|search| search.visits > 0)
    }

    pub(super) fn turn(&self) -> Color {
        let [.., side, _, flags, _] = self.state();
        Color::from_black(if self.input_format() > 2 {
            flags >= 128
        } else {
            side != 0
        })
    }

    /// The game's result for the side to move.
    fn score(&self) -> f32 {
        if self.version >= Version::V6 {
            self.value(7)
        } else {
            f32::from(self.state()[7] as i8)
        }
    }

    pub fn result(&self) -> KnownOutcome {
        let score = self.score();
        KnownOutcome::from_winner((score.abs() > 0.5).then_some(self.turn() ^ (score < 0.0)))
    }

    fn check(&self) -> Result<(), String> {
        if self.format().is_none() {
            return Err(format!("input format {} is unknown", self.input_format()));
        }
        let pieces = self.pieces();
        let overlap =
            pieces.iter().map(|plane| plane.count()).sum::<usize>() != self.occupied().count();
        if overlap || pieces[5].count() != 1 || pieces[11].count() != 1 {
            return Err("the planes are not a chess position".into());
        }
        self.check_policy()?;
        self.check_values()
    }

    fn check_policy(&self) -> Result<(), String> {
        let marks_illegal = self.version >= Version::V4;
        let mut sum = 0.0;
        for probability in (0..self.version.policy_size()).map(|index| self.probability(index)) {
            // lc0 v0.21 marked illegal moves with this very NaN.
            let is_old_mark = self.version == Version::V4 && probability.to_bits() == u32::MAX;
            if (0.0..=1.0 + SLACK).contains(&probability) {
                sum += probability;
            } else if !(marks_illegal && probability == -1.0 || is_old_mark) {
                return Err(format!("a probability is {probability}"));
            }
        }
        if (sum - 1.0).abs() > SLACK {
            return Err(format!("the probabilities sum to {sum}"));
        }
        Ok(())
    }

    fn check_values(&self) -> Result<(), String> {
        const NAMES: [&str; 12] = [
            "root_q",
            "best_q",
            "root_d",
            "best_d",
            "root_m",
            "best_m",
            "plies_left",
            "result_q",
            "result_d",
            "played_q",
            "played_d",
            "played_m",
        ];
        let stored = (self.version.bytes() - self.version.state_offset() - STATE_BYTES) / 4;
        for (at, name) in NAMES.into_iter().enumerate().take(stored) {
            let range = match name.rsplit('_').next() {
                Some("q") => -1.0 - SLACK..=1.0 + SLACK,
                Some("d") => -SLACK..=1.0 + SLACK,
                _ => f32::MIN..=f32::MAX,
            };
            if !range.contains(&self.value(at)) {
                return Err(format!("{name} is {}", self.value(at)));
            }
        }
        if self.score().abs() > 1.0 + SLACK {
            return Err(format!("the result is {}", self.score()));
        }
        Ok(())
    }
}

/// Finds where a chunk's games begin, which the format does not mark.
#[derive(Default)]
pub struct GameFinder {
    /// In the record before.
    pieces: usize,
}

impl GameFinder {
    /// A new game shows in the start position with a fresh clock, or in pieces coming back.
    pub fn begins_at(&mut self, record: &ChunkRecord) -> bool {
        let occupied = record.occupied();
        let [.., clock, _, _] = record.state();
        let is_start = occupied == Board::new().occupied() && clock == 0;
        mem::replace(&mut self.pieces, occupied.count()) < occupied.count() || is_start
    }
}

/// Reads a decompressed chunk. A record with bad content is an error, and the next may be sound.
pub struct ChunkReader<R> {
    /// `None` once the end is reached or lost.
    input: Option<R>,
    is_text: bool,
}

impl<R: BufRead> ChunkReader<R> {
    /// `None` unless `start`, the first 17 or more bytes of `input`, is how a chunk begins.
    pub fn recognise(start: &[u8], input: R) -> Option<ChunkReader<R>> {
        let digits = start
            .iter()
            .take_while(|byte| byte.is_ascii_hexdigit())
            .count();
        let is_text = digits == 16 && start.get(16).is_some_and(u8::is_ascii_whitespace);
        (is_text || Version::of(start).is_some()).then_some(ChunkReader {
            input: Some(input),
            is_text,
        })
    }
}

impl<R: BufRead> Iterator for ChunkReader<R> {
    type Item = io::Result<ChunkRecord>;

    fn next(&mut self) -> Option<io::Result<ChunkRecord>> {
        let mut input = self.input.take()?;
        let record = match input.fill_buf() {
            Ok([]) => return None,
            Ok(_) if self.is_text => read_text(&mut input),
            Ok(_) => read_binary(&mut input),
            Err(error) => Err(error),
        };
        Some(record.and_then(|record| {
            self.input = Some(input);
            record.check().map_err(damaged)?;
            Ok(record)
        }))
    }
}

fn read_binary(input: &mut impl Read) -> io::Result<ChunkRecord> {
    let mut bytes = vec![0; 4];
    input.read_exact(&mut bytes)?;
    let version = Version::of(&bytes).ok_or_else(|| damaged("the record's version is unknown"))?;
    bytes.resize(version.bytes(), 0);
    input.read_exact(&mut bytes[4..])?;
    Ok(ChunkRecord { version, bytes })
}

fn read_text(input: &mut impl BufRead) -> io::Result<ChunkRecord> {
    let version = Version::V2;
    let mut next_line = || {
        let mut line = String::new();
        match input.take(MAX_TEXT_LINE_BYTES).read_line(&mut line)? {
            0 => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
            _ => Ok(line.trim().to_owned()),
        }
    };
    let bad = |what| damaged(format!("{what} of the text record cannot be read"));
    let mut rest = Vec::new();
    for _ in 0..version.planes() {
        rest.extend(
            u64::from_str_radix(&next_line()?, 16)
                .map_err(|_| bad("a plane"))?
                .to_be_bytes(),
        );
    }
    for _ in 1..STATE_BYTES {
        rest.push(
            next_line()?
                .parse::<u32>()
                .map_err(|_| bad("a flag"))?
                .min(255) as u8,
        );
    }
    let mut bytes = (version as u32).to_le_bytes().to_vec();
    for word in next_line()?.split_whitespace() {
        bytes.extend(
            word.parse::<f32>()
                .map_err(|_| bad("a probability"))?
                .to_le_bytes(),
        );
    }
    rest.push(next_line()?.parse::<i8>().map_err(|_| bad("the result"))? as u8);
    bytes.extend(rest);
    if bytes.len() != version.bytes() {
        return Err(bad("the policy"));
    }
    Ok(ChunkRecord { version, bytes })
}
