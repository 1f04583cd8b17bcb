//! A sum over a comparison with labels, as with `outerEq(y, t(seq(1, k)))`, only sorts rows into groups: see [`mdh::Scatter`].

use ir::Graph;
use mdh::{Access, BufferId, Comparison, Fallback, Node, Producer, Stage};

use super::Rule;
use crate::expression::Expr;

pub const RULES: &[Rule] = &[
    ("product with an indicator", |it| it.as_product().and_then(|_| scatter(it))),
    ("sums of an indicator", |it| it.as_product().is_none().then(|| scatter(it))?),
];

/// With fewer, comparing each row with each label is as fast.
const LEAST_LABELS: i64 = 8;
/// How many elementwise stages may lie between the comparison and the sum.
const MOST_DEPTH: usize = 3;

fn scatter(it: Expr) -> Option<Expr> {
    it.form().filter(|form| form.reduction.is_some())?;
    it.assuming(|| it.computed_by(scattered))
}

fn scattered(graph: &mut Graph, stage: Stage) -> Option<BufferId> {
    let producer_of = |read: &Access| {
        let inlined = compares(graph, read.buffer, MOST_DEPTH).then(|| graph.inlined(read, &stage.extents));
        inlined.flatten().unwrap_or(Producer::Memory)
    };
    let mut stage = stage.composed(&graph.buffers, &producer_of);
    stage.as_scatter().filter(|scatter| scatter.labels() >= LEAST_LABELS && scatter.is_long(&[]))?;
    let result = stage.outputs[0].as_mut().filter(|write| graph.is_written_whole(write.buffer))?;
    let buffer = graph.buffers[result.buffer].clone();
    result.buffer = graph.buffers_mut().push(buffer);
    let (result, is_dense) = (result.buffer, stage.reads().all(|read| !graph.is_from_sparse(read.buffer)));
    let fallback = Fallback::Fail(graph.check("the labels do not fit a table, or a term is not finite"));
    let stages = stage.as_scatter().filter(|_| is_dense)?.stages(graph.buffers_mut(), fallback);
    stages.into_iter().for_each(|stage| graph.push(stage));
    Some(result)
}

/// Whether it is a matrix that comes from an equality.
fn compares(graph: &Graph, buffer: BufferId, depth: usize) -> bool {
    let stage = graph.producer(buffer).and_then(|node| graph.stage(node));
    let is_matrix = |stage: &&Stage| stage.extents_at(&[]).into_iter().filter(|&extent| extent > 1).count() > 1;
    stage.filter(is_matrix).is_some_and(|stage| {
        stage.function.nodes().any(|(_, node, _)| matches!(node, Node::Compare(Comparison::Eq, ..)))
            || depth > 1 && stage.reads().any(|read| compares(graph, read.buffer, depth - 1))
    })
}
