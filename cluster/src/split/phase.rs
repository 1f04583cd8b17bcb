//! The kernel of one phase. All ranks run the same one, on their parts of the buffers, and size arguments say which rows they have.

use std::collections::BTreeSet;
use std::ops::Range;

use cranelift_entity::EntityRef;
use mdh::{
    Access, Affine, Buffer, BufferId, Combine, Grouping, Kernel, Operand, Operator, Position, Role, Size, Stage,
};

use super::reach::{Reach, Window};
use super::{read_along, runs_of};

pub struct Phase {
    pub kernel: Kernel,
    /// For each of its inputs and outputs: the buffer of the whole kernel, and the part of that unless it is all.
    pub inputs: Vec<(BufferId, Option<Window>)>,
    pub outputs: Vec<(BufferId, Option<Window>)>,
    /// Otherwise rank 0 runs it alone.
    pub shared: Option<Shared>,
    arguments: Vec<Argument>,
}

pub struct Shared {
    pub rows: usize,
    /// If the rows are groups: the input with their first members. Each rank needs its own, counted from 0.
    pub runs: Option<BufferId>,
    pub merges: Vec<Merge>,
}

/// Combines the totals of two ranks.
pub struct Merge {
    /// Their positions among the phase's outputs.
    pub outputs: Vec<usize>,
    /// It takes the number of cells, the totals of the earlier rows, and those of the later ones.
    pub kernel: Kernel,
}

/// Those of one rank.
#[derive(Clone, Default)]
pub struct Rows {
    pub own: Range<usize>,
    /// If they are groups.
    pub members: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Argument {
    Given(i64),
    /// Each says whether it is of the members.
    Count(bool),
    First(bool),
    Start(Window),
    Length(Window),
}

impl Rows {
    fn get(&self, is_of_members: bool) -> &Range<usize> {
        if is_of_members { &self.members } else { &self.own }
    }

    pub fn cells(&self, window: &Window) -> Range<usize> {
        window.cells(self.get(window.is_of_members))
    }
}

/// A buffer of the phase.
struct Slot {
    buffer: BufferId,
    reach: Option<Reach>,
    is_written: bool,
}

struct Builder<'a> {
    whole: &'a Kernel,
    sizes: &'a [i64],
    is_spread: &'a dyn Fn(BufferId) -> bool,
    slots: Vec<Slot>,
    arguments: Vec<Argument>,
}

impl Phase {
    /// Each stage has the dimension that is shared out, or none has. What the phase writes `leaves` it if others read that.
    pub(super) fn of(
        whole: &Kernel,
        sizes: &[i64],
        stages: &[(&Stage, Option<usize>)],
        is_spread: &dyn Fn(BufferId) -> bool,
        leaves: &dyn Fn(BufferId) -> bool,
    ) -> Self {
        let arguments = sizes.iter().map(|&size| Argument::Given(size)).collect();
        let mut builder = Builder { whole, sizes, is_spread, slots: Vec::new(), arguments };
        stages.iter().for_each(|&(stage, dim)| builder.add_slots(stage, dim));
        builder.slots.sort_by_key(|slot| slot.buffer);
        let (first, dim) = stages[0];
        let runs = dim.and(runs_of(first));
        let totals = Vec::from_iter(stages.iter().filter_map(|&(stage, dim)| match &stage.combine[dim?] {
            Combine::Reduce(operator) => Some((stage, operator)),
            _ => None,
        }));

        let (mut kernel, mut inputs, mut outputs) = (Kernel::new(&whole.name), Vec::new(), Vec::new());
        for number in 0..builder.slots.len() {
            let Slot { buffer, ref reach, is_written } = builder.slots[number];
            let is_total = totals.iter().any(|(stage, _)| stage.writes().any(|write| write.buffer == buffer));
            let (port, mut own) = ((buffer, reach.as_ref().map(|it| it.window)), builder.buffer(number, runs));
            match own.role {
                Role::Constant(_) => {}
                _ if !is_written => (own.role, ()) = (Role::Input, inputs.push(port)),
                _ if is_total || leaves(buffer) => (own.role, ()) = (Role::Output, outputs.push(port)),
                _ => {}
            }
            kernel.buffers.push(own);
        }
        kernel.stages = stages.iter().map(|&(stage, dim)| builder.stage(stage, dim)).collect();

        let merge = |&(stage, operator): &(&Stage, &Operator)| {
            let position = |write: &Access| outputs.iter().position(|&(buffer, _)| buffer == write.buffer);
            Merge { outputs: stage.writes().filter_map(position).collect(), kernel: merging(operator) }
        };
        let merges = totals.iter().map(merge).collect();
        let shared = dim.map(|dim| Shared { rows: first.extents[dim].evaluate(sizes) as usize, runs, merges });
        let arguments = keep_used_arguments(&mut kernel, &builder.arguments);
        Self { kernel, inputs, outputs, shared, arguments }
    }

