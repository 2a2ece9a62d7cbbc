//! Reads positions and moves as GUIs, board editors and test suites write them.
//!
//! Castling rights and en-passant squares that contradict the board are dropped, and missing
//! fields get their defaults. A board that cannot be played from is an error.

use std::num::NonZeroU32;

use shakmaty::uci::UciMove;
use shakmaty::{
    Bitboard, Board, CastlingMode, Chess, Color, File, FromSetup, Move, Position, PositionError,
    PositionErrorKinds, Role, Setup, Square,
};

use super::Game;

/// Far past the fifty-move rule, yet small enough for a network's input and a record's byte.
const MAX_HALFMOVES: u32 = 255;
const MAX_FULLMOVES: u32 = 1_000_000;
/// A side with more pieces than a game starts with may have only so many queens, so that its moves
/// fit a node, which holds 255. The most pseudo-legal moves that simulated annealing finds are 242
/// with 16 pieces, 241 with 12 queens, and 271 with neither limit.
const STARTING_PIECES: usize = 16;
const MAX_QUEENS: usize = 12;
/// The most legal moves known within those limits, which are 239.
#[cfg(test)]
pub const MOST_MOVES: &str = "kBQ4Q/1n2Q3/KQ4Q1/3Q4/Q4Q2/Q1Q4Q/4Q3/1Q4Q1 w - - 0 1";
/// With fewer, rights that do not fit are likelier a board editor's leftovers.
const DISPLACED_IN_CHESS960: usize = 3;

/// What `KQkq` means when the king or the rook is not on its usual square. Rights given as the
/// rooks' files always mean Chess960.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Castling {
    /// The right is a mistake, and is dropped.
    Standard,
    /// The right belongs to the outermost rook.
    Chess960,
    /// Chess960 if the rights can stem from a Chess960 start position: one that both sides share,
    /// or one for each if several pieces are off their usual squares.
    Detect,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("expected a FEN or `startpos`")]
    Missing,
    #[error("`{text}` is not {expected}")]
    Field {
        text: String,
        expected: &'static str,
    },
    #[error("illegal position: {0}")]
    Position(&'static str),
    #[error("illegal move `{0}`")]
    IllegalMove(String),
}

/// The start of some input, short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 80;
    let shown = text
        .chars()
        .take(LONGEST)
        .map(|c| if c.is_control() { '?' } else { c });
    shown
        .chain(text.chars().nth(LONGEST).map(|_| '…'))
        .collect()
}

fn bad_field(text: &str, expected: &'static str) -> ParseError {
    ParseError::Field {
        text: excerpt(text),
        expected,
    }
}

/// Reads `startpos`, `fen FEN`, a bare FEN or an EPD, then `moves` and UCI moves if there are any.
pub fn game(line: &str, castling: Castling) -> Result<Game, ParseError> {
    let mut words = line.split_whitespace().peekable();
    words.next_if_eq(&"position");
    words.next_if_eq(&"fen");
    // Once an EPD's operations begin, `moves` is only a word in a comment.
    let in_operations = |word: &str| word.contains([';', '"']);
    let mut operations = false;
    let start: Vec<&str> = words
        .by_ref()
        .take_while(|&word| {
            operations |= in_operations(word);
            operations || word != "moves"
        })
        .collect();
    let mut game = Game::new(match start[..] {
        ["startpos"] => validate(
            Setup::default(),
            CastlingMode::from_chess960(castling == Castling::Chess960),
        )?,
        ["startpos", word, ..] => return Err(bad_field(word, "the word `moves`")),
        _ => fen(&start.join(" "), castling)?,
    });
    for word in words {
        let m = uci_move(game.position(), word)?;
        if is_one_queen_too_many(game.position(), m) {
            return Err(ParseError::Position(
                "a side with over 16 pieces gets more than 12 queens",
            ));
        }
        game.push(m);
    }
    Ok(game)
}

