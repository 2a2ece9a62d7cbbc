//! `ouzel learn`: plays, trains, tests and promotes.

mod slurm;
mod sprint;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar};

use super::fit::{DataNotes, parse_minutes, setup, starting_state};
use super::selfplay::Recipe;
use super::{interrupt, note, progress};
use crate::eval::choice::Choice;
use crate::learn::{self, Event, Generation, Learning, Plan};
use crate::net::Shape;
use crate::setting::Flags;
use crate::train::Training;

/// The log's heading, which [`describe`] fills.
const HEADING: &str = "gen  minutes     games  positions  pos/s visits plies draws    steps  policy  value            match      gain    Elo";

#[derive(clap::Args)]
#[command(mut_arg("weights", |flag| flag.help("Network for a new run to start from; without one, it starts from nothing")))]
#[command(mut_arg("backend", |flag| flag.help("Where games are played; training always needs an OpenCL device")))]
#[command(mut_arg("visits", |flag| flag.default_value("48")))]
#[command(mut_arg("root", |flag| flag.default_value("gumbel")))]
#[command(mut_arg("candidates", |flag| flag.default_value("12")))]
#[command(mut_arg("resign-below", |flag| flag.default_value("0.04")))]
#[command(mut_arg("played-out-share", |flag| flag.default_value("0.25")))]
#[command(mut_arg("max-plies", |flag| flag.default_value("256")))]
#[command(mut_args(sprint::with_default))]
pub struct Args {
    /// The run's folder; a run that it already holds is resumed
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Minutes to learn for, with the rate falling to zero [default: until Ctrl-C]
    #[arg(long, value_name = "X", value_parser = parse_minutes)]
    minutes: Option<Duration>,
    /// Stop once the run has this many generations
    #[arg(long, value_name = "N")]
    generations: Option<u32>,
    /// Channels and blocks of a run from nothing [default: 64x6]
    #[arg(long, conflicts_with = "weights")]
    shape: Option<Shape>,
    #[arg(long, conflicts_with = "weights", help = sprint::SUMMARY, long_help = sprint::help())]
    sprint: bool,
    /// Stored games to train on as well, of any kind that `fit` reads
    #[arg(long, value_name = "PATH", num_args = 1..)]
    data: Vec<PathBuf>,
    /// Decides a new run's first weights and its openings [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    choice: Flags<Choice>,
    #[command(flatten)]
    learning: Flags<Learning>,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: slurm::ClusterArgs,
    #[command(flatten, next_help_heading = "Training")]
    training: Flags<Training>,
    #[command(flatten, next_help_heading = "Self-play")]
    recipe: Flags<Recipe>,
}

pub fn run(args: Args) -> Result<()> {
    match (args.cluster.as_player, args.cluster.as_trainer) {
        (Some(shard), _) => return slurm::play(&args, shard),
        (None, None) if args.cluster.common.slurm => slurm::submit(&args)?,
        _ => learn_here(&args)?,
    }
    let advice = learn::Folder::advice(&args.folder)?;
    Ok(writeln!(
        io::stdout(),
        "saved in {}; {advice}",
        args.folder.display()
    )?)
}

/// The whole loop, or on a cluster the trainer's part of it.
fn learn_here(args: &Args) -> Result<()> {
    let plan = Plan {
        setup: match args.cluster.as_trainer {
            Some(_) => slurm::setup(args)?,
            None => setup(&args.choice, *args.training)?,
        },
        folder: args.folder.clone(),
        learning: *args.learning,
        play: args.recipe.to_settings()?,
        play_flags: args.recipe.in_effect(),
        data: args.data.clone(),
        time: args.minutes,
        generations: args.generations,
        seed: args.seed.unwrap_or_else(rand::random),
    };
    let start = || starting_state(&args.choice, args.shape, plan.seed);
    let (mut data, mut counter) = (DataNotes::new(), ProgressBar::hidden());
    let stop = interrupt::flag()?;
    let report = |event: Event| {
        match event {
            Event::Resumed {
                generation,
                positions,
            } => note(format_args!(
                "resuming the folder's network after generation {generation}, with {} positions in the window",
                HumanCount(positions)
            )),
            Event::Started { trainer, player } => {
                note(format_args!(
                    "training with {trainer}, batch {}; playing on {player}",
                    plan.setup.batch()
                ));
                writeln!(io::stdout(), "{HEADING}")?;
                counter = progress::counter("games");
            }
            Event::Reading(positions) => data.reading(positions),
            Event::Damage(cause) => counter.suspend(|| data.damage(cause)),
            Event::Read(corpus) => data.read(corpus),
            Event::Progress { games, steps } => {
                counter.set_position(games);
                counter.set_message(format!("{} steps", HumanCount(steps)));
            }
            Event::Generation(generation) => {
                counter.suspend(|| writeln!(io::stdout(), "{}", describe(generation)))?
            }
        }
        Ok(())
    };
    let learnt = match args.cluster.as_trainer {
        Some(seconds) => learn::cluster::train(&plan, args.cluster.sizes(), seconds, &stop, report),
        None => learn::run(&plan, start, &stop, report),
    };
    counter.finish_and_clear();
    data.finish();
    learnt
}

fn describe(row: &Generation) -> String {
    format!(
        "{:>3} {:>8.1} {:>9} {:>10} {:>6.0} {:>6} {:>5.0} {:>4.0}% {:>8} {:>7.3} {:>6.3} {:>16} {:>9} {:>6.0}{}",
        row.generation,
        row.seconds / 60.0,
        row.games,
        row.positions,
        row.positions_per_second,
        row.visits,
        row.positions_per_game,
        100.0 * row.draw_share,
        row.steps,
        row.losses.policy,
        row.losses.value,
        format!("+{} ={} -{}", row.wins, row.draws, row.defeats),
        format!("{:+.0} ±{:.0}", row.gain, row.margin),
        row.elo,
        if row.promoted { " promoted" } else { "" }
    )
}
