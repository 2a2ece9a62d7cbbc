//! Restarts a teacher that crashes, hangs or answers nonsense, unless it keeps doing so.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Error, Result};

use super::session::{TeacherProgram, TeacherSession};

/// A teacher is given up once it has failed this often without a recovery.
const MAX_FAILURES: u32 = 5;
/// The answers in a row that count as a recovery.
const RECOVERY: u64 = 20;

pub struct TeacherSupervisor<'a> {
    /// What an error calls the teacher.
    name: &'static str,
    program: &'a TeacherProgram,
    stop: &'a AtomicBool,
    /// `None` before the first attempt and after a failure.
    session: Option<TeacherSession<'a>>,
    /// Since the last recovery.
    failures: u32,
}

impl<'a> TeacherSupervisor<'a> {
    pub fn new(name: &'static str, program: &'a TeacherProgram, stop: &'a AtomicBool) -> Self {
        TeacherSupervisor {
            name,
            program,
            stop,
            session: None,
            failures: 0,
        }
    }

    /// Has the teacher do `work`, and returns the cause if that fails. The next attempt then starts
    /// a new process. An error means that the teacher has been given up.
    pub fn attempt(
        &mut self,
        work: impl FnOnce(&mut TeacherSession) -> Result<()>,
    ) -> Result<Option<Error>> {
        let Err(failure) = self.session().and_then(work) else {
            return Ok(None);
        };
        let has_recovered = self.session.take().is_some_and(|it| it.answers >= RECOVERY);
        self.failures = if has_recovered { 1 } else { self.failures + 1 };
        // Every wait fails once `stop` is set.
        if self.failures < MAX_FAILURES || self.stop.load(Relaxed) {
            return Ok(Some(failure));
        }
        Err(failure.context(format!(
            "{} failed {MAX_FAILURES} times in a row",
            self.name
        )))
    }

    fn session(&mut self) -> Result<&mut TeacherSession<'a>> {
        Ok(match &mut self.session {
            Some(session) => session,
            none => none.insert(TeacherSession::start(self.program, self.stop)?),
        })
    }
}
