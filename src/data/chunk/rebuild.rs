//! Turns a chunk's records back into games, which any input format can then encode.

use bytemuck::Zeroable;
use shakmaty::{
    Bitboard, Board, CastlingMode, Chess, Color, File, KnownOutcome, Move, Position, PositionError,
    Role, Setup, Square,
};

use super::{PLY_LIMIT_FLAG, Record, Version};
use crate::backend::Values;
use crate::chess::Game;
use crate::data::{GameRecord, Label, Ply, Policy, Termination};
use crate::encode::{Encoder, HistoryFill, InputFormat, Planes};

/// lc0's rescorer sets it on records that are not to be trained on.
const DELETED_FLAG: u8 = 1 << 6;
/// The share of a record's policy that must fall on legal moves.
const LEGAL_SHARE: f32 = 0.98;

/// Joins records whose positions follow from each other by a legal move.
#[derive(Default)]
pub struct Rebuilder(Option<Draft>);

/// A game so far. The last label belongs to its current position, whose move is not yet known.
struct Draft {
    game: Game,
    labels: Vec<Option<Label>>,
    result: KnownOutcome,
    hit_ply_limit: bool,
}

impl Rebuilder {
    /// Adds a record, and passes on the game before it if it does not continue that one.
    pub fn push(
        &mut self,
        record: &Record,
        mut finished: impl FnMut(GameRecord),
    ) -> Result<(), &'static str> {
        let format = record.format().ok_or("the input format is unknown")?;
        let board = board(record, format);
        let link = self
            .0
            .as_ref()
            .and_then(|draft| link(draft.game.position(), &board));
        let (game, mut labels) = match (link, self.0.take()) {
            (Some(played), Some(mut draft)) => {
                draft.game.push(played);
                (draft.game, draft.labels)
            }
            (_, before) => {
                before
                    .into_iter()
                    .for_each(|draft| finished(draft.finish()));
                let start = position(record, format, board).ok_or("the position is illegal")?;
                (Game::new(start), Vec::new())
            }
        };
        let label = label(record, format, &game);
        let verdict = label
            .as_ref()
            .map(|_| ())
            .ok_or("the policy names illegal moves");
        labels.push(label);
        self.0 = Some(Draft {
            game,
            labels,
            result: record.result(),
            hit_ply_limit: flags(record) & PLY_LIMIT_FLAG != 0,
        });
        verdict
    }

    /// The last game.
    pub fn finish(&mut self) -> Option<GameRecord> {
        self.0.take().map(Draft::finish)
    }
}

impl Draft {
    /// The last move has no record after it. It is taken to be one that ends the game as the
    /// result says, if there is such a move, and else the best.
    fn finish(mut self) -> GameRecord {
        let plies = self.game.plies();
        let ending = self
            .game
            .position()
            .legal_moves()
            .into_iter()
            .find(|&last| {
                self.game.push(last);
                let position = self.game.position();
                let outcome = self
                    .game
                    .ending(&position.legal_moves())
                    .map(|ending| ending.outcome(position));
                self.game.truncate(plies);
                outcome == Some(self.result)
            });
        let best = self.labels[plies].as_ref().map(|label| label.best);
        let moves = self.game.moves().chain(ending.or(best));
        GameRecord {
            index: 0,
            start: self.game.frames()[0].position.clone(),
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

fn flags(record: &Record) -> u8 {
    if record.version >= Version::V5 {
        record.state()[6]
    } else {
        0
    }
}

/// The current position's pieces, on their real squares.
fn board(record: &Record, format: InputFormat) -> Board {
    let (us, transform) = (
        record.turn(),
        if format.is_canonical() {
            flags(record)
        } else {
            0
        },
    );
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

fn position(record: &Record, format: InputFormat, board: Board) -> Option<Chess> {
    let (us, state) = (record.turn(), record.state());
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
    setup
        .position(mode)
        .or_else(PositionError::ignore_impossible_check)
        .ok()
}

fn label(record: &Record, format: InputFormat, game: &Game) -> Option<Label> {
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
        .into_iter()
        .zip(stored)
        .filter(|&(_, weight)| weight > 0.0)
        .collect();
    if weights.iter().map(|&(_, weight)| weight).sum::<f32>() < LEGAL_SHARE {
        return None;
    }
    let &(best, _) = weights.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let values = |since: Version, q: usize, d: usize| {
        let values = (record.version >= since).then(|| Values {
            q: record.value(q),
            d: record.value(d),
            m: 0.0,
        });
        // Records made from PGN, or upgraded from older versions, have zeros here.
        values.filter(|values| values.q != 0.0 || values.d != 0.0)
    };
    Some(Label {
        full: flags(record) & DELETED_FLAG == 0,
        policy: Policy::Probabilities(weights),
        root_values: values(Version::V4, 0, 2),
        best_values: values(Version::V4, 1, 3),
        played_values: values(Version::V6, 9, 10),
        ..Label::imitating(best)
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::chess::parse::{self, Castling};
    use crate::data::{Item, scan};
    use crate::testing::shared;

    /// The games of some chunks, and how many records they have.
    fn rebuild(path: std::path::PathBuf) -> (Vec<GameRecord>, usize) {
        let (mut rebuilder, mut games, mut records) = (Rebuilder::default(), Vec::new(), 0);
        scan(&[path], |entry| match entry.item {
            Item::Record { record, .. } => {
                records += 1;
                let pushed = rebuilder.push(&record, |game| games.push(game));
                pushed.map_err(|cause| format!("{}: {cause}", entry.place))
            }
            _ => Ok(()),
        })
        .unwrap();
        games.extend(rebuilder.finish());
        (games, records)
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
