//! `ouzel analyse`: annotates games, and scores suites of test positions.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use indicatif::{HumanCount, ProgressBar};

use super::games_file::{EncodingFlag, GamesFile};
use super::{announce, hex, interrupt, note, progress};
use crate::analysis::{
    Analyst, Content, Effort, Event, Format, Item, Journal, Report, Score, Subject,
};
use crate::chess::Found;
use crate::devices::{BackendConfig, OpenNetwork};
use crate::eval::Evaluator;
use crate::search::SearchParams;
use crate::selfplay::Work;
use crate::util::setting::{Flags, Settings};
use crate::{small_file, text, unpack};

/// A bar has so many steps for each line of the file, which may hold a whole game.
const STEPS_PER_LINE: u64 = 1000;
/// Games that are read while others are searched.
const READ_AHEAD: usize = 64;

#[derive(clap::Args)]
// With less, searches would affect each other through the cache.
#[command(mut_arg("cache-history-length", |flag| flag.default_value("7")))]
pub struct Args {
    /// Games in PGN, or positions in EPD or FEN, packed or not; or one FEN; - is standard input
    file: PathBuf,
    #[command(flatten)]
    encoding: EncodingFlag,
    /// Search and mark the moves of variations too
    #[arg(long)]
    variations: bool,
    /// Visits for each position
    #[arg(long, value_name = "N", default_value_t = 800, value_parser = value_parser!(u32).range(1..))]
    nodes: u32,
    /// Milliseconds of the whole machine for each position
    #[arg(long, value_name = "MS", conflicts_with = "nodes", value_parser = value_parser!(u32).range(1..))]
    movetime: Option<u32>,
    /// [default: by the name of --out; else pgn for games, and a table for positions]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// A new file to write; the same command resumes a run that was stopped [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    choice: Flags<BackendConfig>,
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
            variations: self.variations,
        }
    }

    /// All that decides the output, beside the input.
    fn describe(&self, format: Format, opened: &OpenNetwork) -> String {
        let (network, search) = (hex(opened.sha256), self.search.describe());
        let (effort, heads) = (self.analyst().effort, self.choice.heads);
        let variations = self.variations;
        format!("{format:?} {effort:?} {variations} {network} {heads:?} {search:?}")
    }

    fn subjects(&self, input: GamesFile) -> impl Iterator<Item = Result<Subject>> + use<> {
        let mut file = Arc::from("");
        let subjects = input.read_ahead(self.encoding, READ_AHEAD, move |found| {
            match found {
                Found::Entry(entry) => return Some(Subject::new(Arc::clone(&file), entry)),
                Found::File(name) => file = name.into(),
                Found::Skipped(name) => note(format_args!("skipping {name}: not PGN or EPD")),
            }
            None
        });
        let is_named = self.encoding.encoding.is_some();
        (subjects.into_iter()).map(move |subject| match subject {
            Ok(subject) if !is_named => check_text(subject),
            subject => subject,
        })
    }
}

/// Names and comments are written out again, so they must not have been garbled.
fn check_text(subject: Subject) -> Result<Subject> {
    let Some((_, after)) = subject.text.split_once(char::REPLACEMENT_CHARACTER) else {
        return Ok(subject);
    };
    let later_lines = after.trim_end().matches('\n').count();
    let line = subject.last_line.saturating_sub(later_lines);
    bail!(
        "{} is not UTF-8 near line {line}; name its encoding, such as --encoding latin1 \
         (Western Europe), windows-1250 (Central Europe) or windows-1251 (Cyrillic)",
        subject.file
    )
}

enum Output {
    /// Standard output, or a pipe or device.
    Stream(Report<BufWriter<Box<dyn Write>>>),
    File(Journal),
}

impl Output {
    fn open(args: &Args, format: Format, opened: &OpenNetwork) -> Result<Output> {
        let stream: Box<dyn Write> = match &args.out {
            None => Box::new(io::stdout()),
            Some(path) if path.exists() && !path.is_file() => Box::new(File::create(path)?),
            Some(path) => {
                // A link, such as /dev/stdout, must not be replaced by the file.
                let path = match path.is_symlink() {
                    true => &path.canonicalize()?,
                    false => path,
                };
                return Journal::open(path, args.describe(format, opened)).map(Output::File);
            }
        };
        let effort = args.analyst().effort;
        let report = Report::begin(BufWriter::new(stream), format, &opened.name, effort)?;
        Ok(Output::Stream(report))
    }
}

#[derive(Default)]
struct Totals {
    analysed: u64,
    /// Among those.
    flawed: u64,
    broken: u64,
    score: Score,
}

