//! The one place that tells a processor from a GPU: how code for it is keyed, compiled, loaded and called.

use std::fmt;
use std::rc::Rc;

use anyhow::{Result, ensure};
use codegen::Dialect;
use lowering::{Config, Machine};
use mdh::{CheckId, Kernel};
use runtime::cpu::{self, Threads};
use runtime::gpu::{self, Api};
use runtime::{Array, CallError, Timing};
use serde::{Deserialize, Serialize};
use tuning_db::{CodeKey, Key, Platform};

use crate::engine;
use crate::strategy::Strategy;

/// One of them may follow the device's name in a record, and says how it was steered.
const REPRODUCIBLE: &str = ", reproducible";
const STRATEGY: &str = ", strategy ";

/// What narrows the configurations that may run. Each kind keeps its records apart.
#[derive(Clone, Debug, Default)]
pub enum Steering {
    #[default]
    Free,
    /// Only those that give the default's bits.
    Reproducible,
    Strategy(Strategy),
}

impl Steering {
    pub fn new(is_reproducible: bool, strategy: Option<Strategy>) -> Self {
        let otherwise = if is_reproducible { Self::Reproducible } else { Self::Free };
        strategy.filter(Strategy::schedules).map_or(otherwise, Self::Strategy)
    }

    pub fn is_free(&self) -> bool {
        matches!(self, Self::Free)
    }
}

/// A record's device without its steering, and that.
pub(crate) fn hardware(device: &str) -> (&str, &str) {
    device.split_at(device.find(REPRODUCIBLE).or(device.find(STRATEGY)).unwrap_or(device.len()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Cpu { threads: usize },
    Gpu(gpu::Address),
}

/// All that lowering for a target and keeping its records takes. Unlike a [`Device`], it holds no resources.
pub struct Description {
    pub machine: Machine,
    pub gpu: Option<gpu::Info>,
    pub steering: Steering,
    /// All that stored code depends on, besides its key.
    compiler: String,
}

/// An open target.
pub struct Device {
    description: Description,
    runner: Runner,
}

enum Runner {
    Cpu(Rc<Threads>),
    Gpu(gpu::Device),
}

/// Code that is ready to be called.
pub enum Loaded {
    Cpu(cpu::LoadedKernel, Rc<Threads>),
    Gpu(gpu::LoadedKernel),
}

impl Target {
    pub fn describe(self) -> Result<Description, gpu::Error> {
        match self {
            Self::Cpu { threads } => Ok(Description::cpu(threads)),
            Self::Gpu(address) => address.info().map(Description::gpu),
        }
    }

    pub fn open(self) -> Result<Device, gpu::Error> {
        match self {
            Self::Cpu { threads } => Ok(Device::cpu(threads)),
            Self::Gpu(address) => gpu::Device::open(address).map(Device::from),
        }
    }

    /// The target of this machine that records for `platform` belong to.
    pub(crate) fn of(platform: &Platform) -> Option<Self> {
        let device = hardware(&platform.device).0;
        if platform.threads > 0 {
            return (device == cpu::identity()).then_some(Self::Cpu { threads: platform.threads as usize });
        }
        let api = Api::ALL.into_iter().find(|api| device.starts_with(&format!("{api}: ")))?;
        api.devices().ok()?.iter().find(|info| info.identity() == device).map(|info| Self::Gpu(info.address))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu { .. } => f.write_str("cpu"),
            Self::Gpu(address) => address.fmt(f),
        }
    }
}

impl Description {
    fn cpu(threads: usize) -> Self {
        Self { machine: Machine::host(threads), gpu: None, steering: Steering::Free, compiler: codegen::VERSION.into() }
    }

    fn gpu(info: gpu::Info) -> Self {
        let compiler = format!("{} for {}", codegen::VERSION, info.driver_version);
        Self { machine: info.machine.clone(), gpu: Some(info), steering: Steering::Free, compiler }
    }

    /// A GPU's records have no thread count.
    pub(crate) fn platform(&self) -> Platform {
        let (device, threads) = match &self.gpu {
            Some(info) => (info.identity(), 0),
            None => (cpu::identity(), self.machine.threads as u32),
        };
        let device = match &self.steering {
            Steering::Free => device,
            Steering::Reproducible => device + REPRODUCIBLE,
            Steering::Strategy(strategy) => format!("{device}{STRATEGY}{}", strategy.digest()),
        };
        Platform { device, threads }
    }

    pub(crate) fn key(&self, kernel: &Kernel, sizes: &[i64]) -> Key {
        let Platform { device, threads } = self.platform();
        Key { kernel: kernel.key(), sizes: sizes.to_vec(), device, threads }
    }

    /// Reads a record's configuration, unless it cannot be used here.
    pub(crate) fn stored_config(&self, kernel: &Kernel, sizes: &[i64], json: &str) -> Result<Config> {
        let config = engine::parse_config(kernel, json, &self.machine)?;
        if matches!(self.steering, Steering::Reproducible) {
            let default = lowering::default_config(kernel, sizes, &self.machine);
            ensure!(lowering::same_bits(kernel, &config, &default), "it may round otherwise than the default");
        }
        Ok(config)
    }

    pub(crate) fn code_key<'a>(&'a self, key: &'a Key, config: &'a str) -> CodeKey<'a> {
        CodeKey { key, config, compiler: &self.compiler }
    }

    /// Refuses a kernel that no configuration could compile, for want of a compiler or of a type.
    pub(crate) fn admit(&self, kernel: &Kernel, sizes: &[i64]) -> Result<()> {
        if let Some(info) = &self.gpu {
            info.check_compiler()?;
            let default = lowering::default_config(kernel, sizes, &self.machine);
            info.check_fit(&lowering::lower(kernel, &default, &self.machine)?.host_plan())?;
        }
        Ok(())
    }
}

