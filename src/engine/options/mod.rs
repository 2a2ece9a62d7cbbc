//! Everything that a user can set in the playing engine.

mod lc0;
mod lczero;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::opener::{Stamp, stamp};
use super::strength::{Handicap, RATINGS};
use super::variety::Variety;
use crate::devices::{BackendConfig, BackendKind};
use crate::eval::score::Scale;
use crate::net::Bundled;
use crate::search::{Noise, SearchParams, Temperature};
use crate::util::setting::{Setting, Settings};
pub use lc0::AUTODISCOVER;

/// The visits of a `go` that names no limit.
const BARE_VISITS: u64 = 800;

#[derive(Clone, Debug)]
pub struct Options {
    pub choice: BackendConfig,
    /// Of the network's file, when `WeightsFile` was last set.
    pub weights_stamp: Option<Stamp>,
    pub hash_megabytes: usize,
    overhead_milliseconds: u64,
    pace_percent: u32,
    pub pruning_factor: f32,
    ponder: bool,
    pub lines: usize,
    pub chess960: bool,
    pub show_wdl: bool,
    pub show_moves_left: bool,
    pub scale: Scale,
    pub move_stats: bool,
    pub live_stats: bool,
    pub show_hidden: bool,
    limit_strength: bool,
    rating: u32,
    pub variety: Variety,
    pub syzygy_path: Option<PathBuf>,
    pub log_file: Option<PathBuf>,
    pub quiet: bool,
    search: SearchParams,
    /// The flags of the search's constants that the user has set.
    constants_set: BTreeSet<&'static str>,
    nodes_limit: u64,
    nodes: Option<u64>,
    visits: Option<u64>,
    playouts: Option<u64>,
    pub nodes_are_playouts: bool,
    noise: bool,
    pub randomize: bool,
    temperature_decay: u32,
    resign_percent: i32,
    pub seed: u64,
    /// lczero's search constants. They are kept apart from `search` so that a GUI which sends
    /// every option, in any order, cannot undo one with its twin's default.
    puct: Option<f32>,
    fpu_reduction: Option<f32>,
    softmax_temperature: Option<f32>,
    syzygy_draw: bool,
    fpu_dynamic_eval: bool,
    ram_limit_megabytes: usize,
    backend_options: String,
    noise_weight: f32,
    noise_alpha: f32,
    /// Those of lc0's options that mean nothing here and were changed nonetheless.
    pub without_effect: BTreeMap<&'static str, String>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            choice: BackendConfig::default(),
            weights_stamp: None,
            hash_megabytes: 512,
            overhead_milliseconds: 20,
            pace_percent: 100,
            pruning_factor: 1.33,
            ponder: false,
            lines: 1,
            chess960: false,
            show_wdl: false,
            show_moves_left: false,
            scale: Scale::default(),
            move_stats: false,
            live_stats: false,
            show_hidden: false,
            limit_strength: false,
            rating: 1500,
            variety: Variety::default(),
            syzygy_path: None,
            log_file: None,
            quiet: false,
            search: SearchParams::default(),
            constants_set: BTreeSet::new(),
            nodes_limit: 0,
            nodes: None,
            visits: None,
            playouts: None,
            nodes_are_playouts: false,
            noise: false,
            randomize: false,
            temperature_decay: 0,
            resign_percent: -1,
            seed: 0,
            puct: None,
            fpu_reduction: None,
            softmax_temperature: None,
            syzygy_draw: true,
            fpu_dynamic_eval: true,
            ram_limit_megabytes: 0,
            backend_options: String::new(),
            noise_weight: 0.0,
            noise_alpha: Noise::default().alpha,
            without_effect: BTreeMap::new(),
        }
    }
}

impl Settings for Options {
    fn settings() -> Vec<Setting<Options>> {
        (Options::own_settings().into_iter().map(lc0::translate))
            .chain(lczero::settings())
            .chain(lc0::settings())
            .collect()
    }
}

