//! Decisions for a stage with a [`Grouping`]. Its time goes to scattered reads and to the ends of short runs, which the model
//! does not know, so it has rules of thumb.

use mdh::Grouping;

use super::profile::Profile;
use super::{Decisions, hints};
use crate::config::{Factor, StageConfig};
use crate::counting::{div_ceil, rounded_up};

const CYCLES_A_MEMBER: f64 = 4.0;
const MOST_VECTORS: i64 = 8;
/// In a shorter run, the next one's chain of additions starts while this one's finishes.
const LONG_RUN: i64 = 32;

pub(super) fn choose(profile: &Profile, grouping: Grouping, ask: &mut Decisions) -> StageConfig {
    let (mut config, last) = (StageConfig::default(), profile.extents.len() - 1);
    let (groups, members, threads) = (profile.extents[0], profile.extents[last], profile.machine.threads as i64);
    config.registers = (0..=last).map(|dim| Factor { dim, size: 1 }).collect();
    if let Some(dim) = (1..last).rfind(|&dim| profile.extents[dim] > 1) {
        let width = profile.width.min(rounded_up(profile.extents[dim]));
        let vectors = div_ceil(profile.extents[dim], width).min(MOST_VECTORS);
        config.lanes = Some(Factor { dim, size: width });
        config.registers[dim].size = ask.number("vectors", 1..vectors, vectors);
    }
    let cells: f64 = (1..last).map(|dim| div_ceil(profile.extents[dim], config.width(dim)) as f64).product();
    let is_large = members as f64 * cells * CYCLES_A_MEMBER > threads as f64 * profile.machine.rates.hand_off();
    if matches!(grouping, Grouping::Keys(_)) && config.lanes.is_none() {
        config.registers[last].size =
            ask.number("unroll members", [1, 4, 8, 16], if profile.is_light_scatter() { 8 } else { 1 });
    }
    let (dim, each) = match grouping {
        Grouping::Keys(_) if profile.swept.is_some() => (last, 0),
        Grouping::Runs(_) => {
            let is_long = members / groups >= LONG_RUN && config.lanes.is_none();
            if config.lanes.is_none() && ask.flag("lanes along members", is_long && profile.operations > 8.0) {
                config.lanes = Some(Factor { dim: last, size: profile.width });
            }
            config.registers[last].size = ask.number("unroll members", [1, 2, 4], if is_long { 4 } else { 1 });
            config.accumulators =
                if config.registers[1].size > 1 && last > 1 { 1 } else { config.registers[last].size as usize };
            // No run is cut, so with few of them tasks share the columns.
            let tiles = |&dim: &usize| profile.extents[dim] / config.register_size(dim);
            let dim = (0..last).rev().max_by_key(tiles).filter(|_| groups < threads).unwrap_or(0);
            (dim, ask.number("tasks for each thread", [0, 1, 4, 16], if is_large { 4 } else { 0 }))
        }
        // Each task has its own copy of the results.
        Grouping::Keys(_) => {
            (last, ask.number("tasks for each thread", [0, 1], (is_large && members > threads * groups).into()))
        }
    };
    let prefetches = profile.operands.iter().enumerate().filter_map(|(operand, stream)| {
        hints::next_tile(profile, stream, Some(operand), &profile.extents, ask)
            .or_else(|| hints::listed(profile, stream, Some(operand), ask))
    });
    config.prefetches = prefetches.flatten().collect();
    config.tasks.extend((threads > 1 && each > 0).then(|| Factor { dim, size: (each * threads).min(u16::MAX.into()) }));
    config
}
