//! Lists, and the kinds of their elements.
//!
//! A value's kind must be known before the run, so this follows what the text puts into each list. An element of which
//! it shows nothing is taken for a matrix. The run checks every element that is read, so a wrong guess is an error.

use std::rc::Rc;
use std::sync::Arc;

use ir::{Constant, Kind, ValueId};

use super::calls::Passed;
use super::subscripts::Axis;
use super::{Translated, Translator};
use crate::{Diagnostic, Span};

/// Of the elements that are followed, in a list and those within it.
const MOST_ELEMENTS: usize = 256;

#[derive(Clone, Default, PartialEq)]
pub struct Contents(Rc<Vec<Held>>);

#[derive(Clone, PartialEq)]
struct Held {
    name: Option<Arc<str>>,
    kind: Kind,
    contents: Contents,
}

impl Contents {
    pub fn count(&self) -> usize {
        self.0.iter().map(|held| 1 + held.contents.count()).sum()
    }

    /// As little as tells the same, so that a function is specialised for few.
    pub fn essence(&self) -> Self {
        match self.0.first().filter(|first| first.name.is_none() && self.0.iter().all(|held| held == *first)) {
            Some(Held { kind: Kind::Matrix, .. }) => Self::default(),
            Some(each) => Self(vec![each.clone()].into()),
            None => self.clone(),
        }
    }

    fn position(&self, key: &Constant) -> Option<usize> {
        match key {
            Constant::Text(name) => self.0.iter().position(|held| held.name.as_ref() == Some(name)),
            Constant::Scalar(_, number) => ir::extent("", *number).ok().filter(|&at| at < self.0.len()),
        }
    }

    fn changed(&self, change: impl FnOnce(&mut Vec<Held>)) -> Self {
        let mut changed = self.clone();
        change(Rc::make_mut(&mut changed.0));
        if changed.count() > MOST_ELEMENTS { self.clone() } else { changed }
    }
}

