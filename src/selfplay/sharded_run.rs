//! A run that is split into shards, and the manifest on which all who play them must agree.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Recipe;
use crate::data::{Shard, cannot_save, index_in_name};
use crate::devices::BackendConfig;
use crate::net::NetFile;
use crate::search::open_tablebases;
use crate::util::text::hex;
use crate::util::whole_file::WholeFile;

const METADATA_FOLDER: &str = "shards";
const BUILT_IN_NETWORK: &str = "built-in network";
/// What the manifest's `weights` says in place of a file's digest.
const BUILT_IN: &str = "built-in";

/// Flags and their values.
pub type Manifest = BTreeMap<String, String>;

pub struct ShardedRun {
    folder: PathBuf,
    pub seed: u64,
    pub games: u64,
    pub shards: u64,
}

impl ShardedRun {
    /// What decides the games. Files count by their content, since machines may know them by
    /// different paths.
    pub fn manifest(recipe: &Recipe, device: &BackendConfig, format: String) -> Result<Manifest> {
        let mut manifest = recipe.in_effect();
        if let Some(book) = manifest.get_mut("openings") {
            *book = format!("{:08x}", crc32fast::hash(&fs::read(&book)?));
        }
        if let Some(folders) = manifest.get_mut("syzygypath") {
            let tables = open_tablebases(Some(folders.as_ref()))?;
            *folders = tables.and_then(|it| it.description()).unwrap_or_default();
        }
        let weights = match &device.weights {
            Some(path) => {
                let file = NetFile::read(path)?;
                file.parse_heads(device.heads)?;
                hex(&file.sha256())
            }
            None => BUILT_IN.into(),
        };
        manifest.extend(device.head_flags());
        manifest.extend([("weights".into(), weights), ("format".into(), format)]);
        Ok(manifest)
    }

    /// The first process to come writes the manifest, and a seed for all who bring none.
    pub fn join(
        folder: &Path,
        seed: Option<u64>,
        games: u64,
        shards: u64,
        mut manifest: Manifest,
    ) -> Result<ShardedRun> {
        ensure!(
            games >= shards,
            "{shards} shards need at least as many games; --games counts those of all"
        );
        let mut run = ShardedRun {
            folder: folder.into(),
            seed: 0,
            games,
            shards,
        };
        fs::create_dir_all(run.metadata_folder()).with_context(|| cannot_save(folder))?;
        run.seed = match seed {
            Some(seed) => seed,
            None => read_or_create(&run.metadata_folder().join("seed.json"), &rand::random())?,
        };
        if !run.manifest_file().exists() {
            run.refuse_plain_games()?;
        }
        manifest
            .extend([("games", games), ("shards", shards)].map(|(k, v)| (k.into(), v.to_string())));
        // A file may stand in for the built-in network that began the run, which another version
        // of the program may lack.
        let built_in = read_manifest(&run.network_file()).remove(BUILT_IN_NETWORK);
        if built_in.is_some() && built_in.as_ref() == manifest.get("weights") {
            manifest.insert("weights".into(), BUILT_IN.into());
        }
        run.agree(&run.manifest_file(), &manifest)?;
        Ok(run)
    }

    /// How many of a seed's first games belong to shards, played or not.
    pub fn reserved(folder: &Path, seed: u64) -> u64 {
        let manifest = read_manifest(&manifest_file(folder, seed));
        let games = manifest.get("games").and_then(|games| games.parse().ok());
        games.unwrap_or(0)
    }

    /// Where the manifest and the logs are.
    pub fn metadata_folder(&self) -> PathBuf {
        self.folder.join(METADATA_FOLDER)
    }

    pub fn manifest_file(&self) -> PathBuf {
        manifest_file(&self.folder, self.seed)
    }

    /// Which built-in network plays depends on the device, and so may differ between machines.
    pub fn agree_on_built_in(&self, sha256: [u8; 32]) -> Result<()> {
        let manifest = Manifest::from([(BUILT_IN_NETWORK.into(), hex(&sha256))]);
        self.agree(&self.network_file(), &manifest)
    }

    fn network_file(&self) -> PathBuf {
        self.manifest_file().with_extension("network.json")
    }

    /// `number` counts from 0.
    pub fn shard(&self, number: u64) -> Shard {
        let games = share(self.games, number, self.shards);
        Shard::new(&self.folder, self.seed, games)
    }

    fn agree(&self, path: &Path, ours: &Manifest) -> Result<()> {
        let theirs = read_or_create(path, ours)?;
        let differs = |flag: &&String| theirs.get(*flag) != ours.get(*flag);
        let Some(flag) = theirs.keys().chain(ours.keys()).find(differs) else {
            return Ok(());
        };
        let [old, new] =
            [&theirs, ours].map(|manifest| manifest.get(flag).map_or("none", |value| value));
        bail!(
            "the shards of seed {} in {} have {flag} {old}, not {new}; for other games, give another --seed or --out",
            self.seed,
            self.folder.display()
        )
    }

    /// The shards would play them again.
    fn refuse_plain_games(&self) -> Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let index = index_in_name(&entry.file_name().to_string_lossy(), self.seed);
            ensure!(
                index.is_none() || entry.file_type()?.is_dir(),
                "{} has games of seed {} that no shard played; give another --seed or --out",
                self.folder.display(),
                self.seed
            );
        }
        Ok(())
    }
}

/// Empty if there is none.
fn read_manifest(path: &Path) -> Manifest {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

fn manifest_file(folder: &Path, seed: u64) -> PathBuf {
    folder
        .join(METADATA_FOLDER)
        .join(format!("{seed:016x}.json"))
}

/// The games of one of several shards, which are as even as can be.
pub fn share(games: u64, number: u64, shards: u64) -> Range<u64> {
    let bound = |number| (u128::from(games) * u128::from(number) / u128::from(shards)) as u64;
    bound(number)..bound(number + 1)
}

/// What the file holds, which is `proposal` if there was no such file.
fn read_or_create<T>(path: &Path, proposal: &T) -> Result<T>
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
            let manifest = Manifest::from([("weights".into(), weights.into())]);
            ShardedRun::join(folder.path(), Some(1), 4, 2, manifest)
        };
        join(BUILT_IN)
            .unwrap()
            .agree_on_built_in([0xab; 32])
            .unwrap();
        assert!(join(&"ab".repeat(32)).is_ok());
        let refusal = join("def").err().unwrap().to_string();
        assert!(refusal.contains("weights built-in, not def"), "{refusal}");
    }
}
