//! `ouzel selfplay`: plays games and saves them as training data.

mod shard;
mod slurm;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::Result;
use clap::value_parser;
use indicatif::ProgressBar;

pub use self::shard::play as play_shard;
use self::slurm::SlurmArgs;
use super::{announce, note, progress};
use crate::chess::Tablebases;
use crate::data::{Format, Writer};
use crate::devices::BackendConfig;
use crate::selfplay::{
    self, PgnFile, Recipe, SelfPlayConfig, SelfPlayEvent, SelfPlayStats, ShardedRun, provenance,
};
use crate::util::setting::Flags;
use crate::util::signals;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Args {
    /// Folder for the games; what it already holds is kept
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Games to play [default: until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    games: Option<u64>,
    /// Format
    #[arg(long, value_enum, default_value = "native")]
    format: Format,
    /// Random seed for the games [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also add the games to this PGN file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["shard", "slurm"])]
    pgn: Option<PathBuf>,
    /// Split --games into N shards, and play or finish shard I; I counts from 0 or from 1
    #[arg(long, value_name = "I/N", value_parser = shard::parse_part, conflicts_with = "slurm")]
    shard: Option<shard::Part>,
    #[command(flatten)]
    cluster: SlurmArgs,
    #[command(flatten)]
    backend_config: Flags<BackendConfig>,
    #[command(flatten)]
    play: Play,
}

/// The flags that `selfplay` and its benchmark share.
#[derive(clap::Args)]
#[command(next_help_heading = "Games")]
pub struct Play {
    #[command(flatten)]
    recipe: Flags<Recipe>,
    /// Games to play at once [default: as many as the device needs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    parallel: Option<u16>,
    /// Positions in a batch [default: what suits the device]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    batch: Option<u16>,
}

impl Play {
    /// The configuration of an endless run on the threads of `backend_config`.
    pub fn config(&self, backend_config: &BackendConfig) -> Result<SelfPlayConfig> {
        Ok(SelfPlayConfig {
            games: u64::MAX,
            // Even beside a GPU, it is the cores that limit self-play.
            threads: backend_config.threads_on(false),
            parallel: self.parallel.unwrap_or(0).into(),
            batch: self.batch.unwrap_or(0).into(),
            ..self.recipe.to_config(note)?
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    if let Some(part) = args.shard {
        return shard::run(&args, part);
    }
    if args.cluster.slurm {
        return slurm::run(&args);
    }
    let mut config = args.play.config(&args.backend_config)?;
    config.games = args.games.unwrap_or(u64::MAX);
    config.seed = args.seed.unwrap_or_else(rand::random);
    let opened = args.backend_config.open()?;
    announce(&opened);
    let provenance = provenance(&opened, config.seed, args.play.recipe.in_effect());
    let evaluator = config.evaluator(&opened)?;
    let stop = signals::stop_flag()?;
    let format = args.format.for_network(opened.network.format);
    let mut writer = Writer::create(&args.out, format, provenance.clone())?;
    let open = |path| PgnFile::open(path, args.seed.is_some());
    let mut pgn = args.pgn.as_deref().map(open).transpose()?;
    config.first_game = ShardedRun::reserved(&args.out, config.seed).max(writer.next_index());
    let plan = config.plan(opened.backend.hints());
    note(format_args!(
        "seed: {}; games in flight: {}; threads: {}",
        config.seed, plan.slots, plan.threads
    ));

    let bar = progress::towards(args.games, "games");
    let start = Instant::now();
    let played = selfplay::play(&evaluator, &config, &stop, |event| {
        match event {
            SelfPlayEvent::Game(record) => {
                // The game is saved first, whatever becomes of its text.
                let text = pgn
                    .is_some()
                    .then(|| record.to_pgn(&provenance).to_string());
                writer.write(record)?;
                if let (Some(pgn), Some(text)) = (&mut pgn, text) {
                    pgn.add(&text)?;
                }
            }
            SelfPlayEvent::Progress(statistics) => {
                show(&bar, &statistics, start);
            }
            SelfPlayEvent::Move { .. } => {}
        }
        Ok(())
    });
    bar.finish_and_clear();
    let saved = writer.finish();
    note_warnings(config.tablebases.as_deref());
    let statistics = played?;
    saved?;
    if stop.load(Ordering::Relaxed) {
        note("stopped; the unfinished games were dropped");
    }
    Ok(report(&statistics, &config, &args.out, start)?)
}

/// Tells of the tables that a run has found missing or damaged.
pub fn note_warnings(tablebases: Option<&Tablebases>) {
    tablebases
        .into_iter()
        .flat_map(Tablebases::take_warnings)
        .for_each(note);
}

fn show(bar: &ProgressBar, statistics: &SelfPlayStats, start: Instant) {
    bar.set_position(statistics.games);
    bar.set_message(format!(
        "{}  {}",
        results(statistics),
        rates(statistics, start)
    ));
}

/// White's wins, the draws and Black's wins.
fn results(statistics: &SelfPlayStats) -> String {
    format!(
        "+{} ={} -{}",
        statistics.wins.white, statistics.draws, statistics.wins.black
    )
}

fn rates(statistics: &SelfPlayStats, start: Instant) -> String {
    let work = statistics.work;

    format!(
        "{:.1} positions/s, {} evaluations/s, {} visits/s",
        work.positions as f64 / start.elapsed().as_secs_f64(),
        progress::per_second(work.usage.evaluations, start),
        progress::per_second(work.visits, start)
    )
}

fn report(
    statistics: &SelfPlayStats,
    config: &SelfPlayConfig,
    folder: &Path,
    start: Instant,
) -> io::Result<()> {
    let out = &mut io::stdout();
    let SelfPlayStats {
        games,
        targets,
        resignations,
        played_out,
        false_resignations,
        cut_off,
        ..
    } = *statistics;
    writeln!(out, "saved in: {}", folder.display())?;
    writeln!(out, "games: {games} ({} for White)", results(statistics))?;
    writeln!(out, "training positions: {targets}")?;
    if config.resignation.is_some() {
        writeln!(out, "resignations: {resignations}")?;
        writeln!(
            out,
            "false resignations: {false_resignations} of {played_out} played out"
        )?;
        if cut_off > 0 {
            writeln!(out, "of those, drawn only by --max-plies: {cut_off}")?;
        }
    }
    writeln!(out, "speed: {}", rates(statistics, start))
}
