//! NumPy's arrays as bytes, and bytes as NumPy's arrays, without copies.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use mdh::{Cells, Kind, ScalarType};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArrayObject_fields};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, dtype};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use values::Array;

const CACHE_LINE: usize = 64;
/// A smaller array gains less from starting on a cache line than that costs.
const LEAST_ALIGNED: usize = 4096;

/// The cells of an array that is dense and row-major, which it keeps alive.
///
/// As with NumPy's own functions, it is the caller's business that no other thread writes to or resizes an array in use.
#[derive(Debug)]
pub struct Lent {
    pub array: Py<PyUntypedArray>,
    pub ty: ScalarType,
    start: NonNull<u8>,
    length: usize,
    is_writable: bool,
}

// SAFETY: the bytes belong to the array and to no thread, and they are written only through `&mut self`.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

/// Keeps the cells of a result alive for NumPy.
#[pyclass(frozen)]
struct Owner(#[expect(dead_code, reason = "it is only dropped")] Array);

impl Lent {
    /// `None` unless it is such an array, of a type that kernels have.
    pub fn of(object: &Bound<'_, PyAny>) -> Option<Self> {
        let array =
            object.cast_exact::<PyUntypedArray>().ok().filter(|array| array.is_c_contiguous() && array.is_aligned())?;
        let ty = scalar_type(&array.dtype())?;
        // SAFETY: it is a live array, whose fields may be read while attached.
        let &PyArrayObject_fields { data, flags, .. } =
            unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let (start, length) = (NonNull::new(data.cast())?, array.len() * ty.bytes());
        Some(Self { array: array.clone().unbind(), ty, start, length, is_writable: flags & NPY_ARRAY_WRITEABLE != 0 })
    }

    /// A new array. Unless it `is_zeroed`, all its cells must be written before it is read.
    pub fn new(py: Python<'_>, ty: ScalarType, shape: &[usize], is_zeroed: bool) -> PyResult<Self> {
        let length = shape.iter().copied().fold(ty.bytes(), usize::saturating_mul);
        if length > isize::MAX as usize - CACHE_LINE {
            return Err(PyMemoryError::new_err(format!("an array of shape {shape:?} is too large")));
        }
        let array = if length < LEAST_ALIGNED {
            // SAFETY: without cells, NumPy allocates them.
            unsafe { made(py, ty, shape, None)? }
        } else {
            // SAFETY: as above.
            let room = unsafe { made(py, ScalarType::Ui8, &[length + CACHE_LINE], None)? };
            let first = Self::of(&room).expect("it is dense").start;
            // SAFETY: `room` has the bytes that aligning skips, and `length` more.
            unsafe { made(py, ty, shape, Some((first.add(first.align_offset(CACHE_LINE)), room)))? }
        };
        let lent = Self::of(&array).expect("it is dense");
        if is_zeroed {
            // SAFETY: these are the new array's bytes.
            unsafe { lent.start.write_bytes(0, length) };
        }
        Ok(lent)
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells { ty: self.ty, bytes: self.as_ref() }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|lent| lent.start.addr().get()..lent.start.addr().get() + lent.length);
        own.start < other.end && other.start < own.end
    }

    /// The bytes of each of `outputs`, unless one is read-only or shares a byte with another or with one of `inputs`.
    pub fn written<'a>(outputs: &'a mut [Self], inputs: &[Self]) -> PyResult<Vec<&'a mut [u8]>> {
        for (position, output) in outputs.iter().enumerate() {
            if !output.is_writable || inputs.iter().chain(&outputs[..position]).any(|other| output.overlaps(other)) {
                return Err(PyValueError::new_err("`out` must be writable, and share no memory with another argument"));
            }
        }
        // SAFETY: each array is alive and writable, and nothing else of this call reaches its bytes.
        Ok(outputs
            .iter()
            .map(|lent| unsafe { std::slice::from_raw_parts_mut(lent.start.as_ptr(), lent.length) })
            .collect())
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array is alive and contiguous, and has this many bytes.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

/// An array that a script may write a result to.
#[derive(Debug)]
pub struct Destination(Lent);

impl Destination {
    /// `None` if it is read-only or shares a byte with one of `others`, the memory that the script reaches otherwise.
    pub fn new<'a>(lent: Lent, mut others: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let own = lent.as_ref().as_ptr_range();
        let overlaps = others.any(|other| own.start < other.as_ptr_range().end && other.as_ptr() < own.end);
        (lent.is_writable && !overlaps).then_some(Self(lent))
    }
}

impl AsRef<[u8]> for Destination {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl AsMut<[u8]> for Destination {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the array is alive and writable, and nothing else of this call reaches its bytes.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.length) }
    }
}

impl values::Writable for Destination {}

/// NumPy takes `array` over. `shape` has as many cells.
pub fn handed_over<'py>(py: Python<'py>, mut array: Array, shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    let (ty, bytes) = (array.ty(), array.fetch_mut().map_err(crate::raised)?);
    assert_eq!(bytes.len(), shape.iter().product::<usize>() * ty.bytes());
    let start = NonNull::from(bytes).cast();
    // SAFETY: the cells are on the heap, so they stay where they are while the owner lives, which never touches them.
    unsafe { made(py, ty, shape, Some((start, Bound::new(py, Owner(array))?.into_any()))) }
}

/// # Safety
///
/// `cells`, if given, must be aligned bytes for `shape` that stay valid and writable while their owner lives.
unsafe fn made<'py>(
    py: Python<'py>,
    ty: ScalarType,
    shape: &[usize],
    cells: Option<(NonNull<u8>, Bound<'py, PyAny>)>,
) -> PyResult<Bound<'py, PyAny>> {
    let (data, flags) =
        cells.as_ref().map_or((null_mut(), 0), |(start, _)| (start.as_ptr().cast(), NPY_ARRAY_WRITEABLE));
    let (axes, extents) = (shape.len() as c_int, shape.as_ptr().cast_mut().cast());
    // SAFETY: NumPy only reads the extents, takes over the descriptor and the owner, and gives a new reference or null.
    unsafe {
        let (class, descriptor) =
            (npyffi::get_type_object(py, NpyTypes::PyArray_Type), descriptor(py, ty)?.into_dtype_ptr());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descriptor,
            axes,
            extents,
            null_mut(),
            data,
            flags,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match cells.map(|(_, owner)| PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr())) {
            Some(..0) => Err(PyErr::fetch(py)),
            _ => Ok(array),
        }
    }
}

pub fn scalar_type(dtype: &Bound<'_, PyArrayDescr>) -> Option<ScalarType> {
    let kind = match dtype.kind() {
        b'i' => Kind::Signed,
        b'u' => Kind::Unsigned,
        b'f' => Kind::Float,
        _ => return (dtype.typeobj().name().ok()? == "bfloat16").then_some(ScalarType::Bf16),
    };
    let ty = ScalarType::of_kind(kind, dtype.itemsize())?;
    (dtype.is_native_byteorder() != Some(false)).then_some(ty)
}

pub fn descriptor(py: Python<'_>, ty: ScalarType) -> PyResult<Bound<'_, PyArrayDescr>> {
    match ty {
        // NumPy has none of its own.
        ScalarType::Bf16 => PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr("bfloat16")?),
        _ => Ok(mdh::with_type!(ty, T => dtype::<T>(py))),
    }
}
