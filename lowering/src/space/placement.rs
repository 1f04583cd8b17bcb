//! Decisions on where a stage runs: in memory, fused with its readers, or in the tiles of a later stage.

use machine::Machine;
use mdh::Access;

use super::profile::{Profile, instructions};
use super::registers::LONG_FUNCTION;
use super::{Decide, Decisions};
use crate::pipeline::{Host, Pipeline};

/// A producer this large goes into its reader's tiles even if that computes it more than once.
const HUGE_TEMPORARY_BYTES: f64 = (1u64 << 30) as f64;
/// A host's tile can have all of the dimensions that leave its producer still, if they have no more points than this.
const SHORT_EXTENTS: f64 = 128.0;
/// With fewer results for each thread, tasks should be free to share the reduction itself.
const RESULTS_A_THREAD: i64 = 256;
/// Blocks gain nothing by sharing a reduction of fewer terms.
const TERMS_A_BLOCK: u64 = 2048;

/// The name of the decision to fuse a stage, and its preferred answer. `None` if it cannot be fused.
pub(super) fn fusion_pays(
    pipeline: &Pipeline,
    stage: usize,
    sizes: &[i64],
    machine: &Machine,
) -> Option<(&'static str, bool)> {
    let own = pipeline.stage(stage);
    let is_done_once =
        || pipeline.is_prepared(stage) && !pipeline.readers(stage).iter().all(|&it| pipeline.is_prepared(it));
    if pipeline.can_inline(stage) {
        let bytes = |access: &Access| pipeline.buffers[access.buffer].bytes(sizes);
        let read = std::collections::HashMap::<_, _>::from_iter(own.reads().map(|read| (read.buffer, bytes(read))));
        let written = own.writes().map(bytes).sum::<usize>();
        let swells = written > read.values().sum::<usize>().max(machine.l2_bytes);
        return Some((
            "inline",
            (pipeline.repetition(stage, sizes) <= 1.0 || own.operands.is_empty()) && (swells || !is_done_once()),
        ));
    }
    pipeline.can_absorb(stage).then(|| {
        // A map can follow only one reduction, which had best be the longest.
        let reader = pipeline.readers(stage);
        let is_rival = |&later: &usize| {
            pipeline.readers(later) == reader
                && pipeline.can_absorb(later)
                && pipeline.stage(later).points(sizes) > own.points(sizes)
        };
        let results = own.results().evaluate(sizes);
        let is_short = machine.gpu.is_some() && own.points(sizes) / results.max(1) as u64 <= TERMS_A_BLOCK;
        let is_wide = is_short || results >= RESULTS_A_THREAD * machine.threads as i64;
        // Where the lanes run along the reduction, each result is finished alone. On its own, a long map has whole vectors.
        let fills_lanes = |read: &Access| {
            let is_along_rows = read.positions.last().is_some_and(|last| own.kept().all(|dim| !last.depends_on(dim)));
            is_along_rows && pipeline.buffers[read.buffer].cells(sizes) as u64 >= own.points(sizes)
        };
        let is_long = instructions(&pipeline.stage(reader[0]).function) >= LONG_FUNCTION;
        let is_cheap = machine.gpu.is_some() || !is_long || !own.reads().any(fills_lanes);
        ("epilogue", is_wide && is_cheap && !is_done_once() && !(stage + 1..reader[0]).any(|later| is_rival(&later)))
    })
}

/// Whether a stage had better run in the tiles of `host`.
pub(super) fn hosting_pays(pipeline: &Pipeline, stage: usize, host: &Host, profiles: &[Option<Profile>]) -> bool {
    let [Some(producer), Some(reader)] = [&profiles[stage], &profiles[host.stage]] else { return false };
    let cache = producer.machine.l2_bytes as f64;
    let moving = host.moving();
    let still = reader.dims().filter(|&dim| !moving.contains(&dim) && !reader.combines(dim));
    let is_computed_once = (reader.fold.is_none()
        || still.map(|dim| reader.extents[dim] as f64).product::<f64>() <= SHORT_EXTENTS)
        && !moving.is_empty();
    // In tiles, nothing of it is done before the first call.
    let gains_from_binding = pipeline.is_prepared(stage) && !pipeline.is_prepared(host.stage)
        || producer.operands.iter().any(|operand| operand.can_prepare && operand.buffer_bytes > cache / 2.0);
    let bytes = producer.results.iter().map(|result| result.footprint(&producer.extents)).sum::<f64>();
    is_computed_once && bytes > cache && !gains_from_binding || bytes > HUGE_TEMPORARY_BYTES
}

/// For each stage that runs in the tiles of another, that one. Their profiles are told.
pub(super) fn hosts(
    pipeline: &Pipeline,
    profiles: &mut [Option<Profile>],
    decide: &mut dyn Decide,
) -> Vec<Option<Host>> {
    let count = profiles.len();
    let mut hosts: Vec<Option<Host>> = vec![None; count];
    for stage in (0..count).rev().filter(|&stage| profiles[stage].is_some()) {
        let is_free = |stage: usize| profiles[stage].as_ref().is_some_and(|profile| profile.swept.is_none());
        let is_possible =
            |host: &Host| is_free(stage) && is_free(host.stage) && host.between.iter().all(|&it| hosts[it].is_some());
        let Some(host) = pipeline.host(stage).filter(is_possible) else { continue };
        // What is small beside the others of its host must be in tiles too, if it stands between them.
        let joins = |earlier: usize| {
            let own = profiles[earlier].as_ref().and_then(|_| pipeline.host(earlier));
            own.is_some_and(|own| own.between.contains(&stage) && hosting_pays(pipeline, earlier, &own, profiles))
        };
        let is_read = |earlier: &usize| profiles[*earlier].is_some() && pipeline.readers(*earlier).contains(&stage);
        let pays = hosting_pays(pipeline, stage, &host, profiles) || (0..stage).filter(is_read).any(joins);
        hosts[stage] = Decisions::new(decide, stage, count).flag("in tiles of its reader", pays).then_some(host);
    }
    for (stage, host) in hosts.iter().enumerate().filter_map(|(stage, host)| Some((stage, host.as_ref()?))) {
        let mut producer = profiles[stage].take().expect("it is not fused");
        producer.is_attached = true;
        producer.operands.iter_mut().for_each(|operand| operand.can_prepare = false);
        for operand in profiles[stage + 1..=host.stage].iter_mut().flatten().flat_map(|reader| &mut reader.operands) {
            if producer.results.iter().any(|result| result.buffer == operand.buffer) {
                (operand.is_attached, operand.can_prepare) = (true, false);
            }
        }
        profiles[host.stage].as_mut().expect("it is not fused").attach(&producer, &host.windows);
        profiles[stage] = Some(producer);
    }
    hosts
}
