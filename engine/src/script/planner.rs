//! Plans a script's blocks, and chooses the tier of each kernel from its counted work.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devices::{CallError, Loaded, Target};
use evaluator::{EvaluationError, Evaluator};
use ir::{Block, BlockId, Fault, Observed, Plan, Span};
use machine::Place;
use mdh::Kernel;
use optimizer::ShapeHistory;
use query::{LaunchError, Queries};
use runtime::{Exchange, Planner, Resources};
use values::{Array, FetchError};

use super::bindings::Bindings;
use super::engines::Engines;
use super::forecast::{forecast, has_points};
use super::placement::{Call, OffloadGain};
use super::timing::Spent;
use super::{Log, Options, Script, Stage, TUNABLE_POINTS, Tiers, timing};
use crate::engine::ahead::Ahead;
use crate::engine::{Engine, Origin};

/// About what the evaluator gets through while LLVM compiles one kernel; see [`Evaluator::work`]. Compiling once this
/// much is spent costs at most twice what the better choice would have.
const COMPILING_WORK: u64 = 1 << 29;
/// The same for a kernel whose calls are foreseen. Its compiling may well be hidden.
const FORESEEN_WORK: u64 = 1 << 27;
/// A call of less work costs about as much compiled, so no number of such calls makes up for compiling.
const TINY_WORK: u64 = 1 << 15;
/// Kernels whose calls are less work than this are compiled only as [`Allowance`] permits.
const LARGE_WORK: u64 = 1 << 26;
/// What must be evaluated to earn one more of those: several times what compiling it costs.
const EARNING_WORK: u64 = 1 << 33;
/// The evaluator finishes fewer points before a GPU has been asked and has answered.
const GPU_POINTS: u64 = 1 << 12;
/// Rather than fetch this much of its inputs, a kernel goes to where they are.
const GPU_BYTES: usize = 32 << 10;
/// A query with more in one kernel is left to the evaluator, since compiling it could take minutes.
const QUERY_OPERATIONS: usize = 2000;

pub struct TieredPlanner<'a> {
    script: &'a Script,
    engines: Engines<'a>,
    options: Options,
    log: Option<&'a Log>,
    histories: HashMap<BlockId, ShapeHistory>,
    /// The distinct kernels, which all sites and plans share.
    entries: Vec<Entry>,
    /// By the kernel without its name, which is far quicker to find than its key.
    by_kernel: HashMap<Kernel, usize>,
    allowance: Allowance,
    /// The kernels that are sure enough to repay compiling.
    ahead: Ahead,
    pub exchange: Exchange,
}

/// Keeps compiling to a small share of a script that has many modest kernels, each just hot enough on its own.
#[derive(Default)]
struct Allowance {
    evaluated_work: u64,
    spent: u64,
}

/// A kernel at the sizes of one plan.
pub struct Planned {
    entry: usize,
    sizes: Vec<i64>,
    evaluator: Evaluator,
    /// `None` if an extent is zero or an input empty, which only the evaluator handles.
    points: Option<u64>,
    work: u64,
    /// Otherwise its outputs must start as zeros.
    writes_all_cells: bool,
}

struct Entry {
    kernel: Arc<Kernel>,
    /// Of its largest call, which has no points until one is made.
    largest_sizes: Vec<i64>,
    largest_points: u64,
    evaluated_work: u64,
    code: Option<Loaded>,
    bindings: Bindings,
    is_hit: bool,
    /// On the engine's accelerator. `Some(None)` if that cannot run it.
    accelerated: Option<Option<Loaded>>,
    offload_gain: OffloadGain,
    /// Of all operations that it has stood for, and what it took if the run is timed.
    spans: BTreeSet<Span>,
    spent: Spent,
    /// The entries of the same kernel on other engines than the main one.
    twins: Vec<(Target, usize)>,
}

impl<'a> TieredPlanner<'a> {
    pub fn new(script: &'a Script, engine: &'a mut Engine, options: Options, log: Option<&'a Log>) -> Self {
        let foresees = options.tiers == Tiers::ByWork && engine.device().description().shares_host_memory();
        let expected =
            foresees.then(|| forecast(&script.program, &script.inference, script.planning(engine.machine())));
        let due = expected.into_iter().flatten().filter(|expected| expected.work >= FORESEEN_WORK);
        Self {
            ahead: engine.prepare_ahead(due.map(|expected| (expected.kernel, expected.sizes)).collect()),
            script,
            engines: Engines::new(engine),
            options,
            log,
            histories: HashMap::new(),
            entries: Vec::new(),
            by_kernel: HashMap::new(),
            allowance: Allowance::default(),
            exchange: Exchange::default(),
        }
    }

