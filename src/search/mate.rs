//! Exact searches for mate: a quick one by checks alone, and a full one that can be interrupted.

use std::cmp::Reverse;

use shakmaty::{Chess, Move, Position};

use crate::chess::{CompactPosition, Ending, Game, PackedMove, PackedMoves, mix};
use crate::util::cpu::with_avx2;

/// The solver's hash table has a slot for this many bytes of the tree, within `TABLE_SLOTS`.
const TREE_BYTES_PER_SLOT: usize = 256;
const TABLE_SLOTS: std::ops::RangeInclusive<usize> = 1 << 10..=1 << 16;
/// The longest mate that the full search looks for, in moves.
pub const LONGEST_MATE: u32 = 16;

/// Whether checks force mate in at most `within` moves if no draw can be claimed on the way. It
/// needs no history, and rules out nearly all positions far sooner than [`by_checks`].
pub fn may_mate(position: &CompactPosition, within: u32) -> bool {
    with_avx2(
        #[inline(always)]
        || {
            let Some(left) = within.checked_sub(1) else {
                return false;
            };
            let mut checks = PackedMoves::new();
            position.possible_checks(&mut checks);
            for &check in &*checks {
                if may_be_mated(&position.after(check), left) {
                    return true;
                }
            }
            false
        },
    )
}

/// Whether the last move was a legal check, which mates at once or with `within` more checks.
#[inline(always)]
fn may_be_mated(position: &CompactPosition, within: u32) -> bool {
    let loses = |reply| within > 0 && may_mate(&position.after(reply), within);
    // A step of the king refutes most checks, and is far quicker to find than all the replies.
    let flight = position.flight();
    if within == 0 && flight.is_some() {
        return false;
    }
    position.is_check() && position.is_legal() && flight.is_none_or(loses) && {
        let mut replies = PackedMoves::new();
        position.legal_moves(&mut replies);
        replies.iter().copied().all(loses)
    }
}

/// One of `moves` that mates in at most `within` moves, all of them checks.
fn checking_move(game: &mut Game, moves: &[Move], within: u32) -> Option<Move> {
    let left = within.checked_sub(1)?;
    let position = CompactPosition::new(game.position());
    let can_go_on = |game: &mut Game| {
        let moves = game.position().legal_moves();
        game.ending(&moves).is_none() && checking_move(game, &moves, left).is_some()
    };
    let is_lost = |game: &mut Game| {
        let replies = game.position().legal_moves();
        match game.ending(&replies) {
            None => replies.iter().all(|&reply| game.after(reply, can_go_on)),
            Some(ending) => ending == Ending::Checkmate,
        }
    };
    moves.iter().copied().find(|&m| {
        may_be_mated(&position.after(PackedMove::pack(m)), left)
            && (left == 0 || game.after(m, is_lost))
    })
}

/// The fewest moves, up to `within`, in which checks force mate. The first is one of `moves`.
pub fn by_checks(game: &mut Game, moves: &[Move], within: u32) -> Option<u32> {
    checking_move(game, moves, within)?;
    let shorter = (1..within).find(|&length| checking_move(game, moves, length).is_some());
    Some(shorter.unwrap_or(within))
}

/// The line, with the longest defence, of a mate whose length [`by_checks`] has given.
pub fn checking_line(game: &mut Game, moves: &[Move], length: u32) -> Vec<Move> {
    let first = checking_move(game, moves, length);
    line(game, first, length, |game, within| {
        checking_move(game, &game.position().legal_moves(), within)
    })
}

/// Plays out a mate that begins with `first` and is no shorter than `length` moves. `find` gives
/// a move that mates within a given number of moves.
fn line(
    game: &mut Game,
    first: Option<Move>,
    length: u32,
    mut find: impl FnMut(&mut Game, u32) -> Option<Move>,
) -> Vec<Move> {
    let start = game.plies();
    let mut attack = first;
    for left in (0..length).rev() {
        let Some(m) = attack else { break };
        game.push(m);
        let mut replies = game.position().legal_moves().into_iter();
        let holds_out = |&reply: &Move| game.after(reply, |game| find(game, left - 1).is_none());
        let Some(reply) = replies.find(holds_out) else {
            break;
        };
        game.push(reply);
        attack = find(game, left);
    }
    let line = game.moves().skip(start).collect();
    game.truncate(start);
    line
}

