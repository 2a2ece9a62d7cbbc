//! The module `ouzel._native`. It converts between Python's types and those of the Rust API, and
//! releases the GIL around the work. `ouzel/__init__.py` makes the public API of it.

mod array;
mod batches;
mod board;
mod interrupt;
mod network;
mod positions;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    ouzel,
    Error,
    PyException,
    "Bad input, or a device that cannot be used. The text names the cause."
);

fn exception(error: ouzel::Error) -> PyErr {
    Error::new_err(error.to_string())
}

#[pyfunction]
fn built_in_file(name: &str) -> PyResult<&'static [u8]> {
    ouzel::Network::built_in_file(name).map_err(exception)
}

#[pyfunction]
fn enable_child_processes(command: Vec<OsString>) {
    ouzel::enable_child_processes_through(command);
}

#[pyfunction]
fn run(py: Python, args: Vec<OsString>) -> u8 {
    py.detach(|| {
        let status = ouzel::run(args);
        // As Rust's runtime does after `main`.
        let _ = io::stdout().flush();
        (status != ExitCode::SUCCESS).into()
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Error, built_in_file, enable_child_processes, run};
    #[pymodule_export]
    use super::{batches::Batches, network::Network};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
