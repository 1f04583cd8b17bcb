//! An algebraic rule of the user's own.

use mdh::Scalar;

use crate::ValueType;

#[derive(Clone, Debug)]
pub struct Equation {
    pub name: &'static str,
    /// Those that `from` binds, in the order of their numbers.
    pub variables: Vec<String>,
    pub from: Template,
    pub to: Template,
}

#[derive(Clone, Debug)]
pub enum Template {
    Variable(usize),
    Number(ValueType, Scalar),
    /// Of a built-in that md_homs define.
    Call(String, Vec<Template>),
}
