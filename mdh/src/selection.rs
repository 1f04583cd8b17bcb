//! Operators that keep one of their two tuples, as an arg-maximum does.

use cranelift_entity::EntityRef;

use crate::{BinaryOp, Comparison, Node, NodeId, Operator};

/// What a node is known to be.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Nothing,
    Argument(usize),
    Truth(bool),
}

impl Operator {
    /// A component and a strict comparison of its left value with its right, under which the result is the left tuple.
    pub fn left_wins_if(&self) -> Option<(usize, Comparison)> {
        let cases =
            (0..self.components()).flat_map(|component| [Comparison::Gt, Comparison::Lt].map(|op| (component, op)));
        cases.filter(|_| self.0.checks().is_empty()).find(|&(component, order)| self.gives_left(component, order))
    }

    fn gives_left(&self, component: usize, order: Comparison) -> bool {
        // Stand-ins for the two values, neither of which is NaN since they compare.
        let rank = |known: Known| match known {
            Known::Argument(left) if left == component => Some(i32::from(order == Comparison::Gt)),
            Known::Argument(right) if right == component + self.components() => {
                Some(i32::from(order == Comparison::Lt))
            }
            _ => None,
        };
        let mut known: Vec<Known> = Vec::new();
        for (_, node, _) in self.0.nodes() {
            let of = |id: NodeId| known[id.index()];
            let ranks = |a, b| rank(of(a)).zip(rank(of(b)));
            let found = match node {
                Node::Argument(index) => Some(Known::Argument(index)),
                Node::Compare(op, a, b) => ranks(a, b).map(|(a, b)| Known::Truth(op.holds(a, b))),
                Node::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) => {
                    ranks(a, b).map(|(x, y)| of(if (x > y) == (op == BinaryOp::Max) { a } else { b }))
                }
                Node::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                    let (settles, both) = (Known::Truth(op == BinaryOp::Or), [of(a), of(b)]);
                    let are_known = both.iter().all(|side| matches!(side, Known::Truth(_)));
                    if both.contains(&settles) { Some(settles) } else { are_known.then_some(both[0]) }
                }
                Node::Select(condition, a, b) => match of(condition) {
                    Known::Truth(holds) => Some(of(if holds { a } else { b })),
                    _ => None,
                },
                Node::Cast(a) => Some(of(a)).filter(|known| matches!(known, Known::Truth(_))),
                Node::Constant(_) | Node::Unary(..) | Node::Binary(..) | Node::Bitcast(_) => None,
            };
            known.push(found.unwrap_or(Known::Nothing));
        }
        self.0.results().iter().enumerate().all(|(left, result)| known[result.index()] == Known::Argument(left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FunctionBuilder;
    use crate::ScalarType::{F32, Si32};

    fn with_payload(op: BinaryOp, later_wins: Option<Comparison>) -> Operator {
        let mut b = FunctionBuilder::default();
        let [i1, w1, i2, w2] = [Si32, F32, Si32, F32].map(|ty| b.argument(ty));
        let payload = match later_wins.map(|comparison| b.compare(comparison, w2, w1, Si32)) {
            Some(wins) => b.select(wins, i2, i1),
            None => b.binary(BinaryOp::Add, i1, i2),
        };
        let results = [payload, b.binary(op, w1, w2)];
        Operator(b.finish(&results))
    }

    #[test]
    fn only_an_operator_that_drops_the_whole_loser_is_decided_by_a_comparison() {
        assert_eq!(with_payload(BinaryOp::Max, Some(Comparison::Gt)).left_wins_if(), Some((1, Comparison::Gt)));
        assert_eq!(with_payload(BinaryOp::Min, Some(Comparison::Le)).left_wins_if(), Some((1, Comparison::Lt)));
        assert_eq!(with_payload(BinaryOp::Min, Some(Comparison::Gt)).left_wins_if(), None);
        assert_eq!(with_payload(BinaryOp::Max, None).left_wins_if(), None);
    }
}
