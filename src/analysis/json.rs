//! A game with its findings as JSON, for programs and for the page. `docs/analysis.md` defines it.

use std::collections::HashMap;

use serde::{Serialize, Serializer};
use shakmaty::fen::Fen;
use shakmaty::{CastlingMode, Chess, EnPassantMode, Move, Outcome, Position};

use super::finding::{Candidate, Standing};
use super::review::Mark;
use super::subject::{Line, Study};
use super::variations::Branch;
use super::{Finding, Review, Score};
use crate::chess::Frame;
use crate::chess::pgn::{self, Fault, Notes};
use crate::eval::score::per_mille;

#[derive(Serialize)]
pub struct BrokenJson<'a> {
    line: usize,
    error: &'a str,
    text: &'a str,
}

impl<'a> BrokenJson<'a> {
    pub fn new(fault: &'a Fault, text: &'a str) -> BrokenJson<'a> {
        BrokenJson {
            line: fault.line,
            error: &fault.cause,
            text: text.trim(),
        }
    }
}

#[derive(Serialize)]
pub struct GameJson<'a> {
    line: usize,
    #[serde(serialize_with = "as_object")]
    tags: &'a [(String, String)],
    result: &'static str,
    accuracy: Accuracy,
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<TestJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    #[serde(skip_serializing_if = "str::is_empty")]
    unread: &'a str,
    positions: Vec<PositionJson>,
}

#[derive(Serialize)]
struct Accuracy {
    white: Option<f64>,
    black: Option<f64>,
}

#[derive(Serialize)]
struct TestJson {
    bm: Vec<String>,
    am: Vec<String>,
    mate: Option<i32>,
    solved: Option<bool>,
    points: u64,
    most_points: u64,
}

#[derive(Serialize)]
struct PositionJson {
    fen: String,
    #[serde(flatten)]
    standing: StandingJson,
    visits: u64,
    candidates: Vec<CandidateJson>,
    pv: Vec<MoveJson>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comments: Vec<String>,
    played: Option<PlayedJson>,
}

/// For White.
#[derive(Serialize)]
struct StandingJson {
    cp: Option<i32>,
    mate: Option<i32>,
    wdl: [i32; 3],
}

#[derive(Serialize)]
struct MoveJson {
    san: String,
    uci: String,
}

#[derive(Serialize)]
struct CandidateJson {
    #[serde(flatten)]
    mv: MoveJson,
    prior: f64,
    visits: u64,
    #[serde(flatten)]
    standing: StandingJson,
}

#[derive(Serialize)]
struct PlayedJson {
    #[serde(flatten)]
    mv: MoveJson,
    loss: f64,
    mark: Option<Mark>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    glyphs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variations: Vec<String>,
    /// The same variations, move by move.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<VariationJson>,
}

#[derive(Serialize)]
struct VariationJson {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comments: Vec<String>,
    moves: Vec<SideMoveJson>,
    #[serde(skip_serializing_if = "String::is_empty")]
    unread: String,
}

/// A move of a variation, with the position after it.
#[derive(Serialize)]
struct SideMoveJson {
    #[serde(flatten)]
    mv: MoveJson,
    #[serde(flatten)]
    standing: Option<StandingJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mark: Option<Mark>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    glyphs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comments: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<VariationJson>,
}

/// A game's lines, with the findings of those that were searched.
struct Lines<'a> {
    lines: Vec<Line<'a>>,
    findings: &'a [Vec<Finding>],
    numbers: HashMap<Branch, usize>,
}

impl Lines<'_> {
    /// Those that stand in for a ply of a line.
    fn variations(&self, line: usize, ply: usize) -> Vec<VariationJson> {
        let written = &self.lines[line].annotations.notes[ply].variations;
        let describe = |(index, words): (usize, &Vec<String>)| match self.numbers.get(&Branch {
            line,
            ply,
            index,
        }) {
            Some(&number) => self.variation(number),
            None => VariationJson {
                comments: Vec::new(),
                moves: Vec::new(),
                unread: words.join(" "),
            },
        };
        written.iter().enumerate().map(describe).collect()
    }

    fn variation(&self, number: usize) -> VariationJson {
        let Line {
            game,
            start,
            annotations,
        } = self.lines[number];
        let findings = self.findings.get(number);
        let review = findings.map(|findings| Review::new(game, findings));
        let view = |ply: usize| View(&game.frames()[ply].position, game.castling_mode());
        let side_move = |ply: usize| SideMoveJson {
            mv: view(ply - 1).maybe(game.frames()[ply].last_move),
            standing: findings.map(|it| view(ply).standing(it[ply - start].standing)),
            mark: review.as_ref().and_then(|it| it.0[ply - start - 1].mark),
            glyphs: annotations.notes[ply].glyphs.clone(),
            comments: comments(&annotations.notes[ply]),
            lines: self.variations(number, ply),
        };
        VariationJson {
            comments: comments(&annotations.notes[start]),
            moves: (start + 1..=game.plies()).map(side_move).collect(),
            unread: annotations.unread.clone(),
        }
    }
}

