//! Runs a circuit's test bench under Verilator. For tuning, Yosys and nextpnr find its area and its clock.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use codegen::verilog::{self, file_of};
use lowering::Config;
use lowering::circuit::Port;
use machine::{DeviceError, Embedded, Machine, Part};
use mdh::{Cells, Kernel};
use serde::{Deserialize, Serialize};

use super::tools::{Tool, run};
use super::{Simulator, fault};
use crate::call::{CallError, NO_FAILURE};
use crate::framing::{packed, unpacked};

/// What nextpnr aims for, and what a circuit that it has not placed is taken to reach.
const USUAL_MEGAHERTZ: f64 = 100.0;
const PROGRAM: &str = "simulation";

#[derive(Serialize, Deserialize)]
struct Header {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    lanes: usize,
    beats: i64,
    placed: Option<Placed>,
}

#[derive(Serialize, Deserialize)]
struct Placed {
    megahertz: f64,
    area: String,
}

pub(super) struct Simulation {
    header: Header,
    program: Vec<u8>,
    /// A search repeats its calls, which have the same cycles every time.
    latest: Option<Call>,
}

struct Call {
    inputs: Vec<Vec<u8>>,
    outputs: Vec<Vec<u8>>,
    cycles: u64,
}

/// The simulation's program. With a `part`, the circuit is first placed on that.
pub(super) fn compile(kernel: &Kernel, config: &Config, part: Option<Part>) -> Result<Vec<u8>> {
    let machine = Machine::of_embedded(Embedded::Fpga(Part::default()));
    lowering::admit(kernel, &machine).map_err(|why| DeviceError::Unsuited(why.to_string()))?;
    let (circuit, verilator) = (lowering::lower_circuit(kernel, config)?, Tool::Verilator.find()?);
    let folder = tempfile::tempdir().context("cannot make a temporary folder for the circuit")?;
    let folder = folder.path();
    fs::write(folder.join("circuit.v"), verilog::module(&circuit))?;
    fs::write(folder.join("bench.v"), verilog::test_bench(&circuit))?;
    let placed = part.map(|part| place(folder, &circuit.name, part)).transpose()?;

    let options = "--binary -j 0 -Wno-fatal -Wno-lint --x-initial unique --unroll-count 1 --Mdir . circuit.v bench.v";
    let optimisation = ["-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0", "-LDFLAGS", "-s", "-o", PROGRAM];
    run(&verilator, folder, &Vec::from_iter(options.split(' ').chain(optimisation)))
        .map_err(DeviceError::Compilation)?;
    let outputs = circuit.outputs.into_iter().map(|output| output.port).collect();
    let header = Header { inputs: circuit.inputs, outputs, lanes: circuit.config.lanes, beats: circuit.beats, placed };
    Ok(packed(&header, &fs::read(folder.join(PROGRAM))?))
}

fn place(folder: &Path, name: &str, part: Part) -> Result<Placed> {
    let script = format!("read_verilog circuit.v; synth_ecp5 -top {name}_stream -json netlist.json");
    run(&Tool::Yosys.find()?, folder, &["-q", "-p", &script]).map_err(DeviceError::Compilation)?;
    // Wide ports have more wires than a part has pins.
    let options = format!(
        "--{}k --out-of-context --json netlist.json --freq {USUAL_MEGAHERTZ} --timing-allow-fail --report report.json -q",
        part.thousands()
    );
    run(&Tool::Nextpnr.find()?, folder, &Vec::from_iter(options.split(' '))).map_err(|said| {
        match said.lines().find(|line| line.contains("ERROR") && (line.contains("place") || line.contains("rout"))) {
            Some(line) => DeviceError::Unsuited(format!("the circuit does not fit {}: {line}", Embedded::Fpga(part))),
            None => DeviceError::Compilation(said),
        }
    })?;
    let report: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("report.json"))?)?;
    let clocks = report["fmax"].as_object().into_iter().flatten().filter_map(|(_, clock)| clock["achieved"].as_f64());
    let megahertz = clocks.reduce(f64::min).context("nextpnr reports no clock")?;
    let area = [("TRELLIS_COMB", "look-up tables"), ("TRELLIS_FF", "flip-flops"), ("MULT18X18D", "multipliers")].map(
        |(cell, noun)| {
            format!("{} of {} {noun}", report["utilization"][cell]["used"], report["utilization"][cell]["available"])
        },
    );
    Ok(Placed { megahertz, area: area.join(", ") })
}

