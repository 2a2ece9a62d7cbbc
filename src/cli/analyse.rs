//! `ouzel analyse`: its flags, its progress bar and its messages.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use indicatif::{HumanCount, ProgressBar};

use super::values::EncodingFlag;
use super::{announce, note, progress};
use crate::analysis::{
    Analysis, AnalysisInput, AnalysisObserver, Budget, OutputFormat, ReviewConfig,
};
use crate::devices::{BackendConfig, OpenNetwork};
use crate::search::{SearchParams, open_tablebases};
use crate::util::setting::Flags;
use crate::util::signals;

/// The bar's steps for each line of the file, which may hold a whole game.
const STEPS_PER_LINE: u64 = 1000;

#[derive(clap::Args)]
// With less, searches would affect each other through the cache.
#[command(mut_arg("cache-history-length", |flag| flag.default_value("7")))]
// A review must find the refutations that the network thinks unlikely.
#[command(mut_arg("root-exploration", |flag| flag.default_value("2")))]
pub struct Args {
    /// Games in PGN, positions in EPD or FEN, or one FEN; - is standard input
    file: PathBuf,
    /// A new file to write; the same command resumes a stopped run
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    out: Option<PathBuf>,
    /// Default: by --out's extension
    #[arg(long, value_enum, help_heading = "Output")]
    format: Option<OutputFormat>,
    /// Review only this player's games, and sum them up
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), help_heading = "Review")]
    player: Option<String>,
    /// A network such as a Maia, to say what people would play
    #[arg(long, value_name = "NET", help_heading = "Review")]
    human: Option<PathBuf>,
    /// Search and mark the moves of variations too
    #[arg(long, help_heading = "Review")]
    variations: bool,
    /// Visits for each position; errors get more
    #[arg(long, value_name = "N", default_value_t = 800, value_parser = value_parser!(u32).range(1..), help_heading = "Review")]
    nodes: u32,
    /// Average milliseconds for each position, in place of --nodes
    #[arg(long, value_name = "MS", conflicts_with = "nodes", value_parser = value_parser!(u32).range(1..), help_heading = "Review")]
    movetime: Option<u32>,
    /// Best lines to search [default: 1; 3 for a single FEN]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..), help_heading = "Review")]
    multipv: Option<u8>,
    /// Folders of Syzygy tablebases, joined by `:`, or on Windows by `;`
    #[arg(long, value_name = "PATHS", help_heading = "Review")]
    syzygypath: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Input")]
    encoding: EncodingFlag,
    #[command(flatten, next_help_heading = "Network and device")]
    device: Flags<BackendConfig>,
    #[command(flatten, next_help_heading = "Search")]
    search: Flags<SearchParams>,
}

pub fn run(args: Args) -> Result<()> {
    let input = AnalysisInput::open(
        &args.file,
        args.encoding.encoding,
        args.player.clone(),
        note,
    )?;
    let has_bar = io::stderr().is_terminal();
    let lines = has_bar.then(|| AnalysisInput::count_lines(&args.file, args.encoding.encoding));
    let mut terminal = Terminal {
        bar: lines.flatten().map_or_else(
            || progress::counter("positions"),
            |lines| progress::percent(lines * STEPS_PER_LINE),
        ),
        start: Instant::now(),
        shows_output: args.out.is_none() && io::stdout().is_terminal(),
    };
    let time = args.movetime.map(|ms| Duration::from_millis(ms.into()));
    let analysis = Analysis {
        config: ReviewConfig {
            budget: time.map_or(Budget::Visits(args.nodes), Budget::Time),
            search: *args.search,
            threads: args.device.threads_on(false),
            variations: args.variations,
            multipv: args.multipv.unwrap_or(0).into(),
            tablebases: open_tablebases(args.syzygypath.as_deref())?,
        },
        device: args.device.0,
        human: args.human,
        format: args.format,
        out: args.out,
    };
    let outcome = analysis.run(input, &mut terminal);
    terminal.bar.finish_and_clear();
    outcome
}

struct Terminal {
    bar: ProgressBar,
    start: Instant,
    /// Whether the output goes where the bar is drawn.
    shows_output: bool,
}

impl AnalysisObserver for Terminal {
    fn start(&mut self, network: &OpenNetwork) -> Result<Arc<AtomicBool>> {
        announce(network);
        self.bar.reset();
        self.start = Instant::now();
        signals::stop_flag()
    }

    fn note(&mut self, text: &str) {
        self.bar.suspend(|| note(text));
    }

    fn progress(&mut self, searches: u64, visits: u64, line: f64) {
        self.bar.set_position(match self.bar.length() {
            Some(_) => (line * STEPS_PER_LINE as f64) as u64,
            None => searches,
        });
        let rate = progress::per_second(visits, self.start);
        self.bar.set_message(format!(
            "{} searches at {rate} visits/s",
            HumanCount(searches)
        ));
    }

    fn around_output(&mut self, write: &mut dyn FnMut()) {
        match self.shows_output {
            true => self.bar.suspend(write),
            false => write(),
        }
    }
}
