//! MLIR's words, strings and numbers. What may come next decides how the text is split, so there are no tokens.

use ir::{Constant, ValueType};
use mdh::{Scalar, ScalarType};

use crate::ast::Name;
use crate::{Diagnostic, Parsed, Span};

/// It always stands before something other than space and comments.
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Of what was taken last.
    end: usize,
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_$.".contains(character)
}

fn length_while(text: &str, holds: impl Fn(char) -> bool) -> usize {
    text.find(|character| !holds(character)).unwrap_or(text.len())
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scanner = Self { text, at: 0, end: 0 };
        scanner.take(0);
        scanner
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take(&mut self, bytes: usize) -> Name {
        let (text, span) = (self.rest()[..bytes].into(), Span::new(self.at as u32, (self.at + bytes) as u32));
        (self.at, self.end) = (self.at + bytes, self.at + bytes);
        loop {
            self.at += length_while(self.rest(), char::is_whitespace);
            if !self.at("//") {
                return Name { text, span };
            }
            self.at += length_while(self.rest(), |character| character != '\n');
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest().is_empty()
    }

    pub fn at(&self, start: &str) -> bool {
        self.rest().starts_with(start)
    }

    pub fn at_number(&self) -> bool {
        self.rest().starts_with(|first: char| first == '-' || first.is_ascii_digit())
    }

    /// The word or the character that is next.
    pub fn here(&self) -> Span {
        let first = self.rest().chars().next().map_or(0, char::len_utf8);
        Span::new(self.at as u32, (self.at + length_while(self.rest(), is_in_word).max(first)) as u32)
    }

    /// From `start` to the end of what was taken last.
    pub fn since(&self, start: Span) -> Span {
        Span::new(start.start, self.end as u32)
    }

    pub fn unexpected(&self, wanted: &str) -> Diagnostic {
        match self.is_at_end() {
            true => Diagnostic::new(
                Span::new(self.end as u32, self.end as u32),
                format!("expected {wanted}, but the file ends"),
            ),
            false => {
                Diagnostic::new(self.here(), format!("expected {wanted}, found `{}`", &self.text[self.here().range()]))
            }
        }
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        self.at(symbol).then(|| self.take(symbol.len())).is_some()
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        length_while(self.rest(), is_in_word) == word.len() && self.eat(word)
    }

    pub fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected(&format!("`{symbol}`"))) }
    }

    pub fn word(&mut self, wanted: &str) -> Parsed<Name> {
        match length_while(self.rest(), is_in_word) {
            0 => Err(self.unexpected(wanted)),
            length => Ok(self.take(length)),
        }
    }

    /// A name such as `%0` or `!matrix`, with its sigil.
    pub fn named(&mut self, sigil: char, wanted: &str) -> Parsed<Name> {
        match self.rest().strip_prefix(sigil).map(|name| length_while(name, |it| is_in_word(it) || it == '-')) {
            None | Some(0) => Err(self.unexpected(wanted)),
            Some(length) => Ok(self.take(1 + length)),
        }
    }

    pub fn count(&mut self) -> Parsed<usize> {
        let Name { text, span } = self.word("a count")?;
        text.parse::<u32>()
            .map(|count| count as usize)
            .map_err(|_| Diagnostic::new(span, format!("`{text}` is no count")))
    }

    pub fn word_or_string(&mut self, wanted: &str) -> Parsed<Name> {
        if self.at("\"") { self.string() } else { self.word(wanted) }
    }

    pub fn string(&mut self) -> Parsed<Name> {
        let (bytes, span) = self.bytes()?;
        let text = String::from_utf8(bytes).map_err(|_| Diagnostic::new(span, "this string is not UTF-8 text"))?;
        Ok(Name { text, span })
    }

    /// Of the string that is next.
    fn bytes(&mut self) -> Parsed<(Vec<u8>, Span)> {
        let (written, mut bytes, mut at) = (self.rest().as_bytes(), Vec::new(), 1);
        let digit = |at: usize| char::from(*written.get(at)?).to_digit(16);
        loop {
            let (byte, length) = match written[at..] {
                [b'"', ..] => return Ok((bytes, self.take(at + 1).span)),
                [] | [b'\n', ..] => return Err(Diagnostic::new(self.here(), "this string does not end on its line")),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
                [b'\\', ..] => {
                    let (high, low) = digit(at + 1).zip(digit(at + 2)).ok_or_else(|| {
                        let start = (self.at + at) as u32;
                        Diagnostic::new(Span::new(start, start + 1), "unknown escape in a string")
                            .with_help(r#"the escapes are \n, \t, \", \\ and two hexadecimal digits, such as \0D"#)
                    })?;
                    ((high * 16 + low) as u8, 3)
                }
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            at += length;
        }
    }

    /// Whether there was a `loc(…)`. Errors point into the file itself, so what it says is of no use.
    pub fn skip_location(&mut self) -> Parsed<bool> {
        let start = self.here();
        if !self.eat_word("loc") {
            return Ok(false);
        }
        self.expect("(")?;
        let mut depth = 1;
        while depth > 0 {
            match self.rest().chars().next() {
                None => return Err(Diagnostic::new(start, "this `loc(` is never closed")),
                Some('"') => _ = self.bytes()?,
                Some(character) => {
                    depth += i32::from(character == '(') - i32::from(character == ')');
                    self.take(character.len_utf8());
                }
            }
        }
        Ok(true)
    }

    /// With its type, which is `si64` or `f64` if none is given.
    pub fn number(&mut self) -> Parsed<Constant> {
        let bytes = self.rest().as_bytes();
        let continues = |&at: &usize| match bytes[at] {
            b'+' | b'-' => bytes[at - 1].eq_ignore_ascii_case(&b'e'),
            other => is_in_word(other.into()),
        };
        let Name { text, span } = self.take(1 + (1..bytes.len()).take_while(continues).count());
        let ty = match self.eat(":") {
            true => number_type(&self.word("the type of a number")?)?,
            false if text.contains('.') => ValueType::F64,
            false => ValueType::SI64,
        };
        let value = if ty.is_float() { float(&text, ty.storage()) } else { integer(&text, ty) };
        value.map(|value| Constant::Scalar(ty, value)).ok_or_else(|| {
            let mistake = Diagnostic::new(span, format!("`{text}` is no value of the type {ty}"));
            if ty.is_float() {
                mistake.with_help("write a float as 2.0 or 1.0e-9, or its bits as 0x…")
            } else {
                mistake
            }
        })
    }
}

/// MLIR's signless integers count as signed.
fn number_type(Name { text, span }: &Name) -> Parsed<ValueType> {
    match text.as_str() {
        "i1" => Some(ValueType::Bool),
        "index" => Some(ValueType::Size),
        _ => ScalarType::from_name(text).or_else(|| ScalarType::from_name(&format!("s{text}"))).map(ValueType::Number),
    }
    .ok_or_else(|| {
        let known = ScalarType::ALL.map(ScalarType::name).join(", ");
        Diagnostic::new(*span, format!("`{text}` is no type of a number"))
            .with_help(format!("the types are {known}, and index for a size"))
    })
}

fn float(text: &str, ty: ScalarType) -> Option<Scalar> {
    if let Some(digits) = text.strip_prefix("0x") {
        let bits = u64::from_str_radix(digits, 16).ok()?;
        return Some(Scalar::from_bits(ty, bits)).filter(|value| value.bits() == bits);
    }
    let value = Scalar::parse_float(text, ty)?;
    (text.contains('.') && value.to_f64().is_finite()).then_some(value)
}

fn integer(text: &str, ty: ValueType) -> Option<Scalar> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let magnitude = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |digits| u64::from_str_radix(digits, 16));
    let number = sign * i128::from(magnitude.ok()?);
    let value = Scalar::from_bits(ty.storage(), number as u64);
    let fits = match ty {
        ValueType::Bool => (0..=1).contains(&number),
        _ => value.to_i128() == number,
    };
    fits.then_some(value)
}
