//! Prepares the code of kernels on another thread before they are called, as while a script reads its input.
//!
//! Which kernels are prepared is settled at the start. The clock decides only which thread does each.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use mdh::Kernel;

use super::{Engine, Prepared};

/// LLVM recurses deeply, and expects at least what a main thread has.
pub(crate) const STACK_BYTES: usize = 64 << 20;

pub struct Ahead {
    jobs: Arc<[Job]>,
    worker: Option<JoinHandle<()>>,
}

struct Job {
    kernel: Kernel,
    sizes: Vec<i64>,
    is_claimed: AtomicBool,
    /// Nothing if it failed, which the caller will then find out for itself.
    outcome: OnceLock<Option<Prepared>>,
}

impl Ahead {
    /// For the CPU.
    pub(super) fn start(
        kernels: Vec<(Kernel, Vec<i64>)>,
        threads: usize,
        engine: impl FnOnce() -> Engine + Send + 'static,
    ) -> Self {
        let job = |(kernel, sizes)| Job { kernel, sizes, is_claimed: false.into(), outcome: OnceLock::new() };
        let jobs: Arc<[Job]> = kernels.into_iter().map(job).collect();
        let work = {
            let jobs = jobs.clone();
            move || {
                let mut engine = engine();
                jobs.iter().filter(|job| job.claim()).for_each(|job| _ = job.run(&mut engine));
            }
        };
        let worker =
            (threads > 1 && !jobs.is_empty()).then(|| thread::Builder::new().stack_size(STACK_BYTES).spawn(work).ok());
        Self { jobs, worker: worker.flatten() }
    }

    /// If `kernel` is among them. Rather than wait for it, `engine` prepares those that follow.
    pub fn take(&self, kernel: &Kernel, engine: &mut Engine) -> Option<&Prepared> {
        let wanted =
            self.jobs.iter().find(|job| job.kernel.stages == kernel.stages && job.kernel.buffers == kernel.buffers)?;
        for job in [wanted].into_iter().chain(self.jobs.iter()) {
            if wanted.outcome.get().is_none() && job.claim() {
                job.run(engine);
            }
        }
        wanted.run(engine)
    }
}

impl Job {
    fn claim(&self) -> bool {
        !self.is_claimed.swap(true, Ordering::Relaxed)
    }

    /// Waits if another thread is at it.
    fn run(&self, engine: &mut Engine) -> Option<&Prepared> {
        self.outcome.get_or_init(|| engine.prepare(&self.kernel, &self.sizes).ok()).as_ref()
    }
}

impl Drop for Ahead {
    /// The process must not end while LLVM is at work.
    fn drop(&mut self) {
        self.jobs.iter().for_each(|job| _ = job.claim());
        _ = self.worker.take().map(JoinHandle::join);
    }
}
