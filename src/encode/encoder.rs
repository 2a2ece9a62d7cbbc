//! Turns a game into a network's input.

use shakmaty::{Bitboard, Board, CastlingSide, Chess, Color, Move, Position, Rank, Square};

use super::transform::Transform;
use super::{HistoryFill, InputFormat, Planes, policy, tactical};
use crate::chess::{Frame, Game, PackedMove, PackedMoves};
use crate::util::cpu::with_avx2;

/// The positions that a network sees, the current one included.
const SLOTS: usize = 8;
/// Twelve piece planes and one for repetition. Legacy v1 has a second for repetition.
const SLOT_PLANES: usize = 13;

/// Encodes positions for the networks of one input format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoder {
    pub format: InputFormat,
    /// The legacy and tactical formats ignore it.
    pub fill: HistoryFill,
}

impl Encoder {
    /// Fills `planes`, which must be zeroed, and appends the policy index of each move in `legal`.
    pub fn encode(&self, game: &Game, legal: &[Move], planes: &mut Planes, indices: &mut Vec<u16>) {
        self.encode_packed(game, &PackedMoves::pack(legal), planes, indices);
    }

    /// As [`Encoder::encode`], for the moves of the search's own generator.
    pub fn encode_packed(
        &self,
        game: &Game,
        legal: &[PackedMove],
        planes: &mut Planes,
        indices: &mut Vec<u16>,
    ) {
        with_avx2(
            #[inline(always)]
            || match self.format {
                InputFormat::Tactical => tactical::encode(game, legal, planes, indices),
                _ => self.encode_leela(game, legal, planes, indices),
            },
        );
    }

    /// For the formats of lczero and lc0.
    #[inline(always)]
    fn encode_leela(
        &self,
        game: &Game,
        legal: &[PackedMove],
        planes: &mut Planes,
        indices: &mut Vec<u16>,
    ) {
        let position = game.position();
        let mut transform = if self.format.is_canonical() {
            Transform::canonical(position)
        } else {
            Transform::side_to_move(position)
        };
        let masks = &mut planes.masks[..self.format.planes()];
        let (history, state) = masks.split_at_mut(self.format.history_planes());
        if self.format == InputFormat::LegacyV1 {
            write_legacy_v1_history(game, history);
        } else {
            self.write_history(game, history);
            transform.apply(history);
        }
        self.write_state(game, transform, state);
        planes.clock = position.halfmoves() as f32 / self.format.clock_divisor();

        if self.format == InputFormat::LegacyV1 {
            // Its moves keep their real squares, although its board is turned.
            transform = Transform::default();
        }
        write_indices(legal, transform, indices);
    }

    /// Writes the history with the pieces of the side to move first, and the board as White sees it.
    #[inline(always)]
    fn write_history(&self, game: &Game, history: &mut [u64]) {
        let us = game.position().turn();
        let rights = game.position().castles().castling_rights();
        let canonical = self.format.is_canonical();
        let only_repetitions = matches!(
            self.format,
            InputFormat::CanonicalV2 | InputFormat::CanonicalV2Armageddon
        );
        let mut slots = history.chunks_exact_mut(SLOT_PLANES);
        for (ply, frame) in game.frames().iter().enumerate().rev() {
            let past = ply < game.plies();
            let position = &frame.position;
            if canonical
                && past
                && (position.castles().castling_rights() != rights
                    || en_passant_flag(frame).is_some())
            {
                return;
            }
            if !(only_repetitions && past && frame.repetitions == 0) {
                let Some(slot) = slots.next() else { return };
                write_pieces(position.board(), us, slot);
                slot[12] = all(frame.repetitions > 0);
            }
            if canonical && position.halfmoves() == 0 {
                return;
            }
        }

        let first = &game.frames()[0];
        let skipped = en_passant_flag(first);
        if self.format == InputFormat::LegacyV2
            || only_repetitions
            || canonical && skipped.is_some()
        {
            return;
        }
        let filled = match self.fill {
            // An en-passant square tells what the position before was.
            HistoryFill::No => usize::from(skipped.is_some()),
            HistoryFill::FenOnly if is_standard_start(&first.position) => 0,
            HistoryFill::FenOnly | HistoryFill::Always => SLOTS,
        };
        for slot in slots.take(filled) {
            write_pieces(first.position.board(), us, slot);
            if let Some(skipped) = skipped {
                let pawns = if first.position.turn() == us { 6 } else { 0 };
                let skipped = Bitboard::from(skipped).0;
                slot[pawns] ^= skipped << 8 | skipped >> 8;
            }
        }
    }

