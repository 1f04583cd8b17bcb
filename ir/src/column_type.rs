//! The types of a frame's columns: those of a matrix's cells, and the others that Arrow has.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use arrayvec::ArrayString;
use mdh::ScalarType;

use crate::ValueType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ColumnType {
    Bool,
    Size,
    Number(ScalarType),
    Text,
    /// `precision` digits, of which `scale` follow the point.
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Days since 1970.
    Date,
    /// Since midnight.
    Time(TimeUnit),
    /// Since 1970: in UTC if it has a zone, and else on an unknown clock.
    Timestamp(TimeUnit, Option<Zone>),
    Duration(TimeUnit),
    /// Values that are carried along but never looked into, by what they are: `list`, `struct`, `map`, `binary` or `other`.
    Opaque(&'static str),
}

/// From the coarsest to the finest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimeUnit {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

/// A name such as `Europe/Vienna`, or an offset such as `+05:30`.
pub type Zone = ArrayString<40>;

impl TimeUnit {
    pub const ALL: [Self; 4] = [Self::Second, Self::Millisecond, Self::Microsecond, Self::Nanosecond];

    pub fn nanoseconds(self) -> i128 {
        1000_i128.pow(3 - self as u32)
    }

    fn symbol(self) -> &'static str {
        ["s", "ms", "us", "ns"][self as usize]
    }
}

impl ColumnType {
    pub const SI64: Self = Self::Number(ScalarType::Si64);
    pub const UI64: Self = Self::Number(ScalarType::Ui64);
    pub const F32: Self = Self::Number(ScalarType::F32);
    pub const F64: Self = Self::Number(ScalarType::F64);
    pub const MAX_PRECISION: u8 = 38;
    /// The most digits that an `si64` is sure to hold.
    pub const NARROW_PRECISION: u8 = 18;
    pub const DAY_NANOSECONDS: i128 = 86_400_000_000_000;

    pub fn storage(self) -> ScalarType {
        match self {
            Self::Bool => ScalarType::Ui8,
            Self::Number(ty) => ty,
            Self::Date => ScalarType::Si32,
            _ if self.is_coded() => ScalarType::Ui32,
            _ => ScalarType::Si64,
        }
    }

    /// Whether a cell is the position of its value in a dictionary.
    pub fn is_coded(self) -> bool {
        matches!(self, Self::Text | Self::Opaque(_)) || self.is_wide_decimal()
    }

    pub fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal { .. })
    }

    pub fn is_wide_decimal(self) -> bool {
        matches!(self, Self::Decimal { precision, .. } if precision > Self::NARROW_PRECISION)
    }

    pub fn is_float(self) -> bool {
        self.storage().is_float()
    }

    /// Booleans count.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Bool | Self::Size | Self::Number(_)) && !self.is_float()
    }

    pub fn is_numeric(self) -> bool {
        self.is_integer() || self.is_float() || self.is_decimal()
    }

    /// The digits after the point, which only a decimal has.
    pub fn scale(self) -> u8 {
        if let Self::Decimal { scale, .. } = self { scale } else { 0 }
    }

    /// The nanoseconds that a cell counts in, if it is a date, a time or a duration.
    pub fn tick(self) -> Option<i128> {
        match self {
            Self::Date => Some(Self::DAY_NANOSECONDS),
            Self::Time(unit) | Self::Timestamp(unit, _) | Self::Duration(unit) => Some(unit.nanoseconds()),
            _ => None,
        }
    }

    pub fn zone(self) -> Option<Zone> {
        if let Self::Timestamp(_, zone) = self { zone } else { None }
    }

    /// Of the whole numbers that stand for its values: a decimal's digits, or a time's ticks.
    pub fn range(self) -> RangeInclusive<i128> {
        match self {
            Self::Bool => 0..=1,
            Self::Decimal { precision, .. } => 1 - 10_i128.pow(precision.into())..=10_i128.pow(precision.into()) - 1,
            _ => self.storage().lowest().to_i128()..=self.storage().highest().to_i128(),
        }
    }

    /// If a matrix can hold it as it is.
    pub fn as_cell(self) -> Option<ValueType> {
        match self {
            Self::Bool => Some(ValueType::Bool),
            Self::Size => Some(ValueType::Size),
            Self::Number(ty) => Some(ValueType::Number(ty)),
            Self::Text => Some(ValueType::Text),
            _ => None,
        }
    }

    /// What a matrix holds its values as: decimals as floats, and dates and times as their text.
    pub fn in_matrix(self) -> ValueType {
        self.as_cell().unwrap_or(if self.is_decimal() { ValueType::F64 } else { ValueType::Text })
    }

    /// Whether they differ at most as `size` does from `si64`.
    pub fn is_like(self, other: Self) -> bool {
        self == other || [self, other].iter().all(|ty| [Self::Size, Self::SI64].contains(ty))
    }

    /// What messages call its values.
    pub fn plural(self) -> String {
        match self {
            Self::Text => "strings".into(),
            Self::Date => "dates".into(),
            Self::Time(_) => "times of day".into(),
            Self::Timestamp(..) => "timestamps".into(),
            Self::Duration(_) => "durations".into(),
            Self::Opaque(kind) => format!("{kind} values"),
            _ => "numbers".into(),
        }
    }
}

