//! Compiled kernels agree with the reference interpreter, under any configuration.
//!
//! `DAPHNE_SEEDS=17 cargo test random_kernels_on_the_cpu` replays one case, and `DAPHNE_SEEDS=1000..5000`
//! runs others.

mod bits;
mod blocks;
mod carrying;
mod dictionaries;
mod embedded;
mod emulated;
mod forms;
mod harness;
mod instructions;
mod large;
mod limits;
mod numerics;
mod pipelines;
mod scatters;
pub mod seeds;
mod shim;
mod splits;
mod strategies;
mod tensor_cores;
mod winograd;
mod workloads;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use mdh::reference;

use crate::generator::{Case, all_features, features};
use harness::{Space, Target, check, input_cells};

const DEFAULT_SEEDS: Range<u64> = 0..200;

#[test]
fn random_kernels_on_the_cpu() {
    seeds::for_each(DEFAULT_SEEDS, Target::Cpu, check_seed);
}

/// Its default packs an operand across f32 sums whose extents are known only at run time.
#[test]
fn a_copy_is_no_larger_than_its_extents_need() {
    check_seed(70096, Target::Cpu);
}

// The three ways of running GPU code share nearly all of its generator, so each takes other seeds.

#[test]
fn random_kernels_on_opencl() {
    seeds::for_each(0..8, Target::OpenCl, check_seed);
}

#[test]
fn random_kernels_under_oclgrind() {
    seeds::for_each(16..44, Target::Oclgrind, check_seed);
}

#[test]
fn random_kernels_as_cuda() {
    seeds::for_each(76..126, Target::CudaShim, check_seed);
}

#[test]
fn nvrtc_takes_random_kernels() {
    let Some(nvrtc) = crate::support::nvrtc() else { return };
    for seed in 0..12 {
        let (Case { kernel, calls, .. }, mut dice) = (Case::draw(seed), harness::Dice::new(seed));
        let machine = Target::CudaShim.random_machine(&mut dice);
        let config = Space::Arbitrary.draw(&kernel, &calls[0].sizes, &machine, &mut dice);
        let source =
            codegen::device_source(&lowering::lower(&kernel, &config, &machine).unwrap(), codegen::Dialect::Cuda);
        let ptx = nvrtc.ptx(&source, "sm_80").unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(ptx.contains(".entry launch0"), "seed {seed}");
    }
}

/// With one call, for a device that interprets every instruction.
fn small_case(seed: u64) -> Case {
    let narrowed = |mut case: Case| {
        case.calls.retain(|call| case.kernel.points(&call.sizes) <= 5000);
        case.calls.truncate(1);
        case
    };
    (0..).map(|round| narrowed(Case::draw(seed + (round << 32)))).find(|case| !case.calls.is_empty()).unwrap()
}

fn check_seed(seed: u64, target: Target) {
    let Case { kernel, calls, .. } = if target == Target::Oclgrind { small_case(seed) } else { Case::draw(seed) };
    eprintln!("==== seed {seed}\n{kernel}");
    let searched = if seed.is_multiple_of(3) { Space::Default } else { Space::Searched };
    check(&kernel, &calls, &[Space::Arbitrary, searched], seed, target);
}

#[test]
fn the_default_seeds_cover_every_feature_and_expect_sharp_results() {
    let (mut drawn, mut failing, mut passing_checks, mut vacuous, mut vague) = (BTreeSet::new(), 0, 0, 0, 0);
    for seed in DEFAULT_SEEDS {
        let case = Case::draw(seed);
        let (kernel, call) = (&case.kernel, &case.calls[0]);
        kernel.verify().unwrap_or_else(|invalid| panic!("seed {seed}: {invalid}"));
        for call in &case.calls {
            kernel.verify_sizes(&call.sizes).unwrap_or_else(|invalid| panic!("seed {seed}: {invalid}"));
        }
        let inputs = input_cells(kernel, &call.inputs);
        let expected = reference::run(kernel, &call.sizes, &inputs);
        if expected.failure.is_some() {
            failing += 1;
            continue;
        }
        drawn.extend(features(&case));
        passing_checks += usize::from(kernel.stages.iter().any(mdh::Stage::can_fail));
        let cells: Vec<_> = (0..kernel.outputs().count()).flat_map(|output| expected.cells(output)).collect();
        let is_vague = |cell: &reference::Cell| {
            cell.high.to_f64() - cell.low.to_f64() > 0.01 * (1.0 + cell.low.to_f64().abs().min(1e30))
        };
        vague += usize::from(2 * cells.iter().filter(|cell| is_vague(cell)).count() > cells.len());

        vacuous += usize::from(expected.coverage().is_vacuous());

        let sample = reference::sample(kernel, &call.sizes, &inputs, seed, &mut || true).unwrap();
        for output in 0..kernel.outputs().count() {
            let whole: HashMap<_, _> = expected.cells(output).iter().map(|cell| (cell.index, cell)).collect();
            let agrees = |cell: &reference::Cell| !cell.is_exact() || whole[&cell.index].allows(cell.low);
            assert!(!sample.cells(output).is_empty() && sample.cells(output).iter().all(agrees), "seed {seed}");
        }
    }
    assert_eq!(all_features().difference(&drawn).collect::<Vec<_>>(), Vec::<&String>::new(), "never drawn");
    assert!(failing >= 8 && passing_checks >= 16, "{failing} cases fail a check, {passing_checks} pass theirs");
    eprintln!("{vacuous} of {} cases would accept any result, and {vague} almost any", DEFAULT_SEEDS.count());
    assert!(vacuous <= DEFAULT_SEEDS.count() / 20, "{vacuous} cases would accept anything");
    assert!(vague <= DEFAULT_SEEDS.count() / 10, "{vague} cases would accept almost anything");
}
