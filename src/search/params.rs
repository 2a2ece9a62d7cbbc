//! The search's parameters.

use super::Contempt;
use crate::eval::EvalParams;
use crate::util::setting::{Setting, Settings};

/// Values run from -1 to 1. The defaults suit play and analysis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SearchParams {
    pub cpuct: f32,
    pub cpuct_base: f32,
    pub cpuct_factor: f32,
    pub cpuct_variance: f32,
    pub cpuct_move_variance: f32,
    pub cpuct_fail_low: f32,
    pub cpuct_surprise: f32,
    pub root_exploration: f32,
    pub fpu_reduction: f32,
    pub fpu_fail_high: f32,
    pub history_weight: f32,
    pub virtual_loss: f32,
    pub batch_growth: f32,
    pub backup_sharpness: f32,
    pub backup_precision: f32,
    pub own_value_weight: f32,
    pub pawn_correction: f32,
    pub move_correction: f32,
    pub transpositions: bool,
    pub choice_share: f32,
    pub choice_margin: f32,
    pub choice_prior: f32,
    pub moves_left_slope: f32,
    pub moves_left_max: f32,
    pub moves_left_threshold: f32,
    /// For White.
    pub draw_score: f32,
    pub twofold_draws: bool,
    pub leaf_mate: u32,
    /// Whether to judge the endings against a lone king without the network.
    pub lone_king: bool,
    /// Whether the root gets the exact mate solver and the solved endings.
    pub solvers: bool,
    pub contempt: Contempt,
    pub eval: EvalParams,
}

impl Default for SearchParams {
    fn default() -> SearchParams {
        SearchParams {
            cpuct: 0.95,
            cpuct_variance: 0.8,
            cpuct_move_variance: 0.85,
            cpuct_fail_low: 4.5,
            cpuct_surprise: 1.2,
            root_exploration: 1.5,
            fpu_reduction: 0.21,
            fpu_fail_high: 1.3,
            history_weight: 6.0,
            batch_growth: 0.04,
            backup_sharpness: 2.0,
            backup_precision: 0.38,
            own_value_weight: 0.95,
            pawn_correction: 0.4,
            move_correction: 0.25,
            transpositions: true,
            choice_share: 0.15,
            choice_prior: 0.55,
            leaf_mate: 2,
            lone_king: true,
            solvers: true,
            eval: EvalParams {
                policy_temperature: 1.5,
                ..EvalParams::default()
            },
            ..SearchParams::plain()
        }
    }
}

impl SearchParams {
    /// PUCT on plain means with lc0's constants, which plays the move with the most visits.
    pub fn plain() -> SearchParams {
        SearchParams {
            cpuct: 1.745,
            cpuct_base: 38739.0,
            cpuct_factor: 3.894,
            cpuct_variance: 0.0,
            cpuct_move_variance: 0.0,
            cpuct_fail_low: 0.0,
            cpuct_surprise: 0.0,
            root_exploration: 1.0,
            fpu_reduction: 0.33,
            fpu_fail_high: 0.0,
            history_weight: 0.0,
            virtual_loss: 0.2,
            batch_growth: 0.125,
            backup_sharpness: 0.0,
            backup_precision: 0.0,
            own_value_weight: 1.0,
            pawn_correction: 0.0,
            move_correction: 0.0,
            transpositions: false,
            choice_share: 1.0,
            choice_margin: 3.0,
            choice_prior: 0.0,
            moves_left_slope: 0.0027,
            moves_left_max: 0.0345,
            moves_left_threshold: 0.8,
            draw_score: 0.0,
            twofold_draws: true,
            leaf_mate: 1,
            lone_king: false,
            solvers: false,
            contempt: Contempt::default(),
            eval: EvalParams::default(),
        }
    }

    /// The visits that may be in flight below a move or a root that has `visits` already.
    pub fn max_in_flight(&self, visits: u64) -> u32 {
        2 + (self.batch_growth * visits as f32).min(1e9) as u32
    }

    /// How many minibatches, one after another, make a search of `visits`.
    pub fn minibatches(&self, visits: u32) -> usize {
        let grow = |&done: &u64| Some(done + u64::from(self.max_in_flight(done)));
        let totals = std::iter::successors(Some(1), grow);
        1 + totals.take_while(|&done| done < visits.into()).count()
    }

    /// What multiplies a child's prior over its visits, at a node that has `visits`.
    #[inline]
    pub(super) fn exploration(&self, visits: f32) -> f32 {
        let x = visits / self.cpuct_base;
        // Nearly all nodes are small enough for the series.
        let growth = if x < 0.03 { x - 0.5 * x * x } else { x.ln_1p() };
        (self.cpuct + self.cpuct_factor * growth) * (visits - 1.0).max(1.0).sqrt()
    }

    #[inline]
    pub(super) fn corrects_bias(&self) -> bool {
        self.pawn_correction + self.move_correction > 0.0
    }
}

