//! The values of literals.

use mdh::Scalar;

use crate::ast::Literal;
use crate::{Cursor, Diagnostic, Parsed, Token};

impl Cursor<'_> {
    /// Takes a literal, with its minus sign, if one comes next.
    pub fn literal(&mut self) -> Parsed<Option<Literal>> {
        let start = self.span();
        let literal = self.attempt(|cursor| {
            let negative = cursor.eat("-");
            let (token, text) = (cursor.peek(), cursor.text());
            cursor.advance();
            let float = |value: f64| Ok(Literal::Number(Scalar::F64(if negative { -value } else { value })));
            Some(match (token, text) {
                (Token::Number, _) => number(text, negative).map(Literal::Number),
                (Token::Name, "nan" | "nanf") => float(f64::NAN),
                (Token::Name, "inf" | "inff") => float(f64::INFINITY),
                (Token::Name, "true" | "false") if !negative => Ok(Literal::Bool(text == "true")),
                (Token::Text, _) if !negative => unescape(&text[1..text.len() - 1]).map(Literal::Text),
                _ => return None,
            })
        });
        literal.transpose().map_err(|message| Diagnostic::new(self.since(start), message))
    }
}

fn number(text: &str, negative: bool) -> Result<Scalar, String> {
    let malformed = || format!("`{text:.60}` is not a number; numbers look like 12, 1_000, 7u, 0.5, 1.5f or 1e-3");
    let body = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let (mantissa, exponent) = body.split_once(['e', 'E']).map_or((body, None), |(m, e)| (m, Some(e)));
    let (whole, fraction) = mantissa.split_once('.').map_or((mantissa, None), |(w, f)| (w, Some(f)));
    let is_digits = |part: &str| {
        part.split(['_', '\'']).all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let well_formed = is_digits(whole)
        && (whole == "0" || !whole.starts_with('0'))
        && fraction.is_none_or(is_digits)
        && exponent.is_none_or(|exponent| is_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent)));
    if !well_formed {
        return Err(malformed());
    }
    let digits = body.replace(['_', '\''], "");
    let signed = if negative { format!("-{digits}") } else { digits.clone() };
    let (value, ty) = match (fraction.or(exponent).is_some(), &text[body.len()..]) {
        (true, "") => (signed.parse().ok().filter(|x: &f64| x.is_finite()).map(Scalar::F64), "f64"),
        (true, "f") => (signed.parse().ok().filter(|x: &f32| x.is_finite()).map(Scalar::F32), "f32"),
        (false, "" | "l") => (signed.parse().ok().map(Scalar::Si64), "si64"),
        (false, "u" | "ull" | "z") => {
            (digits.parse().ok().map(|x: u64| Scalar::Ui64(if negative { x.wrapping_neg() } else { x })), "ui64")
        }
        _ => return Err(malformed()),
    };
    value.ok_or_else(|| format!("`{text:.60}` is out of range for {ty}"))
}

fn unescape(quoted: &str) -> Result<String, String> {
    let mut text = String::with_capacity(quoted.len());
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        text.push(match (character == '\\').then(|| characters.next()).flatten() {
            None => character,
            Some('b') => '\u{8}',
            Some('f') => '\u{c}',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some(escaped @ ('"' | '\\')) => escaped,
            Some(other) => {
                return Err(format!("unknown escape `\\{}`; write `\\\\` for a backslash", other.escape_debug()));
            }
        });
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_their_type_from_their_form() {
        assert_eq!(number("1_000'000", false), Ok(Scalar::Si64(1_000_000)));
        assert_eq!(number("9223372036854775808", true), Ok(Scalar::Si64(i64::MIN)));
        assert_eq!(number("18446744073709551615u", false), Ok(Scalar::Ui64(u64::MAX)));
        assert_eq!(number("1.2e5f", false), Ok(Scalar::F32(1.2e5)));
        assert_eq!(number("1e-05", true), Ok(Scalar::F64(-1e-5)));
    }

    #[test]
    fn malformed_and_oversized_numbers_are_refused() {
        for text in ["1.", "01.0", "1__0", "1_", "1e", "1e+", "1f", "1.5u", "12abc", "9223372036854775808", "1e999"] {
            assert!(number(text, false).is_err(), "{text}");
        }
    }
}
