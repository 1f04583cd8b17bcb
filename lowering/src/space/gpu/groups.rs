//! Decisions for a stage with a [`Grouping`]: threads along its columns, its members and its groups. They are rules of thumb.

use machine::Gpu;
use mdh::Grouping;

use super::{MAX_BLOCKS, MAX_PARTIAL_RESULTS, block_size};
use crate::config::{Block, Factor, StageConfig};
use crate::counting::{div_ceil, rounded_down, rounded_up};
use crate::space::Decisions;
use crate::space::profile::Profile;

/// Groups and members that one thread takes, which repay its search for the block's share.
const STEPS_A_THREAD: i64 = 32;
/// The merge of a scatter's tables has few blocks, so there must not be many more threads with one.
const MOST_SCATTERING: i64 = 1 << 15;
/// What a table should get for each of its cells, which are cleared and merged.
const MEMBERS_A_GROUP: i64 = 4;

/// In a sweep its block has exactly `swept` threads, and no grid.
pub(in crate::space) fn choose(profile: &Profile, gpu: &Gpu, swept: Option<i64>, ask: &mut Decisions) -> StageConfig {
    let last = profile.extents.len() - 1;
    let (groups, members) = (profile.extents[0], profile.extents[last]);
    let all = swept.unwrap_or_else(|| block_size(gpu, "threads", ask));
    let columns = columns(profile, gpu, all);
    let rest = all / Factor::product(columns.as_slice());
    let most = if profile.interleaves() { rest } else { 1 };
    let (threads, tasks) = match profile.grouping {
        Some(Grouping::Runs(_)) => {
            let options = (0..=most.ilog2()).map(|bits| 1 << bits);
            let each = ask.number("threads a group", options, rounded_down(members / groups / 2).min(most));
            let steps = ask.number("steps a thread", [4, 8, 16, 64, 256], STEPS_A_THREAD);
            let blocks = div_ceil(groups + members, rest * steps).min(MAX_BLOCKS);
            // No run is cut, so with few of them blocks share the columns.
            let tiles = |dim: usize| {
                let side_by_side = columns.filter(|it| it.dim == dim).map_or(1, |it| it.size);
                Factor { dim, size: (profile.extents[dim] / side_by_side).min(MAX_BLOCKS) }
            };
            let across = (1..last).map(tiles).max_by_key(|blocks| blocks.size);
            let across = across.filter(|blocks| swept.is_none() && blocks.size > groups);
            (
                vec![Factor { dim: 0, size: rest / each }, Factor { dim: last, size: each }],
                across.unwrap_or(Factor { dim: 0, size: blocks }),
            )
        }
        _ if swept.is_some() => (vec![Factor { dim: last, size: rest }], Factor { dim: last, size: 1 }),
        _ => {
            let tables = (most_tables(profile, gpu, all / rest) / ask.number("fewer tables", [1, 4, 16], 1)).max(1);
            let each = rounded_down(tables).min(most);
            (vec![Factor { dim: last, size: each }], Factor { dim: last, size: tables / each })
        }
    };
    let mut registers = Vec::from_iter((0..=last).map(|dim| Factor { dim, size: 1 }));
    registers[last].size = ask.number("unroll members", [1, 2, 4], 1);
    let threads = threads.into_iter().chain(columns).filter(|threads| threads.size > 1).collect();
    let tasks = Vec::from_iter((tasks.size > 1).then_some(tasks));
    StageConfig { tasks, registers, block: Some(Block { threads, ..Block::default() }), ..StageConfig::default() }
}

/// Those of a block's threads that go along the columns.
pub(super) fn columns(profile: &Profile, gpu: &Gpu, threads: i64) -> Option<Factor> {
    let dim = (1..profile.extents.len() - 1).rfind(|&dim| profile.extents[dim] > 1)?;
    Some(Factor { dim, size: rounded_up(profile.extents[dim]).min(threads).min(2 * gpu.warp as i64) })
}

/// For a scatter in which so many threads share each.
fn most_tables(profile: &Profile, gpu: &Gpu, sharing: i64) -> i64 {
    let (members, cells) = profile.extents.split_last().expect("it has groups and members");
    let cells = cells.iter().map(|&extent| extent as f64).product::<f64>() * profile.results.len() as f64;
    let threads = if gpu.is_emulated { 8 * profile.machine.threads as i64 } else { MOST_SCATTERING / sharing };
    (members / profile.extents[0] / MEMBERS_A_GROUP).min(threads).min((MAX_PARTIAL_RESULTS / cells) as i64).max(1)
}
