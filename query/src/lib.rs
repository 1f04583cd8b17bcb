//! Runs the relational algebra. Operators add to a [`flow::Flow`], which holds no rows, until one needs them: then all that
//! was added runs as one kernel. Hashing and sorting are no homomorphisms, and are done here.

mod aggregates;
mod codes;
mod cuckoo;
mod digits;
mod evaluation;
mod facts;
mod failures;
mod files;
mod filtering;
mod flow;
mod frames;
mod groups;
mod host;
mod index;
mod joins;
mod kernels;
mod lists;
mod numbering;
mod operators;
mod overflow;
mod packing;
mod pairs;
mod product;
mod pushdown;
mod quantiles;
mod scalars;
mod shared;
mod sideways;
mod sorting;
mod stacking;
mod streaming;
mod vector;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use ir::Span;
use mdh::{CheckId, Kernel};
use relational::{Operator, Relation, Table, TableId};
use values::{Array, BaseTable, Column, FetchError, Frame, Frames, Pending, Vector};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// What runs the kernels of queries.
pub trait Queries {
    /// Otherwise they run as they are written, with a table after each built-in.
    fn optimizes_queries(&self) -> bool;

    /// `text` is only called if someone wants to read it.
    fn explain_query(&mut self, span: Span, text: &dyn Fn() -> String);

    /// Whether files lie on a device that can test their rows.
    fn has_storage(&self) -> bool {
        false
    }

    /// Runs a kernel that cannot fail on that device, and says whether it could.
    fn launch_on_storage(&mut self, _: &Kernel, _: &[i64], _: &[Arc<Array>], _: &mut [Array]) -> Result<bool, String> {
        Ok(false)
    }

    /// That device has `read` so many bytes of a file's columns, and has `passed` so many on.
    fn note_pushdown(&mut self, _read: usize, _passed: usize) {}

    /// Runs a kernel. It depends on the data, and so is in no plan.
    fn launch_for_query(
        &mut self,
        kernel: Kernel,
        sizes: &[i64],
        span: Span,
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError>;
}

#[derive(Debug)]
pub enum LaunchError {
    Failed(CheckId),
    Other(String),
}

impl From<FetchError> for LaunchError {
    fn from(error: FetchError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<values::OutOfMemory> for LaunchError {
    fn from(error: values::OutOfMemory) -> Self {
        Self::Other(error.to_string())
    }
}

struct Runner<'a> {
    planner: &'a mut dyn Queries,
    frames: HashMap<TableId, Arc<Frame>>,
    /// The tables that a group takes from their files a piece at a time.
    streams: HashMap<TableId, files::Stream>,
    /// Those that a storage device has yet to read.
    stored: HashMap<TableId, files::Stream>,
    /// Whether the next kernel is for that device. One that it cannot take ends this.
    is_offloading: bool,
    span: Span,
    /// The relation that has as many rows as the result, and what each of the result's takes.
    result: (*const Relation, usize),
    /// What each row of the running operator is sure to take in the end.
    row_bytes: usize,
    /// The tables that the query itself has named.
    tables: HashMap<TableId, (flow::Flow, Vec<relational::Column>)>,
    /// Those of [`relational::Op::Among`].
    key_sets: Vec<Arc<index::Index>>,
    tabulations: Vec<host::Tabulation>,
}

/// Adds `base` to `frames`, and describes it.
pub fn table_of(name: &str, base: BaseTable, frames: &mut Frames) -> Table {
    let table = Table::new(name, base.schema());
    frames.insert(table.id, base);
    table
}

/// Its labels may repeat. If it `is_alone`, no later query will want what it reads from files.
pub fn run(
    Pending { query, frames }: Pending,
    is_alone: bool,
    planner: &mut dyn Queries,
    span: Span,
) -> Outcome<Frame> {
    query.relation.check_keys()?;
    let mut query = if planner.optimizes_queries() { query.optimized() } else { query };
    planner.explain_query(span, &|| query.to_string());
    let (tables, streams, stored, is_offloading, key_sets, tabulations) = Default::default();
    let (result, in_memory) = ((std::ptr::null(), 0), HashMap::new());
    let mut runner = Runner {
        planner,
        frames: in_memory,
        streams,
        stored,
        is_offloading,
        span,
        result,
        row_bytes: 0,
        tables,
        key_sets,
        tabulations,
    };
    runner.open(&mut query.relation, &frames, is_alone)?;
    let mut source = &query.relation;
    while matches!(source.operator, Operator::Extend(_) | Operator::Number(_) | Operator::Sort { needed: None, .. }) {
        source = &source.inputs[0];
    }
    // A third input may still drop rows.
    let outputs = query.outputs.iter().filter(|_| source.inputs.len() == 2);
    runner.result = (source, outputs.map(|output| output.value.ty().storage().bytes()).sum());
    let flow = runner.flow(&query.relation)?;
    let flow = runner.compacted(flow)?;
    let vectors = runner.results(&flow, &query.values())?;
    let column = |(output, mut values): (&relational::Output, Vector)| {
        values.nulls = values.first_missing().and(values.nulls);
        Column { label: output.label.clone(), values }
    };
    Ok(Frame { rows: flow.rows, columns: query.outputs.iter().zip(vectors).map(column).collect() })
}

impl Runner<'_> {
    fn explain(&mut self, text: impl Fn() -> String) {
        self.planner.explain_query(self.span, &text);
    }
}
