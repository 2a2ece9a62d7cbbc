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
    let mut after_return = false;
    (1..).map_while(move |number| {
        let line = read_line(input.as_mut()?, &mut after_return, number).transpose();
        if !matches!(line, Some(Ok(_))) {
            input = None;
        }
        line
    })
}

/// A line ends at LF, CR or both. `after_return` remembers a CR, as waiting for its LF could block.
fn read_line(
    input: &mut impl BufRead,
    after_return: &mut bool,
    number: usize,
) -> io::Result<Option<Line>> {
    if *after_return && input.fill_buf()?.starts_with(b"\n") {
        input.consume(1);
    }
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_LINE_BYTES {
        let ready = input.fill_buf()?;
        if ready.is_empty() && bytes.is_empty() {
            return Ok(None);
        }
        let end = ready.iter().position(|byte| b"\r\n".contains(byte));
        bytes.extend(&ready[..end.unwrap_or(ready.len())]);
        *after_return = end.is_some_and(|end| ready[end] == b'\r');
        let used = end.map_or(ready.len(), |end| end + 1);
        input.consume(used);
        if end.is_some() || used == 0 {
            break;
        }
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
    let text = decode_line(bytes);
    Ok(Some(Line { number, text }))
}

/// One line of UTF-8 or Latin-1, which includes the quotes and dashes that Windows adds to it.
pub fn decode_line(bytes: Vec<u8>) -> String {
    let text = String::from_utf8(bytes).unwrap_or_else(|latin1| {
        let (text, _) = encoding_rs::WINDOWS_1252.decode_without_bom_handling(latin1.as_bytes());
        text.into_owned()
    });
    // Files joined end to end have byte-order marks in the middle, and DOS files end with Ctrl-Z.
    text.trim_start_matches('\u{feff}')
        .trim_end_matches('\x1a')
        .to_owned()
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
        let files: [Vec<u8>; 6] = [
            text.replace('\n', "").into(),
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
    fn latin_1_has_the_signs_of_windows() {
        assert_eq!(decode_line(b"\x93\x8aah\x94 \xbd".into()), "“Šah” ½");
    }

    #[test]
    fn an_endless_line_is_refused() {
        let read: Vec<_> = lines(io::repeat(b'x'))
            .map(|line| line.unwrap_err().to_string())
            .collect();
        assert_eq!(read, ["line 1 is longer than 4 MiB"]);
    }
}
