//! A stage whose extents depend on its indices runs as the box around it, with the other points masked.

use mdh::ScalarType::{Si32, Si64, Ui64};
use mdh::{
    Access, BinaryOp, Buffers, Combine, Comparison, NodeId, Operand, Operator, Outside, Position, Stage, StageBuilder,
};

use super::indices::Space;
use super::syntax::StageDefinition;
use crate::{Diagnostic, Parsed};

/// The points outside give the identity. Unless the stage `scatters`, a result that has no point inside is 0.
pub(super) fn within_limits(
    stage: Stage,
    buffers: &Buffers,
    (space, written): (&Space, &StageDefinition),
    scatters: bool,
) -> Parsed<Stage> {
    let Some(first) = space.limits.iter().position(Option::is_some) else { return Ok(stage) };
    let zeros = Vec::from_iter(stage.function.result_types().into_iter().map(|ty| ty.of(0)));
    let operators = Vec::from_iter(stage.combine.iter().filter_map(Combine::operator));
    let identity = match operators[..] {
        [] => Some(zeros.clone()),
        [operator, ..] => Operator::identity(operator).filter(|_| operators.iter().all(|&other| other == operator)),
    };
    let identity = identity.ok_or_else(|| {
        let message = "with an extent that depends on an index, a stage combines by one of `+`, `*`, `max` and `min`";
        Diagnostic::new(written.extents[first].length.span, message)
    })?;
    let mut b = StageBuilder::default();
    let is_inside = inside(&mut b, space, |_| true);
    let has_points = inside(&mut b, space, |dim| !scatters && stage.combine[dim] == Combine::Concat);
    let operands = stage.operands.iter().zip(stage.function.argument_types());
    let arguments = Vec::from_iter(operands.map(|(operand, &ty)| {
        let operand = operand.access().map_or(operand.clone(), |read| {
            Operand::Read(checked(&mut b, buffers, read, (is_inside, stage.dimensions())))
        });
        b.read(operand, ty)
    }));
    let terms = b.branch(is_inside, true, |b| b.call(&stage.function, &arguments));
    let results = Vec::from_iter(terms.into_iter().zip(identity).zip(zeros).map(|((term, identity), zero)| {
        let [identity, zero] = [identity, zero].map(|value| b.constant(value));
        let masked = if identity == zero { zero } else { b.select(has_points, identity, zero) };
        b.select(is_inside, term, masked)
    }));
    Ok(b.finish_like(stage, &results))
}

/// Whether a point keeps the limits that involve only dimensions which `matter`.
pub(super) fn inside(b: &mut StageBuilder, space: &Space, matter: impl Fn(usize) -> bool) -> NodeId {
    let rooms =
        (0..).zip(&space.limits).filter_map(|(dim, limit)| Some(limit.as_ref()?.plus(&(-1).into(), &space.index(dim))));
    let rooms = rooms.filter(|room| (0..room.steps.len()).all(|dim| !room.depends_on(dim) || matter(dim)));
    let holds = Vec::from_iter(rooms.map(|room| {
        let room = b.read(Operand::Index(room), Si64);
        b.compare_with(Comparison::Gt, room, 0)
    }));
    holds.into_iter().reduce(|all, holds| b.binary(BinaryOp::And, all, holds)).unwrap_or_else(|| b.constant(Si32.of(1)))
}

/// The access without its own check, which the function makes instead, where the point `is_inside`.
fn checked(
    b: &mut StageBuilder,
    buffers: &Buffers,
    access: &Access,
    (is_inside, dimensions): (NodeId, usize),
) -> Access {
    let position = |position: &Position| match position {
        Position::Indirect(list) => Position::Indirect(checked(b, buffers, list, (is_inside, dimensions)).into()),
        affine => affine.clone(),
    };
    let positions = Vec::from_iter(access.positions.iter().map(position));
    let Outside::Fail(check) = access.outside else { return Access { positions, ..access.clone() } };
    for (position, size) in positions.iter().zip(&buffers[access.buffer].shape) {
        let position = match position {
            Position::Affine(affine) => Operand::Index(affine.clone()),
            Position::Indirect(list) => Operand::Read((**list).clone()),
        };
        let size = Operand::Index(mdh::Affine::constant(dimensions, size));
        let [position, size] = [position, size].map(|operand| {
            let value = b.read(operand.clone(), operand.ty(buffers));
            b.cast(value, Ui64)
        });
        let is_beyond = b.compare(Comparison::Ge, position, size, Si32);
        b.branch(is_inside, true, |b| b.fail_if(is_beyond, check));
    }
    Access { buffer: access.buffer, positions, outside: Outside::Nearest }
}
