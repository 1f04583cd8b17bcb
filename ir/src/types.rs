//! The types of a script's values.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use mdh::{Scalar, ScalarType};
use serde::{Deserialize, Serialize};

/// What is known of a value before the script runs. No branch or loop may change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A number, a boolean or a string.
    Scalar,
    Matrix,
    Frame,
    List,
    /// Numbers along any number of axes.
    Tensor,
}

/// The type of a scalar or a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ValueType {
    /// 0 or 1, stored as `ui8`.
    Bool,
    /// What `nrow` gives: an `si64` that also fits an overload for `ui64`.
    Size,
    Number(ScalarType),
    /// Of a float literal that is written beside a matrix, until [`crate::Builtin::settle_literal`] has seen that matrix.
    Literal,
    /// A string. In a cell it is stored as a `ui32` code, which is equal only for equal strings, and 0 for `""`.
    Text,
}

/// What is known of a scalar, a matrix or a tensor when its block is about to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Scalar(ValueType),
    Matrix(MatrixType),
    Tensor(ValueType, Shape),
}

/// The extents of a tensor, whose last axis varies fastest. Each is kept once for the whole process, so a type stays small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape(&'static [usize]);

impl Shape {
    pub const MAX_RANK: usize = 32;

    pub fn new(extents: &[usize]) -> Result<Self, String> {
        static KNOWN: Mutex<BTreeSet<&'static [usize]>> = Mutex::new(BTreeSet::new());
        if extents.len() > Self::MAX_RANK {
            return Err(format!("a tensor has at most {} axes, not {}", Self::MAX_RANK, extents.len()));
        } else if extents.iter().fold(1, |cells, &extent| extent.max(1).saturating_mul(cells)) > 1 << 40 {
            return Err(format!("a tensor of the shape {extents:?} is past the limit of 2^40 cells"));
        }
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Self(known.get(extents).copied().unwrap_or_else(|| {
            let own = extents.to_vec().leak();
            known.insert(own);
            own
        })))
    }

    pub fn extents(self) -> &'static [usize] {
        self.0
    }

    /// The first axis, and all the others as one.
    pub fn as_matrix(self) -> [usize; 2] {
        [self.0.first().copied().unwrap_or(1), self.0.iter().skip(1).product()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatrixType {
    pub element: ValueType,
    /// Rows, then columns.
    pub shape: [usize; 2],
    pub layout: Layout,
    /// If it is sparse, how many cells are stored: compressed by rows or by columns, as `layout` says.
    pub entries: Option<usize>,
}

/// A single dense row or column always counts as row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Layout {
    RowMajor,
    ColumnMajor,
}

impl ValueType {
    pub const SI64: Self = Self::Number(ScalarType::Si64);
    pub const UI64: Self = Self::Number(ScalarType::Ui64);
    pub const F32: Self = Self::Number(ScalarType::F32);
    pub const F64: Self = Self::Number(ScalarType::F64);

    pub fn storage(self) -> ScalarType {
        match self {
            Self::Bool => ScalarType::Ui8,
            Self::Size => ScalarType::Si64,
            Self::Literal => ScalarType::F64,
            Self::Number(ty) => ty,
            Self::Text => ScalarType::Ui32,
        }
    }

    pub fn is_float(self) -> bool {
        self.storage().is_float()
    }

    /// The type in which an operation on both is done.
    #[must_use]
    pub fn promote(self, other: Self) -> Self {
        let rank = |ty: &Self| match ty {
            Self::Bool => None,
            Self::Size => Some((ScalarType::Ui32, 1)),
            Self::Number(_) | Self::Literal => Some((ty.storage(), 0)),
            Self::Text => Some((ScalarType::F64, 1)),
        };
        let greater = std::cmp::max_by_key(self, other, rank);
        // A half holds neither the other half nor most integers.
        if self != other && greater.storage().is_half() { greater.arithmetic() } else { greater }
    }

    /// The type of a sum or product of two values: booleans count, and halves are `f32`.
    #[must_use]
    pub fn arithmetic(self) -> Self {
        match self {
            Self::Bool => Self::SI64,
            Self::Number(ty) => Self::Number(ty.computed()),
            _ => self,
        }
    }

    /// The type of a sum or product of many cells: integers have 64 bits. Narrow ones become signed, so that a count minus another cannot wrap.
    #[must_use]
    pub fn widened(self) -> Self {
        match self.arithmetic() {
            ty if ty.is_float() || ty.storage().bytes() == 8 => ty,
            _ => Self::SI64,
        }
    }

    /// The type of a root or a mean.
    #[must_use]
    pub fn floating(self) -> Self {
        if self.is_float() { self.arithmetic() } else { Self::F64 }
    }
}

impl MatrixType {
    pub fn dense(element: ValueType, shape: [usize; 2]) -> Self {
        Self { element, shape, layout: Layout::RowMajor, entries: None }
    }

    /// The same cells, seen with rows and columns swapped.
    #[must_use]
    pub fn transposed(self) -> Self {
        let [rows, columns] = self.shape;
        let flips = self.layout == Layout::RowMajor && (rows > 1 && columns > 1 || self.entries.is_some());
        Self { shape: [columns, rows], layout: if flips { Layout::ColumnMajor } else { Layout::RowMajor }, ..self }
    }

    /// Puts what belongs to its rows and to its columns into the order of its memory, or back.
    pub fn as_stored<T>(self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.layout == Layout::RowMajor { [rows, columns] } else { [columns, rows] }
    }

    /// Where a cell of a dense matrix is stored.
    pub fn offset(self, row: usize, column: usize) -> usize {
        match self.layout {
            Layout::RowMajor => row * self.shape[1] + column,
            Layout::ColumnMajor => column * self.shape[0] + row,
        }
    }
}

impl Type {
    /// A scalar is stored as a 1x1 matrix is, and a tensor as one whose rows are its first axis.
    pub fn as_matrix(self) -> MatrixType {
        match self {
            Self::Scalar(element) => MatrixType::dense(element, [1, 1]),
            Self::Matrix(matrix) => matrix,
            Self::Tensor(element, shape) => MatrixType::dense(element, shape.as_matrix()),
        }
    }

    /// A scalar has none, and a matrix two.
    pub fn extents(self) -> Vec<usize> {
        match self {
            Self::Scalar(_) => Vec::new(),
            Self::Matrix(matrix) => matrix.shape.into(),
            Self::Tensor(_, shape) => shape.extents().into(),
        }
    }

    pub fn is_tensor(self) -> bool {
        matches!(self, Self::Tensor(..))
    }
}

/// The argument `name` as a number of rows or columns. A fraction is dropped.
pub fn extent(name: &str, value: Scalar) -> Result<usize, String> {
    let count = usize::try_from(value.to_i128()).ok().filter(|_| value.to_f64() >= 0.0);
    count.ok_or_else(|| format!("`{name}` is {value}, which is no number of rows or columns"))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scalar => "scalar",
            Self::Matrix => "matrix",
            Self::Frame => "frame",
            Self::List => "list",
            Self::Tensor => "tensor",
        })
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::Size => "size",
            Self::Number(_) | Self::Literal => self.storage().name(),
            Self::Text => "str",
        })
    }
}
