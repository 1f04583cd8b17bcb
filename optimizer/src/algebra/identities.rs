//! Operations that give back their operand, bit for bit. `X * 0` and a float's `X + 0` are not among them.

use mdh::BinaryOp::{self, Add, Div, Mul, Pow, Sub};
use mdh::UnaryOp::Neg;

use super::Rule;
use crate::expression::Expr;

pub const RULES: &[Rule] = &[
    ("multiply by one", |it| beside(it, Mul, 1.0)),
    ("divide by one", |it| beside(it, Div, 1.0)),
    ("first power", |it| beside(it, Pow, 1.0)),
    ("subtract zero", |it| beside(it, Sub, 0.0)),
    ("add integer zero", |it| beside(it, Add, 0.0).filter(|_| !it.element().is_float())),
    ("negate twice", |it| it.as_unary(Neg)?.as_unary(Neg)),
    ("transpose twice", |it| it.as_transpose()?.as_transpose()),
    ("reverse twice", |it| it.as_reversal()?.as_reversal()),
    ("diagonal of a diagonal matrix", |it| it.as_diagonal()?.as_diagonal_matrix()),
    ("transpose of a symmetric product", |it| it.as_transpose().filter(|matrix| matrix.as_gram().is_some())),
];

/// The other operand, if that on the right is `neutral`. It may be on the left if `op` commutes.
fn beside(it: Expr, op: BinaryOp, neutral: f64) -> Option<Expr> {
    let is_neutral = |operand: Expr| operand.known().is_some_and(|value| value.to_f64().to_bits() == neutral.to_bits());
    let [left, right] = it.as_binary(op)?;
    if is_neutral(right) { Some(left) } else { (op.is_commutative() && is_neutral(left)).then_some(right) }
}
