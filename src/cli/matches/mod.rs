//! `ouzel match`: plays two networks, or two sets of search settings, against each other.

mod report;
mod sides;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::value_parser;
use shakmaty::Square;

use self::report::MatchReport;
use self::sides::PlayerArgs;
use super::selfplay::note_warnings;
use super::{note, progress, values};
use crate::search::open_tablebases;
use crate::selfplay::matches::{self, MatchConfig, MatchEvent, ResultsFile, Sprt, Varied, to_pgn};
use crate::selfplay::{Openings, PgnFile, read_book};
use crate::util::setting::{Flags, Setting, Settings};
use crate::util::signals;

#[derive(clap::Args)]
#[command(next_help_heading = "Games")]
pub struct Args {
    /// Games to play, in whole pairs [default: 100, or until --sprt decides]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    games: Option<u64>,
    /// Stop when an SPRT decides between these leads of the first player
    #[arg(long, value_name = "ELO0,ELO1", value_parser = elo_bounds, allow_hyphen_values = true)]
    sprt: Option<[f64; 2]>,
    /// Search flags that each player draws at random for each pair, such as cpuct=1..3
    #[arg(
        long,
        value_name = "FLAG=LOW..HIGH",
        value_delimiter = ',',
        requires = "results"
    )]
    vary: Vec<Varied>,
    #[command(flatten)]
    rules: Flags<GameFlags>,
    /// Random seed for the openings [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Games to play at once [default: as many as the device needs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    parallel: Option<u16>,
    /// Add the games to this PGN file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pgn: Option<PathBuf>,
    /// Write each game's result and drawn settings to this new CSV file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    results: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
    #[command(flatten, next_help_heading = "Players")]
    sides: PlayerArgs,
}

#[derive(Clone)]
struct GameFlags {
    sprt_error: f64,
    openings: Option<PathBuf>,
    odds: Option<Square>,
    random_plies: Option<u32>,
    max_plies: u32,
    resign_below: f32,
    tablebases: Option<PathBuf>,
}

impl Default for GameFlags {
    fn default() -> GameFlags {
        let defaults = MatchConfig::default();
        GameFlags {
            sprt_error: 0.05,
            openings: None,
            odds: None,
            random_plies: None,
            max_plies: defaults.max_plies,
            resign_below: defaults.resign_below,
            tablebases: None,
        }
    }
}

/// Where White's piece stands in the odds that players traditionally give.
const ODDS: &[(&str, Option<Square>)] = &[
    ("none", None),
    ("knight", Some(Square::B1)),
    ("rook", Some(Square::A1)),
    ("queen", Some(Square::D1)),
];

impl Settings for GameFlags {
    fn settings() -> Vec<Setting<GameFlags>> {
        vec![
            Setting::number("", "sprt-error", 0.0001..=0.4, |r: &mut Self| {
                &mut r.sprt_error
            })
            .help("Error rate of --sprt (its alpha and beta)"),
            Setting::path("", "openings", |r: &mut Self| &mut r.openings)
                .help("EPD or PGN file to take each pair's opening from"),
            Setting::choice("", "odds", ODDS, |r: &mut Self| &mut r.odds)
                .help("A piece that the first player starts every game without"),
            Setting::optional("", "random-plies", 0..=1000, |r: &mut Self| {
                &mut r.random_plies
            })
            .help(
                "Random moves to play before the first search [default: 6, or 0 with --openings]",
            ),
            Setting::number("", "max-plies", 1..=10_000, |r: &mut Self| &mut r.max_plies)
                .help("Searched plies after which a game is drawn"),
            Setting::number("", "resign-below", 0.0..=0.5, |r: &mut Self| {
                &mut r.resign_below
            })
            .help("End a game when both players agree that one side's expected score is below this; 0 never does"),
            Setting::paths("", "syzygypath", |r: &mut Self| &mut r.tablebases).help(
                "Folders of Syzygy tablebases; a game that reaches them ends with their result",
            ),
        ]
    }
}

