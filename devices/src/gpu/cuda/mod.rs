//! The driver for CUDA, through the `cudarc` crate. Everything runs on the default stream of the primary context.
#![allow(unsafe_code)]

mod devices;
mod nvrtc;
mod toolkit;

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};
use lowering::Grid;

pub use nvrtc::{NVRTC_OPTIONS, Nvrtc};
pub use toolkit::find_ptxas;

use super::driver::{Allocation, Code, Driver, Launch, Module};
use super::{Error, Info};
use crate::Timing;
use devices::{Found, check};

pub(super) fn devices() -> Result<Vec<Info>, Error> {
    Ok(devices::found()?.iter().map(|found| found.info.clone()).collect())
}

pub(super) fn check_compiler(index: usize) -> Result<(), Error> {
    devices::found()?[index].compiler().map(drop)
}

pub(super) fn open(index: usize) -> Result<Box<dyn Driver>, Error> {
    Ok(Box::new(Cuda { device: &devices::found()?[index], context: OnceLock::new() }))
}

struct Cuda {
    device: &'static Found,
    /// Made on first use: it takes hundreds of megabytes, and a process that only compiles needs none.
    context: OnceLock<Result<Arc<Context>, Error>>,
}

struct Context {
    handle: sys::CUcontext,
    device: sys::CUdevice,
}

// SAFETY: the driver API is thread-safe, and each call is preceded by `bind` on the calling thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

struct Memory {
    start: sys::CUdeviceptr,
    margin: usize,
    context: Arc<Context>,
}

struct Entries {
    module: sys::CUmodule,
    functions: Vec<sys::CUfunction>,
    /// Before the first launch, and after the last.
    events: [sys::CUevent; 2],
    context: Arc<Context>,
}

// SAFETY: the handles belong to the context, not to a thread.
unsafe impl Send for Entries {}

impl Cuda {
    /// Bound to this thread.
    fn context(&self) -> Result<Arc<Context>, Error> {
        let context = self.context.get_or_init(|| {
            let (mut handle, device) = (null_mut(), self.device.handle);
            // SAFETY: it writes one handle.
            check(unsafe { sys::cuDevicePrimaryCtxRetain(&raw mut handle, device) })?;
            Ok(Arc::new(Context { handle, device }))
        });
        context.clone().and_then(|context| context.bind().map(|()| context))
    }
}

impl Context {
    fn bind(&self) -> Result<(), Error> {
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { sys::cuCtxSetCurrent(self.handle) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it undoes our one retention, and whatever lives in the context holds `self`.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

impl Driver for Cuda {
    fn allocate(&self, bytes: usize, margin: usize) -> Result<Box<dyn Allocation>, Error> {
        let (context, mut start) = (self.context()?, 0);
        // SAFETY: it writes one address.
        check(unsafe { sys::cuMemAlloc_v2(&raw mut start, bytes + 2 * margin) })?;
        Ok(Box::new(Memory { start, margin, context }))
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>, Error> {
        self.device.compiler()?.image(source, self.device.capability)
    }

    fn load(&self, code: Code<'_>, grids: &[Grid]) -> Result<Box<dyn Module>, Error> {
        let mut image = match code {
            Code::Source(source) => self.compile(source)?,
            Code::Binary(binary) => binary.to_vec(),
        };
        image.push(0);
        // Filled step by step, so that a failure frees what came before it.
        let mut entries =
            Entries { module: null_mut(), functions: Vec::new(), events: [null_mut(); 2], context: self.context()? };
        // SAFETY: the image is a cubin from NVRTC, or PTX that ends with a zero byte.
        check(unsafe { sys::cuModuleLoadData(&raw mut entries.module, image.as_ptr().cast()) })?;
        for grid in grids {
            let name = CString::new(&*grid.entry).map_err(|error| Error::Compilation(error.to_string()))?;
            let function = entries.functions.push_mut(null_mut());
            // SAFETY: it reads the name, and writes one handle.
            check(unsafe { sys::cuModuleGetFunction(function, entries.module, name.as_ptr()) })?;
        }
        for event in &mut entries.events {
            // SAFETY: it writes one handle.
            check(unsafe { sys::cuEventCreate(event, sys::CUevent_flags::CU_EVENT_DEFAULT as u32) })?;
        }
        Ok(Box::new(entries))
    }
}

impl Allocation for Memory {
    fn argument(&self) -> u64 {
        self.start + self.margin as u64
    }

    fn upload(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.context.bind()?;
        // SAFETY: it has read all of `bytes` when it returns.
        check(unsafe { sys::cuMemcpyHtoD_v2(self.start + offset as u64, bytes.as_ptr().cast(), bytes.len()) })
    }

    fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.context.bind()?;
        // SAFETY: it has written all of `bytes` when it returns.
        check(unsafe { sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.start + offset as u64, bytes.len()) })
    }

    fn fill(&self, range: Range<usize>, byte: u8) -> Result<(), Error> {
        self.context.bind()?;
        // SAFETY: the range lies within our allocation.
        check(unsafe { sys::cuMemsetD8_v2(self.start + range.start as u64, byte, range.len()) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.context.bind().is_ok() {
            // SAFETY: it is ours, and no launch is left running.
            unsafe { sys::cuMemFree_v2(self.start) };
        }
    }
}

impl Module for Entries {
    unsafe fn run(&mut self, launches: &[Launch], arguments: &[u64], times: u32) -> Result<Timing, Error> {
        self.context.bind()?;
        let ([start, end], stream) = (self.events, null_mut());
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|value| (&raw const *value).cast_mut().cast()).collect();
        let launch = |(&function, &Launch { blocks, threads })| {
            let parameters = pointers.as_mut_ptr();
            // SAFETY: as the caller promises. Each parameter has eight bytes, which are copied before it returns.
            match unsafe {
                sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, null_mut())
            } {
                CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => Err(Error::BlockTooLarge { threads: threads as usize }),
                other => check(other),
            }
        };
        // SAFETY: the event is ours.
        check(unsafe { sys::cuEventRecord(start, stream) })?;
        let launched = (0..times).flat_map(|_| self.functions.iter().zip(launches)).try_for_each(launch);
        // SAFETY: the event is ours. Waiting even after a refusal ends what was launched before it.
        let finished =
            unsafe { check(sys::cuEventRecord(end, stream)).and_then(|()| check(sys::cuEventSynchronize(end))) };
        launched.and(finished)?;
        let mut milliseconds = 0.0;
        // SAFETY: both events have completed, and it writes one number.
        check(unsafe { sys::cuEventElapsedTime(&raw mut milliseconds, start, end) })?;
        let span = Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default();
        // Finding a function loads it, so no launch compiles anything.
        Ok(Timing { span, busy: span / times.max(1) })
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        if self.context.bind().is_err() {
            return;
        }
        for event in self.events.into_iter().filter(|event| !event.is_null()) {
            // SAFETY: it is ours.
            unsafe { sys::cuEventDestroy_v2(event) };
        }
        if !self.module.is_null() {
            // SAFETY: it is ours, and none of its launches is left running.
            unsafe { sys::cuModuleUnload(self.module) };
        }
    }
}
