//! Lichess's accuracy, as described at lichess.org/page/accuracy.

/// The bounds of the window over which volatility is measured, in positions.
const WINDOW: (usize, usize) = (2, 8);
/// The bounds of a move's weight, in points of winning chances.
const WEIGHT: (f32, f32) = (0.5, 12.0);

#[derive(Clone, Copy, Debug)]
pub struct MoveAccuracy {
    /// From 0 to 100.
    percent: f32,
    /// How much the winning chances swung around the move.
    weight: f32,
}

impl MoveAccuracy {
    /// `win_percents` are White's in each position of the game. The move follows position `ply`,
    /// and has lost `loss` points.
    pub fn new(win_percents: &[f32], ply: usize, loss: f32) -> MoveAccuracy {
        let size = ((win_percents.len() - 1) / 10).clamp(WINDOW.0, WINDOW.1);
        let window = &win_percents[(ply + 2).saturating_sub(size)..][..size];
        let mean = window.iter().sum::<f32>() / size as f32;
        let variance = window.iter().map(|it| (it - mean).powi(2)).sum::<f32>() / size as f32;
        // Lichess adds a point for the uncertainty of the analysis.
        let percent = 103.1668 * (-0.043_544 * loss).exp() - 3.1669 + 1.0;
        MoveAccuracy {
            percent: percent.clamp(0.0, 100.0),
            weight: variance.sqrt().clamp(WEIGHT.0, WEIGHT.1),
        }
    }
}

/// Midway between the mean weighted by volatility and the harmonic mean, so that many easy moves
/// cannot hide a bad one. `None` without a move.
pub fn accuracy(moves: impl Iterator<Item = MoveAccuracy> + Clone) -> Option<f32> {
    let sum = |term: fn(MoveAccuracy) -> f32| moves.clone().map(term).sum::<f32>();
    let count = sum(|_| 1.0);
    let weighted = sum(|it| it.percent * it.weight) / sum(|it| it.weight);
    let harmonic = count / sum(|it| it.percent.max(1.0).recip());
    (count > 0.0).then_some((weighted + harmonic) / 2.0)
}
