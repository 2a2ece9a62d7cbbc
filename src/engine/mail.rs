//! How the loading and searching threads report to the engine.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Result;

use super::job::Loaded;
use super::rig::Rig;
use crate::chess::Tablebases;
use crate::search::Summary;

pub enum Message {
    Loaded(Box<Loaded>),
    Tables {
        folders: PathBuf,
        tables: Arc<Tablebases>,
    },
    Summary {
        search: u64,
        summary: Summary,
    },
    /// A search has left the device.
    Returned {
        search: u64,
        rig: Box<Rig>,
        result: Result<()>,
    },
}

#[derive(Clone)]
pub struct Post {
    sender: Sender<Message>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Post {
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> (Post, Receiver<Message>) {
        let (sender, inbox) = mpsc::channel();
        let wake = Arc::new(wake);
        (Post { sender, wake }, inbox)
    }

    pub fn send(&self, message: Message) {
        if self.sender.send(message).is_ok() {
            (self.wake)();
        }
    }
}
