//! Integers whose ranges follow from narrow inputs and constants get narrower types, so that a vector holds more of them.
//! No value changes.

use std::collections::HashMap;

use cranelift_entity::EntityRef;
use mdh::ScalarType::{Si16, Si32, Ui16, Ui32};
use mdh::{
    BinaryOp, BufferId, Combine, Function, FunctionBuilder, Interval, Kernel, Node, NodeId, Operand, Operator, Outside,
    Role, ScalarType, Stage, UnaryOp,
};

use super::Rewritten;
use crate::counting::{points, value_at};

const MOST_WEIGHTS: i64 = 128;
const ZERO: Interval = Interval { low: 0, high: 0 };

/// CPUs have few operations on bytes, so none gets fewer than 16 bits.
fn narrowest(ty: ScalarType, range: Interval) -> ScalarType {
    let is_better = |&own: &ScalarType| !ty.is_float() && own.bytes() < ty.bytes() && Interval::whole(own).holds(range);
    [Si16, Ui16, Si32, Ui32].into_iter().find(is_better).unwrap_or(ty)
}

/// `None` if nothing gets narrower.
pub(super) fn narrowed(from: &Rewritten) -> Option<Kernel> {
    let is_narrow = |(_, buffer): (_, &mdh::Buffer)| buffer.ty.bytes() <= 2 && !buffer.ty.is_float();
    from.kernel.inputs().any(is_narrow).then_some(())?;
    let (mut kernel, mut fixed, mut ranges) = (from.kernel.clone(), from.pinned(), HashMap::new());
    let carried = Vec::from_iter(from.loops.iter().flat_map(|rolled| rolled.carried.iter().flatten()));
    fixed.retain(|buffer| carried.contains(&buffer));
    for stage in &kernel.stages {
        fixed.extend(stage.group_buffer());
        fixed.extend(
            stage.reads().filter(|it| matches!(it.outside, Outside::Fill(it) if it.is_true())).map(|it| it.buffer),
        );
    }
    for (id, buffer) in kernel.buffers.iter_mut().filter(|(id, buffer)| !fixed.contains(id) && !buffer.ty.is_float()) {
        if let Role::Constant(values) = &mut buffer.role {
            let range = values.iter().map(|value| Interval::only(value.to_i128())).fold(ZERO, Interval::hull);
            buffer.ty = narrowest(buffer.ty, range);
            values.iter_mut().for_each(|value| *value = value.cast(buffer.ty));
            ranges.insert(id, range);
        }
    }
    for number in 0..kernel.stages.len() {
        let stage = kernel.stages[number].clone();
        kernel.stages[number] = narrowed_stage(stage, &mut kernel, &mut ranges, &|buffer| fixed.contains(&buffer));
    }
    let widths = |kernel: &Kernel| {
        let nodes = kernel.stages.iter().flat_map(|stage| stage.function.nodes());
        nodes.filter(|(_, node, _)| matches!(node, Node::Binary(..))).map(|(.., ty)| ty.bytes()).sum::<usize>()
    };
    (widths(&kernel) < widths(&from.kernel)).then_some(kernel)
}

/// Whether some stage has no wide value left.
pub(super) fn pays(before: &Kernel, after: &Kernel) -> bool {
    let widest = |stage: &Stage| stage.function.nodes().map(|(.., ty)| ty.bytes()).max();
    before.stages.iter().zip(&after.stages).any(|(before, after)| widest(after) < widest(before))
}

/// `ranges` always hold 0, which a guarded access may give.
fn narrowed_stage(
    stage: Stage,
    kernel: &mut Kernel,
    ranges: &mut HashMap<BufferId, Interval>,
    is_fixed: &dyn Fn(BufferId) -> bool,
) -> Stage {
    let mut stage = stage.with_accesses(&mut |access| {
        if let Outside::Fill(value) = &mut access.outside {
            *value = value.cast(kernel.buffers[access.buffer].ty);
        }
    });
    let mut b = FunctionBuilder::default();
    let argument = |operand: &Operand| {
        let ty = kernel.operand_type(operand);
        (b.argument(ty), operand.access().and_then(|it| ranges.get(&it.buffer).copied()).unwrap_or(Interval::whole(ty)))
    };
    let arguments = Vec::from_iter(stage.operands.iter().map(argument));
    let values = copy(&mut b, &stage.function, &arguments);
    stage.function.checks().iter().for_each(|&(violated, check)| b.fail_if(values[violated.index()].0, check));

    let (operators, mut types) =
        (Vec::from_iter(stage.combine.iter().filter_map(Combine::operator)), stage.function.result_types());
    let op = operators.first().and_then(|first| first.simple_operation(0));
    let is_plain =
        operators.iter().all(|&operator| op.is_some_and(|op| *operator == Operator::componentwise(op, &types)));
    let combined = (0..stage.dimensions()).filter(|&dim| stage.combine[dim] != Combine::Concat);
    let terms = combined.map(|dim| stage.extents[dim].constant().unwrap_or(i64::MAX)).fold(1, i64::saturating_mul);
    let terms = match op {
        _ if !is_plain || stage.grouping.is_some() => None,
        Some(BinaryOp::Add) => Some(i128::from(terms)).filter(|&terms| terms < 1 << 32),
        None | Some(BinaryOp::Min | BinaryOp::Max) => Some(1),
        _ => None,
    };
    for ((write, ty), result) in stage.outputs.iter().zip(&mut types).zip(stage.function.results()) {
        let Some((write, terms)) =
            write.as_ref().zip(terms).filter(|(write, _)| !is_fixed(write.buffer) && !ty.is_float())
        else {
            continue;
        };
        let Interval { low, high } = values[result.index()].1.hull(ZERO);
        let weighted = weighted_range(&stage, kernel, &arguments, *result).filter(|_| op == Some(BinaryOp::Add));
        let range = weighted.unwrap_or(Interval { low: low * terms, high: high * terms });
        let buffer = &mut kernel.buffers[write.buffer];
        if buffer.role == Role::Temporary && Interval::whole(*ty).holds(range) {
            *ty = narrowest(*ty, range);
            buffer.ty = *ty;
            ranges.insert(write.buffer, range);
        }
    }
    let results =
        Vec::from_iter(stage.function.results().iter().zip(&types).map(|(it, &ty)| b.cast(values[it.index()].0, ty)));
    for combine in &mut stage.combine {
        if let (Combine::Reduce(operator) | Combine::Scan(operator), Some(op), true) = (combine, op, is_plain) {
            *operator = Operator::componentwise(op, &types);
        }
    }
    Stage { function: b.finish(&results), ..stage }
}

