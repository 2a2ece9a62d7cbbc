//! The flags of `ouzel learn` that the user gave, apart from those left at their defaults.

use std::marker::PhantomData;

use clap::{ArgMatches, Command, FromArgMatches};

use crate::learn::RunConfig;
use crate::util::setting::{Flags, Settings};

/// The flags of `T` that are on the command line, as in a run's TOML file.
pub struct Given<T>(pub toml::Table, PhantomData<T>);

impl<T: Settings> clap::Args for Given<T> {
    fn augment_args(command: Command) -> Command {
        let defaults = RunConfig::from_nothing().describe();
        let flags = T::settings().into_iter().map(|setting| setting.about.flag);
        flags.fold(Flags::<T>::augment_args(command), |command, flag| {
            command.mut_arg(flag, |arg| {
                let is_shown = !["preset", "built-in"].contains(&flag);
                let default = defaults
                    .get(flag)
                    .filter(|text| is_shown && *text != "false");
                arg.default_values(default)
            })
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: Settings> FromArgMatches for Given<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        // It checks the values.
        Flags::<T>::from_arg_matches(matches)?;
        let given = Flags::<T>::given(matches).map(|(flag, text)| (flag.into(), text.into()));
        Ok(Given(given.collect(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
