//! `INTERVAL`, `EXTRACT` and their kin.

use ir::ColumnType::{self, Date, Duration, Time, Timestamp};
use ir::TimeUnit;
use mdh::BinaryOp;
use sqlparser::ast;

use super::binder::{Binder, Context};
use super::{Bound, Typed, strings};
use crate::time::SECOND;
use crate::{Datum, Expr, Field, HostOp};

/// Months and days have no fixed length, so they are kept apart from the seconds.
pub struct Interval([Expr; 3]);

impl<'a> Binder<'a> {
    /// Of `INTERVAL count UNIT` or `INTERVAL '1 year 2 days'`.
    pub fn interval(
        &mut self,
        written: &'a ast::Interval,
        context: &mut Context<'a, '_>,
    ) -> Bound<Result<Interval, String>> {
        let value = self.expression(&written.value, context)?;
        let terms = match (&written.leading_field, &written.last_field, value.as_literal()) {
            (Some(unit), None, _) => vec![(value.clone(), unit.to_string())],
            (None, None, Some(Datum::Text(text)))
                if text.split_whitespace().count().is_multiple_of(2) && !text.trim().is_empty() =>
            {
                let words = Vec::from_iter(text.split_whitespace());
                words.chunks(2).map(|pair| (Expr::string(pair[0]), pair[1].into())).collect()
            }
            _ => {
                return Ok(Err(
                    "this INTERVAL is not supported; write INTERVAL 3 DAY or INTERVAL '1 year 2 hours'".into()
                ));
            }
        };
        Ok(terms
            .into_iter()
            .try_fold(Interval([0, 0, 0].map(Expr::integer)), |sum, (count, unit)| sum.with(&count, &unit)))
    }

    /// `value` plus or minus a distance, which is a constant that is not negative, and may be an `INTERVAL`.
    pub fn moved(
        &mut self,
        value: &Expr,
        op: BinaryOp,
        distance: &'a ast::Expr,
        context: &mut Context<'a, '_>,
    ) -> Bound<Typed> {
        let (parts, moved) = match as_interval(distance) {
            Some(written) => match self.interval(written, context)? {
                Ok(interval) => (interval.0.to_vec(), interval.applied(op, value)),
                Err(why) => return Ok(Err(why)),
            },
            None => self
                .expression(distance, context)
                .map(|it| (vec![it.clone()], Expr::arithmetic(op, value, &it, "RANGE")))?,
        };
        let is_distance = parts.iter().all(|part| part.as_number().is_some_and(|number| number.to_f64() >= 0.0));
        Ok(if is_distance { moved } else { Err("a distance must be a constant, and not negative".into()) })
    }

    /// `None` unless it adds an `INTERVAL` to a time, or takes one from it.
    pub fn with_interval(
        &mut self,
        [left, right]: [&'a ast::Expr; 2],
        op: BinaryOp,
        context: &mut Context<'a, '_>,
    ) -> Bound<Option<Typed>> {
        let (time, interval) = match (as_interval(left), as_interval(right)) {
            (None, Some(interval)) => (left, interval),
            (Some(interval), None) if op == BinaryOp::Add => (right, interval),
            _ => return Ok(None),
        };
        let time = self.expression(time, context)?;
        Ok(Some(self.interval(interval, context)?.and_then(|interval| interval.applied(op, &time))))
    }
}

fn as_interval(written: &ast::Expr) -> Option<&ast::Interval> {
    match written {
        ast::Expr::Interval(interval) => Some(interval),
        ast::Expr::Nested(inner) => as_interval(inner),
        _ => None,
    }
}

fn is_zero(count: &Expr) -> bool {
    count.as_number().is_some_and(|number| !number.is_true())
}

fn arithmetic(op: BinaryOp, left: &Expr, right: &Expr) -> Typed {
    Expr::arithmetic(op, left, right, "an INTERVAL")
}

impl Interval {
    fn with(mut self, count: &Expr, unit: &str) -> Result<Self, String> {
        let length = Field::named(unit)?.length().ok_or_else(|| format!("`{unit}` is no unit of an INTERVAL"))?;
        let count = match count.as_literal() {
            Some(Datum::Text(digits)) => digits.trim().parse().ok().map(Expr::integer),
            _ => count.ty().is_integer().then(|| count.clone()),
        };
        let count = count.ok_or("an INTERVAL counts in whole numbers; use a smaller unit")?;
        for (sum, factor) in self.0.iter_mut().zip(length).filter(|&(_, factor)| factor != 0) {
            *sum = arithmetic(BinaryOp::Add, sum, &arithmetic(BinaryOp::Mul, &count, &Expr::integer(factor))?)?;
        }
        Ok(self)
    }

