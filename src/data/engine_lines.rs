//! Makes training games of the scores and principal variations (PVs) in the comments of engine games.
//!
//! A deep search says more than its one move. Every move of its PV is the best that it found there,
//! and every position on the PV has its score. So a game gives several times its own positions.

use std::collections::HashSet;

use shakmaty::{Color, Move, Position};

use super::{GameRecord, Label, Ply, Termination};
use crate::backend::Values;
use crate::chess::Game;
use crate::chess::pgn::{Notes, PgnGame, bare_move, read_move};

/// A move is a target only if the search had this much depth left there. With less, an engine
/// knows no more than a network does at a glance.
pub const MIN_DEPTH: usize = 10;
/// Beyond this, PVs come from the hash table more than from the search.
const MAX_PV_PLIES: usize = 32;
/// A PV ends after this many plies without a capture or a pawn move, as one move is then mostly
/// as good as another.
const MAX_REVERSIBLE_PLIES: u32 = 20;
/// With a larger lead, in centipawns, any move wins, so the PV is left out.
const MAX_PV_LEAD: f32 = 600.0;
/// The score, in centipawns, that means a 50% chance of a win.
const VALUE_SCALE: f32 = 100.0;
const MATE: f32 = 5000.0;

/// What a comment says about the search for its move.
#[derive(Debug, PartialEq)]
struct EngineComment<'a> {
    depth: usize,
    /// In centipawns, for the side that moved.
    score: f32,
    /// From the move itself on.
    pv: &'a str,
}

