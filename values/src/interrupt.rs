//! Ctrl-C in a process that must outlive it. A signal sets a flag, which long loops of compiled code and of the library read.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

static SIGNALLED: AtomicBool = AtomicBool::new(false);
static NEVER: AtomicBool = AtomicBool::new(false);
/// The address of the host's own handler.
static HOST_HANDLER: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SHOULD_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// While it exists, SIGINT pauses the work of this thread, as well as reaching the host's handler.
pub struct Listener(libc::sigaction);

extern "C" fn on_signal(signal: c_int) {
    // SAFETY: `start` stored a handler of this type before it installed this one.
    let host = unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(HOST_HANDLER.load(Relaxed)) };
    host(signal);
    SIGNALLED.store(true, Relaxed);
}

fn own_handler() -> usize {
    on_signal as extern "C" fn(c_int) as usize
}

/// Gives the action that there was.
fn exchange(new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros are a valid `sigaction`, and `new` holds the host's handler or ours.
    unsafe {
        let mut old = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, new.map_or(std::ptr::null(), std::ptr::from_ref), &raw mut old);
        old
    }
}

impl Listener {
    /// After each signal, `should_stop` decides whether the work fails or is done again. Only the main thread listens, and only
    /// if the host has a plain handler.
    pub fn start(should_stop: fn() -> bool) -> Option<Self> {
        let host = (rustix::thread::gettid() == rustix::process::getpid()).then(|| exchange(None))?;
        if [libc::SIG_DFL, libc::SIG_IGN, own_handler()].contains(&host.sa_sigaction)
            || host.sa_flags & libc::SA_SIGINFO != 0
        {
            return None;
        }
        HOST_HANDLER.store(host.sa_sigaction, Relaxed);
        SIGNALLED.store(false, Relaxed);
        SHOULD_STOP.set(Some(should_stop));
        exchange(Some(&libc::sigaction { sa_sigaction: own_handler(), ..host }));
        Some(Self(host))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        SHOULD_STOP.set(None);
        // The host may have installed another meanwhile.
        if exchange(None).sa_sigaction == own_handler() {
            exchange(Some(&self.0));
        }
    }
}

/// Runs `work`, which may end early once the flag is set, until it has run undisturbed.
pub fn undisturbed<T>(mut work: impl FnMut(&'static AtomicBool) -> T) -> Result<T, Interrupted> {
    let flag = if SHOULD_STOP.get().is_some() { &SIGNALLED } else { &NEVER };
    loop {
        check()?;
        let result = work(flag);
        if !flag.load(Relaxed) {
            return Ok(result);
        }
    }
}

pub fn check() -> Result<(), Interrupted> {
    if SHOULD_STOP.get().is_some_and(|should_stop| SIGNALLED.swap(false, Relaxed) && should_stop()) {
        SIGNALLED.store(true, Relaxed);
        return Err(Interrupted);
    }
    Ok(())
}
