//! Stages with a [`mdh::Grouping`]: a loop over each run of members, or a scatter by their keys.

use mdh::{BufferId, Comparison, ScalarType};

use super::Generator;
use super::cursor::{Cursor, Point, Span};
use crate::config::Factor;
use crate::fold::Fold;
use crate::kir::{Arithmetic, Element, Value};
use crate::schedule::{F32_ADDITIONS_IN_REGISTERS, Loop, Step};

/// Halvings that find any of the groups that fit in memory.
const SEARCH_STEPS: i64 = 44;

impl Generator<'_> {
    /// The groups of one of `parts` tasks, which get about equally many members and groups together. There may be none.
    pub(super) fn fair_share(&self, starts: BufferId, part: Value, parts: Value) -> Span {
        let (b, extents) = (self.b, &self.nest.stage.extents);
        let (groups, members) = (b.size(&extents[0]), b.size(&extents[self.members()]));
        let steps = extents[0].constant().map_or(SEARCH_STEPS, |groups| i64::from(groups.max(1).ilog2()) + 1);
        let first_of = |part: Value| {
            let goal = b.div(b.mul(b.add(groups, members), part), parts);
            b.repeat(b.index(steps), vec![b.index(0), groups], |_, bounds| {
                let middle = b.div(b.add(bounds[0], bounds[1]), b.index(2));
                let start = b.clamp(self.index_in(starts, middle), b.index(0), members);
                let is_before = b.compare(Comparison::Lt, b.add(start, middle), goal);
                let after = b.binary(Arithmetic::Min, b.add(middle, b.index(1)), bounds[1]);
                vec![b.select(is_before, after, bounds[0]), b.select(is_before, bounds[1], middle)]
            })[0]
        };
        let start = first_of(part);
        let length = b.binary(Arithmetic::Max, b.sub(first_of(b.add(part, b.index(1))), start), b.index(0));
        Span { start, length, lengths: None, bound: extents[0].clone() }
    }

    /// Threads take groups side by side. Only the last of a fair share can have more members than the share, so the whole
    /// block takes that one.
    pub(super) fn runs_in_block(&self, cursor: &Cursor) {
        let (b, share, members) = (self.b, &cursor.spans[0], self.members());
        if !self.fold.as_ref().is_some_and(Fold::interleaves) {
            return self.steps(0, cursor);
        }
        let (mut most, mut last) = (cursor.clone(), cursor.clone());
        let others = b.binary(Arithmetic::Max, b.sub(share.length, b.index(1)), b.index(0));
        most.spans[0] = Span { length: others, lengths: None, ..share.clone() };
        last.spans[0] = Span::single(b, b.add(share.start, others));
        self.steps(0, &most);

        let (mut nest, side_by_side) = (self.nest.clone(), self.nest.threads_along(0));
        let threads = nest.threads.get_or_insert_default();
        threads.retain(|threads| ![0, members].contains(&threads.dim));
        threads.insert(0, Factor { dim: members, size: side_by_side * self.nest.threads_along(members) });
        for step in &mut nest.steps {
            match step {
                Step::Loop(over) if over.dim == 0 => over.size = 1,
                Step::Loop(over) if over.dim == members => over.size *= side_by_side,
                _ => {}
            }
        }
        b.repeat(b.binary(Arithmetic::Min, share.length, b.index(1)), Vec::new(), |_, nothing| {
            Generator { nest: &nest, ..self.clone() }.steps(0, &last);
            nothing
        });
    }

    /// As [`Self::totals`], over the members of the current group.
    pub(super) fn totals_of_run(
        &self,
        starts: BufferId,
        fold: &Fold,
        loops: &[(usize, Loop)],
        cursor: &Cursor,
        cells: &[Point],
    ) -> Vec<Value> {
        let (b, dim) = (self.b, self.members());
        // A thread without a group gets an empty run.
        let has_group = cursor.guard(b, &cursor.corner(), |dim| dim == 0);
        let group = b.select(has_group, b.add(cursor.spans[0].start, cursor.pieces[0].shift), b.index(0));
        let all = &cursor.spans[dim];
        // As unsigned numbers, so that one comparison keeps each inside. The loop's end waits for these.
        let unsigned = |index: Value| b.convert(index, Element::Number(ScalarType::Ui64));
        let bound = |group: Value| {
            b.convert(
                b.binary(Arithmetic::Min, unsigned(self.index_in(starts, group)), unsigned(all.length)),
                Element::Index,
            )
        };
        let start = bound(group);
        let length = b.binary(Arithmetic::Max, b.sub(bound(b.add(group, b.index(1))), start), b.index(0));
        let run =
            Span { start, length: b.select(has_group, length, b.index(0)), lengths: None, bound: all.bound.clone() };
        let over = |span: Span| {
            let mut cursor = cursor.clone();
            cursor.spans[dim] = span;
            self.totals(fold, loops, &cursor, cells).concat()
        };
        if !fold.adds_f32() {
            return over(run);
        }
        let zeros = cells.iter().flat_map(|cell| self.empty(fold, cell.width())).collect();
        b.repeat(b.div_ceil(run.length, b.index(F32_ADDITIONS_IN_REGISTERS)), zeros, |number, sums| {
            let stretch = over(run.tile(b, number, &F32_ADDITIONS_IN_REGISTERS.into()));
            sums.into_iter().zip(stretch).map(|(sum, more)| b.add(sum, more)).collect()
        })
    }

    /// Sets the task's results, or each thread's, to the identity at its start, and combines each member into those of its key.
    pub(super) fn scatter(&self, keys: usize, cursor: &Cursor) {
        let (b, fold, dim) = (self.b, self.fold.as_ref().expect("members are reduced"), self.members());
        let (tables, mut cursor) = (self.nest.threads_along(dim), cursor.clone());
        if tables > 1 {
            let first = b.mul(cursor.spans[dim + 1].start, b.index(tables));
            cursor.spans[dim + 1] = Span::single(b, b.add(first, self.rank(dim)));
        }
        let cursor = &cursor;
        let (members, kept): (Vec<_>, Vec<_>) = self.loops_from(0).into_iter().partition(|(_, over)| over.dim == dim);
        let dims = self.lanes_last(kept.iter().map(|(_, over)| over.dim));
        let is_first = b.compare(Comparison::Eq, cursor.spans[dim].start, self.origin[dim]);
        b.branch(is_first, || self.clear_table(fold, kept.clone(), cursor), Vec::new);

        let within: Vec<_> = kept.iter().copied().filter(|(_, over)| over.dim != 0).collect();
        self.open(&members, cursor, Vec::new(), &|cursor, _| {
            // All keys are read before any update, since a load may have to wait for the addresses of earlier stores.
            let points = cursor.points(&cursor.corner(), &[dim]);
            let key_at = |point| b.convert(self.operand(keys, cursor, point), Element::Index);
            let update = |cursor: &Cursor, nothing| {
                let cells = cursor.points(&cursor.corner(), &dims);
                self.prefetch_operands(cursor, &cells);
                for cell in &cells {
                    let total = self.read_all(self.nest.stage.writes(), cursor, cell);
                    let total = self.combine(fold, &total, &self.evaluate(cursor, cell), cursor.live(b, cell));
                    self.write_all(&total, cursor, cell);
                }
                nothing
            };
            for (key, point) in Vec::from_iter(points.iter().map(key_at)).into_iter().zip(&points) {
                let mut own = cursor.clone();
                own.spans[0] = Span::single(b, key);
                own.spans[dim] = Span::single(b, b.add(cursor.spans[dim].start, b.index(point.offsets[dim])));
                (own.pieces[dim].units, own.pieces[dim].overhang) = (1, None);
                let is_member = cursor.guard(b, point, |other| other == dim);
                let is_inside = b.and(is_member, b.compare(Comparison::Lt, key, cursor.spans[0].length));
                b.branch(is_inside, || self.open(&within, &own, Vec::new(), &update), Vec::new);
            }
            Vec::new()
        });
    }

    /// Groups are updated one at a time, but a CPU clears a vector of them at once.
    fn clear_table(&self, fold: &Fold, mut loops: Vec<(usize, Loop)>, cursor: &Cursor) -> Vec<Value> {
        let mut nest = self.nest.clone();
        if self.machine.is_cpu() && nest.lanes.is_none() {
            let size = (self.machine.vector_bytes / 4) as i64;
            nest.lanes = Some(Factor { dim: 0, size });
            loops.iter_mut().filter(|(_, over)| over.dim == 0).for_each(|(_, over)| over.size = size);
        }
        let this = Generator { nest: &nest, ..self.clone() };
        let dims = this.lanes_last(loops.iter().map(|(_, over)| over.dim));
        this.open(&loops, cursor, Vec::new(), &|cursor, nothing| {
            let cells = cursor.points(&cursor.corner(), &dims);
            cells.iter().for_each(|cell| this.write_all(&this.empty(fold, cell.width()), cursor, cell));
            nothing
        })
    }

    fn members(&self) -> usize {
        self.fold.as_ref().expect("members are reduced").dims[0]
    }

    fn index_in(&self, list: BufferId, at: Value) -> Value {
        let (b, buffer) = (self.b, &self.schedule.buffers[list]);
        let memory = self.storage.borrow_mut().whole(list, buffer);
        b.convert(b.load(b.address(memory, at), buffer.ty, 1, None), Element::Index)
    }
}
