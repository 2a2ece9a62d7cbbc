//! What `ouzel learn` prints as it goes.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar};

use crate::cli::training_notes::{DataNotes, listen_to};
use crate::cli::{note, progress};
use crate::learn::{Generation, LearnEvent};

/// The log's heading, which [`describe`] fills.
const HEADING: &str = "gen  minutes     games  positions  pos/s visits plies draws    steps  policy  value            match      gain    Elo";
/// How often the progress is printed where no counter can be drawn, as in a log.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Display {
    data: DataNotes,
    counter: ProgressBar,
    /// Dropping it ends the thread that logs the progress.
    _logging: Sender<()>,
}

impl Display {
    /// Its progress goes on while the command waits, as for its kernels to be compiled.
    pub fn start() -> Display {
        let counter = progress::counter("games").with_message("getting ready");
        let (_logging, ended) = mpsc::channel();
        if counter.is_hidden() {
            let counter = counter.clone();
            thread::spawn(move || {
                while ended.recv_timeout(LOG_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let seconds = counter.elapsed().as_secs();
                    let games = HumanCount(counter.position());
                    note(format_args!(
                        "{seconds} s: {games} games, {}",
                        counter.message()
                    ));
                }
            });
        } else {
            counter.enable_steady_tick(LOG_INTERVAL / 50);
        }
        Display {
            data: DataNotes::under(&counter),
            counter,
            _logging,
        }
    }

    pub fn show(&mut self, event: LearnEvent) -> Result<()> {
        let print = |line: &str| self.counter.suspend(|| writeln!(io::stdout(), "{line}"));
        match event {
            LearnEvent::Note(line) => self.counter.suspend(|| note(line)),
            LearnEvent::Setup(setup) => listen_to(setup),
            LearnEvent::Data(event) => self.data.show(event),
            LearnEvent::Started => print(HEADING)?,
            LearnEvent::Progress(progress) => {
                let steps = HumanCount(progress.steps);
                self.counter.set_position(progress.games);
                self.counter
                    .set_message(format!("{steps} steps; {}", progress.status));
            }
            LearnEvent::Generation(generation) => print(&describe(generation))?,
        }
        Ok(())
    }

    pub fn finish(self) {
        self.data.finish();
    }
}

fn describe(row: &Generation) -> String {
    format!(
        "{:>3} {:>8.1} {:>9} {:>10} {:>6.0} {:>6} {:>5.0} {:>4.0}% {:>8} {:>7.3} {:>6.3} {:>16} {:>9} {:>6.0}{}",
        row.generation,
        row.seconds / 60.0,
        row.games,
        row.positions,
        row.positions_per_second,
        row.visits,
        row.positions_per_game,
        100.0 * row.draw_share,
        row.steps,
        row.losses.policy,
        row.losses.value,
        format!("+{} ={} -{}", row.wins, row.draws, row.defeats),
        format!("{:+.0} ±{:.0}", row.gain, row.margin),
        row.elo,
        if row.promoted { " promoted" } else { "" }
    )
}
