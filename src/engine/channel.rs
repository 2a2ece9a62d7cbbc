//! How the loading and searching threads report to the engine.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Result;

use super::EngineEvent;
use super::context::SearchContext;
use super::job::LoadResult;
use crate::chess::Tablebases;
use crate::search::Summary;

pub enum EngineMessage {
    Loaded(Box<LoadResult>),
    Tables {
        folders: PathBuf,
        tables: Arc<Tablebases>,
    },
    Summary {
        search: u64,
        summary: Summary,
    },
    TreeJobDone {
        context: Box<SearchContext>,
        event: Option<EngineEvent>,
        has_saved: bool,
    },
    /// A search has left the device.
    Returned {
        search: u64,
        context: Box<SearchContext>,
        result: Result<()>,
    },
}

/// Sends a message and wakes whoever polls the engine.
#[derive(Clone)]
pub struct MessageSender {
    sender: Sender<EngineMessage>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl MessageSender {
    pub fn new(
        wake: impl Fn() + Send + Sync + 'static,
    ) -> (MessageSender, Receiver<EngineMessage>) {
        let (sender, inbox) = mpsc::channel();
        let wake = Arc::new(wake);
        (MessageSender { sender, wake }, inbox)
    }

    pub fn send(&self, message: EngineMessage) {
        if self.sender.send(message).is_ok() {
            (self.wake)();
        }
    }
}
