//! Scores the answers to a suite of test positions.

use std::fmt::{self, Display};
use std::ops::AddAssign;

use shakmaty::Position;

use super::parsed_game::ParsedGame;
use super::result::PositionResult;
use crate::chess::epd::Test;
use crate::chess::parse::excerpt;
use crate::chess::pgn;

/// Of one position, or of many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SuiteScore {
    /// The positions that name a best move, a move to avoid or a mate.
    pub tests: u64,
    pub solved: u64,
    pub points: u64,
    pub most_points: u64,
}

impl SuiteScore {
    /// What `test` has to give, with nothing gained yet.
    pub fn possible(test: &Test) -> SuiteScore {
        let asks = !test.best.is_empty() || !test.avoid.is_empty() || test.mate.is_some();
        let most = test.points.iter().map(|&(_, points)| points).max();
        SuiteScore {
            tests: asks.into(),
            most_points: most.unwrap_or(0).into(),
            ..SuiteScore::default()
        }
    }

    pub fn new(test: &Test, result: &PositionResult) -> SuiteScore {
        let best = result.best();
        let is_among = |moves: &[_]| best.is_some_and(|best| moves.contains(&best));
        let has_mate = |asked: i32| {
            let found = result.eval.mate;
            found.is_some_and(|found| (found > 0) == (asked > 0) && found.abs() <= asked.abs())
        };
        let is_right = (test.best.is_empty() || is_among(&test.best))
            && !is_among(&test.avoid)
            // Where the move is named, finding it is enough.
            && (!test.best.is_empty() || test.mate.is_none_or(has_mate));
        let earned = test.points.iter().find(|&&(m, _)| Some(m) == best);
        let possible = SuiteScore::possible(test);
        SuiteScore {
            solved: possible.tests.min(is_right.into()),
            points: earned.map_or(0, |&(_, points)| points.into()),
            ..possible
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == SuiteScore::default()
    }
}

impl AddAssign for SuiteScore {
    fn add_assign(&mut self, other: SuiteScore) {
        self.tests += other.tests;
        self.solved += other.solved;
        self.points += other.points;
        self.most_points += other.most_points;
    }
}

/// A line for each kind of score that there is.
impl Display for SuiteScore {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let rows = [
            ("solved", self.solved, self.tests),
            ("points", self.points, self.most_points),
        ];
        for (name, got, most) in rows.into_iter().filter(|&(.., most)| most > 0) {
            let percent = 100.0 * got as f64 / most as f64;
            writeln!(out, "{name}: {got} of {most} ({percent:.1}%)")?;
        }
        Ok(())
    }
}

/// A position's row of the table: its `line` in the file, the move found, its value for White, and
/// how that compares with the answer. With a `multipv` above 1, as many lines of play follow.
pub fn row(line: usize, parsed: &ParsedGame, result: &PositionResult, multipv: usize) -> String {
    let position = parsed.game().position();
    let sans = |moves: &[_]| {
        let sans = moves.iter().flat_map(|&m| pgn::sans(position, &[m]));
        sans.collect::<Vec<_>>().join(" ")
    };
    let test = parsed.test.clone().unwrap_or_default();
    let score = SuiteScore::new(&test, result);
    let asked = [
        (!test.best.is_empty()).then(|| format!("bm {}", sans(&test.best))),
        (!test.avoid.is_empty()).then(|| format!("am {}", sans(&test.avoid))),
        test.mate.map(|moves| format!("mate {moves}")),
        (score.most_points > 0).then(|| format!("{}/{}", score.points, score.most_points)),
    ];
    let row = format!(
        "{line:>6}  {:<7} {:>7}  {:<6}  {:<20}  {}",
        sans(result.best().as_slice()),
        result.eval.for_white(position.turn()).text(),
        match (score.tests, score.solved) {
            (0, _) => "",
            (_, 0) => "failed",
            _ => "solved",
        },
        asked.into_iter().flatten().collect::<Vec<_>>().join(", "),
        excerpt(&test.id.unwrap_or_default())
    );
    let mut text = format!("{}\n", row.trim_end());
    for candidate in result.top(multipv).filter(|_| multipv > 1) {
        let score = candidate.eval.for_white(position.turn()).text();
        let moves = pgn::numbered(position, &candidate.pv).join(" ");
        text += &format!("{score:>23}  {moves}\n");
    }
    text
}
