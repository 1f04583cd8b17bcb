//! A group of stages as a kernel, in a canonical form, so that equal work gets equal keys.
//!
//! A transpose leaves nothing but strides. Dimensions of extent 1 are dropped, and neighbours that every access
//! walks as one are merged: `X + 1` is the same kernel for a 6x4, a 24x1 and a 1x24 matrix.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use cranelift_entity::EntityRef;
use ir::{Check, NodeId, Span};
use mdh::{
    Access, Affine, Buffer, BufferId, CheckId, Combine, Grouping, Kernel, Operand, Outside, Position, Role, ScalarType,
    Size, Stage,
};

use crate::cells::{Cells, Linear, Source};
use crate::fusion::{Group, shape_within};
use crate::placement::{Placed, Placement};

/// A kernel, and what it is called with.
pub struct Pipeline {
    pub kernel: Kernel,
    pub sizes: Vec<i64>,
    /// One for each input buffer, and for each output buffer.
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<NodeId>,
    pub checks: Vec<Check>,
}

/// The `varying` extents become size arguments.
pub fn pipeline(placed: &Placed, group: &Group, name: &str, varying: &BTreeSet<usize>) -> Pipeline {
    let Some(rows) = &group.rows else { return Builder::build(placed, group, name, varying, Form::Free) };
    let dimension = |(&stage, &dim): (&NodeId, &usize)| &placed.hom(stage).dimensions[dim];
    // Each cell of a total needs all rows of the earlier stages. The tuner can afford to check that only on fewer rows.
    let totals = group.stages.iter().zip(rows).map(dimension).filter(|(_, combine)| combine.collapses());
    let varying = &varying.iter().copied().chain(totals.map(|&(rows, _)| rows)).collect();
    let reads = group.stages.iter().flat_map(|&stage| &placed.reads[stage]);
    let flat = reads
        .into_iter()
        .all(|read| !read.cells.is_guarded())
        .then(|| Builder::build(placed, group, name, varying, Form::Flat));
    let is_one_loop =
        |stages: &[Stage]| stages.iter().all(|stage| stage.dimensions() == 1 && stage.extents == stages[0].extents);
    flat.filter(|flat| is_one_loop(&flat.kernel.stages))
        .unwrap_or_else(|| Builder::build(placed, group, name, varying, Form::Rows(rows)))
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Free,
    /// Results have a single axis, so that as many dimensions as possible merge.
    Flat,
    /// These dimensions of the stages merge with no other.
    Rows(&'a [usize]),
}

struct Builder<'a> {
    placed: &'a Placed<'a>,
    varying: &'a BTreeSet<usize>,
    pipeline: Pipeline,
    /// The results that later stages read, with their axes unless they are flat.
    shared: HashMap<NodeId, (BufferId, Option<Vec<usize>>)>,
}

