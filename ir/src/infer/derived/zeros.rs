//! Estimates how many of an md_hom's results are not 0, by following zeros through its scalar function.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, Combine, Comparison, Node, Operand, Scalar, ScalarType, Stage, UnaryOp};

use super::Derived;
use crate::infer::Sparsity;

/// What a node of the scalar function gives over all points.
#[derive(Clone, Copy)]
enum Cells {
    Constant(Scalar),
    /// Each number below this extent, equally often.
    Index(usize),
    Varying(Sparsity),
}

impl Cells {
    fn sparsity(self) -> Sparsity {
        match self {
            Self::Constant(value) => Sparsity::of_value(value),
            Self::Index(extent) => Sparsity::about(1.0 - 1.0 / extent as f64),
            Self::Varying(sparsity) => sparsity,
        }
    }

    fn by_case(self, ty: ScalarType, outcome: impl Fn(Case) -> Sparsity) -> Sparsity {
        match self {
            Self::Constant(value) => outcome(Some(value)),
            _ => self.sparsity().choose(outcome(None), outcome(Some(ty.of(0)))),
        }
    }
}

/// A number, or `None` for any but 0.
type Case = Option<Scalar>;

pub(super) fn sparsity(stage: &Stage, derived: &Derived) -> Sparsity {
    let combined = |sparsity: Sparsity, (extent, combine): (i64, &Combine)| {
        let Some(operator) = combine.operator() else { return sparsity };
        let any = sparsity.any_of(extent as usize);
        match operator.simple_operation(0) {
            Some(BinaryOp::Add | BinaryOp::Or) if combine.collapses() => any,
            Some(BinaryOp::Add | BinaryOp::Or) => any.or(sparsity),
            Some(_) => any.or(Sparsity::EMPTY),
            None => Sparsity::UNKNOWN,
        }
    };
    stage.extents_at(&[]).into_iter().zip(&stage.combine).fold(of_points(stage, derived), combined)
}

fn of_points(stage: &Stage, derived: &Derived) -> Sparsity {
    let function = &stage.function;
    let cell_read = |id| {
        let Node::Argument(position) = function.node(id) else { return None };
        derived.cell(stage, stage.operands[position].access()?)
    };
    let mut all: Vec<Cells> = Vec::new();
    for (_, node, ty) in function.nodes() {
        let of = |id: mdh::NodeId| all[id.index()];
        let by_case = |id, outcome: &dyn Fn(Case) -> Sparsity| of(id).by_case(function.ty(id), outcome);
        let by_cases = |a, b, outcome: &dyn Fn(Case, Case) -> Sparsity| {
            let are_one = a == b || cell_read(a).is_some_and(|cell| Some(cell) == cell_read(b));
            by_case(a, &|x| if are_one { outcome(x, x) } else { by_case(b, &|y| outcome(x, y)) })
        };
        let cells = match node {
            Node::Constant(value) => Cells::Constant(value),
            Node::Argument(position) => operand(stage, &stage.operands[position], derived),
            Node::Cast(a) => match of(a) {
                Cells::Constant(value) => Cells::Constant(value.cast(ty)),
                cells if function.ty(a).is_float() && !ty.is_float() => {
                    Cells::Varying(cells.sparsity().or(Sparsity::EMPTY))
                }
                cells => cells,
            },
            Node::Bitcast(_) => Cells::Varying(Sparsity::UNKNOWN),
            Node::Unary(op, a) => Cells::Varying(by_case(a, &|x| unary(op, x))),
            Node::Binary(op, a, b) => Cells::Varying(by_cases(a, b, &|x, y| binary(op, x, y, ty))),
            Node::Compare(op, a, b) => Cells::Varying(
                of_indices(op, of(a), of(b)).unwrap_or_else(|| by_cases(a, b, &|x, y| compare(op, x, y))),
            ),
            Node::Select(condition, a, b) => {
                Cells::Varying(of(condition).sparsity().choose(of(a).sparsity(), of(b).sparsity()))
            }
        };
        all.push(cells);
    }
    all[function.results()[0].index()].sparsity()
}

fn operand(stage: &Stage, operand: &Operand, derived: &Derived) -> Cells {
    let term = match operand {
        Operand::Read(access) => derived.graph.term(access.buffer),
        Operand::Index(index) => {
            let whole = |dim: usize| Cells::Index(stage.extents[dim].evaluate(&[]) as usize);
            return index.dimension().map_or(Cells::Varying(Sparsity::UNKNOWN), whole);
        }
    };
    derived.values[term.buffer].map_or_else(|| Cells::Varying(derived.of(term).sparsity), Cells::Constant)
}

fn unary(op: UnaryOp, x: Case) -> Sparsity {
    match (op, x) {
        (_, Some(x)) => Sparsity::of_value(op.apply(x)),
        (UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round | UnaryOp::Ln | UnaryOp::Acos, None) => Sparsity::UNKNOWN,
        _ => Sparsity::FULL,
    }
}

fn is_zero(case: Case) -> bool {
    case.is_some_and(|value| !value.is_true())
}

fn binary(op: BinaryOp, x: Case, y: Case, ty: ScalarType) -> Sparsity {
    if let (Some(x), Some(y)) = (x, y) {
        return Sparsity::of_value(op.apply(x, y));
    }
    match (op, is_zero(x), is_zero(y)) {
        (BinaryOp::Mul | BinaryOp::And, a, b) => Sparsity::of_truth(!a && !b),
        (BinaryOp::Div | BinaryOp::Rem, true, _) => Sparsity::EMPTY,
        (BinaryOp::Div, ..) if ty.is_float() => Sparsity::FULL,
        (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Or, ..)
        | (BinaryOp::Pow, false, _)
        | (BinaryOp::Min | BinaryOp::Max, false, false) => Sparsity::FULL,
        _ => Sparsity::UNKNOWN,
    }
}

fn compare(op: Comparison, x: Case, y: Case) -> Sparsity {
    match (op, x.zip(y)) {
        (_, Some((x, y))) => Sparsity::of_truth(op.apply(x, y)),
        (Comparison::Eq | Comparison::Ne, _) if is_zero(x) || is_zero(y) => Sparsity::of_truth(op == Comparison::Ne),
        _ => Sparsity::UNKNOWN,
    }
}

/// How often a comparison of an index with another, or with a constant, holds.
fn of_indices(op: Comparison, a: Cells, b: Cells) -> Option<Sparsity> {
    let Cells::Index(extent) = a else { return None };
    let count = extent as f64;
    let (less, equal) = match b {
        Cells::Index(other) if other == extent => ((count - 1.0) / 2.0, 1.0),
        Cells::Constant(bound) => {
            let bound = bound.to_f64();
            (bound.ceil().clamp(0.0, count), f64::from(bound.fract() == 0.0 && (0.0..count).contains(&bound)))
        }
        _ => return None,
    };
    let cases = [(0, less), (1, equal), (2, count - less - equal)];
    let holding = cases.iter().filter(|(rank, _)| op.holds(*rank, 1)).map(|(_, points)| points);
    Some(Sparsity::about(holding.sum::<f64>() / count))
}
