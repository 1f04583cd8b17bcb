//! What an expression computes, in terms of the versions of the arrays that it has read.

use std::rc::Rc;

use mdh::{BinaryOp, Scalar, ScalarType, Size};

use super::syntax::{Operation, VariableId};

/// A place in [`super::stages::Stages::buffers`].
pub type BufferId = usize;

pub struct Value {
    pub kind: Kind,
    pub ty: ScalarType,
    /// Written out as a tree.
    pub size: usize,
    pub height: usize,
}

pub enum Kind {
    Number(Scalar),
    /// A size, a loop's counter or an index of a stage.
    Integer(VariableId),
    /// Whether this is not negative.
    Holds(Size),
    Read(BufferId, Vec<Size>),
    Apply(Operation, Vec<Rc<Value>>),
}

impl Value {
    pub fn new(kind: Kind, ty: ScalarType) -> Rc<Self> {
        let parts = if let Kind::Apply(_, parts) = &kind { &parts[..] } else { &[] };
        let size = parts.iter().map(|part| part.size).fold(1, usize::saturating_add);
        let height = parts.iter().map(|part| part.height).max().unwrap_or(0) + 1;
        Rc::new(Self { kind, ty, size, height })
    }

    pub fn number(value: Scalar) -> Rc<Self> {
        Self::new(Kind::Number(value), value.ty())
    }

    pub fn apply(operation: Operation, parts: Vec<Rc<Self>>, ty: ScalarType) -> Rc<Self> {
        match (operation, &parts[..]) {
            (Operation::Cast, [only]) if only.ty == ty => only.clone(),
            _ => Self::new(Kind::Apply(operation, parts), ty),
        }
    }

    /// `then` where all `conditions` hold. Each is only computed where those before it hold.
    pub fn guarded(conditions: &[Rc<Self>], then: Rc<Self>, otherwise: Rc<Self>) -> Rc<Self> {
        let both = |a, b| Self::apply(Operation::Infix("&&"), vec![a, b], ScalarType::Si32);
        let (ty, all) = (then.ty, conditions.iter().cloned().reduce(both));
        all.map_or(then.clone(), |all| Self::apply(Operation::Select, vec![all, then, otherwise], ty))
    }

    pub fn any(&self, holds: &dyn Fn(&Kind) -> bool) -> bool {
        holds(&self.kind) || matches!(&self.kind, Kind::Apply(_, parts) if parts.iter().any(|part| part.any(holds)))
    }

    /// As a subscript or a bound, which is taken not to wrap.
    pub fn polynomial(&self) -> Option<Size> {
        (!self.ty.is_float() && (self.ty.bytes() >= 4 || !matches!(self.kind, Kind::Apply(..)))).then_some(())?;
        match &self.kind {
            Kind::Number(value) => Some(i64::try_from(value.to_i128()).ok()?.into()),
            Kind::Integer(variable) => Some(Size::argument(*variable)),
            Kind::Apply(operation, parts) => {
                match (*operation, &parts.iter().map(|part| part.polynomial()).collect::<Option<Vec<_>>>()?[..]) {
                    (Operation::Cast, [a]) => Some(a.clone()),
                    (Operation::Prefix("-"), [a]) => Some(a.clone() * -1),
                    (Operation::Infix("+"), [a, b]) => Some(a.clone() + b),
                    (Operation::Infix("-"), [a, b]) => Some(a.clone() - b),
                    (Operation::Infix("*"), [a, b]) if a.terms().count() * b.terms().count() <= MOST_TERMS => {
                        Some(a.clone() * b)
                    }
                    (Operation::Infix(symbol @ ("/" | "%")), [a, b]) => {
                        let op = if symbol == "/" { BinaryOp::Div } else { BinaryOp::Rem };
                        let divisor = b.constant().filter(|&divisor| divisor > 0)?;
                        Some((op.on_integers(a.constant()?.into(), divisor.into()) as i64).into())
                    }
                    _ => None,
                }
            }
            Kind::Holds(_) | Kind::Read(..) => None,
        }
    }
}

/// It bounds the work of multiplying out.
const MOST_TERMS: usize = 64;
