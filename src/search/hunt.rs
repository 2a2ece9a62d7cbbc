//! Runs the mate solver on the root, a little at a time beside the tree search.
//!
//! Its work is counted in positions and earned by visits, so a search on one thread repeats exactly.

use shakmaty::Move;

use super::Tree;
use super::mate::{Interrupted, LONGEST_MATE, Solver};
use crate::chess::Game;

/// The positions that a full batch earns: usually, where the root is well ahead, and where the
/// user has asked for a mate.
const USUAL_PAY: f32 = 150.0;
const AHEAD_PAY: f32 = 6_000.0;
const ASKED_PAY: f32 = 60_000.0;
const WELL_AHEAD: f32 = 0.6;
/// Enough for any mate in two, even in a search of one visit.
const ADVANCE: u64 = 3_000;
/// Each further move of depth costs fifty times as much, so the usual pay stops here.
const USUAL_TOTAL: u64 = 200_000;
/// Less would mostly go into catching up, and more would hold up the end of a search.
const STINT: std::ops::RangeInclusive<u64> = 2_000..=12_000;

pub struct MateHunt {
    solver: Solver,
    /// The length of the mates being tried, in moves.
    length: u32,
    /// The root's moves that have not been tried at that length, likeliest last.
    untried: Vec<Move>,
    earned: u64,
    saved: u64,
}

impl MateHunt {
    pub fn new() -> MateHunt {
        MateHunt {
            solver: Solver::new(),
            length: 0,
            untried: Vec::new(),
            earned: 0,
            saved: 0,
        }
    }

    pub fn start(&mut self) {
        self.solver.forget();
        self.untried.clear();
        (self.length, self.earned, self.saved) = (0, 0, ADVANCE);
    }

    /// Takes the pay for visits that made up so many `batches`, and works if enough is saved.
    /// `game` is at the tree's root.
    pub fn work(&mut self, tree: &Tree, game: &mut Game, batches: f32) {
        let pay = match tree.sought_mate {
            Some(_) => ASKED_PAY,
            None if -tree.top().root.estimate.q > WELL_AHEAD => AHEAD_PAY,
            None if self.earned < USUAL_TOTAL => USUAL_PAY,
            None => 0.0,
        };
        self.earned += (pay * batches) as u64;
        self.saved += (pay * batches) as u64;
        if self.saved >= *STINT.start() {
            self.solver.work = self.saved.min(*STINT.end());
            self.saved -= self.solver.work;
            let (Ok(()) | Err(Interrupted)) = self.deepen(tree, game);
        }
    }

    fn deepen(&mut self, tree: &Tree, game: &mut Game) -> Result<(), Interrupted> {
        let shorter = tree.shortest_mate().map_or(u32::MAX, |moves| moves - 1);
        let longest = (tree.sought_mate.unwrap_or(u32::MAX)).min(LONGEST_MATE);
        while self.length <= shorter {
            let Some(&m) = self.untried.last() else {
                tree.top().no_mate_within = self.length;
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
                tree.top().mate = self.solver.line(game, m, self.length);
                break;
            }
            self.untried.pop();
        }
        Ok(())
    }
}
