//! What a single field holds: a number with either decimal mark, a missing value, a label or a string.

use std::borrow::Cow;

use mdh::{Scalar, ScalarType};

use super::records::Separator;
use crate::formats::numbers;
use crate::formats::text::{Fault, excerpt};

#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// Without the quotes around it, but with those in it still doubled.
    pub bytes: &'a [u8],
    pub is_quoted: bool,
}

impl<'a> Field<'a> {
    pub fn is_empty(self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    pub fn is_missing(self) -> bool {
        const WORDS: [&str; 8] = ["", "na", "n/a", "#n/a", "<na>", "null", "none", "?"];
        WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(self.bytes.trim_ascii()))
    }

    /// `None` if it is no number at all, and a reason if `ty` cannot hold it.
    pub fn number(self, ty: ScalarType) -> Option<Result<Scalar, String>> {
        let text = str::from_utf8(self.bytes).ok()?.trim();
        let text = if text.is_ascii() { Cow::Borrowed(text) } else { text.replace('\u{2212}', "-").into() };
        let Some((whole, fraction)) = text.split_once(',') else { return numbers::parse(&text, ty) };
        let is_decimal_comma = fraction.starts_with(|c: char| c.is_ascii_digit());
        is_decimal_comma.then(|| numbers::parse(&[whole, fraction].join("."), ty))?
    }

    pub fn is_number(self) -> bool {
        self.number(ScalarType::F64).is_some()
    }

    /// Neither a number nor missing.
    pub fn is_word(self) -> bool {
        !self.is_missing() && !self.is_number()
    }

    /// Whether it could be part of a header or title. A mistyped number, a missing value or a spreadsheet's error
    /// such as `#DIV/0!` is not.
    pub fn is_label(self) -> bool {
        let text = String::from_utf8_lossy(self.bytes.trim_ascii());
        let is_error = text.starts_with('#') && text.ends_with(['!', '?']) && !text.contains(' ');
        let starts_with_letter = text.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_alphabetic);
        text.is_empty() || starts_with_letter && !is_error && self.is_word()
    }

    pub fn string(self) -> Result<Cow<'a, str>, Fault<'a>> {
        let text = str::from_utf8(self.bytes).map_err(|_| {
            Fault::new(self.bytes, format!("`{}` is not UTF-8; save the file as CSV UTF-8", excerpt(self.bytes)))
        })?;
        Ok(if self.is_quoted && text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() })
    }
}

/// How points and commas are used in numbers, for either may group thousands.
#[derive(Clone, Copy, Default)]
pub struct Marks<'a> {
    point: Option<Use<'a>>,
    comma: Option<Use<'a>>,
}

#[derive(Clone, Copy)]
struct Use<'a> {
    first: &'a [u8],
    /// Whether it stood anywhere that no thousands separator could.
    is_decimal: bool,
}

impl<'a> Marks<'a> {
    /// After that, a number without a comma has nothing to add.
    #[inline]
    pub fn has_decimal_point(&self) -> bool {
        self.point.is_some_and(|point| point.is_decimal)
    }

    #[inline]
    pub fn note(&mut self, number: &'a [u8]) {
        let Some(at) = number.iter().position(|byte| matches!(byte, b'.' | b',')) else { return };
        let mark = if number[at] == b'.' { &mut self.point } else { &mut self.comma };
        let mark = mark.get_or_insert(Use { first: number.trim_ascii(), is_decimal: false });
        mark.is_decimal = mark.is_decimal || !may_be_grouped(&number[..at], number[at + 1..].trim_ascii());
    }

    pub fn followed_by(self, later: Self) -> Self {
        let join = |own: Option<Use<'a>>, later: Option<Use<'a>>| match (own, later) {
            (Some(own), Some(later)) => Some(Use { is_decimal: own.is_decimal || later.is_decimal, ..own }),
            _ => own.or(later),
        };
        Self { point: join(self.point, later.point), comma: join(self.comma, later.comma) }
    }

    /// Without the text, so that a refusal has no place.
    pub fn unplaced(self) -> Marks<'static> {
        let unplaced = |mark: Option<Use>| mark.map(|Use { is_decimal, .. }| Use { first: &[], is_decimal });
        Marks { point: unplaced(self.point), comma: unplaced(self.comma) }
    }

    /// Refuses a file that leaves open whether the mark that is not expected in it groups digits.
    pub fn check(self, separator: Separator, columns: usize) -> Result<(), Fault<'a>> {
        // Where semicolons part the fields, commas are expected to be decimal and points are not.
        let expects_commas = separator.0 == b';' && columns > 1;
        let (number, reason) = match (self.point, self.comma, if expects_commas { self.point } else { self.comma }) {
            (Some(point), Some(comma), _) => (
                std::cmp::max_by_key(point.first, comma.first, |number| number.as_ptr()),
                "this file has both points and commas in its numbers, so one may group digits".to_owned(),
            ),
            (_, _, Some(Use { first, is_decimal: false })) => {
                let (fraction, thousands) = (excerpt(first).replace(',', "."), excerpt(first).replace([',', '.'], ""));
                (first, format!("it may be {fraction} or {thousands}"))
            }
            _ => return Ok(()),
        };
        let advice = "save the file with commas between fields, decimal points and no grouped digits";
        Err(Fault::new(number, format!("`{}` is ambiguous: {reason}; {advice}", excerpt(number))))
    }
}

/// As in `1,234`, but not in `0,234` or `1,23`.
fn may_be_grouped(before: &[u8], after: &[u8]) -> bool {
    let digits = &before[before.iter().take_while(|byte| !byte.is_ascii_digit()).count()..];
    (1..=3).contains(&digits.len()) && digits[0] != b'0' && after.len() == 3 && after.iter().all(u8::is_ascii_digit)
}
