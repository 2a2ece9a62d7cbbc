//! The engine on injected time, with devices that are slow to start, slow to answer or broken.

mod choices;
mod faults;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, mpsc};
use std::thread;

use anyhow::{Result, bail};
use shakmaty::{ByColor, Position};

use super::*;
use crate::backend::{Backend, BackendError, Batch, BatchHints, Health, Outputs, Stream};
use crate::chess::parse::{self, Castling};
use crate::devices::{BackendConfig, BackendKind, OpenNetwork};
use crate::eval::FreeBackend;
use crate::net::{Network, Shape};

/// Milliseconds that never pass.
const NEVER: u64 = u64::MAX / 2;

/// A value that threads can wait on.
#[derive(Clone, Default)]
struct Watched<T>(Arc<(Mutex<T>, Condvar)>);

impl<T: Copy> Watched<T> {
    fn get(&self) -> T {
        *self.0.0.lock().unwrap()
    }

    fn set(&self, value: T) {
        *self.0.0.lock().unwrap() = value;
        self.0.1.notify_all();
    }

    fn wait_until(&self, holds: impl Fn(T) -> bool) {
        drop(
            self.0
                .1
                .wait_while(self.0.0.lock().unwrap(), |value| !holds(*value)),
        );
    }
}

/// A machine with a device and a CPU, whose time passes only when a test says so.
#[derive(Default)]
struct Machine {
    milliseconds: Watched<u64>,
    device_opens_at: u64,
    cpu_opens_at: u64,
    batch_takes: u64,
    device_fails: AtomicBool,
    has_failed: AtomicBool,
    panics: AtomicBool,
}

impl Machine {
    fn sleep_until(&self, milliseconds: u64) {
        self.milliseconds.wait_until(|now| now >= milliseconds);
    }
}

#[derive(Clone)]
struct Device {
    machine: Arc<Machine>,
    on_gpu: bool,
}

impl NetworkOpener for Arc<Machine> {
    fn open(&self, config: &BackendConfig) -> Result<OpenNetwork> {
        if let Some(path) = &config.weights {
            bail!("{} is missing", path.display());
        }
        let on_gpu = config.backend != BackendKind::Cpu;
        self.sleep_until(if on_gpu {
            self.device_opens_at
        } else {
            self.cpu_opens_at
        });
        let backend = Arc::new(Device {
            machine: self.clone(),
            on_gpu,
        });
        Ok(OpenNetwork {
            network: Arc::new(Network::random(Shape::new(8, 1), 0)),
            name: String::new(),
            sha256: [0; 32],
            note: backend.describe(),
            backend,
            threads: 1,
            warning: None,
            fault_listener: Default::default(),
        })
    }
}

impl Backend for Device {
    fn describe(&self) -> String {
        if self.on_gpu { "GPU" } else { "CPU" }.into()
    }

    fn health(&self) -> Health {
        let faults = u64::from(self.on_gpu && self.machine.has_failed.load(SeqCst));
        Health {
            faults,
            ..Health::default()
        }
    }

    fn hints(&self) -> BatchHints {
        BatchHints::on_cpu(16)
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new(self.clone()))
    }
}

impl Stream for Device {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        let machine = &self.machine;
        if self.on_gpu && machine.device_fails.load(SeqCst) {
            machine.has_failed.store(true, SeqCst);
            return Err(BackendError("the device is lost".into()));
        }
        assert!(!machine.panics.swap(false, SeqCst), "a bug");
        machine.sleep_until(machine.milliseconds.get() + machine.batch_takes);
        FreeBackend.stream()?.run(batch, outputs)
    }
}

struct Harness {
    engine: Engine,
    machine: Arc<Machine>,
    woken: Receiver<()>,
    epoch: Instant,
    events: Vec<EngineEvent>,
}

impl Harness {
    fn new(machine: Machine) -> Harness {
        let machine = Arc::new(machine);
        let (wake, woken) = mpsc::channel();
        let mut options = Options::default();
        options.hash_megabytes = 32;
        Harness {
            engine: Engine::new(options, Arc::new(machine.clone()), move || {
                wake.send(()).unwrap_or(())
            }),
            machine,
            woken,
            epoch: Instant::now(),
            events: Vec::new(),
        }
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_millis(self.machine.milliseconds.get())
    }

    fn send(&mut self, command: EngineCommand) {
        self.engine.send(command, self.now());
        self.pass(0);
    }

