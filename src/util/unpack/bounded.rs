//! Keeps a small file from standing for endless data.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

/// Real chunks unpack to well under half of this many times their size, and PGN to under ten.
const MAX_EXPANSION: u64 = 500;
const FREE_BYTES: u64 = 256 << 20;
/// An archive's reader holds a member's name and attributes in memory, however long they are.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// A count of bytes that several readers can see.
pub type ByteCount = Rc<Cell<u64>>;

/// Counts what it passes on, and fails when `check` objects to the count.
struct Counted<R, F> {
    input: R,
    count: ByteCount,
    check: F,
}

impl<R: Read, F: Fn(u64) -> Option<String>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(cause) = (self.check)(self.count.get()) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        let length = self.input.read(buffer)?;
        self.count.update(|count| count + length as u64);
        Ok(length)
    }
}

/// How far one file has been read, and what all its wrappings have made of that.
#[derive(Default)]
pub struct Expansion {
    stored: ByteCount,
    unpacked: ByteCount,
}

impl Expansion {
    pub fn of_file<R: Read>(&self, input: R) -> impl Read + use<R> {
        Counted {
            input,
            count: self.stored.clone(),
            check: |_| None,
        }
    }

    /// For a file that is not read from start to end.
    pub fn add_stored(&self, bytes: u64) {
        self.stored.update(|stored| stored + bytes);
    }

    pub fn of_decoder<R: Read>(&self, input: R) -> impl Read + use<R> {
        let stored = self.stored.clone();
        let check = move |unpacked| {
            (unpacked > FREE_BYTES + MAX_EXPANSION * stored.get())
                .then(|| format!("it unpacks to more than {MAX_EXPANSION} times its size"))
        };
        Counted {
            input,
            count: self.unpacked.clone(),
            check,
        }
    }
}

/// An archive that may be read to [`MAX_HEADER_BYTES`] past `member_end`.
pub fn archive<R: Read>(input: R, member_end: &ByteCount) -> impl Read + use<R> {
    let member_end = member_end.clone();
    let check = move |read: u64| {
        (read.saturating_sub(member_end.get()) > MAX_HEADER_BYTES).then(|| {
            format!(
                "a member's headers are longer than {} MiB",
                MAX_HEADER_BYTES >> 20
            )
        })
    };
    Counted {
        input,
        count: ByteCount::default(),
        check,
    }
}
