//! A script's values to and from the plain records of `daphne._values` and `daphne._tables`, which know other libraries.

use std::sync::Arc;

use ir::{Layout, ValueType};
use mdh::ScalarType;
use numpy::PyUntypedArrayMethods;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use values::{Array, Matrix, Pattern, Value};

use crate::arrays::{Lent, handed_over};
use crate::tables::Batch;
use crate::{raised, tables};

#[derive(FromPyObject)]
pub enum Given<'py> {
    Matrix(Cells<'py>),
    Frame { stream: Bound<'py, PyAny> },
}

/// `daphne._values.Cells`.
#[derive(FromPyObject)]
pub struct Cells<'py> {
    /// Of two axes. With `pattern`, the stored cells as a column.
    cells: Bound<'py, PyAny>,
    /// Then the rows of `cells` or `pattern` are the matrix's columns.
    is_transposed: bool,
    is_bool: bool,
    /// The cells are then positions among these, as `uint32`.
    strings: Option<Vec<String>>,
    /// The length of a line, where each starts as `int64`, and each entry's place in its line as `uint32`.
    pattern: Option<(usize, Bound<'py, PyAny>, Bound<'py, PyAny>)>,
}

fn malformed() -> PyErr {
    PyValueError::new_err("this array or sparse matrix is malformed")
}

fn shared(object: &Bound<'_, PyAny>, wanted: Option<ScalarType>) -> PyResult<Arc<Array>> {
    let lent = Lent::of(object).filter(|lent| wanted.is_none_or(|ty| ty == lent.ty)).ok_or_else(malformed)?;
    let shape = lent.array.bind(object.py()).shape().to_vec();
    Ok(Array::sharing(lent.ty, shape, lent).ok_or_else(malformed)?.into())
}

impl Given<'_> {
    pub fn into_value(self) -> PyResult<Value> {
        Ok(match self {
            Self::Matrix(cells) => cells.into_matrix()?.into(),
            Self::Frame { stream } => tables::frame(&stream)?.into(),
        })
    }
}

impl Cells<'_> {
    fn into_matrix(self) -> PyResult<Matrix> {
        let storage = shared(&self.cells, self.is_bool.then_some(ScalarType::Ui8))?;
        let shape: [usize; 2] = storage.shape().try_into().map_err(|_| malformed())?;
        let element = if self.is_bool { ValueType::Bool } else { ValueType::Number(storage.ty()) };
        let matrix = match (self.strings, self.pattern) {
            (Some(texts), _) => {
                let positions = bytemuck::try_cast_slice::<u8, u32>(storage.cells().bytes).map_err(|_| malformed())?;
                if positions.iter().any(|&position| position as usize >= texts.len()) {
                    return Err(malformed());
                }
                Matrix::of_strings(shape, positions.iter().map(|&position| &texts[position as usize]))
                    .map_err(raised)?
            }
            (None, Some((length, starts, places))) => {
                let (starts, places) =
                    (shared(&starts, Some(ScalarType::Si64))?, shared(&places, Some(ScalarType::Ui32))?);
                let pattern =
                    Pattern::checked(length, starts, places).filter(|pattern| [pattern.entries(), 1] == shape);
                Matrix::sparse(element, pattern.ok_or_else(malformed)?.into(), storage)
            }
            (None, None) => Matrix::dense(element, shape, storage),
        };
        Ok(if self.is_transposed { Matrix { ty: matrix.ty.transposed(), ..matrix } } else { matrix })
    }
}

/// Without a copy, unless something else still holds the cells.
fn array<'py>(py: Python<'py>, cells: Arc<Array>, shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let own = if cells.is_borrowed() { Err(cells) } else { Arc::try_unwrap(cells) };
    handed_over(py, own.or_else(|shared| shared.copy()).map_err(raised)?, shape)
}

/// As a record of `daphne._values`, or a string, or a list of names and values. A number is a `Cells` without axes.
pub fn taken(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    static CELLS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let record = CELLS.import(py, "daphne._values", "Cells")?;
    let cells = |Matrix { ty, storage, pattern }: Matrix, is_scalar: bool| {
        let is_transposed = ty.layout == Layout::ColumnMajor;
        let lines = if is_transposed { ty.transposed().shape } else { ty.shape };
        let texts =
            (ty.element == ValueType::Text).then(|| Vec::from_iter(storage.strings().iter().map(str::to_owned)));
        let shape = pattern.as_ref().map_or(lines, |pattern| [pattern.entries(), 1]);
        let part = |pattern: &Pattern, part, length| array(py, pattern.part(part).map_err(raised)?, &[length]);
        let pattern = pattern.map(|pattern| {
            PyResult::Ok((
                lines[1],
                part(&pattern, ir::WalkPart::Starts, lines[0] + 1)?,
                part(&pattern, ir::WalkPart::Places, shape[0])?,
            ))
        });
        let cells = array(py, storage, if is_scalar { &[] } else { &shape })?;
        record.call1((cells, is_transposed, ty.element == ValueType::Bool, texts, pattern.transpose()?))
    };
    match value {
        Value::Text(text) => (*text).into_bound_py_any(py),
        Value::Scalar(ty, _) => cells(Matrix::dense(ty, [1, 1], value.storage().map_err(raised)?), true),
        Value::Matrix(matrix) => cells(matrix, false),
        Value::Tensor(own, shape) => {
            let is_bool = own.ty.element == ValueType::Bool;
            record.call1((array(py, own.storage, shape.extents())?, false, is_bool, py.None(), py.None()))
        }
        Value::List(list) => {
            let named =
                |it: &values::Element| Ok((it.name.as_deref().map(str::to_owned), taken(py, it.value.clone())?));
            list.elements().iter().map(named).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Frame(frame) => {
            py.import("daphne._tables")?.call_method1("Table", (Batch::of(Arc::unwrap_or_clone(frame))?,))
        }
        Value::Unset | Value::Query(_) => unreachable!("`send` is given a finished value"),
    }
}
