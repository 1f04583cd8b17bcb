//! Gives each seed of a test its own process, so that a crash is reported like any other failure.

use std::ops::Range;
use std::process::Command;
use std::sync::Mutex;

use super::harness::Target;
use crate::support::Sandbox;

const SEEDS_VARIABLE: &str = "DAPHNE_SEEDS";
const IS_CHILD: &str = "DAPHNE_SEED_PROCESS";
const REPORTS_SHOWN: usize = 3;
const OCLGRIND_OPTIONS: [&str; 4] = ["--data-races", "--uniform-writes", "--check-api", "--log"];

pub fn chosen(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else { return usual };
    let number = |text: &str| text.parse().unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} must look like 17 or 0..1000"));
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// Must be all that the running test does.
pub(super) fn for_each(usual: Range<u64>, target: Target, check: fn(u64, Target)) {
    let seeds = chosen(usual);
    if std::env::var_os(IS_CHILD).is_some() {
        check(seeds.start, target);
        return eprintln!("seed {} passed", seeds.start);
    }
    if !target.is_present() {
        return;
    }
    let test = std::thread::current().name().expect("the harness names a test's thread").to_owned();
    let (queue, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..machine::available_cores() {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let failure = failure_in_own_process(&test, seed, target, &[]).and_then(|report| {
                        // Oclgrind's optimiser makes some instructions that its interpreter lacks.
                        let unoptimised = ["--build-options", "-cl-opt-disable"];
                        match report.contains("OCLGRIND FATAL ERROR") {
                            true => failure_in_own_process(&test, seed, target, &unoptimised),
                            false => Some(report),
                        }
                    });
                    failures.lock().unwrap().extend(failure.map(|report| (seed, report)));
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.sort_by_key(|(_, report)| report.len());
    let (seeds, reports): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
    let shortest = reports[..reports.len().min(REPORTS_SHOWN)].join("\n");
    assert!(seeds.is_empty(), "{shortest}\nreplay one with {SEEDS_VARIABLE}=SEED; these failed: {seeds:?}");
}

fn failure_in_own_process(test: &str, seed: u64, target: Target, for_oclgrind: &[&str]) -> Option<String> {
    let (tests, folder) = (std::env::current_exe().unwrap(), Sandbox::new());
    // Threads that miss each other at a barrier may wait for ever.
    let mut command = Command::new("timeout");
    command.arg(std::env::var("DAPHNE_PATIENCE").unwrap_or("10m".into()));
    if target == Target::Oclgrind {
        command.arg("oclgrind").args(for_oclgrind).args(OCLGRIND_OPTIONS).arg(folder.path("oclgrind.log"));
    }
    command
        .arg(tests)
        .args(["--exact", test, "--nocapture", "--include-ignored"])
        .env("POCL_CACHE_DIR", folder.path("pocl"));
    let output = command.env(SEEDS_VARIABLE, seed.to_string()).env(IS_CHILD, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    let findings = std::fs::read_to_string(folder.path("oclgrind.log")).unwrap_or_default();
    let has_passed = output.status.success() && report.contains(&format!("seed {seed} passed")) && findings.is_empty();
    let first_findings: Vec<_> = findings.lines().take(30).collect();
    (!has_passed).then(|| format!("{report}{}\n{}\n", first_findings.join("\n"), output.status))
}
