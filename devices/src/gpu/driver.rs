//! The little that OpenCL and CUDA each implement. Commands run in order, and handles free themselves.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ops::Range;

use lowering::Grid;

use super::Error;
use crate::Timing;

pub(super) trait Driver: Send + Sync {
    /// `bytes` bytes with `margin` more on either side. `bytes` is not 0, and `margin` is a multiple of a page.
    fn allocate(&self, bytes: usize, margin: usize) -> Result<Box<dyn Allocation>, Error>;

    /// A binary that [`Driver::load`] takes, in any process.
    fn compile(&self, source: &str) -> Result<Vec<u8>, Error>;

    /// Finds the entry of each grid.
    fn load(&self, code: Code<'_>, grids: &[Grid]) -> Result<Box<dyn Module>, Error>;

    /// Waits for all commands.
    fn finish(&self) -> Result<(), Error>;

    /// What [`Driver::compile`] uses, if that is installed apart from the driver.
    fn compiler(&self) -> Option<String> {
        None
    }

    /// Memory that another library owns.
    fn borrow(&self, _address: u64) -> Result<Box<dyn Allocation>, Error> {
        Err(Error::Unavailable(ONLY_CUDA.into()))
    }

    /// Later commands go to another library's stream, or else to the driver's own. They still run in order. Gives its handle.
    ///
    /// # Safety
    ///
    /// The stream must stay alive until the next switch.
    unsafe fn switch_stream(&self, _stream: Option<u64>) -> Result<u64, Error> {
        Err(Error::Unavailable(ONLY_CUDA.into()))
    }
}

const ONLY_CUDA: &str = "only CUDA shares its memory and streams with other libraries";

#[derive(Clone, Copy)]
pub(super) enum Code<'a> {
    Source(&'a str),
    Binary(&'a [u8]),
}

/// Offsets count from the start of the first margin. Ranges are not empty, and lie within the allocation.
pub(super) trait Allocation: Send + Sync {
    /// What a kernel is passed for the bytes between the margins.
    fn argument(&self) -> u64;

    fn upload(&self, offset: usize, bytes: &[u8]) -> Result<(), Error>;

    fn download(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error>;

    fn fill(&self, range: Range<usize>, byte: u8) -> Result<(), Error>;

    /// At a multiple of 4 bytes. As [`Allocation::fill`], it waits for nothing.
    fn set(&self, offset: usize, word: u32) -> Result<(), Error>;
}

pub(super) trait Module: Send {
    /// Launches each entry in turn, `times` times over, and waits for the last.
    ///
    /// # Safety
    ///
    /// `arguments` must be those that the entries take, with live allocations of this device that hold
    /// all that the code accesses. On some devices, the code runs in this process's own memory.
    unsafe fn run(&mut self, launches: &[Launch], arguments: &[u64], times: u32) -> Result<Timing, Error>;

    /// Launches each entry once, without waiting.
    ///
    /// # Safety
    ///
    /// As for [`Module::run`]. The allocations may be dropped at once.
    unsafe fn enqueue(&mut self, launches: &[Launch], arguments: &[u64]) -> Result<(), Error>;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Launch {
    pub blocks: u32,
    pub threads: u32,
    /// Only CUDA is told.
    pub dynamic_shared_bytes: u32,
}

pub(super) fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|error| Error::Compilation(error.to_string()))
}
