//! A kernel as stages of one operator each, and the ways in which a producer can join its readers.

pub(crate) mod epilogue;
mod hosting;

use std::collections::HashSet;
use std::ops::Range;

use mdh::{
    Access, Affine, BufferId, Buffers, Combine, Function, Kernel, Operand, Outside, Producer, Role, Rows, Stage,
    common_rows,
};

pub(crate) use self::hosting::{Host, Window};
use crate::algorithm::{Rewrite, Rewritten, Rolled};
use crate::collapse::collapse;
use crate::refusal::Refusal;

/// Of the stages of one sweep. It bounds the time to find them.
const LONGEST_RUN: usize = 64;
/// Operands that a stage may have after inlining, which multiplies them along a chain of stencils.
const MAX_INLINED_OPERANDS: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Pipeline {
    pub buffers: Buffers,
    /// Each reduces with one operator, or scans one dimension, or only concatenates; and one that
    /// combines stores all its results, so that it can take them up again. `None` once fused.
    /// A reduction may then have an [`epilogue`].
    pub stages: Vec<Option<Stage>>,
    /// By stage, what the user calls its dimensions, if anything.
    pub indices: Vec<Vec<String>>,
    pub loops: Vec<Rolled>,
    /// The runs of stages that can be swept.
    runs: Vec<Vec<Member>>,
    /// See [`Rewritten::pinned`].
    pinned: HashSet<BufferId>,
    /// The bound inputs, and what follows from them alone.
    constants: HashSet<BufferId>,
}

/// A stage of a sweep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Member {
    pub stage: usize,
    /// The dimension of its rows.
    pub dim: usize,
}

impl Pipeline {
    pub fn of(kernel: &Kernel, rewrites: &[Rewrite]) -> Result<Self, Refusal> {
        Rewritten::new(kernel, rewrites).map(|rewritten| Self::new(&rewritten))
    }

    pub fn new(rewritten @ Rewritten { kernel, loops }: &Rewritten) -> Self {
        let (buffers, loops, pinned) = (kernel.buffers.clone(), loops.clone(), rewritten.pinned());
        let (stages, indices, runs, constants) = Default::default();
        let mut pipeline = Self { buffers, stages, indices, loops, runs, pinned, constants };
        for stage in &kernel.stages {
            let (first, written) = (pipeline.stages.len(), stage.writes().next().map(|write| write.buffer));
            pipeline.push_by_operator(stage.clone());
            let count = pipeline.stages.len();
            pipeline.loops.iter_mut().for_each(|rolled| rolled.make_room(first, count - first - 1));
            let names = kernel
                .indices
                .iter()
                .find(|(buffer, names)| Some(*buffer) == written && names.len() == stage.dimensions());
            pipeline.indices.resize(count, names.map(|(_, names)| names.clone()).unwrap_or_default());
        }
        pipeline.find_constants(&kernel.bound);
        let prepared =
            (0..pipeline.stages.len()).filter(|&stage| pipeline.is_prepared(stage)).flat_map(|it| [it, it + 1]);
        let looped = pipeline.loops.iter().flat_map(|rolled| [rolled.stages.start, rolled.stages.end]);
        let cuts = (0..pipeline.stages.len()).step_by(LONGEST_RUN).chain([pipeline.stages.len()]);
        let mut ends = Vec::from_iter(prepared.chain(looped).chain(cuts));
        ends.sort_unstable();
        pipeline.runs = ends.windows(2).flat_map(|ends| pipeline.runs_among(ends[0]..ends[1])).collect();
        for (number, stage) in pipeline.stages.iter_mut().flatten().enumerate().filter(|(_, it)| it.grouping.is_none())
        {
            let rows = pipeline.runs.iter().flatten().find(|member| member.stage == number).map(|member| member.dim);
            collapse(stage, &pipeline.buffers, rows);
        }
        pipeline
    }

    fn find_constants(&mut self, bound: &[BufferId]) {
        if bound.is_empty() {
            return;
        }
        let tables =
            self.buffers.iter().filter(|(_, buffer)| matches!(buffer.role, Role::Constant(_))).map(|(id, _)| id);
        self.constants = bound.iter().copied().chain(tables).collect();
        let bodies = self.loops.iter().flat_map(|rolled| self.stages[rolled.stages.clone()].iter().flatten());
        let looped = Vec::from_iter(bodies.flat_map(Stage::writes).map(|write| write.buffer));
        for stage in self.stages.iter().flatten() {
            let mut read = stage.reads().map(|read| read.buffer).chain(stage.group_buffer());
            let is_kept = stage.writes().all(|write| self.buffers[write.buffer].role == Role::Temporary);
            let runs_once = stage.writes().all(|write| !looped.contains(&write.buffer));
            if read.all(|buffer| self.constants.contains(&buffer)) && is_kept && runs_once && !stage.can_fail() {
                self.constants.extend(stage.writes().map(|write| write.buffer));
            }
        }
    }