    /// The engine has reported all other kernels itself.
    pub fn report_evaluated(&mut self) {
        for entry in self
            .entries
            .iter()
            .filter(|entry| entry.largest_points > 0 && entry.code.is_none() && entry.accelerated.is_none())
        {
            self.engines.main.report(
                &entry.kernel,
                &entry.largest_sizes,
                Origin::Evaluator,
                "too little work to compile",
            );
        }
    }

    pub fn report_timing(&mut self, total: Duration) {
        let named = |entry: &Entry| {
            let places: BTreeSet<_> = entry.spans.iter().map(|&span| self.script.place(span)).collect();
            let places: Vec<_> = places.into_iter().collect();
            let of_file = |same: &[(String, usize)]| {
                format!("{}:{}", same[0].0, same.iter().map(|(_, line)| line.to_string()).collect::<Vec<_>>().join(","))
            };
            let label = entry.kernel.name.split(" at ").next().unwrap_or_default();
            (
                entry.spent,
                format!("{label} at {}", places.chunk_by(|a, b| a.0 == b.0).map(of_file).collect::<Vec<_>>().join(" ")),
            )
        };
        let table = timing::table(self.entries.iter().map(named).collect(), total);
        self.engines.main.show(&table);
    }

    fn register(&mut self, mut kernel: Kernel, sizes: &[i64], spans: &[Span]) -> Planned {
        let label = std::mem::take(&mut kernel.name);
        let entry = *self.by_kernel.entry(kernel).or_insert_with_key(|kernel| {
            let (file, line) = self.script.place(spans[0]);
            let name = format!("{label} at {file}:{line}");
            if self.script.explains(Stage::Fusion) {
                let arguments: String =
                    (0..).zip(sizes).map(|(number, size): (usize, _)| format!(", n{number} = {size}")).collect();
                self.engines.main.show(&format!("kernel {name}{arguments}:\n{kernel}"));
            }
            self.entries.push(Entry::new(Arc::new(Kernel { name, ..kernel.clone() })));
            self.entries.len() - 1
        });
        self.entries[entry].spans.extend(spans.iter().filter(|_| self.options.timing));
        Planned::new(entry, &self.entries[entry].kernel, sizes)
    }

    /// The entry that holds the code of `entry`'s kernel for `target`.
    fn twin(&mut self, entry: usize, target: Target) -> usize {
        let Entry { kernel, spans, twins, .. } = &self.entries[entry];
        if let Some(&(_, twin)) = twins.iter().find(|(own, _)| *own == target) {
            return twin;
        }
        let twin = self.entries.len();
        self.entries.push(Entry { spans: spans.clone(), ..Entry::new(kernel.clone()) });
        self.entries[entry].twins.push((target, twin));
        twin
    }
}

impl Resources for TieredPlanner<'_> {
    fn threads(&self) -> usize {
        self.engines.threads
    }

    fn set_threads(&mut self, count: usize) {
        self.engines.threads = count;
        let Some(retired) = self.engines.retire() else { return };
        let twins: Vec<_> = self.entries.iter().flat_map(|entry| entry.twins.clone()).collect();
        for (_, twin) in twins.into_iter().filter(|(target, _)| *target == retired) {
            (self.entries[twin].code, self.entries[twin].is_hit, self.entries[twin].largest_points) = (None, false, 0);
        }
    }

    fn exchange(&mut self) -> &mut Exchange {
        &mut self.exchange
    }

    fn open(&mut self, place: Place) -> Result<(), String> {
        self.engines.get(self.engines.detour(Some(place))).map(drop)
    }
}

