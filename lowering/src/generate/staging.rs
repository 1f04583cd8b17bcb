//! Copies in shared memory, which the threads of a block make together and then all read.

use std::cmp::Reverse;
use std::rc::Rc;

use super::access::Indices;
use super::cursor::{Cursor, Lanes, Piece, Point, Staged, Swizzle};
use super::loops::Body;
use super::storage::SharedUse;
use super::{Generator, PIECE_BYTES};
use crate::config::Factor;
use crate::counting::{digits, div_ceil};
use crate::kir::{Address, Arithmetic, Op, Value};
use crate::schedule::{Loop, SharedCopy, Staging};

/// A vector on its way from an operand to its copy.
struct Parcel {
    copy: usize,
    value: Value,
    /// Where it was read.
    cursor: Cursor,
    point: Point,
    /// In the last round, there may be fewer vectors than threads.
    is_needed: Value,
}

impl Generator<'_> {
    /// As [`Self::open`], inside the nest's loop over shared copies if it has one.
    pub(super) fn open_staged(
        &self,
        loops: &[(usize, Loop)],
        cursor: &Cursor,
        carried: Vec<Value>,
        body: Body,
    ) -> Vec<Value> {
        let Some(staging) = self.nest.staging() else { return self.open(loops, cursor, carried, body) };
        let (b, [zero, one, two]) = (self.b, [0, 1, 2].map(|number| self.b.index(number)));
        // One counter for all dimensions, so that the next tile is always the next number.
        let trips = |over: &Loop| b.div_ceil(cursor.spans[over.dim].length, b.index(over.size));
        let count = staging.tiles.iter().fold(one, |count, over| b.mul(count, trips(over)));
        let tile = |mut number: Value| {
            let mut tile = cursor.clone();
            for (place, over) in staging.tiles.iter().enumerate().rev() {
                let along = if place == 0 { number } else { b.rem(number, trips(over)) };
                tile.spans[over.dim] = cursor.spans[over.dim].tile(b, along, &over.size.into());
                number = b.div(number, trips(over));
            }
            tile
        };
        let compute = |mut tile: Cursor, half: Value, carried: Vec<Value>| {
            for copy in &staging.copies {
                tile.staged.insert(copy.operand, Rc::new(self.staged(staging, copy, &tile, half)));
            }
            self.open(loops, &tile, carried, body)
        };
        let fill = |tile: &Cursor| {
            let parcels = self.fetch(staging, tile);
            // Others may still be reading the last tile.
            b.barrier();
            self.deposit(staging, parcels, zero);
        };

        if let Some(buffers) = staging.pipeline {
            // A group is committed even if it is empty, so that their number tells which have arrived.
            let start = |number: Value| {
                let send = || {
                    let parcels = self.fetch(staging, &tile(number));
                    parcels
                        .into_iter()
                        .for_each(|parcel| self.deliver(staging, parcel, b.rem(number, b.index(buffers))));
                    Vec::new()
                };
                b.branch(b.compare(mdh::Comparison::Lt, number, count), send, Vec::new);
                b.commit_copies();
            };
            b.barrier();
            (0..buffers - 1).for_each(|number| start(b.index(number)));
            return b.repeat(count, carried, |number, carried| {
                b.await_copies(buffers as usize - 2);
                b.barrier();
                start(b.add(number, b.index(buffers - 1)));
                compute(tile(number), b.rem(number, b.index(buffers)), carried)
            });
        }
        if !staging.double_buffered {
            return b.repeat(count, carried, |number, carried| {
                fill(&tile(number));
                compute(tile(number), zero, carried)
            });
        }
        fill(&tile(zero));
        b.repeat(count, carried, |number, carried| {
            // The last tile is fetched twice, which is cheaper than a branch around the loads.
            let next = b.add(number, one);
            let parcels = self.fetch(staging, &tile(b.binary(Arithmetic::Min, next, b.sub(count, one))));
            let carried = compute(tile(number), b.rem(number, two), carried);
            self.deposit(staging, parcels, b.rem(next, two));
            carried
        })
    }

    pub(super) fn load_staged(&self, staged: &Staged, cursor: &Cursor, point: &Point) -> Value {
        self.load(staged.memory, staged.ty, &self.staged_cells(staged, cursor, point), point.lanes)
    }

    /// The copy of `tile`, in that one of its buffers.
    fn staged(&self, staging: &Staging, copy: &SharedCopy, tile: &Cursor, buffer: Value) -> Staged {
        let (mut cells, mut strides) = (1, vec![0; tile.spans.len()]);
        for (from_last, axis) in copy.axes.iter().rev().enumerate() {
            strides[axis.dim] = cells;
            cells *= axis.size + if from_last == 0 { copy.padding } else { 0 };
        }
        let ty = self.nest.stage.function.argument_types()[copy.operand];
        let all = cells as usize * staging.buffers() as usize;
        let memory = self.storage.borrow_mut().shared(self.launch, SharedUse::Operand(copy.operand, ty), ty, all);
        let origin = tile.spans.iter().map(|span| span.start).collect();
        let swizzle = match Vec::from_iter(copy.axes.iter().filter(|axis| axis.size > 1))[..] {
            [rows, columns] if staging.tensor.is_some() && copy.padding == 0 && columns.size.count_ones() == 1 => {
                Some(Swizzle { rows: rows.dim, columns: columns.dim, row_bytes: columns.size * ty.bytes() as i64 })
            }
            _ => None,
        };
        let swizzle = swizzle.filter(|swizzle| swizzle.row_bytes > PIECE_BYTES as i64);
        Staged { memory, ty, offset: self.b.mul(buffer, self.b.index(cells)), origin, strides, swizzle }
    }

    fn staged_cells(&self, staged: &Staged, cursor: &Cursor, point: &Point) -> Indices {
        let b = self.b;
        let place = |dim: usize| b.add(b.sub(cursor.spans[dim].start, staged.origin[dim]), cursor.pieces[dim].shift);
        let step = point.lanes.map_or(0, |lanes| staged.strides[lanes.dim]);
        Indices { first: self.staged_cell(staged, &place, &point.offsets), step: step.into(), scattered: None }
    }

    /// At `place(dim) + offsets[dim]` along each dimension of the copy.
    pub(super) fn staged_cell(&self, staged: &Staged, place: &dyn Fn(usize) -> Value, offsets: &[i64]) -> Value {
        let b = self.b;
        let is_plain = |dim: usize| staged.swizzle.is_none_or(|swizzle| swizzle.columns != dim);
        let moving = || staged.strides.iter().enumerate().filter(|&(dim, &stride)| stride != 0 && is_plain(dim));
        let mut corner =
            moving().fold(staged.offset, |sum, (dim, &stride)| b.add(sum, b.mul(place(dim), b.index(stride))));
        if let Some(Swizzle { rows, columns, row_bytes }) = staged.swizzle {
            let (piece, pieces) =
                (b.index((PIECE_BYTES / staged.ty.bytes()) as i64), (row_bytes / PIECE_BYTES as i64).min(8));
            // It repeats after eight rows, so cells that are so far apart share this.
            let row = b.add(place(rows), b.index(offsets[rows] % 8));
            let turn = b.rem(b.div(row, b.index(8 / pieces)), b.index(pieces));
            let column = b.add(place(columns), b.index(offsets[columns]));
            let moved = b.mul(b.xor_indices(b.div(column, piece), turn), piece);
            corner = b.add(corner, b.add(moved, b.rem(column, piece)));
        }
        b.add(corner, b.index(moving().map(|(dim, stride)| stride * offsets[dim]).sum()))
    }

    /// Reads this thread's share of every copy of `tile`.
    fn fetch(&self, staging: &Staging, tile: &Cursor) -> Vec<Parcel> {
        staging.copies.iter().enumerate().flat_map(|(number, copy)| self.fetch_copy(number, copy, tile)).collect()
    }

    /// Threads take vectors in the order of the source, so that a warp reads neighbours.
    fn fetch_copy(&self, number: usize, copy: &SharedCopy, tile: &Cursor) -> Vec<Parcel> {
        let (b, threads) = (self.b, self.nest.block_size());
        let mut tile = tile.clone();
        tile.pieces.fill(Piece::new(b, 1, 1));
        let mut axes: Vec<_> = copy.axes.iter().copied().filter(|axis| axis.size > 1).collect();
        axes.sort_by_key(|axis| Reverse(self.source_stride(copy.operand, axis.dim)));
        let width = self.copy_width(copy.operand, &axes, &tile);
        let cells = Factor::product(&axes);
        let sizes = Vec::from_iter(axes.iter().map(|axis| axis.size));
        let digits = |cell: i64| digits(cell, &sizes);

        let parcel = |round: i64| {
            let first = round * threads * width;
            // Where no digit carries, all rounds share the thread's part of the address.
            let adds_up = (0..threads)
                .map(|thread| thread * width)
                .all(|own| digits(first + own).iter().zip(digits(own)).map(|(sum, own)| sum - own).eq(digits(first)));
            let (mut cursor, mut point) = (tile.clone(), tile.corner());
            let mut rest = if adds_up { b.thread() } else { b.add(b.thread(), b.index(round * threads)) };
            for (at, &Factor { dim, size }) in axes.iter().enumerate().rev() {
                let lanes = if at + 1 == axes.len() { width } else { 1 };
                let shift = b.mul(b.rem(rest, b.index(size / lanes)), b.index(lanes));
                rest = b.div(rest, b.index(size / lanes));
                point.offsets[dim] = if adds_up { digits(first)[at] } else { 0 };
                point.lanes = point.lanes.or((lanes > 1).then_some(Lanes { dim, width: lanes as usize, valid: None }));
                let overhang = self.overhang(&tile.spans[dim], size, shift, size - lanes, lanes);
                cursor.pieces[dim] = Piece { shift, overhang, ..Piece::new(b, 1, lanes as usize) };
            }
            let is_needed = match (cells - first) / width {
                left if left >= threads => b.boolean(true),
                left => b.compare(mdh::Comparison::Lt, b.thread(), b.index(left)),
            };
            Parcel { copy: number, value: self.operand(copy.operand, &cursor, &point), cursor, point, is_needed }
        };
        (0..div_ceil(cells, threads * width)).map(parcel).collect()
    }

    /// The widest vectors along the last of `axes` that are aligned in the source, and leave no thread idle.
    fn copy_width(&self, operand: usize, axes: &[Factor], tile: &Cursor) -> i64 {
        let access = self.nest.stage.operands[operand].access().filter(|access| access.affine_positions().is_some());
        let (Some(access), Some((last, others))) = (access, axes.split_last()) else { return 1 };
        let step = |dim: usize| {
            let lanes = Some(Lanes { dim, width: 1, valid: None });
            self.locate(access, tile, &Point { lanes, ..tile.corner() }).1
        };
        let along = step(last.dim);
        let indices = others.iter().map(|axis| self.b.size(&step(axis.dim).step)).chain([along.first]);
        let aligned =
            indices.map(|index| self.b.alignment(index) as i64).fold(1 << last.size.trailing_zeros(), i64::min);
        let widest = (self.machine.vector_bytes / self.schedule.buffers[access.buffer].ty.bytes()) as i64;
        // A vector in registers has four lanes.
        let widest = if self.nest.staging().is_some_and(|it| it.pipeline.is_some()) { widest } else { widest.min(4) };
        let share = (Factor::product(axes) / self.nest.block_size()).max(1);
        if along.step.constant() == Some(1) { aligned.min(widest).min(1 << share.ilog2()) } else { 1 }
    }

    /// Stores what was fetched, and waits until everyone has.
    fn deposit(&self, staging: &Staging, parcels: Vec<Parcel>, buffer: Value) {
        parcels.into_iter().for_each(|parcel| self.deliver(staging, parcel, buffer));
        self.b.barrier();
    }

    /// In a pipeline it is copied without waiting, where that is possible.
    fn deliver(&self, staging: &Staging, Parcel { copy, value, cursor, point, is_needed }: Parcel, buffer: Value) {
        let (b, staged) = (self.b, self.staged(staging, &staging.copies[copy], &cursor, buffer));
        let store = || {
            let (cells, width) = (self.staged_cells(&staged, &cursor, &point), point.width());
            let (to, bytes) = (b.address(staged.memory, cells.first), width * staged.ty.bytes());
            let is_whole =
                bytes >= 4 && (width == 1 || cells.step.constant() == Some(1)) && to.alignment >= width as u64;
            match (self.source_of(value, width).filter(|_| is_whole && staging.pipeline.is_some()), point.lanes) {
                (Some((from, mask)), _) => b.copy(to, from, bytes, mask),
                (None, Some(Lanes { dim, .. })) if staged.swizzle.is_some_and(|swizzle| swizzle.columns != dim) => {
                    for lane in 0..width {
                        let own = Point { lanes: None, ..point.at(dim, point.offsets[dim] + lane as i64) };
                        self.store(
                            staged.memory,
                            &self.staged_cells(&staged, &cursor, &own),
                            b.lane(value, lane),
                            None,
                        );
                    }
                }
                (None, lanes) => self.store(staged.memory, &cells, value, lanes),
            }
            Vec::new()
        };
        b.branch(is_needed, store, Vec::new);
    }

    /// If a value is `width` aligned cells of global memory, or zeros where one mask is not set.
    fn source_of(&self, value: Value, width: usize) -> Option<(Address, Option<Value>)> {
        let b = self.b;
        match b.definition(value)? {
            Op::Load { from, mask }
                if b.lanes(value) == width && from.offsets.is_none() && from.alignment >= width as u64 =>
            {
                let uniform = |mask: Value| match b.definition(mask) {
                    Some(Op::Broadcast(scalar)) => Some(scalar),
                    _ => (width == 1).then_some(mask),
                };
                let mask = mask.map_or(Some(None), |mask| uniform(mask).map(Some))?;
                self.storage.borrow().is_global(from.memory).then_some((from, mask))
            }
            // A border of zeros.
            Op::Select(inside, loaded, fill) => {
                let is_zero = matches!(b.definition(fill)?, Op::Constant(bits) if bits.iter().all(|&bits| bits == 0));
                let needs_inside = |mask: Value| {
                    mask == inside
                        || matches!(b.definition(mask), Some(Op::Binary(Arithmetic::And, first, _)) if first == inside)
                };
                self.source_of(loaded, width).filter(|(_, mask)| is_zero && mask.is_some_and(needs_inside))
            }
            _ => None,
        }
    }
}
