//! Lets Python's signal handlers run while daphne works, and ends the work if one of them raises.

use std::cell::RefCell;

use pyo3::prelude::*;
use values::interrupt::Listener;

thread_local! {
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// It takes the interpreter's lock.
pub fn should_stop() -> bool {
    let raised = RAISED.take().or_else(|| Python::attach(|py| py.check_signals()).err());
    let has_raised = raised.is_some();
    RAISED.set(raised);
    has_raised
}

/// To be called while detached. What a handler has raised takes the place of the outcome.
pub fn listening<T>(work: impl FnOnce() -> anyhow::Result<T>) -> PyResult<T> {
    let _listener = Listener::start(should_stop);
    let outcome = work();
    RAISED.take().map_or_else(|| outcome.map_err(crate::raised), Err)
}
