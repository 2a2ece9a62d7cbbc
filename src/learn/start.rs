//! Finds a run's settings and state: those in its folder, or those of a new run.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml::Table;

use super::config::SettingChange;
use super::history::History;
use super::settings::Preset;
use super::{LearnEvent, LearnReporter, RunConfig, RunFolder};
use crate::net::Shape;
use crate::train::{State, TrainingSetup, schedule};
use crate::util::setting::Settings;

/// The shapes of a network from nothing. The CPU's learns visibly within minutes.
const GPU_SHAPE: &str = "64-rereee";
const CPU_SHAPE: &str = "32-ree";
/// The cores limit that GPU shape's self-play, which leaves the GPU time to train more than the
/// preset `new` asks. A CPU has none to spare, nor has a cluster's one trainer.
const LOCAL_GPU_REUSE: f64 = 5.0;
/// The settings that only a new run takes.
const FIXED: [&str; 4] = ["preset", "seed", "weights", "built-in"];

/// Where the run is to train.
#[derive(Clone, Copy, PartialEq)]
pub enum RunLocation {
    Local,
    Cluster,
}

/// All that a run goes on from.
pub struct Run {
    pub config: RunConfig,
    pub state: State,
    pub history: History,
    /// Whether the state has a larger shape than the stored one.
    pub has_grown: bool,
}

impl Run {
    /// The run in `folder`, or else a new one, with `flags` laid over its settings. Nothing is written.
    pub fn find(
        folder: &Path,
        flags: &Table,
        location: RunLocation,
        report: LearnReporter,
    ) -> Result<Run> {
        let given = RunConfig::default().with(flags)?;
        let mut run = match RunFolder::load(folder)? {
            Some((state, history)) => {
                let stored = match RunFolder::config(folder)? {
                    Some(stored) => stored,
                    None => assumed_config(folder, &state, &history, flags, report)?,
                };
                Run::resume(stored, state, history, flags, report)?
            }
            None => {
                RunFolder::check_unused(folder)?;
                Run::begin(&given, flags, location)?
            }
        };
        if let Some(shape) = run.config.origin.shape {
            run.grow(shape)?;
        }
        run.config.origin.shape = Some(run.state.shape());
        run.config.origin.seed = Some(run.history.seed);
        Ok(run)
    }

    fn begin(given: &RunConfig, flags: &Table, location: RunLocation) -> Result<Run> {
        let seed = given.origin.seed.unwrap_or_else(rand::random);
        let imported = State::from_weights(&given.device, seed)?;
        let is_trained = imported
            .iter()
            .any(|it| schedule::is_trained(&it.network()));
        let preset = given.origin.preset.unwrap_or(match given.origin.teacher {
            Some(_) => Preset::Distil,
            None if is_trained => Preset::Trained,
            None => Preset::New,
        });
        let mut config = RunConfig::of(preset).with(flags)?;
        config.make_paths_absolute()?;
        ensure!(
            preset != Preset::Distil || config.origin.teacher.is_some(),
            "--preset distil needs a --teacher"
        );
        ensure!(
            preset != Preset::Sprint || !is_trained,
            "a sprint would undo a trained network; leave --sprint out"
        );
        if imported.is_some() {
            // A preset's shape is only for a network from nothing.
            config.origin.shape = given.origin.shape;
        }
        let state = match (imported, config.origin.shape) {
            (Some(state), _) => state,
            (None, Some(shape)) => State::new(shape, seed)?,
            (None, None) => {
                let has_gpu = location == RunLocation::Cluster
                    || TrainingSetup::find_devices(&config.device)?[0].is_gpu;
                State::new(suit_device(&mut config, flags, location, has_gpu), seed)?
            }
        };
        let history = History {
            seed,
            is_fine_tuning: is_trained,
            ..History::default()
        };
        Ok(Run {
            config,
            state,
            history,
            has_grown: false,
        })
    }

