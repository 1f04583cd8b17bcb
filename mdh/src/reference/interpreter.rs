//! Walking a stage's index space: reading, applying the scalar function, and combining.

use std::collections::HashMap;
use std::ops::Range;

use cranelift_entity::{EntityRef, PrimaryMap};

use super::value;
use super::value::{Failures, Use, Value};
use crate::lattice::{Equation, Linear};
use crate::{
    Access, BufferId, Cells, Combine, Grouping, Kernel, Operand, Operator, Outside, Position, Role, Scalar, Stage,
};

const POINTS_BETWEEN_POLLS: u64 = 1 << 14;

/// The caller asked to stop.
pub struct Stopped;

/// A stage with its sizes evaluated.
pub struct Plan<'a> {
    pub stage: &'a Stage,
    pub extents: Vec<i64>,
    operands: Vec<Source<'a>>,
    /// The address that each result is written to.
    pub outputs: Vec<Option<(BufferId, Linear)>>,
    /// For each dimension: its results are final, as the next operator outwards is another one.
    settles: Vec<bool>,
}

enum Source<'a> {
    Index(Linear),
    Read(BufferId, Linear),
    /// Each axis has its position, its size and its stride.
    Guarded(&'a Access, Vec<(Source<'a>, i64, i64)>),
}

pub fn plan<'a>(kernel: &'a Kernel, sizes: &[i64]) -> Vec<Plan<'a>> {
    let plan_stage = |stage: &'a Stage| {
        let dimensions = stage.dimensions();
        let operand = |operand: &'a Operand| match operand {
            Operand::Index(affine) => Source::Index(Linear::new(affine, sizes)),
            Operand::Read(access) => Source::read(kernel, access, dimensions, sizes),
        };
        let output = |access: &Access| (access.buffer, Linear::address(kernel, access, dimensions, sizes));
        let settles = |dim: usize| {
            let own = stage.combine[dim].operator();
            own.is_some() && own != stage.combine[..dim].iter().rev().find_map(Combine::operator)
        };
        Plan {
            stage,
            extents: stage.extents_at(sizes),
            operands: stage.operands.iter().map(operand).collect(),
            outputs: stage.outputs.iter().map(|access| access.as_ref().map(output)).collect(),
            settles: (0..dimensions).map(settles).collect(),
        }
    };
    kernel.stages.iter().map(plan_stage).collect()
}

impl<'a> Source<'a> {
    fn read(kernel: &Kernel, access: &'a Access, dimensions: usize, sizes: &[i64]) -> Self {
        if access.outside == Outside::Never {
            return Self::Read(access.buffer, Linear::address(kernel, access, dimensions, sizes));
        }
        let buffer = &kernel.buffers[access.buffer];
        let axis = |(axis, position): (usize, &'a Position)| {
            let position = match position {
                Position::Affine(affine) => Self::Index(Linear::new(affine, sizes)),
                Position::Indirect(inner) => Self::read(kernel, inner, dimensions, sizes),
            };
            (position, buffer.shape[axis].evaluate(sizes), buffer.strides[axis].evaluate(sizes))
        };
        Self::Guarded(access, access.positions.iter().enumerate().map(axis).collect())
    }
}

impl Plan<'_> {
    /// The extents of the result: 1 along reduced dimensions.
    pub fn result_extents(&self) -> Vec<i64> {
        self.extents
            .iter()
            .zip(&self.stage.combine)
            .map(|(&extent, c)| if c.collapses() { 1 } else { extent })
            .collect()
    }

    /// The indices of dimension `dim` that go into the result at `point`.
    pub fn behind(&self, dim: usize, point: &[i64]) -> Range<i64> {
        match self.stage.combine[dim] {
            Combine::Concat => point[dim]..point[dim] + 1,
            Combine::Reduce(_) => 0..self.extents[dim],
            Combine::Scan(_) => 0..point[dim] + 1,
        }
    }

    /// About how many points go into the result at `point`.
    pub fn cost(&self, point: &[i64]) -> u64 {
        let all: u64 = (0..point.len()).map(|dim| self.behind(dim, point).count() as u64).product();
        if self.stage.grouping.is_some() { all / self.extents[0] as u64 } else { all }
    }
}

