//! What the conversion of one body works with: its variables, and all that it finds.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::code::{INDENT, Term};
use super::files::{Files, FunctionId};
use super::liveness::Names;
use super::types::Type;
use crate::ast::Name;
use crate::script::{Arguments, is_reserved};
use crate::{Diagnostic, Span};

/// What all bodies share.
pub struct Shared<'a> {
    pub files: Files<'a>,
    pub arguments: &'a Arguments<'a>,
    pub stated_kind: fn(&Path) -> Option<String>,
    /// What no further function may be called.
    pub taken: HashSet<String>,
    pub names: HashMap<FunctionId, String>,
}

/// What a body needs of the rest of the program.
#[derive(Clone, Default)]
pub struct Needs {
    pub calls: BTreeSet<FunctionId>,
    /// Those that `eval` is sure to call.
    pub evaluated: BTreeSet<FunctionId>,
    /// Whether it gives `eval` a name that only the run can tell.
    pub dispatches: bool,
    /// Its strings, any of which may reach an `eval`.
    pub strings: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct Variable {
    /// Unless it has its own name.
    pub alias: Option<String>,
    /// Whether DaphneDSL sees it here.
    pub is_declared: bool,
    /// `None` if no path has assigned it.
    pub ty: Option<Type>,
    pub text: Option<String>,
}

/// What earlier passes over a branch or a loop have found. It keeps nested loops from being converted exponentially often.
#[derive(Clone, Default, PartialEq)]
pub struct Findings<'a> {
    /// Those that get another name inside it.
    pub locals: Names<'a>,
    /// At the start of an iteration.
    pub types: BTreeMap<&'a str, Type>,
}

pub struct Writer<'a, 's> {
    pub shared: &'s mut Shared<'a>,
    pub file: usize,
    pub variables: BTreeMap<&'a str, Variable>,
    /// Of all variables of the body.
    pub all_names: Names<'a>,
    pub findings: HashMap<u32, Findings<'a>>,
    /// How many blocks are open.
    pub depth: usize,
    pub needs: Needs,
    pub mistakes: Vec<Diagnostic>,
}

impl Shared<'_> {
    /// `wish`, with underscores added until no other function has it.
    pub fn claim(&mut self, wish: &str) -> String {
        let mut name = wish.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if name.starts_with(|letter: char| letter.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while is_reserved(&name) || !self.taken.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    /// The function that `eval` calls for a string of `file`.
    pub fn evaluable(&mut self, file: usize, name: &str) -> Option<FunctionId> {
        let own = self.files.defined(file, name).or_else(|| self.files.defined(0, name));
        own.or_else(|| self.files.find(file, &Name { text: name.into(), span: Span::default() }).ok()?)
    }

    /// A function of a sourced file gets the name of that file before its own.
    pub fn name_of(&mut self, id: FunctionId) -> String {
        if !self.names.contains_key(&id) {
            let (file, own) = (&self.files.all[id.0], self.files.function(id).name.text.as_str());
            let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
            let wish = match id.0 {
                0 => own.to_owned(),
                _ if !file.is_builtin => format!("{stem}_{own}"),
                _ if own.get(2..) == Some(&stem) => stem.into(),
                _ => own.to_owned(),
            };
            let name = self.claim(&wish);
            self.names.insert(id, name);
        }
        self.names[&id].clone()
    }
}

impl<'a, 's> Writer<'a, 's> {
    pub fn new(shared: &'s mut Shared<'a>, file: usize, all_names: Names<'a>) -> Self {
        let (variables, findings, needs, mistakes) = Default::default();
        Self { shared, file, variables, all_names, findings, depth: 0, needs, mistakes }
    }

    pub fn report(&mut self, mistake: Diagnostic) -> Term {
        self.mistakes.push(mistake);
        Term::mistaken()
    }

    pub fn refuse(&mut self, span: Span, message: impl Into<String>) -> Term {
        self.report(Diagnostic::new(span, message))
    }

    pub fn line(&self, code: &str) -> String {
        format!("{}{code}\n", INDENT.repeat(self.depth))
    }

    /// `wish`, with underscores added until no variable of the DML has it.
    pub fn fresh(&self, wish: &str) -> String {
        let mut name = wish.replace(['.', ':'], "_");
        while is_reserved(&name) || self.all_names.iter().any(|own| spelt(own, &self.all_names) == name) {
            name.push('_');
        }
        name
    }

    pub fn name(&self, variable: &str) -> String {
        self.variables
            .get(variable)
            .and_then(|own| own.alias.clone())
            .unwrap_or_else(|| spelt(variable, &self.all_names))
    }

    /// Gives its name in DaphneDSL.
    pub fn assign(&mut self, name: &'a str, ty: Type, text: Option<String>) -> String {
        let variable = self.variables.entry(name).or_default();
        (variable.is_declared, variable.ty, variable.text) = (true, Some(ty), text);
        self.name(name)
    }

    pub fn read(&mut self, name: &str, span: Span) -> Term {
        match (self.variables.get(name), name) {
            (Some(Variable { ty: Some(ty), text, .. }), _) => {
                Term { text: text.clone(), ..Term::atom(self.name(name), *ty) }
            }
            (_, "pi") => Term::atom(std::f64::consts::PI.to_string(), Type::Double),
            (_, "Inf") => Term::atom("inf", Type::Double),
            (_, "NaN") => Term::atom("nan", Type::Double),
            _ => {
                let known = self.variables.keys().copied().filter(|own| *own != name);
                let known = known.take(if self.mistakes.len() < crate::diagnostic::MAX_SHOWN { usize::MAX } else { 0 });
                let mistake = Diagnostic::new(span, format!("the variable `{name}` is not defined here"));
                self.report(mistake.suggesting(name, known))
            }
        }
    }
}

/// The name in DaphneDSL of one of the variables of a body. It differs from those of `all` the others.
pub fn spelt(name: &str, all: &Names) -> String {
    let is_foreign = |name: &str| name.contains(['.', ':']) || is_reserved(name);
    let mut taken: Vec<String> = Vec::new();
    for own in all.iter().filter(|_| is_foreign(name)).filter(|own| is_foreign(own) && **own <= name) {
        let mut wish = own.replace(['.', ':'], "_");
        while is_reserved(&wish) || all.contains(wish.as_str()) || taken.contains(&wish) {
            wish.push('_');
        }
        taken.push(wish);
    }
    taken.pop().unwrap_or_else(|| name.into())
}
