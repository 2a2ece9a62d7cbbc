//! Contempt and odds play: how one side searches when its opponent is the weaker.
//!
//! Both rescale the network's chances as lc0 does (its pull request 1791). An evaluation is read as
//! a logistic distribution of the final advantage, with a mean `mu` and a scale `s`. Above 1 is a
//! win, and below -1 a loss. The stronger side's advantage drifts upwards, the more so the more play
//! is left, so `mu` gains a term in proportion to `s` squared. That makes a sharp position worth more
//! to it than a drawish one. The code works on `mu / s` and `1 / s`, which are the *advantage* and
//! the *draw margin* of BayesElo.
//!
//! Contempt departs from lc0 in three ways:
//!
//! - Part of the drift goes by the pieces left. The built-in networks see nearly the same `s` in all
//!   middlegames, while the stronger side's score falls with every exchange.
//! - The values are then moved back towards 0, and a draw gets a cost instead. Near 1, the
//!   differences between moves would vanish beside the exploration term of PUCT.
//! - The backup is sharper.
//!
//! At odds it is the network's own values that are saturated: without a queen, every move is worth
//! about -0.99. So odds play shifts them all alike, as far as makes the start about even.
//!
//! The constants were chosen by matches. `docs/performance.md` gives the results.

use std::collections::BTreeMap;

use shakmaty::{Chess, Color, Position};

use crate::backend::Values;
use crate::util::setting::{Setting, Settings};

/// The advantage that one Elo gives for each unit of `s`, and for each piece. Together they give
/// [`LEVEL_OPENING`] the score that the rating gap predicts.
const DRIFT_BY_SCALE: f32 = 0.002;
const DRIFT_BY_PIECE: f32 = 0.0036 / OPENING_PIECES as f32;
/// A wider distribution drifts no faster. This is lc0's `WDLMaxS`.
const MAX_SCALE: f32 = 1.4;
/// Beyond this lead in Elo, all values would be saturated.
const MAX_LEAD: f32 = 1000.0;

const LEVEL_OPENING: Values = Values {
    q: 0.0,
    d: Contempt::NETWORK_DRAW_RATE,
    m: 0.0,
};
const OPENING_PIECES: u8 = 14;

/// Each is a share of the Q that a level opening has after the drift: the Q that is moved back to
/// 0, the cost of a draw, and what the backup gains in sharpness at our own moves and the opponent's.
const CENTRE: f32 = 0.4;
const DRAW_COST: f32 = 0.7;
const OWN_SHARPENING: f32 = 0.9;
const OPPONENT_SHARPENING: f32 = 0.45;

/// Odds play multiplies the advantage by the first, and adds the second.
const ODDS_SCALE: f32 = 0.7;
const ODDS_SHIFT: f32 = 3.1;
/// Keeps log-odds finite.
const LEAST_CHANCE: f32 = 1e-5;

const ATTENUATION_FLAG: &str = "wdl-contempt-attenuation";
const MODE_FLAG: &str = "contempt-mode";

/// The default has no effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Contempt {
    /// By how much `side` is the stronger.
    pub elo: i32,
    attenuation: f32,
    /// Whether `side` gives odds, in which case `elo` does not count.
    odds_play: bool,
    side: Option<Color>,
    /// The Q of [`LEVEL_OPENING`] for `side`, after the drift.
    level_q: f32,
}

impl Default for Contempt {
    fn default() -> Contempt {
        Contempt {
            elo: 0,
            attenuation: 0.5,
            odds_play: false,
            side: None,
            level_q: 0.0,
        }
    }
}

impl Settings for Contempt {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<Contempt>> {
        type S = Setting<Contempt>;
        vec![
            S::number("Contempt", "contempt", -10_000..=10_000, |c| &mut c.elo)
                .help("The engine's lead over its opponent in Elo; above 0 it plays for a win, and below 0 for a draw"),
            S::switch("OddsPlay", "odds-play", |c| &mut c.odds_play)
                .help("Play for a win although a piece or more down, as when giving odds; takes the place of `Contempt`"),
            S::number("WDLContemptAttenuation", ATTENUATION_FLAG, -10.0..=10.0, |c| &mut c.attenuation).hidden()
                .help("Share of `Contempt` that is applied; 1 gives realistic chances, and less gives better play"),
        ]
    }
}

/// Those of both sides, without kings and pawns.
#[inline(always)]
pub(super) fn pieces(position: &Chess) -> u8 {
    let board = position.board();
    (board.occupied() ^ board.pawns() ^ board.kings()).count() as u8
}

impl Contempt {
    /// How often the built-in networks expect a level opening to be drawn.
    pub const NETWORK_DRAW_RATE: f32 = 0.35;

    /// In favour of `side`. Settings without an effect are dropped, so that they cost no tree.
    pub fn for_side(self, side: Option<Color>) -> Contempt {
        if side.is_some() && self.odds_play {
            Contempt {
                odds_play: true,
                side,
                ..Contempt::default()
            }
        } else if side.is_some() && self.lead() != 0.0 {
            let level_q = drifted(LEVEL_OPENING, self.lead(), OPENING_PIECES).q;
            Contempt {
                side,
                level_q,
                ..self
            }
        } else {
            Contempt::default()
        }
    }

    /// The part of the rating gap that is applied.
    #[inline]
    fn lead(&self) -> f32 {
        (self.elo as f32 * self.attenuation).clamp(-MAX_LEAD, MAX_LEAD)
    }

    /// 1 for the favoured side, -1 for its opponent, and 0 if there is none.
    #[inline]
    fn sign(&self, turn: Color) -> f32 {
        self.side
            .map_or(0.0, |side| if side == turn { 1.0 } else { -1.0 })
    }

