//! How the definition of a built-in says what it reads: a matrix as a tensor, shifted, in windows, padded, or at listed positions.

use mdh::{Affine, Outside};

use crate::term::Term;

/// One argument of a scalar function.
#[derive(Clone)]
pub(crate) enum Source {
    Cells(View),
    /// The index of a dimension, as an `si64`.
    Index(usize),
}

#[derive(Clone)]
pub(crate) struct View {
    pub term: Term,
    /// The axes into which its rows are split, and those into which its columns are. The slowest comes first.
    pub axes: [Vec<(usize, Position)>; 2],
    pub outside: Outside,
}

#[derive(Clone)]
pub(crate) enum Position {
    /// The offset, plus the index of each listed dimension times its step.
    Affine(i64, Vec<(usize, i64)>),
    /// The cell of a column of integers, at the index of a dimension.
    Listed(Term, usize),
    /// The cell that an access to a buffer of the graph reads.
    Read(Box<mdh::Access>),
}

impl Term {
    /// Reads it at the dimensions `[row, column]`, repeating it along an axis of length 1.
    pub(crate) fn at(self, dimensions: [usize; 2]) -> Source {
        let position = |axis: usize| match self.shape()[axis] {
            1 => Position::affine(0, &[]),
            _ => Position::of(dimensions[axis]),
        };
        View::new(self, [0, 1].map(position)).read()
    }

    /// The same with a dimension for each of its axes, however many it has.
    pub(crate) fn along(self, dimensions: &[usize]) -> Source {
        let position = |(extent, &dimension)| {
            (extent, if extent == 1 { Position::affine(0, &[]) } else { Position::of(dimension) })
        };
        let mut axes = self.ty.extents().into_iter().zip(dimensions).map(position);
        let first = axes.next().map_or(Position::affine(0, &[]), |(_, first)| first);
        let rest = Some(Vec::from_iter(axes)).filter(|rest| !rest.is_empty());
        View::split(self, first, rest.unwrap_or_else(|| vec![(1, Position::affine(0, &[]))])).read()
    }
}

impl Position {
    /// The index of a dimension.
    pub fn of(dimension: usize) -> Self {
        Self::shifted(dimension, 0)
    }

    pub fn shifted(dimension: usize, offset: i64) -> Self {
        Self::affine(offset, &[(dimension, 1)])
    }

    pub fn affine(offset: i64, steps: &[(usize, i64)]) -> Self {
        Self::Affine(offset, steps.to_vec())
    }
}

impl From<&Affine> for Position {
    fn from(affine: &Affine) -> Self {
        Self::Affine(affine.offset.evaluate(&[]), affine.steps.iter().map(|it| it.evaluate(&[])).enumerate().collect())
    }
}

impl View {
    /// At a row and a column.
    pub fn new(term: Term, [row, column]: [Position; 2]) -> Self {
        Self::split(term, row, [(term.shape()[1], column)])
    }

    /// With each row seen as a tensor. The extents of `columns` multiply to the number of columns.
    pub fn split(term: Term, row: Position, columns: impl IntoIterator<Item = (usize, Position)>) -> Self {
        Self { term, axes: [vec![(term.shape()[0], row)], columns.into_iter().collect()], outside: Outside::Never }
    }

    pub fn or_else(self, outside: Outside) -> Self {
        Self { outside, ..self }
    }

    pub fn or_zero(self) -> Self {
        let zero = self.term.element().storage().of(0);
        self.or_else(Outside::Fill(zero))
    }

    pub fn read(self) -> Source {
        Source::Cells(self)
    }
}
