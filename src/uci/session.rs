//! One conversation: carries out commands in order, and prints what the engine reports.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{io, mem};

use anyhow::Result;
use shakmaty::{CastlingMode, EnPassantMode, Position};

use super::format::{self, InfoStyle};
use super::input::{Input, LONGEST_LINE};
use super::output::UciOutput;
use super::parse::{self, BoardAction, UciCommand};
use super::train::TrainCommand;
use super::{Startup, console, stats};
use crate::chess::Game;
use crate::chess::parse::{self as read, Castling};
use crate::engine::{
    BestMove, Engine, EngineCommand, EngineEvent, GoRequest, Limits, Options, SearchInfo,
};

#[derive(Clone, Copy, PartialEq)]
enum SearchPurpose {
    Answer,
    /// Answer, and then play the move on the console's board.
    Play,
    Bench,
}

/// A search whose answer is owed.
struct PendingSearch {
    /// `None` if the position was unreadable.
    game: Option<Game>,
    purpose: SearchPurpose,
    style: InfoStyle,
    /// Whether it would go on for ever if it were not pondering.
    unlimited: bool,
    pondering: bool,
}

impl PendingSearch {
    fn is_endless(&self) -> bool {
        self.unlimited || self.pondering
    }
}

/// What waits for its turn.
enum Queued {
    Line(UciCommand),
    EndOfInput,
}

pub struct UciSession {
    engine: Engine,
    output: UciOutput,
    options: Options,
    startup: Startup,
    trainer: TrainCommand,
    /// `None` after a bad `position`, so that no search answers for the wrong one.
    game: Option<Game>,
    /// True until `uci` is sent.
    at_console: bool,
    steps: VecDeque<Queued>,
    search: Option<PendingSearch>,
    /// The number of `readyok` lines owed.
    pings: usize,
    ended: bool,
}

impl UciSession {
    pub fn new(engine: Engine, startup: Startup) -> io::Result<UciSession> {
        let mut session = UciSession {
            engine,
            output: UciOutput::default(),
            options: startup.options.clone(),
            startup,
            trainer: TrainCommand::default(),
            game: Some(Game::default()),
            at_console: true,
            steps: VecDeque::new(),
            search: None,
            pings: 0,
            ended: false,
        };
        session.follow_options(&Options::default())?;
        for warning in mem::take(&mut session.startup.warnings) {
            session.output.warning(warning)?;
        }
        Ok(session)
    }

    pub fn is_over(&self) -> bool {
        self.ended && self.search.is_none() && self.pings == 0
    }

    /// How long to wait for input before calling [`UciSession::receive`] anyway.
    pub fn next_wakeup(&self) -> Duration {
        self.engine
            .next_wakeup(Instant::now())
            .unwrap_or(Duration::MAX)
    }

