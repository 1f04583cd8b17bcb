//! The files of SystemDS, whose format and shape a `.mtd` file beside them states.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use ir::{ColumnType, ValueType};
use mdh::Scalar;
use relational::Datum;
use serde::{Deserialize, Serialize};
use values::{Column, Frame, Matrix, OutOfMemory, Vector};

use super::atomic::{Draft, unwritable};
use super::{Contents, FileError, Problem, ReadOptions, Request, csv, mtx, numbers, sparse, text};

/// What a `.mtd` file or a call of `read` says.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Description {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    /// A negative one is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cols: Option<i64>,
    pub format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sep: Option<String>,
    #[serde(rename = "naStrings", skip_serializing_if = "Option::is_none")]
    pub missing: Option<Vec<String>>,
    /// For an empty field of a matrix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<f64>,
}

pub fn stated_kind(path: &Path) -> Option<String> {
    Description::beside(path).ok()?.data_type
}

impl Description {
    /// It says nothing if there is no `.mtd` file.
    pub fn beside(data: &Path) -> Result<Self, FileError> {
        let path = data.with_added_extension("mtd");
        match text::read_description(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(Problem::from(error).in_file(&path)),
            Ok(json) => serde_json::from_str(&json).map_err(|error| Problem::new(error.to_string()).in_file(&path)),
        }
    }

    fn or(self, other: Self) -> Self {
        let known = |extent: Option<i64>| extent.filter(|&extent| extent >= 0);
        Self {
            data_type: self.data_type.or(other.data_type),
            value_type: self.value_type.or(other.value_type),
            schema: self.schema.or(other.schema),
            rows: known(self.rows).or(known(other.rows)),
            cols: known(self.cols).or(known(other.cols)),
            format: self.format.or(other.format),
            header: self.header.or(other.header),
            sep: self.sep.or(other.sep),
            missing: self.missing.or(other.missing),
            default: self.default.or(other.default),
        }
    }

    fn shape(&self) -> Result<[usize; 2], Problem> {
        let unknown = || Problem::new("a file of cells needs `rows` and `cols`, from `read` or from a .mtd file");
        self.rows.zip(self.cols).map(|(rows, columns)| [rows as usize, columns as usize]).ok_or_else(unknown)
    }

    fn separator(&self) -> Result<u8, Problem> {
        match self.sep.as_deref().unwrap_or(",").as_bytes() {
            &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n.+-".contains(&byte) => Ok(byte),
            _ => Err(Problem::new("`sep` must be one ASCII character that no number has")),
        }
    }

    fn options(&self, types: Vec<ColumnType>) -> Result<ReadOptions, Problem> {
        Ok(ReadOptions {
            header: Some(self.header.unwrap_or(false)),
            separator: Some(self.separator()?),
            decimal: Some(b'.'),
            missing: Some(self.missing.iter().flatten().cloned().chain([String::new()]).collect()),
            types: types.into_iter().map(|ty| (None, ty)).collect(),
            ..ReadOptions::default()
        })
    }

    /// Without a schema, all columns hold strings.
    fn column_types(&self) -> Result<Vec<ColumnType>, Problem> {
        let names =
            self.schema.as_deref().unwrap_or("string").split(',').map(str::trim).filter(|name| !name.is_empty());
        let ty = |name: &str| value_type(name).ok_or_else(|| Problem::new(format!("`{name}` is no type of a column")));
        names.map(|name| Ok(ty(name)?.into())).collect()
    }
}

/// Of SystemDS's name for it.
pub fn value_type(name: &str) -> Option<ValueType> {
    Some(match name.to_lowercase().as_str() {
        "double" | "fp64" | "fp32" => ValueType::F64,
        "int" | "integer" | "int64" | "int32" | "uint8" => ValueType::SI64,
        "boolean" => ValueType::Bool,
        "string" | "character" | "unknown" | "*" => ValueType::Text,
        _ => return None,
    })
}

