use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use shakmaty::{Chess, KnownOutcome, Move, Position};

use super::chunk::Version;
use super::*;
use crate::backend::Values;
use crate::chess::parse::{self, Castling};
use crate::chess::{Game, sample_games};
use crate::net::samples::unzipped;
use crate::util::testing::wait_until;

fn golden(name: &str) -> PathBuf {
    Path::new("tests/golden/chunks").join(name)
}

/// The game of a reference chunk, labelled with its moves alone.
fn golden_game(name: &str, result: &str) -> GameRecord {
    let moves = fs::read_to_string(golden(&format!("{name}.moves"))).unwrap();
    let game = parse::game(&format!("startpos moves {moves}"), Castling::Standard).unwrap();
    let pgn = crate::chess::pgn::PgnGame {
        tags: Vec::new(),
        game,
        result: result.parse().ok(),
    };
    GameRecord::from_pgn(0, &pgn)
}

fn float(record: &[u8], offset: usize) -> f32 {
    f32::from_le_bytes(*record[offset..].first_chunk().unwrap())
}

/// The legal moves' probabilities in a reference record, whose policy begins at `offset`.
fn stored_policy(
    game: &Game,
    format: crate::encode::InputFormat,
    record: &[u8],
    offset: usize,
) -> Vec<(Move, u16, f32)> {
    let encoder = crate::encode::Encoder {
        format,
        fill: crate::encode::HistoryFill::No,
    };
    let (legal, mut indices) = (game.position().legal_moves(), Vec::new());
    encoder.encode(
        game,
        &legal,
        &mut bytemuck::Zeroable::zeroed(),
        &mut indices,
    );
    legal
        .into_iter()
        .zip(indices)
        .map(|(m, index)| (m, index, float(record, offset + 4 * usize::from(index))))
        .collect()
}

/// The smallest visit counts that give these probabilities.
fn visits_behind(policy: &[(Move, u16, f32)]) -> Policy {
    let counts = |total: f32| {
        policy
            .iter()
            .map(move |&(m, _, p)| (m, (p * total).round() as u32))
    };
    let fits = |&total: &f32| {
        counts(total)
            .zip(policy)
            .all(|((_, count), &(.., p))| count as f32 / total == p)
    };
    Policy::Visits(counts((1..1000).map(|total| total as f32).find(fits).unwrap()).collect())
}

#[test]
fn chunks_equal_the_reference_engines_byte_for_byte() {
    use crate::encode::InputFormat::*;
    let cases = [
        ("lczero-net-v1", "1-0", Version::V2, LegacyV1),
        ("lczero-net-v2", "0-1", Version::V3, LegacyV2),
        ("lc0-v6-maia-1900", "1-0", Version::V6, Classical),
    ];
    for (name, result, version, format) in cases {
        let expected = unzipped(golden(&format!("{name}.gz")));
        let mut record = golden_game(name, result);
        let size = expected.len() / record.plies.len();
        // Only what the search found is taken from the reference.
        let mut game = Game::default();
        for (ply, stored) in record.plies.iter_mut().zip(expected.chunks(size)) {
            let label = ply.label.as_mut().unwrap();
            let policy = stored_policy(
                &game,
                format,
                stored,
                if version == Version::V6 { 8 } else { 4 },
            );
            label.policy = visits_behind(&policy);
            if version == Version::V6 {
                let values = |at, step| {
                    Some(Values {
                        q: float(stored, at),
                        d: float(stored, at + step),
                        m: float(stored, at + 2 * step),
                    })
                };
                (label.root_values, label.best_values) = (values(8280, 8), values(8284, 8));
                (label.played_values, label.network_values) = (values(8316, 4), values(8328, 4));
                label.visits = float(stored, 8340).to_bits();
                label.best = policy
                    .iter()
                    .find(|entry| entry.1.to_le_bytes() == stored[8346..8348])
                    .unwrap()
                    .0;
                label.surprise = float(stored, 8348);
                label.proven = stored[8278] & 8 != 0;
            }
            game.push(ply.played);
        }
        let written = chunk::records(&record, version);
        assert_eq!(written.len(), expected.len(), "{name}");
        let difference = written
            .iter()
            .zip(&expected)
            .position(|(ours, theirs)| ours != theirs);
        assert_eq!(
            difference.map(|at| (at / size, at % size)),
            None,
            "{name}: (record, offset)"
        );
    }
}

