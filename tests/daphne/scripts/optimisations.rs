//! No optimisation changes a result, in any tier, on any device or on any ranks.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use engine::Engine;
use engine::script::{Optimization, Optimizations, Options, Tiers};
use engine::target::Device;

use super::load_with;
use crate::generator::random_script;
use crate::properties::seeds;

/// By file. The signs of zeros and of NaNs are left open.
fn results(
    text: &str,
    optimizations: Optimizations,
    mut engine: Engine,
    tiers: Tiers,
) -> BTreeMap<String, Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let script = load_with(text, folder.path(), optimizations, Vec::new());
    let outcome = script.run(
        &mut engine,
        Options { tiers, splits_all: true, ..Options::default() },
        &mut Vec::new(),
        &mut Vec::new(),
    );
    outcome.unwrap_or_else(|error| panic!("{text}\n{error}"));
    let files = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let cells = |path: std::path::PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let cells = text
            .split([',', '\n'])
            .filter(|cell| !cell.is_empty())
            .map(|cell| (cell.parse::<f64>().unwrap() + 0.0).to_string());
        (path.file_name().unwrap().display().to_string(), cells.collect())
    };
    files.filter(|path| path.extension().is_some_and(|extension| extension == "csv")).map(cells).collect()
}

/// Two of three variables are compressed when they are assigned.
fn compressed(text: &str, seed: u64) -> String {
    let line = |(number, line): (u64, &str)| match line.split_once([' ', '[']) {
        Some((name, _)) if name.starts_with('v') && !number.is_multiple_of(3) => {
            format!("{line} {name} = compress({name});\n")
        }
        _ => format!("{line}\n"),
    };
    (seed..).zip(text.lines()).map(line).collect()
}

/// The scripts of the odd seeds use `compress`.
fn compare(usual: Range<u64>, engine: impl Fn(u64) -> Engine, tiers: Tiers) {
    for seed in seeds::chosen(usual) {
        let text = random_script(seed);
        let expected = results(&text, Optimizations::NONE, Engine::new(1, None, |_| {}), Tiers::EvaluateAll);
        let text = if seed % 2 == 1 { compressed(&text, seed) } else { text };
        let all_but_one =
            Optimizations::default().without(Optimization::ALL[seed as usize % Optimization::ALL.len()].0);
        for optimizations in
            [Optimizations::default(), all_but_one].into_iter().take(if tiers == Tiers::EvaluateAll { 2 } else { 1 })
        {
            let actual = results(&text, optimizations, engine(seed), tiers);
            assert!(!actual.is_empty() && actual.keys().eq(expected.keys()), "seed {seed}:\n{text}");
            for (file, cells) in &actual {
                let difference =
                    cells.iter().zip(&expected[file]).enumerate().find(|(_, (actual, expected))| actual != expected);
                assert!(
                    difference.is_none() && cells.len() == expected[file].len(),
                    "seed {seed}, {optimizations:?}, {file}: {difference:?}\n{text}"
                );
            }
        }
    }
}

#[test]
fn random_scripts_in_the_evaluator() {
    compare(0..150, |_| Engine::new(2, None, |_| {}), Tiers::EvaluateAll);
}

#[test]
fn random_scripts_with_every_kernel_compiled() {
    compare(150..170, |_| Engine::new(2, None, |_| {}), Tiers::CompileAll);
}

#[test]
fn random_scripts_on_a_device() {
    let Some(device) = crate::support::opencl() else { return };
    compare(170..173, |_| Engine::on(Device::of(Box::new(device.clone())), None, |_| {}), Tiers::CompileAll);
}

fn with_ranks(ranks: usize, tiers: Tiers) -> Engine {
    let mut engine = Engine::new(1, None, |_| {});
    engine.team = Some(crate::ranks::team(ranks, tiers, None));
    engine
}

#[test]
fn random_scripts_on_ranks() {
    compare(200..300, |seed| with_ranks([2, 3, 4, 11][seed as usize % 4], Tiers::EvaluateAll), Tiers::EvaluateAll);
}

#[test]
fn random_scripts_on_ranks_with_every_kernel_compiled() {
    compare(300..305, |_| with_ranks(2, Tiers::CompileAll), Tiers::CompileAll);
}
