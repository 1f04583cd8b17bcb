//! A kernel as stages of one operator each, and the ways in which a producer can join its readers.

use std::ops::Range;

use mdh::{
    Access, Affine, Buffers, Combine, Function, Kernel, Operand, Outside, Producer, Role, Rows, Size, Stage,
    common_rows,
};

use crate::collapse::collapse;

/// Operands that a stage may have after inlining, which multiplies them along a chain of stencils.
const MAX_INLINED_OPERANDS: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Pipeline {
    pub buffers: Buffers,
    /// Each reduces with one operator, or scans one dimension, or only concatenates; and one that
    /// combines stores all its results, so that it can take them up again. `None` once inlined.
    pub stages: Vec<Option<Stage>>,
    /// The runs of stages that can be swept.
    runs: Vec<Vec<Member>>,
}

/// A stage of a sweep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Member {
    pub stage: usize,
    /// The dimension of its rows.
    pub dim: usize,
}

/// The indices `position ..= position + spread` of a producer's dimension, which one point of its reader needs.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub position: Affine,
    pub spread: i64,
}

impl Pipeline {
    pub fn new(kernel: &Kernel) -> Self {
        let mut pipeline = Self { buffers: kernel.buffers.clone(), stages: Vec::new(), runs: Vec::new() };
        for stage in &kernel.stages {
            pipeline.push_by_operator(stage.clone());
        }
        pipeline.runs = pipeline.runs_among(0..pipeline.stages.len());
        for (number, stage) in pipeline.stages.iter_mut().flatten().enumerate().filter(|(_, it)| it.grouping.is_none())
        {
            let rows = pipeline.runs.iter().flatten().find(|member| member.stage == number).map(|member| member.dim);
            collapse(stage, &pipeline.buffers, rows);
        }
        pipeline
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
        let ending_at = |count| Some((common_rows(&self.buffers, &all[..count], &|_, _| true)?, stages.start + count));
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
        written.filter(|it| self.buffers[it.buffer].role == Role::Temporary && !needed.contains(&it.buffer)).collect()
    }

    pub fn stage(&self, index: usize) -> &Stage {
        self.stages[index].as_ref().expect("the stage has not been inlined")
    }

    fn readers(&self, producer: usize) -> Vec<usize> {
        let written = |read: &Access| self.stage(producer).writes().any(|write| write.buffer == read.buffer);
        (producer + 1..self.stages.len())
            .filter(|&i| self.stages[i].iter().flat_map(Stage::reads).any(written))
            .collect()
    }

    /// For each of `reader`'s operands that `producer` writes, the producer's point behind it.
    /// `None` unless the producer can be computed for those points alone.
    fn demands(&self, producer: usize, reader: usize) -> Option<Vec<Demand>> {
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
            let positions = read.affine_positions().filter(|_| read.outside == Outside::Never)?;
            let point = producer.point_behind(result, &positions, reader.dimensions())?;
            demands.push(Demand { operand, result, point });
        }
        // A check must fail wherever the producer is placed, so none of its points may be skipped.
        (!producer.can_fail() || demands.iter().any(|demand| demand.covers(producer, reader))).then_some(demands)
    }

    fn is_private(&self, producer: usize) -> bool {
        let stage = self.stage(producer);
        stage
            .writes()
            .all(|write| self.buffers[write.buffer].role == Role::Temporary && stage.axis_dims(write).is_some())
    }

    pub fn can_inline(&self, producer: usize) -> bool {
        let (stage, readers) = (self.stage(producer), self.readers(producer));
        let fits = |&reader: &usize| {
            self.demands(producer, reader).is_some_and(|demands| {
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
            let mut demands = self.demands(producer, reader).unwrap_or_default();
            demands.dedup_by(|a, b| a.point == b.point);
            demands.len() as f64 * self.stage(reader).points(sizes) as f64
        };
        self.readers(producer).into_iter().map(points).sum::<f64>() / self.stage(producer).points(sizes) as f64
    }

    /// Needs [`Self::can_inline`].
    pub fn inline(&mut self, producer: usize) {
        for index in self.readers(producer) {
            let demands = self.demands(producer, index).unwrap_or_default();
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
        self.stages[producer] = None;
    }

    /// The one stage in whose tiles `producer` can be computed, and for each of the producer's
    /// dimensions what that stage needs of it (`None`: all).
    pub fn consumer(&self, producer: usize) -> Option<(usize, Vec<Option<Window>>)> {
        let stage = self.stage(producer);
        let [reader] = self.readers(producer)[..] else { return None };
        if !self.is_private(producer) || stage.combine.iter().any(|combine| matches!(combine, Combine::Scan(_))) {
            return None;
        }
        let is_grouped = stage.grouping.or(self.stage(reader).grouping).is_some();
        let demands = self.demands(producer, reader).filter(|_| !is_grouped)?;
        let window = |dim: usize| {
            let first = &demands[0].point[dim];
            first.steps.iter().try_for_each(|step| step.constant().map(drop))?;
            let shift = |demand: &Demand| {
                let position = &demand.point[dim];
                (position.offset.clone() - &first.offset).constant().filter(|_| position.steps == first.steps)
            };
            let shifts: Vec<_> = demands.iter().map(shift).collect::<Option<_>>()?;
            let (low, high) = (*shifts.iter().min()?, *shifts.iter().max()?);
            Some(Window {
                position: Affine { offset: first.offset.clone() + low, ..first.clone() },
                spread: high - low,
            })
        };
        let windows =
            (0..stage.dimensions()).map(|dim| if stage.combine[dim].collapses() { None } else { window(dim) });
        Some((reader, windows.collect()))
    }
}

impl Window {
    /// The most indices that a tile of the reader with these extents needs.
    pub fn length(&self, tile: &[Size]) -> Size {
        self.steps().fold((1 + self.spread).into(), |length, (dim, step)| length + (tile[dim].clone() - 1) * step.abs())
    }

    /// The reader's dimensions that move it.
    pub fn steps(&self) -> impl Iterator<Item = (usize, i64)> {
        self.position
            .steps
            .iter()
            .enumerate()
            .filter_map(|(dim, step)| Some((dim, step.constant().filter(|&s| s != 0)?)))
    }
}

struct Demand {
    operand: usize,
    result: usize,
    /// An index for each of the producer's dimensions, as a function of the reader's.
    point: Vec<Affine>,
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

/// Whether the stage has more than one result along `dim`.
pub(crate) fn has_axis(stage: &Stage, dim: usize) -> bool {
    !stage.combine[dim].collapses() && stage.extents[dim].constant() != Some(1)
}
