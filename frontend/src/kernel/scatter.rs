//! Scatters and compactions. Each is a reduction over the members whose key equals a cell's number, which the lowering
//! turns into one step a member: see [`mdh::Scatter`].

use mdh::BinaryOp::{Add, Max, Min, Mul, Or, Sub};
use mdh::ScalarType::{Si32, Si64, Ui32};
use mdh::{
    Access, Affine, BinaryOp, Buffer, BufferId, Combine, Comparison, NodeId, Operand, Operator, Outside, Position,
    Role, Scatter, Size, Stage, StageBuilder,
};

use super::indices::Space;
use super::instance::{Builder, Frame};
use super::syntax::{IndexFunction, StageDefinition};
use super::triangles;
use crate::ast::Name;
use crate::{Diagnostic, Parsed, Span};

/// The dimensions of a scatter: those that are whole axes of its output, and the others, which together number its members.
struct Members<'a> {
    extents: &'a [Size],
    plain: Vec<usize>,
    number: Affine,
    count: Size,
}

impl<'a> Members<'a> {
    fn new(extents: &'a [Size], plain: Vec<usize>) -> Self {
        let (mut number, mut count) = (Affine::constant(extents.len(), 0), Size::from(1));
        for dim in (0..extents.len()).rev().filter(|dim| !plain.contains(dim)) {
            number.steps[dim] = count.clone();
            count = count * &extents[dim];
        }
        Self { extents, plain, number, count }
    }

    fn plain_extents(&self) -> impl Iterator<Item = Size> {
        self.plain.iter().map(|&dim| self.extents[dim].clone())
    }
}

impl Builder {
    pub(super) fn scatter(
        &mut self,
        at: (&Frame, &Space),
        written: &StageDefinition,
        stage: &Stage,
        targets: &[Option<BufferId>],
    ) -> Parsed<()> {
        for (result, (view, target)) in written.outputs.iter().zip(targets).enumerate() {
            let (Some(write), Some(target)) = (view.accesses.first(), *target) else { continue };
            let mut operators = stage.combine.iter().filter(|combine| **combine != Combine::Concat);
            let first = operators.next().filter(|first| first.collapses() && operators.all(|other| other == *first));
            let op = first.and_then(|first| first.operator()?.simple_operation(result));
            let Some(op @ (Add | Min | Max)) = op else {
                let message = "daphne cannot show that each cell is written once here, so the stage must combine by one of `+`, `max` and `min`";
                return Err(Diagnostic::new(write.span, message));
            };
            self.scatter_result(at, stage, (result, op), (write, target))?;
        }
        Ok(())
    }

