//! The one conversion between frames and Arrow's tables, which Parquet files, Arrow files and Python all go through.

mod export;
mod import;
mod pandas;

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Arc, Once};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{FieldRef, Schema, TimeUnit};
use values::{Column, Frame, Vector, parallel};

use super::contents::Contents;
use super::{Columns, Problem, ReadOptions, Request};
use crate::schema::check_frame_width;

pub use self::export::write;
pub use self::import::{column_type, is_whole};

/// In the order of [`ir::TimeUnit`].
const UNITS: [TimeUnit; 4] = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
/// A column of nulls takes no room in a file, so a few bytes could claim all memory.
const MAX_ROWS_OF_NULLS: usize = 1 << 26;

/// Runs a library's decoder, which may panic on a damaged file, and words its failure.
pub fn decoding<T, E: ToString>(format: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T, Problem> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                report(panic);
            }
        }));
    });
    let outer = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(outer);
    let cause = match outcome {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".into(),
    };
    Err(Problem::new(format!("it cannot be read as {format}: {:.200}", cause.replace(char::is_control, " "))))
}

pub fn column(field: &FieldRef, parts: &[ArrayRef]) -> Result<Vector, Problem> {
    import::to_vector(field, parts).map_err(|why| Problem::new(format!("in the column `{:.60}`, {why}", field.name())))
}

/// A column of an opaque type, which is only an error where its values are needed.
pub fn unreadable(field: &FieldRef, kind: &'static str, rows: usize, why: Problem) -> Result<Vector, Problem> {
    import::opaque(field, kind, rows, Err(why.cause)).map_err(|why| Problem::new(why.to_string()))
}

/// The columns that `request` asks for. `read` gives those of `schema` at some ascending positions.
pub fn to_frame(
    schema: &Schema,
    rows: usize,
    request: &mut Request,
    read: impl FnOnce(&[usize]) -> Result<Vec<Vector>, Problem>,
) -> Result<Frame, Problem> {
    let width = schema.fields().len();
    check_frame_width(width)?;
    if width > 0 && rows > MAX_ROWS_OF_NULLS && schema.fields().iter().all(|field| field.data_type().is_null()) {
        return Err(Problem::new("none of its columns has a type"));
    }
    let rows = if width == 0 { request.meta.map_or(rows, |meta| meta.rows) } else { rows };
    let range = pandas::named_range(schema, rows)?;
    let mut labels = pandas::labels(schema);
    for ((label, field), position) in labels.iter_mut().zip(schema.fields()).zip(0..) {
        if request.meta.is_some_and(|meta| meta.label(position) == Some(field.name())) {
            *label = field.name().as_str().into();
        }
    }
    labels.extend(range.iter().map(|range| range.label.clone()));
    let is_index = |position: usize| position == width || schema.field(position).name().starts_with(pandas::NAMELESS);
    let is_row_numbers = |position: usize| position < width && pandas::is_row_numbers(schema, position);
    let all = super::schema::unique_labels(&labels).into_iter().enumerate();
    // A `.meta` file describes all columns, and its count says whether an index is among them.
    let chosen: Vec<(usize, Arc<str>)> = match (request.meta, &request.options.columns) {
        (Some(meta), _) => all
            .filter(|(at, _)| meta.columns == labels.len() || !is_index(*at) || meta.columns == width && *at < width)
            .collect(),
        (None, Columns::All) => {
            let (dropped, kept): (Vec<_>, _) = all.partition(|(position, _)| is_row_numbers(*position));
            request.warnings.extend(dropped.first().map(|(_, label)| pandas::doubt_about_row_numbers(label)));
            kept
        }
        (None, _) => request.options.chosen(&labels)?,
    };
    request.positions = chosen.iter().map(|(position, _)| *position).collect();
    let mut positions =
        Vec::from_iter(chosen.iter().map(|(position, _)| *position).filter(|&position| position < width));
    positions.sort_unstable();
    let vectors = [read(&positions)?, Vec::from_iter(range.map(|range| range.values))].concat();
    let column = |(position, label): (usize, Arc<str>)| Column {
        label,
        values: vectors[positions.partition_point(|&own| own < position)].clone(),
    };
    Frame::new(rows, chosen.into_iter().map(column).collect()).map_err(Problem::new)
}

/// Whether pandas has noted a column that the file does not store.
pub fn has_named_range(schema: &Schema, rows: usize) -> Result<bool, Problem> {
    Ok(pandas::named_range(schema, rows)?.is_some())
}

pub fn of_batches(schema: &Schema, batches: &[RecordBatch], request: &mut Request) -> Result<Frame, Problem> {
    let rows = batches.iter().map(RecordBatch::num_rows).fold(0, usize::saturating_add);
    to_frame(schema, rows, request, |positions| {
        let parts = |position| Vec::from_iter(batches.iter().map(|batch| batch.column(position).clone()));
        parallel::try_map(positions, |&position| column(&schema.fields()[position], &parts(position)))
    })
}

/// The rows of all batches in turn. It shares each column of numbers or times that is stored as a frame stores it.
pub fn from_arrow(schema: &Schema, batches: &[RecordBatch]) -> Result<Frame, String> {
    of_batches(schema, batches, &mut Request::new(Path::new(""), &ReadOptions::default()))
        .map_err(|problem| problem.cause)
}

/// The batch shares the frame's columns of numbers and times.
pub fn to_arrow(frame: &Frame) -> io::Result<RecordBatch> {
    frame.columns.iter().try_for_each(|column| column.values.fetch()).map_err(io::Error::other)?;
    let contents = Contents::Frame(frame.clone());
    export::batch_of(&contents, &export::schema_of(&contents)?, 0..frame.rows)
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use arrow_array::{Float32Array, Int64Array, StringArray};
    use mdh::Scalar;

    use super::*;

    #[test]
    fn numbers_cross_to_and_from_arrow_without_a_copy_and_are_never_written() {
        let whole = Int64Array::from(vec![5, 6, 7, 8]).slice(1, 3);
        let columns: [(_, ArrayRef); 3] = [
            ("whole", Arc::new(whole.clone())),
            ("gaps", Arc::new(Float32Array::from(vec![Some(0.5), None, Some(2.0)]))),
            ("text", Arc::new(StringArray::from(vec!["a", "b", "a"]))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut frame = from_arrow(&batch.schema(), &[batch]).unwrap();
        let address = whole.values().as_ptr().cast();
        assert_eq!(frame.columns[0].values.cells.cells().bytes.as_ptr(), address);
        assert!(frame.columns[1].values.is_missing(1));

        let batch = to_arrow(&frame).unwrap();
        assert_eq!(batch.column(0).to_data().buffers()[0].as_ptr(), address);
        assert_eq!(batch.column(2).as_string::<i32>().value(2), "a");
        drop(batch);
        Arc::get_mut(&mut frame.columns[0].values.cells).unwrap().bytes_mut()[0] = 1;
        assert_eq!((frame.columns[0].values.cells.cells().get(0), whole.value(0)), (Scalar::Si64(1), 6));
    }
}
