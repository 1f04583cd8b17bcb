//! Which kernels a script becomes, and in which tier they run.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use engine::script::{KernelUse, Options};
use engine::{Engine, Event};

use super::load;

fn kernels(text: &str) -> Vec<KernelUse> {
    let script = load("test.daph", text, Path::new("unused")).unwrap();
    script.survey(&mut Engine::new(1, None, |_| {}), &mut || true).unwrap().kernels
}

fn names_and_calls(kernels: &[KernelUse]) -> Vec<(&str, u64)> {
    kernels.iter().map(|used| (used.name.as_str(), used.calls)).collect()
}

#[test]
fn a_transpose_that_is_kept_in_a_variable_is_never_copied() {
    let kernels = kernels(
        "X = rand(9, 4, 0.0, 1.0, 1, 1); T = t(X); v = rand(4, 1, 0.0, 1.0, 1, 2);
         for (i in 1:3) v = T @ (X @ v); print(v);",
    );
    assert_eq!(names_and_calls(&kernels), [("matmul at test.daph:2", 3); 2]);
    assert!(Arc::ptr_eq(&kernels[0].inputs[0], &kernels[1].inputs[0]));
}

#[test]
fn scalar_values_and_unit_dimensions_stay_out_of_the_key() {
    let kernels = kernels(
        "print(rand(6, 4, 0.0, 1.0, 1, 1) * 2.5);
         print(rand(1, 24, 0.0, 1.0, 1, 1) * 7.0);
         for (i in 1:3) print(t(rand(1, 24, 0.0, 1.0, 1, 1)) * (i + 0.5));",
    );
    assert_eq!(names_and_calls(&kernels), [("multiply at test.daph:1", 5)]);
}

#[test]
fn a_chain_with_one_reader_is_one_stage_but_does_not_cross_the_clock() {
    let fused = kernels("X = rand(5, 5, 0.0, 1.0, 1, 1); Y = exp(-X) + 1; print(sum(Y * Y));");
    assert_eq!(fused.iter().map(|used| used.kernel.stages.len()).collect::<Vec<_>>(), [1]);
    let timed = kernels("X = rand(5, 5, 0.0, 1.0, 1, 1); Y = exp(-X) + 1; end = now(); print(sum(Y * Y));");
    assert_eq!(names_and_calls(&timed), [("add at test.daph:1", 1), ("sum at test.daph:1", 1)]);
}

#[test]
fn only_an_extent_that_keeps_changing_becomes_a_size_argument() {
    let kernels = kernels("for (n in 10:49) print(sum(rand(n, 7, 0.0, 1.0, 1, 1), 1));");
    let summary: Vec<_> = kernels.iter().map(|used| (used.sizes.as_slice(), used.calls)).collect();
    assert_eq!(summary, [(&[][..], 1), (&[], 1), (&[], 1), (&[49], 37)]);
}

#[test]
fn a_dry_run_reads_back_what_it_did_not_write_and_can_be_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    let text = r#"f = $folder + "/x.csv"; write([1, 2], f); print(sum(readMatrix(f))); while (true) {}"#;
    let mut polls = 0..5;
    let script = load("test.daph", text, folder.path()).unwrap();
    let survey = script.survey(&mut Engine::new(1, None, |_| {}), &mut || polls.next().is_some()).unwrap();
    assert_eq!((names_and_calls(&survey.kernels), survey.complete), (vec![("sum at test.daph:1", 1)], false));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn counted_work_decides_what_is_compiled_and_each_kernel_is_reported_once() {
    let text = "X = fill(1.0, 100, 100);
                for (i in 1:600) X = X @ X / 100;
                print(aggMax(X));";
    let reports = Rc::new(RefCell::new(Vec::new()));
    let log = reports.clone();
    let mut engine = Engine::new(1, None, move |event| {
        if let Event::Chose { kernel, origin, .. } = event {
            log.borrow_mut().push(format!("{}: {origin}", kernel.name));
        }
    });
    let (options, mut printed) = (Options { verbose: true, ..Options::default() }, Vec::new());
    load("test.daph", text, Path::new("unused"))
        .unwrap()
        .run(&mut engine, options, &mut printed, &mut Vec::new())
        .unwrap();
    assert_eq!(printed, b"1\n");
    let expected = [
        "matmul at test.daph:2: default",
        "fill at test.daph:1: evaluator",
        "divide at test.daph:2: evaluator",
        "aggMax at test.daph:3: evaluator",
    ];
    assert_eq!(*reports.borrow(), expected);
}

fn printed(text: &str) -> String {
    let (script, mut printed) = (load("test.daph", text, Path::new("unused")).unwrap(), Vec::new());
    script.run(&mut Engine::new(2, None, |_| {}), Options::default(), &mut printed, &mut Vec::new()).unwrap();
    String::from_utf8(printed).unwrap()
}

#[test]
fn a_large_symmetric_product_computes_bands_of_one_triangle() {
    let product = "X = as.f32(rand(2000, 555, -3, 3, 1, 1)); now(); G = t(X) @ X;";
    let kernels = kernels(&format!("{product} print(G[0, 0]);"));
    let bands = kernels.iter().find(|used| used.name.starts_with("matmul")).unwrap();
    assert_eq!(bands.kernel.stages.len(), 3);
    assert!(bands.kernel.points(&bands.sizes) < 555 * 555 * 2000 * 7 / 10);
    assert_eq!(printed(&format!("{product} print(sum(G != t(X + 0.0f) @ X));")), "0\n");
}

#[test]
fn changing_positions_and_growing_matrices_make_no_new_kernels() {
    let sliding = kernels("X = rand(50, 4, 0.0, 1.0, 1, 1); for (i in 0:39) print(sum(X[i:i + 3, ] * X[i, ]));");
    assert_eq!(names_and_calls(&sliding), [("sum at test.daph:1", 40)]);
    let growing = kernels(
        "X = rand(10, 2, 0.0, 1.0, 1, 1); R = rand(1, 2, 0.0, 1.0, 1, 1); for (i in 1:40) X = rbind(X, R); print(X);",
    );
    // From 16 rows on, it grows in place.
    assert_eq!(growing.iter().map(|used| used.calls).collect::<Vec<_>>(), [1, 1, 1, 3]);
}
