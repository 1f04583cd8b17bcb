//! The benchmark's kernels: right at ragged sizes on every target, and fit for NVIDIA's assembler at their own.

use std::path::Path;
use std::process::Command;

use codegen::Dialect;
use frontend::Source;
use machine::{Gpu, Machine};
use mdh::{Cells, Kernel, reference};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::harness::{Compiled, Space, Target, input_cells};
use super::seeds;
use crate::generator::Call;
use crate::support;
use crate::support::Sandbox;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads");

/// Each spans several blocks, and ends inside one.
const RAGGED: [(&str, &str); 23] = [
    ("bmatmul", "T=f32 NB=3 I=19 J=37 K=21"),
    ("ccsdt_gdab_efgc", "T=f32 A=3 B=5 C=3 D=2 E=3 F=13 G=9"),
    ("ccsdt_gfbc_dega", "T=f64 A=5 B=3 C=2 D=3 E=3 F=11 G=7"),
    ("conv2d", "T=f32 P=21 Q=149 R=3 S=5"),
    ("depthwise", "T=f32 N=2 P=5 Q=7 C=21 R=3 S=3"),
    ("dot", "T=f32 K=20012"),
    ("histo", "T=si32 B=11 E=3001"),
    ("jacobi1d", "T=f32 N=4099"),
    ("jacobi2d", "T=f64 M=35 N=139"),
    ("jacobi3d", "T=f32 L=7 M=13 N=45"),
    ("map", "T=f32 N=4100"),
    ("matmul", "T=f32 I=37 J=68 K=36"),
    ("matmul_t", "T=f64 I=35 J=41 K=27"),
    ("matvec", "T=f32 I=75 K=524"),
    ("mbbs", "T=f32 I=301 J=70"),
    ("mcc", "T=f32 N=2 P=5 Q=7 K=20 R=3 S=3 C=5 SH=2 SW=2"),
    ("mcc_capsule", "T=f32 N=1 P=3 Q=5 K=5 R=2 S=3 C=3 CM=4 CN=4 CK=4 SH=2 SW=1"),
    ("minplus", "T=f32 I=35 J=43 K=29"),
    ("prl", "T=si32 I=45 J=333"),
    ("reduce", "T=f64 N=30011"),
    ("reduce2", "T=f32 N=20011"),
    ("scan", "T=f32 N=20011"),
    ("sqdist", "T=f32 I=45 J=52 K=19"),
];
const KERNELS: u64 = RAGGED.len() as u64;

pub(super) fn instance<'a>(file: &str, parameters: impl Iterator<Item = (&'a str, &'a str)>) -> Kernel {
    let file = frontend::kernel::parse(&Source::read(&Path::new(FOLDER).join(file)).unwrap()).unwrap();
    file.instantiate(&file.arguments(parameters).unwrap()).unwrap().kernel
}

/// Whole numbers, which show one lost term.
pub(super) fn random_call(kernel: &Kernel, seed: u64) -> Call {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let input = |(_, buffer): (_, &mdh::Buffer)| {
        Cells::encode((0..buffer.cells(&[])).map(|_| buffer.ty.of(random.random_range(-4..=5))))
    };
    Call { sizes: Vec::new(), inputs: kernel.inputs().map(input).collect() }
}

/// The first seed of each kernel takes its default. Those up to 483 add 20 random configurations.
fn check_ragged(seed: u64, target: Target) {
    let (name, parameters) = RAGGED[(seed % KERNELS) as usize];
    eprintln!("==== seed {seed}: {name} {parameters}");
    let kernel = instance(&format!("mdh/{name}.mdh"), parameters.split(' ').filter_map(|pair| pair.split_once('=')));
    let space = match seed / KERNELS {
        0 => Space::Default,
        round => [Space::Searched, Space::Arbitrary][((round + seed % KERNELS) % 2) as usize],
    };
    let call = random_call(&kernel, seed);
    let expected = reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs));
    Compiled::random(&kernel, &[], space, seed, target).assert_agrees(&call, &expected);
}

#[test]
fn ragged_kernels_on_the_cpu() {
    seeds::for_each(0..5 * KERNELS, Target::Cpu, check_ragged);
}

#[test]
fn ragged_kernels_on_opencl() {
    seeds::for_each(0..KERNELS, Target::OpenCl, check_ragged);
}

#[test]
fn ragged_kernels_under_oclgrind() {
    seeds::for_each(0..KERNELS, Target::Oclgrind, check_ragged);
}

#[test]
fn ragged_kernels_as_cuda() {
    seeds::for_each(0..2 * KERNELS, Target::CudaShim, check_ragged);
}

