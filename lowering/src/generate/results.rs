//! Stores the results of a register tile: transposed where their lanes lie apart, and past the caches on request.

use mdh::{Access, Comparison, Role, Stage};

use super::Generator;
use super::cursor::{Cursor, Point};
use super::together::Tuple;
use super::transpose::PIECE_BYTES;
use crate::kir::Value;

impl Generator<'_> {
    /// To the outputs of `stage`. `is_final` tells that nothing will be added to them.
    pub(super) fn write_tile(&self, stage: &Stage, cursor: &Cursor, cells: &[Point], tuples: &[Tuple], is_final: bool) {
        for (result, access) in stage.outputs.iter().enumerate() {
            let Some(access) = access else { continue };
            let values: Vec<_> = tuples.iter().map(|tuple| tuple[result]).collect();
            let write = |alignment: Option<u64>| {
                self.write_cells(access, cursor, cells, &values, alignment);
                Vec::new()
            };
            match self.streaming_alignment(access, cursor, cells).filter(|_| is_final) {
                None => write(None),
                Some(alignment) => {
                    let b = self.b;
                    let excess = b.rem(self.byte_address(access, cursor), b.index(alignment as i64));
                    b.branch(b.compare(Comparison::Eq, excess, b.index(0)), || write(Some(alignment)), || write(None))
                }
            };
        }
    }

    /// The consecutive results of one scan.
    pub(super) fn write_steps(&self, cursor: &Cursor, terms: &[Point], tuples: &[Tuple]) {
        if (0..cursor.spans.len()).all(|dim| self.combines(dim) || cursor.pieces[dim].units == 1) {
            return self.write_tile(&self.nest.stage, cursor, terms, tuples, true);
        }
        terms.iter().zip(tuples).for_each(|(term, tuple)| self.write_all(tuple, cursor, term));
    }

    /// Whether stores depend on one another, so that all values must be computed before the first is stored.
    pub(super) fn writes_together(&self, cursor: &Cursor, cells: &[Point]) -> bool {
        self.nest.streams
            || self.nest.stage.writes().any(|access| self.run_through(access, cursor, &cells[0]).is_some())
    }

    /// Of the first cell of the current tile.
    pub(super) fn byte_address(&self, access: &Access, cursor: &Cursor) -> Value {
        let (b, (memory, cells, _)) = (self.b, self.locate(access, cursor, &cursor.corner()));
        b.add(b.start_of(memory), b.mul(cells.first, b.index(self.schedule.buffers[access.buffer].ty.bytes() as i64)))
    }

    /// The bytes that all the tile's vectors are aligned to if its first is, unless that is too few to stream.
    fn streaming_alignment(&self, access: &Access, cursor: &Cursor, cells: &[Point]) -> Option<u64> {
        let buffer = &self.schedule.buffers[access.buffer];
        let lanes =
            cells[0].lanes.filter(|lanes| self.nest.streams && buffer.role == Role::Output && lanes.valid.is_none())?;
        let address =
            self.address_in(access, cursor).filter(|address| address.steps[lanes.dim].constant() == Some(1))?;
        let mut all_bits = lanes.width as u64;
        for dim in (0..cursor.spans.len()).filter(|&dim| dim != lanes.dim && cursor.pieces[dim].units > 1) {
            all_bits |= address.steps[dim].constant()? as u64;
        }
        Some((buffer.ty.bytes() as u64) << all_bits.trailing_zeros()).filter(|&bytes| bytes >= PIECE_BYTES as u64)
    }

    fn write_cells(&self, access: &Access, cursor: &Cursor, cells: &[Point], values: &[Value], alignment: Option<u64>) {
        let mut in_order: Vec<_> = cells.iter().zip(values.iter().copied()).collect();
        if alignment.is_some() {
            // A line leaves the CPU in one piece only if it is filled without a pause.
            in_order.sort_by_key(|(cell, _)| self.constant_offset(access, cursor, cell));
        }
        for &(cell, value) in &in_order {
            match self.run_through(access, cursor, cell) {
                Some(run) if cell.offsets[run.dim] + 1 < run.start + run.length as i64 => {}
                Some(run) => {
                    let value_at = |offset: i64| {
                        let offsets = cell.at(run.dim, offset).offsets;
                        in_order.iter().find(|(other, _)| other.offsets == offsets).expect("it is in the tile").1
                    };
                    let values = (run.start..).take(run.length).map(value_at).collect();
                    self.write_across(access, values, cursor, &cell.at(run.dim, run.start));
                }
                None => match alignment.filter(|_| cell.lanes.is_some_and(|lanes| lanes.valid.is_none())) {
                    Some(bytes) => {
                        let (b, (memory, place, _)) = (self.b, self.locate(access, cursor, cell));
                        b.stream(b.address(memory, place.first), b.broadcast(value, cell.width()), bytes);
                    }
                    None => self.write(access, value, cursor, cell),
                },
            }
        }
    }
}
