//! A compiled kernel that checks its arguments before it runs.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::transmute;
use std::time::Instant;

use mdh::{Cells, CheckId, Kernel};
use values::Memory;

use super::cache;
use super::image::{Image, LoadError};
use super::threads::{ParallelFor, Threads, daphne_parallel_for};
use crate::call::{CallError, NO_FAILURE, Outcome, Signature, Timing};

/// Little of a larger buffer is in the cache of any one core.
const MOST_HANDED_OVER: usize = 8 << 20;

// As the `codegen` crate documents them.
type Bytes = unsafe extern "C" fn(sizes: *const i64) -> i64;
type Run = unsafe extern "C" fn(*const *const u8, *const i64, *mut u8, ParallelFor, *const c_void) -> u32;

pub struct LoadedKernel {
    kernel: Kernel,
    run: Run,
    /// With the size of the space that it writes.
    prepare: Option<(Run, Bytes)>,
    /// Whether what that leaves serves all sizes.
    prepares_once: bool,
    scratch_bytes: Bytes,
    /// Holds the code behind these functions.
    _image: Image,
    prepared: Option<Prepared>,
    /// The number of the bound inputs that it is for, and what was prepared for others.
    binding: usize,
    other_bindings: HashMap<usize, Prepared>,
    poisons_scratch: bool,
}

/// What depends only on the size arguments, kept from the last call.
struct Prepared {
    signature: Signature,
    scratch_bytes: usize,
    kept: Memory,
    /// Whether that holds what follows from the bound inputs.
    has_constants: bool,
}

impl LoadedKernel {
    /// `object` must have been compiled from `kernel`. It is machine code, and is trusted as such.
    pub fn load(kernel: &Kernel, object: &[u8]) -> Result<Self, LoadError> {
        let image = Image::load(object)?;
        let (run, scratch_bytes) = (image.function("daphne_run")?, image.function("daphne_scratch_bytes")?);
        // SAFETY: the code generator defines these two symbols as functions of these types.
        let (run, scratch_bytes) =
            unsafe { (transmute::<*const u8, Run>(run), transmute::<*const u8, Bytes>(scratch_bytes)) };
        let prepare = || -> Result<_, LoadError> {
            let (prepare, bytes) = (image.function("daphne_prepare")?, image.function("daphne_kept_bytes")?);
            // SAFETY: as above.
            Ok(unsafe { (transmute::<*const u8, Run>(prepare), transmute::<*const u8, Bytes>(bytes)) })
        };
        let prepare = (!kernel.bound.is_empty()).then(prepare).transpose()?;
        Ok(Self {
            kernel: kernel.clone(),
            run,
            prepare,
            prepares_once: image.function("daphne_prepares_once").is_ok(),
            scratch_bytes,
            _image: image,
            prepared: None,
            binding: 0,
            other_bindings: HashMap::new(),
            poisons_scratch: false,
        })
    }

    /// Makes the next call start with NaNs in its scratch space, so that reading it too early shows.
    pub fn poison_scratch(&mut self) {
        self.poisons_scratch = true;
    }

    /// See [`crate::Code::call_between`].
    pub fn arrange_caches(&self, threads: &Threads, [inputs, outputs]: [&[Cells]; 2], has_cold_weights: bool) {
        let inputs =
            self.kernel.inputs().zip(inputs).map(|((id, _), cells)| (self.kernel.bound.contains(&id), cells.bytes));
        let kept = self.prepared.iter().map(|prepared| (true, &prepared.kept[..]));
        for (is_weight, bytes) in kept.chain(outputs.iter().map(|cells| (false, cells.bytes))).chain(inputs) {
            if !is_weight && bytes.len() <= MOST_HANDED_OVER {
                cache::hand_over(threads, bytes);
            } else if is_weight && has_cold_weights {
                cache::evict(threads, bytes);
            }
        }
    }

    /// See [`crate::Code::select_binding`].
    pub fn select_binding(&mut self, number: usize, is_new: bool) {
        if self.prepare.is_some() && number != self.binding {
            self.other_bindings.extend(self.prepared.take().map(|prepared| (self.binding, prepared)));
            (self.binding, self.prepared) = (number, self.other_bindings.remove(&number));
        }
        self.prepared.iter_mut().for_each(|prepared| prepared.has_constants &= !is_new);
    }

