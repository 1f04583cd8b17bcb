//! Runs each kernel in its tier.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devices::{CallError, Loaded, Target};
use ir::Span;
use machine::Place;
use mdh::Kernel;
use query::LaunchError;
use values::{Array, FetchError, Window};

use super::engines::Engines;
use super::kernels::{Entry, Kernels, suits};
use super::planned::{Extent, Planned};
use super::tiering::Promotion;
use super::timing::Spent;
use super::{Log, Options, Stage, TUNABLE_POINTS, Tiers, timing};
use crate::engine::background::{Background, Job};
use crate::engine::{Engine, Origin};

/// The evaluator finishes fewer points before a GPU has been asked and has answered.
const GPU_POINTS: u64 = 1 << 12;
/// Rather than fetch this much of its inputs, a kernel goes to where they are.
const GPU_BYTES: usize = 32 << 10;

/// From a kernel's label and the origins of its stages to its row in a table.
pub type Naming<'a> = &'a dyn Fn(&str, &mut dyn Iterator<Item = Span>) -> String;

/// For one run.
pub struct Launcher<'a> {
    pub engines: Engines<'a>,
    pub options: Options,
    pub log: Option<&'a Log>,
    explain: &'a [Stage],
    entries: &'a mut Vec<Entry>,
    by_kernel: &'a mut HashMap<Kernel, usize>,
    background: &'a mut Background,
    run: u64,
    /// For the kernels that are sure enough to repay compiling, until their first large calls.
    foreseen: Vec<Arc<Job>>,
    /// The subjects whose distribution has been explained.
    explained: HashSet<String>,
    /// In all, if the run has ranks or several devices.
    pub moved_bytes: Option<usize>,
}

impl<'a> Launcher<'a> {
    pub fn new(
        engine: &'a mut Engine,
        kernels: &'a mut Kernels,
        options: Options,
        explain: &'a [Stage],
        log: Option<&'a Log>,
    ) -> Self {
        let Kernels { background, entries, by_kernel, engines, runs } = kernels;
        *runs += 1;
        for entry in entries.iter_mut().filter(|_| options.timing) {
            (entry.spans, entry.spent) = Default::default();
        }
        let (engines, run) = (Engines::new(engine, engines), *runs);
        let (foreseen, explained, moved_bytes) = Default::default();
        Self { engines, options, log, explain, entries, by_kernel, background, run, foreseen, explained, moved_bytes }
    }

    pub fn warm_up(&mut self) {
        self.background.start(&Job::warm_up(), self.engines.main);
    }

    /// Starts to compile a kernel that may be planned later, for so many calls.
    pub fn foresee(&mut self, mut kernel: Kernel, sizes: Vec<i64>, calls: f64) {
        kernel.name.clear();
        if self.by_kernel.get(&kernel).is_none_or(|&known| self.entries[known].code.is_none()) {
            self.foreseen.push(Job::new(kernel.into(), sizes, calls));
            self.background.start(&self.foreseen[self.foreseen.len() - 1], self.engines.main);
        }
    }

    pub fn foreseen_calls(&self, kernel: &Kernel) -> Option<f64> {
        self.foreseen.iter().find(|job| is_for(job, kernel)).map(|job| job.calls)
    }

    /// As [`Self::foresee`], in place of what was foreseen for the same kernel at other sizes.
    pub fn foresee_share(&mut self, share: &Planned, calls: f64) {
        self.foreseen.retain(|job| !is_for(job, &share.kernel));
        self.foresee(Kernel::clone(&share.kernel), share.sizes.clone(), calls);
    }

    /// `line` gives what is said once, and what follows it the first time.
    pub fn explain_distribution(&mut self, line: impl FnOnce() -> [String; 2]) {
        if let Some([subject, rest]) = self.explain.contains(&Stage::Distribution).then(line)
            && self.explained.insert(subject.clone())
        {
            self.engines.main.show(&(subject + &rest));
        }
    }

    pub fn note_moved(&mut self, planned: &Planned, bytes: usize) {
        self.entries[planned.entry].spent.moved_bytes += bytes;
    }

    /// For a part of `whole`, which the table of times then names after that.
    pub fn register_part(&mut self, kernel: &Kernel, sizes: &[i64], whole: &Planned) -> Planned {
        let spans = Vec::from_iter(self.entries[whole.entry].spans.iter().copied());
        self.register(kernel.clone(), |name| name, sizes, &spans)
    }

