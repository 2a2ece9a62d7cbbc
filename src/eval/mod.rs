//! Positions to priors and values.

pub mod choice;
