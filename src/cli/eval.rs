//! `ouzel eval`: the network's own opinion of positions, as JSON lines.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::{iter, thread};

use anyhow::{Result, ensure};
use serde::{Serialize, Serializer};
use shakmaty::Position;
use shakmaty::uci::UciMove;

use super::games_file::{EncodingFlag, GamesFile};
use super::{announce, note};
use crate::backend::{Outputs, Stream, Values, repeat_until_verified};
use crate::chess::Found;
use crate::chess::parse::Castling;
use crate::chess::pgn::{Fault, PgnGame};
use crate::devices::{BackendConfig, OpenNetwork};
use crate::eval::batch_of;
use crate::net::Network;
use crate::util::setting::Flags;

#[derive(clap::Args)]
pub struct Args {
    /// Positions, one a line: a FEN, an EPD, `startpos [moves …]` or `fen FEN [moves …]`;
    /// or PGN, for the last position of each game
    /// [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    encoding: EncodingFlag,
    /// Read all positions as Chess960, and write castling as king takes rook
    #[arg(long)]
    chess960: bool,
    /// The most positions in one batch [default: what suits the device]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    batch: Option<u16>,
    #[command(flatten)]
    choice: Flags<BackendConfig>,
}

/// A game and the number of its line.
type Question = Result<(usize, PgnGame), Fault>;

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Evaluation {
        q: f32,
        d: Option<f32>,
        m: Option<f32>,
        #[serde(serialize_with = "as_object")]
        policy: Vec<(UciMove, f32)>,
    },
    /// Takes a bad line's place, so that answers stay in step with questions.
    Refusal { line: usize, error: String },
}

fn as_object<S: Serializer>(policy: &[(UciMove, f32)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        policy
            .iter()
            .map(|(m, probability)| (m.to_string(), probability)),
    )
}

pub fn run(args: Args) -> Result<()> {
    let path = args.file.unwrap_or("-".into());
    let input = GamesFile::open(&path)?;
    let name = input.name.clone();
    let opened = args.choice.0.open()?;
    announce(&opened);
    let castling = if args.chess960 {
        Castling::Chess960
    } else {
        Castling::Detect
    };
    let batch = args.batch.map_or(opened.backend.hints().batch, usize::from);
    let round = batch * opened.threads;
    let lines = input.read_ahead(args.encoding, round, move |found| match found {
        Found::Entry(entry) => entry.game(castling),
        Found::Skipped(name) => {
            note(format_args!("skipping {name}: not PGN or EPD"));
            None
        }
        Found::File(_) => None,
    });
    let is_file = path.is_file();

    let mut streams = Vec::new();
    let mut out = BufWriter::new(io::stdout().lock());
    let mut refused = 0;
    while let Ok(first) = lines.recv() {
        // Whoever writes to a pipe may be waiting for this answer before sending the next line.
        let ready = iter::from_fn(|| match is_file {
            true => lines.recv().ok(),
            false => lines.try_recv().ok(),
        });
        let mut questions = Vec::new();
        let mut group = iter::once(first).chain(ready).take(round);
        let failure = group.try_for_each(|line| line.map(|line| questions.push(line)));
        let answers = repeat_until_verified(&*opened.backend, || {
            answer_side_by_side(&questions, batch, &opened, &mut streams)
        });
        for answer in answers?.into_iter().flatten() {
            if let Answer::Refusal { line, error } = &answer {
                note(format_args!("{name}, line {line}: {error}"));
                refused += 1;
            }
            serde_json::to_writer(&mut out, &answer)?;
            writeln!(out)?;
        }
        out.flush()?;
        failure?;
    }
    ensure!(refused == 0, "could not read {refused} of the lines");
    Ok(())
}

/// Gives each batch a thread and a stream, opening those that are lacking.
fn answer_side_by_side(
    questions: &[Question],
    batch: usize,
    opened: &OpenNetwork,
    streams: &mut Vec<Box<dyn Stream>>,
) -> Result<Vec<Vec<Answer>>> {
    while streams.len() < questions.len().div_ceil(batch) {
        streams.push(opened.backend.stream()?);
    }
    let network = &*opened.network;
    thread::scope(|scope| {
        let threads: Vec<_> = (questions.chunks(batch).zip(streams))
            .map(|(lines, stream)| scope.spawn(move || answer(lines, network, &mut **stream)))
            .collect();
        (threads.into_iter())
            .map(|thread| thread.join().expect("evaluation does not panic"))
            .collect()
    })
}

fn answer(
    questions: &[Question],
    network: &Network,
    stream: &mut dyn Stream,
) -> Result<Vec<Answer>> {
    let games = questions.iter().flatten().map(|(_, pgn)| &pgn.game);
    let batch = batch_of(network.format, games);
    let mut outputs = Outputs::default();
    stream.run(&batch, &mut outputs)?;

    let mut evaluated = 0..batch.len();
    let answers = questions.iter().map(|question| {
        let (line, game) = match question {
            Ok((line, pgn)) => (line, &pgn.game),
            Err(Fault { line, cause }) => {
                return Ok(Answer::Refusal {
                    line: *line,
                    error: cause.clone(),
                });
            }
        };
        let at = evaluated.next().expect("each game is in the batch");
        let moves = game
            .position()
            .legal_moves()
            .into_iter()
            .map(|m| m.to_uci(game.castling_mode()));
        let (Values { q, d, m }, logits) = outputs.of(&batch, at);
        ensure!(
            outputs.is_finite_at(&batch, at),
            "the network's output for line {line} is not finite"
        );
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        let weights = logits.iter().map(|logit| (logit - top).exp());
        let sum: f32 = weights.clone().sum();
        let mut policy: Vec<_> = moves.zip(weights.map(|weight| weight / sum)).collect();
        policy.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(Answer::Evaluation {
            q,
            d: network.has_wdl().then_some(d),
            m: network.moves_left.is_some().then_some(m),
            policy,
        })
    });
    answers.collect()
}
