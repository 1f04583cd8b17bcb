//! The devices that are simulated on the host's own memory: an FPGA, and a drive that runs eBPF.

mod bpf;
mod fpga;
mod tools;

use std::time::Duration;

use anyhow::{Context, Result};
use lowering::Config;
use machine::{DeviceError, Embedded};
use mdh::{Cells, CheckId, Kernel};
use serde::Serialize;
use serde::de::DeserializeOwned;
use values::Array;

pub use self::bpf::bpf_object;
pub use self::tools::Tool;
use crate::buffers::Buffers;
use crate::call::{CallError, NO_FAILURE, Signature, Timing};
use crate::description::Description;
use crate::device::{Code, Device, Loaded, Outcome};

trait Simulator {
    /// Gives the time on the device, and the status.
    fn run(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]])
    -> Result<(Duration, u32), CallError>;

    fn report(&self) -> Option<String> {
        None
    }
}

struct Simulated(Kernel, Box<dyn Simulator>);

impl Device for Embedded {
    fn describe(&self) -> Description {
        Description::of_embedded(*self)
    }

    fn compile(&self, kernel: &Kernel, config: &Config) -> Result<Vec<u8>> {
        match self {
            Self::Fpga(_) => fpga::compile(kernel, config, None),
            Self::Bpf => bpf_object(kernel, config).map(|(plan, object)| packed(&plan, &object)),
        }
    }

    fn compile_for_tuning(&self, kernel: &Kernel, config: &Config) -> Result<Vec<u8>> {
        match *self {
            Self::Fpga(part) => fpga::compile(kernel, config, Some(part)),
            Self::Bpf => self.compile(kernel, config),
        }
    }

    fn load(&self, kernel: &Kernel, object: &[u8]) -> Result<Loaded> {
        let simulator: Box<dyn Simulator> = match self {
            Self::Fpga(_) => Box::new(fpga::Simulation::load(object)?),
            Self::Bpf => Box::new(bpf::Machine::load(kernel, object)?),
        };
        Ok(Box::new(Simulated(kernel.clone(), simulator)))
    }
}

impl Simulated {
    /// Calls are alike, so one stands for all.
    fn run(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]], times: u32) -> Outcome {
        let buffers = inputs.iter().map(|it| it.bytes).chain(outputs.iter().map(|it| &**it));
        let buffers = buffers.map(|bytes| (bytes.as_ptr().addr(), bytes.len()));
        Signature::new(&self.0, sizes)?.check(&self.0, inputs.iter().map(|it| it.ty), buffers)?;
        let (busy, status) = self.1.run(sizes, inputs, outputs)?;
        Ok((Timing { span: busy * times, busy }, (status != NO_FAILURE).then(|| CheckId::from_u32(status))))
    }
}

impl Code for Simulated {
    fn repeat(&mut self, sizes: &[i64], inputs: &[&Array], outputs: &mut [Array], times: u32) -> Outcome {
        let inputs = inputs.iter().map(|array| array.fetch()).collect::<Result<Vec<_>, _>>()?;
        let mut outputs = outputs.iter_mut().map(Array::fetch_mut).collect::<Result<Vec<_>, _>>()?;
        self.run(sizes, &inputs, &mut outputs, times)
    }

    fn repeat_on(&mut self, sizes: &[i64], buffers: &mut Buffers, times: u32) -> Outcome {
        let (inputs, mut outputs) = buffers.host_arguments();
        self.run(sizes, &inputs, &mut outputs, times)
    }

    fn call_in_place(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(), CallError> {
        self.run(sizes, inputs, outputs, 1)?.1.map_or(Ok(()), |check| Err(CallError::Failed(check)))
    }

    /// Both start every call with noise where they have not written.
    fn poison_scratch(&mut self) {}

    fn report(&self) -> Option<String> {
        self.1.report()
    }
}

/// A line of JSON, and then the code.
fn packed(header: &impl Serialize, code: &[u8]) -> Vec<u8> {
    [&serde_json::to_vec(header).expect("it is plain data")[..], b"\n", code].concat()
}

fn unpacked<T: DeserializeOwned>(object: &[u8]) -> Result<(T, &[u8])> {
    let end = object.iter().position(|&byte| byte == b'\n').context("the object has no header")?;
    Ok((serde_json::from_slice(&object[..end])?, &object[end + 1..]))
}

fn fault(error: impl ToString) -> DeviceError {
    DeviceError::Fault(error.to_string())
}
