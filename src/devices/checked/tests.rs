//! The checked backend on mock devices, which compute as the CPU does and then misbehave to order.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::self_check::CheckTimer;
use super::*;
use crate::backend::cpu::CpuBackend;
use crate::backend::opencl::tests::{device, unchecked};
use crate::backend::{Batch, KnownAnswers, Outputs, repeat_until_verified};
use crate::chess::{Game, sample_games};
use crate::eval::{EvalParams, Evaluator, sample_batch};
use crate::gpu::Device;
use crate::net::{PolicyHead, Shape};
use crate::util::testing::wait_until;

/// What a mock knows of a batch.
#[derive(Clone, Copy)]
pub struct BatchContext {
    /// Counts a device's batches from 0, through all its contexts.
    pub batch: u64,
    /// Counts its contexts from 0.
    pub context: u32,
    pub precision: Precision,
}

type Injector = dyn Fn(BatchContext, &mut Outputs) -> Result<(), &'static str> + Send + Sync;

#[derive(Clone)]
pub struct Mock {
    inject: Arc<Injector>,
    batches: Arc<AtomicU64>,
    /// How many more networks it will load.
    loads: Arc<AtomicU64>,
    context: u32,
    precision: Precision,
    cpu: Option<Arc<CpuBackend>>,
}

impl Mock {
    pub fn new(
        inject: impl Fn(BatchContext, &mut Outputs) -> Result<(), &'static str> + Send + Sync + 'static,
    ) -> Mock {
        Mock {
            inject: Arc::new(inject),
            batches: Arc::default(),
            loads: Arc::new(u64::MAX.into()),
            context: 0,
            precision: Precision::Auto,
            cpu: None,
        }
    }

    pub fn healthy() -> Mock {
        Mock::new(|_, _| Ok(()))
    }
}

impl Accelerator for Mock {
    fn name(&self) -> String {
        "the mock".into()
    }

    fn load(
        &self,
        network: &Arc<Network>,
        precision: Precision,
        _: &KnownAnswers,
        _: &mut Vec<String>,
    ) -> Result<Arc<dyn Backend>, BackendError> {
        self.loads
            .fetch_update(SeqCst, SeqCst, |loads| loads.checked_sub(1))
            .map_err(|_| BackendError("no more".into()))?;
        Ok(Arc::new(Mock {
            precision: match precision {
                Precision::Auto => Precision::Fp16,
                other => other,
            },
            cpu: Some(Arc::new(CpuBackend::new(network.clone()))),
            ..self.clone()
        }))
    }

    fn reopened(&self) -> Arc<dyn Accelerator> {
        Arc::new(Mock {
            context: self.context + 1,
            ..self.clone()
        })
    }
}

impl Backend for Mock {
    fn describe(&self) -> String {
        format!("mock {} in {:?}", self.context, self.precision)
    }

    fn hints(&self) -> BatchHints {
        BatchHints::on_device(8)
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new((
            self.clone(),
            self.cpu.as_ref().unwrap().stream()?,
        )))
    }

    fn precision(&self) -> Precision {
        self.precision
    }
}

impl Stream for (Mock, Box<dyn Stream>) {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        let (mock, cpu) = self;
        cpu.run(batch, outputs)?;
        let context = BatchContext {
            batch: mock.batches.fetch_add(1, SeqCst),
            context: mock.context,
            precision: mock.precision,
        };
        (mock.inject)(context, outputs).map_err(|cause| BackendError(cause.into()))
    }
}

pub fn network() -> Arc<Network> {
    Arc::new(Network::random(Shape::new(8, 1), 0))
}

/// A backend over `mocks`, and the lines that it has said.
pub fn checked(mocks: &[Mock], precision: Precision) -> (CheckedBackend, Arc<Mutex<Vec<String>>>) {
    let devices = mocks.iter().map(|mock| Arc::new(mock.clone()) as _);
    let pool = DevicePool::new(devices.collect(), precision, 100);
    let lines = Arc::new(Mutex::new(Vec::new()));
    let heard = lines.clone();
    pool.fault_listener
        .listen(move |line| lock(&heard).push(line.into()));
    (
        CheckedBackend::new(&pool, network(), &mut Vec::new()).unwrap(),
        lines,
    )
}

/// Turns every answer into a wrong one that looks possible.
pub fn corrupt(outputs: &mut Outputs) {
    outputs.logits.iter_mut().for_each(|logit| *logit += 1.5);
    for values in &mut outputs.values {
        values.q -= 0.5f32.copysign(values.q);
    }
}

