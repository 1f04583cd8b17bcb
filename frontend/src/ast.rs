//! Expressions, as scripts and the `fn`s of kernel files write them.

use ir::Kind;
use mdh::{BinaryOp, Comparison, Scalar};

use crate::Span;

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// Never higher than [`crate::MAX_NESTING`], so it can be walked by recursion.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    pub(crate) height: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Literal),
    Variable(String),
    /// `$name`
    ScriptArgument(String),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    /// `condition ? then : otherwise`
    Conditional(Box<Expr>, Box<Expr>, Box<Expr>),
    Call(Name, Vec<Argument>),
    /// `as.matrix<f64>(x)`, `as.matrix(x)` or `as.f64(x)`. The value type's name is not checked here.
    Cast {
        data_type: Option<Kind>,
        value_type: Option<Name>,
        operand: Box<Expr>,
    },
    /// `[a, b, c](rows, columns)`
    Matrix {
        elements: Vec<Expr>,
        rows: Option<Box<Expr>>,
        columns: Option<Box<Expr>>,
    },
    /// `{"a": x, "b": y}`. One that is written by rows has a matrix literal for each column.
    Frame {
        labels: Vec<Expr>,
        columns: Vec<Expr>,
    },
    /// `X[rows, columns]`, or a selection for each axis of another kind of value.
    Index(Box<Expr>, Vec<Selection>),
    /// A call or an operator, with the name that follows its `::`.
    Hinted(Name, Box<Expr>),
    /// `x -> value` or `(x, y) -> value`
    Lambda(Vec<Name>, Box<Expr>),
}

/// Of rows, or of columns.
#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    All,
    /// A position, a matrix of them, or a label.
    At(Expr),
    /// `from:to`, with at least one of them.
    Range(Option<Expr>, Option<Expr>),
    /// Between `[[` and `]]`.
    Bits(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    /// `si64` or `f64`, unless a suffix says otherwise. A minus sign directly before it is part of it.
    Number(Scalar),
    Bool(bool),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `+ - * / % ^ && ||`
    Arithmetic(BinaryOp),
    Compare(Comparison),
    /// `@`
    MatMul,
}

/// `value`, or `name=value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
}

impl Operator {
    /// It is also its name in the table of built-ins.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Arithmetic(op) => op.definition().name,
            Self::Compare(op) => op.symbol(),
            Self::MatMul => "@",
        }
    }
}

impl Selection {
    fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::All => Vec::new(),
            Self::At(expression) | Self::Bits(expression) => vec![expression],
            Self::Range(from, to) => from.iter().chain(to).collect(),
        }
    }
}

impl ExprKind {
    pub fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Literal(_) | Self::Variable(_) | Self::ScriptArgument(_) => Vec::new(),
            Self::Negate(operand) | Self::Not(operand) | Self::Hinted(_, operand) | Self::Cast { operand, .. } => {
                vec![operand]
            }
            Self::Lambda(_, value) => vec![value],
            Self::Frame { labels, columns } => labels.iter().chain(columns).collect(),
            Self::Index(operand, selections) => {
                [&**operand].into_iter().chain(selections.iter().flat_map(Selection::expressions)).collect()
            }
            Self::Binary(_, left, right) => vec![left, right],
            Self::Conditional(condition, then, otherwise) => vec![condition, then, otherwise],
            Self::Call(_, arguments) => arguments.iter().map(|argument| &argument.value).collect(),
            Self::Matrix { elements, rows, columns } => {
                elements.iter().chain(rows.as_deref()).chain(columns.as_deref()).collect()
            }
        }
    }
}
