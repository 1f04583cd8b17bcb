//! The one lowering from md_hom pipelines to loops and vectors.
//!
//! A [`Config`] holds its parameters. [`schedule`] turns them into a tree of loops and copies, and
//! [`lower`] goes on to the [`kir`]. Nothing here asks what a kernel computes: legality follows from
//! its combine operators, and preferences from its index functions.
//!
//! ```
//! use mdh::{Access, BinaryOp, Buffer, Combine, Function, Kernel, Operand, Operator, Role, ScalarType::F64, Stage};
//!
//! let mut kernel = Kernel::new("RowSums");
//! let matrix = kernel.buffers.push(Buffer::dense("M", F64, vec![100.into(), 30.into()], Role::Input));
//! let sums = kernel.buffers.push(Buffer::dense("s", F64, vec![100.into()], Role::Output));
//! kernel.stages.push(Stage {
//!     extents: vec![100.into(), 30.into()],
//!     operands: vec![Operand::Read(Access::of_dims(matrix, 2, &[0, 1]))],
//!     function: Function::identity(&[F64]),
//!     combine: vec![Combine::Concat, Combine::Reduce(Operator::componentwise(BinaryOp::Add, &[F64]))],
//!     outputs: vec![Some(Access::of_dims(sums, 2, &[0]))],
//!     grouping: None,
//! });
//!
//! let plain = lowering::Config { stages: vec![Default::default()], ..Default::default() };
//! assert_eq!(lowering::schedule(&kernel, &plain)?.to_string(), "for d0 by 1\n  reduce d1 by 1\n    s <- M\n");
//! # Ok::<(), lowering::Refusal>(())
//! ```

mod algorithm;
mod bits;
pub mod circuit;
mod collapse;
mod config;
mod counting;
mod embedded;
mod fold;
mod generate;
mod host_plan;
pub mod kir;
mod pipeline;
mod product;
mod refusal;
pub mod rules;
mod schedule;
mod space;

pub use algorithm::Rewrite;
pub use bits::{grouped_like, same_bits};
pub use config::{
    Block, CircuitConfig, Config, Factor, Ignored, Layout, Pack, Placement, Prefetch, StageConfig, Sweep,
};
pub use embedded::{BlockPlan, admit};
pub use generate::{apply_to_scalars, check, explain, lower, lower_circuit, lower_variants};
pub use host_plan::{Grid, HostPlan};
pub use refusal::Refusal;
pub use schedule::{Schedule, schedule};
pub use space::{Decide, Space, arbitrary_config, configure, default_config};
