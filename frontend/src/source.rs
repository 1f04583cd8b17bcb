//! The text of a script or kernel file.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Span;

/// Far above any real program, and low enough for offsets to fit a [`Span`].
const MAX_BYTES: u64 = 64 << 20;

/// Where messages say that the files of the standard library are.
pub(crate) const LIBRARY: &str = "<library>";

/// A named text, cheap to clone.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    text: Arc<str>,
    /// Where its spans start.
    base: u32,
}

/// A script and the files that it imports. No two of them share a span.
#[derive(Clone, Debug)]
pub struct Sources(Vec<Source>);

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot read {name}: {cause}")]
    Unreadable { name: String, cause: io::Error },
    #[error("{name} is longer than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLong { name: String },
    #[error("{name}:{line}: this is not UTF-8 text; save the file as UTF-8")]
    NotText { name: String, line: usize },
}

impl Source {
    /// Drops a byte-order mark, and ends every line with `\n`.
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text: text.into(), base: 0 }
    }

    pub fn read(path: &Path) -> Result<Self, SourceError> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        if let Err(cause) = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            return Err(SourceError::Unreadable { name, cause });
        }
        if bytes.len() as u64 > MAX_BYTES {
            return Err(SourceError::TooLong { name });
        }
        match std::str::from_utf8(&bytes) {
            Ok(text) => Ok(Self::new(&name, text)),
            Err(error) => Err(SourceError::NotText { name, line: line_after(&bytes[..error.valid_up_to()]) }),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is part of the binary, and no file.
    pub fn is_built_in(&self) -> bool {
        self.name.starts_with(LIBRARY)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The line on which `span` starts, counted from 1.
    pub fn line(&self, span: Span) -> usize {
        line_after(&self.text.as_bytes()[..self.range(span).start])
    }

    pub fn excerpt(&self, span: Span) -> &str {
        &self.text[self.range(span)]
    }

    /// Nothing, unless `start` comes before `end`.
    pub(crate) fn between(&self, start: u32, end: u32) -> &str {
        self.excerpt(Span::new(start.min(end), end))
    }

    /// The bytes of its text that `span` covers.
    pub(crate) fn range(&self, span: Span) -> Range<usize> {
        (span.start - self.base) as usize..(span.end - self.base) as usize
    }

    /// That of these bytes of its text.
    pub(crate) fn span(&self, bytes: Range<usize>) -> Span {
        Span::new(self.base + bytes.start as u32, self.base + bytes.end as u32)
    }

    pub(crate) fn base(&self) -> u32 {
        self.base
    }
}

impl Sources {
    pub fn new(first: &Source) -> Self {
        Self(vec![first.clone()])
    }

    /// Gives it spans of its own. The limit on length holds for all files together.
    pub(crate) fn add(&mut self, source: Source) -> Result<Source, SourceError> {
        let base = self.0.last().map_or(0, |last| last.base + last.text.len() as u32 + 1);
        if u64::from(base) + source.text.len() as u64 > MAX_BYTES {
            return Err(SourceError::TooLong { name: format!("{}, with its imports,", self.0[0].name) });
        }
        let source = Source { base, ..source };
        self.0.push(source.clone());
        Ok(source)
    }

    pub fn all(&self) -> &[Source] {
        &self.0
    }

    pub fn holding(&self, span: Span) -> &Source {
        &self.0[self.0.partition_point(|source| source.base <= span.start) - 1]
    }
}

/// Equal for all paths of one file.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn line_after(bytes: &[u8]) -> usize {
    1 + bytes.iter().filter(|&&byte| byte == b'\n').count()
}
