//! What stands between the brackets that follow a value.

use crate::ast::{Expr, Selection};
use crate::{Cursor, Parsed};

impl Cursor<'_> {
    /// Such as `[rows, columns]`, `[[rows, columns]]` or `[name]`.
    pub(crate) fn selections(&mut self) -> Parsed<Vec<Selection>> {
        // In `X[[1, 2], ]` the second bracket opens a matrix literal.
        let closes_twice = || self.past_brackets(1).is_some_and(|ahead| self.text_at(ahead) == "]");
        let by_bits = self.text_at(1) == "[" && closes_twice() && self.eat_doubled("[");
        if !by_bits {
            self.expect("[")?;
        }
        let selections = self.separated(|cursor| cursor.selection(by_bits))?;
        for _ in 0..=usize::from(by_bits) {
            self.expect("]")?;
        }
        Ok(selections)
    }

    fn selection(&mut self, by_bits: bool) -> Parsed<Selection> {
        let first = self.unless_omitted()?;
        if by_bits || !self.eat(":") {
            return Ok(first.map_or(Selection::All, if by_bits { Selection::Bits } else { Selection::At }));
        }
        Ok(match (first, self.unless_omitted()?) {
            (None, None) => Selection::All,
            (from, to) => Selection::Range(from, to),
        })
    }

    fn unless_omitted(&mut self) -> Parsed<Option<Expr>> {
        let is_omitted = matches!(self.text(), "," | ":" | "]");
        (!is_omitted).then(|| self.expression()).transpose()
    }
}
