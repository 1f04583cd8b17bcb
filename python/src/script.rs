//! Running and tuning a script on Python's data.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use daphne::{Exchange, Script};
use frontend::Source;
use pyo3::prelude::*;

use crate::state::with_state;
use crate::values::{self, Given};
use crate::{signals, tuning};

/// Asking for signals takes the interpreter's lock.
const BETWEEN_POLLS: Duration = Duration::from_millis(50);

/// `sys.stdout` or `sys.stderr` as it is at each flush, so that redirections and notebooks see the text.
struct Stream {
    name: &'static str,
    unsent: Vec<u8>,
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let text = std::mem::take(&mut self.unsent);
        Python::attach(|py| match py.import("sys")?.getattr(self.name)? {
            stream if stream.is_none() => Ok(()),
            stream => stream.call_method1("write", (String::from_utf8_lossy(&text),)).map(drop),
        })
        .map_err(io::Error::other)
    }
}

fn exchange(given: HashMap<String, Given>) -> PyResult<Exchange> {
    let given = given.into_iter().map(|(name, value)| Ok((name, value.into_value()?)));
    Ok(Exchange { given: given.collect::<PyResult<_>>()?, sent: HashMap::new() })
}

/// Gives what it sends.
#[pyfunction]
pub fn run_script<'py>(
    py: Python<'py>,
    file: &str,
    text: &str,
    arguments: Vec<(String, String)>,
    given: HashMap<String, Given>,
) -> PyResult<HashMap<String, Bound<'py, PyAny>>> {
    let mut exchange = exchange(given)?;
    let run = || {
        let (script, mut asked) = (Script::new(Source::new(file, text), &arguments)?, Instant::now());
        let [mut out, mut err] = ["stdout", "stderr"].map(|name| Stream { name, unsent: Vec::new() });
        let mut keep_going = || {
            let is_due = asked.elapsed() > BETWEEN_POLLS;
            asked = if is_due { Instant::now() } else { asked };
            !(is_due && signals::should_stop())
        };
        with_state(|state| state.session.run(&script, &mut exchange, [&mut out, &mut err], &mut keep_going))
    };
    py.detach(|| signals::listening(run))?;
    let Exchange { given, sent } = exchange;
    drop(given);
    sent.into_iter().map(|(name, value)| Ok((name, values::taken(py, value)?))).collect()
}

#[pyfunction]
pub fn tune_script(
    py: Python<'_>,
    file: &str,
    text: &str,
    arguments: Vec<(String, String)>,
    given: HashMap<String, Given>,
    request: tuning::Request,
) -> PyResult<String> {
    let mut exchange = exchange(given)?;
    request.serve(py, |session, search| {
        session.tune_script(&Script::new(Source::new(file, text), &arguments)?, &mut exchange, search)
    })
}
