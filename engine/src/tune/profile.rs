//! The dry run of a script, which finds its kernels, their inputs and their share of its time.
//!
//! A script can only be asked to stop between two of its steps. So it runs on a thread of a worker, which answers
//! on time with what has been seen, and is then killed.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{panic, thread};

use anyhow::{Result, bail};
use mdh::Kernel;

use super::deadline::FOREVER;
use super::inputs::{Inputs, Store};
use super::protocol::{Findings, Job, Reply, Request, ScriptFailure, Sighting, Worker};
use super::{Deadline, Fault, Options};
use crate::engine::Engine;
use crate::engine::background::STACK_BYTES;
use crate::script::{KernelUse, Log, Script, Settings, TUNABLE_POINTS};

/// The part of the budget after which the script is ended.
const SHARE: f64 = 0.5;

/// The kernels of a script that are worth tuning, with their real inputs.
pub struct Profile {
    findings: Findings,
    _store: Store,
}

impl Profile {
    /// Whether the script ran to its end. If not, it may have kernels that were never met.
    pub fn is_complete(&self) -> bool {
        self.findings.complete
    }

    pub(super) fn kernels(&self) -> &[Sighting] {
        &self.findings.kernels
    }
}

pub(super) fn run(
    script: &Path,
    arguments: &[(String, String)],
    settings: &Settings,
    options: &Options,
    deadline: &Deadline,
) -> Result<Profile> {
    let store = Store::new()?;
    let job = Job {
        script: script.into(),
        arguments: arguments.to_vec(),
        settings: settings.clone(),
        database: options.database.clone().into(),
        target: options.target,
        store: store.path(),
        within: deadline.part(SHARE).remaining(),
    };
    let reply = Worker::spawn(&options.worker).and_then(|mut worker| {
        worker.send(&Request::Profile(job));
        worker.reply(FOREVER, deadline)
    });
    let findings = match reply {
        Ok(Reply::Profiled(findings)) => findings?,
        Ok(_) => unreachable!("a worker answers what it is asked"),
        // No time is left to tune in.
        Err(Fault::Timeout | Fault::Stopped(_)) => Findings::default(),
        Err(Fault::Rejected(reason) | Fault::TooLarge(reason) | Fault::System(reason)) => {
            bail!("cannot run {}: {reason}", script.display())
        }
    };
    Ok(Profile { findings, _store: store })
}

/// The worker's side.
pub(super) fn dry_run(job: Job) -> Result<Result<Findings, ScriptFailure>> {
    let Job { script, arguments, settings, database, target, store: store_path, within } = job;
    let (deadline, log) = (Deadline::after(Some(within)), Arc::new(Log::within(within)));
    let survey = {
        let log = Arc::clone(&log);
        move || -> Result<Result<bool, ScriptFailure>> {
            let mut engine = Engine::on(crate::target::Device::open(target)?, Some(database.into()), |_| {});
            let ending = Script::load(script.as_ref(), &arguments, &settings).and_then(|it| {
                it.dry_run(&mut engine, &mut Default::default(), Some(&log), &mut || deadline.check().is_ok())
            });
            match ending {
                Err(error) if error.diagnostics().is_some() => {
                    Ok(Err(ScriptFailure { rendered: error.to_string(), exit_code: error.exit_code() }))
                }
                other => Ok(Ok(other?)),
            }
        }
    };
    let (sender, ending) = mpsc::channel();
    let runner = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(survey()))?;
    let complete = match ending.recv_timeout(within) {
        Ok(ending) => match ending? {
            Ok(complete) => complete,
            Err(failure) => return Ok(Err(failure)),
        },
        Err(RecvTimeoutError::Timeout) => false,
        Err(RecvTimeoutError::Disconnected) => panic::resume_unwind(runner.join().expect_err("it sent nothing")),
    };

    let mut store = Store::open(&store_path)?;
    // Most kernels of a script read the same large matrix, which is stored once.
    let mut stored = HashMap::new();
    let mut kernels = Vec::new();
    for used in log.kernels().iter().filter(|used| is_worth_compiling(used)) {
        let mut offsets = Vec::new();
        for array in &used.inputs {
            offsets.push(match stored.entry(Arc::as_ptr(array)) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => *entry.insert(store.append(array.cells().bytes)?),
            });
        }
        kernels.push(Sighting {
            kernel: Kernel { name: used.name.clone(), ..Kernel::clone(&used.kernel) },
            sizes: used.sizes.clone(),
            inputs: Inputs::Stored { store: store_path.clone(), offsets },
            seconds: used.time.as_secs_f64(),
            calls: used.calls,
        });
    }
    Ok(Ok(Findings { kernels, complete }))
}

/// Whether `run` looks for a record of this kernel.
pub fn is_worth_compiling(used: &KernelUse) -> bool {
    used.kernel.points(&used.sizes) >= TUNABLE_POINTS
}
