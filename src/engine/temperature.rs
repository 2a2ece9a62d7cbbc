//! A random choice among the good moves, on lc0's schedule and under its names.

use rand::Rng;
use shakmaty::Move;

use crate::search::Summary;
use crate::util::setting::{Setting, Settings};

#[derive(Clone, Copy, Debug)]
pub struct TemperatureOptions {
    temperature: f32,
    decay_moves: u32,
    delay_moves: u32,
    cutoff_move: u32,
    endgame_temperature: f32,
    /// In percentage points of the expected score.
    value_cutoff: f32,
    visit_offset: f32,
}

impl Default for TemperatureOptions {
    fn default() -> TemperatureOptions {
        TemperatureOptions {
            temperature: 0.0,
            decay_moves: 0,
            delay_moves: 0,
            cutoff_move: 0,
            endgame_temperature: 0.0,
            value_cutoff: 100.0,
            visit_offset: 0.0,
        }
    }
}

impl Settings for TemperatureOptions {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<TemperatureOptions>> {
        type S = Setting<TemperatureOptions>;
        vec![
            S::number("Temperature", "temperature", 0.0..=100.0, |v| &mut v.temperature)
                .help("Choose moves at random: 0 takes the best, and 1 goes by their visits"),
            S::number("TempDecayMoves", "tempdecay-moves", 0..=640, |v| &mut v.decay_moves)
                .help("Moves over which the temperature falls to 0; with 0 it stays"),
            S::number("TempValueCutoff", "temp-value-cutoff", 0.0..=100.0, |v| &mut v.value_cutoff)
                .help("A move chosen at random is at most this much worse than the best, in percentage points of the expected score"),
            S::number("TempDecayDelayMoves", "tempdecay-delay-moves", 0..=640, |v| &mut v.delay_moves)
                .hidden().help("Moves before the temperature starts to fall"),
            S::number("TempCutoffMove", "temp-cutoff-move", 0..=1000, |v| &mut v.cutoff_move)
                .hidden().help("The move from which `TempEndgame` holds; 0 is never"),
            S::number("TempEndgame", "temp-endgame", 0.0..=100.0, |v| &mut v.endgame_temperature)
                .hidden().help("The temperature at the end of its fall, and from `TempCutoffMove`"),
            S::number("TempVisitOffset", "temp-visit-offset", -1000.0..=1000.0, |v| &mut v.visit_offset)
                .hidden().help("Added to each move's visits before a random choice"),
        ]
    }
}

impl TemperatureOptions {
    pub fn temperature(&self, ply: u32) -> f32 {
        let moves = ply / 2;
        if self.cutoff_move > 0 && moves + 1 >= self.cutoff_move {
            return self.endgame_temperature;
        }
        if self.temperature == 0.0 || self.decay_moves == 0 {
            return self.temperature;
        }
        let fallen = moves.saturating_sub(self.delay_moves) as f32 / self.decay_moves as f32;
        (self.temperature * (1.0 - fallen)).max(self.endgame_temperature)
    }

    /// A move that is within the cutoff of the best, and that no proof rules out.
    pub fn draw(&self, summary: &Summary, temperature: f32, rng: &mut impl Rng) -> Move {
        let best = &summary.moves[0];
        if temperature == 0.0 {
            return best.mv;
        }
        let mut good = summary.clone();
        good.moves.truncate(summary.playable().len());
        let least = best.values.q - self.value_cutoff / 50.0;
        good.moves.retain(|line| line.values.q >= least);
        for line in good.moves.iter_mut().filter(|line| line.visits > 0) {
            line.visits = (line.visits as f64 + f64::from(self.visit_offset)) as u64;
        }
        if best.visits > 0 {
            good.moves.retain(|line| line.visits > 0);
        }
        good.sample(temperature, rng).unwrap_or(best).mv
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_temperature_falls_after_its_delay_to_its_floor() {
        let temperature = TemperatureOptions {
            temperature: 1.0,
            delay_moves: 2,
            decay_moves: 4,
            endgame_temperature: 0.25,
            ..TemperatureOptions::default()
        };
        let by_move = |temperature: TemperatureOptions| {
            [0, 5, 6, 9, 12, 400].map(|ply| temperature.temperature(ply))
        };
        assert_eq!(by_move(temperature), [1.0, 1.0, 0.75, 0.5, 0.25, 0.25]);
        let cut = TemperatureOptions {
            cutoff_move: 3,
            ..temperature
        };
        assert_eq!(by_move(cut), [1.0, 0.25, 0.25, 0.25, 0.25, 0.25]);
    }
}
