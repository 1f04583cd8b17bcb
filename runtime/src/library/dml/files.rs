//! `read` and `write`, with `.mtd` files.

use std::path::Path;

use formats::mtd::{self, Description};
use formats::{Contents, Unwritten};
use ir::infer::Foreseen;
use ir::{Accepts, Constant, Returns, ValueType};
use mdh::Scalar;
use values::Value;

use super::cells::{self, spelt};
use crate::library::files::unwritten;
use crate::library::{Entry, Mode, Outcome, World};

const FILE: (&str, Accepts) = ("filename", Accepts::Text);

pub(super) fn all() -> Vec<Entry> {
    let (unknown, empty) = (|| Constant::number(Scalar::F64(f64::NAN)), || Constant::Text("".into()));
    let reader = |name, kind: &'static str, returns, last| {
        let entry = Entry::new(name, &[FILE], &[returns], move |x, world| {
            Ok(vec![read(x[0].text(), described(kind, &x[1..])?, world)?])
        });
        let names = ["format", "header", "sep", "rows", "cols", "naStrings", last];
        names.into_iter().fold(entry, |entry, name| entry.optional(name, Accepts::Anything, unknown()))
    };
    let written = [
        ("arg", Accepts::Anything),
        FILE,
        ("format", Accepts::Text),
        ("header", Accepts::Scalar),
        ("sep", Accepts::Text),
    ];
    vec![
        reader("dml.readMatrix", "matrix", Returns::Matrix, "default").gives(
            "The matrix in a file of the format `csv`, `text` or `mm`. Its `.mtd` file says what the call does not",
        ),
        reader("dml.readFrame", "frame", Returns::Frame, "schema").gives("The same for a frame"),
        Entry::new("dml.readScalar", &[FILE], &[Returns::Scalar], |x, world| Ok(vec![read_scalar(&x, world)?]))
            .optional("valueType", Accepts::Text, empty())
            .gives("The same for a scalar"),
        Entry::new("dml.write", &written, &[], |x, world| write(&x, world).map(|()| Vec::new()))
            .taking_sparse()
            .keeping_order()
            .with_effect(|| Foreseen::WritesFile)
            .gives("Writes a matrix, a frame or a scalar, and a `.mtd` file beside it"),
    ]
}

fn word(value: &Value) -> Option<String> {
    if let Value::Text(text) = value { Some((**text).to_owned()).filter(|text| !text.is_empty()) } else { None }
}

fn described(kind: &str, x: &[Value]) -> Outcome<Description> {
    let number = |at: usize| match &x[at] {
        scalar @ (Value::Scalar(..) | Value::Text(_)) => {
            Ok(Some(cells::number(&Some(scalar.clone()))?).filter(|it| !it.is_nan()))
        }
        other => Outcome::Err(format!("an option of `read` is a {}, and must be a scalar", other.kind()).into()),
    };
    let missing = match &x[5] {
        Value::List(list) => list.values().filter(|value| value.kind() == ir::Kind::Scalar).map(spelt).collect(),
        other => Vec::from_iter(word(other)),
    };
    Ok(Description {
        data_type: Some(kind.into()),
        value_type: None,
        format: word(&x[0]),
        header: number(1)?.map(|flag| flag != 0.0),
        sep: word(&x[2]),
        rows: number(3)?.map(|rows| rows as i64),
        cols: number(4)?.map(|columns| columns as i64),
        missing: Some(missing).filter(|words| !words.is_empty()),
        default: if kind == "matrix" { number(6)?.filter(|&default| default != 0.0) } else { None },
        schema: word(&x[6]),
    })
}

fn read(path: &str, given: Description, world: &World) -> Outcome<Value> {
    let is_matrix = given.data_type.as_deref() == Some("matrix");
    let written = unwritten(world, Path::new(path)).map(|file| file.contents().clone());
    match (written.map_or_else(|| mtd::read(Path::new(path), given), Ok)?, is_matrix) {
        (Contents::Matrix(matrix), true) if matrix.ty.element == ValueType::F64 => Ok(matrix.into()),
        (Contents::Matrix(matrix), true) => {
            let cells = Vec::from_iter(matrix.stored_cells().map(|(at, cell)| (at, cell.to_f64())));
            Ok(mtd::of_entries(matrix.ty.shape, cells.into_iter())?.into())
        }
        (Contents::Matrix(matrix), false) => Ok(crate::library::frames::to_frame(&matrix.into())?.into()),
        (Contents::Frame(frame), true) => Ok(crate::library::frames::to_matrix(&frame, Some(ValueType::F64))?.into()),
        (Contents::Frame(frame), false) => Ok(cells::frame(frame.rows, cells::labelled(&frame))?.into()),
    }
}

fn read_scalar(x: &[Value], world: &World) -> Outcome<Value> {
    let path = Path::new(x[0].text());
    if let Some(Contents::Matrix(cell)) = unwritten(world, path).map(Unwritten::contents)
        && cell.ty.shape == [1, 1]
    {
        return Ok(cell.cell(0, 0));
    }
    let (text, name) = (cells::string(&mtd::read_text(path)?), word(&x[1]).or(Description::beside(path)?.value_type));
    let ty = name.as_deref().and_then(mtd::value_type).unwrap_or(ValueType::F64);
    let cell = cells::column(&[Some(text)], Some(ty)).map_err(|why| format!("{}: {why}", path.display()))?;
    Ok(cell.raw().cell(0, 0))
}

fn write(x: &[Value], world: &mut World) -> Outcome<()> {
    let (path, header) = (Path::new(x[1].text()), Some(x[3].is_true()));
    let how = Description { format: word(&x[2]), header, sep: word(&x[4]), ..Description::default() };
    let contents = match &x[0] {
        Value::Matrix(matrix) => Contents::Matrix(matrix.clone()),
        Value::Frame(frame) => Contents::Frame((**frame).clone()),
        other @ (Value::List(_) | Value::Tensor(..)) => {
            return Err(format!("a {} cannot be written", other.kind()).into());
        }
        scalar => Contents::Matrix(crate::library::column_of(std::slice::from_ref(scalar), Mode::Plain)?),
    };
    match world {
        World::Dry(files) => _ = files.0.insert(std::path::absolute(path)?, Unwritten::of_any_name(path, contents)),
        _ if x[0].kind() == ir::Kind::Scalar => mtd::write_text(path, &spelt(&x[0]), x[0].ty().as_matrix().element)?,
        _ => mtd::write(path, &contents, how)?,
    }
    Ok(())
}
