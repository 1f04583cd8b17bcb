//! Kernels: buffers, and the stages that compute some of them from the others.

use serde::{Deserialize, Serialize};

use crate::buffer::{Buffer, BufferId, Buffers, Role};
use crate::{Access, Affine, CheckId, Combine, Function, Operand, Operator, Outside, Position, ScalarType, Size};

/// A pipeline of stages. It is called with its size arguments, its inputs and its outputs, the latter
/// two in the order of `buffers`. A run-time scalar is an input with no axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    /// How many size arguments its [`Size`]s refer to.
    pub size_arguments: usize,
    pub buffers: Buffers,
    /// A stage reads inputs, constants and what earlier stages wrote. Each buffer has one writer.
    pub stages: Vec<Stage>,
    /// The inputs that have the same contents in every call, ascending. What follows from them alone may be kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bound: Vec<BufferId>,
    /// In their order. They add nothing to what the stages say, but let the lowering make loops of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<Repeat>,
    /// What the user calls the indices of the stage that writes each of these buffers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indices: Vec<(BufferId, Vec<String>)>,
    /// Pairs of temporaries, the first of which lists the positions where the second is not 0, and then positions outside.
    /// They too add nothing to what the stages say, but let a stream drop points in place of gathering the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compactions: Vec<[BufferId; 2]>,
}

/// Consecutive rounds of the same stages. Each round has temporaries of its own, and of those only the next round reads any.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Repeat {
    pub first_stage: usize,
    pub stages_a_round: usize,
    /// What each round reads of the one before it, and then what the last leaves. The first are no other operand of a round.
    pub carried: Vec<Vec<BufferId>>,
}

impl Repeat {
    pub fn rounds(&self) -> usize {
        self.carried.len() - 1
    }
}

/// One `out_view ∘ md_hom ∘ inp_view`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stage {
    pub extents: Vec<Size>,
    /// The input view: one operand for each argument of `function`.
    pub operands: Vec<Operand>,
    pub function: Function,
    /// One for each dimension. The last dimension is combined first.
    pub combine: Vec<Combine>,
    /// The output view: where each result of `function` goes once combined, or `None` to drop it. An
    /// access is affine, unguarded and injective, has the result's type, and ignores reduced dimensions.
    pub outputs: Vec<Option<Access>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grouping: Option<Grouping>,
}

/// Makes the first dimension of a stage run over groups, and the last over their members, as the lines and the entries of
/// a sparse matrix do. A result combines only the members of its group, and is the identity if there are none.
///
/// The last dimension alone is combined, by one plain operation, or with keys by one for each result. No operand depends on the group.
/// Whether the checks of a member of no group count is left open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Grouping {
    /// An `si64` input that ascends from 0 or more. It has the first member of each group, and then the end of the last.
    Runs(BufferId),
    /// The number of the operand that reads each member's group, from a `ui32` buffer with a cell for each.
    Keys(usize),
}

impl Kernel {
    pub fn new(name: impl Into<String>) -> Self {
        let (buffers, stages, bound, repeats, indices, compactions) = Default::default();
        Self { name: name.into(), size_arguments: 0, buffers, stages, bound, repeats, indices, compactions }
    }

    pub fn inputs(&self) -> impl Iterator<Item = (BufferId, &Buffer)> {
        self.buffers.iter().filter(|(_, buffer)| buffer.role == Role::Input)
    }

    pub fn outputs(&self) -> impl Iterator<Item = (BufferId, &Buffer)> {
        self.buffers.iter().filter(|(_, buffer)| buffer.role == Role::Output)
    }

    /// The inputs, then the outputs.
    pub fn arguments(&self) -> impl Iterator<Item = &Buffer> {
        self.inputs().chain(self.outputs()).map(|(_, buffer)| buffer)
    }

    pub fn operand_type(&self, operand: &Operand) -> ScalarType {
        operand.ty(&self.buffers)
    }

    /// The cell that an access reaches, counted from the start of its buffer, unless it is indirect.
    pub fn address(&self, access: &Access, dimensions: usize) -> Option<Affine> {
        access.address(&self.buffers, dimensions)
    }

