//! Changing an expression's type, and finding the one that several can share.

use ir::ColumnType::{self, Bool, Date, Duration, Opaque, Text, Time, Timestamp};
use ir::TimeUnit;
use mdh::{BinaryOp, ScalarType};

use super::Typed;
use crate::conversion::is_convertible;
use crate::decimal::{MAX_FLOAT_SCALE, power_of_ten};
use crate::expression::{covers, range_of};
use crate::time::{self, Moment};
use crate::{Datum, Decimal, Expr, HostOp, Op};

impl Expr {
    /// Converts the cell, whatever it stands for.
    #[must_use]
    pub fn cast(&self, to: ColumnType) -> Self {
        match self.as_number() {
            _ if self.ty() == to => self.clone(),
            _ if self.is_null_literal() => Self::null(to),
            Some(number) if to == Bool => Self::truth(number.is_true()),
            Some(number) => Self::literal(Datum::Number(number.cast(to.storage())), to),
            None => Self::new(Op::Cast, vec![self.clone()], to),
        }
    }

    /// As SQL's `CAST`. What kernels can do is left to them.
    pub fn converted(&self, to: ColumnType) -> Typed {
        let from = self.ty();
        if from == to || self.is_null_literal() {
            return Ok(self.cast(to));
        } else if !is_convertible(from, to) {
            return Err(format!("{} cannot be cast to {to}", from.plural()));
        }
        let on_host = || Self::on_host(HostOp::Convert, vec![self.clone()], to);
        Ok(match factor(from, to) {
            _ if self.as_literal().is_some() || from.is_coded() || to.is_coded() => on_host(),
            _ if to == Bool || to.is_float() && (from.is_integer() || from == ColumnType::F32) => self.cast(to),
            _ if to.is_float() && from.is_decimal() => {
                let unit = Self::number(mdh::Scalar::F64(power_of_ten(from.scale()) as f64));
                self.cast(ColumnType::F64).binary(BinaryOp::Div, &unit).cast(to)
            }
            _ if from.is_float() && !to.is_decimal() => Self::new(Op::Convert(1), vec![self.clone()], to),
            Some(factor) if !self.fits(factor, to) => Self::new(Op::Convert(factor), vec![self.clone()], to),
            Some(1) => self.cast(to),
            Some(factor) => self.cast(ColumnType::SI64).binary(BinaryOp::Mul, &Self::integer(factor)).cast(to),
            None => on_host(),
        })
    }

    /// Whether `to` holds all its cells times `factor`.
    pub(super) fn fits(&self, factor: i64, to: ColumnType) -> bool {
        range_of(&Op::Convert(factor), std::slice::from_ref(self)).is_some_and(|range| covers(&to.range(), &range))
    }

    /// As a decimal, or a number of 64 bits. `role` names what it is needed for.
    pub fn numeric(&self, role: &str) -> Typed {
        match self.ty() {
            ty if ty.is_decimal() => Ok(self.clone()),
            ty if ty.is_numeric() || self.is_null_literal() => Ok(self.cast(widened(ty))),
            ty => Err(format!("{role} needs numbers, and was given {}", ty.plural())),
        }
    }

    pub fn float(&self, role: &str) -> Typed {
        self.numeric(role)?.converted(ColumnType::F64)
    }

    /// A date or a time serves as the text that it prints as.
    pub fn textual(&self, role: &str) -> Typed {
        match self.ty() {
            ty if ty == Text || ty.tick().is_some() || self.is_null_literal() => self.converted(Text),
            ty => Err(format!("{role} needs strings, and was given {}", ty.plural())),
        }
    }

    pub fn comparable(&self, role: &str) -> Typed {
        match self.ty() {
            Opaque(kind) => Err(format!("{role} cannot compare the {kind} values of `{self}`")),
            _ => Ok(self.clone()),
        }
    }

    /// A number other than 0 is true.
    pub fn condition(&self) -> Typed {
        if self.ty() == Bool { Ok(self.clone()) } else { self.numeric("a condition")?.converted(Bool) }
    }

    /// The value of a literal that is an integer or a decimal.
    pub(crate) fn as_exact(&self) -> Option<Decimal> {
        self.as_literal().filter(|_| self.ty().is_numeric())?.exact(self.ty())
    }

    /// An `f64` of whole numbers and a power of ten whose quotient it is, if it is made of integers and decimal literals.
    pub(crate) fn as_scaled(&self) -> Option<(Self, u8)> {
        match *self.op() {
            Op::Scaled(scale) => Some((self.operands()[0].clone(), scale)),
            Op::Literal(Datum::Decimal(Decimal { digits, scale })) if scale <= MAX_FLOAT_SCALE => {
                Some((Self::number(mdh::Scalar::F64(digits as f64)), scale))
            }
            _ => None,
        }
    }

    /// The reverse of [`Self::as_scaled`].
    pub(crate) fn scaled(self, scale: u8) -> Self {
        if scale == 0 { self } else { Self::new(Op::Scaled(scale), vec![self], ColumnType::F64) }
    }

    /// The least decimal type that holds it, if it is exact.
    pub(super) fn decimal_type(&self) -> Option<ColumnType> {
        if let Some(number) = self.as_exact() {
            return Some(ColumnType::Decimal { precision: number.precision(), scale: number.scale });
        }
        let largest = || Decimal::whole(self.range().start().abs().max(self.range().end().abs()));
        match self.ty() {
            ty if ty.is_decimal() => Some(ty),
            ty => ty.is_integer().then(|| ColumnType::Decimal { precision: largest().precision(), scale: 0 }),
        }
    }

