//! OpenCL and CUDA devices. Their libraries are opened on first use, so nothing here is needed to start.
//!
//! ```no_run
//! # fn run(kernel: &mdh::Kernel, source: &str, plan: lowering::HostPlan, input: mdh::Cells, output: &mut [u8])
//! # -> Result<(), Box<dyn std::error::Error>> {
//! use devices::gpu::{Address, Api, Device, LoadedKernel};
//!
//! let device = Device::open(Address { api: Api::OpenCl, index: 0 })?;
//! // `source` and `plan` come from lowering `kernel` for `device.info().machine`.
//! LoadedKernel::from_source(&device, kernel, source, plan)?.call(&[], &[input], &mut [output])?;
//! # Ok(()) }
//! ```

mod buffer;
mod cuda;
mod device;
mod driver;
mod kernel;
mod object;
mod opencl;

use lowering::HostPlan;
use machine::Machine;

pub use buffer::Buffer;
pub use cuda::{NVRTC_OPTIONS, Nvrtc, cuda_device_of, find_ptxas, search_python};
pub use device::{Device, Traffic};
pub use kernel::{Calls, LoadedKernel};
pub use machine::{Address, Api, DeviceError as Error};
pub use opencl::{EXACT_DIVISION_OPTION, OPENCL_OPTIONS};

/// What is known of a device without opening it.
#[derive(Clone, Debug)]
pub struct Info {
    pub address: Address,
    pub name: String,
    /// The OpenCL platform, or the CUDA architecture, such as `sm_90`.
    pub family: String,
    pub driver_version: String,
    pub machine: Machine,
    pub memory_bytes: usize,
    /// Of one buffer.
    pub allocation_bytes: usize,
    pub has_f64: bool,
    /// Whether its f32 keeps subnormals, and rounds quotients and roots correctly. OpenCL demands neither.
    pub is_exact: bool,
    pub constant_bytes: usize,
    /// For all arguments of an entry point.
    pub argument_bytes: usize,
    /// Whether the driver, as PoCL does, leaves most of its compiling to the first launch and caches it on disk.
    pub compiles_at_launch: bool,
    /// Whether compiling needs a context, which the device may grant to one process only. Code is then compiled as it is loaded.
    pub may_be_exclusive: bool,
}

/// At least one, or else why there is none.
pub fn devices(api: Api) -> Result<Vec<Info>, Error> {
    match api {
        Api::OpenCl => opencl::devices(),
        Api::Cuda => cuda::devices(),
    }
}

pub fn info(address: Address) -> Result<Info, Error> {
    let devices = devices(address.api)?;
    devices.get(address.index).cloned().ok_or_else(|| {
        let known: Vec<_> = devices.iter().map(|info| format!("{} ({})", info.address, info.name)).collect();
        Error::Unavailable(format!("there is no device {address}, only {}", known.join(", ")))
    })
}

impl Info {
    /// Results carry over only between devices that agree in it. They outlive an update of the driver.
    pub fn identity(&self) -> String {
        format!("{}: {} ({}, {} units)", self.address.api, self.name, self.family, self.machine.threads)
    }

    /// Whether new code can be compiled for it. Stored code runs without a compiler.
    pub fn check_compiler(&self) -> Result<(), Error> {
        match self.address.api {
            Api::OpenCl => Ok(()),
            Api::Cuda => cuda::check_compiler(self.address.index),
        }
    }

    /// Whether it has what `plan` needs under any configuration.
    pub fn check_fit(&self, plan: &HostPlan) -> Result<(), Error> {
        if plan.uses_f64 && !self.has_f64 {
            let Self { address, name, .. } = self;
            return Err(Error::Unavailable(format!(
                "{address} ({name}) has no f64: compute in f32, or choose another --target from `daphne devices`"
            )));
        }
        let needs = [
            ("constants", plan.constant_bytes, self.constant_bytes),
            ("arguments", 8 * plan.arguments, self.argument_bytes),
        ];
        if let Some((what, needed, most)) = needs.into_iter().find(|(_, needed, most)| needed > most) {
            let address = self.address;
            return Err(Error::Unavailable(format!(
                "the kernel's {what} take {needed} bytes, and {address} allows {most}: use fewer, or --target cpu"
            )));
        }
        Ok(())
    }
}
