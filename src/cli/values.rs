//! Kinds of values that several commands' flags take.

use std::ops::RangeInclusive;
use std::time::Duration;

use encoding_rs::Encoding;

use crate::util::setting::Number;

pub fn number<T: Number>(text: &str, range: RangeInclusive<T>) -> Result<T, String> {
    T::read(text, &range).map_err(|expected| format!("expected {expected}"))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    number(text, 0.001..=1e6).map(Duration::from_secs_f64)
}

pub fn minutes(text: &str) -> Result<Duration, String> {
    minutes_from(text, 0.001)
}

pub fn minutes_or_zero(text: &str) -> Result<Duration, String> {
    minutes_from(text, 0.0)
}

fn minutes_from(text: &str, least: f64) -> Result<Duration, String> {
    number(text, least..=1e7).map(|minutes| Duration::from_secs_f64(60.0 * minutes))
}

pub fn share(text: &str) -> Result<f32, String> {
    number(text, 0.0..=1.0)
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct EncodingFlag {
    /// Text encoding of PGN and EPD files, such as latin1 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let label = label.to_lowercase().replace("latin-", "latin");
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as utf-8, utf-16, latin1, windows-1250 or windows-1251")
}
