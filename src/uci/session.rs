//! One conversation: carries out commands in order, and prints what the engine reports.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{io, mem};

use anyhow::Result;
use shakmaty::{CastlingMode, EnPassantMode, Position};

use super::format::{self, Style};
use super::input::{Input, LONGEST_LINE};
use super::output::Output;
use super::parse::{self, Action, Line};
use super::train::Trainer;
use super::{Startup, console, stats};
use crate::chess::Game;
use crate::chess::parse::{self as read, Castling};
use crate::engine::{Answer, Command, Engine, Event, Limits, Options, Report, Request};

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Answer,
    /// Answer, and then play the move on the console's board.
    Play,
    Bench,
}

/// A search whose answer is owed.
struct Search {
    /// `None` if the position was unreadable.
    game: Option<Game>,
    purpose: Purpose,
    style: Style,
    /// Whether it would go on for ever if it were not pondering.
    unlimited: bool,
    pondering: bool,
}

impl Search {
    fn is_endless(&self) -> bool {
        self.unlimited || self.pondering
    }
}

/// What waits for its turn.
enum Step {
    Line(Line),
    EndOfInput,
}

pub struct Session {
    engine: Engine,
    output: Output,
    options: Options,
    startup: Startup,
    trainer: Trainer,
    /// `None` after a bad `position`, so that no search answers for the wrong one.
    game: Option<Game>,
    /// True until `uci` is sent.
    at_console: bool,
    steps: VecDeque<Step>,
    search: Option<Search>,
    /// The number of `readyok` lines owed.
    pings: usize,
    ended: bool,
}

impl Session {
    pub fn new(engine: Engine, startup: Startup) -> io::Result<Session> {
        let mut session = Session {
            engine,
            output: Output::default(),
            options: startup.options.clone(),
            startup,
            trainer: Trainer::default(),
            game: Some(Game::default()),
            at_console: true,
            steps: VecDeque::new(),
            search: None,
            pings: 0,
            ended: false,
        };
        session.follow_options(&Options::default())?;
        for complaint in mem::take(&mut session.startup.complaints) {
            session.output.warning(complaint)?;
        }
        Ok(session)
    }

    pub fn is_over(&self) -> bool {
        self.ended && self.search.is_none() && self.pings == 0
    }

    /// How long to wait for input before calling [`Session::receive`] anyway.
    pub fn leisure(&self) -> Duration {
        self.engine.leisure(Instant::now()).unwrap_or(Duration::MAX)
    }

