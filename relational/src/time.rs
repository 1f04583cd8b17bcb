//! Dates, times and durations as ISO 8601 text, and the offsets of time zones. All count in nanoseconds here.

use std::fmt::Write;

use ir::{ColumnType, TimeUnit, Zone};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, SpanRelativeTo, Timestamp, civil};

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = ColumnType::DAY_NANOSECONDS;
/// The calendar repeats after 400 years, which lets the library serve years beyond its own 9999.
const CYCLE_DAYS: i128 = 146_097;
const EPOCH: civil::Date = civil::date(1970, 1, 1);

/// What a date or a timestamp in text says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Since 1970: in UTC if it has an offset, and else on its own clock.
    pub nanoseconds: i128,
    pub has_time: bool,
    pub has_offset: bool,
}

pub fn utc() -> Zone {
    Zone::from("UTC").expect("it is short")
}

/// Takes `count` digits.
fn digits(text: &mut &[u8], count: usize) -> Option<i128> {
    let own = text.split_off(..count).filter(|own| own.iter().all(u8::is_ascii_digit))?;
    Some(own.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')).into())
}

/// Takes one of `symbols`.
fn skip(text: &mut &[u8], symbols: &[u8]) -> Option<u8> {
    text.first().filter(|first| symbols.contains(first))?;
    text.split_off_first().copied()
}

fn leading_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// Takes `HH:MM`, with seconds and their fraction if they follow.
fn clock(text: &mut &[u8]) -> Option<i128> {
    let hours = digits(text, 2).filter(|&hours| hours < 24)?;
    let sixtieths = |text: &mut &[u8]| digits(text, 2).filter(|&count| count < 60);
    let minutes = skip(text, b":").and_then(|_| sixtieths(text))?;
    let (mut seconds, mut fraction) = (0, 0);
    if skip(text, b":").is_some() {
        seconds = sixtieths(text)?;
        if skip(text, b".").is_some() {
            let count = Some(leading_digits(text)).filter(|count| (1..=9).contains(count))?;
            fraction = digits(text, count)? * 10_i128.pow(9 - count as u32);
        }
    }
    Some(((hours * 60 + minutes) * 60 + seconds) * SECOND + fraction)
}

/// Of all of `Z`, `+01`, `+0100`, `+01:00` or `+01:05:21`.
fn offset(mut text: &[u8]) -> Option<i128> {
    if [&b"Z"[..], b"z", b"UTC"].contains(&text) {
        return Some(0);
    }
    let (sign, mut seconds) = (if skip(&mut text, b"+-")? == b'-' { -1 } else { 1 }, 0);
    for (unit, bound) in [(3600, 24), (60, 60), (1, 60)] {
        seconds += unit * digits(&mut text, 2).filter(|&count| count < bound)?;
        if text.is_empty() {
            return Some(sign * seconds * SECOND);
        }
        skip(&mut text, b":");
    }
    None
}

impl Moment {
    /// `2024-01-31`, perhaps with a time after a space or a `T`, and an offset after that.
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::with_digits(text, 2)
    }

    /// Also `2024-1-5`, for text that is known to mean a date.
    pub(crate) fn parse_loosely(text: &str) -> Option<Self> {
        Self::with_digits(text.as_bytes(), 1)
    }

    /// The month and the day have at least `fewest` digits.
    fn with_digits(mut text: &[u8], fewest: usize) -> Option<Self> {
        let text = &mut text;
        let year = match skip(text, b"+-") {
            Some(sign) => {
                let count = Some(leading_digits(text)).filter(|count| (4..=12).contains(count))?;
                digits(text, count)? * if sign == b'-' { -1 } else { 1 }
            }
            None => digits(text, 4)?,
        } as i64;
        let mut part = || skip(text, b"-").and_then(|_| digits(text, leading_digits(text).clamp(fewest, 2)));
        let date = civil::Date::new(year.rem_euclid(400) as i16, part()? as i8, part()? as i8).ok()?;
        let days = days_since_epoch(year.into(), date.month().into(), date.day().into());
        let mut moment = Self { nanoseconds: days * DAY, has_time: !text.is_empty(), has_offset: false };
        if moment.has_time {
            moment.nanoseconds += skip(text, b"Tt ").and_then(|_| clock(text))?;
            moment.has_offset = !text.is_empty();
        }
        if moment.has_offset {
            moment.nanoseconds -= offset(text.trim_ascii_start())?;
        }
        Some(moment)
    }

    /// The coarsest type that holds it.
    pub fn ty(self) -> ColumnType {
        match self.has_time {
            true => ColumnType::Timestamp(coarsest_unit(self.nanoseconds), self.has_offset.then(utc)),
            false => ColumnType::Date,
        }
    }
}

pub(crate) fn coarsest_unit(nanoseconds: i128) -> TimeUnit {
    TimeUnit::ALL.into_iter().find(|unit| nanoseconds % unit.nanoseconds() == 0).expect("the last is the nanosecond")
}

pub(crate) fn parse_time(mut text: &[u8]) -> Option<i128> {
    clock(&mut text).filter(|_| text.is_empty())
}

/// `PT1H30M`, `90 minutes` or `01:30:00`. A day has 24 hours, and months have no length.
pub(crate) fn parse_duration(text: &str) -> Option<i128> {
    let in_days = || text.parse::<jiff::Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    text.parse::<SignedDuration>().ok().or_else(in_days).map(|duration| duration.as_nanos())
}

/// Its year, and the same day in a year that has the same calendar.
pub(crate) fn civil_date(days: i128) -> (i128, civil::Date) {
    let date = EPOCH + SignedDuration::from_hours(days.rem_euclid(CYCLE_DAYS) as i64 * 24);
    (i128::from(date.year()) + days.div_euclid(CYCLE_DAYS) * 400, date)
}