fn random_values(rng: &mut impl RngExt) -> Option<Values> {
    let q: f32 = rng.random_range(-1.0..=1.0);
    Some(Values {
        q,
        d: rng.random::<f32>() * (1.0 - q.abs()),
        m: rng.random_range(0.0..300.0),
    })
}

/// A label of 32 visits with nothing left out. Gumbel's targets are as flat as they come.
fn random_label(position: &Chess, played: Move, gumbel: bool, rng: &mut impl RngExt) -> Label {
    let legal = position.legal_moves();
    let mut visits: Vec<_> = legal.iter().map(|&m| (m, 0)).collect();
    (0..31).for_each(|_| visits[rng.random_range(0..legal.len())].1 += 1);
    let weights = legal
        .iter()
        .map(|&m| (m, rng.random_range(0.0..3.0f32).exp()))
        .collect();
    let mut label = Label {
        full: rng.random(),
        policy: if gumbel {
            Policy::Probabilities(weights)
        } else {
            Policy::Visits(visits)
        },
        best: if gumbel && rng.random_bool(0.75) {
            played
        } else {
            legal[rng.random_range(0..legal.len())]
        },
        proven: rng.random(),
        visits: 32,
        surprise: rng.random_range(0.0..4.0),
        root_values: random_values(rng),
        best_values: random_values(rng),
        played_values: random_values(rng),
        network_values: random_values(rng),
    };
    if label.best == played {
        label.played_values = label.best_values;
    }
    label
}

/// A game of random moves, whose boards stay fuller than real ones.
fn random_record(index: u64, start: Chess, gumbel: bool) -> GameRecord {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(index);
    let (mut position, mut plies) = (start.clone(), Vec::new());
    while plies.len() < 120 && !position.is_game_over() {
        let legal = position.legal_moves();
        let played = legal[rng.random_range(0..legal.len())];
        plies.push(Ply {
            played,
            label: Some(random_label(&position, played, gumbel, rng)),
        });
        position.play_unchecked(played);
    }
    GameRecord {
        index,
        start,
        plies,
        result: Some(KnownOutcome::Draw),
        termination: Termination::PlyLimit,
    }
}

fn native_file(records: &[GameRecord]) -> Vec<u8> {
    let blocks: Vec<_> = records
        .iter()
        .flat_map(|record| Format::Native.encode(record).unwrap())
        .collect();
    native::file(&provenance(), &blocks)
}

fn provenance() -> Provenance {
    Provenance {
        player: "64x6".into(),
        network_sha256: Some("ab".repeat(32)),
        seed: u64::MAX,
        settings: [("visits".into(), "32".into())].into(),
    }
}

fn read_native(file: &[u8]) -> std::io::Result<Vec<GameRecord>> {
    let (found, reader) = native::Reader::new(file)?;
    assert_eq!(found, provenance());
    reader.collect()
}

/// Holds a decoded game to the bounds that `native/game.rs` states.
fn assert_within_bounds(original: &GameRecord, copy: &GameRecord) {
    let outline = |record: &GameRecord| {
        (
            record.index,
            record.result,
            record.termination,
            record.to_pgn(&provenance()).to_string(),
        )
    };
    assert_eq!(outline(original), outline(copy));
    let game = original.game();
    for ((ply, copy), frame) in original.plies.iter().zip(&copy.plies).zip(game.frames()) {
        let (Some(label), Some(copy)) = (&ply.label, &copy.label) else {
            assert_eq!(ply, copy);
            continue;
        };
        assert_eq!(
            (label.full, label.proven, label.best, label.visits),
            (copy.full, copy.proven, copy.best, copy.visits)
        );
        assert!((label.surprise.sqrt() - copy.surprise.sqrt()).abs() <= 0.008);
        for pair in label.values().into_iter().zip(copy.values()) {
            let (Some(a), Some(b)) = pair else {
                assert_eq!(pair, (None, None));
                continue;
            };
            assert!(
                (a.q - b.q).abs() <= 2.5e-4
                    && (a.d - b.d).abs() <= 5e-4
                    && (a.m - b.m).abs() <= 0.5,
                "{a:?} {b:?}"
            );
        }
        let legal = frame.position.legal_moves();
        if let (Policy::Visits(a), Policy::Visits(b)) = (&label.policy, &copy.policy) {
            assert_eq!(record::weights_of(&legal, a), record::weights_of(&legal, b));
        }
        let [a, b] = [label, copy].map(|label| label.policy.probabilities(&legal, ply.played));
        let moved = a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>() / 2.0;
        assert!(moved <= (legal.len() as f32).sqrt() / 128.0, "{moved}");
    }
}

