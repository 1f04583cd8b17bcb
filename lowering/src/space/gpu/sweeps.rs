//! Decisions on a sweep in which a block takes a tile of rows through all stages, in one launch.

use machine::Gpu;
use mdh::Rows;

use super::{MAX_BLOCKS, MAX_PARTIAL_RESULTS, Room, block_size, groups};
use crate::config::{StageConfig, Sweep};
use crate::counting::{div_ceil, rounded_down};
use crate::generate::exchange_bytes;
use crate::pipeline::{Member, Pipeline};
use crate::space::profile::{Profile, Stream};
use crate::space::{Decide, Decisions};

const POINTS_A_THREAD: f64 = 16.0;
/// Each tile reads again what all rows share. Above so many bytes, it needs so many rows to repay that.
const SHARED_BY_ROWS: f64 = 16384.0;
const REPAYING_ROWS: i64 = 16;
/// A scatter has a thread for each row of a tile, so most would idle with fewer.
const SCATTERED_ROWS: i64 = 64;
/// Blocks on each multiprocessor, where each leaves totals to merge.
const RESIDENT_BLOCKS: i64 = 4;
/// Totals over the rows that a thread adds to after each tile. More must be repaid by rows too.
const TOTALS_A_THREAD: f64 = 16.0;
/// Fewer points take less time than another launch, however few blocks they fill.
const POINTS_A_LAUNCH: f64 = (1 << 18) as f64;
const SECTOR_BYTES: f64 = 32.0;

/// Configures the members too, if it gives a sweep.
pub(super) fn choose(
    pipeline: &Pipeline,
    profiles: &[Option<Profile>],
    members: &[Member],
    gpu: &Gpu,
    decide: &mut dyn Decide,
    stages: &mut [StageConfig],
) -> Option<Sweep> {
    let all = Vec::from_iter(members.iter().flat_map(|it| Some((profiles[it.stage].as_ref()?, it.dim))));
    let (last_stage, rows, units) =
        (members[members.len() - 1].stage, all[0].0.extents[all[0].1], all[0].0.machine.threads as i64);
    let across = || all.iter().filter(|(profile, dim)| profile.combines(*dim)).map(|&(profile, _)| profile);
    // Spare threads go along the rows.
    across().all(|profile| profile.interleaves()).then_some(())?;
    let totals = |of: &Profile| of.results.iter().map(|it| it.footprint(&of.extents) / it.bytes).sum::<f64>();
    (across().map(totals).sum::<f64>() <= MAX_PARTIAL_RESULTS / 1024.0).then_some(())?;

    let ask = &mut Decisions::new(decide, last_stage, stages.len());
    let threads = block_size(gpu, "sweep threads", ask);
    let is_fixed = |operand: &Stream, profile: &Profile, dim| {
        !operand.moves_with(dim) && operand.footprint(&profile.extents) > SHARED_BY_ROWS && profile.kept().count() > 1
    };
    let rereads = all.iter().any(|&(profile, dim)| profile.operands.iter().any(|it| is_fixed(it, profile, dim)));
    // A scatter touches only the totals of its members.
    let touched: f64 = across().filter(|profile| profile.grouping.is_none()).map(totals).sum();
    let rereads = rereads || touched > TOTALS_A_THREAD * threads.max(256) as f64;
    let steps = |it: &Profile| it.points() / it.grouping.map_or(1, |_| it.extents[0]) as f64;
    let (row_points, fewest) = (
        all.iter().map(|(it, _)| steps(it)).fold(1.0, f64::max) / rows as f64,
        if across().any(|it| it.grouping.is_some()) {
            SCATTERED_ROWS
        } else if rereads {
            REPAYING_ROWS
        } else {
            1
        },
    );
    let filling = |points_each: f64| rounded_down((threads as f64 * points_each / row_points) as i64).max(fewest);
    let wanted =
        rounded_down(rows / units / RESIDENT_BLOCKS).clamp(filling(1.0), filling(POINTS_A_THREAD).max(2 * fewest));

    let private = pipeline.private_to(members);
    let tile_bytes = |tile: i64| {
        let of = |Rows { buffer, axis, length }: &Rows| {
            let buffer = &pipeline.buffers[*buffer];
            let shape = buffer.shape.iter().enumerate().map(|(own, size)| if own == *axis { length } else { size });
            super::tile_bytes(buffer.ty, tile, shape)
        };
        private.iter().map(of).sum::<Option<i64>>()
    };
    let is_greedy = gpu.extra_shared_bytes > 0 && ask.flag("sweep in all shared memory", false);
    let free = if is_greedy { gpu.all_shared_bytes() } else { gpu.shared_bytes } as i64 - exchange_bytes(gpu, threads);
    let fits = |tile: i64| tile_bytes(tile).is_some_and(|bytes| bytes <= free - if rereads { free / 3 } else { 0 });
    let fitting = (0..=wanted.ilog2()).map(|bits| 1 << bits).rfind(|&tile| tile >= fewest && fits(tile));
    let preferred = fitting.unwrap_or(wanted).min(rows);

    let is_contiguous = all.iter().all(|&(profile, dim)| {
        let mut tile = profile.extents.clone();
        tile[dim] = preferred;
        let mut moving =
            profile.operands.iter().filter(|it| it.buffer.is_some() && it.listed_along.is_none() && it.moves_with(dim));
        moving.all(|it| it.nearest_first.last() == Some(&dim) || it.runs(&tile).bytes >= SECTOR_BYTES)
    });
    let fills_device = 2 * div_ceil(rows, preferred) >= units || row_points * rows as f64 <= POINTS_A_LAUNCH;
    // Scattering threads each have a table. With a block on every multiprocessor, those must not outweigh the rows.
    let tables =
        |it: &Profile| totals(it) * (threads / groups::columns(it, gpu, threads).map_or(1, |it| it.size)) as f64;
    let block_tables: f64 = across().filter(|profile| profile.grouping.is_some()).map(tables).sum();
    let cells = all.iter().flat_map(|(it, _)| it.operands.iter().map(|own| own.footprint(&it.extents) / own.bytes));
    let affordable = (cells.fold(1.0, f64::max).min(MAX_PARTIAL_RESULTS) / block_tables.max(1.0)) as i64;
    let has_tables = affordable >= units || row_points * rows as f64 <= POINTS_A_LAUNCH;
    ask.flag("sweep", is_contiguous && fills_device && has_tables).then_some(())?;

    let options = [preferred / 4, preferred / 2, 2 * preferred, 4 * preferred]
        .into_iter()
        .filter(|tile| (1..rows).contains(tile));
    let tile = ask.number("sweep rows", options, preferred);
    let shares = !private.is_empty() && fits(tile);
    let mut tasks = div_ceil(rows, tile).min(MAX_BLOCKS).min(affordable.max(1));
    if across().next().is_some() {
        tasks = tasks.min(units * ask.number("sweep blocks", [1, 2, 8], RESIDENT_BLOCKS));
    }
    let mut room = Room { threads, shared_bytes: free - tile_bytes(tile).filter(|_| shares).unwrap_or(0) };
    for (&Member { stage, dim }, &(whole, _)) in members.iter().zip(&all) {
        let (ask, mut profile) = (&mut Decisions::new(decide, stage, stages.len()), whole.clone());
        (profile.extents[dim], profile.swept) = (tile, Some(dim));
        stages[stage] = match profile.grouping {
            Some(_) => groups::choose(&profile, gpu, Some(threads), ask),
            None => room.configure(&profile, gpu, dim, ask),
        };
    }
    Some(Sweep { last_stage, tasks, rows: tile, shares })
}