    #[inline(always)]
    fn write_state(&self, game: &Game, transform: Transform, state: &mut [u64]) {
        use InputFormat::*;
        let us = game.position().turn();
        let castles = game.position().castles();
        let has_rook_squares = !matches!(self.format, LegacyV1 | LegacyV2 | Classical);
        for (plane, side) in [CastlingSide::QueenSide, CastlingSide::KingSide]
            .into_iter()
            .enumerate()
        {
            if has_rook_squares {
                let rooks = Color::ALL
                    .into_iter()
                    .filter_map(|color| castles.rook(color, side));
                state[plane] = transform.mask(rooks.collect()).0;
            } else {
                state[plane] = all(castles.has(us, side));
                state[plane + 2] = all(castles.has(!us, side));
            }
        }
        state[4] = if self.format.is_canonical() {
            en_passant_flag(game.current()).map_or(0, |skipped| {
                let file = transform.square(skipped).file();
                Bitboard::from(Square::from_coords(file, Rank::Eighth)).0
            })
        } else {
            all(us.is_black())
        };
        state[5] = all(true);
        state[6] =
            all(us.is_black()
                && matches!(self.format, HectopliesArmageddon | CanonicalV2Armageddon));
        state[7] = all(self.format != LegacyV1);
    }
}

/// Each slot is seen from its own side to move.
fn write_legacy_v1_history(game: &Game, history: &mut [u64]) {
    let slots = history.chunks_exact_mut(SLOT_PLANES + 1);
    for (slot, frame) in slots.zip(game.frames().iter().rev()) {
        write_pieces(frame.position.board(), frame.position.turn(), slot);
        Transform::side_to_move(&frame.position).apply(slot);
        slot[12] = all(frame.repetitions > 0);
        slot[13] = all(frame.repetitions > 1);
    }
}

#[inline(always)]
fn write_indices(legal: &[PackedMove], transform: Transform, indices: &mut Vec<u16>) {
    let Some(reversal) = transform.as_reversal() else {
        return indices.extend(legal.iter().map(|&m| any_index(m, transform)));
    };
    let first = indices.len();
    indices.resize(first + legal.len(), 0);
    let indices = &mut indices[first..];
    for (index, &m) in indices.iter_mut().zip(legal) {
        *index = policy::plain_index(m.squares() ^ (65 * reversal as u16));
    }
    if legal.iter().fold(0, |all, m| all | m.promotion_number()) != 0 {
        for (index, &m) in indices.iter_mut().zip(legal) {
            *index = any_index(m, transform);
        }
    }
}

#[cold]
fn any_index(m: PackedMove, transform: Transform) -> u16 {
    policy::index(
        transform.square(m.from()),
        transform.square(m.to()),
        m.promotion(),
    )
}

#[inline(always)]
fn write_pieces(board: &Board, us: Color, slot: &mut [u64]) {
    let roles = [
        board.pawns(),
        board.knights(),
        board.bishops(),
        board.rooks(),
        board.queens(),
        board.kings(),
    ];
    let ours = board.by_color(us);
    let slot = &mut slot[..12];
    for plane in 0..6 {
        slot[plane] = (roles[plane] & ours).0;
        slot[plane + 6] = (roles[plane] & !ours).0;
    }
}

/// lc0 keeps a FEN's en-passant square even if no pawn stands ready to capture.
fn en_passant_flag(frame: &Frame) -> Option<Square> {
    match frame.last_move {
        Some(_) => frame.en_passant,
        None => frame.position.maybe_ep_square(),
    }
}

fn is_standard_start(position: &Chess) -> bool {
    *position.board() == Board::new()
        && position.turn().is_white()
        && position.castles().castling_rights() == Bitboard::CORNERS
}

fn all(set: bool) -> u64 {
    if set { u64::MAX } else { 0 }
}