#[test]
fn native_games_read_back_within_their_bounds_from_48_bytes_a_position() {
    for gumbel in [false, true] {
        let starts = sample_games(5, 10)
            .into_iter()
            .map(|game| game.position().clone())
            .chain(vec![Chess::default(); 30]);
        let records: Vec<_> = (0..)
            .zip(starts)
            .map(|(index, start)| random_record(index, start, gumbel))
            .collect();
        let file = native_file(&records);
        let copies = read_native(&file).unwrap();
        assert_eq!(copies.len(), records.len());
        records
            .iter()
            .zip(&copies)
            .for_each(|(record, copy)| assert_within_bounds(record, copy));
        let positions: usize = records.iter().map(|record| record.plies.len()).sum();
        assert!(
            file.len() <= 48 * positions,
            "{} bytes a position",
            file.len() / positions
        );
    }
}

/// Games that use every field of the format, and do not depend on a random generator.
fn fixture_games() -> Vec<GameRecord> {
    let line = "r3k2r/1P6/8/8/3p4/8/4P3/RK5R w HAha - 7 30 moves e2e4 d4e3 b7a8n e8h8";
    let game = parse::game(line, Castling::Chess960).unwrap();
    let moves: Vec<_> = game.moves().collect();
    let other = |at: usize, text| parse::uci_move(&game.frames()[at].position, text).unwrap();
    let values = |q| {
        Some(Values {
            q,
            d: 0.25,
            m: 41.0,
        })
    };
    let labels = [
        None,
        Some(Label {
            policy: Policy::Visits(vec![(other(1, "h8h1"), u32::MAX), (moves[1], 3)]),
            best: other(1, "h8h1"),
            visits: u32::MAX,
            surprise: 0.7,
            root_values: values(0.1),
            best_values: values(0.2),
            played_values: values(-0.3),
            network_values: values(0.4),
            ..Label::imitating(moves[1])
        }),
        Some(Label {
            full: false,
            proven: true,
            policy: Policy::Probabilities(vec![
                (other(2, "b7a8q"), 0.7),
                (moves[2], 0.2),
                (other(2, "b1a1"), 0.1),
            ]),
            root_values: values(-0.75),
            ..Label::imitating(moves[2])
        }),
        Some(Label::imitating(moves[3])),
    ];
    let plies = moves
        .iter()
        .zip(labels)
        .map(|(&played, label)| Ply { played, label })
        .collect();
    let start = game.frames()[0].position.clone();
    vec![
        GameRecord {
            index: 1 << 40,
            start,
            plies,
            result: None,
            termination: Termination::Other,
        },
        golden_game("lc0-v6-maia-1900", "1-0"),
    ]
}

/// The file must never be rewritten: it stands for the files that users have.
const VERSION_1: &str = "tests/fixtures/version-1.ouzel";

#[test]
fn version_1_files_stay_readable() {
    let copies = read_native(&fs::read(VERSION_1).unwrap()).unwrap();
    assert_eq!(copies.len(), 2);
    fixture_games()
        .iter()
        .zip(&copies)
        .for_each(|(record, copy)| assert_within_bounds(record, copy));
}

