//! The arrays that stages read and write.

use cranelift_entity::{PrimaryMap, entity_impl};
use serde::{Deserialize, Serialize};

use crate::{Scalar, ScalarType, Size};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BufferId(u32);

entity_impl!(BufferId, "buffer");

pub type Buffers = PrimaryMap<BufferId, Buffer>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    pub ty: ScalarType,
    pub shape: Vec<Size>,
    /// In cells, and never negative.
    pub strides: Vec<Size>,
    pub role: Role,
}

impl Buffer {
    /// Dense and row-major.
    pub fn dense(name: impl Into<String>, ty: ScalarType, shape: Vec<Size>, role: Role) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product();
        Self { name: name.into(), ty, strides: (0..shape.len()).map(stride).collect(), shape, role }
    }

    /// The cells from its first to its last, if no axis is empty.
    pub fn span(&self) -> Size {
        self.shape.iter().zip(&self.strides).fold(1.into(), |span, (size, stride)| span + (size.clone() - 1) * stride)
    }

    /// How many cells the memory behind it must hold.
    pub fn cells(&self, sizes: &[i64]) -> usize {
        if self.shape.iter().any(|size| size.evaluate(sizes) <= 0) { 0 } else { self.span().evaluate(sizes) as usize }
    }

    /// Of those cells.
    pub fn bytes(&self, sizes: &[i64]) -> usize {
        self.cells(sizes).saturating_mul(self.ty.bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Input,
    /// Cells that no point writes keep their contents.
    Output,
    /// Written whole by one stage for later ones. It need never exist in memory.
    Temporary,
    Constant(Vec<Scalar>),
    /// All cells of another buffer, in their order. Only a graph has views.
    View(BufferId),
}

pub(crate) fn base(buffers: &Buffers, buffer: BufferId) -> BufferId {
    if let Role::View(base) = buffers[buffer].role { base } else { buffer }
}
