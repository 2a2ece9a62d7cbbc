//! Whom the engine plays against, and which side its contempt favours.

use shakmaty::Color;

use crate::search::Contempt;
use crate::util::setting::{Kind, Setting, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
enum ContemptMode {
    /// The engine's side in a game, and none in analysis.
    Play,
    Side(Option<Color>),
}

#[derive(Clone, Debug)]
pub struct ContemptOptions {
    contempt: Contempt,
    mode: ContemptMode,
    pub objectivity: f32,
    rating_advantage: i32,
    /// Its title, rating, kind and name.
    opponent: String,
}

impl Default for ContemptOptions {
    fn default() -> ContemptOptions {
        ContemptOptions {
            contempt: Contempt::default(),
            mode: ContemptMode::Play,
            objectivity: 1.0,
            rating_advantage: 0,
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
        let own = Contempt::settings().into_iter().map(|it| it.within(|c: &mut Self| &mut c.contempt));
        own.chain([
            S::choice("ContemptMode", "contempt-mode", MODES, |c| &mut c.mode)
                .help("Whom contempt favours; play is the engine in a game, and nobody under `go infinite`"),
            S::number("WDLEvalObjectivity", "wdl-eval-objectivity", 0.0..=1.0, |c| &mut c.objectivity).hidden()
                .help("How far contempt is taken out of the scores shown"),
            S::number("UCI_RatingAdv", "", -10_000..=10_000, |c| &mut c.rating_advantage)
                .help("The engine's lead in rating, from the GUI; it stands in for a `Contempt` of 0"),
            S::new("UCI_Opponent", "", Kind::Text("TEXT"), |c| c.opponent.clone(), set_opponent)
                .help("From the GUI; with `WDLCalibrationElo`, its rating stands in for a `Contempt` of 0"),
        ]).collect()
    }
}

impl ContemptOptions {
    /// For a search in which the engine plays `own_side`, or for analysis.
    pub fn resolve(&self, own_side: Option<Color>) -> Contempt {
        let mut contempt = self.contempt;
        let theirs = self
            .opponent
            .split_whitespace()
            .nth(1)
            .and_then(|word| word.parse::<u16>().ok());
        let known = theirs.filter(|&theirs| theirs > 0 && contempt.own_elo > 0);
        let by_ratings = known.map_or(0, |theirs| contempt.own_elo as i32 - i32::from(theirs));
        let gaps = [contempt.elo, self.rating_advantage, by_ratings];
        contempt.elo = gaps.into_iter().find(|&gap| gap != 0).unwrap_or(0);
        contempt.for_side(match self.mode {
            ContemptMode::Play => own_side,
            ContemptMode::Side(side) => side,
        })
    }
}
