//! The md_homs of one block, over matrices whose shapes are known: what built-ins are defined in.

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, entity_impl};
use mdh::{Combine, Comparison, Function, Operator, Scalar};

use crate::cell::{Cell, CellBuilder};
use crate::{Builtin, Definition, Fault, Layout, MatrixType, Span, Type, ValueType, View, ViewId};

/// Keeps counts of bytes far from overflow, and also bounds the matrices that are never stored.
const MAX_CELL_BITS: u32 = 40;
/// Where most cells may never be visited.
const MAX_SPARSE_CELL_BITS: u32 = 58;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);
entity_impl!(NodeId, "node");

/// Every node follows those that it reads.
#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: PrimaryMap<NodeId, Node>,
    pub views: PrimaryMap<ViewId, View>,
    sparse_nodes: EntitySet<NodeId>,
    from_sparse: EntitySet<NodeId>,
    sparse_shapes: Vec<[usize; 2]>,
}

/// A run of cells.
#[derive(Debug)]
pub enum Node {
    Input,
    Constant(Scalar),
    Hom(Hom),
    /// Cell by cell, with broadcasting. Its operands are values of the script.
    Text(TextOp, Vec<Term>),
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

/// A view of a node's cells. Transposing, reshaping and going between scalar and 1x1 change only `ty`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub node: NodeId,
    pub ty: Type,
}

