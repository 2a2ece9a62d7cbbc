//! What the operations of an EPD ask of an engine.

use shakmaty::{Chess, Move};

use super::parse::excerpt;
use super::pgn::{bare_move, read_move};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Test {
    pub id: Option<String>,
    /// `bm`: any of them is right.
    pub best: Vec<Move>,
    /// `am`: all of them are wrong.
    pub avoid: Vec<Move>,
    /// `bm #N` or `dm N`, in moves; negative if the side to move is mated.
    pub mate: Option<i32>,
    /// What each move earns in the Strategic Test Suite.
    pub points: Vec<(Move, u32)>,
}

impl Test {
    /// `line` is the whole EPD, and `position` what it describes.
    pub fn read(line: &str, position: &Chess) -> Result<Test, String> {
        let mut test = Test::default();
        let operations = operations(line);
        let find = |opcode: &str| {
            let found = operations.iter().find(|(other, _)| *other == opcode);
            found.map(|&(_, operands)| operands.trim_matches('"'))
        };
        let words = |opcode: &str| {
            let words = find(opcode)
                .unwrap_or_default()
                .split(|c: char| c.is_whitespace() || c == ',');
            words.filter(|word| !["", "e.p.", "ep"].contains(word))
        };
        let read = |word: &str| read_move(position, bare_move(word.trim()).unwrap_or(word));
        test.id = find("id").map(String::from);
        test.mate = find("dm").and_then(|moves| moves.parse().ok());
        for (opcode, moves) in [("bm", &mut test.best), ("am", &mut test.avoid)] {
            for word in words(opcode) {
                let refuse = |cause| format!("{opcode}: `{}` is {cause}", excerpt(word));
                match word
                    .strip_prefix('#')
                    .and_then(|moves| moves.parse::<i16>().ok())
                {
                    Some(moves) => test.mate = Some(moves.into()),
                    None => moves.push(read(word).map_err(refuse)?),
                }
            }
        }

        // These operations are comments, so any other text in them is no fault.
        let scored_move = |(m, points): (&str, &str)| Some((read(m).ok()?, points.parse().ok()?));
        let lists =
            ["c9", "c7"].map(|moves| words(moves).zip(words("c8")).map(scored_move).collect());
        let pairs = words("c0").map(|pair| scored_move(pair.rsplit_once('=')?));
        let lists = lists.into_iter().chain([pairs.collect::<Option<Vec<_>>>()]);
        let points = lists.flatten().find(|list| !list.is_empty());
        test.points = points.unwrap_or_default();
        Ok(test)
    }
}

/// Each opcode with its operands.
fn operations(line: &str) -> Vec<(&str, &str)> {
    const FIELDS: usize = 4;
    let mut rest = line.trim_start();
    for field in 0.. {
        let end = rest
            .find(|c: char| c.is_whitespace() || c == ';')
            .unwrap_or(rest.len());
        // Counters may follow the fields, and some suites have a dash too many.
        if end == 0 || field >= FIELDS && rest.starts_with(char::is_alphabetic) {
            break;
        }
        rest = rest[end..].trim_start();
    }
    let mut is_quoted = false;
    let operations = rest.split(|c| {
        is_quoted ^= c == '"';
        c == ';' && !is_quoted
    });
    let split = operations.filter_map(|operation| operation.trim().split_once(char::is_whitespace));
    split.map(|(opcode, rest)| (opcode, rest.trim())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::{Castling, fen, uci_move};

    const POSITION: &str = "4k3/P7/8/8/8/8/8/4K2R w K -";

    fn read(operations: &str) -> Result<Test, String> {
        let line = format!("{POSITION} {operations}");
        Test::read(&line, &fen(&line, Castling::Detect).unwrap())
    }

    fn moves<const N: usize>(texts: [&str; N]) -> [Move; N] {
        texts.map(|text| uci_move(&fen(POSITION, Castling::Detect).unwrap(), text).unwrap())
    }

    #[test]
    fn answers_are_read_as_suites_write_them() {
        let test = read(r#"0 12 c0 "bm Kd1; a=b"; bm a8=Q+!, O-O; am h1h8 ;id "a; b""#).unwrap();
        assert_eq!(test.best, moves(["a7a8q", "e1g1"]));
        assert_eq!(test.avoid, moves(["h1h8"]));
        assert_eq!((test.id.unwrap(), test.points), ("a; b".into(), vec![]));
        assert_eq!(read("bm #-3; 00:01;").unwrap().mate, Some(-3));
        assert_eq!(read(";dm 2").unwrap().mate, Some(2));
        assert_eq!(read("0 1 ;D1 20 ;D2 400").unwrap(), Test::default());
        assert_eq!(read("bm Qh5;").unwrap_err(), "bm: `Qh5` is illegal here");
    }

    #[test]
    fn stray_dashes_and_unusual_spaces_lose_no_answer() {
        for operations in [
            "- bm Rh7 Kd1;",
            "- - bm Rh7 Kd1",
            "0\u{a0}1\u{a0}bm\u{a0}Rh7\u{a0}Kd1",
        ] {
            assert_eq!(read(operations).unwrap().best, moves(["h1h7", "e1d1"]));
        }
    }

    #[test]
    fn en_passant_may_be_spelled_out() {
        for answer in ["dxe6 e.p.", "dxe6ep", "dxe6e.p.!"] {
            let line = format!("4k3/8/8/3Pp3/8/8/8/4K3 w - e6 bm {answer};");
            let test = Test::read(&line, &fen(&line, Castling::Detect).unwrap()).unwrap();
            assert!(
                matches!(test.best[..], [Move::EnPassant { .. }]),
                "{answer}"
            );
        }
    }

    #[test]
    fn points_come_from_either_form() {
        let expected: Vec<_> = moves(["a7a8q", "h1h7"]).into_iter().zip([10, 3]).collect();
        for operations in [
            r#"c0 "a8=Q+=10, Rh7=3";"#,
            r#"c0 "a remark"; c8 "10 3"; c9 "a7a8q h1h7";"#,
            r#"c7 "a8=Q Rh7"; c8 "10 3";"#,
        ] {
            assert_eq!(read(operations).unwrap().points, expected);
        }
    }
}
