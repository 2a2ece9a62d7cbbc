//! Turns a chunk's records back into games, which any input format can then encode.

use std::collections::VecDeque;
use std::{io, iter};

use bytemuck::Zeroable;
use shakmaty::{
    Bitboard, Board, CastlingMode, Chess, Color, File, KnownOutcome, Move, Position, Role, Setup,
    Square,
};

use super::{ChunkRecord, PLACEHOLDER_FLAG, PLY_LIMIT_FLAG, PROVEN_FLAG, Version};
use crate::backend::Values;
use crate::chess::{Game, parse};
use crate::data::{GameRecord, Label, Ply, Policy, Termination, damaged};
use crate::encode::{Encoder, HistoryFill, InputFormat, Planes};

/// The share of a record's policy that must fall on legal moves.
const LEGAL_SHARE: f32 = 0.98;

/// A game or a fault, with the number of its first record.
type NumberedGame = (usize, io::Result<GameRecord>);

/// Joins the records whose positions follow from each other by a legal move.
pub fn games(
    records: impl Iterator<Item = io::Result<ChunkRecord>>,
) -> impl Iterator<Item = NumberedGame> {
    let mut records = (1..).zip(records);
    let mut rebuilder = Rebuilder::default();
    iter::from_fn(move || {
        while rebuilder.ready.is_empty() {
            let Some((number, record)) = records.next() else {
                rebuilder.finish_game();
                break;
            };
            if let Err(fault) = record.and_then(|record| rebuilder.push(number, &record)) {
                rebuilder.ready.push_back((number, Err(fault)));
            }
        }
        rebuilder.ready.pop_front()
    })
}

#[derive(Default)]
struct Rebuilder {
    draft: Option<PartialGame>,
    finished: u64,
    /// Not yet passed on.
    ready: VecDeque<NumberedGame>,
}

/// A game so far. The last label belongs to its current position.
struct PartialGame {
    first_record: usize,
    game: Game,
    labels: Vec<Option<Label>>,
    /// The move from there, if its record tells.
    last_move: Option<Move>,
    result: KnownOutcome,
    hit_ply_limit: bool,
}

impl Rebuilder {
    fn push(&mut self, number: usize, record: &ChunkRecord) -> io::Result<()> {
        let format = record.format().expect("the record was checked");
        let board = board(record, format);
        let before = self.draft.as_ref().map(|draft| draft.game.position());
        let link = before
            .filter(|before| before.turn() != record.turn())
            .and_then(|before| link(before, &board));
        let draft = match (link, &mut self.draft) {
            (Some(played), Some(draft)) => {
                draft.game.push(played);
                draft
            }
            _ => {
                self.finish_game();
                let start = position(record, format, board)
                    .ok_or_else(|| damaged("the position is illegal"))?;
                self.draft.insert(PartialGame {
                    first_record: number,
                    game: Game::new(start),
                    labels: Vec::new(),
                    last_move: None,
                    result: record.result(),
                    hit_ply_limit: false,
                })
            }
        };
        let (label, played) = label(record, format, &draft.game).unzip();
        let is_sound = draft.labels.push_mut(label).is_some();
        draft.last_move = played.flatten();
        draft.result = record.result();
        draft.hit_ply_limit = flags(record) & PLY_LIMIT_FLAG != 0;
        is_sound
            .then_some(())
            .ok_or_else(|| damaged("the policy names illegal moves"))
    }

    fn finish_game(&mut self) {
        if let Some(draft) = self.draft.take() {
            self.ready
                .push_back((draft.first_record, Ok(draft.finish(self.finished))));
            self.finished += 1;
        }
    }
}

impl PartialGame {
    /// The last move has no record after it. Unless its own names it, it is taken to be one that
    /// ends the game as the result says, if there is such a move, and else the best.
    fn finish(mut self, index: u64) -> GameRecord {
        let plies = self.game.plies();
        let mut candidates = self.game.position().legal_moves();
        candidates.retain(|m| self.last_move.is_none_or(|last| last == *m));
        let ends_so =
            |&last: &Move| self.game.after(last, |game| game.outcome()) == Some(self.result);
        let ending = candidates.into_iter().find(ends_so);
        let best = self.labels[plies].as_ref().map(|label| label.best);
        let moves = self.game.moves().chain(self.last_move.or(ending).or(best));
        GameRecord {
            index,
            start: self.game.start().clone(),
            plies: moves
                .zip(self.labels)
                .map(|(played, label)| Ply { played, label })
                .collect(),
            result: Some(self.result),
            termination: match ending {
                _ if self.hit_ply_limit => Termination::PlyLimit,
                Some(_) => Termination::Rule,
                None => Termination::Other,
            },
        }
    }
}

