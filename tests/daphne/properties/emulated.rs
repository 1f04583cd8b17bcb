//! Libraries for other CPUs, run under qemu and compared with the reference interpreter.

use std::fs;
use std::ops::Range;
use std::process::Command;

use codegen::{Architecture, CpuModel};
use daphne::emit::{Cpu, Destination, Format, emit};
use lowering::Config;
use mdh::{Cells, CheckId, Kernel, Scalar, reference};

use super::harness::{Dice, Space, input_cells};
use crate::generator::{Call, Case};
use crate::support::{self, Finished, Sandbox};

const THREADS: usize = 3;

/// Kernels whose defaults use whole vectors, edges and threads.
const FAMILIAR: [(&str, &str); 5] = [
    (
        "f32",
        "K<T |> := out_view(C: (i,j,k) -> (i,j)) o md_hom<37, 61, 53>(*, (++, ++, +))
        o inp_view(A: (i,j,k) -> (i,k), B: (i,j,k) -> (k,j))",
    ),
    (
        "si8",
        "K<T |> := out_view(C<si32>: (i,j,k) -> (i,j)) o md_hom<37, 61, 53>(*, (++, ++, +))
        o inp_view(A: (i,j,k) -> (i,k), B: (i,j,k) -> (k,j))",
    ),
    ("si32", "K<T |> := out_view(S: (i) -> (i)) o md_hom<100003>(id, (scan(+))) o inp_view(X: (i) -> (i))"),
    ("f64", "K<T |> := out_view(S: (i) -> ()) o md_hom<100003>(id, (max)) o inp_view(X: (i) -> (3*i))"),
    (
        "f32",
        "fn f(x) = (exp(x), sin(x * 1e5), tanh(x), x ^ x, atan(x));
        K<T |> := out_view(A: (i) -> (i), B: (i) -> (i), C: (i) -> (i), D: (i) -> (i), E: (i) -> (i))
        o md_hom<1001>(f, (++)) o inp_view(X: (i) -> (i))",
    ),
];

fn familiar((ty, text): (&str, &str)) -> (Kernel, Call) {
    let file = frontend::kernel::parse(&frontend::Source::new("familiar.mdh", text)).unwrap();
    let kernel = file.instantiate(&file.arguments([("T", ty)]).unwrap()).unwrap().kernel;
    let inputs = kernel.inputs().map(|(_, buffer)| {
        let value = |cell: usize| Scalar::F64((cell * 7919 % 1009) as f64 / 64.0 - 7.0).cast(buffer.ty);
        Cells::encode((0..buffer.cells(&[])).map(value))
    });
    let call = Call { sizes: Vec::new(), inputs: inputs.collect() };
    (kernel, call)
}

fn destination(format: Format, name: &str) -> Destination {
    Destination::named_cpu(format, Cpu { name: name.into(), model: CpuModel::named(name).unwrap() }, THREADS)
}

/// The familiar kernels, then a random one for each seed.
fn cases(to: &Destination, seeds: Range<u64>) -> impl Iterator<Item = (Kernel, Call, Config)> {
    let random = super::seeds::chosen(seeds).map(|seed| {
        let Case { kernel, mut calls, .. } = Case::draw(seed);
        ((kernel, calls.remove(0)), [Space::Default, Space::Searched, Space::Arbitrary][seed as usize % 3], seed)
    });
    let all = FAMILIAR.into_iter().map(|text| (familiar(text), Space::Default, 0)).chain(random);
    all.map(|((kernel, call), space, seed)| {
        let config = space.draw(&kernel, &call.sizes, &to.machine, &mut Dice::new(seed));
        eprintln!("==== seed {seed}\n{}\n{config}", kernel);
        (Kernel { name: "Kernel".into(), ..kernel }, call, config)
    })
}

struct Emulator {
    folder: Sandbox,
    architecture: Architecture,
}

impl Emulator {
    /// `None` if the test has said that it skips.
    fn new(architecture: Architecture) -> Option<Self> {
        let emulator = Self { folder: Sandbox::new(), architecture };
        support::program(&format!("qemu-{}", emulator.kind()))?;
        let mut compile = Command::new(support::program(architecture.c_compiler())?);
        emulator.folder.write("main.c", include_str!("emulated.c"));
        compile.args(["main.c", "-omain", "-ldl"]).current_dir(emulator.folder.path(""));
        assert!(compile.status().unwrap().success());
        Some(emulator)
    }

