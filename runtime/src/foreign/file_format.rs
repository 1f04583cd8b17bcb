//! A user's file format. The library sees only bytes, so its files are replaced atomically, as all others are.

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;

use ir::{MatrixType, ValueType};
use values::{Array, Matrix};

use super::interface::{Outcome, Plugin, RawArray, checked};

type Append = unsafe extern "C" fn(*mut c_void, *const u8, usize) -> c_int;

pub struct ForeignFormat {
    extension: String,
    name: String,
    inspect: unsafe extern "C" fn(*const u8, usize, *mut RawArray, *mut c_char, usize) -> c_int,
    read: unsafe extern "C" fn(*const u8, usize, *const RawArray, *mut c_char, usize) -> c_int,
    write: Option<unsafe extern "C" fn(*const RawArray, Append, *mut c_void, *mut c_char, usize) -> c_int>,
    _plugin: Plugin,
}

impl ForeignFormat {
    /// Its functions start with `name`.
    pub fn load(library: &Path, name: &str, extension: &str, is_read_only: bool) -> Result<Self, String> {
        let (plugin, symbol) = (Plugin::open(library, true)?, |verb| format!("{name}_{verb}"));
        // SAFETY: the catalogue promises the header's signatures, and the library stays open beside the pointers.
        Ok(unsafe {
            Self {
                extension: extension.into(),
                name: name.into(),
                inspect: plugin.function(&symbol("inspect"))?,
                read: plugin.function(&symbol("read"))?,
                write: if is_read_only { None } else { Some(plugin.function(&symbol("write"))?) },
                _plugin: plugin,
            }
        })
    }

    pub fn reads(&self, path: &Path) -> bool {
        path.extension().is_some_and(|own| own.eq_ignore_ascii_case(&self.extension))
    }

    pub(crate) fn read(&self, bytes: &[u8]) -> Outcome<Matrix> {
        let (mut described, name) = (RawArray::default(), format!("{}_inspect", self.name));
        // SAFETY: the bytes outlive the call.
        checked(&name, |error, room| unsafe {
            (self.inspect)(bytes.as_ptr(), bytes.len(), &mut described, error, room)
        })?;
        let MatrixType { element, shape, .. } = described.described(&name)?;
        let mut array = Array::zeroed(element.storage(), shape.into())?;
        let cells = RawArray::new(element.storage(), shape, array.bytes_mut().as_mut_ptr());
        // SAFETY: so do the cells, which have the shape that it has asked for.
        checked(&format!("{}_read", self.name), |error, room| unsafe {
            (self.read)(bytes.as_ptr(), bytes.len(), &cells, error, room)
        })?;
        Ok(Matrix::dense(element, shape, array))
    }

    /// `matrix` is dense and on the host.
    pub(crate) fn write(&self, matrix: &Matrix) -> Outcome<Vec<u8>> {
        unsafe extern "C" fn append(file: *mut c_void, bytes: *const u8, size: usize) -> c_int {
            // SAFETY: the library passes the file below back, with so many bytes.
            let (file, bytes) = unsafe {
                (
                    &mut *file.cast::<Option<Vec<u8>>>(),
                    if size > 0 { std::slice::from_raw_parts(bytes, size) } else { &[] },
                )
            };
            file.take_if(|file| values::memory::reserve(file, size).is_err());
            file.as_mut().map(|file| file.extend_from_slice(bytes)).is_none().into()
        }
        let write = self.write.ok_or_else(|| format!("the format `{}` can only be read", self.name))?;
        if matrix.ty.element == ValueType::Text {
            return Err(format!("the format `{}` cannot hold strings", self.name).into());
        }
        let (array, mut file) = (matrix.to_array()?, Some(Vec::<u8>::new()));
        let cells = RawArray::new(array.ty(), matrix.ty.shape, array.cells().bytes.as_ptr());
        // SAFETY: the cells and the file outlive the call.
        checked(&format!("{}_write", self.name), |error, room| unsafe {
            write(&cells, append, (&raw mut file).cast(), error, room)
        })?;
        Ok(file.ok_or("there is too little memory for the file")?)
    }
}
