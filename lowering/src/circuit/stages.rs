//! Wires each stage to the ones before it. One of its dimensions runs along the stream, and all others are unrolled.

use std::collections::{HashMap, HashSet};

use mdh::{
    Access, Affine, BufferId, Combine, Comparison, Function, Invalid, Kernel, Operand, Operator, Outside, Place,
    Position, Role, Stage,
};

use super::beat::{Beat, Tuple};
use super::{Output, Port};
use crate::collapse::collapse;
use crate::counting::{div_ceil, pairwise, points};
use crate::kir::{Element, Value};

/// Of a buffer that is not streamed, and of the points that a stage has for each one of its stream.
pub(super) const MOST_CELLS: i64 = 1024;
/// Beyond these, an input is streamed if it can be, and so is a dimension.
pub(super) const FEW_CELLS: i64 = 256;
/// Longer rows are streamed cell by cell, if the stage allows it.
const MOST_FIELDS: i64 = 64;
const MOST_VALUES: usize = 1 << 20;

/// Where the cells of a buffer are.
pub(super) enum Signal {
    Stream(Stream),
    /// All at once. A total is complete only at the last beat.
    Held {
        cells: Vec<Value>,
        is_total: bool,
    },
}

/// Each of its points is a record of neighbouring cells.
#[derive(Clone)]
pub(super) struct Stream {
    /// By field and lane.
    pub fields: Vec<Vec<Value>>,
    /// How many points after those of the inputs its own come.
    pub lag: i64,
    pub points: i64,
    /// By lane, a number that is 0 where compaction drops the point.
    pub flags: Option<Vec<Value>>,
}

pub(super) struct Wiring<'a> {
    pub kernel: &'a Kernel,
    pub beat: Beat<'a>,
    pub signals: HashMap<BufferId, Signal>,
    pub beats_needed: i64,
}

/// The stage that is being wired.
pub(super) struct Site {
    pub stage: Stage,
    pub extents: Vec<i64>,
    /// The dimension of its stream.
    pub along: Option<usize>,
    pub lag: i64,
    /// By lane, whether it has a point. Without a stream there is one lane, whose point comes with the last beat.
    pub counts: Vec<Value>,
}

/// The results at a point of the unrolled dimensions: by lane, or one total.
type Results = (Vec<i64>, Vec<Tuple>);

impl Stream {
    /// With its first point in the first lane. Also gives the beat after its last.
    pub fn sent(&self, beat: &mut Beat, port: Port) -> (Output, i64) {
        let first = div_ceil(self.lag, beat.lanes);
        let (b, end, lag, mut cells) = (beat.b, first + port.beats(), first * beat.lanes, Vec::new());
        for lane in 0..beat.lanes {
            let mut counts = beat.has_point(0..self.points, lag, lane);
            if let Some(flag) = self.flags.as_ref().map(|flags| beat.delayed(flags, lag - self.lag, lane)) {
                let zero = b.convert(b.index(0), b.ty(flag).element);
                counts = b.and(counts, b.compare(Comparison::Ne, flag, zero));
            }
            cells.extend(self.fields.iter().map(|field| [beat.delayed(field, lag - self.lag, lane), counts]));
        }
        (Output { port, cells, valid: beat.is_among(first..end), last: beat.is_among(end - 1..end) }, end)
    }
}

impl Site {
    /// Those of the unrolled dimensions.
    pub fn points(&self) -> Vec<Vec<i64>> {
        let extent = |dim: usize| if Some(dim) == self.along { 1 } else { self.extents[dim] };
        points(&Vec::from_iter((0..self.extents.len()).map(extent))).collect()
    }

    /// How it grows along the stream.
    pub fn step(&self, affine: &Affine) -> i64 {
        self.along.map_or(0, |dim| affine.steps[dim].evaluate(&[]))
    }
}

pub(super) fn value_at(affine: &Affine, point: &[i64]) -> i64 {
    affine.offset.evaluate(&[]) + affine.steps.iter().zip(point).map(|(step, at)| step.evaluate(&[]) * at).sum::<i64>()
}

impl<'a> Wiring<'a> {
    pub fn new(kernel: &'a Kernel, beat: Beat<'a>) -> Self {
        Self { kernel, beat, signals: HashMap::new(), beats_needed: 1 }
    }

