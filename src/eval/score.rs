//! Values as people read them: centipawns and chances.

use crate::backend::Values;

/// Smaller chances are mostly noise, which their logarithm would magnify.
const LEAST_CHANCE: f64 = 0.001;
/// Where a network sees hardly any draws, the least edge would otherwise count for pawns. With this
/// floor, 100 stands there for an expected score of 73%.
const LEAST_DRAW_WIDTH: f64 = 2.0;

/// [`Scale::Pawns`] is `PAWNS_FACTOR` times the log-odds of the expected score to the power of
/// `PAWNS_EXPONENT`. `benches/review.py scale` fits both to Stockfish 15.1's scores.
const PAWNS_FACTOR: f64 = 167.5;
const PAWNS_EXPONENT: f64 = 0.93;
/// The centipawns of a result that is known, where the log-odds are infinite.
const KNOWN_WIN: f64 = 10_000.0;

/// The scales for `score cp`. All but the first are lc0's, under its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    /// Reads as Stockfish's scores do, with the built-in networks.
    #[default]
    Pawns,
    /// A score of 100 means a 50% chance of a win.
    Mu,
    Centipawn,
    Centipawn2019,
    Centipawn2018,
    WinPercentage,
    Q,
}

impl Scale {
    pub const NAMES: &[(&str, Scale)] = &[
        ("pawns", Scale::Pawns),
        ("WDL_mu", Scale::Mu),
        ("centipawn", Scale::Centipawn),
        ("centipawn_2019", Scale::Centipawn2019),
        ("centipawn_2018", Scale::Centipawn2018),
        ("win_percentage", Scale::WinPercentage),
        ("Q", Scale::Q),
    ];

    pub fn score(self, values: Values) -> i32 {
        let q = f64::from(values.q.clamp(-1.0, 1.0));
        let score = match self {
            Scale::Pawns => pawns(q),
            Scale::Mu => mu(q, values.d.into()),
            Scale::Centipawn => 90.0 * (1.563_754_189_7 * q).tan(),
            Scale::Centipawn2019 => 295.0 * q / (1.0 - 0.976_953_126 * q.powi(14)),
            Scale::Centipawn2018 => 290.680_623_072 * (1.548_090_806 * q).tan(),
            Scale::WinPercentage => 5_000.0 * (1.0 + q),
            Scale::Q => 10_000.0 * q,
        };
        score.round() as i32
    }
}

fn pawns(q: f64) -> f64 {
    let log_odds = 2.0 * q.abs().atanh();
    let centipawns = PAWNS_FACTOR * log_odds.powf(PAWNS_EXPONENT);
    centipawns.min(KNOWN_WIN).copysign(q)
}

/// The centre of the logistic curve that has a win's chance above 100 and a loss's below -100.
/// Near certainty a tangent takes over, so that scores reach the thresholds of adjudication.
fn mu(q: f64, draw: f64) -> f64 {
    let odds_against = |q: f64| {
        let chance = ((1.0 + q - draw) / 2.0).clamp(LEAST_CHANCE, 1.0 - LEAST_CHANCE);
        (1.0 / chance - 1.0).ln()
    };
    let (win, loss) = (odds_against(q.abs()), odds_against(-q.abs()));
    let centre = if win > 0.0 {
        (loss - win) / (loss + win).max(LEAST_DRAW_WIDTH)
    } else {
        // Past an even chance, the curve's own width would make a smaller risk lower the score.
        (loss - win).min(LEAST_DRAW_WIDTH - 2.0 * win) / LEAST_DRAW_WIDTH
    };
    let tangent = 45.0 * (1.567_280_716_28 * q.abs()).tan();
    (100.0 * centre).max(tangent).copysign(q)
}

/// The chances of a win, a draw and a loss, which sum to 1,000.
pub fn per_mille(Values { q, d, .. }: Values) -> [i32; 3] {
    let share = |q: f32| (500.0 * (1.0 + q - d)).round().clamp(0.0, 1000.0) as i32;
    let win = share(q);
    let loss = share(-q).min(1000 - win);
    [win, 1000 - win - loss, loss]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::tests::chances;

    #[test]
    fn a_hundred_is_an_even_chance_to_win() {
        for loss in [0.0, 0.01, 0.05, 0.11] {
            assert_eq!(Scale::Mu.score(chances(0.5, loss)), 100);
            assert_eq!(Scale::Mu.score(chances(loss, 0.5)), -100);
        }
        assert_eq!(Scale::Mu.score(chances(0.51, 0.46)), 10);
        assert_eq!(Scale::Mu.score(chances(0.0, 0.0)), 0);
    }

    #[test]
    fn odds_of_a_piece_read_as_stockfish_has_them() {
        // The small network's and Stockfish's scores without White's queen, rook and knight.
        for (win, loss, stockfish) in [
            (0.001, 0.993, -681),
            (0.006, 0.967, -556),
            (0.015, 0.927, -485),
        ] {
            let ratio = Scale::default().score(chances(win, loss)) as f32 / stockfish as f32;
            assert!((0.75..1.25).contains(&ratio), "{ratio} of {stockfish}");
        }
        assert_eq!(Scale::default().score(chances(0.3, 0.3)), 0);
    }

    #[test]
    fn every_scale_rises_with_the_chance_to_win() {
        for &(name, scale) in Scale::NAMES {
            for draw in [0.0, 0.03, 0.4, 0.95] {
                let score = |step| {
                    let win = (1.0 - draw) * step as f32 / 1000.0;
                    scale.score(chances(win, 1.0 - draw - win))
                };
                assert!((0..=1000).map(score).is_sorted(), "{name} at {draw}");
            }
            assert!((10_000..13_000).contains(&scale.score(chances(1.0, 0.0))));
        }
        assert_eq!(Scale::Centipawn.score(chances(0.5, 0.0)), 89);
    }

    #[test]
    fn chances_are_never_negative_and_sum_to_a_thousand() {
        assert_eq!(per_mille(chances(0.841, 0.038)), [841, 121, 38]);
        for step in 0..=2000 {
            let win = step as f32 / 2000.0;
            let all = per_mille(chances(win, 1.0 - win));
            assert!(all.iter().sum::<i32>() == 1000 && all.iter().all(|&share| share >= 0));
        }
    }
}
