//! A run's settings, and their TOML form, whose keys are the flags of `ouzel learn`.

use std::env;
use std::fmt::Write;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use toml::{Table, Value};

use super::{LearnEvent, LearnReporter};
use crate::cluster::MAX_SHARDS;
use crate::devices::BackendConfig;
use crate::net::Shape;
use crate::selfplay::{Recipe, SelfPlayConfig};
use crate::teacher::RelabelConfig;
use crate::train::TrainingConfig;
use crate::util::setting::{Kind, Setting, Settings};

/// A set of defaults. Each is one or more of the files in `presets/`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    New,
    Sprint,
    RulesOnly,
    Trained,
    Distil,
}

impl Preset {
    /// Later files override earlier ones.
    fn files(self) -> &'static [&'static str] {
        const COMMON: &str = include_str!("presets/common.toml");
        const NEW: &str = include_str!("presets/new.toml");
        match self {
            Preset::New => &[COMMON, NEW],
            Preset::Sprint => &[COMMON, NEW, include_str!("presets/sprint.toml")],
            Preset::RulesOnly => &[include_str!("presets/rules-only.toml")],
            Preset::Trained => &[COMMON, include_str!("presets/trained.toml")],
            Preset::Distil => &[COMMON, include_str!("presets/distil.toml")],
        }
    }
}

/// What a run is made from, beside the starting network.
#[derive(Clone, Debug, Default)]
pub struct RunOrigin {
    pub preset: Option<Preset>,
    pub shape: Option<Shape>,
    pub seed: Option<u64>,
    pub teacher: Option<PathBuf>,
}

impl Settings for RunOrigin {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<RunOrigin>> {
        type S = Setting<RunOrigin>;
        const PRESETS: &[(&str, Option<Preset>)] = &[
            ("new", Some(Preset::New)),
            ("sprint", Some(Preset::Sprint)),
            ("rules-only", Some(Preset::RulesOnly)),
            ("trained", Some(Preset::Trained)),
            ("distil", Some(Preset::Distil)),
        ];
        let get_shape = |o: &mut Self| o.shape.map_or(String::new(), |shape| shape.to_string());
        let set_shape = |o: &mut Self, text: &str| {
            let shape = (!text.is_empty()).then(|| text.parse()).transpose();
            o.shape = shape.map_err(|error| format!("a shape: {error}"))?;
            Ok(())
        };
        vec![
            S::new("", "shape", Kind::Text("SHAPE"), get_shape, set_shape)
                .help("Shape of a new network, or a larger one for a hybrid network to grow into"),
            S::path("", "teacher", |o| &mut o.teacher)
                .help("Distil this network: its outputs become the targets"),
            S::choice("", "preset", PRESETS, |o| &mut o.preset)
                .help("Defaults of a new run [default: distil with --teacher, trained for a trained network, else new]"),
            S::optional("", "seed", 0..=u64::MAX, |o| &mut o.seed)
                .help("Decides a new run's first weights and its openings [default: random]"),
        ]
    }
}

/// How self-play, training and gating fit together.
#[derive(Clone, Copy, Debug)]
pub struct LoopConfig {
    pub reuse: f64,
    pub first_visits: Option<u32>,
    pub window_share: f64,
    pub material_share: f32,
    pub data_share: f64,
    pub opening_plies: u32,
    pub variety: f64,
    pub parallel: usize,
    pub gate_games: Option<u64>,
    pub keep_megabytes: Option<u64>,
}

impl Default for LoopConfig {
    fn default() -> LoopConfig {
        LoopConfig {
            reuse: 3.0,
            first_visits: None,
            window_share: 0.5,
            material_share: 0.0,
            data_share: 0.25,
            opening_plies: 6,
            variety: 0.0,
            parallel: 3072,
            gate_games: None,
            keep_megabytes: None,
        }
    }
}

impl Settings for LoopConfig {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<LoopConfig>> {
        type S = Setting<LoopConfig>;
        vec![
            S::number("", "reuse", 0.1..=1000.0, |l| &mut l.reuse)
                .help("Samples trained for each position played"),
            S::optional("", "first-visits", 2..=1_000_000, |l| &mut l.first_visits)
                .help("Visits at the start, rising to --visits"),
            S::number("", "window-share", 0.0..=1.0, |l| &mut l.window_share)
                .help("Size of the replay buffer, as a share of all positions played"),
            S::number("", "material-share", 0.0..=1.0, |l| &mut l.material_share)
                .help("Share of the material in a new network's value targets at first"),
            S::number("", "data-share", 0.0..=0.9, |l| &mut l.data_share)
                .help("Share of each batch that comes from --data"),
            S::number("", "opening-plies", 0..=100, |l| &mut l.opening_plies)
                .help("Without a book, a game opens with up to this many random moves"),
            S::number("", "variety", 0.0..=1.0, |l| &mut l.variety)
                .help("Without a book, the share of games that start from Chess960, material odds or an ending"),
            S::number("", "parallel", 1..=65_535, |l| &mut l.parallel)
                .help("Most games in flight; more fill a GPU better, but each takes longer to reach training"),
            S::optional("", "gate-games", 2..=100_000, |l| &mut l.gate_games)
                .help("Games in a gating match; a generation has 16 times as many self-play games [default: by the speed]"),
            S::optional("", "keep-megabytes", 0..=1_000_000_000, |l| &mut l.keep_megabytes)
                .help("Delete the run's oldest games beyond this size [default: keep all]"),
        ]
    }
}

