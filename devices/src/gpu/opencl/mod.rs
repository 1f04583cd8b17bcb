//! The driver for OpenCL 1.2, through the `ocl` crate.
#![allow(unsafe_code)]

mod loader;
mod platforms;
mod pocl;

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use lowering::Grid;
use ocl::core::{
    self as cl, ArgVal, BufferRegion, CommandQueue, CommandQueueProperties, ContextProperties, Event, Mem, MemFlags,
    ProfilingInfo, Program, ProgramInfo, ProgramInfoResult, Status,
};

use super::driver::{Allocation, Code, Driver, Launch, Module, c_string};
use super::{Error, Info};
use crate::Timing;

pub const OPENCL_OPTIONS: [&str; 2] = ["-cl-std=CL1.2", "-w"];
/// A device that does not report the capability refuses the option.
pub const EXACT_DIVISION_OPTION: &str = "-cl-fp32-correctly-rounded-divide-sqrt";

/// How a launch is refused whose block has too many threads, or needs too many registers.
const TOO_LARGE: [Status; 2] = [Status::CL_INVALID_WORK_GROUP_SIZE, Status::CL_OUT_OF_RESOURCES];

const NO_WAITS: Option<&Event> = None;
const NO_EVENT: Option<&mut Event> = None;

pub(super) fn devices() -> Result<Vec<Info>, Error> {
    Ok(platforms::found()?.iter().map(|found| found.info.clone()).collect())
}

pub(super) fn open(index: usize) -> Result<Box<dyn Driver>, Error> {
    Ok(Box::new(OpenCl { found: &platforms::found()?[index], context: OnceLock::new() }))
}

struct OpenCl {
    found: &'static platforms::Found,
    /// Made on first use, since a GPU in exclusive mode gives only one process a context.
    context: OnceLock<Result<Context, Error>>,
}

struct Context {
    queue: CommandQueue,
    handle: cl::Context,
}

struct Memory {
    /// The part between the margins, if there are any.
    window: Option<Mem>,
    whole: Mem,
    queue: CommandQueue,
}

struct Entries {
    kernels: Vec<cl::Kernel>,
    queue: CommandQueue,
}

impl OpenCl {
    fn context(&self) -> Result<&Context, Error> {
        let open = || {
            let (platform, device) = (self.found.platform, self.found.device);
            let handle = cl::create_context(Some(&ContextProperties::new().platform(platform)), &[device], None, None)?;
            let queue = cl::create_command_queue(&handle, device, Some(CommandQueueProperties::PROFILING_ENABLE))?;
            Ok(Context { queue, handle })
        };
        self.context.get_or_init(|| open().map_err(failure)).as_ref().map_err(Error::clone)
    }

    fn build(&self, code: Code<'_>) -> Result<Program, Error> {
        let (context, devices) = (&self.context()?.handle, [self.found.device]);
        let program = match code {
            Code::Source(source) => cl::create_program_with_source(context, &[c_string(source)?]),
            Code::Binary(binary) => cl::create_program_with_binary(context, &devices, &[binary]),
        };
        let options = OPENCL_OPTIONS.into_iter().chain(self.found.divides_exactly.then_some(EXACT_DIVISION_OPTION));
        let (program, options) = (program.map_err(failure)?, c_string(&Vec::from_iter(options).join(" "))?);
        cl::build_program(&program, Some(&devices), &options, None, None).map_err(failure)?;
        Ok(program)
    }
}

/// A command that is still running when the process exits crashes some drivers.
impl Drop for OpenCl {
    fn drop(&mut self) {
        _ = self.finish();
    }
}

impl Driver for OpenCl {
    fn allocate(&self, bytes: usize, margin: usize) -> Result<Box<dyn Allocation>, Error> {
        let Context { queue, handle } = self.context()?;
        // SAFETY: no host memory is lent to it.
        let whole = unsafe { cl::create_buffer::<_, u8>(handle, MemFlags::READ_WRITE, bytes + 2 * margin, None) }
            .map_err(failure)?;
        let window = || cl::create_sub_buffer::<u8>(&whole, MemFlags::READ_WRITE, &BufferRegion::new(margin, bytes));
        Ok(Box::new(Memory {
            window: (margin > 0).then(window).transpose().map_err(failure)?,
            whole,
            queue: queue.clone(),
        }))
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>, Error> {
        match cl::get_program_info(&self.build(Code::Source(source))?, ProgramInfo::Binaries).map_err(failure)? {
            ProgramInfoResult::Binaries(mut binaries) if binaries.len() == 1 && !binaries[0].is_empty() => {
                Ok(binaries.remove(0))
            }
            _ => Err(Error::Compilation("the driver gave no binary".into())),
        }
    }

    fn load(&self, code: Code<'_>, grids: &[Grid]) -> Result<Box<dyn Module>, Error> {
        let program = self.build(code)?;
        let kernels = grids
            .iter()
            .map(|grid| cl::create_kernel(&program, &grid.entry))
            .collect::<Result<_, _>>()
            .map_err(failure)?;
        Ok(Box::new(Entries { kernels, queue: self.context()?.queue.clone() }))
    }

    fn finish(&self) -> Result<(), Error> {
        self.context.get().into_iter().flatten().try_for_each(|context| cl::finish(&context.queue).map_err(failure))
    }
}

impl Allocation for Memory {
    fn argument(&self) -> u64 {
        self.window.as_ref().unwrap_or(&self.whole).as_ptr().expose_provenance() as u64
    }

