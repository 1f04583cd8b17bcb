//! A kernel's code together with buffers to time it on.

use std::time::Duration;

use anyhow::{Result, anyhow};
use devices::Loaded;
use devices::buffers::{Buffers, Guard};
use engine::kernel_call::KernelCall;
use engine::target::Device;
use engine::tune::inputs::{Inputs, Store};

pub struct Runner {
    code: Loaded,
    buffers: Buffers,
}

impl Runner {
    /// On the call's inputs, or else on those that tuning would make. It has then run once, so its pages are there.
    pub fn new(device: &Device, call: &KernelCall, object: &[u8]) -> Result<Self> {
        let (kernel, mut store) = (call.kernel(), Store::new()?);
        let given = call.inputs().map(|inputs| Inputs::stored(&inputs, &mut store)).transpose()?;
        let (mut code, mut failure) = (device.load(kernel, object)?, None);
        for inputs in given.map_or_else(|| Inputs::generated(kernel, 0), |given| vec![given]) {
            let mut buffers = inputs.buffers(kernel, &[], Guard::None)?;
            device.adopt(&mut buffers, Guard::None)?;
            match code.repeat_on(&[], &mut buffers, 1)?.1 {
                None => return Ok(Self { code, buffers }),
                check => failure = check,
            }
        }
        Err(anyhow!(
            "it fails on its inputs:\n{}",
            call.explain(devices::CallError::Failed(failure.expect("some inputs were tried")))
        ))
    }

    pub fn run(&mut self, times: u32) -> Result<Duration> {
        Ok(self.code.repeat_on(&[], &mut self.buffers, times)?.0.span)
    }
}
