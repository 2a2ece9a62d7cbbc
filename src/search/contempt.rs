//! Contempt and odds play: how one side searches when its opponent is the weaker.
//!
//! Contempt lowers the value of a draw, and expects the opponent to miss its best reply more often.
//! It leaves the network's values alone. lc0 instead shifts them by the rating gap, which for 250
//! Elo puts a level position at 0.8 and all better ones within 0.15 of a win. Differences between
//! moves then vanish beside the exploration term of PUCT.
//!
//! At odds it is the network's own values that have this fault: without a queen, every move is
//! worth about -0.99. So odds play does shift them, as far as makes the start about even.
//!
//! The constants were chosen by matches. `docs/performance.md` gives the results.

use std::f32::consts::LN_10;

use shakmaty::Color;

use crate::backend::Values;
use crate::util::setting::{Setting, Settings};

/// What a draw costs, and the share of the backup's sharpness that the opponent's moves lose, for
/// each unit of the Q that the rating gap predicts.
const DRAW_COST: f32 = 0.73;
const SHARPNESS_LOSS: f32 = 0.47;
/// Odds play multiplies the advantage in log-odds by the first, and adds the second.
const ODDS_SCALE: f32 = 0.7;
const ODDS_SHIFT: f32 = 3.1;
/// Keeps log-odds finite.
const LEAST_CHANCE: f32 = 1e-5;

/// The default has no effect.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Contempt {
    /// By how much `side` is the stronger.
    pub elo: i32,
    /// Whether `side` gives odds, in which case `elo` does not count.
    odds_play: bool,
    side: Option<Color>,
}

impl Settings for Contempt {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<Contempt>> {
        type S = Setting<Contempt>;
        vec![
            S::number("Contempt", "contempt", -10_000..=10_000, |c| &mut c.elo)
                .reading(|text| if text.is_empty() { "0" } else { text })
                .help("The engine's lead over its opponent in Elo; above 0 it avoids draws, and below 0 it seeks them"),
            S::switch("OddsPlay", "odds-play", |c| &mut c.odds_play)
                .help("Play for a win although a piece or more down, as when giving odds; takes the place of `Contempt`"),
        ]
    }
}

impl Contempt {
    /// In favour of `side`. Settings without an effect are dropped, so that they cost no tree.
    pub fn for_side(self, side: Option<Color>) -> Contempt {
        if side.is_none() || self.elo == 0 && !self.odds_play {
            return Contempt::default();
        }
        let elo = if self.odds_play { 0 } else { self.elo };
        Contempt { elo, side, ..self }
    }

    /// The side that it favours.
    pub(super) fn side(&self) -> Option<Color> {
        self.side
    }

    /// 1 for the favoured side, -1 for its opponent, and 0 if there is none.
    #[inline]
    fn sign(&self, turn: Color) -> f32 {
        self.side
            .map_or(0.0, |side| if side == turn { 1.0 } else { -1.0 })
    }

    /// Wins less losses, as the rating gap predicts them.
    #[inline]
    fn expected_q(&self) -> f32 {
        match self.elo {
            0 => 0.0,
            elo => (elo as f32 * LN_10 / 800.0).tanh(),
        }
    }

    /// What it adds to the value of a draw for `turn`.
    #[inline]
    pub(super) fn draw_score(&self, turn: Color) -> f32 {
        -self.sign(turn) * DRAW_COST * self.expected_q()
    }

    /// What multiplies the sharpness of the backup where `turn` is to move.
    #[inline]
    pub(super) fn sharpness_factor(&self, turn: Color) -> f32 {
        match self.side == Some(!turn) {
            true => 1.0 - SHARPNESS_LOSS * self.expected_q().max(0.0),
            false => 1.0,
        }
    }

    /// The values to search with, given the network's for a position with `turn` to move.
    #[inline]
    pub(super) fn rescale(&self, values: Values, turn: Color) -> Values {
        if !self.odds_play || self.side.is_none() {
            return values;
        }
        let shift = self.sign(turn) * ODDS_SHIFT;
        with_advantage(values, |advantage| ODDS_SCALE * advantage + shift)
    }

    /// Values from the search for `turn`, as the user is to see them: with an `objectivity` of 1 on
    /// the network's scale, and with 0 as the search has weighed them.
    pub fn shown(&self, values: Values, turn: Color, objectivity: f32) -> Values {
        if self.odds_play && self.side.is_some() {
            let shift = self.sign(turn) * ODDS_SHIFT;
            return with_advantage(values, |searched| {
                searched + objectivity * ((searched - shift) / ODDS_SCALE - searched)
            });
        }
        let moved = (1.0 - objectivity) * self.draw_score(turn) * values.d;
        Values {
            q: values.q + moved,
            d: values.d - moved.abs(),
            ..values
        }
    }
}

/// Changes the advantage in the model of BayesElo, where the log-odds of a win and of a loss are
/// the advantage and its opposite, each less a draw margin. The margin stays, so a dead draw stays
/// one. Values keep their order only at equal margins: a lead without any risk has a wide margin,
/// and may fall a little behind a sharper one.
fn with_advantage(Values { q, d, m }: Values, change: impl FnOnce(f32) -> f32) -> Values {
    let [win, loss] = [q, -q].map(|q| {
        let chance = ((1.0 + q - d) / 2.0).clamp(LEAST_CHANCE, 1.0 - LEAST_CHANCE);
        (chance / (1.0 - chance)).ln()
    });
    let advantage = change((win - loss) / 2.0);
    let margin = (-(win + loss) / 2.0).max(0.0);
    let [win, loss] = [advantage, -advantage].map(|it| 1.0 / (1.0 + (margin - it).exp()));
    Values {
        q: win - loss,
        d: (1.0 - win - loss).max(0.0),
        m,
    }
}
