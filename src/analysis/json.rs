//! A game with its findings as JSON, for programs and for the page. `docs/analysis.md` defines it.

use serde::{Serialize, Serializer};
use shakmaty::fen::Fen;
use shakmaty::{CastlingMode, Chess, EnPassantMode, Move, Outcome, Position};

use super::finding::{Candidate, Standing};
use super::review::{Mark, Verdict};
use super::subject::Study;
use super::{Finding, Review, Score};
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
    variations: Vec<String>,
}

fn as_object<S: Serializer>(tags: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tags.iter().map(|(name, value)| (name, value)))
}

fn rounded(number: f32, digits: i32) -> f64 {
    let scale = 10f64.powi(digits);
    (f64::from(number) * scale).round() / scale
}

impl<'a> GameJson<'a> {
    pub fn new(line: usize, study: &'a Study, findings: &[Finding]) -> GameJson<'a> {
        let (game, none) = (study.game(), Notes::default());
        let review = Review::new(game, findings);
        let notes = |ply: usize| study.annotations.notes.get(ply).unwrap_or(&none);
        let position = |(ply, finding): (usize, &Finding)| {
            let view = View(&game.frames()[ply].position, game.castling_mode());
            let next = game.frames().get(ply + 1).and_then(|next| next.last_move);
            let comments = notes(ply).comments.iter();
            PositionJson {
                fen: Fen::from_position(view.0, EnPassantMode::Legal).to_string(),
                standing: view.standing(finding.standing),
                visits: finding.visits,
                candidates: (finding.candidates.iter().map(|it| view.candidate(it))).collect(),
                pv: view.line(&finding.line),
                comments: comments.map(|comment| comment.trim().into()).collect(),
                played: next.map(|m| view.played(m, review.0[ply], notes(ply + 1))),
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

    fn played(&self, m: Move, verdict: Verdict, notes: &Notes) -> PlayedJson {
        PlayedJson {
            mv: self.one(m),
            loss: rounded(verdict.loss, 3),
            mark: verdict.mark,
            variations: (notes.variations.iter().map(|words| words.join(" "))).collect(),
        }
    }
}
