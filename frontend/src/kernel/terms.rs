//! The values of expressions in a `fn`, some of which have no type until they are used.

use mdh::{BinaryOp, Comparison, FunctionBuilder, NodeId, Scalar, ScalarType};

use crate::{Diagnostic, Parsed, Span};

#[derive(Clone, Copy)]
pub enum Term {
    Typed(NodeId),
    /// 0 or 1, in whatever type is needed.
    Truth(NodeId),
    /// An `si64` that is given at run time. Like any parameter, it takes the type of what it meets.
    Open(NodeId),
    /// A literal or a parameter: an `si64`, `ui64` or `f64` that takes the type of what it meets.
    Number(Scalar, Span),
}

impl Term {
    /// The type in which `terms` meet, if any of them has one.
    pub fn common_type(builder: &FunctionBuilder, terms: &[Self]) -> Option<ScalarType> {
        terms
            .iter()
            .filter_map(|term| if let Self::Typed(node) = term { Some(builder.ty(*node).computed()) } else { None })
            .max()
    }

    /// The type that holds all `terms` as they were written.
    pub fn natural_type(terms: &[Self]) -> ScalarType {
        let written =
            terms.iter().filter_map(|term| if let Self::Number(value, _) = term { Some(value.ty()) } else { None });
        written.fold(ScalarType::Si64, Ord::max)
    }

    /// Refuses a number that `ty` cannot hold.
    pub fn convert(self, builder: &mut FunctionBuilder, ty: ScalarType) -> Parsed<NodeId> {
        if let Self::Number(value, span) = self {
            check_fit(value, ty, span)?;
        }
        Ok(self.cast(builder, ty))
    }

    pub fn cast(self, builder: &mut FunctionBuilder, ty: ScalarType) -> NodeId {
        match self {
            Self::Typed(node) | Self::Truth(node) | Self::Open(node) => builder.cast(node, ty),
            Self::Number(value, _) => builder.constant(value.cast(ty)),
        }
    }

    /// An `si32` that is 1 where this is not zero.
    pub fn condition(self, builder: &mut FunctionBuilder) -> NodeId {
        match self {
            Self::Typed(node) | Self::Open(node) => builder.compare_with(Comparison::Ne, node, 0),
            Self::Truth(node) => node,
            Self::Number(value, _) => builder.constant(Scalar::Si32(value.is_true().into())),
        }
    }

    /// Sums, differences and products of whole numbers stay exact and untyped, so that `N - 1` is as good as `N`.
    pub fn fold(op: BinaryOp, left: Self, right: Self, span: Span) -> Option<Self> {
        let (Self::Number(Scalar::Si64(a), _), Self::Number(Scalar::Si64(b), _)) = (left, right) else { return None };
        let exact =
            matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul).then(|| op.on_integers(a.into(), b.into()))?;
        Some(Self::Number(Scalar::Si64(exact.try_into().ok()?), span))
    }
}

fn check_fit(value: Scalar, ty: ScalarType, span: Span) -> Parsed<()> {
    let (written, converted) = (value.to_f64(), value.cast(ty));
    let fits = if ty.is_float() {
        converted.to_f64().is_finite() == written.is_finite() && converted.is_true() == value.is_true()
    } else {
        written.fract() == 0.0 && converted.to_i128() == value.to_i128()
    };
    if fits {
        return Ok(());
    }
    let problem = if !ty.is_float() && written.fract() != 0.0 { "is not a whole number" } else { "is out of range" };
    let shown = if value.ty().is_float() { format!("{written:?}") } else { value.to_string() };
    Err(Diagnostic::new(span, format!("{shown} {problem}, but here it takes the type {ty}"))
        .with_help(format!("to compute in another type, cast an operand: `as.{}(…)`", value.ty())))
}
