//! The fused and the sparse kernels of random scripts, on their real inputs, under any configuration.

use engine::Engine;
use engine::script::{KernelUse, Optimizations};

use super::harness::{Space, Target, check};
use super::seeds;
use crate::generator::{Call, random_script};

const MOST_POINTS: u64 = 1 << 21;

pub fn pipelines(seed: u64) -> Vec<KernelUse> {
    let script =
        crate::scripts::load_with(&random_script(seed), "unused".as_ref(), Optimizations::default(), Vec::new());
    let mut kernels = script.survey(&mut Engine::new(1, None, |_| {}), &mut || true).unwrap().kernels;
    kernels.retain(|KernelUse { kernel, sizes, .. }| {
        let is_special = kernel.stages.len() > 1 || kernel.stages[0].grouping.is_some();
        is_special && (100..=MOST_POINTS).contains(&kernel.points(sizes))
    });
    kernels
}

fn check_seed(seed: u64, target: Target) {
    let mut all = pipelines(seed);
    if target != Target::Cpu {
        // These are slow to compile or to run, so a seed takes only a few small kernels, those with groups first.
        all.retain(|used| {
            used.kernel.points(&used.sizes) <= if target == Target::Oclgrind { 1 << 14 } else { 1 << 18 }
        });
        all.sort_by_key(|used| used.kernel.stages.iter().all(|stage| stage.grouping.is_none()));
        all.truncate(2);
    }
    for KernelUse { kernel, sizes, inputs, .. } in all {
        eprintln!("==== seed {seed}\n{kernel}");
        let bytes = kernel
            .inputs()
            .zip(&inputs)
            .map(|((_, buffer), array)| array.cells().bytes[..buffer.cells(&sizes) * buffer.ty.bytes()].to_vec());
        let call = Call { inputs: bytes.collect(), sizes: sizes.clone() };
        let on_gpu = [if seed.is_multiple_of(2) { Space::Default } else { Space::Searched }];
        check(
            &kernel,
            &[call],
            if target == Target::Cpu { &[Space::Arbitrary, Space::Searched] } else { &on_gpu },
            seed,
            target,
        );
    }
}

#[test]
fn pipelines_of_random_scripts() {
    seeds::for_each(0..30, Target::Cpu, check_seed);
}

#[test]
fn pipelines_as_cuda() {
    seeds::for_each(0..10, Target::CudaShim, check_seed);
}

#[test]
fn pipelines_on_opencl() {
    seeds::for_each(10..14, Target::OpenCl, check_seed);
}

#[test]
fn pipelines_under_oclgrind() {
    seeds::for_each(14..22, Target::Oclgrind, check_seed);
}

#[test]
fn the_default_seeds_have_sweeps_with_totals_and_both_kinds_of_groups() {
    let listing = |used: &KernelUse| {
        let config = lowering::default_config(
            &used.kernel,
            &used.sizes,
            &machine::Machine { l2_bytes: 1 << 16, ..machine::Machine::host(2) },
        );
        format!("{}{}", used.kernel, lowering::schedule(&used.kernel, &config).unwrap())
    };
    let all: String = (0..30).flat_map(pipelines).map(|used| listing(&used)).collect();
    for feature in ["sweep rows", "parts <-", "over the runs", "by the keys"] {
        assert!(all.contains(feature), "{feature}");
    }
}
