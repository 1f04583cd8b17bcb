//! Branches and loops.
//!
//! A variable of DML outlives the block that assigns it, so it is declared above that block. One that is only scratch
//! space gets another name inside, where DaphneDSL would refuse to change it: in a `parfor`, or to another kind.

use std::collections::BTreeMap;

use super::ast::{Block, Expr, Statement, StatementKind};
use super::code::{Level, Term, marked};
use super::liveness::{Effects, Names};
use super::types::Type;
use super::writer::{Findings, Variable, Writer};
use crate::Span;

type Variables<'a> = BTreeMap<&'a str, Variable>;

/// What becomes of the variables that one branch or loop assigns.
struct Construct<'a> {
    statement: &'a Statement,
    assigned: Names<'a>,
    /// After a branch; or after a loop and at the start of each of its iterations.
    live: Names<'a>,
    findings: Findings<'a>,
}

impl Construct<'_> {
    fn keyword(&self) -> Span {
        let word = match self.statement.kind {
            StatementKind::If(..) => "if",
            StatementKind::While(..) => "while",
            StatementKind::For { is_parallel: true, .. } => "parfor",
            _ => "for",
        };
        Span::new(self.statement.span.start, self.statement.span.start + word.len() as u32)
    }
}

impl<'a> Writer<'a, '_> {
    pub fn control(&mut self, statement: &'a Statement, after: &Names<'a>) -> String {
        let Effects { read, assigned, .. } = Effects::of(statement);
        let live = if matches!(statement.kind, StatementKind::If(..)) { after.clone() } else { after | &read };
        let is_new = |name: &&&str| self.variables.get(**name).is_none_or(|variable| !variable.is_declared);
        let new = Vec::from_iter(assigned.intersection(&live).filter(is_new).copied());
        new.iter().for_each(|name| self.variables.entry(name).or_default().is_declared = true);
        let findings = self.findings.get(&statement.span.start).cloned().unwrap_or_default();
        let mut construct = Construct { statement, assigned, live, findings };
        let (before, mistakes) = (self.variables.clone(), self.mistakes.len());
        let code = loop {
            let known = construct.findings.clone();
            let code = self.pass(&mut construct);
            if construct.findings == known {
                break code;
            }
            self.mistakes.truncate(mistakes);
            self.variables = before.clone();
        };
        self.findings.insert(statement.span.start, construct.findings);
        let declaration = |name: &&str| {
            let ty = self.variables[name].ty.unwrap_or(Type::Mistaken);
            self.line(&marked(&format!("{} = {};", self.name(name), ty.placeholder()), statement.span))
        };
        new.iter().map(declaration).collect::<String>() + &code
    }

    /// Its code is right if it adds nothing to the findings.
    fn pass(&mut self, construct: &mut Construct<'a>) -> String {
        match &construct.statement.kind {
            StatementKind::If(condition, then, otherwise) => {
                let condition = self.condition(condition);
                let [(first, a), (second, b)] = [then, otherwise].map(|arm| self.block(construct, arm, None));
                self.variables = self.merged(construct, a, &b);
                let is_chain = matches!(otherwise.statements[..], [Statement { kind: StatementKind::If(..), .. }]);
                let rest = match second.trim_start() {
                    "" => self.line("}"),
                    chain if is_chain && chain.starts_with("if (") && otherwise.below.is_empty() => {
                        self.line(&format!("}} else {}", outdented(chain).trim_end()))
                    }
                    _ => self.line("} else {") + &second + &self.line("}"),
                };
                self.line(&format!("if ({condition}) {{")) + &first + &rest
            }
            StatementKind::While(condition, body) => {
                self.enter_loop(construct);
                let header = format!("while ({}) {{", self.condition(condition));
                self.looped(construct, &header, body, None)
            }
            StatementKind::For { counter, bounds, body, is_parallel } => {
                let mut bounds = Vec::from_iter(bounds.iter().map(|bound| self.number(bound)));
                // DML drops the fraction of a step too.
                let step = bounds.split_off(2).into_iter().map(|step| step.cast(Type::Int));
                let bounds = Vec::from_iter(bounds.into_iter().chain(step).map(|bound| bound.at(Level::Or)));
                self.enter_loop(construct);
                let (name, inside) = (counter.text.as_str(), Effects::of_block(body));
                let is_variable = construct.live.contains(name) || inside.assigned.contains(name);
                let own =
                    if is_variable { self.fresh(&format!("{name}_counter{}", self.depth)) } else { self.name(name) };
                let is_shared = |name: &&str| construct.live.contains(name);
                let is_parallel = *is_parallel && !construct.assigned.iter().any(is_shared);
                // DaphneDSL shares out only the parts of matrices.
                let is_matrix = |name: &&str| self.variables.get(name).is_none_or(|it| it.ty == Some(Type::Matrix));
                let is_parallel = is_parallel && inside.changed.iter().filter(|name| is_shared(name)).all(is_matrix);
                if is_parallel {
                    let is_outer = |name: &&str| self.variables.get(name).is_some_and(|variable| variable.is_declared);
                    construct.findings.locals.extend(inside.assigned.iter().copied().filter(is_outer));
                }
                let keyword = if is_parallel { "parfor" } else { "for" };
                let header = format!("{keyword} ({own} in {}) {{", bounds.join(":"));
                self.looped(construct, &header, body, Some((name, is_variable.then_some(own))))
            }
            _ => unreachable!("it has blocks"),
        }
    }

    fn condition(&mut self, condition: &'a Expr) -> String {
        let term = self.term(condition);
        match term.ty {
            Type::Text | Type::Scalar => term.cast(Type::Bool).code,
            Type::Frame | Type::List => self.refuse(condition.span, "a condition must be a scalar").code,
            _ => term.code,
        }
    }

    /// Of a bound of a loop or a subscript.
    pub fn number(&mut self, expression: &'a Expr) -> Term {
        let term = self.term(expression);
        match term.ty {
            Type::Text => term.cast(Type::Double),
            Type::Matrix | Type::Frame | Type::List => term.cast(Type::Scalar),
            _ => term,
        }
    }

    fn enter_loop(&mut self, Construct { assigned, findings, .. }: &Construct<'a>) {
        for name in assigned.difference(&findings.locals) {
            let Some(variable) = self.variables.get_mut(name).filter(|variable| variable.is_declared) else { continue };
            let found = findings.types.get(name).copied();
            variable.ty = variable.ty.zip(found).and_then(|(own, found)| own.or(found)).or(variable.ty).or(found);
            variable.text = None;
        }
    }

    /// `counter` comes with the name that counts, if that is not its own.
    fn looped(
        &mut self,
        construct: &mut Construct<'a>,
        header: &str,
        body: &'a Block,
        counter: Option<(&'a str, Option<String>)>,
    ) -> String {
        let (code, end) = self.block(construct, body, counter);
        self.variables = self.merged(construct, self.variables.clone(), &end);
        let types = construct.assigned.iter().filter_map(|name| Some((*name, self.variables.get(name)?.ty?)));
        for (name, ty) in types.filter(|&(_, ty)| ty != Type::Mistaken) {
            let known = construct.findings.types.entry(name).or_insert(ty);
            *known = known.or(ty).unwrap_or(*known);
        }
        self.line(&marked(header, construct.keyword())) + &code + &self.line("}")
    }

    /// Its lines, and the variables as it leaves them. Those of the writer stay as they were.
    fn block(
        &mut self,
        construct: &Construct<'a>,
        block: &'a Block,
        counter: Option<(&'a str, Option<String>)>,
    ) -> (String, Variables<'a>) {
        let (outer, mut code) = (self.variables.clone(), String::new());
        self.depth += 1;
        let read = if construct.findings.locals.is_empty() { Names::new() } else { Effects::of_block(block).read };
        for &name in &construct.findings.locals {
            let (old, alias) = (self.name(name), self.fresh(&format!("{name}_{}", self.depth)));
            let kept = outer.get(name).filter(|_| read.contains(name)).cloned().unwrap_or_default();
            if kept.is_declared {
                code += &self.line(&format!("{alias} = {old};"));
            }
            self.variables.insert(name, Variable { alias: Some(alias), ..kept });
        }
        let mut hidden = construct.findings.locals.clone();
        if let Some((name, counting)) = counter {
            let own = self.assign(name, Type::Int, None);
            hidden.extend(counting.is_none().then_some(name));
            code.extend(counting.map(|counting| self.line(&format!("{own} = {counting};"))));
        }
        code += self.statements(block, &construct.live).concat().trim_matches('\n');
        self.depth -= 1;
        let mut end = std::mem::replace(&mut self.variables, outer);
        end.retain(|name, _| self.variables.get(name).is_some_and(|variable| variable.is_declared));
        end.extend(
            self.variables
                .iter()
                .filter(|(name, it)| hidden.contains(*name) || !it.is_declared)
                .map(|(name, it)| (*name, it.clone())),
        );
        (if code.is_empty() || code.ends_with('\n') { code } else { code + "\n" }, end)
    }

    /// Where two paths meet.
    fn merged(
        &mut self,
        construct: &mut Construct<'a>,
        mut first: Variables<'a>,
        second: &Variables<'a>,
    ) -> Variables<'a> {
        for name in &construct.assigned {
            let (Some(own), Some(other)) = (first.get_mut(name), second.get(name)) else { continue };
            own.text = own.text.take().filter(|text| Some(text) == other.text.as_ref());
            let (Some(a), Some(b)) = (own.ty, other.ty) else {
                own.ty = own.ty.or(other.ty);
                continue;
            };
            own.ty = a.or(b).or(Some(Type::Mistaken));
            if a.or(b).is_none() && construct.live.contains(name) {
                let message =
                    format!("`{name}` is a {} on one path through this, and a {} on another", a.kind(), b.kind());
                self.refuse(construct.keyword(), message);
            } else if a.or(b).is_none() {
                construct.findings.locals.insert(name);
            }
        }
        first
    }
}

/// A comment that spans lines moves along.
fn outdented(code: &str) -> String {
    code.replace(&format!("\n{}", super::code::INDENT), "\n")
}
