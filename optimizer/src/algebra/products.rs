//! Rules that compute only the needed part of a matrix product.

use mdh::BinaryOp;

use super::aggregates::summed;
use super::chain::{LEAST_WORK, is_short};
use super::{Rule, factors};
use crate::expression::Expr;
use crate::patterns::{Aggregate, Selection};

pub const RULES: &[Rule] = &[
    ("diagonal of a product", diagonal),
    ("slice of a product", slice),
    ("sums of a product", sums_along_axis),
    ("sum of a product", sum),
    ("product with a diagonal matrix", scaling),
];

/// The trace is then a sum of sums.
fn diagonal(it: Expr) -> Option<Expr> {
    let product = it.as_diagonal()?;
    let [a, b] = factors(product)?;
    as_sure_as(product, it.apply("sum", &[it.apply("*", &[a, it.apply("t", &[b])?])?, it.integer(0)])?)
}

/// The call that picks rows or columns of the product is made on one factor instead, if it picks the same ones there.
fn slice(it: Expr) -> Option<Expr> {
    let (Selection { matrix: product, place }, form) = (it.as_selection()?, it.form()?);
    let is_whole = |axis: usize| place[axis] == Some(form.along(axis)) && it.shape()[axis] == product.shape()[axis];
    let is_apart = |axis: usize| place[axis].as_ref().is_none_or(|position| !position.depends_on(1 - axis));
    let axis = (0..2).find(|&axis| is_whole(1 - axis) && is_apart(axis) && it.shape()[axis] < product.shape()[axis])?;
    let (mut factors, (builtin, mut operands)) = (dense_factors(product)?, it.as_call()?);
    let factor = factors[axis];
    *operands.iter_mut().find(|operand| operand.term() == product.term())? = factor;
    factors[axis] = it.call(builtin, &operands).filter(|part| part.shape()[1 - axis] == factor.shape()[1 - axis])?;
    let mut wanted = place.clone();
    wanted[1 - axis] = Some(factors[axis].form()?.along(1 - axis));
    factors[axis].as_selection().filter(|part| part.place == wanted && part.matrix.term() == factor.term())?;
    as_sure_as(product, it.apply("@", &factors)?)
}

fn as_sure_as<'a>(product: Expr, part: Expr<'a>) -> Option<Expr<'a>> {
    if product.speculation().is_some() { part.speculated() } else { Some(part) }
}

/// They are a chain that ends in a vector of ones, taken in its cheaper order.
fn sums_along_axis(it: Expr) -> Option<Expr> {
    let sums @ Aggregate { matrix: product, axis, .. } = it.as_aggregate().filter(|it| it.op == BinaryOp::Add)?;
    let (mut factors, side) = (summable(product)?, 1 - axis?);
    factors[side] = sums.of(it, factors[side]).filter(|_| product.shape()[side] > 1)?;
    it.apply("@", &factors)?.speculated()
}

fn sum(it: Expr) -> Option<Expr> {
    let product = summed(it)?;
    let [a, b] = summable(product).filter(|_| product.shape() != [1, 1])?;
    let sums = [it.apply("sum", &[a, it.integer(1)])?, it.apply("sum", &[b, it.integer(0)])?];
    it.apply("as.scalar", &[it.apply("@", &sums)?.speculated()?])
}

/// It scales rows or columns. The zeros that this leaves out matter only beside a cell that is not finite.
fn scaling(it: Expr) -> Option<Expr> {
    let [a, b] = it.as_product()?;
    let [matrix, scales] = match [a, b].map(Expr::as_diagonal_matrix) {
        [Some(column), _] => [b, column],
        [_, Some(column)] => [a, it.apply("t", &[column])?],
        _ => return None,
    };
    let is_plain = |operand: Expr| operand.element() == it.element() && !operand.is_from_sparse();
    let scaled = it.apply("*", &[matrix, scales]).filter(|_| is_plain(matrix) && is_plain(scales))?;
    // No cell of a product is -0.
    it.apply("+", &[scaled, it.constant(it.element(), it.element().storage().of(0))])?.speculated()
}

/// The sums of a sparse factor would be dense, and their zeros would no longer annihilate.
fn dense_factors(product: Expr) -> Option<[Expr; 2]> {
    factors(product).filter(|factors| factors.iter().all(|factor| !factor.is_from_sparse()))
}

fn summable(product: Expr) -> Option<[Expr; 2]> {
    let factors = dense_factors(product)?;
    let work = factors[0].shape().iter().chain(&product.shape()[1..]).map(|&extent| extent as f64).product::<f64>();
    let are_alike = factors.iter().all(|factor| factor.element() == product.element());
    // The cells of a product of narrow integers wrap, but their sum does not.
    let is_wide = product.element() == product.element().widened();
    (work >= LEAST_WORK && are_alike && is_wide && is_short(product)).then_some(factors)
}
