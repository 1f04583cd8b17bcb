//! The executor of programs, and the built-ins that are no homomorphisms.
//!
//! [`execute`] runs a script's program. It leaves the plan of each block, and the launch of each kernel, to a [`Planner`].

mod executor;
mod foreign;
mod library;
mod resources;

pub use executor::{Ending, Planner, blocks, execute};
pub use foreign::ForeignFunction;
pub use library::{DryFiles, Mode, World, builtins, define_operation, foresee};
pub use resources::{Exchange, Resources};
