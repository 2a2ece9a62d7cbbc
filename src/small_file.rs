//! Reads files that are short unless they are damaged, such as tunings. What lies past the limit is
//! left out, for the parser to miss.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_TEXT_BYTES: u64 = 1 << 20;

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Takes UTF-8, or what a byte-order mark announces.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read(path, MAX_TEXT_BYTES)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}
