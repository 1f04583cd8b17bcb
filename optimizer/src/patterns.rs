//! What rules recognise. Each pattern looks at index functions, the scalar function and the combine operator, and never at
//! which built-in or kernel file an expression came from.

use ir::ValueType;
use mdh::{Affine, BinaryOp, Comparison, Node, NodeId, UnaryOp};

use crate::expression::Expr;
use crate::form::{COLUMN, Form, INNER, ROW, Source};

/// The sum, the minimum or the maximum of a matrix.
#[derive(Clone, Copy)]
pub struct Aggregate<'a> {
    pub op: BinaryOp,
    pub matrix: Expr<'a>,
    /// As scripts give it: 0 for a result for each row. `None` gives a scalar.
    pub axis: Option<usize>,
}

/// A copy of some cells of a matrix.
pub struct Selection<'a> {
    pub matrix: Expr<'a>,
    /// The row and the column that a cell comes from. `None` is a listed one.
    pub place: [Option<Affine>; 2],
}

impl<'a> Expr<'a> {
    /// The operand whose cell a node is, at `place`. An axis of length 1 is repeated. A conversion is looked through.
    fn operand(self, form: &Form, node: NodeId, place: [usize; 2]) -> Option<Self> {
        let cells = match form.function.node(if let Node::Cast(it) = form.function.node(node) { it } else { node }) {
            Node::Constant(value) => return Some(self.constant(ValueType::Number(value.ty()), value)),
            Node::Argument(position) if let Source::Cells(cells) = &form.sources[position] => cells,
            _ => return None,
        };
        let fits = |(id, own): &&(usize, [Option<Affine>; 2])| {
            let is_whole = |(axis, extent): (usize, usize)| {
                extent == 1
                    || form.extents.get(place[axis]) == Some(&extent) && own[axis] == Some(form.along(place[axis]))
            };
            self.numbered(*id).shape().into_iter().enumerate().all(is_whole) && own.iter().all(Option::is_some)
        };
        cells.iter().find(fits).map(|&(id, _)| self.numbered(id))
    }

    /// The same, or the transpose of an operand.
    fn read(self, form: &Form, node: NodeId, [row, column]: [usize; 2]) -> Option<Self> {
        self.operand(form, node, [row, column]).or_else(|| self.operand(form, node, [column, row])?.transposed())
    }

    /// The top of its scalar function, if nothing is reduced.
    fn cellwise<T>(self, pattern: impl FnOnce(&Form, Node) -> Option<T>) -> Option<T> {
        let form = self.form().filter(|form| form.reduction.is_none())?;
        pattern(&form, form.function.node(form.function.results()[0]))
    }

    /// They must be converted just as an operator of scripts would convert them.
    fn promoted(self, form: &Form, nodes: [NodeId; 2], places: [[usize; 2]; 2]) -> Option<[Self; 2]> {
        let [a, b] = [self.read(form, nodes[0], places[0])?, self.read(form, nodes[1], places[1])?];
        (a.element().promote(b.element()).arithmetic().storage() == form.function.ty(nodes[0])).then_some([a, b])
    }

    pub fn as_unary(self, wanted: UnaryOp) -> Option<Self> {
        self.cellwise(|form, top| match top {
            Node::Unary(op, a) if op == wanted => self.promoted(form, [a, a], [[ROW, COLUMN]; 2]).map(|[it, _]| it),
            _ => None,
        })
    }

    pub fn as_binary(self, wanted: BinaryOp) -> Option<[Self; 2]> {
        self.cellwise(|form, top| match top {
            Node::Binary(op, a, b) if op == wanted => self.promoted(form, [a, b], [[ROW, COLUMN]; 2]),
            _ => None,
        })
    }

    /// The factors of a matrix product.
    pub fn as_product(self) -> Option<[Self; 2]> {
        let form =
            self.form().filter(|form| form.reduction == Some(BinaryOp::Add) && form.extents.len() <= INNER + 1)?;
        let Node::Binary(BinaryOp::Mul, a, b) = form.function.node(form.function.results()[0]) else { return None };
        let ([rows, columns], inner) = (self.shape(), form.extents.get(INNER).copied().unwrap_or(1));
        let are_whole = |[a, b]: &[Self; 2]| {
            (a.shape(), b.shape()) == ([rows, inner], [inner, columns]) && !a.is_scalar() && !b.is_scalar()
        };
        let factors = |nodes| self.promoted(&form, nodes, [[ROW, INNER], [INNER, COLUMN]]).filter(are_whole);
        factors([a, b]).or_else(|| factors([b, a])).filter(|_| !self.is_scalar())
    }

