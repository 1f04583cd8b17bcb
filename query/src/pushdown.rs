//! Tests a file's rows where they are stored, a piece at a time, so that only those which pass reach the host.

use relational::{Column, Expr, Op, Operator, Relation, TableId};
use values::Vector;

use super::files::Stream;
use super::flow::Flow;
use super::stacking::stacked;
use super::vector::true_positions;
use super::{Outcome, Runner};

/// The least rows of a piece, which bounds the memory that the device needs.
const PIECE_ROWS: usize = 1 << 16;

/// A scan of a file that has not been read, with the filters directly above it.
pub struct StoredScan<'a> {
    table: TableId,
    columns: &'a [(Column, usize)],
    conditions: Vec<Expr>,
}

/// One that may fail must wait for all others, which may make that not matter.
fn is_on_integers(condition: &Expr) -> bool {
    let is_other = |part: &Expr| part.ty().is_float() || part.ty().is_coded() || matches!(part.op(), Op::Host(_));
    !condition.may_fail() && !condition.has_part(&is_other)
}

impl Runner<'_> {
    /// Reads it now, unless a storage device may first be given conditions.
    pub(crate) fn provide(&mut self, table: TableId, stream: Stream) -> Outcome<()> {
        if self.planner.has_storage() && !stream.file.unread(&stream.columns).is_empty() {
            self.stored.insert(table, stream);
        } else {
            self.frames.insert(table, stream.file.frame(&stream.columns, &stream.pieces(usize::MAX)[0], true)?.into());
        }
        Ok(())
    }

    /// Of the largest file that `relation` has yet to read.
    pub(crate) fn stored_rows(&self, relation: &Relation) -> usize {
        let streams = relation.scanned().filter_map(|table| self.stored.get(&table));
        streams.map(|stream| stream.parts.iter().map(|part| part.len()).sum()).max().unwrap_or(0)
    }

    pub(crate) fn stored_scan<'a>(&self, relation: &'a Relation) -> Option<StoredScan<'a>> {
        match &relation.operator {
            Operator::Scan { table, columns, .. } if self.stored.contains_key(table) => {
                Some(StoredScan { table: *table, columns, conditions: Vec::new() })
            }
            Operator::Filter(conditions) => {
                let mut scan = self.stored_scan(&relation.inputs[0])?;
                scan.conditions.extend(conditions.iter().flat_map(Expr::conjuncts));
                Some(scan)
            }
            _ => None,
        }
    }

    #[inline(never)]
    pub(crate) fn pushed_down(&mut self, StoredScan { table, columns, conditions }: StoredScan) -> Outcome<Flow> {
        let (pushed, others): (Vec<_>, Vec<_>) = conditions.into_iter().partition(is_on_integers);
        let (stream, mut parts) = (self.stored[&table].clone(), Vec::new());
        let values = Vec::from_iter(columns.iter().map(|(column, _)| column.expr()));
        let bytes = |vector: &Vector| vector.arrays().map(|array| array.bytes()).sum::<usize>();
        for piece in stream.pieces(PIECE_ROWS) {
            let frame = stream.file.frame(&stream.columns, &piece, false)?;
            let mut flow = Flow::of_frame(&frame, columns)?;
            self.restrict(&mut flow, &pushed)?;
            self.is_offloading = flow.rows > 0 && !flow.conditions.is_empty();
            let mask = self.is_offloading.then(|| self.map("filter", &flow, &[flow.counts().is_true()]));
            let is_offloaded = std::mem::take(&mut self.is_offloading);
            if let Some(mask) = mask {
                flow = flow.only(&true_positions(&mask?[0])?)?;
            }
            let part = self.part_of_stack(flow, &values)?;
            let read = frame.columns.iter().map(|column| bytes(&column.values)).sum();
            self.planner.note_pushdown(read, if is_offloaded { part.1.iter().map(bytes).sum() } else { read });
            parts.push(part);
        }
        let flow = stacked(columns.iter().map(|(column, _)| column), parts)?;
        self.operate(&Operator::Filter(others), vec![flow])
    }
}
