//! How long kernels take to compile, and how fast their default configurations run.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use devices::compile_for_cpu;
use engine::Engine;
use frontend::{Source, kernel};
use lowering::default_config;
use machine::{Machine, available_cores};
use mdh::{Cells, Kernel};
use values::Memory;

/// A name, a kernel file and its parameters.
const CASES: [(&str, &str, &str); 6] = [
    ("matmul", include_str!("../examples/matmul.mdh"), "T=f32 I=512 J=512 K=512"),
    ("matmul-prime", include_str!("../examples/matmul.mdh"), "T=f64 I=127 J=251 K=509"),
    ("blur", include_str!("../examples/blur.mdh"), "T=f32 H=1080 W=1920"),
    ("peak", include_str!("../examples/peak.mdh"), "T=f32 I=1000 J=1000"),
    ("stencil", include_str!("kernels/stencil.mdh"), "T=f64 M=1000 N=1000"),
    ("nearest", include_str!("kernels/nearest.mdh"), "T=f32 Points=20000 Centres=64 Features=16"),
];

fn kernels() -> impl Iterator<Item = (&'static str, Kernel)> {
    CASES.into_iter().map(|(name, text, parameters)| {
        let file = kernel::parse(&Source::new(name, text)).unwrap();
        let arguments = file.arguments(parameters.split(' ').filter_map(|pair| pair.split_once('='))).unwrap();
        (name, file.instantiate(&arguments).unwrap().kernel)
    })
}

/// From the md_hom to an object: what `run` waits for without a record, and what each trial costs.
fn compile_time(criterion: &mut Criterion) {
    let machine = Machine::host(available_cores());
    let mut group = criterion.benchmark_group("compile");
    group.sample_size(20);
    for (name, kernel) in kernels() {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                compile_for_cpu(&kernel, &default_config(black_box(&kernel), &[], &machine), &machine).unwrap()
            });
        });
    }
}

fn run_time(criterion: &mut Criterion) {
    let mut engine = Engine::new(available_cores(), None, |_| {});
    let mut group = criterion.benchmark_group("run");
    for (name, kernel) in kernels() {
        let filled = |(_, buffer): (_, &mdh::Buffer)| {
            let values = (0..buffer.cells(&[]) as i64).map(|cell| buffer.ty.of(cell * cell % 7 - 3));
            (buffer.ty, Memory::copy_of(&Cells::encode(values)).unwrap())
        };
        let inputs: Vec<_> = kernel.inputs().map(filled).collect();
        let inputs: Vec<_> = inputs.iter().map(|(ty, bytes)| Cells { ty: *ty, bytes }).collect();
        let mut outputs: Vec<_> = kernel.outputs().map(filled).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|(_, bytes)| &mut bytes[..]).collect();
        let mut code = engine.load(&kernel, &[]).unwrap();
        group.throughput(Throughput::Elements(kernel.points(&[])));
        group.bench_function(name, |bencher| bencher.iter(|| code.call_in_place(&[], &inputs, &mut outputs).unwrap()));
    }
}

criterion_group!(benches, compile_time, run_time);
criterion_main!(benches);