    /// What it stands for beside a value of `other`. A string is read as a time or a truth value, and a literal
    /// beside an `f32` is one.
    pub(super) fn beside(&self, other: ColumnType) -> Typed {
        match (self.ty(), self.as_literal()) {
            (Text, Some(Datum::Text(text))) if other == Bool || other.tick().is_some() => {
                let unit = |nanoseconds: Option<i128>| time::coarsest_unit(nanoseconds.unwrap_or(0));
                let ty = match other {
                    Date | Timestamp(..) => Moment::parse_loosely(text.trim()).map_or(other, Moment::ty),
                    Time(_) => Time(unit(time::parse_time(text.trim().as_bytes()))),
                    Duration(_) => Duration(unit(time::parse_duration(text.trim()))),
                    _ => other,
                };
                Ok(Self::literal(Datum::parsed(text, ty)?, ty))
            }
            (Text, None) if other.tick().is_some() => self.converted(other),
            (ty, Some(datum)) if other == ColumnType::F32 && ty.is_numeric() => {
                Ok(datum.converted(ty, other).map_or_else(|_| self.clone(), |rounded| Self::literal(rounded, other)))
            }
            _ => Ok(self.clone()),
        }
    }

    /// All in the one type that can stand for each.
    pub fn unified(all: &[Self]) -> Result<Vec<Self>, String> {
        let is_open = |value: &&Self| value.as_literal().is_some() && (value.ty() == Text || value.ty().is_numeric());
        let present = || all.iter().filter(|value| !value.is_null_literal());
        let mut settled = present().filter(|value| !is_open(value)).map(Self::ty);
        let leading = settled
            .next()
            .filter(|&first| first != Bool && (first != ColumnType::F32 || settled.all(|ty| ty == first)));
        let adapted =
            |value: &Self| leading.filter(|_| is_open(&value)).map_or(Ok(value.clone()), |ty| value.beside(ty));
        let all = all.iter().map(adapted).collect::<Result<Vec<_>, _>>()?;
        let present: Vec<_> = all.iter().filter(|value| !value.is_null_literal()).collect();
        let common = match present.first() {
            Some(first) => common_type(first.ty(), &present)?,
            None => all.first().map_or(ColumnType::SI64, Self::ty),
        };
        all.iter().map(|value| value.converted(common)).collect()
    }
}

/// What a cell of `from` is multiplied by to be the same value in `to`, if that is all it takes.
pub(super) fn factor(from: ColumnType, to: ColumnType) -> Option<i64> {
    let is_on_one_clock = match (from.zone(), to.zone()) {
        (Some(zone), None) | (None, Some(zone)) => time::is_utc(zone),
        _ => matches!(from, Time(_)) == matches!(to, Time(_)),
    };
    match from.tick().zip(to.tick()) {
        Some((own, other)) => (own >= other && is_on_one_clock).then_some((own / other) as i64),
        None if from.is_float() => None,
        None => to.scale().checked_sub(from.scale()).and_then(|more| power_of_ten(more).try_into().ok()),
    }
}

pub(super) fn widened(ty: ColumnType) -> ColumnType {
    match ty.storage() {
        stored if stored.is_float() => ColumnType::F64,
        ScalarType::Ui64 => ColumnType::UI64,
        _ => ColumnType::SI64,
    }
}

/// With room for the digits before and after the point of each.
pub(super) fn common_decimal<'a>(all: impl IntoIterator<Item = &'a Expr>) -> Option<ColumnType> {
    let (mut whole, mut scale) = (0, 0);
    for value in all {
        let ColumnType::Decimal { precision, scale: own } = value.decimal_type()? else { return None };
        (whole, scale) = (whole.max(precision - own), scale.max(own));
    }
    Some(ColumnType::Decimal { precision: (whole + scale).min(ColumnType::MAX_PRECISION), scale })
}

/// With the finer unit, and the first zone.
pub(super) fn common_time(first: ColumnType, second: ColumnType) -> Option<ColumnType> {
    let tick = first.tick()?.min(second.tick()?);
    let unit = TimeUnit::ALL.into_iter().find(|unit| unit.nanoseconds() == tick);
    match (first, second) {
        (Date, Date) => Some(Date),
        (Date | Timestamp(..), Date | Timestamp(..)) => Some(Timestamp(unit?, first.zone().or(second.zone()))),
        (Time(_), Time(_)) => unit.map(Time),
        (Duration(_), Duration(_)) => unit.map(Duration),
        _ => None,
    }
}

fn common_type(first: ColumnType, all: &[&Expr]) -> Result<ColumnType, String> {
    let types = || all.iter().map(|value| value.ty());
    if types().all(|ty| ty == first) {
        return Ok(first);
    } else if !types().all(ColumnType::is_numeric) {
        return types().try_fold(first, |common, ty| {
            let shared =
                common_time(common, ty).or((common == ty || common.is_numeric() && ty.is_numeric()).then_some(ty));
            shared.ok_or_else(|| format!("{} and {} cannot share a column; use CAST", common.plural(), ty.plural()))
        });
    }
    let is_unsigned =
        types().any(|ty| widened(ty) == ColumnType::UI64) && all.iter().all(|value| *value.range().start() >= 0);
    Ok(match common_decimal(all.iter().copied()) {
        Some(decimal) if types().any(ColumnType::is_decimal) => decimal,
        _ if !types().all(ColumnType::is_integer) => ColumnType::F64,
        _ if is_unsigned => ColumnType::UI64,
        _ => ColumnType::SI64,
    })
}
