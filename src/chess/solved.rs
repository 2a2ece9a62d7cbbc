//! What each move is worth in the endings that need no tablebase files: the basic mates, and a
//! queen against a rook.

use std::cmp::Ordering;

use shakmaty::{Chess, Color, Move, Position};

use super::{Ending, Game, basic_mates, queen_against_rook};

/// Above any distance.
const FAR: i32 = 1000;

#[derive(Clone, Debug)]
pub struct SolvedMove {
    pub mv: Move,
    /// The better the move, the higher.
    pub quality: i32,
    /// For the side that plays it; `None` if that hangs on the fifty-move rule or another ending.
    pub result: Option<Ordering>,
    /// In moves; negative if that side is mated.
    pub mate: Option<i32>,
    /// The moves to that mate, this one first.
    pub line: Vec<Move>,
}

/// The side that plays for the win, if the position is in one of the endings.
pub fn attacker(position: &Chess) -> Option<Color> {
    let covers = |&side: &Color| {
        basic_mates::covers(position, side) || queen_against_rook::covers(position, side)
    };
    Color::ALL.into_iter().find(covers)
}

/// Judges `moves`, or none of them in another ending. The first call for an ending solves it.
pub fn judge(game: &Game, moves: &[Move]) -> Vec<SolvedMove> {
    let Some(attacker) = attacker(game.position()) else {
        return Vec::new();
    };
    let start = game.position();
    let mut game = game.clone();
    let is_attacking = start.turn() == attacker;
    let is_mating = basic_mates::covers(start, attacker);
    let judge_one = |&mv: &Move| {
        // The attacker's moves to mate or to win the rook, and the plies from the start.
        let moves = match is_attacking {
            true => moves_to_win(&mut game, mv),
            false => game.after(mv, quickest_win),
        };
        let Some(moves) = moves.map(i32::from) else {
            return SolvedMove {
                mv,
                quality: if is_attacking { -FAR } else { FAR },
                result: is_mating.then_some(Ordering::Equal),
                mate: None,
                line: Vec::new(),
            };
        };
        let plies = 2 * moves - i32::from(is_attacking);
        let is_in_time = start.halfmoves() as i32 + plies <= 100;
        let signed = if is_attacking { moves } else { -moves };
        let mate = (is_mating && is_in_time).then_some(signed);
        SolvedMove {
            mv,
            quality: -signed,
            result: is_in_time.then(|| signed.cmp(&0)),
            mate,
            line: mate.map_or(Vec::new(), |_| mating_line(&mut game, mv)),
        }
    };
    moves.iter().map(judge_one).collect()
}

/// The attacker's moves to mate or to win the rook, `m` included, unless `m` gives the win away.
fn moves_to_win(game: &mut Game, m: Move) -> Option<u8> {
    game.after(m, |game| {
        let ending = game.ending(&game.position().legal_moves());
        if !matches!(ending, None | Some(Ending::Checkmate)) || game.can_repeat() {
            return None;
        }
        let to_mate = basic_mates::moves_left(game.position());
        let left = match m.is_capture() {
            true => to_mate.map(|_| 0),
            false => to_mate.or_else(|| queen_against_rook::moves_left(game.position())),
        };
        Some(left? + 1)
    })
}

/// With the attacker to move, unless the defender has just taken a piece or drawn.
fn quickest_win(game: &mut Game) -> Option<u8> {
    let moves = game.position().legal_moves();
    let has_captured = game.current().last_move.is_some_and(Move::is_capture);
    if has_captured || game.ending(&moves).is_some() {
        return None;
    }
    let wins = moves.into_iter().filter_map(|m| moves_to_win(game, m));
    wins.min()
}

/// Best play by both sides after `first`, in a basic mate that is won.
fn mating_line(game: &mut Game, first: Move) -> Vec<Move> {
    let start = game.plies();
    let mut next = Some(first);
    while let Some(m) = next {
        game.push(m);
        next = match basic_mates::moves_left(game.position()) {
            Some(_) => (game.position().legal_moves().into_iter())
                .max_by_key(|&flight| game.after(flight, quickest_mate).map(|(moves, _)| moves)),
            None => quickest_mate(game).map(|(_, m)| m),
        };
    }
    let line = game.moves().skip(start).collect();
    game.truncate(start);
    line
}

