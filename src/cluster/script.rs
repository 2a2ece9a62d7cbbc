//! The batch script of a job: this program again, in the same working folder.

use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result};

use crate::util::setting::Settings;
use crate::util::spawn;

/// The arguments of a job.
pub struct JobArgs(pub Vec<OsString>);

impl JobArgs {
    pub fn new(command: &str) -> JobArgs {
        JobArgs(vec![command.into()])
    }

    /// Joined to its value, which may then begin with a dash.
    pub fn flag(&mut self, flag: &str, value: impl AsRef<OsStr>) {
        self.0.push_mut(format!("--{flag}=").into()).push(value);
    }

    pub fn optional(&mut self, flag: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.flag(flag, value.to_string());
        }
    }

    pub fn settings(&mut self, settings: &(impl Settings + Clone)) {
        let described = settings.describe().into_iter();
        let flags = described.filter(|(flag, _)| !flag.is_empty());
        flags.for_each(|(flag, value)| self.flag(&flag, value));
    }
}

pub struct Script {
    /// All but the argument that has the task's number.
    start: Vec<u8>,
    /// That argument's text around the number.
    numbered: Option<[String; 2]>,
}

impl Script {
    pub fn new(args: &[OsString]) -> Result<Script> {
        let program = spawn::own_command().context("cannot find this program's own file")?;
        let folder = env::current_dir().context("cannot find the working folder")?;
        let mut start = b"#!/bin/sh\ncd ".to_vec();
        start.extend(quote(folder.as_os_str()));
        // Slurm signals the script's process, which must therefore become the program.
        start.extend(b" && exec");
        for word in program.iter().chain(args) {
            start.push(b' ');
            start.extend(quote(word));
        }
        Ok(Script {
            start,
            numbered: None,
        })
    }

    /// Adds an argument with the task's number in it.
    pub fn numbered(self, before: &str, after: &str) -> Script {
        Script {
            numbered: Some([before, after].map(String::from)),
            ..self
        }
    }

    /// `number` is an arithmetic expression of the shell.
    pub(super) fn text(&self, number: &str) -> Vec<u8> {
        let mut text = self.start.clone();
        if let Some([before, after]) = &self.numbered {
            text.push(b' ');
            text.extend(quote(before.as_ref()));
            text.extend(format!("$(({number}))").bytes());
            text.extend(quote(after.as_ref()));
        }
        text.push(b'\n');
        text
    }
}

fn quote(word: &OsStr) -> Vec<u8> {
    let mut quoted = vec![b'\''];
    for &byte in word.as_encoded_bytes() {
        match byte {
            b'\'' => quoted.extend(br"'\''"),
            // `sbatch` refuses a script in which a line feed follows.
            b'\r' => quoted.extend(b"\r''"),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn the_shell_reads_any_word_back() {
        let word: Vec<u8> = (1..=255).chain(*b"\r\n'' $(echo) `echo`").collect();
        let line = [&b"printf %s "[..], &quote(OsStr::from_bytes(&word))].concat();
        let mut shell = Command::new("sh");
        let printed = shell.arg("-c").arg(OsStr::from_bytes(&line)).output();
        assert_eq!(printed.unwrap().stdout, word);
    }
}
