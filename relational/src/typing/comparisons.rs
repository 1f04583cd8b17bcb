//! Comparisons. Values of different exact types compare exactly, even where no type holds both.

use ir::ColumnType::{self, Bool, Text};
use ir::TimeUnit;
use mdh::{BinaryOp, Comparison};

use super::Typed;
use super::casts::{common_decimal, common_time, factor, widened};
use crate::{Expr, HostOp, Op};

/// Two values in one type.
struct Aligned {
    operands: [Expr; 2],
    loss: Option<Loss>,
}

/// Where `occurs` is true, the operand on `side` is not the value that it stands for.
struct Loss {
    side: usize,
    occurs: Expr,
    /// Then the value is negative, beside unsigned ones. Otherwise it was rounded down.
    is_sign: bool,
}

impl Expr {
    pub fn compare(op: Comparison, left: &Self, right: &Self) -> Typed {
        if left.is_null_literal() || right.is_null_literal() {
            return Ok(Self::null(Bool));
        }
        let Aligned { mut operands, loss } = aligned(left, right)?;
        let is_equality = matches!(op, Comparison::Eq | Comparison::Ne);
        let Some(Loss { side, occurs, is_sign }) = loss else {
            return Ok(match operands[0].ty().is_coded() && !is_equality {
                true => Self::on_host(HostOp::Compare(op), operands.into(), Bool),
                false => operands[0].compared(op, &operands[1]),
            });
        };
        // Whether it holds if the value on `side` is the lesser.
        let holds_below = op.holds(side, 1 - side);
        if !is_sign && !is_equality {
            if holds_below == op.holds(0, 0) {
                operands[side] = operands[side].binary(BinaryOp::Add, &occurs.cast(operands[side].ty()));
            }
            return Ok(operands[0].compared(op, &operands[1]));
        }
        // Comparing the other side with itself keeps the result missing where that is.
        let (plain, other) = (operands[0].compared(op, &operands[1]), &operands[1 - side]);
        let is_decided = Self::choice(&occurs, &other.compared(Comparison::Eq, other), &Self::truth(false));
        Ok(if holds_below { Self::any(vec![is_decided, plain]) } else { Self::all(vec![is_decided.negated(), plain]) })
    }

    pub fn same(left: &Self, right: &Self) -> Typed {
        if left.is_null_literal() || right.is_null_literal() {
            return Ok(Self::all(vec![left.is_null(), right.is_null()]));
        }
        let Aligned { operands, loss } = aligned(left, right)?;
        let is_exact = loss.map(|loss| loss.occurs.is_true().negated());
        Ok(Self::all(is_exact.into_iter().chain([Self::new(Op::Same, operands.into(), Bool)]).collect()))
    }
}

fn aligned(left: &Expr, right: &Expr) -> Result<Aligned, String> {
    let [left, right] =
        [left.comparable("a comparison")?.beside(right.ty())?, right.comparable("a comparison")?.beside(left.ty())?];
    let (both, [own, other]) = ([&left, &right], [left.ty(), right.ty()]);
    let all_in = |ty| Ok(Aligned { operands: [left.converted(ty)?, right.converted(ty)?], loss: None });
    if own == other {
        return all_in(own);
    } else if let Some(common) = common_time(own, other) {
        // Moving a clock to a zone does not change its unit.
        let zoned = |value: &Expr| match (value.ty(), common.zone()) {
            (ColumnType::Date, zone @ Some(_)) => value.converted(ColumnType::Timestamp(TimeUnit::Second, zone)),
            (ColumnType::Timestamp(unit, _), zone) => value.converted(ColumnType::Timestamp(unit, zone)),
            _ => Ok(value.clone()),
        };
        return Ok(on_one_scale([zoned(&left)?, zoned(&right)?]));
    } else if !own.is_numeric() || !other.is_numeric() {
        return Err(match [own, other].contains(&Text) && (own.is_numeric() || other.is_numeric()) {
            true => "a string cannot be compared with a number; use CAST".into(),
            false => format!("{} cannot be compared with {}; use CAST", own.plural(), other.plural()),
        });
    } else if own.is_integer() && other.is_integer() {
        let common =
            if [own, other].map(widened).contains(&ColumnType::UI64) { ColumnType::UI64 } else { ColumnType::SI64 };
        let signed = both.iter().position(|side| common == ColumnType::UI64 && *side.range().start() < 0);
        let is_negative = |side: &Expr| side.compared(Comparison::Lt, &Expr::integer(0).cast(side.ty()));
        let loss = signed.map(|side| Loss { side, occurs: is_negative(both[side]), is_sign: true });
        return Ok(Aligned { operands: both.map(|side| side.cast(common)), loss });
    }
    let Some(common) = common_decimal(both) else { return all_in(ColumnType::F64) };
    let narrow = |value: &Expr| match value.decimal_type() {
        _ if value.ty().is_integer() && widened(value.ty()) == ColumnType::SI64 => Some(value.cast(ColumnType::SI64)),
        ty => value.converted(ty.filter(|ty| !ty.is_wide_decimal())?).ok(),
    };
    match narrow(&left).zip(narrow(&right)) {
        Some(operands) => Ok(on_one_scale(operands.into())),
        // A wide decimal has the same string at any precision.
        None if [own, other].iter().all(|ty| ty.is_wide_decimal() && ty.scale() == common.scale()) => {
            Ok(Aligned { operands: both.map(|side| side.cast(common)), loss: None })
        }
        None => all_in(common),
    }
}

/// Of two counts of ticks or of digits. The coarser is multiplied if that cannot overflow, and else the finer is divided.
fn on_one_scale(mut operands: [Expr; 2]) -> Aligned {
    let [first, second] = [operands[0].ty(), operands[1].ty()];
    let (side, ratio) = match factor(first, second) {
        Some(ratio) => (1, ratio),
        None => (0, factor(second, first).expect("one of them is the coarser")),
    };
    let (finer, coarser, divisor) = (operands[side].clone(), operands[1 - side].clone(), Expr::integer(ratio));
    if finer.as_literal().is_none() && coarser.fits(ratio, ColumnType::SI64) || ratio == 1 {
        let scaled = if ratio == 1 { coarser } else { coarser.cast(ColumnType::SI64).binary(BinaryOp::Mul, &divisor) };
        operands[1 - side] = scaled.cast(finer.ty());
        return Aligned { operands, loss: None };
    }
    let (whole, zero) = (finer.cast(ColumnType::SI64), Expr::integer(0));
    let rest = whole.binary(BinaryOp::Rem, &divisor);
    let borrow = rest.compared(Comparison::Lt, &zero).cast(ColumnType::SI64);
    let ty = if coarser.ty().storage() == finer.ty().storage() { coarser.ty() } else { ColumnType::SI64 };
    operands[side] = whole.binary(BinaryOp::Div, &divisor).binary(BinaryOp::Sub, &borrow).cast(ty);
    operands[1 - side] = coarser.cast(ty);
    Aligned { operands, loss: Some(Loss { side, occurs: rest.compared(Comparison::Ne, &zero), is_sign: false }) }
}
