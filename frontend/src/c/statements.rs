//! C's declarations, assignments, branches and counting loops.

use mdh::Scalar;
use tree_sitter::Node;

use super::expressions::{binary, number};
use super::file::{Reader, parts};
use super::syntax::{Expr, Kind, Loop, Operation, Pragma, Statement, VariableId};
use crate::{Diagnostic, Parsed, Span};

impl Reader<'_> {
    /// What they declare stays in scope.
    pub fn sequence(&mut self, nodes: Vec<Node>) -> Parsed<Vec<Statement>> {
        let mut statements = Vec::new();
        for node in nodes {
            if node.kind() == "for_statement" {
                let pragma = self.pragma_before(node.start_byte())?;
                statements.push(self.nested(node, |reader| reader.counting(node, pragma))?);
            } else {
                self.check_no_pragma_before(node.start_byte())?;
                statements.extend(self.nested(node, |reader| reader.statement(node))?);
            }
        }
        Ok(statements)
    }

    fn block(&mut self, node: Node) -> Parsed<Vec<Statement>> {
        let outer = self.visible.len();
        let statements = self.sequence(if node.kind() == "compound_statement" { parts(node) } else { vec![node] });
        self.visible.truncate(outer);
        statements
    }

    fn statement(&mut self, node: Node) -> Parsed<Vec<Statement>> {
        match node.kind() {
            "compound_statement" => self.block(node),
            "declaration" if parts(node).iter().all(|part| self.text(*part) != "static") => {
                let declarators = Vec::from_iter(node.children_by_field_name("declarator", &mut node.walk()));
                declarators.into_iter().map(|declarator| self.local(node, declarator)).collect()
            }
            "expression_statement" => parts(node).into_iter().map(|inner| self.assignment(inner)).collect(),
            "if_statement" => {
                let condition = self.expression(self.field(node, "condition")?)?;
                let then = self.block(self.field(node, "consequence")?)?;
                let otherwise = node.child_by_field_name("alternative").and_then(|clause| parts(clause).pop());
                Ok(vec![branch(condition, then, otherwise.map_or(Ok(Vec::new()), |inner| self.block(inner))?)])
            }
            _ => self.refuse(
                node,
                "a kernel has only local variables, assignments, `if`, and `for` loops that run to their end",
            ),
        }
    }

    fn local(&mut self, declaration: Node, declarator: Node) -> Parsed<Statement> {
        let given = declarator.child_by_field_name("value");
        let id = self
            .declare(declaration, if given.is_some() { self.field(declarator, "declarator")? } else { declarator })?;
        let axes = &self.variables[id].axes;
        if axes.iter().any(Option::is_none) || !axes.is_empty() && given.is_some() {
            return self
                .refuse(declarator, "a local array needs its extents, and cannot be a pointer or have an initialiser");
        }
        let value = given.map(|value| self.expression(value)).transpose()?;
        Ok(Statement::Declare(id, value.map(|value| value.cast(self.variables[id].ty.scalar))))
    }

    fn assignment(&mut self, node: Node) -> Parsed<Statement> {
        let (span, symbol) = (self.span(node), node.child_by_field_name("operator").map_or("", |it| it.kind()));
        let (target, symbol, operand) = match node.kind() {
            "assignment_expression" => {
                ("left", &symbol[..symbol.len() - 1], self.expression(self.field(node, "right")?)?)
            }
            "update_expression" => ("argument", &symbol[1..], number(Scalar::Si32(1), span)),
            _ => return self.refuse(node, "this is no assignment"),
        };
        let target = self.expression(self.field(node, target)?)?;
        if !matches!(target.kind, Kind::Read(..)) {
            return self.refuse(node, "only a variable or a cell of an array can be assigned to");
        }
        let value = if symbol.is_empty() { operand } else { binary(symbol, target.clone(), operand, span)? };
        Ok(Statement::Assign { value: value.cast(target.ty), target, span })
    }

    fn counting(&mut self, node: Node, pragma: Option<Pragma>) -> Parsed<Statement> {
        let (outer, body) = (self.visible.len(), self.field(node, "body")?);
        let head = self.text(node)[..body.start_byte() - node.start_byte()].trim_end().len() as u32;
        let span = Span { end: self.span(node).start + head, ..self.span(node) };
        let start = self.field(node, "initializer")?;
        let start = if start.kind() == "declaration" { self.statement(start)? } else { vec![self.assignment(start)?] };
        let (test, step) =
            (self.expression(self.field(node, "condition")?)?, self.assignment(self.field(node, "update")?)?);
        let (counter, [from, to]) = range(&start, &test, &step, span).ok_or_else(|| {
            Diagnostic::new(span, "this loop is not affine: an integer must count up or down by 1, to a bound")
                .with_help("write it as in `for (int i = 0; i < n; i++)`")
        })?;
        let counting = Loop { counter, from, to, body: self.block(body)?, pragma, span };
        self.visible.truncate(outer);
        match counting.assigns(counter) {
            true => Err(Diagnostic::new(span, "this loop is not affine: its body changes its counter")),
            false => Ok(Statement::Loop(counting)),
        }
    }
}

pub fn without_cast(expression: &Expr) -> &Expr {
    if let Kind::Apply(Operation::Cast, inner) = &expression.kind { &inner[0] } else { expression }
}

fn range(start: &[Statement], test: &Expr, step: &Statement, span: Span) -> Option<(VariableId, [Expr; 2])> {
    let (Statement::Assign { target, value, .. }, Kind::Apply(Operation::Infix(comparison), sides)) =
        (step, &test.kind)
    else {
        return None;
    };
    let (&Kind::Read(counter, ref subscripts), Kind::Apply(Operation::Infix(direction), terms)) =
        (&target.kind, &without_cast(value).kind)
    else {
        return None;
    };
    let first = match start {
        [Statement::Declare(own, Some(first))] if *own == counter => first.clone(),
        [Statement::Assign { target: own, value, .. }] if own == target => value.clone(),
        _ => return None,
    };
    let counts = subscripts.is_empty()
        && !target.ty.is_float()
        && [&terms[0], &sides[0]].into_iter().all(|it| without_cast(it) == target)
        && terms[1].kind == Kind::Number(terms[1].ty.of(1))
        && !sides[1].reads(counter);
    let (bound, after) =
        (counts.then(|| sides[1].clone())?, |it| binary("+", it, number(Scalar::Si32(1), span), span).ok());
    Some(match (*direction, *comparison) {
        ("+", "<" | "!=") => (counter, [first, bound]),
        ("+", "<=") => (counter, [first, after(bound)?]),
        ("-", ">" | "!=") => (counter, [after(bound)?, after(first)?]),
        ("-", ">=") => (counter, [bound, after(first)?]),
        _ => return None,
    })
}

/// `if (x > m) m = x;` becomes the one assignment that it stands for, so that it is seen to be a reduction.
fn branch(condition: Expr, mut then: Vec<Statement>, otherwise: Vec<Statement>) -> Statement {
    match (&mut then[..], &otherwise[..]) {
        ([Statement::Assign { target, value, span }], []) if matches!(target.kind, Kind::Read(own, _) if condition.reads(own)) =>
        {
            *value = Expr::apply(Operation::Select, vec![condition, value.clone(), target.clone()], target.ty, *span);
            then.remove(0)
        }
        _ => Statement::If(condition, then, otherwise),
    }
}
