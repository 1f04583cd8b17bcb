//! Proves an md_hom's result symmetric: a cell below the diagonal and its mirror image must be the same expression.

use cranelift_entity::EntityRef;
use mdh::{Access, Affine, BinaryOp, Combine, Comparison, Node, Operand, Scalar, ScalarType, Stage, UnaryOp};

use super::Derived;
use crate::infer::fact::Source;

/// An expression's place among those of both cells. Equal ones share it.
type Id = usize;

#[derive(PartialEq)]
enum Expression {
    Constant(Scalar),
    /// Of a dimension.
    Index(usize),
    /// An offset, and indices with their steps.
    Affine(i64, Vec<(Id, i64)>),
    Cell(Source, [Id; 2]),
    Unary(UnaryOp, Id),
    Binary(BinaryOp, [Id; 2]),
    Compare(Comparison, [Id; 2], ScalarType),
    Select([Id; 3]),
    Cast(Id, ScalarType),
    Bitcast(Id, ScalarType),
}

struct Expressions<'a> {
    derived: &'a Derived<'a>,
    /// The dimensions of the row and of the column. The former's index is the greater.
    axes: [usize; 2],
    all: Vec<Expression>,
}

pub(super) fn holds(stage: &Stage, write: &Access, derived: &Derived) -> bool {
    let Some(&[Some(row), Some(column)]) = stage.axis_dims(write).as_deref() else {
        return false;
    };
    if stage.extents[row] != stage.extents[column]
        || [row, column].iter().any(|&dim| stage.combine[dim] != Combine::Concat)
    {
        return false;
    }
    let mut expressions = Expressions { derived, axes: [row, column], all: Vec::new() };
    let mut indices: Vec<_> = (0..stage.dimensions()).map(|own| expressions.intern(Expression::Index(own))).collect();
    let below = expressions.results(stage, &indices);
    indices.swap(row, column);
    below.is_some() && below == expressions.results(stage, &indices)
}

impl Expressions<'_> {
    /// At the point where each dimension has its index among `indices`.
    fn results(&mut self, stage: &Stage, indices: &[Id]) -> Option<Vec<Id>> {
        let mut ids: Vec<Id> = Vec::new();
        for (_, node, ty) in stage.function.nodes() {
            let of = |operand: mdh::NodeId| ids[operand.index()];
            let id = match node {
                Node::Argument(position) => self.operand(stage, &stage.operands[position], indices)?,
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
                Node::Bitcast(a) => self.intern(Expression::Bitcast(of(a), ty)),
            };
            ids.push(id);
        }
        Some(stage.function.results().iter().map(|result| ids[result.index()]).collect())
    }

    fn compare(&mut self, op: Comparison, operands: [Id; 2], ty: ScalarType) -> Id {
        let rank = |id: Id| self.axes.iter().rev().position(|&axis| self.all[id] == Expression::Index(axis));
        self.intern(match operands.map(rank) {
            [Some(a), Some(b)] => Expression::Constant(ty.of(op.holds(a, b).into())),
            _ => Expression::Compare(op, sorted_if(matches!(op, Comparison::Eq | Comparison::Ne), operands), ty),
        })
    }

    fn operand(&mut self, stage: &Stage, operand: &Operand, indices: &[Id]) -> Option<Id> {
        let access = match operand {
            Operand::Index(index) => return Some(self.position(index, indices)),
            Operand::Read(access) => access,
        };
        let (source, place) = self.derived.cell(stage, access)?;
        let is_symmetric = self.derived.of(self.derived.graph.term(access.buffer)).is_symmetric;
        let place = sorted_if(is_symmetric, place.map(|position| self.position(&position, indices)));
        Some(self.intern(Expression::Cell(source, place)))
    }

    fn position(&mut self, position: &Affine, indices: &[Id]) -> Id {
        let steps = indices.iter().zip(&position.steps).map(|(&index, step)| (index, step.evaluate(&[])));
        let steps = steps.filter(|&(_, step)| step != 0).collect();
        let general = Expression::Affine(position.offset.evaluate(&[]), steps);
        position.dimension().map_or_else(|| self.intern(general), |dim| indices[dim])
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
