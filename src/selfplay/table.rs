//! One game at a time, advanced round by round.

use std::cmp::Ordering;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use shakmaty::{Color, KnownOutcome, Move, Position};

use super::hall::{MAX_ROUND, Room, Table};
use super::{RootPolicy, Settings};
use crate::chess::mix;
use crate::data::{GameRecord, Label, Ply, Policy, Termination};
use crate::eval::Queue;
use crate::memory::OutOfMemory;
use crate::search::{Gumbel, Round, Summary, Tree};

/// The expected scores at which a side may play at random. Beyond them it goes for the win.
const RANDOM_LEADS: std::ops::Range<f32> = 0.5..0.88;

pub enum News {
    /// A search and the move played, if the settings ask for them.
    Move(Summary, Move),
    Game(Finished),
}

/// A game that is over.
pub struct Finished {
    pub record: GameRecord,
    /// The first side that wanted to resign, in a game that was played out.
    pub spared: Option<Color>,
}

/// A game in progress.
pub struct SelfPlayTable {
    tree: Tree,
    round: Round,
    gumbel: Gumbel,
    rng: Xoshiro256PlusPlus,
    index: u64,
    plies: Vec<Ply>,
    opening_plies: usize,
    played_out: bool,
    spared: Option<Color>,
    /// Whether this move gets a full search, and its visits.
    full: bool,
    visits: u64,
}

impl Table for SelfPlayTable {
    type Settings = Settings;
    type News = News;

    fn new(settings: &Settings) -> Result<SelfPlayTable, OutOfMemory> {
        Ok(SelfPlayTable {
            tree: Tree::new(settings.tree_bytes())?,
            round: Round::default(),
            gumbel: Gumbel::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(0),
            index: 0,
            plies: Vec::new(),
            opening_plies: 0,
            played_out: false,
            spared: None,
            full: true,
            visits: 0,
        })
    }

    fn start_game(&mut self, number: u64, room: &mut Room<Self>) {
        let settings = room.settings;
        let index = settings.index(number);
        self.rng = Xoshiro256PlusPlus::seed_from_u64(mix(settings.seed, 0).wrapping_add(index));
        let game = settings.openings.draw(&mut self.rng);
        self.index = index;
        self.plies = game
            .moves()
            .map(|played| Ply {
                played,
                label: None,
            })
            .collect();
        self.opening_plies = game.plies();
        self.played_out = settings
            .resignation
            .is_some_and(|rule| self.rng.random::<f32>() < rule.playthrough);
        self.spared = None;
        self.tree.clear();
        self.tree.set_position(&game);
        self.start_move(settings);
        self.gather(room);
    }

    fn enqueue(&mut self, queue: &mut Queue) {
        self.tree.enqueue(&mut self.round, queue);
    }

    fn advance(&mut self, queue: &Queue, room: &mut Room<Self>) -> bool {
        let before = self.tree.visits();
        self.tree.apply(&mut self.round, queue);
        room.work.visits += self.tree.visits() - before;
        if let RootPolicy::Gumbel(params) = room.settings.root
            && before == 0
        {
            self.gumbel
                .start(&self.tree, params, self.visits, &mut self.rng);
        }
        if self.tree.visits() >= self.visits {
            let resigning = self.play_move(room);
            if let Some(finished) = self.adjudicate(resigning, room.settings) {
                room.news.push(News::Game(finished));
                return false;
            }
            self.start_move(room.settings);
        }
        self.gather(room);
        true
    }
}

impl SelfPlayTable {
    fn start_move(&mut self, settings: &Settings) {
        let fast = settings
            .fast_moves
            .filter(|fast| self.rng.random::<f32>() < fast.share);
        self.full = fast.is_none();
        self.visits = fast
            .map_or(settings.visits, |fast| fast.visits)
            .max(1)
            .into();
        if let RootPolicy::Puct {
            noise: Some(noise), ..
        } = settings.root
            && self.full
        {
            self.tree.set_noise(noise, &mut self.rng);
        }
    }

    /// A round's size depends on nothing but its own tree, so a game is the same in any company.
    fn gather(&mut self, room: &mut Room<Self>) {
        let (tree, round, params) = (&mut self.tree, &mut self.round, &room.settings.search);
        match room.settings.root {
            RootPolicy::Gumbel(_) if tree.is_evaluated() => {
                self.gumbel.gather(tree, round, &mut room.selector, params)
            }
            _ => tree.gather(round, &mut room.selector, params, MAX_ROUND, self.visits),
        }
    }