/// An access before the loops are merged.
enum Draft {
    Done(Access),
    /// At this address. Its buffer gets an axis for each loop that moves through it.
    Plain(NodeId, ScalarType, Role, Affine),
    /// Along the axes of the matrix, at positions or at the cells of lists.
    Axes(NodeId, Buffer, Vec<Along>, Outside),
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
        for (number, &stage) in group.stages.iter().enumerate() {
            builder.stage(
                stage,
                &group.stages,
                form,
                if let Form::Rows(rows) = form { Some(rows[number]) } else { None },
            );
        }
        builder.pipeline.kernel.size_arguments = builder.pipeline.sizes.len();
        builder.pipeline
    }

    fn stage(&mut self, node: NodeId, group: &[NodeId], form: Form, rows: Option<usize>) {
        let (placed, hom) = (self.placed, self.placed.hom(node));
        let nest = placed.nest(node, false, &mut self.pipeline.checks);
        for (source, _) in &nest.operands {
            if let Source::Cells(Cells { node, .. }) = *source
                && placed.placements[node] == Placement::Sampled
                && !self.shared.contains_key(&node)
            {
                self.stage(node, group, form, None);
            }
        }
        let (extents, sizes) =
            (placed.extents(node), hom.dimensions.iter().map(|&(extent, _)| self.size(extent)).collect::<Vec<_>>());
        let mut drafts: Vec<_> = nest
            .operands
            .iter()
            .map(|(source, span)| match source {
                Source::Index(index) => Draft::Index(self.affine(index)),
                Source::Cells(cells) => self.draft(cells, &extents, Role::Input, *span),
            })
            .collect();
        let written = Cells::written(node, hom);
        self.declare(&written, group, form);
        drafts.push(self.draft(&written, &extents, Role::Output, Span::default()));

        let spared: Vec<_> = rows.into_iter().chain(hom.is_keyed.then_some(0)).collect();
        let affines: Vec<_> = drafts.iter().flat_map(Draft::affines).collect();
        let loops = Loops::merged(&sizes, &nest.combine, &affines, &spared);
        let mut operands: Vec<_> = drafts.into_iter().map(|draft| self.finish(draft, &loops)).collect();
        let mut outputs = vec![None; nest.function.results().len()];
        outputs[0] = operands.pop().and_then(|output| output.access().cloned());
        let (Loops { extents, combine, .. }, grouping) =
            (loops, hom.is_keyed.then(|| Grouping::Keys(operands.len() - 1)));
        self.pipeline.kernel.stages.push(Stage {
            extents,
            operands,
            function: nest.function,
            combine,
            outputs,
            grouping,
        });
    }

    /// Gives a result its buffer, if later stages of the kernel read it.
    fn declare(&mut self, written: &Cells, group: &[NodeId], form: Form) {
        let (placed, node) = (self.placed, written.node);
        let inside = placed.reads[node].iter().filter(|read| group.contains(&read.stage)).count();
        if inside == 0 {
            return;
        }
        let axes = shape_within(placed, node, group)
            .expect("such stages are not joined")
            .filter(|_| !matches!(form, Form::Flat));
        let shape = match &axes {
            Some(axes) => axes.iter().map(|&extent| self.size(extent)).collect(),
            None => vec![written.axes.iter().fold(Size::from(1), |cells, axis| cells * self.size(axis.extent))],
        };
        let is_needed = placed.is_exported[node] || inside < placed.reads[node].len();
        let buffer = match is_needed && placed.placements[node] != Placement::Sampled {
            true => self.argument(node, Buffer::dense("", written.ty, shape, Role::Output)),
            false => self.pipeline.kernel.buffers.push(Buffer::dense(
                format!("temp{}", self.shared.len()),
                written.ty,
                shape,
                Role::Temporary,
            )),
        };
        self.shared.insert(node, (buffer, axes));
    }

    fn draft(&mut self, cells: &Cells, extents: &[usize], role: Role, span: Span) -> Draft {
        let shape = cells.axes.iter().map(|axis| self.size(axis.extent)).collect();
        let buffer = Buffer::dense("", cells.ty, shape, role.clone());
        let positions: Vec<_> = cells.axes.iter().map(|axis| self.affine(&axis.at)).collect();
        let zero = Affine::constant(extents.len(), 0);
        let long = || {
            positions
                .iter()
                .zip(&buffer.strides)
                .zip(&cells.axes)
                .filter(|(_, axis)| axis.extent != 1)
                .map(|(it, _)| it)
        };
        let address = long().fold(zero.clone(), |sum, (position, stride)| sum.plus(stride, position));
        match self.shared.get(&cells.node) {
            Some(&(buffer, None)) => return Draft::Done(Access::affine(buffer, [address])),
            Some((buffer, Some(axes))) if !cells.is_guarded() => {
                let mut long = long().map(|(position, _)| position.clone());
                let position =
                    |&extent: &usize| if extent == 1 { zero.clone() } else { long.next().expect("the axes agree") };
                return Draft::Done(Access::affine(*buffer, axes.iter().map(position)));
            }
            None if cells.is_plain(extents) => return Draft::Plain(cells.node, cells.ty, role, address),
            _ => {}
        }
        let outside = match cells.outside {
            ir::Outside::Never => Outside::Never,
            ir::Outside::Fill(value) => Outside::Fill(value),
            ir::Outside::Fail(message) => {
                self.pipeline.checks.push(Check { span, message });
                Outside::Fail(CheckId::new(self.pipeline.checks.len() - 1))
            }
        };
        let position = |(axis, position): (&crate::cells::Axis, Affine)| {
            axis.list_cells()
                .map_or(Along::Position(position), |list| Along::List(self.draft(&list, extents, Role::Input, span)))
        };
        Draft::Axes(cells.node, buffer, cells.axes.iter().zip(positions).map(position).collect(), outside)
    }

    fn finish(&mut self, draft: Draft, loops: &Loops) -> Operand {
        let n = loops.extents.len();
        Operand::Read(match draft {
            Draft::Index(index) => return Operand::Index(index.substitute(n, &loops.indices)),
            Draft::Done(access) => access.substitute(n, &loops.indices),
            Draft::Plain(node, ty, role, address) => {
                let steps = address.substitute(n, &loops.indices).steps;
                let mut dims: Vec<_> = (0..n).filter(|&dim| !steps[dim].is_zero()).collect();
                dims.sort_by_key(|&dim| Reverse(steps[dim].evaluate(&self.pipeline.sizes)));
                let (shape, strides) = dims.iter().map(|&dim| (loops.extents[dim].clone(), steps[dim].clone())).unzip();
                Access::of_dims(self.argument(node, Buffer { name: String::new(), ty, shape, strides, role }), n, &dims)
            }
            Draft::Axes(node, buffer, positions, outside) => {
                let position = |position: Along| match position {
                    Along::Position(affine) => Position::Affine(affine.substitute(n, &loops.indices)),
                    Along::List(list) => {
                        Position::Indirect(self.finish(list, loops).access().expect("a list is read").clone().into())
                    }
                };
                let positions = positions.into_iter().map(position).collect();
                let shared = self.shared.get(&node).map(|&(buffer, _)| buffer);
                Access { buffer: shared.unwrap_or_else(|| self.argument(node, buffer)), positions, outside }
            }
        })
    }

    /// The buffer through which a matrix in memory is seen in this way.
    fn argument(&mut self, node: NodeId, buffer: Buffer) -> BufferId {
        let Pipeline { kernel, inputs, outputs, .. } = &mut self.pipeline;
        let is_same = |&((_, known), &input): &((BufferId, &Buffer), &NodeId)| {
            input == node && known.shape == buffer.shape && known.strides == buffer.strides
        };
        if let Some(((id, _), _)) = kernel.inputs().zip(&*inputs).find(is_same) {
            return id;
        }
        let (prefix, nodes) = if buffer.role == Role::Input { ("in", inputs) } else { ("out", outputs) };
        nodes.push(node);
        kernel.buffers.push(Buffer { name: format!("{prefix}{}", nodes.len() - 1), ..buffer })
    }

    fn size(&mut self, extent: usize) -> Size {
        if !self.varying.contains(&extent) {
            return (extent as i64).into();
        }
        let sizes = &mut self.pipeline.sizes;
        Size::argument(sizes.iter().position(|&size| size == extent as i64).unwrap_or_else(|| {
            sizes.push(extent as i64);
            sizes.len() - 1
        }))
    }

    /// An offset that is an extent's last index, or minus an extent, changes with that extent.
    fn affine(&mut self, Linear { offset, steps }: &Linear) -> Affine {
        let offset = match *offset {
            0 => 0.into(),
            1.. => self.size(*offset as usize + 1) - 1,
            ..0 => self.size(offset.unsigned_abs() as usize) * -1,
        };
        Affine { offset, steps: steps.iter().map(|&step| step.into()).collect() }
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
