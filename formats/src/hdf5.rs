//! HDF5 files. A dataset of numbers or strings is an array, and a list of records is a frame.

mod library;
mod reading;
mod types;
mod writing;

pub use reading::{read, read_array};
pub use writing::{write, write_array};
