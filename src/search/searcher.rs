//! One search of one position: the tree, with the solvers, tablebases and limits around it.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::Rng;
use shakmaty::Move;

use super::file::keep_unpruned;
use super::gumbel::Gumbel;
use super::mate_search::MateSearch;
use super::root_probe::RootProbe;
use super::{
    GumbelParams, LeafProbe, Minibatch, NetworkId, Noise, SavedTrees, SearchParams, Selector,
    Summary, Tree, TreeFile, is_settled,
};
use crate::chess::{Game, Tablebases};
use crate::eval::Queue;
use crate::util::memory::OutOfMemory;
use crate::util::sync::spin_lock;

/// How a position is to be searched. The first limit to be reached ends the search.
#[derive(Clone)]
pub struct Query {
    pub params: SearchParams,
    /// A limit on the root's visits, reused ones included; `u64::MAX` is none.
    pub visits: u64,
    /// A limit on the visits that this search adds.
    pub new_visits: u64,
    pub deadline: Option<Instant>,
    /// Whether to stop once the visits left could not change the choice of move.
    pub stop_when_settled: bool,
    /// Puts most of the effort into finding a mate within this many moves.
    pub mate: Option<u32>,
    /// The legal moves to choose from; empty for all.
    pub root_moves: Vec<Move>,
    /// This many of the best moves share half the visits evenly.
    pub multi_pv: usize,
    /// Whether to go on from what earlier searches know of the position, be they of earlier or of
    /// later positions of the game. Other `params` or `tablebases` empty the tree in any case.
    pub reuse_tree: bool,
    /// For trees that are saved to a file: no position's tree is dropped whole, and a position is
    /// found whatever moves lead to it.
    pub keep_all_trees: bool,
    pub tablebases: Option<Arc<Tablebases>>,
    /// For a search on a clock. The root is then probed on other threads, and tables that take
    /// longer than this are done without. With `None`, [`Searcher::start`] does the probing itself.
    pub probe_timeout: Option<Duration>,
}

impl Query {
    /// A search of all moves from an empty tree, until the root has `visits`.
    pub fn new(params: SearchParams, visits: u64) -> Query {
        Query {
            params,
            visits,
            new_visits: u64::MAX,
            deadline: None,
            stop_when_settled: false,
            mate: None,
            root_moves: Vec::new(),
            multi_pv: 1,
            reuse_tree: false,
            keep_all_trees: false,
            tablebases: None,
            probe_timeout: None,
        }
    }
}

/// The search that play, analysis, matches and self-play all run.
///
/// After [`start`](Searcher::start), a loop of `schedule` calls [`gather`](Searcher::gather),
/// [`enqueue`](Searcher::enqueue) and [`apply`](Searcher::apply) until
/// [`is_done`](Searcher::is_done). Those take `&self` where several threads may call them at once,
/// and [`result`](Searcher::result) may be read at any time.
pub struct Searcher {
    pub(super) tree: Tree,
    tree_bytes: usize,
    query: Query,
    /// The query's, but for [`Searcher::scale_batch_growth`].
    params: SearchParams,
    /// The lower of the query's two limits, as a count of the root's visits.
    max_visits: u64,
    root_probe: Mutex<RootProbe>,
    /// The tables whose results the tree holds, and how many of them had proved damaged.
    leaf_tables: Option<(Arc<Tablebases>, usize)>,
    /// Allocated by the first search that has `solvers`.
    mate_search: Option<Mutex<MateSearch>>,
    gumbel: Mutex<Gumbel>,
    is_gumbel: bool,
    /// Whether the file last loaded has branches for which there was no room.
    is_file_pruned: bool,
}

impl Searcher {
    pub fn new(tree_bytes: usize) -> Result<Searcher, OutOfMemory> {
        let params = SearchParams::default();
        Ok(Searcher {
            tree: Tree::new(tree_bytes)?,
            tree_bytes,
            query: Query::new(params, 0),
            params,
            max_visits: 0,
            root_probe: Mutex::default(),
            leaf_tables: None,
            mate_search: None,
            gumbel: Mutex::default(),
            is_gumbel: false,
            is_file_pruned: false,
        })
    }

    /// Begins a search of the last position of `game`. No minibatch may be in flight.
    pub fn start(&mut self, game: &Game, query: Query) {
        self.start_at(game, query, |own| own.clone_from(game));
    }

    /// As [`Searcher::start`], for a `game` that only adds moves to the one last searched. This
    /// spares copying its history, which would slow the short searches of self-play.
    pub fn start_next(&mut self, game: &Game, query: Query) {
        self.start_at(game, query, |own| {
            let added = &game.frames()[own.frames().len()..];
            added
                .iter()
                .flat_map(|frame| frame.last_move)
                .for_each(|m| own.push(m));
        });
    }

