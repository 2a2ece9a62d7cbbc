//! Progress bars, drawn on standard error and only when that is a terminal.

use indicatif::{ProgressBar, ProgressStyle};

/// A bar that counts `unit` up to `total`, with the time left and the message last set on it.
pub fn bar(total: u64, unit: &str) -> ProgressBar {
    let template =
        format!("{{bar:24}} {{human_pos}}/{{human_len}} {unit}, {{eta}} left  {{wide_msg}}");
    styled(ProgressBar::new(total), &template)
}

/// A running count of `unit`, for work of unknown length.
pub fn counter(unit: &str) -> ProgressBar {
    let template = format!("{{spinner}} {{human_pos}} {unit}, {{elapsed}}  {{wide_msg}}");
    styled(ProgressBar::no_length(), &template)
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.with_style(ProgressStyle::with_template(template).expect("the template is well formed"))
}
