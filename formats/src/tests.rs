mod atomic;
mod binary;
mod csv;
mod fuzz;
mod mtx;
mod round_trips;

use std::fs;
use std::path::Path;

use ir::{ColumnType, ValueType};
use mdh::{Scalar, ScalarType};
use relational::Datum;
use values::{Matrix, Vector};

use super::sparse::{Entry, Repeats};
use super::{Contents, FileError, ReadOptions, contents, read_frame, read_matrix, sparse, write};

fn numbers(ty: ScalarType, shape: [usize; 2], values: &[f64]) -> Matrix {
    Matrix::collect(ValueType::Number(ty), shape, values.iter().map(|&x| Scalar::F64(x).cast(ty))).unwrap()
}

fn texts(shape: [usize; 2], values: &[&str]) -> Matrix {
    Matrix::of_strings(shape, values).unwrap()
}

fn sparse_matrix(shape: [usize; 2], entries: &[(u32, u32, f64)]) -> Matrix {
    let entries = entries.iter().map(|&(row, column, value)| Entry { row, column, bits: value.to_bits() });
    sparse::compress(ScalarType::F64, shape, entries, Repeats::Add).ok().unwrap()
}

fn frame(columns: Vec<(&str, Matrix)>) -> Contents {
    let rows = columns[0].1.ty.shape[0];
    let columns = columns.into_iter().map(|(label, cells)| (label.into(), Vector::of(&cells))).collect();
    Contents::Frame(contents::frame_of(rows, columns).ok().unwrap())
}

/// As `TYPES: ROW; ROW`, with every digit.
fn show(contents: &Contents) -> String {
    let [rows, columns] = contents.shape();
    let heading = match contents {
        Contents::Matrix(matrix) => match matrix.ty.entries {
            Some(entries) => format!("{entries} of {}", matrix.ty.element),
            None => matrix.ty.element.to_string(),
        },
        Contents::Frame(_) => {
            let column = |column| format!("{}={}", contents.label(column), contents.type_of(column));
            (0..columns).map(column).collect::<Vec<_>>().join(" ")
        }
    };
    let cell = |row, column| match (contents.datum(row, column), contents.type_of(column)) {
        (Datum::Text(text), ColumnType::Text) => format!("<{text}>"),
        (Datum::Number(value), ty) if ty.is_float() => value.to_f64().to_string(),
        (other, ty) => other.spelt(ty),
    };
    let row = |row| (0..columns).map(|column| cell(row, column)).collect::<Vec<_>>().join(" ");
    format!("{heading}: {}", (0..rows).map(row).collect::<Vec<_>>().join("; "))
}

type Reader = fn(&Path, &ReadOptions) -> Result<(Contents, Vec<FileError>), FileError>;
const AS_MATRIX: Reader =
    |path, options| read_matrix(path, options).map(|(matrix, warnings)| (Contents::Matrix(matrix), warnings));
const AS_FRAME: Reader =
    |path, options| read_frame(path, options).map(|(frame, warnings)| (Contents::Frame(frame), warnings));

fn reader_of(contents: &Contents) -> Reader {
    if matches!(contents, Contents::Matrix(_)) { AS_MATRIX } else { AS_FRAME }
}

fn read(reader: Reader, name: &str, bytes: impl AsRef<[u8]>, meta: &str) -> String {
    read_with(reader, name, bytes, meta, &ReadOptions::default())
}

/// What `bytes` are read as, with ` ! ` before each warning; or the message. An empty `meta` stands for none.
fn read_with(reader: Reader, name: &str, bytes: impl AsRef<[u8]>, meta: &str, options: &ReadOptions) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    if !meta.is_empty() {
        fs::write(crate::pair::meta_path(&path), meta).unwrap();
    }
    let relative = |error: FileError| error.to_string().replace(&format!("{}/", folder.path().display()), "");
    let shown = |(contents, warnings): (Contents, Vec<FileError>)| {
        warnings.into_iter().fold(show(&contents), |text, warning| text + " ! " + &relative(warning))
    };
    reader(&path, options).map_or_else(relative, shown)
}

/// The bytes of the file, and its `.meta` file.
fn written(name: &str, contents: &Contents) -> (Vec<u8>, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    write(&path, contents, false).unwrap();
    (fs::read(&path).unwrap(), fs::read_to_string(crate::pair::meta_path(&path)).unwrap())
}

fn meta(rows: u64, columns: u64, ty: &str) -> String {
    format!(r#"{{"numRows": {rows}, "numCols": {columns}, "valueType": "{ty}"}}"#)
}

/// `columns` is like `id=si64 name=str`.
fn schema(rows: u64, columns: &str) -> String {
    let pairs = columns.split(' ').map(|pair| pair.split_once('=').unwrap());
    let schema: Vec<_> = pairs.map(|(label, ty)| serde_json::json!({ "label": label, "valueType": ty })).collect();
    serde_json::json!({ "numRows": rows, "numCols": schema.len(), "schema": schema }).to_string()
}

/// Reports every case that fails. An expectation that ends in `…` gives only the start.
#[track_caller]
fn check<'a>(cases: impl IntoIterator<Item = (String, &'a str)>) {
    let fits = |actual: &str, expected: &str| {
        expected.strip_suffix('…').map_or(actual == expected, |start| actual.starts_with(start))
    };
    let failures = cases.into_iter().enumerate().filter(|(_, (actual, expected))| !fits(actual, expected));
    let failures: Vec<_> =
        failures.map(|(case, (actual, expected))| format!("case {case}: {actual:?}, not {expected:?}")).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