enum Contents<'a> {
    Given(Cells<'a>),
    Constant(&'a [Scalar]),
    Written(Vec<Option<Value>>),
    /// Its stage has not run, so each cell is computed when it is read. The equation finds its point.
    Deferred {
        stage: usize,
        result: usize,
        equation: Equation,
    },
}

pub struct Interpreter<'a> {
    kernel: &'a Kernel,
    plans: &'a [Plan<'a>],
    buffers: PrimaryMap<BufferId, Contents<'a>>,
    /// The deferred cells that took several others to compute. Along a chain of stencils, the paths to each multiply.
    remembered: HashMap<(BufferId, i64), Value>,
    /// For a buffer of keys: each with its place, ascending.
    by_key: HashMap<BufferId, Vec<(Option<i64>, i64)>>,
    /// Blocks of results, not yet combined. A block is row-major, with a point's results side by side.
    stack: Vec<Value>,
    nodes: Vec<Value>,
    failures: Failures,
    points: u64,
    keep_going: &'a mut dyn FnMut() -> bool,
}

impl<'a> Interpreter<'a> {
    pub fn new(
        kernel: &'a Kernel,
        plans: &'a [Plan<'a>],
        inputs: &[Cells<'a>],
        keep_going: &'a mut dyn FnMut() -> bool,
    ) -> Self {
        let mut inputs = inputs.iter();
        let mut buffers: PrimaryMap<_, _> = (kernel.buffers.values())
            .map(|buffer| match &buffer.role {
                Role::Input => Contents::Given(*inputs.next().expect("cells for each input")),
                Role::Constant(values) => Contents::Constant(values),
                Role::Output | Role::Temporary => Contents::Written(Vec::new()),
                Role::View(_) => unreachable!("a kernel has no views"),
            })
            .collect();
        for (stage, plan) in plans.iter().enumerate().filter(|(_, plan)| !plan.extents.contains(&0)) {
            for (result, output) in plan.outputs.iter().enumerate() {
                let Some((buffer, address)) = output else { continue };
                let kept = plan.result_extents().into_iter().enumerate().filter(|&(_, extent)| extent > 1);
                let equation = Equation::new(kept.map(|(dim, extent)| (dim, address.steps[dim], (0, extent - 1))));
                buffers[*buffer] = Contents::Deferred { stage, result, equation };
            }
        }
        let (stack, nodes, failures) = (Vec::new(), Vec::new(), Failures::default());
        let (remembered, by_key) = Default::default();
        Self { kernel, plans, buffers, remembered, by_key, stack, nodes, failures, points: 0, keep_going }
    }

    pub fn failures(&self) -> &Failures {
        &self.failures
    }

    /// How many points have been evaluated.
    pub fn points(&self) -> u64 {
        self.points
    }

    pub fn keep_going(&mut self) -> Result<(), Stopped> {
        if (self.keep_going)() { Ok(()) } else { Err(Stopped) }
    }

    /// The cells that [`Self::run_stage`] has written to a buffer.
    pub fn written(&self, buffer: BufferId) -> impl Iterator<Item = (usize, Value)> {
        let cells = if let Contents::Written(cells) = &self.buffers[buffer] { cells.as_slice() } else { &[] };
        cells.iter().enumerate().filter_map(|(index, cell)| Some((index, (*cell)?)))
    }

    pub fn run_stage(&mut self, stage: usize, sizes: &[i64]) -> Result<(), Stopped> {
        let plan = &self.plans[stage];
        if plan.extents.contains(&0) {
            return Ok(());
        }
        let mut point = vec![0; plan.extents.len()];
        self.visit(plan, None, 0, &mut point)?;
        let (results, extents) = (std::mem::take(&mut self.stack), plan.result_extents());
        for (result, output) in plan.outputs.iter().enumerate() {
            let Some((buffer, address)) = output else { continue };
            let mut cells = vec![None; self.kernel.buffers[*buffer].cells(sizes)];
            for (number, values) in results.chunks(plan.outputs.len()).enumerate() {
                let mut rest = number as i64;
                for (index, extent) in point.iter_mut().zip(&extents).rev() {
                    (rest, *index) = (rest / extent, rest % extent);
                }
                cells[address.at(&point) as usize] = Some(values[result]);
            }
            self.buffers[*buffer] = Contents::Written(cells);
        }
        Ok(())
    }

