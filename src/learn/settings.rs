//! The settings that only `learn` has, and the presets that give their defaults.

use std::path::PathBuf;

use crate::cluster::{DEFAULT_SHARDS, MAX_SHARDS};
use crate::net::Shape;
use crate::util::setting::{Kind, Setting, Settings};

/// A set of defaults. Each is one or more of the files in `presets/`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    New,
    Sprint,
    RulesOnly,
    Trained,
    Distil,
}

impl Preset {
    /// Later files override earlier ones.
    pub fn files(self) -> &'static [&'static str] {
        const COMMON: &str = include_str!("presets/common.toml");
        const NEW: &str = include_str!("presets/new.toml");
        match self {
            Preset::New => &[COMMON, NEW],
            Preset::Sprint => &[COMMON, NEW, include_str!("presets/sprint.toml")],
            Preset::RulesOnly => &[include_str!("presets/rules-only.toml")],
            Preset::Trained => &[COMMON, include_str!("presets/trained.toml")],
            Preset::Distil => &[COMMON, include_str!("presets/distil.toml")],
        }
    }
}

/// What a run is made from, beside the starting network.
#[derive(Clone, Debug, Default)]
pub struct RunOrigin {
    pub preset: Option<Preset>,
    pub shape: Option<Shape>,
    pub seed: Option<u64>,
    pub teacher: Option<PathBuf>,
}

impl Settings for RunOrigin {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<RunOrigin>> {
        type S = Setting<RunOrigin>;
        const PRESETS: &[(&str, Option<Preset>)] = &[
            ("new", Some(Preset::New)),
            ("sprint", Some(Preset::Sprint)),
            ("rules-only", Some(Preset::RulesOnly)),
            ("trained", Some(Preset::Trained)),
            ("distil", Some(Preset::Distil)),
        ];
        let get_shape = |o: &mut Self| o.shape.map_or(String::new(), |shape| shape.to_string());
        let set_shape = |o: &mut Self, text: &str| {
            let shape = (!text.is_empty()).then(|| text.parse()).transpose();
            o.shape = shape.map_err(|error| format!("a shape: {error}"))?;
            Ok(())
        };
        vec![
            S::new("", "shape", Kind::Text("SHAPE"), get_shape, set_shape)
                .help("Shape of a new network, or a larger one for a hybrid network to grow into"),
            S::path("", "teacher", |o| &mut o.teacher)
                .help("Distil this network: its outputs become the targets"),
            S::choice("", "preset", PRESETS, |o| &mut o.preset)
                .help("Defaults of a new run [default: distil with --teacher, trained for a trained network, else new]"),
            S::optional("", "seed", 0..=u64::MAX, |o| &mut o.seed)
                .help("Random seed for a new run's first weights and its openings [default: random]"),
        ]
    }
}

/// How self-play, training and gating fit together.
#[derive(Clone, Copy, Debug)]
pub struct LoopConfig {
    pub reuse: f64,
    pub first_visits: Option<u32>,
    pub window_share: f64,
    pub material_share: f32,
    pub positional_weight: f32,
    pub data_share: f64,
    pub data_weight: f32,
    pub opening_plies: u32,
    pub variety: f64,
    pub parallel: usize,
    pub gate_games: Option<u64>,
    pub keep_megabytes: Option<u64>,
}

impl Default for LoopConfig {
    fn default() -> LoopConfig {
        LoopConfig {
            reuse: 3.0,
            first_visits: None,
            window_share: 0.5,
            material_share: 0.0,
            positional_weight: 0.0,
            data_share: 0.25,
            data_weight: 1.0,
            opening_plies: 6,
            variety: 0.0,
            parallel: 3072,
            gate_games: None,
            keep_megabytes: None,
        }
    }
}

impl Settings for LoopConfig {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<LoopConfig>> {
        type S = Setting<LoopConfig>;
        vec![
            S::number("", "reuse", 0.1..=1000.0, |l| &mut l.reuse)
                .help("Samples trained for each position played, by default 5 from nothing on a GPU without --shape; with --minutes, a trained network's rises from a quarter of this to four times it"),
            S::optional("", "first-visits", 2..=1_000_000, |l| &mut l.first_visits)
                .help("Visits at the start, rising to --visits"),
            S::number("", "window-share", 0.0..=1.0, |l| &mut l.window_share)
                .help("Size of the replay buffer, as a share of all positions played"),
            S::number("", "material-share", 0.0..=1.0, |l| &mut l.material_share)
                .help("Initial weight of the material balance in a new network's value targets"),
            S::number("", "positional-weight", 0.0..=10.0, |l| &mut l.positional_weight)
                .help("Weight of mobility, king safety and passed pawns in that balance"),
            S::number("", "data-share", 0.0..=0.9, |l| &mut l.data_share)
                .help("Share of each batch that comes from --data"),
            S::number("", "data-weight", 0.01..=10.0, |l| &mut l.data_weight)
                .help("Weight of the samples from --data in the loss; self-play's is 1"),
            S::number("", "opening-plies", 0..=100, |l| &mut l.opening_plies)
                .help("Without a book, a game opens with up to this many random moves"),
            S::number("", "variety", 0.0..=1.0, |l| &mut l.variety)
                .help("Without a book, the share of games that start from Chess960, material odds or an ending"),
            S::number("", "parallel", 1..=65_535, |l| &mut l.parallel)
                .help("Upper limit on the games played at once; more keep a GPU busier, but each reaches training later"),
            S::optional("", "gate-games", 2..=100_000, |l| &mut l.gate_games)
                .help("Games in a gating match; a generation has 16 times as many self-play games [default: by the speed]"),
            S::optional("", "keep-megabytes", 0..=1_000_000_000, |l| &mut l.keep_megabytes)
                .help("Delete the run's oldest games beyond this size [default: keep all]"),
        ]
    }
}

/// What applies only with `--slurm`.
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub shards: u64,
    pub games: Option<u64>,
    pub sbatch_args: Vec<String>,
    pub trainer_sbatch_args: Vec<String>,
}

impl Default for ClusterConfig {
    fn default() -> ClusterConfig {
        ClusterConfig {
            shards: DEFAULT_SHARDS,
            games: None,
            sbatch_args: Vec::new(),
            trainer_sbatch_args: Vec::new(),
        }
    }
}

impl Settings for ClusterConfig {
    #[rustfmt::skip]
    fn settings() -> Vec<Setting<ClusterConfig>> {
        type S = Setting<ClusterConfig>;
        vec![
            S::number("", "shards", 1..=MAX_SHARDS, |c| &mut c.shards)
                .help("With --slurm, the tasks that play a generation"),
            S::optional("", "games", 1..=1 << 40, |c| &mut c.games)
                .help("With --slurm, the games in a generation [default: 1,000 a shard, growing to 50,000]"),
        ]
    }
}
