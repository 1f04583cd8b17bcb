//! Opens the CUDA driver, finds its devices and reads their limits.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use machine::{Address, Api, Gpu, Machine};

use super::Nvrtc;
use crate::gpu::{Error, Info};

/// All that is called. `cudarc` panics on one that is missing, so each is looked for first.
const FUNCTIONS: &str = "cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString cuDeviceGetCount cuDeviceGet \
    cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2 cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 \
    cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 \
    cuMemsetD8Async cuMemsetD32Async cuPointerGetAttribute cuModuleLoadData cuModuleGetFunction cuFuncSetAttribute \
    cuModuleUnload cuLaunchKernel cuEventCreate cuEventRecord cuEventSynchronize cuEventElapsedTime cuEventDestroy_v2 \
    cuStreamCreate cuStreamWaitEvent cuStreamSynchronize cuStreamDestroy_v2 cuStreamBeginCapture_v2 cuStreamEndCapture \
    cuGraphInstantiateWithFlags cuGraphLaunch cuGraphExecDestroy cuGraphDestroy";
const OLDEST_MAJOR: i32 = 12;
const UPDATE: &str = "install NVIDIA's driver 525 or later";
const FORKED: &str = "CUDA cannot be used in a process that was forked from one that had used it: \
    start the process anew, as the `spawn` method of Python's multiprocessing does";

pub(super) struct Found {
    pub handle: sys::CUdevice,
    /// 90 for `sm_90`.
    pub capability: i32,
    /// The newest CUDA that the driver runs.
    driver_major: i32,
    pub info: Info,
}

impl Found {
    /// A driver runs the machine code of any NVRTC up to its own major version.
    pub fn compiler(&self) -> Result<&'static Nvrtc, Error> {
        let fits = |nvrtc: &Nvrtc| nvrtc.version().0 <= self.driver_major && nvrtc.reaches(self.capability);
        let exact = Nvrtc::find_where(|nvrtc: &Nvrtc| fits(nvrtc) && nvrtc.knows(self.capability))?;
        exact.or(Nvrtc::find_where(fits)?).ok_or_else(|| {
            let Info { name, family, driver_version, .. } = &self.info;
            Error::Unavailable(format!(
                "no NVRTC here compiles for {name} ({family}) under a driver for {driver_version}: \
                 `pip install nvidia-cuda-nvrtc-cu12`"
            ))
        })
    }
}

pub(super) fn found() -> Result<&'static [Found], Error> {
    static FOUND: OnceLock<Result<Vec<Found>, Error>> = OnceLock::new();
    let found = FOUND.get_or_init(search).as_deref().map_err(Error::clone)?;
    check_process().map(|()| found)
}

/// The driver leaves it undefined what happens in the child of a process that has started it.
pub(super) fn check_process() -> Result<(), Error> {
    static STARTED_IN: OnceLock<u32> = OnceLock::new();
    let own = std::process::id();
    if *STARTED_IN.get_or_init(|| own) == own { Ok(()) } else { Err(Error::Unavailable(FORKED.into())) }
}

/// The device that has the memory at this address.
pub fn cuda_device_of(address: u64) -> Result<Address, Error> {
    let (attribute, mut ordinal) = (sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 0_i32);
    found()?;
    // SAFETY: it writes one number, and does not follow the address.
    match unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address) } {
        CUresult::CUDA_ERROR_INVALID_VALUE => {
            Err(Error::Unavailable(format!("no CUDA device has memory at {address:#x}")))
        }
        status => check(status).map(|()| Address { api: Api::Cuda, index: ordinal as usize }),
    }
}