    /// Whether it follows from bound inputs alone, and so runs before the first call only.
    pub fn is_prepared(&self, stage: usize) -> bool {
        !self.constants.is_empty() && self.stage(stage).writes().all(|write| self.constants.contains(&write.buffer))
    }

    /// Whether a copy of an operand of `stage` could be made before the first call.
    pub fn can_prepare(&self, stage: usize, operand: &Operand) -> bool {
        let is_carried = |buffer| self.loops.iter().flat_map(|rolled| &rolled.carried).any(|it| it[0] == buffer);
        let is_constant = |it: &&Access| {
            self.constants.contains(&it.buffer) && !is_carried(it.buffer) && !matches!(it.outside, Outside::Fail(_))
        };
        // A fallback seldom runs, so its copy would only take memory.
        let is_fallback = Rolled::is_fallback(&self.loops, stage);
        operand.access().is_some_and(|access| access.with_nested().iter().all(is_constant))
            && !self.is_prepared(stage)
            && !is_fallback
    }

    /// `(max, +)` becomes a stage that adds, then one that takes the maximum of its results.
    fn push_by_operator(&mut self, mut stage: Stage) {
        if stage.grouping.is_some() {
            return self.stages.push(Some(stage));
        }
        for (combine, extent) in stage.combine.iter_mut().zip(&stage.extents) {
            if extent.constant() == Some(1) {
                *combine = Combine::Concat;
            }
        }
        let combined: Vec<_> = (0..stage.dimensions()).rev().filter(|&d| stage.combine[d] != Combine::Concat).collect();
        let Some(&last) = combined.first() else { return self.stages.push(Some(stage)) };
        let joins_last =
            |&&dim: &&usize| dim == last || stage.combine[dim].collapses() && stage.combine[dim] == stage.combine[last];
        let (now, later) = combined.split_at(combined.iter().take_while(joins_last).count());

        let mut first = stage.clone();
        later.iter().for_each(|&dim| first.combine[dim] = Combine::Concat);
        for result in (0..stage.outputs.len()).filter(|&result| stage.outputs[result].is_none() || !later.is_empty()) {
            first.keep(result, &mut self.buffers, "partial");
        }
        stage.operands = first.writes().cloned().map(Operand::Read).collect();
        self.stages.push(Some(first));
        if !later.is_empty() {
            stage.function = Function::identity(&stage.function.result_types());
            for &dim in now {
                if std::mem::replace(&mut stage.combine[dim], Combine::Concat).collapses() {
                    stage.extents[dim] = 1.into();
                }
            }
            self.push_by_operator(stage);
        }
    }

    /// The longest run among `stages`, and in the same way those before and after it.
    fn runs_among(&self, stages: Range<usize>) -> Vec<Vec<Member>> {
        let all: Vec<_> = stages.clone().map(|stage| self.stage(stage)).collect();
        let ending_at =
            |count: usize| Some((common_rows(&self.buffers, &all[..count], &|_, _| true)?, stages.start + count));
        let runs = (2..=all.len()).filter_map(ending_at).filter(|((dims, _), _)| dims.len() > 1);
        let Some(((dims, _), end)) = runs.max_by_key(|((dims, rank), _)| (dims.len(), *rank)) else {
            return Vec::new();
        };
        let first = end - dims.len();
        let best = (first..).zip(dims).map(|(stage, dim)| Member { stage, dim }).collect();
        [self.runs_among(stages.start..first), vec![best], self.runs_among(end..stages.end)].concat()
    }

    /// The runs, without the stages that have been inlined.
    pub fn sweeps(&self) -> impl Iterator<Item = Vec<Member>> {
        self.runs.iter().map(|run| run.iter().copied().filter(|it| self.stages[it.stage].is_some()).collect())
    }

    pub fn sweep_ending_with(&self, last_stage: usize) -> Option<Vec<Member>> {
        self.sweeps().find(|members| members.last().is_some_and(|last| last.stage == last_stage))
    }