    fn start_at(&mut self, game: &Game, query: Query, move_root: impl FnOnce(&mut Game)) {
        let probe = RootProbe::new(game, &query);
        let leaf_tables = probe
            .leaf_tables
            .clone()
            .map(|it| (it.clone(), it.dropped()));
        let identity =
            |(tables, dropped): &(Arc<Tablebases>, usize)| (Arc::as_ptr(tables), *dropped);
        let mut is_stale = !query.reuse_tree || query.params != self.query.params;
        if leaf_tables.as_ref().map(identity) != self.leaf_tables.as_ref().map(identity) {
            let probe_of =
                |tables: Arc<Tablebases>| -> LeafProbe { Arc::new(move |at| tables.probe(at)) };
            self.tree.set_probe(probe.leaf_tables.clone().map(probe_of));
            // Results from sound tables stay true, and only hide mates. A kept tree is worth more.
            let dropped = |tables: &Option<(_, usize)>| tables.as_ref().map_or(0, |it| it.1);
            is_stale |= !query.keep_all_trees || dropped(&leaf_tables) > dropped(&self.leaf_tables);
            self.leaf_tables = leaf_tables;
        }
        if is_stale {
            self.tree.clear();
        }
        spin_lock(&self.tree.pruner).retained.keeps_all = query.keep_all_trees;
        self.tree.move_root(move_root);
        self.tree.restrict(
            probe
                .ranking
                .as_ref()
                .map_or(&query.root_moves, |root| &root.moves),
        );
        self.tree.set_multi_pv(query.multi_pv);
        if let Some(moves) = query.mate {
            self.tree.seek_mate(moves);
        }
        if query.params.solvers {
            let new = || Mutex::new(MateSearch::new(self.tree_bytes));
            spin_lock(self.mate_search.get_or_insert_with(new)).start(&self.tree);
        }
        let with_new = self.tree.visits().saturating_add(query.new_visits);
        self.max_visits = with_new.min(query.visits).max(1);
        self.root_probe = Mutex::new(probe);
        self.is_gumbel = false;
        self.params = query.params;
        self.query = query;
    }

    /// Mixes Dirichlet noise into the root's priors, for the search just started.
    pub fn add_noise(&mut self, noise: Noise, rng: &mut impl Rng) {
        self.tree.set_noise(noise, rng);
    }

    /// Has the search just started share the root's visits by sequential halving. It must have an
    /// empty tree, and one minibatch in flight at a time.
    pub fn use_gumbel(&mut self, params: GumbelParams, rng: &mut impl Rng) {
        spin_lock(&self.gumbel).start(&self.tree, params, self.max_visits, rng);
        self.is_gumbel = true;
    }

    /// Lets `factor` times as many visits be in flight as the query's parameters do.
    pub fn scale_batch_growth(&mut self, factor: f32) {
        self.params.batch_growth = factor * self.query.params.batch_growth;
    }

    /// Suits the tree's locks to this many threads. Any number is safe with any other.
    pub fn share_among(&mut self, threads: usize) {
        self.tree.pool.share_among(threads);
    }

    /// Fills an empty minibatch with up to `size` visits. It stays empty while the tree has no room
    /// for more in flight.
    pub fn gather(&self, minibatch: &mut Minibatch, selector: &mut Selector, size: u32) {
        if self.is_gumbel && self.tree.is_evaluated() {
            spin_lock(&self.gumbel).gather(&self.tree, minibatch, selector, &self.params);
        } else {
            self.tree
                .gather(minibatch, selector, &self.params, size, self.max_visits);
        }
    }

    /// Finds the result of each of a minibatch's leaves, or adds its position to `queue`.
    pub fn enqueue(&mut self, minibatch: &mut Minibatch, queue: &mut Queue) {
        self.tree.enqueue(minibatch, queue);
    }

    /// As [`Searcher::enqueue`], on a thread's own copy of [`Searcher::game`].
    pub fn enqueue_on(&self, game: &mut Game, minibatch: &mut Minibatch, queue: &mut Queue) {
        self.tree.enqueue_on(game, minibatch, queue);
    }

    /// Gives the mate solver its share of work for a minibatch in flight, by the part that its
    /// visits make of a `full_batch`. Only one of a search's threads should call it.
    pub fn solve_mates(&self, minibatch: &Minibatch, full_batch: u32) {
        if let Some(search) = self.mate_search.as_ref().filter(|_| self.params.solvers) {
            spin_lock(search).run(&self.tree, minibatch.visits() as f32 / full_batch as f32);
        }
    }

