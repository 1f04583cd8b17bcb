//! A reduction whose term counts only where a member's value equals a result's label is a scatter-combine. A histogram and
//! a product with a one-hot matrix are both of this kind. It then takes a step for each member, however many labels there are.
//!
//! Values are turned into slots of a table, counted from the least label. That needs labels that are whole numbers and lie
//! close together, in any order and with any repeats. Whether they do is known only when the kernel runs.

use cranelift_entity::SecondaryMap;

use crate::BinaryOp::{Add, And, Max, Min, Mul, Or, Sub};
use crate::ScalarType::{F32, F64, Si32, Si64, Ui32, Ui64};
use crate::{
    Access, Affine, BinaryOp, BufferId, Buffers, CheckId, Combine, Comparison, Grouping, Node, NodeId, Operand,
    Operator, Outside, Position, Scalar, ScalarType, Size, Stage, StageBuilder, UnaryOp,
};

const LEAST_MEMBERS: i64 = 1024;
const LEAST_DIRECT_MEMBERS: i64 = 16;
/// A table has up to this many cells more than its labels need, so that those may have gaps.
const SPARE_CELLS: i64 = 1 << 12;
/// The fallback is cut into this many parts for threads, if their results have few enough cells. Every call writes and reads those.
const MOST_PARTS: i64 = 16;
const PARTIAL_CELLS: i64 = 1 << 12;

#[derive(Clone, Copy)]
pub struct Scatter<'a> {
    stage: &'a Stage,
    op: BinaryOp,
    equality: NodeId,
    on_match: Scalar,
    /// The two sides of the equality, and the dimensions along which they vary.
    label: NodeId,
    value: NodeId,
    group: usize,
    member: usize,
    /// Whether a term that does not count is a float times 0, which vanishes only if that float is finite.
    needs_finite: bool,
}

/// What happens if the labels do not fit a table, or a term is not finite where it must be.
#[derive(Clone, Copy)]
pub enum Fallback {
    Fail(CheckId),
    /// Every member is compared with every label after all.
    Compare,
}

/// What a node is, given the outcome of one comparison.
#[derive(Clone, Copy, PartialEq)]
enum Term {
    Constant(Scalar),
    /// A product of 0 and floats that the comparison does not change. If one is not finite, so is the term of a match.
    ZeroIfFinite,
    Other,
}

impl Stage {
    pub fn as_scatter(&self) -> Option<Scatter<'_>> {
        let long = || (0..self.dimensions()).filter(|&dim| self.extents[dim].constant() != Some(1));
        let [member] = Vec::from_iter(long().filter(|&dim| self.combine[dim] != Combine::Concat))[..] else {
            return None;
        };
        let (Combine::Reduce(operator), &[result]) = (&self.combine[member], self.function.results()) else {
            return None;
        };
        let (op, identity) = (operator.simple_operation(0)?, operator.component_identity(0)?);
        let are_results_constant = long().all(|dim| dim == member || self.extents[dim].constant() > Some(0));
        (op != Mul && are_results_constant && self.grouping.is_none() && !self.can_fail()).then_some(())?;

