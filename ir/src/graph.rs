//! The graph of one block: an [`mdh::graph::Graph`], with what a script knows beside it. Built-ins are defined by adding to it.

mod encoded;

use std::collections::HashMap;
use std::ops::Deref;

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use mdh::graph::{Node, NodeId};
use mdh::{
    Access, Affine, Buffer, BufferId, Buffers, CheckId, Combine, Comparison, Operand, Operator, Outside, Role, Scalar,
    Size, Stage,
};

pub use self::encoded::EncodedInput;
use crate::cell::{Cell, CellBuilder};
use crate::span::{Check, Span};
use crate::term::Term;
use crate::types::{Layout, MatrixType, Shape, Type, ValueType};
use crate::view::{Position, Source, View};

const NO_TEXT_IN_TENSORS: &str = "a tensor holds numbers, and no strings";

/// A script's sizes are all constants. A model's may depend on size arguments.
#[derive(Debug, Default)]
pub struct Graph {
    stages: mdh::graph::Graph<Opaque>,
    /// A typical value of each size argument. Costs are estimated at these, but a plan is right for all.
    pub sizes: Vec<i64>,
    /// In the order of the program.
    pub checks: PrimaryMap<CheckId, Check>,
    pub origins: SecondaryMap<NodeId, Origin>,
    /// Of what is added next.
    pub origin: Origin,
    /// That under which each buffer was made.
    types: SecondaryMap<BufferId, Option<Type>>,
    /// Those that a loop does not change, and that kernels should bind. They must be stored.
    packed: EntitySet<BufferId>,
    /// The inputs that are the same in every run, as a model's weights are.
    fixed: EntitySet<BufferId>,
    may_be_sparse: EntitySet<BufferId>,
    from_sparse: EntitySet<BufferId>,
    /// The tensors that come from sparse matrices. They must be stored, or a reader would take their zeros for absent.
    densified: EntitySet<BufferId>,
    sparse_shapes: Vec<[usize; 2]>,
    encoded_inputs: HashMap<BufferId, EncodedInput>,
    encoded_results: HashMap<BufferId, (BufferId, crate::Encoding)>,
}

/// The call that a node belongs to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub span: Span,
    pub label: &'static str,
}

/// An operation that is no homomorphism.
#[derive(Debug)]
pub enum Opaque {
    Text(Text),
    /// One that the front end runs itself, and knows by this number.
    Foreign(usize),
}

/// Cell by cell, with broadcasting. Its operands are values of the script.
#[derive(Debug)]
pub struct Text {
    pub op: TextOp,
    pub operands: Vec<Term>,
}

/// What needs the characters of strings, and so cannot be done on their codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextOp {
    /// Turns each operand into a string, and joins them.
    Join,
    /// Gives an `si64`. A number is first turned into a string.
    Compare(Comparison),
    Parse(ValueType),
}

impl Deref for Graph {
    type Target = mdh::graph::Graph<Opaque>;

    fn deref(&self) -> &Self::Target {
        &self.stages
    }
}

/// What the planner asks.
impl Graph {
    pub fn known(&self, term: Term) -> Option<Scalar> {
        self.scalar_in(term.buffer)
    }

    /// A kernel is given it at run time, so that it stays out of the key.
    pub fn scalar_in(&self, buffer: BufferId) -> Option<Scalar> {
        match &self.buffers[self.base(buffer)] {
            Buffer { role: Role::Constant(cells), shape, .. } if shape.is_empty() => Some(cells[0]),
            _ => None,
        }
    }

    /// The buffer as its producer made it.
    pub fn term(&self, buffer: BufferId) -> Term {
        let buffer = self.base(buffer);
        let dense = || {
            let Buffer { ty, shape, .. } = &self.buffers[buffer];
            Type::Matrix(MatrixType::dense(ValueType::Number(*ty), matrix_shape(shape, &self.sizes)))
        };
        Term { buffer, ty: self.types[buffer].unwrap_or_else(dense) }
    }

    /// The row and the column of `term` at which a stage with these `extents` accesses it, unless the access is guarded.
    pub fn row_and_column(&self, term: Term, access: &Access, extents: &[Size]) -> Option<[Affine; 2]> {
        (self.base(access.buffer) == term.buffer).then_some(())?;
        let positions = self.positions_in(access, &sizes(term.as_stored(term.shape())), extents)?;
        Some(term.as_stored(positions.try_into().ok()?))
    }

    pub fn is_fixed(&self, buffer: BufferId) -> bool {
        self.fixed.contains(self.base(buffer))
    }

    pub fn is_packed(&self, buffer: BufferId) -> bool {
        self.packed.contains(buffer)
    }