/// What is `given` comes before what the `.mtd` file says.
pub fn read(path: &Path, given: Description) -> Result<Contents, FileError> {
    let description = given.or(Description::beside(path)?);
    let contents = read_described(path, &description).map_err(|problem| problem.in_file(path))?;
    let [rows, columns] = contents.shape();
    let differs = |stated: Option<i64>, own: usize| stated.is_some_and(|stated| stated as usize != own);
    if differs(description.rows, rows) || differs(description.cols, columns) {
        let [a, b] = [description.rows, description.cols].map(|it| it.map_or("?".into(), |it| it.to_string()));
        return Err(Problem::new(format!("it is {rows}x{columns}, but is said to be {a}x{b}")).in_file(path));
    }
    Ok(contents)
}

fn read_described(path: &Path, description: &Description) -> Result<Contents, Problem> {
    let mut start = Vec::new();
    open(path)?.take(2).read_to_end(&mut start)?;
    let is_csv = super::extension(path) == "csv";
    let format = description.format.as_deref().unwrap_or(if start == b"%%" {
        "mm"
    } else if is_csv {
        "csv"
    } else {
        "text"
    });
    match (format, description.data_type.as_deref().unwrap_or("matrix")) {
        ("text", "frame") => frame_of_cells(path, description).map(Contents::Frame),
        ("csv", "frame") => csv_frame(path, &description.options(description.column_types()?)?).map(Contents::Frame),
        ("csv", "matrix") => csv_matrix(path, description).map(Contents::Matrix),
        ("mm", "matrix") => Ok(Contents::Matrix(by_density(mtx::read(open(path)?, None)?)?)),
        ("text", "matrix") => Ok(Contents::Matrix(by_density(mtx::read_cells(open(path)?, description.shape()?)?)?)),
        (format, kind) => Err(Problem::new(format!("a {kind} in the format `{format}` cannot be read"))),
    }
}

fn csv_frame(path: &Path, options: &ReadOptions) -> Result<Frame, Problem> {
    csv::read_frame(open(path)?, &mut Request::new(path, options))
}

/// An empty field is the default value, and only its text tells it from NaN.
fn csv_matrix(path: &Path, description: &Description) -> Result<Matrix, Problem> {
    let options = description.options(vec![ColumnType::F64])?;
    let matrix = csv::read_matrix(open(path)?, &mut Request::new(path, &options))?;
    if !csv::has_nan(&matrix) {
        return Ok(matrix);
    }
    let fields =
        csv_frame(path, &Description { missing: None, ..description.clone() }.options(vec![ColumnType::Text])?)?;
    let default = Scalar::F64(description.default.unwrap_or(0.0));
    let cells = matrix
        .stored_cells()
        .map(|([row, column], number)| if fields.columns[column].values.is_missing(row) { default } else { number });
    Ok(Matrix::collect(ValueType::F64, matrix.ty.shape, cells)?)
}

/// The whole text of a file that holds a scalar, without the end of its last line.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let text = whole_text(path).map_err(|problem| problem.in_file(path))?.replace("\r\n", "\n");
    Ok(text.strip_suffix('\n').unwrap_or(&text).into())
}

fn whole_text(path: &Path) -> Result<String, Problem> {
    Ok(String::from_utf8_lossy(text::Text::read(open(path)?)?.bytes()).into())
}

/// Each line has a row, a column and a value.
fn frame_of_cells(path: &Path, description: &Description) -> Result<Frame, Problem> {
    let [rows, columns] = description.shape()?;
    values::memory::admit(rows.saturating_add(16).saturating_mul(columns), size_of::<Datum>())?;
    let mut cells = vec![vec![Datum::Null; rows]; columns];
    for (line, number) in whole_text(path)?.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let mut words = line.splitn(3, ' ');
        let [row, column] =
            [rows, columns].map(|extent| words.next()?.parse().ok().filter(|index| (1..=extent).contains(index)));
        let (row, column): (usize, usize) = row
            .zip(column)
            .ok_or_else(|| Problem::at(number, format!("this is no cell of a {rows}x{columns} frame")))?;
        cells[column - 1][row - 1] = Datum::Text(words.next().unwrap_or_default().into());
    }
    let types = description.column_types()?;
    let column = |((cells, ty), number): ((Vec<Datum>, &ColumnType), usize)| {
        let (texts, ty) = (Vector::of_data(ColumnType::Text, &cells)?, ty.as_cell().unwrap_or(ValueType::Text));
        let values = values::table::cells::cast(&texts, ty).map_err(|why| Problem::new(why.to_string()))?;
        Ok(Column { label: format!("C{number}").into(), values })
    };
    let columns = cells.into_iter().zip(types.iter().cycle()).zip(1..).map(column).collect::<Result<_, Problem>>()?;
    Ok(Frame { rows, columns })
}