/// A `day` past the end of the month counts as its last.
pub(crate) fn days_since_epoch(year: i128, month: i128, day: i128) -> i128 {
    let first = civil::date(year.rem_euclid(400) as i16, month as i8, 1);
    let start = i128::from(first.duration_since(EPOCH).as_hours() / 24) + year.div_euclid(400) * CYCLE_DAYS;
    start + day.min(first.days_in_month().into()) - 1
}

pub(crate) fn format_date(days: i128) -> String {
    let (year, date) = civil_date(days);
    let (month, day) = (date.month(), date.day());
    match year {
        0..=9999 => format!("{year:04}-{month:02}-{day:02}"),
        _ => format!("{year:+05}-{month:02}-{day:02}"),
    }
}

/// With as many groups of three decimals as it needs.
pub(crate) fn format_time(nanoseconds: i128) -> String {
    let (seconds, unit) = (nanoseconds / SECOND, coarsest_unit(nanoseconds));
    let mut text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if unit != TimeUnit::Second {
        _ = write!(text, ".{:01$}", nanoseconds % SECOND / unit.nanoseconds(), 3 * unit as usize);
    }
    text
}

/// On the clock of its zone, with that clock's offset. An unknown zone is shown as UTC.
pub(crate) fn format_timestamp(nanoseconds: i128, zone: Option<Zone>) -> String {
    let local = zone.and_then(|zone| to_local(nanoseconds, zone).ok()).unwrap_or(nanoseconds);
    let suffix = match local - nanoseconds {
        _ if zone.is_none() => String::new(),
        0 => "Z".into(),
        offset => {
            let size = format_time(offset.abs());
            format!("{}{}", if offset < 0 { '-' } else { '+' }, size.strip_suffix(":00").unwrap_or(&size))
        }
    };
    format!("{} {}{suffix}", format_date(local.div_euclid(DAY)), format_time(local.rem_euclid(DAY)))
}

/// By a pattern of `strftime`, on a clock that is `offset` ahead of UTC.
pub(crate) fn format_as(pattern: &str, local: i128, offset: i128) -> Result<String, jiff::Error> {
    let zone = TimeZone::fixed(Offset::from_seconds((offset / SECOND) as i32)?);
    let time = Timestamp::from_nanosecond(local - offset)?.to_zoned(zone);
    // In SQL the fraction always has six digits.
    let pattern = Vec::from_iter(pattern.split("%%").map(|part| part.replace("%f", "%6f"))).join("%%");
    jiff::fmt::strtime::format(pattern, &time)
}

pub(crate) fn format_duration(nanoseconds: i128) -> String {
    SignedDuration::new((nanoseconds / SECOND) as i64, (nanoseconds % SECOND) as i32).to_string()
}

pub(crate) fn is_utc(zone: Zone) -> bool {
    offset(zone.as_bytes()) == Some(0) || &zone == "Etc/UTC"
}

fn rules(zone: Zone) -> Result<TimeZone, String> {
    let fixed = offset(zone.as_bytes()).and_then(|offset| Offset::from_seconds((offset / SECOND) as i32).ok());
    fixed
        .map(TimeZone::fixed)
        .or_else(|| TimeZone::get(&zone).ok())
        .ok_or_else(|| format!("the time zone `{zone}` is unknown"))
}

/// A time within the library's range at which every zone has the offset that it has at this one.
fn within_rules(nanoseconds: i128) -> Timestamp {
    let (cycle, seconds) = (CYCLE_DAYS * DAY / SECOND, nanoseconds.div_euclid(SECOND));
    let seconds = if seconds > 2 * cycle { cycle + seconds % cycle } else { seconds.max(-cycle) };
    Timestamp::from_second(seconds as i64).expect("it lies between the years 1570 and 2770")
}

pub(crate) fn to_local(instant: i128, zone: Zone) -> Result<i128, String> {
    Ok(instant + i128::from(rules(zone)?.to_offset(within_rules(instant)).seconds()) * SECOND)
}

/// A time that the clock shows twice is the earlier one, and one that it skips moves forward.
pub(crate) fn from_local(local: i128, zone: Zone) -> Result<i128, String> {
    let shown = within_rules(local);
    let instant = rules(zone)?.to_timestamp(Offset::UTC.to_datetime(shown)).map_err(|error| error.to_string())?;
    Ok(local + instant.as_nanosecond() - shown.as_nanosecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_shown_in_their_zone_and_read_back() {
        for (text, zone) in [
            ("1969-12-31 23:59:59.999999999", None),
            ("9999-12-31 23:59:59.250", None),
            ("+290000-12-30 23:00:00Z", Some("UTC")),
            ("-0044-03-15 12:00:00", None),
            ("2024-01-31 00:30:00+01:00", Some("Europe/Vienna")),
            ("9999-07-01 00:30:00+02:00", Some("Europe/Vienna")),
            ("1850-01-01 00:00:00+01:05:21", Some("Europe/Vienna")),
            ("2024-02-29 12:00:00-03:30", Some("-03:30")),
        ] {
            let moment = Moment::parse(text.as_bytes()).unwrap();
            assert_eq!(format_timestamp(moment.nanoseconds, zone.map(|zone| zone.parse().unwrap())), text);
        }
        assert_eq!(Moment::parse(b"2023-11-14T23:13:20+0100").unwrap().nanoseconds, 1_700_000_000 * SECOND);
        for text in
            ["2023-02-29", "2024-1-5", "2024-01-31 24:00", "2024-01-31 12", "2024-01-31x", "20240131", "+1-01-01"]
        {
            assert_eq!(Moment::parse(text.as_bytes()), None, "{text}");
        }
    }
}
