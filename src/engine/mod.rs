//! Options, the clock and the search threads: commands in, typed events out.

pub mod workers;
