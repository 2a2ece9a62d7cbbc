//! Follows positions from games to samples, and compares them with the engine's own input.

mod distillation;
mod value;

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use shakmaty::{Color, KnownOutcome, Position};

use super::*;
use crate::backend::{Batch, Values};
use crate::chess::Game;
use crate::chess::parse::{self, Castling};
use crate::chess::pgn::PgnGame;
use crate::data::{GameRecord, Policy, Provenance, Termination};
use crate::encode::{Encoder, HistoryFill, InputFormat};
use crate::selfplay::Openings;
use crate::util::testing::wait_until;

const WHITE_WINS: KnownOutcome = KnownOutcome::Decisive {
    winner: Color::White,
};

fn record(game: Game, result: Option<KnownOutcome>) -> GameRecord {
    GameRecord::from_pgn(
        0,
        &PgnGame {
            tags: Vec::new(),
            game,
            result,
        },
    )
}

fn line(text: &str) -> Game {
    parse::game(text, Castling::Detect).unwrap()
}

fn random_games(count: usize, random_plies: u32) -> Vec<GameRecord> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let openings = Openings {
        random_plies,
        ..Openings::default()
    };
    (0..count)
        .map(|_| record(openings.draw(&mut rng), Some(WHITE_WINS)))
        .collect()
}

fn encoded(game: &Game, format: InputFormat, fill: HistoryFill) -> Batch {
    let mut batch = Batch::default();
    batch.push_with(|planes, moves| {
        Encoder { format, fill }.encode(game, &game.position().legal_moves(), planes, moves)
    });
    batch
}

fn loader_config(record: &GameRecord, batch: usize) -> LoaderConfig {
    episode_config(Episode::new(record, ValueMix::default()).unwrap(), batch)
}

fn episode_config(episode: Episode, batch: usize) -> LoaderConfig {
    let buffer = Arc::new(ReplayBuffer::default());
    buffer.push(episode, u64::MAX);
    LoaderConfig {
        parts: vec![BatchPart::new(buffer, batch)],
        priority: 0.0,
        format: InputFormat::Classical,
        teacher: None,
        seed: 1,
    }
}

#[test]
fn each_part_of_a_batch_has_its_own_weight() {
    let game = crate::chess::pgn::tests::game("1. e4 e5 *").game;
    let mut config = loader_config(&record(game, Some(WHITE_WINS)), 2);
    config.parts.push(BatchPart {
        weight: 0.25,
        ..config.parts[0].clone()
    });
    let mut loader = DataLoader::new(&config, 1, 0).unwrap();
    let samples = loader.take().unwrap();
    let sums = |at: usize| {
        let policy = &samples.policy[samples.positions.span(at)];
        [policy, &samples.targets[at].wdl].map(|targets| targets.iter().sum::<f32>())
    };
    let expected = [1.0, 1.0, 0.25, 0.25].map(|weight| [weight; 2]);
    assert_eq!([0, 1, 2, 3].map(sums), expected);
}

/// A game in which only the last move is trained on.
fn last_ply_of(game: Game) -> GameRecord {
    let mut record = record(game, Some(WHITE_WINS));
    record
        .plies
        .iter_mut()
        .rev()
        .skip(1)
        .for_each(|ply| ply.label = None);
    record
}

#[test]
fn a_replayed_position_is_encoded_as_in_its_whole_game() {
    let mut records = random_games(4, 300);
    let repeating = "startpos moves g1f3 g8f6 f3g1 f6g8 b1c3 b8c6 c3e4 c6e5 e4g5 e5g4 g5h3 g4h6 h3f4 h6f5 f4d5 f5d4 d5c3 d4c6 c3b1 c6b8 e2e4 a7a6 e4e5 d7d5 g1f3 g8f6 f3g1 f6g8 g1f3 g8h6 f3h4 h6f5 h4f3 f5h6 f3g1";
    records.push(record(line(repeating), Some(WHITE_WINS)));
    for record in records {
        let episode = Episode::new(&record, ValueMix::default()).unwrap();
        let (mut whole, mut replayed) = (Game::default(), Game::default());
        for (at, ply) in record.plies.iter().enumerate() {
            episode.replay(at, &mut replayed);
            for format in [
                InputFormat::Classical,
                InputFormat::Hectoplies,
                InputFormat::CanonicalV2,
            ] {
                let [whole, replayed] =
                    [&whole, &replayed].map(|game| encoded(game, format, HistoryFill::No));
                assert!(
                    whole.planes() == replayed.planes() && whole.moves() == replayed.moves(),
                    "ply {at}, {format:?}"
                );
            }
            let legal = whole.position().legal_moves();
            assert!(
                episode
                    .policy(at, legal.len())
                    .zip(&legal)
                    .all(|(p, &m)| (p - f32::from(m == ply.played)).abs() < 1e-6)
            );
            whole.push(ply.played);
        }
    }
}

