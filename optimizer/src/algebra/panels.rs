//! A factor that a loop does not change is laid out once, so that its product need not pack it in each call.

use std::ops::RangeInclusive;

use ir::Layout;
use ir::builtins::internal::PACKED_PRODUCT;

use super::Rule;
use crate::expression::Expr;

pub const RULES: &[Rule] = &[("pack an invariant factor", pack)];

/// A product with fewer rows reads the factor in place, and one with more hardly notices packing it.
const ROWS: RangeInclusive<usize> = 4..=32;
/// If its columns are contiguous, dot products read it in place just as well from here on.
const ROWS_FOR_DOT_PRODUCTS: usize = 12;
/// A smaller factor stays in a cache, and the copy of a larger one takes too much memory.
const CELLS: RangeInclusive<usize> = 1 << 16..=1 << 22;
const LEAST_EXTENT: usize = 64;

fn pack(it: Expr) -> Option<Expr> {
    let [a, b] = it.operands_of(&["@"])?;
    let [inner, columns] = b.shape();
    let gains =
        ROWS.contains(&a.shape()[0]) && inner.min(columns) >= LEAST_EXTENT && CELLS.contains(&(inner * columns));
    let has_dot_products =
        b.term().ty.as_matrix().layout == Layout::ColumnMajor && a.shape()[0] >= ROWS_FOR_DOT_PRODUCTS;
    let is_plain = b.is_invariant() && !a.is_invariant() && !it.has_sparse_inputs();
    (gains && !has_dot_products && is_plain).then(|| it.call(&PACKED_PRODUCT, &[a, b]))?
}
