//! Which inputs of a kernel in a loop are worth laying out once.

use mdh::{Access, BufferId, Kernel, Stage};

/// A smaller matrix is fast in any layout, and a second copy of a larger one takes too much memory.
const BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=256 << 20;
/// What is read once gains nothing by a copy, and what is read very often repays a copy in each call.
const READS_A_CELL: std::ops::RangeInclusive<i64> = 2..=256;

pub fn gains(kernel: &Kernel, sizes: &[i64], input: BufferId) -> bool {
    let reuses = |stage: &Stage, read: &Access| {
        let extents = stage.extents_at(sizes);
        let reads =
            stage.kept().filter(|&dim| !read.depends_on(dim)).map(|dim| extents[dim]).fold(1, i64::saturating_mul);
        let is_summed = (0..extents.len()).any(|dim| stage.combine[dim].collapses() && read.depends_on(dim));
        read.buffer == input && is_summed && READS_A_CELL.contains(&reads)
    };
    let buffer = &kernel.buffers[input];
    buffer.span().constant().is_some()
        && BYTES.contains(&buffer.bytes(sizes))
        && kernel.stages.iter().any(|stage| stage.reads().any(|read| reuses(stage, read)))
}