    fn resume(
        mut stored: RunConfig,
        state: State,
        history: History,
        flags: &Table,
        report: LearnReporter,
    ) -> Result<Run> {
        stored.make_paths_absolute()?;
        let mut config = stored.clone().with(flags)?;
        config.make_paths_absolute()?;
        config.origin.seed.get_or_insert(history.seed);
        config.origin.shape.get_or_insert(state.shape());
        // An edit of these two in the file counts as a flag does.
        stored.origin.seed = Some(history.seed);
        stored.origin.shape = Some(state.shape());

        let changes = config.changes_from(&stored);
        let is_fixed = |flag: &str| {
            FIXED.contains(&flag) || flag.ends_with("-head") && config.origin.teacher.is_none()
        };
        if let Some(change) = changes.iter().find(|change| is_fixed(change.flag)) {
            bail!(
                "--{} cannot change in a run that has begun, where it is {}; leave it out, or choose another folder",
                change.flag,
                change.old
            );
        }
        for change in changes {
            let SettingChange { flag, old, new } = change;
            report(LearnEvent::Note(&format!(
                "--{flag} changes from {old} to {new}"
            )))?;
        }
        Ok(Run {
            config,
            state,
            history,
            has_grown: false,
        })
    }

    /// The network keeps its outputs, and the optimiser starts afresh.
    fn grow(&mut self, shape: Shape) -> Result<()> {
        let old = self.state.shape();
        // The text leaves out the details in which an imported network may differ from a new one.
        if shape.to_string() == old.to_string() {
            return Ok(());
        }
        let untrained = State::new(shape, self.history.seed)?;
        let grown = self.state.ema_network().grown_into(&untrained.network());
        let grown = grown.with_context(|| format!("--shape cannot turn {old} into {shape}"))?;
        self.has_grown = true;
        self.history.earlier_steps += self.state.steps();
        self.state = State::from_network(&grown, self.history.seed)?;
        Ok(())
    }

    /// Makes the folder hold this run.
    pub fn store(&self, folder: &RunFolder) -> Result<()> {
        folder.save(&self.state, &self.history)?;
        RunFolder::replace_config(folder.path(), &self.config)?;
        folder.ensure_best(&self.state)
    }
}

/// The shape of a run that was given neither one nor a network. It also sets the reuse that goes
/// with that shape, unless the `flags` do.
fn suit_device(
    config: &mut RunConfig,
    flags: &Table,
    location: RunLocation,
    has_gpu: bool,
) -> Shape {
    let is_new = config.origin.preset == Some(Preset::New);
    if is_new && has_gpu && location == RunLocation::Local && !flags.contains_key("reuse") {
        config.learning.reuse = LOCAL_GPU_REUSE;
    }
    let shape = if has_gpu { GPU_SHAPE } else { CPU_SHAPE };
    shape.parse().expect("it is a shape")
}

