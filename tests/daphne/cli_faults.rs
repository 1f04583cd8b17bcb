//! The tuner and its real workers, fed by a compiler that miscompiles.

use std::time::Duration;

use devices::Target;
use engine::tune::{Batch, Compiler, Compilers, Deadline, Event, Fault, Options, Report, Tuner};
use frontend::Source;
use lowering::{Grid, HostPlan};
use machine::Machine;
use mdh::Kernel;
use tuner::{Stop, Technique};
use tuning_db::{Database, Outcome, Trial};

use crate::support;
use crate::support::{DAPHNE, Sandbox};

const ROWS: u64 = 100_000;

/// Row sums of `body`. Every such kernel has one signature, so the code of one can pass for another's.
fn row_sums(body: &str, rows: u64, repeats: u64) -> Kernel {
    let text = format!(
        "fn f(a, i, r) = {body};
         Sums<T | I, R> := out_view(O: (i,k,r) -> (i)) o md_hom<I, 8, R>(f, (++, +, +))
             o inp_view(A: (i,k,r) -> (i,k), (i,k,r) -> index(i), (i,k,r) -> index(r))"
    );
    let file = frontend::kernel::parse(&Source::new("sums.mdh", &text)).unwrap();
    let arguments = file.arguments([("T", "f64"), ("I", &*rows.to_string()), ("R", &*repeats.to_string())]).unwrap();
    file.instantiate(&arguments).unwrap().kernel
}

fn code_of(kernel: &Kernel) -> Result<Vec<u8>, Fault> {
    let machine = Machine::host(1);
    Ok(devices::compile_for_cpu(kernel, &lowering::default_config(kernel, &[], &machine), &machine).unwrap())
}

/// Hands out `objects` in turn, where `None` stands for honest work.
struct Saboteur {
    honest: Compilers,
    objects: std::vec::IntoIter<Option<Result<Vec<u8>, Fault>>>,
}

impl Compiler for Saboteur {
    fn width(&self) -> usize {
        1
    }

    fn compile(&mut self, batch: Batch<'_>) -> Vec<Result<Vec<u8>, Fault>> {
        let patient = Batch { patience: Duration::from_secs(600), ..batch };
        let mut honest = |config| self.honest.compile(Batch { configs: config, ..patient }).remove(0);
        batch.configs.chunks(1).map(|config| self.objects.next().flatten().unwrap_or_else(|| honest(config))).collect()
    }
}

fn tune(sandbox: &Sandbox, objects: Vec<Option<Result<Vec<u8>, Fault>>>) -> (Report, Vec<Trial>) {
    tune_on(Target::Cpu { threads: 1 }, sandbox, objects)
}

fn tune_on(target: Target, sandbox: &Sandbox, objects: Vec<Option<Result<Vec<u8>, Fault>>>) -> (Report, Vec<Trial>) {
    let options = Options {
        database: sandbox.path("tuning.db"),
        target,
        technique: Technique::Random,
        seed: 1,
        steering: Default::default(),
        trials: Some(objects.len()),
        worker: DAPHNE.into(),
    };
    let mut compiler = Saboteur { honest: Compilers::new(DAPHNE.into()), objects: objects.into_iter() };
    let mut trials = Vec::new();
    let mut observer = |event: Event<'_>| trials.push(event.trial.clone());
    let mut tuner = Tuner::new(&options, Deadline::after(None), &mut compiler, &mut observer).unwrap();
    (tuner.tune_kernel(&row_sums("a", ROWS, 1), &[], None).unwrap(), trials)
}

fn stored_config(sandbox: &Sandbox) -> String {
    let database = Database::open(&sandbox.path("tuning.db"), Duration::ZERO).unwrap().unwrap();
    database.records().unwrap().remove(0).winner.config
}

#[test]
fn wrong_crashing_and_hanging_candidates_cost_one_trial_each() {
    let faults = [
        (code_of(&row_sums("a + 1", ROWS, 1)), "wrong result: cell"),
        (code_of(&row_sums("a", ROWS + 1, 1)), "SIGSEGV"),
        (Ok(b"no object".to_vec()), ""),
        (Err(Fault::Rejected("does not compile".into())), "does not compile"),
    ];
    let hang = code_of(&row_sums("sin(a + as.f64(r))", ROWS, 1 << 36));
    let bad = faults.iter().map(|(object, _)| Some(object.clone()));
    let sandbox = Sandbox::new();
    let (report, trials) = tune(&sandbox, [None].into_iter().chain(bad).chain([Some(hang), None]).collect());

    assert_eq!((report.trials, report.rejected, report.stop), (7, 4, Stop::Trials), "{trials:#?}");
    for ((_, expected), trial) in faults.iter().zip(&trials[1..]) {
        assert!(matches!(&trial.outcome, Outcome::Rejected(reason) if reason.contains(expected)), "{trial:?}");
    }
    assert_eq!(trials[5].outcome, Outcome::Timeout);
    assert!([&trials[0].config, &trials[6].config].contains(&&stored_config(&sandbox)));
}