    /// On its own, a day has 24 hours.
    pub fn duration(self) -> Typed {
        let [months, days, seconds] = self.0;
        if !is_zero(&months) {
            return Err(
                "an INTERVAL of months or years can only be added to a date or a timestamp, or taken from one".into()
            );
        }
        let seconds = arithmetic(BinaryOp::Add, &arithmetic(BinaryOp::Mul, &days, &Expr::integer(86_400))?, &seconds)?;
        Ok(seconds.cast(Duration(TimeUnit::Second)))
    }

    fn applied(self, op: BinaryOp, time: &Expr) -> Typed {
        if !matches!(time.ty(), Date | Timestamp(..)) {
            return arithmetic(op, time, &self.duration()?);
        }
        let ([months, days, seconds], zero) = (self.0, Expr::integer(0));
        let moved = match is_zero(&months) && is_zero(&days) {
            true => time.clone(),
            false => {
                let steps = vec![time.clone(), arithmetic(op, &zero, &months)?, arithmetic(op, &zero, &days)?];
                Expr::on_host(HostOp::Shift, steps, time.ty())
            }
        };
        if is_zero(&seconds) {
            Ok(moved)
        } else {
            arithmetic(op, &moved, &Self([zero.clone(), zero, seconds]).duration()?)
        }
    }
}

fn field_of(name: &Expr, role: &str) -> Result<Field, String> {
    match name.as_literal() {
        Some(Datum::Text(name)) => Field::named(name),
        _ => Err(format!("{role} takes the name of a part in quotes, such as 'month'")),
    }
}

fn refusal(role: &str, ty: ColumnType) -> String {
    format!("{role} needs a date or a timestamp, not {ty}")
}

/// Of the name of a field, and a time.
pub fn part(operands: &[Expr], role: &str) -> Typed {
    match operands[0].as_literal() {
        Some(Datum::Text(name)) if name.eq_ignore_ascii_case("epoch") => seconds(&operands[1], role),
        _ => extract(field_of(&operands[0], role)?, &operands[1], role),
    }
}

pub fn extract(field: Field, time: &Expr, role: &str) -> Typed {
    match (time.ty(), field) {
        _ if time.is_null_literal() => Ok(Expr::null(ColumnType::SI64)),
        (Date | Timestamp(..), _) | (Time(_), Field::Hour | Field::Minute | Field::Second) => {
            Ok(Expr::on_host(HostOp::Extract(field), vec![time.clone()], ColumnType::SI64))
        }
        (Duration(_), Field::Day) => whole(time, 86_400),
        (Duration(_), Field::Hour) => arithmetic(BinaryOp::Rem, &whole(time, 3600)?, &Expr::integer(24)),
        (Duration(_), Field::Minute) => arithmetic(BinaryOp::Rem, &whole(time, 60)?, &Expr::integer(60)),
        (Duration(_), Field::Second) => arithmetic(BinaryOp::Rem, &whole(time, 1)?, &Expr::integer(60)),
        (ty, _) => Err(refusal(role, ty)),
    }
}

/// How often a duration holds so many seconds.
fn whole(duration: &Expr, seconds: i64) -> Typed {
    let per_second = duration.ty().tick().map_or(1, |tick| (SECOND / tick) as i64);
    arithmetic(BinaryOp::Div, &duration.cast(ColumnType::SI64), &Expr::integer(seconds * per_second))
}

/// Since 1970, since midnight, or of a duration.
pub fn seconds(time: &Expr, role: &str) -> Typed {
    let tick = time.ty().tick().or(time.is_null_literal().then_some(SECOND)).ok_or_else(|| refusal(role, time.ty()))?;
    let (op, factor) = if tick < SECOND { (BinaryOp::Div, SECOND / tick) } else { (BinaryOp::Mul, tick / SECOND) };
    arithmetic(op, &time.cast(ColumnType::SI64).float(role)?, &Expr::integer(factor as i64))
}

/// Of the name of a field and two times: how many starts of that part lie after the first, up to the second.
pub fn difference(operands: &[Expr], role: &str) -> Typed {
    let (field, ends) = (field_of(&operands[0], role)?, Expr::unified(&operands[1..])?);
    let between = |count: &dyn Fn(&Expr) -> Typed| arithmetic(BinaryOp::Sub, &count(&ends[1])?, &count(&ends[0])?);
    let in_years = |time: &Expr, per_year: i64| {
        let years = arithmetic(BinaryOp::Mul, &extract(Field::Year, time, role)?, &Expr::integer(per_year))?;
        if per_year == 1 { Ok(years) } else { arithmetic(BinaryOp::Add, &years, &extract(field, time, role)?) }
    };
    match (field.length(), ends[0].ty()) {
        _ if ends.iter().any(Expr::is_null_literal) => Ok(Expr::null(ColumnType::SI64)),
        (None, _) => Err(format!("{role} needs a length of time, such as 'day'")),
        (Some([0, 0, length]), Timestamp(..)) => {
            whole(&between(&|time| truncate(&[operands[0].clone(), time.clone()], role))?, length)
        }
        (Some([0, 0, length]), Date) => {
            arithmetic(BinaryOp::Mul, &between(&|day| Ok(day.clone()))?, &Expr::integer(86_400 / length))
        }
        (Some([0, days, _]), Date | Timestamp(..)) => {
            arithmetic(BinaryOp::Div, &between(&|time| time.converted(Date))?, &Expr::integer(days))
        }
        (Some([months, ..]), Date | Timestamp(..)) => between(&|time| in_years(time, 12 / months)),
        (_, ty) => Err(refusal(role, ty)),
    }
}

pub fn last_day(operands: &[Expr], role: &str) -> Typed {
    let first = truncate(&[Expr::string("month"), operands[0].converted(Date)?], role)?;
    Ok(Expr::on_host(HostOp::Shift, vec![first, Expr::integer(1), Expr::integer(-1)], Date))
}

/// Of a year, a month and a day.
pub fn make_date(operands: &[Expr], role: &str) -> Typed {
    let number = |at: usize| operands[at].numeric(role)?.converted(ColumnType::SI64);
    let year = number(0)?;
    let is_short = Expr::compare(mdh::Comparison::Lt, &year, &Expr::integer(1000))?;
    let year = year.converted(ColumnType::Text)?;
    let padded = strings::pad(&[year.clone(), Expr::integer(4), Expr::string("0")], true, role)?;
    let mut text = Expr::choice(&is_short, &padded, &year);
    for at in 1..3 {
        text = strings::joined(&strings::joined(&text, &Expr::string("-"))?, &number(at)?)?;
    }
    text.converted(Date)
}

/// Of a time and a pattern.
pub fn format(operands: &[Expr], role: &str) -> Typed {
    match operands[0].ty() {
        _ if operands[0].is_null_literal() => Ok(Expr::null(ColumnType::Text)),
        Date | Timestamp(..) => {
            Ok(Expr::on_host(HostOp::Format, vec![operands[0].clone(), operands[1].textual(role)?], ColumnType::Text))
        }
        ty => Err(refusal(role, ty)),
    }
}

/// Of the name of a field, and a time.
pub fn truncate(operands: &[Expr], role: &str) -> Typed {
    let (field, time) = (field_of(&operands[0], role)?, &operands[1]);
    match (field.length(), time.ty()) {
        (None, _) => Err(format!("{role} needs a length of time, such as 'day'")),
        (_, ty @ (Date | Timestamp(..))) => Ok(Expr::on_host(HostOp::Truncate(field), vec![time.clone()], ty)),
        (_, ty) => Err(refusal(role, ty)),
    }
}
