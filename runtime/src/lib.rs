//! Values, files, threads, devices, loaded kernels and the script executor.
//!
//! [`execute`] runs a script's program, and leaves each block's plan to a [`Planner`]. A kernel runs as loaded
//! machine code, or in the [`Evaluator`]:
//!
//! ```
//! use mdh::{Access, Affine, BinaryOp, Buffer, Combine, Function, Kernel, Operand, Operator, Role, ScalarType, Stage};
//!
//! let (mut kernel, types) = (Kernel::new("sum of indices"), [ScalarType::Si64]);
//! let total = kernel.buffers.push(Buffer::dense("total", types[0], Vec::new(), Role::Output));
//! kernel.stages.push(Stage {
//!     extents: vec![101.into()],
//!     operands: vec![Operand::Index(Affine::index(1, 0))],
//!     function: Function::identity(&types),
//!     combine: vec![Combine::Reduce(Operator::componentwise(BinaryOp::Add, &types))],
//!     outputs: vec![Some(Access::of_dims(total, 1, &[]))],
//!     grouping: None,
//! });
//! let mut bytes = [0; 8];
//! runtime::Evaluator::new(&kernel, &[]).call(&[], &mut [&mut bytes]).unwrap();
//! assert_eq!(i64::from_le_bytes(bytes), 5050);
//! ```

mod array;
mod call;
pub mod cpu;
mod evaluator;
mod executor;
mod foreign;
pub mod formats;
pub mod gpu;
pub mod interrupt;
mod library;
mod memory;
mod parallel;
mod place;
mod process;
mod query;
pub mod value;
mod word;

pub use array::Array;
pub use call::{CallError, Timing};
pub use evaluator::{EvaluationError, Evaluator};
pub use executor::{Ending, LaunchError, Planner, blocks, execute};
pub use foreign::ForeignFunction;
pub use library::{DryFiles, Exchange, Mode, World, builtins, define_operation, foresee};
pub use memory::{Memory, MemoryReuse, OutOfMemory};
pub use place::{Hints, Place, Resources};
pub use process::{survive_file_size_limit, take_standard_output};
pub use query::Queries;
