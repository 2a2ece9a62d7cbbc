//! The engine's tablebases: listed on another thread, so that a slow disk costs no time.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use super::Event;
use super::mail::{Message, Post};
use crate::chess::Tablebases;

/// Keeps the tables that `SyzygyPath` names.
#[derive(Default)]
pub struct Tables {
    folders: Option<PathBuf>,
    tables: Option<Arc<Tablebases>>,
}

impl Tables {
    #[cfg(test)]
    pub fn holding(tables: Tablebases) -> Tables {
        Tables {
            folders: None,
            tables: Some(Arc::new(tables)),
        }
    }

    pub fn configure(&mut self, folders: Option<&PathBuf>, post: &Post) {
        if folders == self.folders.as_ref() {
            return;
        }
        (self.folders, self.tables) = (folders.cloned(), None);
        if let Some(folders) = folders.cloned() {
            let post = post.clone();
            thread::spawn(move || {
                let tables = Arc::new(Tablebases::open(folders.as_os_str()));
                post.send(Message::Tables { folders, tables });
            });
        }
    }

    pub fn is_loading(&self) -> bool {
        self.folders.is_some() && self.tables.is_none()
    }

    pub fn accept(&mut self, folders: PathBuf, tables: Arc<Tablebases>, events: &mut Vec<Event>) {
        if self.is_loading() && self.folders == Some(folders) {
            let found = tables.description().map(|found| format!("found {found}"));
            events.extend(found.map(Event::Status));
            self.tables = Some(tables);
        }
    }

    pub fn loaded(&self) -> Option<Arc<Tablebases>> {
        self.tables.clone()
    }

    pub fn warn(&self, events: &mut Vec<Event>) {
        let warnings = self.tables.iter().flat_map(|tables| tables.take_warnings());
        events.extend(warnings.map(Event::Warning));
    }
}
