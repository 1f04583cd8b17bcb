//! What stands between the brackets that follow a value.

use crate::ast::{Expr, Selection};
use crate::{Cursor, Parsed, Token};

impl Cursor<'_> {
    /// Such as `[rows, columns]`, `[[rows, columns]]` or `[name]`.
    pub(crate) fn selections(&mut self) -> Parsed<Vec<Selection>> {
        // In `X[[1, 2], ]` the second bracket opens a matrix literal.
        let closes_twice = || self.past_brackets(1).is_some_and(|ahead| self.peek_at(ahead) == Token::CloseBracket);
        let by_bits = self.peek_at(1) == Token::OpenBracket && closes_twice() && self.eat_doubled(Token::OpenBracket);
        if !by_bits {
            self.expect(Token::OpenBracket)?;
        }
        let mut selections = vec![self.selection(by_bits)?];
        while self.eat(Token::Comma) {
            selections.push(self.selection(by_bits)?);
        }
        for _ in 0..=usize::from(by_bits) {
            self.expect(Token::CloseBracket)?;
        }
        Ok(selections)
    }

    fn selection(&mut self, by_bits: bool) -> Parsed<Selection> {
        let first = self.unless_omitted()?;
        if by_bits || !self.eat(Token::Colon) {
            return Ok(first.map_or(Selection::All, if by_bits { Selection::Bits } else { Selection::At }));
        }
        Ok(match (first, self.unless_omitted()?) {
            (None, None) => Selection::All,
            (from, to) => Selection::Range(from, to),
        })
    }

    fn unless_omitted(&mut self) -> Parsed<Option<Expr>> {
        let is_omitted = matches!(self.peek(), Token::Comma | Token::Colon | Token::CloseBracket);
        (!is_omitted).then(|| self.expression()).transpose()
    }
}
