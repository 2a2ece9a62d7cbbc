//! Runs the binary on the OpenCL library of `tests/faulty_driver`, whose README lists the settings.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, process};

use tempfile::TempDir;

use crate::support::{ouzel, run};
use crate::testing::skip;

/// The library with its settings, and an empty cache.
pub struct Driver {
    library: PathBuf,
    pub settings: String,
    folder: TempDir,
}

/// Skips the test if the library cannot be built, or finds no PoCL.
pub fn driver(settings: &str) -> Option<Driver> {
    static LIBRARY: OnceLock<Option<PathBuf>> = OnceLock::new();
    let Some(library) = LIBRARY.get_or_init(build) else {
        skip("a C compiler, the OpenCL headers and PoCL");
        return None;
    };
    Some(Driver {
        library: library.clone(),
        settings: settings.into(),
        folder: tempfile::tempdir().unwrap(),
    })
}

fn build() -> Option<PathBuf> {
    let folder = path::absolute("target/tmp").unwrap();
    fs::create_dir_all(&folder).unwrap();
    let fresh = folder.join(format!("faulty-{}.so", process::id()));
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-o"])
        .arg(&fresh)
        .args(["tests/faulty_driver/faulty.c", "-ldl", "-lm", "-pthread"])
        .output();
    built.ok().filter(|built| built.status.success())?;
    // Another run of the tests may have the old file loaded.
    let library = folder.join("faulty.so");
    fs::rename(fresh, &library).unwrap();
    let listed = run(ouzel(["devices"]).env("OPENCL_DYLIB_PATH", &library), "");
    listed.stdout.contains("Faulty 210").then_some(library)
}

impl Driver {
    /// For [`Command::envs`].
    pub fn env(&self) -> [(&'static str, OsString); 4] {
        [
            ("OPENCL_DYLIB_PATH", self.library.clone().into()),
            ("FAULTY_CL", self.settings.clone().into()),
            ("FAULTY_CL_LOG", self.folder.path().join("log").into()),
            ("OUZEL_CACHE", self.cache().into()),
        ]
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    /// What the library has done so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}
