//! Asks for the cache lines that later register tiles will need.

use std::collections::HashSet;

use mdh::{Access, Outside, Role};

use super::Generator;
use super::cursor::{Cursor, Point};
use crate::config::Prefetch;
use crate::kir::Arithmetic;

pub(crate) const LINE_BYTES: i64 = 64;

impl Generator<'_> {
    /// For the operands that `points` read in place.
    pub(super) fn prefetch_operands(&self, cursor: &Cursor, points: &[Point]) {
        for operand in (0..self.nest.stage.operands.len()).filter(|operand| !cursor.packs.contains_key(operand)) {
            self.prefetch_operand(operand, cursor, points);
        }
    }

    pub(super) fn prefetch_operand(&self, operand: usize, cursor: &Cursor, points: &[Point]) {
        for ahead in self.nest.prefetches.iter().filter(|ahead| ahead.operand == Some(operand)) {
            self.nest.stage.operands[operand].access().inspect(|access| self.prefetch(access, ahead, cursor, points));
        }
    }

    pub(super) fn prefetch_results(&self, cursor: &Cursor, cells: &[Point]) {
        for ahead in self.nest.prefetches.iter().filter(|ahead| ahead.operand.is_none()) {
            self.nest.results().for_each(|access| self.prefetch(access, ahead, cursor, cells));
        }
    }

    /// The positions of a later tile are read, so that tile must lie within the extent.
    fn prefetch_listed(&self, access: &Access, ahead: &Prefetch, cursor: &Cursor, points: &[Point]) {
        let is_trusted = |inner: &&Access| {
            inner.outside == Outside::Never && self.schedule.buffers[inner.buffer].role == Role::Input
        };
        if !access.with_nested()[1..].iter().all(is_trusted) {
            return;
        }
        let (b, mut later, mut asked) = (self.b, cursor.clone(), HashSet::new());
        let (span, bytes) = (&mut later.spans[ahead.dim], self.schedule.buffers[access.buffer].ty.bytes() as i64);
        let last = b.sub(b.size(&self.nest.stage.extents[ahead.dim]), span.length);
        span.start = b.binary(Arithmetic::Min, b.add(span.start, b.index(ahead.distance)), last);
        let is_listed = |dim: usize| access.with_nested()[1..].iter().any(|inner| inner.depends_on(dim));
        // A row that does not start on a line ends in one more. Its last cell costs nothing if it does.
        let ends = points.iter().filter_map(|point| {
            let lanes = point.lanes.filter(|lanes| access.depends_on(lanes.dim) && !is_listed(lanes.dim))?;
            let last = point.offsets[lanes.dim];
            points
                .iter()
                .all(|other| other.offsets[lanes.dim] <= last)
                .then(|| point.at(lanes.dim, last + lanes.width as i64 - 1))
        });
        for (point, is_end) in points.iter().map(|point| (point.clone(), false)).chain(ends.map(|end| (end, true))) {
            let line = |(dim, &offset): (usize, &i64)| {
                if is_listed(dim) { offset } else { i64::from(access.depends_on(dim)) * offset * bytes / LINE_BYTES }
            };
            if asked.insert((is_end, Vec::from_iter(point.offsets.iter().enumerate().map(line)))) {
                let (memory, cells, _) = self.locate(access, &later, &Point { lanes: None, ..point });
                b.prefetch(b.address(memory, cells.first));
            }
        }
    }

    /// One request for each line.
    fn prefetch(&self, access: &Access, ahead: &Prefetch, cursor: &Cursor, points: &[Point]) {
        // A dictionary stays in a cache, and its codes come from memory.
        let access = access.codes(&self.schedule.buffers).unwrap_or(access);
        let Some(address) = self.address_in(access, cursor) else {
            return self.prefetch_listed(access, ahead, cursor, points);
        };
        let (bytes, mut asked) = (self.schedule.buffers[access.buffer].ty.bytes() as i64, HashSet::new());
        for point in points {
            let apart = point.lanes.filter(|lanes| !matches!(address.steps[lanes.dim].constant(), Some(0 | 1)));
            for lane in 0..apart.map_or(1, |lanes| lanes.width as i64) {
                let mut scalar = Point { lanes: None, ..point.clone() };
                apart.inspect(|lanes| scalar.offsets[lanes.dim] += lane);
                let along = address.steps.iter().zip(&scalar.offsets);
                let (known, unknown): (Vec<_>, Vec<_>) = along.partition(|(step, _)| step.constant().is_some());
                let cell: i64 = known.into_iter().map(|(step, offset)| step.evaluate(&[]) * offset).sum();
                let row: Vec<_> = unknown.into_iter().map(|(_, &offset)| offset).collect();
                if asked.insert((row, (cell * bytes).div_euclid(LINE_BYTES))) {
                    scalar.offsets[ahead.dim] += ahead.distance;
                    let (memory, cells, _) = self.locate(access, cursor, &scalar);
                    self.b.prefetch(self.b.address(memory, cells.first));
                }
            }
        }
    }
}
