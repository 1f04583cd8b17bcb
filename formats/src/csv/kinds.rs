//! Telling the type of a frame's column from all its fields, where nothing states it.

use ir::{ColumnType, TimeUnit};
use mdh::ScalarType;
use relational::Moment;

use super::fields::{Field, Spelling, expected_mark};
use crate::Problem;
use crate::text::excerpt;

/// A set of the kinds of fields below.
pub type Kinds = u16;

const INTEGER: Kinds = 1;
/// Digits that no integer keeps: those of `00501`, or too many.
const CODE: Kinds = 1 << 1;
const POINT: Kinds = 1 << 2;
const COMMA: Kinds = 1 << 3;
/// Such as `1e3` or `inf`.
const OTHER_FLOAT: Kinds = 1 << 4;
const NAN: Kinds = 1 << 5;
const TRUTH: Kinds = 1 << 6;
const DATE: Kinds = 1 << 7;
const LOCAL_TIME: Kinds = 1 << 8;
const ZONED_TIME: Kinds = 1 << 9;
const NEEDS_NANOSECONDS: Kinds = 1 << 10;
const BEYOND_NANOSECONDS: Kinds = 1 << 11;
const WORD: Kinds = 1 << 12;

const FRACTIONS: Kinds = POINT | COMMA | OTHER_FLOAT;
const NUMBERS: Kinds = INTEGER | CODE | FRACTIONS;

/// What the fields of a column have been. Each first field comes with its line.
#[derive(Clone, Default)]
pub struct Seen {
    kinds: Kinds,
    has_quoted_missing: bool,
    first_word: Option<(u64, String)>,
    first_marked: [Option<(u64, String)>; 2],
    first_missing_word: Option<(u64, String)>,
}

impl Seen {
    /// Takes the number that `text` starts with, if it is one that nothing need be remembered of. Gives its length.
    #[inline]
    pub fn add_plain(&mut self, text: &[u8], ends: impl Fn(usize) -> bool) -> Option<usize> {
        let digits = |from: usize| text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let sign = usize::from(text.first() == Some(&b'-'));
        let whole = Some(digits(sign)).filter(|count| (1..=18).contains(count))?;
        let (kind, length) = match text.get(sign + whole) {
            Some(b'.') if self.kinds & POINT != 0 => (POINT, sign + whole + 1 + digits(sign + whole + 1)),
            _ => (if whole > 1 && text[sign] == b'0' { CODE } else { INTEGER }, sign + whole),
        };
        ends(length).then(|| self.kinds |= kind).map(|()| length)
    }

    pub fn add(&mut self, field: &Field, line: u64, spelling: &Spelling) {
        let (text, first) = (field.trimmed(), || (line, excerpt(field.trimmed())));
        if spelling.is_missing(field) {
            self.has_quoted_missing |= field.is_quoted;
            if spelling.missing.is_none() && !text.is_empty() && !field.is_quoted {
                self.first_missing_word.get_or_insert_with(first);
            }
            return;
        } else if self.kinds & WORD != 0 && (self.kinds & NUMBERS != 0 || text[0].is_ascii_alphabetic()) {
            return;
        }
        let kind = kind_of(field, spelling);
        self.kinds |= kind;
        match kind {
            POINT | COMMA => _ = self.first_marked[usize::from(kind == COMMA)].get_or_insert_with(first),
            _ if kind & (NUMBERS | NAN) == 0 => _ = self.first_word.get_or_insert_with(first),
            _ => {}
        }
    }

    #[must_use]
    pub fn followed_by(self, later: Self) -> Self {
        let ([point, comma], [later_point, later_comma]) = (self.first_marked, later.first_marked);
        Self {
            kinds: self.kinds | later.kinds,
            has_quoted_missing: self.has_quoted_missing || later.has_quoted_missing,
            first_word: self.first_word.or(later.first_word),
            first_marked: [point.or(later_point), comma.or(later_comma)],
            first_missing_word: self.first_missing_word.or(later.first_missing_word),
        }
    }

