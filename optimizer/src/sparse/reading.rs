//! How an operand reads the lines and places of a matrix.

use ir::{KernelInput, Mapping, Reading, ValueId};
use mdh::{Access, Affine, Operand, Outside, Position, Stage};

use super::{Rewriter, Sparse, extent};

/// An operand that takes the line from one dimension at most, and so the place.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub value: ValueId,
    /// Otherwise it is dense, and read as 0 outside.
    pub sparse: Option<Sparse>,
    pub shape: [usize; 2],
    pub coordinates: [(Option<usize>, Mapping); 2],
}

impl Read {
    /// Those of its line and its place, if it moves in two.
    pub fn dims(&self) -> Option<[usize; 2]> {
        let [(line, _), (place, _)] = self.coordinates;
        line.zip(place).filter(|(line, place)| line != place).map(Into::into)
    }

    pub fn crosses(&self, [a, b]: [usize; 2]) -> bool {
        self.dims().is_some_and(|dims| dims == [a, b] || dims == [b, a])
    }

    /// Whether the two are stored at the same points, in the same order.
    pub fn is_like(&self, other: &Self) -> bool {
        let pattern = |read: &Self| read.sparse.map_or((read.value, false), |sparse| sparse.pattern);
        (pattern(self), self.shape, self.coordinates) == (pattern(other), other.shape, other.coordinates)
    }

    pub fn stored_cells(&self) -> usize {
        self.sparse.and_then(|sparse| sparse.ty.entries).unwrap_or(self.shape[0] * self.shape[1])
    }

    /// In a plane whose lines are the dimension `lines`.
    pub fn in_plane(&self, lines: Option<usize>) -> Reading {
        let coordinates = self.coordinates.map(|(dim, mapping)| (usize::from(dim != lines), mapping));
        Reading { value: self.value, shape: self.shape, coordinates }
    }
}

impl Rewriter<'_> {
    pub(super) fn value_behind(&self, access: &Access) -> Option<ValueId> {
        let KernelInput::Value(value) = self.given.get(&access.buffer)? else { return None };
        Some(*value)
    }

    pub(super) fn sparse_behind(&self, operand: &Operand) -> Option<Sparse> {
        self.sparse.get(&self.value_behind(operand.access()?)?).copied()
    }

    pub(super) fn address(&self, stage: &Stage, operand: &Operand) -> Option<Affine> {
        self.old.address(operand.access()?, stage.dimensions())
    }

    /// The step, the extent and the number of each dimension that moves an unguarded access from its buffer's start.
    pub(super) fn moves(&self, stage: &Stage, operand: &Operand) -> Option<Vec<(i64, usize, usize)>> {
        operand.access().filter(|access| access.outside == Outside::Never)?;
        let address = self.address(stage, operand).filter(|address| address.offset.is_zero())?;
        let step = |dim: usize| (address.steps[dim].evaluate(&[]), extent(stage, dim), dim);
        let mut steps: Vec<_> = (0..stage.dimensions()).filter(|&dim| address.depends_on(dim)).map(step).collect();
        steps.sort_unstable();
        Some(steps)
    }

    pub(super) fn read(&self, stage: &Stage, operand: &Operand) -> Option<Read> {
        let (access, sparse) = (operand.access()?, self.sparse_behind(operand));
        let (value, buffer) = (self.value_behind(access)?, &self.old.buffers[access.buffer]);
        if let Some((matrix, &[(1, length, place), (stride, lines, line)])) =
            sparse.zip(self.moves(stage, operand).as_deref())
            && (matrix.shape(), stride) == ([lines, length], length as i64)
        {
            let coordinates = [line, place].map(|dim| (Some(dim), Mapping::SAME));
            return Some(Read { value, sparse, shape: [lines, length], coordinates });
        }
        match access.outside {
            Outside::Fill(fill) if !fill.is_true() => {}
            Outside::Never | Outside::Fail(_) if sparse.is_some() => {}
            _ => return None,
        }
        let sizes = |sizes: &[mdh::Size]| sizes.iter().map(|size| size.evaluate(&[]) as usize).collect::<Vec<_>>();
        let (shape, strides) = (sizes(&buffer.shape), sizes(&buffer.strides));
        let is_stored_order = |&[line, place]: &[usize; 2]| {
            (strides[line], strides[place]) == (shape[place], 1)
                && sparse.is_none_or(|matrix| matrix.shape() == [shape[line], shape[place]])
        };
        let axes = [[0, 1], [1, 0]].into_iter().filter(|_| shape.len() == 2).find(is_stored_order)?;
        let [line, place] =
            axes.map(|axis| self.coordinate(stage, &access.positions[axis], shape[axis], access.outside));
        Some(Read { value, sparse, shape: axes.map(|axis| shape[axis]), coordinates: [line?, place?] })
    }

    fn coordinate(
        &self,
        stage: &Stage,
        position: &Position,
        length: usize,
        outside: Outside,
    ) -> Option<(Option<usize>, Mapping)> {
        match (position, outside) {
            (Position::Affine(affine), _) => {
                let mut dims = (0..stage.dimensions()).filter(|&dim| affine.depends_on(dim));
                let (dim, None) = (dims.next(), dims.next()) else { return None };
                let step = dim.map_or(1, |dim| affine.steps[dim].evaluate(&[]));
                let (low, high) = affine.bounds(&stage.extents_at(&[]), &[]);
                let can_fail = matches!(outside, Outside::Fail(_)) && (low < 0 || high >= length as i64);
                let mapping = Mapping::Shifted { offset: affine.offset.evaluate(&[]), is_reversed: step < 0 };
                (step.abs() == 1 && !can_fail).then_some((dim, mapping))
            }
            (Position::Indirect(list), Outside::Fail(check)) => {
                let dim = match self.moves(stage, &Operand::Read((**list).clone()))?[..] {
                    [] => None,
                    [(1, _, dim)] => Some(dim),
                    _ => return None,
                };
                Some((dim, Mapping::Listed(self.value_behind(list)?, check)))
            }
            (Position::Indirect(_), _) => None,
        }
    }
}
