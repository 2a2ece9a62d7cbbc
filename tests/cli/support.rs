//! Runs the binary.

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::{env, fs, path, thread};

use shakmaty::fen::Fen;
use shakmaty::uci::UciMove;
use shakmaty::{CastlingMode, Chess, Move};

pub use crate::testing::wait_until;

/// A small network with every head, for tests that need speed and not good play.
pub const TINY_NETWORK: &str = "tests/golden/se-conv-wdl-castling.pb.gz";

/// The binary that `OUZEL_BINARY` names, or else the one just built. It leaves the user's cache alone.
pub fn ouzel(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let binary = env::var_os("OUZEL_BINARY").unwrap_or(env!("CARGO_BIN_EXE_ouzel").into());
    let mut command = Command::new(path::absolute(binary).unwrap());
    command
        .args(args)
        .env("OUZEL_CACHE", path::absolute("target/tmp/cache").unwrap());
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn position(fen: &str) -> Chess {
    let fen: Fen = fen.parse().unwrap();
    fen.into_position(CastlingMode::Standard).unwrap()
}

#[track_caller]
pub fn legal_move(position: &Chess, text: &str) -> Move {
    let m = text.parse::<UciMove>().ok();
    m.and_then(|m| m.to_move(position).ok()).expect(text)
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Gives a command all its input and waits for it.
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Finished {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let input = input.as_ref();
    let output = thread::scope(|scope| {
        // A command may end without reading it.
        scope.spawn(move || stdin.write_all(input).ok());
        child.wait_with_output().unwrap()
    });
    Finished::new(output)
}

/// Runs the binary in `folder`, without input, on the words of `line`.
pub fn run_in(folder: impl AsRef<Path>, line: &str) -> Finished {
    run(ouzel(line.split(' ')).current_dir(folder), "")
}

/// Sends a process what Ctrl-C does once `is_ready`, and waits for it.
#[cfg(unix)]
pub fn interrupt_when(mut child: std::process::Child, is_ready: impl Fn() -> bool) -> Finished {
    wait_until("ready for Ctrl-C", || {
        assert!(child.try_wait().unwrap().is_none());
        is_ready()
    });
    let kill = format!("kill -INT {}", child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    Finished::new(child.wait_with_output().unwrap())
}

/// A process's state, and the ticks of CPU time that it has used.
pub fn status(process: u32) -> Option<(String, u64)> {
    let text = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
    let ticks = fields[11..13].iter().map(|n| n.parse::<u64>().unwrap());
    Some((fields[0].into(), ticks.sum()))
}

impl Finished {
    pub fn new(output: Output) -> Finished {
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Asserts a clean failure whose message holds `cause`.
    #[track_caller]
    pub fn failure(self, cause: &str) -> Finished {
        assert!(
            self.code == Some(1) && self.stderr.contains(cause),
            "{self:#?}"
        );
        self
    }
}
