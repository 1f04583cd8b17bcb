//! Runs a kernel's tasks on the calling thread and rayon's. `codegen`'s `standalone.ll` does the same for exports.
//!
//! Each worker has a seat: one cache line with all that it needs to start, and a block of tasks. The block is the same
//! in every call, so its data stays in that worker's cache. A worker that has finished its own takes the tasks that others
//! have not begun. The caller is worker 0. It withdraws the offers that nobody took, so a late helper delays nothing.
//!
//! Waking a thread takes tens of microseconds, so a helper polls its seat for a moment before it leaves.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

type Task = unsafe extern "C" fn(frame: *mut c_void, task: i64, worker: i64);
pub(super) type ParallelFor =
    unsafe extern "C" fn(pool: *const c_void, tasks: i64, workers: i64, Task, frame: *mut c_void);

/// How long an idle helper polls.
const PATIENCE: Duration = Duration::from_micros(300);
/// A launch that is shorter ends before a woken helper arrives.
const BRIEF: Duration = Duration::from_micros(40);
const BETWEEN_YIELDS: Duration = Duration::from_micros(50);
const SPINS_BETWEEN_CLOCKS: u32 = 32;

// The states of a seat.
const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;

pub struct Threads {
    /// Started by the first launch that has more than one task. `None` if the system refused.
    pool: OnceLock<Option<ThreadPool>>,
    seats: Arc<[Seat]>,
    /// Held by the caller whose job is on the seats.
    turn: Mutex<Option<BriefLaunch>>,
}

/// The last launch that found a helper asleep, if it was brief.
struct BriefLaunch {
    task: usize,
    end: Instant,
}

/// Only the caller writes the job and the block, and only while no seat is offered or taken.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    state: AtomicU8,
    task: AtomicPtr<()>,
    frame: AtomicPtr<c_void>,
    /// The tasks of the block that nobody has begun.
    next: AtomicUsize,
    end: AtomicUsize,
    /// How many seats to look at for more. It is 0 if each has one task, which saves fetching their lines.
    to_search: AtomicUsize,
    is_awake: OwnLine<AtomicBool>,
}

#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

#[derive(Clone, Copy)]
struct Job {
    task: Task,
    frame: *mut c_void,
}

/// The `pool` argument of a compiled kernel, which reads its first field.
#[repr(C)]
pub(super) struct Pool<'a> {
    pub is_interrupted: &'a AtomicBool,
    pub threads: &'a Threads,
}

pub(super) unsafe extern "C" fn parallel_for(
    pool: *const c_void,
    tasks: i64,
    workers: i64,
    task: Task,
    frame: *mut c_void,
) {
    // SAFETY: the kernel passes back the pointer that came with this function.
    unsafe { &*pool.cast::<Pool>() }.threads.run(Job { task, frame }, tasks as usize, workers as usize);
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self { pool: OnceLock::new(), seats: (0..count.max(1)).map(|_| Seat::default()).collect(), turn: None.into() }
    }

    pub fn count(&self) -> usize {
        self.seats.len()
    }

    /// For when a kernel or its sizes are new: a launch that was brief need not be so again.
    pub(super) fn forget_durations(&self) {
        if let Ok(mut brief) = self.turn.try_lock() {
            *brief = None;
        }
    }

    fn run(&self, job: Job, tasks: usize, workers: usize) {
        let workers = self.count().min(workers).min(tasks);
        let start = || ThreadPoolBuilder::new().num_threads(self.count() - 1).build().ok();
        let pool = if workers > 1 { self.pool.get_or_init(start).as_ref() } else { None };
        let (Some(pool), Ok(mut brief)) = (pool, self.turn.try_lock()) else {
            return (0..tasks).for_each(|task| job.run(task, 0));
        };
        let (seats, helpers) = (&self.seats[..workers], &self.seats[1..workers]);
        for (worker, seat) in seats.iter().enumerate() {
            let block = worker * tasks / workers..(worker + 1) * tasks / workers;
            seat.lay(job, block, if tasks > workers { workers } else { 0 });
        }
        helpers.iter().for_each(|seat| seat.state.store(OFFERED, Release));
        // Either a helper that is leaving sees its offer, or this sees it gone.
        fence(SeqCst);
        let cold_start = helpers.iter().any(|seat| !seat.is_awake.0.load(Relaxed)).then(|| {
            let is_lone = |last: &BriefLaunch| last.task == job.task as usize && last.end.elapsed() > PATIENCE;
            if !brief.as_ref().is_some_and(is_lone)
                && let Some(helper) = summon(&self.seats, workers, sched_getcpu())
            {
                pool.spawn(helper);
            }
            Instant::now()
        });
        job.drain(&self.seats, 0, workers);
        helpers.iter().for_each(Seat::withdraw_or_await);
        if let Some(start) = cold_start {
            let end = Instant::now();
            *brief = (end - start < BRIEF).then_some(BriefLaunch { task: job.task as usize, end });
        }
    }
}

