//! The output, which is written subject by subject.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::json;
use shakmaty::Position;

use super::json::{BrokenJson, GameJson};
use super::subject::{Content, Study};
use super::{Effort, Finding, Score, Subject};
use crate::chess::parse::excerpt;
use crate::chess::pgn;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPTS: [&str; 3] = [
    include_str!("page/board.js"),
    include_str!("page/graph.js"),
    include_str!("page/page.js"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The games with evaluations, marks and better lines
    Pgn,
    /// Everything that was found, as one object
    Json,
    /// One page that needs no other file
    Html,
    /// A line for each position of a list, and the suite's score
    #[value(skip)]
    Table,
}

/// One subject's part of the output.
#[derive(Serialize, Deserialize)]
pub struct Item {
    text: String,
    pub score: Score,
}

impl Item {
    pub fn new(format: Format, subject: &Subject, findings: &[Vec<Finding>]) -> io::Result<Item> {
        let test = subject.study().and_then(|study| study.test.as_ref());
        let score = test.zip(findings.first().and_then(|main| main.last()));
        let score = score.map_or(Score::default(), |(test, last)| Score::new(test, last));
        let text = match (&subject.content, format) {
            (Content::Game(study), Format::Pgn) => super::pgn::annotate(study, findings),
            (_, Format::Pgn) if subject.is_pgn => format!("{}\n\n", subject.text.trim()),
            // It must not read as moves among the games.
            (_, Format::Pgn) => format!("% {}\n\n", subject.text),
            (Content::Game(study), Format::Table) => {
                let row = row(subject.first_line, study, &findings[0], score);
                format!("{}\n", row.trim_end())
            }
            (Content::Broken(fault), Format::Table) => {
                format!("{:>6}  {}\n", fault.line, fault.cause)
            }
            (Content::Game(study), _) => {
                to_json(format, &GameJson::new(subject.first_line, study, findings))?
            }
            (Content::Broken(fault), _) => to_json(format, &BrokenJson::new(fault, &subject.text))?,
            (Content::Remarks, _) => String::new(),
        };
        Ok(Item { text, score })
    }
}

fn to_json(format: Format, value: &impl Serialize) -> io::Result<String> {
    let text = serde_json::to_string(value)?;
    Ok(match format {
        // Without this sign, no text can end the element or begin another.
        Format::Html => text.replace('<', r"\u003c"),
        _ => text,
    })
}

pub struct Report<W> {
    out: W,
    format: Format,
    is_first: bool,
    /// Of the test positions so far.
    score: Score,
}

impl<W: Write> Report<W> {
    pub fn begin(out: W, format: Format, network: &str, effort: Effort) -> io::Result<Report<W>> {
        let mut report = Report {
            out,
            format,
            is_first: true,
            score: Score::default(),
        };
        if format == Format::Html {
            write!(report.out, "{}", PAGE.replacen("/* page.css */", STYLE, 1))?;
            write!(report.out, r#"<script id="data" type="application/json">"#)?;
        }
        if report.is_json() {
            write!(report.out, r#"{{"network":{}"#, to_json(format, &network)?)?;
            match effort {
                Effort::Visits(visits) => write!(report.out, r#","nodes":{visits}"#)?,
                Effort::Time(time) => write!(report.out, r#","movetime":{}"#, time.as_millis())?,
            }
            write!(report.out, r#","games":["#)?;
        }
        Ok(report)
    }

    fn is_json(&self) -> bool {
        matches!(self.format, Format::Json | Format::Html)
    }

    pub fn add(&mut self, item: &Item) -> io::Result<()> {
        self.score += item.score;
        if self.is_json() && !item.text.is_empty() {
            writeln!(self.out, "{}", if self.is_first { "" } else { "," })?;
            self.is_first = false;
        }
        self.out.write_all(item.text.as_bytes())?;
        self.out.flush()
    }

    pub fn end(mut self) -> io::Result<()> {
        if self.is_json() {
            let suite = json!((!self.score.is_empty()).then_some(self.score));
            writeln!(self.out, "\n],\"suite\":{suite}}}")?;
        }
        match self.format {
            Format::Html => {
                let scripts = SCRIPTS.concat();
                writeln!(self.out, "</script>\n<script>\n{scripts}</script>")?
            }
            Format::Table => write!(self.out, "{}", self.score)?,
            Format::Pgn | Format::Json => {}
        }
        self.out.flush()
    }
}

/// The line's number, the move found, its value for White, and how that compares with the answer.
fn row(line: usize, study: &Study, findings: &[Finding], score: Score) -> String {
    let (position, finding) = (study.game().position(), &findings[findings.len() - 1]);
    let sans = |moves: &[_]| {
        let sans = moves.iter().flat_map(|&m| pgn::sans(position, &[m]));
        sans.collect::<Vec<_>>().join(" ")
    };
    let test = study.test.clone().unwrap_or_default();
    let asked = [
        (!test.best.is_empty()).then(|| format!("bm {}", sans(&test.best))),
        (!test.avoid.is_empty()).then(|| format!("am {}", sans(&test.avoid))),
        test.mate.map(|moves| format!("mate {moves}")),
        (score.most_points > 0).then(|| format!("{}/{}", score.points, score.most_points)),
    ];
    format!(
        "{line:>6}  {:<7} {:>7}  {:<6}  {:<20}  {}",
        sans(finding.best().as_slice()),
        finding.standing.for_white(position.turn()).text(),
        match (score.tests, score.solved) {
            (0, _) => "",
            (_, 0) => "failed",
            _ => "solved",
        },
        asked.into_iter().flatten().collect::<Vec<_>>().join(", "),
        excerpt(&test.id.unwrap_or_default())
    )
}
