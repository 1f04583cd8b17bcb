//! Vectors whose lanes lie in different rows of memory. They move in pieces of 16 bytes along the rows, which are
//! transposed in registers: no shuffle crosses those pieces, and only such shuffles are cheap on every CPU.

use mdh::{Access, Outside, ScalarType};

use super::Generator;
use super::cursor::{Cursor, Point};
use crate::kir::Value;

pub(crate) const PIECE_BYTES: usize = 16;

/// Points of a register tile that are neighbours in a row of memory.
pub(super) struct Run {
    pub dim: usize,
    /// The offset of the first.
    pub start: i64,
    pub length: usize,
}

impl Generator<'_> {
    /// The run that `point` belongs to, if its lanes are apart in memory. The last run of a tile may overlap another.
    pub(super) fn run_through(&self, access: &Access, cursor: &Cursor, point: &Point) -> Option<Run> {
        let length = PIECE_BYTES / self.schedule.buffers[access.buffer].ty.bytes();
        let lanes = point.lanes.filter(|lanes| lanes.width >= length && self.lanes_in_use(*lanes).is_some())?;
        if self.nest.threads.is_some() || access.outside != Outside::Never {
            return None;
        }
        let address = self.address_in(access, cursor)?;
        let step = |dim: usize| address.steps[dim].constant();
        let is_row =
            |&dim: &usize| step(dim) == Some(1) && cursor.pieces[dim].units >= length && point.offsets[dim] >= 0;
        let dim = (0..cursor.spans.len()).rev().find(is_row).filter(|_| !matches!(step(lanes.dim), Some(-1..=1)))?;
        let start = (point.offsets[dim] as usize / length * length).min(cursor.pieces[dim].units - length);
        Some(Run { dim, start: start as i64, length })
    }

    /// The builder shares the loads and shuffles among the points of the run.
    pub(super) fn read_across(&self, access: &Access, run: &Run, cursor: &Cursor, point: &Point) -> Value {
        let (b, ty) = (self.b, self.schedule.buffers[access.buffer].ty);
        let (memory, cells, _) = self.locate(access, cursor, &point.at(run.dim, run.start));
        let used = point.lanes.and_then(|lanes| self.lanes_in_use(lanes)).unwrap_or(1);
        // Unused lanes hold zeros. A repeated row becomes a broadcast, from which LLVM 22 may take the wrong cell.
        let zeros = b.broadcast(b.number(ty.of(0)), run.length);
        let load = |lane: usize| b.load(self.lane_address(memory, &cells, lane), ty, run.length, None);
        let piece = |lane: usize| if lane < used { load(lane) } else { zeros };
        let joined = |first: usize| b.concatenated((first..point.width()).step_by(run.length).map(piece).collect());
        self.transposed((0..run.length).map(joined).collect(), ty)[(point.offsets[run.dim] - run.start) as usize]
    }

    /// `values` are those of the run's points, and `first` is its first point.
    pub(super) fn write_across(&self, access: &Access, values: Vec<Value>, cursor: &Cursor, first: &Point) {
        let (b, length, (memory, cells, _)) = (self.b, values.len(), self.locate(access, cursor, first));
        let values = values.into_iter().map(|value| b.broadcast(value, first.width())).collect();
        let rows = self.transposed(values, self.schedule.buffers[access.buffer].ty);
        for lane in 0..first.lanes.and_then(|lanes| self.lanes_in_use(lanes)).unwrap_or(1) {
            let (row, from) = (rows[lane % length], lane / length * length);
            b.store(self.lane_address(memory, &cells, lane), b.shuffle(row, row, from..from + length), None);
        }
    }

    /// Transposes the square that the vectors form in each piece, by interleaving ever longer groups of cells.
    fn transposed(&self, mut vectors: Vec<Value>, ty: ScalarType) -> Vec<Value> {
        let (b, side) = (self.b, PIECE_BYTES / ty.bytes());
        let width = b.lanes(vectors[0]);
        for group in (0..side.ilog2()).map(|level| 1 << level) {
            let interleaved = |number: usize| {
                let (block, within) = (number / (2 * group) * 2 * group, number % (2 * group));
                let (left, half) = (block + within / 2, within % 2);
                let pick = |lane: usize| {
                    let (piece, at) = (lane / side * side, lane % side);
                    (at / group % 2) * width + piece + half * side / 2 + at / (2 * group) * group + at % group
                };
                b.shuffle(vectors[left], vectors[left + group], (0..width).map(pick))
            };
            vectors = (0..side).map(interleaved).collect();
        }
        vectors
    }
}
