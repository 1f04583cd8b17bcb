//! Carries out a [`HostPlan`] on either kind of device, after checking the arguments.
#![allow(unsafe_code)]

use lowering::{Grid, HostPlan};
use mdh::{Cells, CheckId, Kernel, ScalarType};
use values::Array;

use super::driver::{Code, Launch, Module};
use super::{Buffer, Device, Error, object};
use crate::call::{CallError, NO_FAILURE, Outcome, Signature, Timing};

/// CUDA's limit for the first dimension of a grid.
const MOST_BLOCKS: u32 = i32::MAX as u32;

pub struct LoadedKernel {
    kernel: Kernel,
    plan: HostPlan,
    module: Box<dyn Module>,
    device: Device,
    /// Kept from the last call.
    prepared: Option<Prepared>,
    poisons_scratch: bool,
    fences_copies: bool,
    /// Whether the device has taken its launches, which it may refuse for their size.
    has_run: bool,
}

/// How often a kernel is called, and whether that is waited for.
#[derive(Clone, Copy)]
pub enum Calls {
    /// So many back to back, which are waited for and timed.
    Timed(u32),
    /// One. It is waited for only if it can fail, so that its error is met at its own place.
    Enqueued,
}

/// What depends only on the size arguments.
struct Prepared {
    signature: Signature,
    launches: Vec<Launch>,
}

impl LoadedKernel {
    /// `source` and `plan` must have been generated from `kernel`. They are trusted as machine code is.
    pub fn from_source(device: &Device, kernel: &Kernel, source: &str, plan: HostPlan) -> Result<Self, Error> {
        Self::new(device, kernel, Code::Source(source), plan)
    }

    /// `object` must come from [`Device::compile`], for `kernel`.
    pub fn load(device: &Device, kernel: &Kernel, object: &[u8]) -> Result<Self, Error> {
        let (header, code) = object::unpack(object).ok_or_else(|| Error::Compilation("it is no object".into()))?;
        // A newer compiler may have mended a fault. Without any, what there is must do.
        if let Some((own, current)) = header.compiler.zip(device.driver().compiler()).filter(|(own, now)| own != now) {
            return Err(Error::Compilation(format!("it is from {own}, not {current}")));
        }
        Self::new(device, kernel, code, header.plan)
    }

    fn new(device: &Device, kernel: &Kernel, code: Code<'_>, plan: HostPlan) -> Result<Self, Error> {
        device.info().check_fit(&plan)?;
        Ok(Self {
            kernel: kernel.clone(),
            module: device.driver().load(code, &plan.grids)?,
            plan,
            device: device.clone(),
            prepared: None,
            poisons_scratch: false,
            fences_copies: false,
            has_run: false,
        })
    }

    /// Makes the next call start with NaNs in its scratch space, so that reading it too early shows.
    pub fn poison_scratch(&mut self) {
        self.poisons_scratch = true;
    }

    /// From now on, [`Self::call`] makes its copies [`Buffer::fenced`]. A simulator that checks each access
    /// sees more without.
    pub fn fence_copies(&mut self) {
        self.fences_copies = true;
    }

