//! `ouzel eval`: the network's own opinion of positions, as JSON lines.

use std::io::{self, BufWriter, Write};
use std::iter;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use shakmaty::Move;
use shakmaty::uci::UciMove;

use super::values::EncodingFlag;
use super::{announce, note};
use crate::chess::parse::Castling;
use crate::chess::pgn::{Fault, PgnGame};
use crate::chess::{Found, GamesFile};
use crate::devices::BackendConfig;
use crate::eval::direct::{self, BatchWorkers, RawOutput};
use crate::net::Network;
use crate::util::setting::Flags;

#[derive(clap::Args)]
pub struct Args {
    /// Positions, one on each line, or games in PGN [default: standard input]
    ///
    /// A line is a FEN, an EPD, `startpos [moves …]` or `fen FEN [moves …]`. Of a game, the last
    /// position is evaluated.
    file: Option<PathBuf>,
    #[command(flatten)]
    encoding: EncodingFlag,
    /// Read all positions as Chess960, and write castling as king takes rook
    #[arg(long)]
    chess960: bool,
    /// Largest batch, in positions [default: what suits the device]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    batch: Option<u16>,
    #[command(flatten)]
    config: Flags<BackendConfig>,
}

/// A game and the number of its line.
type InputLine = Result<(usize, PgnGame), Fault>;

#[derive(Serialize)]
#[serde(untagged)]
enum OutputLine {
    Evaluation {
        q: f32,
        d: Option<f32>,
        m: Option<f32>,
        #[serde(serialize_with = "as_object")]
        policy: Vec<(UciMove, f32)>,
    },
    /// Takes a bad line's place, so that the output stays in step with the input.
    Error { line: usize, error: String },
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
    let opened = args.config.0.open()?;
    announce(&opened);
    let castling = if args.chess960 {
        Castling::Chess960
    } else {
        Castling::Detect
    };
    let batch = args.batch.map_or(opened.backend.hints().batch, usize::from);
    let round = batch * opened.threads;
    let lines = input.read_ahead(args.encoding.encoding, round, move |found| match found {
        Found::Entry(entry) => entry.game(castling),
        Found::Skipped(line) => {
            note(line);
            None
        }
        Found::File(_) => None,
    });
    let is_file = path.is_file();

    let workers = BatchWorkers::new(opened.backend.clone(), opened.threads);
    let format = opened.network.format;
    let mut out = BufWriter::new(io::stdout().lock());
    let mut refused = 0;
    while let Ok(first) = lines.recv() {
        // Whoever writes to a pipe may be waiting for this answer before sending the next line.
        let ready = iter::from_fn(|| match is_file {
            true => lines.recv().ok(),
            false => lines.try_recv().ok(),
        });
        let mut inputs = Vec::new();
        let mut group = iter::once(first).chain(ready).take(round);
        let failure = group.try_for_each(|line| line.map(|line| inputs.push(line)));
        let games: Vec<_> = inputs.iter().flatten().map(|(_, pgn)| &pgn.game).collect();
        let outputs = workers.map(games.chunks(batch), |games, stream| {
            Ok(direct::run(games, format, stream)?)
        })?;
        for answer in answers(&inputs, outputs, &opened.network)? {
            if let OutputLine::Error { line, error } = &answer {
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

/// `outputs` has one for each input that could be read.
fn answers(
    inputs: &[InputLine],
    outputs: Vec<Option<RawOutput>>,
    network: &Network,
) -> Result<Vec<OutputLine>> {
    let mut outputs = outputs.into_iter();
    let answer = |input: &InputLine| match input {
        Ok((line, pgn)) => {
            let not_finite = || format!("the network's output for line {line} is not finite");
            let RawOutput { values, policy } = outputs.next().flatten().with_context(not_finite)?;
            let to_uci = |(m, prior): (Move, f32)| (m.to_uci(pgn.game.castling_mode()), prior);
            Ok(OutputLine::Evaluation {
                q: values.q,
                d: network.has_wdl().then_some(values.d),
                m: network.moves_left.is_some().then_some(values.m),
                policy: policy.into_iter().map(to_uci).collect(),
            })
        }
        Err(Fault { line, cause }) => Ok(OutputLine::Error {
            line: *line,
            error: cause.clone(),
        }),
    };
    inputs.iter().map(answer).collect()
}
