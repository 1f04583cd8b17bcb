//! The register tile: the scalar function at each of its points, and the accumulators that combine them.

use std::cmp::Reverse;

use machine::Dot;
use mdh::{Access, BinaryOp, Comparison, Function, Grouping, Operand, Outside};

use super::cursor::{Cursor, Point};
use super::together::{Prefixes, Tuple};
use super::{Generator, PIECE_BYTES};
use crate::algorithm::dot;
use crate::counting::pairwise;
use crate::fold::Fold;
use crate::kir::{Element, Value};
use crate::schedule::Loop;

impl Generator<'_> {
    /// `loops` are the register loops of the combined dimensions. Accumulators are carried through them.
    pub(super) fn register_tile(&self, loops: &[(usize, Loop)], cursor: &Cursor) {
        let mut kept = self.lanes_last((0..cursor.spans.len()).filter(|&dim| !self.combines(dim)));
        if self.fold.is_some() {
            // The values along the fastest dimension stay in registers for the whole step, so they should be few.
            kept.sort_by_key(|&dim| Reverse(cursor.pieces[dim].units));
        }
        let cells = cursor.points(&cursor.corner(), &kept);
        self.prefetch_results(cursor, &cells);
        match &self.fold {
            None => {
                self.open_staged(&[], cursor, Vec::new(), &|cursor, nothing| {
                    self.prefetch_operands(cursor, &cells);
                    if self.writes_together(cursor, &cells) {
                        let tuples: Vec<_> = cells.iter().map(|cell| self.evaluate(cursor, cell)).collect();
                        self.write_tile(&self.nest.stage, cursor, &cells, &tuples, true);
                    } else {
                        cells.iter().for_each(|cell| self.write_all(&self.evaluate(cursor, cell), cursor, cell));
                    }
                    nothing
                });
            }
            Some(fold) if fold.is_scan => self.scan(fold, loops, cursor, &cells),
            Some(fold) => self.reduce(fold, loops, cursor, &cells),
        }
    }

    /// So that vectors which are neighbours in memory follow each other.
    pub(super) fn lanes_last(&self, dims: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut dims: Vec<_> = dims.collect();
        dims.sort_by_key(|&dim| self.nest.width(dim) > 1);
        dims
    }

    pub(super) fn evaluate(&self, cursor: &Cursor, point: &Point) -> Tuple {
        self.apply(&self.nest.stage.function, cursor, point, |_| None)
    }

    /// On the nest's operands, some of which may be `given`.
    fn apply(
        &self,
        function: &Function,
        cursor: &Cursor,
        point: &Point,
        given: impl Fn(&Access) -> Option<Value>,
    ) -> Tuple {
        let argument = |(number, operand): (usize, &Operand)| {
            let can_fail = operand
                .access()
                .iter()
                .flat_map(|it| it.with_nested())
                .any(|it| matches!(it.outside, Outside::Fail(_)));
            match operand.access().and_then(&given) {
                None if function.uses(number) || can_fail => self.operand(number, cursor, point),
                given => given.unwrap_or(self.b.boolean(false)),
            }
        };
        let arguments = Vec::from_iter(self.nest.stage.operands.iter().enumerate().map(argument));
        self.widened(&self.scalars().apply(function, &arguments, cursor.live(self.b, point)), point.width())
    }

    /// `total` plus the products in the words of the first two operands, a register at a time.
    fn add_dot(&self, dot: Dot, total: Value, cursor: &Cursor, term: &Point) -> Value {
        let (b, width) = (self.b, term.width());
        let [x, y] = [0, 1].map(|operand| b.broadcast(self.operand(operand, cursor, term), width));
        let register = (self.machine.vector_bytes / 4).min(width);
        let part =
            |value, first| if register == width { value } else { b.shuffle(value, value, first..first + register) };
        let parts = (0..width).step_by(register).map(|at| b.dot(dot, part(total, at), part(x, at), part(y, at)));
        b.concatenated(parts.collect())
    }

    pub(super) fn write_all(&self, tuple: &[Value], cursor: &Cursor, point: &Point) {
        for (output, &value) in self.nest.stage.outputs.iter().zip(tuple) {
            output.iter().for_each(|access| self.write(access, value, cursor, point));
        }
    }

    pub(super) fn read_all<'a>(
        &self,
        accesses: impl Iterator<Item = &'a Access>,
        cursor: &Cursor,
        point: &Point,
    ) -> Tuple {
        accesses.map(|access| self.b.broadcast(self.read(access, cursor, point), point.width())).collect()
    }

    fn widened(&self, tuple: &[Value], width: usize) -> Tuple {
        tuple.iter().map(|&value| self.b.broadcast(value, width)).collect()
    }

    /// The identity, or else any value: it then stands for nothing, and is never combined.
    pub(super) fn empty(&self, fold: &Fold, width: usize) -> Tuple {
        let zeros = || self.nest.stage.function.result_types().into_iter().map(|ty| ty.of(0)).collect();
        fold.identity
            .clone()
            .unwrap_or_else(zeros)
            .into_iter()
            .map(|value| self.b.broadcast(self.b.number(value), width))
            .collect()
    }

    /// `left ⊕ right`. Checks count only where `live` is set.
    pub(super) fn combine(&self, fold: &Fold, left: &[Value], right: &[Value], live: Value) -> Tuple {
        let width = left.iter().chain(right).map(|&value| self.b.lanes(value)).fold(1, usize::max);
        self.widened(&self.scalars().combine(&fold.operator, left, right, live), width)
    }

    /// `left ⊕ right` where `has_left` is set, and `right` where `left` is [`Self::empty`].
    pub(super) fn extend(&self, fold: &Fold, has_left: Value, left: &[Value], right: &[Value], live: Value) -> Tuple {
        if self.b.known(has_left) == Some(0) {
            return right.to_vec();
        }
        let combined = self.combine(fold, left, right, self.b.and(has_left, live));
        if fold.identity.is_some() { combined } else { self.selected(has_left, &combined, right) }
    }

    pub(super) fn selected(&self, condition: Value, then: &[Value], otherwise: &[Value]) -> Tuple {
        then.iter().zip(otherwise).map(|(&a, &b)| self.b.select(condition, a, b)).collect()
    }

    /// Whether any combined dimension has moved on from `starts`.
    fn has_advanced(&self, fold: &Fold, cursor: &Cursor, starts: &[Value]) -> Value {
        let moved = fold.dims.iter().map(|&dim| self.b.compare(Comparison::Ne, cursor.spans[dim].start, starts[dim]));
        moved.fold(self.b.boolean(false), |any, moved| self.b.or(any, moved))
    }

    fn reduce(&self, fold: &Fold, loops: &[(usize, Loop)], cursor: &Cursor, cells: &[Point]) {
        let b = self.b;
        let totals = match self.nest.stage.grouping {
            Some(Grouping::Runs(starts)) => self.totals_of_run(starts, fold, loops, cursor, cells),
            _ if let Some(tensor) = self.nest.tensor() => self.totals_on_tensor_cores(tensor, fold, cursor, cells),
            _ => self.totals(fold, loops, cursor, cells).concat(),
        };
        let mut totals = Vec::from_iter(totals.chunks(fold.operator.components()).map(<[_]>::to_vec));
        for dim in self.spread_dims(fold).filter(|_| fold.interleaves()) {
            let live_cells = Vec::from_iter(cells.iter().map(|cell| cursor.live(b, cell)));
            totals = self.fold_threads(fold, dim, totals, &live_cells, &|_| b.boolean(true));
        }
        let store = || {
            self.add_to_results(fold, cursor, cells, &totals);
            Vec::new()
        };
        b.branch(self.is_leader(fold), store, Vec::new);
    }

    /// What each cell's terms within `loops` combine to. If the operator interleaves, only this thread's terms.
    pub(super) fn totals(&self, fold: &Fold, loops: &[(usize, Loop)], cursor: &Cursor, cells: &[Point]) -> Vec<Tuple> {
        let (b, arity, chains) = (self.b, fold.operator.components(), self.nest.accumulators);
        let starts: Vec<_> = cursor.spans.iter().map(|span| span.start).collect();
        let dims = self.lanes_last(fold.dims.iter().copied());
        let spread =
            if fold.interleaves() { dims.iter().map(|&dim| self.nest.width(dim) as usize).product() } else { 1 };
        let initial = cells.iter().flat_map(|cell| self.empty(fold, cell.width() * spread).repeat(chains)).collect();
        let live_cells: Vec<_> = cells.iter().map(|cell| cursor.live(b, cell)).collect();
        let is_leader = self.is_leader(fold);

        let is_sum = fold.operator.simple_operation(0) == Some(BinaryOp::Add);
        let dot = dot::instruction(&self.nest.stage.function, self.machine).filter(|_| is_sum);

        let accumulate = |cursor: &Cursor, carried: Vec<Value>| {
            let mut accumulators: Vec<Tuple> = carried.chunks(arity).map(<[_]>::to_vec).collect();
            let terms: Vec<_> = cells.iter().map(|cell| cursor.points(cell, &dims)).collect();
            let started = self.has_advanced(fold, cursor, &starts);
            if let Some(dim) = self.spread_dims(fold).next().filter(|_| !fold.interleaves()) {
                let totals = self.fold_threads_in_order(fold, dim, cursor, &terms);
                for ((accumulator, total), &live) in accumulators.iter_mut().zip(totals).zip(&live_cells) {
                    *accumulator = self.extend(fold, started, accumulator, &total, b.and(live, is_leader));
                }
                return accumulators.concat();
            }
            if !fold.interleaves() && dims.iter().any(|&dim| cursor.pieces[dim].width > 1) {
                for ((accumulator, terms), &live) in accumulators.iter_mut().zip(&terms).zip(&live_cells) {
                    let values = terms.iter().map(|term| self.evaluate(cursor, term)).collect();
                    *accumulator =
                        self.extend(fold, started, accumulator, &self.fold_in_order(fold, values, live), live);
                }
                return accumulators.concat();
            }
            for (step, cell) in self.order_of_terms(fold, cursor, &terms) {
                let (term, accumulator) = (&terms[cell][step], &mut accumulators[cell * chains + step % chains]);
                let dot = dot.filter(|_| term.width() >= 4 && b.lanes(accumulator[0]) == term.width());
                let (value, live) =
                    (dot.map_or_else(|| self.evaluate(cursor, term), |_| Vec::new()), cursor.live(b, term));
                *accumulator = match fold.identity {
                    Some(_) => {
                        let lanes = if spread > 1 { term.mask(b) } else { b.boolean(true) };
                        let counts = b.and(lanes, cursor.guard(b, term, |dim| self.combines(dim)));
                        let sum = match dot {
                            Some(dot) => vec![self.add_dot(dot, accumulator[0], cursor, term)],
                            None => self.combine(fold, accumulator, &value, live),
                        };
                        self.selected(counts, &sum, accumulator)
                    }
                    None => self.extend(fold, b.or(started, b.boolean(step > 0)), accumulator, &value, live),
                };
            }
            accumulators.concat()
        };
        let totals = self.open_staged(loops, cursor, initial, &|cursor, carried| {
            let terms: Vec<_> = cells.iter().map(|cell| cursor.points(cell, &dims)).collect();
            self.prefetch_operands(cursor, &terms.concat());
            let Some(contends) = self.any_contends(fold, cursor, &terms, &carried) else {
                return accumulate(cursor, carried);
            };
            let (is_first, unchanged) = (b.not(self.has_advanced(fold, cursor, &starts)), carried.clone());
            b.branch(b.or(is_first, contends), || accumulate(cursor, carried), || unchanged)
        });

        let per_cell = cells.iter().zip(totals.chunks(arity * chains));
        per_cell.map(|(cell, chains)| self.fold_in_any_order(fold, chains, cell.width())).collect()
    }

    /// If losers are skipped: whether any term is not beaten by its cell's first accumulator.
    fn any_contends(&self, fold: &Fold, cursor: &Cursor, terms: &[Vec<Point>], carried: &[Value]) -> Option<Value> {
        let (b, (component, beats)) = (self.b, fold.operator.left_wins_if().filter(|_| self.nest.skips)?);
        let mut all_beaten = b.boolean(true);
        for (terms, best) in terms.iter().zip(carried.chunks(carried.len() / terms.len())) {
            for term in terms {
                let is_beaten = b.compare(beats, best[component], self.evaluate(cursor, term)[component]);
                all_beaten = b.and(all_beaten, is_beaten);
            }
        }
        Some(b.any(b.not(all_beaten)))
    }

    /// Each step of each cell, in an order that keeps few values in registers.
    fn order_of_terms(&self, fold: &Fold, cursor: &Cursor, terms: &[Vec<Point>]) -> Vec<(usize, usize)> {
        let mut order: Vec<_> =
            (0..terms[0].len()).flat_map(|step| (0..terms.len()).map(move |cell| (step, cell))).collect();
        if self.nest.threads.is_some() || !fold.interleaves() {
            return order;
        }
        if fold.has_float_extreme() {
            // Two terms share their test for NaN.
            order.sort_by_key(|&(step, cell)| (step / (2 * self.nest.accumulators), cell));
        }
        let in_place =
            self.nest.stage.operands.iter().enumerate().filter(|(operand, _)| !cursor.packs.contains_key(operand));
        for access in in_place.filter_map(|(_, operand)| operand.access()) {
            let Some((address, lanes)) = self.address_in(access, cursor).zip(self.nest.lanes) else { continue };
            let unrolled = || (0..cursor.spans.len()).filter(|&dim| dim != lanes.dim && cursor.pieces[dim].units > 1);
            let slides = |&dim: &usize| {
                let shares_step = |other: usize| !self.combines(other) && address.steps[other] == address.steps[dim];
                self.combines(dim) && address.depends_on(dim) && unrolled().any(shares_step)
            };
            // Overlapping windows: each vector goes to all the cells that need it as soon as it is loaded.
            if let Some(window) = unrolled().find(slides).filter(|_| address.depends_on(lanes.dim)) {
                order.sort_by_cached_key(|&(step, cell)| {
                    let term = &terms[cell][step];
                    let others = fold.dims.iter().filter(|&&dim| dim != window).map(|&dim| term.offsets[dim]);
                    (others.collect::<Vec<_>>(), self.constant_offset(access, cursor, term))
                });
            }
        }
        order
    }

    fn add_to_results(&self, fold: &Fold, cursor: &Cursor, cells: &[Point], totals: &[Tuple]) {
        let (b, arity) = (self.b, fold.operator.components());
        // The first visit writes, so that no output is ever cleared.
        let added = || {
            let add = |(cell, total): (&Point, &Tuple)| {
                self.combine(fold, &self.read_all(self.nest.stage.writes(), cursor, cell), total, cursor.live(b, cell))
            };
            cells.iter().zip(totals).flat_map(add).collect()
        };
        let results = b.branch(self.has_advanced(fold, cursor, &self.origin), added, || totals.concat());
        let is_only_visit =
            fold.dims.iter().all(|&dim| self.loops_from(0).iter().filter(|(_, over)| over.dim == dim).count() == 1);
        let (stage, results) = (&self.nest.stage, Vec::from_iter(results.chunks(arity).map(<[_]>::to_vec)));
        let Some(epilogue) = &self.nest.epilogue else {
            return self.write_tile(stage, cursor, cells, &results, is_only_visit);
        };
        let has_ended = |&dim: &usize| {
            let span = &cursor.spans[dim];
            b.compare(Comparison::Eq, b.add(span.start, span.length), b.size(&stage.extents[dim]))
        };
        let is_last =
            fold.dims.iter().filter(|_| !is_only_visit).map(has_ended).fold(b.boolean(true), |all, it| b.and(all, it));
        let finish = |(cell, totals): (&Point, &Tuple)| {
            let total = |read: &Access| Some(totals[stage.writes().position(|write| write.buffer == read.buffer)?]);
            self.apply(&epilogue.function, cursor, cell, total)
        };
        let write = |stage, tuples: &[Tuple]| {
            self.write_tile(stage, cursor, cells, tuples, is_only_visit);
            Vec::new()
        };
        b.branch(
            is_last,
            || write(epilogue, &Vec::from_iter(cells.iter().zip(&results).map(finish))),
            || write(stage, &results),
        );
    }

    /// Combines a cell's accumulators, then their lanes until `width` are left.
    fn fold_in_any_order(&self, fold: &Fold, accumulators: &[Value], width: usize) -> Tuple {
        let (b, all) = (self.b, self.b.boolean(true));
        let tuples: Vec<Tuple> = accumulators.chunks(fold.operator.components()).map(<[_]>::to_vec).collect();
        let mut total = pairwise(tuples, |left, right| self.combine(fold, left, right, all));
        while let lanes = b.lanes(total[0])
            && lanes > width
        {
            let half = |from: usize| total.iter().map(|&v| b.shuffle(v, v, from..from + lanes / 2)).collect::<Tuple>();
            total = self.combine(fold, &half(0), &half(lanes / 2), all);
        }
        total
    }

    /// Combines the lanes of consecutive vectors into one scalar, only ever joining neighbours.
    fn fold_in_order(&self, fold: &Fold, vectors: Vec<Tuple>, live: Value) -> Tuple {
        let b = self.b;
        let neighbours = |first: &Tuple, second: &Tuple, count: usize| {
            let alternate = |from: usize| {
                first.iter().zip(second).map(|(&x, &y)| b.shuffle(x, y, (from..count).step_by(2))).collect::<Tuple>()
            };
            self.combine(fold, &alternate(0), &alternate(1), live)
        };
        let mut total = pairwise(vectors, |first, second| neighbours(first, second, 2 * b.lanes(first[0])));
        while b.lanes(total[0]) > 1 {
            total = neighbours(&total, &total, b.lanes(total[0]));
        }
        total
    }

    /// Each tile is scanned on its own and then put after what precedes it, which keeps f32 sums accurate.
    fn scan(&self, fold: &Fold, loops: &[(usize, Loop)], cursor: &Cursor, cells: &[Point]) {
        let (b, arity, dim) = (self.b, fold.operator.components(), fold.dims[0]);
        let starts: Vec<_> = cursor.spans.iter().map(|span| span.start).collect();
        let empty = || cells.iter().flat_map(|cell| self.empty(fold, cell.width())).collect::<Vec<_>>();
        let resumes = self.has_advanced(fold, cursor, &self.origin);
        let is_seeded = self.part.map_or(b.boolean(false), |part| b.compare(Comparison::Ne, part, b.index(0)));
        let is_shared = self.nest.threads_along(dim) > 1;
        if is_shared && b.known(resumes) != Some(0) {
            // Another thread wrote the last result.
            b.barrier();
        }
        let last_written = || {
            let previous = |cell: &Point| self.read_all(self.nest.stage.writes(), cursor, &cell.at(dim, -1));
            cells.iter().flat_map(previous).collect()
        };
        let seeds = || cells.iter().flat_map(|cell| self.read_all(self.nest.seeds.iter(), cursor, cell)).collect();
        let before = b.branch(resumes, last_written, || b.branch(is_seeded, seeds, empty));
        let has_before = b.or(resumes, is_seeded);

        self.open_staged(loops, cursor, empty(), &|cursor, carried| {
            if is_shared {
                let running = Prefixes { exist: self.has_advanced(fold, cursor, &starts), values: &carried };
                return self.scan_threads(
                    fold,
                    cursor,
                    cells,
                    Prefixes { exist: has_before, values: &before },
                    running,
                );
            }
            let advance = |((cell, running), before): ((&Point, &[Value]), &[Value])| {
                let (mut running, mut started) = (running.to_vec(), self.has_advanced(fold, cursor, &starts));
                let (terms, mut results) = (cursor.points(cell, &[dim]), Vec::new());
                self.prefetch_operands(cursor, &terms);
                for term in &terms {
                    let (value, live) = (self.evaluate(cursor, term), cursor.live(b, term));
                    let (prefixes, last) = self.scan_lanes(fold, value, cursor.pieces[dim].width, live);
                    let in_tile = self.extend(fold, started, &running, &prefixes, live);
                    results.push(self.extend(fold, has_before, before, &in_tile, live));
                    running = self.extend(fold, started, &running, &last, live);
                    started = b.boolean(true);
                }
                self.write_steps(cursor, &terms, &results);
                running
            };
            cells.iter().zip(carried.chunks(arity)).zip(before.chunks(arity)).flat_map(advance).collect()
        });
    }

    /// The prefixes of `width` consecutive elements in the lanes of a vector, and the last of them.
    pub(super) fn scan_lanes(&self, fold: &Fold, mut prefixes: Tuple, width: usize, live: Value) -> (Tuple, Tuple) {
        let b = self.b;
        if width == 1 {
            return (prefixes.clone(), prefixes);
        }
        // Shifts within pieces of 16 bytes are cheap. Beyond those, a block takes the total of the one before it.
        let piece =
            self.nest.stage.function.result_types().iter().map(|ty| PIECE_BYTES / ty.bytes()).min().unwrap_or(1);
        for distance in (0..width.ilog2()).map(|level| 1 << level) {
            let left = |lane: usize| match distance < piece {
                true => (lane % piece >= distance).then(|| lane - distance),
                false => (lane & distance != 0).then(|| lane / distance * distance - 1),
            };
            let picks = || (0..width).map(|lane| left(lane).unwrap_or(width));
            let shifted: Tuple =
                prefixes.iter().zip(self.empty(fold, width)).map(|(&v, empty)| b.shuffle(v, empty, picks())).collect();
            let has_left = b.per_lane(Element::Bool, width, |lane| left(lane).is_some().into());
            prefixes = self.extend(fold, has_left, &shifted, &prefixes, live);
        }
        let last = prefixes.iter().map(|&value| b.lane(value, width - 1)).collect();
        (prefixes, last)
    }
}
