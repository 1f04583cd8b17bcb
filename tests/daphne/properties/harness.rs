//! Compiling a kernel under a random configuration, and calling it between guard pages or on a device.

use codegen::Dialect;
use devices::cpu::{Flush, Guarded, LoadedKernel, Threads};
use devices::{CallError, gpu};
use lowering::{Config, Decide};
use machine::{Gpu, Machine};
use mdh::{Cells, CheckId, Kernel, reference};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::shim::Shim;
use crate::generator::Call;
use crate::support;

/// In every byte of an output before a call.
const POISON: u8 = 0xa5;

#[derive(Clone, Copy, Debug)]
pub enum Space {
    Default,
    /// What the tuner can reach.
    Searched,
    Arbitrary,
}

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(!seed))
    }

    pub fn one_of<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.0.random_range(0..options.len())]
    }
}

impl Decide for Dice {
    fn choose(&mut self, _: &str, options: &[i64], _: i64) -> i64 {
        self.one_of(options)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Cpu,
    OpenCl,
    /// OpenCL, in a process that Oclgrind started.
    Oclgrind,
    CudaShim,
}

impl Target {
    /// If not, the test has said that it skips.
    pub fn is_present(self) -> bool {
        match self {
            Self::Cpu => true,
            Self::OpenCl => support::opencl().is_some(),
            Self::Oclgrind => support::program("oclgrind").is_some(),
            Self::CudaShim => support::program("c++").is_some(),
        }
    }

    /// One whose code this target can run.
    pub fn random_machine(self, dice: &mut Dice) -> Machine {
        if self == Self::Cpu {
            let host = Machine::host(dice.one_of(&[1, 2, 3]));
            let (l1_bytes, l2_bytes) = dice.one_of(&[(1 << 10, 8 << 10), (32 << 10, 1 << 20)]);
            let (vector_bytes, vector_registers) = dice.one_of(&[(16, 16), (32, 16), (64, 32)]);
            let dots = if vector_bytes <= host.vector_bytes { host.dots.clone() } else { Vec::new() };
            return Machine {
                vector_bytes,
                vector_registers,
                dots,
                l1_bytes,
                l2_bytes,
                l3_bytes: 2 * l2_bytes,
                rates: Default::default(),
                ..host
            };
        }
        let (threads_per_block, shared_bytes) = dice.one_of(&[(64, 4 << 10), (256, 16 << 10), (1024, 32 << 10)]);
        let (has_shuffles, is_emulated) = (self == Self::CudaShim, dice.one_of(&[false, false, false, true]));
        let kind = if self == Self::CudaShim { Gpu::of_capability(dice.one_of(&[70, 80, 86])) } else { Gpu::NVIDIA };
        let gpu = Gpu { threads_per_block, shared_bytes, has_shuffles, is_emulated, ..kind };
        Machine::of_gpu(dice.one_of(&[4, 16, 132]), gpu)
    }
}

impl Space {
    pub fn draw(self, kernel: &Kernel, sizes: &[i64], machine: &Machine, dice: &mut Dice) -> Config {
        match self {
            Self::Default => lowering::default_config(kernel, sizes, machine),
            Self::Searched => lowering::configure(kernel, sizes, machine, dice),
            Self::Arbitrary => lowering::arbitrary_config(kernel, sizes, machine, dice),
        }
    }
}

pub struct Compiled<'a> {
    kernel: &'a Kernel,
    target: Target,
    tolerance: f64,
    code: Code,
}

enum Code {
    Cpu(LoadedKernel, Threads),
    Device(gpu::LoadedKernel),
    Shim(Shim),
}

impl<'a> Compiled<'a> {
    /// For a random machine. Everything needed to understand a crash is printed before it can happen.
    pub fn random(kernel: &'a Kernel, sizes: &[i64], space: Space, seed: u64, target: Target) -> Self {
        let mut dice = Dice::new(seed);
        let machine = target.random_machine(&mut dice);
        eprintln!("---- {space:?} configuration for sizes {sizes:?} on {}", machine.description());
        Self::new(kernel, &space.draw(kernel, sizes, &machine, &mut dice), &machine, target)
    }

    pub fn new(kernel: &'a Kernel, config: &Config, machine: &Machine, target: Target) -> Self {
        eprintln!("{config}");
        eprint!("{}", lowering::schedule(kernel, config).unwrap());
        let program = lowering::lower(kernel, config, machine).unwrap();
        let code = match target {
            Target::Cpu => {
                let object = codegen::compile(&program).unwrap_or_else(|error| panic!("{error}"));
                Code::Cpu(LoadedKernel::load(kernel, &object).unwrap(), Threads::new(machine.threads))
            }
            Target::OpenCl | Target::Oclgrind => {
                let (device, source) = (support::opencl().unwrap(), codegen::device_source(&program, Dialect::OpenCl));
                assert_eq!(device.info().name.contains("Oclgrind"), target == Target::Oclgrind);
                let loaded = gpu::LoadedKernel::from_source(&device, kernel, &source, program.host_plan());
                let mut loaded = loaded.unwrap_or_else(|error| panic!("{error}"));
                if target == Target::OpenCl {
                    loaded.fence_copies();
                }
                Code::Device(loaded)
            }
            Target::CudaShim => {
                Code::Shim(Shim::new(&program, kernel.size_arguments == 0 && kernel.points(&[]) > 1 << 23))
            }
        };
        Self { kernel, target, tolerance: config.tolerance(), code }
    }

