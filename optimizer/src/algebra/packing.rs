//! An operand of a reduction that a loop does not change is marked, so that its kernel binds it and lays it out only once.

use std::ops::RangeInclusive;

use ir::Graph;
use mdh::{Access, Stage};

use super::Rule;
use crate::expression::Expr;

pub const RULES: &[Rule] = &[("pack an invariant factor", pack)];

/// What is read once gains nothing by a copy, and what is read very often repays a copy in each call.
const READS_A_CELL: RangeInclusive<i64> = 2..=256;
/// A smaller operand is fast in any layout, and the copy of a larger one takes too much memory.
const BYTES: RangeInclusive<usize> = 64 << 10..=256 << 20;

fn pack(it: Expr) -> Option<Expr> {
    it.form().filter(|form| form.reduction.is_some() && !it.is_invariant() && !it.has_sparse_inputs())?;
    let invariants = it.invariant_operands();
    it.computed_by(|graph, stage| {
        let gaining = stage.reads().filter(|read| gains(graph, &stage, read));
        let factor = gaining.map(|read| graph.base(read.buffer)).find(|buffer| invariants.contains(buffer))?;
        graph.pack(factor);
        Some(stage.outputs[0].as_ref()?.buffer)
    })
}

fn gains(graph: &Graph, stage: &Stage, read: &Access) -> bool {
    let extents = stage.extents_at(&[]);
    let reads = stage.kept().filter(|&dim| !read.depends_on(dim)).map(|dim| extents[dim]).fold(1, i64::saturating_mul);
    (0..extents.len()).any(|dim| stage.combine[dim].collapses() && read.depends_on(dim))
        && READS_A_CELL.contains(&reads)
        && BYTES.contains(&graph.buffers[read.buffer].bytes(&[]))
}
