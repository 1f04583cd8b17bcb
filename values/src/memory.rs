//! The bytes behind arrays and scratch space.
#![allow(unsafe_code)]

mod limits;

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use limits::Limit;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// The allocator itself reuses less than this without asking the system for new pages.
const LEAST_REUSED: usize = 128 << 10;
const MOST_SPARES: usize = 16;
/// Beyond this, spares make way for new memory, so that they do not raise the peak.
const SPARE_BYTES: usize = 32 << 20;
const IDLE_BYTES: usize = 64 << 20;

/// Looking at the limits takes about 30 µs, so it is done once for so many bytes.
const BYTES_BETWEEN_LOOKS: usize = 16 << 20;

/// Of all allocations.
static GRANTED: AtomicUsize = AtomicUsize::new(0);
static ADMITTED_SINCE_LOOK: AtomicUsize = AtomicUsize::new(0);
static SPARES: Mutex<Spares> = Mutex::new(Spares { users: [0; 2], oldest_first: Vec::new() });

struct Spares {
    /// Those of a run, and those that last between runs.
    users: [usize; 2],
    oldest_first: Vec<Allocation>,
}

/// While one exists, dropped memory waits for the next request of its size, which then meets no page faults.
pub struct MemoryReuse(usize);

#[derive(Debug, thiserror::Error)]
#[error("cannot allocate {bytes} bytes: {limit}")]
pub struct OutOfMemory {
    bytes: usize,
    limit: Limit,
}

impl OutOfMemory {
    fn new(bytes: usize) -> Self {
        Self { bytes, limit: Limit::tightest(GRANTED.load(Relaxed)) }
    }
}

/// How many more bytes this process may take.
pub fn free() -> usize {
    Limit::tightest(GRANTED.load(Relaxed)).free
}

/// Whatever is about to allocate in proportion to the data asks this first, since a failed allocation would abort.
pub fn admit(count: usize, bytes_each: usize) -> Result<(), OutOfMemory> {
    let bytes = count.saturating_mul(bytes_each);
    if ADMITTED_SINCE_LOOK.fetch_add(bytes.min(BYTES_BETWEEN_LOOKS), Relaxed)
        < BYTES_BETWEEN_LOOKS.saturating_sub(bytes)
    {
        return Ok(());
    }
    let look = || Some(OutOfMemory::new(bytes)).filter(|refusal| refusal.limit.free < bytes);
    let without_spares = |_| {
        spares().oldest_first.clear();
        look()
    };
    look().and_then(without_spares).map_or(Ok(()), Err)?;
    ADMITTED_SINCE_LOOK.store(0, Relaxed);
    Ok(())
}

/// Room for `more` items.
pub fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<(), OutOfMemory> {
    if list.capacity() - list.len() < more {
        let grown = list.len().saturating_add(more).max(2 * list.capacity());
        admit(grown, size_of::<T>())?;
        list.try_reserve(more).map_err(|_| OutOfMemory::new(grown.saturating_mul(size_of::<T>())))?;
    }
    Ok(())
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
    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        let Some(mut spare) = Self::spare(len) else { return Allocation::zeroed(len).map(|new| Self(Some(new))) };
        spare.fill(0);
        Ok(spare)
    }

    /// The same with any contents, for one that is about to be written all over.
    pub fn stale(len: usize) -> Result<Self, OutOfMemory> {
        Self::spare(len).map_or_else(|| Allocation::zeroed(len).map(|new| Self(Some(new.populated()))), Ok)
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut memory = Self::stale(bytes.len())?;
        memory.copy_from_slice(bytes);
        Ok(memory)
    }

    /// The first `length` bytes of so many rows, which lie `pitch` apart in `bytes`.
    pub fn of_rows(bytes: &[u8], [rows, length]: [usize; 2], pitch: usize) -> Result<Self, OutOfMemory> {
        let mut memory = Self::stale(rows * length)?;
        let pairs = memory.chunks_exact_mut(length.max(1)).zip(bytes.chunks(pitch.max(length).max(1)));
        match length {
            // A column, for whose cells a call of `memcpy` would take most of the time.
            8 => pairs.for_each(|(to, from)| to[..8].copy_from_slice(&from[..8])),
            _ => pairs.for_each(|(to, from)| to.copy_from_slice(&from[..length])),
        }
        Ok(memory)
    }

    /// It leaves room to spare when it must move, so that appending again and again takes linear time.
    pub fn extend(&mut self, more: &[u8]) -> Result<(), OutOfMemory> {
        let (&Allocation { layout, start, len: old, .. }, len) = (self.allocation(), self.len() + more.len());
        if start + len > layout.size() {
            let mut larger = Self(Some(Allocation::zeroed(len + len / 2).or_else(|_| Allocation::zeroed(len))?));
            larger[..old].copy_from_slice(self);
            *self = larger;
        }
        self.0.as_mut().expect("it has not been dropped").len = len;
        self[old..].copy_from_slice(more);
        Ok(())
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

/// A stretch of some memory, which nothing else reads or writes while this exists.
#[derive(Debug)]
pub struct Stretch {
    whole: std::sync::Arc<Memory>,
    bytes: std::ops::Range<usize>,
}

impl Memory {
    /// Lends `work` so many equal stretches of it. Panics if one outlives that.
    pub(crate) fn lend<T>(self, count: usize, work: impl FnOnce(Vec<Stretch>) -> T) -> (Self, T) {
        let (each, whole) = (self.len() / count, std::sync::Arc::new(self));
        let result =
            work((0..count).map(|at| Stretch { whole: whole.clone(), bytes: at * each..(at + 1) * each }).collect());
        (std::sync::Arc::into_inner(whole).expect("its stretches have been dropped"), result)
    }
}

impl Stretch {
    fn first(&self) -> *mut u8 {
        self.whole.allocation().first().wrapping_add(self.bytes.start)
    }
}

impl AsRef<[u8]> for Stretch {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes lie within the memory, which this keeps alive, and in no other stretch.
        unsafe { std::slice::from_raw_parts(self.first(), self.bytes.len()) }
    }
}