    fn scatter_result(
        &mut self,
        (frame, space): (&Frame, &Space),
        stage: &Stage,
        (result, op): (usize, BinaryOp),
        (write, target): (&IndexFunction, BufferId),
    ) -> Parsed<()> {
        let (scope, span, n) = (frame.scope(write, space), write.span, stage.dimensions());
        let Buffer { shape, ty, .. } = self.graph.buffers[target].clone();
        // Which dimensions a position depends on shows in the operands that it needs.
        let (mut b, mut needs) = (StageBuilder::default(), Vec::new());
        let positions = super::collect(&write.positions, |position| self.integer((frame, &scope), position, &mut b))?;
        let all = b.finish(stage.extents.iter().map(|extent| (extent.clone(), Combine::Concat)), &positions);
        for &position in all.function.results() {
            let operands = all.function.arguments_behind(position, None);
            needs.push(Vec::from_iter(
                (0..n).filter(|&dim| operands.iter().any(|&(_, at)| all.operands[at].depends_on(dim))),
            ));
        }
        let plain_dim = |axis: usize| {
            let dim = scope.affine(&write.positions[axis]).ok()?.dimension()?;
            let is_alone = needs.iter().filter(|dims| dims.contains(&dim)).count() == 1;
            (is_alone && stage.combine[dim] == Combine::Concat && stage.extents[dim] == shape[axis]).then_some(dim)
        };
        let along = Vec::from_iter((0..shape.len()).map(plain_dim));
        let members = Members::new(&stage.extents, along.iter().flatten().copied().collect());
        let keyed = Vec::from_iter((0..shape.len()).filter(|&axis| along[axis].is_none()));
        if shape.iter().any(|size| size.constant().is_none()) {
            return Err(Diagnostic::new(span, "the shape that a scatter writes cannot be left open"));
        }
        let labels = labels(keyed.iter().map(|&axis| &shape[axis]).product(), span)?;

        let (guard, mut b) = (self.guard(&scope, target, &write.positions)?, StageBuilder::default());
        let (mut key, mut is_outside) = (None, None);
        for &axis in &keyed {
            let position = b.copy(&all, all.function.results()[axis], None);
            let (unsigned, size) = (b.cast(position, mdh::ScalarType::Ui64), shape[axis].evaluate(&[]));
            let (is_beyond, size) = (b.compare_with(Comparison::Ge, unsigned, size), b.constant(Si64.of(size)));
            is_outside = Some(is_outside.map_or(is_beyond, |any| b.binary(Or, any, is_beyond)));
            key = Some(key.map(|key| b.binary(Mul, key, size)).map_or(position, |key| b.binary(Add, key, position)));
        }
        if let (Outside::Fail(check), Some(is_outside)) = (guard, is_outside) {
            // The other points of a triangle's box bring the identity, so their keys do not matter.
            let is_member = triangles::inside(&mut b, space, |dim| !members.plain.contains(&dim));
            b.branch(is_member, true, |b| b.fail_if(is_outside, check));
        }
        let key = key.unwrap_or_else(|| b.constant(Si64.of(0)));
        let key = b.cast(key, Ui32);
        let keys = self.by_member(b, key, &members, &[], span)?;

        let mut b = StageBuilder::default();
        let term = b.apply(stage)[result];
        let terms = self.by_member(b, term, &members, &members.plain, span)?;
        let totals = self.totals(op, [keys, terms], labels, &members, span)?;

        let (mut label, mut weight, rank) = (Affine::constant(shape.len(), 0), Size::from(1), shape.len());
        for &axis in keyed.iter().rev() {
            label.steps[axis] = weight.clone();
            weight = weight * &shape[axis];
        }
        let plain = (0..rank).filter(|axis| !keyed.contains(axis)).map(|axis| Affine::index(rank, axis));
        let (total, mut b) = (Access::affine(totals, [label].into_iter().chain(plain)), StageBuilder::default());
        let total = b.read(Operand::Read(total), self.graph.buffers[totals].ty);
        let cell = b.cast(total, ty);
        let copy = b.finish(shape.into_iter().map(|size| (size, Combine::Concat)), &[cell]);
        let outputs = vec![Some(Access::of_dims(target, rank, &Vec::from_iter(0..rank)))];
        self.push(Stage { outputs, ..copy }, span, Default::default())
    }

    /// A temporary with `value` for each member, and for each index of the `plain` dimensions.
    fn by_member(
        &mut self,
        b: StageBuilder,
        value: NodeId,
        members: &Members,
        plain: &[usize],
        span: Span,
    ) -> Parsed<BufferId> {
        let (n, ty) = (members.extents.len(), b.ty(value));
        let shape = [members.count.clone()].into_iter().chain(plain.iter().map(|&dim| members.extents[dim].clone()));
        let buffer = self.graph.add(Buffer::dense("members", ty, shape.collect(), Role::Temporary));
        let positions = [members.number.clone()].into_iter().chain(plain.iter().map(|&dim| Affine::index(n, dim)));
        let is_ignored = |dim: &usize| members.plain.contains(dim) && !plain.contains(dim);
        let extent =
            |dim: usize| (if is_ignored(&dim) { 1.into() } else { members.extents[dim].clone() }, Combine::Concat);
        let stage =
            Stage { outputs: vec![Some(Access::affine(buffer, positions))], ..b.finish((0..n).map(extent), &[value]) };
        self.push(stage, span, Default::default()).map(|()| buffer)
    }

    /// For each label and each index of the plain dimensions, what the terms with that key combine to.
    fn totals(
        &mut self,
        op: BinaryOp,
        [keys, terms]: [BufferId; 2],
        labels: i64,
        members: &Members,
        span: Span,
    ) -> Parsed<BufferId> {
        let (ty, n, mut b) = (self.graph.buffers[terms].ty, members.plain.len() + 2, StageBuilder::default());
        let operator = Operator::componentwise(op, &[ty]);
        let (key, label) = (
            b.read(Operand::Read(Access::of_dims(keys, n, &[n - 1])), Ui32),
            b.read(Operand::Index(Affine::index(n, 0)), Si64),
        );
        let dims = Vec::from_iter([n - 1].into_iter().chain(1..n - 1));
        let (term, label) = (b.read(Operand::Read(Access::of_dims(terms, n, &dims)), ty), b.cast(label, Ui32));
        let identity = operator.component_identity(0).expect("sums, minima and maxima have one");
        let (matches, identity) = (b.compare(Comparison::Eq, key, label, Si32), b.constant(identity));
        let term = b.select(matches, term, identity);
        let kept = [labels.into()].into_iter().chain(members.plain_extents()).map(|extent| (extent, Combine::Concat));
        let stage = b.finish(kept.chain([(members.count.clone(), Combine::Reduce(operator))]), &[term]);
        Ok(self.keep(stage, "totals", span)?[0])
    }

