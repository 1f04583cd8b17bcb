//! What a call of compiled code must satisfy, on any device.

use std::time::Duration;

use machine::DeviceError;
use mdh::{Cells, CheckId, Kernel, ScalarType};
use values::{FetchError, OutOfMemory};

/// What compiled code reports in place of the lowest check that failed.
pub(crate) const NO_FAILURE: u32 = u32::MAX;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the kernel failed {0}")]
    Failed(CheckId),
    #[error("{0}")]
    Arguments(String),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error(transparent)]
    Interrupted(#[from] values::interrupt::Interrupted),
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl From<FetchError> for CallError {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::Memory(error) => error.into(),
            FetchError::Device(error) => error.into(),
            FetchError::Interrupted(error) => error.into(),
            FetchError::Ranks(why) | FetchError::Decoding(why) => Self::Arguments(why),
        }
    }
}

/// Of calls made back to back, by the clock of the device that ran them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// From the start of the first launch to the end of the last.
    pub span: Duration,
    /// Of one call, without the gaps between its launches, in which a driver may be compiling on a first call.
    pub busy: Duration,
}

/// The time of some calls, without that of moving their arguments, and the check that failed.
pub type Outcome = Result<(Timing, Option<CheckId>), CallError>;

/// Size arguments at which a kernel's accesses were proved to stay within its buffers.
pub(crate) struct Signature {
    pub sizes: Vec<i64>,
    /// The least length of each input, then of each output.
    bytes: Vec<usize>,
}

impl Signature {
    pub fn new(kernel: &Kernel, sizes: &[i64]) -> Result<Self, CallError> {
        if sizes.len() != kernel.size_arguments || kernel.stages.iter().any(|stage| stage.points(sizes) == 0) {
            return Err(CallError::Arguments(format!(
                "{} needs {} sizes that leave no extent empty",
                kernel.name, kernel.size_arguments
            )));
        }
        kernel.verify_sizes(sizes).map_err(|invalid| CallError::Arguments(invalid.to_string()))?;
        let bytes = kernel.arguments().map(|buffer| buffer.bytes(sizes)).collect();
        Ok(Self { sizes: sizes.to_vec(), bytes })
    }

    pub fn check_on_host(&self, kernel: &Kernel, inputs: &[Cells], outputs: &[&mut [u8]]) -> Result<(), CallError> {
        let given = inputs.iter().map(|cells| cells.bytes).chain(outputs.iter().map(|bytes| &**bytes));
        self.check(kernel, inputs.iter().map(|cells| cells.ty), given.map(|bytes| (bytes.as_ptr().addr(), bytes.len())))
    }

    /// `buffers` has the address and length of each input, then of each output.
    pub fn check(
        &self,
        kernel: &Kernel,
        input_types: impl Iterator<Item = ScalarType>,
        buffers: impl Iterator<Item = (usize, usize)> + Clone,
    ) -> Result<(), CallError> {
        if !input_types.eq(kernel.inputs().map(|(_, buffer)| buffer.ty)) || buffers.clone().count() != self.bytes.len()
        {
            return Err(CallError::Arguments(format!(
                "{} was given the wrong number or types of buffers",
                kernel.name
            )));
        }
        for (((address, length), &needed), buffer) in buffers.zip(&self.bytes).zip(kernel.arguments()) {
            if length < needed || (needed > 0 && !address.is_multiple_of(buffer.ty.bytes())) {
                return Err(CallError::Arguments(format!(
                    "{} needs {needed} bytes, aligned for {}",
                    buffer.name, buffer.ty
                )));
            }
        }
        Ok(())
    }
}
