//! Matrices, frames and arrays in files. The extension names the format, and a `.meta` file may describe the contents.

mod arrow;
mod atomic;
mod columnar;
mod container;
mod contents;
mod csv;
mod dbdf;
mod hdf5;
mod input;
mod meta;
pub mod mtd;
mod mtx;
mod npy;
mod npz;
mod numbers;
mod options;
mod packing;
mod pair;
mod parquet;
mod schema;
mod sparse;
#[cfg(test)]
mod tests;
mod text;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ir::ColumnType;
use ir::infer::{Fact, FrameFact, Sparsity};
use values::{Array, Frame, Matrix, OutOfMemory, Share};

use atomic::Draft;
use meta::Meta;
use packing::Packing;

pub use self::columnar::{from_arrow, to_arrow};
pub use atomic::write_atomically;
pub use contents::Contents;
pub use npy::Halves;
pub use options::{Columns, ReadOptions};
pub use parquet::open_table;

/// Displays as `PATH: cause` or `PATH:LINE: cause`.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct FileError {
    pub path: PathBuf,
    pub line: Option<u64>,
    pub cause: String,
}

/// A [`FileError`] whose file is not named yet.
struct Problem {
    line: Option<u64>,
    cause: String,
}

impl Problem {
    fn new(cause: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into() }
    }

    fn at(line: u64, cause: String) -> Self {
        Self { line: Some(line), cause }
    }

    fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), line: self.line, cause: self.cause }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::new(match error.kind() {
            io::ErrorKind::UnexpectedEof => "the file ends too early".to_owned(),
            _ => format!("cannot be read: {error}"),
        })
    }
}

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self::new(cause)
    }
}

impl From<OutOfMemory> for Problem {
    fn from(error: OutOfMemory) -> Self {
        Self::new(error.to_string())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Csv,
    MatrixMarket,
    Parquet,
    Arrow,
    Npy,
    Npz,
    Hdf5,
    Dbdf,
    ParquetFolder,
}

/// In lower case.
fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether a format has this extension.
pub fn is_known_extension(extension: &str) -> bool {
    let path = Path::new("file").with_extension(extension);
    Format::of(&path).is_ok() || Packing::of(&path) != Packing::None
}

/// The file that holds what `path` names, as `data.h5` does for `data.h5:/x`.
pub fn file_of(path: &Path) -> &Path {
    container::split(path).0
}

impl Format {
    fn of(path: &Path) -> Result<Self, Problem> {
        let file = file_of(path);
        match extension(file).as_str() {
            "csv" => Ok(Self::Csv),
            _ if Packing::of(file) != Packing::None && extension(&file.with_extension("")) == "csv" => Ok(Self::Csv),
            "mtx" => Ok(Self::MatrixMarket),
            "parquet" => Ok(Self::Parquet),
            "arrow" | "feather" => Ok(Self::Arrow),
            "npy" => Ok(Self::Npy),
            "npz" => Ok(Self::Npz),
            own if container::HDF5_EXTENSIONS.contains(&own) => Ok(Self::Hdf5),
            "dbdf" => Ok(Self::Dbdf),
            _ => Err(Problem::new(
                "the name must end in .csv, .csv.gz, .csv.zst, .mtx, .parquet, .arrow, .feather, .npy, .npz, .h5, .hdf5 or .dbdf",
            )),
        }
    }

    /// The others hold several files or arrays, which one `.meta` file could not describe.
    fn has_meta(self) -> bool {
        !matches!(self, Self::Npz | Self::Hdf5 | Self::ParquetFolder)
    }

