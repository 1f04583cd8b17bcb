//! DML's syntax trees, with their comments.

use super::types::Type;
use crate::Span;
use crate::ast::Name;

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    pub height: usize,
}

pub enum ExprKind {
    Int(i64),
    /// As DaphneDSL spells it.
    Double(String),
    Bool(bool),
    Text(String),
    Variable(String),
    /// `$name` or `$1`
    Argument(String),
    Parenthesized(Box<Expr>),
    Unary(&'static str, Box<Expr>),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    Call(Name, Vec<Argument>),
    Index(Name, Vec<Selection>),
    /// `[a, b]`, which only some built-ins take.
    Tuple(Vec<Expr>),
}

pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

/// `from:to`, `from` alone, or nothing for all.
#[derive(Default)]
pub struct Selection {
    pub from: Option<Expr>,
    pub to: Option<Expr>,
}

pub struct Target {
    pub name: Name,
    pub part: Option<Vec<Selection>>,
    pub span: Span,
}

#[derive(Default)]
pub struct Block {
    pub statements: Vec<Statement>,
    /// What follows the last statement, as in [`Statement::above`].
    pub below: Vec<String>,
}

pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
    /// Comments, and an empty string for each gap.
    pub above: Vec<String>,
    /// The comment that ends its line.
    pub beside: Option<String>,
}

pub enum StatementKind {
    Call(Expr),
    Assign(Vec<Target>, Expr),
    /// `x += y`
    Accumulate(Target, Expr),
    If(Expr, Block, Block),
    While(Expr, Block),
    /// With the first value, the last and perhaps the step.
    For {
        counter: Name,
        bounds: Vec<Expr>,
        body: Block,
        is_parallel: bool,
    },
    Define(Function),
    Source {
        path: String,
        namespace: String,
    },
    SetFolder(String),
}

pub struct Function {
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub results: Vec<Parameter>,
    pub body: Block,
}

pub struct Parameter {
    pub name: Name,
    pub ty: Type,
    pub default: Option<Expr>,
}

impl ExprKind {
    pub fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Parenthesized(operand) | Self::Unary(_, operand) => vec![operand],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Call(_, arguments) => arguments.iter().map(|argument| &argument.value).collect(),
            Self::Index(_, selections) => selections.iter().flat_map(Selection::bounds).collect(),
            Self::Tuple(elements) => elements.iter().collect(),
            _ => Vec::new(),
        }
    }
}

impl Selection {
    pub fn bounds(&self) -> impl Iterator<Item = &Expr> {
        self.from.iter().chain(&self.to)
    }
}

impl Statement {
    /// Those of a branch or a loop.
    pub fn blocks(&self) -> Vec<&Block> {
        match &self.kind {
            StatementKind::If(_, then, otherwise) => vec![then, otherwise],
            StatementKind::While(_, body) | StatementKind::For { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }
}

impl Function {
    /// SystemDS casts the results of the functions that it inlines, so one with branches or loops may give a fraction for an integer.
    pub fn result_types(&self) -> Vec<Type> {
        let is_straight = self.body.statements.iter().all(|statement| statement.blocks().is_empty());
        self.results.iter().map(|it| if it.ty == Type::Int && !is_straight { Type::Number } else { it.ty }).collect()
    }
}