impl Translator<'_> {
    pub fn contents_of(&self, value: ValueId) -> Contents {
        self.contents.get(&value).cloned().unwrap_or_default()
    }

    /// `value` is one of `sources`, as after a branch.
    pub fn inherit_contents(&mut self, value: ValueId, sources: impl IntoIterator<Item = ValueId>) {
        let richest = sources.into_iter().filter_map(|source| self.contents.get(&source)).max_by_key(|it| it.count());
        self.contents.extend(richest.cloned().map(|contents| (value, contents)));
    }

    /// The results of a built-in that makes a list. `None` if it is another.
    pub fn list_call(&mut self, name: &str, passed: &[Passed], span: Span) -> Option<Option<Vec<ValueId>>> {
        Some(match name {
            "createList" => self.create_list(passed, span).map(|list| vec![list]),
            "append" | "without" | "remove" => self.changed_list(name, passed, span),
            _ => return None,
        })
    }

    fn create_list(&mut self, passed: &[Passed], span: Span) -> Translated {
        let unnamed = Vec::from_iter(passed.iter().filter(|(name, _)| name.is_none()).map(|&(_, value)| value));
        let mut list = self.apply("createList", &unnamed, span)?;
        for (at, &(name, value)) in passed.iter().enumerate() {
            let Some(name) = name else { continue };
            if passed[..at].iter().any(|(earlier, _)| earlier.is_some_and(|earlier| earlier.text == name.text)) {
                return self.report(Diagnostic::new(name.span, format!("there already is an element `{}`", name.text)));
            }
            let name = self.program.constant(Constant::Text(name.text.as_str().into()));
            list = self.apply("append", &[list, value, name], span)?;
        }
        let all = passed.iter().map(|&(name, value)| self.held(name.map(|name| name.text.as_str().into()), value));
        self.contents.insert(list, Contents::default().changed(|held| held.extend(all)));
        Some(list)
    }

    fn changed_list(&mut self, name: &str, passed: &[Passed], span: Span) -> Option<Vec<ValueId>> {
        let builtin = if name == "remove" { "without" } else { name };
        let mut passed = passed.to_vec();
        for (_, key) in passed.iter_mut().skip(1).filter(|_| name != "append") {
            *key = self.key(*key, span)?;
        }
        let passed = &passed;
        let operands = self.overloads(builtin).find_map(|builtin| self.arrange(builtin, passed));
        // The element is read first, so that the list can then be changed in place.
        let removed = match operands.as_deref() {
            Some(&[list, key]) if name == "remove" && self.kind(list) == Kind::List => {
                Some(self.element_of(list, &[Axis::At(key)], None, span)?)
            }
            _ => None,
        };
        let list = self.resolve(builtin, passed, span)?.pop()?;
        let operands = operands?;
        let old = self.contents_of(operands[0]);
        let contents = match (name, self.program.values[*operands.last()?].constant.clone()) {
            ("append", Some(Constant::Text(own))) if !own.is_empty() => {
                old.changed(|held| held.push(self.held(Some(own), operands[1])))
            }
            ("append", _) => old.changed(|held| held.push(self.held(None, operands[1]))),
            // The last one stays, as it tells what a loop has appended.
            (_, Some(key)) if let Some(at) = old.position(&key).filter(|_| old.0.len() > 1) => {
                old.changed(|held| _ = held.remove(at))
            }
            _ => old,
        };
        self.contents.insert(list, contents);
        Some([list].into_iter().chain(removed).collect())
    }

    /// A single cell will do.
    fn key(&mut self, given: ValueId, span: Span) -> Translated {
        if self.kind(given) == Kind::Matrix { self.apply("as.scalar", &[given], span) } else { Some(given) }
    }

    fn held(&self, name: Option<Arc<str>>, value: ValueId) -> Held {
        Held { name, kind: self.kind(value), contents: self.contents_of(value) }
    }

    /// An element, or a range of them. A `cast` says what kind an element is to become.
    pub fn element_of(&mut self, list: ValueId, axes: &[Axis], cast: Option<Kind>, span: Span) -> Translated {
        let contents = self.contents_of(list);
        let key = match *axes {
            [Axis::At(key)] => self.key(key, span)?,
            [Axis::All] => return Some(list),
            [Axis::Range(from, to)] => {
                let from = from.unwrap_or_else(|| self.integer(0));
                let to = to.or_else(|| self.apply("length", &[list], span))?;
                let part = self.apply("[elements]", &[list, from, to], span)?;
                let first = self.program.values[from].constant.as_ref().and_then(|from| contents.position(from));
                self.contents.insert(part, contents.changed(|held| _ = held.drain(..first.unwrap_or(0))));
                return Some(part);
            }
            _ => return self.report(Diagnostic::new(span, "a list is indexed by one position, name or range")),
        };
        let known = self.program.values[key].constant.as_ref().and_then(|key| contents.position(key));
        let common = || contents.0.first().filter(|first| contents.0.iter().all(|held| held.kind == first.kind));
        let held = known.map(|at| &contents.0[at]).or_else(common);
        let element = match cast {
            Some(kind) if !matches!(kind, Kind::List | Kind::Tensor) => {
                let alone = self.apply("[elements]", &[list, key], span)?;
                self.apply(&format!("as.{kind}"), &[alone], span)?
            }
            _ => {
                // A cast makes a tensor of what is known to be a matrix.
                let own = held.map(|held| held.kind);
                let kind = if known.is_some() { own } else { cast.or(own) }.unwrap_or(Kind::Matrix);
                self.apply(&format!("[{kind}]"), &[list, key], span)?
            }
        };
        self.contents
            .extend(held.filter(|_| self.kind(element) == Kind::List).map(|it| (element, it.contents.clone())));
        Some(element)
    }

    pub fn with_element(&mut self, list: ValueId, axes: &[Axis], value: ValueId, span: Span) -> Translated {
        let &[Axis::At(key)] = axes else {
            return self.report(Diagnostic::new(span, "an element of a list is assigned by one position or name"));
        };
        let key = self.key(key, span)?;
        let (new, old) = (self.apply("[element]=", &[list, key, value], span)?, self.contents_of(list));
        let contents = match self.program.values[key].constant.clone() {
            Some(key) if let Some(at) = old.position(&key) => {
                old.changed(|held| held[at] = self.held(held[at].name.clone(), value))
            }
            Some(Constant::Text(name)) => old.changed(|held| held.push(self.held(Some(name), value))),
            None if old.0.is_empty() => old.changed(|held| held.push(self.held(None, value))),
            _ => old,
        };
        self.contents.insert(new, contents);
        Some(new)
    }
}