/// SystemDS writes a large file as a folder of parts.
fn open(path: &Path) -> io::Result<File> {
    if !path.is_dir() {
        return File::open(path);
    }
    let mut parts = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    parts.retain(|part| part.file_name().is_some_and(|name| !matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])));
    parts.sort();
    let mut whole = tempfile::tempfile()?;
    parts.iter().try_for_each(|part| io::copy(&mut File::open(part)?, &mut whole).map(drop))?;
    whole.rewind().map(|()| whole)
}

/// Whether so many cells other than 0 are best stored alone. A small matrix is dense, as a loop may assign its cells.
pub fn is_sparse([rows, columns]: [usize; 2], entries: usize) -> bool {
    let cells = rows.saturating_mul(columns);
    rows.min(columns) > 1 && cells >= 1 << 16 && entries < cells / 4
}

fn by_density(matrix: Matrix) -> Result<Matrix, OutOfMemory> {
    if matrix.ty.entries.is_some_and(|entries| is_sparse(matrix.ty.shape, entries)) {
        Ok(matrix)
    } else {
        matrix.to_dense()
    }
}

/// Writes the file and its `.mtd` file. `how` gives the format.
pub fn write(path: &Path, contents: &Contents, mut how: Description) -> Result<(), FileError> {
    let in_file = |problem: Problem| problem.in_file(path);
    let ([rows, columns], format) = (contents.shape(), how.format.clone().unwrap_or_default());
    let (kind, names) = match contents {
        Contents::Frame(_) => ("frame", &mut how.schema),
        Contents::Matrix(_) => ("matrix", &mut how.value_type),
    };
    let types = (0..if kind == "frame" { columns } else { 1 }).map(|column| type_name(contents.type_of(column)));
    *names = Some(Vec::from_iter(types).join(","));
    (how.data_type, how.rows, how.cols) = (Some(kind.into()), Some(rows as i64), Some(columns as i64));
    let dialect = csv::Dialect { separator: how.separator().map_err(in_file)?.into(), push_number };
    let has_header = how.header == Some(true);
    if format != "csv" {
        (how.header, how.sep) = (None, None);
    }
    contents.fetch().map_err(in_file)?;
    match (format.as_str(), contents) {
        ("csv", Contents::Frame(_)) => publish(path, &how, |out| csv::write(out, contents, has_header, dialect)),
        ("csv", Contents::Matrix(_)) => publish(path, &how, |out| {
            if has_header {
                writeln!(
                    out,
                    "{}",
                    Vec::from_iter((1..=columns).map(|it| format!("C{it}"))).join(&dialect.separator.to_string())
                )?;
            }
            csv::write(out, contents, false, dialect)
        }),
        ("text" | "mm", Contents::Matrix(matrix)) => {
            let matrix =
                if matrix.pattern.is_some() { sparse::by_rows(matrix).map_err(in_file)? } else { matrix.clone() };
            publish(path, &how, |out| write_cells(out, &matrix, format == "mm"))
        }
        ("text", Contents::Frame(frame)) => publish(path, &how, |out| {
            (0..rows * columns).map(|cell| (cell / columns, cell % columns)).try_for_each(|(row, column)| {
                match frame.columns[column].values.datum(row) {
                    Datum::Null => Ok(()),
                    cell => writeln!(out, "{} {} {}", row + 1, column + 1, cell.spelt(contents.type_of(column))),
                }
            })
        }),
        _ => Err(in_file(Problem::new(format!("a {kind} cannot be written in the format `{format}`")))),
    }
}

