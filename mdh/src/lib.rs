//! Data-parallel operations as multi-dimensional homomorphisms: `out_view ∘ md_hom ∘ inp_view`.
//!
//! A [`Kernel`] is a pipeline of [`Stage`]s over shared [`Buffer`]s. This crate holds that form,
//! its checks, its canonical key and the reference interpreter. It knows no target.

mod access;
mod algebra;
mod cells;
mod display;
mod function;
mod kernel;
mod key;
mod lattice;
mod operation;
pub mod reference;
mod scalar;
mod selection;
mod size;
mod verify;

pub use access::{Access, Affine, Operand, Outside, Position};
pub use algebra::{Combine, Operator};
pub use cells::Cells;
pub use function::{CheckId, Function, FunctionBuilder, Node, NodeId};
pub use kernel::{Buffer, BufferId, Grouping, Kernel, Role, Stage};
pub use operation::{BinaryOp, Comparison, UnaryOp};
pub use scalar::{Scalar, ScalarType};
pub use size::{Factor, Size};
pub use verify::{Invalid, Place};
