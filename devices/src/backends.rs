//! The implementations of [`Device`].

use std::rc::Rc;

use anyhow::Result;
use codegen::Dialect;
use lowering::Config;
use machine::{Api, Machine};
use mdh::{Cells, Kernel};
use values::Array;

use crate::buffers::{Buffers, Guard};
use crate::call::{CallError, Outcome};
use crate::cpu::{self, Threads};
use crate::description::{Description, Target};
use crate::device::{Code, Device, Loaded};
use crate::gpu;

impl Target {
    pub fn open(self) -> Result<Box<dyn Device>, gpu::Error> {
        Ok(match self {
            Self::Cpu { threads } => Box::new(Cpu(Description::of_cpu(threads), Threads::new(threads).into())),
            Self::Gpu(address) => Box::new(gpu::Device::open(address)?),
            Self::Embedded(device) => Box::new(device),
        })
    }
}

struct Cpu(Description, Rc<Threads>);

struct OnCpu(cpu::LoadedKernel, Rc<Threads>);

/// The relocatable object of one configuration.
pub fn compile_for_cpu(kernel: &Kernel, config: &Config, machine: &Machine) -> Result<Vec<u8>> {
    Ok(codegen::compile(&lowering::lower(kernel, config, machine)?)?)
}

impl Device for Cpu {
    fn describe(&self) -> Description {
        self.0.clone()
    }

    fn compile(&self, kernel: &Kernel, config: &Config) -> Result<Vec<u8>> {
        compile_for_cpu(kernel, config, &self.0.machine)
    }

    fn load(&self, kernel: &Kernel, object: &[u8]) -> Result<Loaded> {
        Ok(Box::new(OnCpu(cpu::LoadedKernel::load(kernel, object)?, self.1.clone())))
    }
}

impl Code for OnCpu {
    fn call_between(&mut self, sizes: &[i64], buffers: &mut Buffers, has_cold_weights: bool) -> Outcome {
        self.0.arrange_caches(&self.1, [&buffers.inputs(), &buffers.outputs()], has_cold_weights);
        self.repeat_on(sizes, buffers, 1)
    }

    fn repeat_in_place(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]], times: u32) -> Outcome {
        self.0.run(&self.1, sizes, inputs, outputs, times)
    }

    fn call_in_place(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(), CallError> {
        self.0.call(&self.1, sizes, inputs, outputs)
    }

    fn poison_scratch(&mut self) {
        self.0.poison_scratch();
    }

    fn select_binding(&mut self, number: usize, is_new: bool) {
        self.0.select_binding(number, is_new);
    }
}

pub fn dialect(api: Api) -> Dialect {
    match api {
        Api::OpenCl => Dialect::OpenCl,
        Api::Cuda => Dialect::Cuda,
    }
}

impl Device for gpu::Device {
    fn describe(&self) -> Description {
        Description::of_gpu(self.info())
    }

    fn compile(&self, kernel: &Kernel, config: &Config) -> Result<Vec<u8>> {
        let program = lowering::lower(kernel, config, &self.info().machine)?;
        Ok(self.compile(&codegen::device_source(&program, dialect(self.info().address.api)), &program.host_plan())?)
    }

    fn load(&self, kernel: &Kernel, object: &[u8]) -> Result<Loaded> {
        Ok(Box::new(gpu::LoadedKernel::load(self, kernel, object)?))
    }

    fn adopt(&self, buffers: &mut Buffers, guard: Guard) -> Result<()> {
        buffers.move_to(self, guard)
    }

    fn as_gpu(&self) -> Option<&gpu::Device> {
        Some(self)
    }
}

impl Code for gpu::LoadedKernel {
    fn repeat(&mut self, sizes: &[i64], inputs: &[&Array], outputs: &mut [Array], times: u32) -> Outcome {
        self.run_on_arrays(sizes, inputs, outputs, gpu::Calls::Timed(times))
    }

    fn as_gpu(&mut self) -> Option<&mut gpu::LoadedKernel> {
        Some(self)
    }

    fn repeat_on(&mut self, sizes: &[i64], buffers: &mut Buffers, times: u32) -> Outcome {
        let (inputs, mut outputs) = buffers.device_arguments();
        self.run(sizes, &inputs, &mut outputs, gpu::Calls::Timed(times))
    }

    fn repeat_in_place(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]], times: u32) -> Outcome {
        self.run_on_copies(sizes, inputs, outputs, times)
    }

    fn poison_scratch(&mut self) {
        self.poison_scratch();
    }
}
