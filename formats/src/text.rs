//! What the text formats share: encodings, lines, places in messages, and formatting in parallel.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use values::{Memory, parallel};

use super::{Problem, input};

/// What one thread parses at a time. Tests cut even their small files.
pub const PIECE_BYTES: usize = if cfg!(test) { 64 } else { 1 << 19 };

pub const MAX_RECORD_BYTES: usize = 1 << 30;

/// A whole file as UTF-8, and where it starts after its byte-order mark.
pub struct Text(Memory, usize);

/// A problem at a part of a [`Text`]. Lines are counted only for the one that is reported.
pub struct Fault<'a> {
    pub place: &'a [u8],
    pub cause: String,
}

impl<'a> Fault<'a> {
    pub fn new(place: &'a [u8], cause: impl Into<String>) -> Self {
        Self { place, cause: cause.into() }
    }

    pub fn of_file(cause: impl Into<String>) -> Self {
        Self::new(&[], cause)
    }
}

impl From<Problem> for Fault<'_> {
    fn from(problem: Problem) -> Self {
        Self::of_file(problem.cause)
    }
}

impl From<values::OutOfMemory> for Fault<'_> {
    fn from(error: values::OutOfMemory) -> Self {
        Self::of_file(error.to_string())
    }
}

impl Text {
    pub fn read(mut file: File) -> Result<Self, Problem> {
        let bytes = input::read_rest(&mut file)?;
        check_not_packed(&bytes)?;
        let text = match encoding_rs::UTF_8.decode(&bytes).0 {
            Cow::Borrowed(text) => Ok(bytes.len() - text.len()),
            Cow::Owned(text) => Err(text),
        };
        Ok(match text {
            Ok(start) => Self(bytes, start),
            Err(text) => Self(Memory::copy_of(text.as_bytes())?, 0),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[self.1..]
    }

    pub fn locate(&self, Fault { place, cause }: Fault) -> Problem {
        let Some(before) = self.0.get(..place.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr())) else {
            return Problem::new(cause);
        };
        Problem::at(line_ends(before) + 1, cause)
    }
}

/// As UTF-8, or as UTF-16 if a byte-order mark says so.
pub fn decoded(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// The JSON of a `.meta` or a `.mtd` file.
pub fn read_description(path: &Path) -> io::Result<String> {
    const MAX_BYTES: u64 = 64 << 20;
    io::read_to_string(decoded(File::open(path)?.take(MAX_BYTES)))
}

pub fn check_not_packed(start: &[u8]) -> Result<(), Problem> {
    match start {
        [0x1f, 0x8b, ..] => Err(Problem::new("it is compressed with gzip; unpack it, or name CSV .csv.gz")),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Err(Problem::new("it is compressed with Zstandard; unpack it, or name CSV .csv.zst"))
        }
        [b'P', b'K', 3, 4, ..] => Err(Problem::new("it is a workbook or a ZIP archive, not text")),
        _ => Ok(()),
    }
}

pub fn line_ends(text: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', text).filter(|&end| text.get(end + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}

/// The text before the line end at `end`, and the text after it.
#[inline]
pub fn split_at_line_end(text: &[u8], end: usize) -> (&[u8], &[u8]) {
    let (line, rest) = text.split_at(end);
    (line, &rest[if rest.starts_with(b"\r\n") { 2 } else { rest.len().min(1) }..])
}

/// The first line, and the text after it.
#[inline]
pub fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    split_at_line_end(text, memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()))
}

/// Cuts `text` at line ends.
pub fn pieces(mut text: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let rest = split_line(&text[PIECE_BYTES.min(text.len())..]).1;
        pieces.push(&text[..text.len() - rest.len()]);
        text = rest;
    }
    pieces
}

/// The start of `text`, fit for a message.
pub fn excerpt(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(240)]);
    let shown = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    start.chars().take(60).map(shown).collect()
}

/// Writes what `format` appends for the items `0..count`, which it is given in runs, in parallel.
pub fn write_runs(
    out: &mut dyn Write,
    count: usize,
    format: impl Fn(Range<usize>, &mut String) + Sync,
) -> io::Result<()> {
    const RUN: usize = 1 << 14;
    for round in parallel::runs(count, RUN * 64) {
        let texts = parallel::map(parallel::runs(round.len(), RUN), |run| {
            let mut text = String::new();
            format(round.start + run.start..round.start + run.end, &mut text);
            text
        });
        texts.iter().try_for_each(|text| out.write_all(text.as_bytes()))?;
    }
    Ok(())
}
