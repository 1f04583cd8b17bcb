//! Which variables a statement reads and assigns. DML has no scopes, so only this tells which outlive a block.

use std::collections::BTreeSet;

use super::ast::{Block, Expr, ExprKind, Function, Selection, Statement, StatementKind, Target};

pub type Names<'a> = BTreeSet<&'a str>;

#[derive(Default)]
pub struct Effects<'a> {
    /// Those whose earlier values it may read.
    pub read: Names<'a>,
    /// Those that it replaces on every path.
    pub killed: Names<'a>,
    /// Those that it may replace.
    pub assigned: Names<'a>,
    /// Those of which it may replace a part.
    pub changed: Names<'a>,
}

pub fn variables_of(function: &Function) -> Names<'_> {
    let declared = function.parameters.iter().chain(&function.results).map(|it| it.name.text.as_str());
    Effects::of_block(&function.body).assigned.into_iter().chain(declared).collect()
}

impl<'a> Effects<'a> {
    pub fn of_block(block: &'a Block) -> Self {
        let mut all = Self::default();
        for own in block.statements.iter().map(Self::of) {
            all.read.extend(own.read.difference(&all.killed));
            all.killed.extend(own.killed);
            all.assigned.extend(own.assigned);
            all.changed.extend(own.changed);
        }
        all
    }

    pub fn of(statement: &'a Statement) -> Self {
        let mut own = Self::default();
        match &statement.kind {
            StatementKind::Call(value) => own.reads(value),
            StatementKind::Assign(targets, value) => {
                own.reads(value);
                targets.iter().for_each(|target| own.writes(target));
            }
            StatementKind::Accumulate(target, value) => {
                own.reads(value);
                own.read.insert(&target.name.text);
                own.writes(target);
            }
            StatementKind::If(condition, then, otherwise) => {
                let [then, otherwise] = [then, otherwise].map(Self::of_block);
                (own.killed, own.changed) = (&then.killed & &otherwise.killed, &then.changed | &otherwise.changed);
                (own.read, own.assigned) = (&then.read | &otherwise.read, &then.assigned | &otherwise.assigned);
                own.reads(condition);
            }
            StatementKind::While(condition, body) => {
                own = Self { killed: Names::new(), ..Self::of_block(body) };
                own.reads(condition);
            }
            StatementKind::For { counter, bounds, body, .. } => {
                own = Self { killed: Names::new(), ..Self::of_block(body) };
                own.read.remove(counter.text.as_str());
                own.assigned.insert(&counter.text);
                bounds.iter().for_each(|bound| own.reads(bound));
            }
            StatementKind::Define(_) | StatementKind::Source { .. } | StatementKind::SetFolder(_) => {}
        }
        own
    }

    /// Turns those that are live after it into those that are live before it.
    pub fn step_back(&self, live: &mut Names<'a>) {
        self.killed.iter().for_each(|name| _ = live.remove(name));
        live.extend(&self.read);
    }

    fn reads(&mut self, expression: &'a Expr) {
        match &expression.kind {
            ExprKind::Variable(name) => _ = self.read.insert(name),
            ExprKind::Index(name, _) => _ = self.read.insert(&name.text),
            _ => {}
        }
        expression.kind.children().into_iter().for_each(|child| self.reads(child));
    }

    fn writes(&mut self, Target { name, part, .. }: &'a Target) {
        let Some(part) = part else {
            self.killed.insert(&name.text);
            self.assigned.insert(&name.text);
            return;
        };
        self.read.insert(&name.text);
        self.changed.insert(&name.text);
        part.iter().flat_map(Selection::bounds).for_each(|bound| self.reads(bound));
    }
}
