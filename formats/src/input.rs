//! A file's bytes, read in parallel. Files are not mapped: one that shrinks meanwhile would raise a signal.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use mdh::ScalarType;
use values::{Array, Memory, parallel};

use super::{Problem, Request};

const RUN_BYTES: usize = 1 << 20;
/// A pipe or a device does not tell its length, and may have no end.
const MAX_STREAM_BYTES: u64 = 1 << 30;

/// A file, or a member of an archive.
pub trait Input: Read {
    /// Unless it cannot tell.
    fn bytes_left(&mut self) -> io::Result<Option<u64>>;

    /// Reads `bytes`, which start `skipped` bytes further on. It is only asked of one that knows its length.
    fn fill(&mut self, skipped: u64, bytes: &mut [u8]) -> io::Result<()>;
}

impl Input for File {
    fn bytes_left(&mut self) -> io::Result<Option<u64>> {
        let metadata = self.metadata()?;
        Ok(if metadata.is_file() { Some(metadata.len().saturating_sub(self.stream_position()?)) } else { None })
    }

    fn fill(&mut self, skipped: u64, bytes: &mut [u8]) -> io::Result<()> {
        let (start, runs) = (self.stream_position()? + skipped, bytes.chunks_mut(RUN_BYTES).enumerate());
        parallel::try_map(runs, |(run, bytes)| self.read_exact_at(bytes, start + (run * RUN_BYTES) as u64)).map(drop)
    }
}

impl<R: Read> Input for io::Take<R> {
    fn bytes_left(&mut self) -> io::Result<Option<u64>> {
        Ok(Some(self.limit()))
    }

    fn fill(&mut self, skipped: u64, bytes: &mut [u8]) -> io::Result<()> {
        io::copy(&mut self.by_ref().take(skipped), &mut io::sink())?;
        self.read_exact(bytes)
    }
}

/// All of the file from its current position.
pub fn read_rest(file: &mut File) -> Result<Memory, Problem> {
    if let Some(left) = file.bytes_left()? {
        let mut memory = Memory::zeroed(left as usize)?;
        file.fill(0, &mut memory)?;
        return Ok(memory);
    }
    let mut bytes = Vec::new();
    if file.take(MAX_STREAM_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_STREAM_BYTES {
        return Err(Problem::new("a pipe or a device may give at most 1 GiB; save it as a file"));
    }
    Ok(Memory::copy_of(&bytes)?)
}

/// Reads the rest of a file straight into a new array, which it must fill exactly.
pub fn read_cells(file: &mut dyn Input, ty: ScalarType, shape: Vec<usize>) -> Result<Array, Problem> {
    let needed = shape.iter().copied().fold(ty.bytes(), usize::saturating_mul);
    let left = file.bytes_left()?;
    if let Some(left) = left {
        check_length(left as usize, needed, &format!("{ty} values of shape {shape:?}"))?;
    }
    let mut array = Array::zeroed(ty, shape)?;
    if left.is_some() { file.fill(0, array.bytes_mut()) } else { file.read_exact(array.bytes_mut()) }?;
    Ok(array)
}

/// The same for those rows of a matrix that `request` asks for.
pub fn read_rows(
    file: &mut dyn Input,
    ty: ScalarType,
    shape: [usize; 2],
    request: &mut Request,
) -> Result<Array, Problem> {
    let Some(left) = file.bytes_left()?.filter(|_| request.is_for_share()) else {
        return request.needs_all().and_then(|()| read_cells(file, ty, shape.to_vec()));
    };
    let row_bytes = shape[1].saturating_mul(ty.bytes());
    check_length(left as usize, row_bytes.saturating_mul(shape[0]), &format!("{ty} values of shape {shape:?}"))?;
    let rows = request.rows_among(shape[0]);
    let mut array = Array::zeroed(ty, vec![rows.len(), shape[1]])?;
    file.fill((rows.start * row_bytes) as u64, array.bytes_mut())?;
    Ok(array)
}

pub fn check_length(left: usize, needed: usize, what: &str) -> Result<(), Problem> {
    if left == needed {
        return Ok(());
    }
    let verdict = if left < needed { "is cut short" } else { "is too long" };
    Err(Problem::new(format!("the file {verdict}: {what} take {needed} bytes, but it has {left}")))
}
