//! Reads files that are short unless they are damaged, such as tunings.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::util::text;

const MAX_TEXT_BYTES: u64 = 64 << 20;

/// What lies past the limit is left out, so the format must be one that shows a cut.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The whole text, or an error.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut input = File::open(path)?.take(MAX_TEXT_BYTES + 1);
    let text = io::read_to_string(text::decode(&mut input, None))?;
    if input.limit() == 0 {
        let cause = format!("it is larger than {} MiB", MAX_TEXT_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_text_is_read_whole() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "é".repeat(1 << 20);
        std::fs::write(&file, &text).unwrap();
        assert!(super::read_text(file.path()).unwrap() == text);
    }
}