#[test]
fn a_mirrored_sample_is_the_mirrored_game_with_the_same_policy() {
    assert_mirrors(InputFormat::Classical, 6);
    // It fills in missing history in only one way.
    assert_mirrors(InputFormat::Tactical, 4);
}

fn assert_mirrors(format: InputFormat, kinds_of_sample: usize) {
    // Promotions of every kind, and a last move that is trained on.
    let games = [
        "r1b4k/1P4P1/8/8/8/8/8/4K3 b - - 3 9 moves h8h7 b7a8r",
        "k4b1r/1P4P1/8/8/8/8/8/3K4 b - - 3 9 moves a8a7 g7h8r",
    ]
    .map(line);
    let describe = |batch: &Batch, at: usize, policy: &[f32]| {
        let span = batch.span(at);
        let mut moves: Vec<_> = batch.moves()[span.clone()]
            .iter()
            .zip(&policy[span])
            .map(|(&index, &p)| (index, p > 0.5))
            .collect();
        moves.sort();
        (batch.planes()[at].masks, moves)
    };
    let mut expected = HashSet::new();
    for mut game in games.clone() {
        let played = game.moves().last().unwrap();
        game.truncate(1);
        let policy = Policy::Played.probabilities(&game.position().legal_moves(), played);
        let bare = Game::new(game.position().clone());
        for (game, fill) in [
            (&game, HistoryFill::No),
            (&bare, HistoryFill::No),
            (&bare, HistoryFill::Always),
        ] {
            expected.insert(describe(&encoded(game, format, fill), 0, &policy));
        }
    }
    let loader_config = LoaderConfig {
        format,
        ..loader_config(&last_ply_of(games[0].clone()), 400)
    };
    let mut loader = DataLoader::new(&loader_config, 1, 0).unwrap();
    let samples = loader.take().unwrap();
    let found: HashSet<_> = (0..400)
        .map(|at| describe(&samples.positions, at, &samples.policy))
        .collect();
    assert!(found == expected && found.len() == kinds_of_sample);
}

#[test]
fn a_position_with_castling_rights_is_never_mirrored() {
    let mut loader = DataLoader::new(
        &loader_config(&last_ply_of(line("startpos moves e2e4")), 50),
        1,
        0,
    )
    .unwrap();
    let our_king = |planes: &crate::encode::Planes| planes.masks[5];
    assert!(
        loader
            .take()
            .unwrap()
            .positions
            .planes()
            .iter()
            .all(|planes| our_king(planes) == 1 << 4)
    );
}

#[test]
fn a_replay_buffer_keeps_the_newest_games_and_draws_every_position() {
    let buffer = ReplayBuffer::default();
    let records = random_games(5, 10);
    let episodes = || {
        records
            .iter()
            .map(|record| Episode::new(record, ValueMix::default()).unwrap())
    };
    episodes().for_each(|episode| buffer.push(episode, 25));
    assert_eq!((buffer.positions(), buffer.added()), (20, 50));
    let mut picks = Vec::new();
    buffer.draw(
        500,
        0.0,
        &mut Xoshiro256PlusPlus::seed_from_u64(1),
        &mut picks,
    );
    let drawn: HashSet<_> = picks
        .iter()
        .map(|(episode, at)| (episode.key(), *at))
        .collect();
    let newest = episodes()
        .skip(3)
        .flat_map(|episode| (0..10).map(move |at| (episode.key(), at)));
    assert_eq!(drawn, newest.collect());
}

#[test]
fn surprising_positions_are_drawn_by_the_power_of_their_surprise() {
    let mut game = record(line("startpos moves e2e4 e7e5"), Some(WHITE_WINS));
    for (ply, surprise) in game.plies.iter_mut().zip([0.28, 1.18]) {
        ply.label.as_mut().unwrap().surprise = surprise;
    }
    let buffer = ReplayBuffer::default();
    buffer.push(Episode::new(&game, ValueMix::default()).unwrap(), u64::MAX);
    for (priority, expected) in [(0.0, 0.5), (0.5, 2.0 / 3.0), (1.0, 0.8)] {
        let mut picks = Vec::new();
        buffer.draw(
            4000,
            priority,
            &mut Xoshiro256PlusPlus::seed_from_u64(1),
            &mut picks,
        );
        let share = picks.iter().filter(|(_, at)| *at == 1).count() as f32 / 4000.0;
        assert!((share - expected).abs() < 0.02, "{priority}: {share}");
    }
}

