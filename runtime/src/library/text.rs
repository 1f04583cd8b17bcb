//! Values as text, in upstream DAPHNE's formats.

use std::borrow::Cow;
use std::io::{self, Write};

use ir::{MatrixType, ValueType};
use values::{Column, Element, Value, Vector};

use super::Mode;

const DIGITS: usize = 6;

/// Only a scalar can do without a final newline.
pub fn print(out: &mut impl Write, value: &Value, newline: bool, mode: Mode) -> io::Result<()> {
    if let Value::Scalar(..) | Value::Text(_) = value {
        return write!(out, "{}{}", printable(value), if newline { "\n" } else { "" });
    }
    writeln!(out, "{}", type_of(value, mode))?;
    match value {
        Value::Frame(frame) => {
            print_cells(out, [frame.rows, frame.columns.len()], |row, column| shown(&frame.columns[column].values, row))
        }
        Value::List(list) => list.elements().iter().try_for_each(|Element { name, value }| {
            name.iter().try_for_each(|name| write!(out, "{name}: "))?;
            print(out, value, true, mode)
        }),
        Value::Tensor(cells, shape) => {
            let (extents, cells) = (shape.extents(), &**cells);
            let [rows, columns] = [2, 1].map(|back| extents.len().checked_sub(back).map_or(1, |axis| extents[axis]));
            let cell = |at| Value::number(cells.ty.element, cells.storage.cells().get(at));
            (0..extents.iter().product::<usize>().checked_div(rows * columns).unwrap_or(0)).try_for_each(|slice| {
                out.write_all(if slice > 0 { b"\n" } else { b"" })?;
                print_cells(out, [rows, columns], |row, column| cell((slice * rows + row) * columns + column))
            })
        }
        matrix => print_cells(out, matrix.matrix().ty.shape, |row, column| matrix.matrix().cell(row, column)),
    }
}

/// A missing float is shown as the NaN that it is.
fn shown(values: &Vector, row: usize) -> Value {
    match values.ty.as_cell() {
        Some(ty) if ty.is_float() || !values.is_missing(row) => values.raw().cell(row, 0),
        _ => Value::Text(values.datum(row).spelt(values.ty).into()),
    }
}

fn print_cells(
    out: &mut impl Write,
    [rows, columns]: [usize; 2],
    cell: impl Fn(usize, usize) -> Value,
) -> io::Result<()> {
    for row in 0..rows {
        for column in 0..columns {
            write!(out, "{}{}", if column == 0 { "" } else { " " }, printable(&cell(row, column)))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// A scalar's type, or the header of any other value.
pub fn type_of(value: &Value, mode: Mode) -> String {
    match value {
        Value::Scalar(ty, _) => type_name(*ty),
        Value::Text(_) => "const char*".into(),
        Value::Frame(frame) => {
            let heading = |Column { label, values }: &Column| match values.ty.as_cell() {
                Some(ty) => format!("{label}:{}", type_name(ty)),
                None => format!("{label}:{}", values.ty),
            };
            let headings: Vec<_> = frame.columns.iter().map(heading).collect();
            format!("Frame({}x{}, [{}])", frame.rows, headings.len(), headings.join(", "))
        }
        Value::Tensor(cells, shape) => format!("Tensor({:?}, {})", shape.extents(), type_name(cells.ty.element)),
        Value::List(list) => match list.cell_type() {
            Some(element) => format!("List({}, DenseMatrix, {})", list.elements().len(), type_name(element)),
            None => format!("List({})", list.elements().len()),
        },
        matrix => {
            let MatrixType { shape: [rows, columns], element, entries, .. } = matrix.matrix().ty;
            let name = if entries.is_some() && mode == Mode::SelectSparse { "CSRMatrix" } else { "DenseMatrix" };
            format!("{name}({rows}x{columns}, {})", type_name(element))
        }
    }
}

pub fn type_name(ty: ValueType) -> String {
    match ty {
        ValueType::Bool => "bool".into(),
        ValueType::Text => "std::string".into(),
        half if half.storage().is_half() => half.to_string(),
        other => other.storage().c_name(),
    }
}

pub fn printable(scalar: &Value) -> Cow<'_, str> {
    match scalar {
        Value::Text(text) => Cow::Borrowed(text),
        number => match number.scalar() {
            x if x.ty().is_float() && x.to_f64().is_finite() => general(x.to_f64()).into(),
            _ => number.to_text(),
        },
    }
}

/// Without the zeros at the end of its fraction.
pub fn trimmed(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}

/// As C's `%g`.
fn general(x: f64) -> String {
    let scientific = format!("{x:.*e}", DIGITS - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("the format has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    if (-4..DIGITS as i32).contains(&exponent) {
        trimmed(&format!("{x:.*}", (DIGITS as i32 - 1 - exponent) as usize)).into()
    } else {
        format!("{}e{exponent:+03}", trimmed(mantissa))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_print_with_six_significant_digits() {
        let values = [0.0, -0.0, 120_000.0, 999_999.5, 5_001_534.0, 0.0001, 0.000_012_345_678, 1e-14, 2.5, -1e100];
        assert_eq!(values.map(general).join(" "), "0 -0 120000 1e+06 5.00153e+06 0.0001 1.23457e-05 1e-14 2.5 -1e+100");
    }
}
