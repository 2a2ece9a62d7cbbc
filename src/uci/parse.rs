//! Reads command lines.

use std::num::NonZeroU32;
use std::time::Duration;

use shakmaty::uci::UciMove;
use shakmaty::{ByColor, Chess, Position};

use crate::chess::parse::{self, excerpt};
use crate::engine::{Clock, Limits, TreeAction};

/// The options that have no value.
pub const BUTTONS: [(&str, TreeAction); 2] = [
    ("SaveTree", TreeAction::Save),
    ("LoadTree", TreeAction::Load),
];
/// A deeper count could never finish.
const DEEPEST_PERFT: u32 = 15;

#[derive(Debug, PartialEq)]
pub enum UciCommand {
    /// A blank line, or a command that needs nothing done.
    Nothing,
    Uci,
    IsReady,
    SetOption {
        name: String,
        value: String,
    },
    Button(TreeAction),
    NewGame,
    /// Its arguments are read when its turn comes, as are those of `Go`.
    Position(String),
    Go(String),
    Stop,
    PonderHit,
    Quit,
    Board(BoardAction),
    Bench,
    Train {
        suffix: String,
        games: u64,
    },
    /// What is wrong with the line.
    Bad(String),
}

/// What the console does with its board.
#[derive(Debug, PartialEq)]
pub enum BoardAction {
    Show(BoardView),
    Undo,
    Play(String),
    Perft(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BoardView {
    Board,
    Fen,
    Pgn,
    Game,
}

/// The first word, and the rest with its inner spaces as they are.
fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

pub fn line(text: &str) -> UciCommand {
    let (command, rest) = split_word(text);
    match command {
        "" | "debug" | "register" => UciCommand::Nothing,
        "uci" => UciCommand::Uci,
        "isready" => UciCommand::IsReady,
        "setoption" => set_option(rest),
        "ucinewgame" => UciCommand::NewGame,
        "position" => UciCommand::Position(rest.into()),
        "go" => UciCommand::Go(rest.into()),
        "stop" => UciCommand::Stop,
        "ponderhit" => UciCommand::PonderHit,
        "quit" | "exit" => UciCommand::Quit,
        "d" | "showboard" => UciCommand::Board(BoardAction::Show(BoardView::Board)),
        "showfen" => UciCommand::Board(BoardAction::Show(BoardView::Fen)),
        "showpgn" => UciCommand::Board(BoardAction::Show(BoardView::Pgn)),
        "showgame" => UciCommand::Board(BoardAction::Show(BoardView::Game)),
        "undo" => UciCommand::Board(BoardAction::Undo),
        "usermove" | "play" => UciCommand::Board(BoardAction::Play(rest.into())),
        "perft" => match rest.parse() {
            Ok(depth @ 1..=DEEPEST_PERFT) => UciCommand::Board(BoardAction::Perft(depth)),
            _ => UciCommand::Bad(format!("perft needs a depth from 1 to {DEEPEST_PERFT}")),
        },
        "bench" => UciCommand::Bench,
        "train" => train(rest),
        _ if rest.is_empty() && is_move(command) => {
            UciCommand::Board(BoardAction::Play(command.into()))
        }
        _ => UciCommand::Bad(format!("Unknown command: {}", excerpt(text))),
    }
}

fn is_move(word: &str) -> bool {
    word.to_ascii_lowercase().parse::<UciMove>().is_ok()
}

fn set_option(arguments: &str) -> UciCommand {
    let ("name", mut rest) = split_word(arguments) else {
        return UciCommand::Bad("expected `setoption name NAME value VALUE`".into());
    };
    let mut name = Vec::new();
    while !rest.is_empty() {
        let word;
        (word, rest) = split_word(rest);
        if word == "value" {
            break;
        }
        name.push(word);
    }
    if let Some(&(_, action)) = BUTTONS
        .iter()
        .find(|(it, _)| it.eq_ignore_ascii_case(&name.join(" ")))
    {
        return UciCommand::Button(action);
    }
    let unquoted = rest
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    let value = unquoted.unwrap_or(rest);
    UciCommand::SetOption {
        name: excerpt(&name.join(" ")),
        value: if value == "<empty>" { "" } else { value }.into(),
    }
}

fn train(arguments: &str) -> UciCommand {
    let (suffix, games) = split_word(arguments);
    if suffix.contains(['/', '\\']) {
        return UciCommand::Bad(
            "the suffix of `train` is part of a name, and cannot be a path".into(),
        );
    }
    let games = if games.is_empty() {
        Ok(u64::MAX)
    } else {
        games.parse()
    };
    match games {
        Ok(games) => UciCommand::Train {
            suffix: if suffix.is_empty() { "0" } else { suffix }.into(),
            games,
        },
        Err(_) => UciCommand::Bad("expected `train [SUFFIX] [GAMES]`".into()),
    }
}

/// Reads the arguments of `go`. Whatever makes no sense is left out, with a warning.
pub fn limits(arguments: &str, position: &Chess) -> (Limits, Vec<String>) {
    let mut limits = Limits::default();
    let mut warnings = Vec::new();
    let mut times = ByColor::<Option<Duration>>::default();
    let mut increments = ByColor::<Option<Duration>>::default();
    let mut moves_to_go = None;
    let mut words = arguments.split_whitespace().peekable();
    while let Some(word) = words.next() {
        // Clocks go below zero under a time margin. That counts as 0, which never means "no limit".
        let mut count = || {
            let number = words.peek().and_then(|word| word.parse::<f64>().ok());
            let Some(number) = number.filter(|number| number.is_finite()) else {
                warnings.push(format!("go: `{word}` needs a number"));
                return None;
            };
            words.next();
            Some(number as u64)
        };
        let time = |milliseconds| Duration::from_millis(milliseconds).min(Limits::LONGEST_TIME);
        let small = |count| u32::try_from(count).unwrap_or(u32::MAX);
        match word {
            "wtime" => times.white = count().map(time),
            "btime" => times.black = count().map(time),
            "winc" => increments.white = count().map(time),
            "binc" => increments.black = count().map(time),
            "movestogo" => moves_to_go = count().map(small).and_then(NonZeroU32::new),
            "movetime" => limits.move_time = count().map(time),
            "nodes" => limits.nodes = count(),
            "depth" => limits.depth = count().map(small),
            "mate" => limits.mate = count().map(small),
            "infinite" => limits.infinite = true,
            "ponder" => limits.ponder = true,
            "searchmoves" => {
                while let Some(word) = words.next_if(|word| is_move(word)) {
                    match parse::uci_move(position, word) {
                        Ok(m) if limits.moves.contains(&m) => {}
                        Ok(m) => limits.moves.push(m),
                        Err(error) => warnings.push(format!("go: ignoring {error}")),
                    }
                }
            }
            _ => warnings.push(format!("go: ignoring `{}`", excerpt(word))),
        }
    }
    limits.clock = times[position.turn()].map(|remaining| Clock {
        remaining,
        increment: increments[position.turn()].unwrap_or_default(),
        moves_to_go,
    });
    (limits, warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn option_values_arrive_as_they_were_written() {
        let path = "nets/best value  ΑΒΓ/n.gz";
        for (text, name, value) in [
            ("name move \t overhead value 50", "move overhead", "50"),
            (
                &format!("name WeightsFile value {path}"),
                "WeightsFile",
                path,
            ),
            (
                &format!("name WeightsFile value \"{path}\""),
                "WeightsFile",
                path,
            ),
            ("name WeightsFile value <empty>", "WeightsFile", ""),
            ("name WeightsFile value", "WeightsFile", ""),
            ("name Threads value 1 value 2", "Threads", "1 value 2"),
        ] {
            let (name, value) = (name.into(), value.into());
            assert_eq!(
                line(&format!("setoption {text}")),
                UciCommand::SetOption { name, value }
            );
        }
    }

    #[test]
    fn clocks_are_signed_and_of_any_size() {
        let clock = |arguments| limits(arguments, &Chess::default()).0.clock;
        assert_eq!(
            clock("wtime -50 btime 1000 movestogo 0"),
            Some(Clock::default())
        );
        assert_eq!(clock("btime 1000"), None);
        let huge = clock("wtime 99999999999999999999999 winc 1e30").unwrap();
        assert_eq!(
            (huge.remaining, huge.increment),
            (Limits::LONGEST_TIME, Limits::LONGEST_TIME)
        );
        let (limits, _) = limits("nodes 5000000000", &Chess::default());
        assert_eq!(limits.nodes, Some(5_000_000_000));
    }

    #[test]
    fn nonsense_in_go_spoils_nothing_else() {
        let arguments = "fast movetime searchmoves e2e5 a2a3 a2a3 nodes 50 depth nan";
        let position = Chess::default();
        let (limits, warnings) = limits(arguments, &position);
        let expected = Limits {
            nodes: Some(50),
            moves: vec![parse::uci_move(&position, "a2a3").unwrap()],
            ..Limits::default()
        };
        assert_eq!(limits, expected);
        assert_eq!(warnings.len(), 5, "{warnings:?}");
    }

    #[test]
    fn train_has_defaults_and_stays_in_its_folder() {
        let train = |suffix: &str, games| UciCommand::Train {
            suffix: suffix.into(),
            games,
        };
        assert_eq!(line("train"), train("0", u64::MAX));
        assert_eq!(line("train 6824-0 1"), train("6824-0", 1));
        assert!(matches!(line("train x/../../y 1"), UciCommand::Bad(_)));
        assert!(matches!(line("train x many"), UciCommand::Bad(_)));
    }
}
