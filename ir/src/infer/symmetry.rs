//! Proves an md_hom's result symmetric: a cell below the diagonal and its mirror image must be the same expression.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, Combine, Comparison, Node, Scalar, ScalarType, UnaryOp};

use super::properties::{Derived, Source};
use crate::{Hom, HomOperand, Outside, Position, Term};

/// An expression's place among those of both cells. Equal ones share it.
type Id = usize;

#[derive(PartialEq)]
enum Expression {
    Constant(Scalar),
    /// Of a dimension.
    Index(usize),
    /// An offset, and indices with their steps.
    Affine(i64, Vec<(Id, i64)>),
    Cell(Source, [Id; 2], Outside),
    Unary(UnaryOp, Id),
    Binary(BinaryOp, [Id; 2]),
    Compare(Comparison, [Id; 2], ScalarType),
    Select([Id; 3]),
    Cast(Id, ScalarType),
}

struct Expressions<'a> {
    derived: &'a Derived<'a>,
    /// The dimensions of the row and of the column. The former's index is the greater.
    axes: [usize; 2],
    all: Vec<Expression>,
}

pub(super) fn holds(hom: &Hom, derived: &Derived) -> bool {
    let [Some(row), Some(column)] = hom.output else { return false };
    let (rows, columns) = (&hom.dimensions[row], &hom.dimensions[column]);
    if hom.is_tensor || rows != columns || rows.1 != Combine::Concat {
        return false;
    }
    let mut expressions = Expressions { derived, axes: [row, column], all: Vec::new() };
    let mut indices: Vec<_> = (0..hom.dimensions.len()).map(|own| expressions.intern(Expression::Index(own))).collect();
    let below = expressions.results(hom, &indices);
    indices.swap(row, column);
    below.is_some() && below == expressions.results(hom, &indices)
}

impl Expressions<'_> {
    /// At the point where each dimension has its index among `indices`.
    fn results(&mut self, hom: &Hom, indices: &[Id]) -> Option<Vec<Id>> {
        let mut ids: Vec<Id> = Vec::new();
        for (_, node, ty) in hom.function.nodes() {
            let of = |operand: mdh::NodeId| ids[operand.index()];
            let id = match node {
                Node::Argument(position) => self.operand(hom.operands[position], indices)?,
                Node::Constant(value) => self.intern(Expression::Constant(value)),
                Node::Unary(op, a) => self.intern(Expression::Unary(op, of(a))),
                Node::Binary(op, a, b) => {
                    self.intern(Expression::Binary(op, sorted_if(op.is_commutative(), [of(a), of(b)])))
                }
                Node::Compare(op, a, b) => self.compare(op, [of(a), of(b)], ty),
                Node::Select(condition, a, b) => match self.all[of(condition)] {
                    Expression::Constant(holds) => of(if holds.is_true() { a } else { b }),
                    _ => self.intern(Expression::Select([condition, a, b].map(of))),
                },
                Node::Cast(a) => self.intern(Expression::Cast(of(a), ty)),
            };
            ids.push(id);
        }
        Some(hom.function.results().iter().map(|result| ids[result.index()]).collect())
    }

    fn compare(&mut self, op: Comparison, operands: [Id; 2], ty: ScalarType) -> Id {
        let rank = |id: Id| self.axes.iter().rev().position(|&axis| self.all[id] == Expression::Index(axis));
        self.intern(match operands.map(rank) {
            [Some(a), Some(b)] => Expression::Constant(ty.of(op.holds(a, b).into())),
            _ => Expression::Compare(op, sorted_if(matches!(op, Comparison::Eq | Comparison::Ne), operands), ty),
        })
    }

    fn operand(&mut self, operand: HomOperand, indices: &[Id]) -> Option<Id> {
        match operand {
            HomOperand::Index(dimension) => Some(indices[dimension]),
            HomOperand::Read(term, indexing) => {
                let first = self.intern(Expression::Affine(0, Vec::new()));
                self.cell(term, indexing.map(|dimension| dimension.map_or(first, |own| indices[own])), Outside::Never)
            }
            HomOperand::View(view) => {
                let view = &self.derived.graph.views[view];
                let [row, column] = view.axes.each_ref().map(|axes| {
                    let [axis] = &axes[..] else { return None };
                    let Position::Affine { offset, steps } = &axis.position else { return None };
                    let steps = steps.iter().map(|&(dimension, step)| (indices[dimension], step)).collect();
                    Some(self.intern(Expression::Affine(*offset, steps)))
                });
                self.cell(view.term, [row?, column?], view.outside)
            }
        }
    }

    fn cell(&mut self, term: Term, [row, column]: [Id; 2], outside: Outside) -> Option<Id> {
        let (source, is_transposed) = match term.shape() {
            [1, 1] => (Source::Node(term.node), false),
            _ => self.derived.source(term)?,
        };
        let place = if is_transposed { [column, row] } else { [row, column] };
        Some(self.intern(Expression::Cell(source, sorted_if(self.derived.of(term).is_symmetric, place), outside)))
    }

    fn intern(&mut self, expression: Expression) -> Id {
        self.all.iter().position(|known| *known == expression).unwrap_or_else(|| {
            self.all.push(expression);
            self.all.len() - 1
        })
    }
}

fn sorted_if(may_swap: bool, [a, b]: [Id; 2]) -> [Id; 2] {
    if may_swap { [a.min(b), a.max(b)] } else { [a, b] }
}