/// Of any part of a short sum, term by term: constant weights differ, and their greatest would overstate it.
fn weighted_range(
    stage: &Stage,
    kernel: &Kernel,
    arguments: &[(NodeId, Interval)],
    result: NodeId,
) -> Option<Interval> {
    let extent =
        |dim: usize| if stage.combine[dim] == Combine::Concat { Some(1) } else { stage.extents[dim].constant() };
    let extents = (0..stage.dimensions()).map(extent).collect::<Option<Vec<_>>>()?;
    (extents.iter().copied().fold(1, i64::saturating_mul) <= MOST_WEIGHTS).then_some(())?;
    let range_at = |term: Vec<i64>| {
        let weight = |operand: &Operand| {
            let access = operand
                .access()
                .filter(|it| it.outside == Outside::Never && stage.kept().all(|dim| !it.depends_on(dim)))?;
            let Role::Constant(cells) = &kernel.buffers[access.buffer].role else { return None };
            let cell = cells[value_at(&kernel.address(access, extents.len())?, &term)? as usize];
            (!cell.ty().is_float()).then(|| Interval::only(cell.to_i128()))
        };
        let mut b = FunctionBuilder::default();
        let own = stage
            .operands
            .iter()
            .zip(arguments)
            .map(|(it, &(_, range))| (b.argument(kernel.operand_type(it)), weight(it).unwrap_or(range)));
        let own = Vec::from_iter(own);
        copy(&mut b, &stage.function, &own)[result.index()].1.hull(ZERO)
    };
    points(&extents).map(range_at).reduce(|sum, term| Interval { low: sum.low + term.low, high: sum.high + term.high })
}

/// For each node, one with the same value in any type, and its range.
fn copy(b: &mut FunctionBuilder, function: &Function, arguments: &[(NodeId, Interval)]) -> Vec<(NodeId, Interval)> {
    let mut values: Vec<(NodeId, Interval)> = Vec::new();
    for (_, node, ty) in function.nodes() {
        let of = |id: NodeId| values[id.index()];
        let range = Some(node).filter(|_| !ty.is_float()).and_then(|node| range_of(node, |id| of(id).1));
        let range = range.filter(|&range| Interval::whole(ty).holds(range));
        // Unless its range is known, it may wrap, and so must keep its type.
        let fitting = |ids: &[NodeId]| {
            range.map_or(ty, |own| narrowest(ty, ids.iter().map(|&id| of(id).1).fold(own, Interval::hull)))
        };
        let value = match node {
            Node::Argument(index) => {
                values.push(arguments[index]);
                continue;
            }
            Node::Constant(value) => b.constant(value),
            Node::Cast(a) if range.is_some() => of(a).0,
            Node::Cast(a) => b.cast(of(a).0, ty),
            Node::Bitcast(a) => {
                let a = b.cast(of(a).0, function.ty(a));
                b.bitcast(a, ty)
            }
            Node::Unary(op, a) => {
                let a = b.cast(of(a).0, fitting(&[a]));
                b.unary(op, a)
            }
            Node::Binary(op, x, y) => {
                let [x, y] = [x, y].map(|id| b.cast(of(id).0, fitting(&[x, y])));
                b.binary(op, x, y)
            }
            Node::Compare(op, x, y) => {
                let common = narrowest(function.ty(x), of(x).1.hull(of(y).1));
                let [x, y] = [x, y].map(|id| b.cast(of(id).0, common));
                b.compare(op, x, y, fitting(&[]))
            }
            Node::Select(condition, x, y) => {
                let [x, y] = [x, y].map(|id| b.cast(of(id).0, fitting(&[x, y])));
                b.select(of(condition).0, x, y)
            }
        };
        values.push((value, range.unwrap_or(Interval::whole(ty))));
    }
    values
}

/// Were nothing to wrap.
fn range_of(node: Node, of: impl Fn(NodeId) -> Interval) -> Option<Interval> {
    match node {
        Node::Constant(value) => Some(Interval::only(value.to_i128())),
        Node::Cast(a) => Some(of(a)),
        Node::Compare(..) => Some(Interval { low: 0, high: 1 }),
        Node::Select(_, a, b) => Some(of(a).hull(of(b))),
        Node::Unary(UnaryOp::Neg, a) => ZERO.combined(BinaryOp::Sub, of(a)),
        Node::Unary(UnaryOp::Abs, a) => Some(Interval { low: 0, high: of(a).low.abs().max(of(a).high) }),
        Node::Binary(op, a, b) => of(a).combined(op, of(b)),
        _ => None,
    }
}
