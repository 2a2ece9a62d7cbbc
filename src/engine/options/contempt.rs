//! Where the rating gap comes from, whom contempt favours, and how much of it the user sees.

use shakmaty::{Chess, Color, Position};

use crate::backend::Values;
use crate::search::{Contempt, Summary};
use crate::util::setting::{Kind, Number, Setting, Settings};

/// The largest gap that is taken from a GUI, whose ratings may be wrong or from different pools.
const MAX_GUI_GAP: f32 = 250.0;
const MAX_GAP: f32 = 10_000.0;
/// The slope of [`game_pair_elo`] at a rating that draws as often as the built-in networks expect.
const USUAL_GAME_PAIR_SLOPE: f32 = 0.69;

#[derive(Clone, Copy, Debug, PartialEq)]
enum ContemptMode {
    /// The engine's side in a game, and nobody in analysis.
    Play,
    Side(Option<Color>),
}

#[derive(Clone, Debug)]
pub struct ContemptOptions {
    /// Without its gap and its side.
    contempt: Contempt,
    /// As [`read_gaps`] takes them.
    gaps: String,
    max_gap: f32,
    mode: ContemptMode,
    objectivity: f32,
    /// The engine's rating, or 0.
    own_elo: i32,
    /// For level positions: the draw rate to show, or 0, and the one that the network predicts.
    draw_rate_target: f32,
    draw_rate_reference: f32,
    rating_advantage: f32,
    /// Its title, rating, kind and name.
    opponent: String,
}

impl Default for ContemptOptions {
    fn default() -> ContemptOptions {
        ContemptOptions {
            contempt: Contempt::default(),
            gaps: String::new(),
            max_gap: 420.0,
            mode: ContemptMode::Play,
            objectivity: 1.0,
            own_elo: 0,
            draw_rate_target: 0.0,
            draw_rate_reference: Contempt::NETWORK_DRAW_RATE,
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
        let set_gaps = |c: &mut Self, text: &str| {
            read_gaps(text)?;
            c.gaps = text.into();
            Ok(())
        };
        let gaps = S::new("Contempt", "contempt", Kind::Text("LIST"), |c| c.gaps.clone(), set_gaps)
            .help("The engine's lead in Elo, such as 200, or by opponent, such as 100,Maia=300; above 0 it plays for a win, and below 0 for a draw");
        let others = Self::nested(|c| &mut c.contempt).filter(|it| it.about.flag != "contempt");
        [gaps].into_iter().chain(others).chain([
            S::number("ContemptMaxValue", "contempt-max-value", 0.0..=MAX_GAP, |c| &mut c.max_gap).hidden()
                .help("The largest lead or deficit in Elo that counts"),
            S::choice("ContemptMode", "contempt-mode", MODES, |c| &mut c.mode)
                .help("Whom `Contempt` and `OddsPlay` favour; play is the engine, but nobody under `go infinite` or with a `TreeFile`"),
            S::number("WDLCalibrationElo", "wdl-calibration-elo", 0..=10_000, |c| &mut c.own_elo)
                .help("The engine's own rating, to which `Contempt` and the chance of a draw that is shown are scaled; 0 is unknown"),
            S::number("WDLDrawRateTarget", "wdl-draw-rate-target", 0.0..=0.999, |c| &mut c.draw_rate_target).hidden()
                .help("The chance of a draw to show in level positions, unless `WDLCalibrationElo` is set; 0 shows the network's"),
            S::number("WDLDrawRateReference", "wdl-draw-rate-reference", 0.001..=0.999, |c| &mut c.draw_rate_reference).hidden()
                .help("The chance of a draw that the network gives level positions, from which the one shown is scaled"),
            S::number("WDLEvalObjectivity", "wdl-eval-objectivity", 0.0..=1.0, |c| &mut c.objectivity).hidden()
                .help("How far `Contempt` and `OddsPlay` are taken out of the scores shown"),
            S::number("UCI_RatingAdv", "", -10_000.0..=10_000.0, |c| &mut c.rating_advantage)
                .help("The engine's lead in Elo, from the GUI; from 0 to 250 of it is used if `Contempt` gives none"),
            S::new("UCI_Opponent", "", Kind::Text("DESCRIPTION"), |c| c.opponent.clone(), set_opponent)
                .help("From the GUI; its rating and `WDLCalibrationElo` give the lead if no other option does"),
        ]).collect()
    }
}

impl ContemptOptions {
    /// For a search in which the engine plays `own_side`, or for analysis.
    pub(super) fn resolve(&self, own_side: Option<Color>, uses_ratings: bool) -> Contempt {
        let from_gui = match uses_ratings && self.mode == ContemptMode::Play {
            true => self.gui_gap().clamp(0.0, MAX_GUI_GAP),
            false => 0.0,
        };
        let gap = self.listed_gap().unwrap_or(from_gui);
        let gap = gap.clamp(-self.max_gap, self.max_gap);
        let mut contempt = self.contempt;
        contempt.elo = self.calibrated_gap(gap).round() as i32;
        contempt.for_side(match self.mode {
            ContemptMode::Play => own_side,
            ContemptMode::Side(side) => side,
        })
    }

