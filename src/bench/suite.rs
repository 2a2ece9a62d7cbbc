//! The main figures of the network, the search and self-play, in one run.

use std::time::Duration;

use anyhow::Result;

use super::record::Figure;
use super::search::TimedSearch;
use super::subject::{Subject, level_games};
use super::{POSITIONS, SEED, selfplay, throughput};
use crate::chess::{Game, sample_games};
use crate::devices::{BackendConfig, OpenNetwork};
use crate::search::{Query, SearchParams};
use crate::selfplay::SelfPlayConfig;

/// The benchmarks take turns this many times, so that a busy moment spoils no figure whole.
const SAMPLES: u32 = 5;
const TREE_BYTES: usize = 1 << 30;
const SELF_PLAY_VISITS: u32 = 100;

/// Measures a rate for about the time that it is given.
type Benchmark<'a> = Box<dyn FnMut(Duration) -> Result<f64> + 'a>;

/// Each figure takes about `time`.
pub fn measure(
    opened: &OpenNetwork,
    device: &BackendConfig,
    time: Duration,
) -> Result<Vec<Figure>> {
    let subject = Subject::of(opened.clone());
    let free = Subject::free(device);
    let games = sample_games(SEED, POSITIONS);
    let level = level_games();
    let network = |size| -> Benchmark {
        let batches = throughput::batches(opened, &games, size);
        Box::new(
            move |time| Ok(throughput::measure(opened, &batches, time)?.evaluations_per_second),
        )
    };
    let mut config = SelfPlayConfig {
        games: u64::MAX,
        visits: SELF_PLAY_VISITS,
        threads: device.threads_on(false),
        ..SelfPlayConfig::default()
    };
    selfplay::vary(&mut config);
    let self_play = |time| {
        Ok(selfplay::measure(&subject, &config, time)?
            .rates
            .visits_per_second)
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
            figure.samples.push(benchmark(time / SAMPLES)?);
        }
    }
    Ok(figures)
}

/// Always the same position, so that the samples differ by noise alone.
fn search<'a>(subject: &Subject, game: &'a Game) -> Result<Benchmark<'a>> {
    let mut search = TimedSearch::new(subject, TREE_BYTES)?;
    let mut is_warm = false;
    let mut sample = move |time| {
        let took = search.run(game, Query::new(SearchParams::default(), u64::MAX), time)?;
        Ok(search.searcher.visits() as f64 / took.as_secs_f64())
    };
    Ok(Box::new(move |time| {
        // The first run pays for the memory that it touches.
        if !std::mem::replace(&mut is_warm, true) {
            sample(time)?;
        }
        sample(time)
    }))
}
