//! Calls: of a script's functions, and of the built-ins whose code depends on more than the types of their arguments.

use std::path::Path;

use super::ast::{Argument, Expr, ExprKind};
use super::code::{GAP, Level, Term, commas};
use super::files::FunctionId;
use super::liveness::variables_of;
use super::rules::{self, Given};
use super::types::Type;
use super::writer::{Writer, spelt};
use crate::ast::Name;
use crate::{Diagnostic, Span};

/// The names of the functions that `eval` needs. No function of a script gets them.
pub const DISPATCHER: &str = "eval_named";
pub const ADAPTER_PREFIX: &str = "_eval_";

impl<'a> Writer<'a, '_> {
    /// With the type of each result.
    pub fn call(&mut self, name: &'a Name, arguments: &'a [Argument], span: Span) -> (Term, Vec<Type>) {
        if let Some(function) = self.shared.files.defined(self.file, &name.text) {
            return self.invoke(function, arguments, span);
        } else if let Some(term) = self.form(&name.text, arguments, span) {
            let ty = term.ty;
            return (term, vec![ty]);
        } else if rules::names().any(|own| own == name.text) {
            let given = self.given(&name.text, arguments);
            return self.by_rule(&name.text, &given, span);
        }
        let mistake = match self.shared.files.find(self.file, name) {
            Ok(Some(function)) => return self.invoke(function, arguments, span),
            Ok(None) => {
                rules::unknown(name, self.shared.files.functions(self.file).map(|(_, it)| it.name.text.as_str()))
            }
            Err(mistake) => mistake,
        };
        self.given(&name.text, arguments);
        (self.report(mistake), Vec::new())
    }

    fn by_rule(&mut self, name: &str, given: &[Given], span: Span) -> (Term, Vec<Type>) {
        let format =
            given.iter().find(|(own, _)| own.as_deref() == Some("format")).and_then(|(_, it)| it.text.as_deref());
        if let Some(format) = format.filter(|format| !["csv", "text", "mm"].contains(format)) {
            return (
                self.refuse(span, format!("the format `{format}` is not supported; use csv, text or mm")),
                Vec::new(),
            );
        }
        rules::apply(name, given, span).unwrap_or_else(|mistake| (self.report(mistake), Vec::new()))
    }

    /// The shapes of a convolution are spread out, as `stride1`, `stride2` and so on.
    fn given(&mut self, function: &str, arguments: &'a [Argument]) -> Vec<Given> {
        let mut given = Vec::new();
        for Argument { name, value } in arguments {
            match (name.as_ref().map(|name| name.text.clone()), &value.kind) {
                (Some(name), ExprKind::Tuple(elements))
                    if function.contains("conv2d") || function.contains("_pool") =>
                {
                    given.extend(elements.iter().zip(1..).map(|(it, at)| (Some(format!("{name}{at}")), self.term(it))));
                }
                // SystemDS takes them by their places, whatever they are called.
                _ if ["table", "ctable"].contains(&function) => given.push((None, self.term(value))),
                (name, _) => given.push((name, self.term(value))),
            }
        }
        given
    }

    fn invoke(&mut self, id: FunctionId, arguments: &'a [Argument], span: Span) -> (Term, Vec<Type>) {
        let (function, mistakes) = (self.shared.files.function(id), self.mistakes.len());
        let (own, mut is_given, mut codes) = (&function.name.text, vec![false; function.parameters.len()], Vec::new());
        let variables = variables_of(function);
        self.needs.calls.insert(id);
        for (position, Argument { name, value }) in arguments.iter().enumerate() {
            let (term, names) = (self.term(value), function.parameters.iter().map(|it| it.name.text.as_str()));
            let at = name.as_ref().map_or(Some(position), |name| names.clone().position(|own| own == name.text));
            let Some((at, parameter)) = at.and_then(|at| Some((at, function.parameters.get(at)?))) else {
                self.report(match name {
                    Some(Name { text, span }) => {
                        Diagnostic::new(*span, format!("`{own}` has no parameter `{text}`")).suggesting(text, names)
                    }
                    None => Diagnostic::new(value.span, format!("`{own}` takes only {} arguments", is_given.len())),
                });
                continue;
            };
            if std::mem::replace(&mut is_given[at], true) {
                self.refuse(value.span, format!("`{}` is given twice", parameter.name.text));
            }
            let is_named = arguments[..=position].iter().any(|argument| argument.name.is_some());
            let label = if is_named { spelt(&parameter.name.text, &variables) + "=" } else { String::new() };
            codes.push(label + &term.cast(parameter.ty).code);
        }
        let needed =
            function.parameters.iter().zip(is_given).filter(|(it, is_given)| !is_given && it.default.is_none());
        for (parameter, _) in needed.take(usize::from(self.mistakes.len() == mistakes)) {
            self.refuse(span, format!("`{own}` needs the argument `{}`", parameter.name.text));
        }
        let types = function.result_types();
        let code = format!("{}({})", self.shared.name_of(id), commas(codes));
        (Term::atom(code, types.first().copied().unwrap_or(Type::Scalar)), types)
    }

    /// `None` if it is none of them.
    fn form(&mut self, name: &str, arguments: &'a [Argument], span: Span) -> Option<Term> {
        let values = Vec::from_iter(arguments.iter().map(|argument| &argument.value));
        let terms = |this: &mut Self| Vec::from_iter(values.iter().map(|value| this.term(value)));
        Some(match (name, &values[..]) {
            ("as.scalar" | "castAsScalar", [value]) => self.cast_operand(value).cast(Type::Scalar),
            ("as.matrix", [value]) => self.cast_operand(value).cast(Type::Matrix),
            ("as.double", [value]) => self.cast_operand(value).cast(Type::Double),
            ("as.integer", [value]) => self.cast_operand(value).cast(Type::Int),
            ("as.logical" | "as.boolean", [value]) => self.cast_operand(value).cast(Type::Bool),
            ("ifdef", [Expr { kind: ExprKind::Argument(name), .. }, default]) => {
                let (mistakes, default) = (self.mistakes.len(), self.term(default));
                // SystemDS does not look at a default that it does not need.
                let is_idle = default.ty == Type::Mistaken && self.shared.arguments.contains_key(name.as_str());
                self.mistakes.truncate(if is_idle { mistakes } else { usize::MAX });
                self.script_argument(name, (!is_idle).then_some(default))
            }
            ("exists", [Expr { kind: ExprKind::Variable(name) | ExprKind::Text(name), .. }]) => {
                match self.variables.get(name.as_str()).is_some_and(|variable| variable.ty.is_some()) {
                    true => self.refuse(span, "`exists` is not supported for a variable that the script assigns"),
                    false => Term::atom("false", Type::Bool),
                }
            }
            ("ifelse", [_, _, _]) => choice(terms(self).try_into().ok()?).unwrap_or_else(|why| self.refuse(span, why)),
            ("outer" | "ppred", [left, right, operator]) => {
                let ([left, right], operator) = ([left, right].map(|it| self.term(it)), self.term(operator));
                match operator.text.as_deref() {
                    Some(function) if rules::names().any(|own| own == function) => {
                        self.by_rule(function, &[(None, left), (None, right)], span).0
                    }
                    Some(operator) => self.binary(operator, left, right, span),
                    None => self.refuse(span, format!("the operator of `{name}` must be known before the run")),
                }
            }
            ("map", [frame, lambda]) => self.java_map(frame, lambda),
            ("list", _) => {
                let named = arguments.iter().map(|argument| argument.name.as_ref().map(|name| name.text.as_str()));
                list(named.zip(terms(self)))
            }
            ("min" | "max" | "pmin" | "pmax" | "cbind" | "rbind" | "append", [_, _, _, ..]) => {
                let pair = |this: &mut Self, left, right| this.by_rule(name, &[(None, left), (None, right)], span).0;
                terms(self).into_iter().reduce(|left, right| pair(self, left, right))?
            }
            ("print", [_, _, ..]) => {
                Term::call("print", [Term::call("dml.format", terms(self), Type::Text)], Type::Scalar)
            }
            ("eval" | "evalList", [_, ..]) => self.eval(name, arguments),
            ("read", [_, ..]) => {
                let mut given = self.given(name, arguments);
                let stated = given.iter().position(|(name, _)| name.as_deref() == Some("data_type"));
                let kind = match stated.map(|at| given.remove(at).1.text) {
                    Some(None) => return Some(self.refuse(span, "`data_type` must be known before the run")),
                    Some(kind) => kind,
                    None => {
                        given.first()?.1.text.as_deref().and_then(|path| (self.shared.stated_kind)(Path::new(path)))
                    }
                };
                match kind.as_deref().unwrap_or("matrix") {
                    kind @ ("matrix" | "frame" | "scalar") => self.by_rule(&format!("read {kind}"), &given, span).0,
                    other => self.refuse(span, format!("reading a {other} is not supported")),
                }
            }
            _ => return None,
        })
    }

    fn eval(&mut self, form: &str, arguments: &'a [Argument]) -> Term {
        let (function, rest) = (self.term(&arguments[0].value).cast(Type::Text), &arguments[1..]);
        let terms = Vec::from_iter(rest.iter().map(|argument| self.term(&argument.value)));
        let passed = match &terms[..] {
            [only] if only.ty == Type::List => only.clone(),
            _ => list(rest.iter().map(|argument| argument.name.as_ref().map(|name| name.text.as_str())).zip(terms)),
        };
        let results = match function.text.as_ref().and_then(|name| self.shared.evaluable(self.file, name)) {
            Some(id) => {
                self.needs.calls.insert(id);
                self.needs.evaluated.insert(id);
                Term::call(&format!("{ADAPTER_PREFIX}{}", self.shared.name_of(id)), [passed], Type::List)
            }
            None => {
                // The name may be put together, as that of a function beside the call.
                self.needs.strings.extend(self.shared.files.functions(self.file).map(|(_, it)| it.name.text.clone()));
                self.needs.dispatches = true;
                Term::call(DISPATCHER, [function, passed], Type::List)
            }
        };
        if form == "eval" { Term::call("dml.firstResult", [results], Type::Matrix) } else { results }
    }
}

