//! The options and flags that come from lczero.

use crate::search::{SearchParams, Temperature};
use crate::util::setting::{Setting, Settings};

#[derive(Clone, Debug)]
pub struct LczeroOptions {
    pub(super) visits: Option<u64>,
    pub(super) playouts: Option<u64>,
    pub nodes_are_playouts: bool,
    pub(super) noise: bool,
    pub randomize: bool,
    temperature_decay: u32,
    resign_percent: i32,
    pub seed: u64,
    /// The search's constants. They are kept apart from ours so that a GUI which sends every option,
    /// in any order, cannot undo one with the default of our own option for it.
    puct: Option<f32>,
    fpu_reduction: Option<f32>,
    softmax_temperature: Option<f32>,
    syzygy_draw: bool,
    fpu_dynamic_eval: bool,
}

impl Default for LczeroOptions {
    fn default() -> LczeroOptions {
        LczeroOptions {
            visits: None,
            playouts: None,
            nodes_are_playouts: false,
            noise: false,
            randomize: false,
            temperature_decay: 0,
            resign_percent: -1,
            seed: 0,
            puct: None,
            fpu_reduction: None,
            softmax_temperature: None,
            syzygy_draw: true,
            fpu_dynamic_eval: true,
        }
    }
}

impl LczeroOptions {
    const FIRST_PLY_TO_RESIGN: u32 = 21;

    /// lczero's values span 0 to 1, and ours -1 to 1.
    pub(super) fn override_constants(&self, mut params: SearchParams) -> SearchParams {
        if let Some(puct) = self.puct {
            params.cpuct = 2.0 * puct;
            params.cpuct_factor = 0.0;
        }
        if let Some(reduction) = self.fpu_reduction {
            params.fpu_reduction = 2.0 * reduction;
        }
        if let Some(temperature) = self.softmax_temperature {
            params.eval.policy_temperature = temperature;
        }
        params
    }

    pub fn temperature(&self) -> Temperature {
        match self.temperature_decay {
            0 => Temperature::Constant(if self.randomize { 1.0 } else { 0.0 }),
            decay => Temperature::Logarithmic { decay },
        }
    }

    /// The win rate, from 0 to 1, below which to resign, and the first ply at which to do so.
    pub fn resignation(&self) -> Option<(f32, u32)> {
        let rate = self.resign_percent as f32 / 100.0;
        (rate > 0.0).then_some((rate, Self::FIRST_PLY_TO_RESIGN))
    }

    pub fn resigns(&self, q: f32, ply: u32) -> bool {
        let applies = |(rate, first_ply)| (q + 1.0) / 2.0 < rate && ply >= first_ply;
        self.resignation().is_some_and(applies)
    }
}

impl Settings for LczeroOptions {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<LczeroOptions>> {
        type S = Setting<LczeroOptions>;
        vec![
            S::optional("", "visits", 0..=u64::MAX, |o| &mut o.visits).hidden()
                .help("Stands in for `--nodes` if that is not given"),
            S::optional("", "playouts", 0..=u64::MAX, |o| &mut o.playouts).short('p')
                .help("New visits for a plain `go`, in place of the default of `--nodes`"),
            S::switch("GoNodesPlayouts", "", |o| &mut o.nodes_are_playouts)
                .help("`go nodes` counts new visits only"),
            S::switch("", "noise", |o| &mut o.noise).short('n')
                .help("Add Dirichlet noise to the priors at the root"),
            S::switch("", "randomize", |o| &mut o.randomize).short('m')
                .help("Choose moves in proportion to their visits"),
            S::number("", "tempdecay", 0..=i32::MAX as u32, |o| &mut o.temperature_decay).short('d')
                .help("Choose moves at random, with a temperature that falls at this rate; 0 is off"),
            S::number("", "resignpct", -1..=100, |o| &mut o.resign_percent).short('r')
                .help("Resign after ply 20 below this win rate, in percent; -1 is never"),
            S::number("", "seed", 0..=u64::MAX, |o| &mut o.seed).short('s')
                .help("Seed for noise and random choice, which implies one thread; 0 is random"),
            S::optional("Puct", "puct", 0.0..=50.0, |o| &mut o.puct)
                .help("A constant exploration factor on lczero's scale, half of ours"),
            S::optional("FPU Reduction", "fpu_reduction", -50.0..=50.0, |o| &mut o.fpu_reduction)
                .help("First-play reduction on lczero's scale, half of ours"),
            S::optional("Softmax Temp", "softmax_temp", 0.1..=10.0, |o| &mut o.softmax_temperature)
                .hidden().help("lczero's name for the policy temperature"),
            S::switch("SyzygyDraw", "", |o| &mut o.syzygy_draw).hidden()
                .help("Accepted, to no effect"),
            S::switch("FPU Dynamic Eval", "", |o| &mut o.fpu_dynamic_eval).hidden()
                .help("Accepted, to no effect: first play always starts from the parent's mean"),
        ]
    }
}
