//! Throws seeded sequences of commands at the engine. Every `go` must get exactly one legal
//! `bestmove`, in order, and every `isready` its `readyok`.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use shakmaty::{CastlingMode, Chess, Move, Position};

use crate::support::{TINY_NETWORK, legal_move, position};
use crate::uci::engine_with;

const SEEDS: u64 = 12;
const COMMANDS: usize = 150;

const STARTS: &[&str] = &[
    "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1",
    "r3k2r/1P4P1/8/3pP3/8/8/1p4p1/R3K2R w KQkq d6 0 1",
    "6k1/5ppp/8/8/8/8/8/R5K1 w - - 0 1",
    "7k/8/8/8/8/8/P7/KR6 w - - 97 120",
    "8/8/8/4k3/8/8/1r6/KQ6 w - - 0 1",
    "8/8/kQ6/3P4/8/8/1K3B2/3R4 b - - 5 54",
    "7k/5Q2/6K1/8/8/8/8/8 b - - 0 1",
];
const LIMITS: &[&str] = &[
    "",
    "nodes 0",
    "nodes 40",
    "depth 5",
    "mate 2",
    "movetime 0",
    "movetime 4",
    "wtime 150 btime 150 winc 2 binc 2",
    "wtime -5 btime 30 movestogo 1",
    "infinite",
    "ponder",
    "ponder wtime 200 btime 200",
    "ponder nodes 1",
    "nodes many",
];
const OPTIONS: &[(&str, &[&str])] = &[
    ("Hash", &["1", "4", "0"]),
    ("Threads", &["1", "2"]),
    ("MultiPV", &["1", "3", "500"]),
    ("UCI_Chess960", &["true", "false"]),
    ("UCI_LimitStrength", &["true", "false", "false"]),
    ("VerboseMoveStats", &["true", "false"]),
    ("Temperature", &["0", "100"]),
    ("TempVisitOffset", &["0", "-1000", "3"]),
    ("DrawScore", &["0", "-0.5"]),
    ("Move Overhead", &["0", "5000"]),
    (
        "SyzygyPath",
        &["<empty>", "../shared/data/syzygy", "absent"],
    ),
];
const OTHERS: &[&str] = &["stop", "stop", "ponderhit", "uci", "", "xyzzy", "setoption"];

/// A conversation, and what the engine owes for it.
struct Script {
    rng: Xoshiro256PlusPlus,
    /// `None` after a position that must be refused.
    position: Option<Chess>,
    /// For each `go`, its position and the moves that it may answer with.
    searches: Vec<(Chess, Vec<Move>)>,
    pings: usize,
}

impl Script {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        *items.choose(&mut self.rng).unwrap()
    }

    fn command(&mut self) -> String {
        match self.rng.random_range(0..20) {
            0..6 => self.go(),
            6..10 => self.position(),
            10..13 => {
                let (name, values) = self.pick(OPTIONS);
                format!("setoption name {name} value {}", self.pick(values))
            }
            13..15 => {
                self.pings += 1;
                "isready".into()
            }
            15 => {
                self.position = Some(Chess::default());
                "ucinewgame".into()
            }
            _ => self.pick(OTHERS).into(),
        }
    }

    fn position(&mut self) -> String {
        let fen = self.pick(STARTS);
        let mut game = position(fen);
        let mut command = format!("position fen {fen} moves");
        for _ in 0..self.pick(&[0, 0, 1, 2, 30]) {
            if let Some(&m) = game.legal_moves().choose(&mut self.rng) {
                game.play_unchecked(m);
                command += &format!(" {}", m.to_uci(CastlingMode::Chess960));
            }
        }
        self.position = self.rng.random_ratio(9, 10).then_some(game);
        command + self.position.as_ref().map_or(" a1a1", |_| "")
    }

    fn go(&mut self) -> String {
        let mut command = format!("go {}", self.pick(LIMITS));
        let legal = self.position.iter().flat_map(Chess::legal_moves);
        let mut moves: Vec<_> = legal.collect();
        if self.rng.random_ratio(1, 4) && !moves.is_empty() {
            moves = vec![self.pick(&moves), self.pick(&moves)];
            command += " searchmoves";
            for m in &moves {
                command += &format!(" {}", m.to_uci(CastlingMode::Chess960));
            }
        }
        let position = self.position.clone().unwrap_or_default();
        self.searches.push((position, moves));
        command
    }
}

fn converse(seed: u64) {
    let mut script = Script {
        rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        position: Some(Chess::default()),
        searches: Vec::new(),
        pings: 0,
    };
    let mut engine = engine_with(&["--weights", TINY_NETWORK, "--nodes=20"]);
    let mut lines = Vec::new();
    let mut answered = 0;
    for _ in 0..COMMANDS {
        engine.send(script.command());
        // Waiting now and then lets later commands meet a search in full flight.
        if script.rng.random_ratio(1, 2) {
            (answered..script.pings).for_each(|_| lines.extend(engine.until("readyok")));
            answered = script.pings;
        }
    }
    let (status, rest) = engine.end();
    lines.extend(rest);
    let count = |start: &str| lines.iter().filter(|line| line.starts_with(start)).count();
    assert!(status.success());
    assert_eq!(
        count("info string internal error") + count("info string cannot search"),
        0
    );
    assert_eq!(
        (count("bestmove"), count("readyok")),
        (script.searches.len(), script.pings)
    );

    let answers = lines
        .iter()
        .filter_map(|line| line.strip_prefix("bestmove "));
    for (answer, (mut position, moves)) in answers.zip(script.searches) {
        if moves.is_empty() {
            assert_eq!(answer, "(none)");
            continue;
        }
        let mut words = answer.split(" ponder ");
        let best = legal_move(&position, words.next().unwrap());
        assert!(moves.contains(&best), "{answer}");
        position.play_unchecked(best);
        words.for_each(|ponder| _ = legal_move(&position, ponder));
    }
}

#[test]
fn every_go_gets_one_legal_move_whatever_surrounds_it() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        converse(seed);
    }
}
