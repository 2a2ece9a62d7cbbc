//! Talks to a running engine.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Dialogue {
    child: Child,
    input: Option<ChildStdin>,
    lines: Receiver<String>,
}

impl Dialogue {
    pub fn with(command: &mut Command) -> Dialogue {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Dialogue {
            input: child.stdin.take(),
            child,
            lines,
        }
    }

    #[cfg(target_os = "linux")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, lines: impl AsRef<[u8]>) {
        let input = self.input.as_mut().unwrap();
        input.write_all(&[lines.as_ref(), b"\n"].concat()).unwrap();
    }

    /// The lines up to and including the first that starts with `start`.
    pub fn until(&mut self, start: &str) -> Vec<String> {
        let deadline = Instant::now() + PATIENCE;
        let mut seen = Vec::new();
        while !seen
            .last()
            .is_some_and(|line: &String| line.starts_with(start))
        {
            let line = self
                .lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()));
            seen.push(line.unwrap_or_else(|_| panic!("no `{start}` after {seen:#?}")));
        }
        seen
    }

    /// What the engine says before it is ready again.
    pub fn ask(&mut self, lines: impl AsRef<[u8]>) -> String {
        self.send(lines);
        self.send("isready");
        let mut seen = self.until("readyok");
        seen.pop();
        seen.join("\n")
    }

    pub fn search(&mut self, lines: &str) -> Reply {
        self.send(lines);
        Reply(self.until("bestmove"))
    }

    /// Closes the input, and returns the exit status and the remaining output.
    pub fn end(mut self) -> (ExitStatus, Vec<String>) {
        self.input = None;
        self.exit()
    }

    /// Waits for the engine to exit by itself.
    pub fn exit(mut self) -> (ExitStatus, Vec<String>) {
        let deadline = Instant::now() + PATIENCE;
        let next = || {
            self.lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()
        };
        let rest = std::iter::from_fn(next).collect();
        assert!(Instant::now() < deadline, "the engine lives on");
        (self.child.wait().unwrap(), rest)
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The word after `name`.
pub fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let mut words = line.split_whitespace();
    words.find(|&word| word == name)?;
    words.next()
}

/// The lines of one search, `bestmove` last.
#[derive(Debug)]
pub struct Reply(pub Vec<String>);

impl Reply {
    pub fn best(&self) -> &str {
        self.0[self.0.len() - 1].split(' ').nth(1).unwrap()
    }

    /// The word after `name` in the line before `bestmove`.
    pub fn field(&self, name: &str) -> Option<&str> {
        field(&self.0[self.0.len() - 2], name)
    }

    pub fn count(&self, name: &str) -> u64 {
        self.field(name).unwrap().parse().unwrap()
    }

    pub fn says(&self, words: &str) -> bool {
        self.0.iter().any(|line| line.contains(words))
    }
}