impl Totals {
    /// Returns what is wrong with the subject.
    fn add(&mut self, subject: &Subject, score: Score) -> Option<String> {
        self.score += score;
        let file = &subject.file;
        match &subject.content {
            Content::Game(study) => {
                self.analysed += 1;
                let warning = study.warning.as_ref()?;
                self.flawed += 1;
                Some(format!("{file}, {warning}; the legal moves were analysed"))
            }
            Content::Broken(fault) => {
                self.broken += 1;
                Some(format!("{file}, {fault}; passed through"))
            }
            Content::Remarks => None,
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let input = GamesFile::open(&args.file)?;
    let name = input.name.clone();
    let mut subjects = args.subjects(input).peekable();
    subjects.next_if(Result::is_err).transpose()?;
    let Some(&Ok(Subject { is_pgn, .. })) = subjects.peek() else {
        bail!("{name} has no games or positions");
    };
    let format = args.format(is_pgn);

    let opened = args.choice.open()?;
    announce(&opened);
    let analyst = args.analyst();
    let cache_bytes = analyst.cache_bytes(opened.backend.hints());
    let evaluator = Evaluator::new(opened.backend.clone(), opened.network.format, cache_bytes)?;
    let unwritable = || match &args.out {
        Some(path) => format!("cannot write {}", path.display()),
        None => "cannot write the analysis".into(),
    };
    let mut output = Output::open(&args, format, &opened).with_context(unwritable)?;
    let shares_terminal = args.out.is_none() && io::stdout().is_terminal();
    let (noun, mut totals) = (if is_pgn { "games" } else { "lines" }, Totals::default());
    if let Output::File(journal) = &mut output
        && let finished @ 1.. = journal.finished()
    {
        for _ in 0..finished {
            let subject = subjects.next().transpose()?;
            let score = journal.skip(subject.as_ref())?;
            subject.and_then(|subject| totals.add(&subject, score));
        }
        note(format_args!("resuming; {noun} done before: {finished}"));
    }

    let (stop, start) = (interrupt::flag()?, Instant::now());
    let bar = count_lines(&args).map_or_else(
        || progress::counter("positions"),
        |lines| progress::percent(lines * STEPS_PER_LINE),
    );
    let outcome = analyst.run(&evaluator, subjects, &stop, |event| {
        match event {
            Event::Subject(subject, findings) => {
                let item = Item::new(format, subject, findings)?;
                if let Some(complaint) = totals.add(subject, item.score) {
                    bar.suspend(|| note(complaint));
                }
                let added = match &mut output {
                    Output::Stream(report) if shares_terminal => bar.suspend(|| report.add(&item)),
                    Output::Stream(report) => report.add(&item),
                    Output::File(journal) => journal.add(subject, item),
                };
                added.with_context(unwritable)?;
            }
            Event::Progress(work, line) => show(&bar, work, line, start),
        }
        Ok(())
    });
    bar.finish_and_clear();
    // Whatever has happened, what is written stays a whole document.
    let is_stopped = stop.load(Ordering::Relaxed);
    let (ended, advice) = match output {
        Output::Stream(report) => (report.end().map_err(Into::into), ""),
        Output::File(journal) => (
            journal.publish(outcome.is_ok() && !is_stopped, |out| {
                Report::begin(out, format, &opened.name, analyst.effort)
            }),
            "; the same command resumes",
        ),
    };
    let work = outcome?;
    ended.with_context(unwritable)?;
    let Totals {
        analysed,
        flawed,
        broken,
        score,
    } = totals;
    let flawed = (flawed > 0).then(|| format!(" ({flawed} with a warning)"));
    note(format_args!(
        "{noun} analysed: {analysed}{}; passed through: {broken}; {} in {:.1} s",
        flawed.unwrap_or_default(),
        pace(work, start),
        start.elapsed().as_secs_f64()
    ));
    if format != Format::Table && !score.is_empty() {
        note(score.to_string().trim_end());
    }
    ensure!(!is_stopped, "stopped before the end of {name}{advice}");
    ensure!(is_pgn || analysed > 0, "{name} has no games or positions");
    Ok(())
}

/// The lines of the input, if there is a bar to show and they are quick to count.
fn count_lines(args: &Args) -> Option<u64> {
    if !args.file.is_file() || !io::stderr().is_terminal() {
        return None;
    }
    let is_plain = !unpack::is_packed(&small_file::read(&args.file, 512).ok()?);
    let file = File::open(&args.file).ok().filter(|_| is_plain)?;
    Some(text::lines(file, args.encoding.encoding).count() as u64)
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