    /// How many cells of an output a call writes. Output views are injective, so each result is another cell.
    pub fn written_cells(&self, output: BufferId, sizes: &[i64]) -> usize {
        let writer = self.stages.iter().find(|stage| stage.writes().any(|write| write.buffer == output));
        writer.map_or(0, |stage| stage.results().evaluate(sizes) as usize)
    }

    /// Otherwise the cells that it skips keep what they held.
    pub fn writes_all_cells(&self, sizes: &[i64]) -> bool {
        self.outputs().all(|(id, buffer)| self.written_cells(id, sizes) == buffer.cells(sizes))
    }

    /// Lets the rows of an input lie any distance apart, which a new size argument gives. It is done, and `true` is returned,
    /// only if at these sizes the input is a dense matrix of this shape.
    pub fn open_pitch(&mut self, input: BufferId, sizes: &[i64], [rows, length]: [usize; 2]) -> bool {
        let are = |all: &[Size], wanted: [usize; 2]| all.iter().map(|size| size.evaluate(sizes) as usize).eq(wanted);
        let buffer = &mut self.buffers[input];
        let fits = length > 1
            && are(&buffer.shape, [rows, length])
            && are(&buffer.strides, [length, 1])
            && !self.bound.contains(&input);
        if fits {
            buffer.strides[0] = Size::argument(self.size_arguments);
            self.size_arguments += 1;
        }
        fits
    }

    /// The points of all its index spaces: a measure of its work.
    pub fn points(&self, sizes: &[i64]) -> u64 {
        self.stages.iter().map(|stage| stage.points(sizes)).fold(0, u64::saturating_add)
    }
}

impl Stage {
    /// One that copies from the first access of each pair to the second, at every point.
    pub fn copy(extents: &[Size], buffers: &Buffers, pairs: impl IntoIterator<Item = [Access; 2]>) -> Self {
        let (operands, outputs): (Vec<_>, _) =
            pairs.into_iter().map(|[from, to]| (Operand::Read(from), Some(to))).unzip();
        let function = Function::identity(&Vec::from_iter(operands.iter().map(|operand| operand.ty(buffers))));
        let combine = vec![Combine::Concat; extents.len()];
        Self { extents: extents.into(), operands, function, combine, outputs, grouping: None }
    }

    pub fn dimensions(&self) -> usize {
        self.extents.len()
    }

    pub fn extents_at(&self, sizes: &[i64]) -> Vec<i64> {
        self.extents.iter().map(|extent| extent.evaluate(sizes)).collect()
    }

    pub fn points(&self, sizes: &[i64]) -> u64 {
        let mut extents = self.extents_at(sizes);
        if let (Some(_), [groups @ (1..), .., members @ (1..)]) = (self.grouping, &mut extents[..]) {
            *members = members.saturating_add(std::mem::replace(groups, 1));
        }
        extents.into_iter().map(|extent| extent.max(0) as u64).fold(1, u64::saturating_mul)
    }

    /// The dimensions that are not reduced.
    pub fn kept(&self) -> impl Iterator<Item = usize> {
        (0..self.dimensions()).filter(|&dim| !self.combine[dim].collapses())
    }

    /// How many cells it writes to each output.
    pub fn results(&self) -> Size {
        self.kept().map(|dim| &self.extents[dim]).product()
    }

    /// Whether no two of its points are combined.
    pub fn is_elementwise(&self) -> bool {
        let is_apart = |(extent, combine): (&Size, &Combine)| *combine == Combine::Concat || *extent == 1.into();
        self.grouping.is_none() && self.extents.iter().zip(&self.combine).all(is_apart)
    }

    /// Writes one of its results to a new temporary, which has an axis for each dimension that is not reduced.
    pub fn keep(&mut self, result: usize, buffers: &mut Buffers, name: &str) -> BufferId {
        let (dims, ty) = (Vec::from_iter(self.kept()), self.function.ty(self.function.results()[result]));
        let shape = dims.iter().map(|&dim| self.extents[dim].clone()).collect();
        let buffer = buffers.push(Buffer::dense(name, ty, shape, Role::Temporary));
        self.outputs[result] = Some(Access::of_dims(buffer, self.dimensions(), &dims));
        buffer
    }

