//! The loops and copies that a [`Config`] stands for. Building one checks that it is legal.

mod block;
mod display;
mod nest;
mod sweep;
mod tasks;

use mdh::{Access, Buffers, Kernel, Size, Stage};

use crate::algorithm;
use crate::config::{Config, Factor, Layout, Placement, Prefetch};
use crate::pipeline::{Pipeline, Window};

pub(crate) use self::block::{MAX_COPIED_BY_A_THREAD, SharedCopy, Staging};
pub(crate) use self::display::verb;
pub(crate) use self::nest::{F32_ADDITIONS_IN_REGISTERS, MAX_LANES, MAX_POINTS, MAX_UNROLLED};
pub(crate) use self::sweep::{Swept, SweptNest};
pub(crate) use crate::refusal::Refusal;

#[derive(Clone, Debug)]
pub struct Schedule {
    /// The kernel's, then the temporaries that the schedule adds.
    pub(crate) buffers: Buffers,
    /// Each ends before the next starts.
    pub(crate) launches: Vec<Launch>,
}

/// Tasks that may run at once: one for each combination of the parts of its splits.
#[derive(Clone, Debug)]
pub(crate) enum Launch {
    Single { splits: Vec<Split>, nest: Box<Nest> },
    Swept(Swept),
}

#[derive(Clone, Debug)]
pub(crate) struct Split {
    pub dim: usize,
    /// The length of every part but the last.
    pub chunk: Size,
    pub parts: Size,
    /// A further dimension of the stage, whose index is the number of the part.
    pub numbered_by: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Nest {
    pub stage: Stage,
    /// Outermost first. The last ones are the register loops of the combined dimensions.
    pub steps: Vec<Step>,
    pub lanes: Option<Factor>,
    /// If a block runs it, its threads along each dimension that has several, the fastest last.
    pub threads: Option<Vec<Factor>>,
    pub accumulators: usize,
    pub prefetches: Vec<Prefetch>,
    pub skips: bool,
    pub streams: bool,
    pub peels: bool,
    /// For a part of a scan other than the first: what all before it combine to.
    pub seeds: Vec<Access>,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Loop(Loop),
    Pack { operand: usize, layout: Layout },
    Produce { nest: Box<Nest>, windows: Vec<Option<Window>> },
    Stage(Staging),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loop {
    pub dim: usize,
    /// The points that one iteration covers, but for the last.
    pub size: i64,
    /// The last loop over its dimension, whose iterations are register tiles.
    pub is_register: bool,
}

impl Schedule {
    /// Without those that run in the tiles of a reader.
    pub(crate) fn nests(&self) -> impl Iterator<Item = &Nest> {
        self.launches.iter().flat_map(|launch| match launch {
            Launch::Single { nest, .. } => vec![&**nest],
            Launch::Swept(swept) => swept.members.iter().map(|member| &member.nest).collect(),
        })
    }
}

impl Step {
    pub fn as_loop(&self) -> Option<Loop> {
        match self {
            Self::Loop(over) => Some(*over),
            _ => None,
        }
    }
}

impl Nest {
    pub fn width(&self, dim: usize) -> i64 {
        self.lanes.filter(|lanes| lanes.dim == dim).map_or(1, |lanes| lanes.size)
    }

    pub fn threads_along(&self, dim: usize) -> i64 {
        self.threads.iter().flatten().find(|threads| threads.dim == dim).map_or(1, |threads| threads.size)
    }

    pub fn block_size(&self) -> i64 {
        self.threads.as_deref().map_or(1, Factor::product)
    }

    pub fn staging(&self) -> Option<&Staging> {
        self.steps.iter().find_map(|step| match step {
            Step::Stage(staging) => Some(staging),
            _ => None,
        })
    }
}

/// The longest tile that a loop of `size` cuts from at most `bound` points.
pub(crate) fn narrowed(bound: &Size, size: i64) -> Size {
    bound.constant().map_or(size, |bound| bound.min(size)).into()
}

pub fn schedule(kernel: &Kernel, config: &Config) -> Result<Schedule, Refusal> {
    let mut pipeline = Pipeline::new(&*algorithm::rewritten(kernel, &config.rewrites)?);
    if config.stages.len() != pipeline.stages.len() {
        return Err(Refusal(format!("it has {} stages, not {}", config.stages.len(), pipeline.stages.len())));
    }
    let placed =
        |wanted: fn(Placement) -> bool| (0..config.stages.len()).filter(move |&i| wanted(config.stages[i].placement));
    for stage in placed(|placement| placement == Placement::Inline) {
        if !pipeline.can_inline(stage) {
            return Err(Refusal(format!("stage {stage} cannot be inlined")));
        }
        pipeline.inline(stage);
    }
    let mut producers = vec![Vec::new(); config.stages.len()];
    for (stage, own) in config.stages.iter().enumerate() {
        if let Placement::Tile { layer } = own.placement {
            let on_cpu = |consumer: usize| own.block.is_none() && config.stages[consumer].block.is_none();
            let attached = pipeline.consumer(stage).filter(|&(consumer, _)| own.tasks.is_empty() && on_cpu(consumer));
            let (consumer, windows) =
                attached.ok_or_else(|| Refusal(format!("stage {stage} cannot run in a tile of its reader")))?;
            let producer = nest::Producer {
                stage: pipeline.stage(stage).clone(),
                config: own,
                layer,
                windows,
                producers: std::mem::take(&mut producers[stage]),
            };
            producers[consumer].push(producer);
        }
    }
    let mut schedule = Schedule { buffers: pipeline.buffers.clone(), launches: Vec::new() };
    let sweeps = sweep::members(&pipeline, config)?;
    for stage in placed(|placement| placement == Placement::Memory) {
        let Some((how, members)) = sweeps.iter().find(|(_, members)| members.iter().any(|it| it.stage == stage)) else {
            tasks::launch(&mut schedule, pipeline.stage(stage), &config.stages[stage], &producers[stage])?;
            continue;
        };
        if !producers[stage].is_empty() {
            return Err(Refusal(format!("stage {stage} is swept, so no producer can run in its tiles")));
        }
        if members[0].stage == stage {
            sweep::launch(&mut schedule, &pipeline, config, how, members)?;
        }
    }
    Ok(schedule)
}
