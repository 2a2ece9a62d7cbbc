//! A reviewed game as JSON, for programs and for the page. `docs/formats.md` defines it.

use std::collections::HashMap;

use serde::{Serialize, Serializer};
use shakmaty::{CastlingMode, Chess, Color, Move, Outcome, Position};

use super::accuracy::accuracy;
use super::parsed_game::{GameLine, ParsedGame};
use super::result::{CandidateMove, Eval, PositionResult};
use super::review::{GameReview, LineReview, verdict_on};
use super::suite::SuiteScore;
use super::variations::Branch;
use super::verdict::{Mark, MateError};
use super::{ReviewConfig, clocks, puzzles};
use crate::chess::pgn::{self, Fault, Notes};
use crate::chess::to_fen;
use crate::eval::score::per_mille;

#[derive(Serialize)]
pub struct BrokenJson<'a> {
    line: usize,
    #[serde(serialize_with = "as_object")]
    tags: &'a [(String, String)],
    error: &'a str,
    text: &'a str,
}

impl<'a> BrokenJson<'a> {
    pub fn new(fault: &'a Fault, tags: &'a [(String, String)], text: &'a str) -> BrokenJson<'a> {
        BrokenJson {
            line: fault.line,
            tags,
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
    accuracy: AccuracyJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    player: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<TestJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    #[serde(skip_serializing_if = "str::is_empty")]
    unread: &'a str,
    positions: Vec<PositionJson>,
    pgn: String,
}

#[derive(Serialize)]
struct AccuracyJson {
    white: Option<f64>,
    black: Option<f64>,
}

#[derive(Serialize)]
struct TestJson {
    bm: Vec<String>,
    am: Vec<String>,
    bm_uci: Vec<String>,
    am_uci: Vec<String>,
    mate: Option<i32>,
    solved: Option<bool>,
    points: u64,
    most_points: u64,
}

#[derive(Serialize)]
struct PositionJson {
    fen: String,
    #[serde(flatten)]
    result: ResultJson,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comments: Vec<String>,
    played: Option<PlayedJson>,
}

#[derive(Serialize)]
struct ResultJson {
    #[serde(flatten)]
    eval: EvalJson,
    visits: u64,
    candidates: Vec<CandidateJson>,
    pv: Vec<MoveJson>,
}

/// For White.
#[derive(Serialize)]
struct EvalJson {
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
    eval: EvalJson,
    /// The best move's is the position's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pv: Vec<MoveJson>,
}

#[derive(Serialize)]
struct PlayedJson {
    #[serde(flatten)]
    mv: MoveJson,
    #[serde(flatten)]
    verdict: VerdictJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    clock: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spent: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    glyphs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    variations: Vec<String>,
    /// The same variations, move by move.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<VariationJson>,
}

#[derive(Default, Serialize)]
struct VerdictJson {
    loss: f64,
    mark: Option<Mark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mate_error: Option<MateError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    human: Option<HumanJson>,
    /// For a marked move: all that could have been played, so that the page needs no rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    legal: Vec<LegalJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    puzzle: Option<String>,
}

#[derive(Serialize)]
struct HumanJson {
    played: f64,
    best: f64,
    praised: bool,
}

#[derive(Serialize)]
struct LegalJson {
    #[serde(flatten)]
    mv: MoveJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    good: Option<bool>,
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
    result: Option<ResultJson>,
    #[serde(flatten)]
    verdict: Option<VerdictJson>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    glyphs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comments: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<VariationJson>,
}

impl<'a> GameJson<'a> {
    /// `player` is the side of the player who is summed up.
    pub fn new(
        line: usize,
        parsed: &'a ParsedGame,
        review: &GameReview,
        player: Option<Color>,
        config: &ReviewConfig,
    ) -> GameJson<'a> {
        let writer = LineWriter {
            parsed,
            review,
            lines: parsed.lines().collect(),
            numbers: parsed
                .variations
                .iter()
                .map(|it| it.branch)
                .zip(1..)
                .collect(),
            candidates: config.candidates(),
        };
        let moves = review.scored_moves(parsed.game());
        let accuracy_of = |side| {
            let own = moves.iter().filter(|it| it.side == side);
            accuracy(own.map(|it| it.accuracy)).map(|percent| rounded(percent, 1))
        };
        GameJson {
            line,
            tags: &parsed.pgn.tags,
            result: Outcome::from_known(parsed.pgn.result).as_str(),
            accuracy: AccuracyJson {
                white: accuracy_of(Color::White),
                black: accuracy_of(Color::Black),
            },
            player: player.map(|side| side.fold_wb("white", "black")),
            test: writer.test(),
            warning: parsed.warning.as_ref().map(Fault::to_string),
            unread: &parsed.annotations.unread,
            positions: writer.main_line(),
            pgn: super::pgn::annotate(parsed, review, config.multipv),
        }
    }
}

/// Describes a game's lines.
struct LineWriter<'a> {
    parsed: &'a ParsedGame,
    review: &'a GameReview,
    lines: Vec<GameLine<'a>>,
    /// Each variation's index in `lines`.
    numbers: HashMap<Branch, usize>,
    candidates: usize,
}

impl LineWriter<'_> {
    fn main_line(&self) -> Vec<PositionJson> {
        let line = self.lines[0];
        let review = self.review.main_line();
        let clocks = clocks::read(self.parsed);
        let played = |ply: usize| {
            let notes = line.notes(ply + 1);
            Some(PlayedJson {
                mv: Notation::at(line, ply).or_null(line.game.frames().get(ply + 1)?.last_move),
                verdict: self.verdict(line, review, ply),
                clock: clocks[ply].after.map(|seconds| rounded(seconds, 1)),
                spent: clocks[ply].spent.map(|seconds| rounded(seconds, 1)),
                glyphs: notes.glyphs.clone(),
                variations: notes.variations.iter().map(|it| it.join(" ")).collect(),
                lines: self.variations(0, ply + 1),
            })
        };
        let position = |ply: usize| PositionJson {
            fen: to_fen(&line.game.frames()[ply].position),
            result: self.result(line, review, ply),
            comments: comments(line.notes(ply)),
            played: played(ply),
        };
        (0..=line.game.plies()).map(position).collect()
    }