    fn set(&mut self, name: &str, value: &str) {
        let mut options = self.engine.options.clone();
        options.set(name, value).unwrap();
        self.send(EngineCommand::Configure(Box::new(options)));
    }

    fn go(&mut self, game: &Game, limits: Limits) {
        let game = Some(game.clone());
        self.send(EngineCommand::Go(Box::new(GoRequest {
            game,
            limits,
            all_lines: false,
        })));
    }

    fn pass(&mut self, milliseconds: u64) {
        let clock = &self.machine.milliseconds;
        clock.set(clock.get() + milliseconds);
        self.events.extend(self.engine.poll(self.now()));
    }

    /// Lets the other threads work, with the time standing still, until `done`.
    fn wait(&mut self, done: impl Fn(&Harness) -> bool) {
        let (start, patience) = (Instant::now(), Duration::from_secs(60));
        while !done(self) {
            let is_alive = self.woken.recv_timeout(patience).is_ok() && start.elapsed() < patience;
            assert!(is_alive, "stuck after {:?}", self.events);
            self.pass(0);
        }
    }

    fn wait_for_visits(&mut self, visits: u64) {
        self.wait(|harness| {
            harness
                .engine
                .active
                .as_ref()
                .is_none_or(|t| t.visits() >= visits)
        });
    }

    fn has_answered(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, EngineEvent::Finished(_)))
    }

    fn is_ready(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, EngineEvent::Ready))
    }

    fn has_said(&self, words: &str) -> bool {
        let says = |event: &EngineEvent| matches!(event, EngineEvent::Status(text) | EngineEvent::Warning(text) | EngineEvent::Error(text) if text.contains(words));
        self.events.iter().any(says)
    }

    /// The answer, which must have come. The events so far are forgotten.
    fn answer(&mut self) -> BestMove {
        match mem::take(&mut self.events).pop() {
            Some(EngineEvent::Finished(answer)) => answer,
            other => panic!("expected an answer, got {other:?}"),
        }
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        self.machine.milliseconds.set(NEVER);
    }
}

fn move_time(milliseconds: u64) -> Limits {
    Limits {
        move_time: Some(Duration::from_millis(milliseconds)),
        ..Limits::default()
    }
}

fn nodes(nodes: u64) -> Limits {
    Limits {
        nodes: Some(nodes),
        ..Limits::default()
    }
}

fn clock(remaining: u64, increment: u64) -> Limits {
    let [remaining, increment] = [remaining, increment].map(Duration::from_millis);
    Limits {
        clock: Some(Clock {
            remaining,
            increment,
            moves_to_go: None,
        }),
        ..Limits::default()
    }
}

#[test]
fn move_time_counts_from_go_and_is_used_in_full() {
    let mut harness = Harness::new(Machine::default());
    harness.pass(3_000);
    harness.go(&Game::default(), move_time(1_000));
    harness.wait_for_visits(1_000);
    harness.pass(999);
    assert!(!harness.has_answered());
    assert_eq!(
        harness.engine.next_wakeup(harness.now()),
        Some(Duration::from_millis(1))
    );
    harness.pass(1);
    assert!(harness.answer().report.summary.unwrap().visits >= 1_000);
    assert_eq!(harness.engine.next_wakeup(harness.now()), None);
}

#[test]
fn pondering_waits_for_the_hit_which_starts_the_clock() {
    for (limits, time) in [(move_time(300), 300), (nodes(1), 0)] {
        let mut harness = Harness::new(Machine::default());
        harness.go(
            &Game::default(),
            Limits {
                ponder: true,
                ..limits
            },
        );
        harness.wait_for_visits(1);
        harness.pass(2_000);
        assert!(!harness.has_answered());
        harness.send(EngineCommand::PonderHit);
        assert!(time == 0 || !harness.has_answered());
        harness.pass(time);
        harness.wait(Harness::has_answered);
        assert!(harness.answer().report.summary.is_some());
    }
}