/// Marks the first sleeper among the `workers` as awake, and returns what it is to run.
fn summon(seats: &Arc<[Seat]>, workers: usize, callers_core: usize) -> Option<Box<dyn FnOnce() + Send>> {
    let is_claimed = |is_awake: &AtomicBool| !is_awake.load(Relaxed) && !is_awake.swap(true, SeqCst);
    let (worker, seats) = ((1..workers).find(|&worker| is_claimed(&seats[worker].is_awake.0))?, Arc::clone(seats));
    Some(Box::new(move || {
        step_aside(callers_core);
        // Each wakes two more, so that the caller pays for one.
        (0..2).filter_map(|_| summon(&seats, workers, callers_core)).for_each(rayon::spawn);
        help(&seats, worker);
    }))
}

/// In a virtual machine an idle core can look taken. A thread is then woken on its waker's, and may stay for a second.
/// It leaves by giving that core up for a moment, which fails harmlessly if there is no other.
fn step_aside(callers_core: usize) {
    if sched_getcpu() == callers_core
        && callers_core < CpuSet::MAX_CPU
        && let Ok(allowed) = sched_getaffinity(None)
    {
        let mut others = allowed;
        others.unset(callers_core);
        _ = sched_setaffinity(None, &others);
        _ = sched_setaffinity(None, &allowed);
    }
}

fn help(seats: &[Seat], worker: usize) {
    let (seat, mut wait) = (&seats[worker], Wait::default());
    loop {
        if seat.state.load(Relaxed) == OFFERED {
            if let Some(job) = seat.take() {
                job.drain(seats, worker, seat.to_search.load(Relaxed));
                seat.state.store(IDLE, Release);
            }
            wait = Wait::default();
        } else if wait.spin() > PATIENCE {
            seat.is_awake.0.store(false, SeqCst);
            // A caller that still saw this helper sent for no other.
            if seat.state.load(SeqCst) != OFFERED || seat.is_awake.0.swap(true, SeqCst) {
                return;
            }
        }
    }
}

impl Seat {
    fn lay(&self, job: Job, block: Range<usize>, to_search: usize) {
        self.task.store(job.task as *mut (), Relaxed);
        self.frame.store(job.frame, Relaxed);
        self.next.store(block.start, Relaxed);
        self.end.store(block.end, Relaxed);
        self.to_search.store(to_search, Relaxed);
    }

    fn take(&self) -> Option<Job> {
        prefetch(self.frame.load(Relaxed));
        self.state.compare_exchange(OFFERED, TAKEN, Acquire, Relaxed).ok()?;
        // SAFETY: `lay` stored a `Task` before the offer.
        let task = unsafe { std::mem::transmute::<*mut (), Task>(self.task.load(Relaxed)) };
        Some(Job { task, frame: self.frame.load(Relaxed) })
    }

