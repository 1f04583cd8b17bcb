//! A strategy is refused or gives right code, and any configuration can be said as one.

use engine::strategy::{self, Strategy};
use frontend::Source;
use lowering::Config;
use machine::Machine;
use mdh::{Cells, Kernel, Scalar, reference};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::harness::{Compiled, Dice, Space, Target, input_cells};
use super::seeds;
use crate::generator::{Call, Case};

pub(super) fn configure(
    text: &str,
    kernel: &Kernel,
    sizes: &[i64],
    machine: &Machine,
) -> Result<(Config, usize), String> {
    let strategy = Strategy::new(&Source::new("test", text)).unwrap_or_else(|error| panic!("{error}"));
    let applied = strategy.configure(kernel, sizes, machine, &Default::default()).map_err(|error| error.to_string())?;
    Ok((applied.config, applied.trace.lines().count() / 2))
}

fn assert_right(kernel: &Kernel, calls: &[Call], config: &Config, machine: &Machine, target: Target) {
    let mut compiled = Compiled::new(kernel, config, machine, target);
    for call in calls {
        compiled.assert_agrees(call, &reference::run(kernel, &call.sizes, &input_cells(kernel, &call.inputs)));
    }
}

fn random_rule(random: &mut ChaCha8Rng, is_for_gpu: bool) -> String {
    let shared = "split(#) split(#) tile(#,#) reorder(2,1) reorder(2,1) reorder(3,1,2) unroll(#) unroll vectorize(4) vectorize(2) \
        accumulateIn(registers) accumulateIn(memory) accumulators(#)";
    let own = match is_for_gpu {
        true => "blocks blocks(#) threads(#) threads(4) sharedDepth(#);try(share(@)) share(@,1) doubleBuffer",
        false => {
            "parallel(#) parallel pack(@) pack(@) pack(@,3) produce(@) produce(@) prefetch(@,#) stream peel skipLosers"
        }
    };
    let all: Vec<_> = shared.split_whitespace().chain(own.split_whitespace()).collect();
    let mut rule = all[random.random_range(0..all.len())].to_owned();
    while rule.contains(['#', '@']) {
        rule = rule.replacen('#', &random.random_range(1..6).to_string(), 1).replacen(
            '@',
            &random.random_range(0..3).to_string(),
            1,
        );
    }
    let placed =
        ["topDown($)", "bottomUp($)", "topDown(at(2, $))", "topDown(at(3, $))", "topDown(isReduce ; $)", "some($)"];
    placed[random.random_range(0..placed.len())].replace('$', &rule)
}

fn random_strategy(seed: u64, is_for_gpu: bool) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let first = ["fission", "fission", "separate", "fuse", "auto", "sweep(1, 3, 5)"].map(String::from);
    let mut rules: Vec<_> = first.into_iter().filter(|_| random.random_ratio(1, 4)).collect();
    rules.extend((0..random.random_range(1..10)).map(|_| random_rule(&mut random, is_for_gpu)));
    Vec::from_iter(
        rules.iter().map(|rule| if random.random_ratio(1, 30) { rule.clone() } else { format!("try({rule})") }),
    )
    .join(" ;\n")
}

fn check_seed(seed: u64, target: Target) {
    let (Case { kernel, calls, .. }, machine) = (Case::draw(seed), target.random_machine(&mut Dice::new(seed)));
    let text = random_strategy(seed, machine.gpu.is_some());
    eprintln!("==== seed {seed}\n{kernel}\n{text}");
    match configure(&text, &kernel, &calls[0].sizes, &machine) {
        Ok((config, _)) => assert_right(&kernel, &calls, &config, &machine, target),
        Err(refusal) => assert!(refusal.contains("--> "), "{refusal}"),
    }
}

#[test]
fn random_strategies_on_the_cpu() {
    seeds::for_each(0..120, Target::Cpu, check_seed);
}

#[test]
fn random_strategies_as_cuda() {
    seeds::for_each(120..132, Target::CudaShim, check_seed);
}

#[test]
fn most_random_strategies_apply_several_rules() {
    let steps = |seed| {
        let Case { kernel, calls, .. } = Case::draw(seed);
        configure(&random_strategy(seed, false), &kernel, &calls[0].sizes, &Machine::host(2))
            .map_or(0, |(_, steps)| steps)
    };
    assert!((0..120).filter(|&seed| steps(seed) >= 2).count() > 60);
}

#[test]
fn a_configuration_prints_as_a_strategy_that_gives_its_code() {
    for seed in seeds::chosen(0..400) {
        let (mut dice, target) = (Dice::new(seed), if seed % 4 == 3 { Target::CudaShim } else { Target::Cpu });
        let mut kernels = Vec::from_iter([Case::draw(seed)].map(|case| (case.kernel, case.calls[0].sizes.clone())));
        if seed % 16 == 0 {
            kernels.extend(
                super::pipelines::pipelines(seed).into_iter().map(|used| (Kernel::clone(&used.kernel), used.sizes)),
            );
        }
        for (kernel, sizes) in &kernels {
            let machine = target.random_machine(&mut dice);
            let drawn = [Space::Default, Space::Searched, Space::Arbitrary]
                .map(|space| space.draw(kernel, sizes, &machine, &mut dice));
            let steered =
                configure(&random_strategy(seed, machine.gpu.is_some()), kernel, sizes, &machine).ok().map(|it| it.0);
            for config in drawn.into_iter().chain(steered) {
                let text = strategy::of_config(kernel, seed % 2 == 0, &config).unwrap();
                let (again, _) = configure(&text, kernel, sizes, &machine)
                    .unwrap_or_else(|why| panic!("seed {seed}: {config}\n{text}\n{why}"));
                let code = |config| format!("{:?}", lowering::lower(kernel, config, &machine).unwrap());
                assert!(code(&again) == code(&config), "seed {seed}:\n{config}\n{again}\n{text}");
            }
        }
    }
}

