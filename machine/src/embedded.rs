//! Devices that take only integers, and are run in a simulator.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Displays as its target, such as `fpga-sim:85k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Embedded {
    Fpga(Part),
    /// A drive that runs eBPF on its blocks.
    Bpf,
}

/// A Lattice ECP5, by the thousands of look-up tables in its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Small,
    Medium,
    #[default]
    Large,
}

impl Part {
    pub fn thousands(self) -> usize {
        match self {
            Self::Small => 25,
            Self::Medium => 45,
            Self::Large => 85,
        }
    }
}

impl Embedded {
    pub const ALL: [Self; 4] = [Self::Fpga(Part::Small), Self::Fpga(Part::Medium), Self::Fpga(Part::Large), Self::Bpf];

    pub fn named(target: &str) -> Option<Self> {
        let usual = (target == "fpga-sim").then_some(Self::Fpga(Part::default()));
        usual.or_else(|| Self::ALL.into_iter().find(|it| it.to_string() == target))
    }

    pub fn description(self) -> String {
        match self {
            Self::Fpga(part) => format!("ECP5 LFE5U-{}F, simulated", part.thousands()),
            Self::Bpf => "eBPF, in the rbpf virtual machine".into(),
        }
    }
}

impl fmt::Display for Embedded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fpga(part) => write!(f, "fpga-sim:{}k", part.thousands()),
            Self::Bpf => f.write_str("ebpf"),
        }
    }
}
