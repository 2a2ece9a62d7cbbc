//! Ouzel's own format, which stores games instead of planes. This is version 1, and `game.rs`
//! defines the content of a game's block.
//!
//! Numbers are little-endian.
//!
//! | Bytes | Content |
//! |---|---|
//! | 8 | `4f 55 5a 45 4c 47 0a 1a` (`OUZELG`, line feed, Ctrl-Z) |
//! | 4 | The version, 1. A reader refuses a version that it does not know. |
//! | a block | The header |
//! | a block each | The games |
//! | a block | An empty block, which ends the file |
//!
//! | Bytes of a block | Content |
//! |---|---|
//! | 4 | The length *n*, at most 16 MiB |
//! | *n* | The content |
//! | 4 | CRC-32, as in gzip, of the length and the content |
//!
//! The header is a JSON object in UTF-8. A reader ignores keys that it does not know.
//!
//! | Key | Value |
//! |---|---|
//! | `player` | The name of the network or engine that chose the moves; `?` for games from PGN or chunks |
//! | `network_sha256` | The SHA-256 of the network's file in hexadecimal, or `null` |
//! | `seed` | The run's seed, a 64-bit number |
//! | `settings` | An object with the name of each setting in effect and its value as text |

mod bits;
mod game;

use std::io::{self, Read};

use super::{GameRecord, Provenance, damaged};

/// The line feed and Ctrl-Z expose a transfer in text mode.
pub(super) const MAGIC: &[u8; 8] = b"OUZELG\n\x1a";
pub const EXTENSION: &str = "ouzel";
const VERSION: u32 = 1;
const MAX_BLOCK_BYTES: usize = 16 << 20;

fn put_block(file: &mut Vec<u8>, content: &[u8]) {
    let start = file.len();
    file.extend((content.len() as u32).to_le_bytes());
    file.extend(content);
    file.extend(crc32fast::hash(&file[start..]).to_le_bytes());
}

/// A game's block. The record must have passed [`GameRecord::check`].
pub(super) fn game_block(record: &GameRecord) -> Result<Vec<u8>, String> {
    if record.plies.len() > game::MAX_PLIES {
        return Err(format!(
            "game {} is longer than {} plies",
            record.index,
            game::MAX_PLIES
        ));
    }
    let mut block = Vec::new();
    put_block(&mut block, &game::encode(record));
    Ok(block)
}

/// A whole file around some games' blocks.
pub(super) fn file(provenance: &Provenance, game_blocks: &[u8]) -> Vec<u8> {
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    put_block(
        &mut file,
        &serde_json::to_vec(provenance).expect("it holds only text and numbers"),
    );
    file.extend(game_blocks);
    put_block(&mut file, &[]);
    file
}

/// Reads a file's games in order. A damaged game is an error, and the next may still be sound.
pub struct Reader<R> {
    /// `None` once the end is reached or lost.
    input: Option<R>,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> io::Result<(Provenance, Reader<R>)> {
        let mut magic = [0; MAGIC.len()];
        input.read_exact(&mut magic)?;
        if magic != *MAGIC {
            return Err(damaged("not an Ouzel game file"));
        }
        let version = read_u32(&mut input)?;
        if version != VERSION {
            return Err(damaged(format!(
                "format version {version} is unknown; it may need a newer Ouzel"
            )));
        }
        let header =
            read_block(&mut input)?.and_then(|header| serde_json::from_slice(&header).ok());
        let provenance = header.ok_or_else(|| damaged("the header is damaged"))?;
        Ok((provenance, Reader { input: Some(input) }))
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = io::Result<GameRecord>;

    fn next(&mut self) -> Option<io::Result<GameRecord>> {
        let mut input = self.input.take()?;
        let game = match read_block(&mut input) {
            Err(error) => return Some(Err(error)),
            Ok(Some(block)) if block.is_empty() => {
                // Reading on also makes a decompressor verify its checksum.
                return match input.read(&mut [0]) {
                    Ok(0) => None,
                    Ok(_) => Some(Err(damaged("bytes follow the end of the games"))),
                    Err(error) => Some(Err(error)),
                };
            }
            Ok(Some(block)) => game::decode(&block).ok_or_else(|| damaged("not a legal game")),
            Ok(None) => Err(damaged("the checksum is wrong")),
        };
        self.input = Some(input);
        Some(game)
    }
}

fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes))
}

/// A block's content, or `None` if its checksum is wrong.
fn read_block(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let length = read_u32(input)?;
    if length as usize > MAX_BLOCK_BYTES {
        return Err(damaged("a block's length is impossible"));
    }
    let mut block = length.to_le_bytes().to_vec();
    input.take(length.into()).read_to_end(&mut block)?;
    let is_sound = read_u32(input)? == crc32fast::hash(&block);
    Ok(is_sound.then(|| block.split_off(4)))
}
