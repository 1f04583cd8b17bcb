//! No optimisation changes a result, in any tier or on any device.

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
fn results(text: &str, optimizations: Optimizations, device: Device, tiers: Tiers) -> BTreeMap<String, Vec<String>> {
    let (folder, mut engine) = (tempfile::tempdir().unwrap(), Engine::on(device, None, |_| {}));
    let script = load_with(text, folder.path(), optimizations, Vec::new());
    let outcome = script.run(&mut engine, Options { tiers, ..Options::default() }, &mut Vec::new(), &mut Vec::new());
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

fn compare(usual: Range<u64>, device: impl Fn() -> Device, tiers: Tiers) {
    for seed in seeds::chosen(usual) {
        let text = random_script(seed);
        let expected = results(&text, Optimizations::NONE, Device::cpu(1), Tiers::EvaluateAll);
        let all_but_one =
            Optimizations::default().without(Optimization::ALL[seed as usize % Optimization::ALL.len()].0);
        for optimizations in
            [Optimizations::default(), all_but_one].into_iter().take(if tiers == Tiers::EvaluateAll { 2 } else { 1 })
        {
            let actual = results(&text, optimizations, device(), tiers);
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
    compare(0..150, || Device::cpu(2), Tiers::EvaluateAll);
}

#[test]
fn random_scripts_with_every_kernel_compiled() {
    compare(150..170, || Device::cpu(2), Tiers::CompileAll);
}

#[test]
fn random_scripts_on_a_device() {
    let Some(device) = crate::support::opencl() else { return };
    compare(170..173, || engine::target::Device::of(Box::new(device.clone())), Tiers::CompileAll);
}
