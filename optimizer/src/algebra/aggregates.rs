//! Rules for sums and extremes. They regroup, and do nothing else that rounds.

use super::{Rule, TRANSPOSES, factors};
use crate::expression::Expr;

const AGGREGATES: &[&str] = &["sum", "mean", "var", "stddev", "aggMin", "aggMax"];
/// Those that can be taken in two steps.
const FOLDS: &[&str] = &["sum", "aggMin", "aggMax"];

pub const RULES: &[Rule] = &[
    ("aggregate of a rearrangement", of_rearrangement),
    ("aggregate of single cells", of_single_cells),
    ("aggregate of aggregates", of_aggregates),
    ("factor out of a sum", factor_out),
    ("sum of a sum", of_addition),
];

fn of_rearrangement(it: Expr) -> Option<Expr> {
    let [matrix] = it.operands_of(AGGREGATES)?;
    let transposed = matrix.operands_of(TRANSPOSES).or_else(|| matrix.unshared()?.operands_of(&["reverse"]));
    let original = transposed
        .map(|[original]| original)
        .or_else(|| matrix.operands_of(&["reshape"]).map(|[original, _, _]| original))?;
    it.call(it.as_call()?.0, &[original])
}

/// Such as the row sums of one column.
fn of_single_cells(it: Expr) -> Option<Expr> {
    let [matrix, _] = it.operands_of(&["sum", "mean", "aggMin", "aggMax"])?;
    (matrix.shape() == it.shape()).then_some(matrix)
}

fn of_aggregates(it: Expr) -> Option<Expr> {
    let ([inner], (builtin, _)) = (it.operands_of(FOLDS)?, it.as_call()?);
    let [matrix, _] = inner.unshared()?.operands_of(&[builtin.name.as_str()])?;
    it.call(builtin, &[matrix])
}

fn factor_out(it: Expr) -> Option<Expr> {
    let [product] = it.operands_of(&["sum"])?;
    let [a, b] = product.unshared()?.operands_of(&["*"])?;
    let can_leave = |factor: Expr| factor.known().is_some_and(|value| value.to_f64().is_normal());
    let [factor, matrix] =
        [[a, b], [b, a]].into_iter().find(|&[factor, matrix]| can_leave(factor) && matrix.element() == it.element())?;
    let scaled = it.apply("*", &[factor, it.apply("sum", &[matrix])?])?;
    // No sum is -0.
    it.apply("+", &[scaled, it.constant(it.element(), it.element().storage().of(0))])?.speculated()
}

/// Dense cells are added faster in one pass. This spares a union of patterns, or lets a product be summed by its factors.
fn of_addition(it: Expr) -> Option<Expr> {
    let [addition] = it.operands_of(&["sum"])?;
    let parts: [_; 2] = addition.unshared()?.operands_of(&["+"])?;
    let are_alike = parts
        .iter()
        .all(|part| !part.is_scalar() && part.shape() == addition.shape() && part.element() == it.element());
    let gains = parts.iter().any(|&part| part.is_from_sparse() || factors(part).is_some());
    let [a, b] = (are_alike && gains).then_some(parts)?.map(|part| it.apply("sum", &[part]));
    it.apply("+", &[a?, b?])
}
