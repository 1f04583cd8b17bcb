//! What is known of a value before the script runs.

use std::sync::Arc;

use mdh::{BufferId, Scalar};

use super::Sparsity;
use crate::{ColumnType, Constant, Fault, MatrixType, Type, ValueType};

/// Larger matrices are not followed, so that no rule meets a count that overflows.
const MAX_CELLS: usize = 1 << 40;
/// So many columns of a frame take as long to follow as one operation.
const COLUMNS_PER_STEP: usize = 32;

#[derive(Clone, Debug, Default)]
pub enum Fact {
    #[default]
    Unknown,
    Constant(Constant),
    /// A matrix counts as dense and row-major, however it is stored.
    Typed(Type, Properties),
    /// Computing it fails. That is a mistake only if something needs it.
    Doomed(Type, Arc<Fault>),
    Frame(FrameFact),
    List(Arc<ListFact>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct FrameFact {
    pub labels: Arc<[Arc<str>]>,
    /// One for each label.
    pub types: Option<Arc<[ColumnType]>>,
    pub rows: Option<usize>,
    /// Whether it is known that no value is missing.
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListFact {
    /// What holds of each element.
    pub each: Fact,
    pub length: Option<usize>,
}

impl Fact {
    pub fn scalar(ty: ValueType) -> Self {
        Self::typed(Type::Scalar(ty))
    }

    pub fn matrix(element: ValueType, shape: [usize; 2]) -> Self {
        let cells = shape[0].max(1).saturating_mul(shape[1].max(1));
        if cells > MAX_CELLS {
            return Self::Unknown;
        }
        Self::typed(Type::Matrix(MatrixType::dense(element, shape)))
    }

    pub fn list(each: &Self, length: Option<usize>) -> Self {
        Self::List(ListFact { each: each.anonymous(), length }.into())
    }

    pub fn typed(ty: Type) -> Self {
        Self::Typed(ty, Properties::default())
    }

    /// Only a matrix keeps them.
    #[must_use]
    pub fn with(self, properties: impl Into<Properties>) -> Self {
        match self {
            Self::Typed(ty @ Type::Matrix(_), _) => Self::Typed(ty, properties.into()),
            other => other,
        }
    }

    pub fn properties(&self) -> Properties {
        if let Self::Typed(_, properties) = self { properties.clone() } else { Properties::default() }
    }

    pub fn as_matrix(&self) -> Option<MatrixType> {
        if let Type::Matrix(matrix) = self.ty()? { Some(matrix) } else { None }
    }

    pub fn as_frame(&self) -> Option<&FrameFact> {
        if let Self::Frame(frame) = self { Some(frame) } else { None }
    }

    pub fn as_list(&self) -> Option<&ListFact> {
        if let Self::List(list) = self { Some(list) } else { None }
    }

    /// Of a matrix or a frame. A scalar counts as one.
    pub fn rows(&self) -> Option<usize> {
        self.as_frame().map_or_else(|| Some(self.ty()?.as_matrix().shape[0]), |frame| frame.rows)
    }

    pub fn ty(&self) -> Option<Type> {
        match self {
            Self::Constant(Constant::Scalar(ty, _)) => Some(Type::Scalar(*ty)),
            Self::Constant(Constant::Text(_)) => Some(Type::Scalar(ValueType::Text)),
            Self::Typed(ty, _) | Self::Doomed(ty, _) => Some(*ty),
            Self::Unknown | Self::Frame(_) | Self::List(_) => None,
        }
    }

    pub fn number(&self) -> Option<Scalar> {
        if let Self::Constant(Constant::Scalar(_, value)) = self { Some(*value) } else { None }
    }

    pub fn text(&self) -> Option<&Arc<str>> {
        if let Self::Constant(Constant::Text(text)) = self { Some(text) } else { None }
    }

    pub(super) fn is_text(&self) -> bool {
        self.ty() == Some(Type::Scalar(ValueType::Text))
    }

    /// In steps of the budget, beyond that of the operation.
    pub(super) fn cost(&self) -> usize {
        self.as_frame().map_or(0, |frame| frame.labels.len() / COLUMNS_PER_STEP)
    }

    /// What still holds of another value that is computed in the same way.
    pub(super) fn anonymous(&self) -> Self {
        match self {
            Self::Typed(ty, properties) => Self::Typed(*ty, properties.anonymous()),
            Self::Doomed(ty, _) => Self::typed(*ty),
            other => other.clone(),
        }
    }

    /// What holds of a value that is either.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        self.merged(other, Properties::or)
    }

    /// As [`Self::or`], but a chain of them soon stops changing.
    pub(super) fn widened(&self, later: &Self) -> Self {
        self.merged(later, Properties::widened)
    }

    fn merged(&self, other: &Self, merge: fn(&Properties, &Properties) -> Properties) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Frame(a), Self::Frame(b)) if a.labels == b.labels => Self::Frame(FrameFact {
                labels: a.labels.clone(),
                types: a.types.clone().filter(|_| a.types == b.types),
                rows: a.rows.filter(|_| a.rows == b.rows),
                is_complete: a.is_complete && b.is_complete,
            }),
            (Self::List(a), Self::List(b)) => {
                Self::list(&a.each.merged(&b.each, merge), a.length.filter(|_| a.length == b.length))
            }
            _ => match self.ty().filter(|&ty| other.ty() == Some(ty)) {
                Some(ty) => Self::Typed(ty, merge(&self.properties(), &other.properties())),
                None => Self::Unknown,
            },
        }
    }
}

/// Numbers are compared by their bits, so that NaN equals itself and 0 differs from -0.
impl PartialEq for Fact {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Frame(a), Self::Frame(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => {
                let key = |fact: &Self| (std::mem::discriminant(fact), fact.ty(), fact.number().map(Scalar::bits));
                key(self) == key(other) && self.text() == other.text() && self.properties() == other.properties()
            }
        }
    }
}

/// The default claims nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    pub sparsity: Sparsity,
    /// Whether mirrored cells are sure to be computed alike. They may both be NaN, or be sums that are grouped
    /// differently.
    pub is_symmetric: bool,
    /// The constants that a column is written out from.
    pub literal: Option<Arc<[Fact]>>,
    pub(crate) origin: Option<Origin>,
}

impl From<Sparsity> for Properties {
    fn from(sparsity: Sparsity) -> Self {
        Self { sparsity, ..Self::default() }
    }
}

impl Properties {
    #[must_use]
    pub fn written_as(self, literal: Option<Arc<[Fact]>>) -> Self {
        Self { literal, ..self }
    }

    /// `matrix` is a number that no other has.
    pub(super) fn identify(&mut self, matrix: u32) {
        self.origin.get_or_insert(Origin { matrix, is_transposed: false });
    }

    pub(super) fn anonymous(&self) -> Self {
        Self { origin: None, ..self.clone() }
    }

    pub(super) fn or(&self, other: &Self) -> Self {
        Self {
            sparsity: self.sparsity.or(other.sparsity),
            is_symmetric: self.is_symmetric && other.is_symmetric,
            literal: self.literal.clone().filter(|_| self.literal == other.literal),
            origin: self.origin.filter(|_| self.origin == other.origin),
        }
    }

    pub(super) fn widened(&self, later: &Self) -> Self {
        Self { sparsity: self.sparsity.widened(later.sparsity), ..self.or(later) }
    }
}

/// Tells that two values are the same matrix, or each other's transpose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub(crate) matrix: u32,
    pub is_transposed: bool,
}

/// Equal only for the same cells.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Value(u32),
    Buffer(BufferId),
}
