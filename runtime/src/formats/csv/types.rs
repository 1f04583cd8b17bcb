//! Telling the types of a frame's columns where nothing states them.

use ir::ValueType;
use mdh::ScalarType;

use super::body::Body;
use super::fields::Field;
use crate::formats::numbers;
use crate::formats::text::{Fault, excerpt};
use crate::parallel;

/// Looks at every row, so that no late value is a surprise.
pub fn infer<'a>(body: &Body<'a, '_>) -> Result<Vec<ValueType>, Fault<'a>> {
    let pieces = parallel::try_map(&body.pieces, |piece| {
        let mut columns = vec![Seen::default(); body.columns];
        for record in body.records(piece) {
            let (mut fields, mut count) = (body.separator.fields(record), 0);
            for (seen, field) in columns.iter_mut().zip(&mut fields) {
                seen.add(field?);
                count += 1;
            }
            if count < body.columns || fields.next().is_some() {
                body.check_width(record)?;
            }
        }
        Ok::<_, Fault>(columns)
    })?;
    let ty = |column: usize| pieces.iter().map(|piece| piece[column]).fold(Seen::default(), Seen::join).ty(column);
    (0..body.columns).map(ty).collect()
}

/// What the fields of a column have been.
#[derive(Clone, Copy, Default)]
struct Seen<'a> {
    numbers: usize,
    words: usize,
    first_word: Option<&'a [u8]>,
    has_fraction: bool,
    has_missing: bool,
    /// An integer that `f64` may round.
    has_long_integer: bool,
    /// Digits that no number keeps: those of `00501`, or too many.
    has_code: bool,
}

impl<'a> Seen<'a> {
    fn add(&mut self, field: Field<'a>) {
        let text = field.bytes.trim_ascii();
        let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
        if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) {
            let (is_padded, is_long) = (digits.len() > 1 && digits[0] == b'0', digits.len() > 15);
            self.has_code |= is_padded || is_long && !matches!(field.number(ScalarType::Si64), Some(Ok(_)));
            self.has_long_integer |= is_long;
            self.numbers += 1;
        } else if numbers::prefix(text, ScalarType::F64).is_some_and(|(_, length)| length == text.len()) {
            self.has_fraction = true;
            self.numbers += 1;
        } else if field.is_missing() {
            self.has_missing = true;
        } else if field.is_number() {
            self.has_fraction |= text.iter().any(|byte| byte.is_ascii_alphabetic() || b".,".contains(byte));
            self.numbers += 1;
        } else {
            self.first_word.get_or_insert(text);
            self.words += 1;
        }
    }

    fn join(self, later: Self) -> Self {
        Self {
            numbers: self.numbers + later.numbers,
            words: self.words + later.words,
            first_word: self.first_word.or(later.first_word),
            has_fraction: self.has_fraction || later.has_fraction,
            has_missing: self.has_missing || later.has_missing,
            has_long_integer: self.has_long_integer || later.has_long_integer,
            has_code: self.has_code || later.has_code,
        }
    }

    fn ty(self, column: usize) -> Result<ValueType, Fault<'a>> {
        let holds_codes = !self.has_fraction && (self.has_code || self.has_long_integer && self.has_missing);
        match self.first_word {
            _ if holds_codes || self.numbers <= self.words => Ok(ValueType::Text),
            Some(word) => {
                let place = format!("`{}` in field {}", excerpt(word), column + 1);
                let advice = "correct it, or give the column the type str in a .meta file";
                Err(Fault::new(word, format!("{place} is not a number, but most of its column is; {advice}")))
            }
            None if self.has_fraction || self.has_missing => Ok(ValueType::F64),
            None => Ok(ValueType::SI64),
        }
    }
}
