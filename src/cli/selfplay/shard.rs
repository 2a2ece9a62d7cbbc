//! `ouzel selfplay --shard`: one share of a run.

use std::fs;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::{Args, note_warnings, report, show};
use crate::cli::{announce, note, progress};
use crate::cluster::{self, MAX_SHARDS};
use crate::data::{Format, Shard, ShardWriter, cannot_save};
use crate::devices::OpenNetwork;
use crate::selfplay::{Manifest, SelfPlayConfig, ShardRun, ShardedRun};
use crate::util::signals;

/// `I/N`, with the number counted from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    number: u64,
    shards: u64,
}

/// Some schedulers count from 0 and some from 1, so `N/N` is `0/N`.
pub fn parse_part(text: &str) -> Result<Part, String> {
    let numbers = text
        .split_once('/')
        .map(|(i, n)| (i.parse::<u64>(), n.parse()));
    match numbers {
        Some((Ok(number), Ok(shards @ 1..=MAX_SHARDS))) if number <= shards => Ok(Part {
            number: number % shards,
            shards,
        }),
        _ => Err(format!(
            "expected I/N, with N from 1 to {MAX_SHARDS} and I from 0 to N"
        )),
    }
}

pub(super) fn format_name(format: Format) -> String {
    let value = format.to_possible_value();
    value.map_or(String::new(), |value| value.get_name().into())
}

pub(super) fn join(args: &Args, shards: u64) -> Result<ShardedRun> {
    let games = args
        .games
        .context("shards need --games, which counts those of all")?;
    let manifest = ShardedRun::manifest(
        &args.play.recipe,
        &args.backend_config,
        format_name(args.format),
    )?;
    ShardedRun::join(&args.out, args.seed, games, shards, manifest)
}

pub fn run(args: &Args, Part { number, shards }: Part) -> Result<()> {
    let stop = signals::stop_flag()?;
    let backend_config = cluster::confined(&args.backend_config);
    let mut config = args.play.config(&backend_config)?;
    let run = join(args, shards)?;
    config.seed = run.seed;
    let shard = run.shard(number);
    fs::create_dir_all(&shard.folder).with_context(|| cannot_save(&shard.folder))?;
    let open = || {
        let opened = backend_config.open()?;
        if backend_config.weights.is_none() {
            run.agree_on_built_in(opened.sha256)?;
        }
        Ok((opened, config))
    };
    play(
        shard,
        args.format,
        args.play.recipe.in_effect(),
        &stop,
        open,
    )
}

/// Plays what the shard lacks, and fails if it is stopped first. A finished one opens no device.
pub fn play(
    shard: Shard,
    format: Format,
    flags: Manifest,
    stop: &AtomicBool,
    open: impl FnOnce() -> Result<(OpenNetwork, SelfPlayConfig)>,
) -> Result<()> {
    let folder = shard.folder.clone();
    let size = shard.size();
    let mut writer = ShardWriter::open(shard, format)
        .with_context(|| format!("cannot use the games in {}", folder.display()))?;
    writer.damage.drain(..).for_each(note);
    let earlier = writer.saved();
    if writer.is_finished() {
        let folder = folder.display();
        let line = format!("the shard is finished already: {size} games in {folder}");
        return Ok(writeln!(io::stdout(), "{line}")?);
    }
    let (opened, config) = open()?;
    announce(&opened);
    note(format_args!(
        "seed: {}; games saved: {earlier} of {size}; threads: {}",
        config.seed, config.threads
    ));
    let config = SelfPlayConfig {
        games: size - earlier,
        ..config
    };
    let run = ShardRun {
        opened: &opened,
        flags,
        format,
        config: &config,
        stop,
    };
    let bar = progress::bar(config.games, "games");
    let start = Instant::now();
    let played = run.play(&mut writer, |statistics| show(&bar, statistics, start));
    bar.finish_and_clear();
    writer.damage.drain(..).for_each(note);
    note_warnings(config.tablebases.as_deref());
    let statistics = played?;
    ensure!(writer.is_finished(), stopped(writer.saved(), size));
    Ok(report(&statistics, &config, &folder, start)?)
}

pub(super) fn stopped(saved: u64, games: u64) -> String {
    format!("stopped with {saved} of {games} games saved; the same command goes on from there")
}