/// What applies only with `--slurm`.
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub shards: u64,
    pub games: Option<u64>,
    pub sbatch_args: Vec<String>,
    pub trainer_sbatch_args: Vec<String>,
}

impl Default for ClusterConfig {
    fn default() -> ClusterConfig {
        ClusterConfig {
            // Two GPUs of self-play are what one trainer keeps up with.
            shards: 2,
            games: None,
            sbatch_args: Vec::new(),
            trainer_sbatch_args: Vec::new(),
        }
    }
}

impl Settings for ClusterConfig {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<ClusterConfig>> {
        type S = Setting<ClusterConfig>;
        vec![
            S::number("", "shards", 1..=MAX_SHARDS, |c| &mut c.shards)
                .help("With --slurm, the tasks that play a generation"),
            S::optional("", "games", 1..=1 << 40, |c| &mut c.games)
                .help("With --slurm, the games in a generation [default: 1,000 a shard, growing to 50,000]"),
        ]
    }
}

/// All the settings of a run. `Default` is what the presets are laid over.
#[derive(Clone, Debug, Default)]
pub struct RunConfig {
    pub origin: RunOrigin,
    /// Stored games that are trained on as well.
    pub data: Vec<String>,
    pub device: BackendConfig,
    pub learning: LoopConfig,
    pub relabelling: RelabelConfig,
    pub training: TrainingConfig,
    pub self_play: Recipe,
    pub cluster: ClusterConfig,
}

impl Settings for RunConfig {
    fn settings() -> Vec<Setting<RunConfig>> {
        Self::nested(|config| &mut config.origin)
            .chain(Self::nested(|config| &mut config.device))
            .chain(Self::nested(|config| &mut config.learning))
            .chain(Self::nested(|config| &mut config.relabelling))
            .chain(Self::nested(|config| &mut config.training))
            .chain(Self::nested(|config| &mut config.self_play))
            .chain(Self::nested(|config| &mut config.cluster))
            .filter(|setting| !setting.about.flag.is_empty())
            .collect()
    }
}

impl RunConfig {
    /// The defaults of a preset.
    pub fn of(preset: Preset) -> RunConfig {
        let mut config = RunConfig::default();
        config.origin.preset = Some(preset);
        for file in preset.files() {
            let table = file.parse().expect("a preset is TOML");
            config.apply(&table).expect("a preset is valid");
        }
        config
    }

    /// The defaults that `--help` shows.
    pub fn from_nothing() -> RunConfig {
        RunConfig::of(Preset::New)
    }

    /// A setting that the text lacks has the value of the text's preset.
    pub fn from_toml(text: &str) -> Result<RunConfig> {
        let table = text.parse()?;
        let named = RunConfig::default().with(&table)?;
        RunConfig::of(named.preset()).with(&table)
    }

    fn preset(&self) -> Preset {
        self.origin.preset.unwrap_or(Preset::New)
    }

    /// These settings, with the table's in place of their own.
    pub fn with(mut self, table: &Table) -> Result<RunConfig> {
        self.apply(table).map(|()| self)
    }

