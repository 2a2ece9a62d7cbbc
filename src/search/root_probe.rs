//! What the tablebases and the built-in solved endings know about the root's moves.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use shakmaty::{Move, Position};

use super::{MoveSummary, Query, Summary};
use crate::chess::solved::{self, SolvedMove};
use crate::chess::{Game, Ranking, Tablebases, basic_mates};

/// Tables in the system's cache answer well within this, so it is granted on any clock.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(5);

/// The tables in `folders`, for a command that has to have them if it names them.
pub fn open_tablebases(folders: Option<&Path>) -> Result<Option<Arc<Tablebases>>> {
    let Some(folders) = folders else {
        return Ok(None);
    };
    let tables = Tablebases::open(folders.as_os_str());
    if tables.description().is_none() {
        bail!(
            "cannot use --syzygypath: {}",
            tables.take_warnings().join("; ")
        );
    }
    Ok(Some(Arc::new(tables)))
}

#[derive(Default)]
pub struct RootProbe {
    pub ranking: Option<Ranking>,
    /// The tables that the leaves are to be looked up in.
    pub leaf_tables: Option<Arc<Tablebases>>,
    /// An ending that is being solved on another thread, beside the search.
    solving: Option<Receiver<Vec<SolvedMove>>>,
    solved: Vec<SolvedMove>,
}

/// Has another thread `judge` the `moves`.
fn in_background<T: Send + 'static>(
    game: &Game,
    moves: Vec<Move>,
    judge: impl FnOnce(&Game, &[Move]) -> T + Send + 'static,
) -> Receiver<T> {
    let (sender, answer) = mpsc::channel();
    let game = game.clone();
    thread::spawn(move || sender.send(judge(&game, &moves)));
    answer
}

impl RootProbe {
    pub fn new(game: &Game, query: &Query) -> RootProbe {
        let moves = || match query.root_moves.is_empty() {
            true => game.position().legal_moves().to_vec(),
            false => query.root_moves.clone(),
        };
        let mut probe = RootProbe::default();
        let mut tables = query.tablebases.clone();
        if let Some(covering) = tables.clone().filter(|it| it.covers(game.position())) {
            let rank = move |game: &Game, moves: &[Move]| covering.rank(game, moves);
            let answer = match query.probe_timeout.map(|time| time.max(SHORTEST_TIMEOUT)) {
                Some(timeout) => in_background(game, moves(), rank).recv_timeout(timeout),
                None => Ok(rank(game, &moves())),
            };
            match answer {
                Ok(ranking) => probe.ranking = ranking,
                Err(_) => tables = None,
            }
        }
        // Below a ranked root, results from the tables would only hide the mates. But without DTZ
        // they are what leads to a winning capture or pawn move.
        let lacks_dtz = |root: &Ranking| root.result.is_gt() && root.quickest.is_empty();
        let is_unguided = probe.ranking.as_ref().is_none_or(lacks_dtz);
        probe.leaf_tables = tables.filter(|_| is_unguided);
        // The tables give no distance to mate, and the basic mates do.
        let is_worth_solving = query.params.solvers
            && solved::attacker(game.position())
                .is_some_and(|side| is_unguided || basic_mates::covers(game.position(), side));
        if is_worth_solving {
            match query.probe_timeout {
                Some(_) => probe.solving = Some(in_background(game, moves(), solved::judge)),
                None => probe.solved = solved::judge(game, &moves()),
            }
        }
        probe
    }

    /// Takes up the ending, if it is solved within `time`.
    pub fn wait(&mut self, time: Duration) {
        if let Some(Ok(solved)) = self.solving.as_ref().map(|it| it.recv_timeout(time)) {
            self.solved = solved;
        }
    }

    /// Whether [`RootProbe::apply`] may put any move first.
    pub fn reorders(&self) -> bool {
        self.ranking.is_some() || self.solving.is_some() || !self.solved.is_empty()
    }

    /// Gives the root's moves their exact results, and puts the best first. Among equals the
    /// search's order stands, and a mate that only the search knows comes before all.
    pub fn apply(&self, summary: &mut Summary) {
        if let Some(root) = &self.ranking {
            summary.table_hits += summary.moves.len() as u64;
            for line in summary.moves.iter_mut().filter(|it| it.proven.is_none()) {
                line.prove(Some(root.result));
            }
            summary.moves.sort_by_key(|line| {
                let mates = line.mate.is_some_and(|moves| moves > 0);
                !mates && !root.quickest.contains(&line.mv)
            });
            let known = |&(m, result)| MoveSummary::known(m, result);
            summary.excluded = root.others.iter().map(known).collect();
        }
        if !self.solved.is_empty() {
            self.apply_solved(summary);
        }
    }

    fn apply_solved(&self, summary: &mut Summary) {
        let find = |m: Move| self.solved.iter().find(|it| it.mv == m);
        for line in &mut summary.moves {
            match find(line.mv) {
                Some(solved) if solved.mate.is_some() => {
                    line.mate = solved.mate;
                    line.pv.clone_from(&solved.line);
                    line.values.m = line.pv.len() as f32;
                    line.prove(solved.result);
                }
                Some(solved) if line.proven.is_none() => line.prove(solved.result),
                _ => {}
            }
        }
        summary.moves.sort_by_key(|line| {
            let mate = line.mate.filter(|&moves| moves > 0).unwrap_or(i32::MAX);
            (mate, Reverse(find(line.mv).map(|it| it.quality)))
        });
        let mates = self
            .solved
            .iter()
            .filter_map(|it| u32::try_from(it.mate?).ok());
        if let Some(moves) = mates.min() {
            summary.no_mate_within = moves - 1;
        }
    }
}