    /// Starts to compile a kernel that is going to be called without end. Its next call waits for that.
    /// A run of the program makes so many `calls`.
    pub fn expect(&mut self, planned: &Planned, sizes: &[i64], calls: u64) {
        let (prepares, entry) = (self.prepares_code(None), &mut self.entries[planned.entry]);
        let Extent { points, work, .. } = planned.at(sizes);
        if points.is_some() && entry.usage.expect(work.saturating_mul(calls)) && prepares && entry.job.is_none() {
            let job = entry.job.insert(Job::new(entry.kernel.clone(), sizes.to_vec(), f64::INFINITY));
            self.background.start(job, self.engines.main);
        }
    }

    /// Whether the code for this target may be made on another thread, which would keep a strategy's traces to itself.
    pub fn prepares_code(&self, detour: Option<Target>) -> bool {
        let engine = &self.engines.main;
        detour.is_none()
            && self.options.tiers == Tiers::ByWork
            && engine.device().description().shares_host_memory()
            && !engine.traces
    }

    /// The engine has reported all other kernels itself.
    pub fn report_evaluated(&mut self) {
        let is_evaluated = |it: &&Entry| it.largest_points > 0 && it.code.is_none() && it.accelerated.is_none();
        for Entry { kernel, largest_sizes, .. } in self.entries.iter().filter(is_evaluated) {
            self.engines.main.report(kernel, largest_sizes, Origin::Evaluator, "too little work to compile");
        }
    }

    /// With some `further` rows.
    pub fn report_timing(&mut self, named: Naming, further: Vec<(Spent, String)>, total: Duration) {
        let kernels = self.entries.iter().map(|Entry { kernel, spans, spent, .. }| {
            (*spent, named(kernel.name.split(" at ").next().unwrap_or_default(), &mut spans.iter().copied()))
        });
        let table = timing::table(kernels.chain(further).collect(), total, self.moved_bytes);
        self.engines.main.show(&table);
    }

    /// A kernel that is new gets its name from the one that it has.
    pub fn register(
        &mut self,
        kernel: Kernel,
        name: impl FnOnce(String) -> String,
        sizes: &[i64],
        spans: &[Span],
    ) -> Planned {
        let entry = self.entry_of(kernel, name, sizes);
        let planned = Planned::new(entry, self.entries[entry].kernel.clone(), sizes);
        self.attribute(&planned, spans);
        planned
    }

    /// The table of times is to name these places for it.
    pub fn attribute(&mut self, planned: &Planned, spans: &[Span]) {
        self.entries[planned.entry].spans.extend(spans.iter().filter(|_| self.options.timing));
    }

    fn entry_of(&mut self, mut kernel: Kernel, name: impl FnOnce(String) -> String, sizes: &[i64]) -> usize {
        let label = std::mem::take(&mut kernel.name);
        *self.by_kernel.entry(kernel).or_insert_with_key(|kernel| {
            let name = name(label);
            if self.explain.contains(&Stage::Fusion) {
                let arguments: String =
                    (0..).zip(sizes).map(|(number, size): (usize, _)| format!(", n{number} = {size}")).collect();
                self.engines.main.show(&format!("kernel {name}{arguments}:\n{kernel}"));
            }
            self.entries.push(Entry::new(Arc::new(Kernel { name, ..kernel.clone() })));
            self.entries.len() - 1
        })
    }

    /// The entry that holds the code of `entry`'s kernel for `target`.
    fn twin(&mut self, entry: usize, target: Target) -> usize {
        let known = self.entries[entry].twins.iter().find(|(own, _)| *own == target).map(|&(_, twin)| twin);
        let twin = known.unwrap_or(self.entries.len());
        if known.is_none() {
            self.entries.push(Entry::new(self.entries[entry].kernel.clone()));
            self.entries[entry].twins.push((target, twin));
        }
        self.entries[twin].spans = self.entries[entry].spans.clone();
        twin
    }

    pub fn set_threads(&mut self, count: usize) {
        self.engines.threads = count;
        let Some(retired) = self.engines.retire() else { return };
        let twins: Vec<_> = self.entries.iter().flat_map(|entry| entry.twins.clone()).collect();
        for (_, twin) in twins.into_iter().filter(|(target, _)| *target == retired) {
            let fresh = Entry::new(self.entries[twin].kernel.clone());
            self.entries[twin].spent = std::mem::replace(&mut self.entries[twin], fresh).spent;
        }
    }

