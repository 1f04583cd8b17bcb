//! Loops and their edges. A whole register tile runs free of tests; what is left over gets its own code.

use std::collections::BTreeSet;

use mdh::{Access, Combine, Comparison};

use super::cursor::{Cursor, Piece, Span, only};
use super::{Generator, LINE_BYTES};
use crate::counting::div_ceil;
use crate::fold::Fold;
use crate::kir::{Arithmetic, Value};
use crate::schedule::{Loop, Step, narrowed};

/// Generates what is inside a loop, and maps the values carried into it to those carried out.
pub(super) type Body<'a> = &'a dyn Fn(&Cursor, Vec<Value>) -> Vec<Value>;

impl Generator<'_> {
    /// Generates the nest from its step `first` inwards.
    pub(super) fn steps(&self, first: usize, cursor: &Cursor) {
        match self.nest.steps.get(first) {
            Some(Step::Loop(over)) if !(over.is_register && self.combines(over.dim)) => {
                self.open(&[(first, *over)], cursor, Vec::new(), &|cursor, nothing| {
                    self.steps(first + 1, cursor);
                    nothing
                });
            }
            Some(Step::Pack { operand, layout }) => self.steps(first + 1, &self.pack(first, *operand, layout, cursor)),
            Some(Step::Produce { nest, windows }) => {
                self.steps(first + 1, &self.produce(nest, windows, cursor, self.slide_at(first, cursor)))
            }
            _ => {
                self.inside_or_at_border(cursor, &|generator| generator.register_tile(&self.loops_from(first), cursor))
            }
        }
    }

    pub(super) fn combines(&self, dim: usize) -> bool {
        self.nest.stage.combine[dim] != Combine::Concat
    }

    /// With their places among the steps.
    pub(super) fn loops_from(&self, first: usize) -> Vec<(usize, Loop)> {
        self.nest
            .steps
            .iter()
            .enumerate()
            .skip(first)
            .filter_map(|(place, step)| Some((place, step.as_loop()?)))
            .collect()
    }

    /// Generates `loops`, one inside the other, around `body`.
    pub(super) fn open(&self, loops: &[(usize, Loop)], cursor: &Cursor, carried: Vec<Value>, body: Body) -> Vec<Value> {
        let Some((&(place, over), inner)) = loops.split_first() else { return body(cursor, carried) };
        let inside: Body = &|cursor, carried| self.open(inner, cursor, carried, body);
        if over.is_register && self.is_masked(over.dim) {
            return self.block_loop(over, cursor, carried, inside);
        }
        if over.is_register && self.nest.peels && self.nest.width(over.dim) > 1 {
            return self.peeled_loop(place, over, cursor, carried, inside);
        }
        if over.is_register {
            return self.register_loop(place, over, &self.with_dictionaries(over.dim, cursor), carried, inside);
        }
        let (b, span) = (self.b, &cursor.spans[over.dim]);
        b.repeat(b.div_ceil(span.length, b.index(over.size)), carried, |counter, carried| {
            let mut cursor = cursor.clone();
            cursor.spans[over.dim] = span.tile(b, counter, &over.size.into());
            cursor.counters.insert(place, counter);
            inside(&cursor, carried)
        })
    }

    /// The points before the first result's next cache line, then the rest.
    fn peeled_loop(&self, place: usize, over: Loop, cursor: &Cursor, carried: Vec<Value>, body: Body) -> Vec<Value> {
        let is_along_lanes =
            |access: &&Access| self.address_in(access, cursor).is_some_and(|at| at.steps[over.dim] == 1.into());
        let Some(access) = self.nest.results().find(is_along_lanes) else {
            return self.register_loop(place, over, cursor, carried, body);
        };
        let (b, span, bytes) =
            (self.b, &cursor.spans[over.dim], self.schedule.buffers[access.buffer].ty.bytes() as i64);
        let line = b.index(LINE_BYTES);
        let missing = b.rem(b.sub(line, b.rem(self.byte_address(access, cursor), line)), line);
        let head = b.binary(Arithmetic::Min, b.div(missing, b.index(bytes)), span.length);
        let part = |start, length, bound| {
            let mut cursor = cursor.clone();
            cursor.spans[over.dim] = Span { start, length, lengths: None, bound };
            cursor
        };
        let first = part(span.start, head, narrowed(&span.bound, LINE_BYTES / bytes - 1));
        let rest = part(b.add(span.start, head), b.sub(span.length, head), span.bound.clone());
        self.register_loop(place, over, &rest, self.register_loop(place, over, &first, carried, body), body)
    }

    fn register_loop(
        &self,
        place: usize,
        over: Loop,
        cursor: &Cursor,
        mut carried: Vec<Value>,
        body: Body,
    ) -> Vec<Value> {
        let (b, span, width) = (self.b, &cursor.spans[over.dim], self.nest.width(over.dim));
        let (size, zero) = (b.index(over.size), b.index(0));
        // Runs the body on `length` points, from `within` points into the register tile `counter`.
        let visit = |counter: Value, within: Value, length: Value, width: i64, carried: Vec<Value>| {
            let known = b.known(length);
            let last_lanes =
                known.map_or(Some(length), |length| (length % width != 0).then(|| b.index(length % width)));
            let units = known.map_or(1, |length| div_ceil(length, width) as usize);
            let mut cursor = cursor.clone();
            cursor.pieces[over.dim] = Piece { last_lanes, within, ..Piece::new(b, units, width as usize) };
            cursor.spans[over.dim] = Span {
                start: b.add(span.start, b.add(b.mul(counter, size), within)),
                length,
                lengths: known.map(|length| [length].into()),
                bound: narrowed(&span.bound, known.unwrap_or(width)),
            };
            cursor.counters.insert(place, counter);
            body(&cursor, carried)
        };

        let has_whole_tiles = span.bound.constant().is_none_or(|bound| bound >= over.size);
        let whole = if has_whole_tiles { b.div(span.length, size) } else { zero };
        carried = b.repeat(whole, carried, |counter, carried| visit(counter, zero, size, width, carried));

        let rests: Option<BTreeSet<_>> = span
            .lengths
            .as_ref()
            .map(|lengths| lengths.iter().map(|length| length % over.size).filter(|&rest| rest > 0).collect());
        if rests.as_ref().is_some_and(BTreeSet::is_empty) {
            return carried;
        }
        let rest = b.rem(span.length, size);
        // Only an identity can stand in for the missing lanes of a combined dimension.
        let can_mask = !self.combines(over.dim) || self.fold.as_ref().is_some_and(Fold::interleaves);
        if let Some(length) = only(rests.as_ref()).filter(|length| can_mask || length % width == 0) {
            let unchanged = carried.clone();
            let edge = || visit(whole, zero, b.index(length), width, carried);
            return b.branch(b.compare(Comparison::Ne, rest, zero), edge, || unchanged);
        }
        if self.nest.exact_edges == Some(over.dim) {
            return (1..over.size).fold(carried, |carried, length| {
                let unchanged = carried.clone();
                let edge = || visit(whole, zero, b.index(length), width, carried);
                b.branch(b.compare(Comparison::Eq, rest, b.index(length)), edge, || unchanged)
            });
        }
        let lanes = b.index(width);
        let has_vectors = over.size > width && span.bound.constant().is_none_or(|bound| bound >= width);
        let vectors = if has_vectors { b.div(rest, lanes) } else { zero };
        carried = b.repeat(vectors, carried, |unit, carried| visit(whole, b.mul(unit, lanes), lanes, width, carried));
        if can_mask && width > 1 {
            let (left, unchanged) = (b.rem(rest, lanes), carried.clone());
            let edge = || visit(whole, b.mul(vectors, lanes), left, width, carried);
            return b.branch(b.compare(Comparison::Ne, left, zero), edge, || unchanged);
        }
        b.repeat(b.rem(rest, lanes), carried, |point, carried| {
            visit(whole, b.add(b.mul(vectors, lanes), point), b.index(1), 1, carried)
        })
    }
}