/// The settings of a run that has none stored, as one of version 0.1.0: the flags over a preset.
fn assumed_config(
    folder: &Path,
    state: &State,
    history: &History,
    flags: &Table,
    report: LearnReporter,
) -> Result<RunConfig> {
    let preset = match RunConfig::default().with(flags)?.origin.preset {
        Some(preset) => preset,
        None if RunFolder::history(folder)?.is_some() => bail!(
            "{} has lost its run.toml; put that back, or give the run's --preset and flags again",
            folder.display()
        ),
        None if history.is_fine_tuning => Preset::Trained,
        None => Preset::RulesOnly,
    };
    let mut config = RunConfig::of(preset);
    config.origin.shape = Some(state.shape());
    let name = &config.describe()["preset"];
    let note = format!("the folder has no settings yet; storing these flags over --preset {name}");
    report(LearnEvent::Note(&note))?;
    config.with(flags)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn find(folder: &Path, flags: &str) -> Result<(Run, Vec<String>)> {
        let mut notes = Vec::new();
        let mut report = |event: LearnEvent| {
            if let LearnEvent::Note(note) = event {
                notes.push(note.to_owned());
            }
            Ok(())
        };
        let flags = flags.replace(", ", "\n").parse().unwrap();
        let run = Run::find(folder, &flags, RunLocation::Cluster, &mut report)?;
        Ok((run, notes))
    }

    fn stored(flags: &str) -> tempfile::TempDir {
        let path = tempfile::tempdir().unwrap();
        let (run, _) = find(path.path(), flags).unwrap();
        run.store(&RunFolder::open(path.path()).unwrap()).unwrap();
        path
    }

    fn refusal(folder: &Path, flags: &str) -> String {
        format!("{:#}", find(folder, flags).err().unwrap())
    }

    #[test]
    fn the_defaults_follow_the_network_and_a_flag_wins_over_them() {
        let empty = tempfile::tempdir().unwrap();
        for (flags, preset, shape) in [
            ("reuse=7", Preset::New, "64-rereee-4h"),
            ("reuse=7, built-in='small'", Preset::Trained, "64-rereee-4h"),
            ("reuse=7, teacher='t', shape='8x1'", Preset::Distil, "8x1"),
            ("reuse=7, preset='sprint'", Preset::Sprint, "128x6"),
            (
                "reuse=7, preset='sprint', shape='8x2'",
                Preset::Sprint,
                "8x2",
            ),
            ("reuse=7, preset='rules-only'", Preset::RulesOnly, "64x6"),
        ] {
            let (run, _) = find(empty.path(), flags).unwrap();
            assert_eq!(run.config.origin.preset, Some(preset), "{flags}");
            assert_eq!(run.state.shape().to_string(), shape, "{flags}");
            assert_eq!(run.config.learning.reuse, 7.0);
        }
        assert!(refusal(empty.path(), "preset='distil'").contains("needs a --teacher"));
        let trained_sprint = refusal(empty.path(), "preset='sprint', built-in='small'");
        assert!(trained_sprint.contains("would undo a trained network"));
    }

    #[test]
    fn from_nothing_only_a_local_gpu_raises_the_reuse() {
        use RunLocation::{Cluster, Local};
        for (preset, flags, location, has_gpu, shape, reuse) in [
            (Preset::New, "", Local, true, "64-rereee-4h", 5.0),
            (Preset::New, "reuse=2.5", Local, true, "64-rereee-4h", 2.5),
            (Preset::New, "", Local, false, "32-ree-2h", 2.5),
            (Preset::New, "", Cluster, true, "64-rereee-4h", 2.5),
            (Preset::Distil, "", Local, true, "64-rereee-4h", 14.0),
        ] {
            let flags = flags.parse().unwrap();
            let mut config = RunConfig::of(preset).with(&flags).unwrap();
            let suited = suit_device(&mut config, &flags, location, has_gpu).to_string();
            assert_eq!((&*suited, config.learning.reuse), (shape, reuse));
        }
    }

    #[test]
    fn a_run_keeps_its_settings_and_says_which_a_flag_changes() {
        let first = "shape='8-re', seed=4, reuse=7, openings='book.epd'";
        let path = stored(first);
        for flags in ["", first] {
            let (run, notes) = find(path.path(), flags).unwrap();
            assert_eq!((run.config.learning.reuse, notes), (7.0, vec![]));
        }
        let (run, notes) = find(path.path(), "reuse=2").unwrap();
        assert_eq!(run.config.learning.reuse, 2.0);
        assert_eq!(notes, ["--reuse changes from 7 to 2"]);
        for (flags, cause) in [
            (
                "seed=5",
                "--seed cannot change in a run that has begun, where it is 4",
            ),
            ("weights='other'", "--weights cannot change"),
            ("preset='sprint'", "--preset cannot change"),
            ("shape='8x1'", "only a hybrid network can grow"),
            ("shape='4-re'", "at least 8 channels"),
        ] {
            let refusal = refusal(path.path(), flags);
            assert!(refusal.contains(cause), "{refusal}");
        }
        let (run, _) = find(path.path(), "shape='8-rree'").unwrap();
        assert_eq!(run.state.shape().blocks, 4);
    }

    #[test]
    fn an_edit_of_the_stored_file_counts_and_a_missing_line_takes_the_presets_value() {
        let path = stored("shape='8-re', seed=4, syzygypath='tables', data=['']");
        let (run, _) = find(path.path(), "").unwrap();
        assert!(Path::new(&run.config.describe()["syzygypath"]).is_absolute());
        assert!(run.config.data.is_empty());

        let edit = |text| fs::write(path.path().join("run.toml"), text).unwrap();
        edit("preset = 'new'\nshape = '8-rree'");
        let (run, _) = find(path.path(), "").unwrap();
        assert_eq!(run.config.describe()["visits"], "28");
        assert_eq!(run.state.shape().blocks, 4);
        edit("preset = 'new'\nseed = 5");
        assert!(refusal(path.path(), "").contains("--seed cannot change"));
    }

    #[test]
    fn a_folder_without_stored_settings_goes_on_with_the_flags_given() {
        let path = stored("shape='8x1', seed=4");
        fs::remove_file(path.path().join("run.toml")).unwrap();
        assert!(refusal(path.path(), "").contains("has lost its run.toml"));
        fs::remove_file(path.path().join("history.json")).unwrap();
        let (run, _) = find(path.path(), "shape='8x1', seed=4, weights='gone', reuse=7").unwrap();
        assert_eq!(run.config.origin.preset, Some(Preset::RulesOnly));
        assert_eq!((run.history.seed, run.config.learning.reuse), (4, 7.0));
    }
}
