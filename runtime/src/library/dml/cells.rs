//! Cells one by one, and as Java spells them.

use std::sync::Arc;

use ir::{ColumnType, ValueType};
use mdh::Scalar;
use relational::Datum;
use values::{Column, Frame, Value, Vector, memory};

use crate::library::Outcome;

/// Of a frame. `None` is a missing value.
pub type Cell = Option<Value>;

pub fn double(value: f64) -> Value {
    Value::number(ValueType::F64, Scalar::F64(value))
}

pub fn boolean(value: bool) -> Value {
    Value::Scalar(ValueType::Bool, value.into())
}

pub fn string(text: &str) -> Value {
    Value::Text(text.into())
}

pub fn spelt(scalar: &Value) -> String {
    match scalar {
        Value::Scalar(ValueType::Bool, _) => if scalar.is_true() { "TRUE" } else { "FALSE" }.into(),
        Value::Scalar(ty, _) if ty.is_float() => spelt_double(scalar.scalar().to_f64()),
        other => other.to_text().into(),
    }
}

pub fn spelt_double(x: f64) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    match format!("{x:E}").split_once('E') {
        None if x.is_nan() => "NaN".into(),
        None => if x > 0.0 { "Infinity" } else { "-Infinity" }.into(),
        Some(_) if x == 0.0 || (1e-3..1e7).contains(&x.abs()) => with_point(&x.to_string()),
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
    }
}

/// A missing or an empty value is NaN.
pub fn number(cell: &Cell) -> Outcome<f64> {
    Ok(match cell {
        Some(Value::Text(text)) => match text.trim() {
            "" => f64::NAN,
            word @ ("TRUE" | "true" | "FALSE" | "false") => word.starts_with(['T', 't']).into(),
            digits => digits.parse().map_err(|_| format!("{digits:?} is not a number"))?,
        },
        Some(number) => number.scalar().to_f64(),
        None => f64::NAN,
    })
}

pub fn of_column(values: &Vector) -> Outcome<Vec<Cell>> {
    memory::admit(values.rows(), size_of::<Cell>())?;
    let cell = |row| match (values.datum(row), values.ty.as_cell()) {
        (Datum::Null, _) => None,
        (Datum::Number(number), Some(ty)) => Some(Value::number(ty, number)),
        (Datum::Text(text), Some(_)) => Some(string(&text)),
        (other, _) => Some(string(&other.spelt(values.ty))),
    };
    Ok((0..values.rows()).map(cell).collect())
}

pub fn of_frame(frame: &Frame) -> Outcome<Vec<Vec<Cell>>> {
    frame.columns.iter().map(|column| of_column(&column.values)).collect()
}

/// In the type that holds them all, unless one is given.
pub fn column(cells: &[Cell], ty: Option<ValueType>) -> Outcome<Vector> {
    let common = || cells.iter().flatten().map(|cell| cell.ty().as_matrix().element).reduce(ValueType::promote);
    let ty = ty.or_else(common).unwrap_or(ValueType::Text);
    let datum = |cell: &Cell| match cell {
        None => Ok(Datum::Null),
        Some(value) if ty == ValueType::Text => Ok(Datum::Text(spelt(value).into())),
        Some(_) if ty == ValueType::Bool => Ok(Datum::Number(Scalar::Ui8((number(cell)? != 0.0).into()))),
        Some(Value::Text(_)) => Ok(Datum::Number(Scalar::F64(number(cell)?).cast(ty.storage()))),
        Some(value) => Ok(Datum::Number(value.scalar().cast(ty.storage()))),
    };
    let ty = if ty == ValueType::Size { ValueType::SI64 } else { ty };
    Ok(Vector::of_data(ColumnType::from(ty), &cells.iter().map(datum).collect::<Outcome<Vec<_>>>()?)?)
}

/// A column without a label of its own is called `C1`, `C2` and so on, by its place. So is one whose label is taken.
pub fn frame(rows: usize, columns: impl IntoIterator<Item = (Option<Arc<str>>, Vector)>) -> Outcome<Frame> {
    let is_numbered =
        |label: &str| ["C", "col_"].iter().any(|it| label.strip_prefix(it).is_some_and(|it| it.parse::<u32>().is_ok()));
    let mut taken = hashbrown::HashSet::new();
    let labelled = |((label, values), number): ((Option<Arc<str>>, Vector), usize)| {
        let own = label.filter(|label| !is_numbered(label) && taken.insert(label.clone()));
        Column { label: own.unwrap_or_else(|| format!("C{number}").into()), values }
    };
    Ok(Frame::new(rows, columns.into_iter().zip(1..).map(labelled).collect())?)
}

pub fn labelled(frame: &Frame) -> impl Iterator<Item = (Option<Arc<str>>, Vector)> {
    frame.columns.iter().map(|column| (Some(column.label.clone()), column.values.clone()))
}

/// A frame with the labels of `source`, and what `change` makes of each of its columns.
pub fn mapped(source: &Frame, mut change: impl FnMut(usize, Vec<Cell>) -> Outcome<Vec<Cell>>) -> Outcome<Frame> {
    let changed =
        |(at, own): (usize, &Column)| Ok(own.with_values(column(&change(at, of_column(&own.values)?)?, None)?));
    let columns = source.columns.iter().enumerate().map(changed).collect::<Outcome<Vec<_>>>()?;
    Ok(Frame::new(columns.first().map_or(source.rows, |first| first.values.rows()), columns)?)
}

/// As SystemDS calls it.
pub fn type_name(ty: ColumnType) -> &'static str {
    match ty {
        ColumnType::Bool => "BOOLEAN",
        _ if ty.is_float() => "FP64",
        _ if ty.is_integer() => "INT64",
        _ => "STRING",
    }
}
