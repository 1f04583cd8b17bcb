//! The loops and copies that a [`Config`] stands for. Building one checks that it is legal.

mod block;
mod display;
mod nest;
mod sweep;
mod tasks;
mod tensor;

use mdh::{Access, Buffers, Kernel, Operand, Size, Stage};

use crate::algorithm::Rolled;
use crate::config::{Config, Factor, Layout, Placement, Prefetch};
use crate::pipeline::{Host, Pipeline, Window};

pub(crate) use self::block::{MAX_COPIED_BY_A_THREAD, SharedCopy, Staging};
pub(crate) use self::display::{index_name, verb};
pub(crate) use self::nest::{F32_ADDITIONS_IN_REGISTERS, MAX_LANES, MAX_POINTS, MAX_UNROLLED};
pub(crate) use self::sweep::{Swept, SweptNest};
pub(crate) use self::tensor::Tensor;
pub(crate) use crate::refusal::{Refusal, ensure};

#[derive(Clone, Debug)]
pub struct Schedule {
    /// The kernel's, then the temporaries that the schedule adds.
    pub(crate) buffers: Buffers,
    /// Each ends before the next starts.
    pub(crate) launches: Vec<Launch>,
    /// The launches that run before the first call only.
    pub(crate) prepared: Vec<usize>,
    /// Over launches.
    pub(crate) loops: Vec<Rolled>,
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
    /// What becomes of its totals: see [`crate::pipeline::epilogue`].
    pub epilogue: Option<Stage>,
    /// What the user calls its dimensions, if anything.
    pub indices: Vec<String>,
    /// The operands whose copies are made before the first call.
    pub prepared: Vec<usize>,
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
    pub slides: bool,
    /// The dimension whose remainders each get code of their own.
    pub exact_edges: Option<usize>,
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
        self.launches.iter().flat_map(Launch::nests)
    }
}

impl Launch {
    pub fn nests(&self) -> Vec<&Nest> {
        match self {
            Self::Single { nest, .. } => vec![nest],
            Self::Swept(swept) => swept.members.iter().map(|member| &member.nest).collect(),
        }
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
    /// What it leaves for other stages.
    pub fn results(&self) -> impl Iterator<Item = &Access> {
        self.epilogue.as_ref().unwrap_or(&self.stage).writes()
    }

    /// Takes over what the pipeline knows of its stage. `is_whole` tells of an operand whether a copy outside all loops has all
    /// that a task needs.
    fn complete(&mut self, pipeline: &Pipeline, stage: usize, is_whole: impl Fn(&Operand) -> bool) {
        self.indices.clone_from(&pipeline.indices[stage]);
        let mut produced = Vec::new();
        for step in self.steps.iter().take_while(|step| step.as_loop().is_none()) {
            match *step {
                Step::Produce { ref nest, .. } => produced.extend(nest.results().map(|write| write.buffer)),
                Step::Pack { operand, .. } => {
                    let source = &self.stage.operands[operand];
                    let is_produced = source.access().is_some_and(|access| produced.contains(&access.buffer));
                    self.prepared.extend(
                        (pipeline.can_prepare(stage, source) && is_whole(source) && !is_produced).then_some(operand),
                    );
                }
                _ => {}
            }
        }
    }

    pub fn width(&self, dim: usize) -> i64 {
        self.lanes.filter(|lanes| lanes.dim == dim).map_or(1, |lanes| lanes.size)
    }

    pub fn threads_along(&self, dim: usize) -> i64 {
        self.threads.iter().flatten().find(|threads| threads.dim == dim).map_or(1, |threads| threads.size)
    }

    pub fn block_size(&self) -> i64 {
        self.threads.as_deref().map_or(1, Factor::product)
    }

    /// Itself, and then those that run in its tiles, at any depth.
    pub fn with_producers(&self) -> Vec<&Self> {
        let producers = self.steps.iter().flat_map(|step| match step {
            Step::Produce { nest, .. } => nest.with_producers(),
            _ => Vec::new(),
        });
        [self].into_iter().chain(producers).collect()
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        self.staging()?.tensor.as_ref()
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

/// After its rewrites and fusions.
pub(crate) fn pipeline(kernel: &Kernel, config: &Config) -> Result<Pipeline, Refusal> {
    let mut pipeline = Pipeline::of(kernel, &config.rewrites)?;
    let (given, needed) = (config.stages.len(), pipeline.stages.len());
    ensure(given == needed, format_args!("it has {given} stages, not {needed}"))?;
    for stage in (0..config.stages.len()).filter(|&stage| config.stages[stage].placement == Placement::Inline) {
        ensure(
            pipeline.can_inline(stage) || pipeline.can_absorb(stage),
            format_args!("stage {stage} cannot be inlined"),
        )?;
        pipeline.fuse(stage);
    }
    Ok(pipeline)
}

pub fn schedule(kernel: &Kernel, config: &Config) -> Result<Schedule, Refusal> {
    ensure(config.circuit.is_none(), "it is for an FPGA")?;
    let pipeline = pipeline(kernel, config)?;
    let mut producers = vec![Vec::new(); config.stages.len()];
    for (stage, own) in config.stages.iter().enumerate() {
        if let Placement::Tile { layer } = own.placement {
            let is_alike = |host: &Host| own.block.is_some() == config.stages[host.stage].block.is_some();
            let is_in_tiles = |&stage: &usize| matches!(config.stages[stage].placement, Placement::Tile { .. });
            let host = pipeline
                .host(stage)
                .filter(|host| own.tasks.is_empty() && is_alike(host) && host.between.iter().all(is_in_tiles));
            let host = host.ok_or_else(|| Refusal(format!("stage {stage} cannot run in a tile of its reader")))?;
            let producer = nest::Producer {
                stage: pipeline.stage(stage).clone(),
                indices: pipeline.indices[stage].clone(),
                config: own,
                layer,
                host,
                producers: std::mem::take(&mut producers[stage]),
            };
            producers[producer.host.stage].push(producer);
        }
    }
    let (launches, prepared, loops) = Default::default();
    let mut schedule = Schedule { buffers: pipeline.buffers.clone(), launches, prepared, loops };
    let (sweeps, mut starts) = (sweep::members(&pipeline, config)?, Vec::new());
    for (stage, own) in config.stages.iter().enumerate() {
        starts.push(schedule.launches.len());
        match sweeps.iter().find(|(_, members)| members.iter().any(|it| it.stage == stage)) {
            _ if own.placement != Placement::Memory => {}
            None => {
                tasks::launch(&mut schedule, pipeline.stage(stage), own, &producers[stage])?;
                if let Launch::Single { nest, .. } = &mut schedule.launches[starts[stage]] {
                    nest.complete(&pipeline, stage, |_| true);
                }
                schedule
                    .prepared
                    .extend((starts[stage]..schedule.launches.len()).filter(|_| pipeline.is_prepared(stage)));
            }
            Some(_) if !producers[stage].is_empty() => {
                return Err(Refusal(format!("stage {stage} is swept, so no producer can run in its tiles")));
            }
            Some((how, members)) if members[0].stage == stage => {
                sweep::launch(&mut schedule, &pipeline, config, how, members)?
            }
            Some(_) => {}
        }
    }
    starts.push(schedule.launches.len());
    let over_launches =
        |rolled: Rolled| Rolled { stages: starts[rolled.stages.start]..starts[rolled.stages.end], ..rolled };
    Ok(Schedule { loops: pipeline.loops.into_iter().map(over_launches).collect(), ..schedule })
}
