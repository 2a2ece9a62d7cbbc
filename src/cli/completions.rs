//! `ouzel completions`: a script with which a shell completes commands and flags.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write for
    shell: Shell,
}

pub fn run(args: Args, mut command: Command) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "ouzel", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
