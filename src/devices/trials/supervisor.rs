//! The parent's side: starts a child, and follows it until it ends, falls silent or is not wanted.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, ChildStdin, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::child::{self, ChildMessage, ChildRequest, FLAG, PREFIX};
use crate::backend::BackendError;
use crate::gpu::Device;
use crate::util::spawn;

/// How often a wait looks at the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A report may hold a compiler's log.
const MAX_LINE_BYTES: u64 = 16 << 20;
const MAX_QUOTED_CHARS: usize = 200;

pub enum ChildOutcome {
    Finished,
    Stopped,
    /// It came to no harm, but could not do the work.
    Failed(BackendError),
    /// From outside, so no candidate is to blame.
    Killed(BackendError),
    Crashed(CrashReport),
}

pub struct CrashReport {
    pub hung: bool,
    detail: String,
}

impl ChildOutcome {
    fn hang(detail: String) -> ChildOutcome {
        ChildOutcome::Crashed(CrashReport { hung: true, detail })
    }

    pub fn stalled() -> ChildOutcome {
        ChildOutcome::hang("a batch never came back".into())
    }
}

impl CrashReport {
    /// For one that came before any candidate.
    pub fn while_opening(&self, device: &Device) -> BackendError {
        BackendError(format!("{self} while opening {}", device.name))
    }
}

impl fmt::Display for CrashReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let how = if self.hung { "hung" } else { "crashed" };
        write!(f, "the driver {how} ({})", self.detail)
    }
}

/// Has a child carry out the request, with at most `timeout` between its reports. `None` if no
/// child may or can be started.
pub fn supervise(
    request: &ChildRequest,
    timeout: Duration,
    stop: &AtomicBool,
    mut on_report: impl FnMut(ChildMessage),
) -> Option<ChildOutcome> {
    if !child::is_enabled() {
        return None;
    }
    let mut process = ChildProcess::start(request).ok()?;
    // Counted in polls, so that a suspended machine does not pass for a hung driver.
    let mut silence = Duration::ZERO;
    let mut last_line = String::new();
    Some(loop {
        if stop.load(Ordering::Relaxed) {
            break ChildOutcome::Stopped;
        }
        match process.lines.recv_timeout(POLL_INTERVAL) {
            Ok(Ok(ChildMessage::Ended(Ok(())))) => break ChildOutcome::Finished,
            Ok(Ok(ChildMessage::Ended(Err(cause)))) => {
                break ChildOutcome::Failed(BackendError(cause));
            }
            Ok(Ok(ChildMessage::Stalled)) => break ChildOutcome::stalled(),
            Ok(Ok(report)) => {
                on_report(report);
                (silence, last_line) = (Duration::ZERO, String::new());
            }
            Ok(Err(noise)) => last_line = noise,
            Err(RecvTimeoutError::Timeout) if silence < timeout => silence += POLL_INTERVAL,
            Err(RecvTimeoutError::Timeout) => {
                break ChildOutcome::hang(format!("for {} s", timeout.as_secs_f64()));
            }
            Err(RecvTimeoutError::Disconnected) => break process.crash_report(&last_line),
        }
    })
}

struct ChildProcess {
    /// `None` once it has been waited for.
    child: Option<Child>,
    /// Holds the child's input open, at whose end it exits.
    _input: JoinHandle<ChildStdin>,
    /// Reports, and between them whatever else it writes.
    lines: Receiver<Result<ChildMessage, String>>,
}

impl ChildProcess {
    fn start(request: &ChildRequest) -> io::Result<ChildProcess> {
        let request = request.clone();
        let (output, sink) = io::pipe()?;
        let words = spawn::own_command()?;
        let mut command = spawn::command(&words[0]);
        command.args(&words[1..]).arg(FLAG).stdin(Stdio::piped());
        command.stdout(sink.try_clone()?).stderr(sink);
        let mut child = command.spawn()?;
        let mut input = child.stdin.take().expect("it is piped");
        let (sender, lines) = mpsc::channel();
        thread::Builder::new().spawn(move || listen(output, &sender))?;
        let send = move || {
            // If this fails, the end of the output tells more about it.
            let _ = child::write_request(&request, &mut input);
            input
        };
        Ok(ChildProcess {
            _input: thread::Builder::new().spawn(send)?,
            child: Some(child),
            lines,
        })
    }

    /// For a child whose output has ended early.
    fn crash_report(&mut self, last_line: &str) -> ChildOutcome {
        let status = self.child.take().and_then(|mut child| child.wait().ok());
        let mut detail = status.map_or("no status".into(), |status| status.to_string());
        if status.is_some_and(was_killed) {
            return ChildOutcome::Killed(BackendError(format!(
                "the trials were ended by {detail}"
            )));
        }
        if !last_line.is_empty() {
            detail += &format!(", after saying {last_line:?}");
        }
        ChildOutcome::Crashed(CrashReport {
            hung: false,
            detail,
        })
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            // A process that is stuck in a driver may take long to go.
            let _ = thread::Builder::new().spawn(move || child.wait());
        }
    }
}

/// By a user, a shutdown or a lack of memory, and not by its own fault.
fn was_killed(status: ExitStatus) -> bool {
    // Hang-up, interrupt, kill and terminate.
    #[cfg(unix)]
    return matches!(
        std::os::unix::process::ExitStatusExt::signal(&status),
        Some(1 | 2 | 9 | 15)
    );
    // What the Task Manager leaves.
    #[cfg(not(unix))]
    return status.code() == Some(1);
}

fn listen(output: impl Read, lines: &Sender<Result<ChildMessage, String>>) {
    let mut output = BufReader::new(output);
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut output)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut bytes)
    {
        let line = String::from_utf8_lossy(&bytes);
        let report = line.strip_prefix(PREFIX).map(serde_json::from_str);
        let noise = || line.trim().chars().take(MAX_QUOTED_CHARS).collect();
        let heard = report.and_then(Result::ok).ok_or_else(noise);
        if !line.trim().is_empty() && lines.send(heard).is_err() {
            return;
        }
        bytes.clear();
    }
}
