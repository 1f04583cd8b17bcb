//! An open device: its memory, and a count of what crosses to it and back.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lowering::HostPlan;

use super::driver::{Allocation, Code, Driver};
use super::{Address, Api, Error, Info, cuda, object, opencl};

/// Allocating takes a GPU longer than most kernels do, and loops ask for the same sizes again and again. So this
/// many freed allocations are kept, in at most this part of the memory, until a request fails.
const SPARES: usize = 64;
const SPARE_PART: usize = 8;

/// Clones share the device.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    // Before the driver, which must outlive the spare allocations.
    ledger: Mutex<Ledger>,
    driver: Box<dyn Driver>,
    info: Info,
    /// Held while the driver is on another library's stream.
    switching: Mutex<()>,
}

#[derive(Default)]
struct Ledger {
    traffic: Traffic,
    /// The oldest first.
    spares: VecDeque<Block>,
    /// The other library's stream that work goes to now, or 0.
    stream: u64,
}

/// An allocation, and what it was asked for.
pub(super) struct Block {
    pub allocation: Box<dyn Allocation>,
    pub bytes: usize,
    pub margin: usize,
    /// The stream on which another library may still use it, or 0. Only work on that stream may have it next.
    pub lent_on: AtomicU64,
}

/// Since the device was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub uploaded_bytes: usize,
    pub downloaded_bytes: usize,
    /// Of kernels, each of which may have several launches.
    pub calls: usize,
    pub launches: usize,
    /// In buffers that are alive now, and the most that ever were.
    pub live_bytes: usize,
    pub peak_bytes: usize,
}

impl Device {
    pub fn open(address: Address) -> Result<Self, Error> {
        let info = super::info(address)?;
        let driver = match address.api {
            Api::OpenCl => opencl::open(address.index)?,
            Api::Cuda => cuda::open(address.index)?,
        };
        Ok(Self(Arc::new(Shared { ledger: Mutex::default(), driver, info, switching: Mutex::default() })))
    }

    pub fn info(&self) -> &Info {
        &self.0.info
    }

    pub fn traffic(&self) -> Traffic {
        self.ledger().traffic
    }

    /// An object for [`super::LoadedKernel::load`].
    pub fn compile(&self, source: &str, plan: &HostPlan) -> Result<Vec<u8>, Error> {
        self.info().check_fit(plan)?;
        // Asked for a binary, PoCL compiles for all block sizes, and then compiles again for the real one.
        if self.info().compiles_at_launch || self.info().may_be_exclusive {
            return Ok(object::pack(plan, None, Code::Source(source)));
        }
        Ok(object::pack(plan, self.driver().compiler(), Code::Binary(&self.driver().compile(source)?)))
    }

    /// Waits for all that has been enqueued.
    pub fn finish(&self) -> Result<(), Error> {
        self.driver().finish()
    }

    /// What `work` enqueues runs on another library's CUDA stream, in order with all that came before on either.
    ///
    /// # Safety
    ///
    /// `stream` must be a live stream of the device's primary context, or one of the default streams.
    pub unsafe fn on_stream<T>(&self, stream: u64, work: impl FnOnce() -> T) -> Result<T, Error> {
        let _switching = self.0.switching.lock();
        // SAFETY: it is used only until the second switch.
        unsafe { self.driver().switch_stream(Some(stream)) }?;
        self.ledger().stream = stream;
        let outcome = work();
        self.ledger().stream = 0;
        // SAFETY: the driver keeps its own alive.
        unsafe { self.driver().switch_stream(None) }.map(|_| outcome)
    }

    /// The handle of the CUDA stream on which all that has been enqueued has started.
    pub fn own_stream(&self) -> Result<u64, Error> {
        let _switching = self.0.switching.lock();
        // SAFETY: the driver keeps its own alive.
        unsafe { self.driver().switch_stream(None) }
    }

    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    pub(super) fn count(&self, change: impl FnOnce(&mut Traffic)) {
        change(&mut self.ledger().traffic);
    }

    pub(super) fn take(&self, bytes: usize, margin: usize) -> Result<Block, Error> {
        let mut ledger = self.ledger();
        let (live, total) = (ledger.traffic.live_bytes, self.info().memory_bytes);
        let refusal = || Error::OutOfMemory(format!("{bytes} bytes are wanted, with {live} of {total} in use"));
        // A driver that shares the host's memory would grant it, and the system would punish that with a signal.
        if bytes > total.saturating_sub(live) {
            return Err(refusal());
        }
        if bytes + 2 * margin > self.info().allocation_bytes {
            let most = self.info().allocation_bytes;
            return Err(Error::OutOfMemory(format!(
                "{bytes} bytes are wanted, and one buffer may have at most {most}"
            )));
        }
        let is_free = |spare: &Block| [0, ledger.stream].contains(&spare.lent_on.load(Relaxed));
        let spare =
            ledger.spares.iter().rposition(|spare| (spare.bytes, spare.margin) == (bytes, margin) && is_free(spare));
        let block = if let Some(block) = spare.and_then(|position| ledger.spares.remove(position)) {
            Block { lent_on: 0.into(), ..block }
        } else {
            // OpenCL allocates on first use, when it is too late to make room.
            if live + bytes > total / 2 {
                ledger.spares.clear();
            }
            let allocate = || self.driver().allocate(bytes.max(1), margin);
            let allocation = allocate().or_else(|_| {
                ledger.spares.clear();
                allocate()
            });
            match allocation {
                Err(Error::OutOfMemory(_)) => return Err(refusal()),
                other => Block { allocation: other?, bytes, margin, lent_on: 0.into() },
            }
        };
        let traffic = &mut ledger.traffic;
        traffic.live_bytes += bytes;
        traffic.peak_bytes = traffic.peak_bytes.max(traffic.live_bytes);
        Ok(block)
    }

    pub(super) fn give_back(&self, block: Block) {
        let Ledger { traffic, spares, .. } = &mut *self.ledger();
        traffic.live_bytes -= block.bytes;
        spares.push_back(block);
        let room = self.info().memory_bytes / SPARE_PART;
        while spares.len() > SPARES || spares.iter().map(|spare| spare.bytes).sum::<usize>() > room {
            spares.pop_front();
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Device {
    /// Whether both are the same opening, and so can share buffers.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.info().address)
    }
}
