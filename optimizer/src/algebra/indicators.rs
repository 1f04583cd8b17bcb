//! A matrix that marks each row's label, as `outerEq(y, t(seq(1, k)))` does, only sorts rows into groups.

use ir::ValueType;
use ir::builtins::internal::{GROUP_OF, SUM_BY_GROUP};

use super::{Rule, TRANSPOSES};
use crate::expression::Expr;

pub const RULES: &[Rule] = &[("product with an indicator", product), ("sums of an indicator", counts)];

/// With fewer labels, the dense product is as fast. With few rows, it does not matter.
const LEAST_LABELS: usize = 8;
const LEAST_ROWS: usize = 1024;
const MOST_LABELS: usize = 1 << 24;

fn product<'a>(it: Expr<'a>) -> Option<Expr<'a>> {
    let [a, b] = it.operands_of(&["@"])?;
    let sums = |marks, rows: Expr<'a>| {
        let fits = rows.element() == it.element() && !rows.is_from_sparse();
        sum_by_label(it, indicator(marks).filter(|_| fits)?, rows)
    };
    sums(transposed(a)?, b).or_else(|| it.apply("t", &[sums(b, transposed(a)?)?]))
}

fn counts(it: Expr) -> Option<Expr> {
    let [marks, axis] = it.operands_of(&["sum"])?;
    let one = it.constant(it.element(), it.element().storage().of(1));
    match axis.known()?.is_true() {
        true => it.apply("t", &[sum_by_label(it, indicator(marks)?, one)?]),
        false => sum_by_label(it, indicator(transposed(marks)?)?, one),
    }
}

fn transposed(it: Expr) -> Option<Expr> {
    it.operands_of(TRANSPOSES).map(|[original]| original).or_else(|| it.apply("t", &[it]))
}

/// Its column of values and its row of labels.
fn indicator(it: Expr) -> Option<[Expr; 2]> {
    let flipped = it.operands_of(TRANSPOSES).map(|[original]| original);
    let [rows, columns] = it.shape();
    let is_large = rows >= LEAST_ROWS.max(columns) && (LEAST_LABELS..MOST_LABELS).contains(&columns);
    let mut sides: [_; 2] = flipped.unwrap_or(it).operands_of(&["outerEq", "=="]).filter(|_| is_large)?;
    if flipped.is_some() {
        sides = [transposed(sides[0])?, transposed(sides[1])?];
    }
    sides.sort_by_key(|side| side.shape()[1]);
    let is_plain = |side: &Expr| side.element() != ValueType::Text && !side.is_from_sparse();
    (sides.map(Expr::shape) == [[rows, 1], [1, columns]] && sides.iter().all(is_plain)).then_some(sides)
}

fn sum_by_label<'a>(it: Expr<'a>, [values, labels]: [Expr<'a>; 2], rows: Expr<'a>) -> Option<Expr<'a>> {
    it.assuming(&SUM_BY_GROUP, &[it.assuming(&GROUP_OF, &[values, labels])?, labels, rows])
}
