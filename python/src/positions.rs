//! Python's positions, as the text that the Rust API takes.

use std::collections::VecDeque;
use std::time::Instant;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyString};

use crate::board::{self, History};
use crate::interrupt::SIGNAL_INTERVAL;

/// The positions that are converted each time the GIL is taken.
const READ_AHEAD: usize = 256;

fn is_board(object: &Bound<PyAny>) -> PyResult<bool> {
    object.hasattr(intern!(object.py(), "move_stack"))
}

pub fn text(position: &Bound<PyAny>, history: History) -> PyResult<String> {
    if position.is_instance_of::<PyString>() {
        position.extract()
    } else if is_board(position)? {
        board::text(position, history)
    } else {
        let kind = position.get_type().name()?;
        let cause = format!("a position must be a str or a chess.Board, not {kind}");
        Err(PyTypeError::new_err(cause))
    }
}

/// Iterates over positions without the GIL, which it takes briefly for each group of them. An
/// exception ends the iteration, and [`Positions::finish`] raises it.
pub struct Positions {
    /// `None` once it is used up.
    source: Option<Py<PyIterator>>,
    ready: VecDeque<String>,
    last_attached: Instant,
    outcome: PyResult<()>,
}

impl Positions {
    /// `positions` is an iterable of them, or a single one.
    pub fn new(positions: &Bound<PyAny>) -> PyResult<Positions> {
        let source = if positions.is_instance_of::<PyString>() || is_board(positions)? {
            (positions,).into_pyobject(positions.py())?.try_iter()
        } else {
            positions.try_iter()
        };
        Ok(Positions {
            source: Some(source?.unbind()),
            ready: VecDeque::new(),
            last_attached: Instant::now(),
            outcome: Ok(()),
        })
    }

    pub fn finish(self) -> PyResult<()> {
        self.outcome
    }

    /// All that are left.
    pub fn read_all(mut self) -> PyResult<Vec<String>> {
        let all = self.by_ref().collect();
        self.finish().map(|()| all)
    }

    fn refill(&mut self, py: Python) -> PyResult<()> {
        py.check_signals()?;
        while self.ready.len() < READ_AHEAD
            && let Some(source) = &self.source
        {
            match source.bind(py).clone().next() {
                // At once, since a generator may go on to change the board that it has yielded.
                Some(position) => self.ready.push_back(text(&position?, History::Recent)?),
                None => self.source = None,
            }
        }
        Ok(())
    }
}

impl Iterator for Positions {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let is_short = self.ready.is_empty() && self.source.is_some();
        if self.outcome.is_ok() && (is_short || self.last_attached.elapsed() >= SIGNAL_INTERVAL) {
            self.outcome = Python::attach(|py| self.refill(py));
            self.last_attached = Instant::now();
        }
        self.ready.pop_front().filter(|_| self.outcome.is_ok())
    }
}
