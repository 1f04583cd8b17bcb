//! The operations that kernels cannot do, such as those on a string's characters. The host does them once for each distinct operand.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};

use crate::calendar::{Field, Local};
use crate::decimal::{divided, power_of_ten};
use crate::{Datum, Decimal, TextOp};

/// A sum of wide numbers is taken in digits of this many bits, whose own sums cannot overflow.
pub const LIMB_BITS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostOp {
    /// Of two strings by their bytes, or of two wide decimals of one scale.
    Compare(Comparison),
    Text(TextOp),
    /// That part of a date or a time, as a number.
    Extract(Field),
    /// The start of the year, the month and so on in which a time lies.
    Truncate(Field),
    /// Of a date or a timestamp, a number of months, and a number of days.
    Shift,
    /// Of a date or a timestamp, and a pattern of `strftime`.
    Format,
    /// As [`Datum::converted`].
    Convert,
    /// A sum, difference, product or remainder of exact numbers.
    Arithmetic(BinaryOp),
    /// Of an exact number, by `Round`, `Floor` or `Ceil`, to so many digits after the point.
    Round(UnaryOp, i8),
    /// One of the four limbs of a wide decimal, from the lowest. The highest has the sign.
    Limb(u32),
    /// The number whose limbs are the operands, from the lowest.
    FromLimbs,
}

impl HostOp {
    /// Whether some values of these types may have no result in `ty`.
    pub(crate) fn may_fail(self, first: ColumnType, ty: ColumnType) -> bool {
        match self {
            Self::Convert => ty != ColumnType::Text && !(first.is_decimal() && ty.is_float()),
            Self::Arithmetic(_) | Self::Round(..) | Self::FromLimbs | Self::Truncate(_) | Self::Shift => true,
            Self::Format | Self::Text(TextOp::Pad { .. }) => true,
            Self::Text(op) => op.has_regex(),
            Self::Extract(_) => matches!(first, ColumnType::Timestamp(_, Some(_))),
            _ => false,
        }
    }

    /// `types` are those of the operands, and `ty` is the result's.
    pub fn apply(self, operands: &[Datum], types: &[ColumnType], ty: ColumnType) -> Result<Datum, String> {
        let truth = |holds: bool| Datum::Number(Scalar::Ui8(holds.into()));
        let exact = |at: usize| operands[at].exact(types[at]).expect("the operand is an exact number");
        let fitted = |number: Decimal| Datum::of_whole(number.at_scale(ty.scale(), UnaryOp::Round)?, ty);
        let local = || Local::of(exact(0).digits, types[0]);
        let time = |ticks| {
            Datum::of_whole(ticks, ty).ok_or_else(|| overflow(&format!("moving {}", operands[0].spelt(ty)), ty))
        };
        Ok(match (self, operands) {
            _ if operands.contains(&Datum::Null) => Datum::Null,
            (Self::Compare(op), [Datum::Text(a), Datum::Text(b)]) => truth(op.holds(a, b)),
            (Self::Text(op), _) => op.apply(operands)?,
            (Self::Extract(field), _) => Datum::Number(Scalar::Si64(local()?.part(field) as i64)),
            (Self::Truncate(field), _) => time(local()?.truncated(field)?)?,
            (Self::Shift, _) => time(local()?.shifted(exact(1).digits, exact(2).digits)?)?,
            (Self::Format, [_, Datum::Text(pattern)]) => Datum::Text(local()?.formatted(pattern)?.into()),
            (Self::Convert, [value]) => value.converted(types[0], ty)?,
            (Self::Arithmetic(BinaryOp::Div | BinaryOp::Rem), _) if exact(1).digits == 0 => Datum::Null,
            (Self::Arithmetic(op), [a, b]) => {
                let quotient = || (op == BinaryOp::Div).then(|| Decimal::whole(exact(0).digits / exact(1).digits));
                exact(0).combined(op, exact(1)).or_else(quotient).and_then(fitted).ok_or_else(|| {
                    overflow(&format!("{} {} {}", a.spelt(types[0]), symbol(op), b.spelt(types[1])), ty)
                })?
            }
            (Self::Round(rounding, places), [value]) => rounded(exact(0), rounding, places)
                .and_then(fitted)
                .ok_or_else(|| overflow(&format!("rounding {}", value.spelt(types[0])), ty))?,
            (Self::Limb(3), _) => Datum::Number(Scalar::Si64((exact(0).digits >> (3 * LIMB_BITS)) as i64)),
            (Self::Limb(at), _) => Datum::Number(Scalar::Si64(((exact(0).digits >> (at * LIMB_BITS)) as u32).into())),
            (Self::FromLimbs, _) => {
                let append = |high: i128, at| high.checked_mul(1 << LIMB_BITS)?.checked_add(exact(at).digits);
                let whole = (0..operands.len()).try_rfold(0, append);
                whole.and_then(|whole| Datum::of_whole(whole, ty)).ok_or_else(|| overflow("a sum", ty))?
            }
            _ => unreachable!("the operands of {self:?} were typed"),
        })
    }
}

pub(crate) fn symbol(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::Div => "/",
        _ => "%",
    }
}

fn overflow(what: &str, ty: ColumnType) -> String {
    let advice = match ty {
        _ if ty.is_wide_decimal() => "; CAST an operand to DOUBLE".into(),
        _ if ty.is_numeric() => format!("; CAST an operand to DECIMAL(38, {}) or DOUBLE", ty.scale()),
        _ => String::new(),
    };
    format!("{what} overflows {ty}{advice}")
}

fn rounded(number: Decimal, rounding: UnaryOp, places: i8) -> Option<Decimal> {
    let scale = places.clamp(0, number.scale as i8) as u8;
    let dropped = number.scale - scale + places.min(0).unsigned_abs();
    let kept = divided(number.digits, 10_i128.checked_pow(dropped.into()).unwrap_or(i128::MAX), rounding);
    Some(Decimal { digits: kept.checked_mul(power_of_ten(places.min(0).unsigned_abs()))?, scale })
}
