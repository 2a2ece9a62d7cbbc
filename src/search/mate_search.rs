//! Runs the exact mate solver on the root by iterative deepening, in slices between minibatches.
//!
//! Its node budget grows with the tree's visits and not with time, so that a search on one thread
//! is reproducible.

use shakmaty::Move;

use super::Tree;
use super::mate::{Interrupted, LONGEST_MATE, Solver};
use crate::chess::Game;

/// The solver's nodes for each full batch of visits: usually, where the root's value is above
/// `WELL_AHEAD`, and under `go mate`.
const USUAL_RATE: f32 = 150.0;
const AHEAD_RATE: f32 = 6_000.0;
const GO_MATE_RATE: f32 = 60_000.0;
const WELL_AHEAD: f32 = 0.6;
/// Enough for any mate in two, even in a search of one visit.
const INITIAL_BUDGET: u64 = 3_000;
/// Each further move of depth costs fifty times as much, so the usual rate stops at this total.
const USUAL_TOTAL: u64 = 200_000;
/// The nodes of a slice. Fewer would mostly repeat the last slice's work, and more would delay the
/// end of a search.
const SLICE: std::ops::RangeInclusive<u64> = 2_000..=12_000;

pub struct MateSearch {
    solver: Solver,
    /// At the tree's root.
    game: Game,
    /// The length of the mates being tried, in moves.
    length: u32,
    /// The root's moves that have not been tried at that length, likeliest last.
    untried: Vec<Move>,
    /// The nodes granted in this search, and those of them that are still unspent.
    granted: u64,
    budget: u64,
}

impl MateSearch {
    pub fn new(tree_bytes: usize) -> MateSearch {
        MateSearch {
            solver: Solver::new(tree_bytes),
            game: Game::default(),
            length: 0,
            untried: Vec::new(),
            granted: 0,
            budget: 0,
        }
    }

    pub fn start(&mut self, tree: &Tree) {
        self.solver.forget();
        self.game.clone_from(tree.game());
        self.untried.clear();
        self.length = 0;
        self.granted = 0;
        self.budget = INITIAL_BUDGET;
    }

    /// Adds node budget in proportion to `batches`, and runs the solver once that makes a slice.
    pub fn run(&mut self, tree: &Tree, batches: f32) {
        let rate = match tree.sought_mate {
            Some(_) => GO_MATE_RATE,
            None if -tree.root_state().root.estimate.q > WELL_AHEAD => AHEAD_RATE,
            None if self.granted < USUAL_TOTAL => USUAL_RATE,
            None => 0.0,
        };
        self.granted += (rate * batches) as u64;
        self.budget += (rate * batches) as u64;
        if self.budget >= *SLICE.start() {
            self.solver.nodes_left = self.budget.min(*SLICE.end());
            self.budget -= self.solver.nodes_left;
            let (Ok(()) | Err(Interrupted)) = self.deepen(tree);
        }
    }

    fn deepen(&mut self, tree: &Tree) -> Result<(), Interrupted> {
        let game = &mut self.game;
        let shorter = tree.shortest_mate().map_or(u32::MAX, |moves| moves - 1);
        let longest = tree.sought_mate.unwrap_or(u32::MAX).min(LONGEST_MATE);
        while self.length <= shorter {
            let Some(&m) = self.untried.last() else {
                tree.root_state().no_mate_within = self.length;
                if self.length >= longest {
                    break;
                }
                self.length += 1;
                self.untried.clone_from(&tree.moves);
                self.solver.order(game.position(), &mut self.untried);
                self.untried.reverse();
                continue;
            };
            if self.solver.mates(game, m, self.length)? {
                tree.root_state().mate = self.solver.line(game, m, self.length);
                break;
            }
            self.untried.pop();
        }
        Ok(())
    }
}
