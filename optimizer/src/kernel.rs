//! A group of stages as a kernel, in a canonical form, so that equal work gets equal keys.
//!
//! A transpose leaves nothing but strides. Dimensions of extent 1 are dropped, and neighbours that every access
//! walks as one are merged: `X + 1` is the same kernel for a 6x4, a 24x1 and a 1x24 matrix.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use cranelift_entity::EntityRef;
use ir::{Check, EncodedInput};
use mdh::graph::NodeId;
use mdh::{
    Access, Affine, Buffer, BufferId, CheckId, Combine, Kernel, Operand, Outside, Position, Producer, Role, Size, Stage,
};

use crate::fusion::{Group, shape_within};
use crate::placement::{Placed, Placement};

/// A fused kernel is named after this many of its operations.
const LABELS: usize = 3;
/// A tile of more would have too few rows in a cache.
const MOST_DECODED_COLUMNS: i64 = 512;

/// A kernel, and what it is called with.
pub struct Pipeline {
    pub kernel: Kernel,
    /// Its size arguments, in terms of the graph's.
    pub sizes: Vec<Size>,
    /// The graph's buffer for each input of the kernel, and for each output.
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    pub checks: Vec<Check>,
}

impl Pipeline {
    /// For these size arguments of the graph.
    pub fn sizes_at(&self, arguments: &[i64]) -> Vec<i64> {
        self.sizes.iter().map(|size| size.evaluate(arguments)).collect()
    }
}

/// Numbers the checks of `stages` from 0, in the order of the program, and gives what each means.
pub fn with_own_checks(placed: &Placed, stages: &mut Vec<Stage>) -> Vec<Check> {
    let used = Vec::from_iter(BTreeSet::from_iter(stages.iter().flat_map(Stage::checks)));
    let number = |check| CheckId::new(used.binary_search(&check).expect("it is used"));
    *stages = stages.drain(..).map(|stage| stage.with_checks_renumbered(&number)).collect();
    used.iter().map(|&check| placed.graph.checks[check]).collect()
}

/// The `varying` extents become size arguments. Only a kernel that `has_sweeps` can decode for several stages without a dense copy.
pub fn pipeline(placed: &Placed, group: &Group, varying: &BTreeSet<usize>, has_sweeps: bool) -> Pipeline {
    let mut labels = Vec::new();
    for label in group.stages.iter().map(|&stage| placed.graph.origins[stage].label) {
        labels.extend((labels.len() < LABELS && !labels.contains(&label)).then_some(label));
    }
    let name = &labels.join("+");
    let Some(rows) = &group.rows else { return Builder::build(placed, group, name, varying, Form::Free) };
    let stages = || group.stages.iter().filter_map(|&node| placed.stage(node));
    // Each cell of a total needs all rows of the earlier stages. The tuner can afford to check that only on fewer rows.
    let totals = stages().zip(rows).filter(|&(stage, &dim)| stage.combine[dim].collapses());
    let totals = totals.filter_map(|(stage, &dim)| Some(stage.extents[dim].constant()? as usize));
    let varying = &varying.iter().copied().chain(totals).collect();
    let is_unguarded =
        group.stages.iter().flat_map(|&node| placed.reads_of(node)).all(|it| it.access.outside == Outside::Never);
    let flat = is_unguarded.then(|| Builder::build(placed, group, name, varying, Form::Flat));
    let is_one_loop =
        |stages: &[Stage]| stages.iter().all(|stage| stage.dimensions() == 1 && stage.extents == stages[0].extents);
    flat.filter(|flat| is_one_loop(&flat.kernel.stages))
        .unwrap_or_else(|| Builder::build(placed, group, name, varying, Form::Rows(rows, has_sweeps)))
}

