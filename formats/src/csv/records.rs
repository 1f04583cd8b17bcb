//! Cutting text into records and their fields, with `csv_core`.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::fields::Field;
use crate::text::{PIECE_BYTES, excerpt};
use crate::{Problem, text};

/// That of a single column. No UTF-8 text has this byte.
pub const NO_SEPARATOR: u8 = 0xff;

/// How much a record holds, in ascending order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Filling {
    Blank,
    /// Only empty fields: a spreadsheet's empty row, or a row of missing values.
    Hollow,
    Filled,
}

pub struct Records<'a> {
    /// From the next record on.
    pub rest: &'a [u8],
    /// That of the next record.
    pub line: u64,
    /// Of the latest record.
    pub fields: Vec<Field<'a>>,
    separator: u8,
    reader: Reader,
    unquoted: Vec<u8>,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], separator: u8, line: u64) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).build();
        Self { rest: text, line, fields: Vec::new(), separator, reader, unquoted: vec![0; 256] }
    }

    /// Reads the next record into `fields`, unless the text has ended.
    pub fn advance(&mut self) -> Result<Option<Filling>, Problem> {
        self.fields.clear();
        self.reader.reset();
        match self.rest {
            [] => return Ok(None),
            // The reader would pass over it, but in a single column it is a value.
            [b'\n' | b'\r', ..] => {
                self.fields.push(Field { bytes: Cow::Borrowed(&[]), is_quoted: false });
                self.rest = text::split_line(self.rest).1;
            }
            _ => while !self.read_field()? {},
        }
        self.line += 1;
        Ok(Some(match &self.fields[..] {
            [only] if !only.is_quoted && only.is_empty() => Filling::Blank,
            [_, _, ..] if self.fields.iter().all(Field::is_empty) => Filling::Hollow,
            _ => Filling::Filled,
        }))
    }

    /// Passes a record that was read in another way, and is followed by `rest`.
    pub fn skip_to(&mut self, rest: &'a [u8]) {
        (self.rest, self.line) = (rest, self.line + 1);
    }

    /// Gives whether it was the last of its record.
    fn read_field(&mut self) -> Result<bool, Problem> {
        let padding =
            self.rest.iter().take_while(|&&byte| byte == b' ' || byte == b'\t' && byte != self.separator).count();
        let starts_quoted = self.rest.get(padding) == Some(&b'"');
        let text = &self.rest[if starts_quoted { padding } else { 0 }..];
        let (mut read, mut written) = (0, 0);
        let (raw, is_last) = loop {
            // A line end stands in for the end of the text, as it does not close a quote.
            let input = if read < text.len() { &text[read..] } else { b"\n" };
            let (result, taken, given) = self.reader.read_field(input, &mut self.unquoted[written..]);
            (read, written) = (read + taken, written + given);
            match result {
                ReadFieldResult::Field { record_end } => break (&text[..read - 1], record_end),
                ReadFieldResult::OutputFull => self.unquoted.resize(2 * self.unquoted.len(), 0),
                _ if read > text.len() => return Err(self.unclosed(text)),
                _ => {}
            }
        };
        let field = match raw.trim_ascii_end().strip_prefix(b"\"").filter(|_| starts_quoted) {
            None => Field { bytes: raw.into(), is_quoted: false },
            Some(inside) => self.quoted(raw, inside, written)?,
        };
        self.fields.push(field);
        self.rest = if is_last { text::split_at_line_end(text, raw.len()).1 } else { &text[read..] };
        Ok(is_last)
    }

    /// `inside` follows its opening quote, and the reader has made `length` bytes of it.
    fn quoted(&mut self, raw: &'a [u8], inside: &'a [u8], length: usize) -> Result<Field<'a>, Problem> {
        let unquoted = &self.unquoted[..length - (raw.len() - 1 - inside.len())];
        let quotes = unquoted.iter().filter(|&&byte| byte == b'"').count();
        // The reader lets text follow a closing quote, which is how one that is not closed swallows rows.
        let bytes = match inside.strip_suffix(b"\"").filter(|inside| inside.len() == unquoted.len() + quotes) {
            Some(inside) if quotes == 0 => inside.into(),
            Some(_) => unquoted.to_vec().into(),
            None if memchr::memchr3(b'\n', b'\r', self.separator, raw).is_some() => return Err(self.unclosed(raw)),
            // As in `"Best" sellers`.
            None => return Ok(Field { bytes: raw.into(), is_quoted: false }),
        };
        self.line += text::line_ends(inside);
        Ok(Field { bytes, is_quoted: true })
    }

    fn unclosed(&self, text: &[u8]) -> Problem {
        Problem::at(self.line, format!("the quote that starts `{}` is not closed", excerpt(text::split_line(text).0)))
    }
}

/// The text after the line end that `text` starts with, or after its end.
#[inline]
pub fn after_line_end(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] | [b'\r', rest @ ..] | rest @ [] => Some(rest),
        _ => None,
    }
}

/// How many lines there are, if none has a quote or a lone carriage return, and all start with something to read.
/// It has no branches, so it runs in vectors.
pub fn plain_records(text: &[u8], separator: u8) -> Option<usize> {
    let is_void = |byte: u8| (byte <= b' ') | (byte == separator);
    let (first, later) = text.split_first()?;
    let (mut lines, mut is_odd) = (1, is_void(*first) | (*first == b'"'));
    for (before, bytes) in text.chunks(128).zip(later.chunks(128)) {
        let (mut ends, mut odd) = (0u8, 0u8);
        for (&before, &byte) in before.iter().zip(bytes) {
            ends += u8::from(before == b'\n');
            odd |= u8::from((before == b'\n') & is_void(byte) | (before == b'\r') & (byte != b'\n') | (byte == b'"'));
        }
        (lines, is_odd) = (lines + usize::from(ends), is_odd | (odd != 0));
    }
    (!is_odd).then_some(lines)
}

/// Cuts `text` between records. Unless it `is_last`, its last record may go on, and is left out.
pub fn pieces(text: &[u8], separator: u8, is_last: bool) -> Vec<&[u8]> {
    let (mut pieces, mut start, mut records) = (Vec::new(), 0, Records::new(&[], separator, 0));
    while start < text.len() {
        let mut end = text.len() - text::split_line(&text[text.len().min(start + PIECE_BYTES)..]).1.len();
        // Only a record with a quote can hold a line end.
        let mut checked = start;
        while let Some(quote) = memchr::memchr(b'"', &text[checked..end]) {
            let record = memchr::memrchr2(b'\n', b'\r', &text[checked..checked + quote]).map_or(0, |before| before + 1);
            records.rest = &text[checked + record..];
            checked = if records.advance().is_ok() { text.len() - records.rest.len() } else { text.len() };
            end = end.max(checked);
        }
        if end < text.len() || is_last {
            pieces.push(&text[start..end]);
        }
        start = end;
    }
    pieces
}
