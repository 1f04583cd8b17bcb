//! Functions of many rows: those of a group, or those of a window's frame.

use ir::{ColumnType, TimeUnit};

use crate::{Decimal, Expr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    /// The sum of the products of both values' distances from their means. The two are missing in the same rows.
    Comoment(Expr),
    /// The first value that has this share of them at or below it, or a value between two neighbours.
    Quantile {
        share: Decimal,
        interpolates: bool,
    },
}

/// Over no values, all but a count are missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aggregate {
    pub function: Function,
    pub argument: Expr,
    pub is_distinct: bool,
    /// As the built-ins do, unless it is marked as missing. Otherwise it is skipped.
    pub propagates_nan: bool,
}

impl Aggregate {
    pub fn new(function: Function, argument: &Expr) -> Result<Self, String> {
        let argument = match (&function, argument.ty()) {
            (Function::Count, _) | (Function::Sum | Function::Avg, ColumnType::Duration(_)) => argument.clone(),
            (Function::Sum, _) => argument.numeric("a sum")?,
            (Function::Avg, ty) if ty.is_decimal() && !ty.is_wide_decimal() => argument.clone(),
            (Function::Avg, _) => argument.float("a mean")?,
            (Function::Comoment(_), _) => argument.float("a variance")?,
            (Function::Min | Function::Max, _) => argument.comparable("a minimum or a maximum")?,
            (Function::Quantile { interpolates: true, .. }, ty) if ty.tick().is_some() => {
                argument.converted(finely(ty))?
            }
            (Function::Quantile { interpolates: true, .. }, _) => argument.float("a continuous quantile")?,
            (Function::Quantile { .. }, _) => argument.comparable("a quantile")?,
        };
        Ok(Self { function, argument, is_distinct: false, propagates_nan: false })
    }

    /// `count(*)`.
    pub fn of_rows() -> Self {
        Self { function: Function::Count, argument: Expr::integer(1), is_distinct: false, propagates_nan: false }
    }

    pub fn ty(&self) -> ColumnType {
        match (&self.function, self.argument.ty()) {
            (Function::Count, _) => ColumnType::SI64,
            (Function::Sum, ColumnType::Decimal { scale, .. }) => {
                ColumnType::Decimal { precision: ColumnType::MAX_PRECISION, scale }
            }
            (Function::Avg, ColumnType::Decimal { .. }) => ColumnType::F64,
            (_, ty) => ty,
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let second = if let Function::Comoment(second) = &self.function { Some(second) } else { None };
        [&self.argument].into_iter().chain(second)
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let second = if let Function::Comoment(second) = &mut self.function { Some(second) } else { None };
        [&mut self.argument].into_iter().chain(second)
    }
}

/// The type of a time that can lie between two of these: it counts microseconds at least.
fn finely(ty: ColumnType) -> ColumnType {
    let unit = if ty.tick() == Some(1) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    match ty {
        ColumnType::Time(_) => ColumnType::Time(unit),
        ColumnType::Duration(_) => ColumnType::Duration(unit),
        _ => ColumnType::Timestamp(unit, ty.zone()),
    }
}
