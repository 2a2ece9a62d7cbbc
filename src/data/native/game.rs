//! One game as a stream of bits.
//!
//! # Bit streams
//!
//! A game's content is a stream of bits, padded with zeros to a whole byte. Each byte is filled
//! from its lowest bit, and each field is written from its lowest bit.
//!
//! | Field type | Coding |
//! |---|---|
//! | flag | One bit |
//! | move | The move's place among the position's *n* legal moves, in ⌈log₂ *n*⌉ bits; a forced move takes none |
//! | count(*k*) | *z* zero bits, a one bit, then *x* in *z* + *k* bits. The value is *x* + 2^(*z* + *k*) − 2^*k*, and is below 2³². |
//!
//! Legal moves are ordered by from-square, then to-square, then promotion (knight, bishop, rook,
//! queen). Squares count a1, b1, … h8. Castling goes from the king's square to its rook's.
//!
//! # Game
//!
//! | Bits | Content |
//! |---|---|
//! | 64 | The game's index. With the seed, it identifies a self-play game. |
//! | 16 | The number of plies, at most 32,768 |
//! | 2 | The result: 0 none, 1 White won, 2 Black won, 3 drawn |
//! | 2 | The termination: 0 by the rules, 1 resignation, 2 the ply limit, 3 other or unknown |
//! | 4 | 0 for standard chess, 1 for Chess960 |
//! | 8 | The length *n* of the start position's FEN; 0 for the standard start |
//! | 8*n* | The FEN, with X-FEN castling rights |
//!
//! Then, for each ply:
//!
//! | Type | Content |
//! |---|---|
//! | move | The move played |
//! | flag | A label follows. Opening moves have none. |
//!
//! # Label
//!
//! A label describes the position before the move.
//!
//! | Type | Content |
//! |---|---|
//! | flag | The search was a full one. Only these positions are for training. |
//! | flag | The best move's values are a proven result |
//! | flag, move if set | The best move, if it is not the move played |
//! | count(0) | The root's visits, its own evaluation included; 0 without a tree search |
//! | flag, 8 bits *s* if set | The Kullback-Leibler divergence of the policy from the prior, (*s* / 64)²; else 0 |
//! | values | The mean of the whole search |
//! | values | The best move's |
//! | flag, values if set | The played move's, if they are not the best move's |
//! | values | The network's own output |
//! | 2 bits | The kind of policy: 0 the move played, 1 visit counts, 2 probabilities |
//! | 3 bits | For kinds 1 and 2, the order *k* |
//! | count(*k*) each | For kinds 1 and 2, a number *c* for every legal move in order |
//!
//! A move's probability is *c* / Σ*c* for kind 1, and *c*² / Σ*c*² for kind 2, where *c* is *s*√*p*
//! rounded. The scale *s* is 255 or 128, whichever first fits the numbers in 160 bits, or else 64.
//! If every *c* is 0, the move played has probability 1.
//!
//! Values are a flag, which is clear if they are unknown, and else three fields. They are for the
//! side to move.
//!
//! | Bits | Value |
//! |---|---|
//! | 12 | Win minus loss: *q* = *x* / 2047 − 1, at most 1 |
//! | 10 | The chance of a draw: *d* = *x* / 1023, at most 1 − \|*q*\| |
//! | 9 | Plies left from this position; 0 if the network has no such head |
//!
//! # Error bounds
//!
//! At 32 visits a position takes at most 48 bytes on average, with either root policy.
//!
//! | Quantity | Largest error |
//! |---|---|
//! | Moves, results, flags and visit counts | None |
//! | *q* | 0.00025 |
//! | *d* | 0.0005 |
//! | Plies left, up to 511 | 0.5 |
//! | The divergence, up to 15.8 | 0.008 in its square root |
//! | Probabilities of *n* legal moves | 1/(2*s*) in each square root as stored; √*n* / (2*s*) in total variation (for 35 moves, 1.2% to 4.6%) |
//!
//! A probability below 1/(2*s*)², which is at most 6.2 · 10⁻⁵, becomes 0.

use shakmaty::{Chess, Color, KnownOutcome, Move, MoveList, Position};

use super::bits::{BitReader, BitWriter, shortest_code};
use crate::backend::Values;
use crate::chess::parse::{self, Castling};
use crate::chess::start_fen;
use crate::data::record::{GameRecord, Label, Ply, Policy, Termination, weights_of};

/// Bounds the memory that a damaged file can ask for.
pub(super) const MAX_PLIES: usize = 1 << 15;

