//! A game made ready for sampling: about 70 bytes a position, any of which is quickly replayed.

use shakmaty::{Chess, Move, Position};

use super::Target;
use super::value::{ValueMix, value_targets};
use crate::chess::{Game, mix};
use crate::data::{GameRecord, Label, Termination};

/// A whole position is kept after every this many plies.
const ANCHOR_PLIES: usize = 16;
/// The earlier positions that a network can see, and one more, which tells the en-passant flag of
/// the oldest.
const HISTORY_PLIES: usize = 8;
/// Probabilities are kept as square roots in this many steps, the most that native files have.
const POLICY_STEPS: f32 = 255.0;
/// A freak game of thousands of plies would otherwise swamp the moves-left head.
const MAX_PLIES_LEFT: usize = 500;
/// Surprises are counted within these bounds, so that no position is left out or swamps the rest.
const MIN_SURPRISE: f32 = 0.02;
const MAX_SURPRISE: f32 = 1.5;
/// What the squared change of the value adds to the policy's divergence.
const VALUE_SURPRISE: f32 = 2.0;

/// How much the search's policy and value differ from the network's own.
fn surprise(label: &Label) -> f32 {
    let values = label.best_values.zip(label.network_values);
    let change = values.map_or(0.0, |(searched, own)| searched.q - own.q);
    MIN_SURPRISE + label.surprise.max(0.0) + VALUE_SURPRISE * change * change
}

/// A position to train on.
struct Example {
    ply: u16,
    /// Replaying from this ply gives the same input as replaying the whole game.
    replay_from: u16,
    /// Where its moves begin in [`Episode::policy`].
    policy_start: u32,
    target: Target,
    /// In 255ths of [`MAX_SURPRISE`].
    surprise: u8,
}

pub struct Episode {
    key: u64,
    is_augmented: bool,
    moves: Box<[Move]>,
    anchors: Box<[Chess]>,
    examples: Box<[Example]>,
    /// For each example, a level for each legal move in the order of their generation.
    policy: Box<[u8]>,
}

impl Episode {
    /// `None` if the game has no position with both a policy and a value. Its moves must be legal.
    pub fn new(record: &GameRecord, value_mix: ValueMix) -> Option<Episode> {
        let plies = &record.plies[..record.plies.len().min(u16::MAX.into())];
        let game = Game::from_moves(record.start.clone(), plies.iter().map(|ply| ply.played));
        let frames = game.frames();
        let values = value_targets(record, &game, value_mix);
        let mut examples = Vec::new();
        let mut policy = Vec::new();
        let mut last_repetition = None;
        for (at, ply) in plies.iter().enumerate() {
            if frames[at].repetitions > 0 {
                last_repetition = Some(at);
            }
            let label = ply.label.as_ref().filter(|label| label.full);
            let (Some(label), Some(wdl)) = (label, values[at]) else {
                continue;
            };
            let oldest = at.saturating_sub(HISTORY_PLIES);
            let irreversible = oldest.saturating_sub(frames[oldest].position.halfmoves() as usize);
            let repeats = last_repetition >= Some(irreversible);
            let is_played_out = record.termination == Termination::Rule;
            let plies_left = if is_played_out {
                (record.plies.len() - at).min(MAX_PLIES_LEFT) as f32
            } else {
                -1.0
            };
            examples.push(Example {
                ply: at as u16,
                replay_from: if repeats { irreversible } else { oldest } as u16,
                policy_start: policy.len() as u32,
                target: Target { wdl, plies_left },
                surprise: (255.0 * surprise(label) / MAX_SURPRISE).ceil() as u8,
            });
            let probabilities = label
                .policy
                .probabilities(&frames[at].position.legal_moves(), ply.played);
            policy.extend(
                probabilities
                    .iter()
                    .map(|p| (p.sqrt() * POLICY_STEPS).round() as u8),
            );
        }
        (!examples.is_empty()).then(|| Episode {
            key: frames.iter().fold(0, |key, frame| mix(key, frame.key)),
            is_augmented: true,
            moves: game.moves().collect(),
            anchors: frames
                .iter()
                .step_by(ANCHOR_PLIES)
                .map(|frame| frame.position.clone())
                .collect(),
            examples: examples.into(),
            policy: policy.into(),
        })
    }

    /// Its samples are neither mirrored nor lose their history.
    pub fn without_augmentation(self) -> Episode {
        Episode {
            is_augmented: false,
            ..self
        }
    }

    pub fn is_augmented(&self) -> bool {
        self.is_augmented
    }

    /// A hash of the game's positions, the same for all copies of it.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The positions to train on; at least 1.
    pub fn positions(&self) -> usize {
        self.examples.len()
    }

    /// Makes `game` end in an example's position, with as much history as a network can see.
    pub fn replay(&self, example: usize, game: &mut Game) {
        let example = &self.examples[example];
        let from = usize::from(example.replay_from);
        let mut start = self.anchors[from / ANCHOR_PLIES].clone();
        for &m in &self.moves[from - from % ANCHOR_PLIES..from] {
            start.play_unchecked(m);
        }
        game.restart(start);
        self.moves[from..example.ply.into()]
            .iter()
            .for_each(|&m| game.push(m));
    }

    /// The probability of each of an example's `legal_moves` moves.
    pub fn policy(&self, example: usize, legal_moves: usize) -> impl Iterator<Item = f32> {
        let levels = &self.policy[self.examples[example].policy_start as usize..][..legal_moves];
        let square = |&level: &u8| u32::from(level).pow(2);
        let scale = (levels.iter().map(square).sum::<u32>() as f32).recip();
        levels.iter().map(move |level| square(level) as f32 * scale)
    }

    /// An example's [`surprise`], scaled to be above 0 and at most 1.
    pub fn surprise(&self, example: usize) -> f32 {
        f32::from(self.examples[example].surprise) / 255.0
    }

    pub fn target(&self, example: usize) -> Target {
        self.examples[example].target
    }
}
