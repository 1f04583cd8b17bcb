//! A function that stands for a built-in.

use std::ffi::{c_char, c_int};
use std::path::Path;

use ir::Type;
use values::{Array, Value};

use super::data_type::handle_of;
use super::interface::{Outcome, Plugin, RawArray, checked};

type Entry = unsafe extern "C" fn(*const RawArray, *const RawArray, *mut c_char, usize) -> c_int;

pub struct ForeignFunction {
    name: String,
    entry: Entry,
    _plugin: Plugin,
}

impl ForeignFunction {
    pub fn load(path: &Path, name: &str) -> Result<Self, String> {
        let plugin = Plugin::open(path, false)?;
        // SAFETY: the catalogue promises the header's signature, and the library stays open beside the pointer.
        Ok(Self { name: name.into(), entry: unsafe { plugin.function(name) }?, _plugin: plugin })
    }

    /// `operands` are numbers and matrices, each with whether it is passed as the instance of its data type.
    /// `results` are dense and row-major.
    pub fn call(&self, operands: &[(&Value, bool)], results: &[Type]) -> Outcome<Vec<Value>> {
        let (mut inputs, mut held) = (Vec::new(), Vec::new());
        let raw = |ty: Type, data| RawArray::new(ty.as_matrix().element.storage(), ty.as_matrix().shape, data);
        for &(operand, is_instance) in operands {
            let data = match operand {
                _ if is_instance => handle_of(operand).ok_or("a matrix has lost its data type")?,
                Value::Matrix(it) => held.push_mut(it.decoded()?.to_array()?).cells().bytes.as_ptr(),
                scalar => held.push_mut(scalar.storage()?).cells().bytes.as_ptr(),
            };
            inputs.push(raw(operand.ty(), data));
        }
        let zeroed = |ty: &Type| Array::zeroed(ty.as_matrix().element.storage(), ty.as_matrix().shape.to_vec());
        let mut arrays = results.iter().map(zeroed).collect::<Result<Vec<_>, _>>()?;
        let outputs =
            Vec::from_iter(results.iter().zip(&mut arrays).map(|(&ty, array)| raw(ty, array.bytes_mut().as_mut_ptr())));
        // SAFETY: each array describes memory that outlives the call, and the header forbids writing to the inputs.
        checked(&self.name, |error, room| unsafe { (self.entry)(inputs.as_ptr(), outputs.as_ptr(), error, room) })?;
        Ok(arrays.into_iter().zip(results).map(|(array, &ty)| Value::view(array.into(), ty)).collect())
    }
}