#[test]
fn no_flag_falls_with_batches_of_100_milliseconds() {
    for (time, increment) in [(12_000, 200), (1_000, 10), (10_000, 0), (100, 5_000)] {
        let mut harness = Harness::new(Machine {
            batch_takes: 100,
            ..Machine::default()
        });
        let mut remaining = ByColor {
            white: time,
            black: time,
        };
        let mut game = Game::default();
        for _ in 0..if increment > 200 { 2 } else { 120 } {
            if game.position().is_game_over() {
                game = Game::default();
            }
            let remaining = &mut remaining[game.position().turn()];
            harness.go(&game, clock(*remaining, increment));
            while !harness.has_answered() {
                let sleep = harness
                    .engine
                    .next_wakeup(harness.now())
                    .unwrap()
                    .as_micros()
                    .div_ceil(1000) as u64;
                assert!(sleep < *remaining, "flagged at {time}+{increment}");
                *remaining -= sleep;
                // The search may report first, and the flag must hold whether or not it does.
                let _ = harness.woken.recv_timeout(Duration::from_micros(200));
                harness.pass(sleep);
            }
            *remaining += increment;
            let best = harness.answer().best.unwrap();
            assert!(game.position().is_legal(best));
            game.push(best);
        }
    }
}

#[test]
fn the_cpu_plays_until_a_slow_device_is_ready() {
    let mut harness = Harness::new(Machine {
        device_opens_at: 11_000,
        ..Machine::default()
    });
    harness.send(EngineCommand::IsReady);
    harness.pass(3_999);
    assert!(!harness.is_ready());
    harness.pass(1);
    assert!(harness.is_ready());

    harness.go(&Game::default(), move_time(500));
    harness.pass(125);
    harness.wait_for_visits(10);
    harness.pass(375);
    assert!(harness.has_said("CPU; 1 thread until the device is ready"));
    assert!(harness.answer().report.summary.is_some());

    harness.pass(10_000);
    harness.wait(|harness| harness.has_said("GPU"));
    harness.machine.device_fails.store(true, SeqCst);
    harness.go(&Game::default(), nodes(10));
    harness.wait(Harness::has_answered);
    assert!(harness.has_said("the device is lost; dropping") && harness.has_said("CPU"));
    assert_eq!(harness.answer().report.summary.unwrap().visits, 10);
}

#[test]
fn a_panic_ends_one_search_with_an_error_and_the_next_one_works() {
    let mut harness = Harness::new(Machine::default());
    harness.machine.panics.store(true, SeqCst);
    harness.go(&Game::default(), nodes(10));
    harness.wait(Harness::has_answered);
    assert!(harness.has_said("cannot search: internal error: a bug"));
    assert!(harness.answer().best.is_some());
    assert_eq!(harness.summary(10).visits, 10);
}

#[test]
fn a_load_that_never_ends_costs_no_game() {
    let mut harness = Harness::new(Machine {
        device_opens_at: NEVER,
        cpu_opens_at: NEVER,
        ..Machine::default()
    });
    let game = parse::game("6k1/5ppp/8/8/8/8/8/R5K1 w", Castling::Standard).unwrap();
    harness.go(&game, clock(1_000, 0));
    harness.pass(500);
    assert!(harness.has_said("guess"));
    assert_eq!(
        harness.answer().best,
        parse::uci_move(game.position(), "a1a8").ok()
    );

    harness.go(&game, Limits::default());
    harness.pass(60_000);
    assert!(!harness.has_answered());
    harness.send(EngineCommand::Stop);
    harness.pass(500);
    assert!(harness.answer().best.is_some());
}

#[test]
fn quit_does_not_wait_for_a_load() {
    let mut harness = Harness::new(Machine {
        device_opens_at: NEVER,
        cpu_opens_at: NEVER,
        ..Machine::default()
    });
    harness.send(EngineCommand::IsReady);
    harness.send(EngineCommand::Quit);
    harness.pass(500);
    assert!(harness.is_ready());
    harness.go(&Game::default(), nodes(1_000));
    assert!(harness.answer().best.is_some());
}

#[test]
fn reports_come_every_second_even_while_a_batch_hangs() {
    let mut harness = Harness::new(Machine {
        batch_takes: 60_000,
        ..Machine::default()
    });
    harness.go(
        &Game::default(),
        Limits {
            infinite: true,
            ..Limits::default()
        },
    );
    for _ in 0..5 {
        harness.events.clear();
        (0..20).for_each(|_| harness.pass(50));
        assert!(
            harness
                .events
                .iter()
                .any(|event| matches!(event, EngineEvent::Progress(_)))
        );
    }
    harness.send(EngineCommand::IsReady);
    assert!(harness.is_ready() && !harness.has_answered());
}

