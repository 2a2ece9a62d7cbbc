//! `ouzel data check`.

use std::io::{self, Write};

use anyhow::ensure;

use super::Inputs;
use crate::data::check::{DataCheck, check};
use crate::util::text::counted;

pub fn run(inputs: Inputs) -> anyhow::Result<()> {
    let DataCheck {
        files,
        games,
        positions,
        damaged,
        duplicates,
        ..
    } = inputs.scan(|files, counter| {
        check(files, |problem| {
            counter.suspend(|| writeln!(io::stdout(), "{problem}"))
        })
    })?;
    let totals = [(files, "file"), (games, "game"), (positions, "position")];
    let totals = totals.map(|(count, noun)| counted(count, noun)).join(", ");
    let rate = 100.0 * duplicates as f64 / games.max(1) as f64;
    writeln!(
        io::stdout(),
        "{totals}: {damaged} damaged, {duplicates} repeated ({rate:.1}% of the games)"
    )?;
    ensure!(
        damaged + duplicates == 0,
        "found {}",
        counted(damaged + duplicates, "problem")
    );
    Ok(())
}