/// The inputs with a dictionary of which several stages read each row, along their common `rows`.
fn decoded_once<'a>(placed: &Placed<'a>, group: &Group, rows: &[usize]) -> Vec<&'a EncodedInput> {
    let graph = placed.graph;
    let stages = || group.stages.iter().filter_map(|&node| placed.stage(node)).zip(rows);
    let read = BTreeSet::from_iter(stages().flat_map(|(stage, _)| stage.reads().map(|read| graph.base(read.buffer))));
    let gains = |&input: &BufferId| {
        let shape = &graph.buffers[input].shape;
        let is_by_rows = |stage: &Stage, &dim: &usize, read: &Access| {
            let at = graph.positions_in(read, shape, &stage.extents);
            at.is_some_and(|at| {
                at[0].dimension() == Some(dim) && stage.extents[dim] == shape[0] && !at[1].depends_on(dim)
            })
        };
        let is_own = |read: &&Access| graph.base(read.buffer) == input;
        shape[1].constant().is_some_and(|columns| (2..=MOST_DECODED_COLUMNS).contains(&columns))
            && stages().filter(|(stage, _)| stage.reads().any(|read| is_own(&read))).count() > 1
            && stages().all(|(stage, dim)| stage.reads().filter(is_own).all(|read| is_by_rows(stage, dim, read)))
    };
    let looked_up = read.into_iter().filter_map(|input| Some((input, graph.encoded_input(input)?)));
    looked_up.filter(|(input, own)| own.encoding.looks_up() && gains(input)).map(|(_, own)| own).collect()
}

/// Other scalars stay out of the key, so that one record serves all their values. A zero is seldom a parameter.
fn with_zeros_written_in(graph: &ir::Graph, stage: &Stage) -> Stage {
    let zero =
        |read: &Access| graph.scalar_in(read.buffer).filter(|it| it.bits() == 0 && read.outside == Outside::Never);
    if stage.grouping.is_some() || stage.operands.iter().filter_map(Operand::access).all(|read| zero(read).is_none()) {
        return stage.clone();
    }
    let stage = stage.composed(&graph.buffers, &|read| zero(read).map_or(Producer::Memory, Producer::Constant));
    Stage { function: stage.function.with_constants_at_first_use(), ..stage }
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Free,
    /// Results have a single axis, so that as many dimensions as possible merge.
    Flat,
    /// These dimensions of the stages merge with no other. The flag says whether decoding may get a stage of its own.
    Rows(&'a [usize], bool),
}

struct Builder<'a> {
    placed: &'a Placed<'a>,
    varying: &'a BTreeSet<usize>,
    pipeline: Pipeline,
    /// The results that later stages read, with their shapes in the graph unless they are flat.
    shared: HashMap<BufferId, (BufferId, Option<Vec<Size>>)>,
}

/// An access before the loops are merged. Its buffer is still the graph's.
enum Draft {
    /// To a buffer of the kernel.
    Done(Access),
    /// It reaches every cell once, at this address. Its buffer gets an axis for each loop that moves through it.
    Plain(BufferId, Role, Affine),
    /// Along the axes of its view, at positions or at the cells of lists.
    Axes(BufferId, Buffer, Vec<Along>, Outside),
    Index(Affine),
}

enum Along {
    Position(Affine),
    List(Draft),
}

impl<'a> Builder<'a> {
    fn build(placed: &'a Placed, group: &Group, name: &str, varying: &'a BTreeSet<usize>, form: Form) -> Pipeline {
        let (sizes, inputs, outputs, checks) = Default::default();
        let pipeline = Pipeline { kernel: Kernel::new(name), sizes, inputs, outputs, checks };
        let mut builder = Self { placed, varying, pipeline, shared: HashMap::new() };
        if let Form::Rows(rows, true) = form {
            decoded_once(placed, group, rows).into_iter().for_each(|input| builder.decode(input));
        }
        for (number, &stage) in group.stages.iter().enumerate() {
            builder.stage(
                stage,
                &group.stages,
                form,
                if let Form::Rows(rows, _) = form { Some(rows[number]) } else { None },
            );
        }
        builder.pipeline.checks = with_own_checks(placed, &mut builder.pipeline.kernel.stages);
        builder.pipeline.kernel.size_arguments = builder.pipeline.sizes.len();
        builder.pipeline
    }

    fn decode(&mut self, input: &EncodedInput) {
        let Buffer { ty, shape: axes, .. } = &self.placed.graph.buffers[input.decoded];
        let (name, shape) =
            (format!("temp{}", self.shared.len()), axes.iter().map(|extent| self.size(extent)).collect());
        let buffer = self.pipeline.kernel.buffers.push(Buffer::dense(name, *ty, shape, Role::Temporary));
        self.shared.insert(input.decoded, (buffer, Some(axes.clone())));
        self.push(&self.placed.graph.decoder(input), Some(1), |_| {});
    }

