//! A search on a thread of its own, while the calling one shows its progress and listens for Ctrl-C.

use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use anyhow::Result;
use daphne::{Deadline, Report, Search, Session, Tuned};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::{raised, state};

const POLL: Duration = Duration::from_millis(100);
/// Translating and lowering recurse as deep as a kernel's expressions.
const STACK_BYTES: usize = 64 << 20;

/// `daphne._tuning.Request`.
#[derive(FromPyObject)]
pub struct Request {
    budget: Option<f64>,
    trials: Option<usize>,
    seed: Option<u64>,
    /// Takes the part of the budget that is spent, if there is one, and the latest report as JSON.
    show: Py<PyAny>,
}

/// Of a budget as the command line takes it.
#[pyfunction]
pub fn seconds(budget: &str) -> PyResult<f64> {
    let duration = daphne::cli::duration(budget)
        .map_err(|why| PyValueError::new_err(format!("the budget is {budget:?}: {why}")))?;
    Ok(duration.as_secs_f64())
}

impl Request {
    /// Gives the reports as JSON. After Ctrl-C, what was found is stored, and the exception goes on.
    pub fn serve(
        self,
        py: Python<'_>,
        work: impl FnOnce(&mut Session, Search) -> Result<Tuned> + Send,
    ) -> PyResult<String> {
        let budget = self.budget.map(Duration::try_from_secs_f64).transpose().map_err(raised)?;
        let (deadline, latest, (running, ended)) = (Deadline::after(budget), Mutex::new(None), mpsc::channel::<()>());
        let search = || {
            let _running = running;
            let observer = &mut |report: &Report| {
                *latest.lock().unwrap_or_else(PoisonError::into_inner) = serde_json::to_string(report).ok()
            };
            let (trials, seed, worker) = (self.trials, self.seed, daphne::cli::THIS_PROGRAM.into());
            work(
                &mut Session::new(state::setup(), drop)?,
                Search { deadline: deadline.clone(), trials, seed, worker, observer },
            )
        };
        let attend = |py: Python<'_>| {
            let spent = budget.map(|budget| 1.0 - deadline.remaining().div_duration_f64(budget.max(POLL)));
            py.check_signals()?;
            self.show.call1(py, (spent, latest.lock().unwrap_or_else(PoisonError::into_inner).clone())).map(drop)
        };
        let interrupter = deadline.clone();
        let tuned = py.detach(move || {
            std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, search)?;
                while ended.recv_timeout(POLL) == Err(mpsc::RecvTimeoutError::Timeout) {
                    Python::attach(attend).inspect_err(|_| interrupter.interrupt())?;
                }
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(raised)
            })
        });
        state::invalidate();
        let tuned = tuned?;
        let caveats = Vec::from_iter(tuned.reports.iter().filter_map(daphne::Report::caveat));
        Ok(serde_json::json!({"reports": tuned.reports, "complete": tuned.complete, "caveats": caveats}).to_string())
    }
}
