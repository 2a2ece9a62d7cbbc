//! Parameters that users can set. One declaration yields the UCI option, the flag and the line
//! in the manual.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

#[cfg(feature = "cli")]
mod flags;
#[cfg(feature = "cli")]
pub use flags::Flags;

/// A structure whose fields users can set. Its `Default` gives the defaults.
pub trait Settings: Default + Sized + 'static {
    fn settings() -> Vec<Setting<Self>>;

    /// The settings of one of its fields.
    fn nested<T: Settings>(field: Field<Self, T>) -> impl Iterator<Item = Setting<Self>> {
        T::settings()
            .into_iter()
            .map(move |setting| setting.within(field))
    }

    /// Each flag that has a value, for the record.
    fn describe(&self) -> BTreeMap<String, String>
    where
        Self: Clone,
    {
        let settings = Self::settings().into_iter();
        let values = settings.map(|setting| (setting.about.flag.to_string(), setting.value(self)));
        values.filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// The values that a setting takes.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Switch,
    Integer {
        min: String,
        max: String,
    },
    Real {
        min: String,
        max: String,
    },
    Choice(Vec<&'static str>),
    Path,
    /// Joined as in the `PATH` of the environment.
    Paths,
    /// Free text, with the word that stands for it in the usage.
    Text(&'static str),
}

/// A type that [`Setting::number`] can read.
pub trait Number: Copy + Display + FromStr + PartialOrd + Send + Sync + 'static {
    const WHOLE: bool;

    fn kind(range: &RangeInclusive<Self>) -> Kind {
        let (min, max) = (range.start().to_string(), range.end().to_string());
        if Self::WHOLE {
            Kind::Integer { min, max }
        } else {
            Kind::Real { min, max }
        }
    }

    fn read(text: &str, range: &RangeInclusive<Self>) -> Result<Self, String> {
        let noun = if Self::WHOLE {
            "whole number"
        } else {
            "number"
        };
        let value = text.parse().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| format!("a {noun} from {} to {}", range.start(), range.end()))
    }
}

macro_rules! numbers {
    ($whole:literal: $($number:ty),*) => {
        $(impl Number for $number {
            const WHOLE: bool = $whole;
        })*
    };
}
numbers!(true: u8, u16, u32, u64, usize, i32);
numbers!(false: f32, f64);

/// Finds a field of `T`.
type Field<T, V> = fn(&mut T) -> &mut V;
type Getter<T> = Box<dyn Fn(&mut T) -> String>;
type Setter<T> = Box<dyn Fn(&mut T, &str) -> Result<(), String>>;

/// How a setting is named and explained.
#[derive(Clone, Debug)]
pub struct About {
    /// The UCI option; empty if there is only a flag.
    pub name: &'static str,
    /// The long flag, without its dashes; empty if there is only an option.
    pub flag: &'static str,
    pub short: Option<char>,
    pub help: &'static str,
    pub kind: Kind,
    /// Accepted, but left out of the usage and of the answer to `uci`.
    pub hidden: bool,
}

/// One field of `T`, as users see it.
pub struct Setting<T> {
    pub about: About,
    get: Getter<T>,
    set: Setter<T>,
    repeatable: bool,
}