/// Of a scalar of this type.
pub fn write_text(path: &Path, text: &str, ty: ValueType) -> Result<(), FileError> {
    let [data_type, value_type, format] = ["scalar", type_name(ty.into()), "text"].map(|word| Some(word.into()));
    publish(path, &Description { data_type, value_type, format, ..Description::default() }, |out| {
        out.write_all(text.as_bytes())
    })
}

fn type_name(ty: ColumnType) -> &'static str {
    match ty {
        ColumnType::Bool => "boolean",
        _ if ty.is_float() => "double",
        _ if ty.is_integer() => "int",
        _ => "string",
    }
}

/// Makes its folder too, as SystemDS does.
fn publish(
    path: &Path,
    description: &Description,
    write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> Result<(), FileError> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| unwritable(path, &error))?;
    let data = Draft::write(path, write)?;
    let json = |out: &mut (dyn Write + Send)| serde_json::to_writer_pretty(out, description).map_err(io::Error::from);
    // A device or a pipe has nothing beside it.
    let beside = data.contents().map(|_| Draft::write(&path.with_added_extension("mtd"), json)).transpose()?;
    data.publish().and_then(|()| beside.map_or(Ok(()), Draft::publish))
}

/// So that Java can read it.
fn push_number(value: Scalar, text: &mut String) {
    match value.to_f64() {
        number if number.is_finite() => numbers::push_shortest(value, text),
        number if number.is_nan() => text.push_str("NaN"),
        number => text.push_str(if number > 0.0 { "Infinity" } else { "-Infinity" }),
    }
}

fn write_cells(out: &mut dyn Write, matrix: &Matrix, has_banner: bool) -> io::Result<()> {
    let cells = || matrix.stored_cells().filter(|(_, value)| value.to_f64() != 0.0);
    let ([rows, columns], mut line) = (matrix.ty.shape, String::new());
    if has_banner {
        writeln!(out, "%%MatrixMarket matrix coordinate real general\n{rows} {columns} {}", cells().count())?;
    } else if cells().next().is_none() {
        writeln!(out, "{}", mtx::NO_CELLS)?;
    }
    cells().try_for_each(|([row, column], value)| {
        line.clear();
        _ = write!(line, "{} {} ", row + 1, column + 1);
        push_number(value, &mut line);
        writeln!(out, "{line}")
    })
}

/// A matrix of `f64` with the sum of the entries for each cell. They lie within `shape`.
/// One that may choose rows or columns in a product is sparse, so that a NaN which it leaves out does not spread.
pub fn of_entries(
    shape: [usize; 2],
    entries: impl Iterator<Item = ([usize; 2], f64)> + Clone,
) -> Result<Matrix, String> {
    let longer = shape[0].max(shape[1]);
    let count = entries.clone().take(if is_sparse(shape, 0) { usize::MAX } else { longer.saturating_add(1) }).count();
    if !is_sparse(shape, count) && (count > longer || shape[1] < 2) {
        let mut array =
            values::Array::zeroed(mdh::ScalarType::F64, shape.to_vec()).map_err(|error| error.to_string())?;
        let cells: &mut [f64] = bytemuck::cast_slice_mut(array.bytes_mut());
        entries.for_each(|([row, column], value)| cells[row * shape[1] + column] += value);
        return Ok(Matrix::dense(ValueType::F64, shape, array));
    }
    let entry = |([row, column], value): ([usize; 2], f64)| sparse::Entry {
        row: row as u32,
        column: column as u32,
        bits: value.to_bits(),
    };
    let compress = |()| sparse::compress(mdh::ScalarType::F64, shape, entries.map(entry), sparse::Repeats::Add);
    sparse::check_shape(shape, count).and_then(compress).map_err(|problem| problem.cause)
}
