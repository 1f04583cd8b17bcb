//! Decisions for a circuit, and for eBPF.

use machine::Part;
use mdh::{Combine, Grouping, Kernel, Stage};

use super::Decisions;
use crate::algorithm::{MAX_REWRITES, Rewrite, collapsed};
use crate::circuit::Circuit;
use crate::config::{CircuitConfig, Factor, StageConfig};
use crate::counting::div_ceil;

const USUAL_BITS: usize = 512;
const MOST_BITS: usize = 2048;
const MOST_OPERATIONS: usize = 1 << 16;
/// A verifier follows every iteration, up to a million instructions.
const POINTS_A_TASK: i64 = 1024;

pub(super) fn circuit(kernel: &Kernel, part: Part, ask: &mut Decisions) -> CircuitConfig {
    let Ok(one) = Circuit::new(kernel, CircuitConfig::NARROWEST) else { return CircuitConfig::NARROWEST };
    let bits = one.inputs.iter().filter(|port| port.is_stream).map(|port| port.bits()).fold(1, usize::max);
    let operations = one.beat.types.len();
    let widths = |most_bits: usize| {
        let fits = move |lanes: &usize| lanes * bits <= most_bits && lanes * operations <= MOST_OPERATIONS;
        (0..=CircuitConfig::MOST_LANES.ilog2()).map(|power| 1 << power).filter(fits)
    };
    // The estimate is rough, and a part that is nearly full routes badly.
    let preferred = widths(USUAL_BITS).rfind(|lanes| 3 * lanes * one.area() <= 1000 * part.thousands());
    let lanes = ask.index("lanes", widths(MOST_BITS), preferred.unwrap_or(1));
    let levels = lanes.ilog2().max(1) as usize;
    let tree_depth = ask.index("tree depth", [levels.div_ceil(2)], levels) as u32;
    CircuitConfig { lanes, tree_depth, logic_depth: ask.index("logic depth", [2, 8, 16], 4) as u32 }
}

/// Only those scatters that need no fallback, whose loops would have no bound.
pub(super) fn bpf_rewrites(kernel: &Kernel) -> Vec<Rewrite> {
    let is_direct = |&at: &usize| collapsed(kernel, &kernel.stages[at]).as_scatter().is_some_and(|it| it.is_direct());
    (0..kernel.stages.len()).rev().filter(is_direct).map(Rewrite::Scatter).take(MAX_REWRITES).collect()
}

/// Plain loops, in tasks that are short enough for a verifier.
pub(super) fn bpf_stage(stage: &Stage, sizes: &[i64], ask: &mut Decisions) -> StageConfig {
    let extents = stage.extents_at(sizes);
    let mut points = ask.number("points a task", [POINTS_A_TASK / 4, 4 * POINTS_A_TASK], POINTS_A_TASK);
    let combined = (0..extents.len()).find(|&dim| stage.combine[dim] != Combine::Concat);
    let mut dims =
        Vec::from_iter((0..extents.len()).filter(|&dim| stage.combine[dim] == Combine::Concat).chain(combined));
    let mut all = extents.iter().copied().fold(1, i64::saturating_mul);
    if let (Some(Grouping::Keys(_)), Some(members)) = (stage.grouping, combined) {
        // Each task has a table of its own.
        (all, dims) = (all / extents[0], vec![members]);
        points = points.max(if stage.extents[members].constant().is_some() { extents[0] } else { 0 });
    }
    let (mut wanted, mut spare, mut tasks) = (div_ceil(all, points), i64::from(u16::MAX), Vec::new());
    for dim in dims {
        let size = wanted.min(extents[dim]).min(spare).max(1);
        (wanted, spare) = (div_ceil(wanted, size), spare / size);
        tasks.extend((size > 1).then_some(Factor { dim, size }));
    }
    StageConfig { tasks, ..StageConfig::default() }
}
