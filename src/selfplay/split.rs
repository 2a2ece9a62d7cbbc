//! A run that is split into shards, and the terms on which all who play them must agree.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::data::{Shard, name_prefix};
use crate::whole_file::WholeFile;

const PAPERS: &str = "shards";
const BUILT_IN_NETWORK: &str = "built-in network";
/// What the term `weights` says in place of a file's digest.
pub const BUILT_IN: &str = "built-in";

/// Flags and their values.
pub type Terms = BTreeMap<String, String>;

pub struct Split {
    folder: PathBuf,
    pub seed: u64,
    pub games: u64,
    pub shards: u64,
}

impl Split {
    /// The first process to come lays the terms down, and a seed for all who bring none.
    pub fn join(
        folder: &Path,
        seed: Option<u64>,
        games: u64,
        shards: u64,
        mut terms: Terms,
    ) -> Result<Split> {
        ensure!(
            games >= shards,
            "{shards} shards need at least as many games; --games counts those of all"
        );
        let mut split = Split {
            folder: folder.into(),
            seed: 0,
            games,
            shards,
        };
        fs::create_dir_all(split.papers())
            .with_context(|| format!("cannot save games in {}", folder.display()))?;
        split.seed = match seed {
            Some(seed) => seed,
            None => settle(&split.papers().join("seed.json"), &rand::random())?,
        };
        if !split.terms_file().exists() {
            split.refuse_plain_games()?;
        }
        terms
            .extend([("games", games), ("shards", shards)].map(|(k, v)| (k.into(), v.to_string())));
        // A file may stand in for the built-in network that began the run, which another version
        // of the program may lack.
        let built_in = read_terms(&split.network_file()).remove(BUILT_IN_NETWORK);
        if built_in.is_some() && built_in.as_ref() == terms.get("weights") {
            terms.insert("weights".into(), BUILT_IN.into());
        }
        split.agree(&split.terms_file(), &terms)?;
        Ok(split)
    }

    /// How many of a seed's first games belong to shards, played or not.
    pub fn reserved(folder: &Path, seed: u64) -> u64 {
        let terms = read_terms(&terms_file(folder, seed));
        (terms.get("games").and_then(|games| games.parse().ok())).unwrap_or(0)
    }

    /// Where the terms and the logs are.
    pub fn papers(&self) -> PathBuf {
        self.folder.join(PAPERS)
    }

    pub fn terms_file(&self) -> PathBuf {
        terms_file(&self.folder, self.seed)
    }

    /// Which built-in network plays depends on the device, and so may differ between machines.
    pub fn agree_on_built_in(&self, sha256: &str) -> Result<()> {
        let terms = Terms::from([(BUILT_IN_NETWORK.into(), sha256.into())]);
        self.agree(&self.network_file(), &terms)
    }

    fn network_file(&self) -> PathBuf {
        self.terms_file().with_extension("network.json")
    }

    /// `number` counts from 0.
    pub fn shard(&self, number: u64) -> Shard {
        let games = share(self.games, number, self.shards);
        Shard::new(&self.folder, self.seed, games)
    }

    fn agree(&self, path: &Path, ours: &Terms) -> Result<()> {
        let theirs = settle(path, ours)?;
        let differs = |flag: &&String| theirs.get(*flag) != ours.get(*flag);
        let Some(flag) = theirs.keys().chain(ours.keys()).find(differs) else {
            return Ok(());
        };
        let [old, new] = [&theirs, ours].map(|terms| terms.get(flag).map_or("none", |value| value));
        bail!(
            "the shards of seed {} in {} have {flag} {old}, not {new}; for other games, give another --seed or --out",
            self.seed,
            self.folder.display()
        )
    }

    /// The shards would play them again.
    fn refuse_plain_games(&self) -> Result<()> {
        let prefix = name_prefix(self.seed);
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            ensure!(
                !entry.file_name().to_string_lossy().starts_with(&prefix)
                    || entry.file_type()?.is_dir(),
                "{} has games of seed {} that no shard played; give another --seed or --out",
                self.folder.display(),
                self.seed
            );
        }
        Ok(())
    }
}

/// Empty if there are none.
fn read_terms(path: &Path) -> Terms {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

fn terms_file(folder: &Path, seed: u64) -> PathBuf {
    folder.join(PAPERS).join(format!("{seed:016x}.json"))
}

/// The games of one of several shards, which are as even as can be.
pub fn share(games: u64, number: u64, shards: u64) -> Range<u64> {
    let bound = |number| (u128::from(games) * u128::from(number) / u128::from(shards)) as u64;
    bound(number)..bound(number + 1)
}

/// What the file holds, which is `proposal` if there was no such file.
fn settle<T>(path: &Path, proposal: &T) -> Result<T>
where
    T: serde::Serialize + serde::de::DeserializeOwned,
{
    if !path.exists() {
        match WholeFile::create(path, &serde_json::to_vec_pretty(proposal)?) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created.with_context(|| format!("cannot write {}", path.display()))?,
        }
    }
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_stands_in_for_the_built_in_network_with_its_digest() {
        let folder = tempfile::tempdir().unwrap();
        let join = |weights: &str| {
            let terms = Terms::from([("weights".into(), weights.into())]);
            Split::join(folder.path(), Some(1), 4, 2, terms)
        };
        join(BUILT_IN).unwrap().agree_on_built_in("abc").unwrap();
        assert!(join("abc").is_ok());
        let refusal = join("def").err().unwrap().to_string();
        assert!(refusal.contains("weights built-in, not def"), "{refusal}");
    }
}