impl Queries for TieredPlanner<'_> {
    fn optimizes_queries(&self) -> bool {
        self.script.settings.optimizations.has(optimizer::Optimization::Queries)
    }

    fn explain_query(&mut self, span: Span, text: &dyn Fn() -> String) {
        if self.script.explains(Stage::Sql) {
            let (file, line) = self.script.place(span);
            self.engines.main.show(&format!("{file}:{line}: {}", text().trim_end()));
        }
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
            return Planned::new(0, &kernel, sizes).evaluate(inputs, outputs);
        }
        let planned = self.register(kernel, sizes, &[span]);
        // Tuning for another device has no use for it.
        let log = self.log.take_if(|_| self.engines.main.device().description().target.place() != Place::Cpu);
        let outcome = self.launch_at(Some(Place::Cpu), &planned, sizes, inputs, outputs);
        self.log = self.log.or(log);
        outcome
    }
}

impl Planner for TieredPlanner<'_> {
    type Kernel = Planned;

    fn plan(&mut self, block: &Block, observed: &[Observed]) -> Result<Plan<Planned>, Fault> {
        let (script, history) = (self.script, self.histories.entry(block.id).or_default());
        let options = script.planning(self.engines.main.machine());
        let plan = optimizer::normalize(block, observed, history, options, &mut |span, rule, [before, after]| {
            if script.explains(Stage::Rewrites) {
                let (file, line) = script.place(span);
                // A rule that only changes the stages leaves the expression as it reads.
                let outcome =
                    if before.to_string() == after.to_string() { String::new() } else { format!(" => {after}") };
                self.engines.main.show(&format!("{file}:{line}: {rule}: {before}{outcome}"));
            }
        })?;
        Ok(plan.map_kernels(|kernel, sizes, spans| self.register(kernel, sizes, spans)))
    }

    fn launch(
        &mut self,
        planned: &Planned,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError> {
        let place = hinted_place(inputs);
        outputs.iter_mut().for_each(|output| output.hints.place = place);
        // No GPU runs a stage with groups.
        let place = place.map(|place| if has_groups(&self.entries[planned.entry].kernel) { Place::Cpu } else { place });
        self.launch_at(place, planned, sizes, inputs, outputs)
    }
}

impl TieredPlanner<'_> {
    fn launch_at(
        &mut self,
        place: Option<Place>,
        planned: &Planned,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError> {
        let resized =
            (planned.sizes != sizes).then(|| Planned::new(planned.entry, &self.entries[planned.entry].kernel, sizes));
        let planned = resized.as_ref().unwrap_or(planned);
        let Some(points) = planned.points else { return planned.evaluate(inputs, outputs) };

        let detour = self.engines.detour(place);
        let number = detour.map_or(planned.entry, |target| self.twin(planned.entry, target));
        let own = &self.entries[planned.entry];
        let twins = own.twins.iter().map(|&(_, twin)| &self.entries[twin]);
        let is_largest_anywhere = twins.chain([own]).all(|entry| points > entry.largest_points);
        let entry = &mut self.entries[number];
        let is_largest = points > entry.largest_points;
        if is_largest {
            (entry.largest_points, entry.largest_sizes) = (points, sizes.to_vec());
        }
        let arrays = || Vec::from_iter(inputs.iter().map(Arc::as_ref));
        let start = self.options.timing.then(Instant::now);
        if place.is_none() && entry.accelerates(self.engines.main, planned, inputs) {
            let preparing = start.map(|start| start.elapsed());
            let code = entry.accelerated.as_mut().and_then(Option::as_mut).expect("it was loaded");
            code.call(sizes, &arrays(), outputs).map_err(launch_error)?;
            entry.note_time(sizes, start.zip(preparing));
            return Ok(());
        }
        let engine = self.engines.get(detour).map_err(LaunchError::Other)?;
        let is_on_host = engine.device().description().shares_host_memory();
        // A record is for the largest call, since that is the one that is tuned.
        let may_be_tuned = is_largest && points >= TUNABLE_POINTS;
        let is_due = entry.code.is_none() && {
            entry.evaluated_work = entry.evaluated_work.saturating_add(planned.work);
            let pays = self.allowance.permits(planned.work, entry.evaluated_work >= COMPILING_WORK);
            if is_on_host { pays } else { place.is_some() || belongs_on_device(points, inputs, pays) }
        };
        if let Some(log) = self.log {
            // Once the call runs, a device hands nothing over until it ends.
            if may_be_tuned {
                inputs.iter().try_for_each(|input| input.fetch().map(drop))?;
            }
            log.count(planned.entry, &entry.kernel, is_largest_anywhere.then_some((sizes, inputs)));
        }
        let had_code = entry.code.is_some();
        let promoted = entry.promote(
            engine,
            detour.is_none().then_some(&self.ahead),
            self.options.tiers,
            sizes,
            is_due,
            may_be_tuned,
        );
        // A strategy's refusal is a diagnostic itself, and is shown inside the script's.
        promoted.map_err(|error| LaunchError::Other(format!("{error:#}").trim_start_matches("error: ").into()))?;
        if !had_code && entry.code.is_some() && self.script.explains(Stage::Schedule) {
            let config = detour.and_then(|_| engine.best_config(&entry.kernel, sizes).ok());
            self.engines.main.show_schedule(&entry.kernel, sizes, config);
        }
        if detour.is_some() {
            self.engines.report(&entry.kernel, sizes);
        }
        if let Some(code) = entry.code.as_mut().filter(|_| !entry.kernel.bound.is_empty()) {
            let (number, is_new) = entry.bindings.number(&entry.kernel, inputs);
            code.select_binding(number, is_new);
        }
        let preparing = start.map(|start| start.elapsed());

        let mut call = || {
            if planned.writes_all_cells && (is_on_host || entry.code.is_none()) {
                outputs.iter_mut().try_for_each(Array::prepare_overwriting).map_err(FetchError::from)?;
            }
            match &mut entry.code {
                Some(code) => Ok(Some(code.call(sizes, &arrays(), outputs).map_err(launch_error)?.busy)),
                None => planned.evaluate(inputs, outputs).map(|()| None),
            }
        };
        match self.log {
            Some(log) => log.time(planned.entry, call),
            None => call().map(drop),
        }?;
        entry.note_time(sizes, start.zip(preparing));
        Ok(())
    }
}

