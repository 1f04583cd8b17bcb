//! Indexing, which in DML counts from 1 and includes the end of a range.

use super::ast::{Expr, ExprKind, Selection};
use super::code::{Level, Term};
use super::types::Type;
use super::writer::Writer;
use crate::Span;

impl<'a> Writer<'a, '_> {
    pub fn part(&mut self, whole: Term, selections: &'a [Selection], span: Span) -> Term {
        match whole.ty {
            Type::Matrix | Type::Frame => {
                Term::atom(format!("{}[{}]", whole.code, self.subscripts(selections)), whole.ty)
            }
            Type::List => {
                let keys = Vec::from_iter(selections[0].bounds().map(|bound| self.term(bound)));
                if keys.is_empty() {
                    whole
                } else {
                    Term::call("dml.part", [whole].into_iter().chain(keys), Type::List)
                }
            }
            Type::Mistaken => whole,
            _ => self.refuse(span, "a scalar cannot be indexed"),
        }
    }

    /// The operand of a cast. One element of a list is read as DaphneDSL does it, where its key allows that.
    pub fn cast_operand(&mut self, expression: &'a Expr) -> Term {
        if let ExprKind::Index(name, selections) = &expression.kind
            && let Selection { from: Some(key), to: None } = &selections[0]
            && self.variables.get(name.text.as_str()).is_some_and(|variable| variable.ty == Some(Type::List))
        {
            let key = self.term(key);
            if key.ty != Type::Scalar {
                let key = if key.ty == Type::Text { key.code } else { position(key) };
                return Term::atom(format!("{}[{key}]", self.name(&name.text)), Type::List).from(expression.span);
            }
        }
        self.term(expression)
    }

    /// The assignment of `value` to a part of the variable `whole`.
    pub fn with_part(&mut self, whole: Term, selections: &'a [Selection], value: Term, span: Span) -> String {
        let name = whole.code.clone();
        match (whole.ty, value.ty) {
            (Type::Mistaken, _) | (_, Type::Mistaken) => name,
            (Type::Matrix, ty) => {
                let value = match ty {
                    Type::Frame | Type::List => value.cast(Type::Matrix),
                    Type::Text | Type::Scalar => value.cast(Type::Double),
                    _ => value,
                };
                format!("{name}[{}] = {}", self.subscripts(selections), value.code)
            }
            (Type::Frame, _) => {
                let mut operands = vec![whole.clone(), value];
                for (axis, extent) in ["nrow", "ncol"].into_iter().enumerate() {
                    let selection = selections.get(axis).filter(|selection| selection.from.is_some());
                    let bounds =
                        Vec::from_iter(selection.into_iter().flat_map(Selection::bounds).map(|it| self.number(it)));
                    operands.extend(match &bounds[..] {
                        [] => [Term::of_integer(1), Term::call(extent, [whole.clone()], Type::Int)],
                        [one] => [one.clone(), Term::atom("nan", Type::Double)],
                        _ => [bounds[0].clone(), bounds[1].clone()],
                    });
                }
                format!("{name} = {}", Term::call("dml.withCells", operands, Type::Frame).code)
            }
            (Type::List, _) if selections[0].from.is_some() => {
                let key = selections[0].bounds().take(1).map(|bound| self.term(bound));
                format!(
                    "{name} = {}",
                    Term::call("dml.withPart", [whole, value].into_iter().chain(key), Type::List).code
                )
            }
            (ty, _) => self.refuse(span, format!("this is no part of a {}", ty.kind())).code,
        }
    }

    fn subscripts(&mut self, selections: &'a [Selection]) -> String {
        let axis = |Selection { from, to }: &'a Selection| {
            let [first, last] = [from, to].map(|bound| bound.as_ref().map(|bound| self.number(bound)));
            let is_extent = matches!(&to, Some(Expr { kind: ExprKind::Call(name, _), .. }) if ["nrow", "ncol"].contains(&&*name.text));
            match (first.map(position).unwrap_or_default(), last) {
                (first, None) => first,
                (first, Some(last)) if is_extent || last.integer.is_some_and(|last| last > 0) => {
                    format!("{first}:{}", last.at(Level::Or))
                }
                (first, Some(last)) => format!("{first}:{}", Term::call("dml.through", [last], Type::Int).code),
            }
        };
        let mut axes = Vec::from_iter(selections.iter().map(axis));
        axes.resize(2, String::new());
        axes.join(", ")
    }
}

/// DaphneDSL would count a position below 0 from the end, so one that is not a literal is checked.
fn position(index: Term) -> String {
    match index.integer {
        Some(index @ 1..) => (index - 1).to_string(),
        _ => Term::call("dml.at", [index], Type::Int).code,
    }
}
