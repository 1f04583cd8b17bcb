//! Buffers beside a page that faults, so that a stray access ends the process instead of passing unseen.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;

/// The end of the buffer that touches a guard page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    Start,
    End,
}

pub struct Guarded {
    /// Never read as a whole: its first and last pages fault.
    _mapping: MmapMut,
    bytes: Range<*mut u8>,
}

impl Guarded {
    pub fn new(len: usize, flush: Flush) -> io::Result<Self> {
        // SAFETY: it only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let room = len.next_multiple_of(page);
        let mut mapping = MmapMut::map_anon(room + 2 * page)?;
        let base = mapping.as_mut_ptr();
        for guard in [base, base.wrapping_add(page + room)] {
            // SAFETY: the page is part of our own mapping, and no reference to it is ever made again.
            if unsafe { libc::mprotect(guard.cast(), page, libc::PROT_NONE) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        let start = base.wrapping_add(page + if flush == Flush::End { room - len } else { 0 });
        Ok(Self { _mapping: mapping, bytes: start..start.wrapping_add(len) })
    }

    fn length(&self) -> usize {
        self.bytes.end.addr() - self.bytes.start.addr()
    }
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range lies between the guards of a mapping that we own, which starts as zeros.
        unsafe { std::slice::from_raw_parts(self.bytes.start, self.length()) }
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes this the only view.
        unsafe { std::slice::from_raw_parts_mut(self.bytes.start, self.length()) }
    }
}
