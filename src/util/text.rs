//! Turns bytes and numbers into text, and text into lines.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, Encoding, UTF_8};

/// Many times the longest possible game on one line.
const MAX_LINE_BYTES: usize = 4 << 20;

/// One line, without its ending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextLine {
    /// Counts from 1.
    pub number: usize,
    pub text: String,
}

impl TextLine {
    /// Whether a list of positions, one a line, passes over this one.
    pub fn is_blank_or_comment(&self) -> bool {
        let text = self.text.trim_start();
        text.is_empty() || text.starts_with('#')
    }
}

/// Two lower-case hexadecimal digits for each byte, as digests are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// As in `1 game` and `2 games`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A stream as UTF-8, in which U+FFFD stands for bytes that its encoding does not have.
///
/// Unlike `encoding_rs_io`, it passes on a first line of under three bytes at once.
pub struct Decoded<R> {
    input: BufReader<R>,
    /// `None` after the end.
    decoder: Option<Decoder>,
    text: String,
    consumed: usize,
}

/// A byte-order mark overrules `encoding`, whose default is UTF-8.
pub fn decode<R: Read>(input: R, encoding: Option<&'static Encoding>) -> Decoded<R> {
    Decoded {
        input: BufReader::new(input),
        decoder: Some(encoding.unwrap_or(UTF_8).new_decoder()),
        text: String::new(),
        consumed: 0,
    }
}

impl<R: Read> BufRead for Decoded<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.input.fill_buf()?;
            self.consumed = 0;
            self.text.clear();
            self.text.reserve(bytes.len() + 16);
            let (_, read, _) = decoder.decode_to_string(bytes, &mut self.text, bytes.is_empty());
            if bytes.is_empty() {
                self.decoder = None;
            }
            self.input.consume(read);
        }
        Ok(&self.text.as_bytes()[self.consumed..])
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

/// The lines of what [`decode`] gives. An error is the last item.
pub fn lines(
    input: impl Read,
    encoding: Option<&'static Encoding>,
) -> impl Iterator<Item = io::Result<TextLine>> {
    let mut input = Some(decode(input, encoding));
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
) -> io::Result<Option<TextLine>> {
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
    if bytes.len() > MAX_LINE_BYTES {
        let cause = format!("line {number} is longer than {} MiB", MAX_LINE_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    let text = str::from_utf8(&bytes).map_err(io::Error::other)?;
    // Files joined end to end have byte-order marks in the middle, and DOS files end with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    Ok(Some(TextLine {
        number,
        text: text.into(),
    }))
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
            text.replace('\n', "").into(),
            text.into(),
            format!("\u{feff}{text}\n").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            let read: Vec<_> = lines(&file[..], None)
                .map(|line| line.unwrap().text)
                .collect();
            assert_eq!(read, ["Réti", "", "end"]);
        }
    }

    #[test]
    fn a_named_encoding_is_used_unless_the_file_marks_its_own() {
        let first = |bytes: &[u8], label: &str| {
            let mut lines = lines(bytes, Encoding::for_label(label.as_bytes()));
            lines.next().unwrap().unwrap().text
        };
        assert_eq!(first(b"\x93\x8aah\x94 \xbd", "latin1"), "“Šah” ½");
        assert_eq!(first(b"\xf5\xee\xe4", "windows-1251"), "ход");
        assert_eq!(first("\u{feff}ход".as_bytes(), "latin1"), "ход");
        let long = [0x93; 50_000];
        assert_eq!(first(&long, "latin1"), "“".repeat(long.len()));
    }

    #[test]
    fn an_endless_line_is_refused() {
        let read: Vec<_> = lines(io::repeat(b'x'), None)
            .map(|line| line.unwrap_err().to_string())
            .collect();
        assert_eq!(read, ["line 1 is longer than 4 MiB"]);
    }
}
