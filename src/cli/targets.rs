//! `daphne devices`, and the targets that it lists.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use devices::embedded::Tool;
use devices::gpu::{self, Info};
use engine::text;
use machine::{Address, Api, Embedded, Machine, Part, Place};
use serde::Serialize;

use super::print_json;

/// What `--target` names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Choice {
    At(Place),
    Embedded(Embedded),
    Auto,
}

#[derive(Args)]
pub(super) struct Devices {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Device {
    target: String,
    available: bool,
    description: String,
}

impl Devices {
    pub fn execute(self) -> Result<()> {
        let description = Machine::host(machine::available_cores()).description();
        let mut devices = vec![Device { target: "cpu".into(), available: true, description }];
        for api in Api::ALL {
            match gpu::devices(api) {
                Ok(found) => devices.extend(found.iter().map(Device::of)),
                Err(why) => {
                    devices.push(Device { target: api.to_string(), available: false, description: why.to_string() });
                }
            }
        }
        devices.extend([Embedded::Fpga(Part::default()), Embedded::Bpf].map(Device::simulated));
        let mpi = cluster::Installation::find()
            .map(|it| format!("{} {} ({})", it.implementation, it.version, it.launcher.display()));
        if self.json {
            return print_json(&serde_json::json!({ "devices": devices, "mpi": mpi.ok() }));
        }
        let rows = devices.into_iter().map(|device| [device.target, device.description]);
        let mpi = mpi.unwrap_or_else(|why| why.to_string());
        Ok(writeln!(io::stdout(), "{}\nMPI, for --workers: {mpi}", text::table(["TARGET", "DEVICE"], rows))?)
    }
}

impl Device {
    fn simulated(device: Embedded) -> Self {
        let tools = [(Tool::Verilator, "run"), (Tool::Yosys, "tune"), (Tool::Nextpnr, "tune")];
        let lacks = |(tool, command): (Tool, _)| Some(format!("; cannot {command}: {}", tool.find().err()?));
        let missing = tools.into_iter().filter(|_| device != Embedded::Bpf).filter_map(lacks);
        let available = device == Embedded::Bpf || Tool::Verilator.find().is_ok();
        Self { target: device.to_string(), available, description: device.description() + &String::from_iter(missing) }
    }

    fn of(info: &Info) -> Self {
        let Info { address, name, family, driver_version, machine, memory_bytes, has_f64, .. } = info;
        let (limits, mebibytes) = (machine.description(), memory_bytes >> 20);
        let mut description = format!("{name} ({family}, {driver_version}): {limits}, {mebibytes} MiB of memory");
        if !info.is_exact {
            description += ", inexact f32";
        }
        if !has_f64 {
            description += ", no f64";
        }
        let compiler = info.check_compiler();
        if let Err(why) = &compiler {
            description += &format!("; but {why}");
        }
        Self { target: address.to_string(), available: compiler.is_ok(), description }
    }
}

/// The first real GPU that computes as exactly as the CPU.
pub(super) fn accelerator() -> Option<Address> {
    let is_fit = |info: &Info| {
        info.is_exact && info.machine.gpu.is_some_and(|gpu| !gpu.is_emulated) && info.check_compiler().is_ok()
    };
    Api::ALL
        .into_iter()
        .rev()
        .flat_map(|api| gpu::devices(api).unwrap_or_default())
        .find(is_fit)
        .map(|info| info.address)
}

pub(super) fn parse_target(text: &str) -> Result<Choice, &'static str> {
    let choice = match Embedded::named(text) {
        Some(device) => Ok(Choice::Embedded(device)),
        None if text == "auto" => Ok(Choice::Auto),
        None => text.parse().map(Choice::At),
    };
    choice.map_err(|_| "expected auto, or cpu, opencl, opencl:N, cuda or cuda:N, as `daphne devices` lists them; or fpga-sim[:25k|:45k|:85k] or ebpf")
}
