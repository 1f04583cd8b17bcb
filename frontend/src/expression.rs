//! The expression parser.
//!
//! Tightest first: indexing, unary `+ - !`, `@`, `^`, `%`, `* /`, `+ -`, comparisons, `&&`, `||`, `?:`.
//! All associate to the left, `^` too. `-x^2` and chains of `?:` need parentheses, as DAPHNE reads them unlike other languages.

use std::collections::HashSet;

use ir::Kind;
use mdh::{BinaryOp, Comparison};

use crate::ast::{Argument, Expr, ExprKind, Name, Operator};
use crate::{Cursor, Diagnostic, MAX_NESTING, Parsed, Span, Token};

const DISJUNCTION: u8 = 1;
const SUM: u8 = 4;

/// With how tightly it binds.
pub(crate) fn binary_operator(symbol: &str) -> Option<(Operator, u8)> {
    use Operator::{Arithmetic, Compare, MatMul};
    Some(match symbol {
        "||" => (Arithmetic(BinaryOp::Or), DISJUNCTION),
        "&&" => (Arithmetic(BinaryOp::And), 2),
        "==" => (Compare(Comparison::Eq), 3),
        "!=" => (Compare(Comparison::Ne), 3),
        "<" => (Compare(Comparison::Lt), 3),
        "<=" => (Compare(Comparison::Le), 3),
        ">" => (Compare(Comparison::Gt), 3),
        ">=" => (Compare(Comparison::Ge), 3),
        "+" => (Arithmetic(BinaryOp::Add), SUM),
        "-" => (Arithmetic(BinaryOp::Sub), SUM),
        "*" => (Arithmetic(BinaryOp::Mul), 5),
        "/" => (Arithmetic(BinaryOp::Div), 5),
        "%" => (Arithmetic(BinaryOp::Rem), 6),
        "^" => (Arithmetic(BinaryOp::Pow), 7),
        "@" => (MatMul, 8),
        _ => return None,
    })
}

pub(crate) fn kind_named(name: &str) -> Option<Kind> {
    Kind::ALL.into_iter().find(|kind| kind.to_string() == name)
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
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        let otherwise = self.operators(DISJUNCTION)?;
        if self.at("?") {
            let mistake = Diagnostic::new(self.span(), "a second `?:` needs parentheses");
            return Err(mistake.with_help("write `a ? x : (b ? y : z)`; DAPHNE would read `(a ? x : b) ? y : z`"));
        }
        self.node(start, ExprKind::Conditional(condition.into(), then.into(), otherwise.into()))
    }

    /// What can be passed to a function: an expression or a lambda.
    pub(crate) fn argument(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let parameters = self.attempt(|cursor| {
            let names = match cursor.eat("(") {
                true => cursor.list(")", Self::name),
                false => cursor.name().map(|name| vec![name]),
            };
            names.ok().filter(|_| cursor.eat("->"))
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
            cursor.expect("(").ok()?;
            cursor.expression().ok().filter(|_| cursor.eat(","))
        });
        match first {
            Some(first) => Ok(std::iter::once(first).chain(self.list(")", Self::expression)?).collect()),
            None => Ok(vec![self.expression()?]),
        }
    }

    fn operators(&mut self, loosest: u8) -> Parsed<Expr> {
        let start = self.span();
        let is_negated = self.at("-");
        let mut left = self.nested(Self::operand)?;
        if is_negated && self.at("^") {
            let mistake = Diagnostic::new(start.to(self.span()), "a minus sign before a power needs parentheses");
            return Err(mistake.with_help("write `-(x^2)` to negate the power, or `(-x)^2` to square the negation"));
        }
        while let Some((operator, level)) = binary_operator(self.text()).filter(|&(_, level)| level >= loosest) {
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
        while self.at("[") {
            let selections = self.selections()?;
            operand = self.node(start, ExprKind::Index(operand.into(), selections))?;
        }
        Ok(operand)
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let kind = if let Some(literal) = self.literal()? {
            ExprKind::Literal(literal)
        } else if self.eat("+") {
            return self.nested(Self::operand);
        } else if self.eat("-") {
            ExprKind::Negate(self.nested(Self::operand)?.into())
        } else if self.eat("!") {
            ExprKind::Not(self.nested(Self::operand)?.into())
        } else if self.eat("$") {
            ExprKind::ScriptArgument(self.name()?.text)
        } else if self.at("(") {
            return self.parenthesized();
        } else if self.eat("[") {
            self.matrix()?
        } else if self.eat("{") {
            self.frame()?
        } else if self.eat("as") {
            self.cast()?
        } else if self.peek() == Token::Name {
            self.variable_or_call()?
        } else {
            return Err(self.unexpected("an expression"));
        };
        self.node(start, kind)
    }

    pub(crate) fn parenthesized(&mut self) -> Parsed<Expr> {
        self.expect("(")?;
        let inner = self.expression()?;
        self.expect(")")?;
        Ok(inner)
    }

    /// With the prefixes of imports, as in `tools.mean`.
    pub(crate) fn qualified_name(&mut self) -> Parsed<Name> {
        let mut name = self.name()?;
        while self.eat(".") {
            let part = self.name()?;
            name.text.extend([".", &part.text]);
            name.span = name.span.to(part.span);
        }
        Ok(name)
    }

    fn variable_or_call(&mut self) -> Parsed<ExprKind> {
        let (name, hint) = (self.qualified_name()?, self.hint()?);
        if hint.is_none() && !self.at("(") {
            return Ok(ExprKind::Variable(name.text));
        }
        self.expect("(")?;
        let arguments = self.list(")", |cursor| Ok(Argument { name: cursor.label("="), value: cursor.argument()? }))?;
        let (start, call) = (name.span, ExprKind::Call(name, arguments));
        Ok(match hint {
            Some(hint) => ExprKind::Hinted(hint, self.node(start, call)?.into()),
            None => call,
        })
    }

    fn cast(&mut self) -> Parsed<ExprKind> {
        self.expect(".")?;
        let name = self.name()?;
        let data_type = kind_named(&name.text);
        let mut value_type = data_type.is_none().then_some(name);
        if data_type.is_some() && self.eat("<") {
            value_type = Some(self.name()?);
            self.expect(">")?;
        }
        Ok(ExprKind::Cast { data_type, value_type, operand: self.parenthesized()?.into() })
    }

    fn matrix(&mut self) -> Parsed<ExprKind> {
        let elements = self.list("]", Self::expression)?;
        let (mut rows, mut columns) = (None, None);
        if self.eat("(") {
            for (extent, after) in [(&mut rows, ","), (&mut columns, ")")] {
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
        if self.at("}") {
            return Err(Diagnostic::new(start, "a frame literal needs at least one column"));
        }
        if !self.at("[") {
            let pairs = self.list("}", |cursor| {
                let label = cursor.expression()?;
                cursor.expect(":")?;
                Ok((label, cursor.expression()?))
            })?;
            let (labels, columns) = pairs.into_iter().unzip();
            return Ok(ExprKind::Frame { labels, columns });
        }
        let mut rows = self.list("}", |cursor| {
            let open = cursor.expect("[")?;
            Ok((cursor.list("]", Self::expression)?, cursor.since(open)))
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
        self.eat("::").then(|| self.name()).transpose()
    }

    /// A chain such as `a + b + …` is parsed by a loop, so the height of its tree needs a check of its own.
    fn node(&self, start: Span, kind: ExprKind) -> Parsed<Expr> {
        let height = 1 + kind.children().iter().map(|child| child.height).max().unwrap_or(0);
        if height > MAX_NESTING {
            return Err(self.too_deep());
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
