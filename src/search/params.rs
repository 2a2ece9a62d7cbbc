//! The search's parameters.

use crate::eval::EvalParams;
use crate::setting::{Setting, Settings};

/// Values run from -1 to 1. The defaults suit play and analysis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SearchParams {
    pub cpuct: f32,
    pub cpuct_base: f32,
    pub cpuct_factor: f32,
    pub fpu_reduction: f32,
    pub virtual_loss: f32,
    pub batch_growth: f32,
    pub root_cpuct: f32,
    pub cpuct_variance: f32,
    pub fpu_variance: f32,
    pub leaf_noise: f32,
    pub backup_sharpness: f32,
    pub own_weight: f32,
    pub move_bias: f32,
    pub pawn_bias: f32,
    pub choice_share: f32,
    pub choice_margin: f32,
    pub moves_left_slope: f32,
    pub moves_left_max: f32,
    pub moves_left_threshold: f32,
    pub draw_score: f32,
    pub transpositions: bool,
    pub twofold_draws: bool,
    pub leaf_mate: u32,
    pub eval: EvalParams,
}

impl Default for SearchParams {
    fn default() -> SearchParams {
        SearchParams {
            cpuct: 1.745,
            cpuct_base: 38739.0,
            cpuct_factor: 3.894,
            fpu_reduction: 0.33,
            virtual_loss: 0.2,
            batch_growth: 0.125,
            root_cpuct: 1.0,
            cpuct_variance: 0.0,
            fpu_variance: 0.0,
            leaf_noise: 0.0,
            backup_sharpness: 0.0,
            own_weight: 1.0,
            move_bias: 0.0,
            pawn_bias: 0.0,
            choice_share: 1.0,
            choice_margin: 2.0,
            moves_left_slope: 0.0027,
            moves_left_max: 0.0345,
            moves_left_threshold: 0.8,
            draw_score: 0.0,
            transpositions: false,
            twofold_draws: true,
            leaf_mate: 1,
            eval: EvalParams::default(),
        }
    }
}

impl SearchParams {
    /// The standard deviation of the values below a typical move.
    pub(super) const USUAL_DEVIATION: f32 = 0.15;

    /// Plain PUCT on plain means.
    #[cfg(test)]
    pub fn textbook() -> SearchParams {
        SearchParams {
            moves_left_slope: 0.0,
            ..SearchParams::default()
        }
    }

    /// The standard deviation of the values below a move, drawn towards the usual one while it
    /// has few `visits`.
    #[inline]
    pub(super) fn deviation(&self, spread: f32, visits: f32) -> f32 {
        ((spread * visits + 2.0 * Self::USUAL_DEVIATION.powi(2)) / (visits + 2.0)).sqrt()
    }

    /// The visits that may be in flight below a move or a root that has `visits` already.
    pub fn allowance(&self, visits: u64) -> u32 {
        2 + (self.batch_growth * visits as f32).min(1e9) as u32
    }

    /// What multiplies a child's prior over its visits, at a node that has `visits`.
    #[inline]
    pub(super) fn exploration(&self, visits: f32) -> f32 {
        let x = visits / self.cpuct_base;
        // Nearly all nodes are small enough for the series.
        let growth = if x < 0.03 { x - 0.5 * x * x } else { x.ln_1p() };
        (self.cpuct + self.cpuct_factor * growth) * (visits - 1.0).max(1.0).sqrt()
    }
}

impl Settings for SearchParams {
    fn settings() -> Vec<Setting<SearchParams>> {
        let number = Setting::<SearchParams>::number::<f32>;
        let mut settings = vec![
            number("CPuct", "cpuct", 0.0..=100.0, |p| &mut p.cpuct)
                .help("Weight of exploration in a small tree"),
            number("CPuctBase", "cpuct-base", 1.0..=1e9, |p| &mut p.cpuct_base)
                .help("Visits at which the weight of exploration starts to grow"),
            number("CPuctFactor", "cpuct-factor", 0.0..=1000.0, |p| {
                &mut p.cpuct_factor
            })
            .help("How fast the weight of exploration grows with the logarithm of the visits"),
            number("FpuValue", "fpu-value", -100.0..=100.0, |p| {
                &mut p.fpu_reduction
            })
            .help("How much worse than its parent an unvisited move is taken to be"),
            number("VirtualLoss", "virtual-loss", 0.0..=2.0, |p| {
                &mut p.virtual_loss
            })
            .help("How much worse than its move's mean a visit in flight is taken to be"),
            number("BatchGrowth", "batch-growth", 0.0..=1.0, |p| {
                &mut p.batch_growth
            })
            .help("Visits in flight as a share of the tree's; more is faster but less selective"),
            number("RootCPuct", "root-cpuct", 0.1..=10.0, |p| &mut p.root_cpuct).help("On trial"),
            number("CPuctVariance", "cpuct-variance", 0.0..=1.0, |p| {
                &mut p.cpuct_variance
            })
            .help("On trial"),
            number("FpuVariance", "fpu-variance", 0.0..=1.0, |p| {
                &mut p.fpu_variance
            })
            .help("On trial"),
            number("LeafNoise", "leaf-noise", 0.0..=1.0, |p| &mut p.leaf_noise).help("On trial"),
            number("BackupSharpness", "backup-sharpness", 0.0..=10.0, |p| {
                &mut p.backup_sharpness
            })
            .help("On trial"),
            number("OwnWeight", "own-weight", 0.01..=10.0, |p| {
                &mut p.own_weight
            })
            .help("On trial"),
            number("MoveBias", "move-bias", 0.0..=1.0, |p| &mut p.move_bias).help("On trial"),
            number("PawnBias", "pawn-bias", 0.0..=1.0, |p| &mut p.pawn_bias).help("On trial"),
            number("ChoiceShare", "choice-share", 0.0..=1.0, |p| {
                &mut p.choice_share
            })
            .help("On trial"),
            number("ChoiceMargin", "choice-margin", 0.0..=20.0, |p| {
                &mut p.choice_margin
            })
            .help("On trial"),
            number("MovesLeftSlope", "moves-left-slope", 0.0..=1.0, |p| {
                &mut p.moves_left_slope
            })
            .help("On trial"),
            number("MovesLeftMaxEffect", "moves-left-max", 0.0..=1.0, |p| {
                &mut p.moves_left_max
            })
            .help("On trial"),
            number(
                "MovesLeftThreshold",
                "moves-left-threshold",
                0.0..=1.0,
                |p| &mut p.moves_left_threshold,
            )
            .help("On trial"),
            number("DrawScore", "draw-score", -1.0..=1.0, |p| &mut p.draw_score).help("On trial"),
            Setting::switch("Transpositions", "transpositions", |p: &mut Self| {
                &mut p.transpositions
            })
            .help("On trial"),
            Setting::switch("TwoFoldDraws", "two-fold-draws", |p: &mut Self| {
                &mut p.twofold_draws
            })
            .help("Count a position that a line repeats as a draw"),
            Setting::number("LeafMate", "leaf-mate", 0..=4, |p: &mut Self| {
                &mut p.leaf_mate
            })
            .help("Look for a mate by up to this many checks before evaluating a position"),
        ];
        let eval = EvalParams::settings().into_iter();
        settings.extend(eval.map(|setting| setting.within(|p: &mut Self| &mut p.eval)));
        settings
    }
}
