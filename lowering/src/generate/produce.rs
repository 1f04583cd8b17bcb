//! A producer inside the tiles of its host.

use std::collections::BTreeSet;

use mdh::{Buffer, Role, Size};

use super::Generator;
use super::cursor::{Cursor, Span, View};
use super::sliding::Slide;
use crate::fold::Fold;
use crate::pipeline::{Window, axes, has_axis};
use crate::schedule::{Nest, Step};

impl Generator<'_> {
    /// Computes the part of a producer that the current tile reads, into private or shared memory.
    pub(super) fn produce(
        &self,
        nest: &Nest,
        windows: &[Option<Window>],
        cursor: &Cursor,
        slide: Option<Slide>,
    ) -> Cursor {
        let b = self.b;
        let needed = |(window, extent): (&Option<Window>, &Size)| match window {
            Some(window) => self.span_of(window, extent, cursor),
            None => Span::whole(b, extent),
        };
        let spans: Vec<_> = windows.iter().zip(&nest.stage.extents).map(needed).collect();
        let (slide, mut missing) = (slide.and_then(|slide| slide.through(windows)), spans.clone());
        let overlaps = |slide: &Slide| {
            windows[slide.dim].as_ref().is_some_and(Window::has_halo) && has_axis(&nest.stage, slide.dim)
        };
        let overlap = slide.filter(overlaps).map(|slide| self.overlap(slide, &mut missing[slide.dim]));
        let origin = missing.iter().map(|span| span.start).collect();
        let producer = Generator { nest, fold: Fold::of(&nest.stage), origin, part: None, shares: Vec::new(), ..*self };
        // Its own producers come first, so that it can take the memory that theirs leave.
        let (mut inner, mut first) = (Cursor::new(b, missing, cursor.views.clone()), 0);
        while let Some(Step::Produce { nest, windows }) = nest.steps.get(first) {
            (inner, first) = (producer.produce(nest, windows, &inner, slide), first + 1);
        }
        let mut after = cursor.clone();
        for write in nest.results().chain(nest.stage.writes()) {
            if inner.views.contains_key(&write.buffer) {
                continue;
            }
            let dims =
                [nest.epilogue.as_ref(), Some(&nest.stage)].into_iter().flatten().find_map(|it| axes(it, write.buffer));
            let dims = dims.expect("a producer in a tile writes whole dimensions");
            let whole = dims.iter().zip(&self.schedule.buffers[write.buffer].shape);
            let shape = whole.map(|(dim, size)| dim.map_or(size, |dim| &spans[dim].bound).clone());
            let (ty, mut shape) = (self.schedule.buffers[write.buffer].ty, Vec::from_iter(shape));
            // Long rows start on cache lines.
            let line = super::LINE_BYTES / ty.bytes() as i64;
            if let [_, .., row] = &mut shape[..]
                && nest.threads.is_none()
                && row.constant() > Some(2 * line)
            {
                *row = row.div_ceil(&line.into()) * line;
            }
            let tile = Buffer::dense("", ty, shape, Role::Temporary);
            let strides = dims.iter().zip(&tile.strides);
            let corner = strides.filter_map(|(dim, stride)| Some(b.mul(spans[(*dim)?].start, b.size(stride))));
            let offset = b.sub(b.index(0), b.sum(corner));
            let memory = match overlap {
                Some(overlap) => {
                    let memory = self.storage.borrow_mut().lasting(ty, tile.span());
                    let axis = dims.iter().position(|&dim| dim == Some(overlap.dim));
                    self.keep(overlap, memory, &tile, axis.expect("results along it have an axis"));
                    memory
                }
                None if nest.threads.is_some() => {
                    self.storage.borrow_mut().shared_tile(self.launch, write.buffer, &tile)
                }
                None => self.storage.borrow_mut().private(ty, tile.span()),
            };
            let view = View { memory, offset, strides: tile.strides };
            inner.views.insert(write.buffer, view.clone());
            after.views.insert(write.buffer, view);
        }
        // Before it, others may still be reading the last tile.
        let meet = || nest.threads.iter().for_each(|_| b.barrier());
        meet();
        producer.steps(first, &inner);
        meet();
        let used_up = inner.views.iter().filter(|(buffer, _)| !after.views.contains_key(buffer));
        BTreeSet::from_iter(used_up.map(|(_, view)| view.memory))
            .into_iter()
            .for_each(|it| self.storage.borrow_mut().vacate(it));
        after
    }

    fn span_of(&self, window: &Window, extent: &Size, cursor: &Cursor) -> Span {
        let b = self.b;
        let (mut start, mut length) = (b.size(&window.position.offset), b.index(1 + window.spread));
        let mut lengths = Some(BTreeSet::from([1 + window.spread]));
        for (dim, step) in window.steps() {
            let span = &cursor.spans[dim];
            let reach = b.sub(span.length, b.index(1));
            start = b.add(start, b.mul(if step > 0 { span.start } else { b.add(span.start, reach) }, b.index(step)));
            length = b.add(length, b.mul(reach, b.index(step.abs())));
            lengths = lengths.zip(span.lengths.as_ref()).map(|(sums, own)| {
                sums.iter().flat_map(|sum| own.iter().map(move |length| sum + (length - 1) * step.abs())).collect()
            });
        }
        let bound = window.length(&Vec::from_iter(cursor.spans.iter().map(|span| span.bound.clone())));
        let stays_inside = window.position.is_surely_below(&self.nest.stage.extents, &(extent.clone() - window.spread));
        if !window.is_clipped || stays_inside {
            return Span { start, length, lengths, bound };
        }
        let (one, last) = (b.index(1), b.size(&(extent.clone() - 1)));
        let [start, end] = [start, b.sub(b.add(start, length), one)].map(|end| b.clamp(end, b.index(0), last));
        Span { start, length: b.add(b.sub(end, start), one), lengths: None, bound }
    }
}
