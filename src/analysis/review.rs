//! Judges a game's moves by the winning chances that they lost.

use shakmaty::{ByColor, Color, Position};

use super::Finding;
use crate::chess::{Frame, Game};

/// A move's accuracy halves with each loss of so much expected score.
const HALVING_LOSS: f32 = 0.15;
/// Keeps one blunder from deciding a harmonic mean alone.
const LEAST_ACCURACY: f32 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Inaccuracy,
    Mistake,
    Blunder,
}

impl Mark {
    /// The least loss of expected score that earns each.
    const LOSSES: [(Mark, f32); 3] = [
        (Mark::Blunder, 0.3),
        (Mark::Mistake, 0.2),
        (Mark::Inaccuracy, 0.1),
    ];

    pub fn glyph(self) -> &'static str {
        match self {
            Mark::Inaccuracy => "$6",
            Mark::Mistake => "$2",
            Mark::Blunder => "$4",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// `None` for a null move.
    pub side: Option<Color>,
    /// Of expected score, from 0 to 1.
    pub loss: f32,
    pub mark: Option<Mark>,
}

/// Between a position and the next, for the side that moves.
fn drop_in_chances(findings: &[Finding]) -> f32 {
    findings[0].standing.chances() - findings[1].standing.before().chances()
}

/// Whether the search's own choice was played after `ply`, and yet lost enough for a mark. Whether
/// another move was better must then be searched. `findings` begin at that ply.
pub fn is_refuted(game: &Game, ply: usize, findings: &[Finding]) -> bool {
    let (before, after) = (&game.frames()[ply], &game.frames()[ply + 1]);
    findings[0].best() == after.last_move
        && (Mark::LOSSES.iter()).any(|&(_, least)| drop_in_chances(findings) >= least)
        && before.position.legal_moves().len() > 1
}

/// A verdict for each move.
pub struct Review(pub Vec<Verdict>);

impl Review {
    /// Of the last moves of `game`, as many as `findings` covers.
    pub fn new(game: &Game, findings: &[Finding]) -> Review {
        let verdict = |(frames, findings): (&[Frame], &[Finding])| {
            // If no other move does better, the search has learnt something; the player has not erred.
            let loss = match frames[1].last_move {
                Some(played) if Some(played) != findings[0].best() => drop_in_chances(findings),
                _ => 0.0,
            };
            let mark = Mark::LOSSES.into_iter().find(|&(_, least)| loss >= least);
            Verdict {
                side: frames[1].last_move.map(|_| frames[0].position.turn()),
                loss: loss.max(0.0),
                mark: mark.map(|(mark, _)| mark),
            }
        };
        let frames = &game.frames()[game.frames().len() - findings.len()..];
        let steps = frames.windows(2).zip(findings.windows(2));
        Review(steps.map(verdict).collect())
    }

    /// From 0 to 100, for a side that has moved. The harmonic mean keeps many easy moves from
    /// hiding a bad one.
    pub fn accuracy(&self) -> ByColor<Option<f32>> {
        ByColor::new_with(|side| {
            let moves = self.0.iter().filter(|verdict| verdict.side == Some(side));
            let each = moves.map(|verdict| 100.0 * (-verdict.loss / HALVING_LOSS).exp2());
            let each: Vec<_> = each.map(|accuracy| accuracy.max(LEAST_ACCURACY)).collect();
            let count = each.len() as f32;
            let arithmetic = each.iter().sum::<f32>() / count;
            let harmonic = count / each.iter().map(|accuracy| accuracy.recip()).sum::<f32>();
            (!each.is_empty()).then_some((arithmetic + harmonic) / 2.0)
        })
    }
}
