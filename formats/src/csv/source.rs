//! A file's text, which can be read more than once.

use std::fs::File;
use std::io::{self, Read, Seek};

use values::Memory;

use crate::packing::Packing;
use crate::{Problem, input, text};

pub struct Source(Bytes, Packing);

enum Bytes {
    File(File, usize),
    /// What a pipe has given.
    Kept(Memory),
}

/// Text from some place on, of which `held` has been read and not yet used.
pub struct Window<'a> {
    reader: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    held: usize,
    pub is_last: bool,
}

impl Source {
    pub fn new(mut file: File, packing: Packing) -> Result<Self, Problem> {
        let metadata = file.metadata()?;
        let bytes = match metadata.is_file() {
            true => Bytes::File(file, metadata.len() as usize),
            false => Bytes::Kept(input::read_rest(&mut file)?),
        };
        Ok(Self(bytes, packing))
    }

    /// As they are stored.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Bytes::File(_, length) => *length,
            Bytes::Kept(bytes) => bytes.len(),
        }
    }

    /// From the byte `start` of the decoded text on.
    pub fn window(&self, start: usize) -> io::Result<Window<'_>> {
        let unpacked = match &self.0 {
            Bytes::File(file, _) => self.1.unpacked({ file }.rewind().map(|()| file)?),
            Bytes::Kept(bytes) => self.1.unpacked(&bytes[..]),
        };
        let mut reader: Box<dyn Read> = Box::new(text::decoded(unpacked?));
        io::copy(&mut reader.by_ref().take(start as u64), &mut io::sink())?;
        Ok(Window { reader, buffer: Vec::new(), held: 0, is_last: false })
    }
}

impl Window<'_> {
    /// Reads on until it holds `length` bytes, or all that are left.
    pub fn fill(&mut self, length: usize) -> io::Result<&[u8]> {
        while self.held < length && !self.is_last {
            // A short file never needs the whole room.
            if self.held == self.buffer.len() {
                self.buffer.resize(length.min((4 * self.held).max(1 << 16)), 0);
            }
            let end = length.min(self.buffer.len());
            let count = self.reader.read(&mut self.buffer[self.held..end])?;
            (self.held, self.is_last) = (self.held + count, count == 0);
        }
        Ok(self.text())
    }

    pub fn text(&self) -> &[u8] {
        &self.buffer[..self.held]
    }

    pub fn consume(&mut self, length: usize) {
        self.buffer.copy_within(length..self.held, 0);
        self.held -= length;
    }
}