    /// Those that stand in for move number `ply` of a line.
    fn variations(&self, line: usize, ply: usize) -> Vec<VariationJson> {
        let describe = |(index, words): (usize, &Vec<String>)| {
            let number = self.numbers.get(&Branch { line, ply, index });
            let as_text = || VariationJson {
                comments: Vec::new(),
                moves: Vec::new(),
                unread: words.join(" "),
            };
            number.map_or_else(as_text, |&number| self.variation(number))
        };
        let written = &self.lines[line].notes(ply).variations;
        written.iter().enumerate().map(describe).collect()
    }

    fn variation(&self, number: usize) -> VariationJson {
        let line = self.lines[number];
        let review = self.review.line(number);
        let side_move = |ply: usize| SideMoveJson {
            mv: Notation::at(line, ply - 1).or_null(line.game.frames()[ply].last_move),
            result: review.map(|review| self.result(line, review, ply)),
            verdict: review.map(|review| self.verdict(line, review, ply - 1)),
            glyphs: line.notes(ply).glyphs.clone(),
            comments: comments(line.notes(ply)),
            lines: self.variations(number, ply),
        };
        VariationJson {
            comments: comments(line.notes(line.start)),
            moves: (line.start + 1..=line.game.plies())
                .map(side_move)
                .collect(),
            unread: line.annotations.unread.clone(),
        }
    }

    /// Lists the best moves, and the line's next move.
    fn result(&self, line: GameLine, review: LineReview, ply: usize) -> ResultJson {
        let notation = Notation::at(line, ply);
        let result = review.position(ply - line.start);
        let mut listed: Vec<_> = result.top(self.candidates).collect();
        let played = line.game.frames().get(ply + 1).and_then(|it| it.last_move);
        if !listed.iter().any(|it| Some(it.mv) == played) {
            listed.extend(played.and_then(|mv| result.candidate(mv)));
        }
        ResultJson {
            eval: notation.eval(result.eval),
            visits: result.visits,
            candidates: listed
                .iter()
                .map(|it| notation.candidate(it, result))
                .collect(),
            pv: notation.line(result.pv()),
        }
    }

