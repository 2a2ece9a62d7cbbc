//! Adds the findings to a game's own annotations.

use shakmaty::Position;

use super::review::Mark;
use super::subject::{Line, Study};
use super::variations::Branch;
use super::{Finding, Review};
use crate::chess::Frame;
use crate::chess::pgn::{self, Annotated, Annotations, Notes};

pub fn annotate(study: &Study, findings: &[Vec<Finding>]) -> String {
    let lines = study.lines().zip(findings);
    let mut all: Vec<_> = lines
        .map(|(line, found)| annotations(line, found))
        .collect();
    // Each variation is written into the line that it leaves, which comes before it.
    while let [earlier @ .., _, last] = &all[..] {
        let variation = &study.variations[earlier.len()];
        let words = pgn::variation_words(&variation.game, variation.start, last);
        let Branch { line, ply, index } = variation.branch;
        all[line].notes[ply].variations[index] = words;
        all.pop();
    }
    Annotated(&study.pgn, &all[0]).to_string()
}

fn annotations(line: Line, findings: &[Finding]) -> Annotations {
    let mut annotations = line.annotations.clone();
    (annotations.notes).resize_with(line.game.frames().len(), Notes::default);
    let (frames, notes) = (
        &line.game.frames()[line.start..],
        &mut annotations.notes[line.start..],
    );
    for (ply, verdict) in Review::new(line.game, findings).0.iter().enumerate() {
        let notes = &mut notes[ply + 1];
        if let Some(mark) = verdict.mark {
            add_mark(notes, mark, &frames[ply], &findings[ply]);
        }
        set_eval(notes, &frames[ply + 1], &findings[ply + 1]);
    }
    if let ([start], [finding], [notes]) = (frames, findings, notes) {
        if !finding.line.is_empty() {
            let line = pgn::numbered(&start.position, &finding.line).join(" ");
            add_remark(notes, format!("Best is {line}."));
        }
        set_eval(notes, start, finding);
    }
    annotations
}

/// What the game already says stands, and nothing is said twice.
fn add_mark(notes: &mut Notes, mark: Mark, before: &Frame, finding: &Finding) {
    if !notes.has_judgement() {
        notes.glyphs.insert(0, mark.glyph().into());
    }
    let best = &pgn::sans(&before.position, &finding.line[..1])[0];
    add_remark(notes, format!("{mark:?}. {best} was best."));
    let begins_alike =
        |words: &Vec<String>| pgn::first_move(&before.position, words) == finding.best();
    if !notes.variations.iter().any(begins_alike) {
        notes
            .variations
            .push(pgn::numbered(&before.position, &finding.line));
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
fn set_eval(notes: &mut Notes, frame: &Frame, finding: &Finding) {
    let score = finding.standing.for_white(frame.position.turn()).text();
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
