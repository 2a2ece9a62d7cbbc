//! The engine on injected time, with devices that are slow to start, slow to answer or broken.

mod choices;
mod faults;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, bail};
use shakmaty::{ByColor, Position};

use super::*;
use crate::backend::{Backend, BackendError, Batch, BatchHints, Outputs, Stream};
use crate::chess::parse::{self, Castling};
use crate::devices::{BackendConfig, BackendKind, OpenNetwork};
use crate::eval::FreeBackend;
use crate::net::{Network, Shape};

/// Milliseconds that never pass.
const NEVER: u64 = u64::MAX / 2;

/// A machine with a device and a CPU, whose time passes only when a test says so.
#[derive(Default)]
struct Machine {
    milliseconds: AtomicU64,
    device_opens_at: u64,
    cpu_opens_at: u64,
    batch_takes: u64,
    device_fails: AtomicBool,
}

impl Machine {
    fn sleep_until(&self, milliseconds: u64) {
        while self.milliseconds.load(SeqCst) < milliseconds {
            thread::sleep(Duration::from_micros(100));
        }
    }
}

#[derive(Clone)]
struct Device {
    machine: Arc<Machine>,
    on_gpu: bool,
}

impl Open for Arc<Machine> {
    fn open(&self, choice: &BackendConfig) -> Result<OpenNetwork> {
        if let Some(path) = &choice.weights {
            bail!("{} is missing", path.display());
        }
        let on_gpu = choice.backend != BackendKind::Cpu;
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
            alarm: Default::default(),
        })
    }
}

impl Backend for Device {
    fn describe(&self) -> String {
        if self.on_gpu { "GPU" } else { "CPU" }.into()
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
            return Err(BackendError("the device is lost".into()));
        }
        machine.sleep_until(machine.milliseconds.load(SeqCst) + machine.batch_takes);
        // Time stands still here, so a search needs another brake.
        thread::sleep(Duration::from_micros(100));
        FreeBackend.stream()?.run(batch, outputs)
    }
}

struct Bench {
    engine: Engine,
    machine: Arc<Machine>,
    woken: Receiver<()>,
    epoch: Instant,
    events: Vec<Event>,
}

impl Bench {
    fn new(machine: Machine) -> Bench {
        let machine = Arc::new(machine);
        let (wake, woken) = mpsc::channel();
        let mut options = Options::default();
        options.hash_megabytes = 32;
        Bench {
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
        self.epoch + Duration::from_millis(self.machine.milliseconds.load(SeqCst))
    }

    fn send(&mut self, command: Command) {
        self.engine.send(command, self.now());
        self.pass(0);
    }

    fn set(&mut self, name: &str, value: &str) {
        let mut options = self.engine.options.clone();
        options.set(name, value).unwrap();
        self.send(Command::Configure(Box::new(options)));
    }

    fn go(&mut self, game: &Game, limits: Limits) {
        let game = Some(game.clone());
        self.send(Command::Go(Box::new(Request {
            game,
            limits,
            all_lines: false,
        })));
    }

    fn pass(&mut self, milliseconds: u64) {
        self.machine.milliseconds.fetch_add(milliseconds, SeqCst);
        self.events.extend(self.engine.poll(self.now()));
    }

    /// Lets the other threads work, with the time standing still, until `done`.
    fn wait(&mut self, done: impl Fn(&Bench) -> bool) {
        let (start, patience) = (Instant::now(), Duration::from_secs(60));
        while !done(self) {
            let is_alive = self.woken.recv_timeout(patience).is_ok() && start.elapsed() < patience;
            assert!(is_alive, "stuck after {:?}", self.events);
            self.pass(0);
        }
    }

    fn wait_for_visits(&mut self, visits: u64) {
        self.wait(|bench| {
            bench
                .engine
                .thinking
                .as_ref()
                .is_none_or(|t| t.visits() >= visits)
        });
    }

    fn has_answered(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, Event::Finished(_)))
    }

    fn is_ready(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, Event::Ready))
    }

    fn has_said(&self, words: &str) -> bool {
        let says = |event: &Event| matches!(event, Event::Status(text) | Event::Warning(text) | Event::Error(text) if text.contains(words));
        self.events.iter().any(says)
    }

    /// The answer, which must have come. The events so far are forgotten.
    fn answer(&mut self) -> Answer {
        match mem::take(&mut self.events).pop() {
            Some(Event::Finished(answer)) => answer,
            other => panic!("expected an answer, got {other:?}"),
        }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.machine.milliseconds.fetch_add(NEVER, SeqCst);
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
    let mut bench = Bench::new(Machine::default());
    bench.pass(3_000);
    bench.go(&Game::default(), move_time(1_000));
    bench.wait_for_visits(1_000);
    bench.pass(999);
    assert!(!bench.has_answered());
    assert_eq!(
        bench.engine.leisure(bench.now()),
        Some(Duration::from_millis(1))
    );
    bench.pass(1);
    assert!(bench.answer().report.summary.unwrap().visits >= 1_000);
    assert_eq!(bench.engine.leisure(bench.now()), None);
}

