//! Blocks and assignments.

use super::ast::{Block, Expr, ExprKind, Statement, StatementKind, Target};
use super::code::{Term, commas, marked};
use super::liveness::{Effects, Names};
use super::types::Type;
use super::writer::Writer;

impl<'a> Writer<'a, '_> {
    /// The code of each statement with its comments, and then that of the comments below. `live` are read later.
    pub fn statements(&mut self, block: &'a Block, live: &Names<'a>) -> Vec<String> {
        let mut live = live.clone();
        let after = |statement: &'a Statement| {
            let own = if statement.blocks().is_empty() { Names::new() } else { live.clone() };
            Effects::of(statement).step_back(&mut live);
            own
        };
        let mut afters = Vec::from_iter(block.statements.iter().rev().map(after));
        let code = |statement: &'a Statement| {
            let mut code = self.statement(statement, &afters.pop().unwrap_or_default());
            if let Some(comment) = &statement.beside {
                code = if code.is_empty() { self.line(comment) } else { format!("{}  {comment}\n", code.trim_end()) };
            }
            self.comments(&statement.above) + &code
        };
        let mut all = Vec::from_iter(block.statements.iter().map(code));
        all.push(self.comments(&block.below));
        all
    }

    pub fn comments(&self, comments: &[String]) -> String {
        comments.iter().map(|comment| if comment.is_empty() { "\n".into() } else { self.line(comment) }).collect()
    }

    fn statement(&mut self, statement: &'a Statement, live: &Names<'a>) -> String {
        let code = match &statement.kind {
            StatementKind::Call(call) => self.results(call).0.code,
            StatementKind::Assign(targets, value) => self.assignment(targets, value),
            StatementKind::Accumulate(target, value) => {
                let mut old = self.read(&target.name.text, target.name.span);
                if let Some(part) = &target.part {
                    old = self.part(old, part, target.span);
                }
                let value = self.term(value);
                match (&target.part, old.ty) {
                    (None, Type::Int | Type::Double | Type::Matrix) if value.ty.is_number() || value.ty == old.ty => {
                        let (ty, value) = (self.binary("+", old, value.clone(), statement.span).ty, value.settled());
                        format!("{} += {}", self.assign(&target.name.text, ty, None), value.code)
                    }
                    _ => {
                        let sum = self.binary("+", old, value, statement.span);
                        self.store(target, sum)
                    }
                }
            }
            // It only cuts SystemDS's blocks apart.
            StatementKind::While(Expr { kind: ExprKind::Bool(false), .. }, body) if body.statements.is_empty() => {
                return String::new();
            }
            StatementKind::If(..) | StatementKind::While(..) | StatementKind::For { .. } => {
                return self.control(statement, live);
            }
            _ if self.depth > 0 => self.refuse(statement.span, "this can stand only at the top level of a file").code,
            StatementKind::Source { namespace, .. } => {
                self.mistakes.extend(self.shared.files.sourced(self.file, namespace, statement.span).err());
                return String::new();
            }
            StatementKind::Define(_) | StatementKind::SetFolder(_) => return String::new(),
        };
        self.line(&format!("{};", marked(&code, statement.span)))
    }

    fn assignment(&mut self, targets: &'a [Target], value: &'a Expr) -> String {
        let (term, mut types) = self.results(value);
        if term.ty == Type::Mistaken {
            types = vec![Type::Mistaken; targets.len()];
        } else if types.len() < targets.len() {
            self.refuse(
                value.span,
                format!("this gives {} of the {} values that are assigned", types.len(), targets.len()),
            );
            types = vec![Type::Mistaken; targets.len()];
        }
        if let ([target], [ty]) = (targets, &types[..]) {
            return self.store(target, Term { ty: *ty, ..term });
        }
        let name = |(position, ty): (usize, Type)| match targets.get(position) {
            Some(Target { part: Some(_), span, .. }) => {
                self.refuse(*span, "only whole variables take several results").code
            }
            Some(target) => self.assign(&target.name.text, ty, None),
            // A name of its own for each depth keeps it out of the state of loops.
            None => self.fresh(&format!("unused{}", self.depth)),
        };
        format!("{} = {}", commas(types.into_iter().enumerate().map(name)), term.code)
    }

    fn store(&mut self, Target { name, part, span }: &'a Target, value: Term) -> String {
        let value = value.settled();
        let Some(part) = part else {
            return format!("{} = {}", self.assign(&name.text, value.ty, value.text), value.code);
        };
        let whole = self.read(&name.text, name.span);
        self.with_part(whole, part, value, *span)
    }
}
