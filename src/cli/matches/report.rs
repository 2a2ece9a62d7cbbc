//! A match's result, as text or JSON.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;

use crate::cli::print_json;
use crate::selfplay::matches::{Hypothesis, MatchConfig, MatchStats};

/// Results are the first player's.
#[derive(Serialize)]
pub struct MatchReport<'a> {
    first: &'a str,
    second: &'a str,
    seed: u64,
    games: u64,
    wins: u64,
    draws: u64,
    losses: u64,
    pairs: [u64; 5],
    /// This and the next two are absent until a pair is finished.
    score: Option<f64>,
    elo: Option<f64>,
    elo_margin: Option<f64>,
    sprt: Option<SprtReport>,
    seconds: f64,
    visits_per_second: f64,
    evaluations_per_second: f64,
    mean_batch: f64,
}

#[derive(Serialize)]
struct SprtReport {
    elo0: f64,
    elo1: f64,
    llr: f64,
    bound: f64,
    accepted: Option<Hypothesis>,
}

impl<'a> MatchReport<'a> {
    pub fn new(
        [first, second]: &'a [String; 2],
        settings: &MatchConfig,
        MatchStats {
            score,
            llr,
            accepted,
            work,
            ..
        }: MatchStats,
        elapsed: Duration,
    ) -> MatchReport<'a> {
        let seconds = elapsed.as_secs_f64();
        let known = score.games() > 0;
        MatchReport {
            first,
            second,
            seed: settings.seed,
            games: score.games(),
            wins: score.wins,
            draws: score.draws,
            losses: score.losses,
            pairs: score.pairs,
            score: known.then_some(score.points()),
            elo: known.then_some(score.elo().value),
            elo_margin: known.then_some(score.elo().margin),
            sprt: settings.sprt.map(|sprt| SprtReport {
                elo0: sprt.elo0,
                elo1: sprt.elo1,
                llr,
                bound: sprt.bound(),
                accepted,
            }),
            seconds,
            visits_per_second: work.visits as f64 / seconds,
            evaluations_per_second: work.usage.evaluations as f64 / seconds,
            mean_batch: work.usage.mean_batch(),
        }
    }

    /// A line for the progress bar.
    pub fn brief(&self) -> String {
        let elo = self.elo().map(|elo| format!("Elo {elo}"));
        let llr = self
            .sprt
            .as_ref()
            .map(|test| format!("LLR {:.2}", test.llr));
        let parts = [
            Some(self.results()),
            elo,
            llr,
            Some(rate(self.visits_per_second, "visits")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
    }

    pub fn print(&self, json: bool) -> Result<()> {
        if json {
            return print_json(self);
        }
        let out = &mut io::stdout();
        writeln!(out, "first:  {}", self.first)?;
        writeln!(out, "second: {}", self.second)?;
        writeln!(
            out,
            "games:  {} ({} for the first)",
            self.games,
            self.results()
        )?;
        if let (Some(score), Some(elo)) = (self.score, self.elo()) {
            let pairs = self.pairs.map(|count| count.to_string()).join(", ");
            writeln!(out, "pairs:  {pairs} (with 0, 0.5, 1, 1.5, 2 points)")?;
            writeln!(out, "score:  {:.1}%", 100.0 * score)?;
            writeln!(out, "Elo:    {elo} (95%)")?;
        }
        if let Some(SprtReport {
            elo0,
            elo1,
            llr,
            bound,
            accepted,
        }) = self.sprt
        {
            let verdict = match accepted {
                Some(Hypothesis::H0) => format!("H0 accepted, {elo0} Elo rather than {elo1}"),
                Some(Hypothesis::H1) => format!("H1 accepted, {elo1} Elo rather than {elo0}"),
                None => format!("undecided between {elo0} and {elo1} Elo"),
            };
            writeln!(
                out,
                "SPRT:   {verdict} (LLR {llr:.2}, bounds +/-{bound:.2})"
            )?;
        }
        Ok(writeln!(
            out,
            "speed:  {:.1} s, {}, {} in batches of {:.0}",
            self.seconds,
            rate(self.visits_per_second, "visits"),
            rate(self.evaluations_per_second, "evaluations"),
            self.mean_batch
        )?)
    }

    fn results(&self) -> String {
        format!("+{} ={} -{}", self.wins, self.draws, self.losses)
    }

    fn elo(&self) -> Option<String> {
        Some(format!("{:+.1} +/- {:.1}", self.elo?, self.elo_margin?))
    }
}

fn rate(per_second: f64, unit: &str) -> String {
    format!("{} {unit}/s", HumanCount(per_second as u64))
}
