//! Standard output and the log file. Both get each line whole and at once.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::Path;

/// A GUI may never read standard error, and a full pipe would block. The smallest holds this much.
const MAX_WARNED_BYTES: usize = 4096;

#[derive(Default)]
pub struct UciOutput {
    log: Option<File>,
    /// Of the warnings on standard error.
    warned_bytes: usize,
    /// Whether status lines go to the log alone.
    pub quiet: bool,
}

impl UciOutput {
    /// Appends to `path` from now on. A log that cannot be had is worth only a warning.
    pub fn log_to(&mut self, path: Option<&Path>) -> io::Result<()> {
        self.log = None;
        let Some(path) = path else {
            return Ok(());
        };
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        match folder.and_then(|()| File::options().append(true).create(true).open(path)) {
            Ok(file) => {
                self.log = Some(file);
                self.diagnostic(format_args!("Logging to {}.", path.display()));
                Ok(())
            }
            Err(error) => self.warning(format_args!("cannot log to {}: {error}", path.display())),
        }
    }

    fn record(&mut self, text: &str) {
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.write_all(text.as_bytes())) {
            self.log = None;
            // A failure of standard output will show at its next line.
            let _ = self.warning(format_args!("the log file ends here: {error}"));
        }
    }

    pub fn record_input(&mut self, line: &str) {
        if self.log.is_some() {
            self.record(&format!(">> {line}\n"));
        }
    }

    pub fn line(&mut self, line: impl Display) -> io::Result<()> {
        let text = format!("{line}\n");
        self.record(&text);
        let mut stream = io::stdout().lock();
        stream.write_all(text.as_bytes())?;
        stream.flush()
    }

    /// Every line of the text becomes an `info string`, so that none can pass for a reply.
    fn info(&mut self, text: impl Display) -> io::Result<()> {
        let text = text.to_string();
        let mut lines = text.split(['\n', '\r']).filter(|line| !line.is_empty());
        lines.try_for_each(|line| self.line(format_args!("info string {line}")))
    }

    /// Goes to standard error too, which some GUIs show where they hide an `info string`.
    pub fn warning(&mut self, text: impl Display) -> io::Result<()> {
        let line = format!("{text}\n");
        if !io::stdout().is_terminal() && self.warned_bytes + line.len() <= MAX_WARNED_BYTES {
            self.warned_bytes += line.len();
            // Nobody need be listening.
            let _ = io::stderr().write_all(line.as_bytes());
        }
        self.info(text)
    }

    /// Nibbler shows its user an `info string` that begins so.
    pub fn error(&mut self, text: impl Display) -> io::Result<()> {
        self.warning(format_args!("ERROR: {text}"))
    }

    pub fn status(&mut self, text: impl Display) -> io::Result<()> {
        if !self.quiet {
            return self.info(text);
        }
        self.record(&format!("info string {text}\n"));
        Ok(())
    }

    /// A status line for standard error.
    pub fn diagnostic(&mut self, line: impl Display) {
        let text = format!("{line}\n");
        self.record(&text);
        if !self.quiet {
            // Nobody need be listening.
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}
