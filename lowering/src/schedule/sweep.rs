//! One launch for the stages of a [`Sweep`]. Those that combine its rows leave a total for each task, which a later launch merges.

use mdh::{Rows, Size};

use super::nest::{F32_ADDITIONS_IN_REGISTERS, MAX_FACTOR};
use super::tasks::Parted;
use super::{Launch, Nest, Refusal, Schedule, Step, ensure, narrowed, nest, tasks};
use crate::config::{Config, Factor, Placement, StageConfig, Sweep};
use crate::fold::Fold;
use crate::pipeline::{Member, Pipeline};

#[derive(Clone, Debug)]
pub(crate) struct Swept {
    pub rows: Size,
    /// The rows of each task but the last, and the number of tasks.
    pub chunk: Size,
    pub parts: Size,
    pub tile: i64,
    pub members: Vec<SweptNest>,
    pub private: Vec<Rows>,
}

#[derive(Clone, Debug)]
pub(crate) struct SweptNest {
    pub nest: Nest,
    pub dim: usize,
    /// As for a [`super::Split`].
    pub numbered_by: Option<usize>,
    /// How many of its first steps are copies that serve all tiles.
    pub lasting: usize,
}

/// Of each sweep of the configuration.
pub(super) fn members<'a>(pipeline: &Pipeline, config: &'a Config) -> Result<Vec<(&'a Sweep, Vec<Member>)>, Refusal> {
    let of = |(number, how): (usize, &'a Sweep)| {
        let members = pipeline
            .sweep_ending_with(how.last_stage)
            .filter(|_| config.sweeps[..number].iter().all(|earlier| earlier.last_stage != how.last_stage))
            .ok_or_else(|| Refusal(format!("no further sweep can end with stage {}", how.last_stage)))?;
        let mut own = members.iter().map(|member| &config.stages[member.stage]);
        let are_plain = own.all(|own| own.placement == Placement::Memory && own.tasks.is_empty());
        ensure(are_plain, "a swept stage has no tasks or placement of its own")?;
        let most_tasks = if config.stages[how.last_stage].block.is_some() { i32::MAX.into() } else { u16::MAX.into() };
        let is_in_range = (1..=most_tasks).contains(&how.tasks) && (1..=MAX_FACTOR).contains(&how.rows);
        ensure(is_in_range, "a size of a sweep is out of range")?;
        Ok((how, members))
    };
    config.sweeps.iter().enumerate().map(of).collect()
}

pub(super) fn launch(
    schedule: &mut Schedule,
    pipeline: &Pipeline,
    config: &Config,
    how: &Sweep,
    members: &[Member],
) -> Result<(), Refusal> {
    let across_rows =
        |member: &Member| Fold::of(pipeline.stage(member.stage)).filter(|fold| fold.dims.contains(&member.dim));
    let rows = pipeline.stage(members[0].stage).extents[members[0].dim].clone();
    let mut tiles = rows.div_ceil(&how.rows.saturating_mul(how.tasks).into());
    if members.iter().filter_map(across_rows).any(|fold| fold.adds_f32()) {
        tiles = tiles.at_most(F32_ADDITIONS_IN_REGISTERS);
    }
    for Member { stage, .. } in members {
        if let Some(more) = tasks::members_for_tables(pipeline.stage(*stage), &config.stages[*stage]) {
            tiles = tiles + more.div_ceil(&how.rows.into());
        }
    }
    let chunk = tiles * how.rows;
    let parts = rows.div_ceil(&chunk);

    let (mut nests, mut merges) = (Vec::new(), Vec::new());
    for member @ &Member { stage, dim } in members {
        let (mut stage, own, mut numbered_by) = (pipeline.stage(stage).clone(), &config.stages[stage], None);
        nest::check_numbers(&stage, own)?;
        let mut bounds = stage.extents.clone();
        bounds[dim] = narrowed(&rows, how.rows);
        let (fold, parts) = (across_rows(member), parts.clone() * tasks::tables_a_task(&stage, own));
        if let Some(fold) = fold.as_ref().filter(|_| parts.constant() != Some(1)) {
            let Parted { totals, merge, .. } = Parted::new(schedule, &stage, fold, parts);
            let shared = StageConfig { tasks: vec![Factor { dim, size: how.tasks }], ..own.clone() };
            merges.push((tasks::merge_config(&merge, &shared), merge));
            (numbered_by, stage) = (Some(bounds.len()), totals);
            bounds.push(1.into());
        }
        let mut nest = nest::build(&stage, own, &[], bounds)?;
        nest.streams &= fold.is_none();
        nest.complete(pipeline, member.stage, |operand| !operand.depends_on(dim));
        let lasts =
            |step: &Step| matches!(step, Step::Pack { operand, .. } if !stage.operands[*operand].depends_on(dim));
        let outermost = nest.steps.iter().take_while(|step| matches!(step, Step::Pack { .. })).count();
        nest.steps[..outermost].sort_by_key(|step| !lasts(step));
        let lasting = nest.steps.iter().take_while(|step| lasts(step)).count();
        nests.push(SweptNest { nest, dim, numbered_by, lasting });
    }
    let has_tiles = how.shares || config.stages[how.last_stage].block.is_none();
    let private = if has_tiles { pipeline.private_to(members) } else { Vec::new() };
    schedule.launches.push(Launch::Swept(Swept { rows, chunk, parts, tile: how.rows, members: nests, private }));
    merges.iter().try_for_each(|(how, merge)| tasks::launch(schedule, merge, how, &[]))
}