/// What is known of a position with the attacker to move.
#[derive(Clone, Copy, Default)]
struct SolverEntry {
    key: u64,
    /// There is no mate within this many moves.
    fails: u8,
    /// A move that mates, and within how many moves.
    wins: Option<(Move, u8)>,
}

/// The solver has used up its node budget.
pub struct Interrupted;

/// A depth-limited AND/OR search of every move, with a hash table through which an interrupted
/// search that is begun again soon catches up.
pub struct Solver {
    slots: Box<[SolverEntry]>,
    /// Keeps other games' slots, with their other repetitions, from matching.
    salt: u64,
    /// The history heuristic: how often a move has succeeded, by its side and its squares.
    history: Box<[[u32; 64 * 64]; 2]>,
    /// The reply that last refuted a mate in two. It mostly refutes the next too.
    killer: PackedMove,
    /// The positions that may still be looked at.
    pub nodes_left: u64,
}

const ATTACKER: usize = 0;
const DEFENDER: usize = 1;

fn squares(m: PackedMove) -> usize {
    m.squares().into()
}

impl Solver {
    pub fn new(tree_bytes: usize) -> Solver {
        let slots =
            (tree_bytes / TREE_BYTES_PER_SLOT).clamp(*TABLE_SLOTS.start(), *TABLE_SLOTS.end());
        Solver {
            slots: vec![SolverEntry::default(); 1 << slots.ilog2()].into(),
            salt: 0,
            history: Box::new([[0; 64 * 64]; 2]),
            killer: PackedMove::default(),
            nodes_left: 0,
        }
    }

    pub fn forget(&mut self) {
        self.salt += 1;
        self.killer = PackedMove::default();
        self.history.iter_mut().for_each(|history| history.fill(0));
    }

    /// The whole line of a mate in `length` moves that starts with `first`. None may be shorter.
    pub fn line(&mut self, game: &mut Game, first: Move, length: u32) -> Vec<Move> {
        let nodes_left = std::mem::replace(&mut self.nodes_left, u64::MAX);
        let line = line(game, Some(first), length, |game, within| {
            self.mating_move(game, within).ok().flatten()
        });
        self.nodes_left = nodes_left;
        line
    }

    fn count_node(&mut self) -> Result<(), Interrupted> {
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or(Interrupted)?;
        Ok(())
    }

    /// Whether `m` mates in at most `within` moves, itself included.
    pub fn mates(&mut self, game: &mut Game, m: Move, within: u32) -> Result<bool, Interrupted> {
        self.count_node()?;
        let after = CompactPosition::new(game.position()).after(PackedMove::pack(m));
        let killer = self.killer;
        if within == 2 && after.allows(killer) && !may_mate(&after.after(killer), 1) {
            self.count_node()?;
            return Ok(false);
        }
        let mut replies = PackedMoves::new();
        after.legal_moves(&mut replies);
        if replies.is_empty() || within == 1 {
            return Ok(replies.is_empty() && after.is_check());
        }
        if within == 2 {
            // Nearly all nodes are here, so the game is played on only for a mate that a draw
            // might spoil.
            let is_mated = self.all_lose(&mut replies, |solver, reply| {
                solver.count_node()?;
                solver.killer = reply;
                Ok(may_mate(&after.after(reply), 1))
            })?;
            let goes_on = |game: &mut Game| game.outcome().is_none();
            let always_goes_on = |game: &mut Game| {
                let mut replies = game.position().legal_moves().into_iter();
                goes_on(game) && replies.all(|reply| game.after(reply, goes_on))
            };
            return Ok(is_mated && game.after(m, always_goes_on));
        }
        game.after(m, |game| {
            if game.ending(&replies).is_some() {
                return Ok(false);
            }
            self.all_lose(&mut replies, |solver, reply| {
                let reply = reply.unpack(game.position().board());
                let mate = game.after(reply, |game| solver.mating_move(game, within - 1))?;
                Ok(mate.is_some())
            })
        })
    }

