//! One analysis from the input to the output, resumed if it was stopped before.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::document::{DocumentInfo, Fragment};
use super::human::HumanNetwork;
use super::input::Content;
use super::output::Destination;
use super::run::{ReviewUpdate, Reviewer};
use super::{AnalysisInput, InputEntry, OutputFormat, ReviewConfig};
use crate::devices::{BackendConfig, OpenNetwork};
use crate::schedule::Work;
use crate::util::setting::Settings;

/// The lines that a single position gets, unless the user says otherwise.
const SINGLE_POSITION_MULTIPV: usize = 3;

/// Shows the user how an analysis is going.
pub trait AnalysisObserver {
    /// The searches are about to begin. Returns the flag that will stop them.
    fn start(&mut self, network: &OpenNetwork) -> Result<Arc<AtomicBool>>;
    /// A warning, or a total.
    fn note(&mut self, text: &str);
    /// The searches and visits so far, and about which line of the file they have reached.
    fn progress(&mut self, searches: u64, visits: u64, line: f64);
    /// Calls `write`, which may print on standard output.
    fn around_output(&mut self, write: &mut dyn FnMut());
}

pub struct Analysis {
    /// A `multipv` of 0 leaves the number to the input.
    pub config: ReviewConfig,
    pub device: BackendConfig,
    /// A network that predicts people's moves.
    pub human: Option<PathBuf>,
    /// `None` leaves it to the output's name, or else to the input.
    pub format: Option<OutputFormat>,
    /// `None` is standard output.
    pub out: Option<PathBuf>,
}

#[derive(Default)]
struct EntryCounts {
    analysed: u64,
    /// Among those.
    with_warning: u64,
    broken: u64,
}

impl EntryCounts {
    /// Returns what is wrong with the entry.
    fn add(&mut self, entry: &InputEntry) -> Option<String> {
        let file = &entry.file;
        match &entry.content {
            Content::Game(parsed) => {
                self.analysed += 1;
                let warning = parsed.warning.as_ref()?;
                self.with_warning += 1;
                Some(format!("{file}, {warning}; the legal moves were analysed"))
            }
            Content::Broken(fault, _) => {
                self.broken += 1;
                Some(format!("{file}, {fault}; passed through"))
            }
            Content::Comments => None,
        }
    }

    fn describe(&self, noun: &str, work: Work, start: Instant) -> String {
        let warnings = match self.with_warning {
            0 => String::new(),
            count => format!(" ({count} with a warning)"),
        };
        let seconds = start.elapsed().as_secs_f64();
        format!(
            "{noun} analysed: {}{warnings}; passed through: {}; {} searches at {:.0} visits/s in {seconds:.1} s",
            self.analysed,
            self.broken,
            work.positions,
            work.visits as f64 / seconds
        )
    }
}

impl Analysis {
    /// If it is stopped, it ends with an error and a whole document of the finished games.
    pub fn run(
        mut self,
        mut input: AnalysisInput,
        observer: &mut dyn AnalysisObserver,
    ) -> Result<()> {
        if self.config.multipv == 0 {
            self.config.multipv = if input.is_single_position {
                SINGLE_POSITION_MULTIPV
            } else {
                1
            };
        }
        let human = self.human.as_deref().map(HumanNetwork::open).transpose()?;
        let opened = self.device.open()?;
        let stop = &*observer.start(&opened)?;
        let cache_bytes = self.config.workload().cache_bytes(opened.backend.hints());
        let evaluator = opened.evaluator(cache_bytes)?;
        let info = DocumentInfo {
            format: self.format(&input),
            config: &self.config,
            network: &opened.name,
            human_network: human.as_ref().map(|network| network.name.clone()),
            player: input.player.as_deref(),
        };
        let settings = self.describe(&info, &opened, human.as_ref());
        let output = Destination::open(self.out.as_deref(), &info, settings);
        let mut output = output.with_context(|| self.cannot_write())?;

        let noun = if input.is_pgn { "games" } else { "lines" };
        let mut counts = EntryCounts::default();
        if let Destination::File(journal) = &mut output
            && let finished @ 1.. = journal.finished()
        {
            for _ in 0..finished {
                let entry = input.entries.next().transpose()?;
                journal.skip(entry.as_ref())?;
                entry.and_then(|entry| counts.add(&entry));
            }
            observer.note(&format!("resuming; {noun} done before: {finished}"));
        }

        let start = Instant::now();
        let mut reviewer = Reviewer {
            config: &self.config,
            evaluator: &evaluator,
            human,
            stop,
        };
        let outcome = reviewer.run(input.entries, |update| match update {
            ReviewUpdate::Entry(entry, review) => {
                let tables = self
                    .config
                    .tablebases
                    .iter()
                    .flat_map(|it| it.take_warnings());
                for warning in tables.chain(counts.add(entry)) {
                    observer.note(&warning);
                }
                let fragment = Fragment::new(&info, entry, review.as_ref())?;
                let mut added = Ok(());
                observer.around_output(&mut || added = output.add(entry, &fragment));
                added.with_context(|| self.cannot_write())
            }
            ReviewUpdate::Progress(work, line) => {
                observer.progress(work.positions, work.visits, line);
                Ok(())
            }
        });

        let is_stopped = stop.load(Ordering::Relaxed);
        let advice = match output {
            Destination::File(_) => "; the same command resumes",
            Destination::Stream(_) => "",
        };
        let totals = output.close(&info, outcome.is_ok() && !is_stopped);
        let work = outcome?;
        let totals = totals.with_context(|| self.cannot_write())?;
        observer.note(&counts.describe(noun, work, start));
        if info.format != OutputFormat::Table && !totals.score.is_empty() {
            observer.note(totals.score.to_string().trim_end());
        }
        if let Some(player) = totals.player {
            observer.note(player.to_string().trim_end());
        }
        let name = input.name;
        ensure!(!is_stopped, "stopped before the end of {name}{advice}");
        ensure!(
            input.is_pgn || counts.analysed > 0,
            "{name} has no games or positions"
        );
        Ok(())
    }

    fn format(&self, input: &AnalysisInput) -> OutputFormat {
        let by_name = self.out.as_deref().and_then(OutputFormat::of_file);
        let by_content = if input.is_pgn {
            OutputFormat::Pgn
        } else {
            OutputFormat::Table
        };
        self.format.or(by_name).unwrap_or(by_content)
    }

    /// All that decides the output, beside the input.
    fn describe(
        &self,
        info: &DocumentInfo,
        opened: &OpenNetwork,
        human: Option<&HumanNetwork>,
    ) -> String {
        let config = &self.config;
        let networks = (opened.sha256, self.device.heads, human.map(|it| it.sha256));
        let searches = (
            config.budget,
            config.variations,
            config.multipv,
            config.search.describe(),
        );
        let tables = config.tablebases.as_ref().map(|it| it.description());
        format!(
            "{:?} {:?} {networks:?} {searches:?} {tables:?}",
            info.format, info.player
        )
    }

    fn cannot_write(&self) -> String {
        match &self.out {
            Some(path) => format!("cannot write {}", path.display()),
            None => "cannot write the analysis".into(),
        }
    }
}
