//! A device as records know it: with the way in which its configurations were steered.

use std::ops::Deref;

use anyhow::{Result, ensure};
use devices::Target;
use lowering::Config;
use machine::{DeviceError, Machine};
use mdh::Kernel;
use tuning_db::{CodeKey, Key, Platform};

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
pub fn hardware(device: &str) -> (&str, &str) {
    device.split_at(device.find(REPRODUCIBLE).or(device.find(STRATEGY)).unwrap_or(device.len()))
}

/// The target of this machine that records for `platform` belong to.
pub fn target_of(platform: &Platform) -> Option<Target> {
    Target::identified(hardware(&platform.device).0, Some(platform.threads as usize).filter(|&threads| threads > 0))
}

/// Reads a configuration from JSON, and makes sure that it is legal for `kernel` on `machine`.
pub fn parse_config(kernel: &Kernel, json: &str, machine: &Machine) -> Result<Config> {
    let config = serde_json::from_str(json)?;
    lowering::check(kernel, &config, machine)?;
    Ok(config)
}

/// All that lowering for a target and keeping its records takes. Unlike a [`Device`], it holds no resources.
pub struct Description {
    device: devices::Description,
    pub steering: Steering,
}

pub struct Device {
    description: Description,
    open: Box<dyn devices::Device>,
}

impl Description {
    pub fn of(target: Target, steering: Steering) -> Result<Self, DeviceError> {
        Ok(Self { device: target.describe()?, steering })
    }

    /// A device without threads of the host counts 0.
    pub fn platform(&self) -> Platform {
        let device = match &self.steering {
            Steering::Free => self.identity.clone(),
            Steering::Reproducible => self.identity.clone() + REPRODUCIBLE,
            Steering::Strategy(strategy) => format!("{}{STRATEGY}{}", self.identity, strategy.digest()),
        };
        Platform { device, threads: self.target.threads().unwrap_or(0) as u32 }
    }

    pub(crate) fn key(&self, kernel: &Kernel, sizes: &[i64]) -> Key {
        let Platform { device, threads } = self.platform();
        Key { kernel: kernel.key(), sizes: sizes.to_vec(), device, threads }
    }

    /// Reads a record's configuration, unless it cannot be used here.
    pub(crate) fn stored_config(&self, kernel: &Kernel, sizes: &[i64], json: &str) -> Result<Config> {
        let config = parse_config(kernel, json, &self.machine)?;
        if matches!(self.steering, Steering::Reproducible) {
            let default = lowering::default_config(kernel, sizes, &self.machine);
            ensure!(lowering::same_bits(kernel, &config, &default), "it may round otherwise than the default");
        }
        Ok(config)
    }

    pub fn code_key<'a>(&'a self, key: &'a Key, config: &'a str) -> CodeKey<'a> {
        CodeKey { key, config, compiler: &self.compiler }
    }
}

impl Deref for Description {
    type Target = devices::Description;

    fn deref(&self) -> &devices::Description {
        &self.device
    }
}

impl Device {
    pub fn open(target: Target) -> Result<Self, DeviceError> {
        target.open().map(Self::of)
    }

    pub fn of(open: Box<dyn devices::Device>) -> Self {
        Self { description: Description { device: open.describe(), steering: Steering::Free }, open }
    }

    pub fn cpu(threads: usize) -> Self {
        Self::open(Target::Cpu { threads }).expect("the CPU is always there")
    }

    #[must_use]
    pub fn steered(mut self, steering: Steering) -> Self {
        self.description.steering = steering;
        self
    }

    pub fn description(&self) -> &Description {
        &self.description
    }
}

impl Deref for Device {
    type Target = dyn devices::Device;

    fn deref(&self) -> &Self::Target {
        &*self.open
    }
}