    /// What it adds to the value of a draw for `turn`.
    #[inline]
    pub(super) fn draw_score(&self, turn: Color) -> f32 {
        -self.sign(turn) * DRAW_COST * self.level_q
    }

    /// What multiplies the sharpness of the backup where `turn` is to move.
    #[inline]
    pub(super) fn sharpness_factor(&self, turn: Color) -> f32 {
        let sharpening = match self.side == Some(turn) {
            true => OWN_SHARPENING,
            false => OPPONENT_SHARPENING,
        };
        1.0 + sharpening * self.level_q.max(0.0)
    }

    /// The weights of a win and of a loss for `turn` that move values back towards 0. Where a draw
    /// then costs `centre`, they keep their order, and a Q of `centre` is worth 0.
    #[inline]
    fn centring(&self, turn: Color) -> [f32; 2] {
        let centre = self.sign(turn) * CENTRE * self.level_q;
        [1.0 - centre, 1.0 + centre]
    }

    /// The values to search with, given the network's for a position with `turn` to move.
    #[inline]
    pub(super) fn rescale(&self, values: Values, turn: Color, pieces: u8) -> Values {
        if self.side.is_none() {
            return values;
        }
        let sign = self.sign(turn);
        if self.odds_play {
            return with_advantage(values, |it, _| ODDS_SCALE * it + sign * ODDS_SHIFT);
        }
        let values = drifted(values, sign * self.lead(), pieces);
        weighted(values, self.centring(turn))
    }

    /// Values from the search of a `position`, as the user is to see them: with an `objectivity` of 1
    /// on the network's scale, and with 0 as chances against the weaker opponent.
    pub fn shown(&self, values: Values, position: &Chess, objectivity: f32) -> Values {
        // A certain result, such as a proof or a win against a lone king, was never rescaled.
        let is_certain = values.q.abs().max(values.d) > 1.0 - LEAST_CHANCE;
        if self.side.is_none() || is_certain {
            return values;
        }
        let sign = self.sign(position.turn());
        if self.odds_play {
            return with_advantage(values, |searched, _| {
                searched + objectivity * ((searched - sign * ODDS_SHIFT) / ODDS_SCALE - searched)
            });
        }
        let values = weighted(values, self.centring(position.turn()).map(f32::recip));
        drifted(values, -sign * objectivity * self.lead(), pieces(position))
    }

    /// The settings by which a saved tree names it. Without an effect it has none.
    pub(super) fn to_saved(self) -> BTreeMap<String, String> {
        let Some(side) = self.side else {
            return BTreeMap::new();
        };
        let mut settings = self.describe();
        settings.insert(MODE_FLAG.into(), format!("{side}_side_analysis"));
        if self.odds_play {
            settings.remove(ATTENUATION_FLAG);
        }
        settings
    }

    /// The contempt by which a saved tree's values are rescaled. One that is named without an
    /// attenuation has left them on the network's scale, so it is dropped from the `settings`.
    pub(super) fn from_saved(settings: &mut BTreeMap<String, String>) -> Result<Contempt, String> {
        let mut contempt = Contempt::default();
        for setting in Contempt::settings() {
            if let Some(text) = settings.get(setting.about.flag) {
                setting.set(&mut contempt, text)?;
            }
        }
        if !contempt.odds_play && !settings.contains_key(ATTENUATION_FLAG) {
            settings.retain(|flag, _| !["contempt", "odds-play", MODE_FLAG].contains(&&**flag));
        }
        let mode = settings.get(MODE_FLAG);
        Ok(contempt.for_side(mode.map(|it| Color::from_white(it.starts_with("white")))))
    }
}

/// The chances of a side that leads by `elo`. The opposite lead undoes it.
fn drifted(values: Values, elo: f32, pieces: u8) -> Values {
    with_advantage(values, |advantage, margin| {
        let scale = margin.recip().min(MAX_SCALE);
        advantage + elo * (DRIFT_BY_SCALE * scale + DRIFT_BY_PIECE * f32::from(pieces))
    })
}

/// Multiplies the chances of a win and of a loss by `weights`, and makes all three sum to 1 again.
fn weighted(Values { q, d, m }: Values, weights: [f32; 2]) -> Values {
    let win = weights[0] * (1.0 + q - d) / 2.0;
    let loss = weights[1] * (1.0 - q - d) / 2.0;
    let total = win + d + loss;
    Values {
        q: (win - loss) / total,
        d: d / total,
        m,
    }
}

/// Changes the advantage, given it and the draw margin. The log-odds of a win and of a loss are the
/// advantage and its opposite, each less the margin. The margin stays, so a dead draw stays one.
/// Values keep their order only at equal margins: a lead without any risk has a wide margin, and may
/// fall a little behind a sharper one.
fn with_advantage(Values { q, d, m }: Values, change: impl FnOnce(f32, f32) -> f32) -> Values {
    let [win, loss] = [q, -q].map(|q| {
        let chance = ((1.0 + q - d) / 2.0).clamp(LEAST_CHANCE, 1.0 - LEAST_CHANCE);
        (chance / (1.0 - chance)).ln()
    });
    let margin = (-(win + loss) / 2.0).max(f32::MIN_POSITIVE);
    let advantage = change((win - loss) / 2.0, margin);
    let [win, loss] = [advantage, -advantage].map(|it| 1.0 / (1.0 + (margin - it).exp()));
    Values {
        q: win - loss,
        d: (1.0 - win - loss).max(0.0),
        m,
    }
}
