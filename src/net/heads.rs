//! The choice among the heads of a file that has several.

use super::error::Problem;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PolicyName {
    #[default]
    Vanilla,
    Optimistic,
    Soft,
    Opponent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ValueName {
    #[default]
    Winner,
    Q,
    ShortTerm,
}

/// The heads to load. A file with one head of a kind has it under the default's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heads {
    pub policy: PolicyName,
    pub value: ValueName,
}

impl Heads {
    /// lc0's names, in the order of the variants.
    pub const POLICIES: &[(&str, PolicyName)] = &[
        ("vanilla", PolicyName::Vanilla),
        ("optimistic", PolicyName::Optimistic),
        ("soft", PolicyName::Soft),
        ("opponent", PolicyName::Opponent),
    ];

    /// lc0's names, in the order of the variants.
    pub const VALUES: &[(&str, ValueName)] = &[
        ("winner", ValueName::Winner),
        ("q", ValueName::Q),
        ("st", ValueName::ShortTerm),
    ];
}

/// The names of the heads that a file holds, loaded or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeadNames {
    pub policies: Vec<&'static str>,
    pub values: Vec<&'static str>,
}

impl HeadNames {
    pub(super) fn single() -> HeadNames {
        HeadNames {
            policies: vec![Heads::POLICIES[0].0],
            values: vec![Heads::VALUES[0].0],
        }
    }

    pub(super) fn check(&self, heads: Heads) -> Result<(), Problem> {
        let kinds = [
            (
                "policy",
                Heads::POLICIES[heads.policy as usize].0,
                &self.policies,
            ),
            ("value", Heads::VALUES[heads.value as usize].0, &self.values),
        ];
        match kinds.iter().find(|(_, name, all)| !all.contains(name)) {
            None => Ok(()),
            Some((kind, .., all)) if all.is_empty() => {
                Err(Problem::Sizes(format!("it has no {kind} head")))
            }
            Some(&(kind, name, all)) => Err(Problem::NoSuchHead {
                kind,
                name,
                present: all.join(" or "),
            }),
        }
    }
}
