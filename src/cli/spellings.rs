//! The ways in which lczero and lc0 let their flags be written.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};

use crate::engine::Options;
use crate::util::setting::{Kind, Settings};

/// lczero's long flags. It took any prefix that only one of them has.
const LCZERO_FLAGS: [&str; 24] = [
    "help",
    "weights",
    "threads",
    "nodes",
    "visits",
    "playouts",
    "noise",
    "randomize",
    "tempdecay",
    "resignpct",
    "seed",
    "syzygypath",
    "logfile",
    "quiet",
    "uci",
    "start",
    "supervise",
    "gpu",
    "tune-only",
    "full-tuner",
    "puct",
    "fpu_reduction",
    "softmax_temp",
    "noponder",
];

/// Lets `command` take the prefixes that lczero took, whatever flags it has gained since.
pub fn with_lczero_prefixes(command: Command) -> Command {
    let longs: Vec<String> = command
        .get_arguments()
        .filter_map(|arg| Some(arg.get_long()?.into()))
        .collect();
    let is_free = |prefix: &&str| {
        let sharers = LCZERO_FLAGS.iter().filter(|flag| flag.starts_with(prefix));
        sharers.count() == 1 && !longs.iter().any(|long| long == prefix)
    };
    // clap adds `--help` too late for it to get aliases here.
    let help = Arg::new("hel")
        .long("hel")
        .aliases(["h", "he"])
        .action(ArgAction::Help);
    command.arg(help.hide(true)).mut_args(|arg| {
        match LCZERO_FLAGS
            .into_iter()
            .find(|&flag| arg.get_long() == Some(flag))
        {
            Some(flag) => arg.aliases((1..flag.len()).map(|end| &flag[..end]).filter(is_free)),
            None => arg,
        }
    })
}

/// Spells lc0's `--no-NAME` as `--NAME=false`.
pub fn with_lc0_negation(argument: &OsString) -> OsString {
    let negated = argument
        .to_str()
        .and_then(|text| text.strip_prefix("--no-"));
    let is_switch = |flag: &&str| {
        let mut settings = Options::settings().into_iter();
        settings.any(|setting| setting.about.flag == *flag && setting.about.kind == Kind::Switch)
    };
    match negated.filter(is_switch) {
        Some(flag) => format!("--{flag}=false").into(),
        None => argument.clone(),
    }
}
