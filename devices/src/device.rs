//! What every device can do.

use anyhow::Result;
use lowering::Config;
use mdh::{Cells, Kernel};
use values::Array;

use crate::buffers::{Buffers, Guard};
use crate::call::{CallError, Outcome, Timing};
use crate::description::Description;
use crate::gpu::{self, Traffic};

/// An open target.
pub trait Device {
    fn describe(&self) -> Description;

    /// An object for [`Self::load`], in this process or another.
    fn compile(&self, kernel: &Kernel, config: &Config) -> Result<Vec<u8>>;

    /// The same, for a search, whose times may need work that a mere run can do without.
    fn compile_for_tuning(&self, kernel: &Kernel, config: &Config) -> Result<Vec<u8>> {
        self.compile(kernel, config)
    }

    fn load(&self, kernel: &Kernel, object: &[u8]) -> Result<Loaded>;

    /// Moves them to where its code reads them.
    fn adopt(&self, _: &mut Buffers, _: Guard) -> Result<()> {
        Ok(())
    }

    /// What has crossed to its own memory and back, if it has any.
    fn traffic(&self) -> Option<Traffic> {
        self.as_gpu().map(gpu::Device::traffic)
    }

    /// Waits for the calls that [`Code::enqueue`] has left running.
    fn finish(&self) -> Result<(), gpu::Error> {
        self.as_gpu().map_or(Ok(()), gpu::Device::finish)
    }

    fn as_gpu(&self) -> Option<&gpu::Device> {
        None
    }
}

pub type Loaded = Box<dyn Code>;

/// A kernel that is ready to be called.
pub trait Code {
    /// Makes `times` calls back to back, on the caller's own memory.
    fn repeat_in_place(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]], times: u32) -> Outcome;

    /// The same on arrays. It brings them to where the code runs, and leaves them there.
    fn repeat(&mut self, sizes: &[i64], inputs: &[&Array], outputs: &mut [Array], times: u32) -> Outcome {
        let inputs = inputs.iter().map(|array| array.fetch()).collect::<Result<Vec<_>, _>>()?;
        let mut outputs = outputs.iter_mut().map(Array::fetch_mut).collect::<Result<Vec<_>, _>>()?;
        self.repeat_in_place(sizes, &inputs, &mut outputs, times)
    }

    /// The same on buffers that its device has adopted.
    fn repeat_on(&mut self, sizes: &[i64], buffers: &mut Buffers, times: u32) -> Outcome {
        let (inputs, mut outputs) = buffers.host_arguments();
        self.repeat_in_place(sizes, &inputs, &mut outputs, times)
    }

    /// One call as between the other kernels of a model, where the device can arrange that. Each core has its share of the
    /// buffers that pass between them. With cold weights, no cache has the bound inputs or what it has made of them.
    fn call_between(&mut self, sizes: &[i64], buffers: &mut Buffers, _has_cold_weights: bool) -> Outcome {
        self.repeat_on(sizes, buffers, 1)
    }

    /// One call on the caller's own memory.
    fn call_in_place(&mut self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(), CallError> {
        self.repeat_in_place(sizes, inputs, outputs, 1)?.1.map_or(Ok(()), |check| Err(CallError::Failed(check)))
    }

    /// Makes the next call start with NaNs in its scratch space, so that reading it too early shows.
    fn poison_scratch(&mut self);

    /// Later calls use what was prepared from the bound inputs under this number, and prepare that again if it `is_new`.
    /// Code that prepares in every call need do nothing.
    fn select_binding(&mut self, _number: usize, _is_new: bool) {}

    /// What only a simulator can say of the latest call.
    fn report(&self) -> Option<String> {
        None
    }

    fn as_gpu(&mut self) -> Option<&mut gpu::LoadedKernel> {
        None
    }

    /// As [`Self::call`], but it may return before the call has ended. Whatever reads the outputs waits for it.
    fn enqueue(&mut self, sizes: &[i64], inputs: &[&Array], outputs: &mut [Array]) -> Result<(), CallError> {
        let Some(code) = self.as_gpu() else { return self.call(sizes, inputs, outputs).map(drop) };
        let (_, failure) = code.run_on_arrays(sizes, inputs, outputs, gpu::Calls::Enqueued)?;
        failure.map_or(Ok(()), |check| Err(CallError::Failed(check)))
    }

    fn call(&mut self, sizes: &[i64], inputs: &[&Array], outputs: &mut [Array]) -> Result<Timing, CallError> {
        let (timing, failure) = self.repeat(sizes, inputs, outputs, 1)?;
        failure.map_or(Ok(timing), |check| Err(CallError::Failed(check)))
    }
}
