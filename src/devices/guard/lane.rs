//! A lane that picks a device for each batch, and checks what comes back.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::checks::Check;
use super::fleet::Fault;
use super::{Post, Team, discard, lock};
use crate::backend::{Backend, BackendError, Batch, Lane, Outputs, Precision, Tolerance};

/// The CPU redoes so many overflows for a device, and one more for each so many of its batches.
/// Beyond that the device is better off in single precision.
const FREE_OVERFLOWS: u64 = 8;
const BATCHES_AN_OVERFLOW: u64 = 1000;

struct Flight {
    post: usize,
    check: Option<Check>,
    sent: Instant,
    /// Some drivers do the work when they are given it.
    submitting: Duration,
}

pub(super) struct GuardedLane {
    team: Arc<Team>,
    /// One for each of the team's posts.
    lanes: Vec<Box<dyn Lane>>,
    flight: Option<Flight>,
}

impl GuardedLane {
    pub fn new(team: &Arc<Team>) -> Result<GuardedLane, BackendError> {
        let open = |post: &Post| {
            let lane = post.backend.lane().map_err(|e| team.lost(post, e))?;
            Ok(match &team.fleet.members[post.member].duty {
                Some(duty) => duty.cap(lane),
                None => lane,
            })
        };
        Ok(GuardedLane {
            team: team.clone(),
            lanes: team.posts.iter().map(open).collect::<Result<_, _>>()?,
            flight: None,
        })
    }

    /// Gives every device a batch of nothing but a check.
    pub fn verify(&mut self) -> Result<(), BackendError> {
        let nothing = Batch::default();
        for post in 0..self.lanes.len() {
            let check = lock(&self.team.posts[post].schedule).alone();
            self.send(post, &nothing, Some(check))?;
            self.collect(&nothing, &mut Outputs::default())?;
        }
        Ok(())
    }

    fn send(
        &mut self,
        post: usize,
        batch: &Batch,
        mut check: Option<Check>,
    ) -> Result<(), BackendError> {
        let team = &self.team;
        team.is_sound()?;
        if let Some(check) = &mut check {
            check.fill(batch, &team.subject.probe);
        }
        let sent = Instant::now();
        (self.lanes[post].submit(check.as_ref().map_or(batch, |check| &check.batch)))
            .map_err(|error| team.lost(&team.posts[post], error))?;
        self.flight = Some(Flight {
            post,
            check,
            sent,
            submitting: sent.elapsed(),
        });
        Ok(())
    }

    /// Has the CPU redo, in single precision, the positions whose outputs are not finite.
    fn mend(&self, post: &Post, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        let mut cpu = self.team.subject.cpu().lane()?;
        for position in 0..batch.len() {
            if outputs.is_finite_at(batch, position) {
                continue;
            }
            let (mut alone, mut redone) = (Batch::default(), Outputs::default());
            alone.push_from(batch, position);
            cpu.run(&alone, &mut redone)?;
            if !redone.is_finite() {
                // The network is at fault, which is for the caller to report.
                return Ok(());
            }
            if post.precision == Precision::Fp32 {
                let cause = "it gave a number that is not finite, and the CPU does not";
                return Err(self.team.wrong(post, cause.into()));
            }
            let allowed =
                FREE_OVERFLOWS + post.batches.load(Ordering::Relaxed) / BATCHES_AN_OVERFLOW;
            if post.overflows.fetch_add(1, Ordering::Relaxed) >= allowed {
                let cause = "half precision keeps overflowing";
                return Err(self.team.wrong(post, cause.into()));
            }
            outputs.values[position] = redone.values[0];
            outputs.logits[batch.span(position)].copy_from_slice(&redone.logits);
        }
        Ok(())
    }
}

impl Lane for GuardedLane {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        self.flight = None;
        if batch.is_empty() {
            return Ok(());
        }
        let balance = self.team.balance.as_ref();
        let post = balance.map_or(0, |balance| lock(balance).assign(batch.len()));
        let check = lock(&self.team.posts[post].schedule).next(batch.len(), Instant::now());
        self.send(post, batch, check)
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        let team = &self.team;
        team.is_sound()?;
        let Some(flight) = self.flight.take() else {
            *outputs = Outputs::default();
            return Ok(());
        };
        let (post, start) = (&team.posts[flight.post], Instant::now());
        let carried = flight.check.as_ref().map_or(batch, |check| &check.batch);
        (self.lanes[flight.post].collect(carried, outputs)).map_err(|e| team.lost(post, e))?;
        post.batches.fetch_add(1, Ordering::Relaxed);
        if let Some(balance) = team.balance.as_ref().filter(|_| !batch.is_empty()) {
            lock(balance).record(
                flight.post,
                batch.len(),
                flight.submitting + start.elapsed(),
            );
        }
        if let Some(check) = &flight.check {
            let tolerance = Tolerance::generous(post.precision);
            (check.judge(outputs, &team.subject.probe, tolerance))
                .map_err(|cause| team.wrong(post, cause))?;
        }
        if !outputs.is_finite() {
            self.mend(post, batch, outputs)?;
        }
        if flight.check.is_some() {
            team.fleet.note_pass(post.member, flight.sent);
        }
        team.is_sound()
    }
}

impl Drop for GuardedLane {
    fn drop(&mut self) {
        if self.team.is_sound().is_err() {
            discard((std::mem::take(&mut self.lanes), self.team.clone()));
        }
    }
}

impl Team {
    fn is_sound(&self) -> Result<(), BackendError> {
        if self.fleet.faults() == self.faults {
            Ok(())
        } else {
            Err(self.fleet.last_fault())
        }
    }

    fn lost(&self, post: &Post, error: BackendError) -> BackendError {
        (self.fleet).report(post.member, self.faults, Fault::lost(error))
    }

    fn wrong(&self, post: &Post, cause: String) -> BackendError {
        let in_half = post.precision != Precision::Fp32;
        (self.fleet).report(post.member, self.faults, Fault { cause, in_half })
    }
}