    /// The temporaries that only the members read, of which a tile at a time is enough.
    pub fn private_to(&self, members: &[Member]) -> Vec<Rows> {
        let others = (0..self.stages.len()).filter(|&stage| members.iter().all(|member| member.stage != stage));
        let others = others.flat_map(|stage| &self.stages[stage]);
        let needed: Vec<_> =
            others.flat_map(|it| it.reads().map(|read| read.buffer).chain(it.group_buffer())).collect();
        let written = members.iter().flat_map(|member| {
            let stage = self.stage(member.stage);
            stage.writes().filter_map(|write| stage.rows_of(write, member.dim))
        });
        let mut private = Vec::from_iter(written.filter(|it| self.is_free(it.buffer) && !needed.contains(&it.buffer)));
        private.dedup();
        private
    }

    pub fn stage(&self, index: usize) -> &Stage {
        self.stages[index].as_ref().expect("the stage has not been inlined")
    }

    pub fn readers(&self, producer: usize) -> Vec<usize> {
        let written = |read: &Access| self.stage(producer).writes().any(|write| write.buffer == read.buffer);
        (producer + 1..self.stages.len())
            .filter(|&i| self.stages[i].iter().flat_map(Stage::reads).any(written))
            .collect()
    }

    /// For each of `reader`'s operands that `producer` writes, the producer's point behind it.
    /// `None` unless the producer can be computed for those points alone. With `borders`, a point may lie outside it, where
    /// the reader takes a constant or the nearest point inside.
    fn demands(&self, producer: usize, reader: usize, borders: bool) -> Option<Vec<Demand>> {
        let (producer, reader) = (self.stage(producer), self.stage(reader));
        let result_in =
            |read: &Access| producer.outputs.iter().position(|w| w.as_ref().is_some_and(|w| w.buffer == read.buffer));
        let mut demands = Vec::new();
        for (operand, read) in reader.operands.iter().enumerate().filter_map(|(i, o)| Some((i, o.access()?))) {
            if read.with_nested()[1..].iter().any(|nested| result_in(nested).is_some()) {
                return None;
            }
            let Some(result) = result_in(read) else { continue };
            if reader.group_buffer() == Some(read.buffer) {
                return None;
            }
            let has_border = matches!(read.outside, Outside::Fill(_) | Outside::Nearest);
            let positions =
                read.affine_positions().filter(|_| read.outside == Outside::Never || borders && has_border)?;
            let mut point = vec![Affine::constant(reader.dimensions(), 0); producer.dimensions()];
            for (dim, position) in axes(producer, read.buffer)?.into_iter().zip(positions) {
                dim.inspect(|&dim| point[dim] = position.clone());
            }
            demands.push(Demand { operand, result, point, has_border });
        }
        // A check must fail wherever the producer is placed, so none of its points may be skipped.
        (!producer.can_fail() || demands.iter().any(|demand| demand.covers(producer, reader))).then_some(demands)
    }

    /// Whether it need never exist as a whole.
    fn is_free(&self, buffer: BufferId) -> bool {
        self.buffers[buffer].role == Role::Temporary && !self.pinned.contains(&buffer)
    }

    /// Whether a part of it can be computed into memory of its own.
    fn has_tiles(&self, producer: usize) -> bool {
        let stage = self.stage(producer);
        stage.writes().all(|write| self.is_free(write.buffer) && axes(stage, write.buffer).is_some())
    }

    fn is_private(&self, producer: usize) -> bool {
        let stage = self.stage(producer);
        stage.writes().all(|write| self.is_free(write.buffer) && stage.axis_dims(write).is_some())
    }

    pub fn can_inline(&self, producer: usize) -> bool {
        let (stage, readers) = (self.stage(producer), self.readers(producer));
        let fits = |&reader: &usize| {
            self.demands(producer, reader, false).is_some_and(|demands| {
                self.stage(reader).operands.len() + demands.len() * stage.operands.len() <= MAX_INLINED_OPERANDS
            })
        };
        stage.combine.iter().all(|combine| *combine == Combine::Concat)
            && self.is_private(producer)
            && !readers.is_empty()
            && readers.iter().all(fits)
    }

    /// How many times over its readers would compute it, were it inlined.
    pub fn repetition(&self, producer: usize, sizes: &[i64]) -> f64 {
        let points = |reader: usize| {
            let mut demands = self.demands(producer, reader, false).unwrap_or_default();
            demands.dedup_by(|a, b| a.point == b.point);
            // No operand depends on the group.
            let (reader, mut extents) = (self.stage(reader), self.stage(reader).extents_at(sizes));
            extents.drain(..reader.grouping.iter().len());
            demands.len() as f64 * extents.into_iter().map(|extent| extent as f64).product::<f64>()
        };
        self.readers(producer).into_iter().map(points).sum::<f64>() / self.stage(producer).points(sizes) as f64
    }

