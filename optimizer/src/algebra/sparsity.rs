//! A product with a dense matrix that is nearly all zeros runs over a compressed twin of it.

use mdh::Scalar;

use super::Rule;
use crate::expression::Expr;

pub const RULES: &[Rule] = &[("compress a factor", compress)];

/// The product is taken twice, and each entry costs several times what a dense cell does.
const MOST_DENSITY: f64 = 0.03;

/// The zeros of a dense matrix do not annihilate. So a cell is NaN if a value that is not finite would have met one, which
/// a second product finds out by counting those that met an entry.
fn compress(it: Expr) -> Option<Expr> {
    let factors = it.as_product()?;
    let is_fit = |side: &usize| {
        factors[*side].density().is_some_and(|density| density <= MOST_DENSITY) && !factors[1 - side].is_from_sparse()
    };
    let side = (0..2).find(is_fit).filter(|_| factors.iter().all(|factor| factor.element() == it.element()))?;
    let (twin, other) = (factors[side].twin()?, factors[1 - side]);
    let product = |sparse, dense| it.apply("@", &if side == 0 { [sparse, dense] } else { [dense, sparse] });
    if !it.element().is_float() {
        return product(twin, other);
    }
    let [zero, nan] = [0.0, f64::NAN].map(|value| it.constant(it.element(), Scalar::F64(value)));
    // Counted in f64, which is exact for any length.
    let is_wild = it.apply("as.f64", &[it.apply("isNan", &[it.apply("*", &[other, zero])?])?])?;
    let (met, all) =
        (product(it.apply("!=", &[twin, zero])?, is_wild)?, it.apply("sum", &[is_wild, it.integer(1 - side as i64)])?);
    it.apply("?:", &[it.apply("<", &[met, all])?, nan, product(twin, other)?])
}
