//! A kernel's code together with buffers to time it on.

use std::time::Duration;

use anyhow::{Result, anyhow};
use devices::Loaded;
use devices::buffers::{Buffers, Guard};
use frontend::Source;

use crate::kernel_call::KernelCall;
use crate::target::Device;
use crate::timing;
use crate::tune::inputs::{Inputs, Store};
use crate::work::Work;

/// The sum of a vector, whose speed is that of the memory that holds it.
pub const SUM: &str = "Sum<T | N> := out_view(s: (i) -> ()) o md_hom<N>(id, (+)) o inp_view(X: (i) -> (i))";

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

/// A kernel that measures a device, and its best time so far.
pub struct Probe {
    runner: Runner,
    pub work: Work,
    pub seconds: f64,
}

impl Probe {
    /// In its default configuration, but with so many `tasks` where it can have them.
    pub fn new(device: &Device, text: &str, parameters: &[(&str, &str)], tasks: Option<i64>) -> Result<Self> {
        let parameters = Vec::from_iter(parameters.iter().map(|&(name, value)| (name.into(), value.into())));
        let call = KernelCall::without_inputs(Source::new("probe.mdh", text), &parameters)?;
        let mut decide = |name: &str, options: &[i64], preferred| {
            tasks.filter(|tasks| name == "tasks" && options.contains(tasks)).unwrap_or(preferred)
        };
        let config = lowering::configure(call.kernel(), &[], &device.description().machine, &mut decide);
        let runner = Runner::new(device, &call, &device.compile(call.kernel(), &config)?)?;
        Ok(Self { runner, work: Work::of(call.kernel(), &[]), seconds: f64::INFINITY })
    }

    pub fn sample(&mut self) -> Result<()> {
        self.seconds = self.seconds.min(timing::sample(|times| self.runner.run(times))?);
        Ok(())
    }
}
