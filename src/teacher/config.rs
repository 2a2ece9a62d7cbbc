//! What the teacher is asked, and how its scores become training targets.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use shakmaty::Move;

use super::session::Scored;
use crate::backend::Values;
use crate::data::{Label, Policy};
use crate::util::setting::{Kind, Number, Setting, Settings};

/// What the teacher is asked for each position of a game.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TeacherSearch {
    pub depth: u8,
    /// The moves to score.
    pub lines: u8,
    /// How often games take this search, against the others' weights.
    pub weight: u8,
}

/// `DEPTHxLINES[:WEIGHT]`.
impl FromStr for TeacherSearch {
    type Err = String;

    fn from_str(text: &str) -> Result<TeacherSearch, String> {
        let (shape, weight) = text.split_once(':').unwrap_or((text, "1"));
        let (depth, lines) = shape.split_once('x').ok_or("DEPTHxLINES, such as 4x6")?;
        let read = |text: &str| u8::read(text.trim(), &(1..=u8::MAX));
        Ok(TeacherSearch {
            depth: read(depth)?,
            lines: read(lines)?,
            weight: read(weight)?,
        })
    }
}

impl Display for TeacherSearch {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}x{}:{}", self.depth, self.lines, self.weight)
    }
}

#[derive(Clone, Debug)]
pub struct LabelConfig {
    /// Never empty.
    pub searches: Vec<TeacherSearch>,
    pub book_share: f64,
    pub played_out_share: f64,
    /// In centipawns.
    pub policy_scale: f32,
    pub value_scale: f32,
}

impl Default for LabelConfig {
    fn default() -> LabelConfig {
        LabelConfig {
            searches: vec![
                TeacherSearch {
                    depth: 2,
                    lines: 6,
                    weight: 3,
                },
                TeacherSearch {
                    depth: 4,
                    lines: 4,
                    weight: 2,
                },
            ],
            book_share: 0.6,
            played_out_share: 0.25,
            policy_scale: 20.0,
            value_scale: 100.0,
        }
    }
}

impl Settings for LabelConfig {
    fn settings() -> Vec<Setting<LabelConfig>> {
        let get_searches = |r: &mut Self| {
            let searches: Vec<_> = r.searches.iter().map(TeacherSearch::to_string).collect();
            searches.join(",")
        };
        let set_searches = |r: &mut Self, text: &str| {
            r.searches = text.split(',').map(str::parse).collect::<Result<_, _>>()?;
            Ok(())
        };
        vec![
            Setting::new(
                "",
                "search",
                Kind::Text("DEPTHxLINES[:WEIGHT],..."),
                get_searches,
                set_searches,
            )
            .help(
                "The teacher's depth and MultiPV; each game picks an entry by weight",
            ),
            Setting::number("", "book-share", 0.0..=1.0, |r: &mut Self| {
                &mut r.book_share
            })
            .help("Share of games that start from --openings"),
            Setting::number("", "played-out-share", 0.0..=1.0, |r: &mut Self| {
                &mut r.played_out_share
            })
            .help("Share of games played to the end; the others stop once one side is far ahead, or nothing happens"),
            Setting::number("", "policy-scale", 1.0..=1000.0, |r: &mut Self| {
                &mut r.policy_scale
            })
            .help(
                "Softmax temperature, in centipawns, that turns the moves' scores into the policy target",
            ),
            Setting::number("", "value-scale", 1.0..=1000.0, |r: &mut Self| {
                &mut r.value_scale
            })
            .help("The teacher's score, in centipawns, that means a 50% chance of a win"),
        ]
    }
}

impl LabelConfig {
    /// `scored` holds at least one move, best first.
    pub(super) fn label(&self, scored: &[Scored], played: Move) -> Label {
        let (best, top) = scored[0];
        let weight = |score| boltzmann(score - top, self.policy_scale);
        let total: f32 = scored.iter().map(|&(_, score)| weight(score)).sum();
        let policy = scored.iter().map(|&(m, score)| (m, weight(score) / total));
        let played_line = scored.iter().find(|&&(m, _)| m == played);
        Label {
            policy: Policy::Probabilities(policy.collect()),
            root_values: Some(self.values(top)),
            best_values: Some(self.values(top)),
            played_values: played_line.map(|&(_, score)| self.values(score)),
            ..Label::imitating(best)
        }
    }

    fn values(&self, score: i32) -> Values {
        Values::from_score(score as f32 / self.value_scale)
    }
}

/// A move's weight in a softmax over scores.
pub fn boltzmann(centipawns: i32, temperature: f32) -> f32 {
    (centipawns as f32 / temperature).exp()
}
