//! The JSON file that upstream DAPHNE keeps beside each matrix and frame.

use std::path::Path;

use ir::{ColumnType, ValueType};
use serde::Deserialize;

use super::{FileError, Problem, pair};
use crate::schema::{check_frame_width, common_type};

#[derive(Debug)]
pub struct Meta {
    pub rows: usize,
    pub columns: usize,
    /// One for each column, or one for all.
    types: Vec<ColumnType>,
    /// One for each column, or none. A label may be empty.
    pub labels: Vec<String>,
    /// Only a hint, which no reader checks.
    pub non_zeros: Option<u64>,
    /// Whether an empty field without quotes is a missing string, and not the empty one.
    pub has_missing_strings: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with numRows, numCols and valueType")]
struct Json {
    num_rows: usize,
    num_cols: usize,
    #[serde(default)]
    num_non_zeros: serde_json::Value,
    value_type: Option<String>,
    schema: Option<Vec<Column>>,
    #[serde(default)]
    missing_strings: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Column {
    #[serde(default)]
    label: String,
    value_type: Option<String>,
}

impl Meta {
    pub fn read_beside(data: &Path) -> Result<Option<Self>, FileError> {
        Self::of(data, pair::description(data)?)
    }

    pub fn of(data: &Path, description: Option<String>) -> Result<Option<Self>, FileError> {
        description.as_deref().map(Self::parse).transpose().map_err(|problem| problem.in_file(&pair::meta_path(data)))
    }

    fn parse(text: &str) -> Result<Self, Problem> {
        let json: Json =
            serde_json::from_str(text).map_err(|error| Problem::at(error.line() as u64, error.to_string()))?;
        let named = |own: Option<&str>| {
            let name = own.filter(|name| !name.is_empty()).or(json.value_type.as_deref());
            let name = name.ok_or_else(|| Problem::new("missing field `valueType`"))?;
            name.parse().map_err(|why| Problem::new(format!("the valueType {why}")))
        };
        let (rows, columns, non_zeros) = (json.num_rows, json.num_cols, json.num_non_zeros.as_u64());
        if rows.max(columns) > i64::MAX as usize {
            return Err(Problem::new(format!("{rows} x {columns} is too large")));
        }
        let (types, labels) =
            match json.schema.as_ref().filter(|schema| !schema.is_empty() || json.value_type.is_none()) {
                None => (vec![named(None)?], Vec::new()),
                Some(schema) if schema.len() != columns => {
                    return Err(Problem::new(format!("numCols is {columns}, but the schema lists {}", schema.len())));
                }
                Some(schema) => (
                    schema.iter().map(|column| named(column.value_type.as_deref())).collect::<Result<_, _>>()?,
                    schema.iter().map(|column| column.label.clone()).collect(),
                ),
            };
        Ok(Self { rows, columns, types, labels, non_zeros, has_missing_strings: json.missing_strings })
    }

    pub fn type_of(&self, column: usize) -> ColumnType {
        self.types[if self.types.len() == 1 { 0 } else { column }]
    }

    pub fn matrix_type(&self) -> Result<ValueType, Problem> {
        common_type(self.types.iter().copied())
    }

    pub fn frame_types(&self) -> Result<Vec<ColumnType>, Problem> {
        check_frame_width(self.columns)?;
        Ok((0..self.columns).map(|column| self.type_of(column)).collect())
    }

    pub fn label(&self, column: usize) -> Option<&str> {
        self.labels.get(column).map(String::as_str).filter(|label| !label.is_empty())
    }

    /// Refuses a file whose own labels are these in another order, since its columns would be mixed up.
    pub fn check_order(&self, own: &[&str]) -> Result<(), Problem> {
        let (mut own, mut stated) = (own.to_vec(), self.labels.iter().map(String::as_str).collect::<Vec<_>>());
        let is_same_order = own == stated;
        own.sort_unstable();
        stated.sort_unstable();
        if own == stated && !is_same_order {
            return Err(Problem::new("its columns are in another order than the labels of its .meta file"));
        }
        Ok(())
    }

    pub fn check_shape(&self, [rows, columns]: [usize; 2]) -> Result<(), Problem> {
        if [rows, columns] == [self.rows, self.columns] {
            return Ok(());
        }
        let stated = format!("{} x {}", self.rows, self.columns);
        Err(Problem::new(format!(
            "it holds {rows} x {columns} values, but its .meta file says {stated}; delete that if it is out of date"
        )))
    }
}
