//! Reads standard input on a thread of its own, so that a search never deafens the engine.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::Sender;
use std::thread;

use crate::util::text;

/// The longest game that the rules allow takes a tenth of this.
pub const LONGEST_LINE: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub enum Input {
    Line(String),
    /// A line past [`LONGEST_LINE`], by its first word.
    TooLong(String),
    End,
    /// No input, but the engine may have news.
    Wake,
}

pub fn read_stdin(sender: Sender<Input>) {
    thread::spawn(move || {
        let mut reader = text::decode(io::stdin().lock(), None);
        while let Ok(Some(input)) = read_line(&mut reader) {
            if sender.send(input).is_err() {
                return;
            }
        }
        let _ = sender.send(Input::End);
    });
}

fn read_line(reader: &mut impl BufRead) -> io::Result<Option<Input>> {
    let mut bytes = Vec::new();
    if reader
        .take(LONGEST_LINE as u64)
        .read_until(b'\n', &mut bytes)?
        == 0
    {
        return Ok(None);
    }
    let is_cut = bytes.len() == LONGEST_LINE && !bytes.ends_with(b"\n");
    // Scripts joined end to end have byte-order marks in the middle.
    let is_filler = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\x1a');
    let line = String::from_utf8_lossy(&bytes);
    if is_cut {
        reader.skip_until(b'\n')?;
        let word = line.split_whitespace().next().unwrap_or_default();
        return Ok(Some(Input::TooLong(word.into())));
    }
    Ok(Some(Input::Line(line.trim_matches(is_filler).into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_line_is_skipped_and_the_next_is_read() {
        let text = format!("position {}\r\n\tgo\r\nstop", "x".repeat(2 * LONGEST_LINE));
        let mut reader = text.as_bytes();
        let inputs: Vec<_> = std::iter::from_fn(|| read_line(&mut reader).unwrap()).collect();
        let line = |text: &str| Input::Line(text.into());
        assert_eq!(
            inputs,
            [Input::TooLong("position".into()), line("go"), line("stop")]
        );
    }
}
