//! Copies in shared memory, which the threads of a block make together and then all read.

use std::cmp::Reverse;
use std::rc::Rc;

use super::Generator;
use super::access::Indices;
use super::cursor::{Cursor, Lanes, Piece, Point, Staged};
use super::loops::Body;
use super::storage::SharedUse;
use crate::config::Factor;
use crate::div_ceil;
use crate::kir::{Arithmetic, Value};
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

    /// The copy of `tile`, in one `half` of the memory if there are two.
    fn staged(&self, staging: &Staging, copy: &SharedCopy, tile: &Cursor, half: Value) -> Staged {
        let (mut cells, mut strides) = (1, vec![0; tile.spans.len()]);
        for (from_last, axis) in copy.axes.iter().rev().enumerate() {
            strides[axis.dim] = cells;
            cells *= axis.size + if from_last == 0 { copy.padding } else { 0 };
        }
        let ty = self.nest.stage.function.argument_types()[copy.operand];
        let all = cells as usize * if staging.double_buffered { 2 } else { 1 };
        let memory = self.storage.borrow_mut().shared(self.launch, SharedUse::Operand(copy.operand), ty, all);
        let origin = tile.spans.iter().map(|span| span.start).collect();
        Staged { memory, ty, offset: self.b.mul(half, self.b.index(cells)), origin, strides }
    }

    fn staged_cells(&self, staged: &Staged, cursor: &Cursor, point: &Point) -> Indices {
        let b = self.b;
        let moving = || staged.strides.iter().enumerate().filter(|(_, stride)| **stride != 0);
        let corner = moving().fold(staged.offset, |sum, (dim, &stride)| {
            let place = b.add(b.sub(cursor.spans[dim].start, staged.origin[dim]), cursor.pieces[dim].shift);
            b.add(sum, b.mul(place, b.index(stride)))
        });
        let apart = moving().map(|(dim, stride)| stride * point.offsets[dim]).sum();
        let step = point.lanes.map_or(0, |lanes| staged.strides[lanes.dim]);
        Indices { first: b.add(corner, b.index(apart)), step: step.into(), scattered: None }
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
        let digits = |cell: i64| {
            let place = |at: usize| cell / Factor::product(&axes[at + 1..]) % axes[at].size;
            (0..axes.len()).map(place).collect::<Vec<_>>()
        };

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
        let widest = (self.machine.vector_bytes / self.schedule.buffers[access.buffer].ty.bytes()).min(4) as i64;
        let share = (Factor::product(axes) / self.nest.block_size()).max(1);
        if along.step.constant() == Some(1) { aligned.min(widest).min(1 << share.ilog2()) } else { 1 }
    }

    /// Stores what was fetched, and waits until everyone has.
    fn deposit(&self, staging: &Staging, parcels: Vec<Parcel>, half: Value) {
        for Parcel { copy, value, cursor, point, is_needed } in parcels {
            let staged = self.staged(staging, &staging.copies[copy], &cursor, half);
            let store = || {
                self.store(staged.memory, &self.staged_cells(&staged, &cursor, &point), value, point.lanes);
                Vec::new()
            };
            self.b.branch(is_needed, store, Vec::new);
        }
        self.b.barrier();
    }
}