impl<'a> EngineComment<'a> {
    /// Reads TCEC's `d=30, pv=e4 e5, wv=0.25`, which has White's score, and the
    /// `+0.25/30 1.2s, pv="e2e4 e7e5"` of fastchess and Cute Chess, which has the mover's.
    fn parse(comment: &'a str, mover: Color) -> Option<EngineComment<'a>> {
        let field = |key| {
            let mut fields = comment.split(',').filter_map(|it| it.split_once('='));
            fields.find_map(|(name, value)| (name.trim() == key).then_some(value.trim()))
        };
        let (score, depth) = match field("wv") {
            Some(score) => (mover.fold_wb(1.0, -1.0) * centipawns(score)?, field("d")?),
            None => {
                let first = comment.split([' ', '\n', ',']).find(|it| !it.is_empty())?;
                let (score, depth) = first.split_once('/')?;
                (centipawns(score)?, depth)
            }
        };
        Some(EngineComment {
            depth: depth.parse().ok()?,
            score,
            pv: field("pv").unwrap_or_default().trim_matches('"'),
        })
    }

    /// The label of the move `plies` into the PV, if the search was deep enough there.
    fn label(&self, best: Move, plies: usize) -> Option<Label> {
        let score = [self.score, -self.score][plies % 2];
        (plies + MIN_DEPTH <= self.depth).then(|| Label {
            best_values: Some(Values::from_score(score / VALUE_SCALE)),
            ..Label::imitating(best)
        })
    }

    /// Follows the PV from the end of `game`, and labels the positions that are not yet `labelled`.
    fn follow_pv(&self, mut game: Game, labelled: &mut HashSet<u64>) -> Vec<Ply> {
        let words = self.pv.split_whitespace().filter_map(bare_move);
        let mut plies = Vec::new();
        for (at, word) in words.take(MAX_PV_PLIES).enumerate() {
            let frame = game.current();
            if frame.repetitions > 0 || frame.position.halfmoves() > MAX_REVERSIBLE_PLIES {
                break;
            }
            let Ok(played) = read_move(&frame.position, word) else {
                break;
            };
            let label = self.label(played, at);
            let label = label.filter(|_| labelled.insert(frame.key));
            plies.push(Ply { played, label });
            game.push(played);
        }
        while plies.pop_if(|ply| ply.label.is_none()).is_some() {}
        plies
    }
}

/// Reads a score in pawns, or a mate such as `-M5`.
fn centipawns(text: &str) -> Option<f32> {
    match text.split_once('M') {
        Some(("" | "+", _)) => Some(MATE),
        Some(("-", _)) => Some(-MATE),
        _ => {
            let pawns = text.parse().ok().filter(|it: &f32| it.is_finite())?;
            Some((100.0 * pawns).clamp(-MATE, MATE))
        }
    }
}

/// The game with its scores, and then each PV that leaves it as a game of its own, without a
/// result. Empty if no comment has a deep enough search. `notes` are for the start and each move.
pub fn engine_lines(index: u64, pgn: &PgnGame, notes: &[Notes]) -> Vec<GameRecord> {
    let mut main_line = GameRecord::from_pgn(index, pgn);
    let frames = pgn.game.frames();
    let mut labelled = HashSet::new();
    let mut searches = Vec::new();
    for (at, (ply, frame)) in main_line.plies.iter_mut().zip(frames).enumerate() {
        let mut comments = notes.get(at + 1).into_iter().flat_map(|it| &it.comments);
        let search = comments.find_map(|it| EngineComment::parse(it, frame.position.turn()));
        ply.label = search.as_ref().and_then(|it| it.label(ply.played, 0));
        if ply.label.is_some() {
            labelled.insert(frame.key);
            searches.extend(search.map(|search| (&frame.position, search)));
        }
    }
    if searches.is_empty() {
        return Vec::new();
    }
    let mut records = vec![main_line];
    // Where PVs meet, the latest was nearest to the position, and so searched it deepest.
    for (start, search) in searches.into_iter().rev() {
        if search.score.abs() > MAX_PV_LEAD {
            continue;
        }
        let plies = search.follow_pv(Game::new(start.clone()), &mut labelled);
        records.extend((!plies.is_empty()).then(|| GameRecord {
            index,
            start: start.clone(),
            plies,
            result: None,
            termination: Termination::Other,
        }));
    }
    records
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::pgn;
    use crate::util::text;

    /// Each record's moves, those with a label followed by its value in hundredths.
    fn outline(text: &str) -> Vec<String> {
        let mut entries = pgn::entries(text::lines(text.as_bytes(), None));
        let (pgn, annotations) = entries.next().unwrap().unwrap().game.unwrap().unwrap();
        let word = |ply: &Ply| {
            let values = ply.label.as_ref().and_then(|label| label.best_values);
            let value = values.map(|it| format!("({:.0})", 100.0 * it.q));
            format!("{}{}", ply.played.to(), value.unwrap_or_default())
        };
        let line = |record: GameRecord| {
            assert_eq!(record.check(), Ok(()));
            Vec::from_iter(record.plies.iter().map(word)).join(" ")
        };
        let records = engine_lines(0, &pgn, &annotations.notes);
        records.into_iter().map(line).collect()
    }

    #[test]
    fn both_kinds_of_comment_give_the_movers_score() {
        for (comment, score, pv) in [
            ("d=30, sd=41, pd=e4, pv=e5 Nf3, wv=0.25,", -25.0, "e5 Nf3"),
            (" d=30,\nwv=-M5, ", MATE, ""),
            ("+0.25/30 1.2s, pv=\"e7e5 g1f3\"", 25.0, "e7e5 g1f3"),
            ("-M5/30 0.1s, White wins", -MATE, ""),
            ("1e30/30", MATE, ""),
        ] {
            let depth = 30;
            let expected = EngineComment { depth, score, pv };
            assert_eq!(EngineComment::parse(comment, Color::Black), Some(expected));
        }
        for comment in ["", "book", "1/2-1/2", "d=30, wv=nan", "wv=0.1", "M/N"] {
            assert_eq!(EngineComment::parse(comment, Color::Black), None);
        }
    }

    #[test]
    fn each_position_is_labelled_once_by_the_nearest_search() {
        let game = "1. e4 {book} e5 {d=30, wv=1.00, pv=e5 Nf3 Nc6 Bc4 Bc5} \
                    2. Nf3 {d=30, wv=2.00, pv=Nf3 Nc6 Bb5 a6} Nf6 {d=9, wv=0.00, pv=Nf6 Nxe5} *";
        let expected = [
            "e4 e5(-38) f3(68) f6",
            "f3 c6(-68) b5(68) a6(-68)",
            "e5 f3 c6 c4 c5(-38)",
        ];
        assert_eq!(outline(game), expected);
    }

    #[test]
    fn a_pv_ends_where_it_stops_being_sound() {
        for (comment, line) in [
            ("d=12, wv=1, pv=e4 e5 Nf3 Nc6", "e4 e5(-38) f3(38)"),
            ("d=30, wv=1, pv=1. e4 e5 2. Ke3 Nc6", "e4 e5(-38)"),
            (
                "d=30, wv=1, pv=e4 Nf6 Nf3 Ng8 Ng1 e5",
                "e4 f6(-38) f3(38) g8(-38) g1(38)",
            ),
        ] {
            assert_eq!(outline(&format!("1. e4 {{{comment}}} *"))[1], line);
        }
        assert_eq!(outline("1. e4 {d=30, wv=7, pv=e4 e5} *"), ["e4(100)"]);
        assert!(outline("1. e4 {A fine move} e5 *").is_empty());
    }
}
