//! NumPy's `.npz` archives: a `.npy` file for each name.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::columnar::decoding;
use super::input::Input;
use super::{FileError, Problem, container};

const FORMAT: &str = "a .npz archive";
/// As `numpy.savez` calls its first array.
const DEFAULT_NAME: &str = "arr_0";

/// Gives `read` the array that `path` names, or else the only one.
pub fn read<T>(file: File, path: &Path, read: impl FnOnce(&mut dyn Input) -> Result<T, Problem>) -> Result<T, Problem> {
    let mut archive = decoding(FORMAT, || ZipArchive::new(BufReader::new(file)))?;
    let mut names = Vec::new();
    for number in 0..archive.len() {
        names.push(decoding(FORMAT, || name_at(&mut archive, number))?);
    }
    let wanted = name_in(path);
    let found = wanted.map_or((names.len() == 1).then_some(0), |wanted| names.iter().position(|name| name == wanted));
    let number = found.ok_or_else(|| container::lack("array", wanted, &names))?;
    let mut member = decoding(FORMAT, || archive.by_index(number))?;
    let length = member.size();
    let value = read(&mut member.by_ref().take(length))?;
    // The checksum is compared at the end.
    io::copy(&mut member.take(1), &mut io::sink())?;
    Ok(value)
}

/// The archive keeps its other arrays.
pub fn write(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), FileError> {
    let name = name_in(path).unwrap_or(DEFAULT_NAME);
    container::rewrite(path, |old, new| {
        let mut out = ZipWriter::new(BufWriter::new(new));
        if let Some(old) = old {
            let mut archive = ZipArchive::new(BufReader::new(old))?;
            for number in 0..archive.len() {
                if name_at(&mut archive, number)? != name {
                    out.raw_copy_file(archive.by_index_raw(number)?)?;
                }
            }
        }
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        out.start_file(format!("{name}.npy"), options)?;
        write(&mut out)?;
        out.finish()?.flush()
    })
}

fn name_in(path: &Path) -> Option<&str> {
    container::split(path).1.map(|name| name.trim_start_matches('/'))
}

fn name_at(archive: &mut ZipArchive<impl Read + io::Seek>, number: usize) -> io::Result<String> {
    let member = archive.by_index_raw(number)?;
    let name = String::from_utf8_lossy(member.name_raw());
    Ok(name.strip_suffix(".npy").unwrap_or(&name).into())
}
