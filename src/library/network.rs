//! A network on a device, with the options that it was opened with.

use std::mem;
use std::sync::{Arc, Mutex, OnceLock};

use super::Error;
use crate::chess::parse::{self, Castling, ParseError};
use crate::chess::{Game, Tablebases};
use crate::devices::OpenNetwork;
use crate::engine::Options;
use crate::eval::direct::BatchWorkers;
use crate::net::Bundled;
use crate::util::setting::Settings;
use crate::util::sync::lock;

/// A network on a device, for work on many positions at once. Threads can share it.
///
/// A position is a FEN, or `startpos` or `fen FEN` with `moves` and UCI moves after it. Give the
/// moves where you have them, since networks and the repetition rule look at them.
///
/// ```
/// let network = ouzel::Network::new(&[("Backend", "cpu"), ("BuiltIn", "small")])?;
/// let evaluations = network.evaluate_many(["startpos", "startpos moves e2e4 d7d5"])?;
/// assert_eq!(evaluations[1].policy[0].0, "e4d5");
/// # Ok::<(), ouzel::Error>(())
/// ```
pub struct Network {
    pub(super) options: Options,
    pub(super) opened: OpenNetwork,
    pub(super) workers: BatchWorkers,
    tablebases: OnceLock<Arc<Tablebases>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Network {
    /// Loads a network. `options` are the names and values of the engine's UCI options, such as
    /// `WeightsFile`, `Backend`, `Threads`, `MultiPV` and `SyzygyPath`. Case, spaces and underscores
    /// in a name do not matter. With none, a built-in network runs on the best device.
    ///
    /// # Errors
    ///
    /// If an option or its value is unknown, or the network or a device that was asked for by name
    /// cannot be opened.
    pub fn new(options: &[(&str, &str)]) -> Result<Network, Error> {
        let options = read_options(options)?;
        let opened = options.backend_for_play().open().map_err(Error::of)?;
        Ok(Network::on(opened, options))
    }

    pub(super) fn on(opened: OpenNetwork, options: Options) -> Network {
        let warnings = Arc::new(Mutex::new(Vec::from_iter(opened.warning.clone())));
        let faults = Arc::clone(&warnings);
        opened
            .fault_listener
            .listen(move |line| lock(&faults).push(line.into()));
        Network {
            options,
            workers: BatchWorkers::new(opened.backend.clone(), opened.threads),
            opened,
            tablebases: OnceLock::new(),
            warnings,
        }
    }

    /// The safetensors file of the built-in network `small` or `large`.
    ///
    /// # Errors
    ///
    /// If there is none of that name.
    pub fn built_in_file(name: &str) -> Result<&'static [u8], Error> {
        match name {
            "small" => Ok(Bundled::Small.bytes()),
            "large" => Ok(Bundled::Large.bytes()),
            _ => Err(Error(format!(
                "the built-in networks are small and large, not `{name}`"
            ))),
        }
    }

    /// Says which network runs on which device, and why a GPU was passed over.
    pub fn description(&self) -> &str {
        &self.opened.note
    }

    /// The architecture as `ouzel net info` gives it, such as `64-rrerere-4h` or `128x10`.
    pub fn shape(&self) -> String {
        self.opened.network.shape().to_string()
    }

    /// What had to be worked around since the last call, such as a driver's fault.
    pub fn take_warnings(&self) -> Vec<String> {
        let mut warnings = mem::take(&mut *lock(&self.warnings));
        if let Some(tablebases) = self.tablebases.get() {
            warnings.extend(tablebases.take_warnings());
        }
        warnings
    }

    pub(super) fn tablebases(&self) -> Option<Arc<Tablebases>> {
        let folders = self.options.syzygy_path.as_ref()?;
        let open = || Arc::new(Tablebases::open(folders.as_os_str()));
        Some(self.tablebases.get_or_init(open).clone())
    }

    pub(super) fn read(&self, position: &str) -> Result<Game, ParseError> {
        let castling = if self.options.chess960 {
            Castling::Chess960
        } else {
            Castling::Detect
        };
        parse::game(position, castling)
    }

    /// Reads positions of a longer list, in which the first of them has the index `first`.
    pub(super) fn read_all(
        &self,
        positions: impl IntoIterator<Item: AsRef<str>>,
        first: usize,
    ) -> Result<Vec<Game>, Error> {
        let numbered = (first..).zip(positions);
        let games = numbered.map(|(index, position)| {
            self.read(position.as_ref())
                .map_err(|cause| Error(format!("position {index}: {cause}")))
        });
        games.collect()
    }
}

fn read_options(pairs: &[(&str, &str)]) -> Result<Options, Error> {
    let plain = |name: &str| name.replace([' ', '_'], "").to_ascii_lowercase();
    let settings = Options::settings();
    let mut options = Options::default();
    for &(name, value) in pairs {
        let mut names = settings.iter().map(|setting| setting.about.name);
        let known = names.find(|known| plain(known) == plain(name));
        options.set(known.unwrap_or(name), value).map_err(Error)?;
    }
    Ok(options)
}