    /// Ends the search and plays its move. Returns the mover if it wants to resign.
    fn play_move(&mut self, room: &mut Room<Self>) -> Option<Color> {
        let summary = self.tree.bare_summary();
        let (ply, mover) = (self.plies.len() as u32, self.tree.game().position().turn());
        let (mut played, policy) = match room.settings.root {
            RootPolicy::Puct { temperature, .. } => {
                let chosen = summary.sample(temperature.at(ply), &mut self.rng);
                (chosen.expect("the game goes on").mv, visit_policy(&summary))
            }
            RootPolicy::Gumbel(_) if summary.moves[0].proven == Some(Ordering::Greater) => {
                let played = summary.moves[0].mv;
                (played, Policy::Probabilities(vec![(played, 1.0)]))
            }
            RootPolicy::Gumbel(_) => {
                let (played, policy) = self.gumbel.finish(&self.tree);
                (played, Policy::Probabilities(policy))
            }
        };
        let mut label = label(&summary, played, policy, self.full);
        let win_rate = label
            .best_values
            .map_or(0.5, |values| (1.0 + values.q) / 2.0);
        if let Some(random) = self.random_move(&summary, &label, win_rate, room.settings) {
            (played, label.played_values) = (random, None);
        }
        room.work.positions += 1;
        if room.settings.report_moves {
            room.news
                .push(News::Move(self.tree.summary(usize::MAX), played));
        }
        self.plies.push(Ply {
            played,
            label: Some(label),
        });
        self.tree.play(played);
        let rule = room.settings.resignation?;
        (ply >= rule.earliest_ply && win_rate < rule.win_rate).then_some(mover)
    }

    /// A move to play in place of the search's. Leaving that to the leader keeps the game close.
    fn random_move(
        &mut self,
        summary: &Summary,
        label: &Label,
        win_rate: f32,
        settings: &Settings,
    ) -> Option<Move> {
        // Such a target follows the move played.
        let may = !self.played_out && !label.proven && label.policy != Policy::Played;
        let share = settings.random_share;
        (may && share > 0.0 && RANDOM_LEADS.contains(&win_rate) && self.rng.random::<f32>() < share)
            .then(|| summary.moves[self.rng.random_range(0..summary.moves.len())].mv)
    }

    fn adjudicate(&mut self, resigning: Option<Color>, settings: &Settings) -> Option<Finished> {
        let game = self.tree.game();
        if self.played_out {
            self.spared = self.spared.or(resigning);
        }
        let (result, termination) = if let Some(ending) = self.tree.ending() {
            (ending.outcome(game.position()), Termination::Rule)
        } else if let Some(loser) = resigning
            && !self.played_out
        {
            (
                KnownOutcome::Decisive { winner: !loser },
                Termination::Resignation,
            )
        } else if self.plies.len() - self.opening_plies >= settings.max_plies as usize {
            (KnownOutcome::Draw, Termination::PlyLimit)
        } else {
            return None;
        };
        let record = GameRecord {
            index: self.index,
            start: game.start().clone(),
            plies: std::mem::take(&mut self.plies),
            result: Some(result),
            termination,
        };
        Some(Finished {
            record,
            spared: self.spared,
        })
    }
}

/// The visits of each move that has any and that no proof rules out. Without those, a search has
/// only the priors to offer.
fn visit_policy(summary: &Summary) -> Policy {
    let playable = summary.playable();
    let visited = playable.iter().filter(|line| line.visits > 0);
    let visits: Vec<_> = visited.map(|line| (line.mv, line.visits as u32)).collect();
    match playable {
        [only] if summary.visits > 1 => Policy::Visits(vec![(only.mv, summary.visits as u32 - 1)]),
        _ if !visits.is_empty() => Policy::Visits(visits),
        [only] if only.proven.is_some() => Policy::Played,
        _ => {
            let sum: f32 = playable.iter().map(|line| line.prior).sum();
            let priors = playable.iter().map(|line| (line.mv, line.prior / sum));
            Policy::Probabilities(priors.collect())
        }
    }
}

fn label(summary: &Summary, played: Move, policy: Policy, full: bool) -> Label {
    let line = |m: Move| {
        summary
            .moves
            .iter()
            .find(|line| line.mv == m)
            .expect("the move is legal")
    };
    let divergence = |m: Move, p: f32| {
        if p > 0.0 {
            p * (p / line(m).prior).ln()
        } else {
            0.0
        }
    };
    let (best, surprise) = match &policy {
        Policy::Played => (played, divergence(played, 1.0)),
        Policy::Visits(visits) => {
            let total = visits.iter().map(|&(_, visits)| visits).sum::<u32>() as f32;
            let terms = visits
                .iter()
                .map(|&(m, visits)| divergence(m, visits as f32 / total));
            (summary.moves[0].mv, terms.sum())
        }
        Policy::Probabilities(weights) => {
            let likeliest = weights.iter().max_by(|a, b| a.1.total_cmp(&b.1));
            let terms = weights.iter().map(|&(m, p)| divergence(m, p));
            (likeliest.map_or(played, |&(m, _)| m), terms.sum())
        }
    };
    Label {
        full,
        policy,
        best,
        proven: line(best).proven.is_some(),
        visits: summary.visits as u32,
        // Rounded priors can take it just below zero.
        surprise: f32::max(surprise, 0.0),
        root_values: Some(summary.values),
        best_values: Some(line(best).values),
        played_values: Some(line(played).values),
        network_values: Some(summary.network_values),
    }
}