impl Settings for SearchParams {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<SearchParams>> {
        type S = Setting<SearchParams>;
        let mut settings = vec![
            S::number("CPuct", "cpuct", 0.0..=100.0, |p| &mut p.cpuct)
                .help("Weight of exploration in a small tree"),
            S::number("CPuctBase", "cpuct-base", 1.0..=1e9, |p| &mut p.cpuct_base)
                .help("Visits at which the weight of exploration starts to grow"),
            S::number("CPuctFactor", "cpuct-factor", 0.0..=1000.0, |p| &mut p.cpuct_factor)
                .help("How fast the weight of exploration grows with the logarithm of the visits"),
            S::number("CPuctVariance", "cpuct-variance", 0.0..=1.0, |p| &mut p.cpuct_variance)
                .help("How much exploration grows with the variance of a position's value"),
            S::number("CPuctMoveVariance", "cpuct-move-variance", 0.0..=1.0, |p| &mut p.cpuct_move_variance)
                .help("How much a move's exploration follows the variance of its value, beside its position's"),
            S::number("CPuctFailLow", "cpuct-fail-low", 0.0..=20.0, |p| &mut p.cpuct_fail_low)
                .help("How much exploration grows in a position that fails low: its side does worse there than at the root"),
            S::number("CPuctSurprise", "cpuct-surprise", 0.0..=20.0, |p| &mut p.cpuct_surprise)
                .help("How much exploration grows in a position that has turned out worse than the network said"),
            S::number("RootExploration", "root-exploration", 0.1..=10.0, |p| &mut p.root_exploration)
                .help("Multiplier for the weight of exploration at the root"),
            S::number("FpuValue", "fpu-value", -100.0..=100.0, |p| &mut p.fpu_reduction)
                .help("First-play urgency reduction: how much worse than its parent an unvisited move is taken to be"),
            S::number("FpuFailHigh", "fpu-fail-high", 0.0..=10.0, |p| &mut p.fpu_fail_high)
                .help("How much that reduction grows in a position that fails high, and shrinks in one that fails low"),
            S::number("HistoryWeight", "history-weight", 0.0..=50.0, |p| &mut p.history_weight)
                .help("History heuristic: how much a move's results in nearby positions shift its prior"),
            S::number("VirtualLoss", "virtual-loss", 0.0..=2.0, |p| &mut p.virtual_loss)
                .help("Virtual loss: how far below its move's value a pending visit counts"),
            S::number("BatchGrowth", "batch-growth", 0.0..=1.0, |p| &mut p.batch_growth)
                .help("Visits in flight as a share of the tree's; more is faster but less selective"),
            S::number("BackupSharpness", "backup-sharpness", 0.0..=10.0, |p| &mut p.backup_sharpness)
                .help("How much more a position's better moves count in its value; 0 gives the mean"),
            S::number("BackupPrecision", "backup-precision", 0.0..=1.0, |p| &mut p.backup_precision)
                .help("How much more the moves with a low variance count in a position's value; 1 is inverse-variance weighting"),
            S::number("OwnValueWeight", "own-value-weight", 0.01..=10.0, |p| &mut p.own_value_weight)
                .help("Weight, in visits, of a position's own evaluation in its backed-up value"),
            S::number("PawnCorrection", "pawn-correction", 0.0..=1.0, |p| &mut p.pawn_correction)
                .help("Weight of the pawn-structure correction history"),
            S::number("MoveCorrection", "move-correction", 0.0..=1.0, |p| &mut p.move_correction)
                .help("Weight of the continuation correction history, keyed by the last two moves"),
            S::switch("Transpositions", "transpositions", |p| &mut p.transpositions)
                .help("Use a transposition table: a position takes its value from the move order that has searched it most"),
            S::number("ChoiceShare", "choice-share", 0.0..=1.0, |p| &mut p.choice_share)
                .help("Visits that a move needs to be played, as a share of the most visited move's; 1 always plays that move"),
            S::number("ChoiceMargin", "choice-margin", 0.0..=20.0, |p| &mut p.choice_margin)
                .help("Standard errors in the lower confidence bound by which the move is chosen"),
            S::number("ChoicePrior", "choice-prior", 0.0..=10.0, |p| &mut p.choice_prior)
                .help("Standard errors that each halving of a move's prior adds to that margin"),
            S::number("MovesLeftSlope", "moves-left-slope", 0.0..=1.0, |p| &mut p.moves_left_slope)
                .help("Value of each ply by which the winning side shortens the game, or the losing side prolongs it"),
            S::number("MovesLeftMaxEffect", "moves-left-max-effect", 0.0..=1.0, |p| &mut p.moves_left_max)
                .help("Largest change that the moves-left estimate makes to a move's value"),
            S::number("MovesLeftThreshold", "moves-left-threshold", 0.0..=1.0, |p| &mut p.moves_left_threshold)
                .help("The moves-left estimate counts only where one side's value is above this"),
            S::number("DrawScore", "draw-score", -1.0..=1.0, |p| &mut p.draw_score)
                .help("What a draw is worth to White; Black gets the opposite"),
            S::switch("TwoFoldDraws", "two-fold-draws", |p| &mut p.twofold_draws)
                .help("Count a line as drawn once it repeats one of its own positions"),
            S::number("LeafMate", "leaf-mate", 0..=3, |p| &mut p.leaf_mate)
                .help("Look for a mate by up to this many checks before evaluating a position"),
        ];
        settings.extend(Self::nested(|p| &mut p.eval));
        settings
    }
}