    /// Numbers with the `foreign_mark` count as words.
    pub fn ty(&self, foreign_mark: Kinds) -> ColumnType {
        let has_only = |allowed: Kinds| self.kinds & !(allowed | NAN) == 0;
        let (unit, either) = match self.kinds & NEEDS_NANOSECONDS {
            0 => (TimeUnit::Microsecond, BEYOND_NANOSECONDS),
            _ => (TimeUnit::Nanosecond, NEEDS_NANOSECONDS),
        };
        match self.kinds {
            0 if self.has_quoted_missing => ColumnType::Text,
            kinds if kinds & !NAN == INTEGER => ColumnType::SI64,
            kinds if has_only(NUMBERS & !foreign_mark) && (kinds & CODE == 0 || kinds & FRACTIONS != 0) => {
                ColumnType::F64
            }
            _ if has_only(TRUTH) => ColumnType::Bool,
            _ if has_only(DATE | BEYOND_NANOSECONDS) => ColumnType::Date,
            _ if has_only(DATE | LOCAL_TIME | either) => ColumnType::Timestamp(unit, None),
            _ if has_only(ZONED_TIME | either) => ColumnType::Timestamp(unit, Some(relational::utc())),
            _ => ColumnType::Text,
        }
    }

    /// Of a column of strings: why it is none of numbers, though it has some.
    pub fn remark(&self, label: &str, foreign_mark: Kinds) -> Option<Problem> {
        let marked =
            (foreign_mark != 0).then(|| self.first_marked[usize::from(foreign_mark == COMMA)].as_ref()).flatten();
        let (line, word) = self.first_word.iter().chain(marked).min().filter(|_| self.kinds & NUMBERS != 0)?;
        let advice = format!("if that stands for a missing value, read the file with missing={word:?}");
        Some(Problem::at(*line, format!("`{word}` is no number, so the column `{label:.60}` holds strings; {advice}")))
    }

    /// Of a column of strings.
    pub fn doubt(&self, label: &str) -> Option<Problem> {
        let (line, word) = self.first_missing_word.as_ref()?;
        let advice = format!(r#"missing={word:?} makes it missing, and missing="" keeps it"#);
        Some(Problem::at(
            *line,
            format!("`{word}` may be a missing value of the column `{label:.60}`, but was read as a string; {advice}"),
        ))
    }
}

fn kind_of(field: &Field, spelling: &Spelling) -> Kinds {
    let text = field.trimmed();
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) {
        let is_padded = digits.len() > 1 && digits[0] == b'0';
        let is_long = digits.len() > 18 && !matches!(spelling.number(field, ScalarType::Si64), Some(Ok(_)));
        return if is_padded || is_long { CODE } else { INTEGER };
    } else if let Some(Moment { nanoseconds, has_time, has_offset }) = Moment::parse(text) {
        let clock = [DATE, LOCAL_TIME, ZONED_TIME][usize::from(has_time) + usize::from(has_offset)];
        let needs = if nanoseconds % 1000 == 0 { 0 } else { NEEDS_NANOSECONDS };
        return clock | needs | if i64::try_from(nanoseconds).is_ok() { 0 } else { BEYOND_NANOSECONDS };
    }
    match spelling.number(field, ScalarType::F64) {
        Some(Ok(_)) if text.contains(&b'.') => POINT,
        Some(Ok(_)) if text.contains(&b',') => COMMA,
        Some(Ok(_)) if text.eq_ignore_ascii_case(b"nan") => NAN,
        Some(Ok(_)) if text.iter().any(u8::is_ascii_alphabetic) => OTHER_FLOAT,
        Some(Ok(_)) if matches!(spelling.number(field, ScalarType::Si64), Some(Ok(_))) => INTEGER,
        _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => TRUTH,
        _ => WORD,
    }
}

/// If columns of numbers have both decimal marks, the one that does not go with the separator.
pub fn foreign_mark(columns: &[Seen], separator: u8) -> Kinds {
    let numeric = columns.iter().filter(|seen| seen.ty(0) == ColumnType::F64);
    match numeric.fold(0, |all, seen| all | seen.kinds & (POINT | COMMA)) {
        marks if marks != POINT | COMMA => 0,
        _ if expected_mark(separator) == b'.' => COMMA,
        _ => POINT,
    }
}