/// The dimensions that index a matrix's rows and its columns. `None` is the index 0, which broadcasts.
pub type Indexing = [Option<usize>; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HomOperand {
    Read(Term, Indexing),
    /// The index of a dimension, as an `si64`.
    Index(usize),
    View(ViewId),
}

/// An md_hom whose result is a row-major matrix. One on scalars has no dimensions.
#[derive(Debug)]
pub struct Hom {
    pub dimensions: Vec<(usize, Combine)>,
    pub operands: Vec<HomOperand>,
    /// Its first result is kept. Any others only serve the combine operators.
    pub function: Function,
    /// The message for each [`mdh::CheckId`] of `function`.
    pub checks: Vec<&'static str>,
    pub output: Indexing,
    /// In place of `output`: the result has an axis for each dimension that is not reduced, and is seen as a
    /// matrix with the first of them as its rows.
    pub is_tensor: bool,
    /// Whether its last operand gives each index of its last dimension to one of its first: see [`mdh::Grouping::Keys`].
    pub is_keyed: bool,
    /// Whether it is there for its layout, so that it must be stored.
    pub is_packing: bool,
}

impl Term {
    pub fn element(self) -> ValueType {
        self.ty.as_matrix().element
    }

    pub fn shape(self) -> [usize; 2] {
        self.ty.as_matrix().shape
    }

    #[must_use]
    pub fn transposed(self) -> Self {
        Self { ty: Type::Matrix(self.ty.as_matrix().transposed()), ..self }
    }

    /// The only cell of a 1x1 matrix.
    #[must_use]
    pub fn as_scalar(self) -> Self {
        Self { ty: Type::Scalar(self.element()), ..self }
    }

    /// Reads it at the dimensions `[row, column]`, repeating it along an axis of length 1.
    pub fn at(self, dimensions: [usize; 2]) -> HomOperand {
        HomOperand::Read(self, [0, 1].map(|axis| (self.shape()[axis] != 1).then_some(dimensions[axis])))
    }

    /// Such as `3x4`.
    pub(crate) fn dimensions(self) -> String {
        format!("{}x{}", self.shape()[0], self.shape()[1])
    }
}

impl Hom {
    pub fn shape(&self) -> [usize; 2] {
        if self.is_tensor {
            let mut extents = self.kept().map(|(_, extent)| extent);
            return [extents.next().unwrap_or(1), extents.fold(1, usize::saturating_mul)];
        }
        self.output.map(|dimension| dimension.map_or(1, |d| self.dimensions[d].0))
    }

    /// The dimensions that are not reduced, each with its extent.
    pub fn kept(&self) -> impl Iterator<Item = (usize, usize)> {
        let kept = self.dimensions.iter().enumerate().filter(|(_, (_, combine))| !combine.collapses());
        kept.map(|(dimension, &(extent, _))| (dimension, extent))
    }

    /// Whether it reads and writes matrices only by row and column, and scans nothing.
    pub fn is_plain(&self) -> bool {
        !self.is_tensor
            && !self.is_keyed
            && !self.operands.iter().any(|operand| matches!(operand, HomOperand::View(_)))
            && !self.dimensions.iter().any(|(_, combine)| matches!(combine, Combine::Scan(_)))
    }

    /// The value of each point and the message of a check that fails, as far as they follow from the known operands.
    pub fn fold(&self, known: impl Fn(Term) -> Option<Scalar>) -> (Option<Scalar>, Option<&'static str>) {
        let mut values: Vec<Option<Scalar>> = Vec::new();
        for (_, node, ty) in self.function.nodes() {
            let of = |operand: mdh::NodeId| values[operand.index()];
            let value = match node {
                mdh::Node::Argument(position) => {
                    if let HomOperand::Read(term, _) = self.operands[position] {
                        known(term)
                    } else {
                        None
                    }
                }
                mdh::Node::Constant(value) => Some(value),
                mdh::Node::Unary(op, a) => of(a).map(|a| op.apply(a)),
                mdh::Node::Binary(op, a, b) => of(a).zip(of(b)).map(|(a, b)| op.apply(a, b)),
                mdh::Node::Compare(op, a, b) => of(a).zip(of(b)).map(|(a, b)| ty.of(op.apply(a, b).into())),
                mdh::Node::Select(condition, a, b) => {
                    of(condition).and_then(|holds| of(if holds.is_true() { a } else { b }))
                }
                mdh::Node::Cast(a) => of(a).map(|a| a.cast(ty)),
            };
            values.push(value);
        }
        let mut checks = self.function.checks().iter();
        let failed = checks.find(|(violated, _)| values[violated.index()].is_some_and(Scalar::is_true));
        (values[self.function.results()[0].index()], failed.map(|(_, check)| self.checks[check.index()]))
    }

    /// How `view`, a type under which its result is seen, maps to the result's own axes, unless it reshapes.
    pub fn axes_under(&self, view: MatrixType) -> Option<[usize; 2]> {
        let own = MatrixType::dense(view.element, self.shape());
        [(own, [0, 1]), (own.transposed(), [1, 0])].into_iter().find(|(ty, _)| *ty == view).map(|(_, axes)| axes)
    }
}

impl Graph {
    pub fn input(&mut self, ty: Type) -> Term {
        let node = self.nodes.push(Node::Input);
        if ty.as_matrix().entries.is_some() {
            self.sparse_nodes.insert(node);
            self.sparse_shapes.push(ty.as_matrix().shape);
        }
        Term { node, ty }
    }

    pub fn constant(&mut self, ty: ValueType, value: Scalar) -> Term {
        Term { node: self.nodes.push(Node::Constant(value.cast(ty.storage()))), ty: Type::Scalar(ty) }
    }

    /// [`Self::apply_all`], giving the first result.
    pub fn apply(&mut self, builtin: &Builtin, operands: &[Term], span: Span) -> Result<Term, Fault> {
        Ok(self.apply_all(builtin, operands, span)?[0])
    }

    /// Adds the definition of `builtin`, or says why it cannot take these operands.
    pub fn apply_all(&mut self, builtin: &Builtin, operands: &[Term], span: Span) -> Result<Vec<Term>, Fault> {
        let earlier_nodes = self.nodes.len();
        let results = self.define(builtin, operands, span)?;
        let intermediates = self.nodes.values().as_slice()[earlier_nodes..].iter().filter_map(|node| match node {
            Node::Hom(hom) => Some(hom.shape()),
            _ => None,
        });
        let bits = if self.sparse_nodes.is_empty() { MAX_CELL_BITS } else { MAX_SPARSE_CELL_BITS };
        for [rows, columns] in results.iter().map(|result| result.shape()).chain(intermediates) {
            if [rows, columns, rows.saturating_mul(columns)].iter().any(|&cells| cells > 1 << bits) {
                return Err(Fault::new(span, format!("a {rows}x{columns} matrix is past the limit of 2^{bits} cells")));
            }
        }
        Ok(results)
    }

    /// As [`Self::apply_all`], without the limit on cells.
    pub(crate) fn define(&mut self, builtin: &Builtin, operands: &[Term], span: Span) -> Result<Vec<Term>, Fault> {
        let Definition::Homs(rule) = &builtin.definition else { panic!("`{}` is a library operation", builtin.name) };
        for (position, operand) in operands.iter().enumerate() {
            let is_text = operand.element() == ValueType::Text;
            if matches!(operand.ty, Type::Scalar(_)) {
                builtin.check_scalar(position, is_text).map_err(|message| Fault::new(span, message))?;
            }
            builtin.check_cells(is_text).map_err(|message| Fault::new(span, message))?;
        }
        rule(self, operands).map_err(|message| Fault::new(span, message))
    }

    /// Whether it is a sparse input, or computed from one in a way that may keep it sparse.
    pub fn may_be_sparse(&self, term: Term) -> bool {
        self.sparse_nodes.contains(term.node)
    }

    /// The same, but a single row or column counts too.
    pub fn is_from_sparse(&self, term: Term) -> bool {
        self.may_be_sparse(term) || self.from_sparse.contains(term.node)
    }

    pub fn has_sparse_inputs(&self) -> bool {
        !self.sparse_shapes.is_empty()
    }

    /// Whether a sparse input could tell which cells of such a matrix are needed.
    pub(crate) fn has_mask_for(&self, shape: [usize; 2]) -> bool {
        self.sparse_shapes.contains(&shape)
    }

    /// What an operand reads.
    pub fn terms(&self, operand: HomOperand) -> impl Iterator<Item = Term> {
        let (plain, view) = match operand {
            HomOperand::Read(term, _) => (Some(term), None),
            HomOperand::Index(_) => (None, None),
            HomOperand::View(view) => (None, Some(&self.views[view])),
        };
        plain.into_iter().chain(view.into_iter().flat_map(View::terms))
    }

    pub(crate) fn view(&mut self, view: View) -> HomOperand {
        HomOperand::View(self.views.push(view))
    }

    /// A count as a scalar operand, so that its value stays out of a kernel's key.
    pub(crate) fn count(&mut self, count: usize) -> HomOperand {
        self.constant(ValueType::SI64, Scalar::Ui64(count as u64)).at([0, 1])
    }

    pub fn known(&self, term: Term) -> Option<Scalar> {
        match self.nodes[term.node] {
            Node::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// The value of an operand that is [`crate::Accepts::Shaping`].
    pub(crate) fn shaping(&self, term: Term) -> Scalar {
        self.known(term).expect("a block is planned for the values of its shaping operands")
    }

    /// `body` gives the tuple of one point, of which the first component is the result's.
    pub(crate) fn hom(
        &mut self,
        dimensions: Vec<(usize, Combine)>,
        operands: &[HomOperand],
        output: Indexing,
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
    ) -> Term {
        self.push_hom(dimensions, operands, Some(output), body)
    }

    /// An md_hom over the `kept` extents, then the `reduced` ones, whose result [is a tensor](Hom::is_tensor).
    pub(crate) fn tensor(
        &mut self,
        kept: &[usize],
        reduced: Option<(&[usize], Operator)>,
        operands: &[HomOperand],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
    ) -> Term {
        let mut dimensions: Vec<_> = kept.iter().map(|&extent| (extent, Combine::Concat)).collect();
        if let Some((extents, operator)) = reduced {
            dimensions.extend(extents.iter().map(|&extent| (extent, Combine::Reduce(operator.clone()))));
        }
        self.push_hom(dimensions, operands, None, body)
    }

    /// A matrix over the first two of three dimensions, which [is keyed](Hom::is_keyed) by the column `keys`.
    pub(crate) fn keyed(
        &mut self,
        dimensions: Vec<(usize, Combine)>,
        keys: Term,
        operand: HomOperand,
        body: impl FnOnce(&mut CellBuilder, Cell) -> Cell,
    ) -> Term {
        let result = self.hom(dimensions, &[operand, keys.at([2, 1])], [Some(0), Some(1)], |f, x| vec![body(f, x[0])]);
        self.hom_mut(result).is_keyed = true;
        result
    }

    /// A copy of `view` as a tensor, which [must be stored](Hom::is_packing).
    pub(crate) fn packed(&mut self, extents: &[usize], view: View) -> Term {
        let operand = self.view(view);
        let result = self.tensor(extents, None, &[operand], |_, x| x.to_vec());
        self.hom_mut(result).is_packing = true;
        result
    }

    pub(crate) fn hom_mut(&mut self, result: Term) -> &mut Hom {
        let Node::Hom(hom) = &mut self.nodes[result.node] else { panic!("{} is given, not computed", result.node) };
        hom
    }

    /// Without `output`, its result [is a tensor](Hom::is_tensor).
    pub(crate) fn push_hom(
        &mut self,
        dimensions: Vec<(usize, Combine)>,
        operands: &[HomOperand],
        output: Option<Indexing>,
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
    ) -> Term {
        let mut builder = CellBuilder::default();
        let arguments = operands.iter().map(|operand| match operand {
            HomOperand::Read(term, _) => builder.argument(term.element()),
            HomOperand::Index(_) => builder.argument(ValueType::SI64),
            HomOperand::View(view) => builder.argument(self.views[*view].term.element()),
        });
        let arguments: Vec<_> = arguments.collect();
        let results = body(&mut builder, &arguments);
        let (function, checks) = builder.finish(&results);
        let (is_tensor, output) = (output.is_none(), output.unwrap_or_default());
        let hom = Hom {
            dimensions,
            operands: operands.to_vec(),
            function,
            checks,
            output,
            is_tensor,
            is_keyed: false,
            is_packing: false,
        };
        let ty = Type::Matrix(MatrixType::dense(results[0].ty, hom.shape()));
        let sparse_terms =
            operands.iter().flat_map(|&operand| self.terms(operand)).filter(|&term| self.may_be_sparse(term)).count();
        // A reduction stays sparse only as a product of two sparse matrices.
        let needed = 1 + usize::from(hom.kept().count() < hom.dimensions.len());
        if hom.shape().iter().all(|&extent| extent > 1) && sparse_terms >= needed {
            self.sparse_nodes.insert(self.nodes.next_key());
        }
        if needed == 1
            && hom.shape() != [1, 1]
            && operands.iter().flat_map(|&operand| self.terms(operand)).any(|term| self.is_from_sparse(term))
        {
            self.from_sparse.insert(self.nodes.next_key());
        }
        Term { node: self.nodes.push(Node::Hom(hom)), ty }
    }

    /// A matrix of `shape`, each cell of which is computed on its own. Dimension 0 is its row and 1 its column.
    pub(crate) fn generate(
        &mut self,
        shape: [usize; 2],
        operands: &[HomOperand],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Cell,
    ) -> Term {
        let dimensions = shape.map(|extent| (extent, Combine::Concat)).to_vec();
        self.hom(dimensions, operands, [Some(0), Some(1)], |f, cells| vec![body(f, cells)])
    }

    /// Applies `body` to scalars, or to the corresponding cells of matrices, with broadcasting.
    pub(crate) fn cellwise(
        &mut self,
        terms: &[Term],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Cell,
    ) -> Result<Term, String> {
        let operands: Vec<_> = terms.iter().map(|term| term.at([0, 1])).collect();
        if terms.iter().all(|term| matches!(term.ty, Type::Scalar(_))) {
            return Ok(self.hom(Vec::new(), &operands, [None, None], |f, cells| vec![body(f, cells)]).as_scalar());
        }
        Ok(self.generate(broadcast(terms)?, &operands, body))
    }

    pub(crate) fn text(&mut self, op: TextOp, terms: &[Term]) -> Result<Term, String> {
        let element = match op {
            TextOp::Join => ValueType::Text,
            TextOp::Compare(_) => ValueType::SI64,
            TextOp::Parse(ty) => ty,
        };
        let ty = match terms.iter().all(|term| matches!(term.ty, Type::Scalar(_))) {
            true => Type::Scalar(element),
            false => Type::Matrix(MatrixType::dense(element, broadcast(terms)?)),
        };
        Ok(Term { node: self.nodes.push(Node::Text(op, terms.to_vec())), ty })
    }

    /// The same cells in row-major order, copied only if they are not stored so.
    pub(crate) fn row_major(&mut self, term: Term) -> Term {
        match term.ty.as_matrix().layout {
            Layout::RowMajor => term,
            Layout::ColumnMajor => self.generate(term.shape(), &[term.at([0, 1])], |_, x| x[0]),
        }
    }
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