    pub fn receive(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Line(text) => {
                self.output.record_input(&text);
                self.enqueue(parse::line(&text), Instant::now());
            }
            Input::TooLong(command) => {
                let complaint = format!("ignoring a line of over {LONGEST_LINE} bytes");
                self.enqueue(Line::Bad(complaint), Instant::now());
                if command == "position" {
                    self.enqueue(Line::Position(String::new()), Instant::now());
                }
            }
            Input::End => self.steps.push_back(Step::EndOfInput),
            Input::Wake => {}
        }
        loop {
            self.report(Instant::now())?;
            let Some(step) = self.next_step(Instant::now()) else {
                // A step may have stopped the search that it waits for, and no mail need follow.
                let owed = (self.search.is_some(), self.pings);
                self.report(Instant::now())?;
                if owed == (self.search.is_some(), self.pings) {
                    return Ok(());
                }
                continue;
            };
            match step {
                Step::Line(line) => self.execute(line, Instant::now())?,
                Step::EndOfInput => self.ended = true,
            }
        }
    }

    fn enqueue(&mut self, line: Line, now: Instant) {
        // These must get past lines that wait for the search. At the console `quit` takes its
        // turn, so that a script which ends with it is not cut short.
        match line {
            Line::Stop => self.stop(now),
            Line::Quit if !self.at_console => self.engine.send(Command::Quit, now),
            _ => {}
        }
        self.steps.push_back(Step::Line(line));
    }

    /// The next step, unless it has to wait for an answer from the engine.
    fn next_step(&mut self, now: Instant) -> Option<Step> {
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
    fn needs(&self, step: &Step) -> (bool, bool) {
        let endless = self.search.as_ref().is_some_and(Search::is_endless);
        let purpose = self.search.as_ref().map(|search| search.purpose);
        let will_play = matches!(purpose, Some(Purpose::Play | Purpose::Bench));
        let Step::Line(line) = step else {
            return (true, endless);
        };
        match line {
            Line::Go(_) => (true, true),
            Line::Position(_) => (true, will_play),
            Line::NewGame => (true, will_play || endless),
            Line::Nothing | Line::Stop | Line::PonderHit | Line::IsReady => (true, false),
            Line::Quit => (true, purpose == Some(Purpose::Bench)),
            Line::Board(Action::Perft(_)) | Line::Bench | Line::Train { .. } => (false, true),
            Line::Board(Action::Undo | Action::Play(_)) => (false, will_play),
            Line::Board(Action::Show(_)) => (false, will_play && !endless),
            Line::Uci | Line::SetOption { .. } | Line::Bad(_) => (false, false),
        }
    }

    fn stop(&mut self, now: Instant) {
        self.engine.send(Command::Stop, now);
    }

    fn execute(&mut self, line: Line, now: Instant) -> Result<()> {
        match line {
            Line::Nothing => {}
            Line::Bad(complaint) => self.output.warning(complaint)?,
            Line::Uci => {
                self.at_console = false;
                self.handshake()?;
            }
            Line::IsReady => {
                self.pings += 1;
                self.engine.send(Command::IsReady, now);
            }
            Line::SetOption { name, value } => self.set_option(&name, &value, now)?,
            Line::NewGame => {
                self.game = Some(Game::default());
                self.engine.send(Command::NewGame, now);
            }
            Line::Position(arguments) => self.set_position(&arguments)?,
            Line::Go(arguments) => self.go(&arguments, now)?,
            Line::Stop => self.stop(now),
            Line::PonderHit => {
                self.search
                    .iter_mut()
                    .for_each(|search| search.pondering = false);
                self.engine.send(Command::PonderHit, now);
            }
            Line::Quit => {
                self.engine.send(Command::Quit, now);
                self.ended = true;
            }
            Line::Bench => {
                self.output.line(console::BENCH_FEN)?;
                let game = read::game(console::BENCH_FEN, Castling::Standard)?;
                self.engine.send(Command::NewGame, now);
                self.start(Some(game), Limits::default(), Purpose::Bench, now);
            }
            Line::Train { suffix, games } => {
                self.handshake()?;
                let (options, opener) = (&self.options, &*self.startup.opener);
                self.trainer
                    .train(&suffix, games, options, opener, &mut self.output)?;
                self.ended = self.trainer.was_interrupted();
            }
            Line::Board(action) => self.use_board(action)?,
        }
        Ok(())
    }

    fn handshake(&mut self) -> io::Result<()> {
        let lines = format::handshake(&self.options, self.startup.as_lczero);
        self.output.line(lines.join("\n"))
    }

    fn set_option(&mut self, name: &str, value: &str, now: Instant) -> io::Result<()> {
        let before = self.options.clone();
        if let Err(complaint) = self.options.set(name, value) {
            return self.output.warning(complaint);
        }
        self.engine
            .send(Command::Configure(Box::new(self.options.clone())), now);
        self.follow_options(&before)
    }

    /// Acts on the options that concern the text alone.
    fn follow_options(&mut self, before: &Options) -> io::Result<()> {
        let options = &self.options;
        self.output.quiet = options.quiet;
        if options.log_file != before.log_file {
            self.output.log_to(options.log_file.as_deref())?;
        }
        for (name, value) in &options.without_effect {
            if before.without_effect.get(name) != Some(value) {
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

    fn style(&self, game: Option<&Game>) -> Style {
        // Castling from a Chess960 position can be written in no other way.
        let start = game.map(|game| game.start().to_setup(EnPassantMode::Legal));
        let needs_960 = start.is_some_and(|start| CastlingMode::detect(&start).is_chess960());
        let castling = CastlingMode::from_chess960(self.options.chess960 || needs_960);
        Style::new(&self.options, castling)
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
        let (limits, complaints) = parse::limits(arguments, &position);
        if game.is_none() {
            self.no_position()?;
        } else if !complaints.is_empty() {
            self.output.warning(complaints.join("; "))?;
        }
        let purpose = if self.at_console && !limits.ponder {
            Purpose::Play
        } else {
            Purpose::Answer
        };
        self.start(game, limits, purpose, now);
        Ok(())
    }

    fn start(&mut self, game: Option<Game>, limits: Limits, purpose: Purpose, now: Instant) {
        let no_bare_limit = self.options.bare_limits() == (u64::MAX, u64::MAX);
        self.search = Some(Search {
            style: self.style(game.as_ref()),
            game: game.clone(),
            purpose,
            unlimited: limits.infinite || limits.is_bare() && no_bare_limit,
            pondering: limits.ponder,
        });
        let all_lines = purpose != Purpose::Answer && !self.options.quiet;
        let request = Request {
            game,
            limits,
            all_lines,
        };
        self.engine.send(Command::Go(Box::new(request)), now);
        // A `stop` is for every `go` before it, also one that had to wait.
        if (self.steps.iter()).any(|step| matches!(step, Step::Line(Line::Stop))) {
            self.stop(now);
        }
    }

    fn use_board(&mut self, action: Action) -> io::Result<()> {
        let castling = self.style(self.game.as_ref()).castling;
        match &mut self.game {
            Some(game) => console::act(action, game, castling, &mut self.output),
            None => self.no_position(),
        }
    }

    /// Prints what the engine has to say.
    fn report(&mut self, now: Instant) -> io::Result<()> {
        for event in self.engine.poll(now) {
            let style = self
                .search
                .as_ref()
                .map_or(self.style(None), |search| search.style);
            match event {
                Event::Status(text) => self.output.status(text)?,
                Event::Warning(text) => self.output.warning(text)?,
                Event::Error(text) => self.output.error(text)?,
                Event::Ready => {
                    self.pings -= 1;
                    self.output.line("readyok")?;
                }
                Event::Progress(_) if self.options.quiet => {}
                Event::Progress(report) => {
                    self.output.line(format::info(&report, style))?;
                    if style.live_stats {
                        let game = self.search.as_ref().and_then(|search| search.game.as_ref());
                        list_moves(&mut self.output, game, &report, style)?;
                    }
                }
                Event::GameOver { checkmate } => {
                    self.output.line(format::game_over(checkmate, style))?;
                }
                Event::Guessed(guess) => self.output.line(format::guess(guess, style))?,
                Event::Finished(answer) => self.finish(&answer)?,
            }
        }
        Ok(())
    }

    fn finish(&mut self, answer: &Answer) -> io::Result<()> {
        let search = self.search.take().expect("every answer has its search");
        if let (Some(summary), Some(game)) = (&answer.report.summary, &search.game) {
            if search.purpose != Purpose::Answer && !self.options.quiet {
                self.output
                    .status(console::statistics(game.position(), summary).join("\n"))?;
            }
            self.output
                .line(format::info(&answer.report, search.style))?;
            if search.style.move_stats {
                list_moves(&mut self.output, Some(game), &answer.report, search.style)?;
            }
        }
        if let (Purpose::Play, Some(game), Some(m)) = (search.purpose, &mut self.game, answer.best)
        {
            game.push(m);
        }
        if search.purpose == Purpose::Bench {
            return Ok(());
        }
        self.output
            .line(format::best_move(answer.best, answer.ponder, search.style))
    }
}

fn list_moves(
    output: &mut Output,
    game: Option<&Game>,
    report: &Report,
    style: Style,
) -> io::Result<()> {
    match game.zip(report.summary.as_ref()) {
        Some((game, summary)) => {
            output.line(stats::lines(game, summary, style.castling).join("\n"))
        }
        None => Ok(()),
    }
}
