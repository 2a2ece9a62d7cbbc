//! Builds games from tokens.

use std::collections::VecDeque;
use std::ops::Range;
use std::{io, mem};

use shakmaty::san::SanPlus;
use shakmaty::{Chess, KnownOutcome, Move};

use super::tokens::{Token, Tokenizer, split_word};
use super::{Annotations, Notes, PgnGame};
use crate::chess::Game;
use crate::chess::parse::{self, Castling, excerpt};
use crate::chess::text::Line;

/// More than the 75-move rule lets any game have.
const MAX_PLIES: usize = 20_000;
const MAX_TAGS: usize = 1000;
/// Of one game's text. A comment that is never closed must not fill the memory.
const MAX_BYTES: usize = 16 << 20;

/// Why a game is broken or is not chess. The games after it can still be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

/// A stretch of a file. Together, the entries have all of its text.
pub struct Entry {
    /// The game's, after any comments before it.
    pub first_line: usize,
    pub last_line: usize,
    pub text: String,
    /// `None` for comments that no game follows.
    pub game: Option<Result<(PgnGame, Annotations), Fault>>,
}

/// The entries of a PGN file. A failure to read is the last item.
pub fn entries(
    lines: impl Iterator<Item = io::Result<Line>>,
) -> impl Iterator<Item = io::Result<Entry>> {
    let (mut lines, mut parser) = (lines.fuse(), Parser::default());
    std::iter::from_fn(move || {
        while parser.finished.is_empty() {
            match lines.next() {
                Some(Ok(line)) => parser.read(&line),
                Some(Err(error)) => {
                    parser = Parser::default();
                    return Some(Err(error));
                }
                None => {
                    parser.end();
                    break;
                }
            }
        }
        parser.finished.pop_front().map(Ok)
    })
}

#[derive(Default)]
struct Parser {
    tokenizer: Tokenizer,
    line: usize,
    /// What has been read since the last entry, up to `copied` bytes of the current line.
    text: String,
    copied: usize,
    /// Comments that came before the game was seen to begin.
    early: Vec<String>,
    preamble: Vec<String>,
    draft: Option<Draft>,
    finished: VecDeque<Entry>,
}

impl Parser {
    fn read(&mut self, Line { number, text }: &Line) {
        (self.line, self.copied) = (*number, 0);
        for (token, place) in self.tokenizer.split(text) {
            self.take(token, text, place);
        }
        self.copy(text, text.len());
        self.text.push('\n');
        if self.text.len() > MAX_BYTES {
            self.tokenizer = Tokenizer::default();
            let cause = format!("the game has more than {} MiB of text", MAX_BYTES >> 20);
            self.draft().fail(*number, cause);
            self.finish();
        }
    }

    fn end(&mut self) {
        if mem::take(&mut self.tokenizer).is_inside() {
            self.take(Token::Unclosed, "", self.copied..self.copied);
        }
        self.finish();
    }

    fn copy(&mut self, line: &str, end: usize) {
        self.text += line.get(self.copied..end).unwrap_or_default();
        self.copied = end;
    }

    fn draft(&mut self) -> &mut Draft {
        self.draft.get_or_insert_with(|| Draft::new(self.line))
    }

    fn take(&mut self, token: Token, text: &str, place: Range<usize>) {
        let line = self.line;
        match token {
            Token::Tag(name, value) => {
                // A book may hold tags alone, game after game.
                let is_repeated = |draft: &Draft| {
                    ["Event", "FEN"].contains(&name.as_str()) && draft.pgn.tag(&name).is_some()
                };
                if (self.draft.as_ref()).is_some_and(|it| it.has_movetext || is_repeated(it)) {
                    self.copy(text, place.start);
                    self.finish();
                }
                let early = self.early.drain(..);
                (self.preamble).extend(early.map(|comment| format!("{{{comment}}}")));
                match self.draft() {
                    draft if draft.pgn.tags.len() < MAX_TAGS => draft.pgn.tags.push((name, value)),
                    draft => draft.fail(line, format!("more than {MAX_TAGS} tags")),
                }
            }
            Token::Unclosed => {
                let draft = self.draft();
                let cause = "a comment or variation of this game is never closed";
                draft.fail(draft.first_line, cause.into());
                self.copy(text, place.end);
                self.finish();
            }
            Token::Word(word) => {
                let draft = self.draft();
                draft.begin_movetext();
                match result(word) {
                    None if word != "*" => draft.play(line, word),
                    result => {
                        draft.pgn.result = draft.pgn.result.or(result);
                        self.copy(text, place.end);
                        self.finish();
                    }
                }
            }
            Token::Escape(escape) => self.preamble.push(escape.into()),
            Token::Comment(comment) => match &mut self.draft {
                Some(draft) => draft.notes().comments.push(comment),
                None => self.early.push(comment),
            },
            Token::Glyph(glyph) if let Some(draft) = &mut self.draft => {
                draft.notes().glyphs.push(glyph.into())
            }
            Token::Variation(words) if let Some(draft) = &mut self.draft => {
                draft.notes().variations.push(words)
            }
            Token::Glyph(_) | Token::Variation(_) => {}
        }
    }

    fn finish(&mut self) {
        let (early, preamble) = (mem::take(&mut self.early), mem::take(&mut self.preamble));
        let first_line = (self.draft.as_ref()).map_or(self.line, |draft| draft.first_line);
        let game = self.draft.take().map(|mut draft| {
            draft.begin_movetext();
            draft.notes();
            draft.notes[0].comments.splice(..0, early);
            let notes = draft.notes;
            (draft.fault).map_or(Ok((draft.pgn, Annotations { preamble, notes })), Err)
        });
        let text = mem::take(&mut self.text);
        if game.is_some() || !text.trim().is_empty() {
            self.finished.push_back(Entry {
                first_line,
                last_line: self.line,
                text,
                game,
            });
        }
    }
}

/// The game being read.
struct Draft {
    first_line: usize,
    pgn: PgnGame,
    notes: Vec<Notes>,
    has_movetext: bool,
    fault: Option<Fault>,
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
            notes: Vec::new(),
            has_movetext: false,
            fault: None,
        }
    }

    fn fail(&mut self, line: usize, cause: String) {
        self.fault.get_or_insert(Fault { line, cause });
    }

    /// Those of the last move.
    fn notes(&mut self) -> &mut Notes {
        let plies = self.pgn.game.plies();
        self.notes.resize_with(plies + 1, Notes::default);
        &mut self.notes[plies]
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
        if self.fault.is_some() {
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

/// The move with which a variation begins, if that is legal.
pub fn first_move(position: &Chess, variation: &[String]) -> Option<Move> {
    let mut words = variation.iter().filter(|word| !word.starts_with('{'));
    read_move(position, words.find_map(|word| split_word(word).0)?).ok()
}

/// The letter or dash that a sign of typeset notation stands for.
fn plain(sign: char) -> char {
    match sign {
        '♔' | '♚' => 'K',
        '♕' | '♛' => 'Q',
        '♖' | '♜' => 'R',
        '♗' | '♝' => 'B',
        '♘' | '♞' => 'N',
        '–' => '-',
        _ => sign,
    }
}

/// Reads a move in short, long or UCI notation.
pub fn read_move(position: &Chess, word: &str) -> Result<Move, &'static str> {
    let word: String = word
        .trim_end_matches(['+', '#'])
        .chars()
        .map(plain)
        .collect();
    let mut text = match word.as_str() {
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
