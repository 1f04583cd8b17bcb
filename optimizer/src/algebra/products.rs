//! Rules that compute only the needed part of a matrix product.

use super::chain::{LEAST_WORK, is_short};
use super::{Rule, factors};
use crate::expression::Expr;

pub const RULES: &[Rule] = &[
    ("diagonal of a product", diagonal),
    ("slice of a product", slice),
    ("sums of a product", sums_along_axis),
    ("sum of a product", sum),
    ("product with a diagonal matrix", scaling),
];

/// The trace is then a sum of sums.
fn diagonal(it: Expr) -> Option<Expr> {
    let [product] = it.operands_of(&["diagVector"])?;
    let [a, b] = factors(product)?;
    as_sure_as(product, it.apply("sum", &[it.apply("*", &[a, it.apply("t", &[b])?])?, it.integer(0)])?)
}

fn slice(it: Expr) -> Option<Expr> {
    let (builtin, mut operands) = it.as_call()?;
    let axis = ["[rows]", "[columns]"].iter().position(|name| *name == builtin.name)?;
    let mut factors = dense_factors(operands[0]).filter(|_| it.shape()[axis] < operands[0].shape()[axis])?;
    let product = std::mem::replace(&mut operands[0], factors[axis]);
    factors[axis] = it.call(builtin, &operands)?;
    as_sure_as(product, it.apply("@", &factors)?)
}

fn as_sure_as<'a>(product: Expr, part: Expr<'a>) -> Option<Expr<'a>> {
    if product.speculation().is_some() { part.speculated() } else { Some(part) }
}

/// They are a chain that ends in a vector of ones, taken in its cheaper order.
fn sums_along_axis(it: Expr) -> Option<Expr> {
    let [product, axis] = it.operands_of(&["sum"])?;
    let (mut factors, side) = (summable(product)?, usize::from(!axis.known()?.is_true()));
    factors[side] = it.apply("sum", &[factors[side], axis]).filter(|_| product.shape()[side] > 1)?;
    it.apply("@", &factors)?.speculated()
}

fn sum(it: Expr) -> Option<Expr> {
    let [product] = it.operands_of(&["sum"])?;
    let [a, b] = summable(product).filter(|_| product.shape() != [1, 1])?;
    let sums = [it.apply("sum", &[a, it.integer(1)])?, it.apply("sum", &[b, it.integer(0)])?];
    it.apply("as.scalar", &[it.apply("@", &sums)?.speculated()?])
}

/// It scales rows or columns. The zeros that this leaves out matter only beside a cell that is not finite.
fn scaling(it: Expr) -> Option<Expr> {
    let [a, b] = it.operands_of(&["@"])?;
    let [matrix, scales] = match [a, b].map(|factor| factor.operands_of(&["diagMatrix"])) {
        [Some([column]), _] => [b, column],
        [_, Some([column])] => [a, it.apply("t", &[column])?],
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