impl Simulation {
    pub fn load(object: &[u8]) -> Result<Self> {
        unpacked(object).map(|(header, program)| Self { header, program: program.into(), latest: None })
    }

    fn simulate(&self, inputs: Vec<Vec<u8>>) -> Result<Call> {
        // It lasts only for the call, since a search's workers are killed and would leave it behind.
        let folder = tempfile::tempdir().context("cannot make a temporary folder for the simulation")?;
        let folder = folder.path();
        fs::write(folder.join(PROGRAM), &self.program)?;
        fs::set_permissions(folder.join(PROGRAM), fs::Permissions::from_mode(0o700))?;
        for (port, bytes) in self.header.inputs.iter().zip(&inputs) {
            let (cells, mut text) = (Cells { ty: port.ty, bytes }, String::new());
            let mask = u64::MAX >> (64 - 8 * port.ty.bytes());
            (0..port.cells).for_each(|cell| _ = writeln!(text, "{:x}", cells.get(cell).bits() & mask));
            fs::write(folder.join(file_of(port)), text)?;
        }
        // Registers start with noise, as nothing resets them.
        let said = run(&folder.join(PROGRAM), folder, &["+verilator+rand+reset+2"]).map_err(anyhow::Error::msg)?;
        let cycles = said.lines().find_map(|line| line.strip_suffix(" cycles")?.parse().ok());
        let output = |port: &Port| -> Result<Vec<u8>> {
            let mut bytes = Vec::new();
            for line in fs::read_to_string(folder.join(file_of(port)))?.lines() {
                bytes.extend(&u64::from_str_radix(line, 16)?.to_le_bytes()[..port.ty.bytes()]);
            }
            anyhow::ensure!(bytes.len() == port.cells * port.ty.bytes(), "`{}` is incomplete", port.name);
            Ok(bytes)
        };
        let outputs = self.header.outputs.iter().map(output).collect::<Result<_>>()?;
        Ok(Call { inputs, outputs, cycles: cycles.context("the test bench gives no cycles")? })
    }
}

impl Simulator for Simulation {
    fn run(&mut self, _: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(Duration, u32), CallError> {
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.bytes.to_vec()));
        let known = self.latest.take().filter(|call| call.inputs == inputs);
        let call = known.map_or_else(|| self.simulate(inputs), Ok).map_err(fault)?;
        outputs.iter_mut().zip(&call.outputs).for_each(|(output, own)| output[..own.len()].copy_from_slice(own));
        let status = call.outputs.get(outputs.len()).and_then(|status| status.first_chunk().copied());
        let megahertz = self.header.placed.as_ref().map_or(USUAL_MEGAHERTZ, |placed| placed.megahertz);
        let time = Duration::from_secs_f64(self.latest.insert(call).cycles as f64 / megahertz / 1e6);
        Ok((time, status.map_or(NO_FAILURE, u32::from_le_bytes)))
    }

    fn report(&self) -> Option<String> {
        let (Header { lanes, beats, placed, .. }, cycles) = (&self.header, self.latest.as_ref()?.cycles);
        let placed = placed.iter().map(|Placed { megahertz, area }| format!(", at {megahertz:.0} MHz in {area}"));
        Some(format!("{cycles} cycles for {beats} beats of {lanes} lanes{}", String::from_iter(placed)))
    }
}
