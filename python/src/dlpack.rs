//! DLPack's capsules, for tensors on a CUDA device.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use mdh::{Kind, ScalarType};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;

pub const CUDA: i32 = 2;
const NAME: &CStr = c"dltensor";
const BFLOAT: u8 = 4;
/// By their codes.
const KINDS: [Kind; 3] = [Kind::Signed, Kind::Unsigned, Kind::Float];

/// `DLManagedTensor`, with its `DLTensor` spelt out.
#[repr(C)]
struct Managed {
    data: u64,
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    owner: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// A dense, row-major tensor.
pub struct Tensor {
    pub address: u64,
    pub ty: ScalarType,
    pub shape: Vec<usize>,
}

/// What a capsule of ours keeps alive.
struct Owner {
    _memory: Box<dyn Send>,
    _extents: Vec<i64>,
}

impl Tensor {
    /// It is valid while the capsule lives, which is not consumed.
    pub fn in_capsule(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
        // SAFETY: it checks the object and its name. A capsule of this name points to such a structure, with as many extents
        // as axes, and as many strides unless those are null.
        let (managed, shape, strides) = unsafe {
            let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), NAME.as_ptr()).cast::<Managed>().as_ref();
            let managed = managed.ok_or_else(|| PyErr::fetch(capsule.py()))?;
            let list = |start: *const i64| match start.is_null() {
                true => &[][..],
                false => std::slice::from_raw_parts(start, managed.axes as usize),
            };
            (managed, list(managed.shape), list(managed.strides))
        };
        let ty = match (managed.code, managed.bits, managed.lanes) {
            (BFLOAT, 16, 1) => Some(ScalarType::Bf16),
            (code, bits @ (8 | 16 | 32 | 64), 1) => {
                KINDS.get(usize::from(code)).and_then(|&kind| ScalarType::of_kind(kind, usize::from(bits / 8)))
            }
            _ => None,
        };
        let ty = ty.ok_or_else(|| PyTypeError::new_err("a kernel takes only floats and integers of 8 to 64 bits"))?;
        let is_dense =
            |(axis, &stride): (usize, &i64)| shape[axis] == 1 || stride == shape[axis + 1..].iter().product::<i64>();
        if !strides.iter().enumerate().all(is_dense) {
            return Err(PyValueError::new_err("an array on the device must be C-contiguous"));
        }
        Ok(Self {
            address: managed.data + managed.byte_offset,
            ty,
            shape: shape.iter().map(|&it| it as usize).collect(),
        })
    }

    /// `memory` is dropped when the consumer is done with it.
    pub fn into_capsule(self, py: Python<'_>, device: i32, memory: Box<dyn Send>) -> PyResult<Bound<'_, PyAny>> {
        let axes = self.shape.len();
        let strides = (0..axes).map(|axis| self.shape[axis + 1..].iter().product());
        let extents = Vec::from_iter(self.shape.iter().copied().chain(strides).map(|it| it as i64));
        let code = KINDS.iter().position(|&kind| kind == self.ty.kind()).filter(|_| self.ty != ScalarType::Bf16);
        let managed = Box::into_raw(Box::new(Managed {
            data: self.address,
            device: [CUDA, device],
            axes: axes as i32,
            code: code.map_or(BFLOAT, |code| code as u8),
            bits: 8 * self.ty.bytes() as u8,
            lanes: 1,
            shape: extents.as_ptr(),
            strides: extents[axes..].as_ptr(),
            byte_offset: 0,
            owner: Box::into_raw(Box::new(Owner { _memory: memory, _extents: extents })).cast(),
            deleter: Some(delete),
        }));
        // SAFETY: the name is static, and the capsule takes the structure over.
        unsafe {
            Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(managed.cast(), NAME.as_ptr(), Some(delete_unused)))
        }
    }
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: both came from boxes, and DLPack has this called once.
    unsafe { drop(Box::from_raw(Box::from_raw(managed).owner.cast::<Owner>())) }
}

/// A consumer renames the capsule, and then calls the deleter itself.
unsafe extern "C" fn delete_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: under its first name, it still owns the structure.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
        }
    }
}
