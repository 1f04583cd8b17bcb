//! Register tiles side by side, one for each thread of a block. All threads take the same path through
//! the code, so that they can meet at barriers; what lies past an edge is masked instead of skipped.

use super::Generator;
use super::cursor::{Cursor, Overhang, Piece, Span};
use super::loops::Body;
use crate::fold::Fold;
use crate::kir::Value;
use crate::schedule::Loop;

impl Generator<'_> {
    /// A combined dimension that each thread walks alone keeps the edge code of a CPU, which needs no selects.
    pub(super) fn is_masked(&self, dim: usize) -> bool {
        self.nest.threads.is_some() && (!self.combines(dim) || self.nest.threads_along(dim) > 1)
    }

    /// The difference between the numbers of threads that are neighbours along `dim`.
    pub(super) fn thread_stride(&self, dim: usize) -> i64 {
        let faster = self.nest.threads.iter().flatten().rev().take_while(|threads| threads.dim != dim);
        faster.map(|threads| threads.size).product()
    }

    /// The thread's place among those along `dim`.
    pub(super) fn rank(&self, dim: usize) -> Value {
        if let Some(rank) = self.rank_in_fragment(dim) {
            return rank;
        }
        let (b, stride, count) = (self.b, self.thread_stride(dim), self.nest.threads_along(dim));
        let rank = b.div(b.thread(), b.index(stride));
        if count > 1 && stride * count == self.nest.block_size() { rank } else { b.rem(rank, b.index(count)) }
    }

    pub(super) fn block_loop(&self, over: Loop, cursor: &Cursor, carried: Vec<Value>, body: Body) -> Vec<Value> {
        let (b, span) = (self.b, &cursor.spans[over.dim]);
        let (threads, width) = (self.nest.threads_along(over.dim), self.nest.width(over.dim));
        let units = over.size / (threads * width);
        // Neighbouring threads take neighbouring vectors, which coalesces, unless the operator needs runs.
        let takes_runs = self.combines(over.dim) && !self.fold.as_ref().is_some_and(Fold::interleaves);
        let (spacing, pitch) = if takes_runs { (units * width, width) } else { (width, threads * width) };
        let shift = b.mul(self.rank(over.dim), b.index(spacing));
        let is_one_tile = span.bound.constant().is_some_and(|bound| bound <= over.size);
        let trips = if is_one_tile { b.index(1) } else { b.div_ceil(span.length, b.index(over.size)) };
        b.repeat(trips, carried, |counter, carried| {
            let mut cursor = cursor.clone();
            let tile = span.tile(b, counter, &over.size.into());
            let overhang = self.overhang(&tile, over.size, shift, (threads - 1) * spacing, width);
            cursor.pieces[over.dim] =
                Piece { pitch: pitch as usize, shift, overhang, ..Piece::new(b, units as usize, width as usize) };
            cursor.spans[over.dim] = tile;
            body(&cursor, carried)
        })
    }

    /// For threads that together cover `size` points of `span`, each from its own `shift`, which is at most `farthest`.
    pub(super) fn overhang(&self, span: &Span, size: i64, shift: Value, farthest: i64, width: i64) -> Option<Overhang> {
        let shortest = span.lengths.as_ref().and_then(|lengths| lengths.first().copied()).unwrap_or(1);
        let ends_between_vectors =
            span.lengths.as_ref().is_some_and(|all| all.iter().all(|length| length % width == 0));
        (shortest < size).then(|| Overhang {
            remaining: self.b.sub(span.length, shift),
            safe: shortest - farthest,
            cuts_vectors: width > 1 && !ends_between_vectors,
        })
    }
}
