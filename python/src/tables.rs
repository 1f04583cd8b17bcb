//! Frames to and from Arrow's C stream interface.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::Arc;

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use values::Frame;

use crate::raised;

const STREAM: &CStr = c"arrow_array_stream";

/// A result, which pyarrow takes without a copy.
#[pyclass(frozen)]
pub struct Batch(RecordBatch);

#[pymethods]
impl Batch {
    /// The protocol lets it ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
    }
}

impl Batch {
    /// Cells that anything else holds are copied, so that the receiver may write to them.
    pub fn of(mut frame: Frame) -> PyResult<Self> {
        for cells in frame.columns.iter_mut().map(|column| &mut column.values.cells) {
            if cells.is_borrowed() || Arc::strong_count(cells) > 1 {
                *cells = cells.copy().map_err(raised)?.into();
            }
        }
        formats::to_arrow(&frame).map(Self).map_err(raised)
    }
}

pub fn frame(table: &Bound<'_, PyAny>) -> PyResult<Frame> {
    let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?.cast().as_ptr();
    // SAFETY: a capsule of this name holds such a stream, which its consumer may move out.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream) }.map_err(raised)?;
    let (schema, batches) = (reader.schema(), reader.collect::<Result<Vec<_>, _>>().map_err(raised)?);
    table.py().detach(|| formats::from_arrow(&schema, &batches)).map_err(PyValueError::new_err)
}
