//! A device's primary context, which other libraries in the process share. It is current only while we call the driver.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use super::devices::{check, check_process};
use super::queue::Queue;
use crate::gpu::Error;

pub(super) struct Context {
    handle: sys::CUcontext,
    device: sys::CUdevice,
    /// `None` only while the context is made or dropped.
    queue: Mutex<Option<Queue>>,
}

// SAFETY: the driver API is thread-safe, and the handles belong to the context, not to a thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(device: sys::CUdevice) -> Result<Self, Error> {
        let mut handle = null_mut();
        check_process()?;
        // SAFETY: it writes one handle.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&raw mut handle, device) })?;
        let mut context = Self { handle, device, queue: Mutex::default() };
        context.queue = Some(context.as_current(Queue::new)?).into();
        Ok(context)
    }

    /// Runs `work` with this context current, and then restores the caller's.
    pub fn enter<T>(&self, work: impl FnOnce(&mut Queue) -> Result<T, Error>) -> Result<T, Error> {
        self.as_current(|| {
            work(self.queue.lock().unwrap_or_else(PoisonError::into_inner).as_mut().expect("it is open"))
        })
    }

    fn as_current<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        check_process()?;
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.handle) })?;
        let (outcome, mut popped) = (work(), null_mut());
        // SAFETY: it writes one handle.
        unsafe { sys::cuCtxPopCurrent_v2(&raw mut popped) };
        outcome
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let mut queue = self.queue.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        let close = || {
            queue = None;
            Ok(())
        };
        if self.as_current(close).is_ok() {
            // SAFETY: it undoes our one retention, and whatever lives in the context holds `self`.
            unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
        }
        // In a forked child, the driver must not be called.
        std::mem::forget(queue);
    }
}