impl Allowance {
    /// Notes a call of a kernel that has no code, and says whether to compile it.
    fn permits(&mut self, work: u64, is_hot: bool) -> bool {
        if work >= LARGE_WORK {
            return is_hot;
        }
        self.evaluated_work += work;
        let permits = is_hot && work >= TINY_WORK && self.evaluated_work >= self.spent;
        self.spent += if permits { EARNING_WORK } else { 0 };
        permits
    }
}

impl Planned {
    fn new(entry: usize, kernel: &Kernel, sizes: &[i64]) -> Self {
        let has_points = has_points(kernel, sizes);
        debug_assert!(!has_points || kernel.verify().and_then(|()| kernel.verify_sizes(sizes)).is_ok(), "{kernel:#?}");
        let (evaluator, points) = (Evaluator::new(kernel, sizes), has_points.then(|| kernel.points(sizes)));
        let writes_all_cells = kernel.writes_all_cells(sizes);
        Self { entry, sizes: sizes.to_vec(), work: evaluator.work(), evaluator, points, writes_all_cells }
    }

    fn evaluate(&self, inputs: &[Arc<Array>], outputs: &mut [Array]) -> Result<(), LaunchError> {
        let inputs = inputs.iter().map(|input| input.fetch()).collect::<Result<Vec<_>, _>>()?;
        let mut outputs = outputs.iter_mut().map(Array::fetch_mut).collect::<Result<Vec<_>, _>>()?;
        self.evaluator.call(&inputs, &mut outputs).map_err(|error| match error {
            EvaluationError::Failed(check) => LaunchError::Failed(check),
            other => LaunchError::Other(other.to_string()),
        })
    }
}

impl Entry {
    fn new(kernel: Arc<Kernel>) -> Self {
        Self {
            kernel,
            largest_sizes: Vec::new(),
            largest_points: 0,
            evaluated_work: 0,
            code: None,
            bindings: Bindings::default(),
            is_hit: false,
            accelerated: None,
            offload_gain: OffloadGain::default(),
            spans: BTreeSet::new(),
            spent: Spent::default(),
            twins: Vec::new(),
        }
    }

    /// If the run is timed: when the call started, and how long its code took to get.
    fn note_time(&mut self, sizes: &[i64], times: Option<(Instant, Duration)>) {
        let Some((start, preparing)) = times else { return };
        self.spent.bytes += self.kernel.arguments().map(|buffer| buffer.bytes(sizes) as u64).sum::<u64>();
        self.spent.calls += 1;
        self.spent.preparing += preparing;
        self.spent.running += start.elapsed() - preparing;
    }