    /// That of the first name that is part of `UCI_Opponent`, or else the last without a name.
    fn listed_gap(&self) -> Option<f32> {
        let gaps = read_gaps(&self.gaps).expect("the list was checked");
        let opponent = self.opponent.to_lowercase();
        let fits = |name: &str| !name.is_empty() && opponent.contains(&name.to_lowercase());
        let named = gaps.iter().find(|(name, _)| fits(name));
        let entry = named.or(gaps.iter().rfind(|(name, _)| name.is_empty()));
        entry.map(|&(_, gap)| gap)
    }

    fn gui_gap(&self) -> f32 {
        if self.rating_advantage != 0.0 || self.own_elo == 0 {
            return self.rating_advantage;
        }
        let word = self.opponent.split_whitespace().nth(1);
        let rating = word.and_then(|word| word.parse::<u16>().ok());
        let known = rating.filter(|&rating| rating > 0);
        known.map_or(0.0, |rating| (self.own_elo - i32::from(rating)) as f32)
    }

    /// Where more games are drawn, the same gap in Elo stands for a larger difference in skill.
    fn calibrated_gap(&self, gap: f32) -> f32 {
        if self.own_elo == 0 {
            return gap;
        }
        let own = self.own_elo as f32;
        let calibrated = (game_pair_elo(own) - game_pair_elo(own - gap)) / USUAL_GAME_PAIR_SLOPE;
        calibrated.clamp(-MAX_GAP, MAX_GAP)
    }

    /// Turns the values from a search of `position` with `contempt` into those to show. The
    /// network's values become its own again, whatever the options.
    pub fn present(&self, summary: &mut Summary, contempt: Contempt, position: &Chess) {
        let show = |values| self.calibrated(contempt.shown(values, position, self.objectivity));
        for line in summary.moves.iter_mut().filter(|it| it.proven.is_none()) {
            line.values = show(line.values);
        }
        summary.values = show(summary.values);

        if summary.visits > 0 {
            summary.network_values = contempt.shown(summary.network_values, position, 1.0);
        }
        for line in &mut summary.moves {
            if let Some(values) = &mut line.network_values {
                let mut after = position.clone();
                after.play_unchecked(line.mv);
                *values = contempt.shown(*values, &after, 1.0);
            }
        }
    }

