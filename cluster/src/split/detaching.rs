//! Gives a stage results that ranks can hold or merge, and leaves its own output view to a stage that copies them.

use mdh::{Access, Affine, Buffer, Kernel, Role, Stage};

/// The results get `dim` as their outermost axis, unless it is reduced. The copy follows the stage.
pub fn detach(kernel: &mut Kernel, number: usize, dim: usize) {
    let stage = &mut kernel.stages[number];
    let mut kept = Vec::from_iter(stage.kept());
    kept.sort_by_key(|&other| other != dim);
    let extents = Vec::from_iter(kept.iter().map(|&dim| stage.extents[dim].clone()));
    let (indices, all) = (Affine::onto(stage.dimensions(), 0, &kept), Vec::from_iter(0..kept.len()));
    let mut pairs = Vec::new();
    for (result, ty) in stage.function.result_types().into_iter().enumerate() {
        let buffer = kernel.buffers.push(Buffer::dense(format!("part{result}"), ty, extents.clone(), Role::Temporary));
        let own = Access::of_dims(buffer, stage.dimensions(), &kept);
        if let Some(write) = stage.outputs[result].replace(own) {
            pairs.push([Access::of_dims(buffer, kept.len(), &all), write.substitute(kept.len(), &indices)]);
        }
    }
    kernel.stages.insert(number + 1, Stage::copy(&extents, &kernel.buffers, pairs).with_a_dimension());
}
