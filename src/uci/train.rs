//! lczero's `train`, on the batched self-play.

use std::io::{self, Write};
use std::path::Path;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use anyhow::{Context, Result};
use shakmaty::{CastlingMode, KnownOutcome};

use super::console;
use super::format::{self, InfoStyle};
use super::output::UciOutput;
use crate::data::{Format, Provenance, Writer};
use crate::engine::{NetworkOpener, Options, SearchInfo};
use crate::eval::Evaluator;
use crate::schedule::MAX_VISITS;
use crate::selfplay::{self, Resignation, RootPolicy, SelfPlayConfig, SelfPlayEvent};
use crate::util::signals;

/// What a shell reports for a program that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

/// Makes Ctrl-C save the finished games while there is training, and end the process otherwise.
#[derive(Default)]
struct InterruptFlags {
    training: AtomicBool,
    stop: AtomicBool,
}

#[derive(Default)]
pub struct TrainCommand {
    /// A process can install its handler only once.
    interrupt: Option<Arc<InterruptFlags>>,
}

impl TrainCommand {
    /// Whether Ctrl-C has ended a run.
    pub fn was_interrupted(&self) -> bool {
        self.interrupt
            .as_ref()
            .is_some_and(|interrupt| interrupt.stop.load(SeqCst))
    }

    fn interrupt(&mut self) -> Result<Arc<InterruptFlags>> {
        if let Some(interrupt) = &self.interrupt {
            return Ok(interrupt.clone());
        }
        let interrupt = self.interrupt.insert(Arc::default()).clone();
        let shared = interrupt.clone();
        let handler = move || {
            shared.stop.store(true, SeqCst);
            if !shared.training.load(SeqCst) {
                process::exit(INTERRUPTED);
            }
        };
        signals::catch(handler)?;
        Ok(interrupt)
    }

    pub fn train(
        &mut self,
        suffix: &str,
        games: u64,
        options: &Options,
        opener: &dyn NetworkOpener,
        output: &mut UciOutput,
    ) -> Result<()> {
        let mut config = config(options, games)?;
        let opened = opener.open(&options.backend)?;
        opened
            .warning
            .iter()
            .try_for_each(|warning| output.warning(warning))?;
        output.diagnostic(&opened.note);
        // Nobody need be listening.
        opened
            .fault_listener
            .listen(|line| _ = writeln!(io::stderr(), "{line}"));
        let evaluator = config.evaluator(&opened)?;

        let folder = format!("data-{suffix}");
        let is_new = !Path::new(&folder).exists();
        let format = Format::Lczero.for_network(opened.network.format);
        // These records have no room for their provenance.
        let mut writer = Writer::create(folder.as_ref(), format, Provenance::default())?;
        config.first_game = writer.next_index();
        if is_new {
            output.line(format_args!("Created dirs {folder}"))?;
        }

        let interrupt = self.interrupt()?;
        interrupt.training.store(true, SeqCst);
        let played = play(&evaluator, &config, &interrupt.stop, &mut writer, output);
        let saved = writer.finish();
        interrupt.training.store(false, SeqCst);
        saved?;
        played
    }
}

fn config(options: &Options, games: u64) -> Result<SelfPlayConfig> {
    let (visits, playouts) = options.bare_limits();
    let visits = u32::try_from(visits.min(playouts))
        .ok()
        .filter(|&visits| visits <= MAX_VISITS);
    Ok(SelfPlayConfig {
        games,
        seed: options.seed_or_random(),
        visits: visits.with_context(|| format!("train needs --nodes from 1 to {MAX_VISITS}"))?,
        search: options.search_params_over(SelfPlayConfig::default_search()),
        root: RootPolicy::Puct {
            noise: options.root_noise(),
            temperature: options.lczero.temperature(),
        },
        resignation: options
            .lczero
            .resignation()
            .map(|(win_rate, earliest_ply)| Resignation {
                win_rate,
                earliest_ply,
                playthrough: 0.0,
            }),
        threads: options.backend.threads_on(false),
        // The moves of games in flight together would be a jumble.
        report_moves: games == 1,
        ..SelfPlayConfig::default()
    })
}

fn play(
    evaluator: &Evaluator,
    config: &SelfPlayConfig,
    stop: &AtomicBool,
    writer: &mut Writer,
    output: &mut UciOutput,
) -> Result<()> {
    let style = InfoStyle::new(&Options::default(), CastlingMode::Standard);
    let mut last_move = Instant::now();
    selfplay::play(evaluator, config, stop, |event| {
        match event {
            SelfPlayEvent::Move {
                mut summary,
                played,
                ..
            } => {
                summary.moves.sort_by_key(|line| line.mv != played);
                let report = SearchInfo {
                    elapsed: last_move.elapsed(),
                    summary: Some(summary),
                };
                last_move = Instant::now();
                output.line(format::info(&report, style))?;
                output.line(format_args!(
                    "move played {}",
                    played.to_uci(style.castling)
                ))?;
            }
            SelfPlayEvent::Game(record) => {
                let text = console::move_text(&record.game());
                let winner = record.result.and_then(KnownOutcome::winner);
                let score = winner.map_or(0, |winner| winner.fold_wb(1, -1));
                writer.write(record)?;
                output.line(format_args!("PGN\n{text}\nEND\nScore: {score}"))?;
            }
            SelfPlayEvent::Progress(_) => {}
        }
        Ok(())
    })?;
    Ok(())
}
