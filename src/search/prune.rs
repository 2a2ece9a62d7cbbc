//! Makes room in a full tree, a little at a time while the search goes on.
//!
//! The trees of other positions go first. Then a sweep passes through the root's tree and cuts off
//! the branches with few visits. A move keeps its visits and its value when its branch is cut, and
//! the branch grows again if the search comes back to it.

use super::arena::Address;
use super::node::{Edge, NO_NODE};
use super::rank;
use super::shelf::Shelf;
use super::store::Store;

/// In thousandths. Fuller memory would have too few holes of a useful size.
const MOST_FILL: u32 = 850;
/// The nodes that are handled under one lock.
const STRIDE: usize = 128;
/// The nodes to free or sweep for each visit; a visit makes one at most.
const PACE: usize = 6;
/// About a millisecond's worth of nodes.
const STARVED_WORK: usize = 8192;
const USUAL_WORDS_PER_VISIT: u64 = 24;

#[derive(Clone, Copy)]
struct Unswept {
    node: Address,
    /// Whether the move to it is a proven mate, of which only the line is still needed.
    is_mate: bool,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Pruner {
    pub shelf: Shelf,
    /// Nodes that nothing leads to, each still holding its branch.
    pub abandoned: Vec<Address>,
    /// Where the sweep goes on, by depth.
    frontier: Vec<Vec<Unswept>>,
    /// Branches are cut if they have no more visits than this.
    threshold: u64,
    /// The words freed since the sweep began; `None` before a root's first sweep.
    harvest: Option<usize>,
}

impl Pruner {
    pub fn clear(&mut self) {
        self.shelf.clear();
        self.abandoned.clear();
        self.threshold = 0;
        self.change_root();
    }

    pub fn change_root(&mut self) {
        self.frontier.clear();
        self.harvest = None;
    }

    /// Keeps ahead of so many `visits` to come.
    #[inline]
    pub fn tidy(&mut self, store: &Store, root: &Edge, visits: usize) {
        let is_starved = store.is_starved();
        let mut work = if is_starved {
            STARVED_WORK.min(store.capacity() / 512)
        } else {
            PACE * visits
        };
        while work > 0 {
            let done = if !self.abandoned.is_empty() {
                let (nodes, words) = store.free(&mut self.abandoned, work.min(STRIDE));
                self.harvest = self.harvest.map(|harvest| harvest + words);
                nodes
            } else if !is_starved && store.fill() < MOST_FILL {
                break;
            } else if let Some(oldest) = self.shelf.evict() {
                self.abandoned.push(oldest);
                1
            } else {
                self.sweep(store, root)
            };
            work = work.saturating_sub(done);
        }
    }

    /// Frees something for the root itself, giving up even the lines of mates if it must.
    pub fn make_room(&mut self, store: &Store, root: &Edge) {
        self.tidy(store, root, 0);
        if store.is_starved() && self.threshold >= root.visits {
            self.frontier.clear();
            for place in store.places(&store.node(root.child)) {
                let child = store.change(place, |edge| (edge.child != NO_NODE).then(|| edge.cut()));
                self.abandoned.extend(child);
            }
        }
        store.rewind();
    }

    /// Looks at a few nodes of one depth, and returns how many.
    fn sweep(&mut self, store: &Store, root: &Edge) -> usize {
        let Some(mut nodes) = self.frontier.pop() else {
            self.start_sweep(store, root);
            return 1;
        };
        if nodes.is_empty() {
            return 0;
        }
        let depth = self.frontier.len() as u32;
        let taken = nodes.split_off(nodes.len().saturating_sub(STRIDE));
        taken.iter().for_each(|it| store.prefetch_edges(it.node));
        let mut deeper = Vec::new();
        let mut climber = store.climber();
        climber.at(depth);
        for &Unswept { node, is_mate } in &taken {
            let header = store.node(node);
            let line = is_mate.then(|| rank::surest(store.edges(&header)));
            for place in store.places(&header) {
                let mut edge = store.edge(place);
                let mates = edge.proof.plies_to_mate().is_some();
                let is_needed = match line {
                    Some(surest) => surest.is_some_and(|it| it.proof == edge.proof),
                    None => mates || edge.visits > self.threshold,
                };
                if edge.child == NO_NODE {
                    continue;
                }
                store.prefetch_node(edge.child);
                if is_needed || edge.in_flight > 0 {
                    deeper.push(Unswept {
                        node: edge.child,
                        is_mate: mates,
                    });
                } else {
                    self.abandoned.push(edge.cut());
                    store.set_edge(place, edge);
                }
            }
        }
        self.frontier.extend([nodes, deeper]);
        taken.len()
    }

    /// Sets the threshold so that a sweep frees between a quarter and a half of the memory.
    fn start_sweep(&mut self, store: &Store, root: &Edge) {
        let capacity = store.capacity();
        let fitting = root.visits / (capacity as u64 / USUAL_WORDS_PER_VISIT);
        let threshold = match self.harvest.replace(0) {
            None => self.threshold.min(fitting),
            Some(words) if words < capacity / 4 => self.threshold.saturating_mul(2),
            Some(words) if words > capacity / 2 => self.threshold / 2,
            Some(_) => self.threshold,
        };
        self.threshold = threshold.clamp(1, root.visits.max(1));
        self.frontier.push(vec![Unswept {
            node: root.child,
            is_mate: false,
        }]);
    }
}
