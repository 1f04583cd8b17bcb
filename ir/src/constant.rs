//! The values that are known before a program runs.

use std::sync::Arc;

use mdh::Scalar;

use crate::ValueType;

#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    Scalar(ValueType, Scalar),
    Text(Arc<str>),
}

impl Constant {
    pub fn number(value: Scalar) -> Self {
        Self::Scalar(ValueType::Number(value.ty()), value)
    }

    pub fn bool(value: bool) -> Self {
        Self::Scalar(ValueType::Bool, Scalar::Ui8(value.into()))
    }
}