    fn inline(&mut self, producer: usize) {
        for index in self.readers(producer) {
            let demands = self.demands(producer, index, false).unwrap_or_default();
            let (source, reader) = (self.stage(producer), self.stage(index));
            let producer_of = |read: &Access| {
                let demand = demands.iter().find(|demand| reader.operands[demand.operand].access() == Some(read));
                demand.map_or(Producer::Memory, |Demand { result, point, .. }| Producer::Stage {
                    stage: source,
                    result: *result,
                    point: point.clone(),
                })
            };
            self.stages[index] = Some(reader.composed(&self.buffers, &producer_of));
        }
    }

    /// Whether it is a reduction that can take its one reader, a map, as its epilogue.
    pub fn can_absorb(&self, producer: usize) -> bool {
        self.absorption(producer).is_some()
    }

    /// The reader, and for each of its dimensions that of the producer.
    fn absorption(&self, producer: usize) -> Option<(usize, Vec<Option<usize>>)> {
        let stage = self.stage(producer);
        (stage.combine.iter().any(Combine::collapses) && self.is_private(producer)).then_some(())?;
        let [reader] = self.readers(producer)[..] else { return None };
        let demands = self.demands(producer, reader, false)?;
        demands.iter().all(|demand| demand.point == demands[0].point).then_some(())?;
        let dims = epilogue::matching_dims(stage, self.stage(reader), &demands[0].point)?;
        let rows = |run: &[Member], stage| run.iter().find(|member| member.stage == stage).map(|member| member.dim);
        let agrees = |run: &Vec<Member>| match (rows(run, producer), rows(run, reader)) {
            (own, Some(rows)) => dims[rows].is_some() && (own.is_none() || own == dims[rows]),
            _ => true,
        };
        self.runs.iter().all(agrees).then_some((reader, dims))
    }

    /// Needs [`Self::can_inline`] or [`Self::can_absorb`]. Either way its readers do its work.
    pub fn fuse(&mut self, producer: usize) {
        match self.absorption(producer) {
            Some((reader, dims)) => {
                let (mut merged, mut rows) =
                    (epilogue::merged(self.stage(producer), self.stage(reader), &dims, &self.buffers), None);
                self.indices[reader] = self.indices[producer].clone();
                for member in self.runs.iter_mut().flatten().filter(|member| member.stage == reader) {
                    member.dim = dims[member.dim].expect("the rows are a dimension of both");
                    rows = Some(member.dim);
                }
                // The totals' temporary has kept its dimensions apart until now.
                collapse(&mut merged, &self.buffers, rows);
                self.stages[reader] = Some(merged);
            }
            None => self.inline(producer),
        }
        self.stages[producer] = None;
    }
}

struct Demand {
    operand: usize,
    result: usize,
    /// An index for each of the producer's dimensions, as a function of the reader's.
    point: Vec<Affine>,
    has_border: bool,
}

impl Demand {
    fn covers(&self, producer: &Stage, reader: &Stage) -> bool {
        let mut unused: Vec<_> = (0..reader.dimensions()).collect();
        (0..producer.dimensions()).filter(|&dim| has_axis(producer, dim)).all(|dim| {
            let runs_along = |&own: &usize| {
                self.point[dim] == Affine::index(reader.dimensions(), own)
                    && reader.extents[own] == producer.extents[dim]
            };
            unused.iter().position(runs_along).map(|found| unused.remove(found)).is_some()
        })
    }
}

/// The dimension along each axis of a buffer that the stage writes. Along the other axes, each result has a place of its own.
pub(crate) fn axes(stage: &Stage, buffer: BufferId) -> Option<Vec<Option<usize>>> {
    let along = |position: &Affine| match position.dimension() {
        None if position.steps.iter().all(|step| step.is_zero()) => Some(None),
        dim => dim.map(Some),
    };
    let mut all = stage
        .writes()
        .filter(|write| write.buffer == buffer)
        .map(|write| write.affine_positions()?.into_iter().map(along).collect());
    let first: Option<Vec<_>> = all.next()?;
    all.all(|other| other == first).then_some(first?)
}

/// Whether the stage has more than one result along `dim`.
pub(crate) fn has_axis(stage: &Stage, dim: usize) -> bool {
    !stage.combine[dim].collapses() && stage.extents[dim].constant() != Some(1)
}