        let dims = |node, cut| {
            let operands = self.function.arguments_behind(node, cut);
            Vec::from_iter(long().filter(|&dim| operands.iter().any(|&(_, at)| self.operands[at].depends_on(dim))))
        };
        self.function.nodes().find_map(|(equality, node, _)| {
            let Node::Compare(relation @ (Comparison::Eq | Comparison::Ne), a, b) = node else { return None };
            let [label, value] = [[a, b], [b, a]].into_iter().find(|&[_, value]| dims(value, None) == [member])?;
            let [group] = dims(label, None)[..] else { return None };
            let [on_match, otherwise] =
                [0, 1].map(|other| self.function.ty(equality).of(relation.holds(0, other).into()));
            let needs_finite = match self.term_if(equality, otherwise) {
                Term::Constant(term) if Comparison::Eq.apply(term, identity) => false,
                Term::ZeroIfFinite if op == Add => true,
                _ => return None,
            };
            let scatter = Scatter { stage: self, op, equality, on_match, label, value, group, member, needs_finite };
            let is_apart = group != member && !dims(result, Some(equality)).contains(&group);
            (is_apart && scatter.labels() < Scatter::MOST_LABELS).then_some(scatter)
        })
    }

    fn term_if(&self, comparison: NodeId, outcome: Scalar) -> Term {
        // Each with whether it depends on the comparison.
        let mut terms = SecondaryMap::with_default((Term::Other, false));
        for (id, node, ty) in self.function.nodes() {
            let constant =
                |operand: NodeId| if let Term::Constant(value) = terms[operand].0 { Some(value) } else { None };
            let is_zero = |operand| constant(operand).is_some_and(|value| !value.is_true());
            let vanishes = |operand: NodeId| is_zero(operand) || terms[operand].0 == Term::ZeroIfFinite;
            let scales = |zero, factor: NodeId| vanishes(zero) && (is_zero(factor) || !terms[factor].1);
            let term = match node {
                _ if id == comparison => Term::Constant(outcome),
                Node::Constant(value) => Term::Constant(value),
                Node::Cast(a) if let Some(value) = constant(a) => Term::Constant(value.cast(ty)),
                Node::Cast(a) if ty.is_float() => terms[a].0,
                Node::Select(test, a, b) if let Some(holds) = constant(test) => {
                    constant(if holds.is_true() { a } else { b }).map_or(Term::Other, Term::Constant)
                }
                Node::Binary(op, a, b) if let Some((a, b)) = constant(a).zip(constant(b)) => {
                    Term::Constant(op.apply(a, b))
                }
                Node::Binary(Mul, a, b) if ty.is_float() && (scales(a, b) || scales(b, a)) => Term::ZeroIfFinite,
                Node::Binary(op @ (Mul | And), a, b) if (op == And || !ty.is_float()) && (is_zero(a) || is_zero(b)) => {
                    Term::Constant(ty.of(0))
                }
                _ => Term::Other,
            };
            terms[id] = (term, id == comparison || node.operands().iter().any(|&operand| terms[operand].1));
        }
        terms[self.function.results()[0]].0
    }
}

impl Scatter<'_> {
    pub const MOST_LABELS: i64 = 1 << 24;

    pub fn labels(&self) -> i64 {
        self.stage.extents[self.group].evaluate(&[])
    }

    /// How many results each label has.
    pub fn width(&self) -> i64 {
        self.stage.results().evaluate(&[]) / self.labels()
    }

    /// Whether it has enough members to repay the table.
    pub fn is_long(&self, sizes: &[i64]) -> bool {
        self.members().evaluate(sizes)
            >= if self.is_direct() { LEAST_DIRECT_MEMBERS } else { self.labels().max(LEAST_MEMBERS) }
    }

    /// Whether integers are compared with the labels' own index. They are then their own slots, and nothing can misfit.
    pub fn is_direct(&self) -> bool {
        let Stage { function, operands, .. } = self.stage;
        let index = Operand::Index(Affine::index(self.stage.dimensions(), self.group));
        let (ty, uncast) =
            (function.ty(self.label), if let Node::Cast(it) = function.node(self.label) { it } else { self.label });
        let holds_all = !ty.is_float() && ty.highest().to_i128() >= self.labels().into();
        holds_all && !self.needs_finite && matches!(function.node(uncast), Node::Argument(at) if operands[at] == index)
    }

    fn members(&self) -> &Size {
        &self.stage.extents[self.member]
    }

    /// What stands for the stage. The buffers between them are added to `buffers`.
    pub fn stages(&self, buffers: &mut Buffers, fallback: Fallback) -> Vec<Stage> {
        if self.is_direct() {
            let mut out = Expansion { scatter: self, buffers, stages: Vec::new(), slots: self.labels() };
            let keys = out.slots_of(self.value, self.member, None);
            let totals = out.totals(keys);
            out.results(None, totals, &[], fallback);
            return out.stages;
        }
        let slots = self.labels() + (SPARE_CELLS / self.width()).min(15 * self.labels());
        let mut out = Expansion { scatter: self, buffers, stages: Vec::new(), slots };
        let least = Some(out.least_label());
        let places = out.slots_of(self.label, self.group, least);
        let mut faults = vec![out.any(places, |b, slot| b.compare_with(Comparison::Eq, slot, slots))];
        let keys = out.slots_of(self.value, self.member, least);
        let totals = out.totals(keys);
        if self.needs_finite {
            faults.push(out.any(totals, |b, total| {
                let zero_or_nan = b.binary(Sub, total, total);
                b.compare_with(Comparison::Ne, zero_or_nan, 0)
            }));
        }
        out.results(Some(places), totals, &faults, fallback);
        out.stages
    }

    /// The dimensions of the results, in their order.
    fn kept(&self) -> impl Iterator<Item = usize> {
        (0..self.stage.dimensions()).filter(|&dim| dim != self.member && self.stage.extents[dim].constant() != Some(1))
    }

    /// The stage's operands in a space of `leading` new dimensions and then `dims`. Other indices are 0.
    fn moved(&self, leading: usize, dims: &[usize]) -> Stage {
        let (n, indices) = (leading + dims.len(), Affine::onto(self.stage.dimensions(), leading, dims));
        let operands = self.stage.operands.iter().map(|operand| operand.substitute(n, &indices)).collect();
        Stage { operands, ..self.stage.clone() }
    }

    /// Groups, then `dims`, then the members, whose terms are of type `ty`.
    fn grouped_space(&self, groups: i64, dims: &[usize], ty: ScalarType) -> Vec<(Size, Combine)> {
        let kept = [groups.into()].into_iter().chain(dims.iter().map(|&dim| self.stage.extents[dim].clone()));
        kept.map(|extent| (extent, Combine::Concat)).chain([(self.members().clone(), reduce(self.op, ty))]).collect()
    }
}