fn right_answers(size: usize) -> (Batch, Outputs) {
    let (batch, mut outputs) = (sample_batch(network().format, size), Outputs::default());
    let mut stream = CpuBackend::new(network()).stream().unwrap();
    stream.run(&batch, &mut outputs).unwrap();
    (batch, outputs)
}

/// Runs batches on one stream until it fails, and counts those that were not exactly right.
fn run(backend: &CheckedBackend, batches: usize) -> (usize, Result<(), BackendError>) {
    let ((batch, right), mut outputs) = (right_answers(3), Outputs::default());
    let (mut stream, mut wrong) = (backend.stream().unwrap(), 0);
    let outcome = (0..batches).try_for_each(|_| {
        stream.run(&batch, &mut outputs)?;
        wrong += usize::from(outputs.logits != right.logits || outputs.values != right.values);
        Ok(())
    });
    (wrong, outcome)
}

#[test]
fn checks_leave_no_trace_in_the_answers() {
    let (backend, lines) = checked(&[Mock::healthy()], Precision::Auto);
    let start = Instant::now();
    let mut stream = backend.stream().unwrap();
    let mut outputs = Outputs::default();
    assert!(!backend.health().has_verified(start));
    for size in [5, 0, 1, 2, 3, 4, 9] {
        *lock(&backend.replicas().all[0].timer) = CheckTimer::default();
        let (batch, right) = right_answers(size);
        stream.run(&batch, &mut outputs).unwrap();
        assert_eq!(
            (&outputs.logits, &outputs.values),
            (&right.logits, &right.values)
        );
    }
    assert!(backend.health().has_verified(start) && !backend.health().has_verified(Instant::now()));
    assert!(backend.health().faults == 0 && lock(&lines).is_empty());
}

#[test]
fn rounding_errors_pass() {
    for (precision, error) in [(Precision::Fp32, 0.004), (Precision::Fp16, 0.05)] {
        let noisy = Mock::new(move |_, outputs| {
            outputs.logits.iter_mut().for_each(|x| *x += 4.0 * error);
            outputs
                .values
                .iter_mut()
                .for_each(|values| values.q -= error);
            Ok(())
        });
        let (backend, _) = checked(&[noisy], precision);
        (0..10).for_each(|_| backend.verify());
        assert_eq!(backend.health().faults, 0);
    }
}

#[test]
fn wrong_answers_are_caught_from_the_start_from_batch_500_and_in_the_last_slot() {
    let last_slot = |outputs: &mut Outputs| *outputs.logits.last_mut().unwrap() += 1.5;
    let not_a_number = |outputs: &mut Outputs| outputs.values[0].d = f32::NAN;
    let faults = [
        (0, corrupt as fn(&mut Outputs)),
        (500, corrupt),
        (500, last_slot),
        (7, not_a_number),
    ];
    for (first, fault) in faults {
        let mock = Mock::new(move |at, outputs| {
            if at.batch >= first {
                fault(outputs);
            }
            Ok(())
        });
        let (backend, lines) = checked(&[mock], Precision::Fp32);
        let (wrong, outcome) = run(&backend, usize::MAX);
        assert!(
            outcome
                .unwrap_err()
                .0
                .starts_with("the mock failed: it gave a")
        );
        assert!(first == 500 || wrong == 0);
        assert_eq!(backend.health().faults, 1);
        assert!(backend.pool.ensure_trusted(0).is_ok());

        backend.verify();
        let refusal = backend.pool.ensure_trusted(0).unwrap_err().0;
        assert!(refusal.starts_with("the mock has been given up"));
        assert!(backend.describe().starts_with("CPU"));
        assert!(lock(&lines).last().unwrap().contains("going on with CPU"));
        assert!(matches!(run(&backend, 5), (0, Ok(()))));
    }
}

#[test]
fn a_lost_device_fails_every_stream_until_it_has_a_new_context() {
    let mock = Mock::new(|at, _| match at {
        BatchContext {
            context: 0,
            batch: 3..,
            ..
        } => Err("gone\nwith a long log"),
        _ => Ok(()),
    });
    let (backend, lines) = checked(&[mock], Precision::Auto);
    let other_network = CheckedBackend::new(&backend.pool, network(), &mut Vec::new()).unwrap();
    let mut bystanders = [backend.stream().unwrap(), other_network.stream().unwrap()];
    assert!(run(&backend, 10).1.is_err());
    for stream in &mut bystanders {
        let error = stream.submit(&right_answers(1).0).unwrap_err();
        assert_eq!(error.0, "the mock failed: gone");
    }
    for backend in [&backend, &other_network] {
        assert!(matches!(run(backend, 5), (0, Ok(()))));
    }
    for stream in &mut bystanders {
        let (batch, mut outputs) = right_answers(1);
        stream.run(&batch, &mut outputs).unwrap();
    }
    let line = "the mock failed: gone; dropped the work since the last good check; \
                going on with mock 1 in Fp16";
    assert_eq!(*lock(&lines), [line]);
}