    pub fn sizes(&self, rows: &Rows) -> Vec<i64> {
        let positions = |window: &Window| window.positions(rows.get(window.is_of_members));
        let value = |argument: &Argument| match argument {
            Argument::Given(size) => *size,
            Argument::Count(is_of_members) => rows.get(*is_of_members).len() as i64,
            Argument::First(is_of_members) => rows.get(*is_of_members).start as i64,
            Argument::Start(window) => positions(window).start,
            Argument::Length(window) => positions(window).end - positions(window).start,
        };
        self.arguments.iter().map(value).collect()
    }
}

impl Builder<'_> {
    fn argument(&mut self, argument: Argument) -> Size {
        Size::argument(self.arguments.iter().position(|known| *known == argument).unwrap_or_else(|| {
            self.arguments.push(argument);
            self.arguments.len() - 1
        }))
    }

    /// A part that does not depend on the rows is only worth taking where the whole would have to be gathered.
    fn read_reach(&self, stage: &Stage, read: &Access, dim: Option<usize>) -> Option<Reach> {
        let mut reach = Reach::of(&self.whole.buffers, self.sizes, stage, read, dim.map(|dim| read_along(stage, dim)))?;
        reach.window.is_of_members = dim.and(runs_of(stage)).is_some();
        let is_constant = matches!(self.whole.buffers[read.buffer].role, Role::Constant(_));
        (!is_constant && (reach.window.moves() || (self.is_spread)(read.buffer))).then_some(reach)
    }

    fn slot(&self, buffer: BufferId, reach: &Option<Reach>, fits: fn(&Reach, &Reach) -> bool) -> Option<usize> {
        let serves = |slot: &Slot| match (&slot.reach, reach) {
            _ if slot.is_written => true,
            (Some(own), Some(reach)) => fits(own, reach),
            (own, reach) => own.is_none() && reach.is_none(),
        };
        self.slots.iter().position(|slot| slot.buffer == buffer && serves(slot))
    }

    fn add_slots(&mut self, stage: &Stage, dim: Option<usize>) {
        let reads = stage.reads().map(|read| (read.buffer, self.read_reach(stage, read, dim)));
        for (buffer, reach) in Vec::from_iter(reads.chain(runs_of(stage).map(|starts| (starts, None)))) {
            match self.slot(buffer, &reach, Reach::is_near).map(|known| &mut self.slots[known]) {
                Some(Slot { reach: Some(own), is_written: false, .. }) => own.widen(reach.expect("it is near")),
                Some(_) => {}
                None => self.slots.push(Slot { buffer, reach, is_written: false }),
            }
        }
        for write in stage.writes() {
            let kept = dim.filter(|&dim| !stage.combine[dim].collapses());
            let reach = kept.and_then(|_| Reach::of(&self.whole.buffers, self.sizes, stage, write, dim));
            self.slots.push(Slot { buffer: write.buffer, reach, is_written: true });
        }
    }

    fn buffer(&mut self, number: usize, runs: Option<BufferId>) -> Buffer {
        let (buffer, reach) = (self.slots[number].buffer, self.slots[number].reach.clone());
        let whole @ Buffer { name, ty, role, .. } = &self.whole.buffers[buffer];
        let (axis, length) = match reach {
            None if runs == Some(buffer) => (0, self.argument(Argument::Count(false)) + 1),
            None => return whole.clone(),
            Some(Reach { axis, step, low, high, window }) => {
                let rows = self.argument(Argument::Count(window.is_of_members));
                let length = match () {
                    () if window.is_tiled() => step * rows,
                    () if window.is_plain() => step * (rows - 1) + high - low + 1,
                    () => self.argument(Argument::Length(window)),
                };
                (axis, length)
            }
        };
        let mut own = whole.clone();
        own.shape[axis] = length;
        let is_dense = *whole == Buffer::dense(name, *ty, whole.shape.clone(), role.clone());
        if is_dense { Buffer::dense(name, *ty, own.shape, own.role) } else { own }
    }

    fn stage(&mut self, stage: &Stage, dim: Option<usize>) -> Stage {
        let mut own = stage.clone();
        // Each dimension that is cut, with its first index.
        let mut firsts = Vec::new();
        let members = dim.and(runs_of(stage)).map(|_| (stage.dimensions() - 1, true));
        for (dim, is_of_members) in dim.map(|dim| (dim, false)).into_iter().chain(members) {
            own.extents[dim] = self.argument(Argument::Count(is_of_members));
            firsts.push((dim, self.argument(Argument::First(is_of_members))));
        }
        let shift = |index: &mut Affine| {
            index.offset =
                firsts.iter().fold(index.offset.clone(), |sum, (dim, first)| sum + first.clone() * &index.steps[*dim]);
        };
        for operand in &mut own.operands {
            if let Operand::Index(index) = operand {
                shift(index);
            }
        }
        if let Some(Grouping::Runs(starts)) = &mut own.grouping {
            *starts = BufferId::new(self.slot(*starts, &None, Reach::contains).expect("it was added"));
        }
        own.with_accesses(&mut |access| {
            let reach = self.read_reach(stage, access, dim);
            let number = self.slot(access.buffer, &reach, Reach::contains).expect("it was added");
            let reach = self.slots[number].reach.clone();
            access.buffer = BufferId::new(number);
            for (axis, position) in access.positions.iter_mut().enumerate() {
                let Position::Affine(index) = position else { continue };
                match reach.as_ref().filter(|reach| reach.axis == axis) {
                    Some(reach) if reach.window.is_tiled() => {}
                    Some(reach) if reach.window.is_plain() => index.offset = index.offset.clone() - &reach.low,
                    Some(reach) => {
                        shift(index);
                        index.offset = index.offset.clone() - self.argument(Argument::Start(reach.window));
                    }
                    None => shift(index),
                }
            }
        })
    }
}