#[test]
fn faults_on_a_device_cost_one_trial_each() {
    // On a real GPU, the endless kernel could take the display down with it.
    let Some(device) = support::opencl().filter(|device| device.info().compiles_at_launch) else { return };
    let with_ending = |ending: &str, threads: usize| {
        let source = format!(
            "kernel void launch0(global const double *a, global volatile double *o, global char *s, global uint *f) {{
                 long i = get_global_id(0);
                 double sum = 0;
                 for (int k = 0; k < 8; k++) sum += a[8 * i + k];
                 {ending};
             }}"
        );
        let blocks = (ROWS as usize).div_ceil(threads) as i64;
        let grids = vec![Grid { entry: "launch0".into(), blocks: blocks.into(), threads, shared_bytes: 0 }];
        let plan = HostPlan {
            scratch_bytes: 0.into(),
            can_fail: false,
            uses_f64: true,
            constant_bytes: 0,
            arguments: 3,
            grids,
        };
        Some(Ok(device.compile(&source, &plan).unwrap()))
    };
    let faults = [
        ("o[i] = sum + 1", "wrong result: cell"),
        ("if (i != 54321) o[i] = sum", "1 cells of `O` stay unwritten"),
        ("o[i] = sum; if (i == 0) o[100000] = 0", "wrote outside its buffer `O`"),
        ("o[i + (1L << 43)] = sum", "SIGSEGV"),
    ];
    let bad = faults.iter().map(|(ending, _)| with_ending(ending, 10));
    let others = [with_ending("for (;;) o[i] = sum", 10), with_ending("", 1 << 20), with_ending("o[i] = sum", 10)];
    let objects = [None].into_iter().chain(bad).chain(others).collect();
    let (report, trials) = tune_on(Target::Gpu(device.info().address), &Sandbox::new(), objects);

    assert_eq!((report.trials, report.rejected, report.timeouts), (8, 4, 2), "{trials:#?}");
    for ((_, expected), trial) in faults.iter().zip(&trials[1..]) {
        assert!(matches!(&trial.outcome, Outcome::Rejected(reason) if reason.contains(expected)), "{trial:?}");
    }
    assert!(matches!(trials[7].outcome, Outcome::Timed(_)), "{trials:#?}");
}

#[test]
fn a_search_in_which_most_fail_stops_and_stores_nothing() {
    let wrong = Some(code_of(&row_sums("0 - a", ROWS, 1)));
    let sandbox = Sandbox::new();
    let (report, _) = tune(&sandbox, [vec![None], vec![wrong; 40]].concat());
    assert!(report.stop == Stop::Failures && report.trials < 15, "{report:?}");
    let database = Database::open(&sandbox.path("tuning.db"), Duration::ZERO).unwrap().unwrap();
    assert!(database.records().unwrap().is_empty());
}

#[test]
fn a_wrong_default_ends_the_search_before_it_begins() {
    let (report, _) = tune(&Sandbox::new(), vec![Some(code_of(&row_sums("a * 2", ROWS, 1))), None]);
    assert_eq!((report.trials, report.rejected, report.best_s, report.stop), (1, 1, None, Stop::Failures));
}

#[test]
fn a_compiling_worker_is_replaced_before_it_grows_old() {
    let (sandbox, kernel, deadline) = (Sandbox::new(), row_sums("a", 1, 1), Deadline::after(None));
    sandbox.write("worker", &format!("#!/bin/sh\necho >> \"$0.starts\"\nexec '{DAPHNE}' \"$@\""));
    sandbox.shell(&[], "cp worker started; chmod +x started");
    let (mut compilers, configs) =
        (Compilers::new(sandbox.path("started")), [lowering::default_config(&kernel, &[], &Machine::host(1))]);
    let (target, patience) = (Target::Cpu { threads: 1 }, Duration::from_secs(600));
    for _ in 0..101 {
        let batch = Batch { kernel: &kernel, sizes: &[], configs: &configs, target, patience, deadline: &deadline };
        assert!(compilers.compile(batch)[0].is_ok());
    }
    assert_eq!(sandbox.read("started.starts").lines().count(), 2);
}