#[test]
fn weights_find_their_moves_as_by_a_plain_search() {
    let crowded = "R6R/3Q4/1Q4Q1/4Q3/2Q4Q/Q4Q2/pp1Q4/kBNN1KB1 w";
    let promoting = "r3k2r/1P4P1/8/3pP3/8/8/8/R3K2R w KQkq d6";
    let [crowded, promoting] =
        [crowded, promoting].map(|fen| parse::fen(fen, Castling::Standard).unwrap().legal_moves());
    let listed: Vec<_> = (promoting.iter().rev().chain(&crowded).copied())
        .zip(1..)
        .collect();
    for legal in [&crowded[..], &promoting, &Chess::default().legal_moves()] {
        let weight = |&m: &Move| listed.iter().find(|it| it.0 == m).map_or(0, |it| it.1);
        let expected: Vec<u32> = legal.iter().map(weight).collect();
        assert_eq!(record::weights_of(legal, &listed), expected);
    }
}

#[test]
fn the_same_games_still_give_the_bytes_of_version_1() {
    assert_eq!(native_file(&fixture_games()), fs::read(VERSION_1).unwrap());
}

#[test]
fn any_cut_or_flipped_bit_of_a_native_file_is_found() {
    let file = native_file(&fixture_games()[..1]);
    for at in 0..file.len() {
        assert!(read_native(&file[..at]).is_err(), "cut at {at}");
        let mut flipped = file.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(read_native(&flipped).is_err(), "flip at {at}");
    }
}

#[test]
fn nonsense_under_a_right_checksum_never_decodes_to_an_unsound_game() {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(0);
    let block = Format::Native.encode(&fixture_games()[0]).unwrap();
    for _ in 0..3000 {
        let mut block = block[..block.len() - 4].to_vec();
        let at = rng.random_range(4..block.len());
        block[at] = rng.random();
        block.extend(crc32fast::hash(&block).to_le_bytes());
        for record in read_native(&native::file(&provenance(), &block)).unwrap_or_default() {
            assert_eq!(record.check(), Ok(()));
        }
    }
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn write_games(folder: &Path, format: Format, indices: impl IntoIterator<Item = u64>) -> u64 {
    let mut writer = Writer::create(folder, format, provenance()).unwrap();
    let next_index = writer.next_index();
    for index in indices {
        let mut record = golden_game("lczero-net-v2", "0-1");
        record.plies.truncate(4);
        writer.write(GameRecord { index, ..record }).unwrap();
    }
    writer.finish().unwrap();
    next_index
}

#[test]
fn a_rerun_adds_to_a_folder_and_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    assert_eq!(write_games(folder, Format::V6, [1, 0]), 0);
    assert_eq!(write_games(folder, Format::V6, [1]), 2);
    assert_eq!(write_games(folder, Format::Native, [7]), 2);
    assert_eq!(write_games(folder, Format::Native, []), 8);
    let endings = [
        "00000000.gz",
        "00000001.gz",
        "00000001_0002.gz",
        "00000007.ouzel",
    ];
    assert_eq!(
        names(folder),
        endings.map(|ending| format!("game_ffffffffffffffff_{ending}"))
    );
}

#[test]
fn lczero_chunks_are_numbered_past_the_files_already_there() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("training.1.gz"), "kept").unwrap();
    assert!(write_games(folder.path(), Format::Lczero, [0]) > 5);
    assert_eq!(names(folder.path()), ["training.1.gz", "training.2.gz"]);
    assert_eq!(
        fs::read(folder.path().join("training.1.gz")).unwrap(),
        b"kept"
    );
    assert_eq!(
        unzipped(folder.path().join("training.2.gz")).len(),
        4 * 8276
    );
}

#[test]
fn a_game_reaches_the_disk_without_waiting_for_the_next_and_the_files_stay_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path(), Format::Native, provenance()).unwrap();
    let game = |index| GameRecord {
        index,
        ..fixture_games().remove(1)
    };
    writer.write(game(9)).unwrap();
    let is_game_file = |name: &String| name.ends_with(".ouzel");
    wait_until("saved", || names(folder.path()).iter().any(is_game_file));
    writer.write(game(3)).unwrap();
    writer.finish().unwrap();
    let first_game =
        |name: &String| read_native(&fs::read(folder.path().join(name)).unwrap()).unwrap()[0].index;
    assert_eq!(
        names(folder.path())
            .iter()
            .map(first_game)
            .collect::<Vec<_>>(),
        [9, 3]
    );
}

