//! The configuration file, for GUIs that pass no arguments.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::options::{AUTODISCOVER, Options};
use crate::chess::parse::excerpt;
use crate::util::setting::{Kind, Setting, Settings};
use crate::util::{spawn, text};

/// The file beside the binary. One named after it lets copies of the binary differ. Inside an
/// interpreter, the script `program` counts as the binary.
pub fn find(program: &Path) -> Option<PathBuf> {
    let binary = match spawn::INTERPRETER_COMMAND.get() {
        Some(_) => program.into(),
        None => env::current_exe().ok()?,
    };
    let stem = binary.file_stem()?.display();
    let extensionless = binary.file_name()?.display();
    [
        format!("{extensionless}.config"),
        format!("{stem}.config"),
        "ouzel.config".into(),
    ]
    .into_iter()
    .map(|name| binary.with_file_name(name))
    .find(|path| path.is_file())
}

/// Sets what the file says, and returns a warning for each line that it had to pass over.
pub fn apply(path: &Path, options: &mut Options) -> Result<Vec<String>> {
    let unreadable = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(unreadable)?;
    let settings = Options::settings();
    let folder = path.parent().unwrap_or(path);
    let mut warnings = Vec::new();
    for line in text::lines(file, None) {
        let line = line.with_context(unreadable)?;
        // INI files also have comments after `;`, and headings.
        if !line.is_blank_or_comment()
            && !line.text.trim_start().starts_with([';', '['])
            && let Err(warning) = set(&line.text, folder, &settings, options)
        {
            let place = format!("{}, line {}", path.display(), line.number);
            warnings.push(format!("{place}: {warning}"));
        }
    }
    Ok(warnings)
}

fn set(
    line: &str,
    folder: &Path,
    settings: &[Setting<Options>],
    options: &mut Options,
) -> Result<(), String> {
    let line = without_comment(line).trim().trim_start_matches('-');
    let (name, value) = match (line.split_once('='), line.strip_prefix("no-")) {
        (Some((name, value)), _) => (name.trim(), value.trim().trim_matches('"')),
        (None, Some(name)) => (name, "false"),
        (None, None) => (line, "true"),
    };
    let is_named = |setting: &&Setting<Options>| {
        let names = [setting.about.flag, setting.about.name];
        !name.is_empty() && names.iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    let setting = settings
        .iter()
        .find(is_named)
        .ok_or_else(|| format!("there is no option `{}`", excerpt(name)))?;
    let value = match setting.about.kind {
        Kind::Switch => value.into(),
        _ if !line.contains('=') => return Err(format!("expected `{name}=VALUE`")),
        _ if matches!(value, "" | AUTODISCOVER) => value.into(),
        // A GUI may start the engine in any folder.
        Kind::Path => resolve(folder, value.as_ref()).display().to_string(),
        Kind::Paths => {
            let paths = env::split_paths(value).map(|path| resolve(folder, &path));
            let joined = env::join_paths(paths).map_err(|error| format!("{name}: {error}"))?;
            joined.display().to_string()
        }
        _ => value.into(),
    };
    setting
        .set(options, &value)
        .map_err(|reason| format!("{name} is unchanged: {reason}"))
}

/// A comment stands apart and outside quotes. A path may hold its sign, as `set #1` does.
fn without_comment(line: &str) -> &str {
    let mut signs = line.match_indices(['#', ';']).map(|(at, _)| at);
    let start = signs.find(|&at| {
        let (before, after) = (&line[..at], &line[at + 1..]);
        let value = before.split_once('=').map_or("", |(_, value)| value.trim());
        let is_plain = matches!(value, "" | "true" | "false") || value.parse::<f64>().is_ok();
        before.ends_with(char::is_whitespace)
            && before.matches('"').count() % 2 == 0
            && (is_plain || after.chars().next().is_none_or(char::is_whitespace))
    });
    &line[..start.unwrap_or(line.len())]
}

fn resolve(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_path_starts_from_the_folder_of_the_file() {
        let folder = Path::new("engines");
        let mut options = Options::default();
        for (line, weights) in [
            ("--weights=net.gz", Some(folder.join("net.gz"))),
            (
                "weights = set #1.gz  # mine",
                Some(folder.join("set #1.gz")),
            ),
            ("weights=\"a # b\" ; mine", Some(folder.join("a # b"))),
            (
                "weights=~/net.gz",
                dirs::home_dir().map(|it| it.join("net.gz")),
            ),
            ("--weights=<autodiscover>", None),
        ] {
            set(line, folder, &Options::settings(), &mut options).unwrap();
            assert_eq!(options.backend.weights, weights);
        }
    }

    #[test]
    fn comments_and_headings_are_passed_over() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut options = Options::default();
        let text = "Hash = 4096  #for analysis\n; note\n[engine]\nshow-wdl # a=b\n";
        std::fs::write(&file, text).unwrap();
        assert_eq!(apply(file.path(), &mut options).unwrap(), [""; 0]);
        assert_eq!((options.hash_megabytes, options.show_wdl), (4096, true));
    }
}
