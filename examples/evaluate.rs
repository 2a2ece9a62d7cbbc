//! Prints the network's view of a position.
//!
//! `cargo run --release --example evaluate -- "startpos moves e2e4"`

fn main() -> Result<(), ouzel::Error> {
    let position = std::env::args().nth(1).unwrap_or("startpos".into());
    let evaluation = ouzel::Analyser::new(&[])?.evaluate(&position)?;
    let score = evaluation.score;
    println!(
        "win {}, draw {}, loss {}",
        score.win, score.draw, score.loss
    );
    for (name, probability) in evaluation.policy.iter().take(5) {
        println!("{name} {:5.1}%", 100.0 * probability);
    }
    Ok(())
}