#[rustfmt::skip]
fn play_settings() -> Vec<Setting<Options>> {
    type S = Setting<Options>;
    vec![
        S::number("Hash", "hash", 1..=1 << 20, |o| &mut o.hash_megabytes)
            .help("Megabytes for the tree and the evaluation cache together"),
        S::number("Move Overhead", "move-overhead", 0..=60_000, |o| &mut o.overhead_milliseconds)
            .help("Milliseconds that a move may lose on its way to the clock"),
        S::number("SlowMover", "slow-mover", 1..=i32::MAX as u32, |o| &mut o.pace_percent)
            .help("Time to spend on a move, in percent of the usual share of the clock"),
        S::number("SmartPruningFactor", "smart-pruning-factor", 0.0..=10.0, |o| &mut o.pruning_factor)
            .help("How readily a move on the clock ends once no other can catch up; 0 is never"),
        S::number("MultiPV", "multipv", 1..=500, |o| &mut o.lines)
            .help("Lines to search in earnest and to show"),
        S::switch("Ponder", "", |o| &mut o.ponder)
            .help("Lets a GUI have the engine think in the opponent's time"),
        S::switch("UCI_Chess960", "chess960", |o| &mut o.chess960)
            .help("Play Chess960, and write castling as king takes rook"),
        S::switch("UCI_ShowWDL", "show-wdl", |o| &mut o.show_wdl)
            .help("Show the chances of a win, a draw and a loss"),
        S::switch("UCI_ShowMovesLeft", "show-movesleft", |o| &mut o.show_moves_left)
            .help("Show how many more moves the game is expected to last"),
        S::number("", "elo", RATINGS, |o| &mut o.rating).noting(|o, _| o.limit_strength = true)
            .help("Play at this rating: sets both `UCI_Elo` and `UCI_LimitStrength`"),
        S::switch("UCI_LimitStrength", "limit-strength", |o| &mut o.limit_strength)
            .help("Play at the strength of `UCI_Elo`"),
        S::number("UCI_Elo", "", RATINGS, |o| &mut o.rating)
            .help("The rating to play at under `UCI_LimitStrength`"),
        S::choice("ScoreType", "score-type", Scale::NAMES, |o| &mut o.scale)
            .help("The scale of scores; on WDL_mu, 100 is an even chance to win"),
        S::switch("VerboseMoveStats", "verbose-move-stats", |o| &mut o.move_stats)
            .help("List every move's visits, prior and values at the end of a search"),
        S::switch("LogLiveStats", "log-live-stats", |o| &mut o.live_stats)
            .help("List them during the search too"),
        S::switch("", "show-hidden", |o| &mut o.show_hidden)
            .help("Answer `uci` with every option, lc0's included, and as Nibbler expects of Leela"),
        S::paths("SyzygyPath", "syzygypath", |o| &mut o.syzygy_path).short('e')
            .help("Folders of Syzygy tablebases, joined by `:`, or on Windows by `;`"),
        S::path("LogFile", "logfile", |o| &mut o.log_file).short('l')
            .help("File to append all input and output to"),
        S::switch("Quiet", "quiet", |o| &mut o.quiet).short('q')
            .help("Print only results and warnings"),
        S::number("NodesLimit", "nodes-limit", 0..=i32::MAX as u64, |o| &mut o.nodes_limit)
            .help("Most visits of any `go`, on a clock too; 1 plays without search, and 0 is no limit"),
        S::optional("", "nodes", 0..=u64::MAX, |o| &mut o.nodes).short('v')
            .help("Visits of a `go` that names no limit: 800 unless set, and 0 for no limit"),
    ]
}

impl Options {
    pub const FIRST_PLY_TO_RESIGN: u32 = 21;

    fn own_settings() -> Vec<Setting<Options>> {
        fn part<T: Settings>(
            field: fn(&mut Options) -> &mut T,
        ) -> impl Iterator<Item = Setting<Options>> {
            let settings = T::settings().into_iter();
            settings.map(move |setting| setting.within(field))
        }
        let note = |options: &mut Options, flag| _ = options.constants_set.insert(flag);
        (part(|o| &mut o.choice).chain(play_settings()))
            .chain(part(|o| &mut o.variety))
            .chain(part(|o| &mut o.search).map(|setting| setting.noting(note)))
            .collect()
    }

    /// A limited strength takes the CPU and the small network, which the ratings were measured with.
    pub fn choice_for_play(&self) -> BackendConfig {
        let mut choice = self.choice.clone();
        if self.limit_strength {
            (choice.backend, choice.threads) = (BackendKind::Cpu, 1);
            choice.bundled = Some(Bundled::Small);
        }
        choice
    }