impl Device {
    pub fn cpu(threads: usize) -> Self {
        Self { description: Description::cpu(threads), runner: Runner::Cpu(Threads::new(threads).into()) }
    }

    #[must_use]
    pub fn steered(mut self, steering: Steering) -> Self {
        self.description.steering = steering;
        self
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    pub fn gpu(&self) -> Option<&gpu::Device> {
        match &self.runner {
            Runner::Cpu(_) => None,
            Runner::Gpu(device) => Some(device),
        }
    }

    /// An object for [`Self::load`], in this process or another.
    pub fn compile(&self, kernel: &Kernel, config: &Config) -> Result<Vec<u8>> {
        let machine = &self.description.machine;
        let Some(device) = self.gpu() else { return engine::compile(kernel, config, machine) };
        let program = lowering::lower(kernel, config, machine)?;
        let source = codegen::device_source(&program, dialect(device.info().address.api));
        Ok(device.compile(&source, &program.host_plan())?)
    }

    pub fn load(&self, kernel: &Kernel, object: &[u8]) -> Result<Loaded> {
        Ok(match &self.runner {
            Runner::Cpu(threads) => Loaded::Cpu(cpu::LoadedKernel::load(kernel, object)?, threads.clone()),
            Runner::Gpu(device) => Loaded::Gpu(gpu::LoadedKernel::load(device, kernel, object)?),
        })
    }
}

impl From<gpu::Device> for Device {
    fn from(device: gpu::Device) -> Self {
        Self { description: Description::gpu(device.info().clone()), runner: Runner::Gpu(device) }
    }
}

impl Loaded {
    /// Brings the arrays to where the code runs, and leaves them there.
    pub fn call(&mut self, sizes: &[i64], inputs: &[&Array], outputs: &mut [Array]) -> Result<Timing, CallError> {
        let (timing, failure) = self.repeat(sizes, inputs, outputs, 1)?;
        failure.map_or(Ok(timing), |check| Err(CallError::Failed(check)))
    }

    /// Makes `times` calls back to back. Their time leaves out moving the arrays.
    pub fn repeat(
        &mut self,
        sizes: &[i64],
        inputs: &[&Array],
        outputs: &mut [Array],
        times: u32,
    ) -> Result<(Timing, Option<CheckId>), CallError> {
        match self {
            Self::Cpu(code, threads) => {
                let inputs = inputs.iter().map(|array| array.fetch()).collect::<Result<Vec<_>, _>>()?;
                let mut outputs = outputs.iter_mut().map(Array::fetch_mut).collect::<Result<Vec<_>, _>>()?;
                code.run(threads, sizes, &inputs, &mut outputs, times)
            }
            Self::Gpu(code) => code.run_on_arrays(sizes, inputs, outputs, times),
        }
    }

    pub fn poison_scratch(&mut self) {
        match self {
            Self::Cpu(code, _) => code.poison_scratch(),
            Self::Gpu(code) => code.poison_scratch(),
        }
    }
}

pub(crate) fn dialect(api: Api) -> Dialect {
    match api {
        Api::OpenCl => Dialect::OpenCl,
        Api::Cuda => Dialect::Cuda,
    }
}
