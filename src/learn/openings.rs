//! Where self-play's games start when the user gives no book.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, RngExt, SeedableRng};
use shakmaty::{Bitboard, Board, CastlingMode, Chess, Color, PositionError, Role, Setup};

use super::LoopConfig;
use crate::chess::{Game, Opening, material};
use crate::selfplay::{Openings, is_playable, play_at_random};

const LINES: usize = 50_000;
const PIECES: [Role; 4] = [Role::Knight, Role::Bishop, Role::Rook, Role::Queen];
/// An ending gives each side up to this many pieces, and this many pawns.
const ENDING_MEN: [usize; 2] = [2, 5];
/// The largest lead in an ending, in pawns: a queen against a rook, or a bishop and a pawn.
const ENDING_LEAD: i32 = 4;

/// `given`, with a book of random lines if it has no start positions of its own. Random moves are
/// not trained on, so their number varies: the first moves of a game must be learnt too.
pub fn for_self_play(given: &Openings, learning: &LoopConfig, seed: u64) -> Openings {
    if given.chess960 || !given.book.is_empty() {
        return given.clone();
    }
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let line = |_| {
        let mut game = match rng.random_bool(learning.variety) {
            true => unusual_start(rng),
            false => Game::default(),
        };
        play_at_random(&mut game, rng.random_range(0..=learning.opening_plies), rng);
        Opening::new(&game)
    };
    Openings {
        book: (0..LINES).map(line).collect(),
        ..given.clone()
    }
}

/// Chess960, material odds or an ending, each as often.
fn unusual_start(rng: &mut impl Rng) -> Game {
    let draw_board = match rng.random_range(0..3) {
        0 => {
            let chess960 = Openings {
                chess960: true,
                ..Openings::default()
            };
            return chess960.draw(rng);
        }
        1 => odds,
        _ => ending,
    };
    loop {
        let board = draw_board(rng);
        let setup = Setup {
            castling_rights: board.rooks() & Bitboard::CORNERS,
            turn: Color::from_white(rng.random()),
            board,
            ..Setup::empty()
        };
        let position = setup.position::<Chess>(CastlingMode::Standard);
        if let Ok(position) = position.or_else(PositionError::ignore_invalid_castling_rights)
            && material::lead(&position).abs() <= ENDING_LEAD
            && is_playable(&Game::new(position.clone()))
        {
            return Game::new(position);
        }
    }
}

/// The start position without one to three of its men.
fn odds(rng: &mut dyn Rng) -> Board {
    let mut board = Board::default();
    for _ in 0..rng.random_range(1..=3) {
        let men = board.occupied() & !board.kings();
        board.discard_piece_at(men.into_iter().choose(rng).expect("there are men"));
    }
    board
}

/// A few men on random squares, which may be no legal position.
fn ending(rng: &mut dyn Rng) -> Board {
    let mut board = Board::empty();
    let pawns = rng.random_range(0..=ENDING_MEN[1]);
    for color in Color::ALL {
        let mut roles = vec![Role::King];
        for _ in 0..rng.random_range(0..=ENDING_MEN[0]) {
            roles.extend(PIECES.choose(rng));
        }
        roles.extend(vec![
            Role::Pawn;
            pawns.saturating_sub(rng.random_range(0..=1))
        ]);
        for role in roles {
            let free = match role {
                Role::Pawn => !(board.occupied() | Bitboard::BACKRANKS),
                _ => !board.occupied(),
            };
            let square = free.into_iter().choose(rng).expect("there is room");
            board.set_piece_at(square, role.of(color));
        }
    }
    board
}

#[cfg(test)]
mod tests {
    use shakmaty::Position;

    use super::*;

    #[test]
    fn unusual_starts_are_playable_and_of_all_three_kinds() {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
        let mut kinds = [0; 3];
        for game in (0..600).map(|_| unusual_start(rng)) {
            assert!(is_playable(&game));
            match game.position().board().occupied().count() {
                32 => kinds[0] += 1,
                29..32 => kinds[1] += 1,
                _ => kinds[2] += 1,
            }
        }
        assert!(
            kinds.iter().all(|count| (160..240).contains(count)),
            "{kinds:?}"
        );
    }
}
