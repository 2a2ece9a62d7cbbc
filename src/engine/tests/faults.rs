//! The engine on a guarded device that goes wrong, hangs, starts late or wants tuning.

use super::*;
use crate::backend::Precision;
use crate::backend::cpu::CpuBackend;
use crate::devices::checked::tests::{Mock, corrupt, guarded, network};

#[derive(Clone, Default)]
struct Flag(Arc<AtomicBool>);

impl Flag {
    fn set(&self, value: bool) {
        self.0.store(value, SeqCst);
    }

    fn get(&self) -> bool {
        self.0.load(SeqCst)
    }

    fn wait_until(&self, value: bool) {
        while self.get() != value {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

struct Computer {
    mock: Mock,
    /// While it is set, the device does not open.
    is_starting: Flag,
    wants_tuning: bool,
    is_tuning: Flag,
    /// Setting it lets the tuning finish.
    is_tuned: Flag,
}

impl Computer {
    fn with(mock: Mock) -> Computer {
        Computer {
            mock,
            is_starting: Flag::default(),
            wants_tuning: false,
            is_tuning: Flag::default(),
            is_tuned: Flag::default(),
        }
    }

    fn bench(self) -> Bench {
        let mut bench = Bench::new(Machine::default());
        let (wake, woken) = mpsc::channel();
        let wake = move || wake.send(()).unwrap_or(());
        bench.engine = Engine::new(bench.engine.options.clone(), Arc::new(self), wake);
        bench.woken = woken;
        bench
    }
}

impl Open for Computer {
    fn open(&self, choice: &BackendConfig) -> Result<OpenNetwork> {
        let backend: Arc<dyn Backend> = if choice.backend == BackendKind::Cpu {
            Arc::new(CpuBackend::new(network()))
        } else {
            self.is_starting.wait_until(false);
            Arc::new(guarded(std::slice::from_ref(&self.mock), Precision::Fp32).0)
        };
        let tuned = if self.is_tuned.get() { ", tuned" } else { "" };
        Ok(OpenNetwork {
            network: network(),
            name: "a network".into(),
            sha256: [0; 32],
            note: backend.describe() + tuned,
            backend,
            threads: 2,
            warning: None,
            alarm: Default::default(),
        })
    }

    fn can_tune(&self, _: &BackendConfig) -> bool {
        self.wants_tuning
    }

    fn tune(&self, _: &BackendConfig, stop: &AtomicBool) -> Result<bool> {
        self.is_tuning.set(true);
        while !stop.load(SeqCst) && !self.is_tuned.get() {
            thread::sleep(Duration::from_micros(200));
        }
        self.is_tuning.set(false);
        Ok(self.is_tuned.get())
    }
}

fn warnings(bench: &Bench) -> usize {
    let is_warning = |event: &&Event| matches!(event, Event::Warning(_));
    bench.events.iter().filter(is_warning).count()
}

fn root_value(bench: &mut Bench, visits: u64) -> f32 {
    bench.go(&Game::default(), nodes(visits));
    bench.wait(Bench::has_answered);
    let summary = bench.answer().report.summary.unwrap();
    assert_eq!(summary.visits, visits);
    summary.network_values.q
}

#[test]
fn a_fault_drops_the_tree_and_the_cache_and_spares_another_engine() {
    let is_wrong = Flag::default();
    let switch = is_wrong.clone();
    let faulty = Mock::new(move |at, outputs| match (switch.get(), at.context) {
        // It spoils the root's evaluation, where no check is looking, and is lost soon after.
        (true, 0) if outputs.values.len() == 1 => {
            corrupt(outputs);
            Ok(())
        }
        (true, 0) if outputs.values.len() > 3 => Err("gone"),
        _ => Ok(()),
    });
    thread::scope(|scope| {
        let healthy = scope.spawn(|| {
            let mut bench = Computer::with(Mock::healthy()).bench();
            bench.go(&Game::default(), nodes(2_000));
            bench.wait(Bench::has_answered);
            assert_eq!(warnings(&bench), 0);
            bench.answer().report.summary.unwrap().network_values.q
        });
        let mut bench = Computer::with(faulty).bench();
        root_value(&mut bench, 20);
        bench.send(Command::NewGame);
        is_wrong.set(true);
        bench.go(&Game::default(), nodes(2_000));
        bench.wait(|bench| bench.has_said("mock 1") && bench.has_answered());
        assert!(bench.has_said("the mock failed: gone; dropping") && warnings(&bench) == 1);
        bench.events.clear();
        assert_eq!(root_value(&mut bench, 2_500), healthy.join().unwrap());
    });
}

#[test]
fn a_device_that_stays_wrong_is_given_up_for_the_cpu() {
    let mut bench = Computer::with(Mock::new(|_, outputs| {
        corrupt(outputs);
        Ok(())
    }))
    .bench();
    bench.go(&Game::default(), move_time(1_000));
    bench.wait(|bench| !bench.engine.loader.uses_device() && warnings(bench) > 0);
    bench.wait_for_visits(50);
    bench.pass(1_000);
    assert!(bench.has_said("where the CPU gives") && warnings(&bench) == 1);
    assert!(bench.answer().report.summary.is_some());
}

#[test]
fn the_cpu_moves_on_time_while_the_driver_holds_the_search() {
    let is_hung = Flag::default();
    let hangs = is_hung.clone();
    let mut bench = Computer::with(Mock::new(move |_, _| {
        hangs.wait_until(false);
        Ok(())
    }))
    .bench();
    root_value(&mut bench, 20);
    bench.send(Command::NewGame);
    is_hung.set(true);
    for _ in 0..2 {
        bench.go(&Game::default(), move_time(1_000));
        bench.pass(250);
        bench.wait_for_visits(50);
        bench.pass(750);
        assert_eq!(warnings(&bench), 0);
        assert!(bench.answer().report.summary.is_some());
    }
    is_hung.set(false);
    bench.wait(|bench| bench.engine.loader.is_ready());
}

#[test]
fn analysis_begins_on_the_cpu_and_moves_to_a_late_device() {
    let is_used = Flag::default();
    let used = is_used.clone();
    let computer = Computer::with(Mock::new(move |_, _| {
        used.set(true);
        Ok(())
    }));
    let is_starting = computer.is_starting.clone();
    is_starting.set(true);
    let mut bench = computer.bench();
    let infinite = Limits {
        infinite: true,
        ..Limits::default()
    };
    bench.go(&Game::default(), infinite);
    bench.pass(4_000);
    bench.wait_for_visits(50);
    assert!(bench.has_said("until the device is ready") && !is_used.get());
    is_starting.set(false);
    bench.wait(|_| is_used.get());
    assert!(!bench.has_answered());
}

#[test]
fn tuning_waits_until_no_clock_can_be_running_and_gives_way_at_once() {
    let computer = Computer {
        wants_tuning: true,
        ..Computer::with(Mock::healthy())
    };
    let (is_tuning, is_tuned) = (computer.is_tuning.clone(), computer.is_tuned.clone());
    let mut bench = computer.bench();
    bench.send(Command::IsReady);
    bench.wait(Bench::is_ready);
    assert_eq!(
        bench.engine.leisure(bench.now()),
        Some(Duration::from_secs(3))
    );
    bench.pass(3_000);
    is_tuning.wait_until(true);

    bench.go(&Game::default(), clock(300_000, 0));
    is_tuning.wait_until(false);
    bench.wait_for_visits(10);
    bench.send(Command::Stop);
    bench.wait(|bench| !bench.engine.loader.is_busy());
    bench.pass(600_000);
    assert!(bench.engine.loader.has_chore());
    bench.pass(3_000);
    is_tuning.wait_until(true);

    is_tuned.set(true);
    bench.wait(|bench| bench.has_said("mock 0 in Fp32, tuned"));
    assert_eq!(bench.engine.leisure(bench.now()), None);
    bench.events.clear();
    root_value(&mut bench, 20);
}
