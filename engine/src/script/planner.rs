//! Plans a script's blocks, and hands their kernels to the launcher.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ir::{Block, BlockId, Fault, Observed, Plan, Span};
use lowering::kir;
use machine::{Api, DeviceError, Place};
use mdh::Kernel;
use optimizer::ShapeHistory;
use query::{LaunchError, Queries};
use runtime::{Crew, Exchange, LoopTier, MachineCode, Planner, Ranks, Resources};
use values::Array;

use super::crew::Hands;
use super::distribution::Call;
use super::forecast::{expects_large_query, forecast};
use super::helpers::{Helpers, Spawn};
use super::launcher::Launcher;
use super::planned::Planned;
use super::teams::Teams;
use super::tiering::FORESEEN_WORK;
use super::timing::Spent;
use super::{Log, Script, Stage, Tiers};

/// A query with more in one kernel is left to the evaluator, since compiling it could take minutes.
const QUERY_OPERATIONS: usize = 2000;

pub type Histories = HashMap<BlockId, ShapeHistory>;

/// For one run.
pub struct TieredPlanner<'a> {
    script: &'a Script,
    histories: &'a mut Histories,
    pub launcher: Launcher<'a>,
    /// What compiling each loop took.
    loops: Vec<(Span, Duration)>,
    exchange: &'a mut Exchange,
    teams: Teams,
    hands: Option<Hands<'a>>,
    /// The bytes that a storage device has read for queries, and those that it has passed on.
    pushdown: [usize; 2],
}

impl<'a> TieredPlanner<'a> {
    /// Without `spawn`, parallel operations keep to this thread.
    pub fn new(
        script: &'a Script,
        histories: &'a mut Histories,
        launcher: Launcher<'a>,
        exchange: &'a mut Exchange,
        spawn: Option<Spawn<'a>>,
    ) -> Self {
        let (engine, options) = (&*launcher.engines.main, launcher.options);
        let spawn = spawn.filter(|_| engine.device().description().shares_host_memory());
        let hands = spawn
            .map(|spawn| Hands::new(script, Helpers::new(spawn, engine.twin(), options.tiers), engine.team.clone()));
        let teams = Teams::new(engine.team.clone(), options);
        Self { script, histories, launcher, loops: Vec::new(), exchange, teams, hands, pushdown: [0; 2] }
    }

    fn are_ranks_free(&self) -> bool {
        !self.hands.as_ref().is_some_and(Hands::are_engaged)
    }

    fn make_call(&mut self, call: &Call, outputs: &mut [Array]) -> Result<(), LaunchError> {
        let are_free = self.are_ranks_free();
        self.teams.launch(&mut self.launcher, call, outputs, are_free)
    }

    /// Starts to compile the kernels that the script is going to need.
    pub fn look_ahead(&mut self) {
        let (script, launcher) = (self.script, &mut self.launcher);
        if !launcher.prepares_code(None) {
            return;
        }
        if expects_large_query(&script.program, &script.inference) {
            launcher.warm_up();
        }
        let expected = forecast(&script.program, &script.inference, script.planning(launcher.engines.main.machine()));
        for expected in expected.into_iter().filter(|expected| expected.work >= FORESEEN_WORK) {
            launcher.foresee(expected.kernel, expected.sizes, expected.calls as f64);
        }
    }

    pub fn report_timing(&mut self, total: Duration) {
        let named = |label: &str, spans: &mut dyn Iterator<Item = Span>| {
            let places = Vec::from_iter(BTreeSet::from_iter(spans.map(|span| self.script.file_and_line(span))));
            let of_file = |same: &[(String, usize)]| {
                format!("{}:{}", same[0].0, same.iter().map(|(_, line)| line.to_string()).collect::<Vec<_>>().join(","))
            };
            format!("{label} at {}", places.chunk_by(|a, b| a.0 == b.0).map(of_file).collect::<Vec<_>>().join(" "))
        };
        let loops = self.loops.iter().map(|&(span, preparing)| {
            (Spent { calls: 1, preparing, ..Spent::default() }, named("compiling the loop", &mut [span].into_iter()))
        });
        self.launcher.moved_bytes = self.teams.moved_bytes();
        self.launcher.report_timing(&named, loops.collect(), total);
        if self.has_storage() {
            self.launcher.engines.main.show(&super::timing::pushdown(self.pushdown));
        }
    }

    fn register(&mut self, kernel: Kernel, sizes: &[i64], spans: &[Span]) -> Planned {
        self.launcher.register(kernel, |label| format!("{label} at {}", self.script.place(spans[0])), sizes, spans)
    }
}

impl Resources for TieredPlanner<'_> {
    fn threads(&self) -> usize {
        self.launcher.engines.threads
    }

    fn set_threads(&mut self, count: usize) {
        self.launcher.set_threads(count);
    }

    fn finish_kernels(&mut self) -> Result<(), String> {
        self.launcher.engines.finish().map_err(|error| error.to_string())
    }

    fn file_format(&self, path: &std::path::Path) -> Option<&runtime::ForeignFormat> {
        self.script.file_formats.iter().find(|format| format.reads(path))
    }

    fn exchange(&mut self) -> &mut Exchange {
        self.exchange
    }

    fn open(&mut self, places: &[Place]) -> Result<(), String> {
        match *places {
            [only] => self.launcher.engines.get(self.launcher.engines.detour(Some(only))).map(drop),
            _ => self.teams.of_devices(places, &self.launcher).map(drop),
        }
    }

    /// CUDA's, or else OpenCL's, which would list the same ones again.
    fn gpus(&self) -> Vec<Place> {
        let found = Api::ALL.into_iter().rev().find_map(|api| devices::gpu::devices(api).ok());
        found.iter().flatten().map(|info| Place::Gpu(info.address)).collect()
    }

    fn ranks_for(&mut self, bytes: usize) -> Option<&mut dyn Ranks> {
        (self.teams.spread(bytes) && self.are_ranks_free()).then_some(&mut self.teams)
    }

    fn explain_distribution(&mut self, span: Span, text: &dyn Fn() -> String) {
        self.launcher.explain_distribution(|| [format!("{}: {}", self.script.place(span), text()), String::new()]);
    }

    fn attribute_gathers(&mut self, span: Span, name: &str) {
        let bytes @ 1.. = self.teams.take_gathered_bytes() else { return };
        self.launcher.explain_distribution(|| {
            let (place, quote) = (self.script.place(span), if name.contains(' ') { "" } else { "`" });
            [format!("{place}: {quote}{name}{quote} gathers "), format!("{bytes} bytes on rank 0")]
        });
    }
}