fn flags(record: &ChunkRecord) -> u8 {
    if record.version >= Version::V5 {
        record.state()[6]
    } else {
        0
    }
}

/// The current position's pieces, on their real squares.
fn board(record: &ChunkRecord, format: InputFormat) -> Board {
    let us = record.turn();
    let transform = if format.is_canonical() {
        flags(record)
    } else {
        0
    };
    let undo: [(bool, fn(_) -> _); 4] = [
        (transform & 4 != 0, Bitboard::flip_anti_diagonal),
        (transform & 2 != 0, Bitboard::flip_vertical),
        (transform & 1 != 0, Bitboard::flip_horizontal),
        (us.is_black(), Bitboard::flip_vertical),
    ];
    let mut board = Board::empty();
    let pieces = [us, !us]
        .into_iter()
        .flat_map(|color| Role::ALL.map(|role| role.of(color)));
    for (piece, plane) in pieces.zip(record.pieces()) {
        let steps = undo.iter().filter(|(applies, _)| *applies);
        for square in steps.fold(plane, |plane, (_, reflect)| reflect(plane)) {
            board.set_piece_at(square, piece);
        }
    }
    board
}

/// The move that leads from `position` to `board`.
fn link(position: &Chess, board: &Board) -> Option<Move> {
    let changed = position.us() ^ board.by_color(position.turn());
    position.legal_moves().into_iter().find(|&m| {
        (m.is_castle() || changed.contains(m.to())) && {
            let mut next = position.clone();
            next.play_unchecked(m);
            next.board() == board
        }
    })
}

fn position(record: &ChunkRecord, format: InputFormat, board: Board) -> Option<Chess> {
    let us = record.turn();
    let state = record.state();
    let mut castling_rights = Bitboard::EMPTY;
    for (at, &right) in state[..4]
        .iter()
        .enumerate()
        .filter(|(_, right)| **right != 0)
    {
        let color: Color = us ^ (at >= 2);
        let rooks = board.by_piece(color.rook()) & color.backrank();
        castling_rights.extend(match format {
            InputFormat::LegacyV1 | InputFormat::Classical if at % 2 == 0 => rooks.first(),
            InputFormat::LegacyV1 | InputFormat::Classical => rooks.last(),
            _ => Some(Square::from_coords(
                File::new(right.trailing_zeros()),
                color.backrank(),
            )),
        });
    }
    let setup = Setup {
        board,
        turn: us,
        castling_rights,
        halfmoves: state[5].into(),
        ..Setup::default()
    };
    let mode = CastlingMode::detect(&setup);
    let position = parse::validate(setup, mode).ok();
    position.filter(|position| position.castles().castling_rights() == castling_rights)
}

