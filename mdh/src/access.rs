//! Views: which cell of which buffer a point of the index space reads or writes.

use serde::{Deserialize, Serialize};

use crate::{BufferId, Buffers, CheckId, Scalar, ScalarType, Size};

/// `offset + Σ steps[d] * (index of dimension d)`, with one step for each dimension of its stage.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Affine {
    pub offset: Size,
    pub steps: Vec<Size>,
}

/// One argument of a stage's scalar function.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operand {
    Read(Access),
    /// The index itself, as an `si64`.
    Index(Affine),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub buffer: BufferId,
    /// One for each axis of the buffer.
    pub positions: Vec<Position>,
    pub outside: Outside,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Position {
    Affine(Affine),
    /// Read from an integer buffer, and cast to `si64`. The access that uses it must be guarded.
    Indirect(Box<Access>),
}

/// What an access does when a position lies outside the buffer's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outside {
    /// It cannot happen, as is proved before the kernel runs.
    Never,
    /// The access yields this value: padding.
    Fill(Scalar),
    /// The kernel fails this check, and the access yields 0.
    Fail(CheckId),
    /// The access takes the nearest position inside. It is the cheapest guard, for positions that are only trusted.
    Nearest,
    /// The buffer is reflected in its first and last cells, so -1 reads 1.
    Mirror,
    /// The buffer repeats, so -1 reads its last cell.
    Wrap,
}

impl Outside {
    /// Whether it turns every position into one inside.
    pub fn moves_inside(self) -> bool {
        matches!(self, Self::Nearest | Self::Mirror | Self::Wrap)
    }

    /// What it makes of a position along an axis of `size`.
    #[inline]
    pub fn moved(self, position: i64, size: i64) -> i64 {
        match self {
            Self::Nearest => position.min(size - 1).max(0),
            Self::Mirror => size - 1 - (position.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs(),
            Self::Wrap => position.rem_euclid(size.max(1)),
            Self::Never | Self::Fill(_) | Self::Fail(_) => position,
        }
    }
}

impl Affine {
    pub fn constant(dimensions: usize, offset: impl Into<Size>) -> Self {
        Self { offset: offset.into(), steps: vec![Size::default(); dimensions] }
    }

    /// The index of dimension `dim` in a space of `dimensions`.
    pub fn index(dimensions: usize, dim: usize) -> Self {
        Self { offset: Size::default(), steps: (0..dimensions).map(|d| i64::from(d == dim).into()).collect() }
    }

    /// The indices of a space of `dimensions`, in one that has `leading` new dimensions and then only `dims`. The others are 0.
    pub fn onto(dimensions: usize, leading: usize, dims: &[usize]) -> Vec<Self> {
        let (n, place) = (leading + dims.len(), |dim| dims.iter().position(|&own| own == dim));
        (0..dimensions).map(|dim| place(dim).map_or(Self::constant(n, 0), |at| Self::index(n, leading + at))).collect()
    }

    /// `self + factor * other`.
    #[must_use]
    pub fn plus(&self, factor: &Size, other: &Self) -> Self {
        let sum = |(own, other): (&Size, &Size)| own.clone() + other.clone() * factor;
        Self {
            offset: sum((&self.offset, &other.offset)),
            steps: self.steps.iter().zip(&other.steps).map(sum).collect(),
        }
    }

    /// The same function of a space of `dimensions`, in which the old index `d` is `indices[d]`.
    #[must_use]
    pub fn substitute(&self, dimensions: usize, indices: &[Self]) -> Self {
        let start = Self::constant(dimensions, &self.offset);
        self.steps.iter().zip(indices).fold(start, |sum, (step, index)| sum.plus(step, index))
    }

    pub fn depends_on(&self, dim: usize) -> bool {
        !self.steps[dim].is_zero()
    }

    /// The dimension whose index it is.
    pub fn dimension(&self) -> Option<usize> {
        let mut moving = (0..self.steps.len()).filter(|&dim| self.depends_on(dim));
        let dim = moving.next().filter(|_| moving.next().is_none() && self.offset.is_zero())?;
        (self.steps[dim] == 1.into()).then_some(dim)
    }

    /// Whether it stays from 0 to below `limit` over a space of `extents`, whatever the size arguments are.
    pub fn is_surely_below(&self, extents: &[Size], limit: &Size) -> bool {
        let (mut low, mut high) = (self.offset.clone(), self.offset.clone());
        for (step, extent) in self.steps.iter().zip(extents) {
            let reach = (extent.clone() - 1) * step;
            match step.constant() {
                Some(..0) => low = low + reach,
                _ if step.is_never_negative() => high = high + reach,
                _ => return false,
            }
        }
        low.is_never_negative() && (limit.clone() - 1 - high).is_never_negative()
    }

