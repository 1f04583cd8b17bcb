//! A kernel as Verilog with its test bench, or as eBPF with a description of its block.

use anyhow::Result;
use codegen::{bpf, verilog};
use lowering::Config;
use machine::Embedded;
use mdh::{Kernel, Role, Size};
use serde_json::json;

use super::signed;

/// The code, and what is written beside it.
pub fn files(kernel: &Kernel, sizes: &[i64], config: &Config, device: Embedded) -> Result<[Vec<u8>; 2]> {
    if device != Embedded::Bpf {
        let circuit = lowering::lower_circuit(kernel, config)?;
        return Ok([verilog::module(&circuit), verilog::test_bench(&circuit)].map(|it| signed("//", it.as_bytes())));
    }
    let ((plan, object), at) = (devices::embedded::bpf_object(kernel, config)?, |size: &Size| size.evaluate(sizes));
    let arguments = kernel.arguments().zip(&plan.arguments).map(|(buffer, offset)| {
        json!({
            "role": if buffer.role == Role::Input { "input" } else { "output" },
            "name": buffer.name,
            "type": buffer.ty.name(),
            "shape": Vec::from_iter(buffer.shape.iter().map(at)),
            "offset": at(offset),
            "bytes": buffer.bytes(sizes),
        })
    });
    let constants = plan.constants.iter().map(|(offset, bytes)| json!({ "offset": at(offset), "contents": bytes }));
    let launches = (0..).zip(&plan.tasks).map(|(it, tasks)| json!({ "section": bpf::section(it), "tasks": at(tasks) }));
    let description = json!({
        "generator": concat!("daphne ", env!("CARGO_PKG_VERSION")),
        "kernel": kernel.name,
        "config": config,
        "block_bytes": at(&plan.bytes),
        "arguments": Vec::from_iter(arguments),
        "constants": Vec::from_iter(constants),
        "launches": Vec::from_iter(launches),
    });
    Ok([object, format!("{description:#}\n").into()])
}
