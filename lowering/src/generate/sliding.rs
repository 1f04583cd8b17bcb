//! Sliding windows: a producer keeps the rows that its host's next tile needs again, and computes only the others.

use mdh::{Buffer, Comparison, ScalarType};

use super::cursor::{Cursor, Span};
use super::{Generator, LINE_BYTES};
use crate::kir::{Element, MemoryId, Value};
use crate::pipeline::Window;
use crate::schedule::Step;

/// From one visit to the next, a tile moves forwards along `dim` and nothing else changes.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub dim: usize,
    is_first: Value,
}

/// The rows at the start of a producer's tile that the previous tile has, and where it has them.
#[derive(Clone, Copy)]
pub(super) struct Overlap {
    pub dim: usize,
    rows: Value,
    from: Value,
}

impl Slide {
    /// As it moves a producer with these windows.
    pub fn through(self, windows: &[Option<Window>]) -> Option<Self> {
        let step = |dim: usize| Some((dim, windows[dim].as_ref()?.steps().find(|&(moved, _)| moved == self.dim)?.1));
        match Vec::from_iter((0..windows.len()).filter_map(step))[..] {
            [(dim, 1..)] => Some(Self { dim, ..self }),
            _ => None,
        }
    }
}

impl Generator<'_> {
    /// That of the loop which is directly around this step.
    pub(super) fn slide_at(&self, step: usize, cursor: &Cursor) -> Option<Slide> {
        let place = self.nest.steps[..step].iter().rposition(|step| matches!(step, Step::Loop(_)))?;
        let over = self.nest.steps[place].as_loop().filter(|over| self.nest.slides && !over.is_register)?;
        Some(Slide {
            dim: over.dim,
            is_first: self.b.compare(Comparison::Eq, cursor.counters[&place], self.b.index(0)),
        })
    }

    /// Takes what the previous tile has off `span`. That leaves a row at least.
    pub(super) fn overlap(&self, slide: Slide, span: &mut Span) -> Overlap {
        let (b, previous) = (self.b, self.storage.borrow_mut().lasting(ScalarType::Si64, 2.into()));
        let [start, end] = [(0, span.start), (1, b.add(span.start, span.length))].map(|(cell, now)| {
            let cell = || b.address(previous, b.index(cell));
            let before = b.convert(b.load(cell(), ScalarType::Si64, 1, None), Element::Index);
            b.store(cell(), b.convert(now, Element::Number(ScalarType::Si64)), None);
            b.select(slide.is_first, span.start, before)
        });
        let rows = b.clamp(b.sub(end, span.start), b.index(0), b.sub(span.length, b.index(1)));
        let overlap = Overlap { dim: slide.dim, rows, from: b.sub(span.start, start) };
        *span =
            Span { start: b.add(span.start, rows), length: b.sub(span.length, rows), lengths: None, ..span.clone() };
        overlap
    }

    /// Moves those rows to the start of `axis`.
    pub(super) fn keep(&self, overlap: Overlap, memory: MemoryId, tile: &Buffer, axis: usize) {
        let (b, row) = (self.b, &tile.strides[axis]);
        let width =
            row.constant().map_or(1, |cells| 1 << cells.trailing_zeros()).min(LINE_BYTES / tile.ty.bytes() as i64);
        let (from, vectors) =
            (b.mul(overlap.from, b.size(row)), b.div(b.mul(overlap.rows, b.size(row)), b.index(width)));
        b.repeat(b.size(&tile.shape[..axis].iter().product()), Vec::new(), |slice, nothing| {
            let start = b.mul(slice, b.size(&(tile.shape[axis].clone() * row)));
            b.repeat(vectors, nothing, |vector, nothing| {
                let to = b.add(start, b.mul(vector, b.index(width)));
                let cells = b.load(b.address(memory, b.add(to, from)), tile.ty, width as usize, None);
                b.store(b.address(memory, to), cells, None);
                nothing
            })
        });
    }
}