const RESULTS: [Option<KnownOutcome>; 4] = [
    None,
    Some(KnownOutcome::Decisive {
        winner: Color::White,
    }),
    Some(KnownOutcome::Decisive {
        winner: Color::Black,
    }),
    Some(KnownOutcome::Draw),
];
const TERMINATIONS: [Termination; 4] = [
    Termination::Rule,
    Termination::Resignation,
    Termination::PlyLimit,
    Termination::Other,
];

const Q_STEPS: f32 = 2047.0;
const D_STEPS: f32 = 1023.0;
/// Rounding a probability's square root spreads the error evenly, as training measures it.
const ROOT_PROBABILITY_STEPS: [f32; 3] = [255.0, 128.0, 64.0];
/// A policy that is spread over many moves gets fewer steps, to keep a position within 48 bytes.
const POLICY_BITS: u32 = 160;
const ROOT_SURPRISE_STEPS: f32 = 64.0;

/// The legal moves in the format's own order, which no change of move generator can disturb.
fn ordered_moves(position: &Chess) -> MoveList {
    let legal = position.legal_moves();
    let mut keys: Vec<u32> = (0..)
        .zip(&legal)
        .map(|(at, m)| {
            let from = m.from().map_or(0, u32::from);
            from << 18 | u32::from(m.to()) << 12 | m.promotion().map_or(0, u32::from) << 9 | at
        })
        .collect();
    keys.sort_unstable();
    keys.into_iter()
        .map(|key| legal[key as usize & 511])
        .collect()
}

/// The bits that tell `choices` things apart.
fn choice_bits(choices: usize) -> u32 {
    choices.next_power_of_two().ilog2()
}

fn put_choice<T: PartialEq>(out: &mut BitWriter, choices: &[T], chosen: &T) {
    let at = choices.iter().position(|choice| choice == chosen);
    out.put(
        at.expect("the record was checked") as u32,
        choice_bits(choices.len()),
    );
}

fn get_choice<T: Copy>(input: &mut BitReader, choices: &[T]) -> Option<T> {
    choices
        .get(input.get(choice_bits(choices.len()))? as usize)
        .copied()
}

/// `value.round() as u32`, without the call into the C library that this takes on plain x86-64.
fn nearest(value: f32) -> u32 {
    (value + 0.5f32.next_down()) as u32
}

fn put_rounded(out: &mut BitWriter, value: f32, bits: u32) {
    out.put(nearest(value).min((1 << bits) - 1), bits);
}

/// The record must have passed [`GameRecord::check`].
pub(super) fn encode(record: &GameRecord) -> Vec<u8> {
    let mut out = BitWriter::default();
    out.put(record.index as u32, 32);
    out.put((record.index >> 32) as u32, 32);
    out.put(record.plies.len() as u32, 16);
    put_choice(&mut out, &RESULTS, &record.result);
    put_choice(&mut out, &TERMINATIONS, &record.termination);
    let chess960 = record.start.castles().mode().is_chess960();
    out.put(chess960.into(), 4);
    let start = start_fen(&record.start).unwrap_or_default();
    out.put(start.len() as u32, 8);
    start.bytes().for_each(|byte| out.put(byte.into(), 8));

    let mut position = record.start.clone();
    for ply in &record.plies {
        let legal = ordered_moves(&position);
        put_choice(&mut out, &legal, &ply.played);
        out.put_flag(ply.label.is_some());
        if let Some(label) = &ply.label {
            put_label(&mut out, label, &legal, ply.played);
        }
        position.play_unchecked(ply.played);
    }
    out.finish()
}

/// `None` if the bytes are not a game.
pub(super) fn decode(bytes: &[u8]) -> Option<GameRecord> {
    let input = &mut BitReader::new(bytes);
    let index = u64::from(input.get(32)?) | u64::from(input.get(32)?) << 32;
    let length = Some(input.get(16)? as usize).filter(|&length| length <= MAX_PLIES)?;
    let result = get_choice(input, &RESULTS)?;
    let termination = get_choice(input, &TERMINATIONS)?;
    let castling = *[Castling::Standard, Castling::Chess960].get(input.get(4)? as usize)?;
    let fen: String = (0..input.get(8)?)
        .map(|_| char::from_u32(input.get(8)?))
        .collect::<Option<_>>()?;
    let start = if fen.is_empty() {
        Chess::default()
    } else {
        parse::fen(&fen, castling).ok()?
    };

    let mut position = start.clone();
    let mut plies = Vec::new();
    for _ in 0..length {
        let legal = ordered_moves(&position);
        let played = get_choice(input, &legal)?;
        let label = if input.get_flag()? {
            Some(get_label(input, &legal, played)?)
        } else {
            None
        };
        plies.push(Ply { played, label });
        position.play_unchecked(played);
    }
    input.is_finished().then_some(GameRecord {
        index,
        start,
        plies,
        result,
        termination,
    })
}