    fn stage(&mut self, node: NodeId, group: &[NodeId], form: Form, rows: Option<usize>) {
        let (placed, graph) = (self.placed, self.placed.graph);
        let mut stage = with_zeros_written_in(graph, placed.stage(node).expect("it has loops of its own"));
        // Only a dense matrix can be gathered from at the entries of a sparse one.
        let meets_sparse = || {
            group.iter().any(|&it| placed.meets_sparse(it)) || stage.reads().any(|it| graph.is_from_sparse(it.buffer))
        };
        if stage.reads().any(|read| graph.encoded_input(read.buffer).is_some()) && !meets_sparse() {
            stage = graph.decoding(&stage, &Vec::from_iter(self.shared.keys().copied()));
        }
        for read in stage.reads() {
            let is_due = |&producer: &NodeId| {
                placed.placements[producer] == Placement::Sampled && !self.shared.contains_key(&graph.base(read.buffer))
            };
            graph.producer(read.buffer).filter(is_due).into_iter().for_each(|it| self.stage(it, group, form, None));
        }
        self.push(&stage, rows, |this| stage.writes().for_each(|write| this.declare(write.buffer, node, group, form)));
    }

    /// `declare` is called between its reads and its writes, which is the order of the kernel's buffers.
    fn push(&mut self, stage: &Stage, rows: Option<usize>, declare: impl FnOnce(&mut Self)) {
        let sizes: Vec<_> = stage.extents.iter().map(|extent| self.size(extent)).collect();
        let draft = |operand: &Operand| match operand {
            Operand::Index(index) => Draft::Index(self.affine(index)),
            Operand::Read(read) => self.draft(read, stage, Role::Input),
        };
        let operands: Vec<_> = stage.operands.iter().map(draft).collect();
        declare(self);
        let outputs: Vec<_> =
            stage.outputs.iter().map(|it| Some(self.draft(it.as_ref()?, stage, Role::Output))).collect();

        let spared: Vec<_> = rows.into_iter().chain(stage.grouping.map(|_| 0)).collect();
        let affines: Vec<_> = operands.iter().chain(outputs.iter().flatten()).flat_map(Draft::affines).collect();
        let loops = Loops::merged(&sizes, &stage.combine, &affines, &spared);
        let operands = operands.into_iter().map(|draft| self.finish(draft, &loops)).collect();
        let outputs = outputs.into_iter().map(|draft| self.finish(draft?, &loops).access().cloned()).collect();
        let (Loops { extents, combine, .. }, function) = (loops, stage.function.clone());
        self.pipeline.kernel.stages.push(Stage {
            extents,
            operands,
            function,
            combine,
            outputs,
            grouping: stage.grouping,
        });
    }

    /// Gives a result its buffer, if later stages of the kernel read it.
    fn declare(&mut self, result: BufferId, node: NodeId, group: &[NodeId], form: Form) {
        let (placed, Buffer { ty, shape: own, .. }) = (self.placed, &self.placed.graph.buffers[result]);
        let inside = placed.reads[result].iter().filter(|read| group.contains(&read.stage)).count();
        if inside == 0 {
            return;
        }
        let axes = shape_within(placed, result, group).expect("such stages are not joined");
        let axes = axes.filter(|_| !matches!(form, Form::Flat));
        let shape = match &axes {
            Some(axes) => axes.iter().map(|extent| self.size(extent)).collect(),
            None => vec![own.iter().map(|extent| self.size(extent)).product()],
        };
        let is_needed = placed.exported.contains(result) || inside < placed.reads[result].len();
        let buffer = match is_needed && placed.placements[node] != Placement::Sampled {
            true => self.argument(result, Buffer::dense("", *ty, shape, Role::Output)),
            false => {
                let name = format!("temp{}", self.shared.len());
                self.pipeline.kernel.buffers.push(Buffer::dense(name, *ty, shape, Role::Temporary))
            }
        };
        self.shared.insert(result, (buffer, axes));
    }

