//! The Java lambdas that DML's `map` takes, as far as they call the usual methods of strings.
//!
//! They read as lambdas of DaphneDSL, and become operations on a matrix of strings. A value that the script joins into
//! the lambda's text stays a value.

use mdh::Scalar;

use super::ast::{self, ExprKind::Binary};
use super::code::{Level, Term};
use super::types::Type;
use super::writer::Writer;
use crate::ast::{Expr, ExprKind, Literal, Selection};
use crate::cursor::END;
use crate::{Cursor, Source};

const HOLE: &str = "__hole";

struct Lambda<'a> {
    parameter: &'a str,
    cells: Term,
    holes: Vec<Term>,
}

impl<'a> Writer<'a, '_> {
    pub fn java_map(&mut self, frame: &'a ast::Expr, lambda: &'a ast::Expr) -> Term {
        let (frame, mut parts, mut rest) = (self.term(frame).cast(Type::Frame), Vec::new(), lambda);
        while let Binary("+", left, right) = &rest.kind {
            parts.push(&**right);
            rest = left;
        }
        let (mut text, mut holes) = (String::new(), Vec::new());
        for part in [rest].into_iter().chain(parts.into_iter().rev()) {
            let term = self.term(part);
            text += &term.text.clone().unwrap_or_else(|| format!("{HOLE}{}", holes.len()));
            holes.push(term);
        }
        let source = Source::new("lambda", &text);
        let mut cursor = Cursor::new(&source);
        let converted = match cursor.argument().ok().filter(|_| cursor.at(END)).map(|lambda| lambda.kind) {
            Some(ExprKind::Lambda(parameters, value)) if parameters.len() == 1 => {
                let cells = Term::call("dml.strings", [frame.clone()], Type::Matrix);
                Lambda { parameter: &parameters[0].text, cells, holes }
                    .term(&value)
                    .filter(|term| term.ty == Type::Matrix)
            }
            _ => None,
        };
        converted.map(|cells| Term::call("dml.labelledAs", [cells, frame], Type::Frame)).unwrap_or_else(|| {
            self.refuse(
                lambda.span,
                "`map` is not supported with this Java code: only with the usual methods of strings",
            )
        })
    }
}

impl Lambda<'_> {
    fn hole(&self, name: &str) -> Option<Term> {
        self.holes.get(name.strip_prefix(HOLE)?.parse::<usize>().ok()?).cloned()
    }

    fn term(&self, expression: &Expr) -> Option<Term> {
        let call = |name, operands: Vec<Term>| Some(Term::call(name, operands, Type::Matrix));
        match &expression.kind {
            ExprKind::Variable(name) if name == self.parameter => Some(self.cells.clone()),
            ExprKind::Variable(name) => self.hole(name),
            ExprKind::Literal(Literal::Text(text)) if text.contains(HOLE) => Some(self.hole(text)?.cast(Type::Text)),
            ExprKind::Literal(Literal::Text(text)) => Some(Term::of_text(text)),
            ExprKind::Literal(Literal::Number(Scalar::Si64(value))) => Some(Term::of_integer(*value)),
            ExprKind::Conditional(condition, then, otherwise) => {
                let [a, b, c] = [condition, then, otherwise].map(|part| Some(self.term(part)?.at(Level::Or)));
                Some(Term::new(format!("{} ? {} : {}", a?, b?, c?), Level::Conditional, Type::Matrix))
            }
            ExprKind::Index(parts, selections) => match (&parts.kind, &selections[..]) {
                (ExprKind::Call(name, arguments), [Selection::At(at)])
                    if name.text == "UtilFunctions.splitRecodeEntry" =>
                {
                    call("dml.recodePart", vec![self.term(&arguments.first()?.value)?, self.term(at)?])
                }
                _ => None,
            },
            ExprKind::Call(name, arguments) => {
                let given = arguments.iter().map(|argument| self.term(&argument.value)).collect::<Option<Vec<_>>>()?;
                let (owner, method) = name.text.split_once('.')?;
                let with_cells = || [vec![self.cells.clone()], given.clone()].concat();
                match (if owner == self.parameter { "" } else { owner }, method, &given[..]) {
                    ("", "toLowerCase", []) => call("lower", with_cells()),
                    ("", "toUpperCase", []) => call("upper", with_cells()),
                    ("", "length", []) => call("dml.lengths", with_cells()),
                    ("", "replace", [_, _]) => call("dml.substituted", with_cells()),
                    ("", "equals", [other]) => Some(Term::new(
                        format!("{} == {}", self.cells.code, other.code),
                        Level::Comparison,
                        Type::Matrix,
                    )),
                    ("Integer" | "Double", "valueOf" | "parseInt" | "parseDouble", [_]) => call("as.f64", given),
                    ("UtilFunctions", "getAsciiAtIdx", [_, _]) => call("dml.characterCodes", given),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
