//! What a GPU cannot run is never generated, and is refused when it is asked for.

use std::collections::BTreeSet;

use codegen::Dialect;
use frontend::Source;
use lowering::Config;
use machine::{Gpu, Machine};
use mdh::Kernel;
use serde_json::{Value, json};

use super::DEFAULT_SEEDS;
use super::harness::{Dice, Space, Target};
use crate::generator::Case;

fn matmul(size: &str) -> Kernel {
    let source = Source::new("matmul.mdh", include_str!("../../../examples/matmul.mdh"));
    let file = frontend::kernel::parse(&source).unwrap();
    file.instantiate(&file.arguments([("T", "f32"), ("I", size), ("J", size), ("K", size)]).unwrap()).unwrap().kernel
}

#[test]
fn every_point_of_the_space_fits_its_device() {
    let random = DEFAULT_SEEDS.map(Case::draw).map(|mut case| (case.kernel, case.calls.swap_remove(0).sizes));
    let large = std::iter::repeat_n(["1000", "4096", "1000000"], 40).flatten().map(|size| (matmul(size), Vec::new()));
    let forms = (0..200).map(super::forms::draw).map(|(kernel, mut calls)| (kernel, calls.swap_remove(0).sizes));
    let mut seen = BTreeSet::new();
    for (seed, (kernel, sizes)) in (0..).zip(random.chain(large).chain(forms)) {
        let mut dice = Dice::new(seed);
        let machine = Target::CudaShim.random_machine(&mut dice);
        let config = Space::Searched.draw(&kernel, &sizes, &machine, &mut dice);
        let program =
            lowering::lower(&kernel, &config, &machine).unwrap_or_else(|why| panic!("{seed}: {config}: {why}"));
        let gpu = machine.gpu.unwrap();
        for grid in program.host_plan().grids {
            assert!(
                grid.threads <= gpu.threads_per_block && grid.shared_bytes <= gpu.all_shared_bytes(),
                "{seed}: {config}"
            );
            assert!(grid.blocks.evaluate(&sizes) <= i32::MAX.into(), "{seed}: {config}");
        }
        let text = config.to_string() + &codegen::device_source(&program, Dialect::Cuda);
        seen.extend(FEATURES.into_iter().filter(|feature| text.contains(feature)));
    }
    assert_eq!(seen, FEATURES.into());
}

const FEATURES: [&str; 11] = [
    "sweep(",
    ", shared)",
    "within(",
    "copy_async<",
    "double-buffered",
    "]+4",
    "__shfl_sync",
    "*(const float4*)",
    "si32 idx",
    "si64 idx",
    "launch1",
];

#[test]
fn a_configuration_past_a_limit_is_refused() {
    let refusal = |machine: &Machine, stage: Value| {
        let config: Config = serde_json::from_value(json!({ "stages": [stage] })).unwrap();
        lowering::check(&matmul("1024"), &config, machine).map_or_else(|refusal| refusal.0, |()| "none".into())
    };
    let threads = |rows: i64| json!([{ "dim": 0, "size": rows }, { "dim": 1, "size": 32 }]);
    let staged = |rows: i64, depth: i64| {
        json!({
            "block": { "threads": threads(rows), "depth": [{ "dim": 2, "size": depth }] },
            "packs": [{ "operand": 1, "layer": 0, "layout": { "Array": { "axes": [2, 1], "padding": 0 } } }],
        })
    };
    let gpu = Machine::of_gpu(8, Gpu::NVIDIA);
    assert_eq!(refusal(&gpu, staged(32, 384)), "none");
    assert_eq!(refusal(&gpu, staged(32, 385)), "a block shares 49280 bytes, and the device allows 49152");
    assert_eq!(refusal(&gpu, staged(33, 1)), "a block has 1056 threads, and the device allows 1024");
    assert_eq!(refusal(&gpu, staged(1, 65)), "the shared copy of operand 1 is too large for so few threads");
    assert_eq!(refusal(&Machine::of_gpu(8, Gpu::of_capability(80)), staged(32, 385)), "none");
    assert_eq!(refusal(&gpu, json!({})), "it is for a CPU, and has no block");
    assert_eq!(refusal(&Machine::host(1), staged(1, 1)), "it is for a GPU");
}

#[test]
fn indices_are_short_only_where_all_of_them_fit() {
    let is_short = |size: &str| {
        let (kernel, machine) = (matmul(size), Machine::of_gpu(8, Gpu::NVIDIA));
        lowering::lower(&kernel, &lowering::default_config(&kernel, &[], &machine), &machine).unwrap().has_short_indices
    };
    assert!(is_short("16384") && !is_short("46341"));
}
