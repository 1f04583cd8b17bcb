//! The `cl*` functions that the `ocl` crate links against, each forwarded to an OpenCL loader found at run time.
//!
//! A function that `ocl` starts to need and that is missing here is an error at link time.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::c_void;
use std::sync::OnceLock;

use libloading::os::unix::Library;
use ocl::core::Status;

const LOADER: &str = "libOpenCL.so.1";

/// Handles, arrays and callbacks, none of which is looked into here.
type Pointer = *mut c_void;

/// Why no OpenCL function may be called, if none may.
pub(super) fn open() -> Result<(), &'static str> {
    table().as_ref().map(drop).map_err(String::as_str)
}

fn table() -> &'static Result<Table, String> {
    static TABLE: OnceLock<Result<Table, String>> = OnceLock::new();
    TABLE.get_or_init(|| {
        // A simulator such as Oclgrind preloads its own functions. Ours are not exported, so they are not found.
        Table::resolve(Library::this()).or_else(|_| {
            // SAFETY: the loader's initialisers are trusted, as they would be if it were linked.
            let loader = unsafe { Library::new(LOADER) }.map_err(|_| format!("{LOADER} was not found"))?;
            Table::resolve(loader)
        })
    })
}

/// `ocl` panics on a status that it does not know, such as NVIDIA's -9999 after a stray access.
fn known(status: i32) -> i32 {
    let standard = (-19..=0).contains(&status) || (-68..=-30).contains(&status);
    if standard { status } else { Status::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST as i32 }
}

macro_rules! forward {
    (
        status { $($call:ident($($argument:ident: $ty:ty),*);)* }
        create { $($create:ident($($parameter:ident: $parameter_ty:ty),*);)* }
        count { $($count:ident)* }
    ) => {
        struct Table {
            $($call: unsafe extern "C" fn($($ty),*) -> i32,)*
            $($create: unsafe extern "C" fn($($parameter_ty,)* *mut i32) -> Pointer,)*
            $($count: unsafe extern "C" fn(Pointer) -> i32,)*
            _library: Library,
        }

        impl Table {
            fn resolve(library: Library) -> Result<Self, String> {
                Ok(Self {
                    $($call: symbol(&library, stringify!($call))?,)*
                    $($create: symbol(&library, stringify!($create))?,)*
                    $($count: symbol(&library, stringify!($count))?,)*
                    _library: library,
                })
            }
        }

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $call($($argument: $ty),*) -> i32 {
                let Ok(table) = table() else { return Status::CL_INVALID_PLATFORM as i32 };
                // SAFETY: the caller keeps the contract of the function that this one stands for.
                known(unsafe { (table.$call)($($argument),*) })
            }
        )*
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $create($($parameter: $parameter_ty,)* status: Option<&mut i32>) -> Pointer {
                let (mut outcome, mut handle) = (Status::CL_INVALID_PLATFORM as i32, Pointer::default());
                if let Ok(table) = table() {
                    // SAFETY: as above.
                    handle = unsafe { (table.$create)($($parameter,)* &raw mut outcome) };
                }
                if let Some(status) = status {
                    *status = known(outcome);
                }
                handle
            }
        )*
        $(
            /// Always succeeds: `ocl` panics in `drop` if a device that has faulted refuses.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $count(handle: Pointer) -> i32 {
                if let Ok(table) = table() {
                    // SAFETY: as above.
                    unsafe { (table.$count)(handle) };
                }
                Status::CL_SUCCESS as i32
            }
        )*
    };
}

fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: `F` is the function's type in OpenCL 1.2, and the table keeps its library open.
    let symbol = unsafe { library.get::<F>(name) };
    symbol.map(|function| *function).map_err(|_| format!("{LOADER} is older than OpenCL 1.2, and lacks {name}"))
}

forward! {
    status {
        clGetPlatformIDs(room: u32, platforms: Pointer, count: Pointer);
        clGetDeviceIDs(platform: Pointer, kinds: u64, room: u32, devices: Pointer, count: Pointer);
        clGetPlatformInfo(platform: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clGetDeviceInfo(device: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clGetContextInfo(context: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clGetCommandQueueInfo(queue: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clGetProgramInfo(program: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clGetKernelInfo(kernel: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clGetEventProfilingInfo(event: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clGetProgramBuildInfo(program: Pointer, device: Pointer, name: u32, room: usize, value: Pointer, size: Pointer);
        clBuildProgram(
            program: Pointer, count: u32, devices: Pointer, options: Pointer, notify: Pointer, data: Pointer
        );
        clSetKernelArg(kernel: Pointer, index: u32, size: usize, value: Pointer);
        clEnqueueReadBuffer(
            queue: Pointer, buffer: Pointer, blocks: u32, offset: usize, size: usize, to: Pointer,
            waits: u32, awaited: Pointer, event: Pointer
        );
        clEnqueueWriteBuffer(
            queue: Pointer, buffer: Pointer, blocks: u32, offset: usize, size: usize, from: Pointer,
            waits: u32, awaited: Pointer, event: Pointer
        );
        clEnqueueFillBuffer(
            queue: Pointer, buffer: Pointer, pattern: Pointer, pattern_size: usize, offset: usize, size: usize,
            waits: u32, awaited: Pointer, event: Pointer
        );
        clEnqueueNDRangeKernel(
            queue: Pointer, kernel: Pointer, dimensions: u32, offset: Pointer, global: Pointer, local: Pointer,
            waits: u32, awaited: Pointer, event: Pointer
        );
        clWaitForEvents(count: u32, events: Pointer);
        clFinish(queue: Pointer);
        clFlush(queue: Pointer);
    }
    create {
        clCreateContext(properties: Pointer, count: u32, devices: Pointer, notify: Pointer, data: Pointer);
        clCreateCommandQueue(context: Pointer, device: Pointer, properties: u64);
        clCreateBuffer(context: Pointer, flags: u64, size: usize, host: Pointer);
        clCreateSubBuffer(buffer: Pointer, flags: u64, kind: u32, region: Pointer);
        clCreateProgramWithSource(context: Pointer, count: u32, texts: Pointer, lengths: Pointer);
        clCreateProgramWithBinary(
            context: Pointer, count: u32, devices: Pointer, lengths: Pointer, binaries: Pointer, statuses: Pointer
        );
        clCreateKernel(program: Pointer, name: Pointer);
    }
    count {
        clRetainContext clReleaseContext clRetainCommandQueue clReleaseCommandQueue
        clRetainProgram clReleaseProgram clReleaseMemObject clReleaseKernel clReleaseEvent
    }
}
