//! Combine operators, and what can be proved about them.

use std::collections::HashMap;

use cranelift_entity::EntityRef;
use serde::{Deserialize, Serialize};

use crate::{BinaryOp, Function, FunctionBuilder, Node, NodeId, Scalar, ScalarType};

/// How the results along one dimension are put together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Combine {
    /// `++`: they stay side by side.
    Concat,
    Reduce(Operator),
    /// Every inclusive prefix is kept.
    Scan(Operator),
}

/// An associative function of the n left values, then the n right values, giving n values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operator(pub Function);

impl Combine {
    pub fn operator(&self) -> Option<&Operator> {
        match self {
            Self::Concat => None,
            Self::Reduce(operator) | Self::Scan(operator) => Some(operator),
        }
    }

    /// Whether the result has no axis for this dimension.
    pub fn collapses(&self) -> bool {
        matches!(self, Self::Reduce(_))
    }
}

impl Operator {
    /// Combines each component on its own, with `op`.
    pub fn componentwise(op: BinaryOp, types: &[ScalarType]) -> Self {
        let mut builder = FunctionBuilder::default();
        let arguments: Vec<_> = types.iter().chain(types).map(|&ty| builder.argument(ty)).collect();
        let (left, right) = arguments.split_at(types.len());
        let results: Vec<_> = left.iter().zip(right).map(|(&a, &b)| builder.binary(op, a, b)).collect();
        Self(builder.finish(&results))
    }

    pub fn components(&self) -> usize {
        self.0.results().len()
    }

    /// The operation, if this component is one commutative operation on its own left and right value.
    pub fn simple_operation(&self, component: usize) -> Option<BinaryOp> {
        let Node::Binary(op, a, b) = self.0.node(self.0.results()[component]) else { return None };
        let own = [Node::Argument(component), Node::Argument(component + self.components())];
        let operands = [self.0.node(a), self.0.node(b)];
        (op.is_commutative() && own.iter().all(|argument| operands.contains(argument))).then_some(op)
    }

    /// The value that leaves this component unchanged, where one is known.
    pub fn component_identity(&self, component: usize) -> Option<Scalar> {
        let ty = self.0.ty(self.0.results()[component]);
        match self.simple_operation(component)? {
            BinaryOp::Add => Some(ty.of(0)),
            BinaryOp::Mul => Some(ty.of(1)),
            BinaryOp::Min => Some(ty.highest()),
            BinaryOp::Max => Some(ty.lowest()),
            // `&&` and `||` turn any value into 0 or 1, so nothing leaves every value unchanged.
            _ => None,
        }
    }

    pub fn identity(&self) -> Option<Vec<Scalar>> {
        (0..self.components()).map(|component| self.component_identity(component)).collect()
    }

    /// True only if swapping left and right gives the same expressions, up to commuting their operations.
    pub fn is_commutative(&self) -> bool {
        let n = self.components();
        let mut classes = HashMap::new();
        self.classify(&mut classes, |argument| argument)
            == self.classify(&mut classes, |argument| (argument + n) % (2 * n))
    }

    /// Numbers the results so that two get the same number only if they are equal expressions.
    fn classify(
        &self,
        classes: &mut HashMap<(Node, ScalarType), NodeId>,
        rename: impl Fn(usize) -> usize,
    ) -> Vec<NodeId> {
        let mut numbers: Vec<NodeId> = Vec::new();
        for (_, node, ty) in self.0.nodes() {
            let normal = match node.map(|id| numbers[id.index()]) {
                Node::Argument(index) => Node::Argument(rename(index)),
                other => other.canonical(),
            };
            let next = NodeId::new(classes.len());
            numbers.push(*classes.entry((normal, ty)).or_insert(next));
        }
        self.0.results().iter().map(|result| numbers[result.index()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Comparison;
    use ScalarType::{F32, Si32};

    fn on_pairs(body: impl FnOnce(&mut FunctionBuilder, [NodeId; 4]) -> [NodeId; 2]) -> Operator {
        let mut builder = FunctionBuilder::default();
        let arguments = [F32, Si32, F32, Si32].map(|ty| builder.argument(ty));
        let results = body(&mut builder, arguments);
        Operator(builder.finish(&results))
    }

    #[test]
    fn a_sum_beside_a_maximum_commutes_and_has_an_identity() {
        let operator =
            on_pairs(|b, [s1, m1, s2, m2]| [b.binary(BinaryOp::Add, s2, s1), b.binary(BinaryOp::Max, m1, m2)]);
        assert!(operator.is_commutative());
        assert_eq!(operator.identity(), Some(vec![Scalar::F32(0.0), Scalar::Si32(i32::MIN)]));
    }

    #[test]
    fn the_first_maximum_has_an_identity_in_one_component_and_does_not_commute() {
        let operator = on_pairs(|b, [w1, i1, w2, i2]| {
            let later_wins = b.compare(Comparison::Gt, w2, w1, Si32);
            [b.binary(BinaryOp::Max, w1, w2), b.select(later_wins, i2, i1)]
        });
        assert!(!operator.is_commutative());
        assert_eq!(operator.component_identity(0), Some(Scalar::F32(f32::NEG_INFINITY)));
        assert_eq!(operator.identity(), None);
    }
}
