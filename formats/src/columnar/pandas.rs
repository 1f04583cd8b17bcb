//! The index that pandas keeps in a table.

use std::sync::Arc;

use arrow_schema::Schema;
use ir::ColumnType;
use serde::Deserialize;
use values::{Column, Vector};

use crate::Problem;

pub const NAMELESS: &str = "__index_level_";

#[derive(Deserialize)]
struct Metadata {
    index_columns: Vec<serde_json::Value>,
}

/// Evenly spaced integers, which have no column.
#[derive(Deserialize)]
struct Range {
    name: String,
    start: i64,
    stop: i64,
    step: i64,
}

fn levels(schema: &Schema) -> Option<Vec<serde_json::Value>> {
    Some(serde_json::from_str::<Metadata>(schema.metadata().get("pandas")?).ok()?.index_columns)
}

/// The labels of the columns, with `index` for a nameless index where that is free.
pub fn labels(schema: &Schema) -> Vec<Arc<str>> {
    let nameless = schema.fields().iter().filter(|field| field.name().starts_with(NAMELESS)).count();
    let is_free = nameless == 1 && schema.column_with_name("index").is_none();
    let label = |name: &str| if is_free && name.starts_with(NAMELESS) { "index".into() } else { name.into() };
    schema.fields().iter().map(|field| label(field.name())).collect()
}

/// Whether the column at `position` is a whole, nameless index of integers, as filtering a table leaves one.
pub fn is_row_numbers(schema: &Schema, position: usize) -> bool {
    let field = schema.field(position);
    field.name() == "__index_level_0__"
        && field.data_type().is_integer()
        && schema.column_with_name("__index_level_1__").is_none()
        && levels(schema).is_none_or(|all| all.len() <= 1)
}

pub fn doubt_about_row_numbers(label: &str) -> Problem {
    Problem::new(format!(
        "pandas' nameless index was taken for row numbers and left out; `columns` can name it as {label:?}"
    ))
}

/// The index as a column, if it is a range with a name.
pub fn named_range(schema: &Schema, rows: usize) -> Result<Option<Column>, Problem> {
    let range = || {
        let range: Range = serde_json::from_value(levels(schema)?.into_iter().next()?).ok()?;
        // Otherwise rows were dropped after pandas described them.
        let length = (i128::from(range.stop) - i128::from(range.start) + i128::from(range.step - range.step.signum()))
            .checked_div(range.step.into())?;
        (length.max(0) == rows as i128).then_some(range)
    };
    let Some(Range { name, start, step, .. }) = range() else { return Ok(None) };
    let fill = |cells: &mut [i64]| {
        cells.iter_mut().zip(0..).for_each(|(cell, row)| *cell = start.wrapping_add(step.wrapping_mul(row)))
    };
    Ok(Some(Column { label: name.into(), values: Vector::build(ColumnType::SI64, rows, fill)? }))
}
