//! Strategies as data.

use std::borrow::Cow;
use std::ops::RangeInclusive;

/// A place in [`Program::expressions`].
pub type ExpressionId = usize;

/// A primitive's name, and how many arguments it takes.
pub type Signature = (Cow<'static, str>, RangeInclusive<usize>);

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub expressions: Vec<Expression>,
    /// The body of each.
    pub definitions: Vec<ExpressionId>,
}

/// Whether it is a strategy, a number or a word shows only where it is used. Arguments are passed by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression {
    Number(i64),
    Text(String),
    /// Of the definition that it is in.
    Parameter(usize),
    /// A call of one of [`Program::definitions`], with as many arguments as that has parameters.
    Defined(usize, Vec<ExpressionId>),
    /// One of [`crate::GENERIC`], or a domain's rule or constant. Without arguments, it may also be a word.
    Primitive(String, Vec<ExpressionId>),
    Sequence(Vec<ExpressionId>),
    LeftChoice(Vec<ExpressionId>),
    Arithmetic(Operator, [ExpressionId; 2]),
    /// A number that is left to a search, among those that suit the rule which it is given to.
    Hole,
    /// The same from the first to the second, in steps of the third.
    Range([ExpressionId; 3]),
    /// The same for any expressions.
    Alternatives(Vec<ExpressionId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Operator {
    pub(crate) fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
        }
    }
}
