//! A register tile that touches no border runs code without guards, and without tests of where it is.

use std::collections::HashMap;

use mdh::{Affine, Buffers, Comparison, Factor, Node, Operand, Outside, Size, Stage};

use super::Generator;
use super::cursor::Cursor;
use crate::schedule::Nest;

/// What a size argument counts as, to find the middle of an index space.
const TYPICAL_SIZE: i64 = 1000;

/// A stage as it is where none of `margins` is negative.
pub(crate) struct Interior {
    pub stage: Stage,
    margins: Vec<Affine>,
}

impl Interior {
    /// `None` if all of it is alike. Only the operands that are `read_in_place` lose their guards.
    pub fn of(stage: &Stage, buffers: &Buffers, read_in_place: impl Fn(usize) -> bool) -> Option<Self> {
        let (mut interior, n) = (Self { stage: stage.clone(), margins: Vec::new() }, stage.dimensions());
        for (number, access) in
            stage.operands.iter().enumerate().filter_map(|(number, it)| Some((number, it.access()?)))
        {
            let is_guarded = access.outside != Outside::Never && read_in_place(number);
            let Some(positions) = access.affine_positions().filter(|_| is_guarded) else { continue };
            let axes = positions.into_iter().zip(&buffers[access.buffer].shape);
            let doubtful =
                Vec::from_iter(axes.filter(|(position, size)| !position.is_surely_below(&stage.extents, size)));
            if doubtful.iter().all(|(position, _)| has_known_steps(position)) {
                for (position, size) in doubtful {
                    interior.require(position.clone());
                    interior.require(Affine::constant(n, size.clone() - 1).plus(&(-1).into(), position));
                }
                interior.stage.operands[number] =
                    Operand::Read(mdh::Access { outside: Outside::Never, ..access.clone() });
            }
        }
        let (function, mut outcomes) = (&stage.function, HashMap::new());
        let index = |node| match function.node(node) {
            Node::Argument(operand) if let Operand::Index(index) = &stage.operands[operand] => Some(index.clone()),
            Node::Constant(value) => Some(Affine::constant(n, i32::try_from(value.to_i128()).ok().map(i64::from)?)),
            _ => None,
        };
        for (id, node, ty) in function.nodes() {
            let Node::Compare(op, a, b) = node else { continue };
            let Some(gap) = index(a).zip(index(b)).map(|(a, b)| a.plus(&(-1).into(), &b)).filter(has_known_steps)
            else {
                continue;
            };
            // The outcome is that in the middle of the index space.
            let ends = gap.steps.iter().zip(&stage.extents).map(|(step, extent)| step.clone() * (extent.clone() - 1));
            let sign = if typical(&ends.fold(gap.offset.clone() * 2, |sum, end| sum + end)) < 0 { -1 } else { 1 };
            let least = i64::from(op.holds(0, 0) != op.holds(sign, 0));
            interior.require(Affine::constant(n, -least).plus(&sign.into(), &gap));
            outcomes.insert(id, ty.of(op.holds(sign, 0).into()));
        }
        if !outcomes.is_empty() {
            interior.stage.function = function.knowing(|id| outcomes.get(&id).copied(), 0..function.results().len());
        }
        (!interior.margins.is_empty()).then_some(interior)
    }

    /// Of two that move alike, only the narrower counts.
    fn require(&mut self, margin: Affine) {
        let gap =
            |known: &Affine| (known.offset.clone() - &margin.offset).constant().filter(|_| known.steps == margin.steps);
        match self.margins.iter().position(|known| gap(known).is_some()) {
            Some(at) if gap(&self.margins[at]) > Some(0) => self.margins[at] = margin,
            Some(_) => {}
            None => self.margins.push(margin),
        }
    }
}

fn has_known_steps(affine: &Affine) -> bool {
    affine.steps.iter().all(|step| step.constant().is_some())
}

fn typical(size: &Size) -> i64 {
    let term =
        |(factors, count): (&[Factor], i64)| count.saturating_mul(TYPICAL_SIZE.saturating_pow(factors.len() as u32));
    size.terms().map(term).fold(0, i64::saturating_add)
}

impl Generator<'_> {
    /// Generates `tile` once for the interior and once for the rest, if they differ.
    pub(super) fn inside_or_at_border(&self, cursor: &Cursor, tile: &dyn Fn(&Generator)) {
        let (b, Nest { stage, threads, .. }) = (self.b, self.nest);
        let interior = (threads.is_none() && stage.grouping.is_none())
            .then(|| Interior::of(stage, &self.schedule.buffers, |operand| !cursor.packs.contains_key(&operand)));
        let Some(Interior { stage, margins }) = interior.flatten() else { return tile(self) };
        let is_kept = |margin: &Affine| {
            let least =
                margin.steps.iter().zip(&cursor.spans).filter(|(step, _)| !step.is_zero()).map(|(step, span)| {
                    let last = || b.add(span.start, b.sub(span.length, b.index(1)));
                    b.mul(if step.constant() > Some(0) { span.start } else { last() }, b.size(step))
                });
            b.compare(Comparison::Ge, b.sum(least), b.size(&(margin.offset.clone() * -1)))
        };
        let is_inside = margins.iter().map(is_kept).fold(b.boolean(true), |all, holds| b.and(all, holds));
        let nest = &Nest { stage, ..self.nest.clone() };
        let run = |generator: &Generator| {
            tile(generator);
            Vec::new()
        };
        b.branch(is_inside, || run(&Generator { nest, ..self.clone() }), || run(self));
    }
}