#[test]
fn a_rare_overflow_is_redone_and_a_frequent_one_ends_half_precision() {
    for (period, faults) in [(50, 0), (2, 1)] {
        let mock = Mock::new(move |at, outputs| {
            let is_checked = outputs.values.len() > 3;
            if at.precision == Precision::Fp16 && at.batch % period == 1 && !is_checked {
                outputs.values[1].q = f32::NAN;
                outputs.logits[0] = f32::INFINITY;
            }
            Ok(())
        });
        let (backend, _) = checked(&[mock], Precision::Auto);
        let (wrong, outcome) = run(&backend, 150);
        assert_eq!(outcome.is_err(), faults == 1);
        assert_eq!((wrong, backend.health().faults), (0, faults));
        assert_eq!(backend.precision() == Precision::Fp32, faults == 1);
        assert!(matches!(run(&backend, 5), (0, Ok(()))));
    }
}

/// A real device that keeps fp16 in memory unless it is told not to.
struct HalfStorageDevice(Device);

impl Accelerator for HalfStorageDevice {
    fn name(&self) -> String {
        self.0.name()
    }

    fn load(
        &self,
        network: &Arc<Network>,
        precision: Precision,
        _: &KnownAnswers,
        _: &mut Vec<String>,
    ) -> Result<Arc<dyn Backend>, BackendError> {
        let mut variant = "portable tile=4x16 item=4x16 vector=8 stage=0".to_owned();
        if precision != Precision::Fp32 {
            variant += " half=storage";
        }
        Ok(Arc::new(unchecked(&self.0, network.clone(), &variant)))
    }

    fn reopened(&self) -> Arc<dyn Accelerator> {
        Arc::new(HalfStorageDevice(self.0.reopened()))
    }
}

#[test]
fn activations_beyond_half_precision_are_redone_in_single_and_disturb_no_neighbour() {
    let Some(device) = device() else { return };
    let run = |scale: f32| {
        let mut network = Network::random(
            Shape {
                se: 0,
                ..Shape::new(16, 1)
            },
            0,
        );
        let PolicyHead::Convolution { hidden, .. } = &mut network.policy else {
            unreachable!()
        };
        let moves_left = &mut network.moves_left.as_mut().unwrap().conv;
        for head in [hidden, moves_left, &mut network.value.conv] {
            head.weights.iter_mut().for_each(|weight| *weight /= scale);
        }
        network
            .tower_mut()
            .input
            .weights
            .iter_mut()
            .for_each(|weight| *weight *= scale);
        let network = Arc::new(network);
        let positions = sample_batch(network.format, 20);
        let known = KnownAnswers::new(positions, &CpuBackend::new(network.clone())).unwrap();

        let pool = DevicePool::new(
            vec![HalfStorageDevice(device.clone()).reopened()],
            Precision::Fp16,
            100,
        );
        let backend = CheckedBackend::new(&pool, network, &mut Vec::new()).unwrap();
        let mut outputs = Outputs::default();
        repeat_until_verified(&backend, || {
            backend.stream()?.run(known.positions(), &mut outputs)
        })
        .unwrap();
        known.check(&outputs, backend.precision()).unwrap();
        assert!(backend.describe().starts_with("OpenCL"));
        (backend.precision(), backend.health().faults)
    };
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(run(1.0), (Precision::Fp16, 0)));
        assert_eq!(run(1e6), (Precision::Fp32, 1));
    });
}

#[test]
fn a_network_that_overflows_everywhere_is_no_fault_of_the_device() {
    let mut broken = Network::random(Shape::new(8, 1), 0);
    broken.value.output.biases[0] = f32::NAN;
    let pool = DevicePool::new(vec![Arc::new(Mock::healthy())], Precision::Fp32, 100);
    let backend = CheckedBackend::new(&pool, Arc::new(broken), &mut Vec::new()).unwrap();
    let (mut stream, mut outputs) = (backend.stream().unwrap(), Outputs::default());
    stream.run(&right_answers(2).0, &mut outputs).unwrap();
    assert!(!outputs.is_finite() && backend.health().faults == 0);
}

