//! What the text of a DML script shows of a value. DaphneDSL must be told wherever the two languages compute differently.

use ir::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Double,
    Bool,
    Text,
    /// An `Int`, a `Double` or a `Bool`.
    Number,
    /// A number or a string.
    Scalar,
    /// Always of `f64`.
    Matrix,
    Frame,
    List,
    /// Of what has a mistake that is already reported.
    Mistaken,
}

impl Type {
    /// Such as `Integer` or `Matrix[Double]`.
    pub fn declared(name: &str, element: Option<&str>) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "int" | "integer" => Self::Int,
            "double" => Self::Double,
            "boolean" => Self::Bool,
            "string" => Self::Text,
            "unknown" => Self::Scalar,
            "matrix" => Self::Matrix,
            "frame" => Self::Frame,
            "list" => Self::List,
            "scalar" => return Self::declared(element?, None),
            _ => return None,
        })
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Matrix => Kind::Matrix,
            Self::Frame => Kind::Frame,
            Self::List => Kind::List,
            _ => Kind::Scalar,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int | Self::Double | Self::Bool | Self::Number)
    }

    /// Of a value that is either, unless their kinds differ.
    pub fn or(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Mistaken, one) | (one, Self::Mistaken) => Some(one),
            _ if self == other => Some(self),
            _ if self.is_number() && other.is_number() => Some(Self::Number),
            _ => (self.kind() == other.kind()).then_some(Self::Scalar),
        }
    }

    /// As a function of DaphneDSL declares it.
    pub fn declaration(self) -> &'static str {
        match self {
            Self::Int => "si64",
            Self::Double => "f64",
            Self::Bool => "bool",
            Self::Text => "str",
            Self::Number | Self::Scalar | Self::Mistaken => "scalar",
            Self::Matrix => "matrix",
            Self::Frame => "frame",
            Self::List => "list",
        }
    }

    /// What a variable holds before a branch or a loop assigns it for the first time.
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::Int => "0",
            Self::Bool => "false",
            Self::Text => "\"\"",
            Self::Double | Self::Number | Self::Scalar | Self::Mistaken => "nan",
            Self::Matrix => "fill(0.0, 0, 0)",
            Self::Frame => "as.frame(fill(0.0, 0, 0))",
            Self::List => "createList()",
        }
    }
}
