//! What another program must know to launch emitted GPU code.

use devices::gpu::{EXACT_DIVISION_OPTION, NVRTC_OPTIONS, OPENCL_OPTIONS};
use lowering::{Grid, HostPlan};
use mdh::{Buffer, Kernel, Role, Size};
use serde::Serialize;

use super::{Destination, Format};

/// Of every pointer, as [`HostPlan`] demands.
const ALIGNMENT_BYTES: usize = 16;

#[derive(Serialize)]
struct Launches<'a> {
    kernel: &'a str,
    generator: &'static str,
    /// What it was configured for, if that is a real device.
    device: Option<&'a str>,
    arch: Option<&'a str>,
    config: String,
    compile_options: Vec<&'static str>,
    needs_f64: bool,
    pointer_alignment_bytes: usize,
    /// Of every entry, in order.
    arguments: Vec<Argument<'a>>,
    /// Each must end before the next starts.
    launches: Vec<Launch<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Argument<'a> {
    Input(Array<'a>),
    Output(Array<'a>),
    Scratch { bytes: i64, note: &'static str },
    Status { r#type: &'static str, initial: u32, can_fail: bool, note: &'static str },
    Size { r#type: &'static str, value: i64 },
}

#[derive(Serialize)]
struct Array<'a> {
    name: &'a str,
    r#type: String,
    shape: Vec<i64>,
    /// In cells.
    strides: Vec<i64>,
    bytes: usize,
}

#[derive(Serialize)]
struct Launch<'a> {
    entry: &'a str,
    blocks: i64,
    threads: usize,
    static_shared_bytes: usize,
    dynamic_shared_bytes: usize,
}

/// As JSON.
pub fn describe(
    kernel: &Kernel,
    sizes: &[i64],
    config: &lowering::Config,
    plan: &HostPlan,
    to: &Destination,
) -> String {
    let evaluate = |all: &[Size]| all.iter().map(|size| size.evaluate(sizes)).collect();
    let mut arguments = Vec::new();
    for buffer @ Buffer { name, ty, shape, strides, role } in kernel.arguments() {
        let bytes = buffer.bytes(sizes);
        let array = Array { name, r#type: ty.to_string(), shape: evaluate(shape), strides: evaluate(strides), bytes };
        arguments.push(if *role == Role::Input { Argument::Input(array) } else { Argument::Output(array) });
    }
    arguments.push(Argument::Scratch { bytes: plan.scratch_bytes.evaluate(sizes), note: "needs no initial value" });
    arguments.push(Argument::Status {
        r#type: "ui32",
        initial: u32::MAX,
        can_fail: plan.can_fail,
        note: "points to one cell, set before the first launch; any other value after the last is a check that failed",
    });
    arguments.extend(sizes.iter().map(|&value| Argument::Size { r#type: "si64", value }));

    let mut launches = Vec::new();
    for grid @ Grid { entry, blocks, threads, shared_bytes } in &plan.grids {
        let blocks = blocks.evaluate(sizes);
        let dynamic_shared_bytes = if to.format == Format::Opencl { 0 } else { grid.dynamic_shared_bytes() };
        let static_shared_bytes = shared_bytes - dynamic_shared_bytes;
        launches.push(Launch { entry, blocks, threads: *threads, static_shared_bytes, dynamic_shared_bytes });
    }
    let description = Launches {
        kernel: &kernel.name,
        generator: concat!("daphne ", env!("CARGO_PKG_VERSION")),
        device: to.device.as_deref(),
        arch: to.arch.as_deref(),
        config: config.to_string(),
        compile_options: match to.format {
            Format::Opencl => OPENCL_OPTIONS.into_iter().chain([EXACT_DIVISION_OPTION]).collect(),
            Format::Cuda => NVRTC_OPTIONS.into(),
            _ => Vec::new(),
        },
        needs_f64: plan.uses_f64,
        pointer_alignment_bytes: ALIGNMENT_BYTES,
        arguments,
        launches,
    };
    serde_json::to_string_pretty(&description).expect("it is plain data") + "\n"
}
