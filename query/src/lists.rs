//! Turns a long `IN` list into a join with a table of its items, so that a row costs one lookup.

use mdh::Comparison;
use relational::{Datum, Expr, Op};

use super::flow::Flow;
use super::vector::Vector;
use super::{Outcome, Runner};

/// Fewer are quicker to compare with one by one.
const MANY_ITEMS: usize = 12;

/// The value and the item of `value = item`.
fn equality(test: &Expr) -> Option<(&Expr, &Datum)> {
    let (Op::Compare(Comparison::Eq), [value, item]) = (test.op(), test.operands()) else { return None };
    Some((value, item.as_literal().filter(|item| **item != Datum::Null)?))
}

impl Runner<'_> {
    /// The same alternatives, with one in place of many that compare the first value with literals.
    pub(crate) fn without_list(&mut self, flow: &mut Flow, alternatives: &[Expr]) -> Outcome<Vec<Expr>> {
        let Some((value, _)) = alternatives.iter().find_map(equality) else { return Ok(alternatives.to_vec()) };
        let item = |test| equality(test).filter(|(own, _)| *own == value).map(|(_, item)| item.clone());
        let items: Vec<_> = alternatives.iter().filter_map(item).collect();
        if items.len() < MANY_ITEMS {
            return Ok(alternatives.to_vec());
        }
        let mut list = Flow::of_rows(items.len());
        let listed = list.store(Vector::of_data(value.ty(), &items)?, None).expr();
        let is_listed = self.has_partner(flow, list, &[value.compared(Comparison::Eq, &listed)])?;
        let others = alternatives.iter().filter(|test| item(test).is_none()).cloned();
        Ok(others.chain([is_listed.only_if(&value.is_null().negated())]).collect())
    }
}
