//! Finds the OpenCL devices and reads their limits.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::OnceLock;

use machine::{Address, Api, Gpu, Machine};
use ocl::core::{self as cl, DeviceFpConfig, DeviceId, DeviceInfo, DeviceType, PlatformId, PlatformInfo};

use super::{loader, pocl};
use crate::gpu::{Error, Info};

const INSTALL: &str = "install your GPU's OpenCL driver, or pocl-opencl-icd to use the CPU";
/// `CL_DEVICE_WARP_SIZE_NV` and `CL_DEVICE_WAVEFRONT_WIDTH_AMD`, each with its extension.
const WARP_QUERIES: [(&str, u32); 2] =
    [("cl_nv_device_attribute_query", 0x4003), ("cl_amd_device_attribute_query", 0x4043)];

/// NVIDIA's driver adds a few bytes of its own to a kernel's local memory.
const DRIVERS_SHARE: usize = 64;

pub(super) struct Found {
    pub platform: PlatformId,
    pub device: DeviceId,
    pub divides_exactly: bool,
    pub info: Info,
}

/// Asked once, since some drivers crash if two threads start them at the same time.
pub(super) fn found() -> Result<&'static [Found], Error> {
    static FOUND: OnceLock<Result<Vec<Found>, String>> = OnceLock::new();
    FOUND.get_or_init(search).as_deref().map_err(|why| Error::Unavailable(why.clone()))
}

fn search() -> Result<Vec<Found>, String> {
    loader::open().map_err(|why| {
        format!("there is no OpenCL loader ({why}): install ocl-icd-libopencl1, and a driver such as pocl-opencl-icd")
    })?;
    let mut count = 0;
    // SAFETY: it writes only the count. `ocl` would sleep and ask again for seconds if there is none.
    if unsafe { cl::ffi::clGetPlatformIDs(0, null_mut(), &raw mut count) } != 0 || count == 0 {
        return Err(format!("there is no OpenCL platform: {INSTALL}"));
    }
    let mut found = Vec::new();
    for platform in cl::get_platform_ids().unwrap_or_default() {
        // A driver without its hardware answers with an error.
        let devices = cl::get_device_ids(platform, Some(DeviceType::ALL), None).unwrap_or_default();
        found.extend(devices.into_iter().filter_map(|device| describe(platform, device)));
    }
    if found.is_empty() {
        return Err(format!("no OpenCL platform has a device with OpenCL 1.2 and a compiler: {INSTALL}"));
    }
    pocl::disable_vector_combiner();
    found.sort_by_key(|one| one.info.machine.gpu.is_some_and(|gpu| gpu.is_emulated));
    found.iter_mut().enumerate().for_each(|(index, one)| one.info.address.index = index);
    Ok(found)
}

/// `None` for a device that cannot run our code.
fn describe(platform: PlatformId, device: DeviceId) -> Option<Found> {
    // Of a list, the first entry. `ocl`'s typed answers refuse flags that are newer than it is.
    let raw_number = |query: u32| {
        let bytes = cl::get_device_info_raw(device, query).ok()?;
        Some(bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    };
    let number = |query: DeviceInfo| raw_number(query as u32);
    let size = |query| number(query).map(|number| number as usize);
    let text = |query: DeviceInfo| cl::get_device_info_raw(device, query as u32).ok().map(|bytes| words(&bytes));

    let version = text(DeviceInfo::Version)?;
    let is_old = version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1");
    if is_old || number(DeviceInfo::Available)? == 0 || number(DeviceInfo::CompilerAvailable)? == 0 {
        return None;
    }
    let extensions = text(DeviceInfo::Extensions)?;
    let has = |extension| extensions.split(' ').any(|other| other == extension);
    let warp = WARP_QUERIES.iter().filter(|(extension, _)| has(*extension)).find_map(|&(_, query)| raw_number(query));
    let gpu = Gpu {
        warp: warp.filter(|warp| warp.is_power_of_two()).map_or(Gpu::NVIDIA.warp, |warp| warp as usize),
        has_shuffles: false,
        threads_per_block: size(DeviceInfo::MaxWorkGroupSize)?.min(size(DeviceInfo::MaxWorkItemSizes)?),
        shared_bytes: size(DeviceInfo::LocalMemSize)?.saturating_sub(DRIVERS_SHARE),
        extra_shared_bytes: 0,
        has_tensor_cores: false,
        registers_per_block: Gpu::NVIDIA.registers_per_block,
        is_emulated: number(DeviceInfo::Type)? & DeviceType::GPU.bits() == 0,
    };
    let family = words(cl::get_platform_info(platform, PlatformInfo::Name).ok()?.to_string().as_bytes());
    let floats = number(DeviceInfo::SingleFpConfig)?;
    let divides_exactly = floats & DeviceFpConfig::CORRECTLY_ROUNDED_DIVIDE_SQRT.bits() != 0;
    let info = Info {
        address: Address { api: Api::OpenCl, index: 0 },
        name: text(DeviceInfo::Name)?,
        compiles_at_launch: family == pocl::PLATFORM,
        may_be_exclusive: has(WARP_QUERIES[0].0),
        family,
        driver_version: text(DeviceInfo::DriverVersion)?,
        machine: Machine::of_gpu(size(DeviceInfo::MaxComputeUnits)?, gpu),
        memory_bytes: size(DeviceInfo::GlobalMemSize)?,
        allocation_bytes: size(DeviceInfo::MaxMemAllocSize)?,
        has_f64: has("cl_khr_fp64"),
        is_exact: divides_exactly && floats & DeviceFpConfig::DENORM.bits() != 0,
        constant_bytes: size(DeviceInfo::MaxConstantBufferSize)?,
        argument_bytes: size(DeviceInfo::MaxParameterSize)?,
    };
    Some(Found { platform, device, divides_exactly, info })
}

/// On one line, without padding.
fn words(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace(char::is_control, " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
