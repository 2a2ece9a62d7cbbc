//! `ouzel bench` alone: the main figures, to keep and to compare.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::record::{Figure, Record, VERSION};
use super::subject::{Subject, level_games, percent};
use super::{Common, SEED, net, selfplay};
use crate::chess::{Game, sample_games};
use crate::cli::note;
use crate::devices::OpenNetwork;
use crate::schedule::SearchThreads;
use crate::search::{Query, SearchParams, Searcher};
use crate::selfplay::SelfPlayConfig;
use crate::util::whole_file::WholeFile;

/// The benchmarks take turns this many times, so that a busy moment spoils no figure whole.
const SAMPLES: u32 = 5;
const TREE_BYTES: usize = 1 << 30;
const CACHE_BYTES: usize = 64 << 20;
const SELF_PLAY_VISITS: u32 = 100;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Keep the figures in this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with a saved file, and fail if a figure has fallen by more than the noise
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

/// Measures a rate for about the time that it is given.
type Benchmark<'a> = Box<dyn FnMut(Duration) -> Result<f64> + 'a>;

pub fn run(args: Args) -> Result<()> {
    let earlier = args.compare.as_deref().map(Record::read).transpose()?;
    if let Some(path) = &args.save {
        let is_taken = path.metadata().is_ok_and(|file| file.len() > 0);
        ensure!(
            !is_taken || Record::read(path).is_ok(),
            "{} already exists, and holds no saved figures",
            path.display()
        );
    }
    let opened = args.common.open()?;
    let mut record = Record {
        version: VERSION,
        shape: opened.network.shape().to_string(),
        backend: opened.backend.describe(),
        threads: opened.threads,
        figures: Vec::new(),
    };
    if let Some(earlier) = &earlier {
        let Record {
            shape,
            backend,
            threads,
            ..
        } = earlier;
        ensure!(
            *shape == record.shape,
            "the saved figures are of a {shape} network, and this one is {}",
            record.shape
        );
        if (backend, *threads) != (&record.backend, record.threads) {
            note(format_args!(
                "the saved figures are from {backend}; threads: {threads}"
            ));
        }
    }
    record.figures = measure(&opened, &args.common)?;

    let json = serde_json::to_string(&record)? + "\n";
    // Saved first, so that a closed output loses nothing; shown even if saving failed.
    let saved = args.save.map(|path| {
        WholeFile::replace(&path, json.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    });
    let (table, slower) = tabulate(&record, earlier.as_ref());
    let shown = io::stdout().write_all(if args.common.json { json } else { table }.as_bytes());
    saved.transpose()?;
    ensure!(
        slower.is_empty(),
        "slower than before: {}",
        slower.join("; ")
    );
    Ok(shown?)
}

fn measure(opened: &OpenNetwork, common: &Common) -> Result<Vec<Figure>> {
    let subject = Subject::of(opened.clone());
    let free = Subject::free(&common.choice);
    let games = sample_games(SEED, net::POSITIONS);
    let level = level_games();
    let network = |size| -> Benchmark {
        let batches = net::batches(opened, &games, size);
        Box::new(move |time| Ok(net::measure(opened, &batches, time)?.evaluations_per_second))
    };
    let mut config = SelfPlayConfig {
        games: u64::MAX,
        visits: SELF_PLAY_VISITS,
        threads: common.choice.threads_on(false),
        ..SelfPlayConfig::default()
    };
    selfplay::vary(&mut config);
    let self_play = |time| {
        let (work, time) = selfplay::measure(&subject, &config, time)?;
        Ok(work.visits as f64 / time.as_secs_f64())
    };
    let mut benchmarks = [
        ("evaluations/s, one at a time", network(1)),
        (
            "evaluations/s, in full batches",
            network(opened.backend.hints().batch),
        ),
        ("visits/s, in a search", search(&subject, &level[0])?),
        ("visits/s, in the search alone", search(&free, &level[0])?),
        ("visits/s, in self-play", Box::new(self_play)),
    ];
    let mut figures = Vec::from(benchmarks.each_ref().map(|(name, _)| Figure {
        name: name.to_string(),
        samples: Vec::new(),
    }));
    for _ in 0..SAMPLES {
        for ((_, benchmark), figure) in benchmarks.iter_mut().zip(&mut figures) {
            figure.samples.push(benchmark(common.seconds / SAMPLES)?);
        }
    }
    Ok(figures)
}

/// Always the same position, so that the samples differ by noise alone.
fn search<'a>(subject: &Subject, game: &'a Game) -> Result<Benchmark<'a>> {
    let evaluator = subject.evaluator(CACHE_BYTES)?;
    let mut threads = SearchThreads::new(&evaluator, subject.threads)?;
    let mut searcher = Searcher::new(TREE_BYTES)?;
    let mut is_warm = false;
    let mut sample = move |time| {
        searcher.start(game, Query::new(SearchParams::default(), u64::MAX));
        evaluator.clear_cache();
        let start = Instant::now();
        threads.run_for(&mut searcher, time)?;
        Ok(searcher.visits() as f64 / start.elapsed().as_secs_f64())
    };
    Ok(Box::new(move |time| {
        // The first run pays for the memory that it touches.
        if !std::mem::replace(&mut is_warm, true) {
            sample(time)?;
        }
        sample(time)
    }))
}

/// The table, and the names of the figures that have fallen.
fn tabulate<'a>(record: &'a Record, earlier: Option<&Record>) -> (String, Vec<&'a str>) {
    let mut table = format!("{:<32}{:>12}{:>9}", "", "mean", "error");
    if earlier.is_some() {
        table += &format!("{:>12}{:>9}{:>9}", "saved", "change", "noise");
    }
    let mut slower = Vec::new();
    for figure in &record.figures {
        let (name, mean) = (&figure.name, figure.mean());
        let error = percent(figure.standard_error() / mean);
        table += &format!("\n{name:<32}{mean:>12.0}{error:>9}");
        let mut saved = earlier.iter().flat_map(|earlier| &earlier.figures);
        if let Some(saved) = saved.find(|saved| saved.name == *name) {
            let change = figure.since(saved);
            let (gain, noise) = (100.0 * change.gain, percent(change.noise));
            table += &format!("{:>12.0}{gain:>+8.1}%{noise:>9}", saved.mean());
            if change.is_slowdown() {
                table += "  SLOWER";
                slower.push(&**name);
            }
        }
    }
    (table + "\n", slower)
}
