//! Digests the kernels' sources, so that what was learnt about them is not applied to others.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn digest(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| digest(entry, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    digest("kernels".as_ref(), &mut hasher)?;
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rustc-env=KERNELS_DIGEST={:016x}", hasher.finish());
    Ok(())
}
