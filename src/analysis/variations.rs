//! A game's variations, played out on the board.

use shakmaty::Position;

use crate::chess::Game;
use crate::chess::pgn::{self, Annotations};
use crate::eval::EvalParams;

/// Variations beyond this depth of nesting, or this number in a game, stay text.
const MAX_DEPTH: usize = 50;
const MAX_VARIATIONS: usize = 10_000;

/// Where a variation is written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Branch {
    /// The line that it leaves: 0 is the main line, and 1 the first variation.
    pub line: usize,
    /// The ply there that it stands in for.
    pub ply: usize,
    /// Its place among the variations of that ply.
    pub index: usize,
}

pub struct Variation {
    pub branch: Branch,
    /// Some of the moves before it, and then its own.
    pub game: Game,
    /// How many are before it.
    pub start: usize,
    pub annotations: Annotations,
    depth: usize,
}

/// Those that begin with a legal move, each after the line that it leaves.
pub fn read(game: &Game, annotations: &Annotations) -> Vec<Variation> {
    let mut all: Vec<_> = leaving(0, game, 0, annotations, 1)
        .take(MAX_VARIATIONS)
        .collect();
    let mut line = 1;
    while let Some(parent) = all.get(line - 1).filter(|it| it.depth < MAX_DEPTH) {
        let found = leaving(
            line,
            &parent.game,
            parent.start,
            &parent.annotations,
            parent.depth + 1,
        );
        let found: Vec<_> = found.take(MAX_VARIATIONS - all.len()).collect();
        all.extend(found);
        line += 1;
    }
    all
}

/// Those that stand in for a move of `game` after the first `skipped`.
fn leaving(
    line: usize,
    game: &Game,
    skipped: usize,
    annotations: &Annotations,
    depth: usize,
) -> impl Iterator<Item = Variation> {
    let plies = annotations.notes.iter().enumerate().skip(skipped + 1);
    plies.flat_map(move |(ply, notes)| {
        let variations = notes.variations.iter().enumerate();
        variations.filter_map(move |(index, words)| {
            let before = history(game, ply - 1);
            let start = before.plies();
            let (game, annotations) = pgn::read_variation(before, words);
            (game.plies() > start).then_some(Variation {
                branch: Branch { line, ply, index },
                game,
                start,
                annotations,
                depth,
            })
        })
    })
}

/// The game up to `ply`, without the part on which neither the network nor the draw rules depend.
pub fn history(game: &Game, ply: usize) -> Game {
    let oldest_seen = ply.saturating_sub(EvalParams::FULL_HISTORY.into());
    let reversible = game.frames()[oldest_seen].position.halfmoves() as usize;
    game.part(oldest_seen.saturating_sub(reversible)..=ply)
}