/// The label, and the move played if the record names it.
fn label(record: &ChunkRecord, format: InputFormat, game: &Game) -> Option<(Label, Option<Move>)> {
    let legal = game.position().legal_moves();
    let mut indices = Vec::with_capacity(legal.len());
    let encoder = Encoder {
        format,
        fill: HistoryFill::No,
    };
    encoder.encode(game, &legal, &mut Planes::zeroed(), &mut indices);
    let stored = indices
        .iter()
        .map(|&index| record.probability(index.into()));
    let weights: Vec<_> = legal
        .iter()
        .copied()
        .zip(stored)
        .filter(|&(_, weight)| weight > 0.0)
        .collect();
    if weights.iter().map(|&(_, weight)| weight).sum::<f32>() < LEGAL_SHARE {
        return None;
    }
    let &(likeliest, _) = weights.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let values = |since: Version, [q, d, m]: [usize; 3]| {
        let values = (record.version >= since).then(|| Values {
            q: record.value(q),
            d: record.value(d),
            m: if record.version >= Version::V5 {
                record.value(m)
            } else {
                0.0
            },
        });
        // Records made from PGN, or upgraded from older versions, have zeros or NaN here.
        values.filter(|Values { q, d, m }| (*q != 0.0 || *d != 0.0) && (q + d + m).is_finite())
    };
    let search = record.search();
    let named = |index: u16| Some(legal[indices.iter().position(|&other| other == index)?]);
    let root_values = values(Version::V4, [0, 2, 4]);
    let label = Label {
        full: flags(record) & PLACEHOLDER_FLAG == 0,
        policy: Policy::Probabilities(weights),
        best: search
            .and_then(|search| named(search.best))
            .unwrap_or(likeliest),
        proven: search.is_some() && flags(record) & PROVEN_FLAG != 0,
        // Older records do not count the visits, but their values too come from a search.
        visits: search.map_or(root_values.is_some().into(), |search| search.visits),
        surprise: search.map_or(0.0, |search| search.surprise),
        root_values,
        best_values: values(Version::V4, [1, 3, 5]),
        played_values: values(Version::V6, [9, 10, 11]),
        network_values: values(Version::V6, [12, 13, 14]),
    };
    Some((label, search.and_then(|search| named(search.played))))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::chess::parse::{self, Castling};
    use crate::data::{Chunks, ScanItem, sources};
    use crate::util::testing::shared;

    /// The games of some chunks, and how many records they have.
    fn rebuild(path: std::path::PathBuf) -> (Vec<GameRecord>, usize) {
        let (mut games, mut records) = (Vec::new(), 0);
        for source in sources(&[path]) {
            for chunks in [Chunks::AsRecords, Chunks::AsGames] {
                let scanned = source.scan(chunks, |entry| {
                    match entry.item {
                        ScanItem::File { .. } => {}
                        ScanItem::Record { .. } => records += 1,
                        ScanItem::Game(game) => games.push(game),
                        ScanItem::Damage(cause) => return Err(format!("{}: {cause}", entry.place)),
                    }
                    Ok(())
                });
                scanned.unwrap();
            }
        }
        (games, records)
    }

    #[test]
    fn a_v6_game_loses_nothing_on_its_way_through_a_game() {
        let path = "tests/golden/chunks/lc0-v6-maia-1900.gz";
        let mut stored = Vec::new();
        let mut file = flate2::read::GzDecoder::new(fs::File::open(path).unwrap());
        io::copy(&mut file, &mut stored).unwrap();
        let written = crate::data::chunk::records(&rebuild(path.into()).0[0], Version::V6);
        assert_eq!(written.len(), stored.len());
        let records = |bytes| <[u8]>::chunks(bytes, Version::V6.bytes());
        for (ours, theirs) in records(&written).zip(records(&stored)) {
            // The probabilities before the planes are divided by their sum once more.
            let planes = Version::V6.planes_offset();
            assert_eq!(ours[planes..], theirs[planes..]);
        }
    }

    #[test]
    fn the_reference_chunks_give_back_their_games() {
        for name in ["lc0-v6-maia-1900", "lczero-net-v1", "lczero-net-v2"] {
            let (games, records) = rebuild(format!("tests/golden/chunks/{name}.gz").into());
            let listed = fs::read_to_string(format!("tests/golden/chunks/{name}.moves")).unwrap();
            assert_eq!(
                (games.len(), games[0].targets().count()),
                (1, records),
                "{name}"
            );
            let game =
                parse::game(&format!("startpos moves {listed}"), Castling::Standard).unwrap();
            let moves = games[0].plies[..records - 1].iter().map(|ply| ply.played);
            assert!(moves.eq(game.moves().take(records - 1)), "{name}");
        }
    }

    #[test]
    fn every_record_of_public_chunks_becomes_a_target() {
        let Some(folder) = shared("data/chunks") else {
            return;
        };
        let (games, records) = rebuild(folder);
        assert_eq!(games.iter().flat_map(GameRecord::targets).count(), records);
        assert!(
            games.len() < records / 20,
            "{} games of {records} records",
            games.len()
        );
        games.iter().for_each(|game| game.check().unwrap());
    }
}