    pub fn stages(&mut self) -> Result<(), Invalid> {
        let kernel = self.kernel;
        let (mut read, mut needed) = (HashSet::<_>::from_iter(kernel.outputs().map(|(id, _)| id)), Vec::new());
        for (number, stage) in kernel.stages.iter().enumerate().rev() {
            if stage.can_fail() || stage.writes().any(|write| read.contains(&write.buffer)) {
                let compacted = self.compacted(stage);
                read.extend(compacted.map_or_else(|| stage.reads().map(|it| it.buffer).collect(), Vec::from));
                needed.push((number, stage, compacted));
            }
        }
        for (number, stage, compacted) in needed.into_iter().rev() {
            let wired = match compacted {
                Some(buffers) => self.compact(stage, buffers),
                None => self.stage(stage),
            };
            wired.map_err(|problem| Invalid { place: Place::Stage(number), problem })?;
        }
        Ok(())
    }

    /// The values and the flags, if the stage gathers those values whose flag is set.
    fn compacted(&self, stage: &Stage) -> Option<[BufferId; 2]> {
        let [Operand::Read(Access { buffer, positions, outside: Outside::Fill(_) })] = &stage.operands[..] else {
            return None;
        };
        let [Position::Indirect(list)] = &positions[..] else { return None };
        let &[_, flags] = self.kernel.compactions.iter().find(|[own, _]| *own == list.buffer)?;
        (stage.function == Function::identity(&[self.kernel.buffers[*buffer].ty])).then_some([*buffer, flags])
    }

    fn compact(&mut self, stage: &Stage, buffers: [BufferId; 2]) -> Result<(), String> {
        let [Signal::Stream(values), Signal::Stream(flags)] = buffers.map(|buffer| &self.signals[&buffer]) else {
            return Err("a circuit compacts only a stream".into());
        };
        let kept = Stream { flags: Some(flags.fields[0].clone()), ..values.clone() };
        self.signals.extend(stage.writes().map(|write| (write.buffer, Signal::Stream(kept.clone()))));
        Ok(())
    }

