//! Decisions on a sweep: whether, in how many tasks, and how many rows at a time.

use std::collections::HashMap;

use super::profile::{CODES_TO_PERMUTE, Profile, Stream};
use super::{Decisions, placement};
use crate::config::Sweep;
use crate::counting::div_ceil;
use crate::pipeline::{Host, Member, Pipeline, Window};

/// Most are whole numbers of the usual register tiles.
const TILES: [i64; 17] = [1, 2, 4, 8, 12, 24, 48, 96, 192, 384, 768, 1536, 3072, 6144, 12288, 24576, 49152];
/// A tile should have this many times the bytes that are read or added to again for each, up to a number of rows.
const AMORTISING: f64 = 4.0;
const AMORTISING_ROWS: f64 = 256.0;
/// With more to fetch than this, asking for the next tile early gains nothing.
const BYTES_AN_INSTRUCTION: f64 = 4.0;
/// Memory is slow to deliver shorter stretches, in bytes.
const SHORTEST_RUN: f64 = 512.0;
/// How much more than its share the busiest thread may get.
const IMBALANCE: f64 = 1.06;
const UNCACHED_BYTES: f64 = (4 << 20) as f64;

pub(super) fn choose(
    pipeline: &Pipeline,
    profiles: &[Option<Profile>],
    members: &[Member],
    ask: &mut Decisions,
) -> Option<Sweep> {
    let of = |member: &Member| profiles[member.stage].as_ref().expect("a member is not inlined");
    let (machine, rows) = (of(&members[0]).machine, of(&members[0]).extents[members[0].dim]);
    // For each buffer: whether it moves with the rows, and its bytes in one row or else in all.
    let (mut touched, mut instructions) = (HashMap::new(), 0.0);
    for (member, profile) in members.iter().map(|member| (member, of(member))) {
        let mut row = profile.extents.clone();
        row[member.dim] = 1;
        for stream in profile.streams() {
            let bytes = touched.entry((stream.buffer, stream.moves_with(member.dim))).or_insert(0.0);
            *bytes = stream.footprint(&row).max(*bytes);
        }
        instructions += profile.instructions();
    }
    let bytes = |moves: bool| touched.iter().filter(|((_, own), _)| *own == moves).map(|(_, bytes)| bytes).sum::<f64>();
    let (row_bytes, fixed_bytes, cache) = (bytes(true).max(1.0), bytes(false), machine.l2_bytes as f64);
    let wanted = (cache / 8.0 / row_bytes).max((AMORTISING * fixed_bytes / row_bytes).min(AMORTISING_ROWS));
    let permutes = members.iter().any(|member| of(member).permuted() == Some(member.dim));
    let wanted = if permutes { wanted.max((cache / row_bytes).min(2.0 * CODES_TO_PERMUTE as f64)) } else { wanted };
    let nearest = machine.l1_bytes as f64;
    let beside_table = nearest / if fixed_bytes > nearest / 2.0 { 64.0 } else { 16.0 };
    let wanted = if streams_into_table(profiles, members) { beside_table / row_bytes } else { wanted };
    let threads = machine.threads as i64;
    let is_even = |&tile: &i64| (div_ceil(rows, tile * threads) * tile * threads) as f64 <= IMBALANCE * rows as f64;
    let fitting = || TILES.into_iter().filter(|&tile| tile as f64 <= wanted);
    let preferred = fitting().rev().take(3).find(is_even).or(fitting().next_back()).unwrap_or(1);

    let (mut saved, mut is_contiguous, private) = (0.0, true, pipeline.private_to(members));
    for (number, (member, profile)) in members.iter().map(|member| (member, of(member))).enumerate() {
        let mut tile = profile.extents.clone();
        tile[member.dim] = preferred;
        let earlier = || members[..number].iter().map(of).flat_map(Profile::streams);
        for stream in
            profile.operands.iter().filter(|stream| stream.listed_along.is_none() && stream.moves_with(member.dim))
        {
            let (bytes, runs) = (stream.footprint(&profile.extents), stream.runs(&tile));
            saved += if earlier().any(|other| other.buffer == stream.buffer) { bytes } else { 0.0 };
            // Of a private temporary, only the tile exists.
            is_contiguous &= private.iter().any(|rows| Some(rows.buffer) == stream.buffer)
                || bytes <= cache
                || stream.nearest_first.last() == Some(&member.dim)
                || runs.bytes >= SHORTEST_RUN;
        }
    }
    // Positions that one stage computes for the next are no operand of that.
    let operands = || members.iter().flat_map(|member| &of(member).operands);
    for rows in private.iter().filter(|it| operands().all(|operand| operand.buffer != Some(it.buffer))) {
        let mut results = members.iter().flat_map(|member| &of(member).results);
        saved += results.find(|result| result.buffer == Some(rows.buffer)).map_or(0.0, |result| result.buffer_bytes);
    }
    // A swept stage can neither host a producer nor run in the tiles of a reader.
    let is_member = |stage: usize| members.iter().any(|member| member.stage == stage);
    let is_hosted = |stage: usize| {
        let host = profiles[stage].as_ref().and_then(|_| pipeline.host(stage));
        let has_halo = |host: &Host| host.windows.iter().flatten().any(Window::has_halo);
        // Only tiles of the host can cut a row along its reduction.
        let is_cut_further =
            |host: &Host| host.moving().iter().any(|&dim| pipeline.stage(host.stage).combine[dim].collapses());
        let competes = |host: &Host| match (is_member(stage), is_member(host.stage)) {
            (true, true) => row_bytes * if is_cut_further(host) { preferred as f64 } else { 1.0 } > cache,
            (own, other) => own != other && has_halo(host),
        };
        host.is_some_and(|host| competes(&host) && placement::hosting_pays(pipeline, stage, &host, profiles))
    };
    // A bound input that moves with the rows can no longer be laid out beforehand, and one that does not is read for each tile.
    let bound = members.iter().flat_map(|it| &of(it).operands).filter(|it| it.can_prepare && it.buffer_bytes > cache);
    let saved = saved - bound.map(|operand| operand.buffer_bytes).sum::<f64>();
    let is_worthwhile =
        saved > cache / 4.0 && is_contiguous && rows >= preferred * threads && !(0..profiles.len()).any(is_hosted);
    // A row of single cells leaves a stage nothing to tile. Timing would not see that the first call pays for the temporaries' pages.
    let is_needed = is_worthwhile && saved > UNCACHED_BYTES && members.iter().all(|it| is_thin(of(it), it));
    if !is_needed && !ask.flag("sweep", is_worthwhile) {
        return None;
    }
    let is_near = |&tile: &i64| tile < rows && (preferred / 8..=preferred * 8).contains(&tile);
    let tile = ask.number("sweep rows", TILES.into_iter().filter(is_near), preferred.min(rows));
    let affordable = ((instructions / machine.rates.hand_off()) as i64).clamp(1, threads);
    let options =
        [1, threads, 4 * threads, 16 * threads].into_iter().filter(|&tasks| threads > 1 && tasks <= u16::MAX.into());
    let tasks = ask.number("sweep tasks", options, affordable);
    Some(Sweep { last_stage: members[members.len() - 1].stage, tasks, rows: tile, shares: false })
}