fn search() -> Result<Vec<Found>, Error> {
    let unavailable = |why: String| Err(Error::Unavailable(why));
    // SAFETY: the driver's initialisers are trusted, as they would be if it were linked.
    let Some(library) = (unsafe { sys::is_culib_present().then(|| sys::culib()) }) else {
        return unavailable(format!("there is no CUDA driver (libcuda.so.1 was not found): {UPDATE}"));
    };
    // SAFETY: the symbol is not used.
    let is_missing = |name: &&str| unsafe { library.get::<*const ()>(*name) }.is_err();
    if let Some(name) = FUNCTIONS.split(' ').find(is_missing) {
        return unavailable(format!("the CUDA driver lacks {name}: {UPDATE}"));
    }
    let (mut version, mut count) = (0, 0);
    // SAFETY: it takes no pointer.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => {}
        // SAFETY: each writes one number.
        CUresult::CUDA_SUCCESS => unsafe {
            check(sys::cuDriverGetVersion(&raw mut version))?;
            check(sys::cuDeviceGetCount(&raw mut count))?;
        },
        // Another library has started it before a fork.
        CUresult::CUDA_ERROR_NOT_INITIALIZED => {
            return unavailable(format!("the CUDA driver does not start. {FORKED}"));
        }
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            return unavailable(format!("libcuda is the toolkit's stub: take it off LD_LIBRARY_PATH, and {UPDATE}"));
        }
        other => {
            return unavailable(format!(
                "the CUDA driver does not start ({}): see what nvidia-smi says",
                explain(other)
            ));
        }
    }
    if count == 0 {
        return unavailable("the CUDA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES".into());
    }
    let version = (version / 1000, version % 1000 / 10);
    if version.0 < OLDEST_MAJOR {
        return unavailable(format!(
            "the driver is for CUDA {}.{}, not {OLDEST_MAJOR}: {UPDATE}",
            version.0, version.1
        ));
    }
    (0..count).map(|ordinal| describe(ordinal, version)).collect()
}

fn describe(ordinal: i32, (major, minor): (i32, i32)) -> Result<Found, Error> {
    let (mut handle, mut name, mut memory_bytes) = (0, [0_u8; 256], 0);
    // SAFETY: each writes one value, or a name of at most the given length.
    unsafe {
        check(sys::cuDeviceGet(&raw mut handle, ordinal))?;
        check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, handle))?;
        check(sys::cuDeviceTotalMem_v2(&raw mut memory_bytes, handle))?;
    }
    let read = |attribute| {
        let mut value = 0;
        // SAFETY: it writes one number.
        check(unsafe { sys::cuDeviceGetAttribute(&raw mut value, attribute, handle) }).map(|()| value as usize)
    };
    let capability = 10 * read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let shared_bytes = read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?.min(Gpu::NVIDIA.shared_bytes);
    let gpu = Gpu {
        warp: read(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        threads_per_block: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?
            .min(read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?),
        shared_bytes,
        extra_shared_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
            .saturating_sub(shared_bytes),
        registers_per_block: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
        ..Gpu::of_capability(capability as i32)
    };
    let info = Info {
        address: Address { api: Api::Cuda, index: ordinal as usize },
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        family: format!("sm_{capability}"),
        driver_version: format!("CUDA {major}.{minor}"),
        machine: Machine::of_gpu(read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?, gpu),
        memory_bytes,
        allocation_bytes: memory_bytes,
        has_f64: true,
        is_exact: true,
        constant_bytes: usize::MAX,
        argument_bytes: 4 << 10,
        compiles_at_launch: false,
        may_be_exclusive: false,
    };
    Ok(Found { handle, capability: capability as i32, driver_major: major, info })
}

pub(super) fn check(status: CUresult) -> Result<(), Error> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory(explain(status))),
        _ => Err(Error::Fault(explain(status))),
    }
}

fn explain(status: CUresult) -> String {
    let error = DriverError(status);
    match (error.error_name(), error.error_string()) {
        (Ok(name), Ok(meaning)) => format!("{}, {}", name.to_string_lossy(), meaning.to_string_lossy()),
        _ => format!("error {}", status as u32),
    }
}
