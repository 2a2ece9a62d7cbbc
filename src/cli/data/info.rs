//! `ouzel data info`.

use std::io::{self, Write};

use super::Inputs;
use crate::cli::print_json;
use crate::data::DataSummary;
use crate::util::text::counted;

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

pub fn run(args: Args) -> anyhow::Result<()> {
    let summary = args.inputs.scan(|files, _| DataSummary::of(files))?;
    if args.json {
        return print_json(&summary);
    }
    Ok(summary.write_table(&mut io::stdout().lock())?)
}

impl DataSummary {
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
        let results = format!(
            "{} won by White, {} drawn, {} won by Black, {} without a result",
            self.white_wins, self.draws, self.black_wins, self.no_result
        );
        row("results", results)?;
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
        if let more @ 1.. = self.runs.len().saturating_sub(RUNS_SHOWN) {
            let others = counted(more as u64, "other run");
            row("", format!("and {others}; --json lists them"))?;
        }
        Ok(())
    }
}
