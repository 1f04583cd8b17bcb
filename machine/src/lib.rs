//! Descriptions and names of devices. It knows nothing of kernels.

mod address;
mod embedded;
mod error;
mod host;
mod machine;

pub use self::address::{Address, Api, Place};
pub use self::embedded::{Embedded, Part};
pub use self::error::DeviceError;
pub use self::host::{MOST_THREADS, available_cores, identity};
pub use self::machine::{Dot, Gpu, Machine, Rates};
