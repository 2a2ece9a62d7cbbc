//! Self-play into the window and the folder, no faster than training can follow.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use shakmaty::KnownOutcome;

use super::folder::PLAYER;
use super::{Folder, Learning, POLL, Relay, Shared};
use crate::chess::{Opening, mix};
use crate::data::{self, Format, GameRecord, Provenance, Writer};
use crate::selfplay::{self, Event, Openings};
use crate::train::Episode;
use crate::train::corpus::{self, Find};

/// Self-play waits while so many batches' worth of its positions have had no training.
const BACKLOG_BATCHES: u64 = 32;
const RANDOM_OPENINGS: usize = 50_000;

/// Plays until the run stops.
pub fn play(shared: &Shared, relay: &Relay, folder: &Folder) -> Result<()> {
    let plan = shared.plan;
    let provenance = Provenance {
        player: PLAYER.into(),
        network_sha256: None,
        seed: shared.seed,
        settings: plan.play_flags.clone(),
    };
    let mut writer = Writer::create(&folder.games(), Format::Native, provenance)?;
    shared.next_game.fetch_max(writer.next_index(), Relaxed);
    let visits = || plan.visits(shared.refines, shared.positions.load(Relaxed));
    while !shared.is_stopping() {
        let first_game = shared.next_game.load(Relaxed);
        let settings = selfplay::Settings {
            first_game,
            seed: shared.seed,
            openings: openings(&plan.play.openings, &plan.learning, shared.seed, first_game),
            ..plan.self_play(visits(), relay.evaluator.backend())
        };
        let is_over = AtomicBool::new(false);
        selfplay::play(&relay.evaluator, &settings, &is_over, |event| {
            if let Event::Game(record) = event {
                take_in(shared, &record);
                writer.write(record)?;
                wait_for_training(shared);
            }
            is_over.fetch_or(shared.is_stopping() || visits() != settings.visits, Relaxed);
            Ok(())
        })?;
    }
    Ok(writer.finish()?)
}

/// Random moves are not trained on, so their number varies: the first moves must be learnt too.
pub fn openings(given: &Openings, learning: &Learning, seed: u64, first_game: u64) -> Openings {
    if given.chess960 || !given.book.is_empty() {
        return given.clone();
    }
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(mix(seed, first_game));
    let line = |_| {
        let random_plies = rng.random_range(0..=learning.opening_plies);
        Opening::new(
            &Openings {
                random_plies,
                ..Openings::default()
            }
            .draw(&mut rng),
        )
    };
    Openings {
        book: (0..RANDOM_OPENINGS).map(line).collect(),
        ..given.clone()
    }
}

fn take_in(shared: &Shared, record: &GameRecord) {
    shared.games.fetch_add(1, Relaxed);
    shared
        .draws
        .fetch_add((record.result == Some(KnownOutcome::Draw)).into(), Relaxed);
    shared.next_game.fetch_max(record.index + 1, Relaxed);
    if let Some(episode) = Episode::new(record, shared.value_mix()) {
        let before = shared
            .positions
            .fetch_add(episode.positions() as u64, Relaxed);
        shared
            .window
            .push(episode, shared.plan.window(shared.refines, before));
    }
}

/// Self-play has many batches on the device and training only one, so training would lose out.
pub fn wait_for_training(shared: &Shared) {
    let backlog = || {
        shared
            .window
            .added()
            .saturating_sub(shared.digested.load(Relaxed))
    };
    while backlog() > BACKLOG_BATCHES * shared.plan.setup.batch() as u64 && !shared.is_stopping() {
        thread::sleep(POLL);
    }
}

/// Fills the window with the folder's newest games.
pub fn recall(
    shared: &Shared,
    folder: &Folder,
    mut on_damage: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let setup = &shared.plan.setup;
    let capacity = shared
        .plan
        .window(shared.refines, shared.positions.load(Relaxed));
    let mut finds = corpus::read(
        data::sources(&folder.newest_games(shared.seed)?).into(),
        shared.value_mix(),
        setup.threads,
    );
    let (mut games, mut positions) = (Vec::new(), 0);
    while positions < capacity
        && let Some(find) = finds.next()
    {
        match find {
            Find::Game(episode) => positions += games.push_mut(episode).positions() as u64,
            Find::Damage(cause) => on_damage(&cause)?,
        }
    }
    games
        .into_iter()
        .rev()
        .for_each(|episode| shared.window.push(episode, capacity));
    Ok(())
}
