//! Optimises DaphneIR, and normalises it to md_hom pipelines.
//!
//! [`optimize`] runs the passes that need no shapes. [`normalize`] plans one straight-line block for the types and shapes
//! that it meets: `algebra` rewrites its expressions, `placement` decides which md_homs are computed inside others, `fusion`
//! which share a kernel, and `kernel` writes those as [`mdh::Kernel`]s. `sparse` then makes them run over stored entries.
//! [`tasks`] cuts a graph that a model has built in the same way. [`whole`] makes one kernel of a program whose control flow is known.
//!
//! ```
//! use ir::{Block, BlockId, BlockInput, Kind, MatrixType, Observed, Operation, OperationKind, Step, Type, ValueType};
//!
//! let mut program = ir::Program::default();
//! let [x, transposed, gram] = [Kind::Matrix; 3].map(|kind| program.new_value(kind));
//! let call = |name, operands, result| {
//!     let kind = OperationKind::Call(ir::builtins::named(name).next().unwrap());
//!     Operation { kind, operands, results: vec![result], span: ir::Span::default() }
//! };
//! let block = Block {
//!     id: BlockId::from_u32(0),
//!     operations: &[call("t", vec![x], transposed), call("@", vec![transposed, x], gram)],
//!     inputs: vec![BlockInput { value: x, known: false, last_use: false, is_invariant: false }],
//!     outputs: vec![gram],
//!     first_spare: program.values.next_key(),
//!     may_speculate: true,
//! };
//! let observed = Observed::new(Type::Matrix(MatrixType::dense(ValueType::F64, [50, 3])), None);
//! let plan = optimizer::normalize(&block, &[observed], &mut Default::default(), Default::default(), &mut |_, _, _| {}).unwrap();
//!
//! // The transpose is a view within the product.
//! let [Step::Kernel(product)] = &plan.steps[..] else { panic!() };
//! assert_eq!(product.kernel.stages[0].extents_at(&[]), [3, 3, 50]);
//! ```

mod algebra;
mod expression;
mod form;
mod fusion;
mod history;
mod kernel;
mod layers;
mod normalize;
mod options;
mod passes;
mod patterns;
mod placement;
mod sparse;
mod tasks;
pub mod whole;

pub use algebra::named::signatures;
pub use history::ShapeHistory;
pub use kernel::Pipeline;
pub use normalize::{Observer, normalize};
pub use options::{Optimization, Optimizations, Options, Order, Purpose};
pub use passes::{Renames, optimize, replace_operations};
pub use tasks::{Task, tasks};
