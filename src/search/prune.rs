//! Garbage collection and pruning: makes room in a full tree, incrementally while the search goes on.
//!
//! The trees of other positions go first, unless they are kept for a file. Then a sweep passes through the root's tree and cuts off
//! the branches with few visits. A move keeps its visits and its value when its branch is cut, and
//! the branch grows again if the search comes back to it.

use super::node::{Edge, NodeId};
use super::pool::NodePool;
use super::rank;
use super::retained::RetainedTrees;

/// In thousandths. Fuller memory would have too few holes of a useful size.
const MOST_FILL: u32 = 850;
/// The nodes that are handled together, so that their cache misses overlap.
const STRIDE: usize = 128;
/// The nodes to free or sweep for each visit; a visit makes one at most.
const WORK_PER_VISIT: usize = 6;
/// About a millisecond's worth of nodes.
const EXHAUSTED_WORK: usize = 8192;
const USUAL_WORDS_PER_VISIT: u64 = 24;

#[derive(Clone, Copy)]
struct Unswept {
    node: NodeId,
    /// Whether the move to it is a proven mate, of which only the line is still needed.
    is_mate: bool,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Pruner {
    pub retained: RetainedTrees,
    /// The roots of branches that nothing leads to any more.
    pub garbage: Vec<NodeId>,
    /// Where the sweep goes on, by depth.
    frontier: Vec<Vec<Unswept>>,
    /// Branches are cut if they have no more visits than this.
    threshold: u64,
    /// The words freed since the sweep began; `None` before a root's first sweep.
    freed: Option<usize>,
}

impl Pruner {
    pub fn clear(&mut self) {
        self.retained.clear();
        self.garbage.clear();
        self.threshold = 0;
        self.change_root();
    }

    pub fn change_root(&mut self) {
        self.frontier.clear();
        self.freed = None;
    }

    /// Whether [`Pruner::collect_garbage`] has anything to do.
    pub fn has_work(&self, pool: &NodePool) -> bool {
        !self.garbage.is_empty() || pool.is_exhausted() || pool.fill() >= MOST_FILL
    }

    /// Keeps ahead of this many `visits` to come.
    #[inline]
    pub fn collect_garbage(&mut self, pool: &NodePool, root: &Edge, visits: usize) {
        let is_exhausted = pool.is_exhausted();
        let mut work = if is_exhausted {
            EXHAUSTED_WORK.min(pool.capacity() / 512)
        } else {
            WORK_PER_VISIT * visits
        };
        while work > 0 {
            let done = if !self.garbage.is_empty() {
                let (nodes, words) = pool.free(&mut self.garbage, work.min(STRIDE));
                self.freed = self.freed.map(|freed| freed + words);
                nodes
            } else if !is_exhausted && pool.fill() < MOST_FILL {
                break;
            } else if self.may_evict(root)
                && let Some(oldest) = self.retained.evict()
            {
                self.garbage.push(oldest);
                1
            } else {
                self.sweep(pool, root)
            };
            work = work.saturating_sub(done);
        }
    }

    /// The visits of all the trees that a sweep prunes.
    fn swept_visits(&self, root: &Edge) -> u64 {
        self.retained
            .kept_roots()
            .fold(root.visits, |sum, kept| sum + kept.visits)
    }

    /// A tree that is kept for a file goes only once a whole sweep has cut all that it could.
    fn may_evict(&self, root: &Edge) -> bool {
        let is_between_sweeps = self.frontier.is_empty() && self.freed.is_some();
        !self.retained.keeps_all || is_between_sweeps && self.threshold >= self.swept_visits(root)
    }

    /// Frees something for the root itself, giving up even the lines of mates if it must.
    pub fn make_room(&mut self, pool: &NodePool, root: &Edge) {
        self.collect_garbage(pool, root, 0);
        if pool.is_exhausted() && self.threshold >= self.swept_visits(root) {
            self.frontier.clear();
            self.retained.pinned.clear();
            for id in pool.edge_ids(&pool.node(root.child)) {
                let child = pool
                    .writer()
                    .unlocked()
                    .change(id, |edge| (edge.child != NodeId::NONE).then(|| edge.cut()));
                self.garbage.extend(child);
            }
        }
        pool.rewind();
    }

    /// Looks at a few nodes of one depth, and returns how many.
    fn sweep(&mut self, pool: &NodePool, root: &Edge) -> usize {
        let Some(mut nodes) = self.frontier.pop() else {
            self.start_sweep(pool, root);
            return 1;
        };
        if nodes.is_empty() {
            return 0;
        }
        let taken = nodes.split_off(nodes.len().saturating_sub(STRIDE));
        taken.iter().for_each(|it| pool.prefetch_edges(it.node));
        let mut deeper = Vec::new();
        let mut writer = pool.writer();
        for &Unswept { node, is_mate } in &taken {
            let mut guard = writer.lock(node);
            let header = pool.node(node);
            let line = is_mate.then(|| rank::proving_edge(pool.edges(&header)));
            for id in pool.edge_ids(&header) {
                let mut edge = pool.edge(id);
                let mates = edge.proof.plies_to_mate().is_some();
                let is_needed = match line {
                    Some(proving_edge) => proving_edge.is_some_and(|it| it.proof == edge.proof),
                    None => mates || edge.visits > self.threshold,
                };
                if edge.child == NodeId::NONE {
                    continue;
                }
                pool.prefetch_node(edge.child);
                if is_needed || edge.in_flight > 0 || self.retained.pinned.contains(&edge.child) {
                    deeper.push(Unswept {
                        node: edge.child,
                        is_mate: mates,
                    });
                } else {
                    self.garbage.push(edge.cut());
                    guard.set_edge(id, edge);
                }
            }
        }
        self.frontier.extend([nodes, deeper]);
        taken.len()
    }

    /// Sets the threshold so that a sweep frees between a quarter and a half of the memory.
    fn start_sweep(&mut self, pool: &NodePool, root: &Edge) {
        let capacity = pool.capacity();
        let visits = self.swept_visits(root);
        let fitting = visits / (capacity as u64 / USUAL_WORDS_PER_VISIT);
        let threshold = match self.freed.replace(0) {
            None => self.threshold.min(fitting),
            Some(words) if words < capacity / 4 => self.threshold.saturating_mul(2),
            Some(words) if words > capacity / 2 => self.threshold / 2,
            Some(_) => self.threshold,
        };
        self.threshold = threshold.clamp(1, visits.max(1));
        let roots = self.retained.kept_roots().chain([*root]);
        let unswept = roots.map(|root| Unswept {
            node: root.child,
            is_mate: false,
        });
        self.frontier.push(unswept.collect());
    }
}