    /// The `A` of `A @ t(A)`.
    pub fn as_gram(self) -> Option<Self> {
        self.as_product().filter(|[a, b]| a.term() == b.term().transposed()).map(|[a, _]| a)
    }

    pub fn as_aggregate(self) -> Option<Aggregate<'a>> {
        let form = self.form()?;
        let (op, node) = (form.reduction.filter(|&op| op != BinaryOp::Mul)?, form.function.results()[0]);
        let terms: usize = form.extents[INNER..].iter().product();
        let places = [[ROW, INNER], [INNER, COLUMN], [INNER, INNER + 1], [INNER + 1, INNER]];
        let has_all = |matrix: &Self| matrix.cells() == terms * self.cells() && !matrix.is_scalar();
        let as_given = places.into_iter().filter_map(|place| self.operand(&form, node, place));
        let matrix =
            as_given.chain(places.into_iter().filter_map(|place| self.read(&form, node, place))).find(has_all)?;
        let ty = if op == BinaryOp::Add { matrix.element().widened() } else { matrix.element() };
        let ([rows, columns], is_plain) = (matrix.shape(), ty.storage() == form.function.ty(node));
        let axis = [[rows, 1], [1, columns]].into_iter().position(|shape| shape == self.shape());
        (is_plain && (self.is_scalar() || axis.is_some())).then(|| Aggregate {
            op,
            matrix,
            axis: axis.filter(|_| !self.is_scalar()),
        })
    }

    pub fn as_selection(self) -> Option<Selection<'a>> {
        self.cellwise(|form, top| {
            let Node::Argument(position) = top else { return None };
            let Source::Cells(cells) = &form.sources[position] else { return None };
            cells.first().map(|(id, place)| Selection { matrix: self.numbered(*id), place: place.clone() })
        })
    }

    /// The square matrix whose diagonal it is.
    pub fn as_diagonal(self) -> Option<Self> {
        let (Selection { matrix, place }, [rows, columns]) = (self.as_selection()?, self.shape());
        let row = Some(self.form()?.along(ROW));
        (columns == 1 && matrix.shape() == [rows, rows] && place == [row.clone(), row]).then_some(matrix)
    }

    /// The matrix that it has in the opposite order of rows.
    pub fn as_reversal(self) -> Option<Self> {
        let (Selection { matrix, place }, form) = (self.as_selection()?, self.form()?);
        let row = Affine::constant(2, self.shape()[0] as i64 - 1).plus(&(-1).into(), &form.along(ROW));
        (matrix.shape() == self.shape() && place == [row, form.along(COLUMN)].map(Some)).then_some(matrix)
    }

    /// The column on its diagonal, if all its other cells are 0.
    pub fn as_diagonal_matrix(self) -> Option<Self> {
        self.cellwise(|form, top| {
            let Node::Select(condition, cell, otherwise) = top else { return None };
            let (function, [rows, columns]) = (&form.function, self.shape());
            let Node::Compare(Comparison::Eq, a, b) = function.node(condition) else { return None };
            let is_index = |node, dim| {
                matches!(function.node(node), Node::Argument(at) if matches!(&form.sources[at], Source::Index(index) if *index == form.along(dim)))
            };
            let is_diagonal = is_index(a, ROW) && is_index(b, COLUMN) || is_index(b, ROW) && is_index(a, COLUMN);
            let is_zero = function.node(otherwise) == Node::Constant(function.ty(otherwise).of(0));
            let column = self.read(form, cell, [ROW, INNER]).filter(|_| is_diagonal && is_zero && rows == columns)?;
            (column.shape() == [rows, 1] && column.element() == self.element()).then_some(column)
        })
    }

    /// What it is the transpose of.
    pub fn as_transpose(self) -> Option<Self> {
        self.as_view().filter(|original| !original.is_scalar() && original.term().transposed() == self.term())
    }

    pub fn transposed(self) -> Option<Self> {
        self.as_transpose().or_else(|| self.apply("t", &[self]))
    }

    fn cells(self) -> usize {
        self.shape()[0] * self.shape()[1]
    }
}

impl<'a> Aggregate<'a> {
    /// The same aggregate of another matrix, at the place of `it` in the script.
    pub fn of(self, it: Expr<'a>, matrix: Expr<'a>) -> Option<Expr<'a>> {
        let name = match self.op {
            BinaryOp::Add => "sum",
            BinaryOp::Min => "aggMin",
            BinaryOp::Max => "aggMax",
            _ => return None,
        };
        let axis = self.axis.map(|axis| it.integer(axis as i64));
        it.apply(name, &Vec::from_iter([matrix].into_iter().chain(axis)))
    }
}