#[test]
fn a_data_loader_gives_the_same_batches_on_any_threads_and_from_any_start() {
    let loader_config = loader_config(&random_games(1, 100)[0], 8);
    let batches = |threads, first, count| {
        let mut loader = DataLoader::new(&loader_config, threads, first).unwrap();
        (0..count)
            .map(|_| loader.take().unwrap().positions.planes().to_vec())
            .collect::<Vec<_>>()
    };
    let all = batches(1, 0, 9);
    assert!(all[0] != all[1] && all[2..] == batches(3, 2, 7));
}

fn random_pgn(games: usize, plies: u32) -> String {
    random_games(games, plies)
        .iter()
        .map(|game| game.to_pgn(&Provenance::default()).to_string())
        .collect()
}

fn dataset_of(
    games: usize,
    capacity: u64,
    holds_out: bool,
    follows: bool,
) -> (Dataset, Vec<String>, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("games.pgn"), random_pgn(games, 8)).unwrap();
    fs::write(folder.path().join("broken.gz"), "broken").unwrap();
    let plan = DatasetConfig {
        capacity,
        value_mix: ValueMix::default(),
        holds_out,
        validation: Vec::new(),
        player: None,
        follows,
        threads: 2,
        seed: 1,
    };
    let mut damage = Vec::new();
    let dataset = Dataset::open(&[folder.path().into()], plan, &false.into(), |event| {
        if let DataEvent::Damage(cause) = event {
            damage.push(cause.to_owned());
        }
        Ok(())
    });
    (dataset.unwrap(), damage, folder)
}

fn keys(buffer: &ReplayBuffer) -> HashSet<u64> {
    let mut picks = Vec::new();
    buffer.draw(
        20_000,
        0.0,
        &mut Xoshiro256PlusPlus::seed_from_u64(1),
        &mut picks,
    );
    picks.iter().map(|(episode, _)| episode.key()).collect()
}

#[test]
fn whole_games_are_held_out_however_few_there_are() {
    let (dataset, damage, _) = dataset_of(1000, u64::MAX, true, false);
    assert!(matches!(&damage[..], [cause] if cause.contains("broken.gz")));
    assert_eq!(
        dataset.training.positions() + dataset.held_out.positions(),
        8000
    );
    assert!(keys(&dataset.training).is_disjoint(&keys(&dataset.held_out)));
    for (games, held_out) in [(1, 0), (2, 1), (17, 3), (100, 8)] {
        let (dataset, ..) = dataset_of(games, u64::MAX, true, false);
        assert_eq!(
            [dataset.training.positions(), dataset.held_out.positions()],
            [8 * (games as u64 - held_out), 8 * held_out]
        );
    }
}

#[test]
fn a_held_out_game_never_streams_into_training() {
    let (dataset, _, _folder) = dataset_of(30, 80, true, false);
    let mut seen = HashSet::new();
    for _ in 0..12 {
        let wanted = dataset.training.added() + 40;
        dataset.advance(40, |_| Ok(())).unwrap();
        wait_until("streamed", || dataset.training.added() >= wanted);
        seen.extend(keys(&dataset.training));
    }
    assert!(seen.len() == 28 && seen.is_disjoint(&keys(&dataset.held_out)));
}

#[test]
fn data_beyond_the_window_streams_through_it_again_and_again() {
    let (dataset, _, _folder) = dataset_of(30, 80, false, false);
    assert!(dataset.is_streaming);
    let mut seen = HashSet::new();
    for round in 1..=6 {
        dataset.advance(80, |_| Ok(())).unwrap();
        wait_until("streamed", || dataset.training.added() >= 80 * (round + 1));
        assert_eq!(dataset.training.positions(), 80);
        seen.extend(keys(&dataset.training));
    }
    assert_eq!(seen.len(), 30);
}

#[test]
fn a_followed_folder_gives_each_file_once_as_it_appears() {
    let (dataset, _, folder) = dataset_of(10, u64::MAX, false, true);
    for (name, plies, total) in [("b.pgn", 5, 130), ("a.pgn", 6, 190)] {
        let path = folder.path().join(name);
        crate::util::file::replace(&path, random_pgn(10, plies).as_bytes()).unwrap();
        wait_until("read the new file", || {
            dataset
                .advance(80, |_| panic!("no file is damaged"))
                .unwrap();
            dataset.training.added() >= total
        });
        assert_eq!(dataset.training.added(), total);
    }
    assert_eq!(keys(&dataset.training).len(), 30);
}
