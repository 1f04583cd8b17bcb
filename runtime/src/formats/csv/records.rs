//! Cutting CSV into records, and records into fields.

use memchr::{memchr, memchr2, memchr3};

use super::fields::Field;
use crate::formats::text::{self, Fault, PIECE_BYTES, excerpt};
use crate::parallel;

#[derive(Clone, Copy, PartialEq)]
pub struct Separator(pub u8);

/// How much a record holds, in ascending order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Filling {
    Blank,
    /// Only empty fields: a spreadsheet's empty row, or a row of missing values.
    Hollow,
    Filled,
}

impl Separator {
    #[inline]
    fn is_padding(self, byte: u8) -> bool {
        byte == b' ' || byte == b'\t' && self.0 != b'\t'
    }

    /// Each record without its line end. One whose quote is never closed takes all the rest.
    pub fn records(self, mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (record, rest) = (!text.is_empty()).then(|| self.split_record(text))?;
            text = rest;
            Some(record)
        })
    }

    /// How many lines there are, if none has a quote or a carriage return, and all start with something to read.
    /// It has no branches, so it runs in vectors.
    pub fn plain_records(self, text: &[u8]) -> Option<usize> {
        let is_void = |byte: u8| (byte <= b' ') | (byte == self.0);
        let is_special = |byte: u8| (byte == b'"') | (byte == b'\r');
        let (first, later) = text.split_first()?;
        let (mut lines, mut is_odd) = (1, is_void(*first) | is_special(*first));
        for (before, bytes) in text.chunks(128).zip(later.chunks(128)) {
            let (mut ends, mut odd) = (0u8, 0u8);
            for (&before, &byte) in before.iter().zip(bytes) {
                ends += u8::from(before == b'\n');
                odd |= u8::from((before == b'\n') & is_void(byte) | is_special(byte));
            }
            (lines, is_odd) = (lines + usize::from(ends), is_odd | (odd != 0));
        }
        (!is_odd).then_some(lines)
    }

    /// The first record, and the text after it.
    #[inline]
    pub fn split_record(self, text: &[u8]) -> (&[u8], &[u8]) {
        let mut at = 0;
        while let Some(found) = line_end_or_quote(&text[at..]) {
            at += found;
            if text[at] != b'"' {
                return text::split_at_line_end(text, at);
            }
            let opens_field =
                text[..at].iter().rfind(|&&byte| !self.is_padding(byte)).is_none_or(|&byte| byte == self.0);
            at = if opens_field { closing_quote(text, at).map_or(text.len(), |end| end + 1) } else { at + 1 };
        }
        text.split_at(text.len())
    }

    /// Cuts `text` between records. Only with quotes does that take a pass from the start.
    pub fn pieces(self, mut text: &[u8]) -> Vec<&[u8]> {
        let mut pieces = text::pieces(text);
        if parallel::map(&pieces, |piece| memchr(b'"', piece).is_some()).contains(&true) {
            pieces.clear();
            while !text.is_empty() {
                let mut rest = text;
                while !rest.is_empty() && text.len() - rest.len() < PIECE_BYTES {
                    rest = self.split_record(rest).1;
                }
                pieces.push(&text[..text.len() - rest.len()]);
                text = rest;
            }
        }
        pieces
    }

    /// The first field of part of a record, and what follows its separator if it has one.
    #[inline]
    pub fn split_field(self, text: &[u8]) -> Result<(Field<'_>, Option<&[u8]>), Fault<'_>> {
        let start = text.iter().take_while(|&&byte| self.is_padding(byte)).count();
        let end_after =
            |at: usize| text[at..].iter().position(|&byte| byte == self.0).map_or(text.len(), |end| at + end);
        if text.get(start) != Some(&b'"') {
            let end = end_after(start);
            return Ok((Field { bytes: &text[..end], is_quoted: false }, text.get(end + 1..)));
        }
        let unclosed =
            || Fault::new(text, format!("the quote that starts `{}` is not closed", excerpt(text::split_line(text).0)));
        let close = closing_quote(text, start).ok_or_else(unclosed)?;
        let (end, inside) = (end_after(close), &text[start + 1..close]);
        let field = if text[close + 1..end].iter().all(|&byte| self.is_padding(byte)) {
            Field { bytes: inside, is_quoted: true }
        } else if memchr2(b'\n', b'\r', inside).is_none() && !inside.contains(&self.0) {
            // As in `"Best" sellers`.
            Field { bytes: &text[..end], is_quoted: false }
        } else {
            return Err(unclosed());
        };
        Ok((field, text.get(end + 1..)))
    }

    pub fn fields(self, record: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Fault<'_>>> {
        let mut rest = Some(record);
        std::iter::from_fn(move || {
            Some(self.split_field(rest.take()?).map(|(field, after)| {
                rest = after;
                field
            }))
        })
    }

    #[inline]
    pub fn filling(self, record: &[u8]) -> Filling {
        if record.iter().any(|&byte| byte != self.0 && byte != b'"' && !self.is_padding(byte)) {
            Filling::Filled
        } else if record.iter().all(|&byte| self.is_padding(byte)) {
            Filling::Blank
        } else if self.fields(record).all(|field| field.is_ok_and(Field::is_empty)) {
            Filling::Hollow
        } else {
            Filling::Filled
        }
    }
}

/// The first 16 bytes are searched as one word: for a short record, calling `memchr3` costs as much as parsing it.
#[inline]
fn line_end_or_quote(text: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::from_le_bytes([1; 16]);
    let word = text.first_chunk().map_or(0, |&start| u128::from_le_bytes(start));
    // The lowest bit of this marks the first byte that equals `byte`.
    let marks = |byte: u8| {
        let difference = word ^ (ONES * u128::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    match marks(b'\n') | marks(b'\r') | marks(b'"') {
        0 => memchr3(b'\n', b'\r', b'"', text),
        found => Some(found.trailing_zeros() as usize / 8),
    }
}

/// Two quotes in a row stand for one, and close nothing.
fn closing_quote(text: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}
