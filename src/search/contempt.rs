//! Contempt: play for a win against a weaker opponent, by lc0's rescaling of win, draw and loss.
//!
//! An evaluation is read as a logistic distribution of the advantage at the end of the game, with a
//! mean `mu` and a scale `s`: above 1 is a win, and below -1 a loss. The stronger side's advantage
//! drifts upwards, the more so the more play is left, so `mu` gains a term in proportion to `s`
//! squared. That makes sharp positions worth more to it than drawn ones. The constants of the two
//! models of Elo are lc0's (its pull request 1791).

use std::f32::consts::LN_10;

use shakmaty::Color;

use super::Summary;
use crate::backend::Values;
use crate::util::setting::{Setting, Settings};

/// The scale at which a level position is drawn half the time, as networks are taken to expect.
const REFERENCE_SCALE: f32 = 0.910_239_2;
/// A wider distribution is taken for a fault of the network.
const MAX_SCALE: f32 = 1.4;
/// The advantage that a typical opening book leaves, where the rating gap is converted.
const BOOK_EXIT_BIAS: f32 = 0.65;
/// Chances below this are too coarse to fit a distribution to.
const LEAST_CHANCE: f32 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Contempt {
    /// By how much `side` is the stronger.
    pub elo: i32,
    max_elo: u32,
    /// The engine's own rating, from which the draw rate follows; 0 if it is not known.
    pub own_elo: u32,
    /// `None` turns the rating gap off.
    pub side: Option<Color>,
}

impl Default for Contempt {
    fn default() -> Contempt {
        Contempt {
            elo: 0,
            max_elo: 420,
            own_elo: 0,
            side: None,
        }
    }
}

impl Settings for Contempt {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<Contempt>> {
        type S = Setting<Contempt>;
        vec![
            S::number("Contempt", "contempt", -10_000..=10_000, |c| &mut c.elo)
                .reading(|text| if text.is_empty() { "0" } else { text })
                .help("Elo by which the engine takes itself to be stronger, and so plays for a win"),
            S::number("WDLCalibrationElo", "wdl-calibration-elo", 0..=10_000, |c| &mut c.own_elo)
                .help("The engine's own rating, which sets how often it expects a draw; 0 leaves that to the network"),
            S::number("ContemptMaxValue", "contempt-max-value", 0..=10_000, |c| &mut c.max_elo).hidden()
                .help("The largest rating gap that counts"),
        ]
    }
}

/// How a contempt changes evaluations.
#[derive(Clone, Copy)]
pub struct WdlRescale {
    /// What multiplies the scale.
    ratio: f32,
    /// What White's mean gains for each unit of the scale squared.
    drift: f32,
}

impl Contempt {
    /// For an engine that plays `side`. Without an effect the side is left out, so that a tree can be
    /// reused for either.
    pub fn for_side(self, side: Option<Color>) -> Contempt {
        let side = side.filter(|_| self.elo != 0);
        Contempt {
            elo: side.map_or(0, |_| self.elo),
            side,
            ..self
        }
    }

    /// `None` if it changes nothing.
    #[inline]
    pub(super) fn rescale(&self) -> Option<WdlRescale> {
        (self.elo != 0 || self.own_elo != 0).then(|| self.to_rescale())
    }

    fn to_rescale(self) -> WdlRescale {
        let most = self.max_elo as i32;
        let gap = self
            .side
            .map_or(0.0, |_| self.elo.clamp(-most, most) as f32);
        let (scale, advantage) = match self.own_elo {
            0 => {
                let slope = |mu: f32| (0.5 * mu / REFERENCE_SCALE).cosh().powi(-2);
                let slopes = slope(1.0 - BOOK_EXIT_BIAS) + slope(1.0 + BOOK_EXIT_BIAS);
                (
                    REFERENCE_SCALE,
                    REFERENCE_SCALE / slopes * LN_10 / 200.0 * gap,
                )
            }
            own => {
                let [own, other] = [own as f32, own as f32 - gap].map(distribution_at);
                (own.0.hypot(other.0) / 2f32.sqrt(), own.1 - other.1)
            }
        };
        let sign = self.side.map_or(0.0, |side| side.fold_wb(1.0, -1.0));
        WdlRescale {
            ratio: scale / REFERENCE_SCALE,
            drift: sign * advantage / REFERENCE_SCALE.powi(2),
        }
    }

