//! The frames of DML, whose columns are bound by their places and change their types as they need.

use std::sync::Arc;

use formats::mtd;
use ir::{Accepts, Returns, ValueType, extent};
use mdh::Scalar;
use values::{Frame, Matrix, Value, memory, table};

use super::cells::{self, Cell, boolean, spelt, string};
use crate::library::frames::{PAIR, giving_frame, to_frame};
use crate::library::{Entry, Outcome, frame_indexing};

const ARG: (&str, Accepts) = ("arg", Accepts::Frame);

pub(super) fn all() -> Vec<Entry> {
    let scalars = |names: &[&'static str]| Vec::from_iter(names.iter().map(|&name| (name, Accepts::ScalarOrText)));
    let any = |name| (name, Accepts::Anything);
    let assigned = [vec![ARG, any("value")], scalars(&["firstRow", "lastRow", "firstColumn", "lastColumn"])].concat();
    let mask =
        |name, holds: fn(&Cell) -> bool| Entry::pure(name, &[ARG], Returns::Matrix, move |x| mask(x[0].frame(), holds));
    vec![
        giving_frame("dml.asFrame", &[any("arg")], |x| as_frame(&x[0]))
            .gives("A frame with the labels `C1`, `C2`, …, in which a column of whole numbers has integers"),
        giving_frame(
            "dml.frame",
            &[any("data"), ("rows", Accepts::Scalar), ("cols", Accepts::Scalar), any("schema")],
            filled,
        )
        .gives("A frame that repeats a scalar or a list of them, row by row"),
        giving_frame("dml.cbind", &PAIR, |x| {
            let rows = table::common_rows(x[0].frame().rows, x[1].frame().rows)?;
            cells::frame(rows, x.iter().flat_map(|half| cells::labelled(half.frame())))
        })
        .gives("The columns of both frames. Those whose labels are taken are numbered"),
        giving_frame("dml.rbind", &PAIR, |x| stacked(x[0].frame(), x[1].frame()))
            .gives("The rows of both frames, with the labels of the first"),
        Entry::new("dml.withCells", &assigned, &[Returns::Frame], |x, _| Ok(vec![with_cells(x)?.into()]))
            .gives("The frame with a block replaced, whose indices count from 1. A last one of NaN is the first"),
        giving_frame("dml.compare", &[PAIR[0], PAIR[1], ("operator", Accepts::Text)], compared)
            .gives("A frame of booleans. Numbers are compared as such, and all else as strings"),
        giving_frame("dml.replace", &[vec![ARG], scalars(&["pattern", "replacement"])].concat(), |x| {
            let matches = |cell: &Cell| match (cell, cells::number(&Some(x[1].clone()))) {
                (Some(Value::Scalar(..)), Ok(sought)) => {
                    cells::number(cell).is_ok_and(|own| own.total_cmp(&sought).is_eq())
                }
                _ => cell.as_ref().map_or("NaN".into(), spelt) == spelt(&x[1]),
            };
            let replaced = |cell| if matches(&cell) { Some(x[2].clone()) } else { cell };
            cells::mapped(x[0].frame(), |_, column| Ok(column.into_iter().map(replaced).collect()))
        })
        .gives("The frame with `replacement` for each cell that equals `pattern`"),
        giving_frame("dml.colnames", &[ARG], |x| {
            cells::mapped(x[0].frame(), |at, _| Ok(vec![Some(string(&x[0].frame().columns[at].label))]))
        })
        .gives("A row of the labels"),
        giving_frame("dml.detectSchema", &[ARG], |x| {
            cells::mapped(x[0].frame(), |_, it| Ok(vec![Some(string(narrowest(&it)))]))
        })
        .gives("A row with the name of the narrowest type that holds each column"),
        mask("dml.isMissing", |cell| cells::number(cell).is_ok_and(f64::is_nan))
            .gives("1 for each missing, empty or NaN cell"),
        mask("dml.isFilled", |cell| match cell {
            Some(Value::Text(text)) => !text.is_empty() && &**text != "0",
            other => other.as_ref().is_some_and(Value::is_true),
        })
        .gives("1 for each cell that is not missing, empty or 0"),
    ]
}

fn as_frame(value: &Value) -> Outcome<Frame> {
    match value {
        Value::Frame(frame) => Ok(Frame::clone(frame)),
        Value::List(list) if list.elements().len() == 1 => as_frame(&list.elements()[0].value),
        Value::List(list) => {
            Err(format!("a list of {} elements cannot be cast to a frame", list.elements().len()).into())
        }
        Value::Tensor(..) => Err("DML has no tensors".into()),
        Value::Matrix(_) => {
            let plain = to_frame(value)?;
            let narrowed = |(_, own): (_, values::Vector)| {
                let is_whole = |cell: &f64| cell.fract() == 0.0 && cell.abs() < i32::MAX.into();
                let is_whole = own.ty == ir::ColumnType::F64 && own.slice::<f64>().iter().all(is_whole);
                Ok((None, if is_whole { table::cells::cast(&own, ValueType::SI64)? } else { own }))
            };
            cells::frame(plain.rows, cells::labelled(&plain).map(narrowed).collect::<Outcome<Vec<_>>>()?)
        }
        scalar => cells::frame(1, [(None, cells::column(&[Some(scalar.clone())], None)?)]),
    }
}

/// Of a scalar, a list of them, or the rows of a frame.
fn scalars(value: &Value) -> Outcome<Vec<Cell>> {
    match value {
        Value::Scalar(..) | Value::Text(_) => Ok(vec![Some(value.clone())]),
        Value::List(list) => Ok(list.values().map(scalars).collect::<Outcome<Vec<_>>>()?.concat()),
        table => {
            let frame = as_frame(table)?;
            let columns = cells::of_frame(&frame)?;
            Ok((0..frame.rows).flat_map(|row| columns.iter().map(move |column| column[row].clone())).collect())
        }
    }
}

fn filled(x: &[Value]) -> Outcome<Frame> {
    let (data, schema) = (scalars(&x[0])?, scalars(&x[3])?);
    let (rows, columns) = (extent("rows", x[1].scalar())?, extent("cols", x[2].scalar())?);
    memory::admit(rows.saturating_add(16).saturating_mul(columns), size_of::<Cell>())?;
    if ![1, columns, rows * columns].contains(&data.len()) || ![1, columns].contains(&schema.len()) {
        return Err(
            format!("{} values and {} types cannot fill a {rows}x{columns} frame", data.len(), schema.len()).into()
        );
    }
    let column = |at: usize| {
        let name = schema[at % schema.len()].as_ref().map(spelt).unwrap_or_default();
        let ty = mtd::value_type(&name).ok_or_else(|| format!("`{name}` is no type of a column"))?;
        let own = Vec::from_iter((0..rows).map(|row| data[(row * columns + at) % data.len()].clone()));
        Ok((None, cells::column(&own, Some(ty))?))
    };
    cells::frame(rows, (0..columns).map(column).collect::<Outcome<Vec<_>>>()?)
}

fn stacked(upper: &Frame, lower: &Frame) -> Outcome<Frame> {
    if upper.columns.len() != lower.columns.len() {
        return Err(
            format!("`rbind` is given frames of {} and {} columns", upper.columns.len(), lower.columns.len()).into()
        );
    }
    cells::mapped(upper, |at, own| Ok([own, cells::of_column(&lower.columns[at].values)?].concat()))
}

fn with_cells(mut x: Vec<Value>) -> Outcome<Frame> {
    let Value::Frame(frame) = std::mem::take(&mut x[0]) else { unreachable!("the signature asks for a frame") };
    let (mut frame, mut block) = (Arc::unwrap_or_clone(frame), as_frame(&x[1])?);
    let range = |at: usize| -> Outcome<_> {
        let [first, last] = [at, at + 1].map(|at| cells::number(&Some(x[at].clone())));
        match (first?, last?) {
            (first @ 1.0.., last) => Ok(first as usize - 1..if last.is_nan() { first } else { last } as usize),
            _ => Err("an index of DML must be at least 1".into()),
        }
    };
    let (rows, columns) = (range(2)?, range(4)?);
    if x[1].kind() == ir::Kind::Scalar && rows.end <= frame.rows && columns.end <= frame.columns.len() {
        let column = table::take_rows(&block, &vec![0; rows.len()])?.columns.remove(0);
        block = Frame { rows: rows.len(), columns: vec![column; columns.len()] };
    }
    for (own, given) in frame.columns.iter_mut().skip(columns.start).zip(&mut block.columns) {
        let (ty, incoming) = (own.cell_type()?, cells::of_column(&given.values)?);
        let are_numbers = incoming.iter().all(|cell| cells::number(cell).is_ok());
        let theirs =
            Some(given.cell_type()?).filter(|&it| it != ValueType::Text || !are_numbers).unwrap_or(ValueType::F64);
        let common = Some(ty.promote(theirs));
        given.values = cells::column(&incoming, common)?;
        if common != Some(ty) {
            own.values = cells::column(&cells::of_column(&own.values)?, common)?;
        }
    }
    let bounds = [rows.start, rows.end, columns.start, columns.end].map(|bound| Value::integer(bound as i64));
    frame_indexing::replace([frame.into(), block.into()].into_iter().chain(bounds).collect())
}

/// A single row, column or cell of `rhs` is repeated.
fn compared(x: &[Value]) -> Outcome<Frame> {
    let (left, right, operator) = (x[0].frame(), x[1].frame(), x[2].text());
    if ![1, left.rows].contains(&right.rows) || ![1, left.columns.len()].contains(&right.columns.len()) {
        return Err("frames of different shapes cannot be compared".into());
    }
    cells::mapped(left, |at, own| {
        let others = cells::of_column(&right.columns[at % right.columns.len()].values)?;
        let holds = |(a, b): (&Cell, &Cell)| {
            let order = match (a, b) {
                (Some(a @ Value::Scalar(..)), Some(b @ Value::Scalar(..))) => {
                    a.scalar().to_f64().partial_cmp(&b.scalar().to_f64())
                }
                _ => Some(a.as_ref().map(spelt).cmp(&b.as_ref().map(spelt))),
            };
            let sign = order.map(|order| ['<', '=', '>'][(order as i8 + 1) as usize]);
            Some(boolean(if operator == "!=" {
                sign != Some('=')
            } else {
                sign.is_some_and(|sign| operator.contains(sign))
            }))
        };
        Ok(own.iter().zip(others.iter().cycle()).map(holds).collect())
    })
}

fn narrowest(column: &[Cell]) -> &'static str {
    const NAMES: [&str; 7] = ["BOOLEAN", "INT32", "INT64", "FP32", "FP64", "CHARACTER", "STRING"];
    let rank = |cell: &Cell| match cells::number(cell) {
        Ok(number) if number.is_nan() || number == 0.0 || number == 1.0 => 0,
        Ok(number) if number.fract() == 0.0 => 1 + usize::from(number.abs() > i32::MAX.into()),
        Ok(number) => 3 + usize::from((number as f32).to_string() != number.to_string()),
        Err(_) => 5 + usize::from(cell.iter().any(|cell| spelt(cell).chars().count() > 1)),
    };
    NAMES[column.iter().map(rank).max().unwrap_or(0)]
}

fn mask(frame: &Frame, holds: fn(&Cell) -> bool) -> Outcome<Value> {
    let columns = cells::of_frame(frame)?;
    let flags = (0..frame.rows).flat_map(|row| columns.iter().map(move |it| Scalar::F64(holds(&it[row]).into())));
    Ok(Matrix::collect(ValueType::F64, [frame.rows, columns.len()], flags)?.into())
}
