//! lc0's names for our options, and those of its options that mean nothing here.

use super::Options;
use crate::encode::HistoryFill;
use crate::setting::{Kind, Setting};

type S = Setting<Options>;

/// Our option, and lc0's option or flag for it.
#[rustfmt::skip]
const ALIASES: [(&str, &str, &str, &str); 3] = [
    ("Move Overhead", "MoveOverheadMs", "", "lc0's name for `Move Overhead`"),
    ("SyzygyPath", "", "syzygy-paths", "lc0's flag for `SyzygyPath`"),
    ("PolicyTemperature", "", "policy-softmax-temp", "lc0's flag for `PolicyTemperature`"),
];

/// Option, flag, and the default, which needs no warning.
const WITHOUT_EFFECT: [(&str, &str, &str); 16] = [
    ("NNCacheSize", "nncache", "2000000"),
    ("MinibatchSize", "minibatch-size", "0"),
    ("MaxPrefetch", "max-prefetch", "32"),
    ("TaskWorkers", "task-workers", "-1"),
    ("NodesPerSecondLimit", "nps-limit", "0"),
    ("FpuStrategy", "fpu-strategy", "reduction"),
    ("FpuStrategyAtRoot", "fpu-strategy-at-root", "same"),
    ("FpuValueAtRoot", "fpu-value-at-root", "1"),
    ("StickyEndgames", "sticky-endgames", "true"),
    ("Contempt", "contempt", "0"),
    ("ContemptMode", "contempt-mode", "play"),
    ("WDLCalibrationElo", "wdl-calibration-elo", "0"),
    ("WDLEvalObjectivity", "wdl-eval-objectivity", "1"),
    ("TimeManager", "time-manager", "legacy"),
    ("ConfigFile", "", ""),
    ("", "preload", "false"),
];

const HISTORY_FILLS: &[(&str, HistoryFill)] = &[
    ("no", HistoryFill::No),
    ("fen_only", HistoryFill::FenOnly),
    ("always", HistoryFill::Always),
];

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
    let without_effect = WITHOUT_EFFECT.into_iter().map(without_effect);
    (aliases.chain(with_effect()).chain(without_effect))
        .map(Setting::hidden)
        .collect()
}

#[rustfmt::skip]
fn with_effect() -> Vec<S> {
    vec![
        S::number("RamLimitMb", "ramlimit-mb", 0..=1 << 20, |o| &mut o.ram_limit_megabytes)
            .help("Stands in for `Hash` unless it is 0"),
        S::new("BackendOptions", "backend-opts", Kind::Text("LIST"), |o| o.backend_options.clone(), set_backend_options)
            .help("Each `gpu=N` in it chooses a device; the rest has no effect"),
        S::choice("HistoryFill", "history-fill", HISTORY_FILLS, |o| &mut o.search.eval.history_fill)
            .help("When to repeat the first known position in place of earlier ones"),
        S::choice("", "history-fill-new", HISTORY_FILLS, |o| &mut o.search.eval.history_fill)
            .help("lc0's newer flag for `HistoryFill`"),
        S::number("DirichletNoiseEpsilon", "noise-epsilon", 0.0..=1.0, |o| &mut o.noise_weight)
            .help("Share of noise in the priors at the root"),
        S::number("DirichletNoiseAlpha", "noise-alpha", 0.001..=1e7, |o| &mut o.noise_alpha)
            .help("The smaller it is, the fewer moves get the noise"),
    ]
}

fn set_backend_options(options: &mut Options, text: &str) -> Result<(), String> {
    let pairs = text.split([',', '(', ')']).map(str::trim);
    let gpus: Vec<_> = pairs.filter_map(|pair| pair.strip_prefix("gpu=")).collect();
    if !gpus.is_empty() {
        let refusal = "a device's number after `gpu=`";
        options.set("GPU", &gpus.join(",")).or(Err(refusal))?;
    }
    options.backend_options = text.into();
    Ok(())
}

fn without_effect((name, flag, default): (&'static str, &'static str, &'static str)) -> S {
    let key = if name.is_empty() { flag } else { name };
    let kind = match default {
        "true" | "false" => Kind::Switch,
        _ => Kind::Text("VALUE"),
    };
    let get = move |options: &mut Options| {
        let value = options.without_effect.get(key);
        value.map_or(default, String::as_str).to_string()
    };
    let set = move |options: &mut Options, text: &str| {
        if text == default {
            options.without_effect.remove(key);
        } else {
            options.without_effect.insert(key, text.into());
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
    fn what_is_set_under_lc0s_names_takes_effect() {
        let mut options = Options::default();
        let usual = SearchParams::default().cpuct;
        options.set("WeightsFile", "<autodiscover>").unwrap();
        options.set("HistoryFill", "no").unwrap();
        options.set("CPuct", &usual.to_string()).unwrap();
        assert_eq!(options.choice.weights, None);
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