    /// Copies all buffers to the device, and the outputs back. Every extent must be at least 1.
    pub fn call(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(), CallError> {
        self.run_on_copies(sizes, inputs, outputs, 1)?.1.map_or(Ok(()), |check| Err(CallError::Failed(check)))
    }

    pub(crate) fn run_on_copies(
        &mut self,
        sizes: &[i64],
        inputs: &[Cells],
        outputs: &mut [&mut [u8]],
        times: u32,
    ) -> Outcome {
        let copy = |cells| Buffer::uploaded(&self.device, cells, self.fences_copies);
        let inputs = inputs.iter().copied().map(copy).collect::<Result<Vec<_>, _>>()?;
        let written = outputs.iter().map(|bytes| Cells { ty: ScalarType::Ui8, bytes });
        let mut copies = written.map(copy).collect::<Result<Vec<_>, _>>()?;
        let outcome =
            self.run(sizes, &Vec::from_iter(&inputs), &mut Vec::from_iter(&mut copies), Calls::Timed(times))?;
        for (copy, bytes) in copies.iter().zip(outputs) {
            copy.download(bytes)?;
        }
        Ok(outcome)
    }

    /// As [`Self::run`]. The arrays are brought to the device, and stay there.
    pub fn run_on_arrays(&mut self, sizes: &[i64], arrays: &[&Array], outputs: &mut [Array], calls: Calls) -> Outcome {
        self.prepare(sizes)?;
        let inputs = arrays
            .iter()
            .map(|array| array.on_device(|host| Buffer::holding(&self.device, array.ty(), array.bytes(), host)))
            .collect::<Result<Vec<_>, _>>()?;
        // An array stays on the first device that it came to. Any other gets a copy for the call.
        let mut copies = Vec::new();
        for (array, buffer) in arrays.iter().zip(&inputs) {
            let is_elsewhere = *buffer.device() != self.device;
            copies.push(if is_elsewhere { Some(Buffer::copy_of(&self.device, array.fetch()?)?) } else { None });
        }
        let inputs: Vec<_> = inputs.into_iter().zip(&copies).map(|(own, copy)| copy.as_ref().unwrap_or(own)).collect();
        let mut written = Vec::new();
        for (array, (output, _)) in outputs.iter_mut().zip(self.kernel.outputs()) {
            let (ty, bytes) = (array.ty(), array.bytes());
            written.push(array.on_device_mut(|host| {
                match self.kernel.written_cells(output, sizes) >= bytes / ty.bytes() {
                    true => Buffer::new(&self.device, ty, bytes),
                    false => Buffer::holding(&self.device, ty, bytes, host),
                }
            })?);
        }
        self.run(sizes, &inputs, &mut written, calls)
    }

    /// Returns the time of the calls, if they were waited for, and the check that failed.
    /// If any buffer is fenced, so is the scratch space, and a write into a margin is an error.
    pub fn run(&mut self, sizes: &[i64], inputs: &[&Buffer], outputs: &mut [&mut Buffer], calls: Calls) -> Outcome {
        self.prepare(sizes)?;
        let prepared = self.prepared.as_ref().expect("it was just prepared");
        let buffers = inputs.iter().copied().chain(outputs.iter().map(|buffer| &**buffer));
        let types = inputs.iter().map(|buffer| buffer.ty());
        prepared.signature.check(&self.kernel, types, buffers.clone().map(|buffer| (0, buffer.bytes())))?;
        if buffers.clone().any(|buffer| *buffer.device() != self.device) {
            return Err(CallError::Arguments(format!("{} was given a buffer of another device", self.kernel.name)));
        }

        // Held only for the call, so that the kernels of a script do not each keep their own.
        let allocate = if buffers.clone().any(Buffer::is_fenced) { Buffer::fenced } else { Buffer::new };
        let mut scratch = allocate(&self.device, ScalarType::Ui8, self.plan.scratch_bytes.evaluate(sizes) as usize)?;
        if std::mem::take(&mut self.poisons_scratch) {
            scratch.fill(0xff)?;
        }
        let mut failed = NO_FAILURE.to_le_bytes();
        let mut status = Buffer::new(&self.device, ScalarType::Ui32, failed.len())?;
        if self.plan.can_fail {
            status.fill(0xff)?;
        }

        let times = if let Calls::Timed(times) = calls { times } else { 1 };
        let pointers = buffers.clone().chain([&scratch, &status]).map(Buffer::argument);
        let arguments: Vec<_> = pointers.chain(sizes.iter().map(|size| size.cast_unsigned())).collect();
        // SAFETY: these are the arguments that a `HostPlan` describes. The kernel's accesses were proved to stay
        // within its shapes at these sizes, each buffer was checked to hold its shape and to be this device's,
        // the scratch space is as large as the plan asks, and the borrows keep the outputs apart.
        let timing = unsafe {
            match calls {
                Calls::Enqueued if self.has_run => {
                    self.module.enqueue(&prepared.launches, &arguments).map(|()| Timing::default())
                }
                _ => self.module.run(&prepared.launches, &arguments, times),
            }
        }?;
        self.has_run = true;
        self.device.count(|traffic| {
            traffic.calls += times as usize;
            traffic.launches += times as usize * prepared.launches.len();
        });

        let names = self.kernel.arguments().map(|buffer| buffer.name.as_str());
        for (buffer, name) in buffers.zip(names).chain([(&scratch, "scratch")]) {
            if !buffer.is_intact()? {
                return Err(Error::Fault(format!("the kernel wrote outside its buffer `{name}`")).into());
            }
        }
        if self.plan.can_fail {
            status.download(&mut failed)?;
        }
        let failed = u32::from_le_bytes(failed);
        Ok((timing, (failed != NO_FAILURE).then(|| CheckId::from_u32(failed))))
    }

    fn prepare(&mut self, sizes: &[i64]) -> Result<(), CallError> {
        if self.prepared.as_ref().is_some_and(|prepared| prepared.signature.sizes == sizes) {
            return Ok(());
        }
        let signature = Signature::new(&self.kernel, sizes)?;
        let launch = |grid: &Grid| {
            let wanted = grid.blocks.evaluate(sizes);
            let blocks = u32::try_from(wanted).ok().filter(|blocks| (1..=MOST_BLOCKS).contains(blocks));
            let blocks = blocks.ok_or_else(|| {
                let name = &self.kernel.name;
                CallError::Arguments(format!("{name} needs {wanted} blocks, and a launch has 1 to {MOST_BLOCKS}"))
            })?;
            Ok(Launch {
                blocks,
                threads: grid.threads as u32,
                dynamic_shared_bytes: grid.dynamic_shared_bytes() as u32,
            })
        };
        let launches = self.plan.grids.iter().map(launch).collect::<Result<_, CallError>>()?;
        self.prepared = Some(Prepared { signature, launches });
        Ok(())
    }
}
