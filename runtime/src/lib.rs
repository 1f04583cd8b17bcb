//! The executor of programs, and the built-ins that are no homomorphisms.
//!
//! An [`Executable`] runs a script's program. It leaves the plan of each block, the launch of each kernel
//! and the compiling of each hot loop to a [`Planner`].

mod compression;
mod executor;
mod foreign;
mod library;
mod resources;

pub use executor::{Briefing, Crew, Ending, Errand, Executable, LoopTier, MachineCode, Planner, Report, Shard, blocks};
pub use foreign::{ForeignFormat, ForeignFunction, ForeignType, data_type_of};
pub use library::{DryFiles, Mode, Transcript, World, builtins, define_operation, foresee, make_share};
pub use resources::{Exchange, Made, Ranks, Resources, Source};
