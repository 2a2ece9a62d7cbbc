//! A child process that speaks UCI, and that cannot make its parent wait for ever.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::reply::{Reply, ReplyParser};

/// How often a wait looks at the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A longer line is read as several.
const MAX_LINE_BYTES: u64 = 1 << 16;
/// Of the last words that an error quotes.
const MAX_QUOTED_CHARS: usize = 200;

pub struct Process {
    child: Child,
    input: ChildStdin,
    /// When the output ends, its last line comes as an error.
    replies: Receiver<Result<Reply, String>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Process> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .expect("both are piped");
        let (sender, replies) = mpsc::sync_channel(1);
        let process = Process {
            child,
            input,
            replies,
        };
        // It is never joined, as a script's own children may hold the pipe open.
        thread::Builder::new()
            .name("teacher's output".into())
            .spawn(move || listen(output, &sender))?;
        Ok(process)
    }

    /// Sends whole lines in one write, and waits for a reply.
    pub fn ask(&mut self, commands: &str, timeout: Duration, stop: &AtomicBool) -> Result<Reply> {
        // If this fails, the end of the output or the silence tells more about it.
        let _ = self.input.write_all(commands.as_bytes());
        let start = Instant::now();
        while !stop.load(Ordering::Relaxed) {
            match self.replies.recv_timeout(POLL_INTERVAL) {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(last)) if !last.is_empty() => bail!("it ended after saying {last:?}"),
                Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => bail!("it ended"),
                Err(RecvTimeoutError::Timeout) if start.elapsed() >= timeout => bail!(
                    "it did not answer {:?} within {} s",
                    commands.lines().last().unwrap_or_default(),
                    timeout.as_secs_f64()
                ),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        bail!("it was stopped")
    }
}

impl Drop for Process {
    /// An engine behind a script outlives the kill, but heeds `quit`. Either fails only if the
    /// process has gone already.
    fn drop(&mut self) {
        let _ = self.input.write_all(b"stop\nquit\n");
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Wakes the asking thread once for a search, however many lines that prints.
fn listen(output: impl Read, replies: &SyncSender<Result<Reply, String>>) {
    let mut output = BufReader::new(output);
    let mut parser = ReplyParser::default();
    let mut line = Vec::new();
    let mut last = Vec::new();
    while let Ok(1..) = output
        .by_ref()
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
    {
        if let Some(reply) = parser.parse_line(&String::from_utf8_lossy(&line))
            && replies.send(Ok(reply)).is_err()
        {
            return;
        }
        std::mem::swap(&mut line, &mut last);
        line.clear();
    }
    let last = String::from_utf8_lossy(&last);
    // Nobody listens once the process has been dropped.
    let _ = replies.send(Err(last.trim().chars().take(MAX_QUOTED_CHARS).collect()));
}