    /// Whether it is a sparse input, or computed from one in a way that may keep it sparse.
    pub fn may_be_sparse(&self, buffer: BufferId) -> bool {
        self.may_be_sparse.contains(self.base(buffer))
    }

    /// The same, but a single row or column counts too.
    pub fn is_from_sparse(&self, buffer: BufferId) -> bool {
        self.may_be_sparse(buffer) || self.from_sparse.contains(self.base(buffer))
    }

    pub fn is_densified(&self, buffer: BufferId) -> bool {
        self.densified.contains(buffer)
    }

    pub fn has_sparse_inputs(&self) -> bool {
        !self.sparse_shapes.is_empty()
    }

    /// Whether a sparse input could tell which cells of such a matrix are needed.
    pub fn has_mask_for(&self, shape: [usize; 2]) -> bool {
        self.sparse_shapes.contains(&shape)
    }

    /// See [`mdh::Function::fold`].
    pub fn fold(&self, stage: &Stage, known: impl Fn(BufferId) -> Option<Scalar>) -> (Option<Scalar>, Option<Check>) {
        let argument = |position: usize| {
            known(self.base(stage.operands[position].access().filter(|it| it.outside == Outside::Never)?.buffer))
        };
        let (value, failed) = stage.function.fold(argument);
        (value, failed.map(|check| self.checks[check]))
    }
}

/// Adding buffers and stages of any rank.
impl Graph {
    pub fn input(&mut self, ty: Type) -> Term {
        let (matrix, buffer) = (ty.as_matrix(), self.stages.buffers.next_key());
        let term = Term { buffer, ty };
        self.stages.add(Buffer::dense("", matrix.element.storage(), sizes(term.as_stored(matrix.shape)), Role::Input));
        if matrix.entries.is_some() {
            self.may_be_sparse.insert(buffer);
            self.sparse_shapes.push(matrix.shape);
        }
        self.typed(buffer, ty)
    }

    pub fn constant(&mut self, ty: ValueType, value: Scalar) -> Term {
        let buffer = Buffer::dense("", ty.storage(), Vec::new(), Role::Constant(vec![value.cast(ty.storage())]));
        let buffer = self.stages.add(buffer);
        self.typed(buffer, Type::Scalar(ty))
    }

    /// For adding those of further stages.
    pub fn buffers_mut(&mut self) -> &mut Buffers {
        &mut self.stages.buffers
    }

    pub fn view(&mut self, base: BufferId, shape: Vec<Size>) -> BufferId {
        self.stages.view(base, shape)
    }

    pub fn check(&mut self, message: &'static str) -> CheckId {
        self.checks.push(Check { span: self.origin.span, message })
    }

    pub fn pack(&mut self, buffer: BufferId) {
        self.packed.insert(buffer);
    }

    pub fn fix(&mut self, input: BufferId) {
        self.fixed.insert(input);
    }

    pub fn push_foreign(&mut self, number: usize, inputs: Vec<BufferId>, outputs: Vec<BufferId>) {
        let node = self.stages.push(Node::Opaque { operation: Opaque::Foreign(number), inputs, outputs });
        self.origins[node] = self.origin;
    }

    pub fn push(&mut self, stage: Stage) {
        let count = |is: fn(&Self, BufferId) -> bool| stage.reads().filter(|read| is(self, read.buffer)).count();
        // A reduction stays sparse only as a product of two sparse matrices.
        let needed = 1 + usize::from(stage.combine.iter().any(Combine::collapses));
        let (sparse, from_sparse) = (count(Self::may_be_sparse), count(Self::is_from_sparse));
        for &Access { buffer, .. } in stage.writes() {
            let shape = self.term(buffer).shape();
            if shape.iter().all(|&extent| extent > 1) && sparse >= needed {
                self.may_be_sparse.insert(buffer);
            }
            if needed == 1 && shape != [1, 1] && from_sparse > 0 {
                self.from_sparse.insert(buffer);
            }
        }
        let node = self.stages.push(Node::Stage(stage));
        self.origins[node] = self.origin;
    }

    pub(crate) fn typed(&mut self, buffer: BufferId, ty: Type) -> Term {
        self.types[buffer] = Some(ty);
        Term { buffer, ty }
    }

