//! Functions of shared libraries that follow `examples/extension/daphne_extension.h`.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{c_char, c_int, c_void};
use std::path::Path;

use ir::{MatrixType, Type};
use libloading::Library;
use mdh::ScalarType;
use values::{Array, Value};

const ERROR_BYTES: usize = 512;

/// The header's `daphne_array`.
#[repr(C)]
struct RawArray {
    data: *mut c_void,
    rows: i64,
    columns: i64,
    ty: i32,
}

type Entry = unsafe extern "C" fn(*const RawArray, *const RawArray, *mut c_char, usize) -> c_int;

pub struct ForeignFunction {
    name: String,
    entry: Entry,
    _library: Library,
}

impl ForeignFunction {
    pub fn load(path: &Path, name: &str) -> Result<Self, String> {
        // SAFETY: the user names this library as one to run, its initialisers included.
        let library = unsafe { Library::new(path) }.map_err(|error| match error.source() {
            Some(cause) => format!("cannot open {}: {cause}", path.display()),
            None => format!("cannot open {}: {error}", path.display()),
        })?;
        // SAFETY: the catalogue promises the header's signature, and the library stays open beside the pointer.
        let entry = unsafe { library.get::<Option<Entry>>(name) }.ok().and_then(|symbol| *symbol);
        let entry = entry.ok_or_else(|| format!("{} exports no C function `{name}`", path.display()))?;
        Ok(Self { name: name.into(), entry, _library: library })
    }

    /// `operands` are numbers and matrices on the host. `results` are dense and row-major.
    pub fn call(&self, operands: &[&Value], results: &[Type]) -> Result<Vec<Value>, Box<dyn Error>> {
        let cells = |operand: &&Value| match operand {
            Value::Matrix(matrix) => Ok(matrix.to_array()?),
            scalar => scalar.storage(),
        };
        let inputs = operands.iter().map(cells).collect::<Result<Vec<_>, _>>()?;
        let zeroed = |ty: &Type| Array::zeroed(ty.as_matrix().element.storage(), ty.as_matrix().shape.to_vec());
        let mut outputs = results.iter().map(zeroed).collect::<Result<Vec<_>, _>>()?;
        let raw_inputs =
            operands.iter().zip(&inputs).map(|(it, array)| raw(it.ty(), array.cells().bytes.as_ptr().cast_mut()));
        let raw_outputs = results.iter().zip(&mut outputs).map(|(&ty, array)| raw(ty, array.bytes_mut().as_mut_ptr()));
        let (raw_inputs, raw_outputs) = (Vec::from_iter(raw_inputs), Vec::from_iter(raw_outputs));
        let mut error = [0u8; ERROR_BYTES];
        // SAFETY: each array describes memory that outlives the call, and the header forbids writing to the inputs.
        // Flushing all streams takes no pointer, and keeps what the function prints in order with the script's output.
        let status = unsafe {
            let status =
                (self.entry)(raw_inputs.as_ptr(), raw_outputs.as_ptr(), error.as_mut_ptr().cast(), ERROR_BYTES);
            libc::fflush(std::ptr::null_mut());
            status
        };
        if status != 0 {
            let message = String::from_utf8_lossy(error.split(|&byte| byte == 0).next().unwrap_or_default());
            let separator = if message.is_empty() { "" } else { ": " };
            return Err(format!("`{}` failed with status {status}{separator}{}", self.name, message.trim_end()).into());
        }
        Ok(outputs.into_iter().zip(results).map(|(array, &ty)| Value::view(array.into(), ty)).collect())
    }
}

fn raw(ty: Type, data: *mut u8) -> RawArray {
    let MatrixType { element, shape: [rows, columns], .. } = ty.as_matrix();
    // The header's `daphne_type`.
    let ty = match element.storage() {
        ScalarType::F32 => 0,
        ScalarType::F64 => 1,
        ScalarType::Si8 => 2,
        ScalarType::Si32 => 3,
        ScalarType::Si64 => 4,
        ScalarType::Ui8 => 5,
        ScalarType::Ui32 => 6,
        ScalarType::Ui64 => 7,
        ScalarType::Si16 => 8,
        ScalarType::Ui16 => 9,
        ScalarType::F16 => 10,
        ScalarType::Bf16 => 11,
    };
    RawArray { data: data.cast(), rows: rows as i64, columns: columns as i64, ty }
}
