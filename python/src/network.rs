//! A network, and the calls on positions.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ouzel::{Analyser, BatchOptions, Evaluation, Limit, Line};
use pyo3::prelude::*;

use crate::array::{Array, move_text};
use crate::batches::Batches;
use crate::board::History;
use crate::exception;
use crate::interrupt::interruptible;
use crate::positions::{self, Positions};

/// The fields of `ouzel.Line`.
type LineFields = (Vec<String>, (f32, f32, f32), i32, Option<i32>, u64);

/// The lines of a search, and its warnings.
type Searched = (Vec<LineFields>, Vec<String>);

#[pyclass(frozen, module = "ouzel._native")]
pub struct Network {
    network: Arc<ouzel::Network>,
    /// Made by the first search of a single position.
    analyser: Mutex<Option<Analyser>>,
}

#[pymethods]
impl Network {
    #[new]
    fn new(py: Python, options: Vec<(String, String)>) -> PyResult<Network> {
        let options = Vec::from_iter(options.iter().map(|(name, value)| (&**name, &**value)));
        let network = py.detach(|| ouzel::Network::new(&options));
        Ok(Network {
            network: Arc::new(network.map_err(exception)?),
            analyser: Mutex::default(),
        })
    }

    fn description(&self) -> &str {
        self.network.description()
    }

    fn shape(&self) -> String {
        self.network.shape()
    }

    fn take_warnings(&self) -> Vec<String> {
        self.network.take_warnings()
    }

    fn evaluate(&self, py: Python, positions: &Bound<PyAny>) -> PyResult<[Array; 4]> {
        let mut positions = Positions::new(positions)?;
        py.detach(|| {
            let evaluations = self.network.evaluate_many(&mut positions);
            positions.finish()?;
            Ok(evaluation_arrays(&evaluations.map_err(exception)?))
        })
    }

    fn encode(&self, py: Python, positions: &Bound<PyAny>) -> PyResult<([Array; 3], Array)> {
        let positions = Positions::new(positions)?;
        py.detach(|| {
            let encoded = self.network.encode(positions.read_all()?);
            let (inputs, moves) = encoded.map_err(exception)?;
            let texts = moves.iter().map(|row| row.iter().map(|m| move_text(m)));
            Ok((Array::of_inputs(inputs), Array::padded(texts)))
        })
    }

    fn search_visits(&self, position: &Bound<PyAny>, visits: u64) -> PyResult<Searched> {
        self.search(position, Limit::Visits(visits))
    }

    fn search_seconds(&self, position: &Bound<PyAny>, seconds: f64) -> PyResult<Searched> {
        let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        self.search(position, Limit::Time(time))
    }

    fn search_many(
        &self,
        py: Python,
        positions: &Bound<PyAny>,
        visits: u64,
    ) -> PyResult<Vec<Vec<LineFields>>> {
        let positions = Positions::new(positions)?;
        let positions = py.detach(|| positions.read_all())?;
        let found = interruptible(py, |stop| self.network.search_many(positions, visits, stop))?;
        Ok(found.into_iter().map(line_fields).collect())
    }

    fn batches(
        &self,
        py: Python,
        paths: Vec<PathBuf>,
        size: usize,
        seed: u64,
        threads: usize,
        window: Option<u64>,
    ) -> PyResult<Batches> {
        let mut options = BatchOptions::default();
        options.size = size;
        options.seed = seed;
        options.threads = threads;
        options.window = window.unwrap_or(options.window);
        let opened = interruptible(py, |stop| {
            self.network.training_batches(&paths, options, stop)
        });
        opened.map(Batches::new)
    }
}

impl Network {
    fn search(&self, position: &Bound<PyAny>, limit: Limit) -> PyResult<Searched> {
        let text = positions::text(position, History::Whole)?;
        interruptible(position.py(), |stop| {
            let mut analyser = self.analyser.lock().unwrap_or_else(PoisonError::into_inner);
            let analyser = analyser.get_or_insert_with(|| Analyser::on(self.network.clone()));
            let lines = analyser.search_until(&text, limit, stop)?;
            Ok((line_fields(lines), analyser.warnings().into()))
        })
    }
}

/// The fields of `ouzel.Evaluations`.
fn evaluation_arrays(all: &[Evaluation]) -> [Array; 4] {
    let scores = all.iter().map(|it| it.score);
    let wdl = scores.flat_map(|score| [score.win, score.draw, score.loss]);
    let moves_left = all.iter().map(|it| it.moves_left.unwrap_or(f32::NAN));
    let policies = all.iter().map(|it| it.policy.iter());
    [
        Array::new(wdl.collect(), &[all.len(), 3]),
        Array::new(moves_left.collect(), &[all.len()]),
        Array::padded(policies.clone().map(|row| row.map(|&(_, prior)| prior))),
        Array::padded(policies.map(|row| row.map(|(m, _)| move_text(m)))),
    ]
}

fn line_fields(lines: Vec<Line>) -> Vec<LineFields> {
    let fields = lines.into_iter().map(|line| {
        let score = line.score;
        let wdl = (score.win, score.draw, score.loss);
        (line.moves, wdl, score.centipawns, line.mate, line.visits)
    });
    fields.collect()
}
