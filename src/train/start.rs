//! The network that a training run starts from.

use anyhow::{Context, Result};

use super::State;
use crate::devices::{BackendConfig, Weights};
use crate::net::Shape;

/// The network of `--weights` or `--built-in`, if either is given.
pub fn starting_weights(config: &BackendConfig) -> Result<Option<Weights>> {
    match (config.read_weights()?, config.bundled) {
        (None, Some(bundled)) => Ok(Some(Weights::bundled(bundled)?)),
        (weights, _) => Ok(weights),
    }
}

impl State {
    pub fn import(weights: &Weights, seed: u64) -> Result<State> {
        State::from_network(&weights.network, seed)
            .with_context(|| format!("cannot train {}", weights.name))
    }

    /// The state of the [`starting_weights`], if there are any.
    pub fn from_weights(config: &BackendConfig, seed: u64) -> Result<Option<State>> {
        let weights = starting_weights(config)?;
        weights.map(|it| State::import(&it, seed)).transpose()
    }

    /// The same, or else a new network of that `shape`, or of 64x6.
    pub fn from_weights_or_new(
        config: &BackendConfig,
        shape: Option<Shape>,
        seed: u64,
    ) -> Result<State> {
        let imported = match shape {
            Some(_) => None,
            None => State::from_weights(config, seed)?,
        };
        match imported {
            Some(state) => Ok(state),
            None => Ok(State::new(shape.unwrap_or(Shape::new(64, 6)), seed)?),
        }
    }
}