    /// The settings that take several values, each under its key.
    fn lists(&mut self) -> [(&'static str, &mut Vec<String>); 3] {
        [
            ("data", &mut self.data),
            ("sbatch-arg", &mut self.cluster.sbatch_args),
            ("trainer-sbatch-arg", &mut self.cluster.trainer_sbatch_args),
        ]
    }

    fn apply(&mut self, table: &Table) -> Result<()> {
        let settings = RunConfig::settings();
        for (key, value) in table {
            if let Some((_, list)) = self.lists().into_iter().find(|(name, _)| name == key) {
                let texts = value.clone().try_into().ok();
                *list = texts.with_context(|| format!("{key} must be a list of strings"))?;
                list.retain(|text| !text.is_empty());
                continue;
            }
            let Some(setting) = settings.iter().find(|setting| setting.about.flag == key) else {
                bail!("there is no setting {key:?}");
            };
            let text = value.as_str().map_or(value.to_string(), String::from);
            let set = setting.set(self, &text);
            set.map_err(|reason| anyhow!("invalid value {value} for {key}: {reason}"))?;
        }
        Ok(())
    }

    /// Checks the settings of self-play, and reads its book.
    pub(super) fn load_self_play(&self, report: LearnReporter) -> Result<SelfPlayConfig> {
        let mut notes = Vec::new();
        let loaded = self.self_play.to_config(|note| notes.push(note));
        notes
            .iter()
            .try_for_each(|note| report(LearnEvent::Note(note)))?;
        loaded
    }

    /// Lets the run go on from any working folder.
    pub fn make_paths_absolute(&mut self) -> Result<()> {
        let absolute = |text: &str| -> Result<String> {
            let path = path::absolute(text).with_context(|| format!("cannot find {text:?}"))?;
            let text = path.to_str().map(String::from);
            text.with_context(|| format!("{} is not valid Unicode", path.display()))
        };
        for setting in RunConfig::settings() {
            let text = setting.value(self);
            // A bare name of an engine is looked up in the PATH.
            let is_command = setting.about.flag == "engine" && !text.contains(path::is_separator);
            let text = match setting.about.kind {
                _ if text.is_empty() || is_command => continue,
                Kind::Path => absolute(&text)?,
                Kind::Paths => {
                    let paths = env::split_paths(&text).filter(|it| !it.as_os_str().is_empty());
                    let paths: Vec<_> = paths.map(path::absolute).collect::<Result<_, _>>()?;
                    env::join_paths(paths)?.display().to_string()
                }
                _ => continue,
            };
            setting.set(self, &text).map_err(anyhow::Error::msg)?;
        }
        for path in &mut self.data {
            *path = absolute(path)?;
        }
        Ok(())
    }

    /// Each setting's key, its value unless it has none, and what it means.
    fn entries(&self) -> Vec<(&'static str, Option<Value>, &'static str)> {
        let mut entries = Vec::new();
        for setting in RunConfig::settings() {
            let text = setting.value(self);
            let value = match setting.about.kind {
                _ if text.is_empty() => None,
                // A seed may be too large for a TOML integer.
                Kind::Switch | Kind::Integer { .. } | Kind::Real { .. } => {
                    Some(text.parse().unwrap_or(Value::String(text)))
                }
                _ => Some(Value::String(text)),
            };
            entries.push((setting.about.flag, value, setting.about.help));
        }
        for (key, list) in self.clone().lists() {
            let value = (!list.is_empty()).then(|| list.clone().into());
            entries.push((key, value, "One entry for each use of the flag"));
        }
        entries
    }

    pub fn to_toml(&self) -> String {
        let mut text =
            "# The settings of this run. Each is also a flag of `ouzel learn`.\n".to_owned();
        let defaults = RunConfig::of(self.preset()).entries();
        for ((key, value, help), (_, default, _)) in self.entries().into_iter().zip(defaults) {
            // The empty text clears what the preset sets.
            if let Some(value) = value.or(default.map(|_| "".into())) {
                write!(text, "\n# {help}\n{key} = {value}\n").expect("it writes to a string");
            }
        }
        text
    }

    /// The settings in which `self` differs from `earlier`.
    pub fn changes_from(&self, earlier: &RunConfig) -> Vec<SettingChange> {
        let show = |value: Option<Value>| value.map_or("none".into(), |value| value.to_string());
        let pairs = earlier.entries().into_iter().zip(self.entries());
        let differing = pairs.filter(|(old, new)| old.1 != new.1);
        let change = |((flag, old, _), (_, new, _))| SettingChange {
            flag,
            old: show(old),
            new: show(new),
        };
        differing.map(change).collect()
    }
}

/// A setting that a flag has changed.
#[derive(Debug, PartialEq)]
pub struct SettingChange {
    pub flag: &'static str,
    pub old: String,
    pub new: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRESETS: [Preset; 5] = [
        Preset::New,
        Preset::Sprint,
        Preset::RulesOnly,
        Preset::Trained,
        Preset::Distil,
    ];

    #[test]
    fn every_preset_and_any_text_come_back_from_the_file() {
        let flags = toml::toml! {
            seed = "18446744073709551615"
            openings = "C:\\a \"book\"\n# not = 'a key'"
            sbatch-arg = ["--gpus=1", "--comment=a, b"]
            gumbel-scale = ""
        };
        for preset in PRESETS {
            let config = RunConfig::of(preset).with(&flags).unwrap();
            let read = RunConfig::from_toml(&config.to_toml()).unwrap();
            assert_eq!(read.changes_from(&config), []);
            assert_eq!(read.origin.seed, Some(u64::MAX));
            assert_eq!(read.cluster.sbatch_args[1], "--comment=a, b");
            assert!(!read.describe().contains_key("gumbel-scale"));
        }
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        for (text, cause) in [
            ("vists = 3", "no setting \"vists\""),
            ("visits = 0", "invalid value 0 for visits: expected a whole"),
            ("data = 'games'", "data must be a list"),
            ("visits 3", "line 1"),
        ] {
            let error = RunConfig::from_toml(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
