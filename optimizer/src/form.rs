//! A stage in the terms that algebraic rules are stated in. The same computation has the same form, whoever defined it.

use ir::{Graph, Term};
use mdh::{Access, Affine, BinaryOp, Combine, Function, Node, Operand, Outside, Position, Size, Stage};

/// The numbers of the dimensions.
pub const ROW: usize = 0;
pub const COLUMN: usize = 1;
pub const INNER: usize = 2;

/// Its dimensions are the row and the column of its result, and then those that are reduced and have more than one index.
pub struct Form {
    pub extents: Vec<usize>,
    pub function: Function,
    pub reduction: Option<BinaryOp>,
    /// One for each argument of the function.
    pub sources: Vec<Source>,
}

pub enum Source {
    Index(Affine),
    /// The expressions that hold its cells, each by its number, with the row and the column there. `None` is a listed one.
    Cells(Vec<(usize, [Option<Affine>; 2])>),
}

impl Form {
    /// `operands` are those of the call that made `stage`, with their numbers as expressions.
    pub fn of(graph: &Graph, stage: &Stage, result: Term, operands: &[(usize, Term)]) -> Option<Self> {
        let [Some(write)] = &stage.outputs[..] else { return None };
        (stage.grouping.is_none() && stage.points(&[]) > 0 && graph.is_written_whole(result.buffer)).then_some(())?;
        // A rule drops the checks of what it replaces, which is right only for those of a quotient.
        let is_quotient = matches!(stage.function.node(stage.function.results()[0]), Node::Binary(BinaryOp::Div, ..));
        (stage.function.checks().is_empty() || is_quotient).then_some(())?;
        let mut operations = stage.combine.iter().filter(|it| **it != Combine::Concat).map(|combine| match combine {
            Combine::Reduce(operator) => operator.simple_operation(0),
            _ => None,
        });
        let reduction = operations.next().map_or(Some(None), |first| first.map(Some))?;
        operations.all(|other| other == reduction).then_some(())?;

        let own = stage.extents_at(&[]);
        let reduced: Vec<_> = (0..own.len()).filter(|&dim| own[dim] > 1 && stage.combine[dim].collapses()).collect();
        let n = INNER + reduced.len();
        let (mut extents, mut indices) = (result.shape().to_vec(), vec![Affine::constant(n, 0); own.len()]);
        for (axis, position) in graph.row_and_column(result, write, &stage.extents)?.into_iter().enumerate() {
            if extents[axis] > 1 {
                indices[position.dimension()?] = Affine::index(n, axis);
            }
        }
        for dim in reduced {
            indices[dim] = Affine::index(n, extents.len());
            extents.push(own[dim] as usize);
        }
        let source = |operand: &Operand| match operand {
            Operand::Index(index) => Source::Index(index.substitute(n, &indices)),
            Operand::Read(access) => {
                let place = |&(id, term): &(usize, Term)| {
                    Some((
                        id,
                        place_in(graph, term, access, &stage.extents)?.map(|at| Some(at?.substitute(n, &indices))),
                    ))
                };
                Source::Cells(operands.iter().filter_map(place).collect())
            }
        };
        Some(Self {
            extents,
            function: stage.function.clone(),
            reduction,
            sources: stage.operands.iter().map(source).collect(),
        })
    }

    /// The index of a dimension, or 0 if that has a single one or does not exist.
    pub fn along(&self, dim: usize) -> Affine {
        let n = self.extents.len();
        if self.extents.get(dim) > Some(&1) { Affine::index(n, dim) } else { Affine::constant(n, 0) }
    }
}

fn place_in(graph: &Graph, term: Term, access: &Access, extents: &[Size]) -> Option<[Option<Affine>; 2]> {
    if !matches!(access.outside, Outside::Fail(_)) {
        return Some(graph.row_and_column(term, access, extents)?.map(Some));
    }
    let shape = term.as_stored(term.shape()).map(|extent| Size::from(extent as i64));
    (graph.base(access.buffer) == term.buffer && graph.buffers[access.buffer].shape == shape).then_some(())?;
    let affine = |axis: usize| if let Position::Affine(it) = &access.positions[axis] { Some(it.clone()) } else { None };
    Some(term.as_stored([0, 1].map(affine)))
}