/// Whether it has a single cell in each row.
fn is_thin(profile: &Profile, member: &Member) -> bool {
    let own = usize::from(profile.grouping.is_some());
    profile.extents.iter().enumerate().skip(own).all(|(dim, &extent)| dim == member.dim || extent == 1)
}

/// Then tiles are short: the table needs the nearest cache, and the next tile should arrive while it is updated.
fn streams_into_table(profiles: &[Option<Profile>], members: &[Member]) -> bool {
    let each = || members.iter().flat_map(|member| profiles[member.stage].as_ref().zip(Some(member)));
    each().all(|(profile, member)| is_thin(profile, member)) && each().any(|(profile, _)| profile.is_light_scatter())
}

/// Makes the profiles those of one tile.
pub(super) fn narrow(pipeline: &Pipeline, profiles: &mut [Option<Profile>], members: &[Member], rows: i64) {
    let private: Vec<_> = pipeline.private_to(members).into_iter().map(|rows| Some(rows.buffer)).collect();
    let users = |buffer, among: &[Member]| {
        let stages = among.iter().map(|member| pipeline.stage(member.stage));
        stages.filter(|stage| stage.reads().chain(stage.writes()).any(|access| Some(access.buffer) == buffer)).count()
    };
    let is_written =
        |buffer| members.iter().any(|it| pipeline.stage(it.stage).writes().any(|write| Some(write.buffer) == buffer));
    let loads: Vec<_> = members.iter().flat_map(|member| &profiles[member.stage]).map(Profile::instructions).collect();
    let feeds_table = streams_into_table(profiles, members);
    // Of those that are about as busy, the last.
    let busiest_user = |buffer| {
        let all = (0..members.len()).filter(|&number| users(buffer, &members[number..=number]) == 1);
        all.reduce(|best, later| if loads[later] * 2.0 > loads[best] { later } else { best })
    };
    for (number, &Member { stage, dim }) in members.iter().enumerate() {
        let profile = profiles[stage].as_mut().expect("a member is not inlined");
        let (whole, cache) = (profile.extents.clone(), profile.machine.l2_bytes as f64);
        (profile.extents[dim], profile.swept) = (rows.min(whole[dim]), Some(dim));
        let is_far = |stream: &Stream| {
            stream.listed_along.is_none() && stream.moves_with(dim) && stream.footprint(&whole) > cache
        };
        for operand in &mut profile.operands {
            let is_met_again = users(operand.buffer, &members[..number]) > 0;
            operand.is_cold = is_far(operand) && !is_met_again && !is_written(operand.buffer);
            // While the stages compute, nothing else would bring it nearer.
            if is_far(operand) && !is_written(operand.buffer) && busiest_user(operand.buffer) == Some(number) {
                let has_time = loads.iter().sum::<f64>() * BYTES_AN_INSTRUCTION > operand.footprint(&whole);
                operand.fetches_next_tile = Some(feeds_table || users(operand.buffer, members) > 1 && has_time);
            }
            // The CPU cannot follow many short stretches.
            if let Some(codes) = operand.codes.as_ref().filter(|codes| is_far(codes) && !is_written(codes.buffer)) {
                operand.fetches_next_tile = Some(codes.runs(&profile.extents).count > 1.0);
            }
            operand.is_attached |= is_met_again;
            operand.can_prepare &= !operand.moves_with(dim);
        }
        profile.results.iter_mut().for_each(|result| result.is_attached |= private.contains(&result.buffer));
    }
}
