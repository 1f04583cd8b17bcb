//! The devices that are simulated on the host's own memory: an FPGA, and a drive that runs eBPF.

mod bpf;
mod fpga;
mod tools;

use std::time::Duration;

use anyhow::Result;
use lowering::Config;
use machine::{DeviceError, Embedded};
use mdh::{Cells, CheckId, Kernel};

pub use self::bpf::bpf_object;
pub use self::tools::Tool;
use crate::call::{CallError, NO_FAILURE, Outcome, Signature, Timing};
use crate::description::Description;
use crate::device::{Code, Device, Loaded};
use crate::framing::packed;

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

impl Code for Simulated {
    /// Calls are alike, so one stands for all.
    fn repeat_in_place(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]], times: u32) -> Outcome {
        Signature::new(&self.0, sizes)?.check_on_host(&self.0, inputs, outputs)?;
        let (busy, status) = self.1.run(sizes, inputs, outputs)?;
        Ok((Timing { span: busy * times, busy }, (status != NO_FAILURE).then(|| CheckId::from_u32(status))))
    }

    /// Both start every call with noise where they have not written.
    fn poison_scratch(&mut self) {}

    fn report(&self) -> Option<String> {
        self.1.report()
    }
}

fn fault(error: impl ToString) -> DeviceError {
    DeviceError::Fault(error.to_string())
}
