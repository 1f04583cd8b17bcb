//! Joins dimensions that every access walks as one. Tiles may then cross their boundary, and edges are fewer.

use mdh::{Access, Affine, Buffers, Combine, Operand, Outside, Position, Role, Stage};

/// The inner dimension takes the product of the extents and the outer is left with 1, so all keep their numbers.
/// A position may then run past its axis into the next row, which gives the same address.
pub(crate) fn collapse(stage: &mut Stage, buffers: &Buffers, spared: Option<usize>) {
    let n = stage.dimensions();
    let dims = || (0..n).filter(move |&dim| Some(dim) != spared);
    let pairs = || dims().flat_map(|inner| dims().rev().map(move |outer| (outer, inner)));
    while let Some((outer, inner)) = pairs().find(|&(outer, inner)| continues(stage, buffers, outer, inner)) {
        stage.extents[inner] = std::mem::replace(&mut stage.extents[outer], 1.into()) * &stage.extents[inner];
        stage.combine[outer] = Combine::Concat;
        stage.reindex(outer, Affine::constant(n, 0));
    }
}

/// Whether a step along `outer` is the same as a whole run along `inner`. The stage has one operator at most.
fn continues(stage: &Stage, buffers: &Buffers, outer: usize, inner: usize) -> bool {
    let keeps_order = match &stage.combine[inner] {
        Combine::Concat => true,
        Combine::Reduce(operator) => {
            operator.is_commutative() || outer < inner && (outer + 1..inner).all(|dim| !stage.combine[dim].collapses())
        }
        Combine::Scan(_) => false,
    };
    let is_run = |affine: &Affine| affine.steps[outer] == affine.steps[inner].clone() * &stage.extents[inner];
    let follows = |access: &Access| {
        // Guards compare positions with their axes, and a temporary may get other strides in a tile.
        let is_flat = access.outside == Outside::Never && buffers[access.buffer].role != Role::Temporary;
        match is_flat.then(|| access.address(buffers, stage.dimensions())).flatten() {
            Some(address) => is_run(&address),
            None => access.positions.iter().filter_map(Position::affine).all(is_run),
        }
    };
    outer != inner
        && [outer, inner].iter().all(|&dim| stage.extents[dim].constant() != Some(1))
        && stage.combine[outer] == stage.combine[inner]
        && keeps_order
        && stage.operands.iter().all(|operand| if let Operand::Index(at) = operand { is_run(at) } else { true })
        && stage.reads().chain(stage.writes()).all(follows)
}