    /// The format of `path`, if it can hold `contents`.
    fn holding(path: &Path, contents: &Contents) -> Result<Self, Problem> {
        let format = Self::of(path)?;
        if matches!((format, contents), (Self::MatrixMarket | Self::Npy | Self::Npz, Contents::Frame(_))) {
            return Err(Problem::new("this format cannot hold a frame; write .csv, .parquet or .arrow"));
        }
        let (columns, holds_only_numbers) =
            (contents.shape()[1], matches!(format, Self::MatrixMarket | Self::Dbdf | Self::Hdf5));
        for column in 0..if let Contents::Matrix(_) = contents { 1 } else { columns } {
            let ty = contents.type_of(column);
            let has_missing = matches!(contents, Contents::Frame(frame) if frame.columns[column].values.has_missing());
            let (lacking, others) = match ty {
                ColumnType::Opaque(_) if !matches!(format, Self::Parquet | Self::Arrow) => (ty.plural(), ""),
                _ if !holds_only_numbers => continue,
                ColumnType::Decimal { .. } => ("decimals".into(), ".csv, "),
                ColumnType::Text if format == Self::Hdf5 && !has_missing => continue,
                ColumnType::Text if format == Self::Hdf5 => ("missing values".into(), ".csv, "),
                _ if !ty.is_numeric() => (ty.plural(), ".csv, "),
                _ if has_missing && !ty.is_float() => ("missing values".into(), ".csv, "),
                _ => continue,
            };
            let place = if let Contents::Frame(_) = contents {
                format!(", as in the column `{:.60}`", contents.label(column))
            } else {
                String::new()
            };
            return Err(Problem::new(format!(
                "this format cannot hold {lacking}{place}; write {others}.parquet or .arrow"
            )));
        }
        Ok(format)
    }
}

/// One reading of a file.
struct Request<'a> {
    path: &'a Path,
    options: &'a ReadOptions,
    meta: Option<&'a Meta>,
    /// Where the file is ambiguous, each with the reading that was taken.
    warnings: Vec<Problem>,
    rows: Wanted,
    /// The position in a columnar file of each column that was read.
    positions: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Wanted {
    All,
    Share(Share),
    /// Only the labels and the types.
    Nothing,
    /// A share has been taken of so many.
    ShareOf(usize),
    /// The file can only be read whole.
    Declined,
}

impl<'a> Request<'a> {
    /// For all rows of a file that has no `.meta` file.
    fn new(path: &'a Path, options: &'a ReadOptions) -> Self {
        Self { path, options, meta: None, warnings: Vec::new(), rows: Wanted::All, positions: Vec::new() }
    }

    fn is_for_share(&self) -> bool {
        !matches!(self.rows, Wanted::All)
    }

    /// Those to read, of so many.
    fn rows_among(&mut self, total: usize) -> Range<usize> {
        let rows = match self.rows {
            Wanted::Share(share) => share.of(total),
            Wanted::Nothing => 0..0,
            _ => return 0..total,
        };
        self.rows = Wanted::ShareOf(total);
        rows
    }

