//! Proves an md_hom's result symmetric: a cell below the diagonal and its mirror image must be the same expression.

use cranelift_entity::EntityRef;
use mdh::{Access, Affine, Combine, Node, NodeId, Operand, ScalarType, Stage};

use super::Derived;
use crate::infer::fact::Source;

/// An expression's place among those of both cells. Equal ones share it.
type Id = NodeId;

#[derive(PartialEq)]
enum Expression {
    /// Of a dimension.
    Index(usize),
    /// An offset, and indices with their steps.
    Affine(i64, Vec<(Id, i64)>),
    Cell(Source, [Id; 2]),
    /// Its operands are expressions.
    Node(Node, ScalarType),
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
            let id =
                match node.map(|operand| ids[operand.index()]) {
                    Node::Argument(position) => self.operand(stage, &stage.operands[position], indices)?,
                    Node::Compare(op, a, b) if let Some((a, b)) = self.rank(a).zip(self.rank(b)) => {
                        self.intern(Expression::Node(Node::Constant(ty.of(op.holds(a, b).into())), ty))
                    }
                    Node::Select(test, a, b)
                        if let Expression::Node(Node::Constant(holds), _) = self.all[test.index()] =>
                    {
                        if holds.is_true() { a } else { b }
                    }
                    other => self.intern(Expression::Node(other.canonical(), ty)),
                };
            ids.push(id);
        }
        Some(stage.function.results().iter().map(|result| ids[result.index()]).collect())
    }

    /// 0 for the index of the column, and 1 for that of the row.
    fn rank(&self, id: Id) -> Option<usize> {
        self.axes.iter().rev().position(|&axis| self.all[id.index()] == Expression::Index(axis))
    }

    fn operand(&mut self, stage: &Stage, operand: &Operand, indices: &[Id]) -> Option<Id> {
        let access = match operand {
            Operand::Index(index) => return Some(self.position(index, indices)),
            Operand::Read(access) => access,
        };
        let (source, place) = self.derived.cell(stage, access)?;
        let is_symmetric = self.derived.of(self.derived.graph.term(access.buffer)).is_symmetric;
        let [a, b] = place.map(|position| self.position(&position, indices));
        Some(self.intern(Expression::Cell(source, if is_symmetric { [a.min(b), a.max(b)] } else { [a, b] })))
    }

    fn position(&mut self, position: &Affine, indices: &[Id]) -> Id {
        let steps = indices.iter().zip(&position.steps).map(|(&index, step)| (index, step.evaluate(&[])));
        let steps = steps.filter(|&(_, step)| step != 0).collect();
        let general = Expression::Affine(position.offset.evaluate(&[]), steps);
        position.dimension().map_or_else(|| self.intern(general), |dim| indices[dim])
    }

    fn intern(&mut self, expression: Expression) -> Id {
        Id::new(self.all.iter().position(|known| *known == expression).unwrap_or_else(|| {
            self.all.push(expression);
            self.all.len() - 1
        }))
    }
}
