//! Where kernels run: the CPU, OpenCL, CUDA and two simulators, behind the trait [`Device`].
//!
//! A further kind of device is a [`Target`], and an implementation of [`Device`] and of [`Code`] in `backends`.

mod backends;
pub mod buffers;
mod call;
pub mod cpu;
mod description;
mod device;
pub mod embedded;
mod framing;
pub mod gpu;

pub use backends::{compile_for_cpu, dialect};
pub use call::{CallError, Timing};
pub use description::{Description, Target};
pub use device::{Code, Device, Loaded};