    /// The same, with a dimension of extent 1 if it has none.
    #[must_use]
    pub fn with_a_dimension(self) -> Self {
        if self.dimensions() == 0 { self.with_dimension(1.into(), Combine::Concat) } else { self }
    }

    /// Puts `index` in the place of that of `dim`, in all operands and outputs.
    pub fn reindex(&mut self, dim: usize, index: Affine) {
        let mut indices = Vec::from_iter((0..self.dimensions()).map(|own| Affine::index(self.dimensions(), own)));
        indices[dim] = index;
        self.substitute(&indices);
    }

    fn substitute(&mut self, indices: &[Affine]) {
        let n = self.dimensions();
        self.operands.iter_mut().for_each(|operand| *operand = operand.substitute(n, indices));
        self.outputs.iter_mut().flatten().for_each(|write| *write = write.substitute(n, indices));
    }

    /// The same with a last dimension, on which nothing depends yet.
    #[must_use]
    pub fn with_dimension(mut self, extent: Size, combine: Combine) -> Self {
        let n = self.dimensions();
        self.extents.push(extent);
        self.combine.push(combine);
        self.substitute(&Vec::from_iter((0..n).map(|dim| Affine::index(n + 1, dim))));
        self
    }

    /// Applies `change` to its extents, and to the offsets and steps of its indices.
    #[must_use]
    pub fn with_sizes(mut self, change: &mut dyn FnMut(&mut Size)) -> Self {
        self.extents.iter_mut().for_each(&mut *change);
        let mut within = |index: &mut Affine| index.steps.iter_mut().chain([&mut index.offset]).for_each(&mut *change);
        let indices =
            self.operands.iter_mut().filter_map(|it| if let Operand::Index(it) = it { Some(it) } else { None });
        indices.for_each(&mut within);
        self.with_accesses(&mut |access| {
            let positions = access.positions.iter_mut();
            positions
                .filter_map(|it| if let Position::Affine(it) = it { Some(it) } else { None })
                .for_each(&mut within);
        })
    }

    /// Applies `change` to every access, those behind indirect positions first.
    #[must_use]
    pub fn with_accesses(mut self, change: &mut dyn FnMut(&mut Access)) -> Self {
        let reads = self.operands.iter_mut().filter_map(|it| if let Operand::Read(it) = it { Some(it) } else { None });
        reads.chain(self.outputs.iter_mut().flatten()).for_each(|access| access.visit(change));
        self
    }

    #[must_use]
    pub fn with_checks_renumbered(mut self, number: &dyn Fn(CheckId) -> CheckId) -> Self {
        for combine in &mut self.combine {
            if let Combine::Reduce(Operator(function)) | Combine::Scan(Operator(function)) = combine {
                *function = function.clone().with_checks_renumbered(number);
            }
        }
        Self { function: self.function.with_checks_renumbered(number), ..self }.with_accesses(&mut |access| {
            if let Outside::Fail(check) = &mut access.outside {
                *check = number(*check);
            }
        })
    }

    /// Every access that reads, those behind indirect positions included.
    pub fn reads(&self) -> impl Iterator<Item = &Access> {
        self.operands.iter().filter_map(Operand::access).flat_map(Access::with_nested)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Access> {
        self.outputs.iter().flatten()
    }

    /// What its grouping reads.
    pub fn group_buffer(&self) -> Option<BufferId> {
        match self.grouping? {
            Grouping::Runs(starts) => Some(starts),
            Grouping::Keys(operand) => Some(self.operands.get(operand)?.access()?.buffer),
        }
    }

    pub fn checks(&self) -> impl Iterator<Item = CheckId> {
        let functions = self.combine.iter().filter_map(Combine::operator).map(|it| &it.0).chain([&self.function]);
        let guards = self.reads().filter_map(|it| if let Outside::Fail(it) = it.outside { Some(it) } else { None });
        functions.flat_map(Function::checks).map(|&(_, check)| check).chain(guards)
    }

    pub fn can_fail(&self) -> bool {
        self.checks().next().is_some()
    }
}
