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

#[test]
fn pipelines_of_random_scripts() {
    seeds::for_each(0..30, Target::Cpu, |seed, target| {
        for KernelUse { kernel, sizes, inputs, .. } in pipelines(seed) {
            eprintln!("==== seed {seed}\n{kernel}");
            let bytes = kernel
                .inputs()
                .zip(&inputs)
                .map(|((_, buffer), array)| array.cells().bytes[..buffer.cells(&sizes) * buffer.ty.bytes()].to_vec());
            let call = Call { inputs: bytes.collect(), sizes: sizes.clone() };
            check(&kernel, &[call], &[Space::Arbitrary, Space::Searched], seed, target);
        }
    });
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
