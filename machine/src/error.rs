//! The ways in which a device refuses work.

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    /// Something is not installed or not there. The text says what to do.
    #[error("{0}")]
    Unavailable(String),
    #[error("the device is out of memory ({0}): use smaller inputs, or --target cpu")]
    OutOfMemory(String),
    /// The code is right, but a block of it needs more than the device has.
    #[error("the device cannot run blocks of {threads} threads of this kernel: tune it, or use --target cpu")]
    BlockTooLarge { threads: usize },
    /// The kernel or its configuration is beyond the device.
    #[error("{0}")]
    Unsuited(String),
    #[error("the device's compiler refused the code:\n{0}")]
    Compilation(String),
    /// A fault in a kernel, or in the driver. The device may be unusable for the rest of the process.
    #[error("the device failed: {0}")]
    Fault(String),
}
