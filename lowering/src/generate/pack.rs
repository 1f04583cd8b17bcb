//! Private copies of operands. A copy is made by the nest's own loops, left to those that index it,
//! so that it holds whatever the operand is: windowed, padded or gathered.

use std::cmp::Reverse;

use mdh::{Affine, Outside, Position, Size};

use super::access::Indices;
use super::cursor::{Cursor, Lanes, Packed, Point};
use super::{Generator, LINE_BYTES, PIECE_BYTES};
use crate::config::Layout;
use crate::counting::div_ceil;
use crate::kir::Value;
use crate::schedule::{Loop, narrowed};

const SHORT_TILE: i64 = 32;
const MAX_STRETCHED_POINTS: i64 = 512;

/// A register loop of which a copy takes several iterations as one.
#[derive(Clone, Copy)]
struct Stretch {
    place: usize,
    over: Loop,
    tiles: i64,
}

struct Plan {
    packed: Packed,
    /// The loops and the dimensions that index it.
    loops: Vec<(usize, Loop)>,
    dims: Vec<usize>,
    /// See [`Generator::row_of_scalars`].
    row: Option<usize>,
}

impl Packed {
    fn lanes(&self, point: &Point) -> Option<Lanes> {
        point.lanes.map(|lanes| Lanes { valid: lanes.valid.filter(|_| !self.is_padded), ..lanes })
    }
}

