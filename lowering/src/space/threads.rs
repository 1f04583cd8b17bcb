//! Decisions on how a stage is shared among threads.

use super::Decisions;
use super::core::{Copies, Shape};
use super::profile::Profile;
use crate::config::{Factor, StageConfig};
use crate::counting::div_ceil;

/// Narrows `profile` to one task.
pub(super) fn choose(profile: &mut Profile, shape: &Shape, ask: &mut Decisions, config: &mut StageConfig) {
    let cycles = shape.cycles(profile, &profile.extents, Copies::Best, Some(config));
    let threads = profile.machine.threads as i64;
    let cycles = cycles + profile.attached.cycles(&profile.extents);
    let tiles = |profile: &Profile, dim: usize| div_ceil(profile.extents[dim], config.register_size(dim));
    let mut dims: Vec<_> = profile.dims().filter(|&dim| profile.can_share(dim) && tiles(profile, dim) > 1).collect();
    if threads == 1 || dims.is_empty() {
        return;
    }
    let affordable = ((cycles / profile.machine.rates.hand_off()) as i64).clamp(1, threads);
    let options = [1, threads / 2].into_iter().chain([1, 2, 4, 8, 16].map(|each| each * threads));
    let mut wanted =
        ask.number("tasks", options.filter(|&tasks| tasks <= u16::MAX.into()), affordable.min(u16::MAX.into()));

    let mut tasks = Vec::new();
    for name in ["task dimension", "second task dimension"] {
        let cost = |&dim: &usize| shared_cycles(profile, config, cycles, dim, wanted);
        let Some(best) = dims.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).filter(|_| wanted > 1) else { break };
        let dim = ask.index(name, dims.iter().copied(), *best);
        // With many tasks, two dimensions give squarer parts, which read less.
        let divisors = (2..wanted).filter(|parts| wanted % parts == 0 && tasks.is_empty() && dims.len() > 1);
        let fitting =
            (1..=wanted.min(tiles(profile, dim))).rfind(|parts| wanted % parts == 0).filter(|&parts| parts > 1);
        let parts = ask.number(&format!("{name} parts"), divisors.chain([wanted]), fitting.unwrap_or(wanted));
        tasks.push(Factor { dim, size: parts });
        profile.extents[dim] = profile.part_length(config, dim, parts);
        dims.retain(|&other| other != dim && !(profile.combines(dim) && profile.combines(other)));
        wanted /= parts;
    }
    config.tasks = tasks;
}

/// The time of the longest task, were `dim` cut into `parts`.
fn shared_cycles(profile: &Profile, config: &StageConfig, cycles: f64, dim: usize, parts: i64) -> f64 {
    let mut part = profile.extents.clone();
    part[dim] = profile.part_length(config, dim, parts);
    let share = part[dim] as f64 / profile.extents[dim] as f64;
    // Each task brings its data into its own cache, and does so faster in long runs.
    let fetched: f64 = profile
        .streams()
        .map(|stream| {
            let run = stream.bytes * (stream.strides[dim] as f64) * part[dim] as f64;
            stream.footprint(&part) / 16.0 * if run > 0.0 { 1.0 + 1024.0 / run } else { 1.0 }
        })
        .sum();
    let merged = match &profile.fold {
        Some(fold) if profile.combines(dim) && fold.is_scan => cycles * share,
        Some(_) if profile.combines(dim) => {
            parts as f64 * profile.results.iter().map(|r| r.footprint(&part)).sum::<f64>() / 4.0
        }
        _ => 0.0,
    };
    let repeated = profile.attached.cycles(&part) - profile.attached.cycles(&profile.extents) * share;
    cycles * share + fetched + merged + repeated
}
