//! The engine's tablebases: listed off the clock, and asked about the root without risking it.

use std::cmp::Ordering;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use shakmaty::Move;

use super::Event;
use super::mail::{Message, Post};
use crate::chess::{Game, Ranking, Tablebases, basic_mates};
use crate::search::Summary;

/// Tables in the system's cache answer well within this, so it is granted on any clock.
const LEAST_PATIENCE: Duration = Duration::from_millis(5);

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

/// What the tables and the basic mates do for one search.
#[derive(Default)]
pub struct Advice {
    pub root: Option<Ranking>,
    pub leaves: Option<Arc<Tablebases>>,
    /// The moves that win soonest, if that is known.
    quickest: Vec<Move>,
}

/// What `ask` says about `moves`, unless that takes longer than `patience`.
fn within<T: Send + 'static>(
    patience: Option<Duration>,
    game: &Game,
    moves: &[Move],
    ask: impl FnOnce(&Game, &[Move]) -> T + Send + 'static,
) -> Option<T> {
    let (sender, answer) = mpsc::channel();
    let (game, moves) = (game.clone(), moves.to_vec());
    thread::spawn(move || sender.send(ask(&game, &moves)));
    let patience = patience.map_or(Duration::MAX, |time| time.max(LEAST_PATIENCE));
    answer.recv_timeout(patience).ok()
}

impl Advice {
    /// Does without whatever takes longer than `patience` over the root.
    pub fn ask(
        tables: Option<Arc<Tablebases>>,
        game: &Game,
        moves: &[Move],
        patience: Option<Duration>,
    ) -> Advice {
        let mut root = None;
        if let Some(tables) = tables.clone().filter(|it| it.covers(game.position())) {
            match within(patience, game, moves, move |at, all| tables.rank(at, all)) {
                Some(ranking) => root = ranking,
                None => return Advice::default(),
            }
        }
        let mut quickest = root.as_ref().map_or(Vec::new(), |it| it.quickest.clone());
        // Below a ranked root, results from the tables would only hide the mates. But without DTZ
        // they are what leads to a winning capture or pawn move.
        let is_aimless = |root: &Ranking| root.result.is_gt() && quickest.is_empty();
        let leaves = tables.filter(|_| root.as_ref().is_none_or(is_aimless));
        if quickest.is_empty() && basic_mates::covers(game.position()) {
            quickest = within(patience, game, moves, basic_mates::quickest).unwrap_or_default();
        }
        Advice {
            root,
            leaves,
            quickest,
        }
    }

    /// Whether any move may be put first, so that each needs its line.
    pub fn reorders(&self) -> bool {
        self.root.is_some() || !self.quickest.is_empty()
    }

    /// Gives the root's moves their result. Unless the search has found a mate, its favourite among
    /// the quickest comes first.
    pub fn apply(&self, mut summary: Summary) -> Summary {
        if let Some(root) = &self.root {
            summary.table_hits += summary.moves.len() as u64;
            for line in summary.moves.iter_mut().filter(|l| l.proven.is_none()) {
                line.proven = Some(root.result);
                line.values.q = f32::from(root.result as i8);
                line.values.d = f32::from(root.result == Ordering::Equal);
            }
        }
        if self.reorders() {
            summary.moves.sort_by_key(|line| {
                let mates = line.mate.is_some_and(|moves| moves > 0);
                !mates && !self.quickest.contains(&line.mv)
            });
        }
        summary
    }
}