    fn kind(&self) -> &'static str {
        self.architecture.triple().split('-').next().unwrap()
    }

    /// On qemu's `model`: what the kernel returns, and its outputs.
    fn call(
        &self,
        model: &str,
        to: &Destination,
        kernel: &Kernel,
        call: &Call,
        config: &Config,
    ) -> (i32, Vec<Vec<u8>>) {
        emit(kernel, &call.sizes, config, to, &self.folder.path("kernel.so")).unwrap();
        let blanks = kernel.outputs().map(|(_, buffer)| vec![0xa5; buffer.cells(&call.sizes) * buffer.ty.bytes()]);
        let mut files = Vec::new();
        for (number, bytes) in call.inputs.iter().cloned().chain(blanks).enumerate() {
            files.push(self.folder.path(&format!("buffer{number}")));
            fs::write(&files[number], bytes).unwrap();
        }
        let mut qemu = Command::new(format!("qemu-{}", self.kind()));
        if self.architecture != Architecture::HOST {
            qemu.args(["-L", &format!("/usr/{}-linux-gnu", self.kind())]);
        }
        qemu.args(["-cpu", model, "./main", "./kernel.so"]).args(&files);
        let finished = Finished::from(qemu.current_dir(self.folder.path("")).output().unwrap());
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        let outputs = files[call.inputs.len()..].iter().map(|file| fs::read(file).unwrap());
        (finished.stdout.trim().parse().unwrap(), outputs.collect())
    }
}

fn assert_right(name: &str, model: &str, seeds: Range<u64>) {
    let to = destination(Format::So, name);
    let Some(emulator) = Emulator::new(CpuModel::named(name).unwrap().architecture()) else { return };
    for (kernel, call, config) in cases(&to, seeds) {
        let expected = reference::run(&kernel, &call.sizes, &input_cells(&kernel, &call.inputs));
        let (status, outputs) = emulator.call(model, &to, &kernel, &call, &config);
        let failure = u32::try_from(status).expect("it ran").checked_sub(1).map(CheckId::from_u32);
        assert!(expected.allows(failure), "the failure is {failure:?}, not {:?}", expected.failure);
        if failure.is_none() {
            let cells = kernel.outputs().zip(&outputs).map(|((_, buffer), bytes)| Cells { ty: buffer.ty, bytes });
            expected.compare(&cells.collect::<Vec<_>>()).unwrap_or_else(|mismatch| panic!("{mismatch}"));
        }
    }
}

#[test]
fn kernels_for_the_first_aarch64() {
    assert_right("cortex-a72", "cortex-a72", 200..224);
}

/// LLVM uses SVE for some operations on vectors of 16 bytes.
#[test]
fn kernels_for_aarch64_with_sve() {
    assert_right("neoverse-v2", "max", 224..236);
}

#[test]
fn kernels_for_x86_64_without_avx() {
    assert_right("x86-64-v2", "Nehalem", 236..252);
}

/// qemu cannot run them.
#[test]
fn kernels_for_avx_512_compile() {
    let (folder, to) = (Sandbox::new(), destination(Format::Asm, "skylake-avx512"));
    for (number, (kernel, call, config)) in cases(&to, 252..264).enumerate() {
        emit(&kernel, &call.sizes, &config, &to, &folder.path("kernel.s")).unwrap();
        assert!(number >= FAMILIAR.len() || fs::read_to_string(folder.path("kernel.s")).unwrap().contains("%zmm"));
    }
}

#[test]
fn a_library_refuses_an_older_cpu_than_its_own() {
    let (kernel, call) = familiar(FAMILIAR[0]);
    let kernel = Kernel { name: "Kernel".into(), ..kernel };
    for (name, model, wanted) in [
        ("x86-64", "qemu64", 0),
        ("x86-64-v2", "core2duo", -2),
        ("haswell", "Nehalem", -2),
        ("x86-64-v4", "Haswell", -2),
        ("diamondrapids", "Haswell", -2),
        ("aarch64", "cortex-a53", 0),
        ("neoverse-n1", "cortex-a72", -2),
        ("neoverse-n1", "neoverse-n1", 0),
        ("neoverse-v1", "max,sve=off", -2),
    ] {
        let to = destination(Format::So, name);
        let Some(emulator) = Emulator::new(CpuModel::named(name).unwrap().architecture()) else { return };
        let config = lowering::default_config(&kernel, &[], &to.machine);
        assert_eq!(emulator.call(model, &to, &kernel, &call, &config).0, wanted, "{name} on {model}");
    }
}