    /// In a stage of so many `dimensions`.
    pub(crate) fn access(&mut self, view: &View, dimensions: usize) -> Access {
        let (mut shape, mut positions) = (Vec::new(), Vec::new());
        for (extent, position) in view.term.as_stored(view.axes.each_ref()).into_iter().flatten() {
            shape.push(*extent);
            positions.push(match position {
                Position::Affine(offset, steps) => {
                    let mut affine = Affine::constant(dimensions, *offset);
                    steps.iter().for_each(|&(dim, step)| affine.steps[dim] = affine.steps[dim].clone() + step);
                    mdh::Position::Affine(affine)
                }
                Position::Read(list) => mdh::Position::Indirect(list.clone()),
                &Position::Listed(list, dim) => {
                    let list = self.view(list.buffer, sizes([list.shape()[0]]));
                    mdh::Position::Indirect(Access::of_dims(list, dimensions, &[dim]).into())
                }
            });
        }
        Access { buffer: self.view(view.term.buffer, sizes(shape)), positions, outside: view.outside }
    }
}

/// What definitions of built-ins are written with.
impl Graph {
    /// A count as a scalar operand, so that its value stays out of a kernel's key.
    pub(crate) fn count(&mut self, count: usize) -> Source {
        self.constant(ValueType::SI64, Scalar::Ui64(count as u64)).at([0, 1])
    }

    /// The value of an operand that is [`crate::Accepts::Shaping`].
    pub(crate) fn shaping(&self, term: Term) -> Scalar {
        self.known(term).expect("a block is planned for the values of its shaping operands")
    }

    /// `body` gives the tuple of one point. Its first component is kept, in a buffer with an axis for each dimension that is
    /// not reduced. That is seen as a matrix with the first of them as its rows.
    pub(crate) fn hom(
        &mut self,
        dimensions: Vec<(usize, Combine)>,
        operands: &[Source],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
    ) -> Term {
        let (mut builder, n) = (CellBuilder::new(self.checks.len()), dimensions.len());
        let argument = |source: &Source| match source {
            Source::Cells(view) => builder.read(Operand::Read(self.access(view, n)), view.term.element()),
            &Source::Index(dim) => builder.read(Operand::Index(Affine::index(n, dim)), ValueType::SI64),
        };
        let arguments: Vec<_> = operands.iter().map(argument).collect();
        let results = body(&mut builder, &arguments);
        let dimensions = dimensions.into_iter().map(|(extent, combine)| (size(extent), combine));
        let (mut stage, checks) = builder.finish(dimensions, &results);
        checks.into_iter().for_each(|message| _ = self.check(message));
        let buffer = stage.keep(0, self.buffers_mut(), "");
        let shape = matrix_shape(&self.buffers[buffer].shape, &self.sizes);
        let term = self.typed(buffer, Type::Matrix(MatrixType::dense(results[0].ty, shape)));
        self.push(stage);
        term
    }

    /// An md_hom over the `kept` extents, then the `reduced` ones.
    pub(crate) fn tensor(
        &mut self,
        kept: &[usize],
        reduced: Option<(&[usize], Operator)>,
        operands: &[Source],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
    ) -> Term {
        let mut dimensions: Vec<_> = kept.iter().map(|&extent| (extent, Combine::Concat)).collect();
        if let Some((extents, operator)) = reduced {
            dimensions.extend(extents.iter().map(|&extent| (extent, Combine::Reduce(operator.clone()))));
        }
        self.hom(dimensions, operands, body)
    }

    /// As [`Self::tensor`], for a result that a script sees as one. The `reduced` dimensions follow the `kept` ones.
    pub(crate) fn of_axes(
        &mut self,
        kept: &[usize],
        reduced: Option<(&[usize], Operator)>,
        operands: &[Source],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
    ) -> Result<Term, String> {
        let (shape, reduced) = (Shape::new(kept)?, reduced.filter(|(extents, _)| !extents.is_empty()));
        // A stage with no dimension reads only scalars.
        let kept = if kept.is_empty() && reduced.is_none() { &[1] } else { kept };
        let term = self.tensor(kept, reduced, operands, body);
        Ok(self.dense_tensor(term, shape))
    }

    /// The result of the latest stage as a tensor, which is dense whatever that reads.
    pub(crate) fn dense_tensor(&mut self, term: Term, shape: Shape) -> Term {
        if self.may_be_sparse.remove(term.buffer) | self.from_sparse.remove(term.buffer) {
            self.densified.insert(term.buffer);
        }
        Term { ty: Type::Tensor(term.element(), shape), ..term }
    }

    /// A matrix of `shape`, each cell of which is computed on its own. Dimension 0 is its row and 1 its column.
    pub(crate) fn generate(
        &mut self,
        shape: [usize; 2],
        operands: &[Source],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Cell,
    ) -> Term {
        self.tensor(&shape, None, operands, |f, cells| vec![body(f, cells)])
    }

