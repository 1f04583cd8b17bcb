//! A single value in another type. This defines `CAST`, how values print, and how files spell them.

use ir::ColumnType::{self, Bool, Date, Duration, Opaque, Text, Time, Timestamp};
use mdh::{Scalar, UnaryOp};

use crate::time::{self, Moment};
use crate::{Datum, Decimal};

/// Whether some values of `from` have one in `to`.
pub(crate) fn is_convertible(from: ColumnType, to: ColumnType) -> bool {
    match (from, to) {
        (Opaque(_), _) | (_, Opaque(_)) => from == to,
        (Text, _) | (_, Text) => true,
        (Date | Timestamp(..), Date | Timestamp(..)) | (Time(_) | Timestamp(..), Time(_)) => true,
        (Duration(_), Duration(_)) => true,
        _ => from.is_numeric() && to.is_numeric(),
    }
}

impl Datum {
    /// As text that reads back as the same value of `ty`.
    pub fn spelt(&self, ty: ColumnType) -> String {
        let ticks = || self.exact(ty).map_or(0, |whole| whole.digits);
        match (self, ty) {
            (Self::Null, _) => "NULL".into(),
            (_, Opaque(kind)) => format!("<{kind}>"),
            (Self::Text(text), Text) => text.to_string(),
            (Self::Number(half), _) if half.ty().is_half() => format!("{:?}", half.to_f64() as f32),
            (Self::Number(Scalar::F32(number)), _) => format!("{number:?}"),
            (Self::Number(Scalar::F64(number)), _) => format!("{number:?}"),
            (_, Bool) => (ticks() != 0).to_string(),
            (_, Date) => time::format_date(ticks()),
            (_, Time(unit)) => time::format_time(ticks() * unit.nanoseconds()),
            (_, Timestamp(unit, zone)) => time::format_timestamp(ticks() * unit.nanoseconds(), zone),
            (_, Duration(unit)) => time::format_duration(ticks() * unit.nanoseconds()),
            _ => self.exact(ty).expect("only exact numbers are left").to_string(),
        }
    }

    /// A fraction is dropped for an integer and rounded for a decimal, and a time is rounded down.
    pub fn converted(&self, from: ColumnType, to: ColumnType) -> Result<Self, String> {
        let converted = match self {
            Self::Null => Some(Self::Null),
            _ if !is_convertible(from, to) => None,
            _ if from == to => Some(self.clone()),
            _ if to == Text => Some(Self::Text(self.spelt(from).into())),
            Self::Text(text) if from == Text => return Self::parsed(text, to),
            _ if let Some(tick) = from.tick() => {
                of_nanoseconds(self.exact(from).expect("a time counts ticks").digits * tick, from.zone(), to)?
            }
            Self::Number(number) if from.is_float() => of_float(*number, to),
            _ => of_exact(self.exact(from).expect("only exact numbers are left"), to),
        };
        converted.ok_or_else(|| format!("{to} cannot hold {:.60}", self.spelt(from)))
    }

    /// As [`Self::converted`], of a string. Spaces around it do not count.
    pub fn parsed(text: &str, to: ColumnType) -> Result<Self, String> {
        let trimmed = text.trim();
        let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(trimmed));
        let (value, wanted) = match to {
            Text => return Ok(Self::Text(text.into())),
            Bool if is_among(["true", "t", "yes", "y", "on"]) => return Ok(Self::Number(Scalar::Ui8(1))),
            Bool if is_among(["false", "f", "no", "n", "off"]) => return Ok(Self::Number(Scalar::Ui8(0))),
            Bool if trimmed.parse::<f64>().is_ok_and(|number| number != 0.0 && number != 1.0) => {
                (None, "true or false")
            }
            Date | Timestamp(..) => {
                let read = |moment: Moment| of_nanoseconds(moment.nanoseconds, moment.has_offset.then(time::utc), to);
                // The date of a time with an offset is the one that is written.
                let written = trimmed.split([' ', 'T']).next().filter(|_| to == Date).unwrap_or(trimmed);
                let moment = Moment::parse_loosely(trimmed).and(Moment::parse_loosely(written));
                (moment.map(read).transpose()?, "a date or a timestamp such as 2024-01-31 or 2024-01-31 12:00:00")
            }
            Time(_) => {
                let read = |nanoseconds| of_nanoseconds(nanoseconds, None, to);
                (time::parse_time(trimmed.as_bytes()).map(read).transpose()?, "a time such as 12:00:00")
            }
            Duration(_) => {
                let read = |nanoseconds| of_nanoseconds(nanoseconds, None, to);
                (time::parse_duration(trimmed).map(read).transpose()?, "a duration such as PT1H30M or 90 minutes")
            }
            _ => {
                let exact = Decimal::parse(trimmed).filter(|_| !to.is_float()).map(|number| of_exact(number, to));
                let float = || Some(of_float(Scalar::F64(trimmed.parse().ok()?), to));
                (exact.or_else(float), if to == Bool { "true or false" } else { "a number" })
            }
        };
        value
            .ok_or_else(|| format!("`{text:.60}` is not {wanted}"))?
            .ok_or_else(|| format!("{to} cannot hold {trimmed:.60}"))
    }
}

/// A time without a zone is on the clock of `to`, and a time with one gives what its own clock shows.
fn of_nanoseconds(nanoseconds: i128, zone: Option<ir::Zone>, to: ColumnType) -> Result<Option<Datum>, String> {
    let nanoseconds = match (zone, to.zone()) {
        (Some(zone), None) => time::to_local(nanoseconds, zone)?,
        (None, Some(zone)) => time::from_local(nanoseconds, zone)?,
        _ => nanoseconds,
    };
    let nanoseconds = if let Time(_) = to { nanoseconds.rem_euclid(ColumnType::DAY_NANOSECONDS) } else { nanoseconds };
    Ok(to.tick().and_then(|tick| Datum::of_whole(nanoseconds.div_euclid(tick), to)))
}

fn of_exact(number: Decimal, to: ColumnType) -> Option<Datum> {
    let towards_zero = if number.digits < 0 { UnaryOp::Ceil } else { UnaryOp::Floor };
    match to {
        Bool => Datum::of_whole((number.digits != 0).into(), to),
        _ if to.is_float() => Some(Datum::Number(Scalar::F64(number.to_f64()).cast(to.storage()))),
        _ => Datum::of_whole(
            number.at_scale(to.scale(), if to.is_decimal() { UnaryOp::Round } else { towards_zero })?,
            to,
        ),
    }
}

fn of_float(number: Scalar, to: ColumnType) -> Option<Datum> {
    let (value, cast) = (number.to_f64(), number.cast(to.storage()));
    match to {
        _ if value.is_nan() => Some(Datum::Null),
        Bool => Datum::of_whole((value != 0.0).into(), to),
        _ if to.is_float() => (cast.to_f64().is_finite() == value.is_finite()).then_some(Datum::Number(cast)),
        // By its shortest text, so that 0.285 counts as the tie that it was written as.
        _ if to.is_decimal() => {
            let text = if value.abs() < 1e-20 { format!("{value:.38}") } else { number.to_string() };
            of_exact(Decimal::parse(&text)?, to)
        }
        _ => Datum::of_whole(number.to_i128(), to),
    }
}