struct Expansion<'a> {
    scatter: &'a Scatter<'a>,
    buffers: &'a mut Buffers,
    stages: Vec<Stage>,
    /// The table has one more, for the members that have no label.
    slots: i64,
}

impl Expansion<'_> {
    fn push(&mut self, mut stage: Stage, name: &str) -> BufferId {
        let buffer = stage.keep(0, self.buffers, name);
        self.stages.push(stage);
        buffer
    }

    fn read(&self, b: &mut StageBuilder, buffer: BufferId, dimensions: usize, dims: &[usize]) -> NodeId {
        b.read(Operand::Read(Access::of_dims(buffer, dimensions, dims)), self.buffers[buffer].ty)
    }

    fn least_label(&mut self) -> BufferId {
        let (Scatter { label, group, .. }, mut b) = (*self.scatter, StageBuilder::default());
        let label = b.copy(&self.scatter.moved(0, &[group]), label, None);
        let dimension = (self.scatter.labels().into(), reduce(Min, b.ty(label)));
        self.push(b.finish([dimension], &[label]), "least")
    }

    /// Two numbers get the same slot only if they are equal, or if neither has one.
    fn slots_of(&mut self, node: NodeId, dim: usize, least: Option<BufferId>) -> BufferId {
        let mut b = StageBuilder::default();
        let number = b.copy(&self.scatter.moved(0, &[dim]), node, None);
        let own = b.ty(number);
        let least = least.map(|least| self.read(&mut b, least, 1, &[])).unwrap_or_else(|| b.constant(own.of(0)));
        let ty = match own.bytes() {
            _ if own.is_float() => F64,
            8 => Ui64,
            _ => Ui32,
        };
        let [number, least] = [number, least].map(|node| b.cast(node, ty));
        let (distance, none) = (b.binary(Sub, number, least), b.constant(ty.of(self.slots)));
        let mut slot = b.binary(Min, distance, none);
        if ty.is_float() {
            // The distance between whole numbers is exact, if it is short.
            for whole in [least, number] {
                let floor = b.unary(UnaryOp::Floor, whole);
                let is_whole = b.compare(Comparison::Eq, floor, whole, Si32);
                slot = b.select(is_whole, slot, none);
            }
            let is_inside = b.compare_with(Comparison::Ge, distance, 0);
            slot = b.select(is_inside, slot, none);
            // CPUs convert to signed numbers faster.
            slot = b.cast(slot, Si32);
        }
        let slot = b.cast(slot, Ui32);
        self.push(b.finish([(self.scatter.stage.extents[dim].clone(), Combine::Concat)], &[slot]), "slots")
    }

    /// A scalar that says whether `holds` does for any cell.
    fn any(&mut self, buffer: BufferId, holds: impl FnOnce(&mut StageBuilder, NodeId) -> NodeId) -> BufferId {
        let (shape, mut b) = (self.buffers[buffer].shape.clone(), StageBuilder::default());
        let cell = self.read(&mut b, buffer, shape.len(), &Vec::from_iter(0..shape.len()));
        let holds = holds(&mut b, cell);
        self.push(b.finish(shape.into_iter().map(|extent| (extent, reduce(Max, Si32))), &[holds]), "misfit")
    }

    fn totals(&mut self, keys: BufferId) -> BufferId {
        let (scatter @ &Scatter { stage, op, equality, on_match, group, member, .. }, mut b) =
            (self.scatter, StageBuilder::default());
        let others: Vec<_> = scatter.kept().filter(|&dim| dim != group).collect();
        let (holds, n) = (b.constant(on_match), others.len() + 2);
        let moved = scatter.moved(1, &[&others[..], &[member]].concat());
        let term = b.copy(&moved, stage.function.results()[0], Some((equality, holds)));
        // Additions into memory cannot be taken in two levels, as an f32 sum must be.
        let ty = if (op, b.ty(term)) == (Add, F32) { F64 } else { b.ty(term) };
        let term = b.cast(term, ty);
        self.read(&mut b, keys, n, &[n - 1]);
        let totals = b.finish(scatter.grouped_space(self.slots + 1, &others, ty), &[term]);
        let grouping = Some(Grouping::Keys(totals.operands.len() - 1));
        self.push(Stage { grouping, ..totals }, "totals")
    }

    fn has_fault(&self, b: &mut StageBuilder, faults: &[BufferId], dimensions: usize) -> NodeId {
        let flags: Vec<_> = faults.iter().map(|&fault| self.read(b, fault, dimensions, &[])).collect();
        flags.into_iter().reduce(|any, flag| b.binary(Or, any, flag)).expect("the labels are checked")
    }

    /// The stage's own results over `parts` runs of the members. Without a fault the runs are empty.
    fn compared(&mut self, faults: &[BufferId], parts: i64) -> BufferId {
        let (scatter, mut b) = (self.scatter, StageBuilder::default());
        let start = Affine { offset: 0.into(), steps: vec![scatter.members().div_ceil(&parts.into())] };
        let (start, zero) = (b.read(Operand::Index(start), Si64), b.constant(Si64.of(0)));
        let has_fault = self.has_fault(&mut b, faults, 1);
        let start = b.select(has_fault, start, zero);
        let starts = self.push(b.finish([((parts + 1).into(), Combine::Concat)], &[start]), "starts");

        let (kept, mut b) = (Vec::from_iter(scatter.kept()), StageBuilder::default());
        let moved = scatter.moved(1, &[&kept[..], &[scatter.member]].concat());
        let term = b.copy(&moved, moved.function.results()[0], None);
        let space = scatter.grouped_space(parts, &kept, b.ty(term));
        self.push(Stage { grouping: Some(Grouping::Runs(starts)), ..b.finish(space, &[term]) }, "compared")
    }

    /// Each label takes the totals of its slot. The dimension of the members is left for the parts of the fallback.
    fn results(&mut self, places: Option<BufferId>, totals: BufferId, faults: &[BufferId], fallback: Fallback) {
        let (scatter @ &Scatter { stage, group, member, .. }, mut b) = (self.scatter, StageBuilder::default());
        let (n, mut model) = (stage.dimensions(), stage.clone());
        let others = scatter.kept().filter(|&dim| dim != group).map(|dim| Position::Affine(Affine::index(n, dim)));
        let (slot, outside) = match places {
            Some(places) => (Position::Indirect(Access::of_dims(places, n, &[group]).into()), Outside::Nearest),
            None => (Position::Affine(Affine::index(n, group)), Outside::Never),
        };
        let total = Access { buffer: totals, positions: [slot].into_iter().chain(others).collect(), outside };
        let total = b.read(Operand::Read(total), self.buffers[totals].ty);
        let mut result = b.cast(total, stage.function.result_types()[0]);
        match (fallback, (!faults.is_empty()).then(|| self.has_fault(&mut b, faults, n))) {
            (_, None) => (model.extents[member], model.combine[member]) = (1.into(), Combine::Concat),
            (Fallback::Fail(check), Some(has_fault)) => {
                b.fail_if(has_fault, check);
                (model.extents[member], model.combine[member]) = (1.into(), Combine::Concat);
            }
            (Fallback::Compare, Some(has_fault)) => {
                let parts = (PARTIAL_CELLS / scatter.labels() / scatter.width()).clamp(1, MOST_PARTS);
                let (compared, dims) = (self.compared(faults, parts), [member].into_iter().chain(scatter.kept()));
                let (partial, part) = (
                    self.read(&mut b, compared, n, &Vec::from_iter(dims)),
                    b.read(Operand::Index(Affine::index(n, member)), Si64),
                );
                let once = b.select(part, partial, result);
                result = b.select(has_fault, partial, once);
                model.extents[member] = parts.into();
            }
        }
        self.stages.push(b.finish_like(model, &[result]));
    }
}

fn reduce(op: BinaryOp, ty: ScalarType) -> Combine {
    Combine::Reduce(Operator::componentwise(op, &[ty]))
}
