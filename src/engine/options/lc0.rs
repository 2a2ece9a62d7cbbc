//! lc0's names for our options, and those of its options that mean nothing here.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Options;
use crate::encode::HistoryFill;
use crate::search::Noise;
use crate::util::setting::{Kind, Number, Setting};

type S = Setting<Options>;

#[derive(Clone, Debug)]
pub struct Lc0Options {
    pub(super) ram_limit_megabytes: usize,
    backend_options: String,
    noise: Noise,
    /// Those that mean nothing here and were changed nonetheless.
    pub without_effect: BTreeMap<&'static str, String>,
}

impl Default for Lc0Options {
    fn default() -> Lc0Options {
        Lc0Options {
            ram_limit_megabytes: 0,
            backend_options: String::new(),
            noise: Noise {
                weight: 0.0,
                ..Noise::default()
            },
            without_effect: BTreeMap::new(),
        }
    }
}

impl Lc0Options {
    pub(super) fn noise(&self) -> Option<Noise> {
        (self.noise.weight > 0.0).then_some(self.noise)
    }
}

/// Our option, and lc0's option or flag for it.
#[rustfmt::skip]
const ALIASES: [(&str, &str, &str, &str); 3] = [
    ("Move Overhead", "MoveOverheadMs", "", "lc0's name for `Move Overhead`"),
    ("SyzygyPath", "", "syzygy-paths", "lc0's flag for `SyzygyPath`"),
    ("PolicyTemperature", "", "policy-softmax-temp", "lc0's flag for `PolicyTemperature`"),
];

/// Option, flag, and the default, which needs no warning.
#[rustfmt::skip]
const WITHOUT_EFFECT: &[(&str, &str, &str)] = &[
    ("NNCacheSize", "nncache", "2000000"),
    ("MinibatchSize", "minibatch-size", "0"),
    ("MaxPrefetch", "max-prefetch", "32"),
    ("TaskWorkers", "task-workers", "-1"),
    ("NodesPerSecondLimit", "nps-limit", "0"),
    ("FpuStrategy", "fpu-strategy", "reduction"),
    ("FpuStrategyAtRoot", "fpu-strategy-at-root", "same"),
    ("FpuValueAtRoot", "fpu-value-at-root", "1"),
    ("StickyEndgames", "sticky-endgames", "true"),
    ("TimeManager", "time-manager", "legacy"),
    ("UCI_ShowEPS", "show-eps", "false"),
    ("StrictTiming", "strict-uci-timing", "false"),
    ("CPuctAtRoot", "cpuct-at-root", "1.745"),
    ("CPuctBaseAtRoot", "cpuct-base-at-root", "38739"),
    ("CPuctFactorAtRoot", "cpuct-factor-at-root", "3.894"),
    ("RootHasOwnCpuctParams", "root-has-own-cpuct-params", "false"),
    ("MaxCollisionVisits", "max-collision-visits", "80000"),
    ("MaxCollisionEvents", "max-collision-events", "917"),
    ("OutOfOrderEval", "out-of-order-eval", "true"),
    ("MaxOutOfOrderEvalsFactor", "max-out-of-order-evals-factor", "2.4"),
    ("SyzygyFastPlay", "syzygy-fast-play", "false"),
    ("PerPVCounters", "per-pv-counters", "false"),
    ("MovesLeftConstantFactor", "moves-left-constant-factor", "0"),
    ("MovesLeftScaledFactor", "moves-left-scaled-factor", "1.6521"),
    ("MovesLeftQuadraticFactor", "moves-left-quadratic-factor", "-0.6521"),
    ("MaxConcurrentSearchers", "max-concurrent-searchers", "1"),
    ("WDLMaxS", "wdl-max-s", "1.4"),
    ("WDLBookExitBias", "wdl-book-exit-bias", "0.65"),
    ("MinimumProcessingWork", "minimum-processing-work", "20"),
    ("MinimumPickingWork", "minimum-picking-work", "1"),
    ("MinimumRemainingPickingWork", "minimum-remaining-picking-work", "20"),
    ("MinimumPerTaskProcessing", "minimum-per-task-processing", "8"),
    ("IdlingMinimumWork", "idling-minimum-work", "0"),
    ("ThreadIdlingThreshold", "thread-idling-threshold", "1"),
    ("MaxCollisionVisitsScalingStart", "max-collision-visits-scaling-start", "28"),
    ("MaxCollisionVisitsScalingEnd", "max-collision-visits-scaling-end", "145000"),
    ("MaxCollisionVisitsScalingPower", "max-collision-visits-scaling-power", "1.25"),
    ("SearchSpinBackoff", "search-spin-backoff", "false"),
    ("GarbageCollectionDelay", "garbage-collection-delay", "10"),
    ("SolidTreeThreshold", "solid-tree-threshold", "100"),
    ("MinimumKLDGainPerNode", "minimum-kldgain-per-node", "0"),
    ("KLDGainAverageInterval", "kldgain-average-interval", "100"),
    ("SmartPruningMinimumBatches", "smart-pruning-minimum-batches", "0"),
    ("ConfigFile", "", ""),
    ("", "preload", "false"),
];

