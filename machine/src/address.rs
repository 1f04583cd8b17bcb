//! The names of devices.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Api {
    OpenCl,
    Cuda,
}

/// Displays as `opencl:0`. OpenCL devices are numbered across platforms, GPUs first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub api: Api,
    pub index: usize,
}

/// Where `device` sends the kernels on a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cpu,
    Gpu(Address),
}

impl Api {
    /// Of a GPU that has several, the last is preferred.
    pub const ALL: [Self; 2] = [Self::OpenCl, Self::Cuda];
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

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OpenCl => "opencl",
            Self::Cuda => "cuda",
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.api, self.index)
    }
}
