//! `ouzel analyse`: annotates games, and scores suites of test positions.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};
use indicatif::{HumanCount, ProgressBar};

use super::{announce, interrupt, note, progress};
use crate::analysis::{Analyst, Content, Effort, Event, Format, Report, Subject};
use crate::chess::{self, text};
use crate::eval::Evaluator;
use crate::eval::choice::Choice;
use crate::search::SearchParams;
use crate::selfplay::Work;
use crate::setting::Flags;

/// A bar has so many steps for each line of the file, which may hold a whole game.
const STEPS_PER_LINE: u64 = 1000;

#[derive(clap::Args)]
// With less, searches would affect each other through the cache.
#[command(mut_arg("cache-history-length", |flag| flag.default_value("7")))]
pub struct Args {
    /// Games in PGN, or positions in EPD or FEN; - is standard input
    file: PathBuf,
    /// Visits for each position
    #[arg(long, value_name = "N", default_value_t = 800, value_parser = value_parser!(u32).range(1..))]
    nodes: u32,
    /// Milliseconds of the whole machine for each position
    #[arg(long, value_name = "MS", conflicts_with = "nodes", value_parser = value_parser!(u32).range(1..))]
    movetime: Option<u32>,
    /// [default: by the name of --out; else pgn for games, and a table for positions]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// A new file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    choice: Flags<Choice>,
    #[command(flatten, next_help_heading = "Search")]
    search: Flags<SearchParams>,
}

impl Args {
    fn format(&self, is_pgn: bool) -> Format {
        let by_name = (self.out.as_deref().and_then(Path::extension))
            .and_then(|extension| Format::from_str(&extension.to_string_lossy(), true).ok());
        let by_content = if is_pgn { Format::Pgn } else { Format::Table };
        self.format.or(by_name).unwrap_or(by_content)
    }

    fn analyst(&self) -> Analyst {
        Analyst {
            effort: match self.movetime {
                Some(milliseconds) => Effort::Time(Duration::from_millis(milliseconds.into())),
                None => Effort::Visits(self.nodes),
            },
            search: *self.search,
            threads: self.choice.threads_on(false),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let name = match args.file.as_os_str() == "-" {
        true => "standard input".into(),
        false => args.file.display().to_string(),
    };
    let unreadable = || format!("cannot read {name}");
    let (input, lines) = open(&args.file).with_context(unreadable)?;
    let entries = chess::entries(input, &args.file).with_context(unreadable)?;
    let is_pgn = entries.is_pgn;
    let mut subjects = entries.map(|entry| entry.map(Subject::new)).peekable();
    ensure!(
        subjects.peek().is_some(),
        "{name} has no games or positions"
    );
    let format = args.format(is_pgn);

    let opened = args.choice.open()?;
    announce(&opened);
    let analyst = args.analyst();
    let cache_bytes = analyst.cache_bytes(opened.backend.appetite());
    let evaluator = Evaluator::new(opened.backend.clone(), opened.network.format, cache_bytes)?;
    let unwritable = || match &args.out {
        Some(path) => format!("cannot write {}", path.display()),
        None => "cannot write the analysis".into(),
    };
    let out = BufWriter::new(create(args.out.as_deref()).with_context(unwritable)?);
    let mut report =
        Report::begin(out, format, &opened.name, analyst.effort).with_context(unwritable)?;
    let shares_terminal = args.out.is_none() && io::stdout().is_terminal();

    let (stop, start) = (interrupt::flag()?, Instant::now());
    let bar = lines.map_or_else(
        || progress::counter("positions"),
        |lines| progress::percent(lines * STEPS_PER_LINE),
    );
    let (mut analysed, mut broken) = (0, 0);
    let subjects = subjects.map(|subject| subject.with_context(unreadable));
    let outcome = analyst.run(&evaluator, subjects, &stop, |event| {
        match event {
            Event::Subject(subject, findings) => {
                match &subject.content {
                    Content::Game(_) => analysed += 1,
                    Content::Broken(fault) => {
                        bar.suspend(|| note(format_args!("{name}, {fault}; passed through")));
                        broken += 1;
                    }
                    Content::Remarks => {}
                }
                let mut add = || report.add(subject, findings).with_context(unwritable);
                if shares_terminal {
                    bar.suspend(add)
                } else {
                    add()
                }?;
            }
            Event::Progress(work, line) => show(&bar, work, line, start),
        }
        Ok(())
    });
    bar.finish_and_clear();
    // Whatever has happened, what is written stays a whole document.
    let score = report.score;
    let ended = report.end().with_context(unwritable);
    let work = outcome?;
    ended?;
    let noun = if is_pgn { "games" } else { "lines" };
    note(format_args!(
        "{noun} analysed: {analysed}; passed through: {broken}; {} in {:.1} s",
        pace(work, start),
        start.elapsed().as_secs_f64()
    ));
    if format != Format::Table && !score.is_empty() {
        note(score.to_string().trim_end());
    }
    ensure!(
        !stop.load(Ordering::Relaxed),
        "stopped before the end of {name}"
    );
    ensure!(is_pgn || analysed > 0, "{name} has no games or positions");
    Ok(())
}

/// The input, and its number of lines if it can be read twice and there is a bar to show.
fn open(path: &Path) -> io::Result<(Box<dyn Read>, Option<u64>)> {
    if path.as_os_str() == "-" {
        return Ok((Box::new(io::stdin()), None));
    }
    let count = || Ok::<_, io::Error>(text::lines(File::open(path)?).count() as u64);
    let lines = (path.is_file() && io::stderr().is_terminal()).then(count);
    Ok((Box::new(File::open(path)?), lines.transpose()?))
}

/// A file with anything in it, such as the input, is never overwritten.
fn create(path: Option<&Path>) -> Result<Box<dyn Write>> {
    let Some(path) = path else {
        return Ok(Box::new(io::stdout()));
    };
    let is_taken = |file: std::fs::Metadata| file.is_file() && file.len() > 0;
    ensure!(!path.metadata().is_ok_and(is_taken), "it already exists");
    Ok(Box::new(File::create(path)?))
}

fn show(bar: &ProgressBar, work: Work, line: f64, start: Instant) {
    bar.set_position(match bar.length() {
        Some(_) => (line * STEPS_PER_LINE as f64) as u64,
        None => work.positions,
    });
    bar.set_message(pace(work, start));
}

fn pace(work: Work, start: Instant) -> String {
    let rate = work.visits as f64 / start.elapsed().as_secs_f64();
    let (positions, rate) = (HumanCount(work.positions), HumanCount(rate as u64));
    format!("{positions} searches at {rate} visits/s")
}
