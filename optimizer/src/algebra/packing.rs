//! An operand of a reduction that a loop does not change is laid out once, so that no call need pack it.
//!
//! It must be the only operand that varies along the last axis of the result. That axis is cut into panels, and the copy
//! has each panel's cells together, in the order of reading.

use std::ops::RangeInclusive;

use ir::Graph;
use mdh::{Access, Affine, BufferId, Combine, Operand, Outside, Size, Stage, StageBuilder};

use super::Rule;
use crate::expression::Expr;

pub const RULES: &[Rule] = &[("pack an invariant factor", pack)];

/// How often each cell is read. With less the operand is best read in place, and with more packing it hardly shows.
const REUSE: RangeInclusive<i64> = 4..=32;
/// If the reduction runs along its memory, dot products read it in place just as well from here on.
const REUSE_FOR_DOT_PRODUCTS: i64 = 12;
/// A smaller operand stays in a cache, and the copy of a larger one takes too much memory.
const CELLS: RangeInclusive<i64> = 1 << 16..=1 << 22;
const LEAST_EXTENT: i64 = 64;
/// Two of the widest vectors.
const PANEL_BYTES: usize = 128;

fn pack(it: Expr) -> Option<Expr> {
    it.form().filter(|form| form.reduction.is_some() && !it.is_invariant() && !it.has_sparse_inputs())?;
    let invariants = it.invariant_operands();
    it.computed_by(|graph, stage| {
        let (dim, operand) = worth_packing(graph, &stage, &invariants)?;
        Some(packed(graph, stage, dim, operand))
    })
}

/// The dimension of the result's last axis, and the operand.
fn worth_packing(graph: &Graph, stage: &Stage, invariants: &[BufferId]) -> Option<(usize, usize)> {
    let (extents, kept) = (stage.extents_at(&[]), Vec::from_iter(stage.kept()));
    let (&dim, write) = (kept.last()?, stage.outputs[0].as_ref()?);
    let [operand] = Vec::from_iter((0..stage.operands.len()).filter(|&at| stage.operands[at].depends_on(dim)))[..]
    else {
        return None;
    };
    let read = stage.operands[operand].access().filter(|read| invariants.contains(&graph.base(read.buffer)))?;
    let address = read.address(&graph.buffers, extents.len()).filter(|_| read.outside == Outside::Never)?;
    let (own, others): (Vec<_>, Vec<_>) = (0..extents.len()).partition(|&dim| read.depends_on(dim));
    let [cells, reuse] = [&own, &others].map(|dims| dims.iter().map(|&dim| extents[dim]).product::<i64>());
    let has_dot_products = address.steps[dim] != 1.into() && reuse >= REUSE_FOR_DOT_PRODUCTS;
    let gains =
        REUSE.contains(&reuse) && CELLS.contains(&cells) && extents[dim].min(cells / extents[dim]) >= LEAST_EXTENT;
    // The points that fill the last panel up must be harmless.
    let is_plain = *write == Access::of_dims(write.buffer, extents.len(), &kept) && !stage.can_fail();
    (gains && !has_dot_products && is_plain).then_some((dim, operand))
}

fn packed(graph: &mut Graph, stage: Stage, dim: usize, operand: usize) -> BufferId {
    let read = stage.operands[operand].access().expect("it is read");
    let (ty, length, n) = (graph.buffers[read.buffer].ty, stage.extents[dim].evaluate(&[]), stage.dimensions() + 1);
    let width = (PANEL_BYTES / ty.bytes().max(4)) as i64;
    let is_ragged = length % width != 0;

    // The dimension becomes that of the panels, and a new one after it runs within a panel.
    let mut indices: Vec<_> = (0..n - 1).map(|own| Affine::index(n, own + usize::from(own > dim))).collect();
    indices[dim] = Affine::index(n, dim + 1).plus(&width.into(), &Affine::index(n, dim));
    let mut split =
        Stage { operands: stage.operands.iter().map(|it| it.substitute(n, &indices)).collect(), ..stage.clone() };
    split.extents.splice(dim..=dim, [Size::from(length).div_ceil(&width.into()), width.into()]);
    split.combine.insert(dim, Combine::Concat);

    let read = read.substitute(n, &indices);
    let inner = (0..n).filter(|&own| own != dim && own != dim + 1 && read.depends_on(own));
    let axes: Vec<_> = [dim].into_iter().chain(inner).chain([dim + 1]).collect();
    let outside = if is_ragged { Outside::Fill(ty.of(0)) } else { Outside::Never };
    let panels = copy(graph, &Access { outside, ..read }, &split.extents, &axes);
    graph.pack(panels);

    split.operands[operand] = Operand::Read(Access::of_dims(panels, n, &axes));
    let wide = split.keep(0, graph.buffers_mut(), "");
    let kept = Vec::from_iter(stage.kept());
    let mut shape: Vec<_> = kept.iter().map(|&own| stage.extents[own].clone()).collect();
    shape[kept.len() - 1] = split.extents[dim].clone() * width;
    graph.push(split);
    if !is_ragged {
        return wide;
    }
    let wide = graph.view(wide, shape);
    copy(graph, &Access::of_dims(wide, n - 1, &kept), &stage.extents, &kept)
}

/// What `read` finds along the dimensions `axes` of a space with these `extents`.
fn copy(graph: &mut Graph, read: &Access, extents: &[Size], axes: &[usize]) -> BufferId {
    let (mut b, read) = (StageBuilder::default(), read.substitute(axes.len(), &Affine::onto(extents.len(), 0, axes)));
    let cell = b.read(Operand::Read(read.clone()), graph.buffers[read.buffer].ty);
    let mut stage = b.finish(axes.iter().map(|&dim| (extents[dim].clone(), Combine::Concat)), &[cell]);
    let buffer = stage.keep(0, graph.buffers_mut(), "");
    graph.push(stage);
    buffer
}
