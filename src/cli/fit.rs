//! `ouzel fit`: trains a network on stored games.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, value_parser};
use indicatif::HumanCount;

use super::training_notes::{DataNotes, listen_to};
use super::{note, progress, values};
use crate::devices::BackendConfig;
use crate::net::Shape;
use crate::train::fit::{self, Comparison, FitConfig, FitEvent, FitOutcome, LogRow};
use crate::train::player::{PlayerConfig, Speed};
use crate::train::{State, Teacher, TrainingConfig, TrainingSetup, starting_weights};
use crate::util::setting::Flags;
use crate::util::signals;

/// The bar counts thousandths of the run.
const BAR_STEPS: f64 = 1000.0;

#[derive(clap::Args)]
#[command(
    override_usage = "ouzel fit [OPTIONS] --data <PATH>... --out <FILE> <--weights|--built-in|--shape>"
)]
#[command(group(ArgGroup::new("start").args(["weights", "built-in", "shape"]).required(true)))]
#[command(group(ArgGroup::new("length").args(["steps", "minutes"]).multiple(true)))]
#[command(mut_arg("weights", |flag| flag.help("Network to start from")))]
#[command(mut_arg("backend", |flag| flag.help("Where the teacher runs; training always needs an OpenCL device")))]
pub struct Args {
    /// Native games, lczero and lc0 chunks, archives, PGN, or folders of them
    #[arg(long, value_name = "PATH", num_args = 1.., required = true)]
    data: Vec<PathBuf>,
    /// Read each file once, and keep reading new files as they appear in the folders
    #[arg(long, requires = "length")]
    follow: bool,
    /// Games to test on, and never to train on [default: some of --data]
    #[arg(long, value_name = "PATH", num_args = 1..)]
    validation: Vec<PathBuf>,
    /// The network to write; the checkpoint, the log and the chart go beside it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Training steps [default: to suit the data, with early stopping]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Minutes of training; with --steps, whichever ends first
    #[arg(long, value_name = "X", value_parser = values::minutes)]
    minutes: Option<Duration>,
    /// Start from a new network, such as 64-rrerere (hybrid) or 64x6 (lc0's kind)
    #[arg(long)]
    shape: Option<Shape>,
    /// Distil this network: its outputs on the data's positions become the targets
    #[arg(long, value_name = "FILE")]
    teacher: Option<PathBuf>,
    /// The teacher's share in the targets; the rest comes from the data
    #[arg(long, value_name = "X", default_value = "1", requires = "teacher", value_parser = values::share)]
    teacher_share: f32,
    /// Random seed for the order of the samples, and for a new network's weights
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Minutes between checkpoints; 0 saves one after every step
    #[arg(long, value_name = "X", default_value = "0.5", value_parser = values::minutes_or_zero)]
    checkpoint_minutes: Duration,
    #[command(flatten)]
    backend_config: Flags<BackendConfig>,
    #[command(flatten, next_help_heading = "Training")]
    training: Flags<TrainingConfig>,
    #[command(flatten, next_help_heading = "One player")]
    player: ImitationArgs,
}

#[derive(clap::Args)]
struct ImitationArgs {
    /// Learn this player's moves alone, from PGN; repeat it for their other names
    #[arg(long, value_name = "NAME", conflicts_with_all = ["shape", "teacher", "follow"], value_parser = NonEmptyStringValueParser::new())]
    player: Vec<String>,
    /// Only the games in which the player was rated at least this
    #[arg(long, value_name = "N", requires = "player")]
    min_rating: Option<u32>,
    /// Only the games in which the player was rated at most this
    #[arg(long, value_name = "N", requires = "player")]
    max_rating: Option<u32>,
    /// Only the games of these speeds, with commas between
    #[arg(
        long,
        value_name = "SPEED",
        requires = "player",
        value_delimiter = ',',
        ignore_case = true
    )]
    time_control: Vec<Speed>,
}