    /// It reads first, since a write would take the line from the seat's worker.
    fn claim(&self) -> Option<usize> {
        let end = self.end.load(Relaxed);
        (self.next.load(Relaxed) < end).then(|| self.next.fetch_add(1, Relaxed)).filter(|&task| task < end)
    }

    fn withdraw_or_await(&self) {
        let mut wait = Wait::default();
        loop {
            match self.state.load(Acquire) {
                IDLE => return,
                OFFERED => _ = self.state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed),
                _ => _ = wait.spin(),
            }
        }
    }
}

impl Job {
    /// Runs the worker's own block, then what is left on the first `to_search` seats.
    fn drain(self, seats: &[Seat], worker: usize, to_search: usize) {
        for owner in (worker..to_search.max(worker + 1)).chain(0..worker.min(to_search)) {
            while let Some(task) = seats[owner].claim() {
                self.run(task, worker);
            }
        }
    }

    fn run(self, task: usize, worker: usize) {
        // SAFETY: a job is made only from a kernel's own request, whose caller waits for every seat that was taken,
        // and no two threads use one worker's number.
        unsafe { (self.task)(self.frame, task as i64, worker as i64) }
    }
}

/// A spin that is timed by the clock, since a `pause` takes from 1 to 50 ns.
#[derive(Default)]
struct Wait {
    spins: u32,
    start: Option<Instant>,
    last_yield: Duration,
}

impl Wait {
    /// Returns the time so far when it looks at the clock, and otherwise 0.
    fn spin(&mut self) -> Duration {
        std::hint::spin_loop();
        self.spins = self.spins.wrapping_add(1);
        if !self.spins.is_multiple_of(SPINS_BETWEEN_CLOCKS) {
            return Duration::ZERO;
        }
        let waited = self.start.get_or_insert_with(Instant::now).elapsed();
        if waited > self.last_yield + BETWEEN_YIELDS {
            // The awaited thread may be queued on this core.
            std::thread::yield_now();
            self.last_yield = waited;
        }
        waited
    }
}

fn prefetch(address: *const c_void) {
    // SAFETY: a prefetch faults on no address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKERS: usize = 4;

    #[derive(Default)]
    struct Tally {
        runs: [AtomicUsize; 23],
        is_busy: [AtomicBool; WORKERS],
        clashes: AtomicUsize,
        workers: usize,
    }

    unsafe extern "C" fn count(frame: *mut c_void, task: i64, worker: i64) {
        // SAFETY: the test passes a `Tally`, which outlives the launch.
        let (tally, worker) = (unsafe { &*frame.cast::<Tally>() }, worker as usize);
        let clashes = worker >= tally.workers || tally.is_busy[worker].swap(true, SeqCst);
        tally.clashes.fetch_add(clashes.into(), Relaxed);
        if task % 3 == 0 {
            std::thread::yield_now();
        }
        tally.runs[task as usize].fetch_add(1, Relaxed);
        tally.is_busy[worker].store(false, SeqCst);
    }

    #[test]
    fn every_task_runs_once_on_an_allowed_worker_and_then_the_helpers_leave() {
        let threads = Threads::new(WORKERS);
        for launch in 0..600 {
            let (tasks, workers) = (launch % 23 + 1, launch % WORKERS + 1);
            let mut tally = Tally { workers, ..Tally::default() };
            threads.run(Job { task: count, frame: (&raw mut tally).cast() }, tasks, workers);
            let runs = tally.runs.map(AtomicUsize::into_inner);
            assert_eq!((runs, tally.clashes.into_inner()), (std::array::from_fn(|task| (task < tasks).into()), 0));
            if launch % 7 == 0 {
                std::thread::sleep(PATIENCE * (launch % 3) as u32);
            }
        }
        let has_left = |_| {
            std::thread::sleep(Duration::from_millis(1));
            threads.seats.iter().all(|seat| !seat.is_awake.0.load(SeqCst))
        };
        assert!((0..10_000).any(has_left));
    }
}
