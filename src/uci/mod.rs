//! The engine's text: UCI, and lczero's console around it.

mod console;
mod format;
mod input;
#[cfg(test)]
mod manual;
mod output;
mod parse;
mod session;
mod stats;
mod train;

use std::sync::Arc;
use std::sync::mpsc;

use anyhow::Result;

use input::Input;
use session::UciSession;

use crate::engine::{Engine, FileOpener, Options};

pub struct Startup {
    pub options: Options,
    pub opener: Arc<FileOpener>,
    /// Whether to give lczero's name, which its training client looks for.
    pub as_lczero: bool,
    /// A command to run in place of those on standard input.
    pub command: Option<String>,
    /// What was wrong with the configuration file.
    pub warnings: Vec<String>,
}

/// Serves commands until `quit` or the end of the input.
pub fn run(mut startup: Startup) -> Result<()> {
    let (sender, inputs) = mpsc::channel();
    match startup.command.take() {
        Some(command) => {
            sender.send(Input::Line(command))?;
            sender.send(Input::End)?;
        }
        None => input::read_stdin(sender.clone()),
    }
    let engine = Engine::new(startup.options.clone(), startup.opener.clone(), move || {
        // The session may be over by now.
        let _ = sender.send(Input::Wake);
    });
    let mut session = UciSession::new(engine, startup)?;
    while !session.is_over() {
        let input = inputs.recv_timeout(session.next_wakeup());
        session.receive(input.unwrap_or(Input::Wake))?;
    }
    Ok(session.close()?)
}
