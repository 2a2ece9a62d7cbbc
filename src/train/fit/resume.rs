//! What a run keeps in its checkpoint, and whether a command may go on from one.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::outputs::{self, Identity, companion};
use super::{FitConfig, LogRow};
use crate::net::Bits;
use crate::train::state::version1;
use crate::train::{State, checkpoint};

/// What a checkpoint holds beside the state.
#[derive(Serialize, Deserialize)]
pub struct FitRecord {
    /// A checksum of the state that the run began with.
    origin: u32,
    /// Checkpoints of version 1 have none.
    identity: Option<Identity>,
    /// A checksum of the network that the run wrote when it was last stopped.
    pub output: Option<u32>,
    /// The length that suited the data at the first start. More data may come before the next.
    pub default_steps: Option<u64>,
    pub seconds: f64,
    pub rows: Vec<LogRow>,
}

/// Where a run goes on from.
pub struct Resumption {
    pub state: State,
    /// With early stopping, the best state so far, unless that is the start.
    pub best_state: Option<State>,
    pub record: FitRecord,
}

/// Finds the state to go on from, and refuses an output that would destroy something.
pub fn begin(start: &State, config: &FitConfig) -> Result<Resumption> {
    let origin = start.checksum();
    let identity = Identity::of(config);
    let path = companion(&config.out, "checkpoint");
    let Some((state, mut record)) = checkpoint::load::<FitRecord>(&path)? else {
        outputs::check_free(&config.out)?;
        outputs::remove_if_present(&config.best_path())?;
        let record = FitRecord {
            origin,
            identity: Some(identity),
            output: None,
            default_steps: None,
            seconds: 0.0,
            rows: Vec::new(),
        };
        return Ok(Resumption {
            state: start.clone(),
            best_state: None,
            record,
        });
    };
    let refusal = |run: &str| {
        let path = path.display();
        format!("{path} is from a run with {run}; resume that, remove it, or choose another --out")
    };
    ensure!(
        record.origin == origin || Some(record.origin) == version1::checksum(start),
        refusal("another starting network or seed")
    );
    match &record.identity {
        // It has no work to lose.
        _ if state.steps() == 0 => {
            outputs::remove_if_present(&config.best_path())?;
            record.default_steps = None;
        }
        Some(earlier) => ensure!(identity.continues(earlier), refusal(&earlier.to_string())),
        None => ensure!(
            !config.stops_early() && config.progress(state.steps(), &record) < 1.0,
            refusal("other flags, or more --steps or --minutes")
        ),
    }
    let best_state = checkpoint::load::<()>(&config.best_path())?.map(|(state, ())| state);
    // A run that was stopped has written the network of its checkpoint, or its best one.
    let mut own = vec![record.output];
    for state in [&state, best_state.as_ref().unwrap_or(start)] {
        let file = config.network_of(state).to_file(Bits::Sixteen)?;
        own.push(Some(crc32fast::hash(&file)));
    }
    record.output = outputs::check_network(&config.out, &own)?;
    record.identity = Some(identity);
    Ok(Resumption {
        state,
        best_state,
        record,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_notes_of_version_1_checkpoints_stay_readable() {
        let stored = r#"{"origin":7,"seconds":4.5,"rows":[{"step":10,"seconds":1.25,"rate":0.005,
            "samples_per_second":130.0,"training":{"policy":3.5,"value":0.5,"moves_left":0.25},
            "held_out":null,"dead_units":0.04}]}"#;
        let record: FitRecord = serde_json::from_str(stored).unwrap();
        assert_eq!((record.origin, record.rows[0].training.policy), (7, 3.5));
    }
}