#[test]
fn a_game_with_a_nan_is_refused_and_those_before_it_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path(), Format::Native, provenance()).unwrap();
    let mut record = fixture_games().remove(1);
    writer.write(record.clone()).unwrap();
    record.plies[2].label.as_mut().unwrap().root_values = Some(Values {
        q: f32::NAN,
        d: 0.0,
        m: 0.0,
    });
    let error = writer
        .write(record)
        .and_then(|()| writer.finish())
        .unwrap_err();
    assert!(
        format!("{error:#}").ends_with("game 0, ply 3: a value is not finite"),
        "{error}"
    );
    let [name] = &names(folder.path())[..] else {
        panic!("one file")
    };
    assert_eq!(
        read_native(&fs::read(folder.path().join(name)).unwrap())
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_folder_that_goes_away_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path(), Format::V6, provenance()).unwrap();
    folder.close().unwrap();
    let error = writer
        .write(fixture_games().remove(1))
        .and_then(|()| writer.finish())
        .unwrap_err();
    assert!(
        error.to_string().starts_with("cannot save games in"),
        "{error}"
    );
}

#[test]
fn chunks_leave_out_openings_and_fast_searches() {
    let mut record = golden_game("lc0-v6-maia-1900", "1-0");
    let whole = chunk::records(&record, Version::V6);
    record.plies[0].label = None;
    record.plies[1].label.as_mut().unwrap().full = false;
    assert!(chunk::records(&record, Version::V6) == whole[2 * 8356..]);
}

#[test]
fn a_fast_search_within_a_game_is_a_placeholder_in_v6() {
    let mut record = golden_game("lc0-v6-maia-1900", "1-0");
    let whole = chunk::records(&record, Version::V6);
    record.plies[5].label.as_mut().unwrap().full = false;
    let marked = chunk::records(&record, Version::V6);
    let changes = (0..whole.len()).map(|at| (at, whole[at] ^ marked[at]));
    let changes: Vec<_> = changes.filter(|&(_, bits)| bits != 0).collect();
    assert_eq!(changes, [(5 * 8356 + 8278, 64)]);
}

#[test]
fn every_version_of_a_record_is_read() {
    let [v2, v3, v6] = ["lczero-net-v1", "lczero-net-v2", "lc0-v6-maia-1900"]
        .map(|name| unzipped(golden(&format!("{name}.gz"))));
    let (v2, v3, v6) = (&v2[..8604], &v3[..8276], &v6[..8356]);
    let planes = v2[7700..8596]
        .chunks(8)
        .map(|plane| format!("{:016x}\n", u64::from_be_bytes(plane.try_into().unwrap())));
    let flags = v2[8596..8603].iter().map(|flag| format!("{flag}\n"));
    let policy = (0..1924).map(|index| format!("{} ", float(v2, 4 + 4 * index)));
    let text = planes.chain(flags).chain(policy).collect::<String>() + "\n1\n";
    let renumbered = |version: u8, parts: &[&[u8]]| [&[version], &parts.concat()[1..]].concat();
    let records = [
        (text.into_bytes(), "1-0"),
        (v2.to_vec(), "1-0"),
        (v3.to_vec(), "0-1"),
        (renumbered(4, &[v3, &[0; 16]]), "0-1"),
        (renumbered(5, &[&v6[..8279], &[1], &v6[8280..8308]]), "1-0"),
        (v6.to_vec(), "1-0"),
        (renumbered(7, &[v6, &[0; 40]]), "1-0"),
    ];
    for (record, result) in records {
        let twice = record.repeat(2);
        let reader = chunk::ChunkReader::recognise(&twice, &twice[..]).unwrap();
        let results: Vec<_> = reader
            .map(|record| record.unwrap().result().as_str())
            .collect();
        assert_eq!(results, [result; 2]);
        let cut = &twice[..twice.len() - 3];
        let sound: Vec<_> = chunk::ChunkReader::recognise(cut, cut)
            .unwrap()
            .map(|record| record.is_ok())
            .collect();
        assert_eq!(sound, [true, false]);
    }
}
