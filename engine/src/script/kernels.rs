//! The distinct kernels that scripts have called, with their code and their counted work. A session keeps them from run to run.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use devices::{Loaded, Target};
use ir::Span;
use mdh::Kernel;
use values::Array;

use super::bindings::Bindings;
use super::engines::OtherEngines;
use super::placement::{Call, OffloadGain};
use super::tiering::{Promotion, Usage};
use super::timing::Spent;
use crate::engine::background::{Background, Job};
use crate::engine::{Engine, Origin};

#[derive(Default)]
pub struct Kernels {
    /// It is dropped first, since its thread may be at work.
    pub(super) background: Background,
    pub(super) entries: Vec<Entry>,
    /// By the kernel without its name, which is far quicker to find than its key.
    pub(super) by_kernel: HashMap<Kernel, usize>,
    pub(super) engines: OtherEngines,
    pub(super) runs: u64,
}

pub(super) struct Entry {
    pub kernel: Arc<Kernel>,
    /// Of its largest call, which has no points until one is made.
    pub largest_sizes: Vec<i64>,
    pub largest_points: u64,
    pub usage: Usage,
    pub code: Option<Loaded>,
    /// Its next code.
    pub job: Option<Arc<Job>>,
    pub bindings: Bindings,
    pub is_hit: bool,
    /// On the engine's accelerator. `Some(None)` if that cannot run it.
    pub accelerated: Option<Option<Loaded>>,
    offload_gain: OffloadGain,
    /// Of all operations that it has stood for, and what it took, if the run is timed.
    pub spans: BTreeSet<Span>,
    pub spent: Spent,
    /// The entries of the same kernel on other engines than the main one.
    pub twins: Vec<(Target, usize)>,
}

impl Kernels {
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn has_winners(&self) -> bool {
        self.entries.iter().any(|entry| entry.is_hit)
    }

    /// Makes the next call of each kernel without a winner look for one again.
    pub fn expect_winners(&mut self) {
        self.entries.iter_mut().filter(|entry| !entry.is_hit).for_each(|entry| entry.largest_points = 0);
    }

    /// Returns once no other thread is compiling.
    pub fn pause(&mut self) {
        self.background.pause();
    }

    /// Lets `engine` cache the code that was prepared and never became due, or the next process would compile that again.
    pub fn retire(mut self, engine: &mut Engine) {
        self.pause();
        for job in self.entries.iter().filter_map(|entry| entry.job.as_ref()) {
            job.prepared().inspect(|prepared| engine.keep(&job.kernel, prepared));
        }
    }
}

impl Entry {
    pub fn new(kernel: Arc<Kernel>) -> Self {
        Self {
            kernel,
            largest_sizes: Vec::new(),
            largest_points: 0,
            usage: Usage::default(),
            code: None,
            job: None,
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
    pub fn note_time(&mut self, sizes: &[i64], times: Option<(Instant, Duration)>) {
        let Some((start, preparing)) = times else { return };
        self.spent.bytes += self.kernel.arguments().map(|buffer| buffer.bytes(sizes) as u64).sum::<u64>();
        self.spent.calls += 1;
        self.spent.preparing += preparing;
        self.spent.running += start.elapsed() - preparing;
    }

    /// Whether this call goes to the accelerator, for which it then has code.
    pub fn accelerates(&mut self, engine: &mut Engine, sizes: &[i64], work: u64, inputs: &[Arc<Array>]) -> bool {
        let Some(info) = engine.accelerator.as_ref().map(|it| it.device().description()) else {
            return false;
        };
        let lacking = |is_there: fn(&Array) -> bool| {
            inputs.iter().filter(|input| !is_there(input)).map(|input| input.bytes()).sum()
        };
        let call = Call {
            work,
            bytes_to_upload: lacking(Array::is_on_device),
            bytes_to_download: lacking(Array::is_on_host),
            has_gpu_code: self.accelerated.is_some(),
        };
        let bytes: usize = self.kernel.buffers.values().map(|buffer| buffer.bytes(sizes)).sum();
        let fits =
            info.own_memory_bytes.is_none_or(|memory| bytes <= memory / 4) && suits(&self.kernel, sizes, &info.machine);
        let is_wanted = fits && self.offload_gain.prefers_gpu(call, engine.machine(), &info.machine);
        is_wanted
            && self
                .accelerated
                .get_or_insert_with(|| engine.accelerator.as_mut()?.load(&self.kernel, sizes).ok())
                .is_some()
    }

    /// Takes the stored winner, if there is one.
    pub fn look_up(&mut self, engine: &mut Engine, sizes: &[i64]) -> anyhow::Result<bool> {
        let Some(code) = engine.lookup(&self.kernel, sizes)? else { return Ok(false) };
        self.install(code, f64::INFINITY, 0);
        self.is_hit = true;
        Ok(true)
    }

    /// Takes the code that the engine has for any number of calls.
    pub fn load(&mut self, engine: &mut Engine, sizes: &[i64]) -> anyhow::Result<()> {
        self.install(engine.load(&self.kernel, sizes)?, f64::INFINITY, 0);
        Ok(())
    }

    /// For a call of this `work` on the CPU. Gives the configuration, as JSON, if it now has new code.
    pub fn promote(
        &mut self,
        promotion: Promotion,
        (engine, background): (&mut Engine, &mut Background),
        sizes: &[i64],
        work: u64,
    ) -> anyhow::Result<Option<String>> {
        let new_job = |calls| Job::new(self.kernel.clone(), sizes.to_vec(), calls);
        let job = match promotion {
            Promotion::Switch(calls) => self.job.take().unwrap_or_else(|| new_job(calls)),
            Promotion::Prepare(calls) if self.job.is_none() => {
                background.start(self.job.insert(new_job(calls)), engine);
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let adopted = background.take(&job, engine).and_then(|it| Some((engine.adopt(&self.kernel, sizes, it)?, it)));
        let Some((code, prepared)) = adopted else { return self.load(engine, sizes).map(|()| None) };
        self.install(
            code,
            if prepared.origin == Origin::Default && engine.device().description().steering.is_free() {
                job.calls
            } else {
                f64::INFINITY
            },
            work,
        );
        self.is_hit = prepared.origin == Origin::Hit && prepared.sizes == sizes;
        Ok(Some(prepared.config.clone()))
    }

    fn install(&mut self, code: Loaded, calls: f64, work: u64) {
        (self.code, self.job, self.bindings) = (Some(code), None, Bindings::default());
        self.usage.promoted(calls, work);
    }
}

/// Otherwise it has a scatter that would leave the machine idle.
pub fn suits(kernel: &Kernel, sizes: &[i64], machine: &machine::Machine) -> bool {
    let mut scatters = kernel.stages.iter().filter(|stage| matches!(stage.grouping, Some(mdh::Grouping::Keys(_))));
    scatters.all(|stage| {
        let [groups, members] = [0, stage.dimensions() - 1].map(|dim| stage.extents[dim].evaluate(sizes));
        machine.suits_scatter(members, groups)
    })
}
