//! Everything that a user can set in the playing engine.
//!
//! lc0's and lczero's names and scales stay in their modules. The rest of the engine sees only what
//! [`Options`] makes of them.

mod contempt;
mod lc0;
mod lczero;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use shakmaty::Color;

use super::opener::{Stamp, stamp};
use super::strength::{Handicap, RATINGS};
use super::temperature::TemperatureOptions;
use crate::devices::{BackendConfig, BackendKind};
use crate::eval::score::Scale;
use crate::net::Bundled;
use crate::search::{Noise, SearchParams};
use crate::util::setting::{Setting, Settings};
use contempt::ContemptOptions;
pub use lc0::AUTODISCOVER;
use lc0::Lc0Options;
use lczero::LczeroOptions;

/// The visits of a `go` that names no limit.
const BARE_VISITS: u64 = 800;

#[derive(Clone, Debug)]
pub struct Options {
    pub backend: BackendConfig,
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
    pub temperature: TemperatureOptions,
    pub contempt: ContemptOptions,
    pub syzygy_path: Option<PathBuf>,
    pub tree_file: Option<PathBuf>,
    auto_save_minutes: u32,
    pub log_file: Option<PathBuf>,
    pub quiet: bool,
    search: SearchParams,
    /// The flags of the search's constants that the user has set.
    constants_set: BTreeSet<&'static str>,
    nodes_limit: u64,
    nodes: Option<u64>,
    pub lczero: LczeroOptions,
    pub lc0: Lc0Options,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            backend: BackendConfig::default(),
            weights_stamp: None,
            hash_megabytes: 512,
            overhead_milliseconds: 20,
            pace_percent: 100,
            pruning_factor: 1.0,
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
            temperature: TemperatureOptions::default(),
            contempt: ContemptOptions::default(),
            syzygy_path: None,
            tree_file: None,
            auto_save_minutes: 0,
            log_file: None,
            quiet: false,
            search: SearchParams::default(),
            constants_set: BTreeSet::new(),
            nodes_limit: 0,
            nodes: None,
            lczero: LczeroOptions::default(),
            lc0: Lc0Options::default(),
        }
    }
}

impl Settings for Options {
    fn settings() -> Vec<Setting<Options>> {
        let own = Options::own_settings().into_iter().map(lc0::translate);
        own.chain(Self::nested(|o| &mut o.lczero))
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
            .help("Milliseconds to set aside on each move for GUI and network lag"),
        S::number("SlowMover", "slow-mover", 1..=i32::MAX as u32, |o| &mut o.pace_percent)
            .help("Time to spend on a move, in percent of the usual share of the clock"),
        S::number("SmartPruningFactor", "smart-pruning-factor", 0.0..=10.0, |o| &mut o.pruning_factor)
            .help("How readily a timed search stops once no move can overtake the best; 0 is never"),
        S::number("MultiPV", "multipv", 1..=500, |o| &mut o.lines)
            .help("Lines to search and to show"),
        S::switch("Ponder", "", |o| &mut o.ponder)
            .help("Lets a GUI have the engine think in the opponent's time"),
        S::switch("UCI_Chess960", "chess960", |o| &mut o.chess960)
            .help("Play Chess960, and write castling as king takes rook"),
        S::switch("UCI_ShowWDL", "show-wdl", |o| &mut o.show_wdl)
            .help("Show the chances of a win, a draw and a loss"),
        S::switch("UCI_ShowMovesLeft", "show-movesleft", |o| &mut o.show_moves_left)
            .help("Show how many more moves the game is expected to last"),
        S::number("", "elo", RATINGS, |o| &mut o.rating).noting(|o, _| o.limit_strength = true)
            .help("Play at this rating; sets `UCI_Elo` and `UCI_LimitStrength`"),
        S::switch("UCI_LimitStrength", "limit-strength", |o| &mut o.limit_strength)
            .help("Play at the strength of `UCI_Elo`"),
        S::number("UCI_Elo", "", RATINGS, |o| &mut o.rating)
            .help("The rating to play at under `UCI_LimitStrength`"),
        S::choice("ScoreType", "score-type", Scale::NAMES, |o| &mut o.scale)
            .help("The scale of scores; pawns matches Stockfish's, and the others are lc0's"),
        S::switch("VerboseMoveStats", "verbose-move-stats", |o| &mut o.move_stats)
            .help("List every move's visits, prior and values at the end of a search"),
        S::switch("LogLiveStats", "log-live-stats", |o| &mut o.live_stats)
            .help("List the verbose move statistics during the search too"),
        S::switch("", "show-hidden", |o| &mut o.show_hidden)
            .help("List every option to the GUI, including the search's parameters and lc0's; Nibbler needs this"),
        S::paths("SyzygyPath", "syzygypath", |o| &mut o.syzygy_path).short('e')
            .help("Folders of Syzygy tablebases, joined by `:`, or on Windows by `;`"),
        S::path("TreeFile", "tree-file", |o| &mut o.tree_file)
            .help("File that keeps the analysis, through `AutoSaveMinutes` or the buttons `SaveTree` and `LoadTree`"),
        S::number("AutoSaveMinutes", "auto-save-minutes", 0..=10_000, |o| &mut o.auto_save_minutes)
            .help("Load `TreeFile` at the start, and save it this often and on `quit`; 0 is never"),
        S::path("LogFile", "logfile", |o| &mut o.log_file).short('l')
            .help("File to append all input and output to"),
        S::switch("Quiet", "quiet", |o| &mut o.quiet).short('q')
            .help("Print only results and warnings"),
        S::number("NodesLimit", "nodes-limit", 0..=i32::MAX as u64, |o| &mut o.nodes_limit)
            .help("Cap on the visits of every search, timed ones too; 1 plays without search, and 0 is no cap"),
        S::optional("", "nodes", 0..=u64::MAX, |o| &mut o.nodes).short('v')
            .help("Visits for a plain `go`: 800 unless set, and 0 for no limit"),
    ]
}

