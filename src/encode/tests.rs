//! The expected hashes come from lczero's and lc0's own encoders and tables.

use bytemuck::Zeroable;
use sha2::{Digest, Sha256};
use shakmaty::uci::UciMove;
use shakmaty::{Board, Move, Position, Rank, Role, Square, attacks};

use super::InputFormat::*;
use super::*;
use crate::chess::parse::{self, Castling};

const ENDING: &str = "8/8/3k4/8/8/2R5/1K6/7n w - - 0 50 moves c3c1 d6e7 b2a3 h1g3";

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn hash_of_words(words: &[impl ToString]) -> String {
    sha256(
        words
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(" "),
    )
}

fn encode(
    format: InputFormat,
    fill: HistoryFill,
    line: &str,
    moves: &[&str],
) -> (Planes, Vec<u16>) {
    let game = parse::game(line, Castling::Standard).unwrap();
    let moves: Vec<_> = moves
        .iter()
        .map(|text| parse::uci_move(game.position(), text).unwrap())
        .collect();
    let (mut planes, mut indices) = (Planes::zeroed(), Vec::new());
    Encoder { format, fill }.encode(&game, &moves, &mut planes, &mut indices);
    (planes, indices)
}

fn indices(format: InputFormat, line: &str, moves: &[&str]) -> Vec<u16> {
    encode(format, HistoryFill::No, line, moves).1
}

#[test]
fn planes_match_the_reference_engines() {
    use HistoryFill::{FenOnly, No};
    let lines = [
        "startpos",
        "startpos moves e2e4 g8f6 e4e5 d7d5 g1f3 b8c6 f3g1 c6b8 g1f3",
        "rnbqkbnr/ppp1p1pp/8/3pPp2/8/8/PPPP1PPP/RNBQKBNR w KQkq f6 0 3",
        ENDING,
    ];
    #[rustfmt::skip]
    let cases = [
        (LegacyV1, FenOnly, "6617889c674590c4 480bbc2f95e986d5 82d155bb9834bb14 26b37a76b91fb8ff"),
        (LegacyV2, FenOnly, "c33ae28cfa8081c3 f49c14041b5311fd 095c3d9b8ee607fe 00883b378fe5aace"),
        (Classical, No, "c33ae28cfa8081c3 f49c14041b5311fd 3d1da84dc35cbf38 00883b378fe5aace"),
        (Classical, FenOnly, "c33ae28cfa8081c3 f49c14041b5311fd 179988b1b3bdd880 e4d9df1ab8e61a18"),
        (CastlingPlane, FenOnly, "3e923b03b1c5d222 b546f8b87e03c23c a74380a2c94b6f5b e4d9df1ab8e61a18"),
        (Canonical, FenOnly, "3e923b03b1c5d222 1e683597133af203 21393cbfa8cfe70a c3bcab0ba08ac641"),
        (Hectoplies, FenOnly, "3e923b03b1c5d222 3a35dd9318d69e69 21393cbfa8cfe70a 2716e502d72564dc"),
        (CanonicalV2, FenOnly, "3e923b03b1c5d222 594dab792ce508cf 21393cbfa8cfe70a f8eeba8631a6b1cf"),
    ];
    for (format, fill, expected) in cases {
        let hashes = lines.map(|line| {
            let (planes, _) = encode(format, fill, line, &[]);
            let floats = (0..64 * format.planes()).map(|at| {
                let value = if at / 64 == format.clock_plane() {
                    planes.clock
                } else {
                    1.0
                };
                value * (planes.masks[at / 64] >> (at % 64) & 1) as f32
            });
            sha256(floats.flat_map(f32::to_le_bytes).collect::<Vec<_>>())[..16].to_owned()
        });
        assert_eq!(hashes.join(" "), expected, "{format:?} {fill:?}");
    }
}

#[test]
fn the_move_table_matches_the_reference_engines() {
    let mut table = vec![UciMove::Null; LegacyV1.policy_size()];
    for from in Square::ALL {
        for to in attacks::queen_attacks(from, Default::default()) | attacks::knight_attacks(from) {
            let ranks = (from.rank(), to.rank());
            let promotes = from.distance(to) == 1
                && matches!(
                    ranks,
                    (Rank::Seventh, Rank::Eighth) | (Rank::Second, Rank::First)
                );
            let roles = [
                None,
                Some(Role::Queen),
                Some(Role::Rook),
                Some(Role::Bishop),
            ];
            for promotion in roles.into_iter().take(if promotes { 4 } else { 1 }) {
                table[usize::from(policy::index(from, to, promotion))] = UciMove::Normal {
                    from,
                    to,
                    promotion,
                };
            }
        }
    }
    assert_eq!(
        hash_of_words(&table[..Classical.policy_size()]),
        "c4c47aca96e213995c772d1aab24498e3ad9c91209d3467889f20fa1a10678dd"
    );
    assert_eq!(
        hash_of_words(&table),
        "6d3a9f9dee03f01a87d8d8187dba44759064bc79c32eb9dcabe8d4a93368037d"
    );
}

