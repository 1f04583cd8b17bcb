//! The devices and threads that a script may choose for itself.

use std::str::FromStr;

use crate::gpu::{Address, Api};

/// Where `device` sends the kernels on a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cpu,
    Gpu(Address),
}

/// What a script has asked for a matrix's cells.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    pub place: Option<Place>,
    pub stays_dense: bool,
}

/// The side of a [`crate::Planner`] that a script steers.
pub trait Resources {
    /// How many a kernel may use on the processor.
    fn threads(&self) -> usize;

    fn set_threads(&mut self, count: usize);

    /// Makes it ready for kernels, or says why it cannot be used.
    fn open(&mut self, place: Place) -> Result<(), String>;

    fn exchange(&mut self) -> &mut crate::Exchange;
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, index) = text.split_once(':').unwrap_or((text, "0"));
        match (Api::ALL.into_iter().find(|api| api.to_string() == name), index.parse()) {
            _ if text == "cpu" => Ok(Self::Cpu),
            (Some(api), Ok(index)) => Ok(Self::Gpu(Address { api, index })),
            _ => Err(format!("{text:?} is no device: write \"cpu\", \"opencl[:N]\" or \"cuda[:N]\"")),
        }
    }
}