/// Sixteen masks that live across a barrier, which PoCL 3.1 gets wrong unless it is told not to combine vectors.
#[test]
fn masks_survive_a_barrier_on_opencl() {
    let Some(device) = support::opencl().filter(|device| device.info().has_f64) else { return };
    let kernel = instance("mdh/matvec.mdh", [("T", "f64"), ("I", "5000"), ("K", "100")].into_iter());
    let factor = |dim: usize, size: i64| json!({ "dim": dim, "size": size });
    let stage = json!({
        "tasks": [factor(0, 2)],
        "registers": [factor(0, 16)],
        "lanes": factor(1, 2),
        "packs": [{ "operand": 0, "layer": 0, "layout": { "Array": { "axes": [0, 1], "padding": 0 } } }],
        "block": { "threads": [factor(0, 96)], "depth": [factor(1, 2)] },
    });
    let (config, call) = (serde_json::from_value(json!({ "stages": [stage] })).unwrap(), random_call(&kernel, 0));
    let expected = reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs));
    Compiled::new(&kernel, &config, &device.info().machine, Target::OpenCl).assert_agrees(&call, &expected);
}

#[test]
fn every_kernel_file_has_ragged_sizes() {
    let mut files: Vec<_> = (Path::new(FOLDER).join("mdh").read_dir().unwrap())
        .map(|entry| entry.unwrap().path().file_stem().unwrap().to_owned())
        .collect();
    files.sort();
    assert_eq!(files, RAGGED.map(|(name, _)| name));
}

/// At their own sizes, with their names.
fn workloads() -> Vec<(String, Kernel)> {
    let list: toml::Table = std::fs::read_to_string(Path::new(FOLDER).join("workloads.toml")).unwrap().parse().unwrap();
    let one = |workload: &toml::Value| {
        let text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let parameters: Vec<_> = workload["params"].as_table().unwrap().iter().map(|(k, v)| (k, text(v))).collect();
        let pairs = parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        (text(&workload["name"]), instance(&text(&workload["kernel"]), pairs))
    };
    list["workload"].as_array().unwrap().iter().map(one).collect()
}

fn h100() -> Machine {
    Machine::of_gpu(132, Gpu::of_capability(90))
}

#[test]
fn the_default_of_every_workload_assembles_without_spills() {
    let workloads = workloads();
    assert_eq!(workloads.len(), 36);
    for (name, kernel) in workloads {
        let program = lowering::lower(&kernel, &lowering::default_config(&kernel, &[], &h100()), &h100()).unwrap();
        assembled_without_spills(&name, &program);
    }
}

/// Its PTX for `sm_80` and for `sm_90`, unless a tool is missing.
pub(super) fn assembled_without_spills(name: &str, program: &lowering::kir::Program) -> Option<[String; 2]> {
    let ((nvrtc, ptxas), folder) = (support::nvrtc().zip(support::ptxas())?, Sandbox::new());
    Some(["sm_80", "sm_90"].map(|arch| {
        let ptx = nvrtc.ptx(&codegen::device_source(program, Dialect::Cuda), arch).unwrap();
        assert!(
            !ptx.lines().any(|line| line.contains("div.rn") && line.ends_with("00000000;")),
            "{name} divides to make a NaN"
        );
        folder.write("kernel.ptx", &ptx);
        let mut assemble = Command::new(&ptxas);
        assemble
            .args(["--verbose", "--gpu-name", arch, "-o"])
            .args(["kernel.cubin", "kernel.ptx"].map(|file| folder.path(file)));
        let output = assemble.output().unwrap();
        let report = String::from_utf8_lossy(&output.stderr);
        let clean = report.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads").count();
        assert!(output.status.success() && clean == program.launches.len(), "{name} for {arch}:\n{report}");
        ptx
    }))
}

#[test]
#[ignore = "takes several minutes"]
fn whole_workloads_as_cuda() {
    seeds::for_each(0..workloads().len() as u64, Target::CudaShim, |seed, target| {
        let (name, kernel) = workloads().swap_remove(seed as usize);
        eprintln!("==== seed {seed}: {name}");
        let call = random_call(&kernel, seed);
        let expected =
            reference::sample(&kernel, &[], &input_cells(&kernel, &call.inputs), seed, &mut || true).unwrap();
        let mut compiled = Compiled::new(&kernel, &lowering::default_config(&kernel, &[], &h100()), &h100(), target);
        let outputs = compiled.call(&call, devices::cpu::Flush::End).unwrap();
        expected.compare(&compiled.output_cells(&outputs)).unwrap_or_else(|mismatch| panic!("{mismatch}"));
    });
}