/// A name that DaphneDSL cannot spell is given as a string.
pub fn list<'n>(elements: impl IntoIterator<Item = (Option<&'n str>, Term)>) -> Term {
    let mut elements = elements.into_iter().peekable();
    let (mut codes, mut names) = (Vec::new(), Vec::new());
    while let Some((name, value)) = elements.next_if(|(name, _)| match name {
        Some(name) => !name.contains(['.', ':']) && !names.contains(name),
        None => names.is_empty(),
    }) {
        names.extend(name);
        codes.push(name.map(|name| format!("{name}=")).unwrap_or_default() + &value.settled().code);
    }
    let start = Term::atom(format!("createList({})", commas(codes)), Type::List);
    let append = |list, (name, value): (Option<&str>, _)| {
        Term::call("append", [list, value].into_iter().chain(name.map(Term::of_text)), Type::List)
    };
    elements.fold(start, append)
}

fn choice([condition, then, otherwise]: [Term; 3]) -> Result<Term, &'static str> {
    let (is_cellwise, has) = (condition.ty == Type::Matrix, |ty| then.ty == ty || otherwise.ty == ty);
    let condition =
        if matches!(condition.ty, Type::Text | Type::Scalar) { condition.cast(Type::Bool) } else { condition };
    let (arms, ty) = match then.ty.or(otherwise.ty) {
        _ if condition.ty == Type::Mistaken || has(Type::Mistaken) => return Ok(Term::mistaken()),
        Some(ty) if !is_cellwise => ([then, otherwise].map(Term::settled), ty),
        _ if has(Type::Frame) || has(Type::List) => return Err("`ifelse` cannot choose between these kinds of values"),
        _ if is_cellwise => ([then, otherwise].map(Term::floating), Type::Matrix),
        _ => return Ok(Term::call("dml.either", [condition, then.floating(), otherwise.floating()], Type::Matrix)),
    };
    let [condition, then, otherwise] = [&condition, &arms[0], &arms[1]].map(|term| term.at(Level::Or));
    Ok(Term::new(format!("{condition}{GAP}? {then}{GAP}: {otherwise}"), Level::Conditional, ty))
}