fn elo_bounds(text: &str) -> Result<[f64; 2], String> {
    let read = |text: &str| values::number(text.trim(), -1000.0..=1000.0);
    let (low, high) = text
        .split_once(',')
        .ok_or("expected two numbers, such as 0,10")?;
    match [read(low)?, read(high)?] {
        [low, high] if low < high => Ok([low, high]),
        _ => Err("the first bound must be the lower".into()),
    }
}

impl Args {
    fn settings(&self) -> Result<MatchConfig> {
        let rules = &self.rules;
        ensure!(
            rules.odds.is_none() || rules.openings.is_none(),
            "--odds starts from the standard position, and cannot be used with --openings"
        );
        let book = read_book(rules.openings.as_deref(), note)?;
        let random_plies = if book.is_empty() {
            MatchConfig::RANDOM_PLIES
        } else {
            0
        };
        Ok(MatchConfig {
            pairs: match (self.games, self.sprt) {
                (Some(games), _) => games.div_ceil(2),
                (None, Some(_)) => u64::MAX,
                (None, None) => MatchConfig::default().pairs,
            },
            seed: self.seed.unwrap_or_else(rand::random),
            players: self.sides.players()?,
            varied: self.vary.clone(),
            openings: Openings {
                book,
                chess960: false,
                random_plies: rules.random_plies.unwrap_or(random_plies),
            },
            odds: rules.odds,
            max_plies: rules.max_plies,
            resign_below: rules.resign_below,
            tablebases: open_tablebases(rules.tablebases.as_deref())?,
            sprt: self.sprt.map(|[elo0, elo1]| Sprt {
                elo0,
                elo1,
                error: rules.sprt_error,
            }),
            threads: self.sides.threads(),
            parallel: self.parallel.unwrap_or(0).into(),
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.settings()?;
    let open = |path| PgnFile::open(path, args.seed.is_some());
    let mut pgn = args.pgn.as_deref().map(open).transpose()?;
    let players = args.sides.open(&settings)?;
    let create = |path| ResultsFile::create(path, &settings);
    let mut results = args.results.as_deref().map(create).transpose()?;
    note(format_args!("seed: {}", settings.seed));
    let lines = settings.openings.book.len() as u64;
    if (1..settings.pairs).contains(&lines) && settings.openings.random_plies == 0 {
        note(format_args!(
            "the book runs out after {} games; later ones add random moves to its lines",
            2 * lines
        ));
    }

    let stop = signals::stop_flag()?;
    let bar = progress::towards(settings.pairs.checked_mul(2), "games");
    let start = Instant::now();
    let report =
        |statistics| MatchReport::new(&players.names, &settings, statistics, start.elapsed());
    let mut unsaved = Ok(());
    let played = matches::play(players.evaluators(), &settings, &stop, |event| {
        match event {
            MatchEvent::Game(record) if unsaved.is_ok() => {
                let add_game = |pgn: &mut PgnFile| pgn.add(&to_pgn(&record, &players.names));
                let add_result = |results: &mut ResultsFile| results.add(&record, &settings);
                // The score so far is still worth a report.
                unsaved = pgn
                    .iter_mut()
                    .try_for_each(add_game)
                    .and_then(|()| results.iter_mut().try_for_each(add_result));
                stop.fetch_or(unsaved.is_err(), Ordering::Relaxed);
            }
            MatchEvent::Game(_) => {}
            MatchEvent::Progress(statistics) => {
                bar.set_position(statistics.games);
                bar.set_message(report(statistics).brief());
            }
        }
        Ok(())
    });
    bar.finish_and_clear();
    note_warnings(settings.tablebases.as_deref());
    let statistics = played?;
    if stop.load(Ordering::Relaxed) {
        note("stopped; only the finished pairs count");
    }
    report(statistics).print(args.json)?;
    unsaved
}
