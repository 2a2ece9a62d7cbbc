//! A mistake as a puzzle in PGN: the position before it, with the better line as the solution.

use shakmaty::{Chess, Color, Position};

use super::parsed_game::ParsedGame;
use super::result::PositionResult;
use super::review::{GameReview, MoveReview, verdict_on};
use super::verdict::Mark;
use crate::chess::pgn::{self, Annotated, Annotations, Notes, PgnGame};
use crate::chess::{Game, to_fen};

/// The length of a solution that does not end in mate. It ends with the solver's move.
const SOLUTION_PLIES: usize = 3;
/// The moves that are accepted beside the best.
const OTHER_SOLUTIONS: usize = 4;
/// The tags that say which game a puzzle is from.
const COPIED_TAGS: [&str; 6] = ["Event", "Site", "Date", "Round", "White", "Black"];

/// Those of all lines that were searched; of one `side`, or of both.
pub fn all(parsed: &ParsedGame, review: &GameReview, side: Option<Color>) -> String {
    let mut text = String::new();
    for (number, line) in parsed.lines().enumerate() {
        let Some(review) = review.line(number) else {
            break;
        };
        let frames = &line.game.frames()[line.start..line.game.plies()];
        for (ply, frame) in frames.iter().enumerate() {
            if let Some(played) = review.move_after(ply)
                && side.is_none_or(|side| side == frame.position.turn())
            {
                text.extend(puzzle(
                    parsed,
                    &frame.position,
                    review.position(ply),
                    played,
                ));
            }
        }
    }
    text
}

/// `None` unless the move `played` in `position` is a mistake or a blunder.
pub fn puzzle(
    parsed: &ParsedGame,
    position: &Chess,
    result: &PositionResult,
    played: &MoveReview,
) -> Option<String> {
    let mark = played.verdict.mark.filter(|&mark| mark >= Mark::Mistake)?;
    let mut solution = result.pv().to_vec();
    if !result.eval.mates() {
        solution.truncate(SOLUTION_PLIES.min((solution.len() - 1) | 1));
    }
    let numbered = |mv| pgn::numbered(position, &[mv]).concat();
    let is_good = |it: &&_| verdict_on(it, result).is_some_and(|it| it.mark.is_none());
    let others = result.candidates[1..].iter().filter(is_good);
    let others = others
        .take(OTHER_SOLUTIONS)
        .map(|it| vec![numbered(it.mv), "{ Also good. }".into()]);
    let error = vec![
        numbered(played.mv),
        mark.nag().into(),
        "{ Played in the game. }".into(),
    ];

    let side = position.turn().fold_wb("White", "Black");
    let task = Notes {
        comments: vec![format!(
            " {side} to move. Find better than {}. ",
            numbered(played.mv)
        )],
        ..Notes::default()
    };
    let alternatives = Notes {
        variations: others.chain([error]).collect(),
        ..Notes::default()
    };
    let fen = to_fen(position);
    let copied = COPIED_TAGS
        .iter()
        .filter_map(|&name| Some((name, parsed.pgn.tag(name)?)));
    let tags = copied.chain([("Result", "*"), ("SetUp", "1"), ("FEN", &fen)]);
    let game = PgnGame {
        tags: tags
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        game: Game::from_moves(position.clone(), solution),
        result: None,
    };
    let annotations = Annotations {
        notes: vec![task, alternatives],
        ..Annotations::default()
    };
    Some(Annotated(&game, &annotations).to_string())
}
