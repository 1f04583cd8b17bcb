//! The expression parser.
//!
//! Tightest first: indexing, unary `+ - !`, `@`, `^`, `%`, `* /`, `+ -`, comparisons, `&&`, `||`, `?:`.
//! All associate to the left, `^` too. `-x^2` and chains of `?:` need parentheses, as DAPHNE reads them unlike other languages.

use std::collections::HashSet;

use mdh::{BinaryOp, Comparison};

use crate::ast::{Argument, DataType, Expr, ExprKind, Name, Operator};
use crate::cursor::too_deep;
use crate::{Cursor, Diagnostic, MAX_NESTING, Parsed, Span, Token};

const DISJUNCTION: u8 = 1;
const SUM: u8 = 4;

fn binary_operator(token: Token) -> Option<(Operator, u8)> {
    use Operator::{Arithmetic, Compare, MatMul};
    Some(match token {
        Token::Or => (Arithmetic(BinaryOp::Or), DISJUNCTION),
        Token::And => (Arithmetic(BinaryOp::And), 2),
        Token::Equal => (Compare(Comparison::Eq), 3),
        Token::NotEqual => (Compare(Comparison::Ne), 3),
        Token::Less => (Compare(Comparison::Lt), 3),
        Token::LessEqual => (Compare(Comparison::Le), 3),
        Token::Greater => (Compare(Comparison::Gt), 3),
        Token::GreaterEqual => (Compare(Comparison::Ge), 3),
        Token::Plus => (Arithmetic(BinaryOp::Add), SUM),
        Token::Minus => (Arithmetic(BinaryOp::Sub), SUM),
        Token::Star => (Arithmetic(BinaryOp::Mul), 5),
        Token::Slash => (Arithmetic(BinaryOp::Div), 5),
        Token::Percent => (Arithmetic(BinaryOp::Rem), 6),
        Token::Caret => (Arithmetic(BinaryOp::Pow), 7),
        Token::At => (MatMul, 8),
        _ => return None,
    })
}

/// Of a function's parameters.
pub(crate) fn distinct<'n>(names: impl IntoIterator<Item = &'n Name>) -> Parsed<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => Err(Diagnostic::new(name.span, format!("there already is a parameter `{}`", name.text))),
        None => Ok(()),
    }
}

