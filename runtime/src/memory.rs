//! The bytes behind arrays and scratch space.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// The allocator itself reuses less than this without asking the system for new pages.
const LEAST_REUSED: usize = 128 << 10;
const MOST_SPARES: usize = 16;
/// Beyond this, spares make way for new memory, so that they do not raise the peak.
const SPARE_BYTES: usize = 32 << 20;

static SPARES: Mutex<Spares> = Mutex::new(Spares { users: 0, oldest_first: Vec::new() });

struct Spares {
    users: usize,
    oldest_first: Vec<Allocation>,
}

/// While one exists, dropped memory waits for the next request of its size, which then meets no page faults.
pub struct MemoryReuse(());

#[derive(Debug, thiserror::Error)]
#[error("cannot allocate {bytes} bytes: this machine has {} bytes of memory", physical_memory())]
pub struct OutOfMemory {
    pub bytes: usize,
}

/// Initialised bytes that start on a cache line. It is `None` only while it is dropped.
#[derive(Debug)]
pub struct Memory(Option<Allocation>);

#[derive(Debug)]
struct Allocation {
    pointer: NonNull<u8>,
    layout: Layout,
    start: usize,
    len: usize,
}

// SAFETY: it owns its bytes and lends them only through `&self` and `&mut self`, as a `Box<[u8]>` does.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Memory {
    /// Refuses more than the machine has, which the system would grant and later punish with a signal.
    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        let Some(mut spare) = Self::spare(len) else { return Allocation::zeroed(len).map(|new| Self(Some(new))) };
        spare.fill(0);
        Ok(spare)
    }

    /// The same with any contents.
    pub fn stale(len: usize) -> Result<Self, OutOfMemory> {
        Self::spare(len).map_or_else(|| Allocation::zeroed(len).map(|new| Self(Some(new))), Ok)
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut memory = Self::stale(bytes.len())?;
        memory.copy_from_slice(bytes);
        Ok(memory)
    }

    fn spare(len: usize) -> Option<Self> {
        let spares = &mut (len >= LEAST_REUSED).then(spares)?.oldest_first;
        if let Some(found) = spares.iter().rposition(|spare| spare.len == len) {
            return Some(Self(Some(spares.remove(found))));
        }
        let mut freed = 0;
        while freed < len && spares.iter().map(|spare| spare.len).sum::<usize>() > SPARE_BYTES {
            freed += spares.remove(0).len;
        }
        None
    }

    fn allocation(&self) -> &Allocation {
        self.0.as_ref().expect("it has not been dropped")
    }
}

impl Allocation {
    fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        let refusal = || OutOfMemory { bytes: len };
        if len > physical_memory() {
            return Err(refusal());
        }
        // Aligned by hand: with a small alignment the allocator hands out zero pages without touching them.
        let alignment = if len >= 2 * HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT };
        let layout = Layout::array::<u8>(len + alignment).map_err(|_| refusal())?;
        // SAFETY: the layout is never empty.
        let pointer = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refusal)?;
        let allocation = Self { pointer, layout, start: pointer.align_offset(alignment), len };
        if alignment == HUGE_PAGE {
            // SAFETY: the range is ours and starts on a page. The advice changes no contents, and may be ignored.
            unsafe { libc::madvise(allocation.first().cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(allocation)
    }

    fn first(&self) -> *mut u8 {
        self.pointer.as_ptr().wrapping_add(self.start)
    }
}

impl std::ops::Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `start + len` lies within the allocation, all of which is initialised.
        unsafe { std::slice::from_raw_parts(self.allocation().first(), self.allocation().len) }
    }
}

impl std::ops::DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes this the only view.
        unsafe { std::slice::from_raw_parts_mut(self.allocation().first(), self.allocation().len) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Some(allocation) = self.0.take().filter(|allocation| allocation.len >= LEAST_REUSED) else { return };
        let mut spares = spares();
        if spares.users > 0 {
            spares.oldest_first.push(allocation);
        }
        if spares.oldest_first.len() > MOST_SPARES {
            spares.oldest_first.remove(0);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: allocated in `zeroed` with this layout.
        unsafe { alloc::dealloc(self.pointer.as_ptr(), self.layout) }
    }
}

impl MemoryReuse {
    pub fn start() -> Self {
        spares().users += 1;
        Self(())
    }
}

impl Drop for MemoryReuse {
    fn drop(&mut self) {
        let mut spares = spares();
        spares.users -= 1;
        spares.oldest_first.clear();
    }
}

fn spares() -> MutexGuard<'static, Spares> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn physical_memory() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| {
        // SAFETY: `sysconf` only reads settings.
        let (pages, page_size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
        usize::try_from(pages.saturating_mul(page_size)).unwrap_or(isize::MAX as usize)
    })
}
