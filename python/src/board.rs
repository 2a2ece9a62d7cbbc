//! Writes a python-chess board with its history as `FEN moves …`.
//!
//! It reads the board's bitboards, because `Board.fen` and `Move.uci` would take a good part of an
//! evaluation's time, all of it under the GIL. Earlier positions come from `Board._stack`, whose
//! entries python-chess 1 and 2 name alike.

use std::fmt::Write;
use std::num::NonZeroU32;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use shakmaty::uci::UciMove;
use shakmaty::{
    Bitboard, Board, ByColor, ByRole, CastlingMode, Chess, Color, EnPassantMode, File, FromSetup,
    Position, PositionError, Role, Setup, Square,
};

use crate::Error;

/// No network sees further back than this.
const VISIBLE_PLIES: usize = 8;

#[derive(Clone, Copy)]
pub enum History {
    /// What decides a network's input and the repetition rule.
    Recent,
    /// All of it, by which a search finds its tree again.
    Whole,
}

pub fn text(board: &Bound<PyAny>, history: History) -> PyResult<String> {
    let py = board.py();
    let variant = board.getattr(intern!(py, "uci_variant"))?;
    if !variant.eq(intern!(py, "chess"))? {
        let cause = format!("only chess and Chess960 can be played, not the variant {variant}");
        return Err(Error::new_err(cause));
    }
    let mode = CastlingMode::from_chess960(board.getattr(intern!(py, "chess960"))?.is_truthy()?);
    let by_color = board.getattr(intern!(py, "occupied_co"))?;
    let current = setup(board, by_color.get_item(1)?.extract()?, mode)?;
    Ok(match past(board, history, mode)? {
        Some((start, moves)) if leads_to(&start, &moves, &current, mode) => {
            write(&start, &moves, mode)
        }
        _ => write(&current, &[], mode),
    })
}

/// An earlier position and the moves since, none of them a null move.
fn past(
    board: &Bound<PyAny>,
    history: History,
    mode: CastlingMode,
) -> PyResult<Option<(Setup, Vec<UciMove>)>> {
    let py = board.py();
    let states = board.getattr(intern!(py, "_stack"))?;
    let played = board.getattr(intern!(py, "move_stack"))?;
    let plies = states.len()?.min(played.len()?);
    let first = match (history, plies.checked_sub(VISIBLE_PLIES)) {
        (History::Recent, Some(oldest)) => {
            // Whether a visible position is a repetition depends on all the reversible moves before.
            let clock = intern!(py, "halfmove_clock");
            oldest.saturating_sub(states.get_item(oldest)?.getattr(clock)?.extract()?)
        }
        _ => 0,
    };
    let mut moves = Vec::with_capacity(plies - first);
    for ply in first..plies {
        match read_move(&played.get_item(ply)?)? {
            Some(m) => moves.push(m),
            None => moves.clear(),
        }
    }
    if moves.is_empty() {
        return Ok(None);
    }
    let state = states.get_item(plies - moves.len())?;
    let white = state.getattr(intern!(py, "occupied_w"))?.extract()?;
    Ok(Some((setup(&state, white, mode)?, moves)))
}

fn square(index: u32) -> PyResult<Square> {
    Square::try_from(index).map_err(|_| Error::new_err(format!("{index} is not a square")))
}

/// `None` for a null move.
fn read_move(m: &Bound<PyAny>) -> PyResult<Option<UciMove>> {
    let py = m.py();
    let from = square(m.getattr(intern!(py, "from_square"))?.extract()?)?;
    let to = square(m.getattr(intern!(py, "to_square"))?.extract()?)?;
    let promotion: Option<u32> = m.getattr(intern!(py, "promotion"))?.extract()?;
    Ok((from != to).then(|| UciMove::Normal {
        from,
        to,
        promotion: promotion.and_then(|role| Role::try_from(role).ok()),
    }))
}

