//! A network read from a file, or a bundled one.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::net::{Bundled, Heads, NetFile, Network};

/// A network and where it came from.
#[derive(Clone)]
pub struct Weights {
    pub network: Arc<Network>,
    pub name: String,
    pub sha256: [u8; 32],
}

impl Weights {
    pub fn read(path: &Path, heads: Heads) -> Result<Weights> {
        Weights::parse(&NetFile::read(path)?, heads)
    }

    fn parse(file: &NetFile, heads: Heads) -> Result<Weights> {
        Ok(Weights {
            network: Arc::new(file.parse_heads(heads)?.0),
            name: file.name().into(),
            sha256: file.sha256(),
        })
    }

    pub fn bundled(network: Bundled) -> Result<Weights> {
        Weights::parse(&network.file(), Heads::default())
    }
}
