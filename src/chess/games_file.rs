//! The file of games or positions that a command is given.

use std::fs::File;
use std::io::{self, Cursor};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result};
use encoding_rs::Encoding;

use super::parse::{self, Castling};
use super::{Found, read_file};
use crate::util::sync::catch_panic;
use crate::util::unpack::Origin;

pub struct GamesFile {
    pub name: String,
    origin: Origin,
}

impl GamesFile {
    /// `-` is standard input, and a position may stand in place of a path.
    pub fn open(path: &Path) -> Result<GamesFile> {
        let text = path.display().to_string();
        if text == "-" {
            return Ok(GamesFile {
                name: "standard input".into(),
                origin: Origin::Stream(Box::new(io::stdin())),
            });
        }
        let error = match File::open(path) {
            Ok(file) => {
                return Ok(GamesFile {
                    name: text,
                    origin: Origin::File(file),
                });
            }
            Err(error) => error,
        };
        let board = text.split_whitespace().next().unwrap_or_default();
        match parse::game(&text, Castling::Detect) {
            Ok(_) => Ok(GamesFile {
                name: "the position".into(),
                origin: Origin::Stream(Box::new(Cursor::new(text))),
            }),
            Err(fault) if board.parse::<shakmaty::Board>().is_ok() => Err(fault.into()),
            Err(_) => Err(error).with_context(|| format!("cannot read {text}")),
        }
    }

    /// Reads on a thread of its own, up to `ahead` items ahead, and has `convert` work there. A
    /// failure to read, or a panic, is the last item.
    pub fn read_ahead<T: Send + 'static>(
        self,
        encoding: Option<&'static Encoding>,
        ahead: usize,
        mut convert: impl FnMut(Found) -> Option<T> + Send + 'static,
    ) -> Receiver<Result<T>> {
        let (sender, receiver) = mpsc::sync_channel(ahead.min(1 << 16));
        let GamesFile { name, origin } = self;
        thread::spawn(move || {
            let send = |found| convert(found).is_none_or(|item| sender.send(Ok(item)).is_ok());
            let read = || Ok(read_file(&name, origin, encoding, send)?);
            if let Err(error) = catch_panic(read) {
                // Nobody need be listening any more.
                let _ = sender.send(Err(error).with_context(|| format!("cannot read {name}")));
            }
        });
        receiver
    }
}
