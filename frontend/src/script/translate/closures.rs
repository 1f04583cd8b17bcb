//! Functions as arguments. None exists at run time: the function that takes one is specialised for it, and gets the
//! variables that a lambda uses as further operands.

use std::collections::{BTreeSet, HashMap};

use ir::{Jump, Kind, ValueId};
use typed_arena::Arena;

use super::calls::Passed;
use super::functions::{Callee, DefinitionId, Sort};
use super::{Translated, Translator};
use crate::ast::{Expr, ExprKind, Name};
use crate::script::statement::{Definition, Parameter, Statement};
use crate::{Diagnostic, Span};

pub struct Closures<'a> {
    /// By a value that stands for it, and that no operation defines or uses.
    all: HashMap<ValueId, Closure>,
    /// By where each starts and the variables that it uses, so that a recursion meets the same one again.
    lambdas: HashMap<(u32, Vec<String>), DefinitionId>,
    definitions: &'a Arena<Definition>,
}

#[derive(Clone)]
pub struct Closure {
    pub callee: Callee,
    pub captured: Vec<ValueId>,
}

impl<'a> Closures<'a> {
    pub fn new(definitions: &'a Arena<Definition>) -> Self {
        Self { all: HashMap::new(), lambdas: HashMap::new(), definitions }
    }
}

/// The names that it reads or calls, apart from the parameters of lambdas within it.
fn names_in(expression: &Expr) -> BTreeSet<&String> {
    let mut names = BTreeSet::from_iter(expression.kind.children().into_iter().flat_map(names_in));
    match &expression.kind {
        ExprKind::Variable(name) | ExprKind::Call(Name { text: name, .. }, _) => _ = names.insert(name),
        ExprKind::Lambda(parameters, _) => parameters.iter().for_each(|own| _ = names.remove(&own.text)),
        _ => {}
    }
    names
}

impl Translator<'_> {
    pub fn is_function(&self, value: ValueId) -> bool {
        self.closures.all.contains_key(&value)
    }

    pub fn closure(&self, function: ValueId) -> Closure {
        self.closures.all[&function].clone()
    }

    /// If that variable holds a function.
    pub fn function_in(&self, variable: &str) -> Option<ValueId> {
        let variable = self.context.scopes.iter().rev().find_map(|scope| scope.get(variable))?;
        variable.value.filter(|&value| self.is_function(value))
    }

    /// A function or a value. A variable comes before a function of its name.
    pub fn argument(&mut self, expression: &Expr) -> Translated {
        let is_function = match &expression.kind {
            ExprKind::Variable(text) if self.variable(text).is_some() => self.function_in(text).is_some(),
            ExprKind::Variable(text) => self.is_callable(&Name { text: text.clone(), span: expression.span }),
            other => matches!(other, ExprKind::Lambda(..)),
        };
        if is_function { self.function(expression, "this") } else { self.value(expression) }
    }

    /// `role` says what it is for.
    pub fn function(&mut self, expression: &Expr, role: &str) -> Translated {
        let closure = match &expression.kind {
            ExprKind::Variable(text) if let Some(function) = self.function_in(text) => return Some(function),
            ExprKind::Variable(text) => {
                let name = Name { text: text.clone(), span: expression.span };
                self.check_function(&name)?;
                Closure { callee: Callee::Named(name, self.context.file), captured: Vec::new() }
            }
            ExprKind::Lambda(parameters, value) => self.lambda(expression, parameters, value)?,
            _ => {
                let message = format!("{role} must be a lambda, or the name of a function without quotes");
                return self.report(Diagnostic::new(expression.span, message));
            }
        };
        Some(self.stand_in(closure))
    }

    fn stand_in(&mut self, closure: Closure) -> ValueId {
        let value = self.program.new_value(Kind::Scalar);
        self.closures.all.insert(value, closure);
        value
    }

    fn lambda(&mut self, whole: &Expr, own: &[Name], value: &Expr) -> Option<Closure> {
        let (span, mut used, mut captured) = (whole.span, Vec::new(), Vec::new());
        for name in names_in(whole) {
            if let Some(variable) = self.variable(name) {
                captured.push(variable.value?);
                used.push(name.clone());
            }
        }
        let id = *self.closures.lambdas.entry((span.start, used.clone())).or_insert_with(|| {
            let names = own.iter().cloned().chain(used.into_iter().map(|text| Name { text, span }));
            let definition = self.closures.definitions.alloc(Definition {
                name: Name { text: "lambda".into(), span },
                parameters: names.map(|name| Parameter { name, declared: None, default: None }).collect(),
                results: None,
                body: Statement::Jump(Jump::Return, vec![value.clone()], value.span),
                span,
            });
            self.functions.add(definition, self.context.file)
        });
        Some(Closure { callee: Callee::Lambda(id), captured })
    }

    /// As messages show it.
    pub fn name_of(&self, function: ValueId) -> String {
        match self.closure(function).callee {
            Callee::Named(name, _) => format!("`{}`", name.text),
            Callee::Lambda(_) => "the lambda".into(),
        }
    }

    pub fn call_closure(
        &mut self,
        function: ValueId,
        passed: &[Passed],
        wanted: Option<usize>,
        span: Span,
    ) -> Option<Vec<ValueId>> {
        let Closure { callee, captured } = self.closure(function);
        match callee {
            Callee::Named(name, file) => self.in_file(file, |this| this.call_function(&name, passed, wanted, span)),
            Callee::Lambda(id) => {
                let parameters = &self.definition(id).parameters;
                let (own, hidden) = parameters.split_at(parameters.len() - captured.len());
                if own.len() != passed.len() {
                    let message = format!("this lambda has {} parameters, but is given {}", own.len(), passed.len());
                    let calls = [span].into_iter().chain(self.calls.iter().rev().copied()).collect();
                    self.mistakes.push(Diagnostic { calls, ..Diagnostic::new(self.definition(id).span, message) });
                    return None;
                }
                let hidden = hidden.iter().map(|parameter| Some(&parameter.name)).zip(captured);
                self.invoke("lambda", &[id], &Vec::from_iter(passed.iter().copied().chain(hidden)), wanted, span)
            }
        }
    }

    pub fn in_file<T>(&mut self, file: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.context.file, file);
        let result = work(self);
        self.context.file = own;
        result
    }

    pub fn sorts(&self, arguments: &[ValueId]) -> Vec<Sort> {
        let sort = |value: &ValueId| match self.closures.all.get(value) {
            Some(Closure { callee, captured }) => Sort::Function(callee.clone(), self.sorts(captured)),
            None => Sort::Value(self.kind(*value), self.contents_of(*value).essence()),
        };
        arguments.iter().map(sort).collect()
    }

    pub fn fresh(&mut self, sorts: &[Sort]) -> Vec<ValueId> {
        let fresh = |sort: &Sort| match sort {
            Sort::Value(kind, contents) => {
                let value = self.program.new_value(*kind);
                self.contents.extend((*kind == Kind::List).then(|| (value, contents.clone())));
                value
            }
            Sort::Function(callee, captured) => {
                let captured = self.fresh(captured);
                self.stand_in(Closure { callee: callee.clone(), captured })
            }
        };
        sorts.iter().map(fresh).collect()
    }

    /// With each function replaced by what it has captured.
    pub fn flattened(&self, arguments: &[ValueId]) -> Vec<ValueId> {
        let parts =
            |value: &ValueId| self.closures.all.get(value).map_or(vec![*value], |it| self.flattened(&it.captured));
        arguments.iter().flat_map(parts).collect()
    }
}
