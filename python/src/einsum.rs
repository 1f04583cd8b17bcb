//! The steps of an Einstein sum, of which the package makes kernels.

use mdh::einsum::Subscripts;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Several intermediates are alive at once, so each gets an eighth of the memory, at up to 8 bytes a cell.
const BYTES_FOR_A_CELL: usize = 64;

/// The fields of [`mdh::einsum::Step`].
type Step = (Vec<usize>, Vec<Vec<usize>>, Vec<usize>, usize);

/// `orders` has the order of each operand's axes in memory, if that is not the written one.
#[pyfunction]
pub fn einsum_steps(subscripts: &str, shapes: Vec<Vec<usize>>, orders: Vec<Option<Vec<usize>>>) -> PyResult<Vec<Step>> {
    let contraction = Subscripts::parse(subscripts, shapes.len()).and_then(|parsed| parsed.of_shapes(&shapes));
    let mut contraction = contraction.map_err(PyValueError::new_err)?;
    for (operand, order) in orders.iter().enumerate() {
        order.iter().for_each(|order| contraction.permute(operand, order));
    }
    let steps = contraction.steps(values::memory::free() / BYTES_FOR_A_CELL);
    Ok(steps.into_iter().map(|step| (step.operands, step.dimensions, step.extents, step.kept)).collect())
}
