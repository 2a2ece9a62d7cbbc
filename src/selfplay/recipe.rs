//! The flags that decide how self-play games are played.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{FastMoves, Openings, Resignation, RootPolicy, SelfPlayConfig, read_book};
use crate::schedule::MAX_VISITS;
use crate::search::{
    GumbelParams, Noise, SearchParams, Temperature, ValueTransform, open_tablebases,
};
use crate::util::setting::{Setting, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
enum RootKind {
    Puct,
    Gumbel,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    visits: u32,
    root: RootKind,
    noise: Noise,
    temperature: f32,
    final_temperature: Option<f32>,
    temperature_plies: u32,
    gumbel: GumbelParams,
    fast: FastMoves,
    random_share: f32,
    resignation: Resignation,
    openings: Option<PathBuf>,
    random_plies: u32,
    chess960: bool,
    max_plies: u32,
    tablebases: Option<PathBuf>,
    search: SearchParams,
}

impl Default for Recipe {
    fn default() -> Recipe {
        let defaults = SelfPlayConfig::default();
        Recipe {
            visits: defaults.visits,
            root: RootKind::Puct,
            noise: Noise::default(),
            temperature: 1.0,
            final_temperature: None,
            temperature_plies: 60,
            gumbel: GumbelParams::default(),
            fast: FastMoves {
                share: 0.0,
                visits: 100,
            },
            random_share: 0.0,
            resignation: Resignation {
                win_rate: 0.0,
                earliest_ply: 20,
                playthrough: 0.1,
            },
            openings: None,
            random_plies: 0,
            chess960: false,
            max_plies: defaults.max_plies,
            tablebases: None,
            search: defaults.search,
        }
    }
}

impl Settings for Recipe {
    fn settings() -> Vec<Setting<Recipe>> {
        const ROOTS: &[(&str, RootKind)] =
            &[("puct", RootKind::Puct), ("gumbel", RootKind::Gumbel)];
        const TRANSFORMS: &[(&str, ValueTransform)] = &[
            ("linear", ValueTransform::Linear),
            ("heavy-tailed", ValueTransform::HeavyTailed),
        ];
        let whole = |flag, range, field| Setting::<Recipe>::number::<u32>("", flag, range, field);
        let real = |flag, range, field| Setting::<Recipe>::number::<f32>("", flag, range, field);
        let mut settings = vec![
            whole("visits", 1..=MAX_VISITS, |r| &mut r.visits)
                .short('v')
                .help("Visits for each move, the root's own evaluation included"),
            Setting::choice("", "root", ROOTS, |r: &mut Self| &mut r.root)
                .help("Search at the root; gumbel needs as few as 16 visits"),
            real("noise-epsilon", 0.0..=1.0, |r| &mut r.noise.weight)
                .help("With puct, the share of Dirichlet noise in the root's priors"),
            real("noise-alpha", 0.001..=1000.0, |r| &mut r.noise.alpha)
                .help("With puct, the Dirichlet alpha; a larger one spreads the noise more evenly"),
            real("temperature", 0.0..=100.0, |r| &mut r.temperature)
                .help("With puct, how random the move is: 0 plays the best, 1 follows the visits"),
            Setting::optional("", "final-temperature", 0.0..=100.0, |r: &mut Self| {
                &mut r.final_temperature
            })
            .help("With puct, the temperature that is reached at --temperature-plies"),
            whole("temperature-plies", 0..=10_000, |r| {
                &mut r.temperature_plies
            })
            .help("The ply at which --final-temperature is reached"),
            Setting::number("", "candidates", 2..=218, |r: &mut Self| &mut r.gumbel.candidates)
                .help("With gumbel, the moves sampled at the root"),
            Setting::optional("", "gumbel-scale", 0.0..=1000.0, |r: &mut Self| &mut r.gumbel.scale)
                .help("With gumbel, the factor from values to logits [default: about 6, divided by the values' range]"),
            Setting::choice("", "gumbel-transform", TRANSFORMS, |r: &mut Self| &mut r.gumbel.transform)
                .help("With gumbel, how a move's loss of value becomes logits; heavy-tailed spares sacrifices, and is sharper in decided positions"),
            real("gumbel-noise", 0.0..=1.0, |r| &mut r.gumbel.noise)
                .help("With gumbel, the scale of the noise in choosing the moves to search; the move played has all of it"),
            Setting::switch("", "keep-unvisited", |r: &mut Self| &mut r.gumbel.keep_unvisited)
                .help("With gumbel, unvisited moves keep the network's probability in the policy target"),
            real("fast-share", 0.0..=0.99, |r| &mut r.fast.share)
                .help("Share of moves that get only --fast-visits and no training target"),
            whole("fast-visits", 1..=MAX_VISITS, |r| &mut r.fast.visits)
                .help("Visits for a fast move"),
            real("random-share", 0.0..=1.0, |r| &mut r.random_share)
                .help("Share of the leading side's moves that are random, so that tactics come up"),
            real("resign-below", 0.0..=0.5, |r| &mut r.resignation.win_rate)
                .help("Resign when the best move's expected score is below this; 0 never does"),
            whole("resign-earliest-ply", 0..=10_000, |r| {
                &mut r.resignation.earliest_ply
            })
            .help("Plies before which nobody resigns"),
            real("played-out-share", 0.0..=1.0, |r| {
                &mut r.resignation.playthrough
            })
            .help("Share of games played to the end, to count the false resignations"),
            Setting::path("", "openings", |r: &mut Self| &mut r.openings)
                .help("EPD or PGN file to draw each game's opening from"),
            whole("random-plies", 0..=1000, |r| &mut r.random_plies)
                .help("Random moves to play before the first search"),
            Setting::switch("", "chess960", |r: &mut Self| &mut r.chess960)
                .help("Start from random Chess960 positions"),
            whole("max-plies", 1..=10_000, |r| &mut r.max_plies)
                .help("Searched plies after which a game is drawn"),
            Setting::paths("", "syzygypath", |r: &mut Self| &mut r.tablebases)
                .help("Folders of Syzygy tablebases; a game that reaches them ends with their result"),
        ];
        settings.extend(Self::nested(|r| &mut r.search));
        settings
    }
}

impl Recipe {
    /// The flags that have a bearing on the games. Every file repeats them, so the rest is left out.
    pub fn in_effect(&self) -> BTreeMap<String, String> {
        let is_puct = self.root == RootKind::Puct;
        let mut flags = self.describe();
        flags.retain(|flag, _| match flag.as_str() {
            "noise-epsilon" | "noise-alpha" | "temperature" => is_puct,
            "final-temperature" | "temperature-plies" => {
                is_puct && self.final_temperature.is_some()
            }
            "candidates" | "gumbel-scale" => !is_puct,
            "gumbel-transform" => !is_puct && self.gumbel.transform != ValueTransform::Linear,
            "gumbel-noise" => !is_puct && self.gumbel.noise < 1.0,
            "keep-unvisited" => !is_puct && self.gumbel.keep_unvisited,
            "fast-share" | "fast-visits" => self.fast.share > 0.0,
            "resign-below" | "resign-earliest-ply" | "played-out-share" => {
                self.resignation.win_rate > 0.0
            }
            "random-share" => self.random_share > 0.0,
            "random-plies" => self.random_plies > 0,
            "chess960" => self.chess960,
            "cpuct-move-variance" => self.search.cpuct_move_variance > 0.0,
            "cpuct-fail-low" => self.search.cpuct_fail_low > 0.0,
            "cpuct-surprise" => self.search.cpuct_surprise > 0.0,
            "fpu-fail-high" => self.search.fpu_fail_high > 0.0,
            "history-weight" => self.search.history_weight > 0.0,
            "backup-precision" => self.search.backup_precision > 0.0,
            "choice-prior" => self.search.choice_prior > 0.0,
            _ => true,
        });
        flags
    }

    /// Checks that the flags agree, and reads the book. `note` hears of what is skipped there.
    pub fn to_config(&self, note: impl FnMut(String)) -> Result<SelfPlayConfig> {
        let fast_moves = (self.fast.share > 0.0).then_some(self.fast);
        if fast_moves.is_some() && self.fast.visits >= self.visits {
            bail!(
                "--fast-visits ({}) must be fewer than --visits ({})",
                self.fast.visits,
                self.visits
            );
        }
        if self.chess960 && self.openings.is_some() {
            bail!(
                "--chess960 draws its own start positions; leave it out to use --openings, which may hold Chess960 ones"
            );
        }
        let root = match self.root {
            RootKind::Gumbel => RootPolicy::Gumbel(self.gumbel),
            RootKind::Puct => RootPolicy::Puct {
                noise: (self.noise.weight > 0.0).then_some(self.noise),
                temperature: self.final_temperature.map_or(
                    Temperature::Constant(self.temperature),
                    |end| Temperature::Linear {
                        start: self.temperature,
                        end,
                        plies: self.temperature_plies,
                    },
                ),
            },
        };
        Ok(SelfPlayConfig {
            visits: self.visits,
            fast_moves,
            search: self.search,
            root,
            random_share: self.random_share,
            resignation: (self.resignation.win_rate > 0.0).then_some(self.resignation),
            openings: Openings {
                book: read_book(self.openings.as_deref(), note)?,
                chess960: self.chess960,
                random_plies: self.random_plies,
            },
            max_plies: self.max_plies,
            tablebases: open_tablebases(self.tablebases.as_deref())?,
            ..SelfPlayConfig::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shards must agree on these flags, and may have been begun by an earlier release.
    #[test]
    fn a_search_parameter_newer_than_the_shard_format_counts_only_once_it_is_used() {
        let of_version_1 = "backup-sharpness batch-growth cache-history-length choice-margin \
            choice-share cpuct cpuct-base cpuct-factor cpuct-variance draw-score fpu-value leaf-mate \
            move-correction moves-left-max-effect moves-left-slope moves-left-threshold \
            own-value-weight pawn-correction policy-temperature root-exploration transpositions \
            two-fold-draws virtual-loss";
        let mut recipe = Recipe::default();
        let mut flags = recipe.search.describe();
        flags.retain(|flag, _| recipe.in_effect().contains_key(flag));
        assert!(flags.keys().eq(of_version_1.split(' ')), "{flags:?}");
        recipe.search.history_weight = 2.0;
        assert_eq!(recipe.in_effect()["history-weight"], "2");
    }
}
