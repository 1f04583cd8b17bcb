//! A call of a script's own function: choosing among its overloads, and filling in default values.

use std::collections::HashMap;

use ir::{OperationKind, Overloads, ValueId};

use super::calls::{Passed, in_order};
use super::functions::DefinitionId;
use super::{Context, Translator, Variable};
use crate::script::statement::{Declared, Parameter};
use crate::{Diagnostic, Span};

/// In the order of the parameters. `None` stands for a default value.
type Arranged = Vec<Option<ValueId>>;

impl Translator<'_> {
    pub fn invoke(
        &mut self,
        name: &str,
        definitions: &[DefinitionId],
        passed: &[Passed],
        wanted: Option<usize>,
        span: Span,
    ) -> Option<Vec<ValueId>> {
        let mut fitting: Vec<_> = definitions.iter().filter_map(|&id| Some((id, self.arranged(id, passed)?))).collect();
        let converts = fitting.len() == 1;
        fitting.retain(|(id, operands)| self.agrees(*id, operands, converts) != Some(false));
        if let Some(sure) = fitting.iter().position(|(id, operands)| self.agrees(*id, operands, false) == Some(true)) {
            fitting.truncate(sure + 1);
        }
        let gives_wanted = |&(id, _): &(DefinitionId, _)| Some(self.definition(id).result_count()) == wanted;
        if fitting.len() > 1 && fitting.iter().any(gives_wanted) {
            fitting.retain(gives_wanted);
        }
        let completed = |(id, arranged)| Some((id, self.with_defaults(id, arranged, span)?));
        let fitting = fitting.into_iter().map(completed).collect::<Option<Vec<_>>>()?;
        let Some((first, operands)) = fitting.first().cloned() else {
            return self.report(self.no_overload(name, definitions, passed, span));
        };
        let (mut candidates, mut results) = (Vec::new(), None);
        for (id, own_operands) in &fitting {
            // All must give the same kinds, so any one tells them to a draft.
            let Some((function, kinds)) = self.specialised(*id, self.sorts(own_operands), span) else {
                continue;
            };
            let kinds = if wanted.is_some() { kinds } else { Vec::new() };
            if *own_operands != operands || *results.get_or_insert_with(|| kinds.clone()) != kinds {
                let message = format!("the overloads of `{name}` differ too much to be chosen while the script runs");
                return self.report(Diagnostic::new(span, message).with_help("cast the arguments, as in `as.f64(x)`"));
            }
            candidates.push(function);
        }
        let operands = self.flattened(&operands);
        let contents = candidates.first().map(|&function| self.functions.result_contents(first, function));
        let results = self.emit(OperationKind::Invoke(Overloads { candidates, converts }), operands, &results?, span);
        self.contents.extend(results.iter().copied().zip(contents.unwrap_or_default()));
        if let (1, Some(declared)) = (fitting.len(), &self.definition(first).results) {
            self.elements.extend(results.iter().zip(declared).filter_map(|(&value, ty)| Some((value, ty.element?))));
        }
        Some(results)
    }

    /// If their number, names and kinds fit.
    fn arranged(&self, id: DefinitionId, passed: &[Passed]) -> Option<Arranged> {
        let parameters = &self.definition(id).parameters;
        let operands = in_order(parameters, |parameter| &parameter.name.text, passed)?;
        let fits = |(given, own): (&Option<_>, &Parameter)| {
            given.map_or(own.default.is_some(), |value| self.has_kind(own, value))
        };
        (operands.len() == parameters.len() && operands.iter().zip(parameters).all(fits)).then_some(operands)
    }

    fn has_kind(&self, parameter: &Parameter, value: ValueId) -> bool {
        parameter.declared.is_none_or(|declared| declared.kind == self.kind(value) && !self.is_function(value))
    }

    /// A default value is computed at each call. It sees the functions of its own file, and the parameters before it.
    fn with_defaults(&mut self, id: DefinitionId, arranged: Arranged, call: Span) -> Option<Vec<ValueId>> {
        if arranged.iter().all(Option::is_some) {
            return arranged.into_iter().collect();
        } else if self.context.is_default {
            // Defaults that call functions with defaults could go on forever.
            self.count_specialisation(call)?;
        }
        let (file, scopes) = (self.functions.file_of(id), vec![HashMap::new()]);
        let context = Context { file, scopes, is_default: true, ..Context::default() };
        let (definition, outer) = (self.definition(id), std::mem::replace(&mut self.context, context));
        // A default takes as much of the stack as a statement and an expression.
        self.depth += 1;
        let operand = |(parameter, given): (&Parameter, Option<ValueId>)| {
            let Parameter { name, declared, default } = parameter;
            let value = given.or_else(|| self.argument(default.as_ref()?))?;
            if !self.has_kind(parameter, value) {
                let message = format!("the default value of `{}` must be a {}", name.text, declared.as_ref()?.kind);
                return self.report(Diagnostic::new(default.as_ref()?.span, message));
            }
            self.literals.remove(&value);
            let variable = Variable {
                value: self.as_declared(value, *declared, name.span),
                is_counter: false,
                assigned_at: name.span,
            };
            self.context.scopes[0].insert(name.text.clone(), variable);
            given.or(variable.value)
        };
        let operands = definition.parameters.iter().zip(arranged).map(operand).collect();
        self.depth -= 1;
        self.context = outer;
        operands
    }

    /// Whether the value types are the declared ones; `None` if only the run can tell. A function that `converts`
    /// still refuses a literal of another type, as upstream does.
    fn agrees(&self, id: DefinitionId, operands: &Arranged, converts: bool) -> Option<bool> {
        let mut verdict = Some(true);
        for (parameter, &operand) in self.definition(id).parameters.iter().zip(operands) {
            let Some((declared, operand)) = parameter.declared.and_then(|it| it.element).zip(operand) else { continue };
            match self.element(operand).filter(|_| !converts || self.program.values[operand].constant.is_some()) {
                Some(given) if !declared.stands_for(given) => return Some(false),
                Some(_) => {}
                None => verdict = None,
            }
        }
        verdict
    }

    fn no_overload(&self, name: &str, definitions: &[DefinitionId], passed: &[Passed], span: Span) -> Diagnostic {
        let show = |&(name, value): &Passed| {
            let ty = Declared { kind: self.kind(value), element: self.element(value) };
            let ty = if self.is_function(value) { "function".into() } else { ty.to_string() };
            name.map_or_else(|| ty.clone(), |name| format!("{}={ty}", name.text))
        };
        let given = passed.iter().map(show).collect::<Vec<_>>().join(", ");
        let forms = definitions.iter().map(|&id| self.definition(id).to_string()).collect::<Vec<_>>().join("\nor ");
        Diagnostic::new(span, format!("`{name}` cannot take the arguments ({given})"))
            .with_help(format!("its form is {forms}"))
    }
}
