//! Small tensors of integers that follow from shapes. A stage on them is computed with [`Dim`]s, so its results can be shapes too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use mdh::{Access, Affine, BinaryOp, BufferId, Combine, Function, Node, Operand, Position, ScalarType, Stage, UnaryOp};
use values::Array;

use crate::dim::Dim;

/// No shape has more axes.
pub const MOST_CELLS: i64 = 64;

pub type Measures = BTreeMap<BufferId, Vec<Dim>>;

/// Whether none of its extents and positions depends on a size argument.
pub fn is_constant(stage: &Stage) -> bool {
    let indices =
        stage.operands.iter().filter_map(|it| if let Operand::Index(index) = it { Some(index) } else { None });
    let positions = stage.reads().flat_map(|read| read.positions.iter().filter_map(Position::affine)).chain(indices);
    positions.flat_map(|it| it.steps.iter().chain([&it.offset])).chain(&stage.extents).all(|it| it.constant().is_some())
}

/// The cells of each result in the order of the stage's loops, if it is small, reads measures, and does only what a [`Dim`] can.
pub fn follow(
    stage: &Stage,
    graph: &ir::Graph,
    known: &HashMap<BufferId, Arc<Array>>,
    measures: &Measures,
) -> Option<Vec<Vec<Dim>>> {
    let reads_one = stage.reads().any(|read| measures.contains_key(&graph.base(read.buffer)));
    (reads_one && is_constant(stage) && (1..=MOST_CELLS as u64).contains(&stage.points(&[]))).then_some(())?;
    let (extents, mut operators) = (stage.extents_at(&[]), stage.combine.iter().filter(|it| **it != Combine::Concat));
    let operator = operators.try_fold(None, |_, it| it.collapses().then(|| it.operator()))?;
    let mut totals = vec![None::<Vec<Dim>>; stage.results().constant()? as usize];
    for number in 0..stage.points(&[]) as i64 {
        let point = Vec::from_iter(
            (0..extents.len()).map(|dim| number / extents[dim + 1..].iter().product::<i64>() % extents[dim]),
        );
        let cells = Cells { graph, known, measures, point: &point };
        let argument = |operand: &Operand| match operand {
            Operand::Read(read) => cells.read(read),
            Operand::Index(index) => Some(cells.at(index).into()),
        };
        let own = call(&stage.function, &stage.operands.iter().map(argument).collect::<Option<Vec<_>>>()?)?;
        let total = &mut totals[stage.kept().fold(0, |place, dim| place * extents[dim] + point[dim]) as usize];
        *total = Some(match total.take().zip(operator) {
            Some((earlier, operator)) => call(&operator.0, &[earlier, own].concat())?,
            None => own,
        });
    }
    let result = |result: usize| totals.iter().flatten().map(|total| total[result]).collect();
    Some((0..stage.outputs.len()).map(result).collect())
}

struct Cells<'a> {
    graph: &'a ir::Graph,
    known: &'a HashMap<BufferId, Arc<Array>>,
    measures: &'a Measures,
    point: &'a [i64],
}

impl Cells<'_> {
    fn at(&self, Affine { offset, steps }: &Affine) -> i64 {
        steps.iter().zip(self.point).fold(offset.evaluate(&[]), |sum, (step, index)| sum + step.evaluate(&[]) * index)
    }

    /// Nothing outside its buffer.
    fn read(&self, Access { buffer, positions, .. }: &Access) -> Option<Dim> {
        let (base, mut address) = (self.graph.base(*buffer), 0);
        for (position, size) in positions.iter().zip(&self.graph.buffers[*buffer].shape) {
            let (size, position) = match position {
                Position::Affine(position) => (size.constant()?, self.at(position)),
                Position::Indirect(list) => (size.constant()?, self.read(list)?.constant()?),
            };
            address = address * size + (0..size).contains(&position).then_some(position)?;
        }
        let measured = self.measures.get(&base).map(|cells| cells[address as usize]);
        measured.or_else(|| integer(self.known.get(&base)?.cells().get(address as usize)))
    }
}

fn integer(value: mdh::Scalar) -> Option<Dim> {
    i64::try_from(value.to_i128()).ok().filter(|_| !value.ty().is_float()).map(Dim::from)
}

/// Nothing if a value wraps, or a check fails.
fn call(function: &Function, arguments: &[Dim]) -> Option<Vec<Dim>> {
    let mut values = HashMap::new();
    for (id, node, ty) in function.nodes() {
        let operands: Vec<Dim> = node.operands().iter().map(|operand| values[operand]).collect();
        let value = match (node, &operands[..]) {
            _ if ty.is_float() || ty == ScalarType::Ui64 => return None,
            (Node::Argument(position), _) => arguments[position],
            (Node::Constant(value), _) => integer(value)?,
            (Node::Cast(..), &[x]) => x,
            (Node::Unary(UnaryOp::Neg, _), &[x]) => -x,
            (Node::Unary(UnaryOp::Abs, _), &[x]) => x.max(-x),
            (Node::Binary(op, ..), &[a, b]) => binary(op, a, b)?,
            (Node::Compare(op, ..), &[a, b]) => i64::from(op.holds(a, b)).into(),
            (Node::Select(..), &[condition, chosen, other]) => {
                if condition != 0 {
                    chosen
                } else {
                    other
                }
            }
            _ => return None,
        };
        let fits = value > integer(ty.lowest())? && value < integer(ty.highest())? || value == 0;
        values.insert(id, fits.then_some(value)?);
    }
    function.checks().iter().all(|(failure, _)| values[failure] == 0).then_some(())?;
    Some(function.results().iter().map(|result| values[result]).collect())
}

fn binary(op: BinaryOp, a: Dim, b: Dim) -> Option<Dim> {
    Some(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div if b != 0 => a / b,
        BinaryOp::Rem if b != 0 => a % b,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::And => i64::from(a != 0 && b != 0).into(),
        BinaryOp::Or => i64::from(a != 0 || b != 0).into(),
        _ => return None,
    })
}
