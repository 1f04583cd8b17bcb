//! A kernel's code together with buffers to time it on.

use std::time::Duration;

use anyhow::Result;
use devices::buffers::{Buffers, Guard};
use devices::{CallError, Loaded};
use frontend::Source;
use mdh::{Cells, Kernel};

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
    /// On the `given` inputs, or else on those that tuning would make. It has then run once, so its pages are there.
    pub fn new(device: &Device, kernel: &Kernel, given: Option<Vec<Cells>>, object: &[u8]) -> Result<Self> {
        let mut store = Store::new()?;
        let given = given.map(|inputs| Inputs::stored(&inputs, &mut store)).transpose()?;
        let (mut code, mut failure) = (device.load(kernel, object)?, None);
        for inputs in given.map_or_else(|| Inputs::generated(kernel, 0), |given| vec![given]) {
            let mut buffers = inputs.buffers(kernel, &[], Guard::None)?;
            device.adopt(&mut buffers, Guard::None)?;
            match code.repeat_on(&[], &mut buffers, 1)?.1 {
                None => return Ok(Self { code, buffers }),
                check => failure = check,
            }
        }
        Err(CallError::Failed(failure.expect("some inputs were tried")).into())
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
        let file = frontend::kernel::parse(&Source::new("probe.mdh", text))?;
        let kernel = &file.instantiate(&file.arguments(parameters.iter().copied())?)?.kernel;
        let mut decide = |name: &str, options: &[i64], preferred| {
            tasks.filter(|tasks| name == "tasks" && options.contains(tasks)).unwrap_or(preferred)
        };
        let config = lowering::configure(kernel, &[], &device.description().machine, &mut decide);
        let runner = Runner::new(device, kernel, None, &device.compile(kernel, &config)?)?;
        Ok(Self { runner, work: Work::of(kernel, &[]), seconds: f64::INFINITY })
    }

    pub fn sample(&mut self) -> Result<()> {
        self.seconds = self.seconds.min(timing::sample(|times| self.runner.run(times))?);
        Ok(())
    }
}
