//! Hands vectors to NumPy without a copy, through its array interface.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// A type whose values NumPy can read and write in place.
pub trait Element: Send + Sync + 'static {
    /// NumPy's `typestr`, in which `=` is the machine's byte order.
    const TYPE: &str;
}

impl Element for f32 {
    const TYPE: &str = "=f4";
}

impl Element for i64 {
    const TYPE: &str = "=i8";
}

impl Element for bool {
    const TYPE: &str = "|b1";
}

/// A move in UCI's notation, as code points and then zeros.
type MoveText = [u32; 5];

impl Element for MoveText {
    const TYPE: &str = "=U5";
}

pub fn move_text(uci: &str) -> MoveText {
    let mut letters = uci.bytes();
    std::array::from_fn(|_| letters.next().map_or(0, u32::from))
}

/// Owns an array's memory. NumPy keeps it as the array's `base`.
#[pyclass(frozen, module = "ouzel._native")]
struct Memory {
    /// Never read, so that NumPy alone uses what is at `address`.
    _owner: Box<dyn Send + Sync>,
    address: usize,
    element: &'static str,
    shape: Vec<usize>,
}

#[pymethods]
impl Memory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let is_read_only = false;
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", self.element)?;
        interface.set_item("shape", PyTuple::new(py, &self.shape)?)?;
        interface.set_item("data", (self.address, is_read_only))?;
        Ok(interface)
    }
}

/// Becomes a NumPy array when it is returned to Python. Making one needs no GIL.
pub struct Array(Memory);

impl Array {
    /// `values` are in row-major order.
    pub fn new<T: Element>(mut values: Vec<T>, shape: &[usize]) -> Array {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Array(Memory {
            address: values.as_mut_ptr().expose_provenance(),
            _owner: Box::new(values),
            element: T::TYPE,
            shape: shape.into(),
        })
    }

    /// Pads each row with zeros to the length of the longest.
    pub fn padded<T: Element + Default + Clone>(
        rows: impl ExactSizeIterator<Item: ExactSizeIterator<Item = T>> + Clone,
    ) -> Array {
        let width = rows.clone().map(|row| row.len()).max().unwrap_or(0);
        let shape = [rows.len(), width];
        let mut values = Vec::with_capacity(rows.len() * width);
        for (index, row) in rows.enumerate() {
            values.extend(row);
            values.resize((index + 1) * width, T::default());
        }
        Array::new(values, &shape)
    }

    /// The planes, the policy indices and the mask of legal moves.
    pub fn of_inputs(inputs: ouzel::Inputs) -> [Array; 3] {
        let by_move = [inputs.positions, inputs.width];
        [
            Array::new(inputs.planes, &[inputs.positions, inputs.channels, 8, 8]),
            Array::new(inputs.indices, &by_move),
            Array::new(inputs.legal, &by_move),
        ]
    }
}

impl<'py> IntoPyObject<'py> for Array {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("numpy")?.call_method1("asarray", (self.0,))
    }
}
