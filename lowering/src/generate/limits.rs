//! Whether a schedule fits its machine.

use machine::Machine;
use mdh::{Access, Affine, Operand, Position, Size};

use crate::kir::Program;
use crate::schedule::{Nest, Refusal, Schedule, Step, ensure};

/// Half of what 32 bits hold, which leaves room for the sum of two indices.
const SHORT_INDEX_LIMIT: i64 = 1 << 30;

pub(super) fn check_threads(schedule: &Schedule, machine: &Machine) -> Result<(), Refusal> {
    ensure(machine.is_cpu() || schedule.loops.is_empty(), "only a CPU runs the rounds of a call as a loop")?;
    for nest in schedule.nests() {
        match (&nest.threads, machine.gpu, nest.block_size()) {
            (Some(_), None, _) => return Err(Refusal("it is for a GPU".into())),
            (None, Some(_), _) => return Err(Refusal("it is for a CPU, and has no block".into())),
            (_, Some(gpu), threads) if threads as usize > gpu.threads_per_block => {
                let most = gpu.threads_per_block;
                return Err(Refusal(format!("a block has {threads} threads, and the device allows {most}")));
            }
            _ => {}
        }
        let mut stagings = nest.with_producers().into_iter().filter_map(Nest::staging);
        let is_served = machine.gpu.is_some_and(|it| it.has_tensor_cores)
            || stagings.all(|it| it.pipeline.is_none() && it.tensor.is_none());
        ensure(is_served, "tensor cores and pipelines need CUDA, and sm_80 or later")?;
    }
    Ok(())
}

/// A strategy changes one stage at a time, so this is asked only at its end.
pub(super) fn check_blocks_agree(schedule: &Schedule) -> Result<(), Refusal> {
    for launch in &schedule.launches {
        let nests = Vec::from_iter(launch.nests().into_iter().flat_map(Nest::with_producers));
        let own = nests[0].block_size();
        if let Some(other) = nests.iter().map(|nest| nest.block_size()).find(|&other| other != own) {
            return Err(Refusal(format!("stages that share a block have {own} and {other} threads")));
        }
    }
    Ok(())
}

pub(super) fn check_shared_memory(program: &Program, machine: &Machine) -> Result<(), Refusal> {
    let Some(most) = machine.gpu.map(|gpu| gpu.all_shared_bytes()) else { return Ok(()) };
    match program.host_plan().grids.iter().map(|grid| grid.shared_bytes).find(|&bytes| bytes > most) {
        Some(bytes) => Err(Refusal(format!("a block shares {bytes} bytes, and the device allows {most}"))),
        None => Ok(()),
    }
}

pub(super) fn has_short_indices(schedule: &Schedule) -> bool {
    let largest = |nest: &Nest| largest_index(schedule, nest).unwrap_or(i64::MAX);
    schedule.nests().flat_map(Nest::with_producers).all(|nest| largest(nest) < SHORT_INDEX_LIMIT)
}

/// Masked points count too, as their addresses are computed. `None` if it depends on sizes or on data.
fn largest_index(schedule: &Schedule, nest: &Nest) -> Option<i64> {
    nest.stage.grouping.is_none().then_some(())?;
    let mut reach: Vec<_> = nest.stage.extents.iter().map(Size::constant).collect::<Option<_>>()?;
    let staged = nest.staging().iter().flat_map(|staging| staging.tiles.clone()).collect::<Vec<_>>();
    for over in nest.steps.iter().filter_map(Step::as_loop).filter(|over| over.is_register).chain(staged) {
        reach[over.dim] = reach[over.dim].saturating_add(over.size);
    }
    let of_affine = |affine: &Affine| {
        affine.steps.iter().zip(&reach).try_fold(affine.offset.constant()?.saturating_abs(), |sum, (step, &reach)| {
            Some(sum.saturating_add(step.constant()?.saturating_abs().saturating_mul(reach)))
        })
    };
    let of_access = |access: &Access| {
        let buffer = &schedule.buffers[access.buffer];
        access.positions.iter().zip(&buffer.shape).zip(&buffer.strides).try_fold(
            0i64,
            |sum, ((position, size), stride)| {
                let Position::Affine(position) = position else { return None };
                let farthest = of_affine(position)?.max(size.constant()?);
                Some(sum.saturating_add(farthest.saturating_mul(stride.constant()?.max(1))))
            },
        )
    };
    let operands = nest.stage.operands.iter().map(|operand| match operand {
        Operand::Read(access) => of_access(access),
        Operand::Index(affine) => of_affine(affine),
    });
    let others = nest.stage.writes().chain(nest.results()).chain(&nest.seeds).map(of_access);
    let points = reach.iter().copied().max().unwrap_or(0);
    let tiles = nest
        .staging()
        .map_or(1, |staging| staging.tiles.iter().map(|over| reach[over.dim] / over.size).fold(1, i64::saturating_mul));
    operands.chain(others).try_fold(points.max(tiles), |most, index| Some(most.max(index?)))
}
