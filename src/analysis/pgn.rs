//! Adds the review to a game's own annotations.

use shakmaty::{Chess, Position};

use super::parsed_game::{GameLine, ParsedGame};
use super::result::PositionResult;
use super::review::{GameReview, LineReview, MoveReview};
use super::variations::Branch;
use super::verdict::MateError;
use crate::chess::pgn::{self, Annotated, Annotations, Notes};

/// An error gets up to `multipv` better lines, and a position without moves as many best ones.
pub fn annotate(parsed: &ParsedGame, review: &GameReview, multipv: usize) -> String {
    let annotate_line = |(number, line)| Some(annotations(line, review.line(number)?, multipv));
    let mut all: Vec<_> = parsed
        .lines()
        .enumerate()
        .map_while(annotate_line)
        .collect();
    // Each variation is written into the line that it leaves, which comes before it.
    while let [earlier @ .., _, last] = &all[..] {
        let variation = &parsed.variations[earlier.len()];
        let words = pgn::variation_words(&variation.game, variation.start, last);
        let Branch { line, ply, index } = variation.branch;
        all[line].notes[ply].variations[index] = words;
        all.pop();
    }
    Annotated(&parsed.pgn, &all[0]).to_string()
}

fn annotations(line: GameLine, review: LineReview, multipv: usize) -> Annotations {
    let mut annotations = line.annotations.clone();
    annotations
        .notes
        .resize_with(line.game.frames().len(), Notes::default);
    let frames = &line.game.frames()[line.start..];
    let notes = &mut annotations.notes[line.start..];
    for ply in 1..frames.len() {
        if let Some(played) = review.move_after(ply - 1) {
            let before = &frames[ply - 1].position;
            add_verdict(
                &mut notes[ply],
                before,
                review.position(ply - 1),
                played,
                multipv,
            );
        }
        set_eval(&mut notes[ply], &frames[ply].position, review.position(ply));
    }
    if let ([start], [notes]) = (frames, notes) {
        add_best_lines(notes, &start.position, review.position(0), multipv);
        set_eval(notes, &start.position, review.position(0));
    }
    annotations
}

/// What the game already says stands, and nothing is said twice.
fn add_verdict(
    notes: &mut Notes,
    position: &Chess,
    result: &PositionResult,
    played: &MoveReview,
    multipv: usize,
) {
    let Some((nag, remark)) = describe(position, result, played) else {
        return;
    };
    if !notes.has_judgement() {
        notes.glyphs.insert(0, nag.into());
    }
    add_remark(notes, remark);
    let lines = if played.verdict.mark.is_some() {
        multipv
    } else {
        0
    };
    for better in result.top(lines).take_while(|it| it.mv != played.mv) {
        let begins_alike =
            |words: &Vec<String>| pgn::first_move(position, words) == Some(better.mv);
        if !notes.variations.iter().any(begins_alike) {
            notes.variations.push(pgn::numbered(position, &better.pv));
        }
    }
}

/// The glyph and the comment for a move that is marked or praised.
fn describe(
    position: &Chess,
    result: &PositionResult,
    played: &MoveReview,
) -> Option<(&'static str, String)> {
    let Some(mark) = played.verdict.mark else {
        let found = percent(played.human.filter(|odds| odds.is_praised)?.played);
        return Some((
            "$1",
            format!("Well found: of players at this level, {found} play this."),
        ));
    };
    let best = pgn::sans(position, result.best().as_slice()).concat();
    let mate = match played.verdict.mate_error {
        Some(MateError::Missed) => format!(" Misses mate in {}.", result.eval.mate?),
        Some(MateError::Allowed) => format!(" Allows mate in {}.", -played.eval.mate?),
        None => String::new(),
    };
    let human = played.human.map_or(String::new(), |odds| {
        let err = percent(odds.played);
        let find = percent(odds.best);
        format!(" Of players at this level, {err} play this and {find} find {best}.")
    });
    Some((
        mark.nag(),
        format!("{mark:?}.{mate} {best} was best.{human}"),
    ))
}

fn percent(share: f32) -> String {
    match share < 0.01 {
        true => "under 1%".into(),
        false => format!("{:.0}%", 100.0 * share),
    }
}

fn add_best_lines(notes: &mut Notes, position: &Chess, result: &PositionResult, multipv: usize) {
    for (place, candidate) in result.top(multipv).enumerate() {
        let moves = pgn::numbered(position, &candidate.pv).join(" ");
        let score = candidate.eval.for_white(position.turn()).text();
        let remark = match place {
            0 => format!("Best is {moves}."),
            _ => format!("Next, at {score}, is {moves}."),
        };
        add_remark(notes, remark);
    }
}

fn add_remark(notes: &mut Notes, remark: String) {
    let is_said = |comment: &String| {
        let words: Vec<_> = comment.split_whitespace().collect();
        words.join(" ").contains(&remark)
    };
    if !notes.comments.iter().any(is_said) {
        notes.comments.push(format!(" {remark} "));
    }
}

/// Readers take one evaluation for a move, so an older one gives way.
fn set_eval(notes: &mut Notes, position: &Chess, result: &PositionResult) {
    let score = result.eval.for_white(position.turn()).text();
    let mut new = Some(format!("[%eval {score}]"));
    for comment in &mut notes.comments {
        let mut from = 0;
        while let Some(start) = comment[from..].find("[%eval").map(|start| from + start)
            && let Some(length) = comment[start..].find(']')
        {
            let text = new.take().unwrap_or_default();
            comment.replace_range(start..=start + length, &text);
            from = start + text.len();
        }
    }
    match (new, notes.comments.first_mut()) {
        (Some(new), Some(first)) => *first = format!(" {new} {}", first.trim_start()),
        (Some(new), None) => notes.comments.push(format!(" {new} ")),
        (None, _) => {}
    }
}