    /// Applies `body` to scalars, or to the corresponding cells of matrices, with broadcasting.
    pub(crate) fn cellwise(
        &mut self,
        terms: &[Term],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Cell,
    ) -> Result<Term, String> {
        if terms.iter().any(|term| term.ty.is_tensor()) {
            let extents = broadcast_axes(terms)?;
            let dimensions = |term: &Term| Vec::from_iter(extents.len() - term.ty.extents().len()..extents.len());
            let operands = Vec::from_iter(terms.iter().map(|term| term.along(&dimensions(term))));
            return self.of_axes(&extents, None, &operands, |f, cells| vec![body(f, cells)]);
        }
        let operands: Vec<_> = terms.iter().map(|term| term.at([0, 1])).collect();
        if terms.iter().all(|term| matches!(term.ty, Type::Scalar(_))) {
            return Ok(self.hom(Vec::new(), &operands, |f, cells| vec![body(f, cells)]).as_scalar());
        }
        Ok(self.generate(broadcast(terms)?, &operands, body))
    }

    pub(crate) fn text(&mut self, op: TextOp, terms: &[Term]) -> Result<Term, String> {
        if terms.iter().any(|term| term.ty.is_tensor()) {
            return Err(NO_TEXT_IN_TENSORS.into());
        }
        let element = match op {
            TextOp::Join => ValueType::Text,
            TextOp::Compare(_) => ValueType::SI64,
            TextOp::Parse(ty) => ty,
        };
        let ty = match terms.iter().all(|term| matches!(term.ty, Type::Scalar(_))) {
            true => Type::Scalar(element),
            false => Type::Matrix(MatrixType::dense(element, broadcast(terms)?)),
        };
        let result =
            self.stages.add(Buffer::dense("", element.storage(), sizes(ty.as_matrix().shape), Role::Temporary));
        let (operation, inputs) = (Text { op, operands: terms.to_vec() }, terms.iter().map(|it| it.buffer).collect());
        let node = self.stages.push(Node::Opaque { operation: Opaque::Text(operation), inputs, outputs: vec![result] });
        self.origins[node] = self.origin;
        Ok(self.typed(result, ty))
    }

    /// The same cells in row-major order, copied only if they are not stored so.
    pub(crate) fn row_major(&mut self, term: Term) -> Term {
        match term.ty.as_matrix().layout {
            Layout::RowMajor => term,
            Layout::ColumnMajor => self.generate(term.shape(), &[term.at([0, 1])], |_, x| x[0]),
        }
    }
}

/// One that is too large is refused afterwards, by its number of cells.
fn size(extent: usize) -> Size {
    i64::try_from(extent).unwrap_or(i64::MAX).into()
}

fn sizes(extents: impl IntoIterator<Item = usize>) -> Vec<Size> {
    extents.into_iter().map(size).collect()
}

/// The first axis, and all the others as one.
fn matrix_shape(shape: &[Size], sizes: &[i64]) -> [usize; 2] {
    let mut extents = shape.iter().map(|size| size.evaluate(sizes) as usize);
    [extents.next().unwrap_or(1), extents.fold(1, usize::saturating_mul)]
}

/// The shape that all of them are repeated to.
fn broadcast(terms: &[Term]) -> Result<[usize; 2], String> {
    let extent = |axis: usize| terms.iter().map(|term| term.shape()[axis]).find(|&extent| extent != 1).unwrap_or(1);
    let shape = [extent(0), extent(1)];
    if terms.iter().any(|term| (0..2).any(|axis| ![1, shape[axis]].contains(&term.shape()[axis]))) {
        let matrices = terms.iter().filter(|term| matches!(term.ty, Type::Matrix(_)));
        let shapes = matrices.map(|term| term.dimensions()).collect::<Vec<_>>().join(" and ");
        return Err(format!("the shapes {shapes} do not match: along each axis they must be equal, or 1"));
    }
    Ok(shape)
}

/// The same for any numbers of axes. As in NumPy, their last ones are matched.
fn broadcast_axes(terms: &[Term]) -> Result<Vec<usize>, String> {
    if terms.iter().any(|term| term.element() == ValueType::Text) {
        return Err(NO_TEXT_IN_TENSORS.into());
    }
    let mut all = vec![1; terms.iter().map(|term| term.ty.extents().len()).max().unwrap_or(0)];
    for extents in terms.iter().map(|term| term.ty.extents()) {
        for (common, own) in all.iter_mut().rev().zip(extents.into_iter().rev()).filter(|(_, own)| *own != 1) {
            if ![1, own].contains(&std::mem::replace(common, own)) {
                let shapes = Vec::from_iter(terms.iter().map(|term| format!("{:?}", term.ty.extents()))).join(" and ");
                return Err(format!(
                    "the shapes {shapes} do not match: from the last axis on, they must be equal, or 1"
                ));
            }
        }
    }
    Ok(all)
}