#[test]
fn a_reused_tree_still_gets_new_effort_on_the_clock() {
    let mut harness = Harness::new(Machine::default());
    let mut game = Game::default();
    harness.go(&game, nodes(5_000));
    harness.wait(Harness::has_answered);
    game.push(harness.answer().best.unwrap());
    harness.go(&game, clock(60_000, 0));
    harness.wait_for_visits(5_000);
    assert!(!harness.has_answered());
    harness.pass(5_000);
    let summary = harness.answer().report.summary.unwrap();
    assert!(summary.new_visits > 0 && summary.visits > summary.new_visits);
}

#[test]
fn a_forced_move_is_evaluated_and_then_played_at_once() {
    let mut harness = Harness::new(Machine::default());
    let fen = "r1b1k2r/1pqp1ppp/p1n1pn2/8/4P3/2NBB3/PPP1NPPb/R2Q1RK1 w kq - 0 10";
    harness.go(
        &parse::game(fen, Castling::Standard).unwrap(),
        clock(60_000, 0),
    );
    harness.wait(Harness::has_answered);
    assert_eq!(harness.answer().report.summary.unwrap().moves.len(), 1);
}

#[test]
fn no_other_network_plays_for_a_missing_one() {
    let mut harness = Harness::new(Machine::default());
    harness.set("WeightsFile", "absent.pb");
    for _ in 0..2 {
        harness.go(&Game::default(), nodes(10));
        harness.wait(Harness::has_answered);
        assert!(harness.has_said("until WeightsFile is usable: absent.pb is missing"));
        assert!(harness.answer().best.is_none());
    }
    harness.set("WeightsFile", "");
    harness.go(&Game::default(), nodes(10));
    harness.wait(Harness::has_answered);
    assert!(!harness.has_said("missing"));
}

#[test]
fn an_endless_search_is_saved_every_few_minutes_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tree");
    let mut harness = Harness::new(Machine::default());
    harness.set("TreeFile", path.to_str().unwrap());
    harness.set("AutoSaveMinutes", "2");
    let only = parse::uci_move(Game::default().position(), "a2a3").unwrap();
    let limits = Limits {
        infinite: true,
        moves: vec![only],
        ..Limits::default()
    };
    harness.go(&Game::default(), limits);
    harness.wait_for_visits(100);
    harness.pass(119_000);
    assert!(harness.engine.active.as_ref().unwrap().is_running() && !path.exists());
    harness.pass(1_000);
    harness.wait(|harness| harness.has_said("saved"));
    let visits = harness.engine.active.as_ref().unwrap().visits();
    harness.wait_for_visits(visits + 100);
    harness.send(EngineCommand::Stop);
    let summary = harness.answer().report.summary.unwrap();
    assert!(path.exists() && summary.new_visits == summary.visits);
}

#[test]
fn a_full_tree_does_not_end_a_search() {
    let mut harness = Harness::new(Machine::default());
    harness.set("Hash", "1");
    harness.go(&Game::default(), nodes(30_000));
    harness.wait(Harness::has_answered);
    let summary = harness.answer().report.summary.unwrap();
    assert!(summary.visits == 30_000 && summary.hashfull > 600);
}

#[test]
fn a_hash_that_cannot_be_had_does_not_cost_the_device() {
    let mut harness = Harness::new(Machine::default());
    let mut options = harness.engine.options.clone();
    options.hash_megabytes = usize::MAX >> 21;
    harness.send(EngineCommand::Configure(Box::new(options)));
    harness.go(&Game::default(), nodes(10));
    harness.wait(Harness::has_answered);
    assert!(harness.has_said("of memory; using a Hash of 64 MB"));
    assert!(harness.has_said("GPU") && !harness.has_said("CPU"));
}

#[test]
fn lczeros_constants_are_doubled() {
    let mut options = Options::default();
    for (name, value) in [
        ("puct", "0.6"),
        ("CPuct", "3"),
        ("fpu reduction", "0.1"),
        ("Softmax Temp", "2"),
    ] {
        options.set(name, value).unwrap();
    }
    let params = options.search_params();
    assert_eq!((params.cpuct, params.cpuct_factor), (1.2, 0.0));
    assert_eq!(
        (params.fpu_reduction, params.eval.policy_temperature),
        (0.2, 2.0)
    );
    options.set("Puct", "").unwrap();
    assert_eq!(options.search_params().cpuct, 3.0);
}
