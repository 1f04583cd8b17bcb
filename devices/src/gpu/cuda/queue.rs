//! The commands for a stream. They are held back until something needs their results, so that a sequence which comes again,
//! as the body of a loop or a model does, is replayed as one CUDA graph.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use super::devices::check;
use crate::gpu::Error;
use crate::gpu::driver::Launch;

/// The device should not be kept waiting for more.
const MOST_HELD: usize = 64;
/// Fewer are launched as quickly one by one.
const FEWEST_REPLAYED: usize = 3;
/// Making a graph costs as much as launching its commands several times.
const SIGHTINGS: usize = 3;
const MOST_REMEMBERED: usize = 64;

#[derive(PartialEq)]
pub(super) enum Command {
    Launch { function: sys::CUfunction, launch: Launch, arguments: Vec<u64> },
    Fill { start: sys::CUdeviceptr, bytes: usize, byte: u8 },
    Set { address: sys::CUdeviceptr, word: u32 },
}

/// All its methods need its context to be current.
pub(super) struct Queue {
    own: sys::CUstream,
    /// Its own, or another library's.
    current: sys::CUstream,
    /// Orders one stream after another.
    handover: sys::CUevent,
    held: Vec<Command>,
    /// From a flush that had nobody to tell. Commands were lost with it, so the next flush fails.
    deferred: Option<Error>,
    /// The latest is last.
    sequences: VecDeque<Sequence>,
}

struct Sequence {
    commands: Vec<Command>,
    sightings: usize,
    graph: Option<Graph>,
}

struct Graph(sys::CUgraphExec);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours. One that is still running is freed when it ends.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}

impl Command {
    /// # Safety
    ///
    /// What it names must be alive, and a launch's arguments must be those of its function.
    pub unsafe fn issue(&self, stream: sys::CUstream) -> Result<(), Error> {
        match *self {
            Self::Launch {
                function,
                launch: Launch { blocks, threads, dynamic_shared_bytes: shared },
                ref arguments,
            } => {
                let mut pointers: Vec<*mut c_void> =
                    arguments.iter().map(|it| (&raw const *it).cast_mut().cast()).collect();
                let parameters = pointers.as_mut_ptr();
                // SAFETY: as the caller promises. Each parameter has eight bytes, which are copied before it returns.
                match unsafe {
                    sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, null_mut())
                } {
                    CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => {
                        Err(Error::BlockTooLarge { threads: threads as usize })
                    }
                    other => check(other),
                }
            }
            // SAFETY: as the caller promises.
            Self::Fill { start, bytes, byte } => check(unsafe { sys::cuMemsetD8Async(start, byte, bytes, stream) }),
            // SAFETY: as the caller promises.
            Self::Set { address, word } => check(unsafe { sys::cuMemsetD32Async(address, word, 1, stream) }),
        }
    }
}

impl Queue {
    pub fn new() -> Result<Self, Error> {
        let (held, deferred, sequences) = Default::default();
        let mut queue = Self { own: null_mut(), current: null_mut(), handover: null_mut(), held, deferred, sequences };
        // SAFETY: each writes one handle. The stream does not wait for the default stream, which is the caller's.
        unsafe {
            check(sys::cuStreamCreate(&raw mut queue.own, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            check(sys::cuEventCreate(&raw mut queue.handover, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
        }
        queue.current = queue.own;
        Ok(queue)
    }

    /// # Safety
    ///
    /// As for [`Command::issue`], until the queue is next flushed.
    pub unsafe fn push(&mut self, command: Command) -> Result<(), Error> {
        self.held.push(command);
        if self.held.len() < MOST_HELD { Ok(()) } else { self.flush().map(drop) }
    }

    /// Issues all that is held, and gives the stream.
    pub fn flush(&mut self) -> Result<sys::CUstream, Error> {
        let (commands, stream) = (std::mem::take(&mut self.held), self.current);
        self.deferred.take().map_or(Ok(()), Err)?;
        // SAFETY: as those who pushed them promised.
        let issue = |commands: &[Command]| commands.iter().try_for_each(|command| unsafe { command.issue(stream) });
        if commands.len() < FEWEST_REPLAYED || stream != self.own {
            return issue(&commands).map(|()| stream);
        }
        let known = self.sequences.iter().position(|known| known.commands == commands);
        let known = known.and_then(|position| self.sequences.remove(position));
        self.sequences.drain(..(self.sequences.len() + 1).saturating_sub(MOST_REMEMBERED));
        let sequence = self.sequences.push_back_mut(known.unwrap_or(Sequence { commands, sightings: 0, graph: None }));
        sequence.sightings += 1;
        if sequence.sightings == SIGHTINGS {
            // Without a graph, the commands are still right one by one.
            sequence.graph = captured(stream, || issue(&sequence.commands)).ok();
        }
        match &sequence.graph {
            // SAFETY: it holds the very commands that were pushed.
            Some(graph) => check(unsafe { sys::cuGraphLaunch(graph.0, stream) })?,
            None => issue(&sequence.commands)?,
        }
        Ok(stream)
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        let flushed = self.flush();
        // SAFETY: the stream is alive. Waiting even after a refusal ends what was launched before it.
        flushed.and(check(unsafe { sys::cuStreamSynchronize(self.current) }))
    }

    /// For a caller that cannot fail.
    pub fn deferring<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) {
        self.deferred = work(self).err();
    }

    /// Before a module is unloaded, whose handles another may get.
    pub fn forget(&mut self, functions: &[sys::CUfunction]) {
        let is_gone =
            |command: &Command| matches!(command, Command::Launch { function, .. } if functions.contains(function));
        self.sequences.retain(|sequence| !sequence.commands.iter().any(is_gone));
    }

    /// # Safety
    ///
    /// The stream must stay alive until the next switch.
    pub unsafe fn switch(&mut self, stream: Option<sys::CUstream>) -> Result<sys::CUstream, Error> {
        let flushed = self.flush();
        let previous = std::mem::replace(&mut self.current, self.own);
        let next = stream.unwrap_or(self.own);
        flushed?;
        if previous != next {
            // SAFETY: both streams are alive, and the event is ours.
            unsafe {
                check(sys::cuEventRecord(self.handover, previous))?;
                check(sys::cuStreamWaitEvent(next, self.handover, 0))?;
            }
        }
        self.current = next;
        Ok(next)
    }
}

/// `issue` sends commands to `stream`, which do not run.
fn captured(stream: sys::CUstream, issue: impl FnOnce() -> Result<(), Error>) -> Result<Graph, Error> {
    let (mut graph, mut executable) = (null_mut(), null_mut());
    // SAFETY: the stream is ours and locked. Each call writes at most one handle, and the graph is destroyed once.
    unsafe {
        check(sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
        let issued = issue();
        check(sys::cuStreamEndCapture(stream, &raw mut graph))?;
        let made = issued.and_then(|()| check(sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0)));
        sys::cuGraphDestroy(graph);
        made.map(|()| Graph(executable))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: they are ours, and the driver keeps them until their work has ended.
        unsafe {
            if !self.handover.is_null() {
                sys::cuEventDestroy_v2(self.handover);
            }
            if !self.own.is_null() {
                sys::cuStreamDestroy_v2(self.own);
            }
        }
    }
}