    fn draft(&mut self, access: &Access, stage: &Stage, role: Role) -> Draft {
        let (graph, n) = (self.placed.graph, stage.dimensions());
        let (base, view) = (graph.base(access.buffer), &graph.buffers[access.buffer]);
        let is_table = matches!(graph.buffers[base].role, Role::Constant(_)) && graph.scalar_in(base).is_none();
        let role = if is_table { graph.buffers[base].role.clone() } else { role };
        let buffer = Buffer::dense("", view.ty, view.shape.iter().map(|it| self.size(it)).collect(), role.clone());
        match (self.shared.get(&base).cloned(), self.plain_address(access, stage)) {
            (Some((shared, None)), plain) => {
                let axes = access.affine_positions().into_iter().flatten().zip(&buffer.strides);
                let general =
                    || axes.fold(Affine::constant(n, 0), |sum, (at, stride)| sum.plus(stride, &self.affine(at)));
                return Draft::Done(Access::affine(shared, [plain.unwrap_or_else(general)]));
            }
            (Some((shared, Some(shape))), _)
                if let Some(positions) = graph.positions_in(access, &shape, &stage.extents) =>
            {
                return Draft::Done(Access::affine(shared, positions.iter().map(|at| self.affine(at))));
            }
            (None, Some(address)) => return Draft::Plain(base, role, address),
            _ => {}
        }
        let position = |position: &Position| match position {
            Position::Affine(affine) => Along::Position(self.affine(affine)),
            Position::Indirect(list) => Along::List(self.draft(list, stage, Role::Input)),
        };
        Draft::Axes(base, buffer, access.positions.iter().map(position).collect(), access.outside)
    }

    /// If the indices that move it are the digits of its address, which then runs over the whole buffer.
    fn plain_address(&mut self, access: &Access, stage: &Stage) -> Option<Affine> {
        let (graph, extents, mut plain) = (self.placed.graph, &stage.extents, Affine::constant(stage.dimensions(), 0));
        let address = access.address(&graph.buffers, extents.len())?;
        let mut dims: Vec<_> =
            (0..extents.len()).filter(|&dim| extents[dim] != 1.into() && address.depends_on(dim)).collect();
        dims.sort_by_key(|&dim| address.steps[dim].evaluate(&graph.sizes));
        let (mut cells, mut stride) = (Size::from(1), Size::from(1));
        for dim in dims {
            (address.steps[dim] == cells).then_some(())?;
            plain.steps[dim] = stride.clone();
            (cells, stride) = (cells * &extents[dim], stride * self.size(&extents[dim]));
        }
        let is_whole = cells == graph.buffers[access.buffer].shape.iter().product() && !cells.is_zero();
        (access.outside == Outside::Never && address.offset.is_zero() && is_whole).then_some(plain)
    }

    fn finish(&mut self, draft: Draft, loops: &Loops) -> Operand {
        let n = loops.extents.len();
        Operand::Read(match draft {
            Draft::Index(index) => return Operand::Index(index.substitute(n, &loops.indices)),
            Draft::Done(access) => access.substitute(n, &loops.indices),
            Draft::Plain(base, role, address) => {
                let (steps, ty) = (address.substitute(n, &loops.indices).steps, self.placed.graph.buffers[base].ty);
                let mut dims: Vec<_> = (0..n).filter(|&dim| !steps[dim].is_zero()).collect();
                let sizes = self.pipeline.sizes_at(&self.placed.graph.sizes);
                dims.sort_by_key(|&dim| Reverse(steps[dim].evaluate(&sizes)));
                let (shape, strides) = dims.iter().map(|&dim| (loops.extents[dim].clone(), steps[dim].clone())).unzip();
                Access::of_dims(self.argument(base, Buffer { name: String::new(), ty, shape, strides, role }), n, &dims)
            }
            Draft::Axes(base, buffer, positions, outside) => {
                let position = |position: Along| match position {
                    Along::Position(affine) => Position::Affine(affine.substitute(n, &loops.indices)),
                    Along::List(list) => {
                        Position::Indirect(self.finish(list, loops).access().expect("a list is read").clone().into())
                    }
                };
                let positions = positions.into_iter().map(position).collect();
                let shared = self.shared.get(&base).map(|&(buffer, _)| buffer);
                Access { buffer: shared.unwrap_or_else(|| self.argument(base, buffer)), positions, outside }
            }
        })
    }

