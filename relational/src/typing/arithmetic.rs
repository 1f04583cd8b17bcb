//! Arithmetic. Integers and decimals are exact, or fail.

use ir::ColumnType::{self, Date, Duration, Timestamp};
use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};

use super::Typed;
use super::casts::common_time;
use crate::decimal::{MAX_FLOAT_SCALE, power_of_ten};
use crate::expression::{covers, range_of};
use crate::{Datum, Expr, HostOp, Op};

impl Expr {
    pub fn unary(op: UnaryOp, operand: &Self, role: &str) -> Typed {
        let is_rounding = matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round);
        let operand = match operand.ty() {
            ColumnType::F32 if is_rounding || !op.needs_float() => operand.clone(),
            Duration(_) if !op.needs_float() => operand.clone(),
            _ => operand.numeric(role)?,
        };
        if !op.needs_float() && (!operand.ty().is_float() || operand.as_scaled().is_some()) {
            return if op == UnaryOp::Neg { negative(&operand, role) } else { absolute(&operand, role) };
        } else if let Some(exact) = is_rounding.then(|| operand.rounded(op, 0)).flatten() {
            return Ok(exact);
        }
        let operand = if operand.ty().is_float() { operand } else { operand.float(role)? };
        let ty = operand.ty();
        Ok(operand
            .as_number()
            .map_or_else(|| Self::new(Op::Unary(op), vec![operand], ty), |x| Self::number(op.apply(x))))
    }

    /// To so many digits after the point, unless it is a float.
    pub(crate) fn rounded(&self, rounding: UnaryOp, places: i8) -> Option<Self> {
        let on_host = |ty| Self::on_host(HostOp::Round(rounding, places), vec![self.clone()], ty);
        let ColumnType::Decimal { precision, scale } = self.decimal_type()? else { return None };
        if places >= scale as i8 {
            return Some(self.clone());
        } else if self.ty().is_integer() {
            return Some(on_host(self.ty()));
        }
        let kept = places.max(0) as u8;
        let precision = (precision - scale + kept + 1).min(ColumnType::MAX_PRECISION);
        let rounded = on_host(ColumnType::Decimal { precision, scale: kept });
        match rounded.as_exact().filter(|_| self.ty().is_float()) {
            Some(number) => Some(Self::literal(Datum::Decimal(number), ColumnType::F64)),
            None => Some(rounded),
        }
    }

    pub fn arithmetic(op: BinaryOp, left: &Self, right: &Self, role: &str) -> Typed {
        if let Some(result) = on_times(op, left, right) {
            return result;
        }
        let has_literal = left.as_literal().is_some() || right.as_literal().is_some();
        if has_literal && op != BinaryOp::Pow {
            let (a, b) = (left.beside(right.ty())?, right.beside(left.ty())?);
            if a.ty() == ColumnType::F32 && b.ty() == ColumnType::F32 {
                return Ok(a.binary(op, &b));
            }
        }
        let (left, right) = (left.numeric(role)?, right.numeric(role)?);
        let exact = match op {
            BinaryOp::Pow => None,
            _ if left.ty().is_integer() && right.ty().is_integer() => return on_integers(op, &left, &right),
            BinaryOp::Div => None,
            _ if left.ty().is_decimal() || right.ty().is_decimal() => on_decimals(op, &left, &right).transpose()?,
            _ => with_decimal_literals(op, &left, &right),
        };
        exact.map_or_else(|| Ok(left.float(role)?.binary(op, &right.float(role)?)), Ok)
    }
}

fn negative(value: &Expr, role: &str) -> Typed {
    match (value.ty(), value.as_exact()) {
        (ty @ Duration(_), _) => Ok(checked(BinaryOp::Sub, &Expr::integer(0).cast(ty), value, ty)),
        // The least integers are written as the negatives of unsigned ones.
        (ColumnType::UI64, Some(number)) => {
            let number = crate::Decimal::whole(-number.digits);
            Ok(number
                .digits
                .try_into()
                .map_or_else(|_| Expr::literal(Datum::Decimal(number), ColumnType::F64), Expr::integer))
        }
        (ty, _) if ty.is_decimal() && !ty.is_wide_decimal() => {
            Ok(Expr::integer(0).cast(ty).binary(BinaryOp::Sub, value))
        }
        _ => Expr::arithmetic(BinaryOp::Sub, &Expr::integer(0), value, role),
    }
}

