//! The parts of dates and times, and steps of months and days. A timestamp with a zone is seen on the clock of that zone.

use ir::ColumnType;

use crate::time::{self, DAY, SECOND, civil_date, days_since_epoch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Year,
    Quarter,
    Month,
    /// As ISO 8601 counts them, from Monday.
    Week,
    Day,
    Hour,
    Minute,
    Second,
    /// From 0 for Sunday.
    DayOfWeek,
    /// From 1 for Monday.
    IsoDayOfWeek,
    DayOfYear,
}

impl Field {
    /// In any case, and in the singular or the plural.
    pub fn named(name: &str) -> Result<Self, String> {
        let lower = name.to_lowercase();
        Ok(match lower.strip_suffix('s').unwrap_or(&lower) {
            "year" => Self::Year,
            "quarter" => Self::Quarter,
            "month" => Self::Month,
            "week" => Self::Week,
            "day" => Self::Day,
            "hour" => Self::Hour,
            "minute" => Self::Minute,
            "second" => Self::Second,
            "dow" | "dayofweek" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" | "dayofyear" => Self::DayOfYear,
            _ => return Err(format!("the part `{name:.40}` of a time is not supported")),
        })
    }

    /// Its months, days and seconds, if it is a length of time.
    pub fn length(self) -> Option<[i64; 3]> {
        Some(match self {
            Self::Year => [12, 0, 0],
            Self::Quarter => [3, 0, 0],
            Self::Month => [1, 0, 0],
            Self::Week => [0, 7, 0],
            Self::Day => [0, 1, 0],
            Self::Hour => [0, 0, 3600],
            Self::Minute => [0, 0, 60],
            Self::Second => [0, 0, 1],
            Self::DayOfWeek | Self::IsoDayOfWeek | Self::DayOfYear => return None,
        })
    }
}

/// A date, a time or a timestamp, in nanoseconds since 1970 on its own clock.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    nanoseconds: i128,
    /// How far that clock is ahead of UTC.
    offset: i128,
    ty: ColumnType,
}

fn tick(ty: ColumnType) -> i128 {
    if let ColumnType::Time(unit) | ColumnType::Timestamp(unit, _) = ty { unit.nanoseconds() } else { DAY }
}

impl Local {
    pub fn of(ticks: i128, ty: ColumnType) -> Result<Self, String> {
        let instant = ticks * tick(ty);
        let nanoseconds =
            if let ColumnType::Timestamp(_, Some(zone)) = ty { time::to_local(instant, zone)? } else { instant };
        Ok(Self { nanoseconds, offset: nanoseconds - instant, ty })
    }

    pub fn part(self, field: Field) -> i128 {
        let (days, seconds) = (self.nanoseconds.div_euclid(DAY), self.nanoseconds.rem_euclid(DAY) / SECOND);
        let (year, date) = civil_date(days);
        match field {
            Field::Year => year,
            Field::Quarter => i128::from(date.month() + 2) / 3,
            Field::Month => date.month().into(),
            Field::Week => date.iso_week_date().week().into(),
            Field::Day => date.day().into(),
            Field::Hour => seconds / 3600,
            Field::Minute => seconds / 60 % 60,
            Field::Second => seconds % 60,
            Field::DayOfWeek => date.weekday().to_sunday_zero_offset().into(),
            Field::IsoDayOfWeek => date.weekday().to_monday_one_offset().into(),
            Field::DayOfYear => date.day_of_year().into(),
        }
    }

    pub fn formatted(self, pattern: &str) -> Result<String, String> {
        time::format_as(pattern, self.nanoseconds, self.offset).map_err(|why| format!("`{pattern:.60}` failed: {why}"))
    }

    /// The ticks of the start of its year, month and so on. `field` has a length.
    pub fn truncated(self, field: Field) -> Result<i128, String> {
        let [months, days, seconds] = field.length().unwrap_or([0, 1, 0]).map(i128::from);
        let day = match (months, days) {
            // An hour that the clock shows twice stays the one that it is.
            (0, 0) => {
                return Ok(
                    (self.nanoseconds - self.nanoseconds.rem_euclid(seconds * SECOND) - self.offset) / tick(self.ty)
                );
            }
            (0, _) => self.nanoseconds.div_euclid(DAY) - (self.part(Field::IsoDayOfWeek) - 1) % days,
            _ => days_since_epoch(self.part(Field::Year), (self.part(Field::Month) - 1) / months * months + 1, 1),
        };
        self.ticks_at(day * DAY)
    }

    /// The ticks of the same time of day. A day that the new month lacks becomes its last.
    pub fn shifted(self, months: i128, days: i128) -> Result<i128, String> {
        let month = 12 * self.part(Field::Year) + self.part(Field::Month) - 1 + months;
        let day = days_since_epoch(month.div_euclid(12), month.rem_euclid(12) + 1, self.part(Field::Day)) + days;
        self.ticks_at(day.saturating_mul(DAY).clamp(-1 << 100, 1 << 100) + self.nanoseconds.rem_euclid(DAY))
    }

    fn ticks_at(self, local: i128) -> Result<i128, String> {
        let instant = match self.ty {
            _ if local == self.nanoseconds => local - self.offset,
            ColumnType::Timestamp(_, Some(zone)) => time::from_local(local, zone)?,
            _ => local,
        };
        Ok(instant / tick(self.ty))
    }
}
