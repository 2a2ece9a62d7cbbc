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
            eval: EvalParams::default(),
        }
    }
}

impl SearchParams {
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
        ];
        let eval = EvalParams::settings().into_iter();
        settings.extend(eval.map(|setting| setting.within(|p: &mut Self| &mut p.eval)));
        settings
    }
}
