//! What the table says of a scalar operation, beside its value.

use super::Expand;
use crate::ScalarType;

#[derive(Clone, Copy)]
pub struct Definition {
    /// A function has this name in scripts and in kernel files. For an operator it is the symbol.
    pub name: &'static str,
    /// What a function gives, for the manual. `None` for an operator, which each language spells in its own way.
    pub summary: Option<&'static str>,
    pub operands: Operands,
    /// Whether the second operand counts bits, and so has no say in the type.
    pub takes_count: bool,
    /// Outside it a script fails with this message.
    pub domain: Option<(Domain, &'static str)>,
    /// Whether implementations may differ, by up to 4 units in the last place.
    pub is_approximate: bool,
    /// Whether it commutes. Such an operation must also be associative.
    pub is_commutative: bool,
    /// Whether an approximate operation on two finite ranges has its least and greatest values at their ends.
    pub is_monotone: fn([f64; 2], [f64; 2]) -> bool,
    pub code: Code,
}

/// The types that an operation takes. All operands and the result have one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    Any,
    /// The languages convert an integer to a float.
    Floats,
    /// Floats. The languages return an integer as it is.
    Fractions,
    /// The languages refuse a float.
    Integers,
}

#[derive(Clone, Copy)]
pub enum Domain {
    From(i64),
    WithinOne,
}

/// How compiled code computes an operation.
#[derive(Clone, Copy)]
pub enum Code {
    /// The lowering has instructions for it.
    Primitive,
    /// By these functions of C and of MLIR, where the lowering has no faster way.
    Library { c: &'static str, mlir: &'static str },
    /// By other operations, so that no target needs to know it.
    Expansion(Expand),
}

impl Definition {
    /// For a type that [`Operands::Integers`] does not admit.
    pub fn refusal_of(&self, ty: ScalarType) -> String {
        format!("`{}` needs integers, but was given {ty}: cast it, as with `as.si64`", self.name)
    }

    pub(super) const fn operator(name: &'static str) -> Self {
        Self {
            name,
            summary: None,
            operands: Operands::Any,
            takes_count: false,
            domain: None,
            is_approximate: false,
            is_commutative: false,
            is_monotone: |_, _| false,
            code: Code::Primitive,
        }
    }

    pub(super) const fn function(name: &'static str, summary: &'static str) -> Self {
        Self { summary: Some(summary), ..Self::operator(name) }
    }

    pub(super) const fn elementary(name: &'static str, summary: &'static str) -> Self {
        Self::function(name, summary).of(Operands::Floats).approximate()
    }

    pub(super) const fn of(self, operands: Operands) -> Self {
        Self { operands, ..self }
    }

    pub(super) const fn shifting(self) -> Self {
        Self { takes_count: true, ..self.of(Operands::Integers) }
    }

    pub(super) const fn within(self, domain: Domain, message: &'static str) -> Self {
        Self { domain: Some((domain, message)), ..self }
    }

    pub(super) const fn approximate(self) -> Self {
        Self { is_approximate: true, ..self }
    }

    pub(super) const fn commutative(self) -> Self {
        Self { is_commutative: true, ..self }
    }

    pub(super) const fn monotone(self, is_monotone: fn([f64; 2], [f64; 2]) -> bool) -> Self {
        Self { is_monotone, ..self }
    }

    pub(super) const fn library(self, c: &'static str, mlir: &'static str) -> Self {
        Self { code: Code::Library { c, mlir }, ..self }
    }

    pub(super) const fn expansion(self, expand: Expand) -> Self {
        Self { code: Code::Expansion(expand), ..self }
    }
}

impl Operands {
    pub fn admit(self, ty: ScalarType) -> bool {
        self == Self::Any || ty.is_float() != (self == Self::Integers)
    }
}