    /// What follows cannot be done for a share.
    fn needs_all(&mut self) -> Result<(), Problem> {
        if self.is_for_share() {
            self.rows = Wanted::Declined;
            return Err(Problem::new("it cannot be read in parts"));
        }
        Ok(())
    }
}

/// Some rows of a file.
pub struct Rows {
    pub contents: Contents,
    /// How many the file has.
    pub total: usize,
    pub warnings: Vec<FileError>,
}

/// A matrix, and a warning for each place where the file is ambiguous.
pub fn read_matrix(path: &Path, options: &ReadOptions) -> Result<(Matrix, Vec<FileError>), FileError> {
    read(path, options, &mut Wanted::All, matrix_in)
}

/// As [`read_matrix`].
pub fn read_frame(path: &Path, options: &ReadOptions) -> Result<(Frame, Vec<FileError>), FileError> {
    read(path, options, &mut Wanted::All, frame_in)
}

/// One share of a matrix or a frame. `None` if the file can only be read whole.
/// The shares together are what a whole reading gives, if all have the same types.
pub fn read_share(path: &Path, options: &ReadOptions, is_frame: bool, share: Share) -> Result<Option<Rows>, FileError> {
    let mut rows = Wanted::Share(share);
    let outcome = read(path, options, &mut rows, |format, file, request| match is_frame {
        true => frame_in(format, file, request).map(Contents::Frame),
        false => matrix_in(format, file, request).map(Contents::Matrix),
    });
    match rows {
        Wanted::Declined => Ok(None),
        Wanted::ShareOf(total) => outcome.map(|(contents, warnings)| Some(Rows { contents, total, warnings })),
        Wanted::All | Wanted::Share(_) | Wanted::Nothing => outcome.map(|_| None),
    }
}

fn matrix_in(format: Format, file: File, request: &mut Request) -> Result<Matrix, Problem> {
    match format {
        Format::Csv => csv::read_matrix(file, request),
        _ => read_described(format, file, request)
            .and_then(|(contents, options)| contents.into_matrix(request.meta, &options)),
    }
}

fn frame_in(format: Format, file: File, request: &mut Request) -> Result<Frame, Problem> {
    match format {
        Format::Csv => csv::read_frame(file, request),
        _ => read_described(format, file, request)
            .and_then(|(contents, options)| contents.into_frame(request.meta, &options)),
    }
}

/// What the `.meta` file states, which reading then either gives or fails on.
pub fn stated_matrix(path: &Path) -> Option<Fact> {
    let meta = meta_beside(path)?;
    let share = meta.non_zeros.map(|count| count as f64 / meta.rows as f64 / meta.columns as f64);
    let sparsity = share.map_or(Sparsity::UNKNOWN, Sparsity::about);
    Some(Fact::matrix(meta.matrix_type().ok()?, [meta.rows, meta.columns]).with(sparsity))
}

/// What the head of a Matrix Market file states, if that is sparse, and whether its first entries are all 1. It may have fewer.
pub fn stated_sparse(path: &Path) -> Option<(ir::MatrixType, bool)> {
    let is_listing = extension(path) == "mtx" && path.is_file();
    mtx::stated(File::open(is_listing.then_some(path)?).ok()?, Meta::read_beside(path).ok()?.as_ref())
}

/// As [`stated_matrix`], if the `.meta` file labels every column.
pub fn stated_frame(path: &Path) -> Option<FrameFact> {
    let meta = meta_beside(path)?;
    let labels = (0..meta.columns).map(|column| meta.label(column).map(Arc::from)).collect::<Option<_>>()?;
    Some(FrameFact { labels, types: Some(meta.frame_types().ok()?.into()), rows: Some(meta.rows), is_complete: false })
}

fn read<T>(
    path: &Path,
    options: &ReadOptions,
    rows: &mut Wanted,
    reader: impl FnOnce(Format, File, &mut Request) -> Result<T, Problem>,
) -> Result<(T, Vec<FileError>), FileError> {
    let in_file = |problem: Problem| problem.in_file(path);
    let format = if path.is_dir() { Format::ParquetFolder } else { Format::of(path).map_err(in_file)? };
    let (file, description) = match format.has_meta() {
        true => pair::open(path)?,
        false => (File::open(file_of(path)).map_err(|error| in_file(error.into()))?, None),
    };
    let meta = Meta::of(path, description)?;
    let mut request = Request { meta: meta.as_ref(), rows: *rows, ..Request::new(path, options) };
    let outcome = reader(format, file, &mut request);
    *rows = request.rows;
    Ok((outcome.map_err(in_file)?, request.warnings.into_iter().map(in_file).collect()))
}

/// Reads a format that states its own shape and types. Gives the options that are still to be applied.
fn read_described(format: Format, mut file: File, request: &mut Request) -> Result<(Contents, ReadOptions), Problem> {
    if request.options.are_for_text() {
        return Err(Problem::new("`header`, `skip`, `sep`, `decimal` and `missing` are only for CSV files"));
    }
    if matches!(format, Format::MatrixMarket | Format::Arrow) || !format.has_meta() {
        request.needs_all()?;
    }
    let contents = match format {
        Format::MatrixMarket => Contents::Matrix(mtx::read(file, request.meta)?),
        Format::Parquet => Contents::Frame(parquet::read(file, request)?),
        Format::Arrow => Contents::Frame(arrow::read(file, request)?),
        Format::Npy => Contents::Matrix(npy::read_matrix(&mut file, request)?),
        Format::Npz => Contents::Matrix(npz::read(file, request.path, |array| npy::read_matrix(array, request))?),
        Format::Hdf5 => hdf5::read(request.path)?,
        Format::ParquetFolder => Contents::Frame(parquet::folder::read(request)?),
        Format::Dbdf => dbdf::read(file, request)?,
        Format::Csv => unreachable!("how CSV is read depends on what is asked for"),
    };
    let mut options = request.options.clone();
    let rows = if let Wanted::ShareOf(total) = request.rows { total } else { contents.shape()[0] };
    match request.meta {
        Some(meta) => meta.check_shape([rows, contents.shape()[1]])?,
        None if matches!(format, Format::Parquet | Format::Arrow | Format::ParquetFolder) => {
            options.columns = Columns::All
        }
        None => {}
    }
    Ok((contents, options))
}

/// Writes the file and its `.meta` file. However that ends, a reader gets the old contents or the new.
pub fn write(path: &Path, contents: &Contents, has_header: bool) -> Result<(), FileError> {
    let format = Format::holding(path, contents).map_err(|problem| problem.in_file(path))?;
    let takes_blocks = match contents {
        Contents::Matrix(matrix) => {
            matrix.has_plain_rows() && matrix.storage.dictionary.is_none() && format != Format::MatrixMarket
        }
        Contents::Frame(_) => format != Format::Dbdf,
    };
    if !(takes_blocks && format != Format::Hdf5 && contents.is_spread()) {
        contents.fetch().map_err(|problem| problem.in_file(path))?;
    }
    match (format, contents) {
        (Format::Hdf5, _) => return hdf5::write(path, contents),
        (Format::Npz, Contents::Matrix(matrix)) => return npz::write(path, |out| npy::write_matrix(out, matrix)),
        _ => {}
    }
    let data = Draft::write(path, |out| match (format, contents) {
        (Format::Csv, _) => Packing::of(path).write(out, |out| csv::write(out, contents, has_header, csv::UPSTREAM)),
        (Format::Parquet, _) => parquet::write(out, contents),
        (Format::Arrow, _) => arrow::write(out, contents),
        (Format::Dbdf, _) => dbdf::write(out, contents),
        (Format::MatrixMarket, Contents::Matrix(matrix)) => mtx::write(out, matrix),
        (Format::Npy, Contents::Matrix(matrix)) => npy::write_matrix(out, matrix),
        _ => unreachable!("it has been refused or written"),
    })?;
    pair::replace(path, data, Some(contents::describe(contents)))
}

/// Numbers with any number of axes. A file whose name tells no other such format is taken for `.npy`.
pub fn read_array(path: &Path, halves: Halves) -> Result<Array, FileError> {
    let read = |mut file| match Format::of(path) {
        Ok(Format::Hdf5) => hdf5::read_array(path, halves),
        Ok(Format::Npz) => npz::read(file, path, |array| npy::read_array(array, halves)),
        _ => npy::read_array(&mut file, halves),
    };
    File::open(file_of(path)).map_err(Problem::from).and_then(read).map_err(|problem| problem.in_file(path))
}

/// See [`read_array`]. A `.meta` file goes with the contents that it described.
pub fn write_array(path: &Path, array: &Array) -> Result<(), FileError> {
    match Format::of(path) {
        Ok(Format::Hdf5) => hdf5::write_array(path, array),
        Ok(Format::Npz) => npz::write(path, |out| npy::write_array(out, array)),
        _ => pair::replace(path, Draft::write(path, |out| npy::write_array(out, array))?, None),
    }
}

pub fn read_bytes(path: &Path) -> Result<values::Memory, FileError> {
    let bytes = File::open(path).map_err(Problem::from).and_then(|mut file| input::read_rest(&mut file));
    bytes.map_err(|problem| problem.in_file(path))
}

fn meta_beside(path: &Path) -> Option<Meta> {
    Format::of(path).ok().filter(|format| format.has_meta() && !path.is_dir())?;
    Meta::read_beside(path).ok()?
}

/// Whether its name tells a format that has any number of axes.
pub fn holds_arrays(path: &Path) -> bool {
    matches!(Format::of(path), Ok(Format::Npy | Format::Npz | Format::Hdf5))
}

/// A file that exists only in memory. It is refused and read back as a real one would be.
pub struct Unwritten {
    path: PathBuf,
    format: Format,
    contents: Contents,
}

impl Unwritten {
    pub fn new(path: &Path, contents: Contents) -> Result<Self, FileError> {
        let format = Format::holding(path, &contents).map_err(|problem| problem.in_file(path))?;
        Ok(Self { path: path.to_owned(), format, contents })
    }

    /// One whose name does not tell its format.
    pub fn of_any_name(path: &Path, contents: Contents) -> Self {
        Self { path: path.to_owned(), format: Format::Dbdf, contents }
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn read_matrix(&self, options: &ReadOptions) -> Result<Matrix, FileError> {
        self.read(|contents| contents.into_matrix(None, options))
    }

    pub fn read_frame(&self, options: &ReadOptions) -> Result<Frame, FileError> {
        self.read(|contents| contents.into_frame(None, options))
    }

    fn read<T>(&self, convert: impl FnOnce(Contents) -> Result<T, Problem>) -> Result<T, FileError> {
        let stays_sparse = matches!(self.format, Format::MatrixMarket | Format::Dbdf);
        let stored = self.contents.fetch().and_then(|()| self.contents.as_stored(stays_sparse));
        stored.and_then(convert).map_err(|problem| problem.in_file(&self.path))
    }
}
