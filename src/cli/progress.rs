//! Progress bars, drawn on standard error and only when that is a terminal.

use std::fmt::Write;
use std::time::Instant;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressState, ProgressStyle};

/// A bar that counts `unit` up to `total`, with the time left.
pub fn bar(total: u64, unit: &str) -> ProgressBar {
    let line = format!("{{bar:24}} {{human_pos}}/{{human_len}} {unit}{{time_left}}");
    styled(ProgressBar::new(total), &line)
}

/// A bar for work whose unit would mean nothing to the user.
pub fn percent(total: u64) -> ProgressBar {
    styled(ProgressBar::new(total), "{bar:24} {percent}%{time_left}")
}

/// A running count of `unit`, for work of unknown length.
pub fn counter(unit: &str) -> ProgressBar {
    let line = format!("{{spinner}} {{human_pos}} {unit}, {{elapsed}}");
    styled(ProgressBar::no_length(), &line)
}

/// A [`bar`] if the total is known, and else a [`counter`].
pub fn towards(total: Option<u64>, unit: &str) -> ProgressBar {
    total.map_or_else(|| counter(unit), |total| bar(total, unit))
}

/// The mean rate since `start`.
pub fn per_second(count: u64, start: Instant) -> HumanCount {
    HumanCount((count as f64 / start.elapsed().as_secs_f64()) as u64)
}

/// The message has a line of its own, as 80 columns would cut it short beside the count.
fn styled(bar: ProgressBar, line: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{line}\n{{wide_msg}}"));
    let style = style.expect("the template is well formed");
    bar.with_style(style.with_key("time_left", time_left))
}

/// Nothing, until there is a pace to go by.
fn time_left(state: &ProgressState, out: &mut dyn Write) {
    if state.pos() > 0 {
        // It writes to a string.
        let _ = write!(out, ", {:#} left", HumanDuration(state.eta()));
    }
}