impl Generator<'_> {
    /// Returns a cursor that reads `operand` from a copy of what the steps after `place` read of it.
    pub(super) fn pack(&self, place: usize, operand: usize, layout: &Layout, cursor: &Cursor) -> Cursor {
        let packed = match self.nest.prepared.contains(&operand) {
            true => self.lay_out(place, operand, layout, cursor).packed,
            false => self.fill(place, operand, layout, cursor),
        };
        let mut cursor = cursor.clone();
        cursor.packs.insert(operand, packed.into());
        cursor
    }

    fn lay_out(&self, place: usize, operand: usize, layout: &Layout, cursor: &Cursor) -> Plan {
        let stage = &self.nest.stage;
        let source = &stage.operands[operand];
        let loops: Vec<_> =
            self.loops_from(place).into_iter().filter(|(_, over)| source.depends_on(over.dim)).collect();
        let mut dims = self.lanes_last((0..stage.dimensions()).filter(|&dim| source.depends_on(dim)));
        let row = self.row_of_scalars(operand, cursor).filter(|_| *layout == Layout::Panels);
        dims.sort_by_key(|&dim| Some(dim) == row);
        let (loop_strides, point_strides, cells) = match layout {
            Layout::Panels => self.panel_strides(&loops, &dims, cursor),
            Layout::Array { axes, padding } => {
                let axes: Vec<_> = axes.iter().copied().filter(|axis| dims.contains(axis)).collect();
                self.array_strides(&loops, &axes, *padding, cursor)
            }
        };
        let ty = stage.function.argument_types()[operand];
        let (b, mut start) = (self.b, self.b.index(0));
        let memory = match stage.writes().next().filter(|_| self.nest.prepared.contains(&operand)) {
            None => self.storage.borrow_mut().private(ty, cells),
            // Tasks that read the same cells share one copy.
            Some(owner) => {
                let line = LINE_BYTES / ty.bytes() as i64;
                let mut cells = cells.div_ceil(&line.into()) * line;
                for (split, number) in self.shares.iter().filter(|(split, _)| source.depends_on(split.dim)) {
                    start = b.add(start, b.mul(*number, b.size(&cells)));
                    cells = cells * &split.parts;
                }
                self.storage.borrow_mut().prepared(owner.buffer, operand, ty, cells)
            }
        };
        let walked = loops.iter().filter(|(_, over)| over.is_register).map(|(_, over)| over.dim).collect();
        let packed =
            Packed { memory, ty, start, loop_strides, point_strides, walked, is_padded: *layout == Layout::Panels };
        Plan { packed, loops, dims, row }
    }

    pub(super) fn fill(&self, place: usize, operand: usize, layout: &Layout, cursor: &Cursor) -> Packed {
        let Plan { packed, mut loops, mut dims, row } = self.lay_out(place, operand, layout, cursor);
        // In the order of the source, which may come from far away, while the copy stays in the cache.
        loops.sort_by_key(|(_, over)| Reverse(self.source_stride(operand, over.dim)));
        let stretch = self.stretch(operand, &loops, cursor);
        if let Some(Stretch { place, over, tiles }) = stretch {
            loops.iter_mut().filter(|(own, _)| *own == place).for_each(|(_, own)| own.size *= tiles);
            dims.sort_by_key(|&dim| dim == over.dim);
        }
        self.open(&loops, cursor, Vec::new(), &|cursor, nothing| {
            let mut points = cursor.points(&cursor.corner(), &dims);
            if let Some(dim) = row.filter(|&dim| cursor.pieces[dim].units > 1) {
                let lanes = Some(Lanes { dim, width: cursor.pieces[dim].units, valid: None });
                points.retain(|point| point.offsets[dim] == 0);
                points.iter_mut().for_each(|point| point.lanes = lanes);
            }
            self.prefetch_operand(operand, cursor, &points);
            for point in &points {
                let cells = match stretch {
                    Some(stretch) => self.stretched_cells(&packed, stretch, cursor, point),
                    None => self.packed_cells(&packed, cursor, point),
                };
                self.store(packed.memory, &cells, self.operand(operand, cursor, point), packed.lanes(point));
            }
            nothing
        });
        packed
    }

    /// For an operand that is the same in all lanes: a dimension along which its cells can be copied as a vector.
    fn row_of_scalars(&self, operand: usize, cursor: &Cursor) -> Option<usize> {
        let access = self.nest.stage.operands[operand].access().filter(|access| access.outside == Outside::Never)?;
        let steps = self
            .address_in(access, cursor)
            .filter(|_| self.nest.lanes.is_none_or(|lanes| !access.depends_on(lanes.dim)))?
            .steps;
        (0..steps.len()).rfind(|&dim| steps[dim].constant() == Some(1))
    }

    /// A copy that transposes takes several register tiles at once along the rows of its source: a cache line if
    /// that is not too much code, and at least the piece that is transposed.
    fn stretch(&self, operand: usize, loops: &[(usize, Loop)], cursor: &Cursor) -> Option<Stretch> {
        let access = self.nest.stage.operands[operand].access().filter(|access| access.outside == Outside::Never)?;
        let (steps, lanes) = (self.address_in(access, cursor)?.steps, self.nest.lanes?);
        let is_row = |(_, over): &&(usize, Loop)| over.is_register && steps[over.dim].constant() == Some(1);
        let &(place, over) =
            loops.iter().rfind(is_row).filter(|_| !matches!(steps[lanes.dim].constant(), Some(-1..=1)))?;
        let all = self.loops_from(0).into_iter().map(|(_, over)| over);
        let points: i64 =
            all.filter(|over| over.is_register && access.depends_on(over.dim)).map(|over| over.size).product();
        let bytes = over.size * self.schedule.buffers[access.buffer].ty.bytes() as i64;
        let tiles = div_ceil(LINE_BYTES, bytes).min(MAX_STRETCHED_POINTS / points);
        Some(Stretch { place, over, tiles: tiles.max(div_ceil(PIECE_BYTES as i64, bytes)) })
    }

    fn stretched_cells(&self, packed: &Packed, stretch: Stretch, cursor: &Cursor, point: &Point) -> Indices {
        let (b, Stretch { place, over: Loop { dim, size, .. }, tiles }) = (self.b, stretch);
        let (at, mut cursor) = (b.add(cursor.pieces[dim].within, b.index(point.offsets[dim])), cursor.clone());
        let first_tile = b.mul(cursor.counters[&place], b.index(tiles));
        cursor.counters.insert(place, b.add(first_tile, b.div(at, b.index(size))));
        cursor.pieces[dim].within = b.rem(at, b.index(size));
        self.packed_cells(packed, &cursor, &point.at(dim, 0))
    }

    pub(super) fn load_packed(&self, packed: &Packed, cursor: &Cursor, point: &Point) -> Value {
        let cells = self.packed_cells(packed, cursor, point);
        self.load(packed.memory, packed.ty, &cells, packed.lanes(point))
    }

    fn packed_cells(&self, packed: &Packed, cursor: &Cursor, point: &Point) -> Indices {
        let b = self.b;
        let counted = packed.loop_strides.iter().map(|(place, stride)| b.mul(cursor.counters[place], b.size(stride)));
        let walking =
            packed.walked.iter().map(|&dim| b.mul(cursor.pieces[dim].within, b.size(&packed.point_strides[dim])));
        let strides = packed.point_strides.iter().zip(&point.offsets);
        let apart = strides.fold(Size::from(0), |sum, (stride, &offset)| sum + stride.clone() * offset);
        Indices {
            first: b.add(b.sum([packed.start].into_iter().chain(counted).chain(walking)), b.size(&apart)),
            step: point.lanes.map_or(0.into(), |lanes| packed.point_strides[lanes.dim].clone()),
            scattered: None,
        }
    }

    fn panel_strides(&self, loops: &[(usize, Loop)], dims: &[usize], cursor: &Cursor) -> Strides {
        let mut bounds: Vec<_> = cursor.spans.iter().map(|span| span.bound.clone()).collect();
        let mut trips = Vec::new();
        for (_, over) in loops {
            trips.push(self.actual(over.dim, &bounds[over.dim]).div_ceil(&over.size.into()));
            bounds[over.dim] = narrowed(&bounds[over.dim], over.size);
        }
        let mut cells = Size::from(1);
        let mut point_strides = vec![Size::from(0); bounds.len()];
        for &dim in dims.iter().rev() {
            point_strides[dim] = cells.clone();
            cells = cells * self.in_whole_vectors(dim, &bounds[dim]);
        }
        let mut loop_strides = Vec::new();
        for ((place, _), trips) in loops.iter().zip(trips).rev() {
            loop_strides.insert(0, (*place, cells.clone()));
            cells = cells * trips;
        }
        (loop_strides, point_strides, cells)
    }

    fn array_strides(&self, loops: &[(usize, Loop)], axes: &[usize], padding: i64, cursor: &Cursor) -> Strides {
        let mut cells = Size::from(1);
        let mut point_strides = vec![Size::from(0); cursor.spans.len()];
        for (from_last, &dim) in axes.iter().rev().enumerate() {
            point_strides[dim] = cells.clone();
            cells = cells * (self.actual(dim, &cursor.spans[dim].bound) + if from_last == 0 { padding } else { 0 });
        }
        let loop_strides =
            loops.iter().map(|(place, over)| (*place, point_strides[over.dim].clone() * over.size)).collect();
        (loop_strides, point_strides, cells)
    }

    /// Long tiles, such as those that cut an f32 sum, may far exceed an extent that is known only at run time.
    /// Their product would not fit in memory. Short ones stay constant, and so do the strides made of them.
    fn actual(&self, dim: usize, bound: &Size) -> Size {
        let extent = &self.nest.stage.extents[dim];
        bound
            .constant()
            .filter(|&length| length > SHORT_TILE)
            .map_or_else(|| bound.clone(), |length| extent.at_most(length))
    }

    fn in_whole_vectors(&self, dim: usize, length: &Size) -> Size {
        let width = self.nest.width(dim);
        length.div_ceil(&width.into()) * width
    }

    /// How far a step along `dim` moves in the operand's buffer. Unknown distances count as long.
    pub(super) fn source_stride(&self, operand: usize, dim: usize) -> i64 {
        let Some(access) = self.nest.stage.operands[operand].access() else { return 0 };
        let along = |(position, stride): (&Position, &Size)| match position {
            Position::Affine(Affine { steps, .. }) => {
                (steps[dim].clone() * stride).constant().map_or(i64::MAX, i64::abs)
            }
            Position::Indirect(source) => i64::from(source.depends_on(dim)) * i64::MAX,
        };
        access.positions.iter().zip(&self.schedule.buffers[access.buffer].strides).map(along).max().unwrap_or(0)
    }
}

/// The strides of the loops, those within a register tile, and the size of the copy.
type Strides = (Vec<(usize, Size)>, Vec<Size>, Size);
