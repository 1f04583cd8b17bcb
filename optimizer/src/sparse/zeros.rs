//! What a scalar function gives at a cell that is not stored.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, Function, FunctionBuilder, Node, NodeId, Scalar, UnaryOp};

#[derive(Clone, Copy)]
pub(super) enum Known {
    Nothing,
    Value(Scalar),
    /// The zero of a sparse matrix, or one that comes from it. It annihilates even an infinity or a NaN.
    Absent(Scalar),
}

impl Known {
    fn value(self) -> Option<Scalar> {
        match self {
            Self::Nothing => None,
            Self::Value(value) | Self::Absent(value) => Some(value),
        }
    }

    fn is_absent(self) -> bool {
        matches!(self, Self::Absent(_))
    }
}

/// Each result that is the same at all such cells, unless a check is sure to fail there.
pub(super) fn results(function: &Function, arguments: &[Known]) -> Option<Vec<Option<Scalar>>> {
    let known = nodes(function, arguments);
    let fails =
        function.checks().iter().any(|(violated, _)| known[violated.index()].value().is_some_and(Scalar::is_true));
    (!fails).then(|| function.results().iter().map(|result| known[result.index()].value()).collect())
}

/// Whether its first result is then a zero that comes from those cells.
pub(super) fn passes_on(function: &Function, arguments: &[Known]) -> bool {
    nodes(function, arguments)[function.results()[0].index()].is_absent()
}

/// The same function with the annihilation written out, so that it holds on a dense copy too.
pub(super) fn annihilating(function: &Function, arguments: &[Known]) -> Function {
    let (known, mut b) = (nodes(function, arguments), FunctionBuilder::default());
    let declared: Vec<_> = function.argument_types().iter().map(|&ty| b.argument(ty)).collect();
    let mut copies: Vec<NodeId> = Vec::new();
    for (_, node, ty) in function.nodes() {
        let new = |old: NodeId| copies[old.index()];
        let mut copy = b.add(node.map(new), ty, &declared);
        let factors = match node {
            Node::Binary(BinaryOp::Mul, x, y) if ty.is_float() => vec![x, y],
            // A zero that is not stored has no sign either.
            Node::Binary(BinaryOp::Div, x, _) | Node::Unary(UnaryOp::Neg, x) if ty.is_float() => vec![x],
            _ => Vec::new(),
        };
        for factor in factors.into_iter().filter(|factor| known[factor.index()].is_absent()) {
            let zero = b.constant(ty.of(0));
            copy = b.select(new(factor), copy, zero);
        }
        copies.push(copy);
    }
    function.checks().iter().for_each(|&(violated, check)| b.fail_if(copies[violated.index()], check));
    b.finish(&function.results().iter().map(|result| copies[result.index()]).collect::<Vec<_>>())
}

fn nodes(function: &Function, arguments: &[Known]) -> Vec<Known> {
    let mut known: Vec<Known> = Vec::new();
    for (_, node, ty) in function.nodes() {
        let of = |id: NodeId| known[id.index()];
        let value = |id: NodeId| of(id).value();
        let folded = || match node {
            Node::Binary(BinaryOp::Or, a, b) if [a, b].into_iter().filter_map(value).any(Scalar::is_true) => {
                Some(ty.of(1))
            }
            Node::Select(_, a, b) if value(a).is_some() && value(a) == value(b) => value(a),
            Node::Bitcast(_) => None,
            _ => node.fold(ty, value),
        };
        known.push(match (node, folded()) {
            (Node::Argument(index), _) => arguments[index],
            (Node::Binary(BinaryOp::Mul | BinaryOp::And, a, b), _) if of(a).is_absent() || of(b).is_absent() => {
                Known::Absent(ty.of(0))
            }
            // An integer quotient keeps its check, which holds at every cell.
            (Node::Binary(BinaryOp::Div, a, _), _) if ty.is_float() && of(a).is_absent() => Known::Absent(ty.of(0)),
            (_, Some(value)) if !value.is_true() && node.operands().into_iter().any(|id| of(id).is_absent()) => {
                Known::Absent(ty.of(0))
            }
            (_, value) => value.map_or(Known::Nothing, Known::Value),
        });
    }
    known
}
