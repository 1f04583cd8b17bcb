//! Rules for sums and extremes. They regroup, and do nothing else that rounds.

use mdh::BinaryOp::{Add, Mul};

use super::{Rule, factors};
use crate::expression::Expr;
use crate::patterns::Aggregate;

pub const RULES: &[Rule] = &[
    ("aggregate of a rearrangement", of_rearrangement),
    ("aggregate of single cells", of_single_cells),
    ("aggregate of aggregates", of_aggregates),
    ("factor out of a sum", factor_out),
    ("sum of a sum", of_addition),
];

fn total(it: Expr) -> Option<Aggregate> {
    it.as_aggregate().filter(|aggregate| aggregate.axis.is_none())
}

/// The matrix of which it is the sum.
pub fn summed(it: Expr) -> Option<Expr> {
    total(it).filter(|total| total.op == Add).map(|total| total.matrix)
}

fn of_rearrangement(it: Expr) -> Option<Expr> {
    let total = total(it)?;
    let original = total.matrix.as_view().filter(|it| !it.is_scalar() && it.element() == total.matrix.element());
    total.of(it, original.or_else(|| total.matrix.unshared()?.as_reversal())?)
}

/// Such as the row sums of one column.
fn of_single_cells(it: Expr) -> Option<Expr> {
    it.as_aggregate().map(|aggregate| aggregate.matrix).filter(|matrix| matrix.shape() == it.shape())
}

fn of_aggregates(it: Expr) -> Option<Expr> {
    let total = total(it)?;
    total.of(it, total.matrix.unshared()?.as_aggregate().filter(|inner| inner.op == total.op)?.matrix)
}

fn factor_out(it: Expr) -> Option<Expr> {
    let [a, b] = summed(it)?.unshared()?.as_binary(Mul)?;
    let can_leave = |factor: Expr| factor.known().is_some_and(|value| value.to_f64().is_normal());
    let is_whole =
        |matrix: Expr| matrix.element() == it.element() && Some(matrix.shape()) == summed(it).map(Expr::shape);
    let [factor, matrix] =
        [[a, b], [b, a]].into_iter().find(|&[factor, matrix]| can_leave(factor) && is_whole(matrix))?;
    let scaled = it.apply("*", &[factor, it.apply("sum", &[matrix])?])?;
    // No sum is -0.
    it.apply("+", &[scaled, it.constant(it.element(), it.element().storage().of(0))])?.speculated()
}

/// Dense cells are added faster in one pass. This spares a union of patterns, or lets a product be summed by its factors.
fn of_addition(it: Expr) -> Option<Expr> {
    let addition = summed(it)?;
    let parts = addition.unshared()?.as_binary(Add)?;
    let are_alike = parts
        .iter()
        .all(|part| !part.is_scalar() && part.shape() == addition.shape() && part.element() == it.element());
    let gains = parts.iter().any(|&part| part.is_from_sparse() || factors(part).is_some());
    let [a, b] = (are_alike && gains).then_some(parts)?.map(|part| it.apply("sum", &[part]));
    it.apply("+", &[a?, b?])?.speculated()
}
