//! A buffer that is read many times over is copied once together with its border.

use mdh::{Access, Affine, Buffer, Combine, Kernel, Operand, Outside, Position, Size, Stage, StageBuilder};

/// How often each cell must be read for the copy to be offered, and to be preferred.
const OFFERED_READS: f64 = 8.0;
const PREFERRED_READS: f64 = 40.0;

/// The accesses to one buffer with one border, and the box of positions that they reach.
struct Bordered<'a> {
    model: &'a Access,
    reads: f64,
    bounds: Vec<(i64, i64)>,
}

impl Bordered<'_> {
    fn takes(&self, access: &Access) -> bool {
        (access.buffer, access.outside) == (self.model.buffer, self.model.outside)
            && access.affine_positions().is_some()
    }

    fn cells(&self) -> f64 {
        self.bounds.iter().map(|(low, high)| (high - low + 1) as f64).product()
    }
}

fn bordered<'a>(kernel: &Kernel, stage: &'a Stage) -> Vec<Bordered<'a>> {
    let mut all: Vec<Bordered> = Vec::new();
    let extents = stage.extents.iter().map(|extent| extent.constant().filter(|&it| it > 0));
    let Some(extents) = extents.collect::<Option<Vec<_>>>() else { return all };
    let has_border = |access: &&Access| !matches!(access.outside, Outside::Never | Outside::Fail(_));
    for access in stage.operands.iter().filter_map(Operand::access).filter(has_border) {
        let is_fixed = |at: &&Affine| at.steps.iter().chain([&at.offset]).all(|it| it.constant().is_some());
        let Some(positions) = access.affine_positions() else { continue };
        if !positions.iter().all(is_fixed) {
            return Vec::new();
        }
        let (bounds, reads) =
            (Vec::from_iter(positions.iter().map(|it| it.bounds(&extents, &[]))), stage.points(&[]) as f64);
        match all.iter_mut().find(|known| known.takes(access)) {
            Some(known) => {
                known.reads += reads;
                known
                    .bounds
                    .iter_mut()
                    .zip(bounds)
                    .for_each(|(hull, own)| *hull = (hull.0.min(own.0), hull.1.max(own.1)));
            }
            None => all.push(Bordered { model: access, reads, bounds }),
        }
    }
    all.retain(|it| {
        let mut axes = it.bounds.iter().zip(&kernel.buffers[it.model.buffer].shape);
        let leaves = axes.any(|(&(low, high), size)| low < 0 || size.constant().is_none_or(|size| high >= size));
        leaves && it.reads >= OFFERED_READS * it.cells() && it.cells() <= super::MAX_TEMPORARY_CELLS as f64
    });
    all
}

/// `None` if there is nothing to pad.
pub(super) fn pays(kernel: &Kernel, stage: &Stage) -> Option<bool> {
    bordered(kernel, stage).iter().map(|it| it.reads >= PREFERRED_READS * it.cells()).max()
}

pub(super) fn split(kernel: &mut Kernel, stage: &Stage) -> Result<Vec<Stage>, &'static str> {
    let (mut stages, mut rest) = (Vec::<Stage>::new(), stage.clone());
    for padded in bordered(kernel, stage) {
        let (Buffer { name, ty, .. }, n) = (kernel.buffers[padded.model.buffer].clone(), padded.bounds.len());
        let space = padded.bounds.iter().map(|(low, high)| (Size::from(high - low + 1), Combine::Concat));
        let position =
            |(axis, &(low, _)): (usize, &(i64, i64))| Affine { offset: low.into(), ..Affine::index(n, axis) };
        let source = Access::affine(padded.model.buffer, padded.bounds.iter().enumerate().map(position));
        let mut b = StageBuilder::default();
        let cell = b.read(Operand::Read(Access { outside: padded.model.outside, ..source }), ty);
        let copy = stages.push_mut(b.finish(space, &[cell])).keep(0, &mut kernel.buffers, &format!("{name}.padded"));
        for operand in &mut rest.operands {
            if let Some(access) = operand.access().filter(|access| padded.takes(access)) {
                let positions = access.positions.iter().filter_map(Position::affine).zip(&padded.bounds);
                let moved = positions.map(|(at, &(low, _))| Affine { offset: at.offset.clone() - low, ..at.clone() });
                *operand = Operand::Read(Access::affine(copy, moved));
            }
        }
    }
    (!stages.is_empty()).then(|| [stages, vec![rest]].concat()).ok_or("it reads nothing with a border many times over")
}
