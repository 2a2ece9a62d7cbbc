//! A position with the history that networks and the draw rules need.

use std::ops::RangeInclusive;

use shakmaty::{CastlingMode, Chess, EnPassantMode, KnownOutcome, Move, Position, Square};

use super::parse;

/// How the rules end a game.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The side to move has lost. Every other ending is a draw.
    Checkmate,
    Stalemate,
    InsufficientMaterial,
    FiftyMoves,
    Repetition,
}

impl Ending {
    /// The result of a game that ends so in `position`.
    pub fn outcome(self, position: &Chess) -> KnownOutcome {
        KnownOutcome::from_winner((self == Ending::Checkmate).then_some(!position.turn()))
    }
}

/// One position of a game.
#[derive(Clone, Debug)]
pub struct Frame {
    pub position: Chess,
    /// Hash of the pieces, the side to move, the castling rights and [`Frame::en_passant`].
    pub key: u64,
    /// How many earlier positions of the game have the same key.
    pub repetitions: u8,
    /// The square that a pawn has just skipped, if an enemy pawn stands beside it, pinned or not.
    pub en_passant: Option<Square>,
    /// The move that led here; `None` in the first frame and after a null move.
    pub last_move: Option<Move>,
}

impl Frame {
    fn new(position: Chess, last_move: Option<Move>) -> Frame {
        let en_passant = position.pseudo_legal_ep_square();
        let key = position_key(&position, en_passant);
        Frame {
            position,
            key,
            repetitions: 0,
            en_passant,
            last_move,
        }
    }
}

/// Mixes two words into one.
#[inline]
pub fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x9e37_79b9_7f4a_7c15) * u128::from(b ^ 0xd1b5_4a32_d192_ed03);
    product as u64 ^ (product >> 64) as u64
}

/// Hashing the bitboards takes a few multiplications, where a Zobrist hash visits every piece.
#[inline(always)]
fn position_key(position: &Chess, en_passant: Option<Square>) -> u64 {
    let board = position.board();
    let state = en_passant.map_or(64, u64::from) << 1 | u64::from(position.turn().is_white());
    let minor = mix(
        mix(board.pawns().0, board.knights().0),
        mix(board.bishops().0, board.white().0),
    );
    let major = mix(
        mix(board.rooks().0, board.queens().0),
        mix(board.kings().0, state),
    );
    mix(mix(minor, major), position.castles().castling_rights().0)
}

/// A start position and the moves played from it. The search uses one as its stack.
#[derive(Clone, Debug)]
pub struct Game {
    /// Never empty.
    frames: Vec<Frame>,
}

impl Default for Game {
    fn default() -> Game {
        Game::new(Chess::default())
    }
}

impl Game {
    pub fn new(start: Chess) -> Game {
        Game {
            frames: vec![Frame::new(start, None)],
        }
    }

    /// The moves must be legal.
    pub fn from_moves(start: Chess, moves: impl IntoIterator<Item = Move>) -> Game {
        let mut game = Game::new(start);
        moves.into_iter().for_each(|m| game.push(m));
        game
    }

