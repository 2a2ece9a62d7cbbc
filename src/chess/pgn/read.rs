//! Builds games from tokens.

use std::collections::VecDeque;
use std::{io, mem};

use shakmaty::san::SanPlus;
use shakmaty::{Chess, KnownOutcome, Move};

use super::PgnGame;
use super::tokens::{Token, Tokenizer};
use crate::chess::Game;
use crate::chess::parse::{self, Castling, excerpt};
use crate::chess::text::Line;

/// More than the 75-move rule lets any game have.
const MAX_PLIES: usize = 20_000;
const MAX_TAGS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum PgnError {
    /// Nothing more can be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// One game is broken or is not chess; the games after it can still be read.
    #[error("line {line}: {cause}")]
    Game { line: usize, cause: String },
}

/// The games of a PGN file, each with the number of its first line.
pub fn read(
    mut lines: impl Iterator<Item = io::Result<Line>>,
) -> impl Iterator<Item = Result<(usize, PgnGame), PgnError>> {
    let mut parser = Parser::default();
    let mut tokenizer = Tokenizer::default();
    std::iter::from_fn(move || {
        while parser.finished.is_empty() {
            match lines.next() {
                Some(Ok(line)) => {
                    parser.line = line.number;
                    tokenizer
                        .split(&line.text)
                        .into_iter()
                        .for_each(|token| parser.take(token));
                }
                Some(Err(error)) => {
                    parser = Parser::default();
                    return Some(Err(error.into()));
                }
                None => {
                    if mem::take(&mut tokenizer).is_inside() {
                        parser.take(Token::Unclosed);
                    }
                    parser.finish();
                    break;
                }
            }
        }
        parser.finished.pop_front()
    })
}

#[derive(Default)]
struct Parser {
    line: usize,
    draft: Option<Draft>,
    finished: VecDeque<Result<(usize, PgnGame), PgnError>>,
}

impl Parser {
    fn take(&mut self, token: Token) {
        if let (Token::Tag(name, _), Some(draft)) = (&token, &self.draft) {
            // A book may hold tags alone, game after game.
            let is_repeated =
                ["Event", "FEN"].contains(&name.as_str()) && draft.pgn.tag(name).is_some();
            if draft.has_movetext || is_repeated {
                self.finish();
            }
        }
        let line = self.line;
        let draft = self.draft.get_or_insert_with(|| Draft::new(line));
        match token {
            Token::Tag(..) if draft.pgn.tags.len() == MAX_TAGS => {
                draft.fail(line, format!("more than {MAX_TAGS} tags"))
            }
            Token::Tag(name, value) => draft.pgn.tags.push((name, value)),
            Token::Unclosed => {
                draft.fail(
                    draft.first_line,
                    "a comment or variation of this game is never closed".into(),
                );
                self.finish();
            }
            Token::Word(word) => {
                draft.begin_movetext();
                match result(word) {
                    None if word != "*" => draft.play(line, word),
                    result => {
                        draft.pgn.result = draft.pgn.result.or(result);
                        self.finish();
                    }
                }
            }
        }
    }

    fn finish(&mut self) {
        if let Some(mut draft) = self.draft.take() {
            draft.begin_movetext();
            self.finished
                .push_back(draft.error.map_or(Ok((draft.first_line, draft.pgn)), Err));
        }
    }
}

/// The game being read.
struct Draft {
    first_line: usize,
    pgn: PgnGame,
    has_movetext: bool,
    error: Option<PgnError>,
}

impl Draft {
    fn new(first_line: usize) -> Draft {
        Draft {
            first_line,
            pgn: PgnGame {
                tags: Vec::new(),
                game: Game::default(),
                result: None,
            },
            has_movetext: false,
            error: None,
        }
    }

    fn fail(&mut self, line: usize, cause: String) {
        self.error.get_or_insert(PgnError::Game { line, cause });
    }

    fn begin_movetext(&mut self) {
        if mem::replace(&mut self.has_movetext, true) {
            return;
        }
        self.pgn.result = self.pgn.tag("Result").and_then(result);
        match start_position(&self.pgn) {
            Ok(start) => self.pgn.game = Game::new(start),
            Err(cause) => self.fail(self.first_line, cause),
        }
    }

    fn play(&mut self, line: usize, word: &str) {
        if self.error.is_some() {
            return;
        }
        match read_move(self.pgn.game.position(), word) {
            Ok(_) if self.pgn.game.plies() == MAX_PLIES => {
                self.fail(line, format!("the game is longer than {MAX_PLIES} plies"))
            }
            Ok(m) => self.pgn.game.push(m),
            Err(cause) => self.fail(line, format!("`{}` is {cause}", excerpt(word))),
        }
    }
}

fn result(word: &str) -> Option<KnownOutcome> {
    match word.trim().replace('–', "-").as_str() {
        "½-½" | "1/2" | "0.5-0.5" => Some(KnownOutcome::Draw),
        word => word.parse().ok(),
    }
}

fn start_position(pgn: &PgnGame) -> Result<Chess, String> {
    let variant = pgn.tag("Variant").unwrap_or_default();
    let name = variant
        .to_lowercase()
        .replace(|c: char| !c.is_alphanumeric(), "");
    let castling = match name.as_str() {
        "" | "chess" | "standard" | "normal" | "classical" | "fromposition" | "oddschess" => {
            Castling::Detect
        }
        "dfrc" | "frc" | "freestyle" => Castling::Chess960,
        _ if name.contains("960") || name.contains("fischer") => Castling::Chess960,
        _ => return Err(format!("the variant `{}` is not chess", excerpt(variant))),
    };
    match pgn.tag("FEN").filter(|fen| !fen.trim().is_empty()) {
        Some(fen) => parse::fen(fen, castling).map_err(|error| format!("FEN tag: {error}")),
        None => Ok(Chess::default()),
    }
}

/// Reads a move in short, long or UCI notation.
fn read_move(position: &Chess, word: &str) -> Result<Move, &'static str> {
    let word = word.trim_end_matches(['+', '#']);
    let mut text = match word {
        "--" | "Z0" => return Err("a null move"),
        "0-0" | "o-o" | "O-O" => "O-O".into(),
        "0-0-0" | "o-o-o" | "O-O-O" => "O-O-O".into(),
        _ => word.replace('-', ""),
    };
    if let [.., b'1' | b'8', b'Q' | b'R' | b'B' | b'N'] = text.as_bytes() {
        text.insert(text.len() - 1, '=');
    }
    let san = SanPlus::from_ascii(text.as_bytes());
    match san.map(|san| san.san.to_move(position)) {
        Ok(Ok(m)) => Ok(m),
        failure => {
            parse::uci_move(position, &text.replace(['x', '='], "")).map_err(|_| match failure {
                Ok(Err(shakmaty::san::SanError::AmbiguousSan)) => "ambiguous",
                Ok(_) => "illegal here",
                Err(_) => "not a move",
            })
        }
    }
}
