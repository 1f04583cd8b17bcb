//! The CPU that code is generated for: this one, or any that LLVM knows by name.

use inkwell::OptimizationLevel;
use inkwell::targets::{CodeModel, RelocMode, Target, TargetMachine, TargetTriple};
use machine::Machine;

use super::architecture::Architecture;
use super::subtarget;
use crate::{Error, internal};

/// The KiB of one core's level 1 and 2 data caches, by the start of a name. The first match counts.
const CACHES: [(&[&str], usize, usize); 10] = [
    (&["znver5"], 48, 1024),
    (&["znver4", "skx", "skylake-avx512", "skylake_avx512", "cascadelake", "cooperlake", "x86-64-v4"], 32, 1024),
    (&["znver", "x86-64-v3"], 32, 512),
    (&["sapphire", "emerald", "granite", "diamond", "raptor", "meteor", "arrow", "lunar", "panther"], 48, 2048),
    (&["icelake-server", "icelake_server", "tigerlake", "alderlake"], 48, 1280),
    (&["icelake", "rocketlake"], 48, 512),
    (&["apple-m"], 128, 2048),
    (&["ampere"], 64, 2048),
    (&["neoverse", "cobalt", "grace", "cortex-x"], 64, 1024),
    (&["cortex-a76", "cortex-a77", "cortex-a78", "cortex-a71"], 64, 512),
];
const OTHER_CACHES: (usize, usize) = (32, 256);
/// A name does not tell it: models of one design range from 2 to several hundred MiB.
const SHARED_CACHE_BYTES: usize = 16 << 20;

/// What an x86-64 export does without. Only AMD has SSE4A, and it gains too little to keep a library off Intel's
/// CPUs. AVX10.2 has no bit in `cpuid` to test.
const NOT_EXPORTED: &str = "-avx10.2,-sse4a";

/// One that runs Linux.
#[derive(Clone, Debug)]
pub struct CpuModel {
    architecture: Architecture,
    name: String,
    /// How its features differ from those that go with its name, such as `+avx,-fma`.
    changes: String,
}

impl CpuModel {
    /// As a library that is exported from here may use it.
    pub fn host() -> Self {
        Self::whole_host().for_export()
    }

    pub(super) fn whole_host() -> Self {
        Self {
            architecture: Architecture::HOST,
            name: TargetMachine::get_host_cpu_name().to_string(),
            changes: TargetMachine::get_host_cpu_features().to_string(),
        }
    }

    /// By LLVM's name for it. `x86-64` and `aarch64` have only what all CPUs of their kind do.
    pub fn named(name: &str) -> Result<Self, Error> {
        let of = |architecture, name: &str| Self { architecture, name: name.into(), changes: String::new() };
        let all = [Architecture::X86_64, Architecture::AArch64].into_iter().flat_map(|architecture| {
            let names = subtarget::cpus(architecture).into_iter().filter(|name| name != "generic");
            names.map(move |name| (name, architecture))
        });
        let mut known: Vec<_> = all.chain([("aarch64".into(), Architecture::AArch64)]).collect();
        let cpu = match known.iter().find(|(known, _)| known == name) {
            Some(&(_, architecture)) if name == "aarch64" => of(architecture, architecture.baseline().0),
            Some(&(_, architecture)) => of(architecture, name),
            None => {
                let likeness = |known: &str| strsim::jaro_winkler(known, &name.to_lowercase());
                known.retain(|(known, _)| likeness(known) > 0.8);
                known.sort_by(|(a, _), (b, _)| likeness(b).total_cmp(&likeness(a)));
                let similar = known.into_iter().take(4).map(|(known, _)| known).collect();
                return Err(Error::UnknownCpu { name: name.into(), similar });
            }
        };
        if cpu.architecture == Architecture::X86_64 && !cpu.features().iter().any(|has| has == "64bit") {
            return Err(Error::NarrowCpu(name.into()));
        }
        Ok(cpu.for_export())
    }

    fn for_export(mut self) -> Self {
        if self.architecture == Architecture::X86_64 {
            self.changes = format!("{},{NOT_EXPORTED}", self.changes).trim_start_matches(',').into();
        }
        self
    }

    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// With the caches that are typical of its name. On AArch64 the vectors are Neon's.
    pub fn machine(&self, threads: usize) -> Machine {
        let features = self.features();
        let has = |wanted: &str| features.iter().any(|feature| feature == wanted);
        let family = CACHES.iter().find(|(starts, ..)| starts.iter().any(|start| self.name.starts_with(start)));
        let (l1, l2) = family.map_or(OTHER_CACHES, |&(_, l1, l2)| (l1, l2));
        Machine::of_cpu(threads, has, [l1 << 10, l2 << 10, SHARED_CACHE_BYTES])
    }

    /// By LLVM's names.
    pub(super) fn features(&self) -> Vec<String> {
        subtarget::features(self.architecture, &self.name, &self.changes)
    }

    pub(super) fn settings(&self) -> (&str, &str) {
        (&self.name, &self.changes)
    }

    pub(super) fn target_machine(&self) -> Result<TargetMachine, Error> {
        self.architecture.initialise();
        let (triple, level) = (TargetTriple::create(self.architecture.triple()), OptimizationLevel::Default);
        Target::from_triple(&triple)
            .map_err(internal("choosing the target"))?
            .create_target_machine(&triple, &self.name, &self.changes, level, RelocMode::PIC, CodeModel::Small)
            .ok_or_else(|| internal("choosing the target")(format!("LLVM does not know the CPU {}", self.name)))
    }
}