    /// The least and the greatest value over a space of positive `extents`.
    pub fn bounds(&self, extents: &[i64], sizes: &[i64]) -> (i64, i64) {
        let offset = self.offset.evaluate(sizes);
        self.steps.iter().zip(extents).fold((offset, offset), |(low, high), (step, extent)| {
            let reach = step.evaluate(sizes).saturating_mul(extent - 1);
            (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
        })
    }
}

impl Access {
    pub fn affine(buffer: BufferId, positions: impl IntoIterator<Item = Affine>) -> Self {
        Self { buffer, positions: positions.into_iter().map(Position::Affine).collect(), outside: Outside::Never }
    }

    /// The access whose axes are the dimensions `dims`, such as `(i,j,k) -> (k,j)` for `[2, 1]`.
    pub fn of_dims(buffer: BufferId, dimensions: usize, dims: &[usize]) -> Self {
        Self::affine(buffer, dims.iter().map(|&dim| Affine::index(dimensions, dim)))
    }

    /// Its positions, unless one is indirect.
    pub fn affine_positions(&self) -> Option<Vec<&Affine>> {
        self.positions.iter().map(Position::affine).collect()
    }

    /// If it looks narrow codes up in a dictionary, their access.
    pub fn codes(&self, buffers: &Buffers) -> Option<&Self> {
        let Position::Indirect(codes) = self.positions.last()? else { return None };
        (self.outside == Outside::Nearest && buffers[codes.buffer].ty.bytes() <= 2).then_some(codes)
    }

    pub fn depends_on(&self, dim: usize) -> bool {
        self.positions.iter().any(|position| position.depends_on(dim))
    }

    /// The cell that it reaches, counted from the start of its buffer, unless it is indirect.
    pub fn address(&self, buffers: &Buffers, dimensions: usize) -> Option<Affine> {
        let axes = self.affine_positions()?.into_iter().zip(&buffers[self.buffer].strides);
        Some(axes.fold(Affine::constant(dimensions, 0), |sum, (position, stride)| sum.plus(stride, position)))
    }

    pub(crate) fn visit(&mut self, change: &mut dyn FnMut(&mut Self)) {
        for position in &mut self.positions {
            if let Position::Indirect(list) = position {
                list.visit(change);
            }
        }
        change(self);
    }

    /// This access, then those that its indirect positions make.
    pub fn with_nested(&self) -> Vec<&Self> {
        let nested = self.positions.iter().flat_map(|position| match position {
            Position::Affine(_) => Vec::new(),
            Position::Indirect(access) => access.with_nested(),
        });
        std::iter::once(self).chain(nested).collect()
    }

    /// See [`Affine::substitute`].
    #[must_use]
    pub fn substitute(&self, dimensions: usize, indices: &[Affine]) -> Self {
        let positions = self.positions.iter().map(|position| match position {
            Position::Affine(affine) => Position::Affine(affine.substitute(dimensions, indices)),
            Position::Indirect(access) => Position::Indirect(Box::new(access.substitute(dimensions, indices))),
        });
        Self { positions: positions.collect(), ..*self }
    }
}

impl Position {
    pub fn affine(&self) -> Option<&Affine> {
        if let Self::Affine(affine) = self { Some(affine) } else { None }
    }

    pub fn depends_on(&self, dim: usize) -> bool {
        match self {
            Self::Affine(affine) => affine.depends_on(dim),
            Self::Indirect(access) => access.depends_on(dim),
        }
    }
}

impl Operand {
    pub fn ty(&self, buffers: &Buffers) -> ScalarType {
        self.access().map_or(ScalarType::Si64, |access| buffers[access.buffer].ty)
    }

    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Read(access) => Some(access),
            Self::Index(_) => None,
        }
    }

    pub fn depends_on(&self, dim: usize) -> bool {
        match self {
            Self::Read(access) => access.depends_on(dim),
            Self::Index(affine) => affine.depends_on(dim),
        }
    }

    /// See [`Affine::substitute`].
    #[must_use]
    pub fn substitute(&self, dimensions: usize, indices: &[Affine]) -> Self {
        match self {
            Self::Read(access) => Self::Read(access.substitute(dimensions, indices)),
            Self::Index(affine) => Self::Index(affine.substitute(dimensions, indices)),
        }
    }
}