    /// The buffer through which the kernel sees one of the graph in this way.
    fn argument(&mut self, base: BufferId, buffer: Buffer) -> BufferId {
        let Pipeline { kernel, inputs, outputs, .. } = &mut self.pipeline;
        let is_same = |&((_, known), &input): &((BufferId, &Buffer), &BufferId)| {
            input == base && known.shape == buffer.shape && known.strides == buffer.strides
        };
        if let Some(((id, _), _)) = kernel.inputs().zip(&*inputs).find(is_same) {
            return id;
        }
        let (prefix, all) = match buffer.role {
            Role::Input => ("in", inputs),
            Role::Output => ("out", outputs),
            _ => {
                let table = Buffer { name: self.placed.graph.buffers[base].name.clone(), ..buffer };
                let known = kernel.buffers.iter().find(|(_, known)| **known == table).map(|(id, _)| id);
                return known.unwrap_or_else(|| kernel.buffers.push(table));
            }
        };
        all.push(base);
        kernel.buffers.push(Buffer { name: format!("{prefix}{}", all.len() - 1), ..buffer })
    }

    fn size(&mut self, extent: &Size) -> Size {
        match extent.constant() {
            Some(value) if self.varying.contains(&(value as usize)) => self.size_argument(value.into()),
            _ => self.renumbered(extent),
        }
    }

    /// In terms of the kernel's size arguments.
    fn renumbered(&mut self, size: &Size) -> Size {
        size.substitute(&mut |argument| self.size_argument(Size::argument(argument)))
    }

    fn size_argument(&mut self, size: Size) -> Size {
        let sizes = &mut self.pipeline.sizes;
        Size::argument(sizes.iter().position(|known| *known == size).unwrap_or_else(|| {
            sizes.push(size);
            sizes.len() - 1
        }))
    }

    /// An offset that is an extent's last index, or minus an extent, changes with that extent.
    fn affine(&mut self, Affine { offset, steps }: &Affine) -> Affine {
        let offset = match offset.constant() {
            None | Some(0) => self.renumbered(offset),
            Some(last @ 1..) => self.size(&(last + 1).into()) - 1,
            Some(negative @ ..0) => self.size(&(-negative).into()) * -1,
        };
        Affine { offset, steps: steps.iter().map(|step| self.renumbered(step)).collect() }
    }
}

impl Draft {
    fn affines(&self) -> Vec<&Affine> {
        match self {
            Self::Done(access) => access.affine_positions().unwrap_or_default(),
            Self::Plain(.., affine) | Self::Index(affine) => vec![affine],
            Self::Axes(_, _, positions, _) => positions
                .iter()
                .flat_map(|at| match at {
                    Along::Position(affine) => vec![affine],
                    Along::List(list) => list.affines(),
                })
                .collect(),
        }
    }
}

struct Loops {
    extents: Vec<Size>,
    combine: Vec<Combine>,
    /// For each of the md_hom's dimensions.
    indices: Vec<Affine>,
}

impl Loops {
    /// At least one is left.
    fn merged(extents: &[Size], combine: &[Combine], affines: &[&Affine], spared: &[usize]) -> Self {
        // Each with the dimension whose steps it takes.
        let mut kept: Vec<(usize, Size)> = Vec::new();
        for inner in (0..extents.len()).filter(|&dim| extents[dim] != 1.into()) {
            let continues = |&mut (outer, _): &mut (usize, Size)| {
                combine[outer] == combine[inner]
                    && !matches!(combine[inner], Combine::Scan(_))
                    && !spared.contains(&outer)
                    && !spared.contains(&inner)
                    && affines.iter().all(|affine| affine.steps[outer] == affine.steps[inner].clone() * &extents[inner])
            };
            let outer = kept.pop_if(continues).map_or(1.into(), |(_, extent)| extent);
            kept.push((inner, outer * &extents[inner]));
        }
        let n = kept.len().max(1);
        let index = |dim: usize| {
            kept.iter().position(|&(own, _)| own == dim).map_or(Affine::constant(n, 0), |at| Affine::index(n, at))
        };
        let indices = (0..extents.len()).map(index).collect();
        let (mut extents, mut combine): (Vec<_>, Vec<_>) =
            kept.into_iter().map(|(dim, extent)| (extent, combine[dim].clone())).unzip();
        extents.resize(n, 1.into());
        combine.resize(n, Combine::Concat);
        Self { extents, combine, indices }
    }
}