    pub fn launch_on_cpu(
        &mut self,
        planned: &Planned,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError> {
        // Tuning for another device has no use for it.
        let log = self.log.take_if(|_| self.engines.main.device().description().target.place() != Place::Cpu);
        let outcome = self.launch_at(Some(Place::Cpu), planned, sizes, inputs, outputs);
        self.log = self.log.or(log);
        outcome
    }

    pub fn launch(
        &mut self,
        planned: &Planned,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError> {
        let place = hinted_place(inputs);
        outputs.iter_mut().for_each(|output| output.hints.place = place);
        let is_unsuited = |engine: &mut Engine| !suits(&planned.kernel, sizes, engine.machine());
        let is_unsuited = place.is_some() && self.engines.get(self.engines.detour(place)).is_ok_and(is_unsuited);
        let place = if is_unsuited { Some(Place::Cpu) } else { place };
        if inputs.iter().all(|input| input.window().is_none()) {
            return self.launch_at(place, planned, sizes, inputs, outputs);
        }
        // A kernel for the CPU reads a part of a matrix where it lies, if it walks that by rows.
        let main = &self.engines.main;
        let stays = place.is_none() && main.accelerator.is_none() && main.device().description().shares_host_memory();
        let (mut kernel, mut all_sizes, mut inputs) = (Kernel::clone(&planned.kernel), sizes.to_vec(), inputs.to_vec());
        for ((id, _), input) in planned.kernel.inputs().zip(&mut inputs) {
            match input.window().filter(|_| stays && kernel.open_pitch(id, sizes, [input.shape()[0], input.shape()[1]]))
            {
                Some(Window { cells, pitch }) => {
                    all_sizes.push(pitch as i64);
                    *input = cells;
                }
                None if input.window().is_some() => _ = input.fetch()?,
                None => {}
            }
        }
        let entry = self.entry_of(kernel, |name| name, &all_sizes);
        self.entries[entry].spans = self.entries[planned.entry].spans.clone();
        let planned = Planned::with_extent(entry, planned.at(sizes), self.entries[entry].kernel.clone(), &all_sizes);
        self.launch_at(place, &planned, &all_sizes, &inputs, outputs)
    }

    fn launch_at(
        &mut self,
        place: Option<Place>,
        planned: &Planned,
        sizes: &[i64],
        inputs: &[Arc<Array>],
        outputs: &mut [Array],
    ) -> Result<(), LaunchError> {
        let (Extent { points, work, writes_all_cells }, threads) = (planned.at(sizes), self.engines.threads);
        inputs.iter().filter(|input| input.is_spread()).try_for_each(|input| input.fetch().map(drop))?;
        for output in outputs.iter_mut().filter(|output| !writes_all_cells && output.is_on_host()) {
            output.bytes_mut().fill(0);
        }
        let Some(points) = points else { return planned.evaluate(sizes, inputs, outputs, threads) };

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
        let is_timed = self.options.timing || self.log.is_some();
        let run = |code: &mut Loaded, outputs: &mut [Array]| match is_timed {
            true => code.call(sizes, &arrays(), outputs).map(|timing| timing.busy).map_err(launch_error),
            false => code.enqueue(sizes, &arrays(), outputs).map(|()| Duration::ZERO).map_err(launch_error),
        };
        if place.is_none() && entry.accelerates(self.engines.main, sizes, work, inputs) {
            let preparing = start.map(|start| start.elapsed());
            let code = entry.accelerated.as_mut().and_then(Option::as_mut).expect("it was loaded");
            run(code, outputs)?;
            entry.note_time(sizes, start.zip(preparing));
            return Ok(());
        }
        let is_on_host =
            self.engines.get(detour).map_err(LaunchError::Other)?.device().description().shares_host_memory();
        // A record is for the largest call, since that is the one that is tuned.
        let may_be_tuned = is_largest && points >= TUNABLE_POINTS;
        let promotion = match entry.usage.count(work, self.run) {
            promotion if is_on_host || entry.code.is_some() => promotion,
            promotion if place.is_some() || belongs_on_device(points, inputs, promotion) => {
                Promotion::Switch(f64::INFINITY)
            }
            _ => Promotion::NotYet,
        };
        if let Some(log) = self.log {
            // Once the call runs, a device hands nothing over until it ends.
            if may_be_tuned {
                inputs.iter().try_for_each(|input| input.fetch().map(drop))?;
            }
            log.count(planned.entry, &entry.kernel, is_largest_anywhere.then_some((sizes, inputs)));
        }
        if matches!(self.options.tiers, Tiers::ByWork | Tiers::CompileAll) {
            // A strategy's refusal is a diagnostic itself, and is shown inside the script's.
            let sizes = if planned.is_share { &planned.sizes } else { sizes };
            self.promote((number, detour), promotion, sizes, work, [points >= TUNABLE_POINTS, may_be_tuned])
                .map_err(|error| LaunchError::Other(format!("{error:#}").trim_start_matches("error: ").into()))?;
        }
        let entry = &mut self.entries[number];
        if detour.is_some() {
            self.engines.report(&entry.kernel, sizes);
        }
        if let Some(code) = entry.code.as_mut().filter(|_| !entry.kernel.bound.is_empty()) {
            let (number, is_new) = entry.bindings.number(&entry.kernel, inputs);
            code.select_binding(number, is_new);
        }
        let preparing = start.map(|start| start.elapsed());

        let mut call = || {
            if writes_all_cells && (is_on_host || entry.code.is_none()) {
                outputs.iter_mut().try_for_each(Array::prepare_overwriting).map_err(FetchError::from)?;
            }
            match &mut entry.code {
                Some(code) => run(code, outputs).map(Some),
                None => planned.evaluate(sizes, inputs, outputs, threads).map(|()| None),
            }
        };
        match self.log {
            Some(log) => log.time(planned.entry, call),
            None => call().map(drop),
        }?;
        entry.note_time(sizes, start.zip(preparing));
        Ok(())
    }

    /// Gives the entry with this number machine code, if there is a stored winner or it is due.
    fn promote(
        &mut self,
        (number, detour): (usize, Option<Target>),
        mut promotion: Promotion,
        sizes: &[i64],
        work: u64,
        [is_large, may_be_tuned]: [bool; 2],
    ) -> anyhow::Result<()> {
        let (prepares, entry) = (self.prepares_code(detour), &mut self.entries[number]);
        let (engine, had_code) = (self.engines.get(detour).map_err(anyhow::Error::msg)?, entry.code.is_some());
        // If so, a record must decide neither when a kernel is compiled, nor for which sizes.
        let is_steered = !engine.device().description().steering.is_free();
        let is_it = |job: &Arc<Job>| is_for(job, &entry.kernel);
        let foreseen = (!had_code && is_large && prepares).then(|| self.foreseen.iter().position(is_it)).flatten();
        if let Some(job) = foreseen.map(|position| self.foreseen.remove(position)) {
            (promotion, entry.job) = (Promotion::Switch(job.calls), Some(job));
        } else if !had_code && (is_steered && may_be_tuned || self.options.tiers == Tiers::CompileAll) {
            promotion = Promotion::Switch(f64::INFINITY);
        }
        // The background finds a winner for the sizes that it was given.
        let is_looked_up = foreseen.is_some() && entry.job.as_ref().is_some_and(|job| job.sizes == sizes);
        if may_be_tuned && !entry.is_hit && !is_steered && !is_looked_up && entry.look_up(engine, sizes)? {
            promotion = Promotion::NotYet;
        }
        let config = match promotion {
            _ if prepares => entry.promote(promotion, (engine, self.background), sizes, work)?,
            Promotion::Switch(_) => entry.load(engine, sizes).map(|()| None)?,
            _ => None,
        };
        if self.explain.contains(&Stage::Schedule) && (config.is_some() || !had_code && entry.code.is_some()) {
            let own = config.and_then(|json| serde_json::from_str(&json).ok());
            let config = own.or_else(|| detour.and_then(|_| engine.best_config(&entry.kernel, sizes).ok()));
            self.engines.main.show_schedule(&entry.kernel, sizes, config);
        }
        Ok(())
    }
}

fn is_for(job: &Job, kernel: &Kernel) -> bool {
    job.kernel.stages == kernel.stages && job.kernel.buffers == kernel.buffers
}

fn launch_error(error: CallError) -> LaunchError {
    match error {
        CallError::Failed(check) => LaunchError::Failed(check),
        other => LaunchError::Other(other.to_string()),
    }
}

/// The first GPU that `device` has named for an input, or else the CPU if it has named that.
fn hinted_place(inputs: &[Arc<Array>]) -> Option<Place> {
    inputs.iter().filter_map(|input| input.hints.place).min_by_key(|&place| place == Place::Cpu)
}

/// Large kernels go to the GPU from their first call, so that their data can stay there. Tiny ones never gain by it.
fn belongs_on_device(points: u64, inputs: &[Arc<Array>], promotion: Promotion) -> bool {
    let to_fetch: usize = inputs.iter().filter(|input| !input.is_on_host()).map(|input| input.bytes()).sum();
    points >= TUNABLE_POINTS
        || to_fetch >= GPU_BYTES
        || (matches!(promotion, Promotion::Switch(_)) && points >= GPU_POINTS)
}
