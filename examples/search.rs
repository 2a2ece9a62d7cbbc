//! Searches a position for a second, and prints its three best lines.
//!
//! `cargo run --release --example search -- "startpos moves e2e4 c7c5"`

use std::time::Duration;

use ouzel::{Analyser, Limit};

fn main() -> Result<(), ouzel::Error> {
    let position = std::env::args().nth(1).unwrap_or("startpos".into());
    let mut analyser = Analyser::new(&[("MultiPV", "3")])?;
    for line in analyser.search(&position, Limit::Time(Duration::from_secs(1)))? {
        let score = match line.mate {
            Some(moves) => format!("mate {moves}"),
            None => format!("{:+} cp", line.score.centipawns),
        };
        println!("{score}, {} visits: {}", line.visits, line.moves.join(" "));
    }
    Ok(())
}
