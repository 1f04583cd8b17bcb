//! Adding a dataset to a file, or replacing one.

use std::io::{self, Seek, Write};
use std::path::Path;

use ir::ValueType;
use values::{Array, Frame, Memory};

use super::library::{Hdf5, Object, Outcome};
use super::types::native;
use crate::contents::Contents;
use crate::{FileError, container};

const DEFAULT_NAME: &str = "data";
/// The size of the library's cache for chunks.
const CHUNK_BYTES: usize = 1 << 20;
const SAMPLED_BYTES: usize = 1 << 16;

pub fn write(path: &Path, contents: &Contents) -> Result<(), FileError> {
    with_file(path, |file, name| match contents {
        Contents::Matrix(matrix) => {
            put_array(file, name, contents.type_of(0).in_matrix(), &*matrix.to_array().map_err(|why| why.to_string())?)
        }
        Contents::Frame(frame) => put_frame(file, name, frame),
    })
}

pub fn write_array(path: &Path, array: &Array) -> Result<(), FileError> {
    with_file(path, |file, name| put_array(file, name, ValueType::Number(array.ty()), array))
}

/// The library changes a file in place, and only one that has a name. So it works on a copy.
fn with_file(path: &Path, put: impl FnOnce(&Object, &str) -> Outcome<()>) -> Result<(), FileError> {
    let name = container::split(path).1.unwrap_or(DEFAULT_NAME);
    container::rewrite(path, |old, mut new| {
        let mut copy = tempfile::NamedTempFile::new()?;
        if let Some(mut old) = old {
            io::copy(&mut old, copy.as_file_mut())?;
        }
        let change = || {
            let library = Hdf5::lock()?;
            let file = if old.is_some() { library.open(copy.path(), true) } else { library.create(copy.path()) }?;
            match file.child(name).map(|known| known.is_dataset()) {
                Ok(true) => file.remove(name)?,
                Ok(false) => return Err(format!("`{name}` is a group, and only a dataset is replaced")),
                Err(_) => {}
            }
            put(&file, name)?;
            library.check((library.H5Fflush)(file.id, 1)).map(drop)
        };
        change().map_err(io::Error::other)?;
        copy.rewind()?;
        io::copy(copy.as_file_mut(), &mut new).map(drop)
    })
}

fn put_array(file: &Object, name: &str, element: ValueType, array: &Array) -> Outcome<()> {
    let (ty, cells) = (native(file.library, element)?, array.cells().bytes);
    if element == ValueType::Text {
        return file.create_dataset(name, &ty, array.shape(), None)?.write_strings(None, texts(array));
    }
    file.create_dataset(name, &ty, array.shape(), chunks(cells, array.shape(), ty.size()).as_deref())?.write(&ty, cells)
}

fn put_frame(file: &Object, name: &str, Frame { rows, columns }: &Frame) -> Outcome<()> {
    let library = file.library;
    let types =
        columns.iter().map(|column| native(library, column.values.ty.in_matrix())).collect::<Outcome<Vec<_>>>()?;
    let fields = Vec::from_iter(columns.iter().map(|column| &*column.label).zip(&types));
    let (textual, numeric): (Vec<_>, Vec<_>) = (0..columns.len()).partition(|&at| columns[at].values.ty.is_coded());
    let (pitch, mut offset) = (numeric.iter().map(|&at| types[at].size()).sum::<usize>(), 0);
    let mut records = Memory::zeroed(rows * pitch).map_err(|why| why.to_string())?;
    for &at in &numeric {
        let cells = columns[at].values.cells.cells().bytes.chunks_exact(types[at].size());
        for (record, cell) in records.chunks_exact_mut(pitch).zip(cells) {
            record[offset..][..cell.len()].copy_from_slice(cell);
        }
        offset += types[at].size();
    }
    let chunks = textual.is_empty().then(|| chunks(&records, &[*rows], pitch)).flatten();
    let dataset = file.create_dataset(name, &library.compound(&fields)?, &[*rows], chunks.as_deref())?;
    if pitch > 0 {
        dataset.write(&library.compound(&Vec::from_iter(numeric.iter().map(|&at| fields[at])))?, &records)?;
    }
    textual.into_iter().try_for_each(|at| dataset.write_strings(Some(fields[at].0), texts(&columns[at].values.cells)))
}

fn texts(array: &Array) -> impl Iterator<Item = &str> {
    bytemuck::cast_slice(array.cells().bytes).iter().map(|&code| array.strings().get(code))
}

/// The shape of a chunk, if deflating halves a sample. Measurements seldom shrink, and would be written ten times slower.
fn chunks(cells: &[u8], shape: &[usize], cell_bytes: usize) -> Option<Vec<u64>> {
    let sample = cells.get(cells.len().checked_sub(SAMPLED_BYTES)? / 2..)?.get(..SAMPLED_BYTES)?;
    let mut packer = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(sample).ok()?;
    (packer.finish().ok()?.len() < SAMPLED_BYTES / 2).then_some(())?;
    let (mut chunk, mut room) = (vec![1; shape.len()], CHUNK_BYTES / cell_bytes);
    for (own, &extent) in chunk.iter_mut().zip(shape).rev() {
        *own = extent.min(room).max(1) as u64;
        room /= extent;
    }
    Some(chunk)
}
