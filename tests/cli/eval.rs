use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::Value;

use crate::support::{TINY_NETWORK, ouzel, run};

fn eval() -> Command {
    ouzel(["eval", "--backend=cpu", "-w", TINY_NETWORK])
}

fn answers(stdout: &str) -> Vec<Value> {
    stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn every_spelling_of_a_position_gives_the_same_answer() {
    let board = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -";
    let input = format!(
        "\u{feff}startpos\r\n\r\n# remark\n{board} 0 1\n  fen\t{board} 0 1 moves\n{board} bm e4; id \"two moves\";"
    );
    let answers = answers(&run(&mut eval(), input).success());
    assert_eq!(answers, [&answers[0]; 4].map(Value::clone));
    assert_eq!(answers[0]["policy"].as_object().unwrap().len(), 20);
}

#[test]
fn a_bad_line_is_named_and_the_rest_are_answered() {
    let input = "startpos\n\nstartpos moves e2e5\n7k/5Q2/6K1/8/8/8/8/8 b\n";
    let finished = run(&mut eval(), input).failure("standard input, line 3: illegal move `e2e5`");
    let answers = answers(&finished.stdout);
    assert_eq!(answers.len(), 3);
    assert_eq!(answers[1]["line"], 3);
    assert_eq!(answers[2]["policy"], serde_json::json!({}));
}

#[test]
fn castling_is_written_as_the_variant_asks() {
    let line = "4k3/8/8/8/8/8/8/4K2R w K";
    assert!(run(&mut eval(), line).success().contains("\"e1g1\""));
    assert!(
        !run(eval().arg("--chess960"), line)
            .success()
            .contains("\"e1g1\"")
    );
}

#[test]
fn each_line_is_answered_before_the_next_is_sent() {
    let mut child = eval().spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    for (question, reply) in [
        ("startpos", "e2e4"),
        ("nonsense", "error"),
        ("startpos moves e2e4", "e7e5"),
    ] {
        writeln!(stdin, "{question}").unwrap();
        assert!(stdout.next().unwrap().unwrap().contains(reply));
    }
    drop(stdout);
    // A process that another test is starting can hold the pipe open for a moment, so one answer
    // may still get through.
    while writeln!(stdin, "startpos").is_ok() {}
    assert!(
        child.wait().unwrap().success(),
        "a closed output is a quiet exit"
    );
}

#[test]
fn a_file_that_is_missing_or_not_text_is_named() {
    run(eval().arg("absent.epd"), "").failure("cannot read absent.epd");
    run(eval().arg(TINY_NETWORK), "").failure("it is not text");
}
