//! Material, in pawns.

use shakmaty::{Chess, Position, Role};

pub fn value(role: Role) -> i32 {
    match role {
        Role::Pawn => 1,
        Role::Knight | Role::Bishop => 3,
        Role::Rook => 5,
        Role::Queen | Role::King => 9,
    }
}

/// Of the side to move.
pub fn lead(position: &Chess) -> i32 {
    let surplus = |role| {
        let [ours, theirs] = [position.our(role), position.their(role)].map(|it| it.count() as i32);
        (ours - theirs) * value(role)
    };
    Role::ALL.into_iter().map(surplus).sum()
}
