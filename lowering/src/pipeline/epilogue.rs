//! A reduction and the map that reads it as one stage, so that the map is applied while the totals are in registers.
//!
//! Such a stage has more results than its operator has components. The further ones are the map's, and are computed from
//! operands that read the stage's own first outputs.

use mdh::{Access, Affine, Buffers, Combine, Operand, Stage, StageBuilder};

use super::has_axis;

/// The reduction, and its epilogue if it has one. Both keep all dimensions and operands.
pub(crate) fn parts(stage: &Stage) -> (Stage, Option<Stage>) {
    let (totals, all) = (totals(stage), stage.outputs.len());
    let part = |results: std::ops::Range<usize>| Stage {
        function: stage.function.with_results(results.clone()),
        outputs: stage.outputs[results].to_vec(),
        ..stage.clone()
    };
    if totals == all { (stage.clone(), None) } else { (part(0..totals), Some(part(totals..all))) }
}

pub(crate) fn has_epilogue(stage: &Stage) -> bool {
    totals(stage) < stage.outputs.len()
}

fn totals(stage: &Stage) -> usize {
    stage.combine.iter().find_map(Combine::operator).map_or(stage.outputs.len(), mdh::Operator::components)
}

/// For each dimension of `reader`, that of `producer`, if it reads each result once, at `point`.
pub(super) fn matching_dims(producer: &Stage, reader: &Stage, point: &[Affine]) -> Option<Vec<Option<usize>>> {
    let is_plain = |stage: &Stage| stage.grouping.is_none() && !stage.can_fail();
    (is_plain(producer) && is_plain(reader) && reader.is_elementwise()).then_some(())?;
    let mut dims = vec![None; reader.dimensions()];
    for dim in (0..producer.dimensions()).filter(|&dim| has_axis(producer, dim)) {
        let own = point[dim].dimension().filter(|&own| reader.extents[own] == producer.extents[dim])?;
        dims[own].replace(dim).is_none().then_some(())?;
    }
    (0..dims.len()).all(|own| dims[own].is_some() || !has_axis(reader, own)).then_some(dims)
}

pub(super) fn merged(producer: &Stage, reader: &Stage, dims: &[Option<usize>], buffers: &Buffers) -> Stage {
    let (n, totals, mut b) = (producer.dimensions(), totals(producer), StageBuilder::default());
    let indices =
        Vec::from_iter(dims.iter().map(|dim| dim.map_or(Affine::constant(n, 0), |dim| Affine::index(n, dim))));
    let own = b.apply(producer);
    let mut argument = |operand: &Operand| {
        let is_read =
            |write: &Option<Access>| write.as_ref().zip(operand.access()).is_some_and(|(a, b)| a.buffer == b.buffer);
        match producer.outputs.iter().rposition(is_read) {
            Some(result) if result >= totals => own[result],
            Some(result) => {
                b.read(Operand::Read(producer.outputs[result].clone().expect("it is read")), operand.ty(buffers))
            }
            None => b.read(operand.substitute(n, &indices), operand.ty(buffers)),
        }
    };
    let arguments = Vec::from_iter(reader.operands.iter().map(&mut argument));
    let results = [&own[..totals], &b.call(&reader.function, &arguments)].concat();
    let finals = Vec::from_iter(reader.outputs.iter().map(|write| Some(write.as_ref()?.substitute(n, &indices))));
    let mut stage =
        b.finish_like(Stage { outputs: [&producer.outputs[..totals], &finals].concat(), ..producer.clone() }, &results);
    // A total that is not complete waits in the cell of a result, if that has its type.
    let mut vacant = Vec::from_iter(finals.into_iter().flatten());
    for total in producer.outputs[..totals].iter().flatten() {
        if let Some(at) = vacant.iter().position(|place| buffers[place.buffer].ty == buffers[total.buffer].ty) {
            let place = vacant.remove(at);
            stage = stage.with_accesses(&mut |access| {
                if access == total {
                    *access = place.clone();
                }
            });
        }
    }
    stage
}
