//! Reads one move, as people and programs write it.

use shakmaty::san::SanPlus;
use shakmaty::{Chess, Move};

use super::tokens::split_word;
use crate::chess::parse;

/// A word without its number, its signs and its glyphs, if anything is left.
pub fn bare_move(word: &str) -> Option<&str> {
    split_word(word).0
}

/// The move with which a variation begins, if that is legal.
pub fn first_move(position: &Chess, variation: &[String]) -> Option<Move> {
    let mut words = variation.iter().filter(|word| !word.starts_with('{'));
    read_move(position, words.find_map(|word| bare_move(word))?).ok()
}

/// The letter or dash that a sign of typeset notation stands for.
pub(super) fn plain(sign: char) -> char {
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

pub(super) fn is_null(word: &str) -> bool {
    ["--", "Z0", "0000"].contains(&word)
}

/// Reads a move in short, long or UCI notation.
pub fn read_move(position: &Chess, word: &str) -> Result<Move, &'static str> {
    let word: String = word
        .trim_end_matches(['+', '#'])
        .chars()
        .filter(|sign| !sign.is_whitespace())
        .map(plain)
        .collect();
    let mut text = match word.as_str() {
        _ if is_null(&word) => return Err("a null move"),
        "0-0" | "o-o" | "O-O" => "O-O".into(),
        "0-0-0" | "o-o-o" | "O-O-O" => "O-O-O".into(),
        _ => word.replace('-', ""),
    };
    if let Some(rest) = text.strip_prefix('P')
        && read_move(position, &format!("N{rest}")).is_ok()
    {
        return Err("unclear: P is a knight in Dutch, and only English letters (KQRBN) are read");
    }
    if let [.., b'1' | b'8', b'Q' | b'R' | b'B' | b'N'] = text.as_bytes() {
        text.insert(text.len() - 1, '=');
    }
    let san = SanPlus::from_ascii(text.as_bytes());
    let m = match san.map(|san| san.san.to_move(position)) {
        Ok(Ok(m)) => m,
        failure => {
            parse::uci_move(position, &text.replace(['x', '='], "")).map_err(|_| match failure {
                Ok(Err(shakmaty::san::SanError::AmbiguousSan)) => "ambiguous",
                Ok(_) => "illegal here",
                Err(_) => "not a move",
            })?
        }
    };
    if parse::is_one_queen_too_many(position, m) {
        return Err("a 13th queen, which a side with over 16 pieces may not have");
    }
    Ok(m)
}
