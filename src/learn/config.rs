//! A run's settings, and their TOML form, whose keys are the flags of `ouzel learn`.

use std::env;
use std::fmt::Write;
use std::path;

use anyhow::{Context, Result, anyhow, bail};
use toml::{Table, Value};

use super::settings::{ClusterConfig, LoopConfig, Preset, RunOrigin};
use super::{LearnEvent, LearnReporter};
use crate::devices::BackendConfig;
use crate::selfplay::{Recipe, SelfPlayConfig};
use crate::teacher::RelabelConfig;
use crate::train::TrainingConfig;
use crate::util::setting::{Kind, Setting, Settings};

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
