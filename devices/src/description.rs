//! The name of a device, and all that can be known of it without opening it.

use std::fmt;

use machine::{Address, Api, Embedded, Machine, Place};
use mdh::Kernel;
use serde::{Deserialize, Serialize};

use crate::embedded::Tool;
use crate::gpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Cpu { threads: usize },
    Gpu(Address),
    Embedded(Embedded),
}

/// Other crates ask it what a device can do, and not what kind it is.
#[derive(Clone)]
pub struct Description {
    pub target: Target,
    pub machine: Machine,
    /// Results carry over only between devices that agree in it.
    pub identity: String,
    /// All that stored code depends on, besides its key.
    pub compiler: String,
    /// If arrays must be copied to it.
    pub own_memory_bytes: Option<usize>,
    pub has_f64: bool,
    /// Whether its f32 keeps subnormals, and rounds quotients and roots correctly.
    pub is_exact: bool,
    /// Whether a driver compiles its code, which takes longer and may go on as that is loaded.
    pub has_driver: bool,
    /// Whether most of that is left to the first launch, and cached on disk.
    pub compiles_at_launch: bool,
}

impl Target {
    /// `threads` counts only for a place that has threads.
    pub fn at(place: Place, threads: usize) -> Self {
        match place {
            Place::Cpu => Self::Cpu { threads },
            Place::Gpu(address) => Self::Gpu(address),
        }
    }

    /// Of its arrays.
    pub fn place(self) -> Place {
        match self {
            Self::Cpu { .. } | Self::Embedded(_) => Place::Cpu,
            Self::Gpu(address) => Place::Gpu(address),
        }
    }

    /// Of the host, if its kernels run on those.
    pub fn threads(self) -> Option<usize> {
        if let Self::Cpu { threads } = self { Some(threads) } else { None }
    }

    /// The one of this machine that has this [`Description::identity`].
    pub fn identified(identity: &str, threads: Option<usize>) -> Option<Self> {
        if let Some(threads) = threads {
            return (identity == machine::identity()).then_some(Self::Cpu { threads });
        }
        if let Some(device) = Embedded::ALL.into_iter().find(|device| device.description() == identity) {
            return Some(Self::Embedded(device));
        }
        let api = Api::ALL.into_iter().find(|api| identity.starts_with(&format!("{api}: ")))?;
        gpu::devices(api).ok()?.iter().find(|info| info.identity() == identity).map(|info| Self::Gpu(info.address))
    }

    pub fn describe(self) -> Result<Description, gpu::Error> {
        match self {
            Self::Cpu { threads } => Ok(Description::of_cpu(threads)),
            Self::Gpu(address) => gpu::info(address).map(|info| Description::of_gpu(&info)),
            Self::Embedded(device) => Ok(Description::of_embedded(device)),
        }
    }

    /// Refuses a kernel that no configuration could compile, for want of a compiler or of a type.
    pub fn admit(self, kernel: &Kernel, sizes: &[i64]) -> anyhow::Result<()> {
        if let Self::Embedded(Embedded::Fpga(_)) = self {
            [Tool::Verilator, Tool::Yosys, Tool::Nextpnr].into_iter().try_for_each(|tool| tool.find().map(drop))?;
        }
        let Self::Gpu(address) = self else { return Ok(()) };
        let info = gpu::info(address)?;
        info.check_compiler()?;
        let default = lowering::default_config(kernel, sizes, &info.machine);
        Ok(info.check_fit(&lowering::lower(kernel, &default, &info.machine)?.host_plan())?)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu { .. } => f.write_str("cpu"),
            Self::Gpu(address) => address.fmt(f),
            Self::Embedded(device) => device.fmt(f),
        }
    }
}

impl Description {
    pub(crate) fn of_cpu(threads: usize) -> Self {
        let machine = Machine::host(threads);
        Self {
            target: Target::Cpu { threads: machine.threads },
            machine,
            identity: machine::identity(),
            compiler: codegen::VERSION.into(),
            own_memory_bytes: None,
            has_f64: true,
            is_exact: true,
            has_driver: false,
            compiles_at_launch: false,
        }
    }

    pub(crate) fn of_gpu(info: &gpu::Info) -> Self {
        Self {
            target: Target::Gpu(info.address),
            machine: info.machine.clone(),
            identity: info.identity(),
            compiler: format!("{} for {}", codegen::VERSION, info.driver_version),
            own_memory_bytes: Some(info.memory_bytes),
            has_f64: info.has_f64,
            is_exact: info.is_exact,
            has_driver: true,
            compiles_at_launch: info.compiles_at_launch,
        }
    }

    pub(crate) fn of_embedded(device: Embedded) -> Self {
        let (target, machine, identity) =
            (Target::Embedded(device), Machine::of_embedded(device), device.description());
        Self { target, machine, identity, has_f64: false, has_driver: device != Embedded::Bpf, ..Self::of_cpu(1) }
    }

    pub fn shares_host_memory(&self) -> bool {
        self.own_memory_bytes.is_none()
    }
}
