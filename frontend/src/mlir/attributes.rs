//! Takes an operation's attributes one by one, so that a misspelt one is not passed over.

use std::collections::HashSet;

use ir::{Constant, Kind};

use super::syntax::{Attribute, Value};
use crate::ast::Name;
use crate::{Diagnostic, Parsed, Span};

pub struct Attributes<'a> {
    entries: &'a [(Name, Attribute)],
    owner: &'a str,
    span: Span,
    known: Vec<&'static str>,
}

impl<'a> Attributes<'a> {
    pub fn new(entries: &'a [(Name, Attribute)], owner: &'a str, span: Span) -> Self {
        Self { entries, owner, span, known: Vec::new() }
    }

    pub fn take(&mut self, name: &'static str) -> Option<&'a Attribute> {
        self.known.push(name);
        self.entries.iter().find(|(own, _)| own.text == name).map(|(_, attribute)| attribute)
    }

    pub fn require(&mut self, name: &'static str) -> Parsed<&'a Attribute> {
        self.take(name)
            .ok_or_else(|| Diagnostic::new(self.span, format!("{} needs the attribute `{name}`", self.owner)))
    }

    pub fn flag(&mut self, name: &'static str) -> Parsed<bool> {
        self.take(name).map_or(Ok(false), |attribute| match attribute.value {
            Value::Unit => Ok(true),
            Value::Constant(Constant::Scalar(ir::ValueType::Bool, truth)) => Ok(truth.is_true()),
            _ => Err(attribute.is_not("`true` or `false`")),
        })
    }

    /// Refuses those that were not taken, but for a symbol's name and those of other dialects, which tools may add.
    pub fn finish(self) -> Parsed<()> {
        let mut seen = HashSet::new();
        for (Name { text, span }, _) in self.entries {
            let is_foreign = text == "sym_name" || text.contains('.') && !text.starts_with("daphne.");
            if !seen.insert(text) {
                return Err(Diagnostic::new(*span, format!("the attribute `{text}` is given twice")));
            } else if !is_foreign && !self.known.contains(&text.as_str()) {
                let mistake = Diagnostic::new(*span, format!("{} has no attribute `{text}`", self.owner));
                return Err(mistake.suggesting(text, self.known));
            }
        }
        Ok(())
    }
}

impl Attribute {
    fn is_not(&self, wanted: &str) -> Diagnostic {
        Diagnostic::new(self.span, format!("expected {wanted} here"))
    }

    pub fn constant(&self) -> Parsed<&Constant> {
        let Value::Constant(constant) = &self.value else { return Err(self.is_not("a number, a boolean or a string")) };
        Ok(constant)
    }

    pub fn text(&self) -> Parsed<&str> {
        if let Value::Constant(Constant::Text(text)) = &self.value { Ok(text) } else { Err(self.is_not("a string")) }
    }

    pub fn kind(&self) -> Parsed<Kind> {
        if let Value::Kind(kind) = self.value { Ok(kind) } else { Err(self.is_not("a type")) }
    }

    pub fn symbol(&self) -> Parsed<&str> {
        if let Value::Symbol(name) = &self.value { Ok(name) } else { Err(self.is_not("a function, such as `@f`,")) }
    }

    /// A single item needs no brackets.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }
}
