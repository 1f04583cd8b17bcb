//! Recognises sums that count the integers which pass some comparisons, as a histogram does.
//!
//! Against a key well inside the range of a byte, an integer compares as it does when saturated to a byte.
//! So such a sum can run in four or eight times as many lanes.

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, Node, NodeId, Stage};

use crate::fold::Fold;

/// A byte holds the count of this many register tiles and of an edge, which takes a step for each vector.
pub(crate) const TILES_IN_A_BYTE: i64 = 224;
pub(crate) const MOST_VECTORS: i64 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// An integer that is the same in all terms of a sum.
    Key,
    /// An integer that is not.
    Datum,
    Truth,
}

pub(crate) fn counts(stage: &Stage, fold: &Fold) -> bool {
    let (function, &[dim]) = (&stage.function, fold.dims.as_slice()) else { return false };
    let is_sum =
        !fold.is_scan && fold.operator.components() == 1 && fold.operator.simple_operation(0) == Some(BinaryOp::Add);
    if !is_sum || stage.can_fail() {
        return false;
    }
    let mut roles: Vec<Role> = Vec::new();
    for (_, node, ty) in function.nodes() {
        let of = |id: NodeId| roles[id.index()];
        let widens = |id: NodeId| {
            let from = function.ty(id);
            from.is_unsigned() == ty.is_unsigned() && from.bytes() <= ty.bytes()
        };
        roles.push(match node {
            _ if ty.is_float() => return false,
            Node::Argument(operand) if stage.operands[operand].depends_on(dim) => Role::Datum,
            Node::Argument(_) | Node::Constant(_) => Role::Key,
            Node::Cast(x) if of(x) == Role::Truth || widens(x) => of(x),
            Node::Compare(_, x, y)
                if matches!([of(x), of(y)], [Role::Key, Role::Key | Role::Datum] | [Role::Datum, Role::Key]) =>
            {
                Role::Truth
            }
            Node::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Mul, x, y) if [of(x), of(y)] == [Role::Truth; 2] => {
                Role::Truth
            }
            _ => return false,
        });
    }
    roles[function.results()[0].index()] == Role::Truth
}
