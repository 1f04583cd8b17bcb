//! Finds the stages that can walk common rows together: each needs only its own row of what the others write.

use std::ops::Range;

use mdh::{Access, Affine, BufferId, Grouping, Position, Role, Size, Stage};

use crate::fold::Fold;
use crate::pipeline::Pipeline;

/// What a size argument counts as when alternatives are ranked.
const TYPICAL_SIZE: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Member {
    pub stage: usize,
    /// The dimension of its rows.
    pub dim: usize,
}

/// Where a row lies in a buffer: in `length` consecutive positions along one axis.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rows {
    pub buffer: BufferId,
    pub axis: usize,
    pub length: Size,
}

/// The longest run among `stages`, and in the same way those before and after it.
pub(crate) fn runs(pipeline: &Pipeline, stages: Range<usize>) -> Vec<Vec<Member>> {
    if stages.len() < 2 {
        return Vec::new();
    }
    let lasts = stages.clone().flat_map(|stage| eligible(pipeline, stage));
    let all = lasts.map(|last| run_up_to(pipeline, stages.start, last)).filter(|run| run.len() > 1);
    // Rows that lie far apart are contiguous themselves.
    let best = all.max_by_key(|run| (run.len(), run.iter().map(|member| spacing(pipeline, *member)).sum::<i128>()));
    let Some(best) = best else { return Vec::new() };
    let (before, after) = (stages.start..best[0].stage, best[best.len() - 1].stage + 1..stages.end);
    [runs(pipeline, before), vec![best], runs(pipeline, after)].concat()
}

/// Those that have not been inlined.
pub(crate) fn remaining(pipeline: &Pipeline, run: &[Member]) -> Vec<Member> {
    run.iter().copied().filter(|member| pipeline.stages[member.stage].is_some()).collect()
}

pub(crate) fn ending_with(pipeline: &Pipeline, last_stage: usize) -> Option<Vec<Member>> {
    let mut runs = pipeline.runs.iter().map(|run| remaining(pipeline, run));
    runs.find(|members| members.last().is_some_and(|last| last.stage == last_stage))
}

/// The temporaries that only the members read, of which a tile at a time is enough.
pub(crate) fn private(pipeline: &Pipeline, members: &[Member]) -> Vec<Rows> {
    let others = (0..pipeline.stages.len()).filter(|&stage| members.iter().all(|member| member.stage != stage));
    let needed: Vec<_> =
        others.flat_map(|stage| &pipeline.stages[stage]).flat_map(Stage::reads).map(|read| read.buffer).collect();
    let written = members.iter().flat_map(|member| {
        let stage = pipeline.stage(member.stage);
        stage.writes().filter_map(|write| rows_of(write, stage, member.dim))
    });
    written
        .filter(|rows| pipeline.buffers[rows.buffer].role == Role::Temporary && !needed.contains(&rows.buffer))
        .collect()
}

fn eligible(pipeline: &Pipeline, number: usize) -> impl Iterator<Item = Member> {
    let (stage, fold) = (pipeline.stage(number), Fold::of(pipeline.stage(number)));
    let can_cut = move |dim: usize| {
        fold.as_ref()
            .is_none_or(|fold| !fold.dims.contains(&dim) || !fold.is_scan && (fold.commutes || fold.dims[0] == dim))
    };
    let dims = (0..stage.dimensions()).filter(move |&dim| stage.extents[dim].constant() != Some(1) && can_cut(dim));
    let suits_groups = move |&dim: &usize| match stage.grouping {
        Some(Grouping::Keys(_)) => dim + 1 == stage.dimensions(),
        grouping => grouping.is_none(),
    };
    dims.filter(suits_groups).map(move |dim| Member { stage: number, dim })
}

fn run_up_to(pipeline: &Pipeline, first: usize, last: Member) -> Vec<Member> {
    let (rows, mut run) = (&pipeline.stage(last.stage).extents[last.dim], vec![last]);
    for number in (first..last.stage).rev() {
        let stage = pipeline.stage(number);
        let later = || {
            run.iter()
                .flat_map(|it| pipeline.stage(it.stage).reads().map(|read| (read, pipeline.stage(it.stage), it.dim)))
        };
        // How the later members read the buffer of `own`: in the same rows or not.
        let agreements = |own: &Access, dim: usize| {
            let (buffer, rows) = (own.buffer, rows_of(own, stage, dim));
            let same_buffer = later().filter(move |(read, ..)| read.buffer == buffer);
            same_buffer.map(move |(read, reader, dim)| rows.is_some() && rows_of(read, reader, dim) == rows)
        };
        let fits = |member: &Member| {
            stage.extents[member.dim] == *rows
                && stage.writes().all(|write| agreements(write, member.dim).all(|agrees| agrees))
        };
        let shared = |member: &Member| {
            stage.reads().flat_map(|read| agreements(read, member.dim)).filter(|agrees| *agrees).count()
        };
        let Some(member) =
            eligible(pipeline, number).filter(fits).max_by_key(|member| (shared(member), spacing(pipeline, *member)))
        else {
            break;
        };
        run.insert(0, member);
    }
    run
}

fn rows_of(access: &Access, stage: &Stage, dim: usize) -> Option<Rows> {
    let moves = |position: &Position| match position {
        Position::Affine(affine) => affine.depends_on(dim),
        Position::Indirect(source) => source.depends_on(dim),
    };
    let mut moving = access.positions.iter().enumerate().filter(|(_, position)| moves(position));
    let (Some((axis, Position::Affine(position))), None) = (moving.next(), moving.next()) else { return None };
    let mut within: Affine = position.clone();
    let length = std::mem::take(&mut within.steps[dim]);
    within.is_surely_below(&stage.extents, &length).then_some(Rows { buffer: access.buffer, axis, length })
}

/// How many cells lie between two rows, summed over its accesses.
fn spacing(pipeline: &Pipeline, Member { stage, dim }: Member) -> i128 {
    let stage = pipeline.stage(stage);
    let rows = stage.reads().chain(stage.writes()).filter_map(|access| rows_of(access, stage, dim));
    let cells = rows.map(|rows| rows.length * &pipeline.buffers[rows.buffer].strides[rows.axis]);
    let typical = |size: Size| {
        size.terms()
            .map(|(factors, count)| i128::from(count.saturating_mul(TYPICAL_SIZE.saturating_pow(factors.len() as u32))))
            .sum::<i128>()
    };
    cells.map(typical).sum()
}