impl Cursor<'_> {
    pub fn expression(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let condition = self.operators(DISJUNCTION)?;
        if !self.eat(Token::Question) {
            return Ok(condition);
        }
        let then = self.nested(Self::expression)?;
        self.expect(Token::Colon)?;
        let otherwise = self.operators(DISJUNCTION)?;
        if self.at(Token::Question) {
            let mistake = Diagnostic::new(self.span(), "a second `?:` needs parentheses");
            return Err(mistake.with_help("write `a ? x : (b ? y : z)`; DAPHNE would read `(a ? x : b) ? y : z`"));
        }
        self.node(start, ExprKind::Conditional(condition.into(), then.into(), otherwise.into()))
    }

    /// What can be passed to a function: an expression or a lambda.
    pub(crate) fn argument(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let parameters = self.attempt(|cursor| {
            let names = match cursor.eat(Token::OpenParen) {
                true => cursor.list(Token::CloseParen, Self::name),
                false => cursor.name().map(|name| vec![name]),
            };
            names.ok().filter(|_| cursor.eat(Token::Arrow))
        });
        let Some(parameters) = parameters else { return self.expression() };
        distinct(&parameters)?;
        let value = self.expression()?;
        self.node(start, ExprKind::Lambda(parameters, value.into()))
    }

    /// An expression that stops before a comparison, as one between `<` and `>` must.
    pub fn arithmetic(&mut self) -> Parsed<Expr> {
        self.operators(SUM)
    }

    /// `(a, b, …)`, or a single expression.
    pub fn expression_or_tuple(&mut self) -> Parsed<Vec<Expr>> {
        let first = self.attempt(|cursor| {
            cursor.expect(Token::OpenParen).ok()?;
            cursor.expression().ok().filter(|_| cursor.eat(Token::Comma))
        });
        match first {
            Some(first) => Ok(std::iter::once(first).chain(self.list(Token::CloseParen, Self::expression)?).collect()),
            None => Ok(vec![self.expression()?]),
        }
    }

    fn operators(&mut self, loosest: u8) -> Parsed<Expr> {
        let start = self.span();
        let is_negated = self.at(Token::Minus);
        let mut left = self.nested(Self::operand)?;
        if is_negated && self.at(Token::Caret) {
            let mistake = Diagnostic::new(start.to(self.span()), "a minus sign before a power needs parentheses");
            return Err(mistake.with_help("write `-(x^2)` to negate the power, or `(-x)^2` to square the negation"));
        }
        while let Some((operator, level)) = binary_operator(self.peek()).filter(|&(_, level)| level >= loosest) {
            self.advance();
            let hint = self.hint()?;
            let right = self.operators(level + 1)?;
            left = self.node(start, ExprKind::Binary(operator, left.into(), right.into()))?;
            if let Some(hint) = hint {
                left = self.node(start, ExprKind::Hinted(hint, left.into()))?;
            }
        }
        Ok(left)
    }

    fn operand(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let mut operand = self.primary()?;
        while self.at(Token::OpenBracket) {
            let selections = self.selections()?;
            operand = self.node(start, ExprKind::Index(operand.into(), selections))?;
        }
        Ok(operand)
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let kind = if let Some(literal) = self.literal()? {
            ExprKind::Literal(literal)
        } else if self.eat(Token::Plus) {
            return self.nested(Self::operand);
        } else if self.eat(Token::Minus) {
            ExprKind::Negate(self.nested(Self::operand)?.into())
        } else if self.eat(Token::Not) {
            ExprKind::Not(self.nested(Self::operand)?.into())
        } else if self.eat(Token::Dollar) {
            ExprKind::ScriptArgument(self.name()?.text)
        } else if self.at(Token::OpenParen) {
            return self.parenthesized();
        } else if self.eat(Token::OpenBracket) {
            self.matrix()?
        } else if self.eat(Token::OpenBrace) {
            self.frame()?
        } else if self.eat_word("as") {
            self.cast()?
        } else if self.at(Token::Name) {
            self.variable_or_call()?
        } else {
            return Err(self.unexpected("an expression"));
        };
        self.node(start, kind)
    }

    pub(crate) fn parenthesized(&mut self) -> Parsed<Expr> {
        self.expect(Token::OpenParen)?;
        let inner = self.expression()?;
        self.expect(Token::CloseParen)?;
        Ok(inner)
    }

    /// With the prefixes of imports, as in `tools.mean`.
    pub(crate) fn qualified_name(&mut self) -> Parsed<Name> {
        let mut name = self.name()?;
        while self.eat(Token::Dot) {
            let part = self.name()?;
            name.text.extend([".", &part.text]);
            name.span = name.span.to(part.span);
        }
        Ok(name)
    }

    fn variable_or_call(&mut self) -> Parsed<ExprKind> {
        let (name, hint) = (self.qualified_name()?, self.hint()?);
        if hint.is_none() && !self.at(Token::OpenParen) {
            return Ok(ExprKind::Variable(name.text));
        }
        self.expect(Token::OpenParen)?;
        let arguments = self.list(Token::CloseParen, |cursor| {
            let name = cursor.attempt(|cursor| cursor.name().ok().filter(|_| cursor.eat(Token::Assign)));
            Ok(Argument { name, value: cursor.argument()? })
        })?;
        let (start, call) = (name.span, ExprKind::Call(name, arguments));
        Ok(match hint {
            Some(hint) => ExprKind::Hinted(hint, self.node(start, call)?.into()),
            None => call,
        })
    }

    fn cast(&mut self) -> Parsed<ExprKind> {
        self.expect(Token::Dot)?;
        let name = self.name()?;
        let (data_type, mut value_type) = match name.text.as_str() {
            "scalar" => (Some(DataType::Scalar), None),
            "matrix" => (Some(DataType::Matrix), None),
            "frame" => (Some(DataType::Frame), None),
            "tensor" => (Some(DataType::Tensor), None),
            "list" => (Some(DataType::List), None),
            _ => (None, Some(name)),
        };
        if data_type.is_some() && self.eat(Token::Less) {
            value_type = Some(self.name()?);
            self.expect(Token::Greater)?;
        }
        Ok(ExprKind::Cast { data_type, value_type, operand: self.parenthesized()?.into() })
    }

    fn matrix(&mut self) -> Parsed<ExprKind> {
        let elements = self.list(Token::CloseBracket, Self::expression)?;
        let (mut rows, mut columns) = (None, None);
        if self.eat(Token::OpenParen) {
            for (extent, after) in [(&mut rows, Token::Comma), (&mut columns, Token::CloseParen)] {
                if !self.at(after) {
                    *extent = Some(self.expression()?.into());
                }
                self.expect(after)?;
            }
        }
        Ok(ExprKind::Matrix { elements, rows, columns })
    }

    fn frame(&mut self) -> Parsed<ExprKind> {
        let start = self.span();
        if self.at(Token::CloseBrace) {
            return Err(Diagnostic::new(start, "a frame literal needs at least one column"));
        }
        if !self.at(Token::OpenBracket) {
            let pairs = self.list(Token::CloseBrace, |cursor| {
                let label = cursor.expression()?;
                cursor.expect(Token::Colon)?;
                Ok((label, cursor.expression()?))
            })?;
            let (labels, columns) = pairs.into_iter().unzip();
            return Ok(ExprKind::Frame { labels, columns });
        }
        let mut rows = self.list(Token::CloseBrace, |cursor| {
            let open = cursor.expect(Token::OpenBracket)?;
            Ok((cursor.list(Token::CloseBracket, Self::expression)?, cursor.since(open)))
        })?;
        let (labels, _) = rows.remove(0);
        if labels.is_empty() || rows.is_empty() {
            return Err(Diagnostic::new(start, "a frame literal needs a row of labels and at least one row of cells"));
        }
        let mut columns = vec![Vec::new(); labels.len()];
        for (cells, span) in rows {
            if cells.len() != labels.len() {
                let message = format!("this row has {} cells, but there are {} labels", cells.len(), labels.len());
                return Err(Diagnostic::new(span, message));
            }
            columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
        }
        let column = |elements| self.node(start, ExprKind::Matrix { elements, rows: None, columns: None });
        Ok(ExprKind::Frame { labels, columns: columns.into_iter().map(column).collect::<Parsed<_>>()? })
    }

    fn hint(&mut self) -> Parsed<Option<Name>> {
        self.eat(Token::DoubleColon).then(|| self.name()).transpose()
    }

    /// A chain such as `a + b + …` is parsed by a loop, so the height of its tree needs a check of its own.
    fn node(&self, start: Span, kind: ExprKind) -> Parsed<Expr> {
        let height = 1 + kind.children().iter().map(|child| child.height).max().unwrap_or(0);
        if height > MAX_NESTING {
            return Err(too_deep(self.span()));
        }
        Ok(Expr { kind, span: self.since(start), height })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    /// The expression with parentheses around every operation.
    fn grouped(text: &str) -> Result<String, String> {
        fn show(expression: &Expr, text: &str) -> String {
            let children: Vec<_> = expression.kind.children().into_iter().map(|child| show(child, text)).collect();
            if children.is_empty() { text[expression.span.range()].into() } else { format!("({})", children.join(" ")) }
        }
        let expression = Cursor::new(&Source::new("test", text)).expression();
        expression.map(|expression| show(&expression, text)).map_err(|diagnostic| diagnostic.message)
    }

    #[test]
    fn precedence_is_upstreams() {
        assert_eq!(grouped("!a ^ b ^ c").unwrap(), "(((a) b) c)");
        assert_eq!(grouped("a * b % c @ d").unwrap(), "(a (b (c d)))");
        assert_eq!(grouped("a || b && c < d-1").unwrap(), "(a (b (c (d 1))))");
        assert_eq!(grouped("(a ? b : c) /* x */ ? d : e # y").unwrap(), "((a b c) d e)");
    }

    #[test]
    fn deep_nesting_and_long_chains_are_refused() {
        for piece in [
            "(",
            "-",
            "f(",
            "[",
            "a + ",
            "a ? ",
            "a ? a : (",
            "a[",
            "a[[",
            "{",
            "{[",
            "!",
            "a || a && a < a + a * a % a ^ a @ (",
        ] {
            // Half of a main thread's stack, where the parser runs. A test's own is only a quarter.
            let parser = std::thread::Builder::new().stack_size(4 << 20);
            let parsed = parser.spawn(move || grouped(&(piece.repeat(10_000) + "a"))).unwrap().join().unwrap();
            assert!(parsed.unwrap_err().contains("levels deep"), "{piece}");
        }
    }

    #[test]
    fn unclosed_and_stray_text_is_named() {
        assert!(grouped("1 + \"abc").unwrap_err().contains("string is never closed"));
        assert!(grouped("1 + /* abc").unwrap_err().contains("comment is never closed"));
        assert!(grouped("'a'").unwrap_err().starts_with("unexpected character `'`; a string"));
        assert_eq!(grouped("a * \\").unwrap_err(), "unexpected character `\\`");
        assert_eq!(grouped("1 + “").unwrap_err(), "unexpected character `“`");
    }
}