/// Reads a legal move. Castling may be the king's two steps or king takes rook.
pub fn uci_move(position: &Chess, text: &str) -> Result<Move, ParseError> {
    let uci = UciMove::from_ascii(text.to_ascii_lowercase().as_bytes());
    uci.map_err(|_| bad_field(text, "a move like e2e4 or e7e8q"))?
        .to_move(position)
        .map_err(|_| ParseError::IllegalMove(text.to_owned()))
}

/// Reads a FEN or an EPD. Of an EPD's operations only the counters `hmvc` and `fmvn` are used.
pub fn fen(text: &str, castling: Castling) -> Result<Chess, ParseError> {
    let (fields, operations) = text.split_once(';').unwrap_or((text, ""));
    let mut words = fields.split_whitespace().peekable();
    let mut setup = Setup::empty();
    let board = words.next().ok_or(ParseError::Missing)?;
    setup.board = Board::from_ascii_board_fen(board.trim_end_matches('/').as_bytes())
        .map_err(|_| bad_field(board, "a FEN board of eight ranks with eight squares each"))?;
    setup.turn = match words.next() {
        None | Some("w" | "W") => Color::White,
        Some("b" | "B") => Color::Black,
        Some(word) => return Err(bad_field(word, "a side to move (w or b)")),
    };
    let is_counter = |word: &&str| counter(word).is_some();
    let rights = words.next_if(|word| !is_counter(word)).unwrap_or("-");
    let mode = set_castling_rights(&mut setup, rights, castling)?;
    if let Some(word) = words
        .next_if(|word| !is_counter(word))
        .filter(|&word| word != "-")
    {
        let square = word.to_ascii_lowercase().parse();
        setup.ep_square = Some(square.map_err(|_| bad_field(word, "an en-passant square or -"))?);
    }

    let mut halfmoves = words.next_if(is_counter).and_then(counter);
    let mut fullmoves = words.next_if(is_counter).and_then(counter);
    if let Some(word) = words.next_if(|word| word.parse::<UciMove>().is_ok()) {
        return Err(bad_field(word, "the word `moves`"));
    }
    let first_operation = words.collect::<Vec<_>>().join(" ");
    for operation in operations.split(';').chain([first_operation.as_str()]) {
        match operation.trim().split_once(char::is_whitespace) {
            Some(("hmvc", count)) => halfmoves = counter(count.trim()),
            Some(("fmvn", count)) => fullmoves = counter(count.trim()),
            _ => {}
        }
    }
    setup.halfmoves = halfmoves.unwrap_or(0).min(MAX_HALFMOVES);
    setup.fullmoves =
        NonZeroU32::new(fullmoves.unwrap_or(1).min(MAX_FULLMOVES)).unwrap_or(NonZeroU32::MIN);
    validate(setup, mode)
}

/// Reads a whole number of any size. A negative one counts as 0.
fn counter(word: &str) -> Option<u32> {
    let digits = word.strip_prefix('-').unwrap_or(word);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(if digits == word {
        digits.parse().unwrap_or(u32::MAX)
    } else {
        0
    })
}

fn set_castling_rights(
    setup: &mut Setup,
    field: &str,
    castling: Castling,
) -> Result<CastlingMode, ParseError> {
    let board = &setup.board;
    let (mut corners, mut rooks) = (Bitboard::EMPTY, Bitboard::EMPTY);
    let mut names_files = false;
    let mut contradicted = false;
    for letter in field.chars().filter(|&letter| letter != '-') {
        let color = Color::from_white(letter.is_ascii_uppercase());
        let home = board.by_color(color) & color.backrank();
        let candidates = home & (board.rooks() | board.kings());
        let on_file = |file| Square::from_coords(file, color.backrank());
        let (corner, rook) = match letter.to_ascii_lowercase() {
            'k' => (on_file(File::H), candidates.last()),
            'q' => (on_file(File::A), candidates.first()),
            file => {
                let file = File::from_char(file)
                    .ok_or_else(|| bad_field(field, "a set of castling rights or -"))?;
                names_files = true;
                (on_file(file), Some(on_file(file)))
            }
        };
        corners.add(corner);
        match rook
            .filter(|&rook| (home & board.rooks()).contains(rook) && (home & board.kings()).any())
        {
            Some(rook) => rooks.add(rook),
            None => contradicted = true,
        }
    }

    setup.castling_rights = rooks;
    let chess960 = names_files
        || match castling {
            Castling::Standard => false,
            Castling::Chess960 => true,
            Castling::Detect => {
                let is_double = Color::ALL.iter().all(|&side| fits_a_start(setup, &[side]))
                    && displaced_pieces(&setup.board) >= DISPLACED_IN_CHESS960;
                !contradicted
                    && (is_double || fits_a_start(setup, &Color::ALL))
                    && CastlingMode::detect(setup).is_chess960()
            }
        };
    if !chess960 {
        setup.castling_rights = corners;
    }
    Ok(CastlingMode::from_chess960(chess960))
}

