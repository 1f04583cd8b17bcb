//! Loads and stores of one point of a register tile, in the cheapest form that its stride allows.

use mdh::{Access, Affine, Comparison, Operand, Outside, Position, ScalarType, Size};

use super::Generator;
use super::cursor::{Cursor, Lanes, Point, View};
use crate::kir::{Address, Element, MemoryId, Value};

/// Up to this stride, one wide load and a shuffle beat a load for each lane.
const MAX_SHUFFLED_STRIDE: i64 = 4;

/// An index for each lane: `first + lane * step + scattered[lane]`.
#[derive(Clone)]
pub(super) struct Indices {
    pub first: Value,
    pub step: Size,
    pub scattered: Option<Value>,
}

impl Generator<'_> {
    pub(super) fn operand(&self, operand: usize, cursor: &Cursor, point: &Point) -> Value {
        if let Some(packed) = cursor.packs.get(&operand) {
            return self.load_packed(packed, cursor, point);
        }
        if let Some(staged) = cursor.staged.get(&operand) {
            return self.load_staged(staged, cursor, point);
        }
        match &self.nest.stage.operands[operand] {
            Operand::Read(access) => self.read(access, cursor, point),
            Operand::Index(affine) => {
                let indices = self.each_lane(&self.indices(affine, cursor, point), point);
                self.b.convert(indices, Element::Number(ScalarType::Si64))
            }
        }
    }

    /// A scalar, if all lanes read the same cell.
    pub(super) fn read(&self, access: &Access, cursor: &Cursor, point: &Point) -> Value {
        if let Some(run) = self.run_through(access, cursor, point) {
            return self.read_across(access, &run, cursor, point);
        }
        if let Some(value) = self.read_with_border(access, cursor, point) {
            return value;
        }
        if let Some(value) = self.look_up(access, cursor, point) {
            return value;
        }
        let (b, buffer) = (self.b, &self.schedule.buffers[access.buffer]);
        let (memory, cell, indirect) = self.locate(access, cursor, point);
        // Only the dimensions that move it, so that the points which share a cell share its load.
        let guard = cursor.guard(b, point, |dim| access.depends_on(dim));
        if access.outside == Outside::Never || access.outside.moves_inside() {
            return match b.known(guard) {
                Some(1) => self.load(memory, buffer.ty, &cell, point.lanes),
                _ => self.load_where(guard, memory, buffer.ty, &cell, point),
            };
        }
        let axes = access.positions.iter().zip(indirect).zip(&buffer.shape);
        let inside = axes.fold(b.boolean(true), |inside, ((position, indirect), size)| {
            let position = match position {
                Position::Affine(affine) if affine.is_surely_below(&self.nest.stage.extents, size) => return inside,
                Position::Affine(affine) => self.each_lane(&self.indices(affine, cursor, point), point),
                Position::Indirect(_) => indirect.expect("it was read to locate the cell"),
            };
            let within = b.and(
                b.compare(Comparison::Ge, position, b.index(0)),
                b.compare(Comparison::Lt, position, b.size(size)),
            );
            b.and(inside, within)
        });
        let fill = match access.outside {
            Outside::Fill(value) => value,
            _ => buffer.ty.of(0),
        };
        if let Outside::Fail(check) = access.outside {
            b.fail(b.and(b.not(inside), b.and(guard, point.mask(b))), check);
        }
        if b.lanes(inside) == 1 && self.nest.threads.is_none() {
            if matches!(access.outside, Outside::Fail(_)) && buffer.shape.iter().all(|size| size.constant() > Some(0)) {
                // A branch would keep the loads of later rows from starting early.
                let (memory, cell, _) =
                    self.locate(&Access { outside: Outside::Nearest, ..access.clone() }, cursor, point);
                return b.select(inside, self.load(memory, buffer.ty, &cell, point.lanes), b.number(fill));
            }
            let load = || vec![self.load(memory, buffer.ty, &cell, point.lanes)];
            let width = if cell.is_uniform() { 1 } else { point.width() };
            return b.branch(inside, load, || vec![b.broadcast(b.number(fill), width)])[0];
        }
        b.select(inside, self.load_where(b.and(inside, guard), memory, buffer.ty, &cell, point), b.number(fill))
    }

    fn load_where(&self, mask: Value, memory: MemoryId, ty: ScalarType, cells: &Indices, point: &Point) -> Value {
        let b = self.b;
        if point.lanes.is_none() || cells.is_uniform() && b.lanes(mask) == 1 {
            return b.load(b.address(memory, cells.first), ty, 1, Some(mask));
        }
        let width = point.width();
        b.load(self.address(memory, cells, width), ty, width, Some(b.broadcast(b.and(mask, point.mask(b)), width)))
    }

    pub(super) fn write(&self, access: &Access, value: Value, cursor: &Cursor, point: &Point) {
        let (b, (memory, cell, _)) = (self.b, self.locate(access, cursor, point));
        if b.known(cursor.guard(b, point, |_| true)) == Some(1) {
            return self.store(memory, &cell, value, point.lanes);
        }
        let width = point.width();
        let address = if width == 1 { b.address(memory, cell.first) } else { self.address(memory, &cell, width) };
        b.store(address, b.broadcast(value, width), Some(b.broadcast(cursor.live(b, point), width)));
    }

    /// The cell that an access reaches in the current view of its buffer, unless it is indirect.
    pub(super) fn address_in(&self, access: &Access, cursor: &Cursor) -> Option<Affine> {
        let strides = cursor
            .views
            .get(&access.buffer)
            .map_or(&self.schedule.buffers[access.buffer].strides, |view| &view.strides);
        let axes = access.affine_positions()?.into_iter().zip(strides);
        Some(axes.fold(Affine::constant(cursor.spans.len(), 0), |sum, (position, stride)| sum.plus(stride, position)))
    }

    /// How many cells from the tile's corner an access is at `point`, if that is a constant.
    pub(super) fn constant_offset(&self, access: &Access, cursor: &Cursor, point: &Point) -> Option<i64> {
        let steps = self.address_in(access, cursor)?.steps;
        steps.into_iter().zip(&point.offsets).map(|(step, &offset)| (step * offset).constant()).sum()
    }

    /// The memory and cells that an access reaches, and the values of its indirect positions.
    pub(super) fn locate(
        &self,
        access: &Access,
        cursor: &Cursor,
        point: &Point,
    ) -> (MemoryId, Indices, Vec<Option<Value>>) {
        let (b, buffer) = (self.b, &self.schedule.buffers[access.buffer]);
        let view = cursor.views.get(&access.buffer).cloned().unwrap_or_else(|| View {
            memory: self.storage.borrow_mut().whole(access.buffer, buffer),
            offset: b.index(0),
            strides: buffer.strides.clone(),
        });
        let mut affine = Affine::constant(cursor.spans.len(), 0);
        let (mut uniform, mut scattered, mut indirect) = (view.offset, None, Vec::new());
        let clamps = access.outside.moves_inside();
        for ((position, stride), size) in access.positions.iter().zip(&view.strides).zip(&buffer.shape) {
            let mut position = match position {
                Position::Affine(position) if !clamps || position.is_surely_below(&self.nest.stage.extents, size) => {
                    affine = affine.plus(stride, position);
                    indirect.push(None);
                    continue;
                }
                Position::Affine(position) => self.each_lane(&self.indices(position, cursor, point), point),
                Position::Indirect(source) => b.convert(self.read(source, cursor, point), Element::Index),
            };
            if clamps {
                position = self.moved_inside(access.outside, position, size);
            }
            let cells = b.mul(position, b.size(stride));
            match b.lanes(cells) {
                1 => uniform = b.add(uniform, cells),
                _ => scattered = Some(scattered.map_or(cells, |sum| b.add(sum, cells))),
            }
            indirect.push(Some(position));
        }
        (view.memory, Indices { scattered, ..self.indices_from(uniform, &affine, cursor, point) }, indirect)
    }

    fn indices(&self, affine: &Affine, cursor: &Cursor, point: &Point) -> Indices {
        self.indices_from(self.b.index(0), affine, cursor, point)
    }

    /// What the points of a register tile share is summed first, and what sets them apart is added last.
    pub(super) fn indices_from(&self, base: Value, affine: &Affine, cursor: &Cursor, point: &Point) -> Indices {
        let b = self.b;
        let moving = || affine.steps.iter().enumerate().filter(|(_, step)| !step.is_zero());
        let start = |dim: usize| b.add(cursor.spans[dim].start, cursor.pieces[dim].shift);
        let corner = moving().fold(base, |sum, (dim, step)| b.add(sum, b.mul(start(dim), b.size(step))));
        let apart = moving().fold(affine.offset.clone(), |sum, (dim, step)| sum + step.clone() * point.offsets[dim]);
        let step = point.lanes.map_or(0.into(), |lanes| affine.steps[lanes.dim].clone());
        Indices { first: b.add(corner, b.size(&apart)), step, scattered: None }
    }

    fn each_lane(&self, indices: &Indices, point: &Point) -> Value {
        if indices.is_uniform() {
            indices.first
        } else {
            self.b.add(indices.first, self.offsets(indices, point.width()))
        }
    }

    fn offsets(&self, indices: &Indices, width: usize) -> Value {
        let b = self.b;
        let stepped = b.mul(b.per_lane(Element::Index, width, |lane| lane as u64), b.size(&indices.step));
        b.broadcast(indices.scattered.map_or(stepped, |scattered| b.add(stepped, scattered)), width)
    }

    fn address(&self, memory: MemoryId, cells: &Indices, width: usize) -> Address {
        let offsets = (!cells.is_contiguous()).then(|| self.offsets(cells, width));
        Address { offsets, ..self.b.address(memory, cells.first) }
    }

    pub(super) fn lane_address(&self, memory: MemoryId, cells: &Indices, lane: usize) -> Address {
        self.b.address(memory, self.b.add(cells.first, self.b.size(&(cells.step.clone() * lane as i64))))
    }

    /// How many lanes take part, if that is a constant.
    pub(super) fn lanes_in_use(&self, lanes: Lanes) -> Option<usize> {
        lanes.valid.map_or(Some(lanes.width), |valid| self.b.known(valid).map(|valid| valid as usize))
    }

    pub(super) fn load(&self, memory: MemoryId, ty: ScalarType, cells: &Indices, lanes: Option<Lanes>) -> Value {
        let b = self.b;
        let Some(lanes) = lanes.filter(|_| !cells.is_uniform()) else {
            return b.load(self.lane_address(memory, cells, 0), ty, 1, None);
        };
        let width = lanes.width;
        let Some(used) = self.lanes_in_use(lanes).filter(|_| !cells.is_contiguous() && cells.scattered.is_none())
        else {
            if let Some(used) =
                self.lanes_in_use(lanes).filter(|_| cells.scattered.is_some() && self.nest.threads.is_none())
            {
                // A CPU's own gather is seldom faster, and often much slower.
                let offsets = self.offsets(cells, width);
                let cell = |lane: usize| b.address(memory, b.add(cells.first, b.lane(offsets, lane.min(used - 1))));
                return b.vector((0..width).map(|lane| b.load(cell(lane), ty, 1, None)).collect());
            }
            return b.load(
                self.address(memory, cells, width),
                ty,
                width,
                lanes.valid.map(|valid| b.first_lanes(valid, width)),
            );
        };
        // Lanes that are not in use repeat the last one that is.
        let source = |lane: usize| lane.min(used - 1);
        match cells.step.constant() {
            Some(step) if step.abs() <= MAX_SHUFFLED_STRIDE && used > 1 => {
                let (lowest, stride) = (if step > 0 { 0 } else { used - 1 }, step.unsigned_abs() as usize);
                let all = b.load(self.lane_address(memory, cells, lowest), ty, (used - 1) * stride + 1, None);
                b.shuffle(all, all, (0..width).map(|lane| source(lane).abs_diff(lowest) * stride))
            }
            _ => b.vector(
                (0..width).map(|lane| b.load(self.lane_address(memory, cells, source(lane)), ty, 1, None)).collect(),
            ),
        }
    }

    pub(super) fn store(&self, memory: MemoryId, cells: &Indices, value: Value, lanes: Option<Lanes>) {
        let b = self.b;
        let Some(lanes) = lanes else { return b.store(self.lane_address(memory, cells, 0), value, None) };
        let width = lanes.width;
        let value = b.broadcast(value, width);
        match self.lanes_in_use(lanes) {
            None => {
                b.store(self.address(memory, cells, width), value, lanes.valid.map(|valid| b.first_lanes(valid, width)))
            }
            // A shorter vector rather than a mask: masked stores are slow on some CPUs.
            Some(used) if cells.is_contiguous() => {
                let value = if used < width { b.shuffle(value, value, 0..used) } else { value };
                b.store(self.lane_address(memory, cells, 0), value, None);
            }
            Some(used) => {
                (0..used).for_each(|lane| b.store(self.lane_address(memory, cells, lane), b.lane(value, lane), None))
            }
        }
    }
}

impl Indices {
    fn is_uniform(&self) -> bool {
        self.step.is_zero() && self.scattered.is_none()
    }

    fn is_contiguous(&self) -> bool {
        self.step.constant() == Some(1) && self.scattered.is_none()
    }
}
