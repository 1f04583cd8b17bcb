//! Literals and operators.

use super::ast::{Expr, ExprKind};
use super::code::{GAP, Level, Term};
use super::types::Type;
use super::writer::Writer;
use crate::{Span, script};

impl<'a> Writer<'a, '_> {
    pub fn term(&mut self, expression: &'a Expr) -> Term {
        let (term, types) = self.results(expression);
        match types.len() {
            _ if term.ty == Type::Mistaken => term,
            1 => term,
            count => self.refuse(expression.span, format!("this gives {count} values, but one is needed here")),
        }
    }

    /// With the type of each of its values.
    pub fn results(&mut self, &Expr { ref kind, span, .. }: &'a Expr) -> (Term, Vec<Type>) {
        let term = match kind {
            ExprKind::Call(name, arguments) => {
                let (term, types) = self.call(name, arguments, span);
                return (term.from(span), types);
            }
            ExprKind::Int(value) => Term::of_integer(*value),
            ExprKind::Double(digits) => Term::atom(digits, Type::Double),
            ExprKind::Bool(value) => Term::atom(value.to_string(), Type::Bool),
            ExprKind::Text(text) => {
                self.needs.strings.insert(text.clone());
                Term::of_text(text)
            }
            ExprKind::Variable(name) => self.read(name, span),
            ExprKind::Argument(name) => self.script_argument(name, None),
            ExprKind::Parenthesized(inner) => self.term(inner),
            _ if let Some((operator, left, right)) = negated_order(kind) => {
                let [left, right] = [left, right].map(|operand| self.operand(operand));
                match left.ty == Type::Matrix || right.ty == Type::Matrix {
                    true => self.binary(opposite(operator), left, right, span),
                    false => {
                        let comparison = self.binary(operator, left, right, span);
                        self.unary("!", comparison, span)
                    }
                }
            }
            ExprKind::Unary(sign, operand) => {
                let operand = self.term(operand);
                self.unary(sign, operand, span)
            }
            ExprKind::Binary(operator, left, right) => {
                let [left, right] = [left, right].map(|operand| self.operand(operand));
                self.binary(operator, left, right, span)
            }
            ExprKind::Index(name, selections) => {
                let whole = self.read(&name.text, name.span);
                self.part(whole, selections, span)
            }
            ExprKind::Tuple(elements) => {
                let elements = Vec::from_iter(elements.iter().map(|element| self.term(element)));
                Term::call("createList", elements, Type::List)
            }
        };
        let ty = term.ty;
        (term.from(span), vec![ty])
    }

    /// It keeps its parentheses, even where it needs none.
    fn operand(&mut self, expression: &'a Expr) -> Term {
        let term = self.term(expression);
        match expression.kind {
            ExprKind::Parenthesized(_) if term.ty != Type::Matrix || !term.is_loose => {
                Term { code: term.at(Level::Primary), level: Level::Primary, ..term }
            }
            _ => term,
        }
    }

    /// Its type must hold for any value, so that a conversion serves all runs. A known string only tells what a file holds.
    pub fn script_argument(&mut self, name: &str, default: Option<Term>) -> Term {
        let spelt =
            if name.starts_with(|first: char| first.is_ascii_digit()) { name.into() } else { format!("${name}") };
        let given = self.shared.arguments.get(name).map(|text| script::unquoted(text).to_owned());
        let text = given.or_else(|| default.as_ref()?.text.clone());
        let operands = [Term::atom(spelt, Type::Scalar)].into_iter().chain(default);
        Term { text, ..Term::call("dml.argument", operands, Type::Scalar) }
    }

    fn unary(&mut self, sign: &str, operand: Term, span: Span) -> Term {
        match (sign, operand.ty) {
            (_, Type::Frame | Type::List) => self.refuse(span, format!("`{sign}` cannot take a {}", operand.ty.kind())),
            ("+", _) | (_, Type::Mistaken) => operand,
            ("-", _) if let Some(value) = operand.integer => Term::of_integer(-value),
            ("-", ty) => {
                let ty = if matches!(ty, Type::Int | Type::Double | Type::Matrix) { ty } else { Type::Number };
                Term::new(format!("-{}", operand.settled().at(Level::Primary)), Level::Unary, ty)
            }
            (_, Type::Text | Type::Scalar) => self.unary(sign, operand.cast(Type::Bool), span),
            (_, ty) => Term {
                is_loose: operand.is_loose || !matches!(ty, Type::Bool | Type::Matrix),
                ..Term::new(format!("!{}", operand.at(Level::Primary)), Level::Unary, truth(&[&operand]))
            },
        }
    }

    pub fn binary(&mut self, operator: &str, left: Term, right: Term, span: Span) -> Term {
        let has = |ty| left.ty == ty || right.ty == ty;
        let level = match operator {
            "|" | "||" => Level::Or,
            "&" | "&&" => Level::And,
            "+" | "-" => Level::Sum,
            "*" | "/" => Level::Product,
            "%%" | "%/%" => Level::Remainder,
            "^" => Level::Power,
            "%*%" => Level::MatrixProduct,
            "==" | "!=" | "<" | "<=" | ">" | ">=" => Level::Comparison,
            _ => return self.refuse(span, format!("`{operator}` is no operator")),
        };
        let numeric = match () {
            () if has(Type::Matrix) => Type::Matrix,
            () if has(Type::Double) => Type::Double,
            () if [left.ty, right.ty].iter().all(|ty| matches!(ty, Type::Int | Type::Bool)) => Type::Int,
            () => Type::Number,
        };
        match level {
            _ if has(Type::Mistaken) => Term::mistaken(),
            Level::Comparison if has(Type::Frame) => {
                let [left, right] = [left, right].map(|operand| operand.cast(Type::Frame));
                Term::call("dml.compare", [left, right, Term::of_text(operator)], Type::Frame)
            }
            Level::Sum if operator == "+" && has(Type::Text) && !has(Type::Matrix) && !has(Type::Frame) => {
                let text = left.text.as_ref().zip(right.text.as_ref()).map(|(left, right)| format!("{left}{right}"));
                Term { text, ..infix(&left.cast(Type::Text), "+", &right.cast(Type::Text), level, Type::Text) }
            }
            _ if has(Type::Frame) || has(Type::List) || has(Type::Text) && level != Level::Comparison => {
                let show =
                    |term: &Term| if term.ty == Type::Text { "string".into() } else { term.ty.kind().to_string() };
                self.refuse(span, format!("`{operator}` cannot take a {} and a {}", show(&left), show(&right)))
            }
            Level::Or | Level::And => {
                let [left, right] =
                    [left, right].map(|it| if it.ty == Type::Scalar { it.cast(Type::Bool) } else { it });
                let is_loose = [&left, &right].iter().any(|operand| operand.is_loose || operand.ty != Type::Bool);
                let symbol = if level == Level::Or { "||" } else { "&&" };
                Term { is_loose, ..infix(&left, symbol, &right, level, truth(&[&left, &right])) }
            }
            Level::Comparison => {
                // A number is compared with a string as DML spells it.
                let to_text = has(Type::Text) && numeric != Type::Matrix;
                let [left, right] = [left, right].map(|it| if to_text { it.cast(Type::Text) } else { cells(it) });
                Term {
                    is_loose: numeric != Type::Matrix,
                    ..infix(&left, operator, &right, level, truth(&[&left, &right]))
                }
            }
            Level::MatrixProduct if left.ty != right.ty || numeric != Type::Matrix => {
                self.refuse(span, "`%*%` needs two matrices")
            }
            Level::MatrixProduct => infix(&cells(left), "@", &cells(right), level, numeric),
            // Only the run can tell whether it joins strings. Both languages spell an integer alike.
            _ if operator == "+" && has(Type::Scalar) && !has(Type::Matrix) && !has(Type::Int) => {
                Term::call("dml.plus", [left, right], Type::Scalar)
            }
            _ if operator == "%/%" => Term::call("dml.quotient", [left, right], numeric),
            _ if matches!(operator, "/" | "^") && !matches!(numeric, Type::Matrix | Type::Double) => {
                match right.integer.filter(|_| left.integer.is_none() && operator == "/") {
                    Some(_) => infix(&left, operator, &right.floating(), level, Type::Double),
                    None => infix(&left.floating(), operator, &right, level, Type::Double),
                }
            }
            _ => {
                let ty = if operator == "+" && has(Type::Scalar) && numeric != Type::Matrix {
                    Type::Scalar
                } else {
                    numeric
                };
                infix(&cells(left), if operator == "%%" { "%" } else { operator }, &cells(right), level, ty)
            }
        }
    }
}