const HISTORY_FILLS: &[(&str, HistoryFill)] = &[
    ("no", HistoryFill::No),
    ("fen_only", HistoryFill::FenOnly),
    ("always", HistoryFill::Always),
];

const PACES: RangeInclusive<f64> = 0.0..=100.0;

/// lc0's word for no path to a network.
pub const AUTODISCOVER: &str = "<autodiscover>";

/// Reads lc0's words for a network, a backend or a scale as ours.
pub fn translate(setting: S) -> S {
    match setting.about.name {
        "WeightsFile" => setting.reading(|path| if path == AUTODISCOVER { "" } else { path }),
        "Backend" => setting.reading(backend),
        "ScoreType" => setting.reading(|word| match word {
            "W-L" => "Q",
            "centipawn_with_drawscore" => "centipawn",
            word => word,
        }),
        _ => setting,
    }
}

fn backend(word: &str) -> &str {
    match word.split('-').next() {
        _ if word == "onnx-cpu" => "cpu",
        Some("blas" | "eigen" | "onednn") => "cpu",
        Some("cuda" | "cudnn" | "dx12" | "metal" | "onnx" | "sycl") => "auto",
        Some("multiplexing" | "demux" | "roundrobin") => "auto",
        _ => word,
    }
}

pub fn settings() -> Vec<S> {
    let alias = |(ours, name, flag, help)| {
        let mut all = Options::own_settings().into_iter();
        let setting = all.find(|setting| setting.about.name == ours);
        setting.expect("it is ours").renamed(name, flag).help(help)
    };
    let aliases = ALIASES.into_iter().map(alias);
    let without_effect = WITHOUT_EFFECT.iter().copied().map(without_effect);
    aliases
        .chain(with_effect())
        .chain(without_effect)
        .map(Setting::hidden)
        .collect()
}

#[rustfmt::skip]
fn with_effect() -> Vec<S> {
    vec![
        S::number("RamLimitMb", "ramlimit-mb", 0..=1 << 20, |o| &mut o.lc0.ram_limit_megabytes)
            .help("Stands in for `Hash` unless it is 0"),
        S::new("BackendOptions", "backend-opts", Kind::Text("LIST"), |o| o.lc0.backend_options.clone(), set_backend_options)
            .help("Its `gpu=N`, `policy_head=NAME` and `value_head=NAME` are used; the rest has no effect"),
        S::switch("NodesAsPlayouts", "nodes-as-playouts", |o| &mut o.lczero.nodes_are_playouts)
            .help("lc0's name for `GoNodesPlayouts`"),
        S::new("", "slowmover", f64::kind(&PACES), |o| o.pace().to_string(), set_pace)
            .help("lc0's flag for `SlowMover`, as a factor"),
        S::choice("HistoryFill", "history-fill", HISTORY_FILLS, |o| &mut o.search.eval.history_fill)
            .help("When to repeat the first known position in place of earlier ones"),
        S::choice("", "history-fill-new", HISTORY_FILLS, |o| &mut o.search.eval.history_fill)
            .help("lc0's newer flag for `HistoryFill`"),
        S::number("DirichletNoiseEpsilon", "noise-epsilon", 0.0..=1.0, |o| &mut o.lc0.noise.weight)
            .help("Share of noise in the priors at the root"),
        S::number("DirichletNoiseAlpha", "noise-alpha", 0.001..=1e7, |o| &mut o.lc0.noise.alpha)
            .help("Dirichlet alpha of that noise; a smaller one puts it on fewer moves"),
    ]
}