    /// Whether each of the defender's `replies` `loses`.
    fn all_lose(
        &mut self,
        replies: &mut PackedMoves,
        mut loses: impl FnMut(&mut Solver, PackedMove) -> Result<bool, Interrupted>,
    ) -> Result<bool, Interrupted> {
        while !replies.is_empty() {
            // The first reply tried mostly refutes the move, so sorting them all would be a waste.
            let history = &self.history[DEFENDER];
            let keys = replies.iter().zip(0..);
            let keys = keys.map(|(&reply, index)| history[squares(reply)] << 8 | index);
            let reply = replies.swap_remove(usize::from(keys.fold(0, u32::max) as u8));
            let is_lost = loses(self, reply)?;
            let score = &mut self.history[DEFENDER][squares(reply)];
            if !is_lost {
                *score += (1024 - *score) / 8;
                return Ok(false);
            }
            *score -= *score / 4;
        }
        Ok(true)
    }

    fn mating_move(&mut self, game: &mut Game, within: u32) -> Result<Option<Move>, Interrupted> {
        self.count_node()?;
        let mut moves = game.position().legal_moves();
        if game.ending(&moves).is_some() {
            return Ok(None);
        }
        if within <= 1 {
            return Ok(checking_move(game, &moves, within));
        }
        // The count matters only where the fifty-move rule is within reach.
        let clock = game.position().halfmoves().max(99 - 2 * LONGEST_MATE);
        let key = mix(game.current().key, self.salt << 8 | u64::from(clock));
        let place = game.current().key as usize & (self.slots.len() - 1);
        let mut slot = self.slots[place];
        if slot.key != key {
            slot = SolverEntry {
                key,
                ..SolverEntry::default()
            };
        }
        match slot.wins {
            Some((m, length)) if u32::from(length) <= within => return Ok(Some(m)),
            _ if u32::from(slot.fails) >= within => return Ok(None),
            _ => {}
        }
        self.order(game.position(), &mut moves);
        let mut found = None;
        for &m in &moves {
            if self.mates(game, m, within)? {
                let score = &mut self.history[ATTACKER][squares(PackedMove::pack(m))];
                *score = score.saturating_add(1);
                found = Some(m);
                break;
            }
        }
        match found {
            Some(m) => slot.wins = Some((m, within as u8)),
            None => slot.fails = within as u8,
        }
        self.slots[place] = slot;
        Ok(found)
    }

    /// Puts the attacker's likeliest moves first.
    pub fn order(&self, position: &Chess, moves: &mut [Move]) {
        let mut checks = PackedMoves::new();
        CompactPosition::new(position).possible_checks(&mut checks);
        moves.sort_by_cached_key(|&m| {
            let m = PackedMove::pack(m);
            Reverse((checks.contains(&m), self.history[ATTACKER][squares(m)]))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::sample_games;

    /// As [`may_mate`], by playing every move.
    fn mates_by_checks(position: &Chess, within: u32) -> bool {
        let successors = |position: &Chess| -> Vec<Chess> {
            let play = |m| position.clone().play(m).unwrap();
            position.legal_moves().into_iter().map(play).collect()
        };
        let is_lost = |after: &Chess| {
            after.is_check() && (successors(after).iter()).all(|it| mates_by_checks(it, within - 1))
        };
        within > 0 && successors(position).iter().any(is_lost)
    }

    #[test]
    fn the_quick_search_finds_exactly_the_mates_by_checks() {
        let mut found = [0; 4];
        for game in sample_games(5, 1500) {
            for within in 0..=3 {
                let expected = mates_by_checks(game.position(), within);
                let position = CompactPosition::new(game.position());
                assert_eq!(may_mate(&position, within), expected, "{position:?}");
                found[within as usize] += u32::from(expected);
            }
        }
        assert!(found.is_sorted_by(|a, b| a < b), "{found:?}");
    }
}