impl Options {
    /// The UCI options that a GUI is told of. The search's inner constants and other engines' names
    /// would bury the rest, so they come only under `show-hidden`. All can be set.
    pub fn listed(&self) -> Vec<Setting<Options>> {
        let mut inner = Vec::from_iter(SearchParams::settings().iter().map(|it| it.about.flag));
        inner.retain(|&flag| flag != "draw-score");
        inner.extend([
            "smart-pruning-factor",
            "log-live-stats",
            "policy-head",
            "value-head",
            "pin-threads",
            "quiet",
        ]);
        let is_usual = |it: &Setting<Options>| !it.about.hidden && !inner.contains(&it.about.flag);
        let mut listed = match self.show_hidden {
            true => Options::settings(),
            false => Options::own_settings()
                .into_iter()
                .filter(is_usual)
                .collect(),
        };
        listed.retain(|setting| !setting.about.name.is_empty());
        listed
    }

    fn own_settings() -> Vec<Setting<Options>> {
        let note = |options: &mut Options, flag| _ = options.constants_set.insert(flag);
        Self::nested(|o| &mut o.backend)
            .chain(play_settings())
            .chain(Self::nested(|o| &mut o.temperature))
            .chain(Self::nested(|o| &mut o.contempt))
            .chain(Self::nested(|o| &mut o.search).map(|setting| setting.noting(note)))
            .collect()
    }

    /// A limited strength takes the CPU and the small network, which the ratings were measured with.
    pub fn backend_for_play(&self) -> BackendConfig {
        let mut backend = self.backend.clone();
        if self.limit_strength {
            backend.backend = BackendKind::Cpu;
            backend.threads = 1;
            backend.bundled = Some(Bundled::Small);
        }
        backend
    }

    pub fn hash_bytes(&self) -> usize {
        let megabytes = match self.lc0.ram_limit_megabytes {
            0 => self.hash_megabytes,
            limit => limit,
        };
        megabytes.saturating_mul(1 << 20)
    }

    /// The file that the tree is saved to without being asked, and how often.
    pub fn auto_save(&self) -> Option<(&PathBuf, Duration)> {
        let interval = Duration::from_mins(self.auto_save_minutes.into());
        Some((self.tree_file.as_ref()?, interval)).filter(|_| !interval.is_zero())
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
        Some(self.lczero.seed)
            .filter(|&seed| seed != 0)
            .unwrap_or_else(rand::random)
    }

    /// The limits of a bare `go` on all visits and on new ones; `u64::MAX` is none.
    pub fn bare_limits(&self) -> (u64, u64) {
        let default = self.lczero.playouts.is_none().then_some(BARE_VISITS);
        let limit = |count: Option<u64>| count.filter(|&count| count > 0).unwrap_or(u64::MAX);
        (
            limit(self.nodes.or(self.lczero.visits).or(default)),
            limit(self.lczero.playouts),
        )
    }

    /// For analysis.
    pub fn search_params(&self) -> SearchParams {
        self.params_for(None)
    }

    /// For a search in which the engine plays `own_side`, or for analysis.
    pub fn params_for(&self, own_side: Option<Color>) -> SearchParams {
        // Each change of side empties the tree, which would lose analysis that is not yet saved.
        let own_side = own_side.filter(|_| self.tree_file.is_none());
        SearchParams {
            contempt: self.contempt.resolve(own_side, !self.limit_strength),
            ..self.lczero.override_constants(self.search)
        }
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
        self.lczero.override_constants(params)
    }

    pub fn root_noise(&self) -> Option<Noise> {
        self.lc0.noise().or(self.lczero.noise.then(Noise::default))
    }

    /// The highest of those that lczero's flags, lc0's options and a limited strength ask for.
    pub fn temperature_at(&self, ply: u32) -> f32 {
        let limited = self.handicap().map_or(0.0, |handicap| handicap.temperature);
        self.lczero
            .temperature()
            .at(ply)
            .max(self.temperature.temperature(ply))
            .max(limited)
    }

    /// Sets a UCI option, whose name may be in any case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let mut settings = Self::settings().into_iter();
        let setting = settings
            .find(|setting| !name.is_empty() && setting.about.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("No such option: {name}"))?;
        let name = setting.about.name;
        setting
            .set(self, value)
            .map_err(|reason| format!("{name} is unchanged: {reason}"))?;
        if name == "WeightsFile" {
            self.weights_stamp = self.backend.weights.as_deref().and_then(stamp);
        }
        Ok(())
    }
}