impl From<ValueType> for ColumnType {
    fn from(ty: ValueType) -> Self {
        match ty {
            ValueType::Bool => Self::Bool,
            ValueType::Size => Self::Size,
            ValueType::Number(_) | ValueType::Literal => Self::Number(ty.storage()),
            ValueType::Text => Self::Text,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Date => f.write_str("date"),
            Self::Time(unit) => write!(f, "time({})", unit.symbol()),
            Self::Timestamp(unit, None) => write!(f, "timestamp({})", unit.symbol()),
            Self::Timestamp(unit, Some(zone)) => write!(f, "timestamp({},{zone})", unit.symbol()),
            Self::Duration(unit) => write!(f, "duration({})", unit.symbol()),
            Self::Opaque(kind) => f.write_str(kind),
            _ => self.as_cell().expect("the others are types of cells").fmt(f),
        }
    }
}

/// The reverse of `Display`. A unit that is left out is the microsecond.
impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, arguments) = text.strip_suffix(')').and_then(|open| open.split_once('(')).unwrap_or((text, ""));
        let arguments: Vec<_> = arguments.split_terminator(',').map(str::trim).collect();
        let unit = || match arguments.first() {
            Some(&symbol) => TimeUnit::ALL.into_iter().find(|unit| unit.symbol() == symbol),
            None => Some(TimeUnit::Microsecond),
        };
        let decimal = |precision: &str, scale: &str| {
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            ((1..=Self::MAX_PRECISION).contains(&precision) && scale <= precision)
                .then_some(Self::Decimal { precision, scale })
        };
        let ty = match (name.trim(), &arguments[..]) {
            ("bool", []) => Some(Self::Bool),
            ("str", []) => Some(Self::Text),
            ("date", []) => Some(Self::Date),
            ("decimal", [precision]) => decimal(precision, "0"),
            ("decimal", [precision, scale]) => decimal(precision, scale),
            ("time", [] | [_]) => unit().map(Self::Time),
            ("duration", [] | [_]) => unit().map(Self::Duration),
            ("timestamp", [] | [_]) => unit().map(|unit| Self::Timestamp(unit, None)),
            ("timestamp", [_, zone]) => {
                unit().zip(zone.parse().ok()).map(|(unit, zone)| Self::Timestamp(unit, Some(zone)))
            }
            (name, []) => {
                let opaque = ["list", "struct", "map", "binary", "other"].into_iter().find(|kind| *kind == name);
                ScalarType::from_name(name).map(Self::Number).or(opaque.map(Self::Opaque))
            }
            _ => None,
        };
        ty.ok_or_else(|| {
            let numbers = ScalarType::ALL.map(ScalarType::name).join(", ");
            format!(
                "`{text:.60}` is not one of {numbers}, bool, str, date, time, timestamp, timestamp(UNIT,ZONE), duration \
                 and decimal(PRECISION,SCALE), which has at most 38 digits"
            )
        })
    }
}
