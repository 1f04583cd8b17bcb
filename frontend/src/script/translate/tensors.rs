//! Subscripts of tensors, and `einsum`.

use ir::{Constant, Kind, ValueId};
use mdh::Scalar;
use mdh::einsum::Subscripts;

use super::subscripts::Axis;
use super::{Translated, Translator};
use crate::ast::Argument;
use crate::{Diagnostic, Span};

impl Translator<'_> {
    /// Calls `builtin` with the bounds of the `axes` after its `operands`.
    pub fn of_part(&mut self, builtin: &str, mut operands: Vec<ValueId>, axes: &[Axis], span: Span) -> Translated {
        let (start, end) = (self.integer(0), self.program.constant(Constant::number(Scalar::F64(f64::INFINITY))));
        for &axis in axes {
            let (from, to, is_single) = match axis {
                Axis::All => (start, end, false),
                Axis::Range(from, to) => (from.unwrap_or(start), to.unwrap_or(end), false),
                Axis::At(at) if self.kind(at) == Kind::Scalar => (at, end, true),
                _ => return self.report(Diagnostic::new(span, "an axis of a tensor takes one position or a range")),
            };
            operands.extend([from, to, self.program.constant(Constant::bool(is_single))]);
        }
        self.apply(builtin, &operands, span)
    }

    /// The order of the products depends on the shapes, so the built-in gets the subscripts, as numbers.
    pub fn einsum(&mut self, arguments: &[Argument], span: Span) -> Translated {
        let values = self.values(arguments.iter().map(|argument| &argument.value))?;
        let first = values.first().filter(|_| arguments.iter().all(|argument| argument.name.is_none()));
        let Some(Constant::Text(text)) = first.and_then(|&first| self.program.values[first].constant.clone()) else {
            let message =
                "`einsum` takes a string such as \"ik,kj->ij\", which is known before the run, and then its operands";
            return self.report(Diagnostic::new(span, message));
        };
        let gives_scalar = match Subscripts::parse(&text, values.len() - 1) {
            Ok(subscripts) => subscripts.gives_scalar(),
            Err(message) => return self.report(Diagnostic::new(arguments[0].value.span, message)),
        };
        if let Some(other) =
            values[1..].iter().map(|&it| self.kind(it)).find(|it| matches!(it, Kind::Frame | Kind::List))
        {
            return self.report(Diagnostic::new(span, format!("`einsum` cannot take a {other}")));
        }
        let numbers = [text.len() as i64].into_iter().chain(text.bytes().map(i64::from));
        let operands = Vec::from_iter(numbers.map(|number| self.integer(number)).chain(values[1..].iter().copied()));
        let sum = self.apply("[einsum]", &operands, span)?;
        if gives_scalar { self.apply("as.scalar", &[sum], span) } else { Some(sum) }
    }
}
