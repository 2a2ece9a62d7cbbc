//! `ouzel bench`: measures speed on varied positions.

mod fit;
mod net;
mod search;
mod suite;

use std::time::Duration;

use anyhow::Result;

use super::{announce, values};
use crate::bench::SEED;
use crate::devices::{BackendConfig, OpenNetwork};
use crate::net::{Network, Shape};
use crate::util::setting::Flags;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(
    after_help = "Without a command, it takes the main figures of the network, the search and self-play."
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    suite: suite::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Time the network alone: evaluations per second, and the latency of one batch
    Net(net::Args),
    /// Time one search: visits and evaluations per second, and bytes per visit
    Search(search::SearchArgs),
    /// Time self-play: visits, evaluations and positions per second
    Selfplay(Box<search::SelfPlayArgs>),
    /// Time training: samples per second
    Fit(fit::Args),
}

pub fn run(args: Args) -> Result<()> {
    let Some(command) = args.command else {
        return suite::run(args.suite);
    };
    match command {
        Command::Fit(args) => fit::run(args),
        Command::Net(args) => net::run(args),
        Command::Search(args) => search::run_search(args),
        Command::Selfplay(args) => search::run_self_play(*args),
    }
}

/// The flags that all benchmarks have.
#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    backend_config: Flags<BackendConfig>,
    /// Use a random network of this shape, such as 128x10 or 64-rrerere
    #[arg(long, conflicts_with = "weights")]
    shape: Option<Shape>,
    /// How long each measurement runs
    #[arg(long, default_value = "2", value_parser = values::seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Common {
    fn open(&self) -> Result<OpenNetwork> {
        let opened = match self.shape {
            Some(shape) => self.backend_config.0.open_on(
                Network::random(shape, SEED),
                format!("a random {shape} network"),
            ),
            None => self.backend_config.0.open(),
        };
        opened.inspect(announce)
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
