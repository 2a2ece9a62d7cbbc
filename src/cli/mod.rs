//! The command line: one module for each subcommand.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "ouzel", version, about)]
struct Cli {}

/// Runs the `ouzel` command line. The first argument is the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    Cli::parse_from(args);
    ExitCode::SUCCESS
}
