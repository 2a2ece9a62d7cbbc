//! A stream that picks a device for each batch, checks what comes back, and outlives faults.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::replicas::{Replica, Replicas};
use super::self_check::SelfCheck;
use crate::backend::{Backend, BackendError, Batch, Outputs, Precision, Stream, Tolerance};
use crate::util::memory::drop_in_background;
use crate::util::sync::lock;

/// The CPU redoes `FREE_OVERFLOWS` positions that overflow fp16 on a device, and one more for each
/// `BATCHES_PER_OVERFLOW` of its batches. Beyond that the device is better off in fp32.
const FREE_OVERFLOWS: u64 = 8;
const BATCHES_PER_OVERFLOW: u64 = 1000;

/// Moves to the new replicas once the backend has recovered from a fault, and fails until then.
pub struct CheckedStream {
    pub streams: ReplicaStreams,
    pub latest: Arc<Mutex<Arc<Replicas>>>,
}

impl Stream for CheckedStream {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        if self.streams.replicas.ensure_current().is_err() {
            let latest = lock(&self.latest).clone();
            latest.ensure_current()?;
            self.streams = ReplicaStreams::new(latest)?;
        }
        self.streams.submit(batch)
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.streams.collect(batch, outputs)
    }
}

struct InFlight {
    replica: usize,
    check: Option<SelfCheck>,
    submitted: Instant,
    /// Some drivers do the work when they are given it.
    submit_time: Duration,
}

/// A stream on each replica of one epoch, or one on the CPU if there is none.
pub struct ReplicaStreams {
    replicas: Arc<Replicas>,
    streams: Vec<Box<dyn Stream>>,
    in_flight: Option<InFlight>,
}

impl ReplicaStreams {
    pub fn new(replicas: Arc<Replicas>) -> Result<ReplicaStreams, BackendError> {
        let open = |replica: &Replica| {
            let stream = replica.backend.stream();
            let stream = stream.map_err(|error| replicas.report_error(replica, error))?;
            Ok(match &replicas.pool.members[replica.device].duty {
                Some(duty) => duty.cap(stream),
                None => stream,
            })
        };
        let streams = match &replicas.all[..] {
            [] => vec![replicas.reference.cpu().stream()?],
            all => all.iter().map(open).collect::<Result<_, _>>()?,
        };
        Ok(ReplicaStreams {
            replicas,
            streams,
            in_flight: None,
        })
    }

    /// Gives every device a batch of nothing but a self-check.
    pub fn verify(&mut self) -> Result<(), BackendError> {
        let nothing = Batch::default();
        for replica in 0..self.replicas.all.len() {
            let check = lock(&self.replicas.all[replica].timer).unscheduled();
            self.submit_to(replica, &nothing, Some(check))?;
            self.collect(&nothing, &mut Outputs::default())?;
        }
        self.replicas.ensure_current()
    }

    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        self.in_flight = None;
        if self.replicas.all.is_empty() {
            return self.streams[0].submit(batch);
        }
        if batch.is_empty() {
            return Ok(());
        }
        let balancer = self.replicas.balancer.as_ref();
        let replica = balancer.map_or(0, |balancer| lock(balancer).assign(batch.len()));
        let check = lock(&self.replicas.all[replica].timer).next(batch.len(), Instant::now());
        self.submit_to(replica, batch, check)
    }

    fn submit_to(
        &mut self,
        replica: usize,
        batch: &Batch,
        mut check: Option<SelfCheck>,
    ) -> Result<(), BackendError> {
        let replicas = &self.replicas;
        replicas.ensure_current()?;
        if let Some(check) = &mut check {
            check.fill(batch, &replicas.reference.known);
        }
        let submitted = Instant::now();
        let sent = check.as_ref().map_or(batch, |check| &check.batch);
        let outcome = self.streams[replica].submit(sent);
        outcome.map_err(|error| replicas.report_error(&replicas.all[replica], error))?;
        self.in_flight = Some(InFlight {
            replica,
            check,
            submitted,
            submit_time: submitted.elapsed(),
        });
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        let replicas = &self.replicas;
        if replicas.all.is_empty() {
            return self.streams[0].collect(batch, outputs);
        }
        replicas.ensure_current()?;
        let Some(flight) = self.in_flight.take() else {
            *outputs = Outputs::default();
            return Ok(());
        };
        let replica = &replicas.all[flight.replica];
        let start = Instant::now();
        let sent = flight.check.as_ref().map_or(batch, |check| &check.batch);
        let outcome = self.streams[flight.replica].collect(sent, outputs);
        outcome.map_err(|error| replicas.report_error(replica, error))?;
        replica.batches.fetch_add(1, Relaxed);
        if let Some(balancer) = replicas.balancer.as_ref().filter(|_| !batch.is_empty()) {
            let waited = flight.submit_time + start.elapsed();
            lock(balancer).record(flight.replica, batch.len(), waited);
        }
        if let Some(check) = &flight.check {
            let tolerance = Tolerance::generous(replica.precision);
            let outcome = check.compare(outputs, &replicas.reference.known, tolerance);
            outcome.map_err(|cause| replicas.report_wrong_answer(replica, cause))?;
        }
        if !outputs.is_finite() {
            self.redo_non_finite(replica, batch, outputs)?;
        }
        if flight.check.is_some() {
            replicas.pool.note_pass(replica.device, flight.submitted);
        }
        replicas.ensure_current()
    }

    /// Has the CPU redo, in fp32, the positions whose outputs are not finite.
    fn redo_non_finite(
        &self,
        replica: &Replica,
        batch: &Batch,
        outputs: &mut Outputs,
    ) -> Result<(), BackendError> {
        let wrong = |cause: &str| Err(self.replicas.report_wrong_answer(replica, cause.into()));
        let mut cpu = self.replicas.reference.cpu().stream()?;
        for position in 0..batch.len() {
            if outputs.is_finite_at(batch, position) {
                continue;
            }
            let mut alone = Batch::default();
            alone.push_from(batch, position);
            let mut redone = Outputs::default();
            cpu.run(&alone, &mut redone)?;
            if !redone.is_finite() {
                // The network is at fault, which is for the caller to report.
                return Ok(());
            }
            if replica.precision == Precision::Fp32 {
                return wrong("it gave a number that is not finite, and the CPU does not");
            }
            let allowed = FREE_OVERFLOWS + replica.batches.load(Relaxed) / BATCHES_PER_OVERFLOW;
            if replica.overflows.fetch_add(1, Relaxed) >= allowed {
                return wrong("half precision keeps overflowing");
            }
            outputs.values[position] = redone.values[0];
            outputs.logits[batch.span(position)].copy_from_slice(&redone.logits);
        }
        Ok(())
    }
}

impl Drop for ReplicaStreams {
    fn drop(&mut self) {
        // A failed driver may never return from a release.
        if self.replicas.ensure_current().is_err() {
            drop_in_background((mem::take(&mut self.streams), self.replicas.clone()));
        }
    }
}
