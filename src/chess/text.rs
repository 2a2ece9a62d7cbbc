//! Reads text files line by line, however they were saved.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Many times the longest possible game on one line.
const MAX_LINE_BYTES: usize = 4 << 20;

/// One line, without its ending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Counts from 1.
    pub number: usize,
    pub text: String,
}

impl Line {
    /// Whether a list of positions, one a line, passes over this one.
    pub fn is_blank_or_comment(&self) -> bool {
        let text = self.text.trim_start();
        text.is_empty() || text.starts_with('#')
    }
}

/// The lines of UTF-8, Latin-1 or, given a byte-order mark, UTF-16 text. An error is the last item.
pub fn lines(input: impl Read) -> impl Iterator<Item = io::Result<Line>> {
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    let mut input = Some(BufReader::new(decoded));
    (1..).map_while(move |number| {
        let line = read_line(input.as_mut()?, number).transpose();
        if !matches!(line, Some(Ok(_))) {
            input = None;
        }
        line
    })
}

fn read_line(input: &mut impl BufRead, number: usize) -> io::Result<Option<Line>> {
    let mut bytes = Vec::new();
    if input
        .take(MAX_LINE_BYTES as u64 + 1)
        .read_until(b'\n', &mut bytes)?
        == 0
    {
        return Ok(None);
    }
    let refuse = |cause| {
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("line {number} {cause}"),
        ))
    };
    if bytes.contains(&0) {
        return refuse("is not text (is the file compressed?)".to_owned());
    }
    if bytes.len() > MAX_LINE_BYTES {
        return refuse(format!("is longer than {} MiB", MAX_LINE_BYTES >> 20));
    }
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|latin1| latin1.into_bytes().into_iter().map(char::from).collect());
    // Files joined end to end have byte-order marks in the middle, and DOS files end with Ctrl-Z.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n', '\x1a'])
        .to_owned();
    Ok(Some(Line { number, text }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_lines() {
        let text = "Réti\r\n\r\nend";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(bytes)
                .collect()
        };
        let files: [Vec<u8>; 5] = [
            text.into(),
            format!("\u{feff}{text}\n").into(),
            text.chars().map(|c| c as u8).collect(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            let read: Vec<_> = lines(&file[..]).map(|line| line.unwrap().text).collect();
            assert_eq!(read, ["Réti", "", "end"]);
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let read: Vec<_> = lines(io::repeat(b'x'))
            .map(|line| line.unwrap_err().to_string())
            .collect();
        assert_eq!(read, ["line 1 is longer than 4 MiB"]);
    }
}
