//! What all functions of such a library share: their version, their arrays and their errors.

use std::error::Error;
use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};

use ir::{MatrixType, ValueType};
use libloading::Library;
use mdh::ScalarType::{self, Bf16, F16, F32, F64, Si8, Si16, Si32, Si64, Ui8, Ui16, Ui32, Ui64};

pub type Outcome<T> = Result<T, Box<dyn Error>>;

const VERSION: c_int = 1;
const VERSION_SYMBOL: &str = "daphne_interface_version";
const ERROR_BYTES: usize = 512;
/// The header's `daphne_type`.
const TYPES: [ScalarType; 12] = [F32, F64, Si8, Si32, Si64, Ui8, Ui32, Ui64, Si16, Ui16, F16, Bf16];

/// The header's `daphne_array`.
#[repr(C)]
#[derive(Default)]
pub struct RawArray {
    data: *mut c_void,
    rows: i64,
    columns: i64,
    ty: i32,
}

#[derive(Debug)]
pub struct Plugin {
    library: Library,
    path: PathBuf,
}

impl Plugin {
    /// A library of plain functions need not state its version.
    pub fn open(path: &Path, needs_version: bool) -> Result<Self, String> {
        // SAFETY: the user names this library as one to run, its initialisers included.
        let library = unsafe { Library::new(path) }.map_err(|error| match error.source() {
            Some(cause) => format!("cannot open {}: {cause}", path.display()),
            None => format!("cannot open {}: {error}", path.display()),
        })?;
        let plugin = Self { library, path: path.into() };
        // SAFETY: the header defines it so, in every version.
        match unsafe { plugin.function::<extern "C" fn() -> c_int>(VERSION_SYMBOL) }.map(|version| version()) {
            Ok(other) if other != VERSION => Err(format!(
                "{} was built for version {other} of daphne_extension.h, and this is version {VERSION}",
                path.display()
            )),
            Err(lack) if needs_version => Err(format!("{lack}; build it with daphne_extension.h")),
            _ => Ok(plugin),
        }
    }

    /// # Safety
    /// `F` is the function's pointer type, and is called only while this is open.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: as the caller promises.
        let function = unsafe { self.library.get::<Option<F>>(name) }.ok().and_then(|symbol| *symbol);
        function.ok_or_else(|| format!("{} exports no C function `{name}`", self.path.display()))
    }
}

/// `call` is given the room for a message.
pub fn checked(name: &str, call: impl FnOnce(*mut c_char, usize) -> c_int) -> Result<(), String> {
    let mut error = [0u8; ERROR_BYTES];
    let status = call(error.as_mut_ptr().cast(), ERROR_BYTES);
    // SAFETY: flushing all streams takes no pointer. It keeps what the function prints in order with the script's output.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let message = String::from_utf8_lossy(error.split(|&byte| byte == 0).next().unwrap_or_default());
    let separator = if message.is_empty() { "" } else { ": " };
    if status == 0 {
        Ok(())
    } else {
        Err(format!("`{name}` failed with status {status}{separator}{}", message.trim_end()))
    }
}

impl RawArray {
    pub fn new(ty: ScalarType, [rows, columns]: [usize; 2], data: *const u8) -> Self {
        let ty = TYPES.iter().position(|&own| own == ty).expect("all are listed") as i32;
        Self { data: data.cast_mut().cast(), rows: rows as i64, columns: columns as i64, ty }
    }

    /// As the function with this name has filled it in.
    pub fn described(&self, name: &str) -> Result<MatrixType, String> {
        let Self { rows, columns, ty, .. } = *self;
        match (usize::try_from(rows), usize::try_from(columns), TYPES.get(ty as usize)) {
            (Ok(rows), Ok(columns), Some(&ty)) if rows.checked_mul(columns).is_some() => {
                Ok(MatrixType::dense(ValueType::Number(ty), [rows, columns]))
            }
            _ => Err(format!("`{name}` describes {rows}x{columns} cells of the type {ty}, which no matrix has")),
        }
    }
}
