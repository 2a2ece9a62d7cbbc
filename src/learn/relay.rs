//! A backend whose network can be replaced while games go on.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::student::{Asker, ask};
use super::{POLL, Plan, Shared};
use crate::backend::{Appetite, Backend, BackendError, Batch, Health, Lane, Outputs};
use crate::encode::InputFormat;
use crate::eval::Evaluator;

/// Self-play's weights are renewed after this share of the time so far, within limits.
const PERIOD_SHARE: f64 = 0.02;
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
/// A period is at least so many times as long as the last renewal took.
const REST_FACTOR: u32 = 8;

pub struct Relay {
    pub evaluator: Evaluator,
    switch: Switch,
}

#[derive(Clone)]
struct Switch(Arc<RwLock<Arc<dyn Backend>>>);

impl Relay {
    pub fn new(backend: Arc<dyn Backend>, format: InputFormat, plan: &Plan) -> Result<Relay> {
        let cache_bytes = plan
            .self_play(plan.play.visits, &*backend)
            .cache_bytes(backend.hints());
        let switch = Switch(Arc::new(RwLock::new(backend)));
        Ok(Relay {
            evaluator: Evaluator::new(Arc::new(switch.clone()), format, cache_bytes)?,
            switch,
        })
    }

    /// Keeps self-play's network up to date until the run stops.
    pub fn refresh(&self, shared: &Shared, asker: &Asker) -> Result<()> {
        let (mut steps, mut due) = (shared.steps.load(Relaxed), Instant::now());
        while !shared.is_stopping() {
            thread::sleep(POLL);
            let (fallback, begun) = (shared.fallback().clone(), Instant::now());
            if let Some(best) = fallback {
                self.replace(best);
            } else if begun >= due
                && shared.steps.load(Relaxed) > steps
                && let Some(snapshot) = ask(asker, false)
            {
                steps = snapshot.state.steps();
                self.replace(shared.plan.setup.open(snapshot.state.averaged_network())?);
                let period = shared
                    .start
                    .elapsed()
                    .mul_f64(PERIOD_SHARE)
                    .clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
                due = begun + period.max(REST_FACTOR * begun.elapsed());
            }
        }
        Ok(())
    }

    fn replace(&self, backend: Arc<dyn Backend>) {
        if self.switch.set(backend) {
            self.evaluator.clear_cache();
        }
    }
}

impl Switch {
    fn get(&self) -> Arc<dyn Backend> {
        self.0.read().expect("no holder of the lock panics").clone()
    }

    /// Whether that changed anything.
    fn set(&self, backend: Arc<dyn Backend>) -> bool {
        let old = std::mem::replace(
            &mut *self.0.write().expect("no holder of the lock panics"),
            backend.clone(),
        );
        !Arc::ptr_eq(&old, &backend)
    }
}

impl Backend for Switch {
    fn describe(&self) -> String {
        self.get().describe()
    }

    fn appetite(&self) -> Appetite {
        self.get().appetite()
    }

    fn health(&self) -> Health {
        self.get().health()
    }

    fn verify(&self) {
        self.get().verify();
    }

    fn lane(&self) -> Result<Box<dyn Lane>, BackendError> {
        let backend = self.get();
        Ok(Box::new(SwitchedLane {
            lane: backend.lane()?,
            backend,
            switch: self.clone(),
        }))
    }
}

struct SwitchedLane {
    lane: Box<dyn Lane>,
    /// The one that `lane` belongs to.
    backend: Arc<dyn Backend>,
    switch: Switch,
}

impl Lane for SwitchedLane {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        let newest = self.switch.get();
        if !Arc::ptr_eq(&newest, &self.backend) {
            (self.lane, self.backend) = (newest.lane()?, newest);
        }
        self.lane.submit(batch)
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.lane.collect(batch, outputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::CpuBackend;
    use crate::net::{Network, Shape};

    #[test]
    fn a_batch_in_flight_keeps_its_network_and_the_next_gets_the_new_one() {
        let backends = [1, 2].map(|seed| {
            Arc::new(CpuBackend::new(
                Network::random(Shape::new(8, 1), seed).into(),
            )) as Arc<dyn Backend>
        });
        let (mut batch, mut outputs) = (Batch::default(), Outputs::default());
        batch.push_with(|_, moves| moves.push(0));
        let expected = backends.each_ref().map(|backend| {
            backend.lane().unwrap().run(&batch, &mut outputs).unwrap();
            outputs.logits[0]
        });
        assert_ne!(expected[0], expected[1]);

        let switch = Switch(Arc::new(RwLock::new(backends[0].clone())));
        let mut lane = switch.lane().unwrap();
        lane.submit(&batch).unwrap();
        assert!(switch.set(backends[1].clone()) && !switch.set(backends[1].clone()));
        lane.collect(&batch, &mut outputs).unwrap();
        assert_eq!(outputs.logits, expected[..1]);
        lane.run(&batch, &mut outputs).unwrap();
        assert_eq!(outputs.logits, expected[1..]);
    }
}
