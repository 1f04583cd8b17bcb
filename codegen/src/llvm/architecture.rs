//! The instruction sets that code is generated for.

use std::sync::Once;

use inkwell::targets::{InitializationConfig, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    AArch64,
}

impl Architecture {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::AArch64 } else { Self::X86_64 };

    pub fn triple(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-pc-linux-gnu",
            Self::AArch64 => "aarch64-unknown-linux-gnu",
        }
    }

    /// The C compiler that links for it on this machine.
    pub fn c_compiler(self) -> &'static str {
        match self {
            _ if self == Self::HOST => "cc",
            Self::X86_64 => "x86_64-linux-gnu-gcc",
            Self::AArch64 => "aarch64-linux-gnu-gcc",
        }
    }

    /// LLVM's name and features for what every CPU of it has.
    pub(super) fn baseline(self) -> (&'static str, &'static str) {
        match self {
            Self::X86_64 => ("x86-64", "+sse2,-sse4a"),
            Self::AArch64 => ("generic", "+neon"),
        }
    }

    pub(super) fn initialise(self) {
        static ONCE: [Once; 2] = [Once::new(), Once::new()];
        ONCE[self as usize].call_once(|| match self {
            Self::X86_64 => Target::initialize_x86(&InitializationConfig::default()),
            Self::AArch64 => Target::initialize_aarch64(&InitializationConfig::default()),
        });
    }
}
