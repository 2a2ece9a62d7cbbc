//! Builds games from tokens.

use std::collections::VecDeque;
use std::ops::Range;
use std::{io, mem};

use shakmaty::{Chess, KnownOutcome, Position};

use super::moves::{is_null, read_move};
use super::tokens::{Token, Tokenizer};
use super::{Annotations, Notes, PgnGame};
use crate::chess::Game;
use crate::chess::parse::{self, Castling, excerpt};
use crate::util::text::TextLine;

/// More than the 75-move rule lets any game have.
const MAX_PLIES: usize = 20_000;
/// A run of zero bytes of this length between games may have been a game.
const HOLE_BYTES: usize = 16;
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
pub struct PgnEntry {
    /// The game's, after any comments before it.
    pub first_line: usize,
    pub last_line: usize,
    pub text: String,
    /// `None` for comments that no game follows.
    pub game: Option<Result<(PgnGame, Annotations), Fault>>,
    pub flaws: Flaws,
    /// Empty unless `game` is an error.
    pub tags_of_broken_game: Vec<(String, String)>,
}

/// What is wrong with a game that can still be annotated.
#[derive(Default)]
pub struct Flaws {
    /// The first one.
    pub null_move: Option<Fault>,
    /// The game ends before it.
    pub bad_move: Option<Fault>,
    /// Why the result cannot be trusted.
    pub result: Option<Fault>,
}

impl PgnEntry {
    /// The game, if all its moves are legal; `None` for mere comments.
    pub fn legal_game(self) -> Option<Result<PgnGame, Fault>> {
        let flaw = self.flaws.null_move.or(self.flaws.bad_move);
        Some(self.game?.and_then(|(pgn, _)| flaw.map_or(Ok(pgn), Err)))
    }
}

/// Plays the words of a variation at the end of `game`. The notes count plies from its start.
pub fn read_variation(game: Game, words: &[String]) -> (Game, Annotations) {
    let mut draft = Draft::new(0);
    (draft.pgn.game, draft.has_movetext) = (game, true);
    let text = words.join(" ");
    let mut tokenizer = Tokenizer::default();
    for (token, place) in tokenizer.split(&text) {
        if matches!(token, Token::Tag(..) | Token::Escape(_)) || !draft.take(0, token) {
            draft.unread = text[place.start..].into();
            break;
        }
    }
    draft.notes();
    let annotations = Annotations {
        preamble: Vec::new(),
        notes: draft.notes,
        unread: draft.unread,
    };
    (draft.pgn.game, annotations)
}

/// The entries of a PGN file. A failure to read is the last item.
pub fn entries(
    lines: impl Iterator<Item = io::Result<TextLine>>,
) -> impl Iterator<Item = io::Result<PgnEntry>> {
    let mut lines = lines.fuse();
    let mut parser = Parser::default();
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
    finished: VecDeque<PgnEntry>,
}

impl Parser {
    fn read(&mut self, TextLine { number, text }: &TextLine) {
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
        if let Some(draft) = self.draft.as_mut().filter(|draft| draft.is_cut_short()) {
            let cause = "the moves end without the result, so the file seems cut short".into();
            let line = self.line;
            draft.flaws.result = Some(Fault { line, cause });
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
                if self
                    .draft
                    .as_ref()
                    .is_some_and(|it| it.has_movetext || is_repeated(it))
                {
                    self.copy(text, place.start);
                    self.finish();
                }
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
            Token::Zeros if self.draft.is_none() && place.len() < HOLE_BYTES => {
                self.copy(text, place.start);
                self.copied = place.end;
            }
            Token::Zeros => {
                let is_between_games = self.draft.is_none();
                let cause = format!("{} zero bytes stand where text was lost", place.len());
                self.draft().fail(line, cause);
                if is_between_games {
                    self.copy(text, place.end);
                    self.finish();
                }
            }
            Token::FirstNumber => {
                let begins_line = text[..place.start].trim().is_empty();
                if self
                    .draft
                    .as_ref()
                    .is_some_and(|draft| draft.is_past_move_one(begins_line))
                {
                    self.copy(text, place.start);
                    self.finish();
                }
            }
            Token::Word(word, _) if word == "*" || result(word).is_some() => {
                self.copy(text, place.start);
                let read = mem::take(&mut self.text);
                let draft = self.draft();
                draft.end_unread(&read);
                draft.begin_movetext();
                draft.set_result(line, result(word));
                self.text = read;
                self.copy(text, place.end);
                self.finish();
            }
            Token::Word(..) => {
                self.copy(text, place.start);
                let at = self.text.len();
                let draft = self.draft();
                draft.begin_movetext();
                if !draft.take(line, token) {
                    draft.unread_from = Some(at);
                }
            }
            Token::Escape(escape) => self.preamble.push(escape.into()),
            Token::Comment(comment) if self.draft.is_none() => self.early.push(comment),
            Token::Comment(_) | Token::Glyph(_) | Token::Variation(_) => {
                if let Some(draft) = &mut self.draft {
                    draft.take(line, token);
                }
            }
        }
    }

