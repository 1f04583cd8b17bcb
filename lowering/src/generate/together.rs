//! Reductions and scans across the threads of a block. Their trees have a fixed shape and only ever join
//! neighbours, so they give the same bits on every run and suit operators that keep order.

use mdh::Comparison::{Eq, Ge, Gt, Lt};

use super::Generator;
use super::cursor::{Cursor, Point};
use crate::fold::Fold;
use crate::kir::Value;

/// What precedes some point of a scan: one tuple for each cell, if anything does.
#[derive(Clone, Copy)]
pub(super) struct Prefixes<'a> {
    pub exist: Value,
    pub values: &'a [Value],
}

fn distances(threads: i64) -> impl Iterator<Item = i64> {
    (0..).map(|level| 1 << level).take_while(move |&distance| distance < threads)
}

impl Generator<'_> {
    /// The combined dimensions that several threads share.
    pub(super) fn spread_dims(&self, fold: &Fold) -> impl Iterator<Item = usize> {
        self.nest.threads.iter().flatten().rev().map(|threads| threads.dim).filter(|dim| fold.dims.contains(dim))
    }

    /// Whether this thread is the one that ends up with a reduction's results.
    pub(super) fn is_leader(&self, fold: &Fold) -> Value {
        let b = self.b;
        self.spread_dims(fold).fold(b.boolean(true), |all, dim| b.and(all, b.compare(Eq, self.rank(dim), b.index(0))))
    }

    fn exchange_all(&self, tuples: &[Tuple], dim: usize, distance: Value, group: i64) -> Vec<Tuple> {
        self.exchange(&tuples.concat(), dim, distance, group).chunks(tuples[0].len()).map(<[_]>::to_vec).collect()
    }

    /// Combines each cell's totals into the first thread along `dim`. `has_total` says if the thread
    /// that lies some distance ahead has any.
    pub(super) fn fold_threads(
        &self,
        fold: &Fold,
        dim: usize,
        mut totals: Vec<Tuple>,
        live_cells: &[Value],
        has_total: &dyn Fn(i64) -> Value,
    ) -> Vec<Tuple> {
        let (b, rank, threads) = (self.b, self.rank(dim), self.nest.threads_along(dim));
        for distance in distances(threads) {
            let is_left = b.compare(Eq, b.rem(rank, b.index(2 * distance)), b.index(0));
            let has_partner = b.and(is_left, b.compare(Lt, rank, b.index(threads - distance)));
            let joins = b.and(has_partner, has_total(distance));
            let right =
                self.exchange_all(&totals, dim, b.select(has_partner, b.index(distance), b.index(0)), 2 * distance);
            for ((total, right), &live) in totals.iter_mut().zip(right).zip(live_cells) {
                *total = self.selected(joins, &self.combine(fold, total, &right, b.and(joins, live)), total);
            }
        }
        totals
    }

    /// One step of a reduction in which each thread takes a run of points. `terms` has those of each cell.
    pub(super) fn fold_threads_in_order(
        &self,
        fold: &Fold,
        dim: usize,
        cursor: &Cursor,
        terms: &[Vec<Point>],
    ) -> Vec<Tuple> {
        let b = self.b;
        let own_total = |terms: &Vec<Point>| {
            let mut elements = terms.iter().flat_map(|term| self.elements(cursor, term));
            let (first, _) = elements.next().expect("a register tile has points");
            elements.fold(first, |total, (value, live)| {
                self.selected(live, &self.combine(fold, &total, &value, live), &total)
            })
        };
        let kept = |terms: &Vec<Point>| cursor.guard(b, &terms[0], |dim| !self.combines(dim));
        let piece = cursor.pieces[dim];
        let has_total = |distance: i64| match piece.overhang {
            Some(overhang) => b.compare(Gt, overhang.remaining, b.index(distance * (piece.units * piece.width) as i64)),
            None => b.boolean(true),
        };
        let (totals, live_cells): (_, Vec<_>) =
            (terms.iter().map(own_total).collect(), terms.iter().map(kept).collect());
        self.fold_threads(fold, dim, totals, &live_cells, &has_total)
    }

    /// The values at `term` that are combined one after another, each with whether it is inside the index space.
    fn elements(&self, cursor: &Cursor, term: &Point) -> Vec<(Tuple, Value)> {
        let (b, value, live) = (self.b, self.evaluate(cursor, term), cursor.live(self.b, term));
        match term.lanes.filter(|lanes| self.combines(lanes.dim)) {
            None => vec![(value, live)],
            Some(lanes) => (0..lanes.width)
                .map(|lane| (value.iter().map(|&vector| b.lane(vector, lane)).collect(), b.lane(live, lane)))
                .collect(),
        }
    }

    /// One step of a scan in which each thread takes a run of points. `before` precedes the tile, and `running`
    /// is the tile so far. Returns what the latter is after this step.
    pub(super) fn scan_threads(
        &self,
        fold: &Fold,
        cursor: &Cursor,
        cells: &[Point],
        before: Prefixes,
        running: Prefixes,
    ) -> Vec<Value> {
        let (b, dim, arity) = (self.b, fold.dims[0], fold.operator.components());
        let (rank, threads, piece) = (self.rank(dim), self.nest.threads_along(dim), cursor.pieces[dim]);
        let run = (piece.units * piece.width) as i64;
        let reaches = |length: Value, points: i64| b.compare(Ge, length, b.index(points));
        let remaining = b.sub(cursor.spans[dim].length, piece.shift);
        let live_cells: Vec<_> = cells.iter().map(|cell| cursor.guard(b, cell, |other| other != dim)).collect();

        let (own, totals): (Vec<_>, Vec<_>) = cells.iter().map(|cell| self.scan_run(fold, cursor, cell)).unzip();
        // Garbage from past the edge reaches only threads that are past it too.
        let totals = self.scan_totals(fold, totals, &live_cells, reaches(remaining, run));
        let follows = b.compare(Gt, rank, b.index(0));
        let earlier = self.exchange_all(&totals, dim, b.select(follows, b.index(-1), b.index(0)), threads);
        let whole = self.exchange_all(&totals, dim, b.sub(b.index(threads - 1), rank), threads);

        let mut next = Vec::new();
        for (cell, own) in own.into_iter().enumerate() {
            let [outside, so_far] = [before, running].map(|prefixes| &prefixes.values[cell * arity..][..arity]);
            let needs_base = b.and(live_cells[cell], b.and(follows, reaches(remaining, 1)));
            let base =
                self.selected(follows, &self.extend(fold, running.exist, so_far, &earlier[cell], needs_base), so_far);
            for (term, prefixes) in own {
                let live = cursor.live(b, &term);
                let in_tile = self.extend(fold, b.or(running.exist, follows), &base, &prefixes, live);
                self.write_all(&self.extend(fold, before.exist, outside, &in_tile, live), cursor, &term);
            }
            let is_whole = b.and(live_cells[cell], reaches(cursor.spans[dim].length, threads * run));
            next.extend(self.extend(fold, running.exist, so_far, &whole[cell], is_whole));
        }
        next
    }

    /// The prefixes within one thread's run, and the last of them.
    fn scan_run(&self, fold: &Fold, cursor: &Cursor, cell: &Point) -> (Vec<(Point, Tuple)>, Tuple) {
        let (b, dim) = (self.b, fold.dims[0]);
        let (width, mut all, mut total) = (cursor.pieces[dim].width, Vec::new(), Tuple::new());
        for term in cursor.points(cell, &[dim]) {
            let live = cursor.live(b, &term);
            let (prefixes, _) = self.scan_lanes(fold, self.evaluate(cursor, &term), width, live);
            let prefixes = self.extend(fold, b.boolean(!all.is_empty()), &total, &prefixes, live);
            total = prefixes.iter().map(|&value| if width > 1 { b.lane(value, width - 1) } else { value }).collect();
            all.push((term, prefixes));
        }
        (all, total)
    }

    /// Sklansky's scan: at each level, the second half of a group takes the last prefix of its first half.
    fn scan_totals(&self, fold: &Fold, mut totals: Vec<Tuple>, live_cells: &[Value], is_inside: Value) -> Vec<Tuple> {
        let (b, dim) = (self.b, fold.dims[0]);
        for distance in distances(self.nest.threads_along(dim)) {
            let place = b.rem(self.rank(dim), b.index(2 * distance));
            let joins = b.compare(Ge, place, b.index(distance));
            let back = b.select(joins, b.sub(b.index(distance - 1), place), b.index(0));
            let left = self.exchange_all(&totals, dim, back, 2 * distance);
            for ((total, left), &live) in totals.iter_mut().zip(left).zip(live_cells) {
                let counts = b.and(b.and(joins, is_inside), live);
                *total = self.selected(joins, &self.combine(fold, &left, total, counts), total);
            }
        }
        totals
    }
}

/// One value for each result of the scalar function.
pub(super) type Tuple = Vec<Value>;