    pub fn receive(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Line(text) => {
                self.output.record_input(&text);
                self.enqueue(parse::line(&text), Instant::now());
            }
            Input::TooLong(command) => {
                let warning = format!("ignoring a line of over {LONGEST_LINE} bytes");
                self.enqueue(UciCommand::Bad(warning), Instant::now());
                if command == "position" {
                    self.enqueue(UciCommand::Position(String::new()), Instant::now());
                }
            }
            Input::End => self.steps.push_back(Queued::EndOfInput),
            Input::Wake => {}
        }
        loop {
            self.report(Instant::now())?;
            let Some(step) = self.next_step(Instant::now()) else {
                // A step may have stopped the search that it waits for, and no message need follow.
                let owed = (self.search.is_some(), self.pings);
                self.report(Instant::now())?;
                if owed == (self.search.is_some(), self.pings) {
                    return Ok(());
                }
                continue;
            };
            match step {
                Queued::Line(line) => self.execute(line, Instant::now())?,
                Queued::EndOfInput => self.ended = true,
            }
        }
    }

    fn enqueue(&mut self, line: UciCommand, now: Instant) {
        // These must get past lines that wait for the search. At the console `quit` takes its
        // turn, so that a script which ends with it is not cut short.
        match line {
            UciCommand::Stop => self.stop(now),
            UciCommand::Quit if !self.at_console => self.engine.send(EngineCommand::Quit, now),
            _ => {}
        }
        self.steps.push_back(Queued::Line(line));
    }

    /// The next step, unless it has to wait for an answer from the engine.
    fn next_step(&mut self, now: Instant) -> Option<Queued> {
        let step = self.steps.front().filter(|_| !self.ended)?;
        let (may_pass_ping, waits_for_search) = self.needs(step);
        if waits_for_search && let Some(search) = &self.search {
            if search.is_endless() {
                self.stop(now);
            }
            return None;
        }
        self.steps
            .pop_front_if(|_| may_pass_ping || self.pings == 0)
    }

    /// Whether a step may run before a `readyok`, and whether it needs the search to be over.
    fn needs(&self, step: &Queued) -> (bool, bool) {
        let endless = self.search.as_ref().is_some_and(PendingSearch::is_endless);
        let purpose = self.search.as_ref().map(|search| search.purpose);
        let will_play = matches!(purpose, Some(SearchPurpose::Play | SearchPurpose::Bench));
        let Queued::Line(line) = step else {
            return (true, endless);
        };
        match line {
            UciCommand::Go(_) => (true, true),
            UciCommand::Position(_) => (true, will_play),
            UciCommand::NewGame => (true, will_play || endless),
            UciCommand::Nothing
            | UciCommand::Stop
            | UciCommand::PonderHit
            | UciCommand::IsReady => (true, false),
            UciCommand::Quit => (true, purpose == Some(SearchPurpose::Bench)),
            UciCommand::Board(BoardAction::Perft(_))
            | UciCommand::Bench
            | UciCommand::Train { .. } => (false, true),
            UciCommand::Board(BoardAction::Undo | BoardAction::Play(_)) => (false, will_play),
            UciCommand::Board(BoardAction::Show(_)) => (false, will_play && !endless),
            UciCommand::Uci
            | UciCommand::Button(_)
            | UciCommand::SetOption { .. }
            | UciCommand::Bad(_) => (false, false),
        }
    }

    fn stop(&mut self, now: Instant) {
        self.engine.send(EngineCommand::Stop, now);
    }

    fn execute(&mut self, line: UciCommand, now: Instant) -> Result<()> {
        match line {
            UciCommand::Nothing => {}
            UciCommand::Bad(warning) => self.output.warning(warning)?,
            UciCommand::Uci => {
                self.at_console = false;
                self.handshake()?;
            }
            UciCommand::IsReady => {
                self.pings += 1;
                self.engine.send(EngineCommand::IsReady, now);
            }
            UciCommand::SetOption { name, value } => self.set_option(&name, &value, now)?,
            UciCommand::Button(action) => self.engine.send(EngineCommand::Tree(action), now),
            UciCommand::NewGame => {
                self.game = Some(Game::default());
                self.engine.send(EngineCommand::NewGame, now);
            }
            UciCommand::Position(arguments) => self.set_position(&arguments)?,
            UciCommand::Go(arguments) => self.go(&arguments, now)?,
            UciCommand::Stop => self.stop(now),
            UciCommand::PonderHit => {
                self.search
                    .iter_mut()
                    .for_each(|search| search.pondering = false);
                self.engine.send(EngineCommand::PonderHit, now);
            }
            UciCommand::Quit => {
                self.engine.send(EngineCommand::Quit, now);
                self.ended = true;
            }
            UciCommand::Bench => {
                self.output.line(console::BENCH_FEN)?;
                let game = read::game(console::BENCH_FEN, Castling::Standard)?;
                self.engine.send(EngineCommand::NewGame, now);
                self.start(Some(game), Limits::default(), SearchPurpose::Bench, now);
            }
            UciCommand::Train { suffix, games } => {
                self.handshake()?;
                let opener = &*self.startup.opener;
                self.trainer
                    .train(&suffix, games, &self.options, opener, &mut self.output)?;
                self.ended = self.trainer.was_interrupted();
            }
            UciCommand::Board(action) => self.use_board(action)?,
        }
        Ok(())
    }

    fn handshake(&mut self) -> io::Result<()> {
        let lines = format::handshake(&self.options, self.startup.as_lczero);
        self.output.line(lines.join("\n"))
    }

    fn set_option(&mut self, name: &str, value: &str, now: Instant) -> io::Result<()> {
        let before = self.options.clone();
        if let Err(warning) = self.options.set(name, value) {
            return self.output.warning(warning);
        }
        self.engine.send(
            EngineCommand::Configure(Box::new(self.options.clone())),
            now,
        );
        self.follow_options(&before)
    }

    /// Acts on the options that concern the text alone.
    fn follow_options(&mut self, before: &Options) -> io::Result<()> {
        let options = &self.options;
        self.output.quiet = options.quiet;
        if options.log_file != before.log_file {
            self.output.log_to(options.log_file.as_deref())?;
        }
        for (name, value) in &options.lc0.without_effect {
            if before.lc0.without_effect.get(name) != Some(value) {
                let notice = format!("lc0's option {name} is accepted, but has no effect");
                self.output.status(notice)?;
            }
        }
        Ok(())
    }

    fn set_position(&mut self, arguments: &str) -> io::Result<()> {
        let castling = if self.options.chess960 {
            Castling::Chess960
        } else {
            Castling::Standard
        };
        self.game = None;
        match read::game(arguments, castling) {
            Ok(game) => self.game = Some(game),
            Err(error) => self.output.warning(format_args!("position: {error}"))?,
        }
        Ok(())
    }

    fn style(&self, game: Option<&Game>) -> InfoStyle {
        // Castling from a Chess960 position can be written in no other way.
        let start = game.map(|game| game.start().to_setup(EnPassantMode::Legal));
        let needs_960 = start.is_some_and(|start| CastlingMode::detect(&start).is_chess960());
        let castling = CastlingMode::from_chess960(self.options.chess960 || needs_960);
        InfoStyle::new(&self.options, castling)
    }

    fn no_position(&mut self) -> io::Result<()> {
        self.output
            .error("there is no position, since the last `position` was refused")
    }

    fn go(&mut self, arguments: &str, now: Instant) -> io::Result<()> {
        let game = self.game.clone();
        let position = game
            .as_ref()
            .map(Game::position)
            .cloned()
            .unwrap_or_default();
        let (limits, warnings) = parse::limits(arguments, &position);
        if game.is_none() {
            self.no_position()?;
        } else if !warnings.is_empty() {
            self.output.warning(warnings.join("; "))?;
        }
        let purpose = if self.at_console && !limits.ponder {
            SearchPurpose::Play
        } else {
            SearchPurpose::Answer
        };
        self.start(game, limits, purpose, now);
        Ok(())
    }

    fn start(&mut self, game: Option<Game>, limits: Limits, purpose: SearchPurpose, now: Instant) {
        let no_bare_limit = self.options.bare_limits() == (u64::MAX, u64::MAX);
        self.search = Some(PendingSearch {
            style: self.style(game.as_ref()),
            game: game.clone(),
            purpose,
            unlimited: limits.infinite || limits.is_bare() && no_bare_limit,
            pondering: limits.ponder,
        });
        let all_lines = purpose != SearchPurpose::Answer && !self.options.quiet;
        let request = GoRequest {
            game,
            limits,
            all_lines,
        };
        self.engine.send(EngineCommand::Go(Box::new(request)), now);
        // A `stop` is for every `go` before it, also one that had to wait.
        if self
            .steps
            .iter()
            .any(|step| matches!(step, Queued::Line(UciCommand::Stop)))
        {
            self.stop(now);
        }
    }

    fn use_board(&mut self, action: BoardAction) -> io::Result<()> {
        let castling = self.style(self.game.as_ref()).castling;
        match &mut self.game {
            Some(game) => console::act(action, game, castling, &mut self.output),
            None => self.no_position(),
        }
    }

    /// Prints what the engine has to say.
    fn report(&mut self, now: Instant) -> io::Result<()> {
        let events = self.engine.poll(now);
        self.print(events)
    }

    /// Waits until the tree is saved, if that was asked for.
    pub fn close(&mut self) -> io::Result<()> {
        let events = self.engine.close(Instant::now());
        self.print(events)
    }

    fn print(&mut self, events: Vec<EngineEvent>) -> io::Result<()> {
        for event in events {
            let style = self
                .search
                .as_ref()
                .map_or(self.style(None), |search| search.style);
            match event {
                EngineEvent::Status(text) => self.output.status(text)?,
                EngineEvent::Warning(text) => self.output.warning(text)?,
                EngineEvent::Error(text) => self.output.error(text)?,
                EngineEvent::Ready => {
                    self.pings -= 1;
                    self.output.line("readyok")?;
                }
                EngineEvent::Progress(_) if self.options.quiet => {}
                EngineEvent::Progress(report) => {
                    self.output.line(format::info(&report, style))?;
                    if style.live_stats {
                        let game = self.search.as_ref().and_then(|search| search.game.as_ref());
                        list_moves(&mut self.output, game, &report, style)?;
                    }
                }
                EngineEvent::GameOver { checkmate } => {
                    self.output.line(format::game_over(checkmate, style))?;
                }
                EngineEvent::Guessed(guess) => self.output.line(format::guess(guess, style))?,
                EngineEvent::Finished(answer) => self.finish(&answer)?,
            }
        }
        Ok(())
    }

    fn finish(&mut self, answer: &BestMove) -> io::Result<()> {
        let search = self.search.take().expect("every answer has its search");
        if let (Some(summary), Some(game)) = (&answer.report.summary, &search.game) {
            if search.purpose != SearchPurpose::Answer && !self.options.quiet {
                self.output
                    .status(console::statistics(game.position(), summary).join("\n"))?;
            }
            self.output
                .line(format::info(&answer.report, search.style))?;
            if search.style.move_stats {
                list_moves(&mut self.output, Some(game), &answer.report, search.style)?;
            }
        }
        if let (SearchPurpose::Play, Some(game), Some(m)) =
            (search.purpose, &mut self.game, answer.best)
        {
            game.push(m);
        }
        if search.purpose == SearchPurpose::Bench {
            return Ok(());
        }
        self.output
            .line(format::best_move(answer.best, answer.ponder, search.style))
    }
}

fn list_moves(
    output: &mut UciOutput,
    game: Option<&Game>,
    report: &SearchInfo,
    style: InfoStyle,
) -> io::Result<()> {
    match game.zip(report.summary.as_ref()) {
        Some((game, summary)) => {
            output.line(stats::lines(game, summary, style.castling).join("\n"))
        }
        None => Ok(()),
    }
}
