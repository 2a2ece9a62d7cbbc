//! Reads the reference outputs and compares results with them. Unit tests include this file too.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

const FOLDER: &str = "tests/golden";

/// The largest differences allowed in `q` and `d`, in `m`, in a probability and in its logarithm.
pub type Tolerance = [f64; 4];
pub const FP32: Tolerance = [2e-5, 1e-3, 5e-5, 5e-4];

#[derive(Clone, Debug, Deserialize)]
pub struct Evaluation {
    pub q: f64,
    pub d: Option<f64>,
    pub m: Option<f64>,
    pub policy: Option<BTreeMap<String, f64>>,
}

#[derive(Clone, Deserialize)]
pub struct Case {
    fen: String,
    moves: Vec<String>,
    #[serde(flatten)]
    expected: Evaluation,
}

pub fn networks() -> Vec<PathBuf> {
    let files = fs::read_dir(FOLDER)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut networks: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|end| end == "gz"))
        .collect();
    networks.sort();
    assert!(!networks.is_empty());
    networks
}

pub fn of(network: &Path) -> Vec<Case> {
    let outputs = Path::new(FOLDER)
        .join(network.file_prefix().unwrap())
        .with_extension("jsonl");
    let lines = fs::read_to_string(outputs).unwrap();
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

impl Case {
    /// The position as `ouzel eval` reads it.
    pub fn line(&self) -> String {
        format!("{} moves {}", self.fen, self.moves.join(" "))
    }

    pub fn assert_matched_by(&self, found: &Evaluation, tolerance: Tolerance, context: &str) {
        let [value, moves_left, probability, logarithm] = tolerance;
        let expected = &self.expected;
        let assert_close = |name: &str, found: Option<f64>, expected: Option<f64>, limit: f64| {
            let is_close = found
                .zip(expected)
                .map_or(found == expected, |(a, b)| (a - b).abs() <= limit);
            assert!(
                is_close,
                "{context}: {name} is {found:?}, not {expected:?}, in {}",
                self.line()
            );
        };
        assert_close("q", Some(found.q), Some(expected.q), value);
        assert_close("d", found.d, expected.d, value);
        assert_close("m", found.m, expected.m, moves_left);
        let Some(expected) = &expected.policy else {
            return;
        };
        let found = found.policy.as_ref().unwrap();
        for name in found.keys().chain(expected.keys()) {
            let [found, expected] = [found, expected].map(|policy| policy.get(name).copied());
            assert_close(name, found, expected, probability);
            assert_close(
                &format!("ln {name}"),
                found.map(f64::ln),
                expected.map(f64::ln),
                logarithm,
            );
        }
    }
}
