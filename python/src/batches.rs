//! Training batches as arrays.

use std::sync::{Mutex, PoisonError};
use std::{mem, process};

use ouzel::TrainingBatches;
use pyo3::prelude::*;

use crate::array::Array;
use crate::exception;

#[pyclass(frozen, module = "ouzel._native")]
pub struct Batches {
    /// Is taken only by the drop.
    batches: Mutex<Option<TrainingBatches>>,
    /// The process that has the loader's threads.
    process: u32,
}

impl Drop for Batches {
    /// A forked process would wait for ever to join them.
    fn drop(&mut self) {
        if process::id() != self.process {
            mem::forget(mem::take(&mut self.batches));
        }
    }
}

impl Batches {
    pub fn new(batches: TrainingBatches) -> Batches {
        Batches {
            batches: Mutex::new(Some(batches)),
            process: process::id(),
        }
    }

    /// The lock is only ever awaited without the GIL, which its holder may need.
    fn with<T: Send>(&self, py: Python, work: impl FnOnce(&mut TrainingBatches) -> T + Send) -> T {
        py.detach(|| {
            let mut batches = self.batches.lock().unwrap_or_else(PoisonError::into_inner);
            work(batches.as_mut().expect("it has not been dropped"))
        })
    }
}

#[pymethods]
impl Batches {
    fn positions(&self, py: Python) -> u64 {
        self.with(py, |batches| batches.positions())
    }

    fn take_warnings(&self, py: Python) -> Vec<String> {
        self.with(py, TrainingBatches::take_warnings)
    }

    /// The inputs and the targets.
    fn take(&self, py: Python) -> PyResult<([Array; 3], [Array; 3])> {
        let batch = self.with(py, |batches| batches.next().expect("they never end"));
        let batch = batch.map_err(exception)?;
        let (size, width) = (batch.inputs.positions, batch.inputs.width);
        let targets = [
            Array::new(batch.policy, &[size, width]),
            Array::new(batch.wdl.into_flattened(), &[size, 3]),
            Array::new(batch.moves_left, &[size]),
        ];
        Ok((Array::of_inputs(batch.inputs), targets))
    }
}
