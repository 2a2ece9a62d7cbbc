//! `ouzel fit`: trains a network on stored games.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgGroup, value_parser};
use indicatif::{HumanCount, ProgressBar};

use super::{interrupt, note, progress};
use crate::eval::choice::{BackendKind, Choice, Gpus};
use crate::net::{self, Shape};
use crate::setting::{Flags, Number};
use crate::train::fit::{self, Event, Plan, Row};
use crate::train::{Corpus, Setup, State, Teacher, Training};

/// Skipped files and games beyond so many are only counted.
const DAMAGE_SHOWN: u64 = 10;
/// The bar counts thousandths of the run.
const BAR_STEPS: f64 = 1000.0;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("start").args(["weights", "shape"]).required(true)))]
#[command(group(ArgGroup::new("length").args(["steps", "minutes"]).required(true).multiple(true)))]
#[command(mut_arg("weights", |flag| flag.help("Network to start from")))]
#[command(mut_arg("backend", |flag| flag.help("Where the teacher runs; training always needs an OpenCL device")))]
pub struct Args {
    /// Native games, lczero and lc0 chunks, archives, PGN, or folders of them
    #[arg(long, value_name = "PATH", num_args = 1.., required = true)]
    data: Vec<PathBuf>,
    /// Read each file once, and take up those that appear in the folders during the run
    #[arg(long)]
    follow: bool,
    /// The network to write; the checkpoint, the log and the chart go beside it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Training steps
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Minutes of training; with --steps, whichever ends first
    #[arg(long, value_name = "X", value_parser = parse_minutes)]
    minutes: Option<Duration>,
    /// Start from a new network of this shape: a hybrid one such as 64-rrerere, or lc0's such as 64x6
    #[arg(long)]
    shape: Option<Shape>,
    /// Distil this network: its outputs on the data's positions become the targets
    #[arg(long, value_name = "FILE")]
    teacher: Option<PathBuf>,
    /// The teacher's share in the targets; the rest comes from the data
    #[arg(long, value_name = "X", default_value = "1", requires = "teacher", value_parser = parse_share)]
    teacher_share: f32,
    /// Decides the order of the samples, and a new network's weights
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Minutes between checkpoints
    #[arg(long, value_name = "X", default_value = "0.5", value_parser = parse_minutes)]
    checkpoint_minutes: Duration,
    #[command(flatten)]
    choice: Flags<Choice>,
    #[command(flatten)]
    training: Flags<Training>,
}

pub fn parse_minutes(text: &str) -> Result<Duration, String> {
    let minutes = f64::read(text, &(0.001..=1e7)).map_err(|kind| format!("expected {kind}"))?;
    Ok(Duration::from_secs_f64(60.0 * minutes))
}

fn parse_share(text: &str) -> Result<f32, String> {
    f32::read(text, &(0.0..=1.0)).map_err(|kind| format!("expected {kind}"))
}

/// Training takes the best OpenCL device, even one that is no GPU.
pub fn setup(choice: &Choice, training: Training) -> Result<Setup> {
    let any_device = Choice {
        backend: BackendKind::OpenCl,
        ..choice.clone()
    };
    let devices = any_device
        .devices()
        .context("training needs an OpenCL device")?;
    let device = devices[0].clone();
    let evaluates_on_device = match choice.backend {
        BackendKind::Auto => device.is_gpu || choice.gpu != Gpus::Auto,
        kind => kind == BackendKind::OpenCl,
    };
    let fleet = evaluates_on_device.then(|| choice.fleet(devices));
    if let Some(fleet) = &fleet {
        fleet.alarm.listen(|line| note(line));
    }
    Ok(Setup {
        training,
        fleet,
        pinning: choice.pinning(),
        device,
        precision: choice.precision,
        threads: choice.threads_on(false),
    })
}

