//! Splits PGN into tokens. A variation is one token, whose moves are not read.
//!
//! Unlike the `pgn-reader` crate, this passes on words that it does not know and keeps line
//! numbers, so a broken game is reported where it breaks instead of being read as a shorter one.

use std::mem;
use std::ops::Range;

use super::moves::plain;

/// Signs that end a word, and are tokens or begin one.
const DELIMITERS: [char; 8] = ['{', '(', ')', ';', '$', '*', '[', '\0'];
const DOTS: [char; 2] = ['.', '…'];
/// Words that may be typed with spaces around their dashes. None begins a later one.
const DASHED: [&str; 8] = [
    "0-0-0", "O-O-O", "0-0", "O-O", "1/2-1/2", "½-½", "1-0", "0-1",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name and a value.
    Tag(String, String),
    /// A move or a result without its move number, and the signs joined to its end.
    Word(&'a str, &'a str),
    /// The number of White's first move.
    FirstNumber,
    /// Zero bytes, as a crash or an unfinished download leaves them.
    Zeros,
    /// Such as `$1`, `!?` or `+-`.
    Glyph(&'a str),
    Comment(String),
    /// Its words, without the outer brackets. A comment is one word, with its braces.
    Variation(Vec<String>),
    /// A line that begins with `%`.
    Escape(&'a str),
    /// The game's last comment or variation has no end.
    Unclosed,
}

/// Comments and variations run on from line to line.
#[derive(Default)]
pub(super) struct Tokenizer {
    comment: Option<String>,
    depth: usize,
    variation: Vec<String>,
}

impl Tokenizer {
    pub fn is_inside(&self) -> bool {
        self.comment.is_some() || self.depth > 0
    }

    /// The tokens that end in this line, each with its place there.
    pub fn split<'a>(&mut self, line: &'a str) -> Vec<(Token<'a>, Range<usize>)> {
        let mut tokens = Vec::new();
        // A missing bracket must not swallow the rest of the file.
        if self.is_inside() && line.starts_with("[Event \"") {
            *self = Tokenizer::default();
            tokens.push((Token::Unclosed, 0..0));
        }
        match &mut self.comment {
            Some(comment) => comment.push('\n'),
            None if line.starts_with('%') => return vec![(Token::Escape(line), 0..line.len())],
            None => {}
        }
        let mut rest = line;
        while !rest.is_empty() {
            let start = line.len() - rest.len();
            let found;
            (found, rest) = self.step(rest);
            let place = start..line.len() - rest.len();
            tokens.extend(found.into_iter().flatten().map(|token| match token {
                Token::Unclosed => (token, start..start),
                _ => (token, place.clone()),
            }));
        }
        tokens
    }

    /// Reads on from the start of `text`, which is not empty, and returns what is left of it.
    fn step<'a>(&mut self, text: &'a str) -> ([Option<Token<'a>>; 2], &'a str) {
        let one = |token, rest| ([token, None], rest);
        if let Some(mut comment) = self.comment.take() {
            let Some((end, rest)) = text.split_once('}') else {
                self.comment = Some(comment + text);
                return one(None, "");
            };
            comment += end;
            return one(self.end_comment(comment), rest);
        }
        let mut chars = text.chars();
        let first = chars.next().unwrap_or_default();
        let rest = chars.as_str();
        match first {
            _ if first.is_whitespace() => return one(None, rest.trim_start()),
            // It will be written between braces.
            ';' => return one(self.end_comment(rest.replace('}', ")")), ""),
            '\0' => return one(Some(Token::Zeros), rest.trim_start_matches('\0')),
            '{' => self.comment = Some(String::new()),
            '(' | ')' => return one(self.bracket(first), rest),
            '[' if let Some((tag, rest)) = split_tag(rest) => {
                let is_unclosed = mem::take(self).is_inside();
                return ([is_unclosed.then_some(Token::Unclosed), Some(tag)], rest);
            }
            _ => {
                let rest = after_dashed(without_number(text))
                    .unwrap_or(rest)
                    .trim_start_matches(|c: char| !c.is_whitespace() && !DELIMITERS.contains(&c));
                let word = &text[..text.len() - rest.len()];
                if self.depth == 0 {
                    let is_first = (text.strip_prefix("1."))
                        .is_some_and(|after| !after.trim_start().starts_with(DOTS));
                    let token = match split_word(word) {
                        (Some(bare), signs) => Some(Token::Word(bare, signs)),
                        (None, signs) => (!signs.is_empty()).then_some(Token::Glyph(signs)),
                    };
                    return ([is_first.then_some(Token::FirstNumber), token], rest);
                }
                self.variation.push(word.into());
                return one(None, rest);
            }
        }
        one(None, rest)
    }

    fn end_comment(&mut self, comment: String) -> Option<Token<'static>> {
        if self.depth == 0 {
            return Some(Token::Comment(comment));
        }
        self.variation.push(format!("{{{comment}}}"));
        None
    }

    fn bracket(&mut self, bracket: char) -> Option<Token<'static>> {
        let before = self.depth;
        self.depth = match bracket {
            '(' => before + 1,
            _ => before.saturating_sub(1),
        };
        if before > 0 && self.depth > 0 {
            self.variation.push(bracket.into());
        }
        (before == 1 && self.depth == 0).then(|| Token::Variation(mem::take(&mut self.variation)))
    }
}

