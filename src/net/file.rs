//! Reads a network file and tells its format by content.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use sha2::{Digest, Sha256};

use super::error::{NetError, Problem};
use super::{HeadNames, Heads, Network, protobuf, safetensors, text};

/// The most that a file may hold, before and after decompression.
pub(super) const MAX_BYTES: u64 = 512 << 20;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// Enough of a file to tell its format.
const HEAD_BYTES: u64 = 512;

/// Loads the network file at `path`.
pub fn load(path: impl AsRef<Path>) -> Result<Network, NetError> {
    NetFile::read(path)?.parse()
}

/// The networks built into the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bundled {
    /// Suits a slow backend, such as one core.
    Small,
    /// Suits a fast one.
    Large,
}

impl Bundled {
    pub fn bytes(self) -> &'static [u8] {
        // Statics, so that no inlining can put a second copy into a program.
        static SMALL: &[u8] = include_bytes!("../../weights/small.safetensors");
        static LARGE: &[u8] = include_bytes!("../../weights/large.safetensors");
        match self {
            Bundled::Small => SMALL,
            Bundled::Large => LARGE,
        }
    }

    pub fn file(self) -> NetFile {
        let name = match self {
            Bundled::Small => "built-in small network",
            Bundled::Large => "built-in large network",
        };
        NetFile::new(name, self.bytes())
    }

    #[cfg(test)]
    pub fn load(self) -> Network {
        self.file().parse().expect("built-in networks are valid")
    }
}

/// A network file's bytes as they are stored.
pub struct NetFile {
    name: String,
    bytes: Cow<'static, [u8]>,
}

impl NetFile {
    /// `name` stands for the file in messages.
    pub fn new(name: impl Into<String>, bytes: impl Into<Cow<'static, [u8]>>) -> NetFile {
        NetFile {
            name: name.into(),
            bytes: bytes.into(),
        }
    }

    pub fn read(path: impl AsRef<Path>) -> Result<NetFile, NetError> {
        let path = path.as_ref();
        let name = path.display().to_string();
        match read_path(path) {
            Ok(bytes) => Ok(NetFile::new(name, bytes)),
            Err(problem) => Err(NetError { name, problem }),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The digest of the stored bytes, as `sha256sum` computes it.
    pub fn sha256(&self) -> [u8; 32] {
        Sha256::digest(&self.bytes).into()
    }

    /// Takes the default heads.
    pub fn parse(&self) -> Result<Network, NetError> {
        Ok(self.parse_heads(Heads::default())?.0)
    }

    /// Takes the given heads, and names all that the file has.
    pub fn parse_heads(&self, heads: Heads) -> Result<(Network, HeadNames), NetError> {
        let network = if self.bytes.starts_with(GZIP_MAGIC) {
            parse_stream(MultiGzDecoder::new(&self.bytes[..]), heads)
        } else {
            parse_stream(&self.bytes[..], heads)
        };
        network.map_err(|problem| NetError {
            name: self.name.clone(),
            problem,
        })
    }
}

fn read_path(path: &Path) -> Result<Vec<u8>, Problem> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => Problem::Missing,
        _ => Problem::Unreadable(error),
    };
    let metadata = path.metadata().map_err(explain)?;
    if metadata.is_dir() {
        return Err(Problem::Folder);
    }
    if metadata.len() > MAX_BYTES {
        return Err(Problem::TooLarge);
    }
    read_limited(File::open(path).map_err(explain)?, explain)
}

/// Neither a pipe nor a gzip stream tells its length beforehand, so this counts as it reads.
fn read_limited(
    source: impl Read,
    explain: impl Fn(io::Error) -> Problem,
) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    let mut source = source.take(MAX_BYTES + 1);
    source.read_to_end(&mut bytes).map_err(explain)?;
    if source.limit() == 0 {
        return Err(Problem::TooLarge);
    }
    // An attention network goes on living in these bytes.
    bytes.shrink_to_fit();
    Ok(bytes)
}

fn parse_stream(mut source: impl Read, heads: Heads) -> Result<(Network, HeadNames), Problem> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::UnexpectedEof => Problem::Truncated,
        _ => Problem::Damaged(error.to_string()),
    };
    // A file that is no network is refused before the rest of it is decompressed.
    let head = read_limited(source.by_ref().take(HEAD_BYTES), explain)?;
    let is_protobuf = head.starts_with(protobuf::MAGIC);
    let is_safetensors = safetensors::has_safetensors_header(&head);
    if !is_protobuf && !is_safetensors && !text::has_version_line(&head) {
        return Err(identify_other_file(&head));
    }
    let bytes = read_limited(head.chain(source), explain)?;
    if is_protobuf {
        return protobuf::parse(bytes, heads);
    }
    let names = HeadNames::single();
    names.check(heads)?;
    if is_safetensors {
        return Ok((safetensors::parse(&bytes)?, names));
    }
    Ok((text::parse(bytes)?, names))
}

/// Recognises what people tend to get in place of a network.
fn identify_other_file(head: &[u8]) -> Problem {
    const ARCHIVES: [&[u8]; 3] = [b"PK\x03\x04", b"7z\xbc\xaf", GZIP_MAGIC];
    let text = text::decode(head);
    let text = text.trim_start();
    let starts = |magic: &[u8]| !head.is_empty() && magic.starts_with(head);
    if starts(protobuf::MAGIC) || starts(GZIP_MAGIC) {
        Problem::Truncated
    } else if text.is_empty() {
        Problem::Empty
    } else if text.starts_with('<') {
        Problem::Html
    } else if text.starts_with("version https://git-lfs") {
        Problem::LfsPointer
    } else if ARCHIVES.iter().any(|magic| head.starts_with(magic))
        || head.get(257..262) == Some(b"ustar")
    {
        Problem::Archive
    } else if let [0x08, 1..=15, 0x12 | 0x1a | 0x3a, ..] = head {
        // ONNX has no magic number, but starts with its version and then its producer or graph.
        Problem::Onnx
    } else {
        Problem::UnknownFormat
    }
}
