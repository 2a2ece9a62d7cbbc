//! Splits PGN into the tokens of its main lines.
//!
//! Unlike the `pgn-reader` crate, this passes on words that it does not know and keeps line
//! numbers, so a broken game is reported where it breaks instead of being read as a shorter one.

use std::mem;

/// Signs that end a word, and are tokens or begin one.
const DELIMITERS: [char; 7] = ['{', '(', ')', ';', '$', '*', '['];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name and a value.
    Tag(String, String),
    /// A move or a result, without move number or annotation.
    Word(&'a str),
    /// The game's last comment or variation has no end.
    Unclosed,
}

/// Comments and variations run on from line to line.
#[derive(Default)]
pub(super) struct Tokenizer {
    in_comment: bool,
    variations: usize,
}

impl Tokenizer {
    pub fn is_inside(&self) -> bool {
        self.in_comment || self.variations > 0
    }

    pub fn split<'a>(&mut self, line: &'a str) -> Vec<Token<'a>> {
        let mut tokens = Vec::new();
        // A missing bracket must not swallow the rest of the file.
        if self.is_inside() && line.starts_with("[Event \"") {
            *self = Tokenizer::default();
            tokens.push(Token::Unclosed);
        }
        let escaped = !self.in_comment && line.starts_with('%');
        let mut rest = if escaped { "" } else { line };
        loop {
            if self.in_comment {
                let Some((_, after)) = rest.split_once('}') else {
                    break;
                };
                (self.in_comment, rest) = (false, after);
            }
            rest = rest.trim_start();
            let mut chars = rest.chars();
            match chars.next() {
                None | Some(';') => break,
                Some('{') => self.in_comment = true,
                Some('(') => self.variations += 1,
                Some(')') => self.variations = self.variations.saturating_sub(1),
                Some('[') if let Some((tag, after)) = split_tag(chars.as_str()) => {
                    if mem::take(&mut self.variations) > 0 {
                        tokens.push(Token::Unclosed);
                    }
                    tokens.push(tag);
                    chars = after.chars();
                }
                Some(_) => {
                    let tail = chars.as_str();
                    let after = tail.trim_start_matches(|c: char| {
                        !c.is_whitespace() && !DELIMITERS.contains(&c)
                    });
                    if self.variations == 0 {
                        tokens
                            .extend(bare_word(&rest[..rest.len() - after.len()]).map(Token::Word));
                    }
                    chars = after.chars();
                }
            }
            rest = chars.as_str();
        }
        tokens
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

/// Strips a move number and a judgement. `None` if nothing is left that could be a move or result.
fn bare_word(word: &str) -> Option<&str> {
    let after_number = word.trim_start_matches(|c: char| c.is_ascii_digit());
    if after_number.is_empty() || word.starts_with('$') || word == "e.p." {
        return None;
    }
    let dots = ['.', '…'];
    let word = if after_number.starts_with(dots) {
        after_number.trim_start_matches(dots)
    } else {
        word
    };
    let word = word.trim_end_matches(['!', '?']).trim_end_matches("e.p.");
    // What has neither letter nor digit is a glyph such as `+-`, and `N` marks a novelty.
    let meaningful = word.contains(char::is_alphanumeric) && word != "N";
    (meaningful || word == "*" || word == "--").then_some(word)
}
