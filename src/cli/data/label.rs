//! `ouzel data label`: has another engine play games and score their moves.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::value_parser;
use indicatif::HumanCount;

use crate::cli::{note, progress, values};
use crate::data::{Format, Writer};
use crate::devices::cores;
use crate::teacher::{self, LabelConfig, LabelEvent, LabelRun, LabelStatistics, TeacherProgram};
use crate::util::setting::Flags;
use crate::util::signals;

#[derive(clap::Args)]
pub struct Args {
    /// The teacher: the path of any UCI engine
    #[arg(long, value_name = "PATH")]
    engine: PathBuf,
    /// An argument for the teacher's command line; may be repeated
    #[arg(long, value_name = "WORD", allow_hyphen_values = true)]
    engine_arg: Vec<OsString>,
    /// A UCI option for the teacher; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = option)]
    option: Vec<(String, String)>,
    /// Folder for the games; what it already holds is kept
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Games to play [default: until --minutes or Ctrl-C]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    games: Option<u64>,
    /// Minutes after which to stop
    #[arg(long, value_name = "X", value_parser = values::minutes)]
    minutes: Option<Duration>,
    /// EPD or PGN file to draw openings from
    #[arg(long, value_name = "PATH")]
    openings: Option<PathBuf>,
    /// Random seed for the games [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Teachers to run at once; 0 takes one for each core
    #[arg(long, short, value_name = "N", default_value_t = 0, value_parser = value_parser!(u16).range(..=512))]
    threads: u16,
    /// Seconds without an answer after which a teacher is restarted
    #[arg(long, value_name = "X", default_value = "30", value_parser = values::seconds)]
    timeout: Duration,
    #[command(flatten, next_help_heading = "Games and targets")]
    config: Flags<LabelConfig>,
}

fn option(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !text.contains(char::is_control) => {
            Ok((name.trim().into(), value.trim().into()))
        }
        _ => Err("expected NAME=VALUE on one line"),
    }
}

impl Args {
    fn settings(&self) -> Result<LabelRun> {
        Ok(LabelRun {
            program: TeacherProgram {
                path: self.engine.clone(),
                arguments: self.engine_arg.clone(),
                options: self.option.clone(),
                timeout: self.timeout,
            },
            config: self.config.0.clone(),
            book: crate::selfplay::read_book(self.openings.as_deref(), note)?,
            games: self.games.unwrap_or(u64::MAX),
            time: self.minutes.unwrap_or(Duration::MAX),
            first_game: 0,
            seed: self.seed.unwrap_or_else(rand::random),
            threads: match self.threads {
                0 => cores(),
                threads => threads.into(),
            },
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.settings()?;
    let stop = signals::stop_flag()?;
    let name = settings
        .check_teacher(&stop, |line| note(line))
        .with_context(|| format!("cannot use {} as a teacher", args.engine.display()))?;
    note(format_args!(
        "teacher: {name}; seed: {}; threads: {}",
        settings.seed, settings.threads
    ));
    let provenance = settings.provenance(name, args.openings.as_deref());
    let mut writer = Writer::create(&args.out, Format::Native, provenance)?;
    settings.first_game = writer.next_index();

    let bar = progress::towards(args.games, "games");
    let start = Instant::now();
    let rate = |labels| progress::per_second(labels, start);
    let labelled = teacher::label(&settings, &stop, |event| {
        match event {
            LabelEvent::Game(record) => writer.write(record)?,
            LabelEvent::Restart(cause) => {
                bar.suspend(|| note(format_args!("restarting a teacher: {cause:#}")))
            }
            LabelEvent::Progress(LabelStatistics { games, labels, .. }) => {
                bar.set_position(games);
                bar.set_message(format!(
                    "{} labels, {} a second",
                    HumanCount(labels),
                    rate(labels)
                ));
            }
        }
        Ok(())
    });
    bar.finish_and_clear();
    let saved = writer.finish();
    let LabelStatistics {
        games,
        labels,
        restarts,
    } = labelled?;
    saved?;
    if stop.load(Ordering::Relaxed) {
        note("stopped; the unfinished games were dropped");
    }
    let out = &mut io::stdout();
    writeln!(out, "saved in: {}", args.out.display())?;
    writeln!(out, "games: {games}")?;
    writeln!(out, "training positions: {labels}")?;
    writeln!(out, "restarts: {restarts}")?;
    Ok(writeln!(out, "speed: {} positions/s", rate(labels))?)
}
