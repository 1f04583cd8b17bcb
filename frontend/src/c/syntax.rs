//! The part of C that a kernel can stand for, with its names resolved and its conversions written out.

use mdh::{Scalar, ScalarType};

use crate::Span;
use crate::ast::Name;

/// A place in [`Function::variables`]. It is also the number of an integer in a [`mdh::Size`].
pub type VariableId = usize;

pub struct Function {
    pub name: Name,
    /// How many of the first `variables` are.
    pub parameters: usize,
    pub variables: Vec<Variable>,
    pub body: Vec<Statement>,
    pub result: Option<Expr>,
}

pub struct Variable {
    pub name: Name,
    pub ty: Type,
    pub is_constant: bool,
    /// The extent of each, unless it is not stated.
    pub axes: Vec<Option<Expr>>,
}

#[derive(Clone)]
pub struct Type {
    pub scalar: ScalarType,
    pub spelling: String,
}

pub enum Statement {
    Declare(VariableId, Option<Expr>),
    /// The target is a [`Kind::Read`].
    Assign {
        target: Expr,
        value: Expr,
        span: Span,
    },
    Loop(Loop),
    If(Expr, Vec<Statement>, Vec<Statement>),
}

/// It counts by 1, from `from` to below `to`, in either direction.
pub struct Loop {
    pub counter: VariableId,
    pub from: Expr,
    pub to: Expr,
    pub body: Vec<Statement>,
    pub pragma: Option<Pragma>,
    /// Of its head.
    pub span: Span,
}

pub struct Pragma {
    pub operators: Vec<String>,
    pub span: Span,
}

#[derive(Clone)]
pub struct Expr {
    pub kind: Kind,
    pub ty: ScalarType,
    pub span: Span,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Number(Scalar),
    /// With a subscript for each axis.
    Read(VariableId, Vec<Expr>),
    Apply(Operation, Vec<Expr>),
}

/// Each is spelt as in a kernel file.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Cast,
    Select,
    Prefix(&'static str),
    Infix(&'static str),
    Call(&'static str),
    /// C's `fmin` or `fmax`, which pass over NaN.
    Extremum(&'static str),
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.kind == other.kind
    }
}

impl Expr {
    pub fn apply(operation: Operation, operands: Vec<Self>, ty: ScalarType, span: Span) -> Self {
        Self { kind: Kind::Apply(operation, operands), ty, span }
    }

    pub fn cast(self, ty: ScalarType) -> Self {
        match self.kind {
            _ if self.ty == ty => self,
            Kind::Number(value) => Self { kind: Kind::Number(value.cast(ty)), ty, ..self },
            _ => Self { span: self.span, kind: Kind::Apply(Operation::Cast, vec![self]), ty },
        }
    }

    pub fn reads(&self, variable: VariableId) -> bool {
        match &self.kind {
            Kind::Number(_) => false,
            Kind::Read(own, _) if *own == variable => true,
            Kind::Read(_, parts) | Kind::Apply(_, parts) => parts.iter().any(|part| part.reads(variable)),
        }
    }
}

impl Statement {
    /// Whether `holds` for one of `statements`, or for one within them.
    pub fn any(statements: &[Self], holds: &dyn Fn(&Self) -> bool) -> bool {
        statements.iter().any(|statement| {
            holds(statement)
                || match statement {
                    Self::Loop(inner) => Self::any(&inner.body, holds),
                    Self::If(_, then, otherwise) => Self::any(then, holds) || Self::any(otherwise, holds),
                    Self::Declare(..) | Self::Assign { .. } => false,
                }
        })
    }
}

impl Loop {
    pub fn assigns(&self, variable: VariableId) -> bool {
        Statement::any(&self.body, &|statement| match statement {
            Statement::Assign { target, .. } => matches!(target.kind, Kind::Read(own, _) if own == variable),
            Statement::Loop(inner) => inner.counter == variable,
            _ => false,
        })
    }

    /// Whether it only runs whole annotated nests again and again, as a loop over time steps does.
    pub fn is_repetition(&self) -> bool {
        let uses_counter = |statement: &Statement| match statement {
            Statement::Declare(_, value) => value.iter().any(|value| value.reads(self.counter)),
            Statement::Assign { target, value, .. } => target.reads(self.counter) || value.reads(self.counter),
            Statement::Loop(inner) => inner.from.reads(self.counter) || inner.to.reads(self.counter),
            Statement::If(condition, ..) => condition.reads(self.counter),
        };
        self.pragma.is_none()
            && Statement::any(&self.body, &|it| matches!(it, Statement::Loop(inner) if inner.pragma.is_some()))
            && !Statement::any(&self.body, &uses_counter)
    }
}