    /// With the draws of players of the engine's rating, and the same expected score.
    fn calibrated(&self, values: Values) -> Values {
        let target = match self.own_elo {
            0 => self.draw_rate_target,
            elo => draw_rate(elo as f32),
        };
        let most_draws = 1.0 - values.q.abs();
        if target == 0.0 || most_draws <= 0.0 {
            return values;
        }
        let power = target.ln() / self.draw_rate_reference.ln();
        let share = (values.d / most_draws).clamp(0.0, 1.0);
        Values {
            d: most_draws * share.powf(power),
            ..values
        }
    }
}

/// The names and the gaps in a list such as `100,Maia=300`. A gap for any opponent has an empty name.
fn read_gaps(list: &str) -> Result<Vec<(&str, f32)>, String> {
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    let gaps = entries.map(|entry| {
        let (name, gap) = entry.split_once('=').unwrap_or(("", entry));
        let gap = f32::read(gap.trim(), &(-MAX_GAP..=MAX_GAP))
            .map_err(|number| format!("{number}, or a list such as 100,Maia=300"))?;
        Ok((name.trim(), gap))
    });
    gaps.collect()
}

/// The rating by the ratio of won to lost pairs of games, which draws do not compress. This and
/// [`draw_rate`] are the model of lc0's pull request 1791.
fn game_pair_elo(elo: f32) -> f32 {
    elo + 125.0 * ((2737.0 - elo) / 250.0).exp().ln_1p()
}

/// How often equal players of this rating draw a level position.
fn draw_rate(elo: f32) -> f32 {
    let draw_margin = 1.0 / 15.0 + (game_pair_elo(elo) / 425.0 - 6.75).exp();
    (draw_margin / 2.0).tanh().min(0.99)
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering;

    use super::*;
    use crate::engine::Options;
    use crate::search::Searcher;

    const BLACK: Option<Color> = Some(Color::Black);

    fn options(settings: &[(&str, &str)]) -> Options {
        let mut options = Options::default();
        for (name, value) in settings {
            options.set(name, value).unwrap();
        }
        options
    }

    fn assert_gaps(cases: &[(&[(&str, &str)], i32)]) {
        for &(settings, elo) in cases {
            for side in Color::ALL {
                let params = options(settings).params_for(Some(side));
                assert_eq!(params.contempt.elo, elo, "{settings:?}");
                assert_eq!(params == Options::default().search_params(), elo == 0);
            }
        }
    }

    #[test]
    fn a_gui_can_only_ask_for_a_moderate_lead_in_a_game_at_full_strength() {
        let own = ("WDLCalibrationElo", "2700");
        let opponent = ("UCI_Opponent", "GM 2500 human Some One");
        let lead = ("UCI_RatingAdv", "120.4");
        assert_gaps(&[
            (&[opponent], 0),
            (&[opponent, lead], 120),
            (&[own, opponent], 198),
            (&[own, ("UCI_Opponent", "none none computer 1800")], 0),
            (&[own, opponent, lead], 123),
            (&[("UCI_RatingAdv", "1500")], 250),
            (&[("UCI_RatingAdv", "-300")], 0),
            (&[lead, ("Contempt", "0")], 0),
            (&[lead, ("UCI_LimitStrength", "true")], 0),
            (&[lead, ("ContemptMode", "black_side_analysis")], 0),
            (&[lead, ("TreeFile", "analysis.tree")], 0),
        ]);
    }

    #[test]
    fn the_gap_is_listed_by_opponent_then_capped_and_calibrated() {
        let list = ("Contempt", "Maia=300, 50.2, stockfish=-100,");
        let maia = ("UCI_Opponent", "none 1900 computer maia9");
        let gap = ("Contempt", "200");
        assert_gaps(&[
            (&[list], 50),
            (&[list, maia], 300),
            (
                &[list, ("UCI_Opponent", "none none computer Stockfish")],
                -100,
            ),
            (&[("Contempt", "Maia=300"), ("UCI_RatingAdv", "80")], 80),
            (&[("Contempt", "-600")], -420),
            (&[list, maia, ("ContemptMaxValue", "150")], 150),
            (&[gap, ("WDLContemptAttenuation", "0")], 0),
            (&[gap, ("WDLCalibrationElo", "1500")], 146),
            (&[gap, ("WDLCalibrationElo", "3500")], 280),
        ]);
        for bad in ["much", "Maia=", "a=b=1", "NaN", "10001"] {
            assert!(Options::default().set("Contempt", bad).is_err(), "{bad}");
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
    fn contempt_is_taken_out_of_the_root_unless_its_values_are_exact() {
        let options = options(&[("Contempt", "400")]);
        let contempt = options.params_for(Some(Color::White)).contempt;
        let position = Chess::default();
        let shown = |q, d| {
            let mut summary = Searcher::new(1 << 18).unwrap().result(0);
            summary.moves[0].prove(Some(Ordering::Equal));
            summary.values = Values { q, d, m: 0.0 };
            options.contempt.present(&mut summary, contempt, &position);
            assert_eq!(summary.moves[0].values.d, 1.0);
            (summary.values.q, summary.values.d)
        };
        assert!(shown(0.3, 0.3).0 < 0.1);
        for (q, d) in [(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0)] {
            assert_eq!(shown(q, d), (q, d));
        }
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

        let rates = [
            ("WDLDrawRateReference", "0.6"),
            ("WDLDrawRateTarget", "0.2"),
        ];
        let level = Values { q: 0.0, d: 0.6, m };
        assert!((options(&rates).contempt.calibrated(level).d - 0.2).abs() < 1e-5);
    }
}