impl AsMut<[u8]> for Stretch {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above. `lend` makes no view of the whole until all stretches are gone.
        unsafe { std::slice::from_raw_parts_mut(self.first(), self.bytes.len()) }
    }
}

impl Allocation {
    fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        admit(len, 1)?;
        let refusal = || OutOfMemory::new(len);
        // Aligned by hand: with a small alignment the allocator hands out zero pages without touching them.
        let alignment = if len >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT };
        let layout = Layout::array::<u8>(len + alignment).map_err(|_| refusal())?;
        // SAFETY: the layout is never empty.
        let pointer = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refusal)?;
        GRANTED.fetch_add(layout.size(), Relaxed);
        let allocation = Self { pointer, layout, start: pointer.align_offset(alignment), len };
        if alignment == HUGE_PAGE {
            // SAFETY: the range is ours and starts on a page. The advice changes no contents, and may be ignored.
            unsafe { libc::madvise(allocation.first().cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(allocation)
    }

    /// One request for all its small pages costs a fraction of a fault for each.
    fn populated(self) -> Self {
        let small = self.len % HUGE_PAGE;
        if small >= LEAST_REUSED {
            let start = self.first().wrapping_add(self.len - small).map_addr(|address| address.next_multiple_of(PAGE));
            // SAFETY: the range is ours and starts on a page. The advice changes no contents, and may be refused.
            unsafe { libc::madvise(start.cast(), small - PAGE, libc::MADV_POPULATE_WRITE) };
        }
        self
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
        spares.oldest_first.push(allocation);
        spares.trim();
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        GRANTED.fetch_sub(self.layout.size(), Relaxed);
        // SAFETY: allocated in `zeroed` with this layout.
        unsafe { alloc::dealloc(self.pointer.as_ptr(), self.layout) }
    }
}

impl MemoryReuse {
    pub fn start() -> Self {
        spares().users[0] += 1;
        Self(0)
    }

    /// It keeps only a little, such as the result of one call for the next.
    pub fn between_runs() -> Self {
        spares().users[1] += 1;
        Self(1)
    }
}

impl Spares {
    fn trim(&mut self) {
        let most_bytes = match self.users {
            [0, 0] => 0,
            [0, _] => IDLE_BYTES,
            _ => usize::MAX,
        };
        while self.oldest_first.len() > MOST_SPARES
            || self.oldest_first.iter().map(|it| it.len).sum::<usize>() > most_bytes
        {
            self.oldest_first.remove(0);
        }
    }
}

impl Drop for MemoryReuse {
    fn drop(&mut self) {
        let mut spares = spares();
        spares.users[self.0] -= 1;
        spares.trim();
    }
}

fn spares() -> MutexGuard<'static, Spares> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}
