//! Where games start.

use std::sync::Arc;

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use shakmaty::{Board, CastlingMode, Chess, Color, File, Position, Role, Setup, Square};

use crate::chess::{Game, Opening};

/// The standard start position, unless a field says otherwise.
#[derive(Clone, Debug, Default)]
pub struct Openings {
    /// Lines to draw from, none of which may end the game.
    pub book: Arc<[Opening]>,
    /// Whether to draw a Chess960 start position when there is no book.
    pub chess960: bool,
    /// Random moves to play after that. None of them ends the game.
    pub random_plies: u32,
}

impl Openings {
    pub fn draw(&self, rng: &mut impl Rng) -> Game {
        let mut game = match self.book.choose(rng) {
            Some(opening) => opening.game(),
            None if self.chess960 => Game::new(chess960_start(rng)),
            None => Game::default(),
        };
        play_at_random(&mut game, self.random_plies, rng);
        game
    }
}

/// Adds random moves, none of which ends the game. Returns whether it found that many.
pub fn play_at_random(game: &mut Game, plies: u32, rng: &mut impl Rng) -> bool {
    (0..plies).all(|_| {
        let mut moves = game.position().legal_moves();
        moves.shuffle(rng);
        let chosen = moves
            .into_iter()
            .find(|&m| game.after(m, |game| is_playable(game)));
        chosen.map(|m| game.push(m)).is_some()
    })
}

/// Whether a game is not over.
pub fn is_playable(game: &Game) -> bool {
    game.outcome().is_none()
}

fn chess960_start(rng: &mut impl Rng) -> Chess {
    use Role::{Bishop, King, Knight, Queen, Rook};
    let mut roles = [Rook, Knight, Bishop, Queen, King, Bishop, Knight, Rook];
    loop {
        roles.shuffle(rng);
        let mut board = Board::default();
        for (file, role) in File::ALL.into_iter().zip(roles) {
            for color in Color::ALL {
                board.set_piece_at(Square::from_coords(file, color.backrank()), role.of(color));
            }
        }
        let bishops = board.by_piece(Bishop.of(Color::White));
        let on_both_colours = bishops
            .into_iter()
            .filter(|square| square.is_light())
            .count()
            == 1;
        let heavy = roles.into_iter().filter(|role| matches!(role, King | Rook));
        if on_both_colours && heavy.eq([Rook, King, Rook]) {
            let setup = Setup {
                castling_rights: board.rooks(),
                board,
                ..Setup::default()
            };
            let mode = CastlingMode::detect(&setup);
            return setup.position(mode).expect("a Chess960 start is legal");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn chess960_has_960_starts_with_all_castling_rights() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let starts: HashSet<_> = (0..12_000).map(|_| chess960_start(&mut rng)).collect();
        assert_eq!(starts.len(), 960);
        assert!(
            starts
                .iter()
                .all(|start| start.castles().castling_rights().count() == 4)
        );
    }

    #[test]
    fn random_plies_never_end_the_game() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for random_plies in [7, 1000] {
            let openings = Openings {
                random_plies,
                ..Openings::default()
            };
            for game in (0..30).map(|_| openings.draw(&mut rng)) {
                assert!(is_playable(&game) && (7..=random_plies as usize).contains(&game.plies()));
            }
        }
    }
}
