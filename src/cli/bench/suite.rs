//! `ouzel bench` alone: the main figures, to keep and to compare.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Common;
use super::subject::percent;
use crate::bench::record::{Record, VERSION};
use crate::bench::suite::measure;
use crate::cli::note;
use crate::util::whole_file::WholeFile;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Keep the figures in this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with a saved file, and fail if a figure has fallen by more than the noise
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    let earlier = args.compare.as_deref().map(Record::read).transpose()?;
    if let Some(path) = &args.save {
        let is_taken = path.metadata().is_ok_and(|file| file.len() > 0);
        ensure!(
            !is_taken || Record::read(path).is_ok(),
            "{} already exists, and holds no saved figures",
            path.display()
        );
    }
    let opened = args.common.open()?;
    let mut record = Record {
        version: VERSION,
        shape: opened.network.shape().to_string(),
        backend: opened.backend.describe(),
        threads: opened.threads,
        figures: Vec::new(),
    };
    if let Some(earlier) = &earlier {
        let Record {
            shape,
            backend,
            threads,
            ..
        } = earlier;
        ensure!(
            *shape == record.shape,
            "the saved figures are of a {shape} network, and this one is {}",
            record.shape
        );
        if (backend, *threads) != (&record.backend, record.threads) {
            note(format_args!(
                "the saved figures are from {backend}; threads: {threads}"
            ));
        }
    }
    record.figures = measure(&opened, &args.common.backend_config, args.common.seconds)?;

    let json = serde_json::to_string(&record)? + "\n";
    // Saved first, so that a closed output loses nothing; shown even if saving failed.
    let saved = args.save.map(|path| {
        WholeFile::replace(&path, json.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    });
    let (table, slower) = tabulate(&record, earlier.as_ref());
    let shown = io::stdout().write_all(if args.common.json { json } else { table }.as_bytes());
    saved.transpose()?;
    ensure!(
        slower.is_empty(),
        "slower than before: {}",
        slower.join("; ")
    );
    Ok(shown?)
}

/// The table, and the names of the figures that have fallen.
fn tabulate<'a>(record: &'a Record, earlier: Option<&Record>) -> (String, Vec<&'a str>) {
    let mut table = format!("{:<32}{:>12}{:>9}", "", "mean", "error");
    if earlier.is_some() {
        table += &format!("{:>12}{:>9}{:>9}", "saved", "change", "noise");
    }
    let mut slower = Vec::new();
    for figure in &record.figures {
        let (name, mean) = (&figure.name, figure.mean());
        let error = percent(figure.standard_error() / mean);
        table += &format!("\n{name:<32}{mean:>12.0}{error:>9}");
        let mut saved = earlier.iter().flat_map(|earlier| &earlier.figures);
        if let Some(saved) = saved.find(|saved| saved.name == *name) {
            let change = figure.since(saved);
            let (gain, noise) = (100.0 * change.gain, percent(change.noise));
            table += &format!("{:>12.0}{gain:>+8.1}%{noise:>9}", saved.mean());
            if change.is_slowdown() {
                table += "  SLOWER";
                slower.push(&**name);
            }
        }
    }
    (table + "\n", slower)
}