impl<T: 'static> Setting<T> {
    /// A setting with conversions of its own. `set` says what it expected when it fails.
    pub fn new(
        name: &'static str,
        flag: &'static str,
        kind: Kind,
        get: impl Fn(&mut T) -> String + 'static,
        set: impl Fn(&mut T, &str) -> Result<(), String> + 'static,
    ) -> Setting<T> {
        Setting {
            about: About {
                name,
                flag,
                short: None,
                help: "",
                kind,
                hidden: false,
            },
            get: Box::new(get),
            set: Box::new(set),
            repeatable: false,
        }
    }

    pub fn number<V: Number>(
        name: &'static str,
        flag: &'static str,
        range: RangeInclusive<V>,
        field: Field<T, V>,
    ) -> Setting<T> {
        let kind = V::kind(&range);
        let set = move |target: &mut T, text: &str| {
            *field(target) = V::read(text, &range)?;
            Ok(())
        };
        Setting::new(name, flag, kind, move |t| field(t).to_string(), set)
    }

    /// A number that may be absent. Empty text clears it.
    pub fn optional<V: Number>(
        name: &'static str,
        flag: &'static str,
        range: RangeInclusive<V>,
        field: Field<T, Option<V>>,
    ) -> Setting<T> {
        let kind = V::kind(&range);
        let get = move |target: &mut T| field(target).map_or(String::new(), |v| v.to_string());
        let set = move |target: &mut T, text: &str| {
            *field(target) = (!text.is_empty())
                .then(|| V::read(text, &range))
                .transpose()?;
            Ok(())
        };
        Setting::new(name, flag, kind, get, set)
    }

    pub fn switch(name: &'static str, flag: &'static str, field: Field<T, bool>) -> Setting<T> {
        let mut setting = Setting::choice(name, flag, &[("true", true), ("false", false)], field);
        setting.about.kind = Kind::Switch;
        setting
    }

    /// One of a few values, each with its word.
    pub fn choice<V: Copy + PartialEq + 'static>(
        name: &'static str,
        flag: &'static str,
        values: &'static [(&'static str, V)],
        field: Field<T, V>,
    ) -> Setting<T> {
        let words: Vec<_> = values.iter().map(|&(word, _)| word).collect();
        let expected = format!("one of {}", words.join(", "));
        let get = move |target: &mut T| {
            let found = values.iter().find(|(_, value)| value == field(target));
            found.map_or("", |(word, _)| word).to_string()
        };
        let set = move |target: &mut T, text: &str| {
            let found = values
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(text));
            *field(target) = found.ok_or(&expected)?.1;
            Ok(())
        };
        Setting::new(name, flag, Kind::Choice(words), get, set)
    }

    /// A path, which empty text clears.
    pub fn path(
        name: &'static str,
        flag: &'static str,
        field: Field<T, Option<PathBuf>>,
    ) -> Setting<T> {
        let get = move |target: &mut T| match field(target) {
            Some(path) => path.display().to_string(),
            None => String::new(),
        };
        let set = move |target: &mut T, text: &str| {
            *field(target) = (!text.is_empty()).then(|| text.into());
            Ok(())
        };
        Setting::new(name, flag, Kind::Path, get, set)
    }

    /// A list of paths, which empty text clears.
    pub fn paths(
        name: &'static str,
        flag: &'static str,
        field: Field<T, Option<PathBuf>>,
    ) -> Setting<T> {
        let mut setting = Setting::path(name, flag, field);
        setting.about.kind = Kind::Paths;
        setting
    }

    /// The line for the usage and the manual, without a full stop.
    pub fn help(mut self, help: &'static str) -> Setting<T> {
        self.about.help = help;
        self
    }

    pub fn short(mut self, short: char) -> Setting<T> {
        self.about.short = Some(short);
        self
    }

    pub fn hidden(mut self) -> Setting<T> {
        self.about.hidden = true;
        self
    }

    /// For a list with commas: each use of the flag adds to it, where otherwise the last counts.
    pub fn repeatable(mut self) -> Setting<T> {
        self.repeatable = true;
        self
    }

    /// The same setting under other names.
    pub fn renamed(mut self, name: &'static str, flag: &'static str) -> Setting<T> {
        (self.about.name, self.about.flag, self.about.short) = (name, flag, None);
        self
    }

    /// Has every value pass through `translate` first.
    pub fn reading(mut self, translate: fn(&str) -> &str) -> Setting<T> {
        let set = self.set;
        self.set = Box::new(move |target, text| set(target, translate(text)));
        self
    }

    /// Calls `note` with the flag whenever a value is set, be it the default.
    pub fn noting(mut self, note: fn(&mut T, &'static str)) -> Setting<T> {
        let (set, flag) = (self.set, self.about.flag);
        self.set = Box::new(move |target, text| set(target, text).map(|()| note(target, flag)));
        self
    }

    /// The same setting, for a structure that contains a `T`.
    fn within<Outer: 'static>(self, field: Field<Outer, T>) -> Setting<Outer> {
        let Setting {
            about,
            get,
            set,
            repeatable,
        } = self;
        Setting {
            about,
            get: Box::new(move |outer| get(field(outer))),
            set: Box::new(move |outer, text| set(field(outer), text)),
            repeatable,
        }
    }

    /// Leaves `target` as it was if `text` is no value of this setting.
    pub fn set(&self, target: &mut T, text: &str) -> Result<(), String> {
        (self.set)(target, text).map_err(|expected| format!("expected {expected}"))
    }

    pub fn value(&self, target: &T) -> String
    where
        T: Clone,
    {
        (self.get)(&mut target.clone())
    }
}