#[test]
fn pondering_waits_for_the_hit_which_starts_the_clock() {
    for (limits, time) in [(move_time(300), 300), (nodes(1), 0)] {
        let mut bench = Bench::new(Machine::default());
        bench.go(
            &Game::default(),
            Limits {
                ponder: true,
                ..limits
            },
        );
        bench.wait_for_visits(1);
        bench.pass(2_000);
        assert!(!bench.has_answered());
        bench.send(Command::PonderHit);
        assert!(time == 0 || !bench.has_answered());
        bench.pass(time);
        bench.wait(Bench::has_answered);
        assert!(bench.answer().report.summary.is_some());
    }
}

#[test]
fn no_flag_falls_with_batches_of_100_milliseconds() {
    for (time, increment) in [(12_000, 200), (1_000, 10), (10_000, 0), (100, 5_000)] {
        let mut bench = Bench::new(Machine {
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
            bench.go(&game, clock(*remaining, increment));
            while !bench.has_answered() {
                let sleep = bench
                    .engine
                    .leisure(bench.now())
                    .unwrap()
                    .as_micros()
                    .div_ceil(1000) as u64;
                assert!(sleep < *remaining, "flagged at {time}+{increment}");
                *remaining -= sleep;
                thread::sleep(Duration::from_micros(200));
                bench.pass(sleep);
            }
            *remaining += increment;
            let best = bench.answer().best.unwrap();
            assert!(game.position().is_legal(best));
            game.push(best);
        }
    }
}

#[test]
fn the_cpu_plays_until_a_slow_device_is_ready() {
    let mut bench = Bench::new(Machine {
        device_opens_at: 11_000,
        ..Machine::default()
    });
    bench.send(Command::IsReady);
    bench.pass(3_999);
    assert!(!bench.is_ready());
    bench.pass(1);
    assert!(bench.is_ready());

    bench.go(&Game::default(), move_time(500));
    bench.pass(125);
    bench.wait_for_visits(10);
    bench.pass(375);
    assert!(bench.has_said("CPU; 1 thread until the device is ready"));
    assert!(bench.answer().report.summary.is_some());

    bench.pass(10_000);
    bench.wait(|bench| bench.has_said("GPU"));
    bench.machine.device_fails.store(true, SeqCst);
    bench.go(&Game::default(), nodes(10));
    bench.wait(Bench::has_answered);
    assert!(bench.has_said("the device is lost; going on with the CPU"));
    assert_eq!(bench.answer().report.summary.unwrap().visits, 10);
}

#[test]
fn a_load_that_never_ends_costs_no_game() {
    let mut bench = Bench::new(Machine {
        device_opens_at: NEVER,
        cpu_opens_at: NEVER,
        ..Machine::default()
    });
    let game = parse::game("6k1/5ppp/8/8/8/8/8/R5K1 w", Castling::Standard).unwrap();
    bench.go(&game, clock(1_000, 0));
    bench.pass(500);
    assert!(bench.has_said("guess"));
    assert_eq!(
        bench.answer().best,
        parse::uci_move(game.position(), "a1a8").ok()
    );

    bench.go(&game, Limits::default());
    bench.pass(60_000);
    assert!(!bench.has_answered());
    bench.send(Command::Stop);
    bench.pass(500);
    assert!(bench.answer().best.is_some());
}

#[test]
fn quit_does_not_wait_for_a_load() {
    let mut bench = Bench::new(Machine {
        device_opens_at: NEVER,
        cpu_opens_at: NEVER,
        ..Machine::default()
    });
    bench.send(Command::IsReady);
    bench.send(Command::Quit);
    bench.pass(500);
    assert!(bench.is_ready());
    bench.go(&Game::default(), nodes(1_000));
    assert!(bench.answer().best.is_some());
}

#[test]
fn reports_come_every_second_even_while_a_batch_hangs() {
    let mut bench = Bench::new(Machine {
        batch_takes: 60_000,
        ..Machine::default()
    });
    bench.go(
        &Game::default(),
        Limits {
            infinite: true,
            ..Limits::default()
        },
    );
    for _ in 0..5 {
        bench.events.clear();
        (0..20).for_each(|_| bench.pass(50));
        assert!(
            bench
                .events
                .iter()
                .any(|event| matches!(event, Event::Progress(_)))
        );
    }
    bench.send(Command::IsReady);
    assert!(bench.is_ready() && !bench.has_answered());
}

#[test]
fn a_reused_tree_still_gets_new_effort_on_the_clock() {
    let mut bench = Bench::new(Machine::default());
    let mut game = Game::default();
    bench.go(&game, nodes(5_000));
    bench.wait(Bench::has_answered);
    game.push(bench.answer().best.unwrap());
    bench.go(&game, clock(60_000, 0));
    bench.wait_for_visits(5_000);
    assert!(!bench.has_answered());
    bench.pass(5_000);
    let summary = bench.answer().report.summary.unwrap();
    assert!(summary.new_visits > 0 && summary.visits > summary.new_visits);
}

#[test]
fn a_forced_move_is_evaluated_and_then_played_at_once() {
    let mut bench = Bench::new(Machine::default());
    let fen = "r1b1k2r/1pqp1ppp/p1n1pn2/8/4P3/2NBB3/PPP1NPPb/R2Q1RK1 w kq - 0 10";
    bench.go(
        &parse::game(fen, Castling::Standard).unwrap(),
        clock(60_000, 0),
    );
    bench.wait(Bench::has_answered);
    assert_eq!(bench.answer().report.summary.unwrap().moves.len(), 1);
}

#[test]
fn no_other_network_plays_for_a_missing_one() {
    let mut bench = Bench::new(Machine::default());
    bench.set("WeightsFile", "absent.pb");
    for _ in 0..2 {
        bench.go(&Game::default(), nodes(10));
        bench.wait(Bench::has_answered);
        assert!(bench.has_said("until WeightsFile is usable: absent.pb is missing"));
        assert!(bench.answer().best.is_none());
    }
    bench.set("WeightsFile", "");
    bench.go(&Game::default(), nodes(10));
    bench.wait(Bench::has_answered);
    assert!(!bench.has_said("missing"));
}

#[test]
fn a_full_tree_does_not_end_a_search() {
    let mut bench = Bench::new(Machine::default());
    bench.set("Hash", "1");
    bench.go(&Game::default(), nodes(30_000));
    bench.wait(Bench::has_answered);
    let summary = bench.answer().report.summary.unwrap();
    assert!(summary.visits == 30_000 && summary.hashfull > 600);
}

#[test]
fn a_hash_that_cannot_be_had_does_not_cost_the_device() {
    let mut bench = Bench::new(Machine::default());
    let mut options = bench.engine.options.clone();
    options.hash_megabytes = usize::MAX >> 21;
    bench.send(Command::Configure(Box::new(options)));
    bench.go(&Game::default(), nodes(10));
    bench.wait(Bench::has_answered);
    assert!(bench.has_said("of memory; using a Hash of 64 MB"));
    assert!(bench.has_said("GPU") && !bench.has_said("CPU"));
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