    pub fn output_cells<'b>(&self, outputs: &'b [Guarded]) -> Vec<Cells<'b>> {
        self.kernel.outputs().zip(outputs).map(|((_, buffer), bytes)| Cells { ty: buffer.ty, bytes }).collect()
    }

    /// With a guard page just after every buffer, or just before it.
    pub fn call(&mut self, call: &Call, flush: Flush) -> Result<Vec<Guarded>, CheckId> {
        let guarded = |bytes: &[u8]| {
            let mut buffer = Guarded::new(bytes.len(), flush).unwrap();
            buffer.copy_from_slice(bytes);
            buffer
        };
        let inputs: Vec<_> = call.inputs.iter().map(|bytes| guarded(bytes)).collect();
        let lengths = self.kernel.outputs().map(|(_, buffer)| buffer.cells(&call.sizes) * buffer.ty.bytes());
        let mut outputs: Vec<_> = lengths.map(|length| guarded(&vec![POISON; length])).collect();
        let mut targets: Vec<_> = outputs.iter_mut().map(|output| &mut output[..]).collect();
        let cells = input_cells(self.kernel, &inputs);
        let outcome = match &mut self.code {
            Code::Cpu(loaded, threads) => {
                loaded.poison_scratch();
                loaded.call(threads, &call.sizes, &cells, &mut targets)
            }
            Code::Device(loaded) => {
                loaded.poison_scratch();
                loaded.call(&call.sizes, &cells, &mut targets)
            }
            Code::Shim(shim) => shim.call(&call.sizes, &cells, &mut targets).map_err(CallError::Failed),
        };
        assert!(inputs.iter().zip(&call.inputs).all(|(after, before)| after[..] == before[..]), "an input was changed");
        match outcome {
            Ok(()) => Ok(outputs),
            Err(CallError::Failed(check)) => Err(check),
            Err(error) => panic!("{error}"),
        }
    }

    pub fn assert_agrees(&mut self, call: &Call, expected: &reference::Expected) {
        let Some(outputs) = self.allowed_outputs(call, Flush::End, expected) else { return };
        let cells = self.output_cells(&outputs);
        expected.loosened(self.tolerance).compare(&cells).unwrap_or_else(|mismatch| panic!("{mismatch}"));
        for (number, output) in cells.iter().enumerate() {
            let (mut rest, width) = (output.bytes.to_vec(), output.ty.bytes());
            expected.cells(number).iter().for_each(|cell| rest[cell.index * width..][..width].fill(POISON));
            let stray = rest.iter().position(|&byte| byte != POISON).map(|byte| byte / width);
            assert_eq!(stray, None, "output {number} was written outside its view");
        }
        // Oclgrind is slow, and finds races in one run.
        if self.target != Target::Oclgrind {
            let again = self.allowed_outputs(call, Flush::Start, expected).expect("it passed its checks before");
            assert!(outputs.iter().zip(again).all(|(first, second)| **first == *second), "two runs differ");
        }
    }

    fn allowed_outputs(&mut self, call: &Call, flush: Flush, expected: &reference::Expected) -> Option<Vec<Guarded>> {
        let outcome = self.call(call, flush);
        let failure = outcome.as_ref().err().copied();
        assert!(expected.allows(failure), "the failure is {failure:?}, not {:?}", expected.failure);
        outcome.ok()
    }
}

pub fn input_cells<'a>(kernel: &Kernel, inputs: &'a [impl std::ops::Deref<Target = [u8]>]) -> Vec<Cells<'a>> {
    kernel.inputs().zip(inputs).map(|((_, buffer), bytes)| Cells { ty: buffer.ty, bytes }).collect()
}

/// Compiles once for each of `spaces`, for the sizes of the first call, and makes every call.
pub fn check(kernel: &Kernel, calls: &[Call], spaces: &[Space], seed: u64, target: Target) {
    let interpret = |call: &Call| reference::run(kernel, &call.sizes, &input_cells(kernel, &call.inputs));
    let expected: Vec<_> = calls.iter().map(interpret).collect();
    for (number, &space) in (0..).zip(spaces) {
        let mut compiled =
            Compiled::random(kernel, &calls[0].sizes, space, seed * spaces.len() as u64 + number, target);
        for (call, expected) in calls.iter().zip(&expected) {
            eprintln!("called with sizes {:?}", call.sizes);
            compiled.assert_agrees(call, expected);
        }
    }
}
