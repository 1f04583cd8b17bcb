//! How a script sees a buffer of the graph: as a scalar or a matrix.

use mdh::BufferId;

use crate::types::{MatrixType, Type, ValueType};

/// Transposing, reshaping and going between scalar and 1x1 change only `ty`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    /// Never a view.
    pub buffer: BufferId,
    pub ty: Type,
}

impl Term {
    pub fn element(self) -> ValueType {
        self.ty.as_matrix().element
    }

    pub fn shape(self) -> [usize; 2] {
        self.ty.as_matrix().shape
    }

    #[must_use]
    pub fn transposed(self) -> Self {
        Self { ty: Type::Matrix(self.ty.as_matrix().transposed()), ..self }
    }

    /// The only cell of a 1x1 matrix.
    #[must_use]
    pub fn as_scalar(self) -> Self {
        Self { ty: Type::Scalar(self.element()), ..self }
    }

    /// The same cells in another shape. It must be row-major.
    #[must_use]
    pub(crate) fn reshaped(self, shape: [usize; 2]) -> Self {
        Self { ty: Type::Matrix(MatrixType::dense(self.element(), shape)), ..self }
    }

    /// See [`MatrixType::as_stored`].
    pub fn as_stored<T>(self, sides: [T; 2]) -> [T; 2] {
        self.ty.as_matrix().as_stored(sides)
    }

    /// Such as `3x4`.
    pub(crate) fn dimensions(self) -> String {
        let extents = if self.ty.is_tensor() { self.ty.extents() } else { self.shape().into() };
        Vec::from_iter(extents.iter().map(usize::to_string)).join("x")
    }
}