/// The pieces on their own back rank that standard chess starts elsewhere.
fn displaced_pieces(board: &Board) -> usize {
    let usual = Board::new();
    let homes = Color::ALL.map(|side| board.by_color(side) & side.backrank());
    let squares = (homes[0] | homes[1]).into_iter();
    let is_displaced = |&square: &Square| board.piece_at(square) != usual.piece_at(square);
    squares.filter(is_displaced).count()
}

/// Whether the kings and rooks with which `sides` may castle fit one start position.
fn fits_a_start(setup: &Setup, sides: &[Color]) -> bool {
    let files = |mask: Bitboard| (mask | mask.flip_vertical()) & Color::White.backrank();
    let (mut kings, mut rooks) = (Bitboard::EMPTY, Bitboard::EMPTY);
    for &side in sides {
        let rights = setup.castling_rights & side.backrank();
        if rights.any() {
            kings |= files(setup.board.king_of(side).into_iter().collect());
            rooks |= files(rights);
        }
    }
    let Some(king) = kings.single_square() else {
        return kings.is_empty();
    };
    let queenside = rooks.into_iter().filter(|&rook| rook < king).count();
    !Bitboard::CORNERS.contains(king) && queenside <= 1 && rooks.count() - queenside <= 1
}

fn has_too_many_queens(board: &Board, side: Color, new: usize) -> bool {
    let pieces = board.by_color(side);
    pieces.count() > STARTING_PIECES && (pieces & board.queens()).count() + new > MAX_QUEENS
}

/// Whether a move leads to a board that [`validate`] refuses.
pub(super) fn is_one_queen_too_many(position: &Chess, m: Move) -> bool {
    m.promotion() == Some(Role::Queen) && has_too_many_queens(position.board(), position.turn(), 1)
}

/// Repairs what can be repaired of a position.
pub fn validate(setup: Setup, mode: CastlingMode) -> Result<Chess, ParseError> {
    use PositionErrorKinds as Kinds;
    let board = &setup.board;
    let is_crowded = |side| has_too_many_queens(board, side, 0);
    let fits = board.occupied().count() <= 32 && !Color::ALL.into_iter().any(is_crowded);
    let mut position = Chess::from_setup(setup, mode);
    if fits {
        position = position.or_else(PositionError::ignore_too_much_material);
    }
    position
        .or_else(PositionError::ignore_invalid_castling_rights)
        .or_else(PositionError::ignore_invalid_ep_square)
        .or_else(PositionError::ignore_impossible_check)
        .map_err(|error| {
            let causes = [
                (Kinds::EMPTY_BOARD, "the board is empty"),
                (Kinds::MISSING_KING, "a king is missing"),
                (Kinds::TOO_MANY_KINGS, "a side has more than one king"),
                (
                    Kinds::PAWNS_ON_BACKRANK,
                    "a pawn stands on the first or last rank",
                ),
                (
                    Kinds::OPPOSITE_CHECK,
                    "the side that has just moved is in check",
                ),
            ];
            let cause = causes
                .into_iter()
                .find(|&(kind, _)| error.kinds().contains(kind));
            ParseError::Position(cause.map_or(
                "there are more than 32 pieces, or a side with over 16 pieces has more than 12 queens",
                |(_, text)| text,
            ))
        })
}
