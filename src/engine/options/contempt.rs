//! Where the rating gap comes from, whom contempt favours, and how much of it the user sees.

use shakmaty::Color;

use crate::backend::Values;
use crate::search::{Contempt, Summary};
use crate::util::setting::{Kind, Setting, Settings};

/// The largest gap that is taken from a GUI, whose ratings may be wrong or from different pools.
const MAX_GUI_GAP: i32 = 250;
/// How often the built-in networks expect a level position to be drawn.
const NETWORK_DRAW_RATE: f32 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum ContemptMode {
    /// The engine's side in a game, and nobody in analysis.
    Play,
    Side(Option<Color>),
}

#[derive(Clone, Debug)]
pub struct ContemptOptions {
    contempt: Contempt,
    mode: ContemptMode,
    objectivity: f32,
    /// The engine's rating, or 0.
    own_elo: i32,
    rating_advantage: f32,
    /// Its title, rating, kind and name.
    opponent: String,
}

impl Default for ContemptOptions {
    fn default() -> ContemptOptions {
        ContemptOptions {
            contempt: Contempt::default(),
            mode: ContemptMode::Play,
            objectivity: 1.0,
            own_elo: 0,
            rating_advantage: 0.0,
            opponent: String::new(),
        }
    }
}

impl Settings for ContemptOptions {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<ContemptOptions>> {
        type S = Setting<ContemptOptions>;
        const MODES: &[(&str, ContemptMode)] = &[
            ("play", ContemptMode::Play),
            ("white_side_analysis", ContemptMode::Side(Some(Color::White))),
            ("black_side_analysis", ContemptMode::Side(Some(Color::Black))),
            ("disable", ContemptMode::Side(None)),
        ];
        let set_opponent = |c: &mut Self, text: &str| {
            c.opponent = text.into();
            Ok(())
        };
        Self::nested(|c| &mut c.contempt).chain([
            S::choice("ContemptMode", "contempt-mode", MODES, |c| &mut c.mode)
                .help("Whom `Contempt` and `OddsPlay` favour; play is the engine, but nobody under `go infinite` or with a `TreeFile`"),
            S::number("WDLCalibrationElo", "wdl-calibration-elo", 0..=10_000, |c| &mut c.own_elo)
                .help("The engine's own rating; lets the GUI's ratings set the contempt, and scales the chance of a draw that is shown; 0 is unknown"),
            S::number("WDLEvalObjectivity", "wdl-eval-objectivity", 0.0..=1.0, |c| &mut c.objectivity).hidden()
                .help("How far `Contempt` and `OddsPlay` are taken out of the scores shown"),
            S::number("UCI_RatingAdv", "", -10_000.0..=10_000.0, |c| &mut c.rating_advantage)
                .help("The engine's lead in Elo, from the GUI; used if `WDLCalibrationElo` is set and `Contempt` is 0"),
            S::new("UCI_Opponent", "", Kind::Text("DESCRIPTION"), |c| c.opponent.clone(), set_opponent)
                .help("From the GUI; its rating and `WDLCalibrationElo` give the lead if no other option does"),
        ]).collect()
    }
}

impl ContemptOptions {
    /// For a search in which the engine plays `own_side`, or for analysis.
    pub(super) fn resolve(&self, own_side: Option<Color>, uses_ratings: bool) -> Contempt {
        let mut contempt = self.contempt;
        // GUIs send ratings unasked, so they count only for a user who has given the engine's own.
        let is_wanted = uses_ratings && self.own_elo > 0 && self.mode == ContemptMode::Play;
        if contempt.elo == 0 && is_wanted {
            contempt.elo = self.gui_gap().clamp(0, MAX_GUI_GAP);
        }
        contempt.for_side(match self.mode {
            ContemptMode::Play => own_side,
            ContemptMode::Side(side) => side,
        })
    }

    fn gui_gap(&self) -> i32 {
        if self.rating_advantage != 0.0 {
            return self.rating_advantage.round() as i32;
        }
        let word = self.opponent.split_whitespace().nth(1);
        let rating = word.and_then(|word| word.parse::<u16>().ok());
        let known = rating.filter(|&rating| rating > 0);
        known.map_or(0, |rating| self.own_elo - i32::from(rating))
    }

