//! The driver for CUDA, through the `cudarc` crate.
#![allow(unsafe_code)]

mod context;
mod devices;
mod nvrtc;
mod queue;
mod toolkit;

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::sys;
use lowering::Grid;

pub use devices::cuda_device_of;
pub use nvrtc::{NVRTC_OPTIONS, Nvrtc};
pub use toolkit::{find_ptxas, search_python};

use super::driver::{Allocation, Code, Driver, Launch, Module, c_string};
use super::{Error, Info};
use crate::Timing;
use context::Context;
use devices::{Found, check};
use queue::{Command, Queue};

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

struct Memory {
    start: sys::CUdeviceptr,
    margin: usize,
    is_borrowed: bool,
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
    fn context(&self) -> Result<Arc<Context>, Error> {
        self.context.get_or_init(|| Context::new(self.device.handle).map(Arc::new)).clone()
    }
}

impl Driver for Cuda {
    fn allocate(&self, bytes: usize, margin: usize) -> Result<Box<dyn Allocation>, Error> {
        let (context, mut start) = (self.context()?, 0);
        // SAFETY: it writes one address.
        context.enter(|_| check(unsafe { sys::cuMemAlloc_v2(&raw mut start, bytes + 2 * margin) }))?;
        Ok(Box::new(Memory { start, margin, is_borrowed: false, context }))
    }

    fn borrow(&self, start: u64) -> Result<Box<dyn Allocation>, Error> {
        match cuda_device_of(start)? {
            other if other != self.device.info.address => {
                Err(Error::Unavailable(format!("one array is on {other}, and another on {}", self.device.info.address)))
            }
            _ => Ok(Box::new(Memory { start, margin: 0, is_borrowed: true, context: self.context()? })),
        }
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>, Error> {
        self.device.compiler()?.image(source, self.device.capability)
    }

    fn compiler(&self) -> Option<String> {
        self.device.compiler().ok().map(Nvrtc::version).map(|(major, minor)| format!("NVRTC {major}.{minor}"))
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
        self.context()?.enter(|_| entries.fill(&image, grids))?;
        Ok(Box::new(entries))
    }

    fn finish(&self) -> Result<(), Error> {
        self.context.get().into_iter().flatten().try_for_each(|context| context.enter(|queue| queue.finish()))
    }

    unsafe fn switch_stream(&self, stream: Option<u64>) -> Result<u64, Error> {
        let stream = stream.map(|handle| std::ptr::with_exposed_provenance_mut(handle as usize));
        // SAFETY: as the caller promises.
        self.context()?.enter(|queue| unsafe { queue.switch(stream) }).map(|stream| stream.expose_provenance() as u64)
    }
}

impl Memory {
    fn push(&self, command: Command) -> Result<(), Error> {
        // SAFETY: it lies within this allocation, which flushes the queue when it is dropped.
        self.context.enter(|queue| unsafe { queue.push(command) })
    }
}

impl Allocation for Memory {
    fn argument(&self) -> u64 {
        self.start + self.margin as u64
    }

    fn upload(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.context.enter(|queue| {
            let (to, stream) = (self.start + offset as u64, queue.flush()?);
            // SAFETY: it has read all of `bytes` when the stream has finished.
            check(unsafe { sys::cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), stream) })
                .and(queue.finish())
        })
    }

    fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.context.enter(|queue| {
            let (from, stream) = (self.start + offset as u64, queue.flush()?);
            // SAFETY: it has written all of `bytes` when the stream has finished.
            check(unsafe { sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), stream) })
                .and(queue.finish())
        })
    }

    fn fill(&self, range: Range<usize>, byte: u8) -> Result<(), Error> {
        self.push(Command::Fill { start: self.start + range.start as u64, bytes: range.len(), byte })
    }

    fn set(&self, offset: usize, word: u32) -> Result<(), Error> {
        self.push(Command::Set { address: self.start + offset as u64, word })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        _ = self.context.enter(|queue| {
            if self.is_borrowed {
                queue.deferring(Queue::flush);
                return Ok(());
            }
            queue.deferring(Queue::finish);
            // SAFETY: it is ours, and no launch is left running.
            check(unsafe { sys::cuMemFree_v2(self.start) })
        });
    }
}

impl Entries {
    /// `image` is a cubin from NVRTC, or PTX that ends with a zero byte. The context is current.
    fn fill(&mut self, image: &[u8], grids: &[Grid]) -> Result<(), Error> {
        // SAFETY: it reads such an image, and writes one handle.
        check(unsafe { sys::cuModuleLoadData(&raw mut self.module, image.as_ptr().cast()) })?;
        for grid in grids {
            let name = c_string(&grid.entry)?;
            let function = self.functions.push_mut(null_mut());
            // SAFETY: it reads the name, and writes one handle.
            check(unsafe { sys::cuModuleGetFunction(function, self.module, name.as_ptr()) })?;
            if let bytes @ 1.. = grid.dynamic_shared_bytes() {
                let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                // SAFETY: the function is ours.
                check(unsafe { sys::cuFuncSetAttribute(*function, attribute, bytes as i32) })?;
            }
        }
        for event in &mut self.events {
            // SAFETY: it writes one handle.
            check(unsafe { sys::cuEventCreate(event, sys::CUevent_flags::CU_EVENT_DEFAULT as u32) })?;
        }
        Ok(())
    }

    fn commands(&self, launches: &[Launch], arguments: &[u64]) -> Vec<Command> {
        let command = |(&function, &launch)| Command::Launch { function, launch, arguments: arguments.to_vec() };
        self.functions.iter().zip(launches).map(command).collect()
    }
}

impl Module for Entries {
    unsafe fn enqueue(&mut self, launches: &[Launch], arguments: &[u64]) -> Result<(), Error> {
        // SAFETY: as the caller promises. An allocation or a module that is dropped flushes the queue first.
        self.context
            .enter(|queue| self.commands(launches, arguments).into_iter().try_for_each(|it| unsafe { queue.push(it) }))
    }

    unsafe fn run(&mut self, launches: &[Launch], arguments: &[u64], times: u32) -> Result<Timing, Error> {
        let ([start, end], commands, mut milliseconds) = (self.events, self.commands(launches, arguments), 0.0);
        self.context.enter(|queue| {
            let stream = queue.flush()?;
            // SAFETY: the events are ours, and the launches as the caller promises. Waiting even after a refusal ends what
            // was launched before it. The last call writes one number.
            unsafe {
                check(sys::cuEventRecord(start, stream))?;
                let launched = (0..times).flat_map(|_| &commands).try_for_each(|command| command.issue(stream));
                launched
                    .and(check(sys::cuEventRecord(end, stream)).and_then(|()| check(sys::cuEventSynchronize(end))))?;
                check(sys::cuEventElapsedTime(&raw mut milliseconds, start, end))
            }
        })?;
        let span = Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default();
        // Finding a function loads it, so no launch compiles anything.
        Ok(Timing { span, busy: span / times.max(1) })
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        _ = self.context.enter(|queue| {
            queue.deferring(Queue::finish);
            queue.forget(&self.functions);
            for event in self.events.into_iter().filter(|event| !event.is_null()) {
                // SAFETY: it is ours.
                unsafe { sys::cuEventDestroy_v2(event) };
            }
            if !self.module.is_null() {
                // SAFETY: it is ours, and none of its launches is left running.
                unsafe { sys::cuModuleUnload(self.module) };
            }
            Ok(())
        });
    }
}