impl ImitationArgs {
    fn config(self) -> Option<PlayerConfig> {
        (!self.player.is_empty()).then_some(PlayerConfig {
            names: self.player,
            min_rating: self.min_rating,
            max_rating: self.max_rating,
            speeds: self.time_control,
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let imitation = match args.player.config() {
        Some(player) => starting_weights(&args.backend_config)?.map(|weights| (player, weights)),
        None => None,
    };
    let start = match &imitation {
        Some((_, weights)) => State::import(weights, args.seed)?,
        None => State::from_weights_or_new(&args.backend_config, args.shape, args.seed)?,
    };
    let setup = TrainingSetup::new(&args.backend_config, *args.training)?;
    listen_to(&setup);
    let teacher = args.teacher.map(|path| {
        let teacher = Teacher::open(&path, args.backend_config.heads, args.teacher_share, &setup)?;
        let backend = teacher.backend.describe();
        note(format_args!(
            "teaching with {} on {backend}",
            path.display()
        ));
        anyhow::Ok(teacher)
    });
    let teacher = teacher.transpose()?;
    let mut config = FitConfig {
        setup,
        data: args.data,
        follows: args.follow,
        validation: args.validation,
        out: args.out,
        steps: args.steps,
        time: args.minutes,
        teacher,
        imitation: None,
        seed: args.seed,
        checkpoint_interval: args.checkpoint_minutes,
    };
    if let Some((player, weights)) = imitation {
        config.imitate(player, &weights.network)?;
    }
    let bar = progress::percent(BAR_STEPS as u64);
    let mut data = DataNotes::under(&bar);
    let outcome = fit::run(start, &config, &*signals::stop_flag()?, |event| {
        match event {
            FitEvent::Resumed { step } => {
                bar.suspend(|| note(format_args!("resuming after step {step}")))
            }
            FitEvent::Started {
                trainer,
                default_steps,
            } => {
                let batch = config.setup.batch();
                let length = default_steps.map(|steps| format!(", for up to {steps} steps"));
                let length = length.unwrap_or_default();
                bar.suspend(|| {
                    note(format_args!(
                        "training with {trainer}, batch {batch}{length}"
                    ))
                });
                bar.set_message("");
                bar.reset_eta();
            }
            FitEvent::Data(event) => data.show(event),
            FitEvent::Progress(share) => bar.set_position((share * BAR_STEPS) as u64),
            FitEvent::Row(row) => bar.suspend(|| writeln!(io::stdout(), "{}", describe(row)))?,
        }
        Ok(())
    });
    data.finish();
    conclude(outcome?, &config.out)
}

/// A network that is worse than the one it started from is an error.
fn conclude(outcome: FitOutcome, out: &Path) -> Result<()> {
    let mut stdout = io::stdout();
    let out = out.display();
    if !outcome.is_finished {
        note("stopped; the same command resumes the run");
    }
    let Some(Comparison {
        positions,
        before,
        after,
        steps,
    }) = outcome.comparison
    else {
        return Ok(writeln!(stdout, "saved {out}")?);
    };
    writeln!(
        stdout,
        "on {} held-out positions: moves matched {:.1}% before, {:.1}% after step {steps}; \
         loss {:.4} before, {:.4} after",
        HumanCount(positions as u64),
        100.0 * before.matched,
        100.0 * after.matched,
        before.total_loss,
        after.total_loss
    )?;
    ensure!(
        after.total_loss <= before.total_loss,
        "{out} was written, but it is worse on held-out games than the network it started from; \
         give more data or a lower --rate, or leave out --steps and --minutes to keep the best state"
    );
    if steps == 0 {
        note(format_args!(
            "no step improved on the starting network, so {out} is only a copy of it"
        ));
    }
    Ok(writeln!(stdout, "saved {out}")?)
}

/// Each loss has its held-out value in brackets.
fn describe(row: &LogRow) -> String {
    let pair = |training: f32, held_out: Option<f32>| match held_out {
        Some(held_out) => format!("{training:.4} ({held_out:.4})"),
        None => format!("{training:.4}"),
    };
    let matched = row
        .matched
        .map(|share| format!("; {:.1}% matched", 100.0 * share));
    format!(
        "step {}: policy {}, value {}, moves left {}{}; {} samples/s",
        row.step,
        pair(
            row.training.policy,
            row.held_out.map(|losses| losses.policy)
        ),
        pair(row.training.value, row.held_out.map(|losses| losses.value)),
        pair(
            row.training.moves_left,
            row.held_out.map(|losses| losses.moves_left)
        ),
        matched.unwrap_or_default(),
        HumanCount(row.samples_per_second as u64)
    )
}
