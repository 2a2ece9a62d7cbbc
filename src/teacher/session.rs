//! A conversation with a teacher: its options, its games and its searches.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use shakmaty::{CastlingMode, Move, Position};

use super::config::TeacherSearch;
use super::process::Process;
use super::reply::{EngineIdentity, Reply};
use crate::chess::{self, Game, parse, to_fen};
use crate::util::spawn;

const MULTI_PV: &str = "MultiPV";
const CHESS960: &str = "UCI_Chess960";
/// Cheap searches gain nothing from more, and each game clears it.
const HASH_MB: i64 = 2;

/// How to start a teacher.
#[derive(Clone, Debug)]
pub struct TeacherProgram {
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
    /// Names and values of UCI options.
    pub options: Vec<(String, String)>,
    /// The longest wait for any answer.
    pub timeout: Duration,
}

/// A move and its score in centipawns, for the side that plays it.
pub type Scored = (Move, i32);

pub struct TeacherSession<'a> {
    program: &'a TeacherProgram,
    stop: &'a AtomicBool,
    process: Process,
    identity: EngineIdentity,
    /// The searches that it has answered well.
    pub(super) answers: u64,
}

impl<'a> TeacherSession<'a> {
    /// Starts the program and sets its options. Every wait fails once `stop` is set.
    pub fn start(program: &'a TeacherProgram, stop: &'a AtomicBool) -> Result<TeacherSession<'a>> {
        let process = Process::spawn(spawn::command(&program.path).args(&program.arguments));
        let mut session = TeacherSession {
            program,
            stop,
            process: process.context("it cannot be started")?,
            identity: EngineIdentity::default(),
            answers: 0,
        };
        let Reply::Uci(identity) = session.ask("uci\n")? else {
            bail!("it did not answer \"uci\" with \"uciok\"");
        };
        session.identity = identity;
        let mut commands = session.set_number("Threads", 1)
            + &session.set_number("Hash", HASH_MB)
            + &session.set("OwnBook", "false");
        for (name, value) in &program.options {
            session.check_option(name, value)?;
            commands += &session.set(name, value);
        }
        session.prepare(commands)?;
        Ok(session)
    }

    pub fn name(&self) -> String {
        let name = self.identity.name.clone();
        name.unwrap_or_else(|| self.program.path.display().to_string())
    }

    pub fn has_multi_pv(&self) -> bool {
        self.identity.option(MULTI_PV).is_some()
    }

    pub fn plays_chess960(&self) -> bool {
        self.identity.option(CHESS960).is_some()
    }

    pub(super) fn new_game(&mut self, mode: CastlingMode, search: TeacherSearch) -> Result<()> {
        self.prepare(
            self.set_number(MULTI_PV, search.lines.into())
                + &self.set(CHESS960, &mode.is_chess960().to_string())
                + "ucinewgame\n",
        )
    }

    /// The moves that the teacher scored, best first. Only a forced move may go without a score.
    pub(super) fn score(&mut self, game: &Game, search: TeacherSearch) -> Result<Vec<Scored>> {
        let commands = format!("{}\ngo depth {}\n", position_command(game), search.depth);
        let Reply::BestMove { best, lines } = self.ask(&commands)? else {
            bail!("it did not answer \"go\" with \"bestmove\"");
        };
        let position = game.position();
        let illegal =
            |text: &str| anyhow!("it gave the illegal move {text:?} in {}", to_fen(position));
        parse::uci_move(position, &best).map_err(|_| illegal(&best))?;
        let mut scored: Vec<Scored> = Vec::with_capacity(lines.len());
        for (uci, score) in lines {
            let m = uci
                .to_move(position)
                .map_err(|_| illegal(&uci.to_string()))?;
            // A later line may be left over from an earlier depth.
            if scored.iter().all(|&(other, _)| other != m) {
                scored.push((m, score));
            }
        }
        ensure!(
            !scored.is_empty() || position.legal_moves().len() == 1,
            "it gave no \"info\" line with a score and a pv at depth {}",
            search.depth
        );
        scored.sort_by_key(|&(_, score)| Reverse(score));
        self.answers += 1;
        Ok(scored)
    }

    fn ask(&mut self, commands: &str) -> Result<Reply> {
        self.process.ask(commands, self.program.timeout, self.stop)
    }

    fn prepare(&mut self, commands: String) -> Result<()> {
        let reply = self.ask(&(commands + "isready\n"))?;
        ensure!(
            reply == Reply::Ready,
            "it did not answer \"isready\" with \"readyok\""
        );
        Ok(())
    }

    /// Engines ignore a wrong option, and a whole run would be made without it.
    fn check_option(&self, name: &str, value: &str) -> Result<()> {
        let Some(option) = self.identity.option(name) else {
            let names: Vec<_> = self
                .identity
                .options
                .iter()
                .map(|option| &*option.name)
                .collect();
            bail!("it has no option {name:?}, only {names:?}");
        };
        ensure!(
            ![MULTI_PV, CHESS960]
                .iter()
                .any(|ours| ours.eq_ignore_ascii_case(name)),
            "{name} is set for each game, by its search and its opening"
        );
        let (min, max) = (option.range.start(), option.range.end());
        ensure!(
            value
                .parse()
                .ok()
                .is_none_or(|number| option.range.contains(&number)),
            "its option {name} runs from {min} to {max}"
        );
        Ok(())
    }

    /// The line that sets an option, or nothing if the teacher lacks it.
    fn set(&self, name: &str, value: &str) -> String {
        let option = self.identity.option(name);
        option.map_or(String::new(), |option| {
            format!("setoption name {} value {value}\n", option.name)
        })
    }

    /// As [`TeacherSession::set`], with the nearest value that the teacher allows.
    fn set_number(&self, name: &str, wanted: i64) -> String {
        let range = self.identity.option(name).map(|option| &option.range);
        let value = range.map_or(wanted, |range| wanted.max(*range.start()).min(*range.end()));
        self.set(name, &value.to_string())
    }
}

/// Leaves out the moves up to the last capture or pawn move, as no earlier position can recur.
pub(super) fn position_command(game: &Game) -> String {
    let first = game
        .plies()
        .saturating_sub(game.position().halfmoves() as usize);
    let start = &game.frames()[first].position;
    chess::position_command(start, game.moves().skip(first), game.castling_mode())
}
