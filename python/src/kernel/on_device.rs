//! A call with arrays on a CUDA device. It runs there, on the caller's stream, and leaves its results there.

use devices::gpu::{self, Buffer};
use mdh::ScalarType;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::{Form, Kernel, dense, form_of, one_or_tuple};
use crate::arrays::Lent;
use crate::device_arrays::{DeviceArray, Foreign, is_on_device, on_stream, streams_of};
use crate::raised;
use crate::state::with_state;

const STREAM: &str = "stream";

enum Input {
    Device(Foreign),
    /// It is copied for the call.
    Host(Lent),
}

impl Input {
    fn form<'a>(&'a self, py: Python<'a>) -> (ScalarType, &'a [usize]) {
        match self {
            Self::Device(Foreign { tensor, .. }) => (tensor.ty, &tensor.shape),
            Self::Host(lent) => form_of(py, lent),
        }
    }

    fn foreign(&self) -> Option<&Foreign> {
        if let Self::Device(foreign) = self { Some(foreign) } else { None }
    }
}

/// One array, or a tuple of them.
fn each<'py>(out: &Bound<'py, PyAny>) -> Vec<Bound<'py, PyAny>> {
    out.cast::<PyTuple>().map_or_else(|_| vec![out.clone()], |all| all.iter().collect())
}

impl Kernel {
    pub(super) fn is_for_device<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<bool> {
        let out = out.filter(|out| !out.is_instance_of::<numpy::PyUntypedArray>()).into_iter().flat_map(each);
        let mut all = arrays.iter().chain(named.into_iter().flatten().map(|(_, value)| value)).chain(out);
        let has_any = all.try_fold(false, |any, given| PyResult::Ok(any || is_on_device(&given)?))?;
        match named.filter(|_| !has_any && self.inputs.iter().all(|name| name != STREAM)) {
            Some(named) if named.contains(STREAM)? => {
                Err(PyValueError::new_err("`stream` needs an array on the device"))
            }
            _ => Ok(has_any),
        }
    }

    pub(super) fn call_on_device<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, named) = (arrays.py(), named.map_or_else(|| Ok(PyDict::new(arrays.py())), PyDictMethods::copy)?);
        let stream = named.get_item(STREAM)?.filter(|_| self.inputs.iter().all(|name| name != STREAM));
        stream.iter().try_for_each(|_| named.del_item(STREAM))?;
        let given = self.given(arrays, Some(&named))?;
        let out = out.map(each);
        let (stream, followers) = streams_of(py, given.iter().chain(out.iter().flatten()).collect(), stream)?;
        let input = |(name, given)| match is_on_device(given)? {
            true => Foreign::of(given, stream).map(Input::Device),
            false => dense(name, given).map(Input::Host),
        };
        let inputs = self.file.input_names().zip(&given).map(input).collect::<PyResult<Vec<_>>>()?;
        let variant = self.variant(inputs.iter().map(|input| input.form(py)))?;
        let destinations = out.as_ref().map(|out| destinations(out, &variant.outputs, &inputs, stream)).transpose()?;

        let mut foreign = inputs.iter().filter_map(Input::foreign).chain(destinations.iter().flatten());
        let first = foreign.next().expect("one is on the device").tensor.address;
        let call = |state: &mut crate::state::State| {
            let state = state.for_gpu(gpu::cuda_device_of(first)?)?;
            let device = &state.session.gpu().expect("it is for a GPU").clone();
            let buffer = |(input, borrowed): (&Input, Option<Buffer>)| match input {
                Input::Device(_) => Ok(borrowed.expect("it has been borrowed")),
                Input::Host(lent) => Buffer::copy_of(device, lent.cells()),
            };
            let fresh = |(ty, shape): &Form| {
                let mut buffer = Buffer::new(device, *ty, shape.iter().product::<usize>() * ty.bytes())?;
                if variant.writes_all_cells { Ok(buffer) } else { buffer.fill(0).map(|()| buffer) }
            };
            let borrow = |input: &Input| input.foreign().map(|it| it.borrowed(device)).transpose();
            let on_device = inputs.iter().map(borrow).collect::<Result<Vec<_>, _>>()?;
            let compiled = state.compiled(&variant.kernel)?;
            let borrowed =
                destinations.iter().flatten().map(|it| it.borrowed(device)).collect::<Result<Vec<_>, _>>()?;
            // Memory that is used again may still be read on that stream, so it is written there.
            let outputs = on_stream(device, stream, || {
                let buffers = inputs.iter().zip(on_device).map(buffer).collect::<Result<Vec<_>, _>>()?;
                let is_given = destinations.is_some();
                let mut outputs =
                    if is_given { borrowed } else { variant.outputs.iter().map(fresh).collect::<Result<_, _>>()? };
                compiled.enqueue(&Vec::from_iter(&buffers), &mut Vec::from_iter(&mut outputs)).map(|()| outputs)
            })?;
            followers.iter().try_for_each(|&follower| on_stream(device, follower, || ()))?;
            outputs
        };
        let outputs = py.detach(|| with_state(call)).map_err(raised)?;
        let result = |(buffer, (_, shape)): (Buffer, &Form)| {
            Ok(Bound::new(py, DeviceArray::new(buffer, shape.clone()))?.into_any())
        };
        let results =
            out.map_or_else(|| outputs.into_iter().zip(&variant.outputs).map(result).collect::<PyResult<_>>(), Ok)?;
        one_or_tuple(py, results.into_iter())
    }
}

fn destinations(out: &[Bound<'_, PyAny>], forms: &[Form], inputs: &[Input], stream: u64) -> PyResult<Vec<Foreign>> {
    let misfit = || {
        let wanted = Vec::from_iter(forms.iter().map(|(ty, shape)| format!("{ty}{shape:?}"))).join(", ");
        PyValueError::new_err(format!("`out` must be arrays of {wanted} on the device"))
    };
    let mut all: Vec<Foreign> = Vec::new();
    for (given, (ty, shape)) in out.iter().zip(forms) {
        let own = is_on_device(given)?.then(|| Foreign::of(given, stream)).transpose()?;
        let own = own.filter(|it| it.tensor.ty == *ty && it.tensor.shape == *shape).ok_or_else(misfit)?;
        if own.is_read_only || inputs.iter().filter_map(Input::foreign).chain(&all).any(|other| own.overlaps(other)) {
            return Err(PyValueError::new_err("`out` must be writable, and share no memory with another argument"));
        }
        all.push(own);
    }
    if out.len() == forms.len() { Ok(all) } else { Err(misfit()) }
}