#[test]
fn the_head_maps_match_lc0() {
    assert_eq!(
        hash_of_words(policy::convolution_offsets()),
        "90ac6847581b31a9f0dcd0f63bddf63e7be23f92fbb359a7f0beb5679d6c718c"
    );
    assert_eq!(
        hash_of_words(policy::attention_offsets()),
        "b3129ec3962d1bfc8ac72b115fe774eb2f120a9774c5268c7cdbcdbe319e4bdc"
    );
}

#[test]
fn both_colours_promote_to_the_same_four_indices() {
    let white = indices(
        Classical,
        "k7/4P3/K7/8/8/8/8/8 w",
        &["e7e8q", "e7e8r", "e7e8b", "e7e8n"],
    );
    let black = indices(
        Classical,
        "8/8/8/8/8/k7/4p3/K7 b",
        &["e2e1q", "e2e1r", "e2e1b", "e2e1n"],
    );
    assert_eq!(white, black);
    assert_eq!(white[..3], [1828, 1829, 1830]);
    assert!(white[3] < 1792);
}

#[test]
fn castling_is_king_takes_rook_and_legacy_v1_keeps_real_squares() {
    let line = "r3k2r/4p3/8/8/8/8/p7/2K5 b kq -";
    assert_eq!(
        indices(Classical, line, &["e8c8", "e8g8", "e7e5"]),
        [97, 103, 322]
    );
    assert_eq!(
        indices(LegacyV1, line, &["e8g8", "e7e5", "a2a1q"]),
        [1719, 1498, 1858]
    );
}

#[test]
fn the_canonical_transform_applies_to_moves() {
    assert_eq!(indices(Canonical, ENDING, &["c1c7"]), [634]);
}

#[test]
fn legal_moves_have_distinct_indices() {
    for game in crate::chess::sample_games(1, 300) {
        let legal = game.position().legal_moves();
        for format in [LegacyV1, Classical, Canonical] {
            let mut indices = Vec::new();
            let encoder = Encoder {
                format,
                fill: HistoryFill::No,
            };
            encoder.encode(&game, &legal, &mut Planes::zeroed(), &mut indices);
            indices.sort_unstable();
            indices.dedup();
            indices.retain(|&index| usize::from(index) < format.policy_size());
            assert_eq!(indices.len(), legal.len());
        }
    }
}

#[test]
fn all_reflections_of_a_pawnless_position_encode_alike() {
    let reflections: [fn(Square) -> Square; 3] = [
        Square::flip_horizontal,
        Square::flip_vertical,
        Square::flip_diagonal,
    ];
    // The second king stands on the diagonal, where the other pieces decide.
    for fen in ["8/2k5/8/8/1r6/7K/8/3Q4 w", "8/1K6/8/8/3q4/5k2/8/2R5 b"] {
        let position = parse::fen(fen, Castling::Standard).unwrap();
        let encodings = Vec::from_iter((0..8).map(|chosen| {
            let chosen = reflections
                .iter()
                .enumerate()
                .filter(|(bit, _)| chosen >> bit & 1 == 1);
            let reflect = |square| {
                chosen
                    .clone()
                    .fold(square, |square, (_, reflect)| reflect(square))
            };
            let board: Board = position
                .board()
                .iter()
                .map(|(square, piece)| (reflect(square), piece))
                .collect();
            let name = |m: &Move| format!("{}{}", reflect(m.from().unwrap()), reflect(m.to()));
            let moves: Vec<_> = position.legal_moves().iter().map(name).collect();
            let line = format!("{board} {}", position.turn().char());
            encode(
                Canonical,
                HistoryFill::No,
                &line,
                &Vec::from_iter(moves.iter().map(String::as_str)),
            )
        }));
        assert!(
            encodings.iter().all(|encoding| *encoding == encodings[0]),
            "{fen}"
        );
    }
}