    /// Every extent must be at least 1, and bound inputs must hold the same in every call.
    pub fn call(
        &mut self,
        threads: &Threads,
        sizes: &[i64],
        inputs: &[Cells],
        outputs: &mut [&mut [u8]],
    ) -> Result<(), CallError> {
        self.enter(Some(self.run), threads, sizes, inputs, outputs)
    }

    /// Does what is left to do before the first call, and then runs `entry`.
    fn enter(
        &mut self,
        entry: Option<Run>,
        threads: &Threads,
        sizes: &[i64],
        inputs: &[Cells],
        outputs: &mut [&mut [u8]],
    ) -> Result<(), CallError> {
        let prepared = match self.prepared.take() {
            Some(prepared) if prepared.signature.sizes == sizes => prepared,
            other => {
                threads.forget_durations();
                self.prepare(sizes, other)?
            }
        };
        let prepared = self.prepared.insert(prepared);
        prepared.signature.check_on_host(&self.kernel, inputs, outputs)?;
        let written = outputs.iter_mut().map(|bytes| bytes.as_mut_ptr().cast_const());
        let pointers: Vec<_> = inputs.iter().map(|cells| cells.bytes.as_ptr()).chain(written).collect();
        let mut scratch = threads.scratch.borrow_mut();
        scratch.take_if(|scratch| scratch.len() < prepared.scratch_bytes);
        let scratch = match &mut *scratch {
            Some(scratch) => scratch,
            none => none.insert(Memory::zeroed(prepared.scratch_bytes)?),
        };
        if std::mem::take(&mut self.poisons_scratch) {
            scratch[..prepared.scratch_bytes].fill(0xff);
            prepared.kept.fill(0xff);
            prepared.has_constants = false;
        }
        let mut run = |entry: Run| {
            values::interrupt::undisturbed(|is_interrupted| {
                let (pool, scratch) = (threads.call(is_interrupted, prepared.kept.as_mut_ptr()), scratch.as_mut_ptr());
                // SAFETY: the kernel's accesses were proved to stay within its shapes at these sizes, each buffer was
                // checked to hold its shape, both spaces are as large as the code asked for, and the borrows
                // keep the outputs apart from each other and from the inputs. A loop that is interrupted leaves stale cells,
                // but every position that is loaded from memory is checked or clamped.
                unsafe {
                    entry(pointers.as_ptr(), sizes.as_ptr(), scratch, daphne_parallel_for, (&raw const pool).cast())
                }
            })
        };
        self.prepare.filter(|_| !prepared.has_constants).map(|(prepare, _)| run(prepare)).transpose()?;
        prepared.has_constants = true;
        match entry.map_or(Ok(NO_FAILURE), run)? {
            NO_FAILURE => Ok(()),
            check => Err(CallError::Failed(CheckId::from_u32(check))),
        }
    }

    /// Makes `times` calls back to back. Returns their time, and the check that failed.
    pub fn run(
        &mut self,
        threads: &Threads,
        sizes: &[i64],
        inputs: &[Cells],
        outputs: &mut [&mut [u8]],
        times: u32,
    ) -> Outcome {
        if self.prepare.is_some() {
            self.enter(None, threads, sizes, inputs, outputs)?;
        }
        let (mut failure, start) = (None, Instant::now());
        for _ in 0..times {
            match self.call(threads, sizes, inputs, outputs) {
                Err(CallError::Failed(check)) => failure = Some(check),
                other => other?,
            }
        }
        let span = start.elapsed();
        Ok((Timing { span, busy: span / times.max(1) }, failure))
    }

    fn prepare(&self, sizes: &[i64], old: Option<Prepared>) -> Result<Prepared, CallError> {
        let signature = Signature::new(&self.kernel, sizes)?;
        // SAFETY: it reads one number for each size argument.
        let bytes = |bytes: Bytes| unsafe { bytes(sizes.as_ptr()) } as usize;
        let (scratch_bytes, needed) = (bytes(self.scratch_bytes), self.prepare.map_or(0, |(_, kept)| bytes(kept)));
        let (kept, has_constants) = match old.filter(|old| old.kept.len() >= needed) {
            Some(old) => (old.kept, old.has_constants && self.prepares_once),
            None => (Memory::zeroed(needed)?, false),
        };
        Ok(Prepared { signature, scratch_bytes, kept, has_constants })
    }
}
