//! Data-parallel operations as multi-dimensional homomorphisms: `out_view ∘ md_hom ∘ inp_view`.
//!
//! Every front end builds a [`graph::Graph`] of [`Stage`]s over [`Buffer`]s, and a [`Kernel`] is a part of one that is compiled
//! as a whole. This crate holds that form, the ways to compose and fuse stages, the canonical key and the reference
//! interpreter. It knows no target.

// So that the macros have one path to each other, here and in other crates.
extern crate self as mdh;

mod access;
mod algebra;
mod buffer;
mod builder;
mod cells;
mod comparison;
mod components;
mod compose;
mod display;
pub mod einsum;
mod function;
pub mod graph;
mod interval;
mod kernel;
mod key;
mod lattice;
mod number;
pub mod operation;
pub mod reference;
mod rows;
mod scalar;
mod scatter;
mod selection;
mod size;
mod verify;

pub use access::{Access, Affine, Operand, Outside, Position};
pub use algebra::{Combine, Operator};
pub use buffer::{Buffer, BufferId, Buffers, Role};
pub use builder::StageBuilder;
pub use cells::Cells;
pub use comparison::Comparison;
pub use compose::Producer;
pub use function::{CheckId, Function, FunctionBuilder, Node, NodeId};
pub use half::{bf16, f16};
pub use interval::Interval;
pub use kernel::{Grouping, Kernel, Repeat, Stage};
pub use number::Number;
pub use operation::{BinaryOp, UnaryOp};
pub use rows::{Rows, common_rows};
pub use scalar::{Kind, Scalar, ScalarType};
pub use scatter::{Fallback, Scatter};
pub use size::{Factor, Size};
pub use verify::{Invalid, Place};
