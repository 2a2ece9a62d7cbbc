//! Settings as command-line flags.

use std::ops::{Deref, DerefMut};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use super::{Kind, Setting, Settings};

impl<T: 'static> Setting<T> {
    fn is_given(&self, matches: &ArgMatches) -> bool {
        matches.value_source(self.about.flag) == Some(ValueSource::CommandLine)
    }

    /// The flag's values in order, or its default. A repeatable flag's make one list.
    fn texts(&self, matches: &ArgMatches) -> Vec<String> {
        let texts = matches.get_many::<String>(self.about.flag);
        let texts: Vec<_> = texts.into_iter().flatten().cloned().collect();
        match self.repeatable && texts.len() > 1 {
            true => vec![texts.join(",")],
            false => texts,
        }
    }

    fn arg(&self, defaults: &mut T) -> Arg {
        let about = &self.about;
        let default = (self.get)(defaults);
        let arg = Arg::new(about.flag)
            .long(about.flag)
            .short(about.short)
            .help(about.help)
            .default_values(Some(default).filter(|text| !matches!(&**text, "" | "false")))
            .hide(about.hidden)
            .action(clap::ArgAction::Append)
            .allow_negative_numbers(true);
        match &about.kind {
            Kind::Switch => arg
                .value_name("BOOL")
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true"),
            Kind::Integer { .. } => arg.value_name("N"),
            Kind::Real { .. } => arg.value_name("X"),
            Kind::Choice(words) => arg.value_name(words.join("|")),
            Kind::Path => arg.value_name("PATH"),
            Kind::Paths => arg.value_name("PATHS"),
            Kind::Text(word) => arg.value_name(word),
        }
    }
}

/// Gives a command the flags of `T`, through `#[command(flatten)]`. The command can change a
/// default with `mut_arg`, whose id is the long flag.
#[derive(Clone, Debug, Default)]
pub struct Flags<T>(pub T);

impl<T: Settings> Flags<T> {
    fn settings() -> impl Iterator<Item = Setting<T>> {
        let all = T::settings().into_iter();
        all.filter(|setting| !setting.about.flag.is_empty())
    }

    /// The flags that are on the command line, each with the value that counts.
    pub fn given(matches: &ArgMatches) -> impl Iterator<Item = (&'static str, String)> {
        let given = Self::settings().filter(|setting| setting.is_given(matches));
        given.filter_map(|setting| Some((setting.about.flag, setting.texts(matches).pop()?)))
    }
}

impl<T> Deref for Flags<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Flags<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Settings> clap::Args for Flags<T> {
    fn augment_args(command: Command) -> Command {
        let mut defaults = T::default();
        command.args(Self::settings().map(|setting| setting.arg(&mut defaults)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: Settings> clap::FromArgMatches for Flags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Flags(T::default());
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in Self::settings() {
            let flag = setting.about.flag;
            let given = setting.is_given(matches);
            let default = (setting.get)(&mut T::default());
            let texts = setting.texts(matches);
            // Two flags may share a field, and one's default must not undo the other's value.
            for text in texts.iter().filter(|&text| given || *text != default) {
                setting.set(&mut self.0, text).map_err(|reason| {
                    let message = format!("invalid value '{text}' for '--{flag}': {reason}");
                    clap::Error::raw(ErrorKind::ValueValidation, message)
                })?;
            }
        }
        Ok(())
    }
}
