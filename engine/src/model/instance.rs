//! Running an ONNX model: joins its executor, the planner and the tiers.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use onnx::{Case, Error, Executor, Model, Shapes, Tensor, Trace};
use values::{Array, MemoryReuse};

use super::arena::Arena;
use super::plan::Plan;
use super::ranges::{Ranges, free_axes};
use crate::engine::Engine;
use crate::script::{Kernels, Launcher, Log, Optimizations, Options, Stage, Tiers};
use crate::text::digest;

/// A row of the table of times names this many of its nodes.
const NAMED_NODES: usize = 3;

/// A model with its plans and its code, for one engine.
pub struct Instance {
    model: Weak<Model>,
    executor: Executor<Plan>,
    arena: Arena,
    /// By the ranges that they were tuned for, since equal kernels may have other winners for others.
    kernels: HashMap<Option<Ranges>, Kernels>,
    /// What it has been tuned for, once that has been looked up.
    pub tuned: Option<Vec<Ranges>>,
    pub optimizations: Optimizations,
    pub explain: Vec<Stage>,
    pub options: Options,
}

struct Runner<'a> {
    model: &'a Model,
    /// Unless the kernels run on a device with memory of its own.
    arena: Option<&'a Arena>,
    launcher: Launcher<'a>,
    optimizations: Optimizations,
    keep_going: &'a mut dyn FnMut() -> bool,
}

impl Instance {
    /// The caller must hold the model for as long as it runs it.
    pub fn new(model: &Arc<Model>) -> Self {
        let (kernels, tuned, optimizations, explain, options) = Default::default();
        Self {
            executor: Executor::new(model),
            arena: Arena::default(),
            model: Arc::downgrade(model),
            kernels,
            tuned,
            optimizations,
            explain,
            options,
        }
    }

    pub fn is_of(&self, model: &Arc<Model>) -> bool {
        self.model.as_ptr() == Arc::as_ptr(model)
    }

    /// Whether its model is still there.
    pub fn is_wanted(&self) -> bool {
        self.model.strong_count() > 0
    }

    /// `inputs` come from [`Model::arrange`]. `keep_going` is asked between kernels.
    pub fn run(
        &mut self,
        engine: &mut Engine,
        inputs: Vec<Tensor>,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<Tensor>, Error> {
        self.execute(engine, inputs, None, keep_going)
    }

    pub(crate) fn count_kernels(&self) -> usize {
        self.kernels.values().map(Kernels::count).sum()
    }

    /// Returns once no other thread is compiling.
    pub(crate) fn pause(&mut self) {
        self.kernels.values_mut().for_each(Kernels::pause);
    }

    /// Makes the next call look for records again.
    pub fn expect_winners(&mut self) {
        self.kernels.values_mut().for_each(Kernels::expect_winners);
        self.tuned = None;
    }

    /// All its steps for the shapes of these inputs, with nothing compiled or run.
    pub fn plan(&mut self, engine: &mut Engine, inputs: Vec<Tensor>) -> Result<(Plan, Shapes), Error> {
        let model = self.model.upgrade().expect("the caller holds it");
        let ((trace, shapes), options) = (model.whole(inputs)?, Options { tiers: Tiers::EvaluateAll, ..self.options });
        let tasks = optimizer::tasks(&trace.graph, &trace.outputs, self.optimizations);
        let launcher = &mut Launcher::new(engine, self.kernels.entry(None).or_default(), options, &self.explain, None);
        Ok((Plan::new(trace, tasks, &model, launcher)?, shapes))
    }

    /// As [`Self::run`], and notes its kernels in `log`.
    pub fn execute(
        &mut self,
        engine: &mut Engine,
        inputs: Vec<Tensor>,
        log: Option<&Log>,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<Tensor>, Error> {
        let (start, _reuse) = (Instant::now(), MemoryReuse::start());
        let model = &*self.model.upgrade().expect("the caller holds it");
        let ranges = self.tuned_for(model, engine, &inputs);
        let open = ranges.iter().flat_map(|ranges| ranges.open(model));
        let case = Case { ranges: ranges.clone().map(|it| it.0), open: open.collect() };
        let arena = engine.device().description().shares_host_memory().then_some(&self.arena);
        let launcher =
            Launcher::new(engine, self.kernels.entry(ranges.clone()).or_default(), self.options, &self.explain, log);
        let mut runner = Runner { model, arena, launcher, optimizations: self.optimizations, keep_going };
        let outputs = self.executor.run(model, inputs, case, &mut runner)?;
        if self.options.verbose {
            runner.launcher.report_evaluated();
        }
        if self.options.timing {
            let named = |label: &str, spans: &mut dyn Iterator<Item = ir::Span>| {
                let names = Vec::from_iter(spans.map(|span| model.name_at(span)));
                let more = names.len().checked_sub(NAMED_NODES + 1).map(|more| format!(" and {} more", more + 1));
                format!("{label} at {}{}", names[..names.len().min(NAMED_NODES)].join(", "), more.unwrap_or_default())
            };
            runner.launcher.report_timing(&named, Vec::new(), start.elapsed());
        }
        Ok(outputs)
    }

    /// Of all that hold the shapes of these inputs, the latest with the fewest open axes.
    fn tuned_for(&mut self, model: &Model, engine: &mut Engine, inputs: &[Tensor]) -> Option<Ranges> {
        let tuned = self.tuned.get_or_insert_with(|| {
            let stored = free_axes(model).next().map(|_| engine.tuned_shapes(&key(model)));
            stored.iter().flatten().filter_map(|json| serde_json::from_str(json).ok()).collect()
        });
        let fitting = tuned.iter().filter(|ranges| ranges.contains(model, inputs));
        fitting.min_by_key(|ranges| ranges.open(model).count()).cloned()
    }
}

pub(super) fn key(model: &Model) -> String {
    digest(&model.outline())
}

impl onnx::Runner for Runner<'_> {
    type Plan = Plan;

    fn plan(&mut self, trace: Trace) -> Result<Plan, Error> {
        let tasks = optimizer::tasks(&trace.graph, &trace.outputs, self.optimizations);
        Plan::new(trace, tasks, self.model, &mut self.launcher)
    }

    fn run(&mut self, plan: &Plan, sizes: &[i64], inputs: Vec<Arc<Array>>) -> Result<Vec<Arc<Array>>, Error> {
        plan.run(sizes, inputs, (self.model, self.arena), &mut self.launcher, self.keep_going)
    }

    fn keeps_going(&mut self) -> bool {
        (self.keep_going)()
    }
}