/// `state` is a board, or an entry of its stack.
fn setup(state: &Bound<PyAny>, white: u64, mode: CastlingMode) -> PyResult<Setup> {
    let py = state.py();
    let mask = |name: &Bound<PyString>| state.getattr(name)?.extract().map(Bitboard);
    let by_role = ByRole {
        pawn: mask(intern!(py, "pawns"))?,
        knight: mask(intern!(py, "knights"))?,
        bishop: mask(intern!(py, "bishops"))?,
        rook: mask(intern!(py, "rooks"))?,
        queen: mask(intern!(py, "queens"))?,
        king: mask(intern!(py, "kings"))?,
    };
    let by_color = ByColor {
        white: Bitboard(white),
        black: mask(intern!(py, "occupied"))? & !white,
    };
    let board = Board::try_from_bitboards(by_role, by_color)
        .map_err(|_| Error::new_err("the board's bitboards contradict each other"))?;
    let en_passant: Option<u32> = state.getattr(intern!(py, "ep_square"))?.extract()?;
    let fullmoves = state.getattr(intern!(py, "fullmove_number"))?.extract()?;
    Ok(Setup {
        castling_rights: mask(intern!(py, "castling_rights"))? & castling_rooks(&board, mode),
        board,
        turn: Color::from_white(state.getattr(intern!(py, "turn"))?.is_truthy()?),
        ep_square: en_passant.map(square).transpose()?,
        halfmoves: state.getattr(intern!(py, "halfmove_clock"))?.extract()?,
        fullmoves: NonZeroU32::new(fullmoves).unwrap_or(NonZeroU32::MIN),
        ..Setup::empty()
    })
}

/// The rooks that stand where they could castle. python-chess also keeps rights that cannot be used.
fn castling_rooks(board: &Board, mode: CastlingMode) -> Bitboard {
    let (king_squares, rook_squares) = match mode {
        CastlingMode::Standard => (File::E.into(), Bitboard::CORNERS),
        CastlingMode::Chess960 => (Bitboard::FULL, Bitboard::FULL),
    };
    let homes = Color::ALL.map(|side| board.by_color(side) & side.backrank());
    let with_king = homes
        .into_iter()
        .filter(|&home| (home & board.kings() & king_squares).any());
    with_king.fold(Bitboard::EMPTY, |all, home| all | home) & board.rooks() & rook_squares
}

/// False for a board that was changed by hand after its moves, as by `board.turn = not board.turn`.
fn leads_to(start: &Setup, moves: &[UciMove], end: &Setup, mode: CastlingMode) -> bool {
    let validate = |setup: &Setup| {
        Chess::from_setup(setup.clone(), mode)
            .or_else(PositionError::ignore_invalid_castling_rights)
            .or_else(PositionError::ignore_invalid_ep_square)
            .or_else(PositionError::ignore_impossible_check)
            .or_else(PositionError::ignore_too_much_material)
            .ok()
    };
    let replay = || {
        let mut position = validate(start)?;
        for m in moves {
            position.play_unchecked(m.to_move(&position).ok()?);
        }
        Some(position.to_setup(EnPassantMode::Always))
    };
    replay().is_some_and(|reached| reached == *end)
}

fn write(start: &Setup, moves: &[UciMove], mode: CastlingMode) -> String {
    let mut text = String::with_capacity(100 + 6 * moves.len());
    start.board.board_fen().append_to_string(&mut text);
    text.extend([' ', start.turn.char(), ' ']);
    // Rights that name the rooks' files mean Chess960.
    text.extend(start.castling_rights.into_iter().map(|rook| {
        let letter = match (mode, rook.file()) {
            (CastlingMode::Chess960, file) => file.char(),
            (CastlingMode::Standard, File::A) => 'q',
            (CastlingMode::Standard, _) => 'k',
        };
        match rook < Square::A2 {
            true => letter.to_ascii_uppercase(),
            false => letter,
        }
    }));
    text.extend(start.castling_rights.is_empty().then_some('-'));
    let en_passant = start.ep_square.map_or("-".into(), |it| it.to_string());
    let (halfmoves, fullmoves) = (start.halfmoves, start.fullmoves);
    write!(text, " {en_passant} {halfmoves} {fullmoves} moves").expect("a string has room");
    for m in moves {
        text.push(' ');
        m.append_to_string(&mut text);
    }
    text
}