    /// The combined results of a stage at one point of its result.
    pub fn results_at(&mut self, stage: usize, point: &[i64]) -> Result<std::vec::Drain<'_, Value>, Stopped> {
        let start = self.stack.len();
        self.visit(&self.plans[stage], Some(point), 0, &mut point.to_vec())?;
        Ok(self.stack.drain(start..))
    }

    /// Pushes the block of results over the dimensions from `dim` on, or `only` one point's of them.
    fn visit(&mut self, plan: &Plan, only: Option<&[i64]>, dim: usize, point: &mut [i64]) -> Result<(), Stopped> {
        if dim == point.len() {
            return self.apply(plan, point);
        }
        if let Some(grouping) = plan.stage.grouping.filter(|_| dim + 1 == point.len()) {
            return self.visit_group(plan, grouping, point);
        }
        let indices = only.map_or(0..plan.extents[dim], |only| plan.behind(dim, only));
        let (start, count) = (self.stack.len(), (indices.end - indices.start) as usize);
        let combine = &plan.stage.combine[dim];
        let reduction = combine.operator().filter(|_| combine.collapses() || only.is_some());
        let mut block = 0;
        for (done, index) in (1_usize..).zip(indices) {
            point[dim] = index;
            let before = self.stack.len();
            self.visit(plan, only, dim + 1, point)?;
            block = self.stack.len() - before;
            if let Some(operator) = reduction {
                // Like carries in counting: neighbours that cover equally many indices are combined.
                (0..done.trailing_zeros()).for_each(|_| self.combine_top(operator, block));
            }
        }
        match (reduction, combine) {
            (Some(operator), _) => (1..count.count_ones()).for_each(|_| self.combine_top(operator, block)),
            (None, Combine::Scan(operator)) => self.scan(operator, start, block, count),
            (None, _) => {}
        }
        if plan.settles[dim] {
            self.stack[start..].iter_mut().for_each(Value::settle);
        }
        Ok(())
    }

    fn visit_group(&mut self, plan: &Plan, grouping: Grouping, point: &mut [i64]) -> Result<(), Stopped> {
        let (group, last) = (point[0], point.len() - 1);
        let buffer = plan.stage.group_buffer().expect("the kernel is verified");
        let members: Vec<_> = match grouping {
            Grouping::Runs(_) => {
                let mut cell = |index| Ok(self.load(buffer, index)?.position().expect("an input is certain"));
                (cell(group)?.max(0)..cell(group + 1)?.min(plan.extents[last])).collect()
            }
            Grouping::Keys(_) => {
                let all = self.by_key(buffer, plan.extents[last])?;
                // A member whose key is in doubt may be in any group.
                if all.first().is_some_and(|(key, _)| key.is_none()) {
                    self.stack.extend(plan.stage.function.result_types().into_iter().map(Value::anything));
                    return Ok(());
                }
                let own = all[all.partition_point(|&(key, _)| key < Some(group))..].iter();
                own.take_while(|&&(key, _)| key == Some(group)).map(|&(_, member)| member).collect()
            }
        };
        let operator = plan.stage.combine[last].operator().expect("members are reduced");
        for (done, &member) in (1_usize..).zip(&members) {
            point[last] = member;
            self.apply(plan, point)?;
            (0..done.trailing_zeros()).for_each(|_| self.combine_top(operator, operator.components()));
        }
        (1..members.len().count_ones()).for_each(|_| self.combine_top(operator, operator.components()));
        self.stack.extend(operator.identity().filter(|_| members.is_empty()).into_iter().flatten().map(Value::from));
        self.stack.iter_mut().rev().take(operator.components()).for_each(Value::settle);
        Ok(())
    }

    fn by_key(&mut self, keys: BufferId, members: i64) -> Result<&[(Option<i64>, i64)], Stopped> {
        if !self.by_key.contains_key(&keys) {
            let with_key = |member| Ok((self.load(keys, member)?.position(), member));
            let mut all = (0..members).map(with_key).collect::<Result<Vec<_>, _>>()?;
            all.sort_unstable();
            self.by_key.insert(keys, all);
        }
        Ok(&self.by_key[&keys])
    }

    fn combine_top(&mut self, operator: &Operator, block: usize) {
        let right = self.stack.len() - block;
        self.combine(operator, [right - block, right, right - block], block);
        self.stack.truncate(right);
    }

    /// Brent and Kung's scan, in which no prefix is more than a logarithmic number of steps deep.
    fn scan(&mut self, operator: &Operator, start: usize, block: usize, count: usize) {
        let distances = (0..=count.ilog2()).map(|level| 1_usize << level);
        let upwards = distances.clone().map(|distance| (distance, 2 * distance - 1));
        let downwards = distances.rev().map(|distance| (distance, 3 * distance - 1));
        for (distance, first) in upwards.chain(downwards) {
            for right in (first..count).step_by(2 * distance) {
                self.combine(operator, [right - distance, right, right].map(|index| start + index * block), block);
            }
        }
    }

    /// Combines the blocks that start at `left` and `right` into the one at `target`.
    fn combine(&mut self, Operator(function): &Operator, [left, right, target]: [usize; 3], block: usize) {
        let (n, mut offset) = (function.results().len(), 0);
        while offset < block {
            let argument = |index: usize| self.stack[offset + if index < n { left + index } else { right + index - n }];
            value::evaluate(function, Use::Operator, argument, &mut self.nodes, &mut self.failures);
            for (slot, result) in self.stack[target + offset..].iter_mut().zip(function.results()) {
                *slot = self.nodes[result.index()];
            }
            offset += n;
        }
    }

    /// Pushes the scalar function's results at `point`.
    fn apply(&mut self, plan: &Plan, point: &[i64]) -> Result<(), Stopped> {
        self.points += 1;
        if self.points.is_multiple_of(POINTS_BETWEEN_POLLS) {
            self.keep_going()?;
        }
        let (start, function) = (self.stack.len(), &plan.stage.function);
        for operand in &plan.operands {
            let argument = self.fetch(operand, point)?;
            self.stack.push(argument);
        }
        value::evaluate(
            function,
            Use::Pointwise,
            |index| self.stack[start + index],
            &mut self.nodes,
            &mut self.failures,
        );
        self.stack.truncate(start);
        self.stack.extend(function.results().iter().map(|result| self.nodes[result.index()]));
        Ok(())
    }

    fn fetch(&mut self, source: &Source, point: &[i64]) -> Result<Value, Stopped> {
        match source {
            Source::Index(index) => Ok(Scalar::Si64(index.at(point)).into()),
            Source::Read(buffer, address) => self.load(*buffer, address.at(point)),
            Source::Guarded(access, axes) => self.fetch_guarded(access, axes, point),
        }
    }

    fn fetch_guarded(&mut self, access: &Access, axes: &[(Source, i64, i64)], point: &[i64]) -> Result<Value, Stopped> {
        let (mut address, mut is_outside) = (0, Some(false));
        for (position, size, stride) in axes {
            match self.fetch(position, point)?.position() {
                Some(position) if (0..*size).contains(&position) => address += position * stride,
                Some(position) if access.outside.moves_inside() && *size > 0 => {
                    address += access.outside.moved(position, *size) * stride;
                }
                Some(_) => is_outside = Some(true),
                None => is_outside = is_outside.filter(|&is_outside| is_outside),
            }
        }
        if let Outside::Fail(check) = access.outside {
            self.failures.note(check, is_outside);
        }
        let ty = self.kernel.buffers[access.buffer].ty;
        match (is_outside, access.outside) {
            (Some(false), _) => self.load(access.buffer, address),
            (Some(true), Outside::Fill(padding)) => Ok(padding.into()),
            (Some(true), _) => Ok(ty.of(0).into()),
            (None, _) => Ok(Value::anything(ty)),
        }
    }

    fn load(&mut self, buffer: BufferId, address: i64) -> Result<Value, Stopped> {
        let cell = match &self.buffers[buffer] {
            Contents::Given(cells) => return Ok(cells.get(address as usize).into()),
            Contents::Constant(values) => return Ok(values[address as usize].into()),
            Contents::Written(cells) => cells.get(address as usize).copied().flatten(),
            Contents::Deferred { .. } => self.compute(buffer, address)?,
        };
        // An output's cell that no point wrote holds whatever the caller left there.
        Ok(cell.unwrap_or_else(|| Value::anything(self.kernel.buffers[buffer].ty)))
    }

    fn compute(&mut self, buffer: BufferId, address: i64) -> Result<Option<Value>, Stopped> {
        let &Contents::Deferred { stage, result, ref equation } = &self.buffers[buffer] else { return Ok(None) };
        if let Some(&value) = self.remembered.get(&(buffer, address)) {
            return Ok(Some(value));
        }
        let plan = &self.plans[stage];
        let offset = plan.outputs[result].as_ref().map_or(0, |(_, address)| address.offset);
        let mut point = vec![0; plan.extents.len()];
        if !matches!(equation.solve(address - offset, &mut point, |_| true), Ok(true)) {
            return Ok(None);
        }
        let value = self.results_at(stage, &point)?.nth(result);
        if plan.stage.combine.iter().any(Combine::collapses) || plan.operands.len() > 1 {
            self.remembered.extend(value.map(|value| ((buffer, address), value)));
        }
        Ok(value)
    }
}