/// The attacker's best move that allows no draw, with its moves to mate.
fn quickest_mate(game: &mut Game) -> Option<(u8, Move)> {
    let mut moves = game.position().legal_moves();
    // The table is asked first, because the rules for draws cost more.
    moves.sort_by_cached_key(|&m| {
        let left = game.after(m, |game| basic_mates::moves_left(game.position()));
        left.unwrap_or(u8::MAX)
    });
    (moves.into_iter()).find_map(|m| Some((moves_to_win(game, m)?, m)))
}

#[cfg(test)]
mod tests {
    use shakmaty::Square;

    use super::*;
    use crate::chess::tests::game;

    /// The moves of the highest quality.
    fn best(game: &Game) -> Vec<SolvedMove> {
        let mut moves = judge(game, &game.position().legal_moves());
        let quality = moves.iter().map(|it| it.quality).max();
        moves.retain(|it| Some(it.quality) == quality);
        moves
    }

    fn targets(line: &str) -> Vec<Square> {
        best(&game(line)).iter().map(|it| it.mv.to()).collect()
    }

    #[test]
    fn only_a_move_that_wins_is_the_quickest() {
        assert_eq!(targets("7k/8/6K1/8/8/8/8/R7 w - - 99 120"), [Square::A8]);
        assert_eq!(targets("r7/8/8/8/8/6k1/8/7K b - - 0 1"), [Square::A1]);
        for no_win in [
            "8/8/8/4k3/8/8/8/KR6 w - - 99 120",
            "8/8/8/4k3/8/8/8/KR6 b - - 0 1",
            "8/8/8/4k3/8/8/8/KB1B4 w - - 0 1",
            "8/7p/8/4k3/8/8/8/KR6 w - - 0 1",
        ] {
            let wins = |it: &SolvedMove| it.result == Some(Ordering::Greater);
            assert!(!best(&game(no_win)).iter().any(wins), "{no_win}");
        }
    }

    #[test]
    fn the_rules_for_draws_are_minded() {
        let mate = |count| best(&game(&format!("8/8/8/4k3/8/8/8/KR6 w - - {count} 90")))[0].mate;
        assert_eq!([mate(71), mate(72)], [Some(15), None]);

        let once = "fen 8/4k3/7R/8/3K4/8/8/8 w - - 0 2 moves h6h1 e7d6";
        assert!(targets(once).contains(&Square::H6));
        let twice = format!("{once} h1h6 d6e7 h6h1 e7d6");
        assert!(!targets(&twice).contains(&Square::H6));
    }

    #[test]
    fn both_sides_get_the_line_to_the_mate() {
        let mut game = game("8/8/8/2k5/8/2K5/8/3R4 w - -");
        for (mate, plies) in [(9, 17), (-8, 16)] {
            let best = best(&game).remove(0);
            assert_eq!((best.mate, best.line.len()), (Some(mate), plies));
            let play = |position: Chess, m| position.play(m).unwrap();
            assert!((best.line.into_iter().fold(game.position().clone(), play)).is_checkmate());
            game.push(best.mv);
        }
    }

    #[test]
    fn the_line_to_the_mate_avoids_repeating_the_game() {
        let mut game = game(
            "fen 1R6/8/K7/8/4k3/8/8/8 w - - 0 1 moves b8e8 e4f3 e8g8 f3e4 g8e8 e4f3 e8g8 f3f4 g8b8",
        );
        for solved in judge(&game, &game.position().legal_moves()) {
            let start = game.plies();
            assert_eq!(solved.line.len() as i32, -2 * solved.mate.unwrap());
            for m in solved.line {
                assert_eq!(game.outcome(), None);
                game.push(m);
            }
            assert!(game.position().is_checkmate());
            game.truncate(start);
        }
    }

    #[test]
    fn the_queen_beats_the_rook_against_the_best_defence() {
        for fen in ["7Q/2k5/4r3/8/8/8/8/6K1 w", "8/1R3k2/8/8/2K5/8/7q/8 b"] {
            let mut game = game(fen);
            assert_eq!(best(&game)[0].result, Some(Ordering::Greater));
            while game.outcome().is_none() {
                game.push(best(&game)[0].mv);
            }
            let winner = game.outcome().unwrap().winner();
            assert_eq!(winner, Some(game.start().turn()), "{fen}");
        }
    }
}
