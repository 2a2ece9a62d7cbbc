//! The engine's tablebases: listed on another thread, so that a slow disk costs no time.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use super::EngineEvent;
use super::channel::{EngineMessage, MessageSender};
use crate::chess::Tablebases;

/// Keeps the tables that `SyzygyPath` names.
#[derive(Default)]
pub struct TablebaseLoader {
    folders: Option<PathBuf>,
    tables: Option<Arc<Tablebases>>,
}

impl TablebaseLoader {
    #[cfg(test)]
    pub fn holding(tables: Tablebases) -> TablebaseLoader {
        TablebaseLoader {
            folders: None,
            tables: Some(Arc::new(tables)),
        }
    }

    pub fn configure(&mut self, folders: Option<&PathBuf>, sender: &MessageSender) {
        if folders == self.folders.as_ref() {
            return;
        }
        self.folders = folders.cloned();
        self.tables = None;
        if let Some(folders) = folders.cloned() {
            let sender = sender.clone();
            thread::spawn(move || {
                let tables = Arc::new(Tablebases::open(folders.as_os_str()));
                sender.send(EngineMessage::Tables { folders, tables });
            });
        }
    }

    pub fn is_loading(&self) -> bool {
        self.folders.is_some() && self.tables.is_none()
    }

    pub fn accept(
        &mut self,
        folders: PathBuf,
        tables: Arc<Tablebases>,
        events: &mut Vec<EngineEvent>,
    ) {
        if self.is_loading() && self.folders == Some(folders) {
            let found = tables.description().map(|found| format!("found {found}"));
            events.extend(found.map(EngineEvent::Status));
            self.tables = Some(tables);
        }
    }

    pub fn loaded(&self) -> Option<Arc<Tablebases>> {
        self.tables.clone()
    }

    pub fn warn(&self, events: &mut Vec<EngineEvent>) {
        let warnings = self.tables.iter().flat_map(|tables| tables.take_warnings());
        events.extend(warnings.map(EngineEvent::Warning));
    }
}