/// Reads a tag from after its `[`. Some programs leave quotes in a value unescaped, so only a
/// quote before `]` ends it.
fn split_tag(text: &str) -> Option<(Token<'static>, &str)> {
    let text = text.trim_start();
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || "_-".contains(c));
    let name = Some(&text[..text.len() - rest.len()])
        .filter(|name| name.starts_with(char::is_alphabetic))?;
    let Some(rest) = rest.trim_start().strip_prefix('"') else {
        let (value, after) = rest.split_at(rest.find(['[', ']'])?);
        let after = after.strip_prefix(']')?;
        return Some((Token::Tag(name.to_owned(), value.trim().to_owned()), after));
    };
    let mut value = String::new();
    let mut chars = rest.chars();
    while let Some(c) = chars.next() {
        let after = chars.as_str();
        match c {
            // A folder's name on Windows may end so.
            '\\' if after.trim_end() == "\"]" => value.push(c),
            '\\' if after.starts_with(['\\', '"']) => value.extend(chars.next()),
            '"' if after.trim_start().starts_with(']') => {
                chars = after.trim_start()[1..].chars();
                break;
            }
            _ => value.push(c),
        }
    }
    Some((Token::Tag(name.to_owned(), value), chars.as_str()))
}

fn without_number(text: &str) -> &str {
    let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit());
    if after_number.starts_with(DOTS) {
        after_number.trim_start_matches(DOTS)
    } else {
        text
    }
}

/// What follows one of [`DASHED`], if the text begins with it.
fn after_dashed(text: &str) -> Option<&str> {
    DASHED.iter().find_map(|word| {
        let mut parts = word.split('-');
        let first = text.strip_prefix(parts.next()?)?;
        parts.try_fold(first, |rest, part| {
            let after_dash = rest.trim_start().strip_prefix(['-', '–'])?;
            after_dash.trim_start().strip_prefix(part)
        })
    })
}

/// Drops a move number and `e.p.`. Returns what could be a move or a result, and the signs after it.
pub(super) fn split_word(word: &str) -> (Option<&str>, &str) {
    let word = without_number(word);
    // `N` marks a novelty.
    if word.starts_with('$') || word == "N" {
        return (None, word);
    } else if word == "*" || word == "--" || word == "0000" {
        return (Some(word), "");
    } else if word.bytes().all(|byte| byte.is_ascii_digit()) {
        return (None, "");
    }
    let before_judgement = &word[..word.find(['!', '?']).unwrap_or(word.len())];
    let bare = before_judgement.trim_end_matches(|c| !plain(c).is_alphanumeric());
    let mut signs = &word[bare.len()..];
    let en_passant = ["e.p", "ep"].iter().find_map(|it| bare.strip_suffix(it));
    let is_square = |rest: &&str| rest.is_empty() || rest.ends_with(['3', '6', '+']);
    let bare = match en_passant.filter(is_square) {
        Some(rest) => {
            signs = signs.trim_start_matches('.');
            rest
        }
        None => bare,
    };
    (Some(bare).filter(|bare| !bare.is_empty()), signs)
}