    fn stage(&mut self, stage: &Stage) -> Result<(), String> {
        let mut site = self.site(stage.clone())?;
        let reads_total = self.connect(&mut site)?;
        let length = site.along.map(|dim| site.extents[dim]);
        site.counts = match length {
            Some(length) => (0..self.beat.lanes).map(|lane| self.beat.has_point(0..length, site.lag, lane)).collect(),
            None => vec![self.beat.is_last()],
        };
        self.beats_needed = self.beats_needed.max(div_ceil(site.lag + length.unwrap_or(0), self.beat.lanes));
        let results = self.combined(&site, &mut Vec::new())?;
        for (result, write) in site.stage.outputs.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?))) {
            let signal = self.written(&site, write, result, &results, reads_total || length.is_some())?;
            self.signals.insert(write.buffer, signal);
        }
        Ok(())
    }

    fn site(&self, mut stage: Stage) -> Result<Site, String> {
        let unrolled = |stage: &Stage, along: Option<usize>| {
            let extents = stage.extents_at(&[]).into_iter().enumerate().filter(|&(dim, _)| Some(dim) != along);
            extents.map(|(_, extent)| extent).fold(1, i64::saturating_mul)
        };
        let operators = HashSet::<_>::from_iter(stage.combine.iter().filter(|it| **it != Combine::Concat)).len();
        if operators <= 1 && unrolled(&stage, self.stream_dim(&stage)) > MOST_FIELDS {
            // No temporary lies in a tile here, so each is as flat as an output.
            let mut buffers = self.kernel.buffers.clone();
            buffers.values_mut().filter(|it| it.role == Role::Temporary).for_each(|it| it.role = Role::Output);
            collapse(&mut stage, &buffers, None);
        }
        let along = self.stream_dim(&stage);
        match unrolled(&stage, along) {
            _ if stage.grouping.is_some() => Err("a circuit cannot run over groups".into()),
            ..=MOST_CELLS => Ok(Site { extents: stage.extents_at(&[]), stage, along, lag: 0, counts: Vec::new() }),
            points => Err(format!(
                "a circuit streams one dimension and unrolls the others, which here have {points} points, and may have {MOST_CELLS}"
            )),
        }
    }

    /// The one that gets farthest through a stream. A stage that reads none makes one up, if it is long.
    fn stream_dim(&self, stage: &Stage) -> Option<usize> {
        let extents = stage.extents_at(&[]);
        let reach = |dim: usize| {
            let streams = stage.reads().filter(|read| self.may_stream(read) && read.depends_on(dim));
            let steps =
                streams.filter_map(|read| Some(self.kernel.address(read, extents.len())?.steps[dim].evaluate(&[])));
            Some(((steps.max()?.abs() * (extents[dim] - 1), extents[dim]), dim))
        };
        let dims = || (0..extents.len()).rev();
        let is_total =
            |read: &Access| matches!(self.signals.get(&read.buffer), Some(Signal::Held { is_total: true, .. }));
        let longest = dims().max_by_key(|&dim| extents[dim]);
        let longest = longest.filter(|&dim| extents[dim] > FEW_CELLS && !stage.reads().any(is_total));
        dims().filter_map(reach).max_by_key(|&(reach, _)| reach).map(|(_, dim)| dim).or(longest)
    }

    /// Over the dimensions after those of `point`, the last first.
    fn combined(&mut self, site: &Site, point: &mut Vec<i64>) -> Result<Vec<Results>, String> {
        let dim = point.len();
        if self.beat.b.values() > MOST_VALUES {
            return Err(format!("its circuit would have more than {MOST_VALUES} operations"));
        } else if dim == site.extents.len() {
            let lanes = (0..site.counts.len()).map(|lane| self.evaluate(site, point, lane as i64));
            return Ok(vec![(point.clone(), lanes.collect::<Result<_, _>>()?)]);
        }
        let mut slices = Vec::new();
        for index in 0..if Some(dim) == site.along { 1 } else { site.extents[dim] } {
            point.push(index);
            slices.push(self.combined(site, point)?);
            point.pop();
        }
        let is_total = site.along.is_some_and(|along| dim < along && site.stage.combine[along].collapses());
        let counts = if is_total { &[self.beat.is_last()][..] } else { &site.counts };
        match &site.stage.combine[dim] {
            Combine::Concat => {}
            _ if slices.is_empty() => {}
            Combine::Reduce(operator) if Some(dim) == site.along => {
                for (_, lanes) in &mut slices[0] {
                    *lanes = vec![self.beat.total(operator, std::mem::take(lanes), counts, site.lag)];
                }
            }
            Combine::Scan(operator) if Some(dim) == site.along => {
                for (_, lanes) in &mut slices[0] {
                    *lanes = self.beat.scan(operator, std::mem::take(lanes), counts, site.lag);
                }
            }
            Combine::Reduce(operator) => {
                return Ok(pairwise(slices, |left, right| self.joined(operator, [left, right], counts)));
            }
            Combine::Scan(operator) => {
                for at in 1..slices.len() {
                    slices[at] = self.joined(operator, [&slices[at - 1], &slices[at]], counts);
                }
            }
        }
        Ok(slices.concat())
    }

    /// At the points of the right one.
    fn joined(&mut self, operator: &Operator, [left, right]: [&[Results]; 2], counts: &[Value]) -> Vec<Results> {
        let join = |((_, left), (point, right)): (&Results, &Results)| {
            let lane =
                |lane: usize| self.beat.apply(&operator.0, &[&left[lane][..], &right[lane]].concat(), counts[lane]);
            (point.clone(), (0..counts.len()).map(lane).collect())
        };
        left.iter().zip(right).map(join).collect()
    }

    fn evaluate(&mut self, site: &Site, point: &[i64], lane: i64) -> Result<Tuple, String> {
        let argument = |operand: &Operand| match operand {
            Operand::Read(access) => self.read(site, access, point, lane),
            Operand::Index(affine) => {
                Ok(self.beat.b.convert(self.index(site, affine, point, lane), Element::Number(mdh::ScalarType::Si64)))
            }
        };
        let arguments = site.stage.operands.iter().map(argument).collect::<Result<Vec<_>, _>>()?;
        Ok(self.beat.apply(&site.stage.function, &arguments, site.counts[lane as usize]))
    }

    fn written(
        &self,
        site: &Site,
        write: &Access,
        result: usize,
        all: &[Results],
        is_total: bool,
    ) -> Result<Signal, String> {
        let buffer = &self.kernel.buffers[write.buffer];
        let address = self.kernel.address(write, site.extents.len()).expect("an output view is affine");
        let mut all = Vec::from_iter(all.iter().map(|(point, lanes)| (value_at(&address, point), lanes)));
        all.sort_by_key(|&(cell, _)| cell);
        let points = site.along.filter(|&dim| !site.stage.combine[dim].collapses()).map(|dim| site.extents[dim]);
        let fields = all.len() as i64;
        let is_in_order = all.iter().map(|&(cell, _)| cell).eq(0..fields)
            && points.is_none_or(|points| points == 1 || site.step(&address) == fields)
            && buffer.cells(&[]) as i64 == fields * points.unwrap_or(1);
        let fields = all.iter().map(|(_, lanes)| Vec::from_iter(lanes.iter().map(|tuple| tuple[result])));
        match points {
            _ if !is_in_order => {
                Err(format!("a circuit must write all of `{}`, in the order of its stream", buffer.name))
            }
            Some(points) => Ok(Signal::Stream(Stream { fields: fields.collect(), lag: site.lag, points, flags: None })),
            None => Ok(Signal::Held { cells: fields.flatten().collect(), is_total }),
        }
    }
}
