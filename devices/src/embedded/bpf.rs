//! Runs eBPF in the interpreter of `rbpf`. Nothing is loaded into the host's kernel.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use codegen::bpf::{self, LOOP_TOO_LONG, MOST_BLOCK_BYTES, MOST_ITERATIONS};
use lowering::{BlockPlan, Config};
use machine::{DeviceError, Embedded};
use mdh::{Cells, Kernel, Size};
use object::{Object, ObjectSection};
use rbpf::EbpfVmMbuff;
use values::Memory;

use super::{Simulator, fault};
use crate::call::CallError;
use crate::framing::unpacked;

pub(super) struct Machine {
    kernel: Kernel,
    plan: BlockPlan,
    launches: Vec<Vec<u8>>,
}

/// The ELF object, and the block that it works on.
pub fn bpf_object(kernel: &Kernel, config: &Config) -> Result<(BlockPlan, Vec<u8>)> {
    let machine = machine::Machine::of_embedded(Embedded::Bpf);
    lowering::admit(kernel, &machine).map_err(|why| DeviceError::Unsuited(why.to_string()))?;
    let program = lowering::lower(kernel, config, &machine)?;
    let plan = program.block_plan(kernel);
    plan.bytes.constant().map_or(Ok(()), check_length)?;
    match bpf::object(&program, &plan) {
        Err(why @ codegen::Error::BeyondBpf(_)) => Err(DeviceError::Unsuited(why.to_string()).into()),
        object => Ok((plan, object?)),
    }
}

fn check_length(block_bytes: i64) -> Result<(), DeviceError> {
    let refusal = || DeviceError::Unsuited("the buffers of a program in eBPF must fit in 2 GiB".into());
    (block_bytes <= MOST_BLOCK_BYTES).then_some(()).ok_or_else(refusal)
}

impl Machine {
    pub fn load(kernel: &Kernel, object: &[u8]) -> Result<Self> {
        let (plan, object) = unpacked::<BlockPlan>(object)?;
        let object = object::File::parse(object)?;
        let launch =
            |number| Ok(object.section_by_name(&bpf::section(number)).context("a launch is missing")?.data()?.into());
        Ok(Self { kernel: kernel.clone(), launches: (0..plan.tasks.len()).map(launch).collect::<Result<_>>()?, plan })
    }
}

impl Simulator for Machine {
    fn run(
        &mut self,
        sizes: &[i64],
        inputs: &[Cells],
        outputs: &mut [&mut [u8]],
    ) -> Result<(Duration, u32), CallError> {
        let (plan, at) = (&self.plan, |size: &Size| size.evaluate(sizes) as usize);
        check_length(plan.bytes.evaluate(sizes))?;
        let mut block = Memory::zeroed(at(&plan.bytes))?;
        // This also says that no check has failed.
        block.fill(0xff);
        let mut put = |offset: usize, bytes: &[u8]| block[offset..][..bytes.len()].copy_from_slice(bytes);
        (1..).zip(&plan.words).for_each(|(number, word)| put(8 * number, &word.evaluate(sizes).to_le_bytes()));
        plan.constants.iter().for_each(|(offset, bytes)| put(at(offset), bytes));
        let lengths = self.kernel.arguments().map(|buffer| buffer.bytes(sizes));
        let places = Vec::from_iter(plan.arguments.iter().map(at).zip(lengths));
        let given = inputs.iter().map(|input| input.bytes).chain(outputs.iter().map(|output| &**output));
        places.iter().zip(given).for_each(|(&(offset, length), bytes)| put(offset, &bytes[..length]));

        let (start, data) = (Instant::now(), block.as_mut_ptr().expose_provenance() as u64);
        let data = data..data + block.len() as u64;
        for (code, tasks) in self.launches.iter().zip(&plan.tasks) {
            let mut machine = EbpfVmMbuff::new(Some(code)).map_err(fault)?;
            machine.register_allowed_memory(data.clone());
            for task in 0..at(tasks) as u64 {
                values::interrupt::check()?;
                let context = [data.start, data.end, task].map(u64::to_le_bytes);
                match machine.execute_program(&[], context.as_flattened()).map_err(fault)? {
                    0 => {}
                    LOOP_TOO_LONG => {
                        let why =
                            format!("a loop in eBPF whose length is not fixed may have {MOST_ITERATIONS} iterations");
                        return Err(DeviceError::Unsuited(why).into());
                    }
                    _ => return Err(fault("the program reached outside its block").into()),
                }
            }
        }
        let time = start.elapsed();
        for (output, &(offset, length)) in outputs.iter_mut().zip(&places[inputs.len()..]) {
            output[..length].copy_from_slice(&block[offset..][..length]);
        }
        Ok((time, u32::from_le_bytes(*block.first_chunk().expect("it starts with the status"))))
    }
}
