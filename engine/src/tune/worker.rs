//! The worker process: whatever may crash, hang or outlast the budget happens here.

use anyhow::{Context, Result};
use devices::{CallError, Target, gpu};
use mdh::Kernel;
use values::Array;

use super::profile;
use super::protocol::{Reply, Request};
use super::testbed::Testbed;
use crate::process;
use crate::target::Device;
use devices::buffers;

/// Up to this many bytes of buffers, each of the compiling workers can afford a set of its own.
const REHEARSAL_BYTES: usize = 256 << 20;

/// What a worker keeps between requests.
#[derive(Default)]
struct State {
    /// The one that it compiles for.
    device: Option<(Target, Device)>,
    testbed: Option<Testbed>,
}

/// Answers the requests on standard input. A program that tunes must call this when it is started
/// with the one argument [`super::WORKER_COMMAND`].
pub fn serve() -> Result<()> {
    let mut state = State::default();
    Ok(process::serve(|request| answer(request, &mut state).unwrap_or_else(|error| refusal(&error)))?)
}

fn answer(request: Request, State { device, testbed }: &mut State) -> Result<Reply> {
    const UNPREPARED: &str = "the worker was given no kernel";
    Ok(match request {
        Request::Compile { kernel, sizes, config, target } => {
            let (_, device) = match device {
                Some(open) if open.0 == target => open,
                other => other.insert((target, Device::open(target)?)),
            };
            let object = device.compile_for_tuning(&kernel, &config).context("does not compile")?;
            if device.description().compiles_at_launch {
                rehearse(device, &kernel, &sizes, &object)?;
            }
            Reply::Compiled(object)
        }
        Request::Prepare(setup) => {
            *testbed = Testbed::new(setup)?;
            Reply::Prepared(testbed.as_ref().map(|testbed| testbed.expected().clone()))
        }
        Request::Check { code, hopeless_s, complete } => {
            Reply::Checked(testbed.as_mut().context(UNPREPARED)?.check(&code, hopeless_s, complete)?)
        }
        Request::Race { codes, rounds } => Reply::Raced(testbed.as_mut().context(UNPREPARED)?.race(&codes, rounds)?),
        Request::Profile(job) => Reply::Profiled(profile::dry_run(job)?),
    })
}

/// Calls the code once on zeros, so that the driver compiles it here, beside the other workers, and caches it.
fn rehearse(device: &Device, kernel: &Kernel, sizes: &[i64], object: &[u8]) -> Result<()> {
    let mut code = device.load(kernel, object).context("does not compile")?;
    if buffers::total_bytes(kernel, sizes) <= REHEARSAL_BYTES {
        let zeros = |(_, buffer): (_, &mdh::Buffer)| Array::blank(buffer.ty, vec![buffer.cells(sizes)]);
        let inputs: Vec<_> = kernel.inputs().map(zeros).collect();
        code.repeat(sizes, &Vec::from_iter(&inputs), &mut Vec::from_iter(kernel.outputs().map(zeros)), 1)?;
    }
    Ok(())
}

fn refusal(error: &anyhow::Error) -> Reply {
    let of_device = match error.downcast_ref() {
        Some(CallError::Device(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    match of_device {
        Some(error @ (gpu::Error::OutOfMemory(_) | gpu::Error::BlockTooLarge { .. } | gpu::Error::Unsuited(_))) => {
            Reply::TooLarge(error.to_string())
        }
        _ => Reply::Error(format!("{error:#}")),
    }
}
