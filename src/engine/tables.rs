//! The engine's tablebases: listed off the clock, and asked about the root without risking it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use shakmaty::Move;

use super::Event;
use super::mail::{Message, Post};
use crate::chess::solved::{self, SolvedMove};
use crate::chess::{Game, Ranking, Tablebases, basic_mates};
use crate::search::{MoveSummary, Summary};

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

/// What the tables and the solved endings do for one search.
pub struct Advice {
    pub root: Option<Ranking>,
    pub leaves: Option<Arc<Tablebases>>,
    /// An ending is solved beside the search, which can do without it.
    solving: Option<Receiver<Vec<SolvedMove>>>,
    solved: Vec<SolvedMove>,
}

/// Has another thread `judge` the `moves`.
fn inquire<T: Send + 'static>(
    game: &Game,
    moves: &[Move],
    judge: impl FnOnce(&Game, &[Move]) -> T + Send + 'static,
) -> Receiver<T> {
    let (sender, answer) = mpsc::channel();
    let (game, moves) = (game.clone(), moves.to_vec());
    thread::spawn(move || sender.send(judge(&game, &moves)));
    answer
}

impl Advice {
    /// Does without tables that take longer than `patience` over the root.
    pub fn ask(
        mut tables: Option<Arc<Tablebases>>,
        game: &Game,
        moves: &[Move],
        patience: Option<Duration>,
    ) -> Advice {
        let mut root = None;
        if let Some(covering) = tables.clone().filter(|it| it.covers(game.position())) {
            let answer = inquire(game, moves, move |game, moves| covering.rank(game, moves));
            let patience = patience.map_or(Duration::MAX, |time| time.max(LEAST_PATIENCE));
            match answer.recv_timeout(patience) {
                Ok(ranking) => root = ranking,
                Err(_) => tables = None,
            }
        }
        // Below a ranked root, results from the tables would only hide the mates. But without DTZ
        // they are what leads to a winning capture or pawn move.
        let is_aimless = |root: &Ranking| root.result.is_gt() && root.quickest.is_empty();
        let needs_a_way = root.as_ref().is_none_or(is_aimless);
        // The tables give no distance to mate, and the basic mates do.
        let is_worth_solving = solved::attacker(game.position())
            .is_some_and(|side| needs_a_way || basic_mates::covers(game.position(), side));
        Advice {
            root,
            leaves: tables.filter(|_| needs_a_way),
            solving: is_worth_solving.then(|| inquire(game, moves, solved::judge)),
            solved: Vec::new(),
        }
    }

    /// Takes up the ending, if it is solved within `time`.
    pub fn wait(&mut self, time: Duration) {
        if let Some(Ok(solved)) = self.solving.as_ref().map(|it| it.recv_timeout(time)) {
            self.solved = solved;
        }
    }

    /// Whether any move may be put first, so that each needs its line.
    pub fn reorders(&self) -> bool {
        self.root.is_some() || self.solving.is_some()
    }

    /// Gives the root's moves their result. Unless the search has found a mate, its favourite among
    /// the quickest comes first.
    pub fn apply(&self, mut summary: Summary) -> Summary {
        if let Some(root) = &self.root {
            summary.table_hits += summary.moves.len() as u64;
            for line in summary.moves.iter_mut().filter(|l| l.proven.is_none()) {
                line.prove(Some(root.result));
            }
            summary.moves.sort_by_key(|line| {
                let mates = line.mate.is_some_and(|moves| moves > 0);
                !mates && !root.quickest.contains(&line.mv)
            });
            let known = |&(m, result)| MoveSummary::known(m, result);
            summary.excluded = root.others.iter().map(known).collect();
        }
        summary.apply_solved(&self.solved);
        summary
    }
}