fn absolute(value: &Expr, role: &str) -> Typed {
    if *value.range().start() >= 0 {
        return Ok(value.clone());
    }
    let zero = if value.ty().is_numeric() { Expr::integer(0) } else { Expr::integer(0).cast(value.ty()) };
    let flipped = negative(value, role)?.converted(value.ty())?;
    Ok(Expr::choice(&Expr::compare(Comparison::Lt, value, &zero)?, &flipped, value))
}

/// On cells of `si64`. It is only checked if the operands' ranges leave a doubt.
fn checked(op: BinaryOp, left: &Expr, right: &Expr, ty: ColumnType) -> Expr {
    let operands = vec![left.clone(), right.clone()];
    if operands.iter().all(|operand| operand.as_literal().is_some()) {
        return Expr::on_host(HostOp::Arithmetic(op), operands, ty);
    }
    let is_safe = range_of(&Op::Binary(op), &operands).is_some_and(|range| covers(&ty.range(), &range));
    Expr::new(if is_safe { Op::Binary(op) } else { Op::Checked(op) }, operands, ty)
}

fn on_integers(op: BinaryOp, left: &Expr, right: &Expr) -> Typed {
    let both = [left, right];
    if both.iter().all(|side| side.as_literal().is_some()) {
        return Ok(checked(op, left, right, ColumnType::SI64));
    }
    let is_unsigned =
        both.iter().any(|side| side.ty() == ColumnType::UI64) && both.iter().all(|side| *side.range().start() >= 0);
    if is_unsigned && matches!(op, BinaryOp::Div | BinaryOp::Rem) {
        return left.cast(ColumnType::UI64).binary(op, &right.cast(ColumnType::UI64)).converted(ColumnType::SI64);
    }
    Ok(checked(op, &left.converted(ColumnType::SI64)?, &right.converted(ColumnType::SI64)?, ColumnType::SI64))
}

/// `None` if one is a float. The result is wide only if an operand is, or if its scale leaves no room.
fn on_decimals(op: BinaryOp, left: &Expr, right: &Expr) -> Option<Typed> {
    let digits = |value: &Expr| match value.decimal_type()? {
        ColumnType::Decimal { precision, scale } => Some((precision - scale, scale)),
        _ => None,
    };
    let ((a, a_scale), (b, b_scale)) = (digits(left)?, digits(right)?);
    let (whole, scale) =
        if op == BinaryOp::Mul { (a + b, a_scale + b_scale) } else { (a.max(b) + 1, a_scale.max(b_scale)) };
    if scale > ColumnType::MAX_PRECISION {
        return Some(Err(format!("this product would have {scale} digits after its point; CAST a factor to DOUBLE")));
    }
    let is_wide = |value: &Expr| match value.as_literal() {
        Some(_) => value.decimal_type().is_some_and(ColumnType::is_wide_decimal),
        None => value.ty().is_wide_decimal() || value.ty() == ColumnType::UI64,
    };
    let most = match is_wide(left) || is_wide(right) || scale > MAX_NARROW_SCALE {
        true => ColumnType::MAX_PRECISION,
        false => ColumnType::NARROW_PRECISION,
    };
    let ty = ColumnType::Decimal { precision: (whole + scale).min(most), scale };
    if ty.is_wide_decimal() {
        return Some(Ok(Expr::on_host(HostOp::Arithmetic(op), vec![left.clone(), right.clone()], ty)));
    }
    let operand = |value: &Expr, own_scale: u8| match (if op == BinaryOp::Mul { own_scale } else { scale }, value.ty())
    {
        (scale, own) if scale == own.scale() && own.storage() == ty.storage() => Ok(value.clone()),
        (scale, _) => value.converted(ColumnType::Decimal { precision: ColumnType::NARROW_PRECISION, scale }),
    };
    Some(operand(left, a_scale).and_then(|left| Ok(checked(op, &left, &operand(right, b_scale)?, ty))))
}