fn comments(notes: &Notes) -> Vec<String> {
    notes.comments.iter().map(|it| it.trim().into()).collect()
}

fn as_object<S: Serializer>(tags: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tags.iter().map(|(name, value)| (name, value)))
}

fn rounded(number: f32, digits: i32) -> f64 {
    let scale = 10f64.powi(digits);
    (f64::from(number) * scale).round() / scale
}

impl<'a> GameJson<'a> {
    pub fn new(line: usize, study: &'a Study, findings: &[Vec<Finding>]) -> GameJson<'a> {
        let lines = Lines {
            lines: study.lines().collect(),
            findings,
            numbers: study
                .variations
                .iter()
                .map(|it| it.branch)
                .zip(1..)
                .collect(),
        };
        let findings = &findings[0];
        let (game, none) = (study.game(), Notes::default());
        let review = Review::new(game, findings);
        let notes = |ply: usize| study.annotations.notes.get(ply).unwrap_or(&none);
        let position = |(ply, finding): (usize, &Finding)| {
            let view = View(&game.frames()[ply].position, game.castling_mode());
            let played = |next: &Frame| PlayedJson {
                mv: view.maybe(next.last_move),
                loss: rounded(review.0[ply].loss, 3),
                mark: review.0[ply].mark,
                glyphs: notes(ply + 1).glyphs.clone(),
                variations: (notes(ply + 1).variations.iter().map(|it| it.join(" "))).collect(),
                lines: lines.variations(0, ply + 1),
            };
            PositionJson {
                fen: Fen::from_position(view.0, EnPassantMode::Legal).to_string(),
                standing: view.standing(finding.standing),
                visits: finding.visits,
                candidates: (finding.candidates.iter().map(|it| view.candidate(it))).collect(),
                pv: view.line(&finding.line),
                comments: comments(notes(ply)),
                played: game.frames().get(ply + 1).map(played),
            }
        };
        let accuracy = review.accuracy().map(|side| side.map(|it| rounded(it, 1)));
        let last = View(game.position(), game.castling_mode());
        let sans = |moves: &[Move]| moves.iter().map(|&m| last.one(m).san).collect();
        let test = study.test.as_ref().and_then(|test| {
            let score = Score::new(test, findings.last()?);
            (!score.is_empty()).then(|| TestJson {
                bm: sans(&test.best),
                am: sans(&test.avoid),
                mate: test.mate,
                solved: (score.tests > 0).then_some(score.solved > 0),
                points: score.points,
                most_points: score.most_points,
            })
        });
        GameJson {
            line,
            tags: &study.pgn.tags,
            result: Outcome::from_known(study.pgn.result).as_str(),
            accuracy: Accuracy {
                white: accuracy.white,
                black: accuracy.black,
            },
            test,
            warning: study.warning.as_ref().map(Fault::to_string),
            unread: &study.annotations.unread,
            positions: findings.iter().enumerate().map(position).collect(),
        }
    }
}

/// Describes moves and values as seen from one position.
struct View<'a>(&'a Chess, CastlingMode);

impl View<'_> {
    fn line(&self, moves: &[Move]) -> Vec<MoveJson> {
        let sans = pgn::sans(self.0, moves).into_iter().zip(moves);
        let describe = |(san, m): (String, &Move)| MoveJson {
            san,
            uci: m.to_uci(self.1).to_string(),
        };
        sans.map(describe).collect()
    }

    fn one(&self, m: Move) -> MoveJson {
        self.line(&[m]).swap_remove(0)
    }

    fn standing(&self, for_mover: Standing) -> StandingJson {
        let standing = for_mover.for_white(self.0.turn());
        StandingJson {
            cp: standing.mate.is_none().then(|| standing.centipawns()),
            mate: standing.mate,
            wdl: per_mille(standing.values),
        }
    }

    fn candidate(&self, candidate: &Candidate) -> CandidateJson {
        CandidateJson {
            mv: self.one(candidate.mv),
            prior: rounded(candidate.prior, 4),
            visits: candidate.visits,
            standing: self.standing(candidate.standing),
        }
    }

    /// `None` is a null move.
    fn maybe(&self, m: Option<Move>) -> MoveJson {
        let null = || MoveJson {
            san: "--".into(),
            uci: "0000".into(),
        };
        m.map_or_else(null, |m| self.one(m))
    }
}
