//! Each Python thread has a session of its own, so that threads never wait for each other.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use anyhow::{Result, anyhow};
use daphne::{Compiled, Session, Setup, Specialised, Target};
use pyo3::exceptions::{PyRuntimeWarning, PyValueError};
use pyo3::prelude::*;

static SETUP: LazyLock<Mutex<Setup>> = LazyLock::new(Mutex::default);
/// Counts the changes of the setup and of the records, after which all sessions start anew.
static GENERATION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

pub struct State {
    generation: u64,
    pub session: Session,
    /// By the address of the kernel, which the weak reference keeps from being used again.
    compiled: HashMap<*const Specialised, (Weak<Specialised>, Compiled)>,
    /// For the GPUs that arrays have come from, where those are not the target.
    elsewhere: Vec<Self>,
}

pub fn setup() -> Setup {
    SETUP.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

pub fn invalidate() {
    GENERATION.fetch_add(1, Relaxed);
}

/// To be called while detached.
pub fn with_state<T>(work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
    STATE.with(|state| {
        let mut state = state.try_borrow_mut().map_err(|_| anyhow!("daphne is already at work on this thread"))?;
        let generation = GENERATION.load(Relaxed);
        if state.as_ref().is_none_or(|state| state.generation != generation) {
            *state = Some(State::new(generation, setup())?);
        }
        work(state.as_mut().expect("it was just made"))
    })
}

/// Does nothing if this thread has none, or is at work.
pub fn with_existing_state(work: impl FnMut(&mut State)) {
    _ = STATE.try_with(|state| state.try_borrow_mut().iter_mut().flat_map(|state| &mut **state).for_each(work));
}

fn warn(message: String) {
    let message = CString::new(message).unwrap_or_default();
    Python::attach(|py| _ = PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &message, 1));
}

impl State {
    fn new(generation: u64, setup: Setup) -> Result<Self> {
        Ok(Self { generation, session: Session::new(setup, warn)?, compiled: HashMap::new(), elsewhere: Vec::new() })
    }

    /// Itself, or one with the same database.
    pub fn for_gpu(&mut self, address: machine::Address) -> Result<&mut Self> {
        let is_it = |state: &Self| state.session.gpu().is_some_and(|gpu| gpu.info().address == address);
        if is_it(self) {
            return Ok(self);
        }
        match self.elsewhere.iter().position(is_it) {
            Some(known) => Ok(&mut self.elsewhere[known]),
            None => Ok(self
                .elsewhere
                .push_mut(Self::new(self.generation, Setup { target: Target::Gpu(address), ..setup() })?)),
        }
    }

    pub fn compiled(&mut self, kernel: &Arc<Specialised>) -> Result<&mut Compiled> {
        let address = Arc::as_ptr(kernel);
        if self.compiled.get(&address).is_none_or(|(_, compiled)| compiled.is_due_for_another_look()) {
            self.compiled.retain(|_, (kernel, _)| kernel.strong_count() > 0);
            self.compiled.insert(address, (Arc::downgrade(kernel), self.session.compile(kernel)?));
        }
        Ok(&mut self.compiled.get_mut(&address).expect("it was just compiled").1)
    }
}

/// `None` stands for the default.
#[pyfunction]
pub fn configure(target: &str, threads: Option<usize>, database: Option<PathBuf>) -> PyResult<()> {
    let (default, limit) = (Setup::default(), machine::MOST_THREADS);
    if threads.is_some_and(|threads| !(1..=limit).contains(&threads)) {
        return Err(PyValueError::new_err(format!("`threads` must be from 1 to {limit}")));
    }
    let place = target.parse().map_err(PyValueError::new_err)?;
    let target = Target::at(place, threads.unwrap_or_else(machine::available_cores));
    target.describe().map_err(crate::raised)?;
    values::parallel::limit_threads(threads.unwrap_or(0));
    let database = database.map(std::path::absolute).transpose()?.or(default.database);
    *SETUP.lock().unwrap_or_else(PoisonError::into_inner) = Setup { target, database };
    invalidate();
    Ok(())
}

/// For the parent of a fork, whose child would inherit the locks that LLVM holds.
#[pyfunction]
pub fn finish_compiling() {
    with_existing_state(|state| state.session.pause());
}

/// For the child of a fork, which has the parent's sessions but not their threads.
#[pyfunction]
pub fn forget_threads() {
    STATE.with(|state| state.try_borrow_mut().into_iter().for_each(|mut state| std::mem::forget(state.take())));
}
