//! `ouzel learn --sprint`: the settings for a short run from nothing on a fast GPU.

use clap::Arg;

/// They were measured only together. In particular a fixed Gumbel scale needs the material, without
/// which a new network's values are too small to move its policy.
const DEFAULTS: &[(&str, &str)] = &[
    // Sizes that fill the GPU.
    ("shape", "128x6"),
    ("batch", "4096"),
    ("parallel", "4096"),
    // Many short games, with tactics in them.
    ("visits", "28"),
    ("candidates", "10"),
    ("random-share", "0.08"),
    ("played-out-share", "0.15"),
    ("max-plies", "200"),
    // Targets with little noise.
    ("material-share", "0.15"),
    ("lookahead", "0.82"),
    ("result-share", "0"),
    ("gumbel-scale", "13"),
    ("policy-temperature", "1.15"),
    // Fast training on the newest games.
    ("window-share", "0.07"),
    ("reuse", "2.5"),
    ("rate", "0.008"),
    ("value-weight", "4"),
    // Much of the search that the engine plays with.
    ("cpuct", "1.35"),
    ("cpuct-variance", "0.4"),
    ("fpu-value", "0.33"),
    ("backup-sharpness", "2"),
    ("own-value-weight", "0.45"),
    ("leaf-mate", "2"),
    ("cache-history-length", "1"),
    ("batch-growth", "0.15"),
];

/// Gives a flag the default that it has in a sprint.
pub fn with_default(flag: Arg) -> Arg {
    match DEFAULTS.iter().find(|(id, _)| flag.get_id() == id) {
        Some(&(_, value)) => flag.default_value_if("sprint", "true", value),
        None => flag,
    }
}

/// The text for `--help`.
pub fn help() -> String {
    let flags = DEFAULTS.iter().map(|(id, value)| format!("--{id} {value}"));
    let flags: Vec<_> = flags.collect();
    format!("{SUMMARY}. It changes the defaults to {}", flags.join(" "))
}

pub const SUMMARY: &str = "Learn the most from nothing in minutes, on a fast GPU";

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::ffi::OsString;

    use super::*;
    use crate::cli::{Cli, Command};
    use crate::setting::Settings;

    /// The values in effect with these flags.
    fn read(flags: &str) -> Result<BTreeMap<String, String>, clap::Error> {
        let line = format!("ouzel learn run {flags}");
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let Some(Command::Learn(args)) = Cli::read(&words)?.0.command else {
            panic!("{line} is another command");
        };
        let mut values = args.recipe.describe();
        values.extend(args.learning.describe());
        values.extend(args.training.describe());
        values.extend(args.shape.map(|shape| ("shape".into(), shape.to_string())));
        Ok(values)
    }

    #[test]
    fn a_sprint_sets_its_values_and_no_others() {
        let mut expected = read("--seed=1").unwrap();
        for &(flag, value) in DEFAULTS {
            let plain = expected.insert(flag.into(), value.into());
            assert_ne!(plain.as_deref(), Some(value), "{flag}");
        }
        assert_eq!(read("--sprint").unwrap(), expected);
    }

    #[test]
    fn a_flag_wins_over_the_sprint_wherever_it_stands() {
        let values = read("--shape=32x2 --visits=48 --sprint --material-share=0").unwrap();
        let values = ["shape", "visits", "material-share", "reuse"].map(|flag| &values[flag]);
        assert_eq!(values, ["32x2", "48", "0", "2.5"]);
    }

    #[test]
    fn a_sprint_is_refused_for_a_given_network() {
        let error = read("--sprint --weights=net.pb.gz").unwrap_err();
        assert_eq!(error.kind(), clap::error::ErrorKind::ArgumentConflict);
    }
}
