//! Results that are certain.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

const MATE: i16 = 30_000;
const TABLE: i16 = 15_000;

/// What is known of a move for the side that plays it. Of two proofs the greater is the better:
/// a quick mate, a slow one, a tablebase win, a draw, and losses in the reverse order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Proof(i16);

impl Proof {
    /// Nothing is known.
    pub const UNPROVEN: Proof = Proof(0);
    pub const DRAW: Proof = Proof(1);
    /// Below every proof.
    pub const LEAST: Proof = Proof(i16::MIN);

    /// A mate on the `plies`-th ply, counting the move: by its player if that is odd.
    pub fn mate(plies: usize) -> Proof {
        let worth = MATE - plies as i16;
        Proof(if plies % 2 == 1 { worth } else { -worth })
    }

    /// A move to a position that has this result in the tablebases, for the side to move in it.
    pub fn table(result: Ordering) -> Proof {
        match result {
            Ordering::Less => Proof(TABLE),
            Ordering::Equal => Proof::DRAW,
            Ordering::Greater => Proof(-TABLE),
        }
    }

    /// The proof of the move to which this is the best reply.
    pub fn before(self) -> Proof {
        match self {
            Proof::UNPROVEN | Proof::DRAW => self,
            Proof(worth) => Proof(worth.signum() - worth),
        }
    }

    #[inline]
    pub fn is_unproven(self) -> bool {
        self == Proof::UNPROVEN
    }

    #[inline]
    pub fn is_win(self) -> bool {
        self > Proof::DRAW
    }

    #[inline]
    pub fn is_loss(self) -> bool {
        self < Proof::UNPROVEN
    }

    pub fn result(self) -> Option<Ordering> {
        (!self.is_unproven()).then(|| self.cmp(&Proof::DRAW))
    }

    /// The plies until either side mates, counting the move.
    pub fn plies_to_mate(self) -> Option<usize> {
        (self.0.abs() > TABLE).then(|| (MATE - self.0.abs()) as usize)
    }

    /// As UCI counts: negative if the move's player is mated.
    pub fn moves_to_mate(self) -> Option<i32> {
        let moves = self.plies_to_mate()?.div_ceil(2) as i32;
        Some(if self.is_win() { moves } else { -moves })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proofs_are_ordered_and_grow_by_a_ply() {
        let table = [Ordering::Greater, Ordering::Less].map(Proof::table);
        let order = [
            Proof::mate(2),
            Proof::mate(8),
            table[0],
            Proof::DRAW,
            table[1].before().before(),
            table[1],
            Proof::mate(7),
            Proof::mate(1),
        ];
        assert!(order.is_sorted());
        assert_eq!(Proof::mate(1).before().before(), Proof::mate(3));
        let moves = [1, 2, 3, 4].map(|plies| Proof::mate(plies).moves_to_mate().unwrap());
        assert_eq!(moves, [1, -1, 2, -2]);
        assert_eq!(table[1].before().moves_to_mate(), None);
    }
}