    fn upload(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: it blocks, so `bytes` outlives the copy.
        unsafe { cl::enqueue_write_buffer(&self.queue, &self.whole, true, offset, bytes, NO_WAITS, NO_EVENT) }
            .map_err(failure)
    }

    fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: it blocks, so `bytes` outlives the copy.
        unsafe { cl::enqueue_read_buffer(&self.queue, &self.whole, true, offset, bytes, NO_WAITS, NO_EVENT) }
            .map_err(failure)
    }

    fn fill(&self, range: Range<usize>, byte: u8) -> Result<(), Error> {
        let (queue, version) = (&self.queue, Some(&[1, 2].into()));
        cl::enqueue_fill_buffer(queue, &self.whole, byte, range.start, range.len(), NO_WAITS, NO_EVENT, version)
            .map_err(failure)
    }

    fn set(&self, offset: usize, word: u32) -> Result<(), Error> {
        let (queue, version) = (&self.queue, Some(&[1, 2].into()));
        cl::enqueue_fill_buffer(queue, &self.whole, word, offset / 4, 1, NO_WAITS, NO_EVENT, version).map_err(failure)
    }
}

impl Entries {
    /// The events of the first call's launches, then that of the very last launch.
    ///
    /// # Safety
    ///
    /// As for [`Module::run`].
    unsafe fn launch(&self, launches: &[Launch], arguments: &[u64], times: u32) -> Result<Vec<Event>, Error> {
        for kernel in &self.kernels {
            // A `cl_mem` and a `long` are both passed as a pointer to their eight bytes.
            (0..)
                .zip(arguments)
                .try_for_each(|(at, value)| cl::set_kernel_arg(kernel, at, ArgVal::scalar(value)))
                .map_err(failure)?;
        }
        let mut events = Vec::new();
        for call in 0..times {
            for (number, (kernel, &Launch { blocks, threads, .. })) in self.kernels.iter().zip(launches).enumerate() {
                let (blocks, threads) = (blocks as usize, threads as usize);
                let is_timed = call == 0 || (call + 1, number + 1) == (times, launches.len());
                let event = is_timed.then(|| events.push_mut(Event::null()));
                let (global, local) = ([blocks * threads, 1, 1], Some([threads, 1, 1]));
                // SAFETY: as the caller promises.
                match unsafe { cl::enqueue_kernel(&self.queue, kernel, 1, None, &global, local, NO_WAITS, event) } {
                    Err(error) if call == 0 && error.api_status().is_some_and(|status| TOO_LARGE.contains(&status)) => {
                        return Err(Error::BlockTooLarge { threads });
                    }
                    other => other.map_err(failure)?,
                }
            }
        }
        Ok(events)
    }
}

impl Module for Entries {
    unsafe fn enqueue(&mut self, launches: &[Launch], arguments: &[u64]) -> Result<(), Error> {
        // SAFETY: as the caller promises. The driver keeps a buffer until the commands that use it have ended.
        unsafe { self.launch(launches, arguments, 1) }?;
        cl::flush(&self.queue).map_err(failure)
    }

    unsafe fn run(&mut self, launches: &[Launch], arguments: &[u64], times: u32) -> Result<Timing, Error> {
        // SAFETY: as the caller promises. Whatever was enqueued has ended before the buffers are handed back.
        let (events, finished) = (unsafe { self.launch(launches, arguments, times) }, cl::finish(&self.queue));
        // A fault in an earlier launch also shows as a lack of resources in the next.
        let events = finished.map_err(failure).and(events)?;
        let mut intervals = Vec::new();
        for event in &events {
            // Only this tells of a launch that was accepted and then failed.
            cl::wait_for_event(event).map_err(failure)?;
            let at = |moment| cl::get_event_profiling_info(event, moment)?.time().map(Duration::from_nanos);
            intervals.push((at(ProfilingInfo::Start).map_err(failure)?, at(ProfilingInfo::End).map_err(failure)?));
        }
        let Some((first, last)) = intervals.first().zip(intervals.last()) else { return Ok(Timing::default()) };
        let busy = intervals.iter().take(launches.len()).map(|(start, end)| end.saturating_sub(*start)).sum();
        Ok(Timing { span: last.1.saturating_sub(first.0), busy })
    }
}

fn failure(error: cl::Error) -> Error {
    match (error.api_status(), error) {
        (
            Some(
                status @ (Status::CL_MEM_OBJECT_ALLOCATION_FAILURE
                | Status::CL_INVALID_BUFFER_SIZE
                | Status::CL_OUT_OF_HOST_MEMORY),
            ),
            _,
        ) => Error::OutOfMemory(format!("{status:?}")),
        (Some(status), _) => Error::Fault(format!("{status:?}")),
        (None, cl::Error::ProgramBuild(log)) => Error::Compilation(log.to_string().replace('#', "").trim().into()),
        (None, error) => Error::Fault(error.to_string()),
    }
}