    /// The last result of `stage` says which points are kept, and its output counts them. The others have zeros after those.
    pub(super) fn compact(
        &mut self,
        stage: Stage,
        writes: &[Option<Option<Access>>],
        &Name { span, .. }: &Name,
    ) -> Parsed<()> {
        let is_whole = |write: &Option<Option<Access>>, dims: &[usize]| match write {
            Some(write) => write.as_ref().is_some_and(|it| {
                *it == Access::of_dims(it.buffer, 1, dims)
                    && self.graph.buffers[it.buffer].shape == stage.extents[..dims.len()]
            }),
            None => true,
        };
        let fits =
            |&(count, values): &(&_, &[_])| is_whole(count, &[]) && values.iter().all(|write| is_whole(write, &[0]));
        let (Some((count, values)), [length]) =
            (writes.split_last().filter(|it| stage.dimensions() == 1 && fits(it)), &stage.extents[..])
        else {
            let mistake = Diagnostic::new(span, "`compact` takes one dimension, whole outputs, and last a count");
            return Err(mistake.with_help("write `out_view( Kept: (i) -> (i), Count<si64>: (i) -> () )`"));
        };
        let (length, members) = (labels(length.clone(), span)?, Members::new(&stage.extents, Vec::new()));
        let results = self.keep(stage.clone(), "candidates", span)?;
        let flags = results[values.len()];
        let is_kept = |this: &Self, b: &mut StageBuilder| {
            let flag = b.read(Operand::Read(Access::of_dims(flags, 1, &[0])), this.graph.buffers[flags].ty);
            b.compare_with(Comparison::Ne, flag, 0)
        };
        let mut b = StageBuilder::default();
        let one = is_kept(self, &mut b);
        let running = b.finish([(length.into(), Combine::Scan(Operator::componentwise(Add, &[Si32])))], &[one]);
        let running = self.keep(running, "running", span)?[0];

        let mut b = StageBuilder::default();
        let (kept, so_far) = (is_kept(self, &mut b), b.read(Operand::Read(Access::of_dims(running, 1, &[0])), Si32));
        let (place, none) = (b.binary(Sub, so_far, kept), b.constant(Si32.of(length)));
        let key = b.select(kept, place, none);
        let key = b.cast(key, Ui32);
        let (keys, mut b) = (self.by_member(b, key, &members, &[], span)?, StageBuilder::default());
        let own = b.read(Operand::Index(Affine::index(1, 0)), Si64);
        let own = b.cast(own, Si32);
        let numbers = self.by_member(b, own, &members, &[], span)?;
        // Where no point lands, this is the lowest number, which lies outside.
        let sources = self.totals(Max, [keys, numbers], length, &members, span)?;
        self.compactions.push([sources, flags]);

        for (write, &candidates) in values.iter().zip(&results).filter_map(|(write, it)| Some((write.clone()??, it))) {
            let (ty, mut b) = (self.graph.buffers[candidates].ty, StageBuilder::default());
            let positions = vec![Position::Indirect(Access::of_dims(sources, 1, &[0]).into())];
            let cell =
                b.read(Operand::Read(Access { buffer: candidates, positions, outside: Outside::Fill(ty.of(0)) }), ty);
            let gather = b.finish([(length.into(), Combine::Concat)], &[cell]);
            self.push(Stage { outputs: vec![Some(write)], ..gather }, span, Default::default())?;
        }
        let Some(write) = count.clone().flatten() else { return Ok(()) };
        let mut b = StageBuilder::default();
        let last = b.read(Operand::Read(Access::affine(running, [Affine::constant(0, length - 1)])), Si32);
        let count = b.cast(last, self.graph.buffers[write.buffer].ty);
        let outputs = vec![Some(Access::affine(write.buffer, []))];
        self.push(Stage { outputs, ..b.finish([], &[count]) }, span, Default::default())
    }
}

fn labels(count: Size, span: Span) -> Parsed<i64> {
    let message = format!("a scatter or a compaction needs a fixed number of positions below {}", Scatter::MOST_LABELS);
    count.constant().filter(|&count| count < Scatter::MOST_LABELS).ok_or_else(|| Diagnostic::new(span, message))
}
