//! The model's own search: it works each promising register tile out into a whole configuration, and ranks those.

use std::collections::HashMap;

use super::core::Shape;
use super::cost::Cost;
use super::profile::Profile;
use super::{Decisions, caches, hints, registers, shapes, threads};
use crate::config::{Factor, StageConfig};
use crate::generate::PERMUTED;

/// How many of the best are improved further, and how many are offered to the tuner.
const REFINED: usize = 6;
const OFFERED: usize = 20;
/// The rules of thumb stand unless the model promises this much better, since it knows less than they do.
const GAIN: f64 = 0.97;

/// Answers that replace the preferred ones, by their decisions' names.
pub(super) type Advice = HashMap<String, i64>;

pub(super) struct Candidate {
    pub shape: Shape,
    pub advice: Advice,
    cycles: f64,
}

/// The decisions of a stage that follow its shape. Also returns the extents of a tile of the outer layer.
pub(super) fn complete(profile: &Profile, shape: &Shape, ask: &mut Decisions) -> (StageConfig, Vec<i64>) {
    let (mut config, mut task) = (StageConfig::default(), profile.clone());
    let is_permuted = shape.lanes == profile.permuted() && shape.width == PERMUTED as i64 && shape.lanes.is_some();
    if is_permuted {
        // The dictionary fills the registers.
        config.lanes = shape.lanes.map(|dim| Factor { dim, size: shape.width });
        config.registers = profile.dims().map(|dim| Factor { dim, size: 1 }).collect();
        config.registers.sort_by_key(|factor| Some(factor.dim) == shape.lanes);
    } else {
        registers::choose(profile, shape, ask, &mut config);
    }
    if !profile.is_attached && profile.swept.is_none() {
        threads::choose(&mut task, shape, ask, &mut config);
    }
    let [outer, inner] =
        if is_permuted { [(); 2].map(|()| task.extents.clone()) } else { caches::choose(&task, ask, &mut config) };
    hints::choose(&task, &profile.extents, &inner, ask, &mut config);
    (config, outer)
}

/// The best first.
pub(super) fn ranked(profile: &Profile) -> Vec<Candidate> {
    let mut candidates: Vec<_> =
        shapes::ranked(profile).into_iter().map(|shape| assess(profile, shape, Advice::new()).0).collect();
    candidates.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    candidates.truncate(OFFERED);
    // The search is part of the wait, too.
    let refined = if profile.compiling > 0.0 { REFINED / 3 } else { REFINED };
    candidates.iter_mut().take(refined).for_each(|candidate| refine(profile, candidate));
    candidates.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
    // The model takes every dictionary for a gather.
    if let lanes @ Some(_) = profile.permuted() {
        let shape = Shape { lanes, width: PERMUTED as i64, units: vec![1; profile.extents.len()] };
        candidates.insert(0, assess(profile, shape, Advice::new()).0);
    }
    candidates
}

/// The decisions that the model can judge, each with its other options.
type Alternatives = Vec<(String, Vec<i64>)>;

fn assess(profile: &Profile, shape: Shape, advice: Advice) -> (Candidate, Alternatives) {
    let mut alternatives = Alternatives::new();
    // The model does not know how much longer a far row takes in several steps.
    let may_shrink = profile.compiling > 0.0 && !profile.operands.iter().any(|operand| profile.is_far(operand));
    let mut note = |name: &str, options: &[i64], preferred| {
        let is_judged =
            ["task", "registers", "L2", "pack"].iter().any(|start| name.starts_with(start)) && !name.ends_with("rows");
        if is_judged || may_shrink && (name.starts_with("unroll") || name == "lanes") {
            alternatives.push((name.into(), options.iter().copied().filter(|&option| option != preferred).collect()));
        }
        preferred
    };
    let (config, _) = complete(profile, &shape, &mut Decisions::new(&mut note, 0, 1).advised(&advice));
    let threads = config.tasks.iter().map(|tasks| tasks.size).product::<i64>().min(profile.machine.threads as i64);
    let compiling = Shape::of(profile, &config).compiling(profile, Some(&config)) / threads as f64;
    (Candidate { shape, advice, cycles: Cost::of(profile, &config).total() + compiling }, alternatives)
}

/// One pass over the decisions, in which each takes its best option.
fn refine(profile: &Profile, candidate: &mut Candidate) {
    let (_, mut alternatives) = assess(profile, candidate.shape.clone(), Advice::new());
    let mut next = 0;
    while let Some((name, options)) = alternatives.get(next).cloned() {
        let with = |option: i64| {
            let mut advice = candidate.advice.clone();
            advice.insert(name.clone(), option);
            assess(profile, candidate.shape.clone(), advice)
        };
        let best = options.into_iter().map(with).min_by(|a, b| a.0.cycles.total_cmp(&b.0.cycles));
        if let Some(better) = best.filter(|(best, _)| best.cycles < GAIN * candidate.cycles) {
            (*candidate, alternatives) = better;
        }
        next += 1;
    }
}
