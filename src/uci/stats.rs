//! lc0's statistics for each move, as Nibbler reads them.

use bytemuck::Zeroable;
use shakmaty::{CastlingMode, Position};

use crate::backend::Values;
use crate::chess::Game;
use crate::encode::{Encoder, HistoryFill, InputFormat, Planes};
use crate::search::Summary;

/// A line for each move, worst first, and one for the root that ends the group.
pub fn lines(game: &Game, summary: &Summary, castling: CastlingMode) -> Vec<String> {
    let moves: Vec<_> = summary.moves.iter().map(|line| line.mv).collect();
    let encoder = Encoder {
        format: InputFormat::Classical,
        fill: HistoryFill::No,
    };
    let mut indices = Vec::new();
    encoder.encode(game, &moves, &mut Planes::zeroed(), &mut indices);

    let lines = summary.moves.iter().zip(indices).rev();
    let lines = lines.map(|(line, index)| {
        let name = line.mv.to_uci(castling).to_string();
        let (q, u) = (line.utility, line.exploration);
        format!(
            "{name:<5} ({index:<4}) {} {} (Q: {q:8.5}) (U: {u:6.5}) (S: {:8.5}) {} {}",
            visits_and_prior(line.visits, line.in_flight, line.prior),
            means((line.visits > 0).then_some(line.values)),
            q + u,
            own_value(line.network_values.map(|after| -after.q)),
            line.proven.map_or("", |_| "(T) "),
        )
    });
    let visited = summary.moves.iter().filter(|line| line.visits > 0);
    let prior = visited.fold(0.0, |sum, line| sum + line.prior);
    let in_flight = summary.moves.iter().map(|line| line.in_flight).sum();
    let root = format!(
        "node  ({:4}) {} {} (Q: {:8.5}) {} ",
        game.position().legal_moves().len(),
        visits_and_prior(summary.visits, in_flight, prior),
        means(Some(summary.values)),
        summary.values.q,
        own_value(Some(summary.network_values.q)),
    );
    let lines = lines.chain([root]);
    lines.map(|line| format!("info string {line}")).collect()
}

fn visits_and_prior(visits: u64, in_flight: u32, prior: f32) -> String {
    let percent = 100.0 * prior.min(1.0);
    let digits = if percent < 99.995 { 2 } else { 1 };
    format!("N: {visits:7} (+{in_flight:2}) (P: {percent:5.digits$}%)")
}

fn means(values: Option<Values>) -> String {
    match values {
        Some(Values { q, d, m }) => format!("(WL: {q:8.5}) (D: {d:5.3}) (M: {m:4.1})"),
        None => "(WL:  -.-----) (D: -.---) (M:  -.-)".into(),
    }
}

fn own_value(q: Option<f32>) -> String {
    q.map_or("(V:  -.----)".into(), |q| format!("(V: {q:7.4})"))
}
