//! The tables that `registerView` has named.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ir::{Constant, Operation, Program};
use values::{BaseTable, Value};

use super::Outcome;

#[derive(Default)]
pub struct Views {
    pub(super) tables: BTreeMap<Arc<str>, BaseTable>,
    /// Whether the script runs one query, once.
    pub(super) has_one_query: bool,
    /// Those of all its queries whose texts are known, in lower case.
    words: HashSet<String>,
    has_unknown_text: bool,
    reads_clock: bool,
}

pub fn is_query(operation: &Operation) -> bool {
    operation.calls(&["sql", "[sql]"])
}

impl Views {
    pub fn for_program(program: &Program) -> Self {
        let (queries, mut views) = (Vec::from_iter(program.operations().filter(|it| is_query(it))), Self::default());
        views.has_one_query = queries.len() == 1 && program.body.operations.iter().any(is_query);
        views.reads_clock = !queries.is_empty() && program.operations().any(|operation| operation.calls(&["now"]));
        for query in queries {
            match &program.values[query.operands[0]].constant {
                Some(Constant::Text(text)) => {
                    views.words.extend(
                        text.to_lowercase().split(|it: char| !it.is_alphanumeric() && it != '_').map(Into::into),
                    );
                }
                _ => views.has_unknown_text = true,
            }
        }
        views
    }

    pub fn of(frames: &[(String, Value)]) -> Self {
        let table =
            |(name, value): &(String, Value)| (name.as_str().into(), BaseTable::Frame(value.frame().clone().into()));
        Self { tables: frames.iter().map(table).collect(), ..Self::default() }
    }

    pub fn frames(&self) -> Outcome<Vec<(String, Value)>> {
        self.tables.iter().map(|(name, table)| Ok((name.to_string(), Value::Frame(table.to_frame()?)))).collect()
    }

    /// It gathers the statistics of the columns that the queries name. If the script times several queries, it also reads
    /// those columns of a file, so that the first query is not charged for all.
    pub(super) fn register(&mut self, name: &str, table: BaseTable) -> Outcome<()> {
        let (schema, is_file) = (table.schema(), matches!(table, BaseTable::File(_)));
        let is_named =
            |&at: &usize| is_file && self.has_unknown_text || self.words.contains(&schema[at].0.to_lowercase());
        let named = Vec::from_iter((0..schema.len()).filter(is_named));
        let columns = match &table {
            BaseTable::Frame(frame) => named.iter().map(|&at| frame.columns[at].clone()).collect(),
            BaseTable::File(file) if self.reads_clock && !self.has_one_query && file.fits(&named, file.rows) => {
                file.whole_columns(&named)?.columns
            }
            BaseTable::File(_) => Vec::new(),
        };
        columns.iter().for_each(|column| _ = column.values.summary());
        self.tables.insert(name.into(), table);
        Ok(())
    }

    /// [Those](Value::remarks) of the columns that a query names, from the nearest to `place`.
    pub(super) fn remarks(&self, query: &str, place: &std::ops::Range<usize>) -> Vec<Arc<str>> {
        let columns =
            self.tables.values().flat_map(|it| if let BaseTable::Frame(frame) = it { &frame.columns[..] } else { &[] });
        let (query, found) = (
            query.to_ascii_lowercase(),
            columns.filter_map(|column| Some((column, column.values.cells.strings().remark.clone()?))),
        );
        let distance = |(column, remark): (&values::Column, Arc<str>)| {
            let label = column.label.to_ascii_lowercase();
            Some((query.match_indices(&label).map(|(at, _)| if place.contains(&at) { 0 } else { 1 }).min()?, remark))
        };
        let mut named: Vec<_> = found.filter_map(distance).collect();
        named.sort();
        named.into_iter().map(|(_, remark)| remark).collect()
    }
}
