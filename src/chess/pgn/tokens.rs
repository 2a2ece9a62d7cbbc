//! Splits PGN into tokens. A variation is one token, whose moves are not read.
//!
//! Unlike the `pgn-reader` crate, this passes on words that it does not know and keeps line
//! numbers, so a broken game is reported where it breaks instead of being read as a shorter one.

use std::mem;
use std::ops::Range;

/// Signs that end a word, and are tokens or begin one.
const DELIMITERS: [char; 7] = ['{', '(', ')', ';', '$', '*', '['];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name and a value.
    Tag(String, String),
    /// A move or a result, without move number or annotation.
    Word(&'a str),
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
        let (first, rest) = (chars.next().unwrap_or_default(), chars.as_str());
        match first {
            _ if first.is_whitespace() => return one(None, rest.trim_start()),
            // It will be written between braces.
            ';' => return one(self.end_comment(rest.replace('}', ")")), ""),
            '{' => self.comment = Some(String::new()),
            '(' | ')' => return one(self.bracket(first), rest),
            '[' if let Some((tag, rest)) = split_tag(rest) => {
                let is_unclosed = mem::take(self).is_inside();
                return ([is_unclosed.then_some(Token::Unclosed), Some(tag)], rest);
            }
            _ => {
                let rest = rest
                    .trim_start_matches(|c: char| !c.is_whitespace() && !DELIMITERS.contains(&c));
                let word = &text[..text.len() - rest.len()];
                if self.depth == 0 {
                    let (bare, glyph) = split_word(word);
                    return ([bare.map(Token::Word), glyph.map(Token::Glyph)], rest);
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

/// Drops a move number. Returns what could be a move or a result, and a glyph.
pub(super) fn split_word(word: &str) -> (Option<&str>, Option<&str>) {
    let after_number = word.trim_start_matches(|c: char| c.is_ascii_digit());
    if word.starts_with('$') {
        return (None, Some(word));
    }
    let dots = ['.', '…'];
    let word = if after_number.is_empty() || after_number.starts_with(dots) {
        after_number.trim_start_matches(dots)
    } else {
        word
    };
    let (bare, judgement) = word.split_at(word.trim_end_matches(['!', '?']).len());
    let bare = bare.trim_end_matches("e.p.");
    // What has neither letter nor digit is a glyph such as `+-`, and `N` marks a novelty.
    let meaningful = bare.contains(char::is_alphanumeric) && bare != "N";
    let (bare, glyph) = match bare {
        _ if meaningful || bare == "*" || bare == "--" => (Some(bare), judgement),
        "" => (None, judgement),
        _ => (None, word),
    };
    (bare, Some(glyph).filter(|glyph| !glyph.is_empty()))
}
