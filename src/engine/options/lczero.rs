//! The options and flags that come from lczero.

use super::Options;
use crate::util::setting::Setting;

#[rustfmt::skip]
pub fn settings() -> Vec<Setting<Options>> {
    type S = Setting<Options>;
    vec![
        S::optional("", "visits", 0..=u64::MAX, |o| &mut o.visits).hidden()
            .help("Stands in for `--nodes` if that is not given"),
        S::optional("", "playouts", 0..=u64::MAX, |o| &mut o.playouts).short('p')
            .help("New visits of a `go` that names no limit; lifts the default of `--nodes`"),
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