    /// Expands a minibatch's leaves with the results in `queue`, backs up its visits and empties it.
    pub fn apply(&self, minibatch: &mut Minibatch, queue: &Queue) {
        self.tree.apply(minibatch, queue);
    }

    /// Takes back a minibatch whose results will not come, and empties it.
    pub fn cancel(&self, minibatch: &mut Minibatch) {
        self.tree.cancel(minibatch);
    }

    /// Whether a limit has been reached, or there is no move. The root is evaluated first.
    pub fn is_done(&self) -> bool {
        let visits = self.tree.visits();
        if !self.tree.has_moves() || visits >= self.max_visits {
            return true;
        }
        let is_late = self.query.deadline.is_some_and(|end| Instant::now() >= end);
        visits > 0 && (is_late || self.query.stop_when_settled && self.is_settled(visits))
    }

    fn is_settled(&self, visits: u64) -> bool {
        let left = (self.max_visits - visits) as f64;
        let share = f64::from(self.params.choice_share);
        // The first test spares most of the summaries.
        left < share * visits as f64 && {
            let summary = self.result(0);
            summary.new_visits > 0 && is_settled(summary.playable(), left, share)
        }
    }

    /// The root's moves as they stand, best first, with whole lines for the best `pv_lines` at
    /// least. With 0 it is cheaper, and has no lines.
    pub fn result(&self, pv_lines: usize) -> Summary {
        let mut probe = spin_lock(&self.root_probe);
        if let Some(timeout) = self.query.probe_timeout {
            // A search that is limited by its visits must not depend on a race with the solver.
            let is_complete = self.tree.visits() >= self.max_visits;
            probe.wait(if is_complete { timeout } else { Duration::ZERO });
        }
        let needs_all = pv_lines > 0 && probe.reorders();
        let mut summary = self
            .tree
            .summary(if needs_all { usize::MAX } else { pv_lines });
        probe.apply(&mut summary);
        summary
    }

    /// After [`Searcher::use_gumbel`]: the move to play, and the improved policy to learn.
    pub fn gumbel_result(&self) -> (Move, Vec<(Move, f32)>) {
        spin_lock(&self.gumbel).finish(&self.tree)
    }

    /// Adds the trees in a file to those that later searches with `params` can reuse. Returns `None`
    /// if they are there already. A file that is refused changes nothing.
    pub fn load(
        &mut self,
        path: &Path,
        network: &NetworkId,
        params: SearchParams,
    ) -> Result<Option<SavedTrees>> {
        if params == self.query.params && self.tree.continues(path) {
            return Ok(None);
        }
        let file = TreeFile::open(path)?;
        file.check(network, &params)?;
        if params != self.query.params {
            self.tree.clear();
            self.query.params = params;
        }
        let loaded = self.tree.load(file, 0)?;
        self.is_file_pruned = loaded.is_pruned;
        Ok(Some(loaded))
    }

    /// Saves the trees of all positions. A file that is there is loaded first, so that nothing of it
    /// is lost, and is left alone if that fails. If it was pruned as it loaded, a copy of it is kept.
    /// No minibatch may be in flight.
    pub fn save(&mut self, path: &Path, network: &NetworkId) -> Result<SavedTrees> {
        let params = self.query.params;
        if !path.try_exists()? {
            self.is_file_pruned = false;
            return self.tree.save(path, network, &params);
        }
        self.load(path, network, params)?;
        let is_pruned = self.is_file_pruned;
        if is_pruned {
            keep_unpruned(path)?;
            self.is_file_pruned = false;
        }
        let saved = self.tree.save(&path.canonicalize()?, network, &params)?;
        Ok(SavedTrees { is_pruned, ..saved })
    }

    pub fn game(&self) -> &Game {
        self.tree.game()
    }

    pub fn params(&self) -> &SearchParams {
        &self.params
    }

    /// The root's visits: its own evaluation, and those reused and new below it.
    pub fn visits(&self) -> u64 {
        self.tree.visits()
    }

    pub fn has_visit_limit(&self) -> bool {
        self.max_visits < u64::MAX
    }

    /// The most visits that can be gathered now.
    pub fn room(&self) -> u32 {
        self.tree.room(&self.params, self.max_visits)
    }

    /// Whether no minibatch is in flight.
    pub fn is_idle(&self) -> bool {
        self.tree.is_idle()
    }

    /// The memory that the nodes have touched since the tree was last empty.
    pub fn bytes(&self) -> usize {
        self.tree.bytes()
    }
}