    /// Turns the values of a search with `contempt`, and with `turn` to move, into those to show.
    pub fn present(&self, summary: &mut Summary, contempt: Contempt, turn: Color) {
        let show = |values| self.calibrated(contempt.shown(values, turn, self.objectivity));
        let is_proven = summary.moves.first().is_some_and(|it| it.proven.is_some());
        for line in summary.moves.iter_mut().filter(|it| it.proven.is_none()) {
            line.values = show(line.values);
        }
        if !is_proven {
            summary.values = show(summary.values);
        }
    }

    /// With the draws of players of the engine's rating, and the same expected score.
    fn calibrated(&self, values: Values) -> Values {
        let most_draws = 1.0 - values.q.abs();
        if self.own_elo == 0 || most_draws <= 0.0 {
            return values;
        }
        let power = draw_rate(self.own_elo as f32).ln() / NETWORK_DRAW_RATE.ln();
        let share = (values.d / most_draws).clamp(0.0, 1.0);
        Values {
            d: most_draws * share.powf(power),
            ..values
        }
    }
}

/// How often equal players of this rating draw a level position, by the model of lc0's pull
/// request 1791.
fn draw_rate(elo: f32) -> f32 {
    let game_pair_elo = elo + 125.0 * ((2737.0 - elo) / 250.0).exp().ln_1p();
    let draw_margin = 1.0 / 15.0 + (game_pair_elo / 425.0 - 6.75).exp();
    (draw_margin / 2.0).tanh().min(0.99)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Options;

    const BLACK: Option<Color> = Some(Color::Black);

    fn options(settings: &[(&str, &str)]) -> Options {
        let mut options = Options::default();
        for (name, value) in settings {
            options.set(name, value).unwrap();
        }
        options
    }

    #[test]
    fn a_gui_can_only_ask_for_a_moderate_lead_in_a_game_at_full_strength() {
        let own = ("WDLCalibrationElo", "2700");
        let opponent = ("UCI_Opponent", "GM 2500 human Some One");
        let lead = ("UCI_RatingAdv", "120.4");
        let cases: &[(&[_], i32)] = &[
            (&[opponent, lead], 0),
            (&[own, opponent], 200),
            (&[own, ("UCI_Opponent", "none none computer 1800")], 0),
            (&[own, opponent, lead], 120),
            (&[lead, ("Contempt", "-600")], -600),
            (&[own, ("UCI_RatingAdv", "1500")], 250),
            (&[own, ("UCI_RatingAdv", "-300")], 0),
            (&[own, lead, ("UCI_LimitStrength", "true")], 0),
            (&[own, lead, ("ContemptMode", "black_side_analysis")], 0),
            (&[own, lead, ("TreeFile", "analysis.tree")], 0),
        ];
        for &(settings, elo) in cases {
            let params = options(settings).params_for(BLACK);
            assert_eq!(params.contempt.elo, elo, "{settings:?}");
            assert_eq!(params == Options::default().search_params(), elo == 0);
        }
    }

    #[test]
    fn the_mode_chooses_the_side() {
        let contempt = |mode, own_side| {
            let options = options(&[("Contempt", "100"), ("ContemptMode", mode)]);
            options.params_for(own_side).contempt
        };
        let for_black = contempt("play", BLACK);
        assert_ne!(for_black, contempt("play", Some(Color::White)));
        assert_eq!(for_black, contempt("black_side_analysis", None));
        assert_eq!(contempt("play", None), Contempt::default());
        assert_eq!(contempt("disable", BLACK), Contempt::default());
    }

    #[test]
    fn weaker_players_are_shown_fewer_draws_and_the_same_score() {
        let (q, d, m) = (0.2, 0.35, 0.0);
        let shown = |own_elo| {
            let options = ContemptOptions {
                own_elo,
                ..ContemptOptions::default()
            };
            options.calibrated(Values { q, d, m })
        };
        let all = [1, 1500, 2600, 3400, 10_000].map(shown);
        assert!(all.iter().all(|it| it.q == q && (0.0..0.8).contains(&it.d)));
        assert!(all.is_sorted_by_key(|it| it.d) && all[1].d < 0.2 && all[3].d > 0.7);
        assert_eq!(shown(0).d, d);
    }
}