/// Beyond it, the 18 digits of a narrow decimal would overflow at everyday sizes.
const MAX_NARROW_SCALE: u8 = 8;

/// Of integers and decimal literals. The result is an `f64`, which is rounded only once while its digits fit one.
fn with_decimal_literals(op: BinaryOp, left: &Expr, right: &Expr) -> Option<Expr> {
    if let Some((a, b)) = left.as_exact().zip(right.as_exact()) {
        return Some(Expr::literal(Datum::Decimal(a.combined(op, b)?), ColumnType::F64));
    }
    let parts =
        |value: &Expr| value.as_scaled().or_else(|| value.ty().is_integer().then(|| (value.cast(ColumnType::F64), 0)));
    let ((a, a_scale), (b, b_scale)) = (parts(left)?, parts(right)?);
    let scale = if op == BinaryOp::Mul { a_scale + b_scale } else { a_scale.max(b_scale) };
    let aligned = |digits: Expr, own: u8| match op == BinaryOp::Mul || own == scale {
        true => digits,
        false => digits.binary(BinaryOp::Mul, &Expr::number(Scalar::F64(power_of_ten(scale - own) as f64))),
    };
    (scale <= MAX_FLOAT_SCALE).then(|| aligned(a, a_scale).binary(op, &aligned(b, b_scale)).scaled(scale))
}

/// `None` unless it adds days or a duration, scales a duration, or is the difference of two times.
fn on_times(op: BinaryOp, left: &Expr, right: &Expr) -> Option<Typed> {
    let (own, other) = (left.ty(), right.ty());
    let (types, ty) = match (op, own, other) {
        (BinaryOp::Sub, Date, Date) => {
            return Some(on_integers(op, &left.cast(ColumnType::SI64), &right.cast(ColumnType::SI64)));
        }
        (BinaryOp::Add | BinaryOp::Sub, Date, _) if other.is_integer() => {
            let days = on_integers(op, &Expr::integer(0), right);
            return Some(
                days.map(|days| Expr::on_host(HostOp::Shift, vec![left.clone(), Expr::integer(0), days], Date)),
            );
        }
        (BinaryOp::Mul, Duration(_), _) if other.is_integer() => {
            return Some(on_integers(op, &left.cast(ColumnType::SI64), right).map(|ticks| ticks.cast(own)));
        }
        (BinaryOp::Mul, _, Duration(_)) if own.is_integer() => return on_times(op, right, left),
        (BinaryOp::Div, Duration(_), Duration(_)) => {
            let ty = common_time(own, other)?;
            let ticks = |side: &Expr| side.converted(ty).map(|it| it.cast(ColumnType::SI64).cast(ColumnType::F64));
            return Some(ticks(left).and_then(|left| Ok(left.binary(op, &ticks(right)?))));
        }
        (BinaryOp::Add, _, Date) if own.is_integer() => return on_times(op, right, left),
        (BinaryOp::Add, Duration(_), Date | Timestamp(..)) => return on_times(op, right, left),
        (BinaryOp::Add | BinaryOp::Sub, Date | Timestamp(..), Duration(unit)) => {
            let ty @ Timestamp(unit, _) = common_time(own, Timestamp(unit, None))? else { return None };
            ([ty, Duration(unit)], ty)
        }
        (BinaryOp::Add | BinaryOp::Sub, Duration(_), Duration(_)) => common_time(own, other).map(|ty| ([ty; 2], ty))?,
        (BinaryOp::Sub, ..) => match common_time(own, other)? {
            ty @ (Timestamp(unit, _) | ColumnType::Time(unit)) => ([ty; 2], Duration(unit)),
            _ => return None,
        },
        _ => return None,
    };
    Some(left.converted(types[0]).and_then(|left| Ok(checked(op, &left, &right.converted(types[1])?, ty))))
}
