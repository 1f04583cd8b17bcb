//! A user's way to store a matrix.

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::Arc;

use ir::{DataType, MatrixType, ValueType};
use mdh::ScalarType;
use values::{Array, Encoded, Matrix, Value};

use super::interface::{Outcome, Plugin, RawArray, checked};

/// Of the matrix that a type is tried on when it is loaded.
const PROBE_SHAPE: [usize; 2] = [3, 2];

#[derive(Debug)]
pub struct ForeignType {
    name: String,
    create: unsafe extern "C" fn(*const RawArray, *mut *mut c_void, *mut c_char, usize) -> c_int,
    destroy: unsafe extern "C" fn(*mut c_void),
    describe: unsafe extern "C" fn(*const c_void, *mut RawArray) -> usize,
    decode: unsafe extern "C" fn(*const c_void, i64, *const RawArray, *mut c_char, usize) -> c_int,
    _plugin: Plugin,
}

#[derive(Debug)]
struct Instance {
    ty: Arc<ForeignType>,
    handle: *mut c_void,
    matrix: MatrixType,
    bytes: usize,
}

// SAFETY: the header says that an instance never changes, and that any threads may read it at once, or destroy it.
unsafe impl Send for Instance {}
// SAFETY: as above.
unsafe impl Sync for Instance {}

impl ForeignType {
    pub fn load(DataType { name, library }: &DataType) -> Result<Arc<Self>, String> {
        let (plugin, symbol) = (Plugin::open(library, true)?, |verb| format!("{name}_{verb}"));
        // SAFETY: the catalogue promises the header's signatures, and the library stays open beside the pointers.
        let ty = Arc::new(unsafe {
            Self {
                name: name.clone(),
                create: plugin.function(&symbol("create"))?,
                destroy: plugin.function(&symbol("destroy"))?,
                describe: plugin.function(&symbol("describe"))?,
                decode: plugin.function(&symbol("decode"))?,
                _plugin: plugin,
            }
        });
        // It may well refuse the probe, but must not mistake it.
        for element in [ScalarType::F64, ScalarType::F32, ScalarType::Si64] {
            let zeros = Array::zeroed(element, PROBE_SHAPE.into()).map_err(|why| why.to_string())?;
            if let Ok(instance) = ty.instance(&zeros, PROBE_SHAPE) {
                instance?;
            }
        }
        Ok(ty)
    }

    /// The outer error is the library's own refusal.
    fn instance(self: &Arc<Self>, cells: &Array, shape: [usize; 2]) -> Result<Result<Instance, String>, String> {
        let (given, mut handle) =
            (RawArray::new(cells.ty(), shape, cells.cells().bytes.as_ptr()), std::ptr::null_mut());
        // SAFETY: the cells outlive the call.
        checked(&format!("{}_create", self.name), |error, room| unsafe {
            (self.create)(&given, &mut handle, error, room)
        })?;
        let (mut described, name) = (RawArray::default(), format!("{}_describe", self.name));
        // SAFETY: it has just made this instance.
        let bytes = unsafe { (self.describe)(handle, &mut described) };
        let instance = Instance {
            ty: self.clone(),
            handle,
            matrix: MatrixType::dense(ValueType::Number(cells.ty()), shape),
            bytes,
        };
        Ok(described.described(&name).and_then(|own| {
            let [stated, given] =
                [own, instance.matrix].map(|it| format!("{}x{} cells of {}", it.shape[0], it.shape[1], it.element));
            if own == instance.matrix {
                Ok(instance)
            } else {
                Err(format!("`{name}` states {stated} for an instance that was made of {given}"))
            }
        }))
    }

    /// `matrix` is dense.
    pub fn create(self: &Arc<Self>, matrix: &Matrix) -> Outcome<Matrix> {
        let MatrixType { element, shape, .. } = matrix.ty;
        if element == ValueType::Text {
            return Err(format!("`{}` needs numbers, and was given strings", self.name).into());
        }
        let instance = self.instance(&*matrix.decoded()?.to_array()?, shape)??;
        let array = Array::encoded_by(element.storage(), shape.into(), instance, true);
        // A single cell can stand for a scalar anywhere, so it is always on the host.
        if shape == [1, 1] {
            array.fetch()?;
        }
        Ok(Matrix::dense(element, shape, array))
    }
}

/// Unless it is seen transposed or reshaped.
fn instance_of(value: &Value) -> Option<&Instance> {
    let Value::Matrix(matrix) = value else { return None };
    matrix.storage.encoded::<Instance>().filter(|own| matrix.has_plain_rows() && own.matrix.shape == matrix.ty.shape)
}

pub fn data_type_of(value: &Value) -> Option<&str> {
    Some(&instance_of(value)?.ty.name)
}

pub(super) fn handle_of(value: &Value) -> Option<*const u8> {
    Some(instance_of(value)?.handle.cast_const().cast())
}

impl Encoded for Instance {
    fn columns(&self) -> usize {
        self.matrix.shape[1]
    }

    fn stored_bytes(&self) -> usize {
        self.bytes
    }

    fn decode(&self, rows: Range<usize>, cells: &mut [u8]) -> Result<(), String> {
        let block = RawArray::new(self.matrix.element.storage(), [rows.len(), self.columns()], cells.as_mut_ptr());
        // SAFETY: the instance is alive, and the block describes `cells`.
        checked(&format!("{}_decode", self.ty.name), |error, room| unsafe {
            (self.ty.decode)(self.handle, rows.start as i64, &block, error, room)
        })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: nothing else has the instance.
        unsafe { (self.ty.destroy)(self.handle) };
    }
}