/// The network of `--weights`, or else a new one.
pub fn starting_state(choice: &Choice, shape: Option<Shape>, seed: u64) -> Result<State> {
    let Some(weights) = choice.read_weights()? else {
        return Ok(State::new(shape.unwrap_or(Shape::new(64, 6)), seed)?);
    };
    State::from_network(&weights.network, seed)
        .with_context(|| format!("cannot train {}", weights.name))
}

/// Tells of the data as it is read.
pub struct DataNotes {
    counter: ProgressBar,
    damaged: u64,
}

impl DataNotes {
    pub fn new() -> DataNotes {
        DataNotes {
            counter: progress::counter("positions read"),
            damaged: 0,
        }
    }

    pub fn reading(&self, positions: u64) {
        self.counter.set_position(positions);
    }

    pub fn damage(&mut self, cause: &str) {
        self.damaged += 1;
        if self.damaged <= DAMAGE_SHOWN {
            self.counter
                .suspend(|| note(format_args!("skipping {cause}")));
        }
    }

    pub fn read(&self, corpus: &Corpus) {
        self.counter.finish_and_clear();
        let more = if corpus.is_streaming {
            " at a time"
        } else {
            ""
        };
        let held_out = match corpus.held_out.positions() {
            0 => "none".to_owned(),
            positions => HumanCount(positions).to_string(),
        };
        note(format_args!(
            "data: {} positions{more}, and {held_out} held out",
            HumanCount(corpus.training.positions())
        ));
    }

    pub fn finish(&self) {
        self.counter.finish_and_clear();
        if self.damaged > 0 {
            note(format_args!(
                "files, games and records skipped: {}; `ouzel data check` lists them",
                self.damaged
            ));
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let start = starting_state(&args.choice, args.shape, args.seed)?;
    let setup = setup(&args.choice, *args.training)?;
    let teacher = args.teacher.map(|path| {
        let network = net::NetFile::read(&path)?.parse_heads(args.choice.heads)?.0;
        let (shape, backend) = (network.shape(), setup.open(network)?);
        note(format_args!(
            "teaching with {} on {}",
            path.display(),
            backend.describe()
        ));
        anyhow::Ok(Teacher {
            shape,
            backend,
            share: args.teacher_share,
        })
    });
    let teacher = teacher.transpose()?;
    let plan = Plan {
        setup,
        data: args.data,
        follows: args.follow,
        out: args.out,
        steps: args.steps,
        time: args.minutes,
        teacher,
        seed: args.seed,
        checkpoint_interval: args.checkpoint_minutes,
    };
    let (mut data, mut bar) = (DataNotes::new(), ProgressBar::hidden());
    let finished = fit::run(start, &plan, &*interrupt::flag()?, |event| {
        match event {
            Event::Resumed { step } => note(format_args!("resuming after step {step}")),
            Event::Started { trainer } => note(format_args!(
                "training with {trainer}, batch {}",
                plan.setup.batch()
            )),
            Event::Reading(positions) => data.reading(positions),
            Event::Damage(cause) => bar.suspend(|| data.damage(cause)),
            Event::Read(corpus) => {
                data.read(corpus);
                bar = progress::bar(BAR_STEPS as u64, "of the run");
            }
            Event::Progress(share) => bar.set_position((share * BAR_STEPS) as u64),
            Event::Row(row) => bar.suspend(|| writeln!(io::stdout(), "{}", describe(row)))?,
        }
        Ok(())
    });
    bar.finish_and_clear();
    data.finish();
    if !finished? {
        note("stopped; the same command resumes the run");
    }
    Ok(writeln!(io::stdout(), "saved {}", plan.out.display())?)
}

/// Each loss has its held-out value in brackets.
fn describe(row: &Row) -> String {
    let pair = |training: f32, held_out: Option<f32>| match held_out {
        Some(held_out) => format!("{training:.4} ({held_out:.4})"),
        None => format!("{training:.4}"),
    };
    format!(
        "step {}: policy {}, value {}, moves left {}; {} samples/s",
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
        HumanCount(row.samples_per_second as u64)
    )
}