    pub fn hash_bytes(&self) -> usize {
        let megabytes = match self.ram_limit_megabytes {
            0 => self.hash_megabytes,
            limit => limit,
        };
        megabytes.saturating_mul(1 << 20)
    }

    pub fn handicap(&self) -> Option<Handicap> {
        self.limit_strength.then(|| Handicap::at(self.rating))
    }

    pub fn nodes_limit(&self) -> Option<u64> {
        Some(self.nodes_limit).filter(|&visits| visits > 0)
    }

    pub fn overhead(&self) -> Duration {
        Duration::from_millis(self.overhead_milliseconds)
    }

    pub fn pace(&self) -> f64 {
        f64::from(self.pace_percent) / 100.0
    }

    pub fn seed_or_random(&self) -> u64 {
        if self.seed == 0 {
            rand::random()
        } else {
            self.seed
        }
    }

    /// The limits of a bare `go` on all visits and on new ones; `u64::MAX` is none.
    pub fn bare_limits(&self) -> (u64, u64) {
        let default = self.playouts.is_none().then_some(BARE_VISITS);
        let limit = |count: Option<u64>| count.filter(|&count| count > 0).unwrap_or(u64::MAX);
        (
            limit(self.nodes.or(self.visits).or(default)),
            limit(self.playouts),
        )
    }

    pub fn search_params(&self) -> SearchParams {
        self.with_lczero_constants(self.search)
    }

    /// `params`, with the constants that the user has set.
    pub fn search_params_over(&self, mut params: SearchParams) -> SearchParams {
        for setting in SearchParams::settings() {
            if self.constants_set.contains(setting.about.flag) {
                setting
                    .set(&mut params, &setting.value(&self.search))
                    .expect("the value has been set once");
            }
        }
        self.with_lczero_constants(params)
    }

    /// lczero's values span 0 to 1, and ours -1 to 1.
    fn with_lczero_constants(&self, mut params: SearchParams) -> SearchParams {
        if let Some(puct) = self.puct {
            params.cpuct = 2.0 * puct;
            params.cpuct_factor = 0.0;
        }
        if let Some(reduction) = self.fpu_reduction {
            params.fpu_reduction = 2.0 * reduction;
        }
        if let Some(temperature) = self.softmax_temperature {
            params.eval.policy_temperature = temperature;
        }
        params
    }

    pub fn root_noise(&self) -> Option<Noise> {
        let (weight, alpha) = (self.noise_weight, self.noise_alpha);
        let lc0s = (weight > 0.0).then_some(Noise { weight, alpha });
        lc0s.or(self.noise.then(Noise::default))
    }

    /// The highest of those that lczero's flags, lc0's options and a limited strength ask for.
    pub fn temperature_at(&self, ply: u32) -> f32 {
        let limited = self.handicap().map_or(0.0, |handicap| handicap.temperature);
        (self.temperature().at(ply))
            .max(self.variety.temperature(ply))
            .max(limited)
    }

    /// lczero's schedule.
    pub fn temperature(&self) -> Temperature {
        match self.temperature_decay {
            0 => Temperature::Constant(if self.randomize { 1.0 } else { 0.0 }),
            decay => Temperature::Logarithmic { decay },
        }
    }

    /// The win rate, from 0 to 1, below which to resign.
    pub fn resignation_rate(&self) -> Option<f32> {
        (self.resign_percent > 0).then(|| self.resign_percent as f32 / 100.0)
    }

    pub fn resigns(&self, q: f32, ply: u32) -> bool {
        let hopeless = self
            .resignation_rate()
            .is_some_and(|rate| (q + 1.0) / 2.0 < rate);
        hopeless && ply >= Self::FIRST_PLY_TO_RESIGN
    }

    /// Sets a UCI option, whose name may be in any case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let mut settings = Self::settings().into_iter();
        let setting = settings
            .find(|setting| !name.is_empty() && setting.about.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("No such option: {name}"))?;
        let name = setting.about.name;
        (setting.set(self, value)).map_err(|reason| format!("{name} is unchanged: {reason}"))?;
        if name == "WeightsFile" {
            self.weights_stamp = self.choice.weights.as_deref().and_then(stamp);
        }
        Ok(())
    }
}