impl Queries for TieredPlanner<'_> {
    fn optimizes_queries(&self) -> bool {
        self.script.settings.optimizations.has(optimizer::Optimization::Queries)
    }

    fn explain_query(&mut self, span: Span, text: &dyn Fn() -> String) {
        if self.script.explains(Stage::Sql) {
            self.launcher.engines.main.show(&format!("{}: {}", self.script.place(span), text().trim_end()));
        }
    }

    fn has_storage(&self) -> bool {
        self.launcher.engines.main.storage.is_some()
    }

    fn launch_on_storage(
        &mut self,
        kernel: &Kernel,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<bool, String> {
        let Some(storage) = &mut self.launcher.engines.main.storage else { return Ok(false) };
        match storage.load(kernel, sizes) {
            Ok(mut code) => {
                let inputs = Vec::from_iter(inputs.iter().map(Arc::as_ref));
                code.call(sizes, &inputs, outputs).map(|_| true).map_err(|error| error.to_string())
            }
            Err(error) if matches!(error.downcast_ref(), Some(DeviceError::Unsuited(_))) => Ok(false),
            Err(error) => Err(format!("{error:#}")),
        }
    }

    fn note_pushdown(&mut self, read: usize, passed: usize) {
        self.pushdown = [self.pushdown[0] + read, self.pushdown[1] + passed];
    }

    fn launch_for_query(
        &mut self,
        kernel: Kernel,
        sizes: &[i64],
        span: Span,
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError> {
        if kernel.stages.iter().map(|stage| stage.function.nodes().len()).sum::<usize>() > QUERY_OPERATIONS {
            return Planned::new(0, kernel.into(), sizes).evaluate(
                sizes,
                inputs,
                outputs,
                self.launcher.engines.threads,
            );
        }
        let planned = self.register(kernel, sizes, &[span]);
        self.make_call(&Call { planned: &planned, sizes, inputs, is_for_query: true }, outputs)
    }
}

impl Planner for TieredPlanner<'_> {
    type Kernel = Planned;

    fn plan(&mut self, block: &Block, observed: &[Observed]) -> Result<Plan<Planned>, Fault> {
        let (script, history) = (self.script, self.histories.entry(block.id).or_default());
        let options = script.planning(self.launcher.engines.main.machine());
        let plan = optimizer::normalize(block, observed, history, options, &mut |span, rule, [before, after]| {
            if script.explains(Stage::Rewrites) {
                // A rule that only changes the stages leaves the expression as it reads.
                let outcome =
                    if before.to_string() == after.to_string() { String::new() } else { format!(" => {after}") };
                self.launcher.engines.main.show(&format!("{}: {rule}: {before}{outcome}", script.place(span)));
            }
        })?;
        Ok(plan.map_kernels(|kernel, sizes, spans| self.register(kernel, sizes, spans)))
    }

    fn plan_open(&mut self, block: &Block, observed: &[Observed], open: &[usize]) -> Option<Plan<Planned>> {
        let options = self.script.planning(self.launcher.engines.main.machine());
        let plan =
            optimizer::normalize(block, observed, &mut ShapeHistory::opening(open), options, &mut |_, _, _| {}).ok()?;
        Some(plan.map_kernels(|kernel, sizes, spans| self.register(kernel, sizes, spans)))
    }

    fn kernel<'a>(&'a self, planned: &'a Planned) -> &'a Kernel {
        &planned.kernel
    }

    fn cuts_loop(&mut self) -> bool {
        self.launcher.log.is_some_and(Log::cuts_loop)
    }

    fn crew(&mut self) -> Option<&mut dyn Crew> {
        let hands = self.hands.as_mut()?;
        hands.threads = self.launcher.engines.threads;
        Some(hands)
    }

    fn compresses(&self) -> bool {
        self.script.settings.optimizations.has(optimizer::Optimization::Compression)
    }

    fn loop_tier(&self) -> LoopTier {
        match self.launcher.options.tiers {
            Tiers::ByWork => LoopTier::CompiledWhenHot,
            Tiers::EvaluateAll => LoopTier::Interpreted,
            Tiers::CompileAll | Tiers::CompileLoops => LoopTier::Compiled,
        }
    }

    fn compile_loop(&mut self, program: &kir::Program, span: Span) -> Result<MachineCode, String> {
        let start = Instant::now();
        let (loaded, how) = self.launcher.engines.main.load_loop(program).map_err(|error| format!("{error:#}"))?;
        self.loops.push((span, start.elapsed()));
        if self.launcher.options.verbose {
            self.launcher.engines.main.show(&format!("loop at {}: {how}", self.script.place(span)));
        }
        Ok(MachineCode { run: loaded.run, image: Box::new(loaded) })
    }

    fn launch(
        &mut self,
        planned: &Planned,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError> {
        self.make_call(&Call { planned, sizes, inputs, is_for_query: false }, outputs)
    }
}
