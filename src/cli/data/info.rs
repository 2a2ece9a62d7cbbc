//! `ouzel data info`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::ensure;
use serde::Serialize;
use shakmaty::{Color, KnownOutcome};

use super::{Inputs, counted, positions};
use crate::cli::note;
use crate::data::{Chunks, Item, Provenance};

/// The runs that the table lists; JSON has them all.
const RUNS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    /// For each format.
    files: BTreeMap<String, u64>,
    games: u64,
    positions: u64,
    white_wins: u64,
    draws: u64,
    black_wins: u64,
    no_result: u64,
    problems: u64,
    runs: Vec<Provenance>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut summary = Summary::default();
    args.inputs.scan(Chunks::AsRecords, |entry, counter| {
        summary.positions += positions(&entry.item);
        match entry.item {
            Item::File { format, provenance } => {
                *summary.files.entry(format).or_default() += 1;
                // A run's files lie together, so the search from the end is short.
                let is_new =
                    |run: &&Provenance| !summary.runs.iter().rev().any(|known| known == *run);
                summary.runs.extend(provenance.filter(is_new).cloned());
            }
            Item::Game(game) => summary.add_game(game.result),
            Item::Record {
                record,
                begins_game: true,
            } => summary.add_game(Some(record.result())),
            Item::Record { .. } => {}
            Item::Damage(cause) => {
                summary.problems += 1;
                counter.suspend(|| note(format_args!("{}: {cause}", entry.place)));
            }
        }
        Ok(())
    })?;
    ensure!(!summary.files.is_empty(), "found no training data");
    let out = &mut io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&summary)?)?;
    } else {
        summary.write_table(out)?;
    }
    Ok(())
}

impl Summary {
    fn add_game(&mut self, result: Option<KnownOutcome>) {
        self.games += 1;
        *match result.map(KnownOutcome::winner) {
            Some(Some(Color::White)) => &mut self.white_wins,
            Some(Some(Color::Black)) => &mut self.black_wins,
            Some(None) => &mut self.draws,
            None => &mut self.no_result,
        } += 1;
    }

    fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let mut row = |name: &str, value: String| {
            writeln!(out, "{name:<11}{}", value.replace(char::is_control, "?"))
        };
        let files: Vec<_> = self
            .files
            .iter()
            .map(|(format, count)| format!("{count} {format}"))
            .collect();
        row("files", files.join(", "))?;
        row("games", self.games.to_string())?;
        row("positions", self.positions.to_string())?;
        let Summary {
            white_wins,
            draws,
            black_wins,
            no_result,
            ..
        } = self;
        row(
            "results",
            format!(
                "{white_wins} won by White, {draws} drawn, {black_wins} won by Black, {no_result} without a result"
            ),
        )?;
        row("problems", self.problems.to_string())?;
        for run in self.runs.iter().take(RUNS_SHOWN) {
            row("run", format!("{}, seed {}", run.player, run.seed))?;
            if let Some(hash) = &run.network_sha256 {
                row("", format!("network SHA-256 {hash}"))?;
            }
            let settings: Vec<_> = run
                .settings
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            if !settings.is_empty() {
                row("", settings.join(" "))?;
            }
        }
        match self.runs.len().saturating_sub(RUNS_SHOWN) {
            0 => Ok(()),
            more => row(
                "",
                format!(
                    "and {}; --json lists them",
                    counted(more as u64, "other run")
                ),
            ),
        }
    }
}