    /// Whether this call goes to the accelerator, for which it then has code.
    fn accelerates(&mut self, engine: &mut Engine, planned: &Planned, inputs: &[Arc<Array>]) -> bool {
        let Some(info) = engine.accelerator.as_ref().map(|it| it.device().description()) else {
            return false;
        };
        let lacking = |is_there: fn(&Array) -> bool| {
            inputs.iter().filter(|input| !is_there(input)).map(|input| input.bytes()).sum()
        };
        let call = Call {
            work: planned.work,
            bytes_to_upload: lacking(Array::is_on_device),
            bytes_to_download: lacking(Array::is_on_host),
            has_gpu_code: self.accelerated.is_some(),
        };
        let bytes: usize = self.kernel.buffers.values().map(|buffer| buffer.bytes(&planned.sizes)).sum();
        let fits = info.own_memory_bytes.is_none_or(|memory| bytes <= memory / 4)
            && (info.machine.runs_groups() || !has_groups(&self.kernel));
        let is_wanted = fits && self.offload_gain.prefers_gpu(call, engine.machine(), &info.machine);
        is_wanted
            && self
                .accelerated
                .get_or_insert_with(|| engine.accelerator.as_mut()?.load(&self.kernel, &planned.sizes).ok())
                .is_some()
    }

    /// Gets machine code, if there is a stored winner or it `is_due`.
    fn promote(
        &mut self,
        engine: &mut Engine,
        ahead: Option<&Ahead>,
        tiers: Tiers,
        sizes: &[i64],
        is_due: bool,
        may_be_tuned: bool,
    ) -> anyhow::Result<()> {
        if tiers == Tiers::EvaluateAll {
            return Ok(());
        }
        // If so, a record must decide neither when a kernel is compiled, nor for which sizes.
        let is_steered = !engine.device().description().steering.is_free();
        let prepared = (self.code.is_none() && may_be_tuned).then(|| ahead?.take(&self.kernel, engine)).flatten();
        if may_be_tuned
            && !self.is_hit
            && !is_steered
            && prepared.is_none_or(|prepared| prepared.sizes != sizes)
            && let Some(code) = engine.lookup(&self.kernel, sizes)?
        {
            (self.code, self.is_hit) = (Some(code), true);
        }
        if let Some(prepared) = prepared.filter(|_| self.code.is_none()) {
            self.code = engine.adopt(&self.kernel, sizes, prepared);
            self.is_hit = prepared.origin == Origin::Hit && prepared.sizes == sizes;
        }
        if self.code.is_none() && (is_due || is_steered && may_be_tuned || tiers == Tiers::CompileAll) {
            self.code = Some(engine.load(&self.kernel, sizes)?);
        }
        Ok(())
    }
}

fn launch_error(error: CallError) -> LaunchError {
    match error {
        CallError::Failed(check) => LaunchError::Failed(check),
        other => LaunchError::Other(other.to_string()),
    }
}

fn has_groups(kernel: &Kernel) -> bool {
    kernel.stages.iter().any(|stage| stage.grouping.is_some())
}

/// The first GPU that `device` has named for an input, or else the CPU if it has named that.
fn hinted_place(inputs: &[Arc<Array>]) -> Option<Place> {
    inputs.iter().filter_map(|input| input.hints.place).min_by_key(|&place| place == Place::Cpu)
}

/// Large kernels go to the GPU from their first call, so that their data can stay there. Tiny ones never gain by it.
fn belongs_on_device(points: u64, inputs: &[Arc<Array>], compiling_pays: bool) -> bool {
    let to_fetch: usize = inputs.iter().filter(|input| !input.is_on_host()).map(|input| input.bytes()).sum();
    points >= TUNABLE_POINTS || to_fetch >= GPU_BYTES || (compiling_pays && points >= GPU_POINTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modest_kernels_are_compiled_one_at_a_time_and_tiny_ones_never() {
        let (mut allowance, modest) = (Allowance::default(), LARGE_WORK / 2);
        assert!(!allowance.permits(TINY_WORK - 1, true) && !allowance.permits(modest, false));
        assert!(allowance.permits(modest, true) && allowance.permits(LARGE_WORK, true));
        let waited = (0..).take_while(|_| !allowance.permits(modest, true)).count() as u64;
        assert_eq!(waited, EARNING_WORK / modest - 3);
    }
}
