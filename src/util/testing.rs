//! Skips tests whose needs a machine does not meet, and waits for events. `tests/cli` includes this
//! file too.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Says that the calling test is skipped for want of `missing`; the test should then return.
/// Under `CI`, which installs every driver and tool, it fails the test.
pub fn skip(missing: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI lacks {missing}");
    say_skipped(missing);
}

/// A file or folder of the third-party material that may be kept beside the repository. Skips if
/// it is absent, which even under `CI` is no failure in a clone that has none of that material.
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = Path::new("../shared").join(path);
    let found = path.canonicalize().ok();
    match found {
        Some(_) => {}
        None if Path::new("../shared/data").is_dir() => skip(&path.display().to_string()),
        None => say_skipped(&path.display().to_string()),
    }
    found
}

/// For an event that only a file or another thread's state shows. The deadline only keeps a broken
/// test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(600), "never {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn say_skipped(missing: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "skipped {test}: needs {missing}");
}
