//! `ouzel bench` alone: the main figures, to keep and to compare.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Common, percent};
use crate::bench::record::Record;
use crate::bench::suite::measure;
use crate::cli::note;
use crate::util::file;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Keep the figures in this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with saved figures; fail if one has fallen beyond the noise
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    let earlier = args.compare.as_deref().map(Record::read).transpose()?;
    if let Some(path) = &args.save {
        Record::check_replaceable(path)?;
    }
    let opened = args.common.open()?;
    let mut record = Record::new(&opened);
    if let Some(earlier) = &earlier
        && let Some(warning) = record.check_comparable(earlier)?
    {
        note(warning);
    }
    record.figures = measure(&opened, &args.common.backend_config, args.common.seconds)?;

    let json = serde_json::to_string(&record)? + "\n";
    // Saved first, so that a closed output loses nothing; shown even if saving failed.
    let saved = args.save.map(|path| file::replace(&path, json.as_bytes()));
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
            let gain = 100.0 * change.gain;
            let noise = percent(change.noise);
            table += &format!("{:>12.0}{gain:>+8.1}%{noise:>9}", saved.mean());
            if change.is_slowdown() {
                table += "  SLOWER";
                slower.push(&**name);
            }
        }
    }
    (table + "\n", slower)
}