    /// Every position so far, the current one last.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn start(&self) -> &Chess {
        &self.frames[0].position
    }

    #[inline]
    pub fn current(&self) -> &Frame {
        &self.frames[self.frames.len() - 1]
    }

    #[inline]
    pub fn position(&self) -> &Chess {
        &self.current().position
    }

    /// The number of moves played since the start position.
    pub fn plies(&self) -> usize {
        self.frames.len() - 1
    }

    pub fn moves(&self) -> impl Iterator<Item = Move> + '_ {
        self.frames.iter().filter_map(|frame| frame.last_move)
    }

    /// Whether the start position's castling rights need Chess960 notation.
    pub fn castling_mode(&self) -> CastlingMode {
        self.start().castles().mode()
    }

    /// Plays a move, which must be legal.
    pub fn push(&mut self, m: Move) {
        // The search plays several moves a visit, so the frame is copied and then changed in place.
        self.frames.push(self.current().clone());
        let (frame, earlier) = self.frames.split_last_mut().expect("it has just grown");
        frame.position.play_unchecked(m);
        frame.en_passant = frame.position.pseudo_legal_ep_square();
        frame.key = position_key(&frame.position, frame.en_passant);
        frame.last_move = Some(m);
        frame.repetitions = 0;
        let reversible = earlier.len().min(frame.position.halfmoves() as usize);
        let mut same_side =
            (2..reversible / 2 + 1).map(|moves| &earlier[earlier.len() - 2 * moves]);
        if let Some(last) = same_side.find(|it| it.key == frame.key) {
            frame.repetitions = last.repetitions.saturating_add(1);
        }
    }

    /// Plays a null move, unless the side to move is in check or stalemated. Only an annotated game may
    /// have one: [`Game::moves`] leaves it out, and [`Game::part`] begins after it.
    pub fn pass(&mut self) -> bool {
        let mut setup = self.position().to_setup(EnPassantMode::Legal);
        setup.fullmoves = setup.fullmoves.saturating_add(setup.turn.is_black().into());
        (setup.turn, setup.ep_square, setup.halfmoves) = (!setup.turn, None, 0);
        let position = parse::validate(setup, self.castling_mode()).ok();
        let position = position.filter(|_| !self.position().is_stalemate());
        let frame = position.map(|position| Frame::new(position, None));
        frame.map(|frame| self.frames.push(frame)).is_some()
    }

    /// The game as it stands once nobody has claimed the fifty-move rule: the 75-move rule is next,
    /// and after it every further 25 moves.
    pub fn played_on(&self) -> Game {
        let count = self.position().halfmoves();
        if count < 100 {
            return self.clone();
        }
        let count = 50 + count % 50;
        let recent = self.part(self.plies().saturating_sub(count as usize)..=self.plies());
        let mut setup = recent.start().to_setup(EnPassantMode::Legal);
        setup.halfmoves = count - recent.plies() as u32;
        match parse::validate(setup, self.castling_mode()) {
            Ok(start) => Game::from_moves(start, recent.moves()),
            Err(_) => self.clone(),
        }
    }

    /// How often the current position has occurred before, by the Laws of Chess.
    ///
    /// [`Frame::repetitions`], which networks were trained on, is one short if the position first
    /// arose by a double step that only a pinned pawn could have answered.
    pub fn repetitions(&self) -> u8 {
        let current = self.current();
        let reversible = self.plies().min(current.position.halfmoves() as usize);
        let first = &self.frames[self.plies() - reversible];
        let missed = reversible >= 4
            && first.en_passant.is_some()
            && position_key(&first.position, None) == current.key
            && first.position.legal_ep_square().is_none();
        current.repetitions.saturating_add(u8::from(missed))
    }

    /// Whether the game is over, given the current position's legal moves. Draws that a player
    /// could claim count as claimed.
    #[inline]
    pub fn ending<M>(&self, legal: &[M]) -> Option<Ending> {
        let position = self.position();
        let board = position.board();
        if legal.is_empty() {
            Some(if position.is_check() {
                Ending::Checkmate
            } else {
                Ending::Stalemate
            })
        } else if (board.pawns() | board.rooks_and_queens()).is_empty()
            && position.is_insufficient_material()
        {
            Some(Ending::InsufficientMaterial)
        } else if position.halfmoves() >= 100 {
            Some(Ending::FiftyMoves)
        } else if self.repetitions() >= 2 {
            Some(Ending::Repetition)
        } else {
            None
        }
    }

    /// Whether the side to move can draw at once by repeating a position for the third time.
    pub fn can_repeat(&mut self) -> bool {
        let mut moves = self.position().legal_moves().into_iter();
        moves.any(|m| self.after(m, |game| game.repetitions() >= 2))
    }

    /// The result, if the rules have ended the game.
    pub fn outcome(&self) -> Option<KnownOutcome> {
        let position = self.position();
        Some(self.ending(&position.legal_moves())?.outcome(position))
    }

    /// The positions after these numbers of plies, as a game that knows of no earlier ones.
    pub fn part(&self, plies: RangeInclusive<usize>) -> Game {
        let frames = &self.frames[plies];
        let first = frames.iter().rposition(|frame| frame.last_move.is_none());
        let frames = &frames[first.unwrap_or(0)..];
        let moves = frames[1..].iter().filter_map(|frame| frame.last_move);
        Game::from_moves(frames[0].position.clone(), moves)
    }

    /// Becomes a new game from `start`, in the same memory.
    pub fn restart(&mut self, start: Chess) {
        self.frames.clear();
        self.frames.push(Frame::new(start, None));
    }

    /// Looks at the position after `m`, and takes the move back.
    #[inline]
    pub fn after<T>(&mut self, m: Move, look: impl FnOnce(&mut Game) -> T) -> T {
        self.push(m);
        let seen = look(self);
        self.truncate(self.plies() - 1);
        seen
    }

    /// Takes moves back until `plies` are left.
    #[inline]
    pub fn truncate(&mut self, plies: usize) {
        self.frames.truncate(plies + 1);
    }
}