fn set_pace(options: &mut Options, text: &str) -> Result<(), String> {
    options.pace_percent = ((100.0 * f64::read(text, &PACES)?).round() as u32).max(1);
    Ok(())
}

fn set_backend_options(options: &mut Options, text: &str) -> Result<(), String> {
    let pairs = text
        .split([',', '(', ')'])
        .filter_map(|it| it.split_once('='));
    let values = |key: &str| -> Vec<_> {
        let own = pairs.clone().filter(|(name, _)| name.trim() == key);
        own.map(|(_, value)| value.trim().trim_matches(['"', '\'']))
            .collect()
    };
    let mut changed = options.clone();
    let gpus = values("gpu");
    if !gpus.is_empty() {
        let refusal = "a device's number after `gpu=`";
        changed.set("GPU", &gpus.join(",")).or(Err(refusal))?;
    }
    for (key, name) in [("policy_head", "PolicyHead"), ("value_head", "ValueHead")] {
        for head in values(key) {
            let refusal = || format!("a value of {name} after `{key}=`");
            changed.set(name, head).map_err(|_| refusal())?;
        }
    }
    options.backend = changed.backend;
    options.lc0.backend_options = text.into();
    Ok(())
}

fn without_effect((name, flag, default): (&'static str, &'static str, &'static str)) -> S {
    let key = if name.is_empty() { flag } else { name };
    let kind = match default {
        "true" | "false" => Kind::Switch,
        _ => Kind::Text("VALUE"),
    };
    let get = move |options: &mut Options| {
        let value = options.lc0.without_effect.get(key);
        value.map_or(default, String::as_str).to_string()
    };
    let set = move |options: &mut Options, text: &str| {
        if text == default {
            options.lc0.without_effect.remove(key);
        } else {
            options.lc0.without_effect.insert(key, text.into());
        }
        Ok(())
    };
    Setting::new(name, flag, kind, get, set).help("Accepted, to no effect")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::SearchParams;

    #[test]
    fn backend_options_choose_the_heads() {
        let (mut options, mut expected) = (Options::default(), Options::default());
        let heads = "policy_head=optimistic, value_head=\"q\"";
        options.set("BackendOptions", heads).unwrap();
        expected.set("PolicyHead", "optimistic").unwrap();
        expected.set("ValueHead", "q").unwrap();
        assert!(options.backend.heads == expected.backend.heads);
        assert!(options.backend.heads != Options::default().backend.heads);
        assert!(options.set("BackendOptions", "value_head=none").is_err());
    }

    #[test]
    fn what_is_set_under_lc0s_names_takes_effect() {
        let mut options = Options::default();
        let usual = SearchParams::default().cpuct;
        options.set("WeightsFile", "<autodiscover>").unwrap();
        options.set("HistoryFill", "no").unwrap();
        options.set("CPuct", &usual.to_string()).unwrap();
        assert_eq!(options.backend.weights, None);
        assert_eq!(options.search_params().eval.history_fill, HistoryFill::No);

        let others = SearchParams {
            cpuct: 50.0,
            fpu_reduction: 50.0,
            ..SearchParams::default()
        };
        let params = options.search_params_over(others);
        assert_eq!((params.cpuct, params.fpu_reduction), (usual, 50.0));
    }
}