#[test]
fn the_other_device_carries_on_when_one_fails() {
    let is_broken = Arc::new(OnceLock::new());
    let breaks = is_broken.clone();
    let mocks = [
        Mock::new(move |_, _| breaks.get().map_or(Ok(()), |()| Err("gone"))),
        Mock::healthy(),
    ];
    let (backend, _) = checked(&mocks, Precision::Fp32);
    let counts = || mocks.each_ref().map(|mock| mock.batches.load(SeqCst));
    let before = counts();
    // The shares follow measured speeds, but even the slowest device has one.
    wait_until("used both devices", || {
        assert!(matches!(run(&backend, 200), (0, Ok(()))));
        counts()[0] > before[0] && counts()[1] > before[1]
    });

    is_broken.set(()).unwrap();
    assert!(run(&backend, usize::MAX).1.is_err());
    assert!(matches!(run(&backend, 20), (0, Ok(()))));
    assert_eq!(backend.describe(), "mock 0 in Fp32");
    assert_eq!(backend.hints().streams, 2);
}

#[test]
fn a_device_that_fails_between_networks_is_given_up_for_all_of_them() {
    // With one more load the first network gets onto the new context, and must leave it again.
    for spare_loads in [0, 1] {
        let mock = Mock::healthy();
        let (first, lines) = checked(std::slice::from_ref(&mock), Precision::Fp32);
        mock.loads.store(0, SeqCst);
        assert!(CheckedBackend::new(&first.pool, network(), &mut Vec::new()).is_err());
        assert_eq!(first.health().faults, 0);

        let second = CheckedBackend::next(&first.pool, network()).unwrap();
        mock.loads.store(spare_loads, SeqCst);
        assert_eq!(first.describe().starts_with("mock 1"), spare_loads == 1);
        let third = || CheckedBackend::next(&first.pool, network()).unwrap();
        assert!(second.describe().starts_with("CPU") && first.describe().starts_with("CPU"));
        assert!(matches!(run(&third(), 3), (0, Ok(()))));
        assert_eq!(lock(&lines).len() as u64, 1 + spare_loads);
    }
}

#[test]
fn work_is_repeated_until_a_check_follows_it() {
    let mock = Mock::new(|at, outputs| {
        if at.context == 0 && at.batch >= 2 {
            corrupt(outputs);
        }
        Ok(())
    });
    let (backend, _) = checked(&[mock], Precision::Fp32);
    let mut tries = 0;
    let (wrong, outcome) = repeat_until_verified(&backend, || {
        tries += 1;
        run(&backend, 4)
    });
    assert!(wrong == 0 && outcome.is_ok() && tries == 2);
}

#[test]
fn a_new_epoch_empties_the_cache_and_old_queues_work_again() {
    // The first batch after the first self-check is wrong, and the device is then lost.
    let mock = Mock::new(|at, outputs| match (at.context, at.batch) {
        (0, 1) => {
            outputs.values[0].m += 1.0;
            Ok(())
        }
        (0, 2..) => Err("gone"),
        _ => Ok(()),
    });
    let backend = Arc::new(checked(&[mock], Precision::Fp32).0);
    let evaluator = Evaluator::new(backend, network().format, 1 << 20).unwrap();
    let mut queue = evaluator.queue().unwrap();
    let games = sample_games(1, 3);
    let mut evaluate = |game: &Game| {
        queue.clear(&EvalParams::default());
        let ticket = queue.push_game(game);
        queue.submit().and_then(|()| queue.collect()).ok()?;
        Some(queue.get(ticket).values)
    };
    assert_eq!(evaluator.recover(), 0);
    evaluate(&games[0]).unwrap();
    let wrong = evaluate(&games[1]).unwrap();
    let then = Instant::now();
    assert_eq!(evaluate(&games[1]), Some(wrong));
    assert_eq!(evaluate(&games[2]), None);
    assert_eq!(evaluate(&games[1]), None);

    assert_eq!(evaluator.recover(), 1);
    assert!(!evaluator.has_verified(0, then) && evaluator.has_verified(1, then));
    assert!(evaluate(&games[1]).unwrap().m < wrong.m - 0.9);
}

#[test]
fn a_capped_device_starts_no_batch_before_it_has_rested() {
    let batches = Arc::new(Mutex::new(Vec::new()));
    let ends = batches.clone();
    let mock = Mock::new(move |_, _| {
        lock(&ends).push(Instant::now());
        Ok(())
    });
    let pool = DevicePool::new(vec![Arc::new(mock)], Precision::Fp32, 25);
    let backend = CheckedBackend::new(&pool, network(), &mut Vec::new()).unwrap();
    let rested = &pool.members[0].duty.as_ref().unwrap().rested;
    let due = Instant::now() + Duration::from_millis(100);
    *lock(rested) = due;
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(matches!(run(&backend, 2), (0, Ok(())))));
        }
    });
    let batches = lock(&batches);
    assert!(batches.len() == 6 && batches.iter().all(|&end| end >= due));
    assert!(*lock(rested) > due);
}