    fn finish(&mut self) {
        let early = mem::take(&mut self.early);
        let preamble = mem::take(&mut self.preamble);
        let first_line = self
            .draft
            .as_ref()
            .map_or(self.line, |draft| draft.first_line);
        let text = mem::take(&mut self.text);
        let mut flaws = Flaws::default();
        let mut tags_of_broken_game = Vec::new();
        let game = self.draft.take().map(|mut draft| {
            draft.end_unread(&text);
            draft.begin_movetext();
            draft.notes();
            // Above the tags, other programs would take a comment for a game of its own.
            draft.notes[0].comments.splice(..0, early);
            flaws = draft.flaws;
            let has_no_move = draft.pgn.game.plies() == 0;
            let fault = draft
                .fault
                .or(flaws.bad_move.clone().filter(|_| has_no_move));
            let annotations = Annotations {
                preamble,
                notes: draft.notes,
                unread: draft.unread,
            };
            if fault.is_some() {
                tags_of_broken_game = mem::take(&mut draft.pgn.tags);
            }
            fault.map_or(Ok((draft.pgn, annotations)), Err)
        });
        if game.is_some() || !text.trim().is_empty() {
            self.finished.push_back(PgnEntry {
                first_line,
                last_line: self.line,
                text,
                game,
                flaws,
                tags_of_broken_game,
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
    flaws: Flaws,
    /// Where in the entry's text a move could not be played, until `unread` is filled.
    unread_from: Option<usize>,
    unread: String,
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
            flaws: Flaws::default(),
            unread_from: None,
            unread: String::new(),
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

    /// Whether a move number of 1 must belong to another game, as in a list of bare lines.
    fn is_past_move_one(&self, begins_line: bool) -> bool {
        let plies = self.pgn.game.plies() + usize::from(self.flaws.bad_move.is_some());
        self.pgn.tag("FEN").is_none() && (plies > 1 || plies == 1 && begins_line)
    }

    /// For a game at the end of the file, where no result has followed the moves.
    fn is_cut_short(&self) -> bool {
        self.pgn.result.is_some() && self.pgn.game.outcome().is_none()
    }

    /// Takes the result that ends the moves, and checks it against the tag and the board.
    fn set_result(&mut self, line: usize, written: Option<KnownOutcome>) {
        let tagged = self.pgn.result;
        let position = self.pgn.game.position();
        let by_rule = position.outcome().known();
        self.pgn.result = tagged.or(written);
        let cause = match (self.pgn.result, written, by_rule) {
            (Some(tag), Some(written), _) if tag != written => {
                format!("the Result tag says {tag}, but the moves end in {written}")
            }
            (Some(result), _, Some(mate)) if result != mate && position.is_checkmate() => {
                format!("the result is {result}, but the mate on the board makes it {mate}")
            }
            _ => return,
        };
        self.flaws.result = Some(Fault { line, cause });
    }

    fn end_unread(&mut self, text: &str) {
        if let Some(start) = self.unread_from.take() {
            self.unread = text[start..].trim().into();
        }
    }

    /// Takes a move or an annotation. Returns false at the first move that cannot be played; all
    /// after it is ignored.
    fn take(&mut self, line: usize, token: Token) -> bool {
        match token {
            _ if self.fault.is_some() || self.flaws.bad_move.is_some() => {}
            Token::Word(word, signs) => return self.play(line, word, signs),
            Token::Comment(comment) => self.notes().comments.push(comment),
            Token::Glyph(signs) => self.add_glyphs(signs),
            Token::Variation(words) => self.notes().variations.push(words),
            _ => {}
        }
        true
    }

    fn play(&mut self, line: usize, word: &str, signs: &str) -> bool {
        let flaw = |cause| {
            let cause = format!("`{}` is {cause}", excerpt(word));
            Some(Fault { line, cause })
        };
        let game = &mut self.pgn.game;
        match read_move(game.position(), word) {
            _ if game.plies() >= MAX_PLIES => {
                self.fail(line, format!("the game is longer than {MAX_PLIES} plies"));
                return false;
            }
            Ok(m) => game.push(m),
            Err(cause) if is_null(word) && game.pass() => {
                self.flaws.null_move = self.flaws.null_move.take().or_else(|| flaw(cause));
            }
            Err(cause) => {
                self.flaws.bad_move = flaw(cause);
                return false;
            }
        }
        // A plus is a check, unless it begins an assessment such as `+=` or `+-`.
        let after_check = signs.trim_start_matches(['+', '#']);
        let is_assessment = after_check.starts_with(['-', '/'])
            || after_check.starts_with('=') && !self.pgn.game.position().is_check();
        self.add_glyphs(match is_assessment {
            true => &signs[(signs.len() - after_check.len()).saturating_sub(1)..],
            false => after_check,
        });
        true
    }

    fn add_glyphs(&mut self, signs: &str) {
        let assessment = signs.trim_start_matches(['!', '?']);
        let judgement = &signs[..signs.len() - assessment.len()];
        for glyph in [judgement, assessment] {
            if !matches!(glyph, "" | "+" | "#") {
                self.notes().glyphs.push(glyph.into());
            }
        }
    }
}

fn result(word: &str) -> Option<KnownOutcome> {
    match word
        .replace(char::is_whitespace, "")
        .replace('–', "-")
        .as_str()
    {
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
