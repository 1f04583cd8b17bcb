//! Reads that may leave their buffer.

use mdh::{Access, Comparison, Outside, Position, ScalarType, Size};

use super::Generator;
use super::cursor::{Cursor, Point};
use crate::kir::{Arithmetic, Element, Value};

impl Generator<'_> {
    /// As [`Outside::moved`].
    pub(super) fn moved_inside(&self, outside: Outside, position: Value, size: &Size) -> Value {
        let (b, last) = (self.b, self.b.size(&(size.clone() - 1)));
        let modulo = |period: Value| {
            let [position, signed] =
                [position, period].map(|index| b.convert(index, Element::Number(ScalarType::Si64)));
            let rest = b.convert(b.rem(position, signed), Element::Index);
            b.select(b.compare(Comparison::Lt, rest, b.index(0)), b.add(rest, period), rest)
        };
        match outside {
            Outside::Wrap => modulo(b.size(size)),
            Outside::Mirror => {
                let period = b.binary(Arithmetic::Max, b.add(last, last), b.index(1));
                b.binary(Arithmetic::Min, modulo(period), b.sub(period, modulo(period)))
            }
            _ => b.clamp(position, b.index(0), last),
        }
    }

    /// On a CPU, a constant or clamped border without a branch, and without a load for each lane. `None` where that cannot be.
    pub(super) fn read_with_border(&self, access: &Access, cursor: &Cursor, point: &Point) -> Option<Value> {
        let (b, buffer) = (self.b, &self.schedule.buffers[access.buffer]);
        let has_cells = buffer.shape.iter().all(|size| size.constant() > Some(0));
        let is_suited = matches!(access.outside, Outside::Fill(_) | Outside::Nearest) && self.nest.threads.is_none();
        let positions = access.affine_positions().filter(|_| is_suited && has_cells)?;
        let is_doubtful =
            |&axis: &usize| !positions[axis].is_surely_below(&self.nest.stage.extents, &buffer.shape[axis]);
        let along_lanes = |&axis: &usize| point.lanes.is_some_and(|lanes| positions[axis].depends_on(lanes.dim));
        let (varying, uniform): (Vec<_>, Vec<_>) = (0..positions.len()).filter(is_doubtful).partition(along_lanes);
        let first = |axis: usize| self.indices_from(b.index(0), positions[axis], cursor, point).first;
        let nearest = Access { outside: Outside::Nearest, ..access.clone() };
        let mut value = match (&varying[..], point.lanes) {
            ([], _) => {
                let (memory, cells, _) = self.locate(&nearest, cursor, point);
                self.load(memory, buffer.ty, &cells, point.lanes)
            }
            (&[axis], Some(lanes)) => {
                let is_unit = |step: &Size| *step == 1.into();
                let moving = access.positions.iter().filter(|it| Position::depends_on(it, lanes.dim)).count();
                (moving == 1 && is_unit(&positions[axis].steps[lanes.dim])).then_some(())?;
                is_unit(&self.address_in(access, cursor)?.steps[lanes.dim]).then_some(())?;
                let (start, size, used) =
                    (first(axis), b.size(&buffer.shape[axis]), lanes.valid.unwrap_or(b.index(lanes.width as i64)));
                let (memory, cells, _) = self.locate(&nearest, cursor, &Point { lanes: None, ..point.clone() });
                let clamped = |position| self.moved_inside(Outside::Nearest, position, &buffer.shape[axis]);
                let at = |position| b.address(memory, b.add(cells.first, b.sub(position, clamped(start))));
                let lanes_before =
                    |position| b.first_lanes(b.clamp(b.sub(position, start), b.index(0), used), lanes.width);
                let (before, up_to_end) = (lanes_before(b.index(0)), lanes_before(size));
                let inside = b.load(at(start), buffer.ty, lanes.width, Some(b.and(up_to_end, b.not(before))));
                let [low, high] = [start, b.add(start, b.sub(used, b.index(1)))].map(|end| match access.outside {
                    Outside::Fill(value) => b.number(value),
                    _ => b.load(at(clamped(end)), buffer.ty, 1, None),
                });
                b.select(before, low, b.select(up_to_end, inside, high))
            }
            _ => return None,
        };
        if let Outside::Fill(fill) = access.outside {
            for axis in uniform {
                let is_inside = b.compare(
                    Comparison::Eq,
                    self.moved_inside(Outside::Nearest, first(axis), &buffer.shape[axis]),
                    first(axis),
                );
                value = b.select(is_inside, value, b.number(fill));
            }
        }
        Some(value)
    }
}
