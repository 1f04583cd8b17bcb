//! What a strategy rewrites: a kernel's schedule so far, and the part of it that is being looked at.

use std::fmt;
use std::rc::Rc;

use mdh::{Kernel, Stage};

use super::nest::Nest;
use crate::algorithm::Rewrite;
use crate::config::{Config, Factor, Placement, StageConfig, Sweep};
use crate::pipeline::Pipeline;
use crate::schedule::{Refusal, schedule};
use crate::schedule::{index_name, verb};

/// A kernel's children are its stages, and a stage is its outermost loop. A loop's child is the next loop, or the body.
/// A kernel of one stage is that stage.
#[derive(Clone)]
pub struct Term {
    pub(super) state: Rc<State>,
    /// A stage, and a place among its loops. `None` for a kernel of several stages.
    pub(super) focus: Option<(usize, usize)>,
}

#[derive(Clone)]
pub(super) struct State {
    pub rewrites: Vec<Rewrite>,
    /// Rewritten, and with its inlined stages gone.
    pub pipeline: Rc<Pipeline>,
    /// `None` for those.
    pub nests: Vec<Option<Nest>>,
    pub sweeps: Vec<Sweep>,
}

impl State {
    pub fn plain(kernel: &Kernel, rewrites: Vec<Rewrite>, is_for_gpu: bool) -> Result<Self, Refusal> {
        let pipeline = Pipeline::of(kernel, &rewrites)?;
        let nests = pipeline.stages.iter().flatten().map(|stage| Some(Nest::plain(stage, is_for_gpu))).collect();
        Ok(Self { rewrites, pipeline: pipeline.into(), nests, sweeps: Vec::new() })
    }

    pub fn of(kernel: &Kernel, config: &Config) -> Result<Self, Refusal> {
        schedule(kernel, config)?;
        let pipeline = crate::schedule::pipeline(kernel, config)?;
        let stages = || config.stages.iter().enumerate();
        let nest = |(number, own): (usize, &StageConfig)| {
            let producer = |(producer, own): (usize, &StageConfig)| match own.placement {
                Placement::Tile { layer } if pipeline.host(producer)?.stage == number => Some((producer, layer)),
                _ => None,
            };
            let own = StageConfig { placement: Placement::Memory, ..own.clone() };
            Some(Nest::of(pipeline.stages[number].as_ref()?, &own, &Vec::from_iter(stages().filter_map(producer))))
        };
        let nests = stages().map(nest).collect();
        Ok(Self { rewrites: config.rewrites.clone(), pipeline: pipeline.into(), nests, sweeps: config.sweeps.clone() })
    }

    pub fn config(&self, sizes: &[i64]) -> Config {
        let (mut stages, mut producers) = (Vec::new(), Vec::new());
        for (nest, stage) in self.nests.iter().zip(&self.pipeline.stages) {
            let inline = || (StageConfig { placement: Placement::Inline, ..StageConfig::default() }, Vec::new());
            let (own, attached) =
                nest.as_ref().zip(stage.as_ref()).map_or_else(inline, |(nest, stage)| nest.config(stage, sizes));
            stages.push(own);
            producers.extend(attached);
        }
        producers.into_iter().for_each(|(producer, layer)| stages[producer].placement = Placement::Tile { layer });
        Config { stages, sweeps: self.sweeps.clone(), rewrites: self.rewrites.clone(), circuit: None }
    }

    pub fn stages(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.nests.len()).filter(|&stage| self.nests[stage].is_some())
    }

    pub fn nest(&self, stage: usize) -> &Nest {
        self.nests[stage].as_ref().expect("the stage has not been inlined")
    }

    /// Whether no rule has touched a loop yet.
    pub fn is_unscheduled(&self) -> bool {
        let is_plain = |stage: usize| {
            *self.nest(stage) == Nest::plain(self.pipeline.stage(stage), self.nest(stage).own.block.is_some())
        };
        self.sweeps.is_empty() && self.stages().all(is_plain)
    }

    /// Whether no stage has been fused either.
    pub fn is_untouched(&self) -> bool {
        self.is_unscheduled() && self.nests.iter().all(Option::is_some)
    }
}

impl Term {
    pub(super) fn whole(state: State) -> Self {
        let focus = if let [only] = Vec::from_iter(state.stages())[..] { Some((only, 0)) } else { None };
        Self { state: state.into(), focus }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.focus.is_none_or(|(_, place)| place == 0 && self.state.stages().count() == 1)
    }

    pub(super) fn current(&self) -> Option<(&Stage, Factor)> {
        let (stage, place) = self.focus?;
        Some((self.state.pipeline.stage(stage), *self.state.nest(stage).loops.get(place)?))
    }

    /// Those of its stage, such as `for d0 by 16, reduce d2 by 1`.
    pub fn loops(&self) -> String {
        let Some((stage, _)) = self.focus else { return format!("{} stages", self.state.stages().count()) };
        let loops = self.state.nest(stage).loops.iter().map(|&over| self.in_words(stage, over));
        Vec::from_iter(loops).join(", ")
    }

    fn in_words(&self, stage: usize, Factor { dim, size }: Factor) -> String {
        let pipeline = &self.state.pipeline;
        format!("{} {} by {size}", verb(&pipeline.stage(stage).combine[dim]), index_name(&pipeline.indices[stage], dim))
    }
}

impl elevate::Term for Term {
    fn children(&self) -> Vec<Self> {
        let at = |stage, place| Self { state: self.state.clone(), focus: Some((stage, place)) };
        match self.focus {
            None => self.state.stages().map(|stage| at(stage, 0)).collect(),
            Some((stage, place)) => Vec::from_iter(self.current().map(|_| at(stage, place + 1))),
        }
    }

    /// A rule that is applied to a part changes only that part's stage.
    fn with_children(&self, children: Vec<Self>) -> Self {
        let mut state = State::clone(&self.state);
        for Self { state: changed, focus } in children {
            focus.inspect(|&(stage, _)| state.nests[stage].clone_from(&changed.nests[stage]));
        }
        Self { state: state.into(), focus: self.focus }
    }
}

/// Where it is, such as `loop 3 (reduce d2 by 1) of stage 1`.
impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((number, place)) = self.focus else { return f.write_str("the whole kernel") };
        match self.current() {
            Some((_, over)) => write!(f, "loop {} ({})", place + 1, self.in_words(number, over))?,
            None => f.write_str("the body")?,
        }
        if self.state.nests.len() > 1 { write!(f, " of stage {number}") } else { Ok(()) }
    }
}
