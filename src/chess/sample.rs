//! Varied positions for benchmarks, tuning and tests, from games between two quick, crude players.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use shakmaty::{Chess, Move, Position, Role, Square};

use super::{Game, material};

/// Crude players never finish an ending, so games are cut at about the length of real ones.
const GAME_PLIES: usize = 110;
/// Enough to fill a network's history.
const HISTORY_PLIES: usize = 8;
const KEPT_SHARE: f64 = 0.25;

/// Unfinished games from all phases, in random order. A seed gives the same games everywhere.
pub fn sample_games(seed: u64, count: usize) -> Vec<Game> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut samples = Vec::with_capacity(count);
    while samples.len() < count {
        let mut game = Game::default();
        while game.plies() < GAME_PLIES {
            let legal = game.position().legal_moves();
            if game.ending(&legal).is_some() {
                break;
            }
            if game.plies() >= 4 && rng.random_bool(KEPT_SHARE) {
                samples.push(game.part(game.plies().saturating_sub(HISTORY_PLIES)..=game.plies()));
            }
            let scored = legal
                .iter()
                .map(|&m| (move_score(game.position(), m) + rng.random_range(0..100), m));
            let (_, best) = scored
                .max_by_key(|&(score, _)| score)
                .expect("the game goes on");
            game.push(best);
        }
    }
    samples.shuffle(&mut rng);
    samples.truncate(count);
    samples
}

/// Roughly what a move gains, in centipawns.
fn move_score(position: &Chess, m: Move) -> i32 {
    let Move::Normal {
        role,
        from,
        capture,
        to,
        promotion,
    } = m
    else {
        return 80;
    };
    let board = position.board();
    let us = position.turn();
    let occupied = board.occupied().without(from);
    let risk = |square: Square| {
        let attackers = board.attacks_to(square, !us, occupied);
        let roles = attackers
            .into_iter()
            .filter_map(|attacker| board.role_at(attacker));
        let Some(cheapest) = roles.map(worth).min() else {
            return 0;
        };
        let defended = board.attacks_to(square, us, occupied).without(from).any();
        (worth(role) - if defended { cheapest } else { 0 }).max(0)
    };
    let centrality = |square: Square| {
        -(2 * i32::from(square.file()) - 7).abs() - (2 * i32::from(square.rank()) - 7).abs()
    };
    let placement = match role {
        Role::King if board.queens().any() => -50,
        _ => 5 * (centrality(to) - centrality(from)),
    };
    // Taking every even trade would empty the board sooner than people do.
    let gain = capture.map_or(0, |taken| worth(taken) - 80);
    gain + promotion.map_or(0, worth) + risk(from) - risk(to) + placement
}

fn worth(role: Role) -> i32 {
    match role {
        Role::King => 2000,
        _ => 100 * material::value(role),
    }
}