    /// On the move after `ply`.
    fn verdict(&self, line: GameLine, review: LineReview, ply: usize) -> VerdictJson {
        let Some(played) = review.move_after(ply - line.start) else {
            return VerdictJson::default();
        };
        let notation = Notation::at(line, ply);
        let result = review.position(ply - line.start);
        let legal_move = |mv: Move| {
            let verdict = result.candidate(mv).and_then(|it| verdict_on(it, result));
            LegalJson {
                mv: notation.one(mv),
                good: verdict.map(|it| it.mark.is_none()),
            }
        };
        let legal = played.verdict.mark.map(|_| notation.position.legal_moves());
        VerdictJson {
            loss: rounded(played.verdict.loss / 100.0, 3),
            mark: played.verdict.mark,
            mate_error: played.verdict.mate_error,
            human: played.human.map(|odds| HumanJson {
                played: rounded(odds.played, 3),
                best: rounded(odds.best, 3),
                praised: odds.is_praised,
            }),
            legal: legal.into_iter().flatten().map(legal_move).collect(),
            puzzle: puzzles::puzzle(self.parsed, notation.position, result, played),
        }
    }

    fn test(&self) -> Option<TestJson> {
        let test = self.parsed.test.as_ref()?;
        let score = SuiteScore::new(test, self.review.last_position());
        let notation = Notation::at(self.lines[0], self.parsed.game().plies());
        let describe = |moves: &[Move]| {
            let moves = moves.iter().map(|&mv| notation.one(mv));
            moves.map(|it| (it.san, it.uci)).unzip()
        };
        let (bm, bm_uci) = describe(&test.best);
        let (am, am_uci) = describe(&test.avoid);
        (!score.is_empty()).then_some(TestJson {
            bm,
            am,
            bm_uci,
            am_uci,
            mate: test.mate,
            solved: (score.tests > 0).then_some(score.solved > 0),
            points: score.points,
            most_points: score.most_points,
        })
    }
}

/// Describes moves and values as seen from one position.
struct Notation<'a> {
    position: &'a Chess,
    castling: CastlingMode,
}

impl<'a> Notation<'a> {
    fn at(line: GameLine<'a>, ply: usize) -> Notation<'a> {
        Notation {
            position: &line.game.frames()[ply].position,
            castling: line.game.castling_mode(),
        }
    }

    fn line(&self, moves: &[Move]) -> Vec<MoveJson> {
        let sans = pgn::sans(self.position, moves).into_iter().zip(moves);
        let describe = |(san, mv): (String, &Move)| MoveJson {
            san,
            uci: mv.to_uci(self.castling).to_string(),
        };
        sans.map(describe).collect()
    }

    fn one(&self, mv: Move) -> MoveJson {
        self.line(&[mv]).swap_remove(0)
    }

    /// `None` is a null move.
    fn or_null(&self, mv: Option<Move>) -> MoveJson {
        let null = || MoveJson {
            san: "--".into(),
            uci: "0000".into(),
        };
        mv.map_or_else(null, |mv| self.one(mv))
    }

    fn eval(&self, for_mover: Eval) -> EvalJson {
        let eval = for_mover.for_white(self.position.turn());
        EvalJson {
            cp: eval.mate.is_none().then(|| eval.centipawns()),
            mate: eval.mate,
            wdl: per_mille(eval.values),
        }
    }

    fn candidate(&self, candidate: &CandidateMove, result: &PositionResult) -> CandidateJson {
        let is_best = result.best() == Some(candidate.mv);
        CandidateJson {
            mv: self.one(candidate.mv),
            prior: rounded(candidate.prior, 4),
            visits: candidate.visits,
            eval: self.eval(candidate.eval),
            pv: self.line(if is_best { &[] } else { &candidate.pv }),
        }
    }
}

fn comments(notes: &Notes) -> Vec<String> {
    notes.comments.iter().map(|it| it.trim().into()).collect()
}

fn as_object<S: Serializer>(tags: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tags.iter().map(|(name, value)| (name, value)))
}

fn rounded(number: impl Into<f64>, digits: i32) -> f64 {
    let scale = 10f64.powi(digits);
    (number.into() * scale).round() / scale
}
