//! The operations that need the characters of a string, and not just its code.

use ir::ValueType;
use mdh::{Comparison, Scalar};

use crate::Datum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TextOp {
    /// By bytes.
    Compare(Comparison),
    /// Of a string and a pattern.
    Like {
        escape: Option<char>,
    },
    Upper,
    Lower,
    Trim,
    /// In characters.
    Length,
    Concat,
    /// Of a string, the position of a character from 1, and perhaps a count.
    Substring,
    Format,
    /// Missing unless it is a number.
    Parse,
}

impl TextOp {
    /// `ty` is the result's.
    pub fn apply(self, operands: &[Datum], ty: ValueType) -> Datum {
        let string = |text: &str| Datum::Text(text.into());
        let truth = |holds: bool| Datum::Number(Scalar::Ui8(holds.into()));
        match (self, operands) {
            _ if operands.contains(&Datum::Null) => Datum::Null,
            (Self::Compare(op), [Datum::Text(a), Datum::Text(b)]) => truth(op.holds(a, b)),
            (Self::Like { escape }, [Datum::Text(text), Datum::Text(pattern)]) => truth(is_like(text, pattern, escape)),
            (Self::Upper, [Datum::Text(text)]) => string(&text.to_uppercase()),
            (Self::Lower, [Datum::Text(text)]) => string(&text.to_lowercase()),
            (Self::Trim, [Datum::Text(text)]) => string(text.trim_matches(' ')),
            (Self::Length, [Datum::Text(text)]) => Datum::Number(Scalar::Si64(text.chars().count() as i64)),
            (Self::Concat, [Datum::Text(a), Datum::Text(b)]) => string(&format!("{a}{b}")),
            (Self::Substring, [Datum::Text(text), Datum::Number(start), rest @ ..]) => {
                let count = if let [Datum::Number(count)] = rest { Some(count.to_i128()) } else { None };
                string(&substring(text, start.to_i128(), count))
            }
            (Self::Format, [Datum::Number(Scalar::F32(number))]) => string(&format!("{number:?}")),
            (Self::Format, [Datum::Number(Scalar::F64(number))]) => string(&format!("{number:?}")),
            (Self::Format, [Datum::Number(number)]) => string(&number.to_i128().to_string()),
            (Self::Parse, [Datum::Text(text)]) => {
                let whole = text.trim().parse().map(Scalar::Si64).or_else(|_| text.trim().parse().map(Scalar::Ui64));
                let whole =
                    whole.ok().filter(|whole| ty.is_float() || whole.cast(ty.storage()).to_i128() == whole.to_i128());
                let number = whole.or_else(|| text.trim().parse().ok().filter(|x: &f64| !x.is_nan()).map(Scalar::F64));
                number.map_or(Datum::Null, |number| Datum::Number(number.cast(ty.storage())))
            }
            _ => unreachable!("the operands of {self:?} were typed"),
        }
    }
}

/// A negative start counts from the end, and a negative count goes backwards.
fn substring(text: &str, start: i128, count: Option<i128>) -> String {
    let length = text.chars().count() as i128;
    let first = if start < 0 { length + start } else { start - 1 };
    let other = count.map_or(length.max(first), |count| first + count);
    let [from, to] = [first.min(other), first.max(other)].map(|position| position.clamp(0, length) as usize);
    text.chars().take(to).skip(from).collect()
}

/// Only the latest `%` is ever retried, so no pattern takes more than the product of both lengths.
fn is_like(text: &str, pattern: &str, escape: Option<char>) -> bool {
    let (mut text, mut pattern, mut retry) = (text.chars(), pattern.chars(), None);
    loop {
        let fits = match pattern.next() {
            symbol @ Some(_) if symbol == escape => pattern.next().is_some_and(|own| text.next() == Some(own)),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(own) => text.next() == Some(own),
            None if text.as_str().is_empty() => return true,
            None => false,
        };
        if !fits {
            let Some((later, rest)) = &mut retry else { return false };
            if later.next().is_none() {
                return false;
            }
            (text, pattern) = (later.clone(), rest.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_characters_and_honour_their_escape() {
        for (text, pattern) in [("", "%"), ("größe", "gr__e"), ("abcabd", "%ab_"), ("aXbXc", "a%X%c"), ("5%", "5!%")]
        {
            assert!(is_like(text, pattern, Some('!')), "{text} {pattern}");
        }
        for (text, pattern) in [("", "_"), ("abc", "ab"), ("Abc", "a%"), ("55", "5!%"), ("a!", "a!")] {
            assert!(!is_like(text, pattern, Some('!')), "{text} {pattern}");
        }
        assert!(!is_like(&"a".repeat(2000), &format!("{}b", "%a".repeat(500)), None));
    }
}
