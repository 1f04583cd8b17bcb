//! What generic MLIR says, before any operation has a meaning.

use ir::{Constant, Kind, Span};

use crate::ast::Name;

pub struct Operation {
    /// Each name with the number of results that it stands for.
    pub results: Vec<(Name, usize)>,
    pub name: Name,
    pub operands: Vec<Use>,
    pub regions: Vec<Body>,
    /// Its properties too.
    pub attributes: Vec<(Name, Attribute)>,
    pub operand_kinds: Vec<Kind>,
    pub result_kinds: Vec<Kind>,
    /// Its name and its operands.
    pub span: Span,
}

/// `%name`, or `%name#index`.
pub struct Use {
    pub name: Name,
    pub index: usize,
}

/// A region of one block.
#[derive(Default)]
pub struct Body {
    pub parameters: Vec<(Name, Kind)>,
    pub operations: Vec<Operation>,
    /// The label of its block, or else its opening brace.
    pub start: Span,
    pub end: Span,
}

#[derive(Clone)]
pub struct Attribute {
    pub value: Value,
    pub span: Span,
}

#[derive(Clone)]
pub enum Value {
    Unit,
    Constant(Constant),
    Kind(Kind),
    Symbol(std::sync::Arc<str>),
    /// Of no lists.
    List(std::sync::Arc<[Attribute]>),
    Location,
}