    /// Takes the rating gap out of a summary's values again, by the share `objectivity`.
    pub fn undo(&self, summary: &mut Summary, turn: Color, objectivity: f32) {
        let Some(WdlRescale { ratio, drift }) = self.rescale().filter(|it| it.drift != 0.0) else {
            return;
        };
        let drift = turn.fold_wb(drift, -drift) * objectivity;
        let lines = summary.moves.iter_mut().map(|line| &mut line.values);
        for values in lines.chain([&mut summary.values]) {
            *values = transform(*values, |mu, s| {
                (mu - drift * (s / ratio).min(MAX_SCALE).powi(2), s)
            });
        }
    }
}

/// The scale of a player's games against its equal, and the integral of that over the ratings up
/// to its own, whose differences are differences in the mean.
fn distribution_at(elo: f32) -> (f32, f32) {
    const WIDEST: f32 = 15.0;
    const ELO_SLOPE: f32 = 425.0;
    // Ratings by pairs of games, which the model is fitted in, are compressed at the low end.
    let elo = elo + 125.0 * ((2737.0 - elo) / 250.0).exp().ln_1p();
    let sharpness = (elo / ELO_SLOPE - 6.75).exp();
    let mean = -LN_10 / 200.0 * WIDEST * ELO_SLOPE * (1.0 / (sharpness * WIDEST)).ln_1p();
    (1.0 / (1.0 / WIDEST + sharpness), mean)
}

/// Fits a mean and a scale to `values`, changes them, and gives the new chances.
fn transform(values: Values, change: impl FnOnce(f32, f32) -> (f32, f32)) -> Values {
    let Values { q, d, m } = values;
    let [win, loss] = [q, -q].map(|q| (1.0 + q - d) / 2.0);
    if win.min(loss).min(d) <= LEAST_CHANCE {
        return values;
    }
    let [a, b] = [loss, win].map(|chance| (1.0 / chance - 1.0).ln());
    let (mu, s) = change((a - b) / (a + b), 2.0 / (a + b));
    let [win, loss] = [mu, -mu].map(|mu| 1.0 / (1.0 + ((1.0 - mu) / s).exp()));
    Values {
        q: win - loss,
        d: (1.0 - win - loss).max(0.0),
        m,
    }
}

impl WdlRescale {
    /// For a position with `turn` to move.
    pub fn apply(self, values: Values, turn: Color) -> Values {
        let drift = turn.fold_wb(self.drift, -self.drift);
        transform(values, |mu, s| {
            let s = s.min(MAX_SCALE);
            (mu + drift * s * s, s * self.ratio)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rescaled(elo: i32, own_elo: u32, d: f32, turn: Color) -> Values {
        let contempt = Contempt {
            elo,
            own_elo,
            ..Contempt::default()
        };
        let rescale = contempt.for_side(Some(Color::Black)).to_rescale();
        rescale.apply(Values { q: 0.0, d, m: 0.0 }, turn)
    }

    #[test]
    fn a_rating_gap_gives_about_its_expected_score_and_favours_sharp_positions() {
        let level = rescaled(0, 0, 0.5, Color::Black);
        assert!(level.q.abs() < 1e-6 && (level.d - 0.5).abs() < 1e-6);
        for own_elo in [0, 3000] {
            let [sharp, dull] = [0.5, 0.9].map(|d| rescaled(100, own_elo, d, Color::Black).q);
            // 100 Elo are an expected score of 64%, or a Q of 0.28.
            assert!(
                (0.2..0.36).contains(&sharp) && (0.0..sharp / 3.0).contains(&dull),
                "{sharp} {dull}"
            );
            assert!((rescaled(100, own_elo, 0.5, Color::White).q + sharp).abs() < 1e-6);
        }
        assert_eq!(
            rescaled(420, 0, 0.5, Color::Black),
            rescaled(9000, 0, 0.5, Color::Black)
        );
    }

    #[test]
    fn weaker_players_draw_less_and_extremes_stay_finite() {
        let draws = [1, 1500, 2500, 3500, 10_000].map(|own| rescaled(0, own, 0.5, Color::White).d);
        assert!(
            draws.is_sorted() && draws[1] < 0.2 && draws[3] > 0.7,
            "{draws:?}"
        );
        for (elo, own_elo, d) in [
            (-10_000, 1, 0.5),
            (10_000, 1, 0.001),
            (10_000, 10_000, 0.99),
            (100, 0, 0.0),
            (100, 0, 1.0),
        ] {
            let values = rescaled(elo, own_elo, d, Color::White);
            assert!(values.q.abs() + values.d <= 1.0001, "{values:?}");
        }
    }
}