fn put_label(out: &mut BitWriter, label: &Label, legal: &[Move], played: Move) {
    out.put_flag(label.full);
    out.put_flag(label.proven);
    out.put_flag(label.best != played);
    if label.best != played {
        put_choice(out, legal, &label.best);
    }
    out.put_count(label.visits, 0);
    out.put_flag(label.surprise > 0.0);
    if label.surprise > 0.0 {
        put_rounded(out, label.surprise.sqrt() * ROOT_SURPRISE_STEPS, 8);
    }
    put_values(out, label.root_values);
    put_values(out, label.best_values);
    out.put_flag(label.played_values != label.best_values);
    if label.played_values != label.best_values {
        put_values(out, label.played_values);
    }
    put_values(out, label.network_values);
    put_policy(out, &label.policy, legal, played);
}

fn get_label(input: &mut BitReader, legal: &[Move], played: Move) -> Option<Label> {
    let full = input.get_flag()?;
    let proven = input.get_flag()?;
    let best = if input.get_flag()? {
        get_choice(input, legal)?
    } else {
        played
    };
    let visits = input.get_count(0)?;
    let surprise = if input.get_flag()? { input.get(8)? } else { 0 };
    let root_values = get_values(input)?;
    let best_values = get_values(input)?;
    let played_values = if input.get_flag()? {
        get_values(input)?
    } else {
        best_values
    };
    Some(Label {
        full,
        proven,
        best,
        visits,
        surprise: (surprise as f32 / ROOT_SURPRISE_STEPS).powi(2),
        root_values,
        best_values,
        played_values,
        network_values: get_values(input)?,
        policy: get_policy(input, legal)?,
    })
}

fn put_values(out: &mut BitWriter, values: Option<Values>) {
    out.put_flag(values.is_some());
    if let Some(Values { q, d, m }) = values {
        put_rounded(out, (q.min(1.0) + 1.0) * Q_STEPS, 12);
        put_rounded(out, d * D_STEPS, 10);
        put_rounded(out, m, 9);
    }
}

fn get_values(input: &mut BitReader) -> Option<Option<Values>> {
    if !input.get_flag()? {
        return Some(None);
    }
    let q = (input.get(12)? as f32 / Q_STEPS - 1.0).min(1.0);
    // Rounding must not leave a win or a loss with a negative chance.
    let d = (input.get(10)? as f32 / D_STEPS).min(1.0 - q.abs());
    Some(Some(Values {
        q,
        d,
        m: input.get(9)? as f32,
    }))
}

fn put_policy(out: &mut BitWriter, policy: &Policy, legal: &[Move], played: Move) {
    let (kind, counts) = match policy {
        Policy::Played => return out.put(0, 2),
        Policy::Visits(visits) => (1, Counts::new(weights_of(legal, visits))),
        Policy::Probabilities(_) => {
            let probabilities = policy.probabilities(legal, played).into_iter();
            let roots: Vec<_> = probabilities.map(f32::sqrt).collect();
            let levels =
                |steps: f32| Counts::new(roots.iter().map(|root| nearest(root * steps)).collect());
            let [finer @ .., coarsest] = ROOT_PROBABILITY_STEPS;
            let fitting = finer
                .into_iter()
                .map(levels)
                .find(|levels| levels.bits <= POLICY_BITS);
            (2, fitting.unwrap_or_else(|| levels(coarsest)))
        }
    };
    out.put(kind, 2);
    out.put(counts.order, 3);
    for count in counts.counts {
        out.put_count(count, counts.order);
    }
}

/// Numbers, with the order of code that takes the fewest bits for them.
struct Counts {
    counts: Vec<u32>,
    order: u32,
    bits: u32,
}

impl Counts {
    fn new(counts: Vec<u32>) -> Counts {
        let (bits, order) = shortest_code(&counts);
        Counts {
            counts,
            order,
            bits,
        }
    }
}

fn get_policy(input: &mut BitReader, legal: &[Move]) -> Option<Policy> {
    let kind = input.get(2)?;
    if kind == 0 {
        return Some(Policy::Played);
    }
    let order = input.get(3)?;
    let mut counts = Vec::with_capacity(legal.len());
    for &m in legal {
        counts.push((m, input.get_count(order)?));
    }
    counts.retain(|&(_, count)| count > 0);
    match kind {
        1 => Some(Policy::Visits(counts)),
        2 => {
            let square = |level: u32| (level as f32).powi(2);
            let sum: f32 = counts.iter().map(|&(_, level)| square(level)).sum();
            Some(Policy::Probabilities(
                counts
                    .into_iter()
                    .map(|(m, level)| (m, square(level) / sum))
                    .collect(),
            ))
        }
        _ => None,
    }
}