/// Numbers them from 0, so that equal work has equal keys.
fn keep_used_arguments(kernel: &mut Kernel, all: &[Argument]) -> Vec<Argument> {
    let mut used = BTreeSet::new();
    change_arguments(kernel, &mut |number| (used.insert(number), Size::argument(number)).1);
    change_arguments(kernel, &mut |number| Size::argument(used.range(..number).count()));
    kernel.size_arguments = used.len();
    used.into_iter().map(|number| all[number]).collect()
}

fn change_arguments(kernel: &mut Kernel, change: &mut dyn FnMut(usize) -> Size) {
    let mut replace = |size: &mut Size| *size = size.substitute(change);
    kernel.buffers.values_mut().flat_map(|it| it.shape.iter_mut().chain(&mut it.strides)).for_each(&mut replace);
    kernel.stages = std::mem::take(&mut kernel.stages).into_iter().map(|it| it.with_sizes(&mut replace)).collect();
}

fn merging(Operator(function): &Operator) -> Kernel {
    let (mut kernel, cells) = (Kernel { size_arguments: 1, ..Kernel::new("merge") }, vec![Size::argument(0)]);
    let mut whole = |name: &str, ty, role| {
        let name = format!("{name}{}", kernel.buffers.len());
        Access::of_dims(kernel.buffers.push(Buffer::dense(name, ty, cells.clone(), role)), 1, &[0])
    };
    let operands = function.argument_types().iter().map(|&ty| Operand::Read(whole("in", ty, Role::Input))).collect();
    let outputs = function.result_types().into_iter().map(|ty| Some(whole("out", ty, Role::Output))).collect();
    let (function, combine) = (function.clone(), vec![Combine::Concat]);
    kernel.stages.push(Stage { extents: cells, operands, function, combine, outputs, grouping: None });
    kernel
}