/// Of `!(a < b)`, `(a < b) == 0` and their kin. SystemDS computes them on matrices as `a >= b`, which is 0 for NaN, and
/// its `imputeByMode` relies on that.
fn negated_order(kind: &ExprKind) -> Option<(&'static str, &Expr, &Expr)> {
    let mut inner = match kind {
        ExprKind::Unary("!", operand) => operand,
        ExprKind::Binary("==", operand, zero) if matches!(zero.kind, ExprKind::Int(0)) => operand,
        _ => return None,
    };
    while let ExprKind::Parenthesized(within) = &inner.kind {
        inner = within;
    }
    let ExprKind::Binary(operator @ ("<" | "<=" | ">" | ">="), left, right) = &inner.kind else { return None };
    Some((operator, left, right))
}

fn opposite(order: &str) -> &'static str {
    match order {
        "<" => ">=",
        "<=" => ">",
        ">" => "<=",
        _ => "<",
    }
}

/// A scalar computes alike in any value type, so only a matrix needs its own.
fn cells(term: Term) -> Term {
    if term.ty == Type::Matrix { term.settled() } else { term }
}

fn truth(operands: &[&Term]) -> Type {
    if operands.iter().any(|operand| operand.ty == Type::Matrix) { Type::Matrix } else { Type::Bool }
}

fn infix(left: &Term, symbol: &str, right: &Term, level: Level, ty: Type) -> Term {
    let right = if right.level > level { right.code.clone() } else { right.at(Level::Primary) };
    match level {
        Level::Power => Term::new(format!("{}^{right}", left.at(Level::Primary)), level, ty),
        _ if level <= Level::Sum => Term::new(format!("{}{GAP}{symbol} {right}", left.at(level)), level, ty),
        _ => Term::new(format!("{} {symbol} {right}", left.at(level)), level, ty),
    }
}
