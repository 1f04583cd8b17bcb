//! Shared libraries that follow `examples/extension/daphne_extension.h`.
#![allow(unsafe_code)]

mod data_type;
mod file_format;
mod function;
mod interface;

pub use data_type::{ForeignType, data_type_of};
pub use file_format::ForeignFormat;
pub use function::ForeignFunction;
