//! Moving memory between the caches, so that code can be timed as it runs between other work.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_void;

use super::threads::{Threads, daphne_parallel_for};

const LINE: usize = 64;
const TASKS: usize = 256;

/// Drops it from all caches.
pub fn evict(threads: &Threads, bytes: &[u8]) {
    share_out(threads, bytes, flush);
}

/// Leaves each thread's share of it in that thread's cache alone, as a kernel does that has just written it.
pub fn hand_over(threads: &Threads, bytes: &[u8]) {
    evict(threads, bytes);
    share_out(threads, bytes, |part| {
        _ = std::hint::black_box(part.iter().step_by(LINE).fold(0, |all, byte| all | byte))
    });
}

/// All threads take part, so they are awake for the call that follows.
fn share_out(threads: &Threads, bytes: &[u8], work: fn(&[u8])) {
    type Frame<'a> = (std::slice::Chunks<'a, u8>, fn(&[u8]));
    unsafe extern "C" fn task(frame: *mut c_void, number: i64, _: i64) {
        // SAFETY: it is the frame below, which outlives the launch.
        let (parts, work) = unsafe { &*frame.cast::<Frame>() };
        parts.clone().nth(number as usize).into_iter().for_each(work);
    }
    let (frame, never): (Frame, _) =
        ((bytes.chunks((bytes.len() / TASKS + 1).next_multiple_of(LINE)), work), false.into());
    let (call, tasks) = (threads.call(&never, std::ptr::null_mut()), frame.0.len() as i64);
    // SAFETY: the tasks only read the frame, and have ended when this returns.
    unsafe { daphne_parallel_for((&raw const call).cast(), tasks, tasks, task, (&raw const frame).cast_mut().cast()) }
}

#[cfg(target_arch = "x86_64")]
fn flush(bytes: &[u8]) {
    static HAS_UNORDERED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::arch::x86_64::__cpuid(0).eax >= 7 && std::arch::x86_64::__cpuid_count(7, 0).ebx >> 23 & 1 == 1
    });
    let is_unordered = *HAS_UNORDERED;
    for line in bytes.chunks(LINE).map(<[u8]>::as_ptr) {
        // SAFETY: the line is readable, its contents stay, and the CPU has the instruction.
        unsafe { if is_unordered { asm!("clflushopt [{}]", in(reg) line) } else { asm!("clflush [{}]", in(reg) line) } }
    }
    // SAFETY: it only waits.
    unsafe { asm!("mfence") }
}

#[cfg(target_arch = "aarch64")]
fn flush(bytes: &[u8]) {
    for line in bytes.chunks(LINE).map(<[u8]>::as_ptr) {
        // SAFETY: the line is readable and its contents stay. Linux lets programs use the instruction.
        unsafe { asm!("dc civac, {}", in(reg) line) }
    }
    // SAFETY: it only waits.
    unsafe { asm!("dsb ish") }
}