#[test]
fn windows_of_rank_one_are_separated_and_others_refused() {
    let window = "(c,y,x,p,q) -> (c, S*y + p, x + q)";
    let cases = [
        ("f32", 1, "a * w", "[[1, 0, -1], [2, 0, -2], [1, 0, -1]]", "++", None),
        ("f64", 2, "abs(a) * w / 8", "[[0.5, 1, 0.5], [1, 2, 1], [0.25, 0.5, 0.25]]", "++", None),
        ("si32", 3, "w * a", "[[6, -9, 0], [4, -6, 0], [0, 0, 0]]", "+", None),
        ("ui8", 1, "a * a * w", "[[1, 2, 1], [2, 4, 2], [1, 2, 1]]", "++", None),
        ("f32", 1, "a * w", "[[0, 1, 0], [1, -4, 1], [0, 1, 0]]", "++", Some("rank one")),
        ("si32", 1, "a * w / 2", "[[1, 1, 1], [1, 1, 1], [1, 1, 1]]", "++", Some("no product")),
        ("f32", 1, "a * w", "[[1, 1, 1], [1, 1, 1], [1, 1, 1]]", "max", Some("another operator")),
    ];
    for (ty, stride, term, weights, over_channels, refusal) in cases {
        let channel = if over_channels == "++" { "c, " } else { "" };
        let text = format!(
            "fn f(a, w) = {term};
             K<T | S> := out_view(O: (c,y,x,p,q) -> ({channel}y, x)) o md_hom<2, 13, 37, 3, 3>(f, ({over_channels}, ++, ++, +, +))
                 o inp_view(I: {window}, W = {weights}: (c,y,x,p,q) -> (p, q))"
        );
        let file = frontend::kernel::parse(&Source::new("k.mdh", &text)).unwrap();
        let kernel =
            file.instantiate(&file.arguments([("T", ty), ("S", &*stride.to_string())]).unwrap()).unwrap().kernel;
        let (image, machine) = (kernel.inputs().next().unwrap().1, Machine::host(2));
        let cells = (0..image.cells(&[]) as i64).map(|at| Scalar::Si64(at * at % 23 - 9).cast(image.ty));
        let calls = [Call { sizes: Vec::new(), inputs: vec![Cells::encode(cells)] }];
        for strategy in ["separate", "separate ; auto", "separate ; stage(1, at(2, tile(4, 16)) ; at(4, produce(0)))"] {
            match (configure(strategy, &kernel, &[], &machine), refusal) {
                (Ok((config, _)), None) => {
                    assert_eq!(config.stages.len(), 2);
                    assert_right(&kernel, &calls, &config, &machine, Target::Cpu);
                }
                (outcome, _) => assert!(
                    outcome.as_ref().is_err_and(|why| refusal.is_some_and(|it| why.contains(it))),
                    "{text}\n{outcome:?}"
                ),
            }
        }
    }
}

#[test]
fn every_step_of_both_ladders_is_right_at_awkward_sizes() {
    let file = frontend::kernel::parse(&Source::new("m.mdh", include_str!("../../../examples/matmul.mdh"))).unwrap();
    let kernel = file
        .instantiate(&file.arguments([("T", "f32"), ("I", "67"), ("J", "75"), ("K", "41")]).unwrap())
        .unwrap()
        .kernel;
    let cells = |(_, buffer): (_, &mdh::Buffer)| {
        Cells::encode((0..buffer.cells(&[]) as i64).map(|at| buffer.ty.of(at * at % 19 - 9)))
    };
    let calls = [Call { sizes: Vec::new(), inputs: kernel.inputs().map(cells).collect() }];
    let ladders = [
        ("gemm", "baseline blocking vectorisation loopPermutation arrayPacking writeCaching parallelism", Target::Cpu),
        ("gpu", "threadPerCell registerTiles sharedMemory doubleBuffering tuned", Target::CudaShim),
    ];
    for (library, steps, target) in ladders.into_iter().filter(|(.., target)| target.is_present()) {
        let machine = if target == Target::Cpu { Machine::host(2) } else { Machine::of_gpu(4, machine::Gpu::NVIDIA) };
        for step in steps.split(' ') {
            let (config, _) = configure(&format!("import \"{library}\"\n{step}"), &kernel, &[], &machine)
                .unwrap_or_else(|why| panic!("{why}"));
            assert_right(&kernel, &calls, &config, &machine, target);
        }
    }
}
