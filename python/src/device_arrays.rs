//! Arrays on a CUDA device: those of other libraries as buffers, and ours as theirs, without copies.
#![allow(unsafe_code)]

use std::sync::Arc;

use devices::gpu::{self, Buffer, Device};
use mdh::ScalarType;
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{Lent, descriptor, scalar_type};
use crate::dlpack::{self, Tensor};
use crate::raised;

const LEGACY_STREAM: u64 = 1;

/// A kernel's result on a CUDA device. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy.
#[pyclass(frozen, module = "daphne")]
pub struct DeviceArray {
    buffer: Arc<Buffer>,
    shape: Vec<usize>,
}

/// An array of another library, for the time of a call.
pub struct Foreign {
    pub tensor: Tensor,
    pub is_read_only: bool,
    /// One that may still be writing it, which the call must wait for.
    stream: Option<u64>,
    _owner: Py<PyAny>,
}

pub fn is_on_device(given: &Bound<'_, PyAny>) -> PyResult<bool> {
    if given.is_instance_of::<numpy::PyUntypedArray>() {
        return Ok(false);
    }
    given.py().import("daphne._device")?.call_method1("is_on_device", (given,))?.extract()
}

/// The handle of the stream for a call with these arrays, and those of their libraries that must then wait for it.
pub fn streams_of<'py>(
    py: Python<'py>,
    arrays: Vec<&Bound<'py, PyAny>>,
    stream: Option<Bound<'py, PyAny>>,
) -> PyResult<(u64, Vec<u64>)> {
    py.import("daphne._device")?.call_method1("streams_of", (arrays, stream))?.extract()
}

impl Foreign {
    /// Of an array that [`is_on_device`], for use on `stream`.
    pub fn of(given: &Bound<'_, PyAny>, stream: u64) -> PyResult<Self> {
        let py = given.py();
        if given.hasattr("__dlpack__")? {
            let capsule = py.import("daphne._device")?.call_method1("capsule_of", (given, stream))?;
            let tensor = Tensor::in_capsule(&capsule)?;
            return Ok(Self { tensor, is_read_only: false, stream: None, _owner: capsule.unbind() });
        }
        let (address, dtype, shape, is_read_only, stream): (_, Bound<PyArrayDescr>, _, _, _) =
            py.import("daphne._device")?.call_method1("interface_of", (given,))?.extract()?;
        let ty = scalar_type(&dtype).ok_or_else(|| PyTypeError::new_err(format!("a kernel takes no {dtype}")))?;
        Ok(Self { tensor: Tensor { address, ty, shape }, is_read_only, stream, _owner: given.clone().unbind() })
    }

    fn bytes(&self) -> usize {
        self.tensor.shape.iter().product::<usize>() * self.tensor.ty.bytes()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| it.tensor.address..it.tensor.address + it.bytes() as u64);
        own.start < other.end && other.start < own.end
    }

    /// All that is later enqueued on the device comes after what writes it.
    pub fn borrowed(&self, device: &Device) -> Result<Buffer, gpu::Error> {
        // SAFETY: both protocols promise that the memory and the stream are alive. The producer's own stream is made to wait
        // for the call, so it cannot use the memory again too early.
        unsafe {
            self.stream.iter().try_for_each(|&stream| device.on_stream(stream, || ()))?;
            Buffer::borrowed(device, self.tensor.ty, self.tensor.address, self.bytes())
        }
    }
}

/// What `work` enqueues runs on a stream that the Python program has named.
pub fn on_stream<T>(device: &Device, stream: u64, work: impl FnOnce() -> T) -> Result<T, gpu::Error> {
    // SAFETY: as with any library that takes a handle, the program answers for it.
    unsafe { device.on_stream(stream, work) }
}

impl DeviceArray {
    pub fn new(buffer: Buffer, shape: Vec<usize>) -> Self {
        Self { buffer: buffer.into(), shape }
    }

    fn device(&self) -> i32 {
        self.buffer.device().info().address.index as i32
    }
}

#[pymethods]
impl DeviceArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        descriptor(py, self.buffer.ty())
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        if self.buffer.ty() == ScalarType::Bf16 {
            return Err(pyo3::exceptions::PyAttributeError::new_err("this interface has no bfloat16; use DLPack"));
        }
        self.buffer.lend(None);
        let interface = PyDict::new(py);
        interface.set_item("shape", self.shape(py)?)?;
        interface.set_item("typestr", self.dtype(py)?.getattr("str")?)?;
        interface.set_item("data", (self.buffer.argument(), false))?;
        interface.set_item("stream", self.buffer.device().own_stream().map_err(raised)?)?;
        interface.set_item("version", 3)?;
        Ok(interface)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (dlpack::CUDA, self.device())
    }

    /// A stream of -1 asks for no ordering. The capsule is of the first version, which every consumer takes.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        #[expect(unused_variables, reason = "the protocol names it")] max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err("this array can only be shared on its own device; numpy() copies it"));
        }
        let stream = match stream {
            Some(-1) => None,
            None | Some(0) => Some(LEGACY_STREAM),
            Some(handle) => Some(u64::try_from(handle).map_err(|_| PyValueError::new_err("no such stream"))?),
        };
        stream.iter().try_for_each(|&stream| on_stream(self.buffer.device(), stream, || ())).map_err(raised)?;
        self.buffer.lend(stream);
        let tensor = Tensor { address: self.buffer.argument(), ty: self.buffer.ty(), shape: self.shape.clone() };
        tensor.into_capsule(py, self.device(), Box::new(self.buffer.clone()))
    }

    /// A copy on the host.
    fn numpy(&self, py: Python<'_>) -> PyResult<Py<numpy::PyUntypedArray>> {
        let mut copy = [Lent::new(py, self.buffer.ty(), &self.shape, false)?];
        let bytes = Lent::written(&mut copy, &[])?.remove(0);
        py.detach(|| self.buffer.download(bytes)).map_err(raised)?;
        let [copy] = copy;
        Ok(copy.array)
    }

    fn __repr__(&self) -> String {
        format!("<daphne.DeviceArray {}{:?} on cuda:{}>", self.buffer.ty(), self.shape, self.device())
    }
}
