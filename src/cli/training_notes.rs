//! What the commands that train say of their data and their devices.

use indicatif::{HumanCount, ProgressBar};

use super::note;
use crate::train::{DataEvent, Dataset, TrainingSetup};

/// Skipped files and games beyond this many are only counted.
const DAMAGE_SHOWN: u64 = 10;

/// Shows what goes wrong with the devices that play or teach.
pub fn listen_to(setup: &TrainingSetup) {
    if let Some(pool) = &setup.pool {
        pool.fault_listener.listen(|line| note(line));
    }
}

/// Tells of the data as it is read.
pub struct DataNotes {
    /// Shows the reading as its message, and is cleared at the end.
    counter: ProgressBar,
    damaged: u64,
}

impl DataNotes {
    pub fn under(counter: &ProgressBar) -> DataNotes {
        DataNotes {
            counter: counter.clone(),
            damaged: 0,
        }
    }

    pub fn show(&mut self, event: DataEvent) {
        match event {
            DataEvent::Reading(positions) => {
                let message = format!("{} positions read", HumanCount(positions));
                self.counter.set_message(message);
            }
            DataEvent::Damage(cause) => self.damage(cause),
            DataEvent::Read(dataset) => self.read(dataset),
        }
    }

    fn damage(&mut self, cause: &str) {
        self.damaged += 1;
        if self.damaged <= DAMAGE_SHOWN {
            self.counter
                .suspend(|| note(format_args!("skipping {cause}")));
        }
    }

    fn read(&self, dataset: &Dataset) {
        let more = if dataset.is_streaming {
            " at a time"
        } else {
            ""
        };
        let held_out = match dataset.held_out.positions() {
            0 => "none".to_owned(),
            positions => HumanCount(positions).to_string(),
        };
        let positions = HumanCount(dataset.training.positions());
        let line = format!("data: {positions} positions{more}, and {held_out} held out");
        self.counter.suspend(|| note(line));
    }

    pub fn finish(&self) {
        self.counter.finish_and_clear();
        if self.damaged > 0 {
            note(format_args!(
                "files, games and records skipped: {}; `ouzel data check` lists them",
                self.damaged
            ));
        }
    }
}
