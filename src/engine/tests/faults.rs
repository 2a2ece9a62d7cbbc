//! The engine on a checked device that goes wrong, hangs, starts late or wants tuning.

use super::*;
use crate::backend::Precision;
use crate::backend::cpu::CpuBackend;
use crate::devices::checked::tests::{Mock, checked, corrupt, network};

type Flag = Watched<bool>;

struct MockOpener {
    mock: Mock,
    /// While it is set, the device does not open.
    is_starting: Flag,
    wants_tuning: bool,
    is_tuning: Flag,
    /// Setting it lets the tuning finish.
    is_tuned: Flag,
}

impl MockOpener {
    fn with(mock: Mock) -> MockOpener {
        MockOpener {
            mock,
            is_starting: Flag::default(),
            wants_tuning: false,
            is_tuning: Flag::default(),
            is_tuned: Flag::default(),
        }
    }

    fn harness(self) -> Harness {
        let mut harness = Harness::new(Machine::default());
        let (wake, woken) = mpsc::channel();
        let wake = move || wake.send(()).unwrap_or(());
        harness.engine = Engine::new(harness.engine.options.clone(), Arc::new(self), wake);
        harness.woken = woken;
        harness
    }
}

impl NetworkOpener for MockOpener {
    fn open(&self, config: &BackendConfig) -> Result<OpenNetwork> {
        let backend: Arc<dyn Backend> = if config.backend == BackendKind::Cpu {
            Arc::new(CpuBackend::new(network()))
        } else {
            self.is_starting.wait_until(|is_set| !is_set);
            Arc::new(checked(std::slice::from_ref(&self.mock), Precision::Fp32).0)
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
            fault_listener: Default::default(),
        })
    }

    fn can_tune(&self, _: &BackendConfig) -> bool {
        self.wants_tuning
    }

    fn tune(&self, _: &BackendConfig, stop: &AtomicBool) -> Result<bool> {
        self.is_tuning.set(true);
        while !stop.load(SeqCst) && !self.is_tuned.get() {
            thread::yield_now();
        }
        self.is_tuning.set(false);
        Ok(self.is_tuned.get())
    }
}

fn warnings(harness: &Harness) -> usize {
    let is_warning = |event: &&EngineEvent| matches!(event, EngineEvent::Warning(_));
    harness.events.iter().filter(is_warning).count()
}

fn root_value(harness: &mut Harness, visits: u64) -> f32 {
    harness.go(&Game::default(), nodes(visits));
    harness.wait(Harness::has_answered);
    let summary = harness.answer().report.summary.unwrap();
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
            let mut harness = MockOpener::with(Mock::healthy()).harness();
            harness.go(&Game::default(), nodes(2_000));
            harness.wait(Harness::has_answered);
            assert_eq!(warnings(&harness), 0);
            harness.answer().report.summary.unwrap().network_values.q
        });
        let mut harness = MockOpener::with(faulty).harness();
        root_value(&mut harness, 20);
        harness.send(EngineCommand::NewGame);
        is_wrong.set(true);
        harness.go(&Game::default(), nodes(2_000));
        harness.wait(|harness| harness.has_said("mock 1") && harness.has_answered());
        assert!(harness.has_said("the mock failed: gone; dropping") && warnings(&harness) == 1);
        harness.events.clear();
        assert_eq!(root_value(&mut harness, 2_500), healthy.join().unwrap());
    });
}

#[test]
fn a_device_that_stays_wrong_is_given_up_for_the_cpu() {
    let mut harness = MockOpener::with(Mock::new(|_, outputs| {
        corrupt(outputs);
        Ok(())
    }))
    .harness();
    harness.go(&Game::default(), move_time(1_000));
    harness.wait(|harness| !harness.engine.loader.uses_device() && warnings(harness) > 0);
    harness.wait_for_visits(50);
    harness.pass(1_000);
    assert!(harness.has_said("where the CPU gives") && warnings(&harness) == 1);
    assert!(harness.answer().report.summary.is_some());
}

#[test]
fn the_cpu_moves_on_time_while_the_driver_holds_the_search() {
    let is_hung = Flag::default();
    let hangs = is_hung.clone();
    let mut harness = MockOpener::with(Mock::new(move |_, _| {
        hangs.wait_until(|is_set| !is_set);
        Ok(())
    }))
    .harness();
    root_value(&mut harness, 20);
    harness.send(EngineCommand::NewGame);
    is_hung.set(true);
    for _ in 0..2 {
        harness.go(&Game::default(), move_time(1_000));
        harness.pass(250);
        harness.wait_for_visits(50);
        harness.pass(750);
        assert_eq!(warnings(&harness), 0);
        assert!(harness.answer().report.summary.is_some());
    }
    is_hung.set(false);
    harness.wait(|harness| harness.engine.loader.is_ready());
}

#[test]
fn a_long_search_begins_on_the_cpu_and_moves_to_a_late_device() {
    let infinite = Limits {
        infinite: true,
        ..Limits::default()
    };
    assert!(moves_to_a_device_that_takes_4_seconds(infinite));
    assert!(moves_to_a_device_that_takes_4_seconds(move_time(9_000)));
    assert!(!moves_to_a_device_that_takes_4_seconds(move_time(7_000)));
}

fn moves_to_a_device_that_takes_4_seconds(limits: Limits) -> bool {
    let is_used = Flag::default();
    let used = is_used.clone();
    let opener = MockOpener::with(Mock::new(move |_, _| {
        used.set(true);
        Ok(())
    }));
    let is_starting = opener.is_starting.clone();
    is_starting.set(true);
    let mut harness = opener.harness();
    harness.go(&Game::default(), limits);
    harness.pass(4_000);
    harness.wait_for_visits(50);
    assert!(harness.has_said("until the device is ready") && !is_used.get());
    is_starting.set(false);
    harness.wait(|harness| harness.has_said("mock 0"));
    let has_moved = !harness.engine.watchdog.is_on_fallback;
    harness.wait(|_| is_used.get() || !has_moved);
    assert!(!harness.has_answered());
    has_moved
}

#[test]
fn tuning_waits_until_no_clock_can_be_running_and_gives_way_at_once() {
    let opener = MockOpener {
        wants_tuning: true,
        ..MockOpener::with(Mock::healthy())
    };
    let (is_tuning, is_tuned) = (opener.is_tuning.clone(), opener.is_tuned.clone());
    let mut harness = opener.harness();
    harness.send(EngineCommand::IsReady);
    harness.wait(Harness::is_ready);
    assert_eq!(
        harness.engine.next_wakeup(harness.now()),
        Some(Duration::from_secs(3))
    );
    harness.pass(3_000);
    is_tuning.wait_until(|is_set| is_set);

    harness.go(&Game::default(), clock(300_000, 0));
    is_tuning.wait_until(|is_set| !is_set);
    harness.wait_for_visits(10);
    harness.send(EngineCommand::Stop);
    harness.wait(|harness| !harness.engine.loader.is_busy());
    harness.pass(600_000);
    assert!(harness.engine.loader.has_idle_job());
    harness.pass(3_000);
    is_tuning.wait_until(|is_set| is_set);

    is_tuned.set(true);
    harness.wait(|harness| harness.has_said("mock 0 in Fp32, tuned"));
    assert_eq!(harness.engine.next_wakeup(harness.now()), None);
    harness.events.clear();
    root_value(&mut harness, 20);
}
