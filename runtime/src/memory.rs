//! The bytes behind arrays and scratch space.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::OnceLock;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot allocate {bytes} bytes: this machine has {} bytes of memory", physical_memory())]
pub struct OutOfMemory {
    pub bytes: usize,
}

/// Initialised bytes that start on a cache line.
#[derive(Debug)]
pub struct Memory {
    allocation: NonNull<u8>,
    layout: Layout,
    start: usize,
    len: usize,
}

// SAFETY: it owns its allocation and lends it only through `&self` and `&mut self`, as a `Box<[u8]>` does.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// Refuses more than the machine has, which the system would grant and later punish with a signal.
    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        let refusal = || OutOfMemory { bytes: len };
        if len > physical_memory() {
            return Err(refusal());
        }
        // Aligned by hand: with a small alignment the allocator hands out zero pages without touching them.
        let alignment = if len >= 2 * HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT };
        let layout = Layout::array::<u8>(len + alignment).map_err(|_| refusal())?;
        // SAFETY: the layout is never empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(refusal)?;
        let mut memory = Self { allocation, layout, start: allocation.align_offset(alignment), len };
        if alignment == HUGE_PAGE {
            // SAFETY: the range is ours and starts on a page. The advice changes no contents, and may be ignored.
            unsafe { libc::madvise(memory.as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(memory)
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut memory = Self::zeroed(bytes.len())?;
        memory.copy_from_slice(bytes);
        Ok(memory)
    }
}

impl std::ops::Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `start + len` lies within the allocation, all of which is initialised.
        unsafe { std::slice::from_raw_parts(self.allocation.as_ptr().add(self.start), self.len) }
    }
}

impl std::ops::DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes this the only view.
        unsafe { std::slice::from_raw_parts_mut(self.allocation.as_ptr().add(self.start), self.len) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: allocated in `zeroed` with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

pub(crate) fn physical_memory() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| {
        // SAFETY: `sysconf` only reads settings.
        let (pages, page_size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
        usize::try_from(pages.saturating_mul(page_size)).unwrap_or(isize::MAX as usize)
    })
}
