//! Exact searches for mate: a quick one by checks alone, and a full one that can be interrupted.

use shakmaty::{Bitboard, ByRole, Chess, Move, Position, attacks};

use crate::chess::{Ending, Game, mix};

/// The solver's hash table has a slot for this many bytes of the tree, within `TABLE_SLOTS`.
const TREE_BYTES_PER_SLOT: usize = 256;
const TABLE_SLOTS: std::ops::RangeInclusive<usize> = 1 << 10..=1 << 16;
/// The longest mate that the full search looks for, in moves.
pub const LONGEST_MATE: u32 = 16;

/// Tells most moves that give no check from the others, without playing them.
struct Checks {
    squares: ByRole<Bitboard>,
    /// Our pieces that alone stand between one of our sliders and their king, and so can discover check.
    blockers: Bitboard,
}

impl Checks {
    #[inline]
    fn new(position: &Chess) -> Checks {
        let board = position.board();
        let them = !position.turn();
        let king = board.king_of(them).expect("each side has a king");
        let occupied = board.occupied();
        let bishop = attacks::bishop_attacks(king, occupied);
        let rook = attacks::rook_attacks(king, occupied);
        let beyond = occupied & !((bishop | rook) & position.us());
        let sliders = attacks::bishop_attacks(king, beyond) & board.bishops_and_queens()
            | attacks::rook_attacks(king, beyond) & board.rooks_and_queens();
        let lines = (sliders & position.us()).into_iter();
        Checks {
            squares: ByRole {
                pawn: attacks::pawn_attacks(them, king),
                knight: attacks::knight_attacks(king),
                bishop,
                rook,
                queen: bishop | rook,
                king: Bitboard::EMPTY,
            },
            blockers: lines.fold(Bitboard::EMPTY, |all, slider| {
                all | attacks::between(king, slider)
            }),
        }
    }

    #[inline]
    fn may_check(&self, m: Move) -> bool {
        match m {
            Move::Normal {
                role,
                from,
                to,
                promotion: None,
                ..
            } => self.squares[role].contains(to) | self.blockers.contains(from),
            _ => true,
        }
    }
}

/// Whether the other king has a safe square after `m`, which is far quicker to find than all the
/// replies. False for castling, en passant and promotions, whatever they leave.
#[inline]
fn leaves_flight(position: &Chess, m: Move) -> bool {
    let Move::Normal {
        role,
        from,
        to,
        promotion: None,
        ..
    } = m
    else {
        return false;
    };
    let board = position.board();
    let us = position.turn();
    let king = board.king_of(!us).expect("each side has a king");
    let occupied = board.occupied().without(from).without(king).with(to);
    let blocked = position.them().without(to) | attacks::attacks(to, role.of(us), occupied);
    let mut flights = (attacks::king_attacks(king) & !blocked).into_iter();
    flights.any(|flight| {
        board
            .attacks_to(flight, us, occupied)
            .without(from)
            .is_empty()
    })
}

pub fn mate_in_one(position: &Chess, moves: &[Move]) -> Option<Move> {
    let checks = Checks::new(position);
    moves.iter().copied().find(|&m| {
        checks.may_check(m) && !leaves_flight(position, m) && {
            let mut after = position.clone();
            after.play_unchecked(m);
            after.is_checkmate()
        }
    })
}

/// One of `moves` that mates in at most `within` moves, all of them checks.
fn checking_move(game: &mut Game, moves: &[Move], within: u32) -> Option<Move> {
    if within <= 1 {
        return mate_in_one(game.position(), moves).filter(|_| within == 1);
    }
    let checks = Checks::new(game.position());
    let can_go_on = |game: &mut Game| {
        let moves = game.position().legal_moves();
        game.ending(&moves).is_none() && checking_move(game, &moves, within - 1).is_some()
    };
    let is_lost = |game: &mut Game| {
        game.position().is_check() && {
            let replies = game.position().legal_moves();
            match game.ending(&replies) {
                None => replies.iter().all(|&reply| game.after(reply, can_go_on)),
                Some(ending) => ending == Ending::Checkmate,
            }
        }
    };
    moves
        .iter()
        .copied()
        .find(|&m| checks.may_check(m) && game.after(m, is_lost))
}

/// The fewest moves, up to `within`, in which checks force mate. The first is one of `moves`.
#[inline]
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
    /// The positions that may still be looked at.
    pub nodes_left: u64,
}

const ATTACKER: usize = 0;
const DEFENDER: usize = 1;

fn squares(m: Move) -> usize {
    m.from().map_or(0, usize::from) * 64 + usize::from(m.to())
}

impl Solver {
    pub fn new(tree_bytes: usize) -> Solver {
        let slots =
            (tree_bytes / TREE_BYTES_PER_SLOT).clamp(*TABLE_SLOTS.start(), *TABLE_SLOTS.end());
        Solver {
            slots: vec![SolverEntry::default(); 1 << slots.ilog2()].into(),
            salt: 0,
            history: Box::new([[0; 64 * 64]; 2]),
            nodes_left: 0,
        }
    }

    pub fn forget(&mut self) {
        self.salt += 1;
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

    /// Whether `m` mates in at most `within` moves, itself included.
    pub fn mates(&mut self, game: &mut Game, m: Move, within: u32) -> Result<bool, Interrupted> {
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or(Interrupted)?;
        game.after(m, |game| {
            let mut replies = game.position().legal_moves();
            let ending = game.ending(&replies);
            if ending.is_some() || within == 1 {
                return Ok(ending == Some(Ending::Checkmate));
            }
            // The first reply tried mostly refutes the move, so sorting them all would be a waste.
            while let Some(best) = (0..replies.len())
                .max_by_key(|&index| self.history[DEFENDER][squares(replies[index])])
            {
                let reply = replies.swap_remove(best);
                let mate = game.after(reply, |game| self.mating_move(game, within - 1))?;
                let score = &mut self.history[DEFENDER][squares(reply)];
                if mate.is_none() {
                    *score += (1024 - *score) / 8;
                    return Ok(false);
                }
                *score -= *score / 4;
            }
            Ok(true)
        })
    }

    fn mating_move(&mut self, game: &mut Game, within: u32) -> Result<Option<Move>, Interrupted> {
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or(Interrupted)?;
        let mut moves = game.position().legal_moves();
        if game.ending(&moves).is_some() {
            return Ok(None);
        }
        if within <= 1 {
            return Ok(mate_in_one(game.position(), &moves).filter(|_| within == 1));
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
                let score = &mut self.history[ATTACKER][squares(m)];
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
        let checks = Checks::new(position);
        moves.sort_unstable_by_key(|&m| {
            std::cmp::Reverse((checks.may_check(m), self.history[ATTACKER][squares(m)]))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::sample_games;

    #[test]
    fn a_flight_is_a_legal_move_of_the_king() {
        let mut seen = [0; 2];
        for game in sample_games(5, 1000) {
            let position = game.position();
            let is_plain = |m: &Move| {
                matches!(
                    m,
                    Move::Normal {
                        promotion: None,
                        ..
                    }
                )
            };
            for m in position.legal_moves().into_iter().filter(is_plain) {
                let replies = position.clone().play(m).unwrap().legal_moves();
                let flees = replies
                    .iter()
                    .any(|reply| reply.role() == shakmaty::Role::King);
                assert_eq!(leaves_flight(position, m), flees, "{m} in {position:?}");
                seen[usize::from(flees)] += 1;
            }
        }
        assert!(seen.iter().all(|&count| count > 100), "{seen:?}");
    }
}
