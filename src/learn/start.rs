//! Finds a run's settings and state: those in its folder, or those of a new run.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml::Table;

use super::config::Preset;
use super::history::History;
use super::{LearnEvent, Reporter, RunConfig, RunFolder};
use crate::net::Shape;
use crate::train::{State, TrainingSetup, schedule};

/// The shapes of a network from nothing. The CPU's learns visibly within minutes.
const GPU_SHAPE: &str = "64-rereee";
const CPU_SHAPE: &str = "32-ree";
/// The settings that only a new run takes.
const FIXED: [&str; 4] = ["preset", "seed", "weights", "built-in"];

/// Where the run is to train.
#[derive(Clone, Copy, PartialEq)]
pub enum Machine {
    Local,
    Cluster,
}

/// All that a run goes on from.
pub struct Run {
    pub config: RunConfig,
    pub state: State,
    pub history: History,
}

impl Run {
    /// The run in `folder`, or else a new one, with `flags` laid over its settings. Nothing is written.
    pub fn find(folder: &Path, flags: &Table, machine: Machine, report: Reporter) -> Result<Run> {
        let given = RunConfig::default().with(flags)?;
        let mut run = match RunFolder::load(folder)? {
            Some((state, history)) => {
                let stored = RunFolder::config(folder)?;
                Run::resume(stored, state, history, flags, report)?
            }
            None => {
                RunFolder::check_unused(folder)?;
                Run::begin(&given, flags, machine)?
            }
        };
        // A preset's shape is only for a network from nothing.
        if let Some(shape) = given.origin.shape {
            run.grow(shape)?;
        }
        run.config.origin.shape = Some(run.state.shape());
        run.config.origin.seed = Some(run.history.seed);
        Ok(run)
    }

    fn begin(given: &RunConfig, flags: &Table, machine: Machine) -> Result<Run> {
        let seed = given.origin.seed.unwrap_or_else(rand::random);
        let imported = State::from_weights(&given.device, seed)?;
        let is_trained = (imported.as_ref()).is_some_and(|it| schedule::is_trained(&it.network()));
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
        let state = match (imported, config.origin.shape) {
            (Some(state), _) => state,
            (None, Some(shape)) => State::new(shape, seed)?,
            (None, None) => {
                let has_gpu = machine == Machine::Cluster
                    || TrainingSetup::find_devices(&config.device)?[0].is_gpu;
                let shape = if has_gpu { GPU_SHAPE } else { CPU_SHAPE };
                State::new(shape.parse().expect("it is a shape"), seed)?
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
        })
    }

    /// A folder of version 1 has no `stored` settings.
    fn resume(
        stored: Option<RunConfig>,
        state: State,
        history: History,
        flags: &Table,
        report: Reporter,
    ) -> Result<Run> {
        let mut earlier = match stored {
            Some(stored) => stored,
            None => {
                let preset = RunConfig::default().with(flags)?.origin.preset;
                let by_state = match history.is_fine_tuning {
                    true => Preset::Trained,
                    false => Preset::RulesOnly,
                };
                RunConfig::of(preset.unwrap_or(by_state)).with(flags)?
            }
        };
        earlier.origin.seed = Some(history.seed);
        earlier.origin.shape = Some(state.shape());
        earlier.make_paths_absolute()?;
        let mut config = earlier.clone().with(flags)?;
        config.make_paths_absolute()?;

        let changes = config.changes_from(&earlier);
        if let Some(change) = changes.iter().find(|change| FIXED.contains(&change.flag)) {
            bail!(
                "--{} cannot change in a run that has begun, where it is {}; leave it out, or choose another folder",
                change.flag,
                change.old
            );
        }
        for change in changes {
            let (flag, old, new) = (change.flag, change.old, change.new);
            report(LearnEvent::Note(&format!(
                "--{flag} changes from {old} to {new}"
            )))?;
        }
        Ok(Run {
            config,
            state,
            history,
        })
    }

    /// The network keeps its outputs, and the optimiser starts afresh.
    fn grow(&mut self, shape: Shape) -> Result<()> {
        let old = self.state.shape();
        let untrained = State::new(shape, self.history.seed)?;
        if untrained.shape().to_string() == old.to_string() {
            return Ok(());
        }
        let grown = self.state.ema_network().grown_into(&untrained.network());
        let grown = grown.with_context(|| format!("--shape cannot turn {old} into {shape}"))?;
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

#[cfg(test)]
mod tests {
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
        let run = Run::find(folder, &flags, Machine::Cluster, &mut report)?;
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
    fn a_folder_without_stored_settings_goes_on_with_the_flags_given() {
        let path = stored("shape='8x1', seed=4");
        for name in ["run.toml", "history.json"] {
            std::fs::remove_file(path.path().join(name)).unwrap();
        }
        let (run, _) = find(path.path(), "shape='8x1', seed=4, weights='gone', reuse=7").unwrap();
        assert_eq!(run.config.origin.preset, Some(Preset::RulesOnly));
        assert_eq!((run.history.seed, run.config.learning.reuse), (4, 7.0));
    }
}
